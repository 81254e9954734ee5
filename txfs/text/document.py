"""Edit a text file as UTF-8, and encode it again with every unedited byte preserved."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from txfs.core.errors import TxfsError
from txfs.text.encoding import REPLACEMENT_CHARACTER, UTF8, decode, encode
from txfs.text.line_endings import CR, LF
from txfs.text.lines import compute_hunks, split_lines

# A start offset, an end offset and their replacement. A list of splices is ascending and does not overlap.
ByteSplice = tuple[int, int, bytes]

_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")
_REPLACEMENT = REPLACEMENT_CHARACTER.encode()


class TextDocument:
    """An editable file. `text` is its content in UTF-8 with no BOM, and with LF if its lines end in CR."""

    def __init__(self, data: bytes, encoding: str | None = None) -> None:
        decoded = decode(data, encoding)
        self.codec, self.bom = decoded.encoding, decoded.bom
        self.guessed_encoding = decoded.encoding if decoded.is_guessed else None
        self.is_uncertain, self.has_invalid_bytes = decoded.is_uncertain, decoded.has_invalid_bytes
        # The original bytes, updated along with `text` only if `text` does not round-trip to them.
        self._raw: bytes | None = None
        self.text = body = data[len(self.bom) :]
        if not decoded.is_valid_utf8:
            self.text = decoded.text.encode(UTF8, "replace")
            if self.has_invalid_bytes or self.text.decode().encode(self.codec, "replace") != body:
                self._raw = body
        self._has_cr_endings = LF not in self.text and CR in self.text
        if self._has_cr_endings:
            self.text = self.text.replace(CR, LF)

    def import_text(self, text: str) -> bytes:
        """Convert a caller's `text` to the representation of `self.text`."""
        if self._has_cr_endings:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        return encode(text, UTF8)

    def export_addition(self, text: bytes) -> bytes:
        """Return the bytes to append to the file for the imported `text`."""
        self._require_certain_encoding(b"", text)
        return self._export_text(text)

    def _require_certain_encoding(self, old: bytes, new: bytes) -> None:
        """Under an uncertain guess, `new` may only repeat non-ASCII text of `old`, whose bytes are known."""
        if not self.is_uncertain:
            return
        added = b"".join(Counter(_NON_ASCII_RUN.findall(new)) - Counter(_NON_ASCII_RUN.findall(old)))
        if new != old and "a".encode(self.codec) != b"a":  # In EBCDIC, ASCII text depends on the guess too.
            added = new
        if added:
            character = added.decode()[0]
            cause = f"Cannot write {character!r}: the encoding, {self.codec}, is a guess from little evidence"
            hint = (
                "Read the file with the right `encoding` (such as utf-8, cp1252 or gbk), and pass it to the "
                'write. For a tool with no `encoding`, first convert the file: write_file, encoding "utf-8".'
            )
            raise TxfsError("encoding", cause, hint=hint)

    def _export_text(self, text: bytes) -> bytes:
        """Convert imported `text` to the file's encoding and line endings."""
        text = self.restore_line_endings(text)
        return text if self.codec == UTF8 else encode(text.decode(), self.codec)

    def restore_line_endings(self, text: bytes) -> bytes:
        """Convert LF in imported `text` back to CR, if the file's lines end in CR."""
        return text.replace(LF, CR) if self._has_cr_endings else text

    def apply_splices(self, splices: Sequence[ByteSplice]) -> None:
        """Apply `splices` to `text`, or raise an `encoding` error if the codec cannot represent them."""
        if self.is_uncertain:
            for start, end, replacement in splices:
                self._require_certain_encoding(self.text[start:end], replacement)
        text = _splice_bytes(self.text, splices)
        if self._raw is None:
            # Fail at the splice that the codec cannot encode, not in `to_bytes`.
            for replacement in dict.fromkeys(replacement for _, _, replacement in splices):
                self._export_text(replacement)
        else:
            self._raw = _splice_bytes(self._raw, self._map_splices(self._raw, splices))
            round_trip = self._raw.decode(self.codec, "replace").encode(UTF8, "replace")
            if round_trip != self.restore_line_endings(text):
                cause = f"This change cannot be made in {self.codec} without altering the text around it"
                raise TxfsError("encoding", cause, hint="Replace whole lines, or pass the right `encoding`.")
        self.text = text

    def to_bytes(self) -> bytes:
        """Return the file's content in its own encoding."""
        return self.bom + (self._export_text(self.text) if self._raw is None else self._raw)

    def _map_splices(self, raw: bytes, splices: Sequence[ByteSplice]) -> Iterator[ByteSplice]:
        cursor = _DecodingCursor(raw, self.codec)
        offset = 0
        for start, end, replacement in splices:
            cursor.advance(self.text[offset:start])
            # Lines that the replacement only repeats keep their bytes too.
            old, new = split_lines(self.text[start:end]), split_lines(replacement)
            line = 0
            for hunk in compute_hunks(old, new):
                cursor.advance(b"".join(old[line : hunk.old_start]))
                removed, added = old[hunk.old_start : hunk.old_end], new[hunk.new_start : hunk.new_end]
                yield from self._splice_around_invalid_bytes(cursor, b"".join(removed), b"".join(added))
                line = hunk.old_end
            cursor.advance(b"".join(old[line:]))
            offset = end

    def _splice_around_invalid_bytes(
        self, cursor: "_DecodingCursor", old: bytes, new: bytes
    ) -> Iterator[ByteSplice]:
        """Each U+FFFD in `new` keeps the stored bytes of its counterpart in `old`."""
        old_parts, new_parts = [old], [new]
        if self.has_invalid_bytes and _REPLACEMENT in new:
            old_parts, new_parts = old.split(_REPLACEMENT), new.split(_REPLACEMENT)
            if len(old_parts) != len(new_parts):
                raise make_replacement_error(self.codec)
        for index, (old_part, new_part) in enumerate(zip(old_parts, new_parts, strict=True)):
            start = cursor.advance(_REPLACEMENT if index else b"")
            yield start, cursor.advance(old_part), self._export_text(new_part)


