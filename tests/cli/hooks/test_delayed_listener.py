"""A listener that misses heartbeats, as on an overloaded machine, and then replies."""

import subprocess
import sys

import pytest

from txfs.cli.hooks import channel

SCRIPT = """
import os, socket, sys, threading, time
from txfs.cli.hooks import channel, main

class BlockingFinder:
    def find_spec(self, name, *_):
        if name == "txfs.cli.hooks.handler":
            is_importing.set()
            threading.Event().wait()

def reply_late():
    connection, _ = server.accept()
    is_importing.wait()
    time.sleep(1)
    connection.sendall(b"reply" + channel.DONE)
    threading.Event().wait()

store, is_importing, server = sys.argv[1], threading.Event(), socket.socket(socket.AF_UNIX)
path = channel.get_socket_path(store, "")
os.makedirs(os.path.dirname(path))
channel.call_with_relative_path(server.bind, path)
server.listen()
threading.Thread(target=reply_late, daemon=True).start()
sys.meta_path.insert(0, BlockingFinder())
main.main(["claude", "--store", store])
"""


@pytest.mark.skipif(not channel.HAS_UNIX_SOCKETS, reason="There is no listener.")
def test_reply_does_not_wait_for_the_import_of_the_fallback(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "store"]
    result = subprocess.run(command, input=b"{}", capture_output=True, timeout=30, check=True)
    assert (result.stdout, result.stderr) == (b"reply", b"")
