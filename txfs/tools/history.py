"""The `history` toolset: query and revert changes, and create checkpoints."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from txfs.core.errors import TxfsError
from txfs.core.model import Outcome
from txfs.tools.definition import (
    MAX_REPLY_CHARS,
    ResponseFormat,
    RevisionArgument,
    dump_json,
    render_within_limit,
    tool,
)
from txfs.tools.deleted import (
    check_deleted_filters,
    format_deleted_path,
    format_undo_command,
    serialize_deleted,
)
from txfs.tools.formatters import UNCERTAIN_MARK, format_backup_groups, format_change, format_entry
from txfs.tools.serializers import (
    JsonObject,
    serialize_backup_groups,
    serialize_blame,
    serialize_entry,
    serialize_history,
)
from txfs.tools.status_report import format_checkpoint

if TYPE_CHECKING:
    from txfs.history.deleted import DeletedPage
    from txfs.workspace import Workspace

_MAX_CHANGES = 1000
_MAX_FILES_LISTED = 100
_MIN_DIFF_CHARS = 200
_MAX_BLAME_LINE_CHARS = 2000


@tool("history", "Undo", "changes")
async def undo(
    ws: "Workspace",
    change: Annotated[int | None, "This change, whoever made it"] = None,
    steps: int = 1,
    all: Annotated[bool, "All of your changes, or of_session's"] = False,
    of_session: str | None = None,
    path: Annotated[str | None, "Only this file or directory"] = None,
    force: Annotated[bool, "On conflict, save the current content and restore the old"] = False,
    include_uncertain: bool = False,
    dry_run: bool = False,
    reason: str = "",
    request_id: str | None = None,
) -> Outcome:
    """Revert your latest change; call again for the one before. Others' later edits are kept; a real
    overlap is a conflict and changes nothing."""
    return await ws.undo(
        change,
        steps=steps,
        all=all,
        of_session=of_session,
        path=path,
        force=force,
        include_uncertain=include_uncertain,
        dry_run=dry_run,
        reason=reason,
        request_id=request_id,
    )


@tool("history", "Redo", "changes")
async def redo(
    ws: "Workspace", steps: int = 1, force: bool = False, dry_run: bool = False, reason: str = ""
) -> Outcome:
    """Revert your latest undo."""
    return await ws.redo(steps=steps, force=force, dry_run=dry_run, reason=reason)


@tool("history", "List changes")
async def history(
    ws: "Workspace",
    path: Annotated[str | None, "File (followed through moves), directory or glob"] = None,
    of_session: str | None = None,
    kind: Annotated[str | None, "write, edit, move, delete, undo, external..."] = None,
    since: RevisionArgument | None = None,
    until: str | None = None,
    text: Annotated[str | None, "Text in added or removed lines"] = None,
    deleted: Annotated[bool, "List restorable deleted files"] = False,
    limit: int = 20,
    before: Annotated[int | None, "Change id, for the next page"] = None,
    response_format: ResponseFormat = "markdown",
) -> str:
    """What changed, when, by whom and why, newest first."""
    limit = min(limit, _MAX_CHANGES)
    if deleted:
        check_deleted_filters(kind, text)
        deleted_page = await ws.list_deleted(
            path, of_session=of_session, since=since, until=until, limit=limit, before=before
        )
        return _render_deleted(ws, deleted_page, response_format)
    page = await ws.history(
        path,
        of_session=of_session,
        kind=kind,
        since=since,
        until=until,
        text=text,
        limit=limit,
        before=before,
        files_per_change=_MAX_FILES_LISTED if response_format == "json" else 10,
    )

    def render(count: int) -> str:
        changes = page.changes[:count]
        next_before = page.before if count == len(page.changes) else changes[-1].id if changes else before
        if response_format == "json":
            return dump_json(serialize_history(ws.show, changes, next_before))
        lines = [format_change(ws.show, change) for change in changes]
        if next_before:
            cause = "The search timed out" if page.timed_out else "There are older changes"
            lines.append(f"[{cause}. Continue with before: {next_before}.]")
        return "\n".join(lines) or "No changes found."

    return render_within_limit(len(page.changes), render)


def _render_deleted(ws: "Workspace", page: "DeletedPage", response_format: ResponseFormat) -> str:
    format_command = partial(format_undo_command, directory=ws.roots[0])

    def render(count: int) -> str:
        rows, rest = page.paths[:count], page.paths[count:]
        before = rows[-1].change.id if rest and rows else page.before
        omitted_count = sum(row.change.id == before for row in rest)
        if response_format == "json":
            record = serialize_deleted(ws.show, format_command, rows, before)
            return dump_json(record | {"files_left_out": omitted_count})
        lines = ["  ".join([*format_deleted_path(ws.show, row), format_command(row)]) for row in rows]
        if omitted_count:
            lines.append(f"[Change {before} deleted {omitted_count:,} more. Pass a path.]")
        if before:
            lines.append(f"[There may be older deletions. Continue with before: {before}.]")
        return "\n".join(lines) or "No deleted files that can be restored."

    return render_within_limit(len(page.paths), render)


@tool("history", "Show a diff")
async def diff(
    ws: "Workspace",
    change: int | None = None,
    start: RevisionArgument | None = None,
    end: Annotated[str | None, "A revision; by default, the files now"] = None,
    path: str | None = None,
    of_session: str | None = None,
    offset: int = 0,
    max_chars: int = MAX_REPLY_CHARS,
    response_format: ResponseFormat = "markdown",
) -> str:
    """A unified diff of one change (by default the latest), of a session's work, or between two revisions."""
    if offset < 0 or max_chars < 1:
        raise TxfsError("invalid", "Invalid page", hint="`offset` must be at least 0, and `max_chars` 1.")
    result = await ws.diff(
        change, start=start, end=end, path=path, of_session=of_session, max_chars=offset + max_chars
    )
    patch, entries = result.patch[offset:], result.entries[:_MAX_FILES_LISTED]

    def render(count: int) -> str:
        is_complete = count == len(patch) and result.complete
        text = patch if is_complete else patch[: patch.rfind("\n", 0, count) + 1 or count]
        if response_format == "json":
            record: JsonObject = {
                "diff": text,
                "truncated": not is_complete,
                "next_offset": None if is_complete else offset + len(text),
            }
            if result.backups:
                record["backups"] = serialize_backup_groups(ws.show, result.backups)
            files = [serialize_entry(ws.show, entry) for entry in entries]
            return dump_json(record | {"files": files, "files_left_out": len(result.entries) - len(files)})
        if not is_complete:
            hint = f"Continue with offset {offset + len(text)}, pass a path, or raise max_chars."
            return f"{text}[Truncated. {hint}]"
        directories = [format_entry(ws.show, entry) for entry in entries if entry.is_directory]
        if lines := format_backup_groups(ws.show, result.backups):
            return "\n".join([f"{text}Not in this diff (pass an ignored path to see its diff):", *lines])
        return text or "\n".join(["No differences in any file's content.", *directories])

    return render_within_limit(len(patch), render, max(max_chars, _MIN_DIFF_CHARS))


