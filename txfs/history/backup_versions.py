"""Present the backups of ignored files as states and entries, for a caller that asks for them by path.

Only `_get_state` gives a state the means to read a backup, and only for the ignored tier. A version's tier is
the one that it was saved in, so a secret stays sealed whatever the access rules say later.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from txfs.core import progress
from txfs.core.backup import Tier, format_omission
from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, Change, Entry, Kind, State
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.history.backups import get_restore_time
from txfs.history.revisions import HistoricalTree, Revision, get_state_at
from txfs.store.backups import BackupVersion
from txfs.store.blobs import make_missing_content_error
from txfs.store.change_log import MAX_CHANGE_ID


@dataclass(frozen=True, slots=True)
class BackupState(State):
    """A state from the backup tiers. `digest` is a keyed address, or None for the reason in `hint`."""

    version_id: int = field(default=0, compare=False)
    hint: str = field(default="", compare=False)


def _is_showable(version: BackupVersion) -> bool:
    return version.tier is Tier.IGNORED and ".git" not in version.path.lower().split(os.sep)


def _get_state(version: BackupVersion) -> BackupState:
    state = version.state
    if not _is_showable(version):
        return BackupState(state.kind, hint="The backups of secrets and of .git are never shown.")
    hint = f"It has no backup: {format_omission(version.tier, version.omission)}." if version.omission else ""
    return BackupState(state.kind, state.digest, state.size, state.mode, None, version.id, hint)


def has_content(context: RequestContext, state: State) -> bool:
    """Return whether the store holds the content of `state`."""
    return (
        bool(state.digest) if isinstance(state, BackupState) else context.store.blobs.has_blob(state.digest)
    )


def read_content(context: RequestContext, path: str, state: State) -> bytes:
    """Read the stored content of `state`. The caller has checked its size, and access to `path`."""
    if state.digest is None:
        if isinstance(state, BackupState) and state.hint:
            raise TxfsError("unavailable", "History has no content for it at that point", path, state.hint)
        raise make_missing_content_error(path)
    if isinstance(state, BackupState):
        return b"".join(context.open_backup_content().read_blocks(state.version_id, state.digest, state.size))
    return context.store.blobs.read(state.digest)


def is_backup_path(context: RequestContext, path: str) -> bool:
    """Return whether `path` has been an ignored file or directory, or inside one."""
    return any(map(_is_showable, context.store.backups.list_versions(path)))


def _is_listed(context: RequestContext, version: BackupVersion) -> bool:
    is_readable = context.sandbox.is_readable(version.path, is_directory=version.is_directory)
    return is_readable and _is_showable(version)


def iter_backup_entries(context: RequestContext, change: Change, root: str) -> Iterator[Entry]:
    """Yield what `change` did to the ignored paths at or below `root` that have a backup."""
    backups = context.store.backups
    for version in backups.iter_changed(change.id, get_restore_time(context, change), root):
        if version.omission or not _is_listed(context, version):
            continue
        versions = backups.list_versions(version.path)
        states: tuple[State, State] = ABSENT, _get_state(version)
        if version.end_change_id == change.id:
            successor = next((each for each in versions if each.id > version.id), None)
            states = states[1], _get_state(successor) if successor and not version.is_deleted else ABSENT
        # Backup versions have no file id. A negative one cannot equal that of a versioned file.
        yield Entry(version.path, *states, file=-versions[0].id, change=change.id)


def count_backup_entries(context: RequestContext, change: Change, root: str) -> int:
    """Count the versions that `iter_backup_entries` reads, without loading them."""
    groups = context.store.backups.sample_changed(
        change.id, get_restore_time(context, change), root, lambda *_: 1
    )
    return sum(count for sample, count in groups for v in sample if _is_showable(v) and not v.omission)


def find_backup_state(context: RequestContext, path: str, revision: Revision) -> State | None:
    """Return the state of `path` at `revision`, unless versioned history has a later record of it."""
    change_log, versions = context.store.change_log, context.store.backups.list_versions(path)
    version = next((each for each in reversed(versions) if each.start_time <= revision.time), None)
    if version is None:
        return None
    end_time = version.end_time if version.end_time and version.end_time <= revision.time else None
    if end_time and not version.is_deleted:
        return None
    if head := change_log.get_head(path, min(revision.change_id, MAX_CHANGE_ID)):
        # A version without content says only when the file was last written.
        since = version.mtime_ns / 1e9 if version.omission and head.state.exists else version.start_time
        if change_log.get_time(head.entry.change) >= (end_time or since):
            return None
    return ABSENT if end_time else _get_state(version)


class HistoricalBackupTree(HistoricalTree):
    """Resolves paths through ignored symlinks too."""

    def read_symlink(self, path: str) -> str | None:
        """Return the target that `path` had at the revision, or "" if it was not a symlink."""
        state = find_backup_state(self._context, path, self._revision)
        if state is None or not state.exists:
            return super().read_symlink(path)
        is_known_symlink = state.kind is Kind.SYMLINK and state.digest
        return os.fsdecode(read_content(self._context, path, state)) if is_known_symlink else ""


def compare_backups(
    overlay: TreeOverlay, root: str, start: Revision, end: Revision | None
) -> Iterator[Entry]:
    """Yield an entry, possibly a no-op, for each ignored path at or below `root`. `end` None is the disk."""
    context, until = overlay.context, end or Revision(MAX_CHANGE_ID, time.time())
    versions = (v for each in (start, until) for v in context.store.backups.list_subtree(root, each.time))
    paths = {version.path for version in versions if _is_listed(context, version)}
    for index, path in enumerate(paths):
        progress.report_progress(index, len(paths), "Comparing")
        before, after = _get_range_state(context, path, start), _get_range_state(context, path, until)
        if end is None and (before.digest or after.digest):
            after = overlay.stat_disk(path).state
            if after.has_content and after.size <= context.options.max_change_bytes:
                after = overlay.hash_disk(path)
        is_same = _get_signature(context, before, after) == _get_signature(context, after, before)
        yield Entry(path, before, before if is_same else after)


def _get_range_state(context: RequestContext, path: str, revision: Revision) -> State:
    if state := find_backup_state(context, path, revision) or get_state_at(context, path, revision):
        return state
    # As with a versioned file, a first capture is not a creation.
    first = context.store.backups.list_versions(path)[0]
    is_new = revision.change_id and first.mtime_ns / 1e9 > revision.time
    return ABSENT if is_new or first.start_time <= revision.time else _get_state(first)


def _get_signature(context: RequestContext, state: State, other: State) -> tuple[object, ...]:
    """Return what to compare `state` by. Against a backup, a plain digest becomes a keyed address."""
    digest = state.digest
    if digest and other.digest and isinstance(other, BackupState) and not isinstance(state, BackupState):
        digest = context.open_backup_content().compute_address(digest)
    return (state.kind, digest, state.size, state.mode) if state.has_content else (state.kind,)
