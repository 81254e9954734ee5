"""No-replace renames and exchanges, with fallbacks for filesystems that lack the system calls.

A fallback takes several steps. `repair_rename` and `repair_exchange` roll an interrupted one back or
forward, so that recovery sees no intermediate state.
"""

import errno
import os

from txfs.core.paths import get_parent
from txfs.fs import mutate, stat


def get_displaced_path(temp_path: str) -> str:
    """Return the third path that the exchange fallback uses."""
    return temp_path + "~"


def _make_exists_error(path: str) -> OSError:
    return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)


def rename_no_replace(source: str, target: str) -> None:
    """Rename `source` to `target`, raising FileExistsError if `target` exists."""
    if mutate.rename_natively(source, target, exchange=False):
        return
    # A hard link could persist without the renames that moved the file to `source`.
    mutate.flush_directory(get_parent(source))
    if mutate.create_hard_link(source, target):
        linked_inode = stat.stat_path(target).inode
        mutate.flush_directory(get_parent(target))  # Else a power loss could lose both names.
        if stat.stat_path(source).inode == linked_inode:  # It may have been replaced concurrently.
            mutate.remove_file(source)
    elif stat.try_lstat(target):
        raise _make_exists_error(target)
    else:
        mutate.replace_path(source, target)


def repair_rename(extra_path: str, kept_path: str, original_link_count: int) -> None:
    """Remove `extra_path` if an interrupted rename left it as an additional hard link to `kept_path`."""
    extra, kept = stat.stat_path(extra_path), stat.stat_path(kept_path)
    if extra.state.has_content and extra.inode == kept.inode and extra.link_count > original_link_count:
        mutate.remove_file(extra_path)


def exchange_paths(temp_path: str, target: str) -> None:
    """Exchange two files. With hard links, `target` exists at every instant."""
    if mutate.rename_natively(temp_path, target, exchange=True):
        return
    displaced = get_displaced_path(temp_path)
    is_linked = mutate.create_hard_link(target, displaced)
    # Else a power loss could persist the following renames, but not an entry that they depend on.
    mutate.flush_directory(get_parent(temp_path))
    if is_linked:
        if stat.stat_path(target).inode != stat.stat_path(displaced).inode:  # Replaced during the flush.
            raise _make_exists_error(target)
        mutate.replace_path(temp_path, target)
    else:
        rename_no_replace(target, displaced)
        rename_no_replace(temp_path, target)
    mutate.replace_path(displaced, temp_path)


def repair_exchange(temp_path: str, target: str) -> None:
    """Finish or roll back an exchange. The third path remains only if another program replaced `target`."""
    displaced = stat.stat_path(get_displaced_path(temp_path))
    if not displaced.state.exists:
        return
    current = stat.stat_path(target)
    if current.inode == displaced.inode:
        mutate.remove_file(displaced.path)
    elif not stat.try_lstat(temp_path):
        mutate.replace_path(displaced.path, temp_path)
    elif not current.state.exists:
        rename_no_replace(displaced.path, target)
