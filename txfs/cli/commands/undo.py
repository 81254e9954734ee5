"""Commands that revert changes: `undo`, `redo` and `restore`."""

import os
import shlex
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from txfs.cli import output
from txfs.cli.commands.history import format_change_title
from txfs.cli.context import TxfsCommand, json_option, make_absolute, open_workspace, yes_option
from txfs.core.backup import UnrestoredPath
from txfs.core.errors import EarlierTurnError
from txfs.core.model import Outcome
from txfs.tools import formatters, serializers

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_MAX_PREVIEWED_CHANGES = 10
_UNCERTAIN_OPTION = "--include-uncertain"

_steps_option = click.option("-n", "--steps", type=click.IntRange(1), default=1, help="How many to revert.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Print the diff without writing.")
_force_option = click.option("--force", is_flag=True, help="On conflict, store the content and overwrite it.")
_reason_option = click.option("-m", "--reason", default="", help="A message to record in the history.")


def _print_outcome(workspace: "Workspace", outcome: Outcome, as_json: bool) -> None:
    """Print `outcome`, and exit with status 1 if something was to be restored and nothing was."""
    if as_json:
        output.print_json(serializers.serialize_outcome(workspace.show, outcome))
    else:
        title, *details = formatters.format_summary(workspace.show, outcome, None, _UNCERTAIN_OPTION)
        output.print_lines([[(title, "bold")], *details])
        if outcome.diff:
            output.print_diff("\n" + outcome.diff)
    if outcome.dry_run:
        return
    _suggest_chdir()
    is_changed = outcome.backups or any(entry.action != "unchanged" for entry in outcome.entries)
    if outcome.unrestored and not is_changed:
        raise click.exceptions.Exit(1)


def _suggest_chdir() -> None:
    """A shell stays in a deleted directory even when another has taken its path."""
    try:
        os.getcwd()
    except FileNotFoundError:
        if os.path.isdir(path := os.environ.get("PWD", "")):
            output.print_message(
                f"Your shell is in the directory that was deleted. Run: cd {shlex.quote(path)}"
            )


async def _export_revision(
    revision: str, path: str | None, directory: str, dry_run: bool, as_json: bool
) -> None:
    async with open_workspace(allow_missing=True) as workspace:
        result = await workspace.export(revision, directory, path=path, dry_run=dry_run)
        if as_json:
            unrestored = [
                {"path": each.path and workspace.show(each.path), "reason": each.reason}
                for each in result.unrestored
            ]
            totals = {"files": result.files, "size": result.size, "dry_run": dry_run}
            output.print_json({"directory": result.directory, **totals, "unrestored": unrestored})
        else:
            total = f"{formatters.format_count(result.files, 'file')}, {formatters.format_size(result.size)}"
            title = f"{'Would write' if dry_run else 'Wrote'} {total}, to {result.directory}"
            output.print_lines(
                [[(title, "bold")], *formatters.format_unrestored(workspace.show, result.unrestored)]
            )
    _suggest_chdir()
    if result.unrestored and not (result.files or dry_run):
        raise click.exceptions.Exit(1)


async def _confirm_and_write(
    workspace: "Workspace", write: Callable[..., Awaitable[Outcome]], prompt: str
) -> Outcome:
    """Preview `write`, ask for confirmation, then apply exactly what was previewed."""
    preview = await write(dry_run=True)
    for change_id in preview.reverts[:_MAX_PREVIEWED_CHANGES]:
        output.print_lines([format_change_title(await workspace.change(change_id))])
    entries = (entry for entry in preview.entries if not entry.carried)
    output.print_lines(f"  {formatters.format_entry(workspace.show, entry)}" for entry in entries)
    output.print_lines(formatters.format_backups(workspace.show, preview.backups))
    output.print_diff(preview.diff)
    output.print_lines(formatters.format_unrestored(workspace.show, preview.unrestored, option=""))
    output.print_lines(preview.notes)
    click.confirm(prompt, abort=True)
    return await write(as_previewed=preview.preview)


def _ask_to_include(workspace: "Workspace", unrestored: list[UnrestoredPath]) -> list[int]:
    """Offer the uncertain entries among `unrestored`. Return their change ids if the user accepts."""
    kept = [each for each in unrestored if each.uncertain_change]
    output.print_lines(formatters.format_unrestored(workspace.show, kept, option=""))
    is_accepted = kept and click.confirm("That may be your own work, or another session's. Revert it too?")
    return formatters.list_uncertain_change_ids(kept) if is_accepted else []


