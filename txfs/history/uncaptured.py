"""Undo of the versioned files for which history lacks some content: too large, unreadable or pruned."""

import re
from collections.abc import Collection, Sequence

from txfs.core.backup import UnrestoredPath, format_omission
from txfs.core.model import Entry, Kind, State
from txfs.core.paths import get_basename
from txfs.engine.overlay import TreeOverlay
from txfs.fs.stat import CLOCK_LAG_SECONDS, FileStat
from txfs.store.backups import BackupVersion

_MAX_LISTED_PATHS = 5


def is_uncaptured(state: State) -> bool:
    """Return whether `state` is that of a file whose content was not read."""
    return state.kind is Kind.FILE and state.digest is None


def is_unmodified_since(overlay: TreeOverlay, entry: Entry, current: FileStat) -> bool:
    """Return whether only reverted changes have modified the file since `entry`, which has no digest.

    The omitted backup versions of the path stand in for the entries that such a file does not get.
    """
    store, selected_ids = overlay.context.store, {each.change for each in overlay.reverted_entries}
    versions = _list_versions_since(overlay, entry)
    for change_id in (version.end_change_id for version in versions if version.end_change_id):
        change = store.change_log.get_change(change_id)
        if change_id not in selected_ids and not (change and change.undone):
            return False
    if not versions or any(not version.end_change_id for version in versions[:-1]):
        return False
    if versions[-1].end_time:
        return not current.state.exists
    return (versions[-1].state.size, versions[-1].mtime_ns) == (current.state.size, current.mtime_ns)


def _list_versions_since(overlay: TreeOverlay, entry: Entry) -> list[BackupVersion]:
    store = overlay.context.store
    change_time = store.change_log.get_time(entry.change)
    return [
        version for version in store.backups.list_versions(entry.path) if version.start_time >= change_time
    ]


def select_unsuperseded(overlay: TreeOverlay, versions: Collection[BackupVersion]) -> list[BackupVersion]:
    """Drop the omitted versions of files that the undo returns to an earlier state, which history has."""
    paths = {version.path for version in versions if version.omission}
    superseded_ids = {
        version.id
        for entry in overlay.reverted_entries
        if entry.path in paths and entry.before.digest and overlay.stat_planned(entry.path) == entry.before
        for version in _list_versions_since(overlay, entry)
    }
    return [version for version in versions if not (version.omission and version.id in superseded_ids)]


def report_missing_content(overlay: TreeOverlay, entry: Entry) -> None:
    """Report that the state before `entry` cannot be restored."""
    reason = "its content was pruned" if entry.before.digest else "its content was never saved"
    for version in overlay.context.store.backups.list_versions(entry.old_path):
        if version.omission and version.state == entry.before:
            reason = format_omission(version.tier, version.omission)
    overlay.backup_plan.unrestored.append(UnrestoredPath(entry.old_path, reason))


def report_imported_files(overlay: TreeOverlay, creations: Sequence[Entry]) -> None:
    """Name the files that the undo deletes and that a command may have moved in from outside the roots."""
    paths = [entry.path for entry in creations if _is_imported(overlay, entry)]
    if not paths:
        return
    listed = ", ".join(map(overlay.context.sandbox.format_path, paths[:_MAX_LISTED_PATHS]))
    if len(paths) > _MAX_LISTED_PATHS:
        listed += f" and {len(paths) - _MAX_LISTED_PATHS:,} more"
    note = f"Moved or copied here from elsewhere: {listed}. If moved, the only copy is now in history"
    overlay.notes.insert(0, f"{note}: `redo` restores it.")


def _is_imported(overlay: TreeOverlay, entry: Entry) -> bool:
    """A rename keeps the mtime and updates the ctime. After an edit, only the command is evidence."""
    if not (entry.after_since and entry.after.kind is Kind.FILE and entry.after.size):
        return False
    if overlay.stat_disk(entry.path).mtime_ns / 1e9 + 2 * CLOCK_LAG_SECONDS < entry.after_since:
        return True
    change = overlay.context.store.change_log.get_change(entry.change)
    name = re.escape(get_basename(entry.path))
    return bool(change and re.search(rf"\bmv\s[^;&|]*{name}", change.reason))
