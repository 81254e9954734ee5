"""Resolve a caller's path argument to an absolute path without symlinks."""

import errno
import os
import re
from collections.abc import Callable, Iterable
from typing import Protocol

from txfs.core.errors import TxfsError
from txfs.core.paths import get_basename, get_parent, join_path, normalize_name
from txfs.fs import platform, stat

_MAX_SYMLINKS = 40
_SEPARATORS = re.compile(f"[{re.escape(os.sep + (os.altsep or ''))}]+")
_DEVICE_NAME = re.compile(
    r"(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[1-9\xb9\xb2\xb3]) *(\..*)?", re.I | re.S
)
TEMP_PREFIX = ".txfs-tmp-"


class ResolverTree(Protocol):
    """The tree that a path is resolved in: the disk, an overlay or a past revision."""

    def read_symlink(self, path: str) -> str | None:
        """Return the target of a symlink, "" for any other existing path, and None for a missing one."""

    def find_equivalent_names(self, directory: str, normalized_name: str) -> list[str]:
        """Return the names in `directory` that `normalize_name` maps to `normalized_name`."""


def _read_symlink(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
    with platform.open_parent(path) as (directory, name):
        return os.readlink(name, dir_fd=directory)


class DiskTree:
    """The `ResolverTree` of the real filesystem."""

    def __init__(self) -> None:
        self._name_index: dict[str, dict[str, list[str]]] = {}

    def read_symlink(self, path: str) -> str | None:
        """Implement `ResolverTree.read_symlink` with `readlink`."""
        try:
            return _read_symlink(path)
        except OSError as error:
            return None if error.errno in (errno.ENOENT, errno.ENOTDIR) else ""
        except ValueError:  # Raised on Windows for anything but a symlink.
            return ""

    def find_equivalent_names(self, directory: str, normalized_name: str) -> list[str]:
        """Return the non-ASCII names in `directory` that normalize to `normalized_name`."""
        if directory not in self._name_index:
            index = self._name_index[directory] = {}
            try:
                with stat.scan_directory(directory) as entries:
                    for entry in entries:
                        if not entry.name.isascii():
                            index.setdefault(normalize_name(entry.name), []).append(entry.name)
                        elif " " in entry.name:
                            index.setdefault(entry.name, []).append(entry.name)
            except OSError:
                return []
        return self._name_index[directory].get(normalized_name, [])


def resolve_symlinks(
    start: str, path_argument: str, tree: ResolverTree, *, follow: bool, on_symlink: Callable[[str], None]
) -> str:
    """Resolve `path_argument` from the directory `start`. A final symlink is followed only if `follow`."""
    path, remaining = _split_path(start, path_argument)
    symlink_count = 0
    while remaining:
        name = remaining.pop()
        if name == "..":
            path = get_parent(path)
            continue
        child, target = _lookup_name(path, name, tree)
        if not target or not (remaining or follow):
            path = child
            continue
        if (symlink_count := symlink_count + 1) > _MAX_SYMLINKS:
            raise TxfsError("invalid", "Path contains a symlink loop", path_argument, "Delete a symlink.")
        on_symlink(child)
        path, target_names = _split_path(path, target.removeprefix("\\\\?\\"))
        remaining += target_names
    return platform.canonicalize_case(path)


def _split_path(start: str, path: str) -> tuple[str, list[str]]:
    """Return the directory that `path` is relative to, and its components in reverse order."""
    drive, tail = os.path.splitdrive(path)
    if drive or _SEPARATORS.match(tail):
        start = os.path.normpath(drive or os.path.splitdrive(start)[0] or os.sep).rstrip(os.sep) + os.sep
    return start, [name for name in reversed(_SEPARATORS.split(tail)) if name not in ("", ".")]


def _lookup_name(directory: str, name: str, tree: ResolverTree) -> tuple[str, str | None]:
    """Return the path and `read_symlink` result of `name` or, if it is missing, of its sole equivalent."""
    path = join_path(directory, name)
    target = tree.read_symlink(path)
    if target is None and (" " in name or "\\x" in name or not name.isascii()):
        names = tree.find_equivalent_names(directory, normalize_name(name))
        if len(names) == 1:
            path = join_path(directory, names[0])
            target = tree.read_symlink(path)
    return path, target


def check_new_names(paths: Iterable[str]) -> None:
    """Reject names that would make the tree unusable on some system."""
    for path in paths:
        name = get_basename(path)
        if _DEVICE_NAME.fullmatch(name):
            raise TxfsError("invalid", "Windows reserves this name for a device", path, "Use another name.")
        if platform.INVALID_NAME_PATTERN.search(name):
            raise TxfsError("invalid", "The name is invalid on this system", path, "Use another name.")
        if len(os.fsencode(name)) > 255:
            raise TxfsError("invalid", "Name too long", path, "Keep each name within 255 bytes.")
