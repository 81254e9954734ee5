"""Commands for client integration: `install`, `uninstall` and `hook`."""

import asyncio
import os
import shlex
from dataclasses import replace

import click

from txfs.cli import context, output
from txfs.cli.commands.serve import serve
from txfs.cli.context import TxfsCommand, get_settings, get_shared_option, require_directory
from txfs.cli.hooks import channel
from txfs.cli.hooks.main import DEFAULT_IDLE_SECONDS, main
from txfs.cli.install import config_files, probe
from txfs.cli.install.clients import CLIENTS, HOOKS
from txfs.cli.install.command_line import ServeArguments
from txfs.cli.install.config_files import ConfigEdit
from txfs.cli.install.first_scan import offer_first_scan
from txfs.cli.install.setup import ClientSetup
from txfs.core.errors import TxfsError
from txfs.core.options import DEFAULT_STORE
from txfs.fs.sandbox.access import contains_home

_GENERIC_CLIENT = "claude-desktop"
"""The client whose configuration format `--print` uses for an unknown client."""
_SERVE_OPTIONS = [option for option in serve.params if isinstance(option, click.Option)]
_SERVE_FLAGS = {flag for option in _SERVE_OPTIONS for flag in (*option.opts, *option.secondary_opts)}
_VALUE_FLAGS = {flag for option in _SERVE_OPTIONS if not option.is_flag for flag in option.opts}

_project_option = click.option("--project", is_flag=True, help="Edit the project's config, not the user's.")


