"""Path locks serialise writers on one path in FIFO order, and cannot deadlock."""

import asyncio
import os
import threading
from contextlib import asynccontextmanager

import pytest

from tests.support import get_store, make_numbered_lines, raises_code, snapshot_tree, write_files
from txfs import Append, Options, Replace, Transform, TxfsError, Workspace


@pytest.fixture
async def open_workspace(root, store):
    """A factory for workspaces that share only the store, like those of separate processes."""
    workspaces = []

    def open_workspace(session, workspace_root=root, **options):
        workspaces.append(Workspace(workspace_root, store=store, session=session, options=Options(**options)))
        return workspaces[-1]

    yield open_workspace
    for workspace in workspaces:
        await workspace.close()


@asynccontextmanager
async def hold_write_lock(workspace, path):
    """Run a write that holds its lock until the block ends."""
    entered, resume = threading.Event(), threading.Event()

    def block_until_released(text):
        entered.set()
        assert resume.wait(60)
        return text + b"stalled\n"

    write = asyncio.create_task(workspace.apply([Transform(path, block_until_released)]))
    assert await asyncio.to_thread(entered.wait, 60)
    try:
        yield
    finally:
        resume.set()
        await write


async def wait_for_queue_length(workspace, count):
    write_transactions = get_store(workspace).write_transactions
    while len(write_transactions.list_open()) < count:
        await asyncio.sleep(0.002)


async def test_concurrent_edits_of_one_file_all_commit(ws, root):
    write_files(root, {"a.txt": make_numbered_lines(20)})
    await asyncio.gather(
        *(ws.edit_file("a.txt", [Replace(f"line {n}.", f"LINE {n}.")]) for n in range(1, 21))
    )
    assert (root / "a.txt").read_text() == make_numbered_lines(20).upper()


async def test_lock_does_not_block_reads_or_other_paths(ws, other, root):
    write_files(root, {"src/a.txt": "a\n"})
    async with hold_write_lock(ws, "src/a.txt"):
        await other.write_file("src/b.txt", "b")
        assert (await other.read_file("src/a.txt")).content == "a\n"


async def test_lock_timeout_names_owner_across_directories_and_nested_roots(ws, open_workspace, root):
    write_files(root, {"src/a.txt": "a\n"})
    outer = open_workspace("b", lock_timeout_seconds=0.02)
    inner = open_workspace("c", root / "src", lock_timeout_seconds=0.02)
    async with hold_write_lock(ws, "src/a.txt"):
        for call in (
            outer.append_file("src/a.txt", "!"),
            outer.move_file("src", "lib"),
            outer.delete_file("src", confirm=True, recursive=True),
            outer.lock_paths(["src"]),
            inner.append_file("a.txt", "!"),
        ):
            with raises_code("locked") as caught:
                await call
            assert f"a (batch, process {os.getpid()}) has held it" in str(caught.value)
    assert (root / "src/a.txt").read_text() == "a\nstalled\n"


async def test_waiters_acquire_lock_in_fifo_order(ws, open_workspace, root):
    write_files(root, {"a.txt": ""})
    waiters = []
    async with hold_write_lock(ws, "a.txt"):
        for number in range(5):
            waiters.append(
                asyncio.create_task(open_workspace(f"s{number}").append_file("a.txt", f"{number}\n"))
            )
            await wait_for_queue_length(ws, number + 2)
    await asyncio.gather(*waiters)
    assert (root / "a.txt").read_text().split() == ["stalled", "0", "1", "2", "3", "4"]


async def test_cancelled_waiter_writes_nothing(ws, open_workspace, root):
    write_files(root, {"a.txt": ""})
    async with hold_write_lock(ws, "a.txt"):
        waiter = asyncio.create_task(open_workspace("b").append_file("a.txt", "cancelled\n"))
        await wait_for_queue_length(ws, 2)
        waiter.cancel()
        await asyncio.wait([waiter])
    await ws.append_file("a.txt", "next\n")
    assert (root / "a.txt").read_text() == "stalled\nnext\n"


async def test_opposite_lock_orders_do_not_deadlock(ws, open_workspace, root):
    async def append_batches(workspace, names):
        for _ in range(15):
            await workspace.apply([Append(name, f"{workspace.identity.name}\n") for name in names])

    await asyncio.gather(
        append_batches(open_workspace("x"), "abc"),
        append_batches(open_workspace("y"), "cba"),
        append_batches(open_workspace("z"), "bca"),
    )
    logs = {(root / name).read_text() for name in "abc"}
    assert [len(log.split()) for log in logs] == [45]


async def test_edits_are_serialized_with_moves_of_parent_directory(ws, open_workspace, root):
    write_files(root, {"here/log": "end\n"})
    committed = []

    async def move(workspace):
        for _ in range(10):
            await workspace.move_file("here", "there")
            await workspace.move_file("there", "here")

    async def edit(workspace, directory):
        for number in range(30):
            try:
                await workspace.edit_file(f"{directory}/log", [Replace("end", f"{directory}{number}\nend")])
                committed.append(f"{directory}{number}")
            except TxfsError as error:
                assert error.code == "not_found"

    await asyncio.gather(
        move(open_workspace("m")), edit(open_workspace("x"), "here"), edit(open_workspace("y"), "there")
    )
    assert set(snapshot_tree(root)) == {"here", "here/log"}
    assert sorted((root / "here/log").read_text().split()) == sorted([*committed, "end"])
