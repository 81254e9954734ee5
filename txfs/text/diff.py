"""Render file changes as unified diffs in git's format."""

import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from txfs.core.errors import TxfsError
from txfs.text.binary_patch import format_binary_patch
from txfs.text.encoding import UTF8, DecodedText, decode, describe_nul, is_binary, is_text_with_nul
from txfs.text.line_endings import LF
from txfs.text.lines import Hunk, compute_hunks, measure_common_ends, split_lines

_NULL_PATH = "/dev/null"
# Surrogates represent the bytes of a name that is not UTF-8. Git allows other non-ASCII text unescaped.
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f"\\\x7f-\x9f\ud800-\udfff]')
_ESCAPE_LETTERS = dict(zip('\a\b\t\n\v\f\r"\\', 'abtnvfr"\\', strict=True))


@dataclass(frozen=True)
class PatchSide:
    """A file before or after a change. `mode` is git's; `data` is None only for a pure rename."""

    path: str
    data: bytes | None
    mode: int


def format_file_patch(old: PatchSide | None, new: PatchSide | None, *, exact: bool, context: int = 3) -> str:
    """Return one file's patch, or "" if nothing differs. None is an absent file.

    With `exact`, `git apply` reproduces any content. Without it the patch is for display: text in other
    encodings is decoded, and binary content is only reported as different.
    """
    first, last = old or new, new or old
    if first is None or last is None:
        return ""
    if stat.S_IFMT(first.mode) != stat.S_IFMT(last.mode):  # Git has no header for a change of type.
        side_pairs = (old, None), (None, new)
        return "".join(
            format_file_patch(*side_pair, exact=exact, context=context) for side_pair in side_pairs
        )
    changes = "".join(_format_headers(old, new)) + _format_content_patch(old, new, exact, context)
    if not changes:
        return ""
    return f"diff --git {_quote_path('a/' + first.path)} {_quote_path('b/' + last.path)}\n{changes}"


def find_changed_line_ranges(old: str, new: str) -> list[tuple[int, int]]:
    """Return the 1-based, inclusive line ranges of `new` that differ; for a deletion, the adjacent lines."""
    new_lines = split_lines(new)
    ranges: list[tuple[int, int]] = []
    for hunk in compute_hunks(split_lines(old), new_lines) if new_lines else ():
        first, last = sorted((hunk.new_start + 1, hunk.new_end))
        if ranges and first <= ranges[-1][1]:
            first = ranges.pop()[0]
        ranges.append((max(first, 1), min(last, len(new_lines))))
    return ranges


def _format_headers(old: PatchSide | None, new: PatchSide | None) -> Iterator[str]:
    if old and new:
        if old.mode != new.mode:
            yield f"old mode {old.mode:06o}\nnew mode {new.mode:06o}\n"
        if old.path != new.path:
            if not _has_content_change(old, new):
                yield "similarity index 100%\n"
            yield f"rename from {_quote_path(old.path)}\nrename to {_quote_path(new.path)}\n"
    elif new:
        yield f"new file mode {new.mode:06o}\n"
    elif old:
        yield f"deleted file mode {old.mode:06o}\n"


def _has_content_change(old: PatchSide | None, new: PatchSide | None) -> bool:
    before, after = (side.data if side else b"" for side in (old, new))
    return before is not None and after is not None and before != after


def _format_content_patch(old: PatchSide | None, new: PatchSide | None, exact: bool, context: int) -> str:
    if not _has_content_change(old, new):
        return ""
    before, after = (side.data if side else None for side in (old, new))
    names = (
        _quote_path("a/" + old.path) if old else _NULL_PATH,
        _quote_path("b/" + new.path) if new else _NULL_PATH,
    )
    old_text, new_text, note = _transcode_to_utf8(before or b"", after or b"", exact)
    if old_text != new_text:
        # A tab terminates a name that contains spaces.
        old_label, new_label = (f"{name}\t" if " " in name else name for name in names)
        body = b"".join(_format_hunks(old_text, new_text, context)).decode()
        return f"{note}--- {old_label}\n+++ {new_label}\n{body}"
    return (
        format_binary_patch(before, after)
        if exact
        else f"{note}Binary files {names[0]} and {names[1]} differ\n"
    )


def decode_pair(old: bytes, new: bytes) -> tuple[DecodedText, DecodedText]:
    """Decode two versions of a file, with the same codec if both encodings are guessed."""
    before, after = decode(old), decode(new)
    if before.is_guessed and after.is_guessed and before.encoding != after.encoding:
        with suppress(TxfsError):  # Two different guesses would show unchanged lines as changed.
            after = decode(new, before.encoding)
    return before, after


