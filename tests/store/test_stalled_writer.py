"""A process that is stopped inside a store transaction blocks no read, and each write only once."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing

import pytest

from tests.store.stalled_writer import stall_store
from tests.support import call_mcp_tool, connect_stdio, raises_code, run_cli, write_files
from txfs import Options, Replace, TxfsError, Workspace

pytestmark = pytest.mark.timeout(25)  # Any read that waited for the default lock timeout would exceed it.


@pytest.mark.slow
async def test_reads_answer_in_new_processes_and_status_names_the_writer(ws, root, store):
    await ws.write_file("a.txt", "one\n")
    with stall_store(store) as pid:
        assert "a.txt" in run_cli("history", cwd=root).stdout
        async with connect_stdio(root) as client:
            assert "one" in await call_mcp_tool(client, "read_file", path="a.txt")
            await asyncio.sleep(1)
            problems = json.loads(await call_mcp_tool(client, "status", response_format="json"))["store"][
                "problems"
            ]
    assert [f"Process {pid} " in problem["message"] for problem in problems] == [True]


async def test_read_during_stall_still_guards_against_stale_write(ws, root, store):
    write_files(root, {"a.txt": "one\n", "b.txt": "one\n"})
    await ws.status()
    async with Workspace(root, store=store) as new_session:
        with stall_store(store):
            await new_session.read_file("a.txt")
            await new_session.read_file("b.txt")
        await ws.edit_file("a.txt", [Replace("one", "two")])
        with raises_code("stale"):
            await new_session.write_file("a.txt", "three\n", overwrite=True)
        await new_session.write_file("b.txt", "needs no overwrite\n")


async def test_concurrent_writes_share_one_timeout_and_name_the_pid(ws, root, store):
    limited = ws.with_roots(root, Options(lock_timeout_seconds=1))
    await limited.write_file("a.txt", "one\n")
    with stall_store(store) as pid:
        start = time.monotonic()
        # More writes than worker threads, and several that queue for one path.
        writes = [limited.append_file(f"{index % 40}.txt", "x") for index in range(50)]
        errors = await asyncio.gather(*writes, return_exceptions=True)
        elapsed = time.monotonic() - start
    assert all(isinstance(error, TxfsError) and error.code == "locked" for error in errors)
    assert all(f"process {pid}" in str(error) for error in errors)
    assert 1 <= elapsed < 2
    assert (await limited.append_file("a.txt", "two\n")).change == 2


async def test_lock_of_another_sqlite_client_respects_the_timeout(ws, root, store):
    limited = ws.with_roots(root, Options(lock_timeout_seconds=0.3))
    await limited.write_file("a.txt", "one\n")
    with closing(sqlite3.connect(store / "history.db", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert (await limited.as_session("new").read_file("a.txt")).content == "one\n"
        with raises_code("locked"):
            await limited.append_file("a.txt", "two\n")