@tool("history", "Blame a file")
async def blame(
    ws: "Workspace",
    path: str,
    line_start: int = 1,
    line_end: int | None = None,
    encoding: str | None = None,
    response_format: ResponseFormat = "markdown",
) -> str:
    """Which change and session wrote each line. Lines older than the history have none."""
    lines = await ws.blame(path, line_start=line_start, line_end=line_end, encoding=encoding)
    for index, line in enumerate(lines):
        if len(line.text) > _MAX_BLAME_LINE_CHARS:
            lines[index] = line._replace(text=line.text[:_MAX_BLAME_LINE_CHARS] + "...")

    def render(count: int) -> str:
        next_line = lines[count].line if count < len(lines) else None
        if response_format == "json":
            return dump_json(serialize_blame(lines[:count]) | {"next_line": next_line})
        rows = []
        for line in lines[:count]:
            change = f"change {line.change} " if line.change else ""
            mark = f" {UNCERTAIN_MARK}" if line.uncertain else ""
            rows.append(f"{change}{line.session or '-'}{mark} | {line.line}: {line.text}")
        if next_line:
            rows.append(f"[Truncated. Continue with line_start {next_line}.]")
        return "\n".join(rows) or "It has no such lines."

    return render_within_limit(len(lines), render)


@tool("history", "Create a checkpoint", "adds")
async def checkpoint(
    ws: "Workspace", name: str | None = None, path: str | None = None, dry_run: bool = False
) -> str:
    """Record the whole tree as it is now, whoever wrote it. Do so before shell commands or risky work."""
    if dry_run:
        return "Dry run; no checkpoint was created. A checkpoint changes no file."
    return "\n".join(format_checkpoint(ws.show, await ws.checkpoint(name, path=path)))


@tool("history", "Restore a revision", "changes")
async def restore(
    ws: "Workspace",
    to: RevisionArgument,
    path: str | None = None,
    confirm: bool = False,
    force: Annotated[bool, "Revert other sessions' later changes too"] = False,
    dry_run: bool = False,
    reason: str = "",
) -> Outcome:
    """Restore a file, directory or the tree to a revision, as one undoable change. Needs confirm."""
    return await ws.restore(to, path=path, confirm=confirm, force=force, dry_run=dry_run, reason=reason)
