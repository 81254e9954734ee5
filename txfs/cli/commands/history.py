"""Commands that query the history: `history`, `show`, `diff` and `blame`."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import click

from txfs.cli import context, output
from txfs.cli.context import TxfsCommand, json_option, make_absolute, open_workspace
from txfs.core.model import Change
from txfs.tools import deleted, formatters, serializers

_ACTION_STYLES = {"created": "green", "deleted": "red", "modified": "yellow", "moved": "blue"}
_MAX_FILES_PER_CHANGE = 10

_of_session_option = click.option("--of-session", metavar="NAME", help="Only changes made by this session.")


def format_change_title(change: Change) -> output.StyledLine:
    """Format the id, time, session and kind of `change` as one line."""
    return [
        (f"change {change.id}", "dim" if change.undone else "bold yellow"),
        (f"  {formatters.format_time(change.time)}  ", "dim"),
        (change.session, output.get_session_style(change.session)),
        (f"  {change.kind}  ", "bold"),
        (formatters.format_change_notes(change), ""),
    ]


def _format_change(format_path: serializers.PathFormatter, change: Change) -> Iterator[output.StyledLine]:
    yield format_change_title(change)
    for entry in change.entries:
        action, _, description = formatters.format_entry(format_path, entry).partition(" ")
        yield [(f"  {action} ", _ACTION_STYLES.get(action, "dim")), (description, "")]
    if change.entries_left_out:
        yield [(f"  and {change.entries_left_out:,} more: txfs show {change.id}", "dim")]
    for group in change.backups:
        action, _, description = formatters.format_backup_group(format_path, group).partition(" ")
        yield [(f"  {action} ", _ACTION_STYLES[action]), (description, "" if group.omission else "dim")]
    yield from (f"  {note}" for note in change.notes)


def _is_change_id(argument: str) -> bool:
    return argument.isascii() and argument.isdigit()


@click.command(cls=TxfsCommand)
@click.argument("path", type=click.Path(), required=False)
@_of_session_option
@click.option("--kind", help="Only changes of this kind: write, edit, move, delete, undo, external...")
@click.option("--since", metavar="REVISION", help="Only changes after this revision.")
@click.option("--until", metavar="REVISION", help="Only changes up to this revision.")
@click.option("--text", help="Only changes whose added or removed lines contain this text.")
@click.option("--deleted", "only_deleted", is_flag=True, help="List the deleted files that can be restored.")
@click.option("-n", "--limit", type=click.IntRange(0), help="Maximum count; 0 for all [20 on a terminal].")
@click.option("--before", type=int, metavar="CHANGE", help="Only changes older than this one.")
@json_option
async def history(
    path: str | None, limit: int | None, only_deleted: bool, as_json: bool, **filters: Any
) -> None:
    """List what changed, when and by whom, newest first.

    PATH is a file (followed through moves), a directory or a glob. A REVISION is a change id, a checkpoint
    name or a time.

    \b
    Examples:
      txfs history src/app.py
      txfs history --since '10m ago' --of-session codex-17
      txfs history '*.py' --text parse_args
      txfs history --deleted
    """
    is_truncated = output.is_terminal() and not as_json
    if limit is None and is_truncated:
        limit = 20
    max_files = _MAX_FILES_PER_CHANGE if is_truncated else None
    # A glob without a slash matches at any depth, as in the tool.
    if path is not None and ("*" not in path or "/" in path):
        path = make_absolute(path)
    if only_deleted:
        deleted.check_deleted_filters(filters.pop("kind"), filters.pop("text"))
        await _list_deleted(path, as_json, limit=limit or None, **filters)
        return
    async with open_workspace() as workspace:
        page = await workspace.history(path, limit=limit or None, files_per_change=max_files, **filters)
        if as_json:
            output.print_json(serializers.serialize_history(workspace.show, page.changes, page.before))
            return
        output.print_lines(line for change in page.changes for line in _format_change(workspace.show, change))
        if page.before:
            output.print_message(f"There may be older changes: add --before {page.before}, or --limit 0.")
        elif not page.changes:
            output.print_message(f"No changes found in {', '.join(workspace.roots)}.")


async def _list_deleted(path: str | None, as_json: bool, **filters: Any) -> None:
    # The printed commands must reach the same tree and store as this one.
    options = [word for directory in context.get_shared_option("folders") or () for word in ("-C", directory)]
    options += (word for name, value in context.get_shared_flags().items() for word in (f"--{name}", value))
    directory = os.path.realpath(context.get_working_directories()[0])
    format_command = partial(deleted.format_undo_command, directory=directory, options=options)
    async with open_workspace() as workspace:
        page = await workspace.list_deleted(path, **filters)
        if as_json:
            output.print_json(
                deleted.serialize_deleted(workspace.show, format_command, page.paths, page.before)
            )
            return
        lines: list[output.StyledLine] = []
        for row in page.paths:
            name, origin = deleted.format_deleted_path(workspace.show, row)
            lines += [[(name, "bold"), (f"  {origin}", "dim")], f"  {format_command(row)}"]
        output.print_lines(lines)
        if page.before:
            output.print_message(f"There may be older deletions: add --before {page.before}, or --limit 0.")
        elif not page.paths:
            output.print_message(f"No deleted files that can be restored in {', '.join(workspace.roots)}.")


@click.command(cls=TxfsCommand)
@click.argument("change_or_file", metavar="[CHANGE | FILE]", required=False)
@click.option("--at", metavar="REVISION", help="Print the content of FILE at this revision.")
@click.option("--path", type=click.Path(), help="Only the part of the change under this path.")
@json_option
async def show(change_or_file: str | None, at: str | None, path: str | None, as_json: bool) -> None:
    """Show a change with its diff, or a file at a revision.

    \b
    Examples:
      txfs show                       the latest change
      txfs show 42
      txfs show src/app.py --at yesterday > old.py
    """
    if change_or_file is None and at is not None:
        raise click.UsageError("--at requires a FILE.")
    if change_or_file is None or (_is_change_id(change_or_file) and at is None):
        await _show_change(
            int(change_or_file) if change_or_file else None, path and make_absolute(path), as_json
        )
    else:
        await _show_file(make_absolute(change_or_file), at, as_json)


async def _show_change(change_id: int | None, path: str | None, as_json: bool) -> None:
    async with open_workspace() as workspace:
        if change_id is None:
            latest = (await workspace.history(path, limit=1, files_per_change=1)).changes
            change_id = latest[0].id if latest else 0
        change = await workspace.change(change_id, path=path)
        patch = (await workspace.diff(change.id, path=path, exact=False)).patch
        if as_json:
            output.print_json(serializers.serialize_change(workspace.show, change) | {"diff": patch})
            return
        output.print_lines(_format_change(workspace.show, change))
        if patch:
            output.print_diff("\n" + patch)


async def _show_file(path: str, at: str | None, as_json: bool) -> None:
    async with open_workspace() as workspace:
        if not as_json and not output.is_terminal():
            output.print_raw(await workspace.read_bytes(path, at=at))
            return
        file = await workspace.read_file(path, at=at)
        if as_json:
            output.print_json(serializers.serialize_file_text(workspace.show, file))
        elif file.encoding is None:
            output.print_message("The file is binary. Redirect the output to a file.")
        else:
            output.print_text(file.content)


@click.command(cls=TxfsCommand)
@click.argument("points", metavar="[CHANGE | START [END]]", nargs=-1)
@click.option("--change", type=int, help="The id of the change to diff.")
@click.option("--start", metavar="REVISION", help="Diff from this revision, to --end or the working tree.")
@click.option("--end", metavar="REVISION", help="Diff up to this revision.")
@click.option("--path", type=click.Path(), help="Only this file, directory or glob.")
@_of_session_option
@json_option
async def diff(points: tuple[str, ...], path: str | None, as_json: bool, **query: Any) -> None:
    """Print a change, a session's changes or a revision range as a patch.

    The default is the latest change. Redirected to a pipe or a file, the patch is valid for `git apply`.

    \b
    Examples:
      txfs diff 42
      txfs diff '1h ago'
      txfs diff before-refactor 57 --path src
      txfs diff --of-session codex-17 > work.patch
    """
    if len(points) > 2 or (points and (query["change"] is not None or query["start"] or query["end"])):
        raise click.UsageError("Pass one change, or a start revision and an optional end revision.")
    if len(points) == 1 and _is_change_id(points[0]):
        query["change"] = int(points[0])
    elif points:
        query.update(start=points[0], end=points[1] if len(points) == 2 else None)
    exact = as_json or not output.is_terminal()
    async with open_workspace() as workspace:
        result = await workspace.diff(path=path and make_absolute(path), exact=exact, **query)
        if as_json:
            output.print_json(serializers.serialize_diff(workspace.show, result))
            return
        output.print_diff(result.patch)
        if lines := formatters.format_backup_groups(workspace.show, result.backups):
            title = "Not in this diff (pass an ignored path as --path to see its diff):"
            output.print_message("\n".join([title, *lines]))
        elif not result.patch:
            output.print_message("No differences in file content.")


@click.command(cls=TxfsCommand)
@click.argument("path", type=click.Path())
@click.option("--line-start", type=click.IntRange(1), default=1, help="The first line to show.")
@click.option("--line-end", type=click.IntRange(1), help="The last line to show.")
@click.option("--encoding", help="Decode the file with this encoding instead of detecting it.")
@json_option
async def blame(path: str, as_json: bool, **options: Any) -> None:
    """Show which change and session wrote each line. A "?" marks an uncertain author.

    \b
    Example:
      txfs blame src/app.py --line-start 40 --line-end 60
    """
    async with open_workspace() as workspace:
        lines = await workspace.blame(make_absolute(path), **options)
    if as_json:
        output.print_json(serializers.serialize_blame(lines) | {"next_line": None})
        return
    rows = [
        (str(line.change or "-"), (line.session or "") + "?" * line.uncertain, str(line.line), line.text)
        for line in lines
    ]
    widths = [max((len(row[column]) for row in rows), default=0) for column in range(3)]
    output.print_lines(
        [
            (f"{change_id:>{widths[0]}} ", "yellow"),
            (f"{session:<{widths[1]}} ", output.get_session_style(session.removesuffix("?"))),
            (f"{line_number:>{widths[2]}}  ", "dim"),
            (text, ""),
        ]
        for change_id, session, line_number, text in rows
    )
