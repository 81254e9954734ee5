"""The system calls that differ between Linux, macOS and Windows.

|                          | Linux            | macOS                | Windows                   |
| open without symlinks    | openat2          | openat per component | compare the resolved path |
| rename without replacing | RENAME_NOREPLACE | RENAME_EXCL          | rename never replaces     |
| exchange two names       | RENAME_EXCHANGE  | RENAME_SWAP          | none                      |
| flush a file             | fsync            | F_FULLFSYNC          | FlushFileBuffers          |
| flush a directory        | fsync            | F_FULLFSYNC          | none                      |
| owner and attributes     | preserved        | preserved            | inherited from the parent |
"""

import ctypes
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import ParamSpec

from txfs.core.paths import get_basename, get_parent

NO_FOLLOW: int = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
NO_BLOCK: int = getattr(os, "O_NONBLOCK", 0)
UNSUPPORTED_ERRNOS = frozenset({errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP})
INVALID_NAME_PATTERN = re.compile(r'[\x00-\x1f<>:"|?*]|[. ]$' if sys.platform == "win32" else r"\x00")

RelativeName = tuple[int | None, str]
"""A directory descriptor and a name in it. On Windows, None and a full path."""

_P = ParamSpec("_P")
_SHARING_WINERRORS = (5, 32, 33)
_JUNCTION_REPARSE_TAG = 0xA0000003
_PATH_MAX = 4096

if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)
    _SEARCH_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_CLOEXEC
    _READ_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC
    _RENAME_EXCHANGE = 2
    if sys.platform == "linux":
        _renameat, _RENAME_NOREPLACE = getattr(_libc, "renameat2", None), 1
        _OPENAT2, _AT_FDCWD, _OPEN_HOW_SIZE = ctypes.c_long(437), ctypes.c_long(-100), ctypes.c_size_t(24)
        _RESOLVE_NO_SYMLINKS = 4
        _OPEN_HOW = {
            f: (ctypes.c_uint64 * 3)(f, 0, _RESOLVE_NO_SYMLINKS) for f in (_SEARCH_FLAGS, _READ_FLAGS)
        }
        _xattr = os
    else:
        _renameat, _RENAME_NOREPLACE = getattr(_libc, "renameatx_np", None), 4
        import xattr as _xattr


def _make_libc_error(path: str) -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number), path)


if sys.platform == "win32":

    def _open_without_symlinks(directory: str, *, readable: bool) -> int | None:
        if os.path.normcase(os.path.realpath(directory, strict=True)) != os.path.normcase(directory):
            raise OSError(errno.ELOOP, "Path contains a symlink", directory)
        return None

