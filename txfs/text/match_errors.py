"""Build the errors for an edit with no match or several, with enough context to correct it.

All text here is UTF-8 with LF line endings.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

from txfs.core.errors import TxfsError
from txfs.text.line_endings import LF, ByteSpan

_MAX_LISTED_MATCHES = 10
_MAX_SHOWN_LINES = 12
_MAX_LINE_CHARS = 200
_MAX_COMPARED_LINES = 40


def make_ambiguous_error(text: bytes, spans: Iterable[ByteSpan]) -> TxfsError:
    """Return the error for an `old_text` that matches at each of `spans`."""
    cause = f"old_text matches more than once, at {_format_lines(_find_line_numbers(text, spans))}"
    hint = "Add nearby lines to old_text until it matches once, or set replace_all."
    return TxfsError("ambiguous", cause, hint=hint)


def make_no_match_error(text: bytes, old: bytes, new: bytes, loose_spans: Iterable[ByteSpan]) -> TxfsError:
    """Return the error for an `old` with no unique match, listing the most similar lines of `text`."""
    lines = _decode_lines(text)
    hint = "Copy old_text exactly from the file."
    if numbers := _find_line_numbers(text, loose_spans):
        hint += f" Ignoring whitespace, it matches more than once, at {_format_lines(numbers)}."
        shown: Iterable[int] = sorted({number - 1 for number in numbers[:_MAX_LISTED_MATCHES]})
    else:
        shown = _find_nearest_lines(lines, _decode_lines(old)) if lines else ()
        if new.strip() and text.count(new) == 1:
            location = _format_lines(_find_line_numbers(text, [(text.find(new), 0)]))
            hint += f" new_text is already at {location}, so this edit may have been made."
    rows = "".join(f"{row + 1}: {_truncate_line(lines[row])}\n" for row in shown)
    detail = f"Nearest lines:\n{rows}" if rows else "The file is empty."
    return TxfsError("no_match", "old_text was not found", hint=hint, detail=detail)


def _find_nearest_lines(lines: Sequence[str], query: Sequence[str]) -> range:
    """Return the range of `lines` most similar to `query`; if long, the part where they first differ."""
    from rapidfuzz import fuzz, process

    keys, query_keys = ([line.strip()[:_MAX_LINE_CHARS] for line in side] for side in (lines, query))
    sample = query_keys[:_MAX_COMPARED_LINES]
    longest_rows = sorted(range(len(sample)), key=lambda row: -len(sample[row]))[:3]
    starts = {
        max(index - row, 0)
        for row in longest_rows
        for _, _, index in process.extract(sample[row], keys, scorer=fuzz.ratio, limit=20)
    }
    joined = "\n".join(sample)
    start = max(sorted(starts), key=lambda row: fuzz.ratio(joined, "\n".join(keys[row : row + len(sample)])))
    end = min(start + len(query), len(lines))
    differing = next((row for row in range(start, end) if keys[row] != query_keys[row - start]), start)
    first = max(start - 1, min(differing - 2, end + 1 - _MAX_SHOWN_LINES), 0)
    return range(first, min(first + _MAX_SHOWN_LINES, end + 1, len(lines)))


def _find_line_numbers(text: bytes, spans: Iterable[ByteSpan]) -> list[int]:
    """Return the first line of each span, for one span more than is listed so that truncation is detected."""
    return [text.count(LF, 0, start) + 1 for start, _ in islice(spans, _MAX_LISTED_MATCHES + 1)]


def _format_lines(numbers: Sequence[int]) -> str:
    distinct = [str(number) for number in dict.fromkeys(numbers[:_MAX_LISTED_MATCHES])]
    suffix = " and more" if len(numbers) > _MAX_LISTED_MATCHES else ""
    return f"{'lines' if len(distinct) > 1 else 'line'} {', '.join(distinct)}{suffix}"


def _decode_lines(text: bytes) -> list[str]:
    return text.decode(errors="replace").removesuffix("\n").split("\n") if text else []


def _truncate_line(line: str) -> str:
    return line if len(line) <= _MAX_LINE_CHARS else f"{line[:_MAX_LINE_CHARS]}..."
