"""Reverts mode changes in place, which needs neither to read a file nor to write its directory."""

import os
from collections.abc import Sequence
from dataclasses import replace

from txfs.core.backup import UnrestoredPath
from txfs.core.model import Entry, Kind, State
from txfs.core.paths import collect_ancestors
from txfs.engine.overlay import TreeOverlay
from txfs.fs import stat
from txfs.history.file_versions import has_same_content
from txfs.history.undo_uncertain import SelectedChange


def revert_mode(entries: Sequence[Entry], state: State) -> State:
    """Return `state` without the mode changes of `entries`, unless its mode has been changed again."""
    mode = state.mode
    for entry in reversed(entries):
        if entry.before.kind is entry.after.kind is state.kind and mode == entry.after.mode:
            mode = entry.before.mode
    return replace(state, mode=mode)


def exclude_inaccessible(overlay: TreeOverlay, changes: list[SelectedChange]) -> list[SelectedChange]:
    """Return `changes`, newest first, up to one that needs a directory which a later one made inaccessible.

    Nothing in that directory can be compared or saved until its mode is back. The rest is reported.
    """
    directories: set[str] = set()
    for index, selected in enumerate(changes):
        paths = [path for entry in selected.entries for path in entry.paths] if directories else []
        paths += [version.path for version in selected.backup_versions if directories]
        if blocking := directories & collect_ancestors(paths):
            change_ids = ", ".join(str(each.change.id) for each in changes[index:])
            reason = (
                f"it was inaccessible until this undo, so undo again for the earlier changes: {change_ids}"
            )
            overlay.backup_plan.unrestored.append(UnrestoredPath(min(blocking), reason))
            return changes[:index]
        for entry in selected.entries:
            is_mode_change = entry.before.kind is entry.after.kind is Kind.DIRECTORY and not entry.source
            if is_mode_change and os.path.isdir(entry.path) and not os.access(entry.path, os.X_OK):
                directories.add(entry.path)
    return changes


def load_unreadable(overlay: TreeOverlay, path: str, recorded: State) -> bool:
    """If the mode that history has `recorded` makes `path` unreadable, assume its recorded content.

    Return whether it does. The caller may then change only its mode.
    """
    file_stat = overlay.stat_disk(path)
    actual = file_stat.state
    if actual.kind not in (Kind.FILE, Kind.DIRECTORY) or stat.is_readable(path):
        return False
    if (actual.kind, actual.mode, actual.size) != (recorded.kind, recorded.mode, recorded.size):
        return False
    file_stat.state, file_stat.is_loaded = recorded, True
    return True


def restore_unreadable(overlay: TreeOverlay, path: str, target: State) -> State:
    """Return the state of the unreadable `path` with the mode of `target`, and report what else differs."""
    current = overlay.stat_disk(path).state
    if target.kind is not current.kind or target.digest != current.digest:
        reason = "it is unreadable, so its current content cannot be saved; `restore` it once it is readable"
        overlay.backup_plan.unrestored.append(UnrestoredPath(path, reason))
    elif current.kind is Kind.DIRECTORY:
        name = overlay.context.sandbox.format_path(path)
        overlay.notes.append(f"{name} was unreadable. If files in it were changed too, `restore` them.")
    return replace(current, mode=target.mode) if target.kind is current.kind else current


def report_read_only_roots(overlay: TreeOverlay) -> None:
    """Name the roots that `chmod -R` has left read-only. History has no entry for a root."""
    sandbox = overlay.context.sandbox
    for root in {sandbox.find_root(path) for path, node in overlay.nodes.items() if node.keeps_inode}:
        if root and not os.access(root, os.W_OK):
            reason = "a root and its `.git` keep their modes; `chmod u+w .; chmod -R u+w .git` resets them"
            overlay.backup_plan.unrestored.append(UnrestoredPath(root, reason))


def find_restored_mode(
    overlay: TreeOverlay, path: str, entries: Sequence[Entry], target: State
) -> int | None:
    """Return the mode to set in place if `path` is a directory, or a file with the content of `target`."""
    latest = entries[-1].after
    if latest.kind is Kind.DIRECTORY:
        load_unreadable(overlay, path, latest)
        # Only recorded changes count: the mode in `target` may predate the scans that follow modes.
        return revert_mode(entries, overlay.hash_disk(path)).mode
    if latest.kind is not Kind.FILE or not has_same_content(target, latest):
        return None
    load_unreadable(overlay, path, latest)
    return target.mode if has_same_content(target, overlay.hash_disk(path)) else None
