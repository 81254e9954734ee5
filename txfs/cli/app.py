"""The `txfs` command group. A command's module is imported only when the command is used."""

import importlib
from typing import Any

import click

from txfs import __version__
from txfs.cli import output
from txfs.cli.context import make_shared_options
from txfs.core.errors import TxfsError

# In the order of `--help`. Each value names a module of `txfs.cli.commands`.
_MODULE_BY_COMMAND = {
    "serve": "serve",
    **dict.fromkeys(["install", "uninstall"], "install"),
    **dict.fromkeys(["undo", "redo"], "undo"),
    **dict.fromkeys(["history", "show", "diff", "blame"], "history"),
    **dict.fromkeys(["status", "lock", "unlock"], "status"),
    "ui": "serve",
    "checkpoint": "checkpoints",
    "restore": "undo",
    **dict.fromkeys(["run", "watch"], "checkpoints"),
    "hook": "install",
    "call": "call",
    "audit": "audit",
    **dict.fromkeys(["check", "gc", "forget", "relink"], "maintenance"),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_BY_COMMAND:
            return None
        module = importlib.import_module(f"txfs.cli.commands.{_MODULE_BY_COMMAND[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TxfsError as error:
            output.print_error(error)
            ctx.exit(1)


@click.group(
    cls=_LazyGroup, params=make_shared_options(), context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="txfs")
def app() -> None:
    """A filesystem server for AI agents. Every write is locked, versioned, atomic and undoable.

    Commands operate on the served root that contains the current directory.

    \b
    Examples:
      txfs serve ~/project    serve a directory to an MCP client
      txfs history            list what changed, when and by whom
      txfs undo               revert the last agent edit

    \b
    Shell completion (or zsh_source, fish_source):
      eval "$(_TXFS_COMPLETE=bash_source txfs)"
    """
