"""Containers keyed by ranges of integers. Their size depends on the number of ranges, not their length."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

OrderKey = tuple[int, int]

_LABEL_SPACING = 1 << 32


class IntervalMap(Generic[T]):
    """Maps each non-negative integer to the values added for it, oldest first."""

    def __init__(self) -> None:
        self._starts = [0]
        self._values: list[tuple[T, ...]] = [()]

    def add(self, keys: range, value: T) -> None:
        """Append `value` to the values of every integer in `keys`."""
        for index in range(self._split_at(keys.start), self._split_at(keys.stop)):
            self._values[index] += (value,)

    def get(self, key: int) -> tuple[T, ...]:
        """Return the values of `key`."""
        return self._values[bisect_right(self._starts, key) - 1]

    def partition(self, keys: range) -> Iterator[tuple[range, tuple[T, ...]]]:
        """Split `keys` into subranges whose integers all have the same values."""
        first, last = bisect_right(self._starts, keys.start), bisect_left(self._starts, keys.stop)
        bounds = [keys.start, *self._starts[first:last], keys.stop]
        return zip(map(range, bounds, bounds[1:]), self._values[first - 1 : last], strict=False)

    def _split_at(self, key: int) -> int:
        index = bisect_left(self._starts, key)
        if self._starts[index : index + 1] != [key]:
            self._starts.insert(index, key)
            self._values.insert(index, self._values[index - 1])
        return index


class OrderedIds:
    """An order-maintenance list of integer ids, after Dietz and Sleator.

    Consecutive ids form a segment, named by its first id. Segments are linked in order and have
    increasing labels. An insertion relabels O(log n) segments, amortised.
    """

    HEAD = -1
    """The id that precedes all others."""

    def __init__(self) -> None:
        self._stop = 0
        self._segments = [self.HEAD]
        self._labels = {self.HEAD: 0}
        self._successors: dict[int, int | None] = {self.HEAD: None}

    def get_sort_key(self, item: int) -> OrderKey:
        """Return the order key of `item`, which is valid until the next insertion."""
        return self._labels[self._find_segment(item)], item

    def insert_after(self, anchor: int, count: int) -> None:
        """Insert the next `count` unused ids, in order, directly after `anchor`."""
        segment = self._find_segment(anchor)
        if anchor + 1 < self._stop and anchor + 1 not in self._labels:
            self._link_after(segment, anchor + 1)
        self._link_after(segment, self._stop)
        self._stop += count

    def _find_segment(self, item: int) -> int:
        return self._segments[bisect_right(self._segments, item) - 1]

    def _link_after(self, previous: int, segment: int) -> None:
        insort(self._segments, segment)
        following = self._successors[segment] = self._successors[previous]
        self._successors[previous] = segment
        base, relabelled = self._labels[previous], [segment]
        while following is not None and self._labels[following] - base <= (len(relabelled) + 1) ** 2:
            relabelled.append(following)
            following = self._successors[following]
        spacing = _LABEL_SPACING
        if following is not None:
            spacing = (self._labels[following] - base) // (len(relabelled) + 1)
        for index, each in enumerate(relabelled, 1):
            self._labels[each] = base + index * spacing
