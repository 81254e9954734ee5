"""Read sets: the file versions that a session has read, and the staleness checks that compare digests."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State, format_version
from txfs.core.quoting import quote_text
from txfs.engine.authors import (
    EXTERNAL_AUTHOR,
    RECENT_SECONDS,
    describe_author,
    find_overwritten_edits,
    is_own_edit,
    list_edits_since,
)
from txfs.engine.context import RequestContext
from txfs.engine.overlay import Subtree, TreeOverlay
from txfs.engine.plan import Plan
from txfs.engine.preview import TRUNCATION_NOTICE, format_preview
from txfs.store.change_query import ChangeFilter
from txfs.store.read_set import CharacterRange, ReadSetEntry, ReadSetStore
from txfs.store.sessions import OUTSIDE_SESSION_NAME, Session
from txfs.store.store import Store
from txfs.text.diff import find_changed_line_ranges
from txfs.text.encoding import decode
from txfs.text.lines import split_lines

UNKNOWN_DIGEST = b""
"""The digest recorded for a file that is too large to hash on every read."""
_MAX_SEARCHED_CHANGES = 200
_MAX_LISTED_AUTHORS = 8
_MAX_DIFF_CHARS = 8000


def record_read(
    context: RequestContext,
    path: str,
    digest: bytes,
    text: str | None,
    shown_span: CharacterRange,
    is_truncated: bool,
) -> None:
    """Record that the session has read `shown_span` of `text`, the whole file's text if that is known."""
    previous = context.store.read_set.get(context.session, path)
    if previous and previous.is_complete and previous.digest == digest:
        return
    previous_ranges = previous.read_ranges if previous and previous.partial_digest == digest else ()
    ranges = _merge_ranges((*previous_ranges, shown_span))
    is_truncated = is_truncated or bool(previous and previous.is_truncated)
    if text is not None and _is_covered(ranges, 0, len(text)):
        entry = ReadSetEntry(digest)
    elif previous is None or UNKNOWN_DIGEST in (previous.digest, digest):
        entry = ReadSetEntry(digest, False, is_truncated, digest, ranges)
    else:
        is_current = previous.digest == digest or _has_read_changes(context, previous.digest, text, ranges)
        known_digest = digest if is_current else previous.digest
        entry = ReadSetEntry(known_digest, previous.is_complete, is_truncated, digest, ranges)
    if entry != previous:
        context.store.read_set.put_deferred(context.session, path, entry)


def record_version(context: RequestContext, path: str, digest: bytes) -> None:
    """Record that the session was given this version of `path`, but not its content."""
    previous = context.store.read_set.get(context.session, path)
    if previous is None or previous.digest != digest:
        context.store.read_set.put_deferred(context.session, path, ReadSetEntry(digest, is_complete=False))


def record_absent(context: RequestContext, path: str) -> None:
    """Record in the session's read set that `path` does not exist."""
    if context.store.read_set.get(context.session, path):
        context.store.read_set.put_deferred(context.session, path, None)


def _merge_ranges(ranges: Iterable[CharacterRange]) -> tuple[CharacterRange, ...]:
    merged: list[CharacterRange] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return tuple(merged)


def _is_covered(ranges: Sequence[CharacterRange], start: int, end: int) -> bool:
    return any(low <= start and end <= high for low, high in ranges)


def _find_changed_lines(context: RequestContext, digest: bytes, text: str) -> list[tuple[int, int]] | None:
    """Return the line ranges of `text` that differ from version `digest`, or None if that is unavailable."""
    record = context.store.blobs.get_record(digest)
    if record is None or record.size > context.options.max_file_size_bytes:
        return None
    try:
        return find_changed_line_ranges(decode(context.store.blobs.read(digest)).text, text)
    except TxfsError:
        return None


def _has_read_changes(
    context: RequestContext, digest: bytes, text: str | None, ranges: Sequence[CharacterRange]
) -> bool:
    if text is None or (lines := _find_changed_lines(context, digest, text)) is None:
        return False
    offsets = [0, *itertools.accumulate(map(len, split_lines(text)))]
    changed_ranges = ((offsets[first - 1], offsets[min(last, len(offsets) - 1)]) for first, last in lines)
    return all(_is_covered(ranges, start, end) for start, end in changed_ranges)


