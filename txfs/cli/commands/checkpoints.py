"""Commands that scan the tree and record external changes: `checkpoint`, `run` and `watch`."""

import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import click

from txfs.cli import context, output
from txfs.cli.context import TxfsCommand, json_option, make_absolute, open_workspace
from txfs.core.errors import TxfsError
from txfs.text.command_paths import list_command_paths
from txfs.tools import formatters, serializers, status_report

_MAX_LISTED_FILES = 10
_EXIT_NOT_FOUND, _EXIT_NOT_EXECUTABLE, _EXIT_SIGNAL_BASE = 127, 126, 128  # The POSIX shell convention.


@click.command(cls=TxfsCommand)
@click.argument("name", required=False)
@click.option("--path", type=click.Path(), help="Only this file or directory.")
@click.option("--list", "listing", is_flag=True, help="List the checkpoints.")
@click.option("--delete", is_flag=True, help="Delete checkpoint NAME, so that its content can be pruned.")
@json_option
async def checkpoint(name: str | None, path: str | None, listing: bool, delete: bool, as_json: bool) -> None:
    """Record the current state of the tree, including external edits.

    \b
    Examples:
      txfs checkpoint before-refactor
      txfs checkpoint --list
    """
    if (delete and not name) or (listing and (name or delete)):
        raise click.UsageError("--delete requires a NAME, and --list accepts none.")
    async with open_workspace() as workspace:
        format_path, format_time = workspace.show, formatters.format_time
        if listing:
            rows = await workspace.checkpoints()
            record = {"checkpoints": [serializers.serialize_checkpoint(format_path, row) for row in rows]}
            lines = [
                f"{row.name}  {format_time(row.time)}  {row.session}  {format_path(row.path)}" for row in rows
            ]
        elif delete and name:
            await workspace.delete_checkpoint(name)
            record, lines = {"deleted": [{"name": name}]}, [f"Deleted checkpoint {name}."]
        else:
            result = await workspace.checkpoint(name, path=path and make_absolute(path))
            record = status_report.serialize_scan_result(format_path, result)
            lines = list(status_report.format_checkpoint(format_path, result))
        if as_json:
            output.print_json(record)
        else:
            output.print_lines(lines or ["No checkpoints in this root."])


@click.command(cls=TxfsCommand, context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("-m", "--reason", help="A message to record in the history instead of the command line.")
def run(command: tuple[str, ...], reason: str | None) -> None:
    """Run a command, and record its effect on the tree as one undoable change.

    Exits with the status of COMMAND. No shell is involved: for pipes, use `sh -c`.

    \b
    Examples:
      txfs run -- rm -rf src
      txfs run -- sh -c 'sed -i s/old/new/ *.py'
    """
    sys.exit(context.run_coroutine(_run_and_record(command, reason or shlex.join(command))))


async def _run_and_record(command: tuple[str, ...], reason: str) -> int:
    import asyncio

    async with open_workspace() as opened:
        command_line, directory = shlex.join(command), context.get_working_directories()[0]
        workspace = opened.follow_paths(list_command_paths(command_line, directory))
        # The handlers stay installed during the scan that follows the command.
        with ExitStack() as signal_handlers:
            async with workspace.command(reason, command_line=command_line, cwd=directory) as result:
                assert result.coverage
                if limit := result.coverage.stopped_by:
                    hint = f"The command was not run. Use -C with a smaller directory, or raise `{limit}`."
                    raise TxfsError("too_large", "The tree is too large to record", workspace.roots[0], hint)
                output.progress_bar.clear()
                try:
                    child = subprocess.Popen(command, cwd=directory)
                except OSError as error:
                    output.print_message(f"Error: Could not run {command[0]} ({error.strerror}).")
                    return _EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else _EXIT_NOT_EXECUTABLE
                signal_handlers.enter_context(_forward_signals(child))
                status = await asyncio.to_thread(child.wait)
        lines: list[str] = []
        for outcome in result.outcomes:
            lines += formatters.format_summary(workspace.show, outcome, _MAX_LISTED_FILES)
        omissions = status_report.format_omissions(workspace.show, result.coverage)
        output.print_message("txfs: " + "\n".join([*(lines or ["No change was recorded."]), *omissions]))
        return status if status >= 0 else _EXIT_SIGNAL_BASE - status


@contextmanager
def _forward_signals(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Forward termination signals to `child`. Ignore SIGINT, which the terminal sends to both processes."""
    forwarded = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    previous = {
        number: signal.signal(number, lambda sent, _: child.send_signal(sent)) for number in forwarded
    }
    previous[signal.SIGINT] = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@click.command(cls=TxfsCommand)
@json_option
def watch(as_json: bool) -> None:
    """Record external edits as they happen, until Ctrl-C.

    \b
    Example:
      txfs watch -C ~/project
    """
    with suppress(KeyboardInterrupt):
        context.run_coroutine(_watch_until_cancelled(as_json))


async def _watch_until_cancelled(as_json: bool) -> None:
    import asyncio

    async def print_changes() -> None:
        async for result in workspace.watch():
            if result.coverage:
                coverage = "\n".join(status_report.format_coverage(workspace.show, result.coverage))
                output.print_message(f"Watching {', '.join(workspace.roots)}: {coverage}")
            for outcome in result.outcomes:
                if as_json:
                    output.print_json(serializers.serialize_outcome(workspace.show, outcome))
                else:
                    output.print_lines(formatters.format_summary(workspace.show, outcome, _MAX_LISTED_FILES))
            output.progress_bar.clear()

    async with open_workspace() as workspace:
        task = asyncio.create_task(print_changes())
        signal.signal(signal.SIGTERM, lambda *_: task.get_loop().call_soon_threadsafe(task.cancel))
        with suppress(asyncio.CancelledError):
            await task
