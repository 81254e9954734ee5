"""Format and serialize deleted paths, with the command that restores each."""

import os
import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from txfs.core.backup import Tier
from txfs.core.errors import TxfsError
from txfs.tools.formatters import UNCERTAIN_MARK, escape_controls, format_count, format_time
from txfs.tools.serializers import JsonObject, PathFormatter, serialize_time

if TYPE_CHECKING:
    from txfs.history.deleted import DeletedPath

CommandFormatter = Callable[["DeletedPath"], str]
_TIER_LABELS = {Tier.IGNORED: "ignored", Tier.SEALED: "secret", Tier.REPOSITORY: "git repository"}


def check_deleted_filters(kind: str | None, text: str | None) -> None:
    """Raise `invalid` if a filter was given that does not apply to deleted files."""
    if kind or text:
        raise TxfsError("invalid", "`deleted` cannot be combined with `kind` or `text`", hint="Omit them.")


def _quote_argument(argument: str) -> str:
    """Quote for a shell. Characters that cannot be printed need the `$'...'` form of POSIX.1-2024."""
    if escape_controls(argument) == argument:
        return shlex.quote(argument)
    is_literal = range(0x20, 0x7F).__contains__
    characters = (
        chr(b) if is_literal(b) and b not in b"\\'" else f"\\{b:03o}" for b in os.fsencode(argument)
    )
    return f"$'{''.join(characters)}'"


def format_undo_command(row: "DeletedPath", directory: str, options: Sequence[str] = ()) -> str:
    """Format the command that restores `row` when it is run with `options` in `directory`."""
    if row.path is None:
        arguments = ["history", "--deleted"]
    else:
        path = os.path.relpath(row.path, directory)
        arguments = ["undo", str(row.change.id), "--path", "./" + path if path[0] in "-~" else path]
    return " ".join(map(_quote_argument, ["txfs", *options, *arguments]))


def format_deleted_path(format_path: PathFormatter, row: "DeletedPath") -> tuple[str, str]:
    """Return the name of `row`, and who deleted it and when."""
    change = row.change
    author = change.session + (f" {UNCERTAIN_MARK}" if row.uncertain else "")
    origin = f"deleted {format_time(change.time)} by {author} in change {change.id}"
    if row.path is None:
        return format_count(row.file_count, "denied path"), f"{origin}; only the user can list and restore it"
    notes = [_TIER_LABELS[row.tier]] if row.tier else []
    if row.is_directory and row.tier is not Tier.REPOSITORY:
        notes.append(format_count(row.file_count, "file"))
    name = format_path(row.path) + "/" * row.is_directory + (f" ({', '.join(notes)})" if notes else "")
    return escape_controls(name), escape_controls(origin)


def serialize_deleted(
    format_path: PathFormatter,
    format_command: CommandFormatter,
    rows: Sequence["DeletedPath"],
    before: int | None,
) -> JsonObject:
    """Serialize a page of deleted paths. `before` is the cursor of the next page."""
    records = [
        {
            "path": row.path and format_path(row.path),
            "type": "directory" if row.is_directory else "file",
            "tier": row.tier.name.lower() if row.tier else "versioned",
            "files": row.file_count,
            "change": row.change.id,
            "session": row.change.session,
            "time": serialize_time(row.change.time),
            "command": format_command(row),
        }
        | ({"uncertain": True} if row.uncertain else {})
        for row in rows
    ]
    return {"deleted": records, "before": before}
