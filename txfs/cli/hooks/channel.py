"""The Unix socket protocol between a hook and the listener. These imports add to every hook's startup time.

Sockets are in an owner-only directory of the store. There is one per combination of version, settings and
process limits, so that a listener never runs under different rules or limits than its caller.
"""

import _socket  # The wrapper's own imports would take a third of a hook's time.
import marshal
import os
import sys
import time
import zlib

from txfs import __version__

HAS_UNIX_SOCKETS = sys.platform != "win32"
"""Python has no Unix sockets on Windows, so there each hook records its own event."""
HEADER_BYTES = 8
"""A request is its length in that many bytes, then the marshalled message."""
DONE = b"\0"
"""A response is any number of heartbeats, the hook's output (a JSON object or nothing), then this byte."""
HEARTBEAT = b"-"
CANCEL = b"x"
"""Follows a request when the hook stops waiting and records the event itself."""
_HEARTBEAT_TIMEOUT_SECONDS = 0.8
_DELAY_SECONDS = 0.25
_POLL_SECONDS = 0.02
_CHUNK_BYTES = 2**16
TIMEOUT_SECONDS = 20
"""Shorter than the hook timeout configured in clients, which leaves time to report the failure."""
TIMEOUT_MESSAGE = (
    f"Timed out after {TIMEOUT_SECONDS} seconds, so the agent's tool call may not be undoable. "
    "The first scan of a large directory can take that long; run `txfs checkpoint` beforehand."
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _get_socket_directory(store: str) -> str:
    return os.path.join(os.path.expanduser(store), "hooks")


def get_socket_path(store: str, config: str) -> str:
    """Return the socket path for `store` under this process's version, settings and limits."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("TXFS_", "WORKSPACE_MCP_")))
    settings = ascii((__version__, DONE, __file__, config, variables, _get_process_limits()))
    return os.path.join(_get_socket_directory(store), f"{zlib.crc32(settings.encode()):08x}.sock")


def _get_process_limits() -> list[object]:
    """Return the rlimits and the priority, which a listener inherits and cannot raise."""
    if sys.platform == "win32":
        return []
    import resource

    resources = [value for name, value in sorted(vars(resource).items()) if name.startswith("RLIMIT_")]
    return [*map(resource.getrlimit, resources), os.getpriority(os.PRIO_PROCESS, 0)]


def call_with_relative_path(function: "Callable[[str], None]", path: str) -> None:
    """Call `function` with the basename of `path`: a socket address is limited to about 100 bytes."""
    os.chdir(os.path.dirname(path))
    try:
        function(os.path.basename(path))
    finally:
        os.chdir(os.sep)


def send_message(
    path: str,
    message: dict[str, object],
    *,
    wait: bool = True,
    on_delay: "Callable[[], bool]" = lambda: False,
) -> str | None:
    """Return the hook's output, or None if no listener handled `message`.

    Raise TimeoutError after `TIMEOUT_SECONDS`.
    If heartbeats stop, the request is cancelled and the socket unlinked, so that later hooks do not wait.
    `on_delay` is polled from early in the heartbeat timeout, so that the caller can prepare its fallback.
    The timeout is extended while it returns True.
    """
    if not HAS_UNIX_SOCKETS:
        return None
    deadline, connection = time.monotonic() + TIMEOUT_SECONDS, _socket.socket(_socket.AF_UNIX)
    try:
        inode = os.stat(path).st_ino
        try:
            connection.settimeout(_HEARTBEAT_TIMEOUT_SECONDS)
            call_with_relative_path(connection.connect, path)
            data = marshal.dumps(message)
            unsent = memoryview(len(data).to_bytes(HEADER_BYTES) + data)
            while unsent:  # The timeout of `sendall` would cover the whole message.
                unsent = unsent[connection.send(unsent) :]
            if not wait:
                return ""
            response = b""
            while DONE not in response and time.monotonic() < deadline:
                if not (chunk := _receive_chunk(connection, on_delay)):
                    return None
                response += chunk
        except TimeoutError:
            if os.stat(path).st_ino == inode:
                os.unlink(path)
                os.unlink(f"{path}.lock")
            raise
    except OSError:
        _cancel_request(connection)
        return None
    finally:
        connection.close()
    if DONE not in response:
        raise TimeoutError
    return response.partition(DONE)[0].lstrip(HEARTBEAT).decode()


def _receive_chunk(connection: _socket.socket, on_delay: "Callable[[], bool]") -> bytes:
    deadline = time.monotonic() + _HEARTBEAT_TIMEOUT_SECONDS
    connection.settimeout(_DELAY_SECONDS)
    while True:
        try:
            return connection.recv(_CHUNK_BYTES)
        except TimeoutError:
            if not on_delay() and time.monotonic() >= deadline:
                raise
        connection.settimeout(_POLL_SECONDS)


def _cancel_request(connection: _socket.socket) -> None:
    try:
        connection.setblocking(False)
        connection.send(CANCEL)
    except OSError:
        return  # The listener is dead, or has only part of the request.


def stop_listeners(store: str) -> None:
    """Unlink the sockets of `store`. A listener exits soon after its socket is removed."""
    directory = _get_socket_directory(store)
    for name in os.listdir(directory) if os.path.isdir(directory) else ():
        if name.endswith(".sock"):
            os.unlink(os.path.join(directory, name))
