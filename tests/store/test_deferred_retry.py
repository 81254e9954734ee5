"""A deferred write is stored once the store is free, even if its process makes no further call."""

import asyncio
import sys
import time

import pytest

from tests.store.stalled_writer import stall_store
from tests.support import raises_code, write_files
from txfs import Options, Workspace


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
async def test_rules_of_an_idle_server_are_stored_after_a_long_stall(root, store):
    write_files(root, {"private": "secret"})
    async with Workspace(root, store=store, options=Options(deny=["private"])) as server:
        with stall_store(store):
            await server.register_roots()
            await asyncio.sleep(0.8)
        async with Workspace(root, store=store) as command:
            deadline = time.monotonic() + 5
            while not (registered := await command.in_known_roots()).options.rule_sources.remembered:
                assert time.monotonic() < deadline
                await asyncio.sleep(0.05)
            with raises_code("denied"):
                await registered.read_file("private")
