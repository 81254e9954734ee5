"""Start the server as a client would, and verify that it responds."""

import asyncio
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from txfs import __version__
from txfs.core.errors import TxfsError

_TIMEOUT_SECONDS = 30
_MAX_LINE_BYTES = 2**22
# The variables that the MCP SDKs pass to a server. A command that needs others works only in a shell.
_INHERITED_VARIABLES = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"),
    *("APPDATA", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERPROFILE"),
)


async def count_tools(command: Sequence[str], variables: Mapping[str, str], *, has_roots: bool) -> int:
    """Return the server's tool count. With `has_roots`, also call `status` to verify the store."""
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    environment = inherited | dict(variables)
    pipe = asyncio.subprocess.PIPE
    try:
        server = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, cwd=os.sep, limit=_MAX_LINE_BYTES
        )
    except OSError as error:
        raise _make_probe_error(command, error.strerror or "") from None
    assert server.stderr
    stderr_task = asyncio.create_task(server.stderr.read())
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await _query_server(server, has_roots)
    except TimeoutError:
        reason = f"No response within {_TIMEOUT_SECONDS} seconds."
    except (ConnectionError, EOFError):
        reason = ""
    except ValueError as error:
        reason = str(error)
    finally:
        await _stop_server(server)
    raise _make_probe_error(command, reason or (await stderr_task).decode(errors="replace")[-2000:])


async def _query_server(server: asyncio.subprocess.Process, has_roots: bool) -> int:
    def send_message(**message: Any) -> None:
        assert server.stdin
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def send_request(method: str, **params: Any) -> Any:
        assert server.stdout
        send_message(id=method, method=method, params=params)
        response: Any = {}
        while response.get("id") != method:
            line = (await server.stdout.readuntil()).decode(errors="replace")
            if not line.startswith("{"):
                raise ValueError(f"Unexpected output on stdout: {line[:200]}")
            response = json.loads(line)
        if "error" in response:
            raise ValueError(response["error"]["message"])
        return response["result"]

    client = {"name": "install", "version": __version__}
    await send_request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    send_message(method="notifications/initialized")
    names = [tool["name"] for tool in (await send_request("tools/list"))["tools"]]
    if has_roots and "status" in names:
        status = await send_request("tools/call", name="status", arguments={})
        if status.get("isError"):
            raise ValueError(status["content"][0]["text"])
    return len(names)


async def _stop_server(server: asyncio.subprocess.Process) -> None:
    assert server.stdin
    server.stdin.close()
    try:
        await asyncio.wait_for(server.wait(), 5)
    except TimeoutError:
        with suppress(ProcessLookupError):
            server.kill()
        await server.wait()


def _make_probe_error(argv: Sequence[str], reason: str) -> TxfsError:
    hint = "No file was changed. Server output:" if reason else "No file was changed."
    return TxfsError("unavailable", "The server failed to start or respond", shlex.join(argv), hint, reason)
