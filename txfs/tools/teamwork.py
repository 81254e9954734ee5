"""The `teamwork` toolset: batches, transactions, reservations and status."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Unpack

from txfs.core import operations as ops
from txfs.core.errors import TxfsError
from txfs.core.model import Outcome, WriteOptions
from txfs.core.options import DEFAULT_RESERVATION_SECONDS
from txfs.tools.definition import ResponseFormat, dump_json, render_within_limit, tool
from txfs.tools.files import OVERWRITE_ALIASES
from txfs.tools.formatters import format_reservation
from txfs.tools.status_report import format_status, serialize_status

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_OPERATION_TYPES: dict[str, Any] = {
    "write": ops.Write,
    "edit": ops.Edit,
    "append": ops.Append,
    "move": ops.Move,
    "copy": ops.Copy,
    "delete": ops.Delete,
    "mkdir": ops.MakeDirectory,
}


@dataclass
class OperationArgument:
    """One item of the `operations` argument: the fields of all operation types."""

    op: Literal["write", "edit", "append", "move", "copy", "delete", "mkdir"]
    path: str | None = None
    content: str | None = None
    edits: list[ops.Replace] | None = None
    source: str | None = None
    destination: str | None = None
    overwrite: bool | None = None
    confirm: bool | None = None
    recursive: bool | None = None
    encoding: str | None = None
    expected_version: str | None = None


def _parse_operation(number: int, argument: OperationArgument) -> ops.Operation:
    values = {name: value for name, value in vars(argument).items() if value is not None and name != "op"}
    if argument.op == "write" and "confirm" in values:
        values["overwrite"] = values.pop("confirm") or argument.overwrite or False
    operation_type = _OPERATION_TYPES[argument.op]
    fields = [field for field in dataclasses.fields(operation_type) if hasattr(argument, field.name)]
    names = [field.name for field in fields]
    problems = [
        f"needs `{f.name}`" for f in fields if f.default is dataclasses.MISSING and f.name not in values
    ]
    # Some clients fill in every flag of the schema.
    problems += [f"takes no `{name}`" for name, value in values.items() if name not in names and value]
    if problems:
        cause = f"Operation {number}, {argument.op}, {' and '.join(problems)}"
        raise TxfsError("invalid", cause, hint=f"It takes: {', '.join(names)}.")
    operation: ops.Operation = operation_type(**{name: values[name] for name in names if name in values})
    return operation


@tool("teamwork", "Apply several changes", "changes", takes_request_id=True, aliases=OVERWRITE_ALIASES)
async def apply_changes(
    ws: "Workspace", operations: list[OperationArgument], **write_options: Unpack[WriteOptions]
) -> Outcome:
    """Apply operations in order, atomically, as one undoable change. Each takes its own tool's arguments;
    copy takes move's. Use it for any work on several files."""
    if not operations:
        raise TxfsError("invalid", "No operations were given", hint="Send at least one.")
    return await ws.apply(
        [_parse_operation(number, argument) for number, argument in enumerate(operations, 1)], **write_options
    )


@tool("teamwork", "Stage work over many calls", "changes", aliases={"transaction": "id"})
async def transaction(
    ws: "Workspace",
    action: Literal["begin", "status", "commit", "rollback"],
    id: str | None = None,
    reason: str = "",
    dry_run: bool = False,
) -> str | Outcome:
    """`begin` returns an id. Writes that pass it as `transaction` are staged, and read_file with it sees
    them. `commit` applies all as one change, or none. Expires after an idle hour."""
    if action == "begin":
        return "Dry run; nothing was begun." if dry_run else f"transaction {await ws.begin(reason=reason)}"
    if id is None:
        hint = "Pass the id that `begin` returned. The `status` tool lists the open ones."
        raise TxfsError("invalid", f"`{action}` needs the transaction's `id`", hint=hint)
    if action == "commit":
        return await ws.commit(id, reason=reason, dry_run=dry_run)
    if action == "status" or dry_run:
        return await ws.staged(id)
    await ws.rollback(id)
    return f"Rolled back transaction {id}. No file was changed."


@tool("teamwork", "Reserve paths", "adds")
async def lock_paths(
    ws: "Workspace",
    paths: list[str] | None = None,
    reason: str = "",
    ttl_seconds: float = DEFAULT_RESERVATION_SECONDS,
    release: bool = False,
    dry_run: bool = False,
) -> str:
    """Reserve files or directories for longer work: others' writes there fail until you release them or they
    expire. Single writes need no reservation."""
    if release:
        reservations = await ws.unlock_paths(paths or (), dry_run=dry_run)
    else:
        reservations = await ws.lock_paths(
            paths or (), reason=reason, ttl_seconds=ttl_seconds, dry_run=dry_run
        )
    verb = "released" if release else "reserved"
    title = f"Dry run; would be {verb}:" if dry_run else f"{verb.capitalize()}:"
    lines = [f"  {format_reservation(ws.show, each)}" for each in reservations]
    return "\n".join([title, *lines]) if reservations else "You have no reservation there."


@tool("teamwork", "Show status", takes_session=True)
async def status(ws: "Workspace", response_format: ResponseFormat = "markdown") -> str:
    """The roots, what is protected, your and other sessions, reservations, transactions, store health."""
    full_status = await ws.status()
    list_fields = ("sessions", "reservations", "transactions", "problems")

    def render(count: int) -> str:
        page = dataclasses.replace(
            full_status, **{name: getattr(full_status, name)[:count] for name in list_fields}
        )
        if response_format == "json":
            return dump_json(serialize_status(ws.show, page) | {"truncated": page != full_status})
        lines = list(format_status(ws.show, page))
        if page != full_status:
            lines.append(f"[Each list is truncated at {count}. `txfs status` prints all.]")
        return "\n".join(lines)

    return render_within_limit(max(len(getattr(full_status, name)) for name in list_fields), render)
