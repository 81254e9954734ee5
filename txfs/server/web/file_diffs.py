"""Load the per-file diffs of a change or a preview. Files beyond the page's limits are collapsed."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind
from txfs.core.options import MIB
from txfs.query.files import detect_image_type
from txfs.server.web.diff_rows import DiffRows, compute_diff_rows
from txfs.server.web.urls import PageUrl
from txfs.text.diff import decode_pair
from txfs.text.encoding import UTF8, DecodedText, is_binary
from txfs.tools import formatters
from txfs.workspace import Workspace

_MAX_FILES_PER_PAGE = 50
_MAX_ROWS_PER_PAGE = 1000
_MAX_ROWS_PER_FILE = 300
_MAX_BYTES_PER_PAGE = 4 * MIB
_KIND_NAMES = {Kind.FILE: "file", Kind.SYMLINK: "symlink", Kind.DIRECTORY: "directory"}


@dataclass
class FileDiff:
    """One entry's diff. `images` holds the versions before and after as `data:` URIs."""

    number: int
    entry: Entry
    notes: list[str] = field(default_factory=list)
    rows: DiffRows | None = None
    images: tuple[str | None, str | None] | None = None
    is_collapsed: bool = False

    @property
    def is_symlink(self) -> bool:
        """Whether undo and blame would resolve the path to a symlink target instead."""
        return self.entry.after.kind is Kind.SYMLINK


@dataclass
class DiffWindow:
    """The range that a URL selects: a page of files, or the rows of one file from `first_row` on."""

    offset: int
    limit: int
    first_row: int
    is_expanded: bool

    @property
    def max_rows(self) -> int:
        """The row limit for each file."""
        return _MAX_ROWS_PER_PAGE if self.limit == 1 else _MAX_ROWS_PER_FILE

    @classmethod
    def from_url(cls, url: PageUrl) -> "DiffWindow":
        """Parse the parameters `file`, `row`, `whole` and `skip`."""
        if file_number := url.get_int("file"):
            return cls(file_number - 1, 1, url.get_int("row") or 0, url.has_parameter("whole"))
        return cls(url.get_int("skip") or 0, _MAX_FILES_PER_PAGE, 0, is_expanded=False)


async def load_file_diffs(
    workspace: Workspace, entries: Sequence[Entry], window: DiffWindow, planned_blobs: Mapping[bytes, bytes]
) -> list[FileDiff]:
    """Diff `entries`, which are those in `window`. `planned_blobs` has a dry run's unstored content."""

    async def read_content(entry: Entry, side: Literal["before", "after"]) -> bytes:
        digest = getattr(entry, side).digest
        if digest in planned_blobs and len(planned_blobs[digest]) <= workspace.options.max_file_size_bytes:
            return planned_blobs[digest]
        return await workspace.read_entry_content(entry, side)

    files = [
        FileDiff(number, entry, _describe_metadata(entry))
        for number, entry in enumerate(entries, window.offset + 1)
    ]
    rows_left, bytes_left = _MAX_ROWS_PER_PAGE, _MAX_BYTES_PER_PAGE
    for file in files:
        entry = file.entry
        if entry.action == "captured" or entry.before == entry.after or _has_same_content(entry):
            continue
        size = entry.before.size + entry.after.size
        if window.limit > 1 and (rows_left <= 0 or size > bytes_left):
            file.is_collapsed = True
            continue
        try:
            before, after = await read_content(entry, "before"), await read_content(entry, "after")
        except TxfsError as error:
            if error.code == "too_large":
                file.notes.append(f"Too large to diff. {_format_sizes(entry)}")
            else:
                file.notes.append(f"{error.cause}. {error.hint}")
            continue
        await asyncio.to_thread(_compare_content, file, before, after, window)
        rows_left, bytes_left = rows_left - (file.rows.end if file.rows else 0), bytes_left - size
    return files


def _has_same_content(entry: Entry) -> bool:
    before, after = entry.before, entry.after
    if before.has_content and after.has_content:
        return before.digest is not None and before.digest == after.digest
    return not (before.has_content or after.has_content)


def _describe_metadata(entry: Entry) -> list[str]:
    before, after = entry.before, entry.after
    if before.kind is not after.kind and before.kind in _KIND_NAMES and after.kind in _KIND_NAMES:
        return [f"Type changed from {_KIND_NAMES[before.kind]} to {_KIND_NAMES[after.kind]}."]
    if Kind.SYMLINK in (before.kind, after.kind):
        return ["Symlink. The diff shows its target."]
    if before.mode is not None and after.mode is not None and before.mode != after.mode:
        return [f"Mode changed from {before.mode:03o} to {after.mode:03o}."]
    return []


def _format_sizes(entry: Entry) -> str:
    sizes = (formatters.format_size(state.size) for state in (entry.before, entry.after) if state.has_content)
    return " to ".join(sizes) + "."


def _compare_content(file: FileDiff, before: bytes, after: bytes, window: DiffWindow) -> None:
    entry = file.entry
    if entry.before.kind is Kind.SYMLINK:
        before += b"\n"
    if entry.after.kind is Kind.SYMLINK:
        after += b"\n"
    images = _make_image_uri(entry.old_path, before), _make_image_uri(entry.path, after)
    if any(images) and Kind.SYMLINK not in (entry.before.kind, entry.after.kind):
        file.images = images
    if is_binary(before) or is_binary(after):
        if not file.images:
            file.notes.append(f"Binary content: {_format_sizes(entry)}")
        return
    old, new = decode_pair(before, after)
    encodings = list(
        dict.fromkeys(_format_encoding(text) for text, data in ((old, before), (new, after)) if data)
    )
    if len(encodings) > 1:
        file.notes.append(f"Encoding changed from {encodings[0]} to {encodings[1]}.")
    elif not encodings:
        file.notes.append("Empty file.")
    elif old.is_guessed or new.is_guessed:
        file.notes.append(f"Decoded as {encodings[0]}, which is a guess.")
    if old.has_invalid_bytes or new.has_invalid_bytes:
        file.notes.append("Invalid bytes are shown as U+FFFD.")
    if old.text != new.text:
        rows = range(window.first_row, window.first_row + window.max_rows)
        file.rows = compute_diff_rows(entry.path, old.text, new.text, rows, is_expanded=window.is_expanded)
    elif len(encodings) == 1:
        file.notes.append(f"The bytes differ, but decode to the same text: {_format_sizes(entry)}")


def _format_encoding(text: DecodedText) -> str:
    return f"{UTF8} with a BOM" if text.encoding == UTF8 and text.bom else text.encoding


def _make_image_uri(path: str, data: bytes) -> str | None:
    """Return a URI for an `img` element, in which an SVG cannot run scripts or load resources."""
    mime_type = detect_image_type(data) or (
        "image/svg+xml" if data and path.lower().endswith(".svg") else None
    )
    return mime_type and f"data:{mime_type};base64,{base64.b64encode(data).decode()}"