def _transcode_to_utf8(old: bytes, new: bytes, exact: bool) -> tuple[bytes, bytes, str]:
    """Return both sides as UTF-8 (both empty if treated as binary), and a header line about the decoding."""
    if binary := next((data for data in (new, old) if is_binary(data)), None):
        return b"", b"", f"binary: {describe_nul(binary)}\n" if is_text_with_nul(binary) else ""
    if all(data.isascii() and b"\0" not in data for data in (old, new)):
        return old, new, ""
    before, after = decode_pair(old, new)
    if before.is_valid_utf8 and after.is_valid_utf8:
        return old, new, ""
    if exact:
        return b"", b"", ""
    note = next(
        (f"encoding {side.encoding} (guessed)\n" for side in (after, before) if side.is_uncertain), ""
    )
    return before.text.encode(errors="replace"), after.text.encode(errors="replace"), note


def _format_hunks(old: bytes, new: bytes, context: int) -> Iterator[bytes]:
    # Only the lines from the first difference to the last, and their context, are ever split.
    prefix, suffix = measure_common_ends(old, new)
    start = old.rfind(LF, 0, prefix) + 1
    old_end = _seek_lines_forward(old, len(old) - suffix, 1)
    new_end = old_end + len(new) - len(old)
    context_start = _seek_lines_backward(old, start, context)
    above, below = (
        split_lines(old[context_start:start]),
        split_lines(old[old_end : _seek_lines_forward(old, old_end, context)]),
    )
    old_core, new_core = split_lines(old[start:old_end]), split_lines(new[start:new_end])
    old_lines = above + old_core + below
    core_line = old.count(LF, 0, start)

    for group in group_hunks(compute_hunks(old_core, new_core), context):
        first, last = group[0], group[-1]
        leading_count = min(context, len(above) + first.old_start)
        trailing_count = min(context, len(old_core) - last.old_end + len(below))
        old_range = _format_range(
            core_line + first.old_start - leading_count, core_line + last.old_end + trailing_count
        )
        new_range = _format_range(
            core_line + first.new_start - leading_count, core_line + last.new_end + trailing_count
        )
        yield b"@@ -%b +%b @@\n" % (old_range, new_range)
        position = len(above) + first.old_start - leading_count
        for hunk in group:
            yield _prefix_lines(b" ", old_lines[position : len(above) + hunk.old_start])
            yield _prefix_lines(b"-", old_core[hunk.old_start : hunk.old_end])
            yield _prefix_lines(b"+", new_core[hunk.new_start : hunk.new_end])
            position = len(above) + hunk.old_end
        yield _prefix_lines(b" ", old_lines[position : position + trailing_count])


def group_hunks(changes: Sequence[Hunk], context: int) -> list[list[Hunk]]:
    """Group the `changes` whose `context` lines would overlap or be adjacent."""
    groups: list[list[Hunk]] = []
    for hunk in changes:
        if not groups or hunk.old_start - groups[-1][-1].old_end > 2 * context:
            groups.append([])
        groups[-1].append(hunk)
    return groups


def _seek_lines_forward(data: bytes, position: int, count: int) -> int:
    while count > 0 and position < len(data):
        position, count = data.find(LF, position) + 1 or len(data), count - 1
    return position


def _seek_lines_backward(data: bytes, position: int, count: int) -> int:
    while count > 0 and position > 0:
        position, count = data.rfind(LF, 0, position - 1) + 1, count - 1
    return position


def _format_range(start: int, end: int) -> bytes:
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _prefix_lines(prefix: bytes, lines: Sequence[bytes]) -> bytes:
    if not lines:
        return b""
    return (
        prefix + prefix.join(lines) + (b"" if lines[-1].endswith(LF) else b"\n\\ No newline at end of file\n")
    )


def _quote_path(name: str) -> str:
    escaped = _NEEDS_ESCAPE.sub(lambda match: _escape_character(match[0]), name)
    # Git misparses a header with an unquoted directory name that ends in a space.
    return name if escaped == name and " /" not in name else f'"{escaped}"'


def _escape_character(character: str) -> str:
    if character in _ESCAPE_LETTERS:
        return "\\" + _ESCAPE_LETTERS[character]
    errors = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\{byte:03o}" for byte in character.encode(UTF8, errors))