def _complete_client_name(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    return [name for name in CLIENTS if name.startswith(prefix)]


@click.command(cls=TxfsCommand, context_settings={"ignore_unknown_options": True})
@click.argument("client", required=False, shell_complete=_complete_client_name)
@click.argument("words", metavar="[DIR]...", type=click.Path(), nargs=-1)
@click.option("--hooks", is_flag=True, help="Also record the agent's built-in edit and shell tools.")
@click.option("--print", "only_print", is_flag=True, help="Print the configuration without writing it.")
@_project_option
def install(client: str | None, words: tuple[str, ...], hooks: bool, only_print: bool, project: bool) -> None:
    """Configure a client to use txfs.

    CLIENT is claude (Claude Code), claude-desktop, codex, copilot (Copilot CLI), cursor, gemini, opencode,
    vscode or antigravity; --print accepts any name. DIR defaults to the project that the client has open,
    or to the current directory if the client does not identify one. Other options go to `txfs serve`.

    \b
    Examples:
      txfs install claude --hooks
      txfs install claude-desktop ~/notes --read-only
      txfs install other ~/project --print
    """
    is_generic = only_print and client not in CLIENTS and not hooks
    if is_generic and client and _is_serve_argument(client):
        words = (client, *words)
    setup = ClientSetup(_GENERIC_CLIENT, None) if is_generic else _get_setup(client, project, hooks)
    arguments = _parse_serve_arguments(words)
    if only_print:
        edits = setup.plan_install(_finalize_arguments(arguments, setup), {}, with_hooks=hooks)
        _print_edits(edits, with_paths=not is_generic)
        return
    arguments = _finalize_arguments(arguments.merge_over(setup.get_installed_arguments(_VALUE_FLAGS)), setup)
    command, environment = arguments.build_server_command(), setup.get_environment()
    edits = setup.plan_install(arguments, environment, with_hooks=hooks or setup.has_hooks())
    effective_edits = config_files.filter_effective_edits(edits)
    tool_count = asyncio.run(probe.count_tools(command, environment, has_roots=bool(arguments.directories)))
    _apply_edits(effective_edits, setup)
    for edit in edits:
        verb = "Installed" if edit in effective_edits else "Already installed:"
        output.print_lines([f"{verb} the {edit.component} in {edit.path}"])
    roots = ", ".join(arguments.directories) or f"the project that {setup.client.title} has open"
    summary = f"The server starts and lists {tool_count} tools: {shlex.join(command)}"
    output.print_lines([summary, f"Directories: {roots}"])
    if effective_edits:
        output.print_lines([setup.client.next_step])
    if hooks:
        asyncio.run(offer_first_scan(arguments))


@click.command(cls=TxfsCommand)
@click.argument("client", shell_complete=_complete_client_name)
@click.option("--hooks", is_flag=True, help="Remove only the hooks.")
@_project_option
def uninstall(client: str, hooks: bool, project: bool) -> None:
    """Remove txfs from a client's configuration. The history is kept.

    \b
    Example:
      txfs uninstall cursor --project
    """
    setup = _get_setup(client, project, hooks)
    edits = setup.plan_uninstall(only_hooks=hooks)
    effective_edits = config_files.filter_effective_edits(edits)
    _apply_edits(effective_edits, setup)
    if any(edit.component == "hooks" for edit in effective_edits):
        channel.stop_listeners(get_settings().store)
    output.print_lines(
        f"Removed the {edit.component} from {edit.path}"
        if edit in effective_edits
        else f"No txfs {edit.component} in {edit.path}"
        for edit in edits
    )


@click.command(cls=TxfsCommand, context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="CLIENT [DIR]...", nargs=-1)
@click.option(
    "--idle", metavar="SECONDS", help=f"The listener's idle timeout; 0 starts none [{DEFAULT_IDLE_SECONDS}]."
)
def hook(words: tuple[str, ...], idle: str | None) -> None:
    """Record a hook event from standard input. Clients run this command.

    CLIENT is claude, codex, copilot, cursor, gemini or opencode. With DIR, only changes in those directories
    are recorded. The exit status is always 0; `txfs status` reports failures.

    \b
    Example:
      txfs install claude --hooks
    """
    options = {"store": get_shared_option("store"), "config": get_shared_option("config"), "idle": idle}
    main([*words, *(f"--{name}={value}" for name, value in options.items() if value)])


def _is_serve_argument(argument: str) -> bool:
    return argument.startswith("-") or os.sep in argument or os.path.isdir(context.make_absolute(argument))


def _get_setup(client: str | None, project: bool, hooks: bool) -> ClientSetup:
    if hooks and client not in HOOKS:
        raise click.UsageError(f"--hooks works with {', '.join(HOOKS)}.")
    if client not in CLIENTS:
        raise click.UsageError(f"CLIENT is one of {', '.join(CLIENTS)}. For any other, use install --print.")
    setup = ClientSetup(client, require_directory(context.get_working_directories()[0]) if project else None)
    if project and not setup.client.location.project_path:
        raise click.UsageError(f"{setup.client.title} has no per-project configuration. Omit --project.")
    return setup


def _parse_serve_arguments(argv: tuple[str, ...]) -> ServeArguments:
    """Parse `argv`, and add the current store and config file: clients forward few environment variables."""
    arguments, settings = ServeArguments.parse(argv, _VALUE_FLAGS), get_settings()
    if unknown := arguments.options.keys() - _SERVE_FLAGS:
        known = [*_SERVE_FLAGS, "--hooks", "--print", "--project"]
        raise click.NoSuchOption(min(unknown), possibilities=known)
    store = _expand_path(settings.store)
    shared = {"--store": store, "--config": settings.config, "--session": get_shared_option("session")}
    defaults = {
        "--store": None if get_shared_option("store") else _expand_path(DEFAULT_STORE),
        "--config": os.path.join(store, "config.toml"),
    }
    overrides = {
        flag: [flag, value] for flag, value in shared.items() if value and value != defaults.get(flag)
    }
    directories = [require_directory(_expand_path(path)) for path in arguments.directories]
    return ServeArguments(directories, arguments.options | overrides)


def _finalize_arguments(arguments: ServeArguments, setup: ClientSetup) -> ServeArguments:
    """Default to the working directory if nothing else provides roots, and validate the result."""
    has_roots = arguments.directories or "--workspace-root" in arguments.options or get_settings().roots
    if not has_roots and (setup.project or not setup.client.identifies_project):
        cwd = context.get_working_directories()[0]
        if contains_home(cwd):
            cause = "No DIR was passed, and the current directory contains the home directory"
            hint = "Pass the directories that the agent may access: txfs install CLIENT DIR."
            raise TxfsError("invalid", cause, cwd, hint)
        arguments = replace(arguments, directories=[require_directory(cwd)])
    arguments.validate()
    return arguments


def _expand_path(path: str) -> str:
    return os.path.abspath(context.make_absolute(os.path.expanduser(path)))


def _print_edits(edits: list[ConfigEdit], *, with_paths: bool) -> None:
    files: dict[str, bytes] = {}
    for edit in edits:
        files[edit.path] = edit.apply_to(files.get(edit.path))
    for path, content in files.items():
        if with_paths:
            output.print_message(f"For {path}:")
        output.print_text(content.decode())


def _apply_edits(edits: list[ConfigEdit], setup: ClientSetup) -> None:
    if not edits:
        return
    previous_umask = os.umask(0o077)  # Clients later write secrets to their per-user files.
    try:
        if setup.project:
            os.umask(previous_umask)
        asyncio.run(config_files.apply_edits(edits, _expand_path(get_settings().store)))
    finally:
        os.umask(previous_umask)