else:

    def _open_without_symlinks(directory: str, *, readable: bool) -> int | None:
        flags = _READ_FLAGS if readable else _SEARCH_FLAGS
        if sys.platform == "linux":
            # A tree can be deeper than PATH_MAX, so a long path is opened in parts.
            remainder, parent = os.fsencode(directory), _AT_FDCWD
            while True:
                part, part_flags, index = remainder, flags, remainder.rfind(b"/", 0, _PATH_MAX)
                if is_partial := len(remainder) >= _PATH_MAX and index > 0:
                    part, part_flags = remainder[:index], _SEARCH_FLAGS
                    remainder = remainder[index + 1 :]
                descriptor: int = _libc.syscall(_OPENAT2, parent, part, _OPEN_HOW[part_flags], _OPEN_HOW_SIZE)
                if parent is not _AT_FDCWD:
                    os.close(parent.value)
                if descriptor < 0:
                    break
                if not is_partial:
                    return descriptor
                parent = ctypes.c_long(descriptor)
            # Kernels before 5.6 lack openat2, and some container profiles forbid it.
            if ctypes.get_errno() not in (errno.ENOSYS, errno.EPERM):
                raise _make_libc_error(directory)
        names = [name for name in directory.split("/") if name] or ["."]
        descriptor = os.open("/", _SEARCH_FLAGS)
        for depth, name in enumerate(names, 1):
            name_flags = flags if depth == len(names) else _SEARCH_FLAGS
            try:
                child = os.open(name, name_flags | os.O_NOFOLLOW, dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = child
        return descriptor


@contextmanager
def open_directory(directory: str) -> Iterator[int | None]:
    """Open `directory` for reading, failing if any component is a symlink. Yields None on Windows."""
    descriptor = _open_without_symlinks(directory, readable=True)
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


class open_parent:
    """Open the parent of `path`, so that replacing an ancestor with a symlink cannot redirect a call."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> RelativeName:
        self._parent = _open_without_symlinks(get_parent(self._path), readable=False)
        return (None, self._path) if self._parent is None else (self._parent, get_basename(self._path) or ".")

    def __exit__(self, *exception: object) -> None:
        if self._parent is not None:
            os.close(self._parent)


def retry_sharing_violation(function: Callable[_P, None], *args: _P.args, **kwargs: _P.kwargs) -> None:
    """Call `function`, with retries on Windows, where virus scanners and indexers briefly lock files."""
    if sys.platform == "win32":
        for delay in (0.01, 0.03, 0.1, 0.3, 0.6):
            try:
                return function(*args, **kwargs)
            except OSError as error:
                if error.winerror not in _SHARING_WINERRORS:
                    raise
                time.sleep(delay)
    return function(*args, **kwargs)


def rename_natively(source: RelativeName, target: RelativeName, *, exchange: bool) -> bool:
    """Atomically exchange two names, or rename without replacing. Return False if that is unsupported."""
    if sys.platform != "win32":
        if _renameat is None:
            return False
        flag = _RENAME_EXCHANGE if exchange else _RENAME_NOREPLACE
        if _renameat(source[0], os.fsencode(source[1]), target[0], os.fsencode(target[1]), flag) == 0:
            return True
        if ctypes.get_errno() in UNSUPPORTED_ERRNOS:
            return False
        raise _make_libc_error(target[1])
    if not exchange:
        retry_sharing_violation(os.rename, source[1], target[1])
    return not exchange


def flush_descriptor(descriptor: int) -> None:
    """Flush an open file or directory to stable storage."""
    if sys.platform == "darwin":
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in UNSUPPORTED_ERRNOS:
                raise
    os.fsync(descriptor)


def get_default_owner() -> tuple[int, int]:
    """Return the effective uid and gid, or zeros on Windows."""
    if sys.platform == "win32":
        return 0, 0
    return os.geteuid(), os.getegid()


def set_owner(descriptor: int, owner: tuple[int, int]) -> None:
    """Set the uid and gid. Without the privilege to set the uid, set only the gid if that is permitted."""
    if sys.platform != "win32":
        try:
            os.fchown(descriptor, *owner)
        except PermissionError:
            with suppress(PermissionError):
                os.fchown(descriptor, -1, owner[1])


def set_mode(descriptor: int, mode: int, path: str) -> None:
    """Set the permission bits of an open file. Windows needs its `path`."""
    os.chmod(path if sys.platform == "win32" else descriptor, mode)


def set_path_mode(path: str, mode: int) -> None:
    """Set the permission bits of a file that may be impossible to open. Symlinks are not followed."""
    with open_parent(path) as (parent, name):
        try:
            os.chmod(name, mode, dir_fd=parent, follow_symlinks=False)
        except (NotImplementedError, ValueError):  # It is a symlink, or the C library lacks the flag.
            if is_symlink(os.stat(name, dir_fd=parent, follow_symlinks=False)):
                raise OSError(errno.ELOOP, "Path is a symlink", path) from None
            os.chmod(name, mode, dir_fd=parent)


def read_xattrs(descriptor: int) -> dict[str, bytes]:
    """Return the extended attributes, which are empty where they are unsupported."""
    if sys.platform != "win32":
        try:
            return {name: _xattr.getxattr(descriptor, name) for name in _xattr.listxattr(descriptor)}
        except OSError as error:
            if error.errno not in UNSUPPORTED_ERRNOS:
                raise
    return {}


def write_xattrs(descriptor: int, xattrs: dict[str, bytes]) -> None:
    """Replace the extended attributes with `xattrs`, where they are supported."""
    if sys.platform != "win32":
        current = read_xattrs(descriptor)
        for name in current.keys() | xattrs.keys():
            try:
                if name not in xattrs:
                    _xattr.removexattr(descriptor, name)
                elif current.get(name) != xattrs[name]:
                    _xattr.setxattr(descriptor, name, xattrs[name])
            except OSError as error:
                # The operating system manages its own security labels.
                if error.errno not in UNSUPPORTED_ERRNOS and not name.startswith(("security.", "com.apple.")):
                    raise


def is_symlink(status: os.stat_result) -> bool:
    """Return whether an `lstat` result is that of a symlink or a Windows junction."""
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == _JUNCTION_REPARSE_TAG


def canonicalize_case(path: str) -> str:
    """Return `path`, whose ancestors are not symlinks, in the letter case that it has on disk."""
    if sys.platform == "linux":
        return path
    directory, name = os.path.split(path)
    if name and (not os.path.exists(path) or is_symlink(os.lstat(path))):
        return os.path.join(canonicalize_case(directory), name)
    if sys.platform != "win32":
        # Unlike os.path.realpath, libc's realpath corrects the case.
        buffer = ctypes.create_string_buffer(_PATH_MAX)
        _libc.realpath.restype = ctypes.c_char_p
        return os.fsdecode(_libc.realpath(os.fsencode(path), buffer) or os.fsencode(path))
    return os.path.realpath(path)


def enlarge_pipe_buffer(descriptor: int) -> None:
    """Enlarge a pipe's buffer where possible, so that a large message needs fewer context switches."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, 1 << 20)


def tune_allocator() -> None:
    """Make glibc reuse large freed buffers. By default it unmaps each, and the next one page-faults."""
    if sys.platform == "linux" and (mallopt := getattr(_libc, "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 8 << 20)
        mallopt(trim_threshold, 24 << 20)


def get_mount_points() -> set[str]:
    """Return the mount points, bind mounts included, which `os.path.ismount` misses. Empty without /proc."""
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as stream:
        escaped = (line.split(b" ")[4] for line in stream)
        return {
            os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), path)) for path in escaped
        }
    return set()


