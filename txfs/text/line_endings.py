"""Convert between the LF that callers send and the line endings that a file has."""

from collections.abc import Iterable, Iterator

from txfs.text.lines import map_lines_to_old

CR, LF, CRLF = b"\r", b"\n", b"\r\n"

ByteSpan = tuple[int, int]


def normalize_line_endings(text: bytes) -> bytes:
    """Replace each CRLF with LF."""
    return text.replace(CRLF, LF) if CR in text else text


def map_normalized_spans(text: bytes, spans: Iterable[ByteSpan]) -> Iterator[ByteSpan]:
    """Map ascending `spans` of the normalized text to spans of `text`. No result splits a CRLF."""

    def advance_offset(offset: int, distance: int) -> int:
        while distance:  # `distance` excludes each CR, so advance again by the number passed.
            offset, distance = offset + distance, text.count(CRLF, offset, offset + distance + 1)
        return offset

    normalized_offset = offset = 0
    for span_start, span_end in spans:
        start = advance_offset(offset, span_start - normalized_offset)
        normalized_offset, offset = span_end, advance_offset(start, span_end - span_start)
        yield start, offset


def get_last_line_ending(text: bytes) -> bytes:
    """Return the ending of the last terminated line, or LF if there is none."""
    return _get_ending_before(text, text.rfind(LF) + 1)


def find_line_endings(text: bytes, offsets: Iterable[int]) -> Iterator[bytes]:
    """Yield the ending of the line at each ascending offset. An unterminated line gets the previous one."""
    line_end, ending = 0, LF
    for offset in offsets:
        if offset >= line_end:
            line_end = text.find(LF, offset) + 1
            ending = _get_ending_before(text, line_end) if line_end else get_last_line_ending(text)
            line_end = line_end or len(text)
        yield ending


def copy_line_endings(old: bytes, normalized: bytes, final_ending: bytes) -> bytes:
    """Give each line of `normalized` the ending of the line of `old` that it repeats, replaces or follows.

    `final_ending` is the ending of the file's line in which `old` ends.
    """
    if old.count(CRLF) == (old.count(LF) if final_ending == CRLF else 0):
        return normalized.replace(LF, final_ending)
    endings = [CRLF if line.endswith(CR) else LF for line in old.split(LF)[:-1]] + [final_ending]
    lines = normalized.split(LF)
    old_indexes = map_lines_to_old(normalize_line_endings(old).split(LF), lines)
    terminated = (line + endings[index] for line, index in zip(lines[:-1], old_indexes, strict=False))
    return b"".join(terminated) + lines[-1]


def _get_ending_before(text: bytes, offset: int) -> bytes:
    return CRLF if text.endswith(CRLF, 0, offset) else LF