def make_replacement_error(codec: str) -> TxfsError:
    """Return the error for a write that would replace invalid bytes with U+FFFD."""
    cause = f"U+FFFD stands for bytes that are not valid {codec}, and this write would not preserve them"
    hint = "Leave each U+FFFD on its line, or replace it with the intended character."
    return TxfsError("encoding", cause, hint=hint)


class _DecodingCursor:
    """Maps character counts to offsets in the original bytes by decoding, since they do not round-trip."""

    def __init__(self, raw: bytes, codec: str) -> None:
        self._raw = raw
        self._codec = codec
        self._decoder = codecs.getincrementaldecoder(codec)("replace")
        self._offset = 0
        self._lookahead = ""  # A bad sequence is only reported along with the character after it.

    def advance(self, text: bytes) -> int:
        """Advance by as many characters as `text` has, and return the offset reached."""
        remaining = len(text.decode())
        while len(self._lookahead) < remaining and self._offset < len(self._raw):
            remaining -= len(self._lookahead)
            # A character takes a byte or more, so this cannot run far past the target.
            chunk = self._raw[self._offset : self._offset + max(1, remaining - self._count_buffered())]
            self._offset += len(chunk)
            self._lookahead = self._decoder.decode(chunk)
        if len(self._lookahead) < remaining:  # The file ends in the middle of a character.
            self._decoder.reset()
        self._lookahead = self._lookahead[remaining:]
        lookahead_bytes = len(self._lookahead.replace("\ufffd", "?").encode(self._codec, "replace"))
        return self._offset - self._count_buffered() - lookahead_bytes

    def _count_buffered(self) -> int:
        return len(self._decoder.getstate()[0])


def _splice_bytes(data: bytes, splices: Iterable[ByteSplice]) -> bytes:
    view = memoryview(data)
    chunks: list[bytes | memoryview] = []
    offset = 0
    for start, end, replacement in splices:
        chunks += view[offset:start], replacement
        offset = end
    return b"".join([*chunks, view[offset:]])
