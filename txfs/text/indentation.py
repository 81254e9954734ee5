"""Match text that differs from the file in indentation or trailing whitespace, and reindent its replacement.

All text here is UTF-8 with LF line endings.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from txfs.text.line_endings import LF, ByteSpan
from txfs.text.lines import map_lines_to_old

_BLANKS = b" \t"
_ANY_BLANKS = rb"[ \t]*+"
_PREFILTER_LINES = 10


class _IndentPair(NamedTuple):
    """One line's indentation as the caller sent it, and as the file has it."""

    sent: bytes
    actual: bytes


class _IndentConversion(NamedTuple):
    """A candidate mapping from the caller's indentation to the file's."""

    scale: float
    tab_size: int

    def compute_shift(self, pair: _IndentPair) -> int:
        return len(pair.actual.expandtabs(self.tab_size)) - self._scale_indent(pair.sent)

    def count_columns(self, indent: bytes, reference: _IndentPair) -> int:
        return max(0, self._scale_indent(indent) + self.compute_shift(reference))

    def _scale_indent(self, indent: bytes) -> int:
        return int(len(indent.expandtabs(self.tab_size)) * self.scale)


_CONVERSIONS_BY_LIKELIHOOD = [_IndentConversion(*values) for values in product((1, 2, 0.5), (4, 2, 8, 3))]


def find_loose_matches(text: bytes, query: bytes) -> Iterator[ByteSpan]:
    """Yield each span of `text` that equals `query`, ignoring blanks at the start and end of each line."""
    if not query.strip():
        return
    lines = query.split(LF)
    # Among repeated lines the search below is O(len(text) * len(query)), so rule out a miss in one pass.
    if len(lines) > _PREFILTER_LINES and query.translate(None, _BLANKS) not in text.translate(None, _BLANKS):
        return
    first, last = lines[0], lines[-1]
    pattern = (_ANY_BLANKS + LF + _ANY_BLANKS).join(re.escape(line.strip(_BLANKS)) for line in lines)
    # A pattern that starts with a literal matches much faster, so the loop handles the first indent.
    pattern = pattern.removeprefix(_ANY_BLANKS)
    if not last:
        pattern = pattern.removesuffix(_ANY_BLANKS)
    elif last.strip(_BLANKS) and last[-1] in _BLANKS:
        pattern += _ANY_BLANKS + b"$"
    search = re.compile(pattern, re.MULTILINE).search

    offset = 0
    while match := search(text, offset):
        start = indent_start = match.start()
        offset = start + 1
        if not first.strip(_BLANKS):
            yield match.span()
            continue
        while indent_start and text[indent_start - 1] in _BLANKS:
            indent_start -= 1
        if indent_start == 0 or text.endswith(LF, 0, indent_start):
            yield indent_start, match.end()
        elif not _get_indent(first):
            yield match.span()


def reindent_replacement(old: bytes, new: bytes, text: bytes, span: ByteSpan) -> bytes:
    """Return `new` with the indentation of the loose match for `old` at `span` of `text`."""
    old_lines, new_lines, file_lines = old.split(LF), new.split(LF), text[slice(*span)].split(LF)
    pairs = [
        _IndentPair(_get_indent(sent), _get_indent(actual))
        for sent, actual in zip(old_lines, file_lines, strict=True)
    ]
    # Callers often omit the first indent, so an unindented first line is no evidence for the others.
    omits_indent = not pairs[0].sent
    indented = [index for index in range(omits_indent, len(old_lines)) if _has_indent(old_lines, index)]

    result = list(new_lines)
    pending: dict[int, _IndentPair] = {}
    for index, old_index in enumerate(map_lines_to_old(old_lines, new_lines)):
        moves_first_line = omits_indent and (index == 0) != (old_index == 0)
        if new_lines[index] == old_lines[old_index] and not moves_first_line:
            result[index] = file_lines[old_index]
        elif not _has_indent(new_lines, index):
            continue
        elif index == 0 and omits_indent:
            result[index] = pairs[0].actual + new_lines[index]
        elif indented:
            pending[index] = pairs[indented[max(bisect_right(indented, old_index) - 1, 0)]]

    known = {pairs[index] for index in indented}
    if any(pair.sent != pair.actual for pair in known):
        new_indents = [(_get_indent(new_lines[index]), pair) for index, pair in pending.items()]
        conversion = _choose_conversion(known, new_indents)
        use_tabs = _uses_tabs(pairs, text)
        for index, reference in pending.items():
            indent = _convert_indent(_get_indent(new_lines[index]), reference, conversion, use_tabs)
            result[index] = indent + new_lines[index].lstrip(_BLANKS)
    return LF.join(result)


def _choose_conversion(
    known: set[_IndentPair], pending: Sequence[tuple[bytes, _IndentPair]]
) -> _IndentConversion:
    """Choose the conversion that best fits the matched lines, then leaves the fewest lines off tab stops."""

    def compute_cost(conversion: _IndentConversion) -> tuple[int, bool, int]:
        misaligned_count = sum(conversion.count_columns(*line) % conversion.tab_size != 0 for line in pending)
        shifts = {conversion.compute_shift(pair) for pair in known}
        return len(shifts), conversion.scale != 1, misaligned_count

    return min(_CONVERSIONS_BY_LIKELIHOOD, key=compute_cost)


def _convert_indent(
    indent: bytes, reference: _IndentPair, conversion: _IndentConversion, use_tabs: bool
) -> bytes:
    if indent == reference.sent:
        return reference.actual
    columns = conversion.count_columns(indent, reference)
    tabs, spaces = divmod(columns, conversion.tab_size) if use_tabs else (0, columns)
    return b"\t" * tabs + b" " * spaces


def _uses_tabs(pairs: Sequence[_IndentPair], text: bytes) -> bool:
    if indents := b"".join(pair.actual for pair in pairs):
        return b"\t" in indents
    return text.count(b"\n\t") > text.count(b"\n ")


def _has_indent(lines: Sequence[bytes], index: int) -> bool:
    """Whether the line's indent counts. That of a blank line counts only if it is last: it precedes text."""
    return bool(lines[index] if index == len(lines) - 1 else lines[index].strip(_BLANKS))


def _get_indent(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(_BLANKS))]
