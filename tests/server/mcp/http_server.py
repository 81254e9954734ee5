"""An HTTP server on a free loopback port, and clients of it."""

import os
import re
import subprocess
from contextlib import asynccontextmanager, contextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support import TXFS_COMMAND

TOKEN = "the-owners-token"


@contextmanager
def run_http_server(*arguments, token=TOKEN):
    """Yield the server process, with its `url`. Assert that it exits cleanly."""
    command = [*TXFS_COMMAND, "serve", "--transport", "http", "--port", "0", *map(str, arguments)]
    env = os.environ | {"TXFS_TOKEN": token, "TXFS_LOG_LEVEL": "error"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as server:
        try:
            banner = server.stderr.readline()
            match = re.match(r"Serving at (\S+)", banner)
            assert match, banner + server.stderr.read()
            server.url = match[1]
            yield server
            server.terminate()
            stderr = server.stderr.read()
            assert (server.wait(30), "Traceback" in stderr) == (0, False), stderr
        finally:
            server.kill()


def make_auth_headers(token=TOKEN):
    return {"Authorization": f"Bearer {token}"}


@asynccontextmanager
async def connect_client(url, token=TOKEN, verify=False, **options):
    async with (
        httpx2.AsyncClient(
            headers=make_auth_headers(token), verify=verify, timeout=60, trust_env=False
        ) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client
