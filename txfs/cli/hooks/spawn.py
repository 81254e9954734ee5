"""Start the listener process.

The hook acquires the lock and binds the socket, and the listener inherits both. Events therefore queue
while the listener is still importing, and the socket of a dead listener refuses connections at once.
"""

import os
import socket
import subprocess
import sys
from contextlib import suppress

from txfs.cli.hooks import channel

_BACKLOG = 128


def start_listener(socket_path: str, idle_seconds: int) -> bool:
    """Start a listener. Return False if one is already running or none can be started."""
    if not channel.HAS_UNIX_SOCKETS:
        return False
    import fcntl

    directory = os.path.dirname(socket_path)
    try:
        for path in (os.path.dirname(directory), directory):
            os.makedirs(path, 0o700, exist_ok=True)
        with open(f"{socket_path}.lock", "ab") as lock, socket.socket(socket.AF_UNIX) as listener:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(FileNotFoundError):
                os.unlink(socket_path)
            channel.call_with_relative_path(listener.bind, socket_path)
            os.chmod(socket_path, 0o600)
            listener.listen(_BACKLOG)
            arguments = [socket_path, str(listener.fileno()), str(idle_seconds)]
            # A client waits until the hook's pipes close, and may kill the hook's process group.
            subprocess.Popen(
                [sys.executable, "-P", "-m", "txfs.cli.hooks.listener", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(lock.fileno(), listener.fileno()),
                start_new_session=True,
            )
    except OSError:
        return False
    return True
