"""Compare entries by the sets of lines that they added and removed."""

from functools import cache, lru_cache
from typing import NamedTuple

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State
from txfs.core.options import MIB
from txfs.engine.preview import ReadBlob

_MAX_COMPARED_BYTES = 16 * MIB


class _LineDiff(NamedTuple):
    removed: frozenset[bytes]
    added: frozenset[bytes]


def is_content_edit(entry: Entry) -> bool:
    """Return whether `entry` changed content that was known before it."""
    return entry.before.kind is not Kind.UNKNOWN and entry.before.digest != entry.after.digest


class LineComparator:
    """Reads a bounded number of bytes in all. After that, and for pruned content, it compares digests."""

    def __init__(self, read_blob: ReadBlob) -> None:
        self._read_blob = read_blob
        self._remaining_bytes = _MAX_COMPARED_BYTES
        self._get_lines = lru_cache(maxsize=4)(self._read_lines)
        self._get_diff = cache(self._compute_diff)

    def replaces(self, entry: Entry, earlier: Entry) -> bool:
        """Return whether `entry` removed lines that `earlier` added, or brought back some that it removed."""
        if not (is_content_edit(entry) and is_content_edit(earlier)) or earlier.undone:
            return False
        diff = self._get_diff(entry.before, entry.after)
        if not (diff and (other := self._get_diff(earlier.before, earlier.after))):
            return earlier.after == entry.before and entry.after.size <= entry.before.size
        return bool(diff.removed & other.added or (earlier.after.exists and diff.added & other.removed))

    def brings_back(self, entry: Entry, earlier: Entry) -> bool:
        """Return whether `entry` added lines that `earlier` removed or, if there are none, the reverse."""
        diff = self._get_diff(entry.before, entry.after)
        if not (diff and (other := self._get_diff(earlier.before, earlier.after))):
            return False
        return bool(diff.added & other.removed if other.removed else diff.removed & other.added)

    def _compute_diff(self, before: State, after: State) -> _LineDiff | None:
        new, old = self._get_lines(after), self._get_lines(before)
        return None if old is None or new is None else _LineDiff(old - new, new - old)

    def _read_lines(self, state: State) -> frozenset[bytes] | None:
        if state.kind is Kind.ABSENT:
            return frozenset()
        if state.digest is None or state.size > self._remaining_bytes:
            return None
        self._remaining_bytes -= state.size
        try:
            return frozenset(map(bytes.strip, self._read_blob(state.digest).splitlines())) - {b""}
        except TxfsError:
            return None
