"""Offer the first scan at installation, so that it does not delay the agent's first command."""

import shlex

import click

from txfs.cli import context, output
from txfs.cli.install.command_line import ServeArguments
from txfs.core import progress
from txfs.fs.sandbox.access import contains_home
from txfs.tools.formatters import escape_controls
from txfs.tools.status_report import format_protection

_RULE_FLAGS = frozenset({"--deny", "--allowed-extensions"})


async def offer_first_scan(arguments: ServeArguments) -> None:
    """Scan each directory that has had no scan if the user agrees, or else print the command that does."""
    from txfs.workspace import Workspace

    settings, directories = context.get_settings(), arguments.directories
    # Without directories, the rules of the new server apply to a root only once it has served that root.
    if not directories and not _RULE_FLAGS & arguments.options.keys():
        directories = [cwd for cwd in context.get_working_directories()[:1] if not contains_home(cwd)]
    if not directories:
        output.print_lines(["To save a project's files in advance, run `txfs checkpoint` in it."])
    for directory in directories:
        async with Workspace(directory, store=settings.store, options=settings.options) as base:
            workspace = (await base.in_known_roots()).as_owner()
            status = await workspace.status()
            if not (status.unscanned_roots or status.partly_scanned_roots):
                continue
            question = f"Save the files in {escape_controls(workspace.roots[0])} now?"
            if not (output.is_interactive() and click.confirm(question, default=True)):
                command = shlex.join(["txfs", "checkpoint", "-C", directory, *_list_shared_flags()])
                output.print_lines([f"To run the first scan now: {command}"])
                continue
            try:
                with progress.reporting_to(output.progress_bar.update):
                    await workspace.record()
            finally:
                output.progress_bar.clear()
            output.print_lines(format_protection(workspace.show, await workspace.status()))


def _list_shared_flags() -> list[str]:
    return [f"--{name}={value}" for name, value in context.get_shared_flags().items()]
