"""The net effect of a change, a session or a revision range, as one patch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, BackupGroup, Change, Entry, Kind
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.engine.preview import format_patches
from txfs.history.backup_versions import BackupState, compare_backups, read_content
from txfs.history.file_versions import has_same_content
from txfs.history.log import PathFilter, require_change, resolve_history_path
from txfs.history.revisions import resolve_revision
from txfs.store.change_log import MAX_CHANGE_ID

_MAX_BACKUP_NAMES = 10


@dataclass(frozen=True, kw_only=True)
class DiffRange:
    """What to compare: by default the latest change, and with `start` but no `end`, up to the disk."""

    change: int | None = None
    start: str | int | None = None
    end: str | int | None = None
    path: str | None = None
    of_session: str | None = None


@dataclass(slots=True)
class Diff:
    """Net entries and their patch. `complete` is False if the patch was truncated at `max_chars`."""

    entries: list[Entry]
    patch: str
    complete: bool = True
    backups: list[BackupGroup] = field(default_factory=list)
    """In the diff of one change, what it did to the backup tiers that the patch does not show."""


def compute_diff(
    context: RequestContext, diff_range: DiffRange, *, exact: bool = True, max_chars: int | None = None
) -> Diff:
    """Render the net entries of `diff_range` as a unified diff."""
    if diff_range.path:  # The owner may name a secret in other queries, but no one may diff it.
        resolve_history_path(
            replace(context, identity=replace(context.identity, is_owner=False)), diff_range.path
        )
    overlay, path_filter = TreeOverlay(context), PathFilter(context, diff_range.path)
    result = _select_differences(overlay, path_filter, diff_range)
    states = (state for entry in result.entries for state in (entry.before, entry.after))
    backup_states = {state.digest: state for state in states if isinstance(state, BackupState)}

    def read_blob(digest: bytes) -> bytes:
        state = backup_states.get(digest)
        return read_content(context, "", state) if state else overlay.content_source.read(digest)

    patches: list[str] = []
    char_count = 0
    for patch in format_patches(result.entries, read_blob, context.sandbox, exact=exact):
        if max_chars is not None and char_count > max_chars:
            result.complete = False
            break
        patches.append(patch)
        char_count += len(patch)
    result.patch = "".join(patches)
    return result


def list_scanned_roots(context: RequestContext, diff_range: DiffRange) -> list[str]:
    """List the readable subtrees of `diff_range` that the stat cache covers."""
    roots, stat_cache = PathFilter(context, diff_range.path).roots, context.store.stat_cache
    scanned = [path for path in stat_cache.get_scans() if any(is_within(path, root) for root in roots)]
    scanned += [root for root in roots if stat_cache.get_commit_watermark(root) is not None]
    return [
        path
        for path in filter(os.path.isdir, scanned)
        if context.sandbox.is_readable(path, is_directory=True)
    ]


def _select_differences(overlay: TreeOverlay, path_filter: PathFilter, diff_range: DiffRange) -> Diff:
    """Return the diff without its patch."""
    context = overlay.context
    has_bounds = diff_range.start is not None or diff_range.end is not None
    if diff_range.change is not None:
        if has_bounds:
            raise TxfsError("invalid", "Both a change and a range were given", hint="Give one or the other.")
        changes: Iterable[Change] = [require_change(context, diff_range.change)]
    elif has_bounds or diff_range.of_session:
        return Diff(_compute_net_entries(overlay, path_filter, diff_range), "")
    else:
        changes = filter(None, map(context.store.change_log.get_change, path_filter.iter_change_ids()))
    for change in changes:
        entries = _sort_entries(path_filter.iter_entries(change.id))
        if (backups := path_filter.list_backups(change, _MAX_BACKUP_NAMES)) or entries:
            return Diff(entries, "", backups=backups)
    return Diff([], "")


def _compute_net_entries(overlay: TreeOverlay, path_filter: PathFilter, diff_range: DiffRange) -> list[Entry]:
    context = overlay.context
    start = 0 if diff_range.start is None else resolve_revision(context, diff_range.start).change_id
    end = MAX_CHANGE_ID if diff_range.end is None else resolve_revision(context, diff_range.end).change_id
    ids = list(path_filter.iter_change_ids(diff_range.of_session, min(start, end), max(start, end) + 1))
    entries = _squash_entries(entry for change in reversed(ids) for entry in path_filter.iter_entries(change))
    if diff_range.of_session:
        return _sort_entries(entries)
    if diff_range.end is None:
        unrecorded = _iter_unrecorded(overlay, path_filter, list_scanned_roots(context, diff_range), entries)
        entries = _squash_entries([*entries, *unrecorded])
    entries = _sort_entries(_merge_replacements(entries))
    entries = [_invert_entry(entry) for entry in entries] if start > end else entries
    if not path_filter.is_backup_path:
        return entries
    # An ignored file also changes without a change being recorded, so its two states are compared directly.
    end_revision = None if diff_range.end is None else resolve_revision(context, diff_range.end)
    start_revision = resolve_revision(context, diff_range.start or 0)
    compared = list(compare_backups(overlay, path_filter.roots[0], start_revision, end_revision))
    paths = {entry.path for entry in compared}
    moved_paths = {path for entry in entries if entry.source for path in entry.paths}
    entries = [entry for entry in entries if entry.source or entry.path not in paths]
    return _sort_entries([*entries, *(entry for entry in compared if entry.path not in moved_paths)])


def _sort_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Drop no-op entries and sort by path. The sort is stable, so a file's entries stay in sequence."""
    effective = (entry for entry in entries if entry.action not in ("unchanged", "captured"))
    return sorted(effective, key=lambda entry: (entry.after.exists, entry.path))