async def _undo_interactively(
    workspace: "Workspace", write: Callable[..., Awaitable[Outcome]], *, has_session: bool
) -> Outcome:
    """Ask about uncertain entries, an earlier turn, and an undo that may select the wrong session."""
    question, included = "", list[int]()
    try:
        preview = await write(dry_run=True)
    except EarlierTurnError as error:
        included = _ask_to_include(workspace, error.kept)
        question = "" if included else "Undo that earlier prompt?"
    else:
        included = _ask_to_include(workspace, preview.unrestored)
    write = partial(write, confirm=True, **({"include_uncertain": included} if included else {}))
    if not (question or has_session):
        sessions = (await workspace.status()).sessions
        is_ambiguous = sum(session.active and not session.parent for session in sessions) > 1
        question = "Several sessions are active. Undo this?" if is_ambiguous else ""
    return await (_confirm_and_write(workspace, write, question) if question else write())


async def _undo_unattended(workspace: "Workspace", write: Callable[..., Awaitable[Outcome]]) -> Outcome:
    """Refuse an earlier turn, unless the last one is that of an agent which may be running this command."""
    try:
        return await write()
    except EarlierTurnError as error:
        if error.may_be_own_request:
            return await write(confirm=True)
        error.hint = "Nothing was changed. To undo it, add --yes; to preview that, add --dry-run."
        error.detail = "\n".join(formatters.format_unrestored(workspace.show, error.kept, _UNCERTAIN_OPTION))
        raise


@click.command(cls=TxfsCommand)
@click.argument("change", type=int, required=False)
@_steps_option
@click.option("--turn", is_flag=True, help="Revert an agent's entire last turn (requires hooks).")
@click.option("--of-session", metavar="NAME", help="Only changes made by this session.")
@click.option("--all", "everything", is_flag=True, help="Revert every change of that session.")
@click.option("--path", type=click.Path(), help="Only this file or directory.")
@click.option(_UNCERTAIN_OPTION, is_flag=True, help="Also revert the files whose author is uncertain.")
@_dry_run_option
@_force_option
@_reason_option
@yes_option
@json_option
async def undo(
    change: int | None, path: str | None, dry_run: bool, yes: bool, as_json: bool, **options: Any
) -> None:
    """Revert a change, and preserve later edits.

    CHANGE defaults to the latest unreverted change made by an agent or a txfs command. External edits are
    reverted only by id, and so are git's checkouts and merges. A turn or a session includes its subagents.

    \b
    Examples:
      txfs undo
      txfs undo 42 --path src/app.py --dry-run
      txfs undo --of-session codex-17 --all
    """
    options["all"] = options.pop("everything")
    if options["all"] and not options["of_session"]:
        raise click.UsageError("--all requires --of-session NAME.")
    may_prompt = output.is_interactive() and not (yes or dry_run or as_json or change)
    options["confirm"] = yes or dry_run
    async with open_workspace() as opened:
        workspace = await opened.with_followed_roots()
        write = partial(workspace.undo, change, path=path and make_absolute(path), anyones=True, **options)
        if may_prompt:
            outcome = await _undo_interactively(workspace, write, has_session=bool(options["of_session"]))
        else:
            outcome = await _undo_unattended(workspace, partial(write, dry_run=dry_run))
    _print_outcome(workspace, outcome, as_json)


@click.command(cls=TxfsCommand)
@_steps_option
@_dry_run_option
@_force_option
@_reason_option
@json_option
async def redo(as_json: bool, **options: Any) -> None:
    """Revert the latest undo.

    \b
    Example:
      txfs redo --steps 2
    """
    async with open_workspace() as opened:
        workspace = await opened.with_followed_roots()
        outcome = await workspace.redo(anyones=True, **options)
    _print_outcome(workspace, outcome, as_json)


@click.command(cls=TxfsCommand)
@click.argument("point", metavar="REVISION")
@click.argument("path", type=click.Path(), required=False)
@click.option(
    "--to",
    "directory",
    type=click.Path(),
    metavar="DIR",
    help="Write into this empty or new directory instead.",
)
@_dry_run_option
@click.option("--force", is_flag=True, help="Also revert later changes of other sessions.")
@_reason_option
@yes_option
@json_option
async def restore(
    point: str,
    path: str | None,
    directory: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Restore a file, a directory or the tree to a revision, as one undoable change.

    REVISION is a change id, a checkpoint name or a time.

    \b
    Examples:
      txfs restore before-refactor
      txfs restore '10m ago' src/app.py --yes
      txfs restore 41 --to ../project-41
    """
    may_prompt = output.is_interactive() and not (yes or dry_run or as_json)
    path = path and make_absolute(path)
    if directory is not None:
        if not directory or options["force"] or options["reason"]:
            raise click.UsageError("--to requires a DIR, and accepts neither --force nor --reason.")
        await _export_revision(point, path, make_absolute(os.path.expanduser(directory)), dry_run, as_json)
        return
    async with open_workspace() as workspace:
        write = partial(workspace.restore, point, path=path, confirm=yes or may_prompt, **options)
        if may_prompt:
            outcome = await _confirm_and_write(workspace, write, "Restore this?")
        else:
            outcome = await write(dry_run=dry_run)
    _print_outcome(workspace, outcome, as_json)
