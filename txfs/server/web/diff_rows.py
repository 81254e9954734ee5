"""Compute the rows of a diff, for both the unified and the side-by-side layout."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from markupsafe import Markup
from rapidfuzz.distance import Indel, Postfix, Prefix

from txfs.server.web.highlight import MAX_LINE_CHARS, Highlighter, IndexRange, strip_line_ending
from txfs.text.diff import group_hunks
from txfs.text.lines import Hunk, compute_hunks, split_lines

_CONTEXT_LINES = 3
_TOKEN = re.compile(r"\w+|\s+|.", re.DOTALL)
_MAX_CHANGED_FRACTION = 0.7
"""If a larger fraction of both lines differs, they are unrelated, and get no intraline highlights."""
_MAX_UNPAIRED_LINES = 20
_LINE_ENDING_NAMES = {"\n": "LF", "\r\n": "CRLF", "": "no newline"}

_SegmentKind = Literal["unchanged", "changed", "skipped"]


class _Segment(NamedTuple):
    kind: _SegmentKind
    old: range
    new: range
    expanded_row: int

    @property
    def row_count(self) -> int:
        return 1 if self.kind == "skipped" else max(len(self.old), len(self.new))


class RenderedLine(NamedTuple):
    """One line as HTML. `ending` names its line ending if that is part of the diff."""

    number: int
    html: Markup
    ending: str = ""


class _RowBlock(NamedTuple):
    kind: _SegmentKind
    pairs: list[tuple[RenderedLine | None, RenderedLine | None]]
    old_line_count: int
    expanded_row: int
    """The index of its first row when no line is skipped."""


class DiffRows(NamedTuple):
    """Rows `start` to `end` of `total`, and the line counts of the entire diff."""

    blocks: list[_RowBlock]
    added: int
    removed: int
    start: int
    end: int
    total: int


def compute_diff_rows(path: str, before: str, after: str, window: range, *, is_expanded: bool) -> DiffRows:
    """Render the rows in `window`. With `is_expanded`, no unchanged line is skipped."""
    old, new = split_lines(before), split_lines(after)
    hunks = compute_hunks(old, new)
    segments = list(_split_segments(hunks, len(old), len(old) if is_expanded else _CONTEXT_LINES))
    visible = list(_clip_segments(segments, window))
    rendered = [segment for segment in visible if segment.kind != "skipped"]
    old_highlighter = Highlighter(path, old, (i for s in rendered if s.kind == "changed" for i in s.old))
    new_highlighter = Highlighter(path, new, (i for s in rendered for i in s.new))
    blocks = [_render_block(segment, old, new, old_highlighter, new_highlighter) for segment in visible]
    total = sum(segment.row_count for segment in segments)
    added = sum(hunk.new_end - hunk.new_start for hunk in hunks)
    removed = sum(hunk.old_end - hunk.old_start for hunk in hunks)
    return DiffRows(blocks, added, removed, min(window.start, total), min(window.stop, total), total)


def _split_segments(hunks: Sequence[Hunk], old_length: int, context: int) -> Iterator[_Segment]:
    old_index = new_index = row = 0

    def advance(kind: _SegmentKind, old_end: int, new_end: int | None = None) -> Iterator[_Segment]:
        nonlocal old_index, new_index, row
        new_end = new_index + old_end - old_index if new_end is None else new_end
        if old_end > old_index or new_end > new_index:
            yield _Segment(kind, range(old_index, old_end), range(new_index, new_end), row)
            row += max(old_end - old_index, new_end - new_index)
            old_index, new_index = old_end, new_end

    for group in group_hunks(hunks, context):
        yield from advance("skipped", group[0].old_start - context)
        for hunk in group:
            yield from advance("unchanged", hunk.old_start)
            yield from advance("changed", hunk.old_end, hunk.new_end)
        yield from advance("unchanged", min(old_index + context, old_length))
    yield from advance("skipped", old_length)


def _clip_segments(segments: Sequence[_Segment], window: range) -> Iterator[_Segment]:
    row = 0
    for segment in segments:
        if row >= window.stop:
            return
        if row + segment.row_count > window.start:
            bounds = slice(max(window.start - row, 0), window.stop - row)
            is_skipped = segment.kind == "skipped"
            yield (
                segment if is_skipped else segment._replace(old=segment.old[bounds], new=segment.new[bounds])
            )
        row += segment.row_count


def _render_block(
    segment: _Segment,
    old: list[str],
    new: list[str],
    old_highlighter: Highlighter,
    new_highlighter: Highlighter,
) -> _RowBlock:
    block = _RowBlock(segment.kind, [], len(segment.old), segment.expanded_row)
    if segment.kind == "unchanged":
        for old_index, new_index in zip(segment.old, segment.new, strict=True):
            html = new_highlighter.render_line(new_index)
            block.pairs.append((RenderedLine(old_index + 1, html), RenderedLine(new_index + 1, html)))
    elif segment.kind == "changed":
        for i, j in _pair_lines(segment, old, new):
            old_line, new_line = "" if i is None else old[i], "" if j is None else new[j]
            old_ranges, new_ranges = (
                _find_changed_ranges(strip_line_ending(old_line), strip_line_ending(new_line))
                if old_line and new_line
                else ([], [])
            )
            left = right = None
            if i is not None:
                left = RenderedLine(
                    i + 1,
                    old_highlighter.render_line(i, old_ranges),
                    _describe_line_ending(old_line, new_line),
                )
            if j is not None:
                right = RenderedLine(
                    j + 1,
                    new_highlighter.render_line(j, new_ranges),
                    _describe_line_ending(new_line, old_line),
                )
            block.pairs.append((left, right))
    return block


def _pair_lines(segment: _Segment, old: list[str], new: list[str]) -> Iterator[tuple[int | None, int | None]]:
    """Pair old and new line indexes in order, by similarity if the line counts differ slightly."""
    shorter, longer = sorted((segment.old, segment.new), key=len)
    if not 0 < len(longer) - len(shorter) <= _MAX_UNPAIRED_LINES:
        yield from itertools.zip_longest(segment.old, segment.new)
        return
    is_growing = longer is segment.new
    shorter_lines, longer_lines = (old, new) if is_growing else (new, old)
    matches: dict[int, int] = {}
    start = longer.start
    for index in shorter:
        candidates = range(start, longer.stop - (shorter.stop - index) + 1)
        line = shorter_lines[index][:MAX_LINE_CHARS]
        similarities = [
            Indel.normalized_similarity(line, longer_lines[k][:MAX_LINE_CHARS]) for k in candidates
        ]
        start += similarities.index(max(similarities)) + 1
        matches[start - 1] = index
    for index in longer:
        yield (matches.get(index), index) if is_growing else (index, matches.get(index))


def _describe_line_ending(line: str, counterpart: str) -> str:
    line_ending, other = (text[len(strip_line_ending(text)) :] for text in (line, counterpart or line))
    return _LINE_ENDING_NAMES[line_ending] if not line_ending or (other and line_ending != other) else ""


def _find_changed_ranges(old: str, new: str) -> tuple[list[IndexRange], list[IndexRange]]:
    """Diff two lines by token. For long lines, return all but the common prefix and suffix."""
    if max(len(old), len(new)) > MAX_LINE_CHARS:
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        return [(head, len(old) - tail)], [(head, len(new) - tail)]
    old_tokens, new_tokens = _TOKEN.findall(old), _TOKEN.findall(new)
    hunks = compute_hunks(old_tokens, new_tokens)
    old_ranges = _to_character_ranges(old_tokens, [(hunk.old_start, hunk.old_end) for hunk in hunks])
    new_ranges = _to_character_ranges(new_tokens, [(hunk.new_start, hunk.new_end) for hunk in hunks])
    sides = (old_ranges, old), (new_ranges, new)
    if all(
        sum(end - start for start, end in ranges) > _MAX_CHANGED_FRACTION * len(line.strip())
        for ranges, line in sides
    ):
        return [], []
    return old_ranges, new_ranges


def _to_character_ranges(tokens: Sequence[str], ranges: Sequence[IndexRange]) -> list[IndexRange]:
    """Convert token ranges to character ranges, merging those at most one character apart."""
    offsets = list(itertools.accumulate(map(len, tokens), initial=0))
    spans: list[IndexRange] = []
    for start, end in ((offsets[first], offsets[last]) for first, last in ranges if last > first):
        spans.append((spans.pop()[0] if spans and start - spans[-1][1] <= 1 else start, end))
    return spans
