"""Select a range of lines from text that may not fit in memory. No I/O."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from txfs.core.errors import TxfsError


@dataclass(frozen=True, kw_only=True)
class TextPageRequest:
    """The lines to read: `line_start` to `line_end` (1-based, inclusive), or `head`, or `tail`."""

    line_start: int | None = None
    line_end: int | None = None
    head: int | None = None
    tail: int | None = None
    offset: int = 0
    """The number of characters to skip, to continue within a very long line."""
    max_chars: int | None = None
    measure: Callable[[str], int] = len
    """Returns the size of a text for `max_chars`, for a caller that will escape it."""

    def __post_init__(self) -> None:
        has_range = self.line_start is not None or self.line_end is not None
        if has_range + (self.head is not None) + (self.tail is not None) > 1:
            hint = "Give one of head, tail, and line_start with line_end."
            raise TxfsError("invalid", "More than one way of choosing lines", hint=hint)
        numbers = (self.line_start, self.line_end, self.head, self.tail, self.max_chars, self.offset + 1)
        is_reversed = self.line_end is not None and self.line_end < self.first_line
        if is_reversed or any(number is not None and number < 1 for number in numbers):
            hint = "Lines count from 1, the end is included, and counts are 1 or more."
            raise TxfsError("invalid", "Not a range of lines", hint=hint)

    @property
    def first_line(self) -> int:
        """The 1-based number of the first requested line."""
        return self.line_start or 1


@dataclass(slots=True)
class TextPage:
    """The selected `text`, which begins at the character offset `start`, and at `line` and `column`."""

    text: str
    start: int
    line: int
    column: int = 0
    truncated: bool = False


def count_lines(text: str) -> int:
    """Count the lines of `text`, including an unterminated last line."""
    return text.count("\n") + (not text.endswith("\n") and bool(text))


def _find_line_offset(text: str, count: int) -> int | None:
    parts = text.split("\n", count) if count <= len(text) else []
    return len(text) - len(parts[-1]) if len(parts) > count else None


def read_page(chunks: Iterable[str], request: TextPageRequest) -> TextPage:
    """Select the requested page. Except for `tail`, consume no more `chunks` than it needs."""
    if request.tail:
        return _read_tail("".join(chunks), request.tail, request)
    last = request.head or request.line_end
    lines_left = None if last is None else last - request.first_line + 1
    page, parts, size = TextPage("", 0, request.first_line), [], 0
    lines_to_skip = request.first_line - 1
    for chunk in chunks:
        if lines_to_skip:
            if (newline_count := chunk.count("\n")) < lines_to_skip:
                lines_to_skip, page.start = lines_to_skip - newline_count, page.start + len(chunk)
                continue
            offset = _find_line_offset(chunk, lines_to_skip) or 0
            chunk, lines_to_skip, page.start = chunk[offset:], 0, page.start + offset
        if page.column < request.offset and not size:
            skipped = len(chunk[: request.offset - page.column].partition("\n")[0])
            chunk, page.start, page.column = chunk[skipped:], page.start + skipped, page.column + skipped
        if request.max_chars is not None:
            chunk = chunk[: request.max_chars + 1 - size]
        if lines_left is not None:
            if (end := _find_line_offset(chunk, lines_left)) is not None:
                parts.append(chunk[:end])
                break
            lines_left -= chunk.count("\n")
        parts.append(chunk)
        size += len(chunk)
        if request.max_chars is not None and size > request.max_chars:
            break
    page.text = text = "".join(parts)
    if (char_count := _count_fitting_chars(text, request, from_end=False)) < len(text):
        page.text, page.truncated = text[: text.rfind("\n", 0, char_count) + 1 or char_count], True
    return page


def _read_tail(text: str, line_count: int, request: TextPageRequest) -> TextPage:
    parts = text[:-1].rsplit("\n", min(line_count, len(text)))
    start = len(parts[0]) + 1 if len(parts) > line_count else 0
    earliest = len(text) - _count_fitting_chars(text[start:], request, from_end=True)
    truncated = earliest > start
    if truncated:
        start = text.find("\n", earliest - 1, len(text) - 1) + 1 or earliest
    column = start - text.rfind("\n", 0, start) - 1
    return TextPage(text[start:], start, text.count("\n", 0, start) + 1, column, truncated)


def _count_fitting_chars(text: str, request: TextPageRequest, *, from_end: bool) -> int:
    if (max_chars := request.max_chars) is None:
        return len(text)
    size = min(len(text), max_chars)
    while size > 1 and (cost := request.measure(text[-size:] if from_end else text[:size])) > max_chars:
        size = max(1, size * max_chars // cost)
    return size
