"""The exception types, and constructors for common errors."""

import errno
from typing import Literal

from txfs.core.backup import UnrestoredPath
from txfs.core.model import Kind, State

ErrorCode = Literal[
    "not_found",
    "exists",
    "not_a_file",
    "not_a_directory",
    "outside_roots",
    "denied",
    "invalid",
    "too_large",
    "encoding",
    "no_match",
    "ambiguous",
    "needs_confirm",
    "stale",
    "conflict",
    "locked",
    "nothing_to_undo",
    "unavailable",
    "io",
    "incomplete",
]


class TxfsError(Exception):
    """A refusal or a failure. Unless `code` is `incomplete`, no file was changed."""

    def __init__(self, code: ErrorCode, cause: str, path: str = "", hint: str = "", detail: str = "") -> None:
        super().__init__(code, cause, path, hint, detail)
        self.code: ErrorCode = code
        self.cause = cause
        self.path = path
        self.hint = hint
        self.detail = detail

    def __str__(self) -> str:
        subject = f"{self.cause}: {self.path}" if self.path else self.cause
        summary = f"{subject}. {self.hint}".rstrip()
        if self.detail:
            return f"{summary}\n{self.detail.rstrip()}\n[{self.code}]"
        return f"{summary} [{self.code}]"


class ForceRequiredError(TxfsError):
    """An undo or restore was refused, and would proceed with `force`."""


class EarlierTurnError(TxfsError):
    """An undo of the last turn would revert an earlier one, and would proceed with `confirm`."""

    def __init__(self, cause: str, kept: list[UnrestoredPath], may_be_own_request: bool) -> None:
        super().__init__("needs_confirm", cause, hint="Nothing was changed. To undo it, pass confirm: true.")
        self.kept = kept
        """The uncertain entries of the later turns."""
        self.may_be_own_request = may_be_own_request
        """The only later turn is running a command, which may be this undo."""


class BackupKeyError(TxfsError):
    """The key file is missing, or is not the one that the store's backups were encrypted with."""


class LostBackupKeyError(BackupKeyError):
    """The store's backup key is missing from its file, as opposed to unreadable."""


class StoreBusyError(TxfsError):
    """The lock timeout expired while another process held the store's writer lock."""


class StoreCorruptionError(TxfsError):
    """The database or a stored blob is corrupt."""


class StoreReplacedError(TxfsError):
    """Another program deleted, replaced or overwrote the files of a store that is open."""


class translate_errors:
    """Convert an `OSError` to a `TxfsError`, and set `path` on a `TxfsError` that has none."""

    def __init__(self, path: str, operation: str = "read") -> None:
        self._path = path
        self._operation = operation

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, TxfsError):
            error.path = error.path or self._path
        elif isinstance(error, OSError):
            raise convert_os_error(error, self._operation, self._path) from error


def make_file_not_found_error(path: str) -> TxfsError:
    """Build the error for a missing file."""
    return TxfsError("not_found", "File not found", path, "Check the name with list_directory.")


def make_directory_not_found_error(path: str) -> TxfsError:
    """Build the error for a missing directory."""
    return TxfsError("not_found", "Directory not found", path, "List its parent to check the name.")


def make_is_directory_error(path: str) -> TxfsError:
    """Build the error for a directory where a file is required."""
    return TxfsError("not_a_file", "Path is a directory, not a file", path, "Name a file inside it.")


def make_not_directory_error(path: str) -> TxfsError:
    """Build the error for a file where a directory is required."""
    return TxfsError("not_a_directory", "Path is a file, not a directory", path, "Name a directory.")


def make_special_file_error(path: str) -> TxfsError:
    """Build the error for a pipe, socket or device."""
    hint = "txfs does not read or modify special files. Use a shell."
    return TxfsError("not_a_file", "Path is a pipe, socket or device, not a file", path, hint)


def require_content(path: str, state: State) -> None:
    """Raise unless `state` is that of a file or a symlink."""
    if state.kind is Kind.ABSENT:
        raise make_file_not_found_error(path)
    if state.kind is Kind.DIRECTORY:
        raise make_is_directory_error(path)
    if not state.has_content:
        raise make_special_file_error(path)


def make_denied_error(operation: str, path: str, hint: str) -> TxfsError:
    """Build the error for an `operation` that permissions or access rules forbid."""
    return TxfsError("denied", f"Permission denied to {operation}", path, hint)


def convert_os_error(error: OSError, operation: str, path: str) -> TxfsError:
    """Map the errno of a failed system call to an error code and a hint."""
    match error.errno:
        case errno.ENOENT:
            return make_file_not_found_error(path)
        case errno.EISDIR:
            return make_is_directory_error(path)
        case errno.ENOTDIR:
            return make_not_directory_error(path)
        case errno.EACCES | errno.EPERM | errno.EROFS:
            hint = "Check its permissions and its directory's, and that no other program has it locked."
            return make_denied_error(operation, path, hint)
        case errno.ENAMETOOLONG:
            return TxfsError("invalid", "Name too long", path[:200], "Use a shorter name.")
        case errno.ELOOP:
            hint = "Fix the symlink, or try again."
            return TxfsError("invalid", "Path contains a symlink that loops or just changed", path, hint)
        case errno.EBUSY:
            hint = "txfs replaces files by a rename, which a mount point refuses. Mount its parent directory."
            return make_denied_error(f"{operation} a mount point", path, hint)
        case errno.ENOSPC | errno.EDQUOT:
            return TxfsError("io", "No space left on the disk", path, "Free some space, then try again.")
    cause = f"Could not {operation} ({error.strerror or error})"
    return TxfsError("io", cause, path, "Check the disk, then try again.")
