"""Compute a file's new bytes after an edit, a rewrite or an append."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from txfs.core.errors import TxfsError
from txfs.core.operations import Replace
from txfs.text import line_endings, match_errors
from txfs.text.document import ByteSplice, TextDocument, make_replacement_error
from txfs.text.encoding import (
    BOM_CHARACTER,
    REPLACEMENT_CHARACTER,
    UTF8,
    describe_nul,
    encode,
    is_binary,
    is_wide_codec,
    resolve_codec,
)
from txfs.text.indentation import find_loose_matches, reindent_replacement
from txfs.text.line_endings import CR, CRLF, LF, ByteSpan, copy_line_endings, normalize_line_endings


@dataclass(frozen=True)
class EditResult:
    """A file's new bytes. `guessed_encoding` is None unless the encoding was guessed."""

    data: bytes
    guessed_encoding: str | None


def apply_edits(
    data: bytes, edits: Sequence[Replace], encoding: str | None = None, max_growth_bytes: int | None = None
) -> EditResult:
    """Apply edits in order, each to the result of those before it. No byte outside them changes.

    An edit that would add more than `max_growth_bytes` is rejected before the result is allocated.
    """
    document, growth_bytes = TextDocument(data, encoding), 0
    for number, edit in enumerate(edits, 1):
        try:
            splices = _compute_splices(document, edit)
            growth_bytes += sum(len(text) - (end - start) for start, end, text in splices)
            if max_growth_bytes is not None and growth_bytes > max_growth_bytes:
                hint = f"It would add over {max_growth_bytes:,} bytes, which is `max_file_size_bytes`."
                raise TxfsError("too_large", "File would be too large", hint=hint)
            document.apply_splices(splices)
        except TxfsError as error:
            cause = f"Edit {number} of {len(edits)}: {error.cause}" if len(edits) > 1 else error.cause
            hint = error.hint
            if number > 1 and error.code in ("no_match", "ambiguous"):
                hint += " Line numbers count the edits before it, though none was saved."
            if document.guessed_encoding:
                hint += f" The encoding, {document.guessed_encoding}, was a guess."
            raise TxfsError(error.code, cause, hint=hint, detail=error.detail) from None
    return EditResult(document.to_bytes(), document.guessed_encoding)


def rewrite_content(old: bytes | None, content: str, encoding: str | None = None) -> EditResult:
    """Replace a file's content, keeping its BOM, its line endings and, unless one is named, its encoding."""
    document = _open_replaced_document(old, content, encoding) if old and not _is_base64(encoding) else None
    if old is None or document is None:
        return EditResult(_encode_verbatim(content, encoding), None)

    text = document.import_text(content)
    if text != document.text:
        if document.bom:
            text = text.removeprefix(BOM_CHARACTER.encode())
        if CR in document.text and CRLF in document.text:  # Searching for one byte is much faster.
            text = copy_line_endings(
                document.text, normalize_line_endings(text), line_endings.get_last_line_ending(document.text)
            )
    if encoding is not None:
        codec, bom = resolve_codec(encoding, old)
        if document.guessed_encoding or codec != document.codec or (bom and not document.bom):
            if document.has_invalid_bytes and REPLACEMENT_CHARACTER in content:
                raise make_replacement_error(document.codec)
            return EditResult(_encode_verbatim(document.restore_line_endings(text).decode(), encoding), None)
    document.apply_splices([(0, len(document.text), text)])
    return EditResult(document.to_bytes(), document.guessed_encoding)


def append_content(old: bytes | None, content: str, encoding: str | None = None) -> EditResult:
    """Add `content` to the end of a file, in its encoding and with the ending of its last line."""
    if not old or _is_base64(encoding):
        return EditResult((old or b"") + _encode_verbatim(content, encoding), None)
    codec = UTF8 if encoding is None else resolve_codec(encoding)[0]
    if is_binary(old) and not is_wide_codec(codec):
        if encoding is None and not content.isascii():
            hint = f"It has a {describe_nul(old)}. Pass `encoding` to append non-ASCII text."
            raise TxfsError("encoding", "File is binary, so its encoding is unknown", hint=hint)
        return EditResult(old + encode(content, codec), None)

    document = TextDocument(old, encoding)
    text = document.import_text(content.removeprefix(BOM_CHARACTER) if document.bom else content)
    if line_endings.get_last_line_ending(document.text) == CRLF:
        text = normalize_line_endings(text).replace(LF, CRLF)
    if document.has_invalid_bytes:  # A truncated last character could absorb the first new byte.
        document.apply_splices([(len(document.text), len(document.text), text)])
        return EditResult(document.to_bytes(), document.guessed_encoding)
    return EditResult(old + document.export_addition(text), document.guessed_encoding)


