"""Computes the path of each file with some moves and deletions reverted and all others preserved.

A file returns to its parent directory by file id, not by path:

    change 1   A deletes src/old.py
    change 2   B moves src to lib
    undo 1     old.py is restored in lib
"""

from typing import NamedTuple

from txfs.core.model import Entry, State
from txfs.core.paths import AncestorSearch, get_basename, get_parent, join_path
from txfs.history.undo_content import UndoConflictError
from txfs.store.change_log import ChangeLog


class HistoricalPath(NamedTuple):
    """A path as of just before the change `change_id`."""

    path: str
    change_id: int


class _Location(NamedTuple):
    """A path: `suffix` after the destination of `base`, or `suffix` alone if `base` is None."""

    base: HistoricalPath | None
    suffix: str = ""
    deletion: Entry | None = None


class DestinationResolver:
    """Maps historical paths to the paths that they will have after the undo."""

    def __init__(self, change_log: ChangeLog) -> None:
        self._change_log = change_log
        self._origins: dict[int, HistoricalPath] = {}
        self._origins_by_path: dict[str, HistoricalPath] = {}
        self._moved_ancestors = AncestorSearch(self._origins_by_path.__contains__)
        self._resolved: dict[HistoricalPath, str | None] = {}
        self.deleted_directories: dict[str, tuple[State, int]] = {}
        """The state and file id of each destination directory that a later change deleted."""

    def register_return(self, file_id: int, origin: HistoricalPath, current_path: str | None) -> None:
        """Declare that the undo returns a file to `origin`. `current_path` is None if it is deleted."""
        self._origins[file_id] = origin
        if current_path:
            self._origins_by_path[current_path] = origin

    def resolve_destination(self, origin: HistoricalPath) -> str:
        """Return the destination of `origin`. Call only after the last `register_return`."""
        # Iterative, since each ancestor can depend on the next and a tree can have any depth.
        pending: list[tuple[HistoricalPath, _Location]] = []
        directory: HistoricalPath | None = _get_parent(origin)
        while directory and directory not in self._resolved:
            self._resolved[directory] = None
            pending.append((directory, location := self._locate_directory(directory)))
            directory = location.base and _get_parent(location.base)
        path = self._resolved[directory] if directory else ""
        if path is None:
            raise UndoConflictError((directory or origin).path, "would be inside itself, as it was moved")
        for directory, (base, suffix, deletion) in reversed(pending):
            path = (join_path(path, get_basename(base.path)) if base else "") + suffix
            self._resolved[directory] = path
            if deletion and deletion.is_directory:
                self.deleted_directories[path] = deletion.before, deletion.file
        return join_path(path, get_basename(origin.path))

    def _locate_directory(self, directory: HistoricalPath) -> _Location:
        following = self._change_log.get_state_before_next_change(directory.path, directory.change_id)
        if following is None:
            return self._locate_current_path(directory.path)
        if not following.state.exists:
            return _Location(None, directory.path)
        if following.entry.file in self._origins:
            return _Location(self._origins[following.entry.file])
        latest = self._change_log.get_latest_entry(following.entry.file) or following.entry
        if latest.after.exists:
            return self._locate_current_path(latest.path)
        return _Location(HistoricalPath(latest.path, latest.change), deletion=latest)

    def _locate_current_path(self, path: str) -> _Location:
        """Account for the undo moving `path` or one of its ancestors."""
        if ancestor := self._moved_ancestors.find_nearest(path):
            return _Location(self._origins_by_path[ancestor], path[len(ancestor) :])
        return _Location(None, path)


def _get_parent(child: HistoricalPath) -> HistoricalPath:
    return HistoricalPath(get_parent(child.path), child.change_id)
