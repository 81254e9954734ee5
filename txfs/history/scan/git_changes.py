"""Splits what a checkout, merge, pull or rebase wrote off a scan's entries, as changes of kind `git`.

Each step's diff is applied to the file's previous content by a three-way merge. That result is git's, and
only the remaining difference to the disk is the command's: an edit before or after the step, or the loss
of uncommitted work. One file can therefore have an entry in both changes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from stat import S_IFMT, S_ISLNK, S_ISREG, S_IXUSR

from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, FILE_ID_AT_OLD_PATH, Entry, Kind, State, compute_digest
from txfs.core.paths import collect_ancestors, get_parent, get_relative_path, to_directory_prefix
from txfs.core.redaction import redact
from txfs.engine.context import RequestContext
from txfs.fs.git import compute_object_id, find_git_directory, map_worktrees, read_head
from txfs.fs.git_process import open_blob_reader
from txfs.fs.git_reflog import GitActivity, TreeEntry, list_written_files, read_activity
from txfs.fs.stat import CLOCK_LAG_SECONDS
from txfs.history.scan.compare import ScanDelta
from txfs.history.scan.moves import detect_moves
from txfs.store.blob_writer import BlobWriter
from txfs.store.change_log import NewChange
from txfs.store.stat_cache import StatCacheReader
from txfs.store.store import Store
from txfs.text.encoding import is_binary
from txfs.text.revert.merge import FileVersion, revert_versions

_MAX_REASON_CHARS = 200
_CONFLICT_MARKER = re.compile(rb"^<{7} ", re.MULTILINE)
_ANY_MARKER = re.compile(rb"([<|=>])\1{6}( |$)")
_LFS_PREFIX = b"version https://git-lfs"


@dataclass(slots=True)
class GitSplit:
    """Record `changes` before the scan's other changes, in the same transaction.

    They have the session and turn of the command that ran git, but its backups must not join them.
    """

    changes: list[NewChange] = field(default_factory=list)
    reflogs: dict[str, GitActivity] = field(default_factory=dict)
    """By git directory, the activity of each reflog that grew."""

    def save_offsets(self, store: Store, root: str, start_time: float) -> None:
        """Call after recording a whole scan of `root`, so that later scans skip the steps that it saw."""
        for git_directory, activity in self.reflogs.items():
            # The scan may have missed the files of a step that ran during it.
            if activity.time < start_time:
                store.metadata.set_reflog_offset(root, git_directory, activity.reflog_size)


def split_git_changes(
    context: RequestContext, blob_writer: BlobWriter, root: str, template: NewChange, delta: ScanDelta
) -> GitSplit:
    """Take git's entries out of `delta.changed`. Call it before `detect_moves`, outside any transaction.

    Call it for every part of a scan, since the first scan of a repository initialises its reflog offset.
    """
    store, split = context.store, GitSplit()
    previous_scan = StatCacheReader(store.stat_cache, store.change_log)
    worktrees = map_worktrees({root, *(get_parent(e.path) for e in (*delta.changed, *delta.captured))})
    entries_by_worktree = defaultdict(list)
    for entry in delta.changed:
        entries_by_worktree[worktrees.get(get_parent(entry.path))].append(entry)
    for worktree in sorted(set(worktrees.values())):
        if not (git_directory := find_git_directory(worktree)):
            continue
        entries = entries_by_worktree[worktree]
        offset = store.metadata.get_reflog_offset(root, git_directory)
        since = previous_scan.get_scan_time(entries[0].path) if entries else math.inf
        activity = read_activity(git_directory, offset, since)
        if offset is None and not entries:  # The first scan: no earlier step explains a later difference.
            store.metadata.set_reflog_offset(root, git_directory, activity.reflog_size)
        elif offset != activity.reflog_size:
            split.reflogs[git_directory] = activity
        if not (activity.steps or activity.is_aborted):
            continue
        states = _StepReplayer(context, blob_writer, activity).compute_states(
            worktree, git_directory, entries
        )
        blob_writer.flush()
        git_delta = ScanDelta()
        git_delta.changed, entries[:] = _split_entries(entries, states)
        detect_moves(git_delta, store)
        if git_delta.changed:
            key = to_directory_prefix(worktree)
            branches = {key: (template.branches or {}).get(key) or read_head(worktree) or ""}
            git_entries = sorted(git_delta.changed, key=lambda entry: entry.path)
            reason = redact(activity.message)[:_MAX_REASON_CHARS]
            split.changes.append(
                NewChange(template.session_id, "git", git_entries, reason, branches, template.turn_id)
            )
    if split.changes:
        delta.changed = [entry for entries in entries_by_worktree.values() for entry in entries]
    return split


def _split_entries(entries: list[Entry], states: dict[int, State]) -> tuple[list[Entry], list[Entry]]:
    """Return git's entries and the rest. `states` has, by index in `entries`, the state that git left."""
    git_entries, remaining = [], []
    for index, entry in enumerate(entries):
        state = states.get(index, entry.before)
        if state == entry.after:
            git_entries.append(entry)
        elif state == entry.before:
            remaining.append(entry)
        else:
            git_entries.append(replace(entry, after=state, after_since=None))
            remaining.append(replace(entry, before=state, file=FILE_ID_AT_OLD_PATH))
    # Git creates a directory for its first file, and removes it with its last.
    created = collect_ancestors(entry.path for entry in git_entries if entry.after.exists)
    emptied = collect_ancestors(entry.path for entry in git_entries if not entry.after.exists)
    emptied -= collect_ancestors(e.path for e in remaining if not (e.is_directory and e.path in emptied))
    directories = {"created": created, "deleted": emptied}
    others: list[Entry] = []
    for entry in remaining:
        is_git = entry.is_directory and entry.path in directories.get(entry.action, ())
        (git_entries if is_git else others).append(entry)
    return git_entries, others


