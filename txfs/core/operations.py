"""The write operations. `Workspace.apply` commits any sequence of them as one change."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field


@dataclass(frozen=True)
class Replace:
    """One text replacement of an `Edit`."""

    old_text: str
    new_text: str
    replace_all: bool = False


@dataclass(frozen=True)
class Write:
    """Create or replace a file. Text keeps the file's encoding and line endings; bytes are unchanged."""

    path: str
    content: str | bytes
    _: KW_ONLY
    overwrite: bool = False
    encoding: str | None = None
    expected_version: str | None = None
    only_if_new: bool = False


@dataclass(frozen=True)
class Edit:
    """Apply text replacements to a file."""

    path: str
    edits: Sequence[Replace]
    _: KW_ONLY
    encoding: str | None = None
    expected_version: str | None = None


@dataclass(frozen=True)
class Append:
    """Append text to a file."""

    path: str
    content: str
    _: KW_ONLY
    encoding: str | None = None


@dataclass(frozen=True)
class Transform:
    """Replace a file's bytes (None if it is absent) by `function`'s result, under the file's lock.

    The function may be called more than once.
    """

    path: str
    function: Callable[[bytes | None], bytes] = field(repr=False)  # Its address would differ on a retry.


@dataclass(frozen=True)
class Move:
    """Move a file or directory."""

    source: str
    destination: str
    _: KW_ONLY
    overwrite: bool = False


@dataclass(frozen=True)
class Copy:
    """Copy a file or directory."""

    source: str
    destination: str
    _: KW_ONLY
    overwrite: bool = False


@dataclass(frozen=True)
class Delete:
    """Delete a file or directory."""

    path: str
    _: KW_ONLY
    confirm: bool = False
    recursive: bool = False


@dataclass(frozen=True)
class MakeDirectory:
    """Create a directory and its missing parents."""

    path: str
    _: KW_ONLY
    only_if_new: bool = False


Operation = Write | Edit | Append | Transform | Move | Copy | Delete | MakeDirectory


def get_operation_paths(operation: Operation) -> tuple[str, ...]:
    """Return the path arguments of `operation`."""
    if isinstance(operation, Move | Copy):
        return operation.source, operation.destination
    return (operation.path,)
