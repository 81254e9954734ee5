"""Every system call that changes a user's files.

Nothing survives a power loss until it is flushed: file content by `flush_file`, and a created, removed or
renamed entry by `flush_directory` on its parent. Each function is one step, so tests can inject a fault
between any two.
"""

import errno
import os
from collections.abc import Iterable
from contextlib import suppress
from stat import S_IRWXU, S_IWRITE

from txfs.core.model import State
from txfs.fs import attributes, platform, stat

_NO_HARD_LINK_ERRNOS = (*platform.UNSUPPORTED_ERRNOS, errno.EPERM, errno.EACCES, errno.EMLINK)


def create_file(path: str, state: State) -> int:
    """Create an empty file and return its descriptor. With a mode, it is private until `set_attributes`."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | platform.NO_FOLLOW
    with platform.open_parent(path) as (parent, name):
        return os.open(name, flags, 0o666 if state.mode is None else 0o600, dir_fd=parent)


def write_blocks(descriptor: int, blocks: Iterable[bytes]) -> None:
    """Write all of `blocks`, continuing after short writes."""
    for block in blocks:
        remainder = memoryview(block)
        while remainder:
            remainder = remainder[os.write(descriptor, remainder) :]


def set_mtime(descriptor: int, path: str, mtime_ns: int) -> None:
    """Set the modification time of an open file."""
    os.utime(descriptor if os.utime in os.supports_fd else path, ns=(mtime_ns, mtime_ns))


def set_attributes(descriptor: int, path: str, state: State) -> None:
    """Give an open file or directory the owner, extended attributes and mode of `state`."""
    if state.mode is None:
        return
    owner, xattrs = attributes.parse_attributes(state.attributes)
    status = os.fstat(descriptor)
    # Changing the owner clears set-id bits, so the mode comes last.
    if (status.st_uid, status.st_gid) != owner:
        platform.set_owner(descriptor, owner)
    platform.write_xattrs(descriptor, xattrs)
    try:
        platform.set_mode(descriptor, state.mode, path)
    except OSError as error:
        # Filesystems such as FAT have no modes.
        if error.errno not in (*platform.UNSUPPORTED_ERRNOS, errno.EPERM):
            raise


def flush_file(descriptor: int) -> None:
    """Make the content of an open file durable."""
    platform.flush_descriptor(descriptor)


def create_symlink(path: str, target: bytes, state: State) -> None:
    """Create a symlink to `target`, with the owner of `state` where that is permitted."""
    with platform.open_parent(path) as (parent, name):
        os.symlink(os.fsdecode(target), name, dir_fd=parent)
        if state.attributes and parent is not None:
            owner, _ = attributes.parse_attributes(state.attributes)
            with suppress(PermissionError):
                os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)


def create_directory(path: str, state: State) -> None:
    """Create a directory. With a mode, it is private until `set_directory_attributes`."""
    with platform.open_parent(path) as (parent, name):
        os.mkdir(name, 0o777 if state.mode is None else 0o700, dir_fd=parent)


def set_directory_attributes(path: str, state: State) -> None:
    """Apply `set_attributes` to the directory at `path`."""
    with platform.open_directory(path) as descriptor:
        if descriptor is not None:
            set_attributes(descriptor, path, state)


def flush_directory(path: str) -> None:
    """Make the entries of a directory durable."""
    try:
        with platform.open_directory(path) as descriptor:
            if descriptor is not None:
                platform.flush_descriptor(descriptor)
    except PermissionError:
        os.sync()  # A directory without read permission cannot be opened for fsync.
    except OSError as error:
        # A deleted directory has nothing to flush, and some filesystems cannot flush one.
        if error.errno not in (*stat.MISSING_ERRNOS, *platform.UNSUPPORTED_ERRNOS):
            raise


def change_mode(path: str, mode: int) -> None:
    """Set the mode of an existing file or directory, which `flush_mode` makes durable."""
    platform.set_path_mode(path, mode)


def flush_mode(path: str) -> None:
    """Make the mode of a file or directory durable."""
    try:
        with platform.open_parent(path) as (parent, name):
            if parent is None:
                return
            descriptor = os.open(name, os.O_RDONLY | platform.NO_FOLLOW | platform.NO_BLOCK, dir_fd=parent)
        try:
            platform.flush_descriptor(descriptor)
        finally:
            os.close(descriptor)
    except PermissionError:
        os.sync()
    except OSError as error:
        if error.errno not in (*stat.MISSING_ERRNOS, *platform.UNSUPPORTED_ERRNOS):
            raise


def rename_natively(source: str, target: str, *, exchange: bool) -> bool:
    """Atomically exchange two names, or rename without replacing. Return False if that is unsupported."""
    with platform.open_parent(source) as old, platform.open_parent(target) as new:
        return platform.rename_natively(old, new, exchange=exchange)


def replace_path(source: str, target: str) -> None:
    """Rename `source` to `target`, replacing any existing file."""
    with platform.open_parent(source) as old, platform.open_parent(target) as new:
        platform.retry_sharing_violation(os.replace, old[1], new[1], src_dir_fd=old[0], dst_dir_fd=new[0])


def create_hard_link(source: str, target: str) -> bool:
    """Create a hard link. Return False for a directory, or if the filesystem has no hard links."""
    with platform.open_parent(source) as old, platform.open_parent(target) as new:
        try:
            os.link(old[1], new[1], src_dir_fd=old[0], dst_dir_fd=new[0], follow_symlinks=False)
        except OSError as error:
            if error.errno not in _NO_HARD_LINK_ERRNOS:
                raise
            return False
    return True


def remove_file(path: str) -> None:
    """Unlink a file or symlink."""
    with platform.open_parent(path) as (parent, name):
        if parent is None and not os.lstat(path).st_mode & S_IWRITE:
            os.chmod(path, S_IWRITE)  # Windows will not remove a read-only file.
        platform.retry_sharing_violation(os.unlink, name, dir_fd=parent)


def remove_directory(path: str) -> None:
    """Remove an empty directory."""
    with platform.open_parent(path) as (parent, name):
        platform.retry_sharing_violation(os.rmdir, name, dir_fd=parent)


def make_directory_writable(path: str) -> None:
    """Give the owner full permissions on a directory, so that it can be emptied."""
    with platform.open_directory(path) as descriptor:
        if descriptor is not None:
            platform.set_mode(descriptor, S_IRWXU, path)
