"""Render lines as syntax-highlighted HTML."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String, _TokenType

from txfs.core.paths import get_basename
from txfs.tools.formatters import escape_controls

_Token = tuple[str, str]
"""A CSS class, or "", and the text that it applies to."""
IndexRange = tuple[int, int]

MAX_LINE_CHARS = 1000
"""A longer line is truncated, and is not highlighted."""
_CONTEXT_LINES = 150
_TIMEOUT_SECONDS = 1.0
_CSS_CLASSES = {
    Comment.Preproc: "k",
    Comment: "c",
    String: "s",
    Number: "n",
    Keyword.Constant: "n",
    Keyword: "k",
    Operator.Word: "k",
    Name.Function: "f",
    Name.Class: "f",
    Name.Decorator: "f",
    Name.Attribute: "f",
    Name.Builtin: "n",
    Name.Constant: "n",
    Name.Tag: "k",
    Generic.Heading: "f",
    Generic.Subheading: "f",
}


@lru_cache(maxsize=1024)
def _find_lexer(name: str) -> Lexer | None:
    lexer_class = find_lexer_class_for_filename(name)
    return lexer_class() if lexer_class else None


@cache
def _get_css_class(token_type: _TokenType) -> str:
    return next(
        (_CSS_CLASSES[ancestor] for ancestor in reversed(token_type.split()) if ancestor in _CSS_CLASSES), ""
    )


def strip_line_ending(line: str) -> str:
    """Remove a trailing LF or CRLF."""
    return line[:-1].removesuffix("\r") if line.endswith("\n") else line


class Highlighter:
    """Lexes only around `indexes`, so that the cost depends on the page size and not the file size."""

    def __init__(self, path: str, lines: Sequence[str], indexes: Iterable[int]) -> None:
        self._lines = lines
        self._tokens: dict[int, list[_Token]] = {}
        if lexer := _find_lexer(get_basename(path)):
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            for start, end in self._find_lex_ranges(sorted(indexes)):
                self._lex_range(lexer, start, end, deadline)

    def _find_lex_ranges(self, indexes: Sequence[int]) -> list[IndexRange]:
        """Start each range at an earlier top-level block, which is rarely inside a string."""
        ranges: list[IndexRange] = []
        for index in indexes:
            if ranges and index - ranges[-1][1] <= _CONTEXT_LINES:
                start = ranges.pop()[0]
            else:
                earlier = range(max(index - _CONTEXT_LINES, 0), index)
                start = next(filter(self._is_block_start, earlier), index)
            ranges.append((start, index + 1))
        return ranges

    def _is_block_start(self, index: int) -> bool:
        return index == 0 or (not self._lines[index - 1].strip() and bool(self._lines[index][:1].strip()))

    def _lex_range(self, lexer: Lexer, start: int, end: int, deadline: float) -> None:
        # Some lexers need the end of a comment or string, which may lie beyond the range.
        lines = map(strip_line_ending, self._lines[start : end + _CONTEXT_LINES])
        source = "".join(line + "\n" if len(line) <= MAX_LINE_CHARS else "\n" for line in lines)
        index = start
        for _, token_type, text in lexer.get_tokens_unprocessed(source):
            if index >= end or time.monotonic() > deadline:
                return
            for offset, part in enumerate(text.split("\n")):
                if part:
                    self._tokens.setdefault(index + offset, []).append((_get_css_class(token_type), part))
            index += text.count("\n")

    def render_line(self, index: int, changed_ranges: Sequence[IndexRange] = ()) -> Markup:
        """Render a line with `changed_ranges` in <mark>. A long line is truncated around the first."""
        line, tokens = strip_line_ending(self._lines[index]), self._tokens.get(index, [])
        if "".join(text for _, text in tokens) != line:  # Some lexers drop input.
            tokens = [("", line)]
        start = (
            max(changed_ranges[0][0] - MAX_LINE_CHARS // 4, 0)
            if changed_ranges and len(line) > MAX_LINE_CHARS
            else 0
        )
        end = min(start + MAX_LINE_CHARS, len(line))
        offsets = [start, *(min(offset, end) for span in changed_ranges for offset in span), end]
        parts = [_render_omission(start)]
        for number, (low, high) in enumerate(itertools.pairwise(offsets)):
            html = "".join(_render_tokens(_slice_tokens(tokens, low, high)))
            parts.append(f"<mark>{html}</mark>" if number % 2 and html else html)
        return Markup("".join([*parts, _render_omission(len(line) - end)]))


def _render_omission(count: int) -> str:
    return f'<span class="annotation">{count:,} more characters</span>' if count else ""


def _slice_tokens(tokens: Sequence[_Token], low: int, high: int) -> Iterator[_Token]:
    offset = 0
    for css_class, text in tokens:
        if offset >= high:
            return
        if part := text[max(low - offset, 0) : high - offset]:
            yield css_class, part
        offset += len(text)


def _render_tokens(tokens: Iterable[_Token]) -> Iterator[str]:
    for css_class, group in itertools.groupby(tokens, key=lambda pair: pair[0]):
        html = _escape_text("".join(text for _, text in group))
        yield f'<span class="{css_class}">{html}</span>' if css_class else html


def _escape_text(text: str) -> str:
    """Escape `text`, styling escaped control characters so that they differ from literal text."""
    if escape_controls(text) == text:
        return escape(text)
    return "".join(
        escape(char)
        if (escaped := escape_controls(char)) == char
        else f'<span class="control">{escaped}</span>'
        for char in text
    )
