"""Read one file from disk, from history or from a transaction."""

import base64
import codecs
import mimetypes
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import FileIO

from txfs.core import errors, progress
from txfs.core.errors import TxfsError
from txfs.core.model import Kind, State, compute_digest, format_version
from txfs.core.options import KIB
from txfs.engine import read_set
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock, make_virtual_path
from txfs.engine.overlay import TreeOverlay, make_file_too_large_error
from txfs.engine.transactions import StagedLayer
from txfs.fs import stat
from txfs.history.backup_versions import HistoricalBackupTree, find_backup_state, read_content
from txfs.history.revisions import Revision, get_state_at, resolve_revision
from txfs.query import paging
from txfs.query.paging import TextPage, TextPageRequest
from txfs.text.encoding import (
    DecodedText,
    decode,
    describe_nul,
    is_binary,
    is_wide_codec,
    resolve_codec,
    trim_partial_character,
)

_IMAGE_TYPES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}
_SAMPLE_BYTES = 256 * KIB
_MAX_BYTES_PER_CHARACTER = 4


@dataclass(slots=True)
class FileText:
    """One page of a file's decoded content, with the metadata needed to request the next."""

    path: str
    size: int
    content: str = ""
    version: str | None = None
    """None for a file over `max_file_size_bytes`, which is not read in full."""
    encoding: str | None = None
    """None for a binary file. Its `content` is empty."""
    guessed: bool = False
    is_uncertain: bool = False
    """The guess has little evidence, so a write of non-ASCII text requires `encoding`."""
    has_invalid_bytes: bool = False
    """`content` has U+FFFD for each byte sequence that is not valid in `encoding`."""
    binary_cause: str | None = None
    total_lines: int | None = None
    line_start: int | None = None
    line_end: int | None = None
    truncated: bool = False
    """`content` is shorter than the requested range."""
    next_line: int | None = None
    next_offset: int = 0
    mime_type: str | None = None
    image: bytes | None = None

    @property
    def needs_details(self) -> bool:
        """Whether `content` alone would misrepresent the file."""
        return self.truncated or self.guessed or self.has_invalid_bytes


def guess_mime_type(path: str) -> str | None:
    """Return the MIME type for the extension of `path`."""
    # The bundled table gives the same MIME type on every machine, and reads no system files.
    return mimetypes.types_map.get("." + path.rpartition(".")[2].lower())


def detect_image_type(data: bytes) -> str | None:
    """Return the MIME type of `data` if it is in an image format that clients can display."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((name for magic, name in _IMAGE_TYPES.items() if data.startswith(magic)), None)


def read_file(
    context: RequestContext,
    path_argument: str,
    request: TextPageRequest,
    encoding: str | None,
    record_read: bool,
) -> FileText:
    """Read one page of a file on disk. With `record_read`, add the read to the session's read set."""
    path = context.sandbox.resolve_readable_path(path_argument)
    try:
        with errors.translate_errors(path), stat.open_file(path) as (file, status):
            if status.st_size > context.options.max_file_size_bytes:
                result = _read_large_file(context, path, file, status.st_size, request, encoding)
                if record_read:
                    digest = read_set.UNKNOWN_DIGEST
                    read_set.record_read(context, path, digest, None, (0, 0), result.truncated)
                return result
            data = file.readall()
    except TxfsError as error:
        if record_read and error.code == "not_found":
            read_set.record_absent(context, path)
        raise
    return _read_page(path, data, request, encoding, reader=context if record_read else None)


def read_file_at(
    context: RequestContext,
    path_argument: str,
    at: str | int,
    request: TextPageRequest,
    encoding: str | None = None,
) -> FileText:
    """Read one page of a file as it was at the revision `at`."""
    return _read_page(*read_bytes(context, path_argument, at), request, encoding)


def read_bytes(context: RequestContext, path_argument: str, at: str | int | None = None) -> tuple[str, bytes]:
    """Return the resolved path and its content (at the revision `at`, if given), within the size limit."""
    if at is None:
        path, overlay = context.sandbox.resolve_readable_path(path_argument), TreeOverlay(context)
        errors.require_content(path, overlay.stat_planned(path))
        return path, overlay.read_planned(path)
    revision = resolve_revision(context, at)
    path = context.sandbox.resolve_path(path_argument, tree=HistoricalBackupTree(context, revision))
    backup_state = find_backup_state(context, path, revision)
    state = backup_state or get_state_at(context, path, revision)
    is_directory = state.kind is Kind.DIRECTORY if state else os.path.isdir(path)
    context.sandbox.check_read(path, is_directory=is_directory)
    state = _require_existing(path, backup_state or _find_historical_state(context, path, revision))
    errors.require_content(path, state)
    if state.size > context.options.max_file_size_bytes:
        raise make_file_too_large_error(path, state.size, context.options.max_file_size_bytes)
    with errors.translate_errors(path):
        return path, read_content(context, path, state)


def _find_historical_state(context: RequestContext, path: str, revision: Revision) -> State | None:
    """Return the state of `path` at `revision`; if absent, that of the current file under its former name."""
    change_log = context.store.change_log
    state = get_state_at(context, path, revision)
    if not (state and state.exists) and (head := change_log.get_head(path)) and head.state.exists:
        later = next(iter(change_log.list_file_entries(head.entry.file, revision.change_id + 1)), None)
        if later and later.old_path != path and context.sandbox.is_entry_readable(later):
            state = get_state_at(context, later.old_path, revision) or state
    return state


