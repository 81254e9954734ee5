"""Serve one MCP client over standard input and output."""

import asyncio
import json
import os
import re
import signal
import stat
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import mcp_types as types
from mcp.server.stdio import stdio_server

from txfs.core.config import Settings
from txfs.fs import platform
from txfs.server.mcp.app import build_server
from txfs.server.mcp.identity import resolve_identity
from txfs.server.mcp.roots import ClientRoots
from txfs.server.mcp.workspaces import LazyWorkspace, McpContext
from txfs.tools.definition import Tool

if TYPE_CHECKING:
    from txfs.workspace import Workspace

_IDLE_OPEN_DELAY_SECONDS = 0.5
_ID_SEARCH_BYTES = 200
_ID_PATTERN = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]{0,100}")'
_LEADING_ID = re.compile(rb"[^{]*\{[^{\[]*?" + _ID_PATTERN)
_TRAILING_ID = re.compile(_ID_PATTERN + rb"[^}\]]*\}\s*$")


async def serve(settings: Settings, tools: Mapping[str, Tool]) -> None:
    """Serve until the end of input, SIGINT or SIGTERM."""
    lazy_workspace, client_roots, loop = LazyWorkspace(settings), ClientRoots(), asyncio.get_running_loop()

    async def resolve_workspace(context: McpContext) -> "Workspace":
        workspace = await lazy_workspace.get()
        if not settings.roots:
            workspace = await client_roots.get_workspace(context, workspace)
        return workspace.as_session(resolve_identity(context, workspace.identity))

    def is_read_only(context: McpContext) -> bool:
        loop.call_later(0.01, lazy_workspace.start)  # The server is idle after its `tools/list` reply.
        return settings.read_only

    server = build_server(resolve_workspace, tools, is_read_only)
    server.add_notification_handler(
        "notifications/roots/list_changed", types.NotificationParams, client_roots.invalidate
    )
    timer = loop.call_later(_IDLE_OPEN_DELAY_SECONDS, lazy_workspace.start)
    streams = _open_pipes(settings.max_request_bytes) if _is_stdio_piped() else nullcontext((None, None))
    try:
        async with streams as (stdin, stdout), stdio_server(stdin, stdout) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        timer.cancel()
        await lazy_workspace.close()


class _PipeWriter:
    """The text output that `stdio_server` expects, on an asyncio stream."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer

    async def write(self, text: str) -> None:
        if not self._writer.is_closing():
            self._writer.write(text.encode())

    async def flush(self) -> None:
        try:
            await self._writer.drain()
        except ConnectionError:  # The client disconnected; the end of input will stop the server.
            self._writer.close()


def _is_stdio_piped() -> bool:
    """Return False for terminals, files and Windows, which use the SDK's threaded I/O."""
    stats = os.fstat(0), os.fstat(1)
    is_piped = all(stat.S_ISFIFO(result.st_mode) or stat.S_ISSOCK(result.st_mode) for result in stats)
    return sys.platform != "win32" and is_piped and not os.path.samestat(*stats)


@asynccontextmanager
async def _open_pipes(max_request_bytes: int) -> AsyncIterator[tuple[Any, Any]]:
    """Yield non-blocking input and output streams for `stdio_server`."""
    loop = asyncio.get_running_loop()
    input_pipe, output_pipe = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    for descriptor in (0, 1):
        platform.enlarge_pipe_buffer(descriptor)
    # Redirect both, so that no `print` call or child process can corrupt the protocol stream.
    with open(os.devnull, "rb") as null_device:
        os.dup2(null_device.fileno(), 0)
    os.dup2(2, 1)
    reader = asyncio.StreamReader(max_request_bytes)
    incoming, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), input_pipe)
    outgoing, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), output_pipe
    )
    outgoing.set_write_buffer_limits(0)  # So that `drain` waits until the whole reply is written.
    output = _PipeWriter(asyncio.StreamWriter(outgoing, protocol, None, loop))
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signal_number, incoming.close)
    try:
        yield _read_lines(reader, output, max_request_bytes), output
    finally:
        incoming.close()
        outgoing.close()


async def _read_lines(
    reader: asyncio.StreamReader, output: _PipeWriter, max_bytes: int
) -> AsyncIterator[bytes]:
    """Yield lines as bytes, so that invalid UTF-8 is rejected and never written to a file as U+FFFD."""
    while True:
        try:
            yield await reader.readuntil()
        except asyncio.IncompleteReadError as error:
            if error.partial.strip():
                yield error.partial
            return
        except asyncio.LimitOverrunError:
            hint = "Send smaller requests, or raise `max_file_size_bytes`."
            rpc_error = {
                "code": types.INVALID_REQUEST,
                "message": f"Request exceeds {max_bytes:,} bytes. {hint} [too_large]",
            }
            response = {"jsonrpc": "2.0", "id": await _skip_line(reader), "error": rpc_error}
            await output.write(json.dumps(response) + "\n")


async def _skip_line(reader: asyncio.StreamReader) -> int | str | None:
    """Discard an oversized request. Return its id, which clients put at its start or its end."""
    head, tail = await reader.readexactly(_ID_SEARCH_BYTES), b""
    while not tail.endswith(b"\n"):
        try:
            chunk = await reader.readuntil()
        except asyncio.LimitOverrunError as overrun:
            chunk = await reader.readexactly(overrun.consumed)
        except asyncio.IncompleteReadError:
            break
        tail = (tail + chunk[-_ID_SEARCH_BYTES:])[-_ID_SEARCH_BYTES:]
    match = _LEADING_ID.match(head) or _TRAILING_ID.search(tail)
    return json.loads(match[1]) if match else None
