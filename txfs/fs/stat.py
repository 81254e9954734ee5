"""Read files, directories and their metadata, without following symlinks."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO

from txfs.core import errors
from txfs.core.model import ABSENT, Kind, State, compute_digest
from txfs.core.options import MIB
from txfs.core.paths import get_parent, join_path
from txfs.fs import attributes, platform

BLOCK_BYTES = MIB
MISSING_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# The coarsest resolution in use, that of FAT.
TIMESTAMP_RESOLUTION_SECONDS = 2
# The kernel takes timestamps from a coarse clock.
CLOCK_LAG_SECONDS = 0.011

# Closing any descriptor of a database drops SQLite's locks for the whole process.
_store_directories: set[str] = set()


@dataclass(slots=True)
class FileStat:
    """The result of a stat. `state` has no digest until `load_state` has run."""

    path: str
    state: State
    inode: int = 0
    mtime_ns: int = 0
    link_count: int = 1
    is_loaded: bool = False
    is_racy: bool = False
    """Modified so recently that another write might not change its mtime."""
    last_change_time: float | None = None
    """An upper bound on the time of the last write, rename or metadata change."""

    def is_unsettled(self) -> bool:
        """Return whether a write at this instant could leave the timestamps as they are."""
        return (self.last_change_time or 0) >= time.time()


def register_store_directory(directory: str) -> None:
    """Make `open_file` refuse hard links to the files in `directory`."""
    _store_directories.add(directory)


def _is_store_hard_link(status: os.stat_result) -> bool:
    for directory in tuple(_store_directories):
        with suppress(FileNotFoundError):
            for name in os.listdir(directory):
                with suppress(FileNotFoundError):
                    if os.path.samestat(status, os.lstat(join_path(directory, name))):
                        return True
    return False


def get_kind(status: os.stat_result) -> Kind:
    """Return the file type of an `lstat` result."""
    if stat.S_ISREG(status.st_mode):
        return Kind.FILE
    if platform.is_symlink(status):
        return Kind.SYMLINK
    return Kind.DIRECTORY if stat.S_ISDIR(status.st_mode) else Kind.SPECIAL


def make_file_stat(path: str, status: os.stat_result) -> FileStat:
    """Build a `FileStat` from an `lstat` result."""
    kind = get_kind(status)
    size = status.st_size if kind is Kind.FILE else 0
    mode = None if kind is Kind.SYMLINK else stat.S_IMODE(status.st_mode)
    return _set_timestamps(FileStat(path, State(kind, None, size, mode), link_count=status.st_nlink), status)


def _set_timestamps(file_stat: FileStat, status: os.stat_result) -> FileStat:
    lag = CLOCK_LAG_SECONDS if status.st_ctime_ns % 1_000_000_000 else TIMESTAMP_RESOLUTION_SECONDS
    file_stat.inode, file_stat.mtime_ns = status.st_ino, status.st_mtime_ns
    file_stat.is_racy = time.time() - status.st_mtime < TIMESTAMP_RESOLUTION_SECONDS
    file_stat.last_change_time = max(status.st_mtime, status.st_ctime) + lag
    return file_stat


def try_lstat(path: str) -> os.stat_result | None:
    """Return the `lstat` result, or None if the path is missing or has a symlink as an ancestor."""
    try:
        with platform.open_parent(path) as (parent, name):
            return os.stat(name, dir_fd=parent, follow_symlinks=False)
    except OSError as error:
        if error.errno in MISSING_ERRNOS:
            return None
        raise


def is_readable(path: str) -> bool:
    """Return whether this process may read `path`, which may be longer than `PATH_MAX`."""
    with platform.open_parent(path) as (parent, name):
        return os.access(name, os.R_OK, dir_fd=parent)


def is_mount_point(directory: str) -> bool:
    """Return whether `directory` is a mount point. `os.path.ismount` would stat every component."""
    status, parent_status = try_lstat(directory), try_lstat(get_parent(directory))
    return bool(status and parent_status and status.st_dev != parent_status.st_dev)


def stat_path(path: str) -> FileStat:
    """Stat `path`. A missing path has the state `ABSENT`."""
    status = try_lstat(path)
    return make_file_stat(path, status) if status else FileStat(path, ABSENT, is_loaded=True)


@contextmanager
def open_file(path: str) -> Iterator[tuple[FileIO, os.stat_result]]:
    """Open a regular file for reading."""
    with platform.open_parent(path) as (parent, name):
        # Opening a device can have side effects, so check the type first.
        _require_file(path, os.stat(name, dir_fd=parent, follow_symlinks=False))
        descriptor = os.open(name, os.O_RDONLY | platform.NO_FOLLOW | platform.NO_BLOCK, dir_fd=parent)
    try:
        _require_file(path, status := os.fstat(descriptor))
        yield FileIO(descriptor, closefd=False), status
    finally:
        os.close(descriptor)


def _require_file(path: str, status: os.stat_result) -> None:
    if stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
        return
    kind = get_kind(status)
    if kind is Kind.DIRECTORY:
        raise errors.make_is_directory_error(path)
    if kind is Kind.SYMLINK:
        raise OSError(errno.ELOOP, "Path is a symlink", path)
    if kind is Kind.SPECIAL:
        raise errors.make_special_file_error(path)
    if status.st_nlink > 1 and _is_store_hard_link(status):
        raise errors.make_denied_error("open", path, "It is a hard link to a file of the txfs store.")


def read_blocks(path: str) -> Iterator[bytes]:
    """Yield the content of a regular file in blocks of up to `BLOCK_BYTES`."""
    with open_file(path) as (file, _):
        while block := file.read(BLOCK_BYTES):
            yield block


def load_state(file_stat: FileStat, max_inline_bytes: int = 0) -> bytes | None:
    """Fill in the digest and attributes. Return a symlink's target, or the content of a small file."""
    data = digest = None
    kind, path = file_stat.state.kind, file_stat.path
    if kind is Kind.FILE:
        with open_file(path) as (file, status):
            serialized = attributes.serialize_attributes(status, file.fileno())
            if status.st_size <= max(max_inline_bytes, BLOCK_BYTES):
                data = file.readall()
                digest, size = compute_digest(data), len(data)
            else:
                digest, size = hashlib.file_digest(file, "sha256").digest(), file.tell()
    elif kind is Kind.SYMLINK:
        with platform.open_parent(path) as (parent, name):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            data = os.fsencode(os.readlink(name, dir_fd=parent))
        digest, size = compute_digest(data), len(data)
        serialized = attributes.serialize_attributes(status, None)
    elif kind is Kind.DIRECTORY:
        with platform.open_directory(path) as descriptor:
            status = os.stat(path if descriptor is None else descriptor)
            size, serialized = 0, attributes.serialize_attributes(status, descriptor)
    elif kind is Kind.SPECIAL:
        raise errors.make_special_file_error(path)
    else:
        return None
    mode = None if kind is Kind.SYMLINK else stat.S_IMODE(status.st_mode)
    file_stat.state, file_stat.is_loaded = State(kind, digest, size, mode, serialized), True
    _set_timestamps(file_stat, status)
    return data