def compute_updates(context: RequestContext, plan: Plan) -> dict[str, ReadSetEntry | None]:
    """Return the read set entries that follow the session's own change, where they were current."""
    updates = _follow_entries(context.store.read_set, context.session, plan.entries)
    for path in plan.supplied:
        if digest := plan.after_states[path].digest:
            updates[path] = ReadSetEntry(digest)
    return updates


def compute_recovery_updates(store: Store, change_id: int) -> tuple[Session, dict[str, ReadSetEntry | None]]:
    """Return the author of a pending change, and its `compute_updates` as far as history determines them."""
    session = store.sessions.get(store.change_log.get_session_id(change_id))
    entries = list(store.change_log.iter_entries(change_id))
    updates = _follow_entries(store.read_set, session, entries)
    for entry in entries:
        # The session may have read the new version before recovery ran.
        if (read := store.read_set.get(session, entry.path)) and read.digest == entry.after.digest:
            updates.pop(entry.path, None)
    return session, updates


def _follow_entries(
    read_set: ReadSetStore, session: Session, entries: Iterable[Entry]
) -> dict[str, ReadSetEntry | None]:
    updates: dict[str, ReadSetEntry | None] = {}
    for entry in entries:
        if entry.before.kind is Kind.FILE and (read := read_set.get(session, entry.old_path)):
            updates.setdefault(entry.old_path, None)
            if entry.after.kind is Kind.FILE:
                if read.digest == entry.before.digest and entry.after.digest:
                    read = ReadSetEntry(entry.after.digest, read.is_complete, read.is_truncated)
                updates[entry.path] = read
        elif entry.after.kind is Kind.FILE and read_set.get(session, entry.path):
            updates[entry.path] = None
    return updates


def check_version(overlay: TreeOverlay, path: str, expected: str | None) -> None:
    """Raise `stale` if `expected` is given and is not the version of `path`."""
    if expected is not None and (state := overlay.hash_planned(path)).version != expected:
        cause = f"File is at version {state.version or 'none'}, not {expected[:64]}"
        raise make_stale_error(overlay, path, expected, state, cause)


def check_current(overlay: TreeOverlay, path: str) -> ReadSetEntry | None:
    """Return the session's read set entry for `path`. Raise `stale` if someone else has changed the file."""
    read = overlay.context.store.read_set.get(overlay.context.session, path)
    if read and overlay.stat_disk(path).state.kind is Kind.FILE:
        state = overlay.hash_disk(path)
        if read.digest not in (state.digest, UNKNOWN_DIGEST) and not _is_own_work(
            overlay.context, path, read, state
        ):
            cause = "File has changed since you read it"
            raise make_stale_error(overlay, path, format_version(read.digest), state, cause, read.digest)
    return read


def _is_own_work(context: RequestContext, path: str, read: ReadSetEntry, state: State) -> bool:
    """Return whether only the session's own edits and commands lead from the version `read` to `state`."""
    edits = list_edits_since(context, path, read.digest)
    if not edits or edits[0].entry.after.digest != state.digest:
        return False
    return all(is_own_edit(context, edit) for edit in edits)


def check_subtree_current(overlay: TreeOverlay, subtree: Subtree) -> None:
    """Raise `stale` if any file of `subtree` has changed since the session read it."""
    for _, node in subtree:
        if node.origin and not node.is_supplied:
            check_current(overlay, node.origin)


def check_not_removed(overlay: TreeOverlay, path: str) -> None:
    """Raise `stale` if `path` has changed, or another session has removed it, since the session read it."""
    context, change_log = overlay.context, overlay.context.store.change_log
    if not check_current(overlay, path) or overlay.stat_disk(path).state.exists:
        return
    head = change_log.get_head(path)
    change = change_log.get_change(head.entry.change) if head and not head.state.exists else None
    if head and change and change.session not in (OUTSIDE_SESSION_NAME, context.session.name):
        is_moved = head.entry.source and context.sandbox.is_entry_readable(head.entry)
        action = f"Moved to {context.sandbox.format_path(head.entry.path)}" if is_moved else "Removed"
        hint = "To recreate it, read this path again, then repeat the write."
        detail = f"{action} by {format_change_author(context, change.id)}."
        raise TxfsError("stale", "File was removed since you read it", path, hint, detail)