def _squash_entries(entries: Iterable[Entry]) -> list[Entry]:
    """Combine each file's entries, oldest first, wherever one starts from the previous one's result."""
    squashed: list[Entry] = []
    last_index: dict[int, int] = {}
    for entry in entries:
        progress.report_progress(len(squashed), None, "Comparing")
        if entry.before.kind is Kind.UNKNOWN or not (entry.before.exists or entry.after.exists):
            continue
        earlier = squashed[last_index[entry.file]] if entry.file in last_index else None
        # A move does not hash the file.
        is_unhashed = earlier and earlier.after.kind is entry.before.kind and not earlier.after.digest
        if earlier is None or not (is_unhashed or has_same_content(earlier.after, entry.before)):
            last_index[entry.file] = len(squashed)
            squashed.append(entry)
            continue
        before = entry.before if is_unhashed and earlier.before == earlier.after else earlier.before
        path = entry.path if entry.after.exists else earlier.old_path
        source = earlier.old_path if before.exists and earlier.old_path != path else None
        combined = Entry(path, before, entry.after, source, file=entry.file, change=entry.change)
        combined.uncertain = earlier.uncertain or entry.uncertain
        squashed[last_index[entry.file]] = combined
    return squashed


def _merge_replacements(entries: list[Entry]) -> Iterator[Entry]:
    """Turn a deletion and a creation at the same path into one modification."""
    deletions = {entry.path: entry for entry in entries if entry.before.exists and not entry.after.exists}
    for entry in entries:
        if entry.after.exists:
            replaced = deletions.pop(entry.path, None) if not entry.before.exists else None
            yield replace(entry, before=replaced.before) if replaced else entry
    yield from deletions.values()


def _iter_unrecorded(
    overlay: TreeOverlay, path_filter: PathFilter, scanned_roots: list[str], recorded: list[Entry]
) -> Iterator[Entry]:
    """Yield the differences between history and the disk that a scan of `scanned_roots` did not record."""
    store, sandbox, roots = overlay.context.store, overlay.context.sandbox, path_filter.roots
    unscanned = (root for root in roots if root not in scanned_roots)
    paths = {path for root in unscanned for path in (root, *store.change_query.iter_paths_below(root))}
    paths |= {entry.path for entry in recorded if any(is_within(entry.path, root) for root in roots)}
    for index, path in enumerate(paths):
        progress.report_progress(index, len(paths), "Comparing")
        head = path_filter.matches(path) and sandbox.is_readable(path) and store.change_log.get_head(path)
        if not head or head.state.kind is Kind.DIRECTORY:
            continue
        file_stat = overlay.stat_disk(path)
        current = file_stat.state
        if head.state.exists and not head.state.digest:
            # A move stored no content to diff against, but a later edit must still be reported.
            mtime = file_stat.mtime_ns / 1e9
            if current.size != head.state.size or mtime > (head.entry.before_since or mtime):
                current = overlay.hash_disk(path) if current.has_content else ABSENT
                yield Entry(path, head.state, current, file=head.entry.file)
            continue
        if current.has_content and current.size <= overlay.context.options.max_change_bytes:
            current = overlay.hash_disk(path)
        current = current if current.has_content else ABSENT
        if head.state.differs_from(current):
            yield Entry(path, head.state, current, file=store.change_log.resolve_file_id(head) or -1 - index)


def _invert_entry(entry: Entry) -> Entry:
    source = entry.path if entry.source else None
    return replace(entry, path=entry.old_path, source=source, before=entry.after, after=entry.before)