class _StepReplayer:
    """Computes the state in which the steps of `activity` left each file."""

    def __init__(self, context: RequestContext, blob_writer: BlobWriter, activity: GitActivity) -> None:
        self._store = context.store
        self._options = context.options
        self._blob_writer = blob_writer
        self._activity = activity

    def compute_states(self, worktree: str, git_directory: str, entries: Sequence[Entry]) -> dict[int, State]:
        states = {}
        if self._activity.is_aborted:
            states = {index: e.after for index, e in enumerate(entries) if self._reverts_git_entry(e)}
        if not self._activity.steps:
            return states
        with (
            suppress(OSError),
            open_blob_reader(git_directory, self._options.max_scan_file_bytes) as read_blob,
        ):
            on_disk = {get_relative_path(entry.path, worktree): entry.after for entry in entries}
            steps = [
                step
                for step in self._activity.steps
                if step not in self._activity.resets or _has_written(git_directory, step, on_disk, read_blob)
            ]
            written = list_written_files(git_directory, steps)
            for index, entry in enumerate(entries):
                pairs = written.get(get_relative_path(entry.path, worktree))
                if pairs and not (index in states or entry.is_directory or self._was_recorded_since(entry)):
                    with suppress(TxfsError):  # The previous content is no longer stored.
                        states[index] = self._replay_pairs(entry, pairs, read_blob)
        return states

    def _reverts_git_entry(self, entry: Entry) -> bool:
        change_log = self._store.change_log
        head = change_log.get_head(entry.path)
        if not head or head.entry.before != entry.after:
            return False
        change = change_log.get_change(head.entry.change)
        return bool(change and change.kind == "git")

    def _was_recorded_since(self, entry: Entry) -> bool:
        """Return whether `entry.before` already includes the steps: a write or a partial scan saw them."""
        change_log = self._store.change_log
        head = change_log.get_head(entry.path)
        return bool(head and change_log.get_time(head.entry.change) > self._activity.time + CLOCK_LAG_SECONDS)

    def _replay_pairs(
        self, entry: Entry, pairs: list[tuple[TreeEntry, TreeEntry]], read_blob: Callable[[str], bytes | None]
    ) -> State:
        kind = entry.after.kind if entry.after.exists else entry.before.kind
        has_kind = S_ISLNK if kind is Kind.SYMLINK else S_ISREG

        def read_version(version: TreeEntry) -> bytes | None:
            """A change of kind is two entries, and in each the other kind counts as absent."""
            if not has_kind(S_IFMT(version.mode)):
                return None
            if (content := read_blob(version.object_id)) is None:
                raise TxfsError("unavailable", "The git object is missing or too large", version.object_id)
            return content

        state, content = entry.before, None
        for old_version, new_version in pairs:
            old, new = read_version(old_version), read_version(new_version)
            if _is_checkout_of(state, old):
                is_converted = old and state.size != len(old) and not old.startswith(_LFS_PREFIX)
                content = _convert_to_crlf(new) if new and is_converted else new
            elif _is_checkout_of(state, new):
                continue
            elif (content := _merge_step(content or self._read_text(state), old, new)) is None:
                last = read_version(pairs[-1][1])
                if _is_checkout_of(entry.after, last):
                    is_git = self._is_in_repository(entry.before, len(new_version.object_id), read_blob)
                else:
                    is_git = self._has_conflict_markers(entry.after) or _keeps_both_sides(
                        old, self._read_text(entry.before), last, self._read_text(entry.after)
                    )
                return entry.after if is_git else entry.before
            state = _make_state(entry, kind, content, new_version.mode)
        if content and content.startswith(_LFS_PREFIX) and state.digest != entry.after.digest:
            return entry.before  # The pointer is not what git wrote.
        if (
            state.digest
            and content is not None
            and state.digest not in (entry.before.digest, entry.after.digest)
        ):
            self._blob_writer.add(state.digest, content, entry.after)
        return state

    def _read_text(self, state: State) -> bytes | None:
        if state.kind is not Kind.FILE or not state.digest or state.size > self._options.max_file_size_bytes:
            return None
        return self._store.blobs.read(state.digest)

    def _has_conflict_markers(self, state: State) -> bool:
        return self._activity.is_stopped and bool(_CONFLICT_MARKER.search(self._read_text(state) or b""))

    def _is_in_repository(
        self, state: State, id_length: int, read_blob: Callable[[str], bytes | None]
    ) -> bool:
        """Return whether overwriting `state` lost nothing, because it is committed or stashed."""
        if (content := self._read_text(state)) is None:
            return not state.exists
        return read_blob(compute_object_id(content, id_length)) is not None


