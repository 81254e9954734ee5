"""Report whether a caller may read or write a path, without doing either."""

import os
from dataclasses import dataclass

from txfs.core import errors
from txfs.core.errors import TxfsError
from txfs.core.model import Kind
from txfs.core.paths import iter_ancestors
from txfs.engine import reservations
from txfs.engine.context import RequestContext
from txfs.engine.operations import check_replaceable
from txfs.engine.overlay import TreeOverlay
from txfs.fs.sandbox.resolve import check_new_names
from txfs.query.directories import FILE_TYPES, FileType


@dataclass(slots=True)
class PathAccess:
    """The errors that a read and a write of a path would raise; None where the call is permitted."""

    path: str | None = None
    """The resolved path, if it is inside a root."""
    type: FileType | None = None
    """None if the path does not exist or is denied."""
    not_readable: TxfsError | None = None
    not_writable: TxfsError | None = None


def get_path_access(context: RequestContext, path_argument: str) -> PathAccess:
    """Run the read and write checks on `path_argument`."""
    result, overlay = PathAccess(), TreeOverlay(context)
    try:
        path = result.path = context.sandbox.resolve_readable_path(path_argument)
        kind = overlay.stat_planned(path).kind
    except TxfsError as error:
        return PathAccess(not_readable=error, not_writable=error)
    result.type = FILE_TYPES.get(kind)
    if kind is Kind.ABSENT:
        result.not_readable = errors.make_file_not_found_error(path)
    elif kind is Kind.SPECIAL:
        result.not_readable = errors.make_special_file_error(path)
    elif not os.access(path, os.R_OK):
        result.not_readable = errors.make_denied_error("read", path, "The system's permissions forbid it.")
    try:
        _check_writable(overlay, path, kind)
    except TxfsError as error:
        result.not_writable = error
    return result


def _check_writable(overlay: TreeOverlay, path: str, kind: Kind) -> None:
    overlay.context.sandbox.check_write(path, is_directory=kind is Kind.DIRECTORY)
    reservations.check_unreserved(overlay.context, [path])
    check_replaceable(overlay, path)
    chain = [path, *iter_ancestors(path)]
    check_new_names(each for each in chain if not os.path.lexists(each))
    directory = next(filter(os.path.lexists, chain if kind is Kind.DIRECTORY else chain[1:]))
    if not os.path.isdir(directory):
        raise errors.make_not_directory_error(directory)
    if not os.access(directory, os.W_OK):
        raise errors.make_denied_error("write", path, "The system's permissions forbid it.")
