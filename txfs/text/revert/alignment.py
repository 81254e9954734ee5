"""Find the lines that two versions share in every shortest diff.

Among repeated lines there are often several shortest diffs, and the content does not identify the real one.
A line counts as kept only if all of them keep it, at the same index. Every other line is inside a splice,
so a splice can be wider than the edit that caused it.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count

from txfs.text.lines import count_equal, measure_common_ends, measure_match, split_lines

# The table of partial diffs has (deletions x insertions) cells; this many take about half a second.
_MAX_TABLE_SIDE = 1_000

# A kept line: its index in the old version and in the new.
_KeptLine = tuple[int, int]
# Consecutive kept lines of one diff: their number, and the deletions and insertions that precede them.
_Snake = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class SpliceBoundary:
    """Whether one end of a splice may be a pure insertion or deletion, not a replacement or a kept line."""

    may_be_insertion: bool = False
    may_be_deletion: bool = False


@dataclass(frozen=True, slots=True)
class LineSplice:
    """`old[start:end]` became `lines`. Unless `is_exact`, some of those may be kept lines."""

    start: int
    end: int
    lines: list[bytes]
    is_exact: bool = True
    start_boundary: SpliceBoundary = SpliceBoundary()
    end_boundary: SpliceBoundary = SpliceBoundary()


class _AlignmentLimitError(Exception):
    """Comparing all the shortest diffs would take too long."""


def compute_splices(old_lines: list[bytes], old: bytes, new: bytes) -> list[LineSplice]:
    """Return the changes from `old` to `new`, in order, with a kept line between any two.

    Each version is empty or ends with a newline. Only the neighbourhood of the changes is split.
    """
    if old == new:
        return []
    start, end, middle = _find_changed_region(old_lines, old, new)
    margin = 2
    while True:
        low, high = max(start - margin, 0), min(end + margin, len(old_lines))
        window = [*old_lines[low:start], *middle, *old_lines[end:high]]
        try:
            splices = list(_align_window(old_lines[low:high], window, low))
        except _AlignmentLimitError:
            unknown = SpliceBoundary(may_be_insertion=True, may_be_deletion=True)
            return [LineSplice(0, len(old_lines), split_lines(new), False, unknown, unknown)]
        # Any diff that extends outside the window would make its outermost line ambiguous.
        if (low == 0 or splices[0].start > low) and (high == len(old_lines) or splices[-1].end < high):
            return splices
        margin *= 8


def _find_changed_region(old_lines: list[bytes], old: bytes, new: bytes) -> tuple[int, int, list[bytes]]:
    prefix, suffix = measure_common_ends(old, new)
    head = old.rfind(b"\n", 0, prefix) + 1
    tail = len(old) - old.find(b"\n", len(old) - suffix) - 1 if suffix else 0
    size = old.count(b"\n", head, len(old) - tail)
    if head <= tail:
        start = old.count(b"\n", 0, head)
    else:
        start = len(old_lines) - size - old.count(b"\n", len(old) - tail)
    return start, start + size, split_lines(new[head : len(new) - tail])


def _align_window(old: list[bytes], new: list[bytes], offset: int) -> Iterator[LineSplice]:
    old_index = new_index = 0
    ambiguous: list[tuple[_KeptLine, _KeptLine]] = []
    sentinel = len(old), len(new)
    for early, late, length in (*_find_extreme_matches(old, new), (sentinel, sentinel, 1)):
        if early != late:
            ambiguous.append((early, late))
            continue
        old_end, new_end = early
        if ambiguous:
            start_boundary = _make_boundary(*ambiguous[0], corner=(old_index, new_index))
            end_boundary = _make_boundary(*ambiguous[-1][::-1], corner=(old_end - 1, new_end - 1))
            yield LineSplice(
                offset + old_index,
                offset + old_end,
                new[new_index:new_end],
                False,
                start_boundary,
                end_boundary,
            )
            ambiguous = []
        elif old_end > old_index or new_end > new_index:
            yield LineSplice(offset + old_index, offset + old_end, new[new_index:new_end])
        old_index, new_index = old_end + length, new_end + length


def _make_boundary(nearest_in_old: _KeptLine, nearest_in_new: _KeptLine, corner: _KeptLine) -> SpliceBoundary:
    return SpliceBoundary(
        may_be_insertion=nearest_in_old[0] == corner[0] and nearest_in_old != corner,
        may_be_deletion=nearest_in_new[1] == corner[1] and nearest_in_new != corner,
    )


def _find_extreme_matches(old: list[bytes], new: list[bytes]) -> Iterator[tuple[_KeptLine, _KeptLine, int]]:
    """Yield the kept lines of two shortest diffs: the one that inserts first and the one that deletes first.

    Every other shortest diff runs between these two, so where they agree, all do. There, each result
    is a run of adjacent lines with its length. Where they disagree, only a run's two ends are given.
    """
    # A line that one side lacks is never kept. Without those, most edits leave little to align.
    shared = set(old).intersection(new)
    (old, old_indexes), (new, new_indexes) = _filter_lines(old, shared), _filter_lines(new, shared)
    if old == new:
        inserting_first, deleting_first = [(len(old), 0, 0)], [(len(old), 0, 0)]
    else:
        table = _build_table(old, new)
        inserting_first = _trace_snakes(old, new, table)
        deleting_first = _trace_snakes(new, old, list(map(list, zip(*table, strict=True))))

    kept = early_stop = late_stop = 0
    early_snakes, late_snakes = iter(inserting_first), iter(deleting_first)
    total = sum(length for length, _, _ in inserting_first)
    while kept < total:
        if kept == early_stop:
            length, early_old, early_new = next(early_snakes)
            early_stop += length
        if kept == late_stop:
            length, late_new, late_old = next(late_snakes)
            late_stop += length
        length = min(early_stop, late_stop) - kept
        if (early_old, early_new) == (late_old, late_new):
            length = _count_adjacent(old_indexes, kept + early_old, length)
            length = _count_adjacent(new_indexes, kept + early_new, length)
            match = old_indexes[kept + early_old], new_indexes[kept + early_new]
            yield match, match, length
        else:
            for rank in kept, kept + length - 1:
                early = old_indexes[rank + early_old], new_indexes[rank + early_new]
                yield early, (old_indexes[rank + late_old], new_indexes[rank + late_new]), 1
        kept += length


def _filter_lines(lines: list[bytes], allowed: set[bytes]) -> tuple[list[bytes], Sequence[int]]:
    """Return the lines that are in `allowed`, and their indexes."""
    if allowed.issuperset(lines):
        return lines, range(len(lines))
    mask = list(map(allowed.__contains__, lines))
    return list(compress(lines, mask)), list(compress(count(), mask))


def _count_adjacent(indexes: Sequence[int], start: int, limit: int) -> int:
    """Count the consecutive values in the increasing `indexes`, from `start` and up to `limit`."""
    return bisect_right(range(limit), indexes[start], key=lambda step: indexes[start + step] - step)


def _build_table(old: list[bytes], new: list[bytes]) -> list[list[int]]:
    """Return `table[d][i]`: the length of the longest common prefix after d deletions and i insertions."""
    lcs_length = _measure_lcs(old, new)
    deletions, insertions = len(old) - lcs_length, len(new) - lcs_length
    if deletions * insertions > _MAX_TABLE_SIDE**2:
        raise _AlignmentLimitError
    table = []
    row = [0] * (insertions + 1)
    for deleted in range(deletions + 1):
        above, row, kept = row, [], 0
        for inserted, kept_above in enumerate(above):
            kept = max(kept, kept_above)
            if kept < lcs_length and old[kept + deleted] == new[kept + inserted]:
                kept = min(kept + count_equal(old, kept + deleted, new, kept + inserted), lcs_length)
            row.append(kept)
        table.append(row)
    return table


def _measure_lcs(old: list[bytes], new: list[bytes]) -> int:
    """Return the length of the longest common subsequence, or 0 if the table would certainly be too large."""
    from rapidfuzz.distance import LCSseq

    get_id = dict(zip(old, count())).__getitem__  # rapidfuzz compares by hash.
    min_length = max(min(len(old), len(new)) - _MAX_TABLE_SIDE, 0)
    return LCSseq.similarity(list(map(get_id, old)), list(map(get_id, new)), score_cutoff=min_length)


def _trace_snakes(old: list[bytes], new: list[bytes], table: list[list[int]]) -> list[_Snake]:
    """Backtrack through `table`, preferring a deletion to a match and a match to an insertion."""
    deleted, inserted, kept = len(table) - 1, len(table[0]) - 1, table[-1][-1]
    snakes = []
    while kept:
        kept_above = table[deleted - 1][inserted] if deleted else 0
        if kept_above >= kept:
            deleted -= 1
        elif length := _count_equal_before(old, kept + deleted, new, kept + inserted, kept - kept_above):
            kept -= length
            snakes.append((length, deleted, inserted))
        else:
            inserted -= 1
    return snakes[::-1]


def _count_equal_before(old: list[bytes], old_end: int, new: list[bytes], new_end: int, limit: int) -> int:
    return measure_match(
        limit, lambda start, end: old[old_end - end : old_end - start] == new[new_end - end : new_end - start]
    )