def stream_content(file_stat: FileStat) -> Iterator[bytes]:
    """Yield the content of a file or symlink, and fill in its mode and attributes, but not its digest."""
    if file_stat.state.kind is not Kind.FILE:
        yield load_state(file_stat) or b""
        return
    with open_file(file_stat.path) as (file, status):
        serialized = attributes.serialize_attributes(status, file.fileno())
        file_stat.state = State(Kind.FILE, None, status.st_size, stat.S_IMODE(status.st_mode), serialized)
        while block := file.read(BLOCK_BYTES):
            yield block


def is_unchanged(earlier: FileStat, current: FileStat) -> bool:
    """Return whether `current` has the content and mode of the loaded `earlier`. The paths may differ."""
    if earlier.state.differs_from(current.state):
        return False
    if not current.state.has_content:
        return True
    is_same_version = (current.inode, current.mtime_ns) == (earlier.inode, earlier.mtime_ns)
    if is_same_version and current.state.size == earlier.state.size and not earlier.is_racy:
        return True
    load_state(current)
    return current.state.digest == earlier.state.digest


@contextmanager
def scan_directory(directory: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """Yield the entries of `directory`. They are valid only inside the block, and their `path` is not."""
    with (
        platform.open_directory(directory) as descriptor,
        os.scandir(directory if descriptor is None else descriptor) as entries,
    ):
        yield entries


def stat_children(directory: str) -> list[FileStat]:
    """Stat each entry of `directory`."""
    children = []
    with scan_directory(directory) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                path = join_path(directory, entry.name)
                status = entry.stat(follow_symlinks=False)
                # On Windows, a directory entry has no inode.
                children.append(make_file_stat(path, status if status.st_ino else os.lstat(path)))
    return children


def walk_subtree(subtree_root: FileStat) -> Iterator[FileStat]:
    """Yield `subtree_root` and its descendants, in pre-order."""
    stack = [subtree_root] if subtree_root.state.exists else []
    while stack:
        file_stat = stack.pop()
        yield file_stat
        if file_stat.state.kind is Kind.DIRECTORY:
            stack.extend(stat_children(file_stat.path))
