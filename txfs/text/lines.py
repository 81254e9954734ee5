"""Split content into lines, and diff two sequences of lines."""

import io
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import AnyStr

# A shortest diff takes time and memory in proportion to (old lines x new lines); this many is 4 MB.
MAX_EXACT_DIFF_CELLS = 32_000_000
_WINDOW_LINES = 2_000
_MAX_STRIDE = 1 << 16

# Lines that both versions share: the start index in the old, the start index in the new, and the length.
_CommonRun = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Hunk:
    """`old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(data: AnyStr) -> list[AnyStr]:
    """Split `data` into lines, keeping their endings. Only LF ends a line, as in git and ripgrep."""
    if isinstance(data, bytes):
        return io.BytesIO(data).readlines()
    return io.StringIO(data, newline="\n").readlines()


def measure_common_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """Return the lengths of the common prefix, and of the common suffix of what follows it."""
    view = memoryview(new)  # Its slices copy nothing, and startswith compares them with memcmp.
    shorter = min(len(old), len(new))
    prefix = measure_match(shorter, lambda start, end: old.startswith(view[start:end], start))
    suffix = measure_match(
        shorter - prefix,
        lambda start, end: old.startswith(view[len(new) - end : len(new) - start], len(old) - end),
    )
    return prefix, suffix


def measure_match(limit: int, matches: Callable[[int, int], bool]) -> int:
    """Return the length, up to `limit`, of the longest prefix in which `matches(start, end)` holds.

    A galloping search: O(log length) calls, so that the caller can compare whole slices.
    """
    length, stride, is_growing = 0, 1, True
    while stride and length < limit:
        end = min(length + stride, limit)
        if matches(length, end):
            length, stride = end, min(stride * 8, _MAX_STRIDE) if is_growing else stride
        else:
            stride, is_growing = (end - length) // 2, False
    return length


def count_equal(old: Sequence[Hashable], old_start: int, new: Sequence[Hashable], new_start: int) -> int:
    """Count the consecutive equal items from `old_start` and `new_start`. The types must be the same."""
    return measure_match(
        min(len(old) - old_start, len(new) - new_start),
        lambda start, end: (
            old[old_start + start : old_start + end] == new[new_start + start : new_start + end]
        ),
    )


def compute_hunks(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Hunk]:
    """Return the changed regions, in order, with at least one unchanged line between any two.

    The result is a shortest diff if the product of the lengths between the common head and tail is at
    most `MAX_EXACT_DIFF_CELLS`. Above that it takes near-linear time and may report more changed lines.
    """
    old, new = list(old), list(new)
    head = count_equal(old, 0, new, 0)
    tail = count_equal(old[head:][::-1], 0, new[head:][::-1], 0)
    ids: dict[Hashable, int] = {}  # rapidfuzz compares by hash, so give it items that cannot collide.
    old_ids = [ids.setdefault(line, len(ids)) for line in old[head : len(old) - tail]]
    new_ids = [ids.setdefault(line, len(ids)) for line in new[head : len(new) - tail]]

    hunks = []
    old_index = new_index = 0
    for old_start, new_start, size in (*_find_common_runs(old_ids, new_ids), (len(old_ids), len(new_ids), 0)):
        if old_start > old_index or new_start > new_index:
            hunks.append(Hunk(head + old_index, head + old_start, head + new_index, head + new_start))
        old_index, new_index = old_start + size, new_start + size
    return _slide_hunks(hunks, old, new)


def map_lines_to_old(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[int]:
    """Return, for each line of `new`, the index of the line of `old` that it repeats, replaces or follows."""
    old_indexes: list[int] = []
    old_index = 0
    for hunk in compute_hunks(old, new):
        old_indexes += range(old_index, hunk.old_start)
        last = max(hunk.old_end - 1, 0)
        old_indexes += (min(hunk.old_start + step, last) for step in range(hunk.new_end - hunk.new_start))
        old_index = hunk.old_end
    return [*old_indexes, *range(old_index, len(old))]


def _find_common_runs(old: list[int], new: list[int]) -> Iterator[_CommonRun]:
    anchors = _find_anchors(old, new) if len(old) * len(new) > MAX_EXACT_DIFF_CELLS else []
    old_index = new_index = 0
    for old_anchor, new_anchor in anchors:
        if old_index < old_anchor and new_index < new_anchor:
            gap = old[old_index:old_anchor], new[new_index:new_anchor]
            yield from _align_regions(*gap, old_index, new_index)
        yield old_anchor, new_anchor, 1
        old_index, new_index = old_anchor + 1, new_anchor + 1
    yield from _align_regions(old[old_index:], new[new_index:], old_index, new_index)


def _find_anchors(old: list[int], new: list[int]) -> list[tuple[int, int]]:
    """Return the longest increasing subsequence of the lines that are unique in both, as in patience diff."""
    old_counts, new_counts = Counter(old), Counter(new)
    new_indexes = {
        line: index for index, line in enumerate(new) if new_counts[line] == 1 == old_counts.get(line)
    }
    pairs = [(index, new_indexes[line]) for index, line in enumerate(old) if line in new_indexes]

    lowest_ends: list[int] = []  # For each length, the earliest new line that can end such a subsequence.
    ranks = []
    for _, new_index in pairs:
        rank = bisect_left(lowest_ends, new_index)
        lowest_ends[rank : rank + 1] = [new_index]
        ranks.append(rank)

    anchors: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(lowest_ends) - len(anchors) - 1:
            anchors.append(pair)
    return anchors[::-1]


def _align_regions(old: list[int], new: list[int], old_base: int, new_base: int) -> Iterator[_CommonRun]:
    """Align two regions: exactly if they are small, otherwise through a sliding window."""
    old_index = new_index = 0
    half_window = _WINDOW_LINES // 2  # Beyond this, the window's edge distorts the alignment.
    while (len(old) - old_index) * (len(new) - new_index) > MAX_EXACT_DIFF_CELLS:
        old_step = new_step = half_window
        window = old[old_index : old_index + _WINDOW_LINES], new[new_index : new_index + _WINDOW_LINES]
        for old_start, new_start, size in _align_exactly(*window):
            yield old_base + old_index + old_start, new_base + new_index + new_start, size
            if max(old_start, new_start) + size >= half_window:
                old_step, new_step = old_start + size, new_start + size
                break
        old_index, new_index = min(old_index + old_step, len(old)), min(new_index + new_step, len(new))
    for old_start, new_start, size in _align_exactly(old[old_index:], new[new_index:]):
        yield old_base + old_index + old_start, new_base + new_index + new_start, size


def _align_exactly(old: list[int], new: list[int]) -> list[_CommonRun]:
    if set(old).isdisjoint(new):
        return []
    from rapidfuzz.distance import Indel

    steps = Indel.opcodes(old, new)
    return [(op.src_start, op.dest_start, op.src_end - op.src_start) for op in steps if op.tag == "equal"]


def _slide_hunks(hunks: list[Hunk], old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Hunk]:
    """Slide each insertion or deletion among repeated lines to a canonical position.

    It merges with an adjacent hunk if it can reach one, and otherwise slides as far down as possible. So a
    replaced line stays one hunk, and the same change has the same position in different diffs.
    """
    result: list[Hunk] = []
    for index, hunk in enumerate(hunks):
        gap_above = hunk.old_start - result[-1].old_end if result else None
        if gap_above is not None and _measure_slide(hunk, old, new, -gap_above) == gap_above:
            above = result.pop()
            hunk = Hunk(above.old_start, hunk.old_end - gap_above, above.new_start, hunk.new_end - gap_above)
        below = hunks[index + 1].old_start if index + 1 < len(hunks) else len(old)
        if shift := _measure_slide(hunk, old, new, below - hunk.old_end):
            old_start, old_end = hunk.old_start + shift, hunk.old_end + shift
            hunk = Hunk(old_start, old_end, hunk.new_start + shift, hunk.new_end + shift)
        result.append(hunk)
    return result


def _measure_slide(hunk: Hunk, old: Sequence[Hashable], new: Sequence[Hashable], distance: int) -> int:
    """Return how many lines, up to `distance` (upward if negative), `hunk` can slide with the same effect."""
    if hunk.old_start == hunk.old_end:
        lines, start, end = new, hunk.new_start, hunk.new_end
    elif hunk.new_start == hunk.new_end:
        lines, start, end = old, hunk.old_start, hunk.old_end
    else:
        return 0
    for moved in range(abs(distance)):
        offset = moved if distance > 0 else -moved - 1
        if lines[start + offset] != lines[end + offset]:
            return moved
    return abs(distance)
