"""List a directory, and report the metadata of one path."""

import os
from contextlib import suppress
from dataclasses import dataclass
from stat import S_ISREG
from typing import Literal

from txfs.core import errors, progress
from txfs.core.errors import TxfsError
from txfs.core.model import Change, Kind
from txfs.core.paths import join_path
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.fs.sandbox.access import resolve_directory
from txfs.fs.sandbox.resolve import TEMP_PREFIX
from txfs.history.log import HistoryQuery, query_history
from txfs.query.files import guess_mime_type

ListingSortKey = Literal["name", "size", "modified"]
FileType = Literal["file", "directory", "link", "special"]
FILE_TYPES: dict[Kind, FileType] = {
    Kind.FILE: "file",
    Kind.DIRECTORY: "directory",
    Kind.SYMLINK: "link",
    Kind.SPECIAL: "special",
}


@dataclass(slots=True)
class DirectoryItem:
    """One entry of a directory listing."""

    name: str
    type: FileType
    size: int | None = None
    modified: float | None = None
    target: str | None = None
    denied: bool = False
    """The access rules deny it. Only its name and type are reported, since the name is in use."""


@dataclass(slots=True)
class DirectoryListing:
    """One page of the `total` entries of a directory, starting at `offset`."""

    path: str
    items: list[DirectoryItem]
    total: int
    offset: int


@dataclass(slots=True)
class FileInfo:
    """The metadata of one path, with its version and its last recorded change."""

    path: str
    type: FileType
    size: int
    mode: int
    modified: float
    accessed: float
    created: float | None
    """None if the operating system does not report it."""
    mime_type: str | None = None
    target: str | None = None
    version: str | None = None
    last_change: Change | None = None


def list_directory(
    context: RequestContext,
    path_argument: str,
    pattern: str | None,
    sort_by: ListingSortKey,
    limit: int | None,
    offset: int,
) -> DirectoryListing:
    """List one page of the entries that match the glob `pattern`."""
    if offset < 0 or (limit is not None and limit < 1):
        hint = "`offset` must be 0 or more, and `limit` 1 or more."
        raise TxfsError("invalid", "Invalid page range", path_argument, hint)
    path = resolve_directory(context.sandbox, path_argument)
    window = slice(offset, None if limit is None else offset + limit)
    with errors.translate_errors(path, "list"), stat.scan_directory(path) as scanned:
        entries = {entry.name: entry for entry in scanned if not entry.name.startswith(TEMP_PREFIX)}
        names = sorted(entries)
        if pattern:
            from txfs.query.glob import compile_glob

            names = sorted(compile_glob(pattern).match_names(names, names))
        names.sort(key=str.casefold)
        if sort_by != "name":
            directories = {name for name in names if entries[name].is_dir(follow_symlinks=False)}
            # The position of a denied entry must not reveal its size or modification time.
            denied = set(context.sandbox.find_denied_names(path, names, directories))
            names.sort(key=lambda name: 0 if name in denied else -_get_sort_value(entries[name], sort_by))
        items: list[DirectoryItem] = []
        for name in names[window]:
            progress.report_progress(len(items), len(names), "Listing")
            with suppress(FileNotFoundError):
                status = entries[name].stat(follow_symlinks=False)
                items.append(_make_item(context, join_path(path, name), name, status))
    return DirectoryListing(path, items, len(names), offset)


def _get_sort_value(entry: os.DirEntry[str], sort_by: ListingSortKey) -> float:
    try:
        status = entry.stat(follow_symlinks=False)
    except FileNotFoundError:
        return 0
    if sort_by == "modified":
        return status.st_mtime
    return status.st_size if S_ISREG(status.st_mode) else 0


def _make_item(context: RequestContext, path: str, name: str, status: os.stat_result) -> DirectoryItem:
    kind = stat.get_kind(status)
    is_directory = None if kind is Kind.SYMLINK else kind is Kind.DIRECTORY
    if context.sandbox.get_read_denial(path, is_directory=is_directory):
        return DirectoryItem(name, FILE_TYPES[kind], denied=True)
    target = os.readlink(path) if kind is Kind.SYMLINK else None
    size = status.st_size if kind is Kind.FILE else None
    return DirectoryItem(name, FILE_TYPES[kind], size, status.st_mtime, target)


def get_file_info(context: RequestContext, path_argument: str) -> FileInfo:
    """Return the metadata of `path_argument`. A symlink is not followed."""
    path = context.sandbox.resolve_readable_path(path_argument, follow=False)
    with errors.translate_errors(path):
        status = stat.try_lstat(path)
        if status is None:
            raise errors.make_file_not_found_error(path)
        file_stat = stat.make_file_stat(path, status)
        kind, created = file_stat.state.kind, getattr(status, "st_birthtime", None)
        mode = status.st_mode & 0o7777
        info = FileInfo(
            path, FILE_TYPES[kind], status.st_size, mode, status.st_mtime, status.st_atime, created
        )
        if kind is Kind.SYMLINK:
            info.target = os.fsdecode(stat.load_state(file_stat) or b"")
        elif kind is Kind.FILE:
            info.mime_type = guess_mime_type(path)
            if status.st_size <= context.options.max_file_size_bytes:
                stat.load_state(file_stat)
                info.version = file_stat.state.version
    changes = query_history(context, HistoryQuery(path=path, limit=1, files_per_change=1)).changes
    info.last_change = next(iter(changes), None)
    return info