def _require_existing(path: str, state: State | None) -> State:
    if state is None or not state.exists:
        cause = "File did not exist at that point" if state else "History has no content for it at that point"
        raise TxfsError("unavailable", cause, path, "Call `history` with this path to list its versions.")
    return state


def read_staged_file(
    context: RequestContext,
    path_argument: str,
    transaction: str,
    request: TextPageRequest,
    encoding: str | None,
) -> FileText:
    """Read one page of a file as `transaction` would leave it. The commit validates the read."""
    with acquire_path_lock(context, [make_virtual_path("transaction", transaction)], "read") as lock:
        overlay = TreeOverlay(context)
        staged = StagedLayer(overlay, transaction, load_all=False)
        path = context.sandbox.resolve_path(path_argument, tree=overlay)
        context.sandbox.check_read(path, is_directory=overlay.stat_planned(path).kind is Kind.DIRECTORY)
        try:
            errors.require_content(path, overlay.stat_planned(path))
            is_staged = path in overlay.nodes
            data = overlay.read_planned(path)
            result = _read_page(path, data, request, encoding, None if is_staged else context)
            from_start = result.line_start in (None, 1) and not request.offset and not result.truncated
            if is_staged and from_start and (result.line_end or 0) == result.total_lines:
                overlay.mark_supplied(path)
            return result
        finally:
            staged.save_changes(lock)


def _is_text(data: bytes, encoding: str | None) -> bool:
    return not is_binary(data) or (encoding is not None and is_wide_codec(resolve_codec(encoding)[0]))


def _read_page(
    path: str,
    data: bytes,
    request: TextPageRequest,
    encoding: str | None,
    reader: RequestContext | None = None,
) -> FileText:
    """Decode `data` and select one page. Record the read in the read set of `reader`, if given."""
    digest = compute_digest(data)
    result = FileText(path, len(data), version=format_version(digest))
    with errors.translate_errors(path):
        if encoding == "base64":
            decoded = DecodedText(base64.encodebytes(data).decode(), "base64", b"", is_guessed=False)
        elif _is_text(data, encoding):
            decoded = decode(data, encoding)
        else:
            image_type = detect_image_type(data)
            result.mime_type, result.image = image_type or guess_mime_type(path), data if image_type else None
            result.binary_cause = describe_nul(data)
            if reader:
                read_set.record_version(reader, path, digest)
            return result
    text = decoded.text
    page = paging.read_page([text], request)
    result.total_lines = paging.count_lines(text)
    _fill_result(result, decoded, page, request)
    if reader:
        span = page.start, page.start + len(page.text)
        read_set.record_read(reader, path, digest, text, span, page.truncated)
    return result


def _fill_result(result: FileText, decoded: DecodedText, page: TextPage, request: TextPageRequest) -> None:
    result.content, result.truncated = page.text, page.truncated
    result.encoding, result.guessed = decoded.encoding, decoded.is_guessed
    result.is_uncertain, result.has_invalid_bytes = decoded.is_uncertain, decoded.has_invalid_bytes
    if not page.text:
        return
    is_whole = result.total_lines and not (page.start or page.truncated or request.head or request.line_end)
    lines = result.total_lines or 0 if is_whole else paging.count_lines(page.text)
    result.line_start, result.line_end = page.line, page.line + lines - 1
    if page.truncated and not request.tail:
        within_line = not page.text.endswith("\n")
        result.next_line = result.line_end + (not within_line)
        result.next_offset = page.column + len(page.text) if within_line else 0


def _read_large_file(
    context: RequestContext,
    path: str,
    file: FileIO,
    size: int,
    request: TextPageRequest,
    encoding: str | None,
) -> FileText:
    """Stream one page in bounded memory. The encoding is detected from the start of the file."""
    result, sample = FileText(path, size), file.read(_SAMPLE_BYTES)
    if encoding == "base64":
        raise make_file_too_large_error(path, size, context.options.max_file_size_bytes)
    if not _is_text(sample, encoding):
        result.mime_type, result.binary_cause = guess_mime_type(path), describe_nul(sample)
        return result
    decoded = decode(trim_partial_character(sample), encoding)
    max_chars = min(request.max_chars or size, context.options.max_file_size_bytes)
    request = replace(request, max_chars=max_chars)
    start = len(decoded.bom)
    if request.tail:
        # A multiple of four keeps UTF-16 and UTF-32 aligned. The first character may be truncated.
        start = max(start, (size - (max_chars + 8) * _MAX_BYTES_PER_CHARACTER) // 4 * 4)
    file.seek(start)
    chunks = codecs.iterdecode(_read_blocks(file, size), decoded.encoding, "replace")
    _fill_result(result, decoded, paging.read_page(chunks, request), request)
    if request.tail:
        result.line_start = result.line_end = None
    return result


def _read_blocks(file: FileIO, size: int) -> Iterator[bytes]:
    while (remaining := size - file.tell()) > 0 and (block := file.read(min(remaining, stat.BLOCK_BYTES))):
        progress.report_progress(file.tell(), size, "Reading")
        yield block
