"""State that all commands share: common options, settings, the working directory and the workspace."""

import os
from collections.abc import AsyncIterator, Coroutine
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

from txfs.cli import output
from txfs.core import config, errors, progress
from txfs.core.model import Identity
from txfs.core.options import DEFAULT_STORE

if TYPE_CHECKING:
    from txfs.workspace import Workspace

T = TypeVar("T")

CLI_SESSION = "cli"
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not prompt for confirmation.")


class TxfsCommand(click.Command):
    """A command that accepts the shared options, and whose callback may be a coroutine function."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += make_shared_options()

    def invoke(self, ctx: click.Context) -> Any:
        """Run the callback to completion."""
        result = super().invoke(ctx)
        return run_coroutine(result) if isinstance(result, Coroutine) else result


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on a new event loop. asyncio is imported late, so that `--help` stays fast."""
    import asyncio

    return asyncio.run(coroutine)


def make_shared_options() -> list[click.Parameter]:
    """Create the options that are accepted both before and after the command name."""

    def store_value(context: click.Context, option: click.Parameter, value: object) -> None:
        if value:
            context.meta[f"txfs.{option.name}"] = value

    def make_option(*names: str, **kwargs: Any) -> click.Option:
        return click.Option(names, expose_value=False, callback=store_value, **kwargs)

    directory = click.Path(file_okay=False)
    return [
        make_option(
            "-C", "folders", type=directory, multiple=True, metavar="DIR", help="Act as if run in DIR."
        ),
        make_option("--store", type=directory, help=f"The directory of the history store [{DEFAULT_STORE}]."),
        make_option("--session", metavar="NAME", help="The session that changes are attributed to."),
        make_option("--config", type=click.Path(), metavar="FILE", help="Settings in TOML, YAML or JSON."),
    ]


def get_shared_option(name: str) -> Any:
    """Return the value of a shared option, or None if it was not passed."""
    return click.get_current_context().meta.get(f"txfs.{name}")


def get_shared_flags() -> dict[str, Any]:
    """Return the shared options that were passed and that override settings."""
    return {name: value for name in ("store", "session", "config") if (value := get_shared_option(name))}


def get_settings() -> config.Settings:
    """Load the settings once. Flags override the environment, which overrides the config file."""
    meta = click.get_current_context().meta
    if "txfs.settings" not in meta:
        meta["txfs.settings"] = config.load_settings(get_shared_flags())
    settings: config.Settings = meta["txfs.settings"]
    return settings


def get_working_directories() -> list[str]:
    """Return the absolute paths passed with `-C`, or else the current directory."""
    paths = map(os.path.expanduser, get_shared_option("folders") or ["."])
    return [os.path.abspath(p if os.path.isabs(p) else os.path.join(_get_cwd(), p)) for p in paths]


def _get_cwd() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # The shell still knows the name of a directory that was deleted.
        if os.path.isabs(path := os.environ.get("PWD", "")):
            return path
        raise errors.make_directory_not_found_error(".") from None


def make_absolute(path_argument: str) -> str:
    """Resolve `path_argument` against the working directory, where a tool would use the root."""
    return os.path.join(get_working_directories()[0], path_argument)


def require_directory(path: str) -> str:
    """Return `path`, or raise TxfsError if it is not a directory."""
    if not os.path.exists(path):
        raise errors.make_directory_not_found_error(path)
    if not os.path.isdir(path):
        raise errors.make_not_directory_error(path)
    return path


@asynccontextmanager
async def open_workspace(
    *, needs_roots: bool = True, allow_missing: bool = False
) -> AsyncIterator["Workspace"]:
    """Open the workspace of the working directory, with auditing and a progress bar.

    A missing directory is an error, unless history has recorded its deletion or `allow_missing` is set.
    """
    from txfs.workspace import Workspace

    settings, command_name = get_settings(), click.get_current_context().info_name
    identity = Identity(name=settings.session or CLI_SESSION, client=CLI_SESSION, is_owner=True)
    with progress.reporting_to(output.progress_bar.update), ExitStack() as cleanup:
        cleanup.callback(output.progress_bar.clear)
        directories = get_working_directories()
        async with Workspace(directories, store=settings.store, options=settings.options) as base:
            workspace = await base.in_known_roots() if needs_roots else base
            with suppress(errors.TxfsError) if allow_missing else nullcontext():
                workspace = await workspace.in_deleted_roots()
            workspace = workspace.as_session(identity)
            async with workspace.audit_call(f"txfs {command_name}", only_writes=True) as audited:
                yield audited