def get_overwrite_warning(overlay: TreeOverlay, path: str) -> str | None:
    """Return why replacing `path` requires `overwrite`, if it does. Raise `stale` if it has changed."""
    node = overlay.get_node(path)
    if node.origin is None or node.is_supplied:
        return None
    read = check_current(overlay, node.origin)
    if read and read.is_complete:
        return None
    if read and read.is_truncated:
        return "Your read of this file was truncated"
    if overlay.stat_disk(node.origin).state.size and overlay.context.options.require_overwrite_confirmation:
        return "File exists, and you have not read all of it"
    return None


def describe_overwritten_edits(overlay: TreeOverlay, path: str, before: State) -> Iterator[str]:
    """Yield a note for each author whose recent edit the planned content of the unread `path` replaces."""
    context = overlay.context
    read = context.store.read_set.get(context.session, path)
    if read and read.is_complete:
        return
    entry, since = Entry(path, before, overlay.hash_planned(path)), time.time() - RECENT_SECONDS
    edits = find_overwritten_edits(context, entry, since, overlay.content_source.read)
    for author in dict.fromkeys(describe_author(context, edit) for edit in edits):
        yield f"This replaces an edit of {quote_text(context.sandbox.format_path(path))} by {author}."


def make_stale_error(
    overlay: TreeOverlay, path: str, version: str, state: State, cause: str, read_digest: bytes | None = None
) -> TxfsError:
    """Return a `stale` error that shows who changed which lines from `version` to `state`."""
    context, read_blob = overlay.context, overlay.content_source.read
    authors, recorded_digest = _find_authors_since(context, path, version, state)
    read_digest = read_digest or recorded_digest
    hint, diff = "Read it again, then repeat the call; or change it with edit_file.", ""
    if read_digest and (record := context.store.blobs.get_record(read_digest)):
        read_state = replace(state, kind=Kind.FILE, digest=read_digest, size=record.size)
        diff = format_preview([Entry(path, read_state, state)], read_blob, context.sandbox)
        if len(diff) > _MAX_DIFF_CHARS:
            diff = diff[: diff.rfind("\n", 0, _MAX_DIFF_CHARS) + 1] + TRUNCATION_NOTICE
    if read_digest and state.digest and state.size <= context.options.max_file_size_bytes:
        with suppress(TxfsError):
            if lines := _find_changed_lines(context, read_digest, decode(read_blob(state.digest)).text):
                span = f"line_start {lines[0][0]}, line_end {lines[-1][1]}"
                hint = f"Read the changed lines ({span}), then repeat the call; or change it with edit_file."
    return TxfsError("stale", cause, path, hint, "".join(f"Changed by {name}.\n" for name in authors) + diff)


def format_change_author(context: RequestContext, change_id: int) -> str:
    """Return the session, id and reason of a change, for an error message."""
    change = context.store.change_log.get_change(change_id)
    if change is None:
        return EXTERNAL_AUTHOR
    return f"{change.session} in change {change.id}" + (f" ({change.reason[:200]})" if change.reason else "")


def _find_authors_since(
    context: RequestContext, path: str, version: str, state: State
) -> tuple[list[str], bytes | None]:
    """Return who changed `path` since `version`, newest first, and that version's digest if known."""
    head = context.store.change_log.get_head(path)
    if head is None:
        return [EXTERNAL_AUTHOR], None
    authors = [EXTERNAL_AUTHOR] if head.state.differs_from(state) else []
    change_filter = ChangeFilter(paths=[path], file_id=head.entry.file)
    change_ids = context.store.change_query.iter_change_ids(change_filter)
    for change_id in itertools.islice(change_ids, _MAX_SEARCHED_CHANGES):
        entry = context.store.change_log.get_latest_entry(head.entry.file, change_id)
        if entry is None or entry.change != change_id or not context.sandbox.is_entry_readable(entry):
            continue
        if entry.after.version == version:
            return authors, entry.after.digest
        if len(authors) < _MAX_LISTED_AUTHORS:
            authors.append(format_change_author(context, change_id))
        if entry.before.version == version:
            return authors, entry.before.digest
    # History never recorded that version, so an external edit replaced it. Older changes are irrelevant.
    return list(dict.fromkeys([EXTERNAL_AUTHOR, *authors[:1]])), None
