"""String operations on absolute, normalized paths. No I/O."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

_UNICODE_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SEP = os.sep


def get_parent(path: str) -> str:
    """Return the parent directory. A filesystem root is its own parent."""
    parent = path.rpartition(_SEP)[0]
    # `os.path.dirname` is slower, and differs only near a filesystem root or on a network share.
    return parent if _SEP in parent and parent[1:2] != _SEP else os.path.dirname(path)


def get_basename(path: str) -> str:
    """Return the last component of `path`."""
    return path.rpartition(_SEP)[2]


def to_directory_prefix(directory: str) -> str:
    """Return `directory` with a trailing separator."""
    return directory if directory[-1:] == _SEP else directory + _SEP


def join_path(directory: str, name: str) -> str:
    """Return the path of `name` in `directory`."""
    return directory + name if directory[-1:] == _SEP else f"{directory}{_SEP}{name}"


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or a descendant of it."""
    size = len(directory)
    return path.startswith(directory) and (path[size : size + 1] in ("", _SEP) or directory[-1:] == _SEP)


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield the ancestors of `path`, nearest first."""
    while (parent := get_parent(path)) != path:
        yield parent
        path = parent


class AncestorSearch:
    """Finds the nearest of a path and its ancestors that satisfies `predicate`, which must be stable.

    Results are cached by directory, so searching from every path of a tree visits each directory once.
    """

    def __init__(self, predicate: Callable[[str], object]) -> None:
        self._predicate = predicate
        self._results: dict[str, str | None] = {}

    def find_nearest(self, path: str) -> str | None:
        """Return `path` or its nearest ancestor that satisfies the predicate, or None."""
        if self._predicate(path):
            return path
        visited, result = [], None
        for directory in iter_ancestors(path):
            if directory in self._results:
                result = self._results[directory]
                break
            visited.append(directory)
            if self._predicate(directory):
                result = directory
                break
        self._results.update(dict.fromkeys(visited, result))
        return result


def collect_ancestors(paths: Iterable[str]) -> set[str]:
    """Return the ancestors of all `paths`, visiting each once."""
    directories: set[str] = set()
    for path in paths:
        directories.update(takewhile(lambda directory: directory not in directories, iter_ancestors(path)))
    return directories


def get_child_toward(directory: str, path: str) -> str:
    """Return the child of `directory` that is `path` or an ancestor of it."""
    end = path.find(_SEP, len(to_directory_prefix(directory)))
    return path if end < 0 else path[:end]


def get_relative_path(path: str, directory: str) -> str:
    """Return `path`, which is within `directory`, as a relative path with forward slashes."""
    return path[len(to_directory_prefix(directory)) :].replace(os.sep, "/")


def escape_surrogates(text: str) -> str:
    """Escape the bytes of a name that are not UTF-8, so that it can be encoded and displayed."""
    return text if text.isascii() else _SURROGATE.sub(_escape_surrogate, text)


def _escape_surrogate(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"\\u{code:04x}"


def normalize_name(name: str) -> str:
    """Normalize the Unicode form and the spaces of `name`, so that visually identical names are equal."""
    return (
        name
        if name.isascii()
        else _UNICODE_SPACES.sub(" ", unicodedata.normalize("NFC", escape_surrogates(name)))
    )


def make_lock_key(path: str) -> str:
    """Return a key that is equal for any two paths that some filesystem treats as the same."""
    return (path if path.isascii() else normalize_name(path)).casefold()


class LockKeySet:
    """A set of lock keys. A key covers its whole subtree."""

    def __init__(self, keys: frozenset[str]) -> None:
        self.keys = keys
        self._search = AncestorSearch(keys.__contains__)

    def covers(self, key: str) -> bool:
        """Return whether `key` or one of its ancestors is in the set."""
        return self._search.find_nearest(key) is not None

    def find_overlap(self, other: "LockKeySet") -> str | None:
        """Return a key of either set that the other covers, or None."""
        for inner, outer in ((self, other), (other, self)):
            for key in inner.keys:
                if outer.covers(key):
                    return key
        return None