def _has_written(
    git_directory: str,
    step: tuple[str, ...],
    states: dict[str, State],
    read_blob: Callable[[str], bytes | None],
) -> bool:
    """Return whether one of `states`, by relative path, is exactly what `step` writes there."""
    return any(
        path in states and _is_checkout_of(states[path], read_blob(pairs[-1][1].object_id))
        for path, pairs in list_written_files(git_directory, [step]).items()
    )


def _is_checkout_of(state: State, blob: bytes | None) -> bool:
    """Return whether git writes `state` for `blob`: as it is, with CRLF line endings, or through Git LFS."""
    if blob is None or state.digest is None:
        return blob is None and not state.exists
    if blob.startswith(_LFS_PREFIX) and b"oid sha256:" + state.digest.hex().encode() in blob:
        return True
    return state.digest == compute_digest(blob if state.size == len(blob) else _convert_to_crlf(blob))


def _convert_to_crlf(content: bytes) -> bytes:
    return content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def _merge_step(current: bytes | None, old: bytes | None, new: bytes | None) -> bytes | None:
    """Return `current` with the diff from `old` to `new` applied, or None if they conflict."""
    if current is None or old is None or new is None or any(map(is_binary, (current, old, new))):
        return None
    if b"\r\n" in current and b"\r\n" not in old:
        old, new = _convert_to_crlf(old), _convert_to_crlf(new)
    result = revert_versions(new, [FileVersion(1, old), FileVersion(2, current)], {1})
    return result if isinstance(result, bytes) else None


def _keeps_both_sides(
    base: bytes | None, ours: bytes | None, theirs: bytes | None, merged: bytes | None
) -> bool:
    """Return whether `merged` has every line that either side added, and nothing new but conflict markers.

    `checkout --merge` and the union merge driver leave such a file, and no merge in progress.
    """
    if base is None or ours is None or theirs is None or merged is None:
        return False
    base_lines, side_lines = set(base.splitlines()), {*ours.splitlines(), *theirs.splitlines()}
    merged_lines = set(merged.splitlines())
    new_lines = merged_lines - side_lines - base_lines
    return side_lines - base_lines <= merged_lines and all(map(_ANY_MARKER.match, new_lines))


def _make_state(entry: Entry, kind: Kind, content: bytes | None, git_mode: int) -> State:
    """Describe `content`. Git stores only the executable bit, so the other bits come from `entry`."""
    if content is None:
        return ABSENT
    modes = [state.mode for state in (entry.after, entry.before) if state.mode is not None]
    default_mode = None if kind is Kind.SYMLINK else git_mode & 0o777
    mode = next((mode for mode in modes if mode & S_IXUSR == git_mode & S_IXUSR), default_mode)
    if _is_checkout_of(entry.after, content):
        return replace(entry.after, mode=mode)
    return State(kind, compute_digest(content), len(content), mode)