def get_open_files() -> dict[int, set[str]] | None:
    """Map the pid of each visible process to its open paths, or return None where there is no /proc.

    No file is opened, so this process keeps its POSIX locks.
    """
    if sys.platform != "linux" or not os.path.isdir("/proc/self/fd"):
        return None
    open_files: dict[int, set[str]] = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):  # The process has exited, or belongs to another user.
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                with suppress(OSError):
                    open_files.setdefault(int(pid), set()).add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return open_files


def get_mapped_files() -> set[str]:
    """Return the paths that a visible process has in a shared, writable mapping. Empty without /proc."""
    paths: set[str] = set()
    with suppress(OSError):
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as stream:
                paths.update(map(os.fsdecode, re.findall(rb"w[-x]s [^/\n]*(/.*)", stream.read())))
    return paths


def get_watch_limit() -> int:
    """Return the number of inotify watches that each user may have, or 0 if it is unknown."""
    with suppress(OSError), open("/proc/sys/fs/inotify/max_user_watches", "rb") as stream:
        return int(stream.read())
    return 0


def get_command_line(pid: int) -> list[str]:
    """Return the arguments of process `pid`, or an empty list where the system does not report them."""
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as stream:
        return [os.fsdecode(argument) for argument in stream.read().split(b"\0") if argument]
    return []


def is_open_in_this_process(path: str) -> bool:
    """Return whether a descriptor of this process refers to `path`. Always False on Windows."""
    with suppress(OSError):
        status = os.stat(path)
        for descriptor in os.listdir("/dev/fd"):
            with suppress(OSError):
                if os.path.samestat(status, os.fstat(int(descriptor))):
                    return True
    return False


def is_open_for_writing(path: str) -> bool:
    """Return whether any process has the regular file at `path` open or mapped for writing."""
    return _is_open(path, for_writing=True)


def is_open_elsewhere(path: str) -> bool:
    """Return whether any process has the regular file at `path` open or mapped."""
    return _is_open(path, for_writing=False)


def find_opening_pids(path: str, *, for_writing: bool = False) -> list[int]:
    """Return the visible processes that have a descriptor of `path`. Empty without /proc."""
    pids = set()
    for pid in (pid for pid, paths in (get_open_files() or {}).items() if path in paths):
        with suppress(OSError):
            for link in os.scandir(f"/proc/{pid}/fd"):
                with suppress(OSError):  # The mode of a link reflects the access mode of its descriptor.
                    is_writable = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                    if os.readlink(link) == path and (is_writable or not for_writing):
                        pids.add(pid)
    return sorted(pids)


def _is_open(path: str, *, for_writing: bool) -> bool:
    """Ask for a lease, or else consult /proc and the POSIX locks. Windows itself refuses the rename."""
    if sys.platform != "win32":
        with suppress(OSError), open_parent(path) as (parent, name):
            status = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if not stat.S_ISREG(status.st_mode):
                return False
            # It may be a hard link to the store, whose locks closing a second descriptor would drop.
            if status.st_nlink > 1 and is_open_in_this_process(path):
                return True
            descriptor = os.open(name, os.O_RDONLY | NO_FOLLOW | NO_BLOCK, dir_fd=parent)
            try:
                if (is_refused := _is_lease_refused(descriptor, for_writing=for_writing)) is not None:
                    return is_refused
                if _has_posix_lock(descriptor):
                    return True
            finally:
                os.close(descriptor)
            return bool(find_opening_pids(path, for_writing=for_writing))
    return False


def _is_lease_refused(descriptor: int, *, for_writing: bool) -> bool | None:
    """Return whether another descriptor prevents a lease, or None if the file cannot have leases."""
    if sys.platform == "linux":
        import fcntl
        import signal

        try:
            # A lease break sends SIGIO, which terminates the process. SIGURG is ignored by default.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK if for_writing else fcntl.F_WRLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            return False
        except OSError as error:
            # NFS and SMB also answer EAGAIN when the server has granted no delegation.
            if error.errno == errno.EAGAIN and not _is_on_network_mount(descriptor):
                return True
    return None


def _is_on_network_mount(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    pattern = rb"^\d+ \d+ %d:%d .* - (nfs|cifs|smb)" % (os.major(device), os.minor(device))
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as stream:
        return re.search(pattern, stream.read(), re.MULTILINE) is not None
    return False


def _has_posix_lock(descriptor: int) -> bool:
    """Return whether another process locks part of the file, as each SQLite connection in WAL mode does."""
    if sys.platform != "win32":
        import fcntl
        import struct

        layout, type_index = ("hhqqi", 0) if sys.platform == "linux" else ("qqihh", 3)
        request = struct.pack(layout, *(fcntl.F_WRLCK if index == type_index else 0 for index in range(5)))
        with suppress(OSError):
            reply = struct.unpack(layout, fcntl.fcntl(descriptor, fcntl.F_GETLK, request))
            return bool(reply[type_index] != fcntl.F_UNLCK)
    return False
