"""Helpers for all tests: tree snapshots, and calls through the CLI, MCP and the tool registry."""

import asyncio
import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from txfs import TxfsError

TXFS_COMMAND = [sys.executable, "-P", "-m", "txfs"]


def snapshot_tree(root):
    """Return everything that undo must restore: content, modes, symlinks and empty directories."""
    snapshot = {}
    for directory, directories, files in os.walk(root):
        for name in directories + files:
            path = Path(directory, name)
            file_stat = path.lstat()
            if stat.S_ISLNK(file_stat.st_mode):
                state = ("link", os.readlink(path))
            else:
                state = (stat.S_IMODE(file_stat.st_mode), path.read_bytes() if path.is_file() else None)
            snapshot[path.relative_to(root).as_posix()] = state
    return snapshot


def write_files(root, files):
    """Write files directly, bypassing txfs. A name that ends in a slash creates a directory."""
    for name, content in files.items():
        path = Path(root, name)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(content.encode() if isinstance(content, str) else content)


async def wait_for_mtime_tick():
    """Sleep for longer than the resolution of file timestamps."""
    await asyncio.sleep(0.05)


def make_numbered_lines(count):
    """Return `count` distinct lines, starting with "line 1."."""
    return "".join(f"line {number}.\n" for number in range(1, count + 1))


@contextmanager
def raises_code(code):
    """Assert that the block raises a TxfsError with this `code`."""
    with pytest.raises(TxfsError) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)


def run_cli(*arguments, cwd=None, status=0, input=None, env=None):
    """Run txfs in a subprocess, and assert its exit `status`."""
    command = [*TXFS_COMMAND, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, input=input, capture_output=True, env=os.environ | (env or {}))
    assert process.returncode == status, process.stderr.decode()
    return subprocess.CompletedProcess(command, status, process.stdout.decode(), process.stderr.decode())


def connect_stdio(*arguments, env=None, **client_options):
    """Return an MCP SDK client for a `txfs serve` subprocess. Use it with `async with`."""
    from mcp import Client, StdioServerParameters

    command = [*TXFS_COMMAND[1:], "serve", *map(str, arguments)]
    server = StdioServerParameters(command=TXFS_COMMAND[0], args=command, env=os.environ | (env or {}))
    return Client(server, **client_options)


async def call_mcp_tool(client, name, /, **arguments):
    """Call a tool through an MCP `client`, assert success, and return the first text block."""
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result.content[0].text
    return result.content[0].text


@cache
def _load_tools():
    from txfs.tools import registry

    return registry.load_tools()


async def invoke_tool(workspace, name, /, **arguments):
    """Call a tool in this process through the registry, as the server does."""
    from txfs.tools import registry

    return await registry.call_tool(workspace, _load_tools(), name, arguments)


async def invoke_tool_text(workspace, name, /, **arguments):
    """Call a tool in this process, assert success, and return the first block."""
    result = await invoke_tool(workspace, name, **arguments)
    assert not result.is_error, result.blocks[0]
    return result.blocks[0]


def require_program(name):
    """Return the path of an executable. If it is missing, skip the test, or fail it in CI."""
    path = shutil.which(name)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH; .ci/run installs it")
    return path


def parse_change_id(text):
    """Return the first change id in a tool reply."""
    return int(re.search(r"change (\d+)", text)[1])


def get_store(workspace):
    """Return the workspace's open `Store`, for assertions on its internal state."""
    with workspace._executor.handle.acquire_store() as store:
        return store
