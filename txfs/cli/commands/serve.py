"""Commands that start a server: `serve` (MCP) and `ui` (the timeline page)."""

import logging
import os
import sys
from contextlib import suppress
from typing import Any

import click

from txfs.cli import context, output
from txfs.cli.context import TxfsCommand
from txfs.core import config, progress

_FILE = click.Path(dir_okay=False)
_UI_SESSION = "timeline"


@click.command(cls=TxfsCommand)
@click.argument("directories", metavar="[DIR]...", type=click.Path(), nargs=-1)
@click.option("--workspace-root", metavar="DIR", type=click.Path(), multiple=True, help="The same as DIR.")
@click.option("--tools", metavar="LIST", help="Comma-separated toolsets, `default` or `all`.")
@click.option("--read-only", is_flag=True, help="Disable the tools that write.")
@click.option("--no-confirm", is_flag=True, help="Allow overwrites and deletes without confirmation.")
@click.option("--deny", metavar="GLOB", multiple=True, help="Also deny these paths; `!GLOB` allows them.")
@click.option("--read-only-paths", metavar="GLOB", multiple=True, help="Also make these paths read-only.")
@click.option("--allowed-extensions", metavar="LIST", help="Allow only files with these extensions.")
@click.option("--max-file-size-bytes", metavar="SIZE", help="Limit on content sent or edited [10MiB].")
@click.option("--max-change-bytes", metavar="SIZE", help="Limit on content that one change replaces [2GiB].")
@click.option("--max-store-bytes", metavar="SIZE", help="Store size above which content is pruned [5GiB].")
@click.option("--transport", metavar="stdio|http|sse", help="The MCP transport [stdio].")
@click.option("--host", help="The address to listen on [127.0.0.1].")
@click.option("--port", metavar="N", help="The port; 0 picks a free one [3000].")
@click.option("--token", help="The bearer token. TXFS_TOKEN keeps it out of process lists.")
@click.option("--allowed-hosts", metavar="LIST", help="Additional values to accept in the Host header.")
@click.option("--allowed-origins", metavar="LIST", help="Browser origins that may call the server.")
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate.")
@click.option("--tls-key", type=_FILE, help="The certificate's private key.")
@click.option("--log-level", metavar="LEVEL", help="debug, info, warning or error [warning].")
def serve(
    directories: tuple[str, ...], workspace_root: tuple[str, ...], no_confirm: bool, **flags: Any
) -> None:
    """Serve directories to MCP clients.

    DIR defaults to the roots that the client reports, or else to the current directory. Settings may also
    come from TXFS_ environment variables or a config file, where --no-confirm is
    `require_overwrite_confirmation = false`.

    \b
    Examples:
      txfs serve ~/project
      txfs serve ~/project ~/notes --tools all --deny 'private/'
      txfs serve --transport http --port 3000 ~/project
    """
    from txfs.tools import registry

    flags["roots"] = [
        context.make_absolute(os.path.expanduser(path)) for path in directories + workspace_root
    ]
    overrides = context.get_shared_flags() | {name: value for name, value in flags.items() if value}
    if no_confirm:
        overrides["require_overwrite_confirmation"] = False
    settings = config.load_settings(overrides, serving=True)
    logging.basicConfig(format="txfs: %(message)s", level=settings.log_level.upper())
    if settings.roots and not any(map(os.path.isdir, settings.roots)):
        context.require_directory(settings.roots[0])
    if not settings.roots and settings.transport == "stdio" and sys.stdin.isatty():
        raise click.UsageError("Pass a directory: txfs serve DIR.")
    tools = registry.load_tools(settings.tools)
    if sys.platform == "win32":
        from asyncio import run
    else:
        from uvloop import run
    if settings.transport == "stdio":
        from txfs.server.mcp import stdio

        if sys.stdin.isatty():
            output.print_message("Waiting for an MCP client on stdin. `txfs install CLIENT` configures one.")
        run(stdio.serve(settings, tools))
    else:
        from txfs.server.mcp import http

        run(http.serve(settings, tools, output.print_message))


@click.command(cls=TxfsCommand)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port; 0 picks a free one [0].")
def ui(port: int) -> None:
    """Serve a web page for browsing and reverting changes.

    The server listens on the loopback interface only. The printed URL authenticates one browser, once.

    \b
    Examples:
      txfs ui
      txfs ui --port 8400 -C ~/project
    """
    with suppress(KeyboardInterrupt):
        context.run_coroutine(_serve_timeline(port))


async def _serve_timeline(port: int) -> None:
    from txfs.server import asgi
    from txfs.server.web.app import create_app
    from txfs.server.web.auth import HOST

    async with context.open_workspace() as workspace:
        workspace = workspace.as_session(context.get_shared_option("session") or _UI_SESSION)
        await workspace.status()  # Report an unusable store here rather than in the browser.
        with asgi.create_listener(HOST, port) as listener, progress.reporting_to(lambda *_: None):
            output.print_message(f"The timeline of {', '.join(workspace.roots)}. Press Ctrl-C to stop.")
            app = create_app(workspace, listener.getsockname()[1], lambda url: output.print_lines([url]))
            await asgi.serve(app, listener)
