"""Corrections for backup units that contain versioned files: force-added files, and linked worktrees."""

import os
from collections.abc import Iterator
from functools import cache

from txfs.core.paths import AncestorSearch, get_parent, is_within, join_path
from txfs.fs.git import find_common_directory, find_git_directory
from txfs.history.scan.backup_walk import VersionPair
from txfs.store.backups import BackupTransition


def reassign_split_units(pairs: list[VersionPair]) -> Iterator[VersionPair]:
    """Move files to their own units when their ignored directory gains a versioned file.

    The walk then reports the whole former unit as removed, although these files are still backed up.
    """
    split_paths = {
        new.path
        for old, new in pairs
        if old and new and old.unit != new.unit and is_within(new.unit, old.unit)
    }
    for old, new in pairs:
        if not old or old.path not in split_paths:
            yield VersionPair(old, new)
        elif new and (old.mtime_ns == new.mtime_ns or new.is_directory):
            yield from (VersionPair(old, None), VersionPair(None, new))
        elif new:
            yield VersionPair(old, new)


def unattribute_nested_worktrees(transitions: list[BackupTransition], root: str) -> list[BackupTransition]:
    """Attribute to a scan of `root` the loss of a worktree nested in it, but not the work done there.

    That work belongs to the worktree's own scans.
    """
    find_worktree = cache(AncestorSearch(_is_linked_worktree).find_nearest)

    def is_nested(path: str) -> bool:
        worktree = find_worktree(get_parent(path))
        return bool(worktree and not is_within(root, worktree))

    return [
        each._replace(is_attributed=False)
        if each.is_attributed and each.old and is_nested(each.old.path)
        else each
        for each in transitions
    ]


def _is_linked_worktree(directory: str) -> bool:
    git_directory = os.path.isfile(join_path(directory, ".git")) and find_git_directory(directory)
    return bool(git_directory and find_common_directory(git_directory) != git_directory)
