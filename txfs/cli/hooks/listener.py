"""The background process that handles hook events, and watches the tree between them to avoid scans."""

import asyncio
import importlib
import marshal
import os
import socket
import sys
import time
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from txfs.cli.hooks import channel
from txfs.core import progress

if TYPE_CHECKING:
    from txfs.cli.hooks.handler import HookHandler

_POLL_SECONDS = 1
_HEARTBEAT_SECONDS = 0.1


class HookListener:
    """The socket server. It may exit at any time, because a hook without a reply records its own event."""

    def __init__(self, socket_path: str, idle_seconds: int) -> None:
        self._socket_path = socket_path
        self._idle_seconds = idle_seconds
        self._requests: set[asyncio.Task[None]] = set()
        self._last_event_time = time.monotonic()

    async def run(self, server_socket: socket.socket) -> None:
        """Serve until the idle timeout expires or the socket is removed or replaced."""
        inode = self._get_socket_inode()
        self._handler = asyncio.create_task(_load_handler())
        accept_task = asyncio.create_task(self._accept_connections(server_socket))
        async with aclosing(await self._handler):
            while inode and self._get_socket_inode() == inode and not self._is_idle():
                await asyncio.sleep(_POLL_SECONDS)
            accept_task.cancel()
            await asyncio.wait([accept_task])
            server_socket.close()
            await asyncio.gather(*self._requests, return_exceptions=True)

    def _is_idle(self) -> bool:
        return not self._requests and time.monotonic() - self._last_event_time > self._idle_seconds

    def _get_socket_inode(self) -> int | None:
        """Return None once the socket is removed: by uninstall, with the store, or on a heartbeat timeout."""
        with suppress(OSError):
            return os.stat(self._socket_path).st_ino
        return None

    async def _accept_connections(self, server_socket: socket.socket) -> None:
        server_socket.setblocking(False)
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(server_socket)
            self._requests.add(request := asyncio.create_task(self._handle_connection(connection)))
            request.add_done_callback(self._requests.discard)

    async def _handle_connection(self, connection: socket.socket) -> None:
        def acknowledge(output: str) -> None:
            heartbeats.cancel()
            with suppress(OSError):
                connection.send(output.encode() + channel.DONE)

        def check_cancelled() -> None:
            with suppress(OSError):
                if connection.recv(1, socket.MSG_PEEK) == channel.CANCEL:
                    raise progress.CallCancelledError

        heartbeats = asyncio.create_task(_send_heartbeats(connection))
        try:
            with suppress(EOFError, progress.CallCancelledError):
                size = int.from_bytes(await _receive_exactly(connection, channel.HEADER_BYTES))
                fields = marshal.loads(await _receive_exactly(connection, size))
                check_cancelled()
                acknowledge(await (await self._handler).handle_message(fields, acknowledge, check_cancelled))
        finally:
            heartbeats.cancel()
            connection.close()
            self._last_event_time = time.monotonic()


async def _load_handler() -> "HookHandler":
    """Import the handler in a thread, so that heartbeats continue during the import."""
    module = await asyncio.to_thread(importlib.import_module, "txfs.cli.hooks.handler")
    handler: HookHandler = module.HookHandler(use_watchers=True)
    return handler


async def _send_heartbeats(connection: socket.socket) -> None:
    """Show the hook that this process is not suspended. Lock waits have their own timeout."""
    with suppress(OSError):
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            connection.send(channel.HEARTBEAT)


async def _receive_exactly(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        chunk = await asyncio.get_running_loop().sock_recv(connection, min(size - len(data), 2**20))
        if not chunk:
            raise EOFError
        data += chunk
    return data


if __name__ == "__main__":
    _, path, descriptor, seconds = sys.argv
    asyncio.run(HookListener(path, int(seconds)).run(socket.socket(fileno=int(descriptor))))