def _compute_splices(document: TextDocument, edit: Replace) -> list[ByteSplice]:
    old_text, new_text = edit.old_text, edit.new_text
    if (
        document.bom
        and old_text.startswith(BOM_CHARACTER)
        and not document.text.startswith(BOM_CHARACTER.encode())
    ):
        old_text, new_text = old_text.removeprefix(BOM_CHARACTER), new_text.removeprefix(BOM_CHARACTER)
    text, raw_old, raw_new = document.text, document.import_text(old_text), document.import_text(new_text)
    if not raw_old:
        if text:
            hint = "Quote the text to replace, or add to the end with append_file."
            raise TxfsError("invalid", "old_text is empty", hint=hint)
        return [(0, 0, raw_new)]

    old, new = normalize_line_endings(raw_old), normalize_line_endings(raw_new)
    spans, replacement = _locate_edit(text, old, new, edit.replace_all)
    if old == new and raw_old != raw_new:  # The edit only converts line endings.
        return [(start, end, raw_new) for start, end in spans]
    if CR not in text or LF not in replacement:
        return [(start, end, replacement) for start, end in spans]
    copy_endings = cache(copy_line_endings)
    endings = line_endings.find_line_endings(text, (end - 1 for _, end in spans))
    return [
        (start, end, copy_endings(text[start:end], replacement, ending))
        for (start, end), ending in zip(spans, endings, strict=True)
    ]


def _locate_edit(text: bytes, old: bytes, new: bytes, replace_all: bool) -> tuple[list[ByteSpan], bytes]:
    """Return the spans of `text` that match `old`, and `new`, reindented if the match is loose."""
    searched = normalize_line_endings(text) if LF in old else text
    if replace_all:
        spans = list(_find_matches(searched, old, step=len(old)))
    else:
        spans = list(islice(_find_matches(searched, old, step=1), 2))
        if len(spans) > 1:
            raise match_errors.make_ambiguous_error(searched, _find_matches(searched, old, step=1))
    if not spans:
        searched = normalize_line_endings(text)
        spans = list(islice(find_loose_matches(searched, old), 2))
        if len(spans) != 1:
            raise match_errors.make_no_match_error(searched, old, new, find_loose_matches(searched, old))
        new = reindent_replacement(old, new, searched, spans[0])
    return spans if len(searched) == len(text) else list(line_endings.map_normalized_spans(text, spans)), new


def _find_matches(text: bytes, query: bytes, step: int) -> Iterator[ByteSpan]:
    start = text.find(query)
    while start >= 0:
        yield start, start + len(query)
        start = text.find(query, start + step)


def _open_replaced_document(old: bytes, content: str, encoding: str | None) -> TextDocument | None:
    """Decode the content being replaced, or return None if it is binary.

    `encoding` may be the file's current encoding or the target of a conversion. It is used for decoding
    only where the bytes are ambiguous: instead of a guess, or for UTF-16 and UTF-32 with no BOM.
    """
    document = None if is_binary(old) else TextDocument(old)
    if encoding is None:
        return document
    codec, bom = resolve_codec(encoding)
    if document is None:
        is_applicable = is_wide_codec(codec) and not bom
    else:
        is_applicable = bool(document.guessed_encoding) and is_wide_codec(codec) == is_wide_codec(
            document.codec
        )
    try:
        explicit = TextDocument(old, encoding) if is_applicable else None
    except TxfsError:
        return document
    if explicit and document and document.is_uncertain and not explicit.has_invalid_bytes:
        _reject_misread_lines(document, explicit, content)
    return explicit or document


def _reject_misread_lines(guessed: TextDocument, explicit: TextDocument, content: str) -> None:
    """Reject `content` that was read under a wrong guess: the right codec would give it other bytes."""
    misread_lines = set(guessed.text.splitlines()) - set(explicit.text.splitlines())
    if not misread_lines.isdisjoint(encode(content, UTF8).splitlines()):
        cause = f"`content` has lines that were read as {guessed.codec}, and that differ in {explicit.codec}"
        hint = f'Read the file with encoding "{explicit.codec}", then write it.'
        raise TxfsError("encoding", cause, hint=hint)


def _is_base64(encoding: str | None) -> bool:
    return encoding is not None and encoding.lower() == "base64"


def _encode_verbatim(content: str, encoding: str | None) -> bytes:
    if _is_base64(encoding):
        try:
            return base64.b64decode("".join(content.split()), validate=True)
        except ValueError as error:
            hint = "Send standard base64 with its padding, or omit `encoding` to write text."
            raise TxfsError("invalid", f"Content is not valid base64 ({error})", hint=hint) from None
    codec, bom = resolve_codec(UTF8 if encoding is None else encoding)
    return bom + encode(content.removeprefix(BOM_CHARACTER) if bom else content, codec)
