"""Recognize, by their content, the entries that `git stash` made. A command line may not show it."""

from collections import defaultdict
from functools import cache

from txfs.core.errors import TxfsError
from txfs.core.model import Entry
from txfs.core.paths import get_parent, get_relative_path
from txfs.engine.context import RequestContext
from txfs.engine.line_changes import LineComparator
from txfs.fs.git import compute_object_id, find_common_directory, find_git_directory, map_worktrees
from txfs.fs.git_reflog import list_written_files
from txfs.history.file_versions import is_inverse
from txfs.history.git_refs import STASH_REF, list_current_stashes

_MAX_CURRENT_STASHES = 10
"""Reading one starts two git processes."""


class StashIndex:
    """The files in the current stashes, and in those that were dropped in or after the change `since`."""

    def __init__(self, context: RequestContext, since: int) -> None:
        self._context = context
        self._since = since
        self._comparator = LineComparator(context.store.blobs.read)
        self._map_worktree = cache(lambda directory: map_worktrees([directory]).get(directory))
        self._get_object_ids = cache(self._read_object_ids)

    def has_path(self, path: str) -> bool:
        """Return whether a stash changes `path`."""
        return bool(self._find_object_ids(path))

    def is_stashed(self, entry: Entry) -> bool:
        """Return whether a stash holds the state that `entry` replaced."""
        object_ids, state = self._find_object_ids(entry.old_path), entry.before
        if not state.exists:
            return any(not object_id.strip("0") for object_id in object_ids)
        if not (object_ids and state.digest) or state.size > self._context.options.max_file_size_bytes:
            return False
        try:
            content = self._context.store.blobs.read(state.digest)
        except TxfsError:
            return False
        id_length, variants = len(min(object_ids)), {content, content.replace(b"\r\n", b"\n")}
        return any(compute_object_id(variant, id_length) in object_ids for variant in variants)

    def is_popped(self, entry: Entry, earlier: Entry) -> bool:
        """Return whether `entry` brought back what `earlier` moved to a stash."""
        return self.has_path(entry.path) and self.is_return(entry, earlier) and self.is_stashed(earlier)

    def is_return(self, entry: Entry, earlier: Entry) -> bool:
        """Return whether `entry` brought back some of what `earlier` replaced."""
        return is_inverse(entry, earlier) or self._comparator.brings_back(entry, earlier)

    def _find_object_ids(self, path: str) -> set[str]:
        worktree = self._map_worktree(get_parent(path))
        return (
            self._get_object_ids(worktree).get(get_relative_path(path, worktree), set())
            if worktree
            else set()
        )

    def _read_object_ids(self, worktree: str) -> dict[str, set[str]]:
        """Return the ids of the stashed blobs by relative path. That of a deletion is all zeros."""
        if not (git_directory := find_git_directory(worktree)):
            return {}
        directory, object_ids = find_common_directory(git_directory), defaultdict[str, set[str]](set)
        dropped = self._context.store.ref_changes.list_old_ids(directory, STASH_REF, self._since)
        for stash in {*list_current_stashes(directory)[-_MAX_CURRENT_STASHES:], *dropped}:
            # The third parent, if there is one, holds the untracked files.
            steps = [(f"{stash}^", stash), ("--root", "--no-commit-id", f"{stash}^3")]
            for path, pairs in list_written_files(directory, steps).items():
                object_ids[path].update(new.object_id for _, new in pairs)
        return object_ids
