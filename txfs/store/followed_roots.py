"""The other roots that work in a root has reached, so that an undo there can find that work.

Each link is one file. A hook creates it without the database, which may be busy.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from txfs.core.paths import is_within


def _hash_path(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]


def _get_directory(store_directory: str, root: str) -> Path:
    return Path(store_directory, "followed", _hash_path(root))


def add_followed_root(store_directory: str, root: str, followed_root: str) -> None:
    """Link `root` to `followed_root`. On failure, that work can still be undone from `followed_root`."""
    with suppress(OSError):
        _write_link(_get_directory(store_directory, root), followed_root)


def list_followed_roots(store_directory: str, root: str) -> list[str]:
    """Return the roots that are linked from `root`."""
    return sorted(_read_links(_get_directory(store_directory, root)))


def relink_followed_roots(store_directory: str, old: str, new: str, known_roots: Iterable[str]) -> None:
    """Rewrite the links to roots in `old`, and from those of `known_roots` that are in it."""

    def relink(path: str) -> str:
        return new + path.removeprefix(old) if is_within(path, old) else path

    names = {_hash_path(root): _hash_path(relink(root)) for root in (old, *known_roots)}
    for directory in list(Path(store_directory, "followed").glob("*")):
        new_directory = directory.with_name(names.get(directory.name, directory.name))
        for root in _read_links(directory):
            if (new_directory, relink(root)) != (directory, root):
                _write_link(new_directory, relink(root))
                (directory / _hash_path(root)).unlink(missing_ok=True)


def _write_link(directory: Path, followed_root: str) -> None:
    path = directory / _hash_path(followed_root)
    if not (path.exists() and path.stat().st_size):
        for each in (directory.parent, directory):
            each.mkdir(0o700, exist_ok=True)
        path.touch(0o600)
        path.write_bytes(os.fsencode(followed_root))


def _read_links(directory: Path) -> list[str]:
    contents = {path.name: path.read_bytes() for path in directory.glob("*")}
    return [path for name, data in contents.items() if _hash_path(path := os.fsdecode(data)) == name]
