"""Batches and transactions commit atomically, as one change."""

import time

import pytest

from tests.support import invoke_tool_text, raises_code, snapshot_tree, write_files
from txfs import Append, Copy, Delete, Edit, MakeDirectory, Move, Replace, Workspace, Write
from txfs.store.staging import IDLE_TIMEOUT_SECONDS

OPERATIONS = [
    Write("new/a.txt", "one\n"),
    Edit("new/a.txt", [Replace("one", "two")]),
    Append("new/a.txt", "three\n"),
    Move("src", "lib"),
    Edit("lib/x.py", [Replace("x", "X")]),
    Copy("lib/x.py", "new/x.py"),
    Delete("lib/y.py", confirm=True),
    MakeDirectory("src/empty"),
]
EXPECTED_CONTENTS = {
    "new": None,
    "new/a.txt": b"two\nthree\n",
    "new/x.py": b"X",
    "lib": None,
    "lib/x.py": b"X",
    "src": None,
    "src/empty": None,
}


def read_contents(root):
    return {name: content for name, (_, content) in snapshot_tree(root).items()}


@pytest.fixture
def before(root):
    write_files(root, {"src/x.py": "x", "src/y.py": "y"})
    return snapshot_tree(root)


async def test_batch_operation_sees_earlier_operations(ws, root, before):
    await ws.apply(OPERATIONS)
    assert read_contents(root) == EXPECTED_CONTENTS
    assert len((await ws.history()).changes) == 1


async def test_batch_changes_nothing_when_last_operation_fails(ws, root, before):
    with raises_code("no_match"):
        await ws.apply([*OPERATIONS, Edit("lib/x.py", [Replace("absent", "")])])
    assert snapshot_tree(root) == before
    assert (await ws.history()).changes == []


async def test_staged_changes_survive_restart_and_commit_as_one_change(ws, root, store, before):
    async with Workspace(root, store=store) as first:
        transaction = await first.begin(reason="rework")
        for operation in OPERATIONS:
            assert (await first.apply([operation], transaction=transaction)).change is None
    assert snapshot_tree(root) == before
    assert (await ws.read_file("new/a.txt", transaction=transaction)).content == "two\nthree\n"
    with raises_code("not_found"):
        await ws.read_file("src/x.py", transaction=transaction)
    assert "+three" in (await ws.staged(transaction)).diff
    await ws.commit(transaction)
    assert read_contents(root) == EXPECTED_CONTENTS
    assert [(c.kind, c.reason) for c in (await ws.history()).changes] == [("transaction", "rework")]
    with raises_code("not_found"):
        await ws.commit(transaction)
    await ws.undo()
    assert snapshot_tree(root) == before


@pytest.mark.parametrize(
    ("staged", "concurrent"),
    [
        (Edit("src/x.py", [Replace("x", "X")]), Append("src/x.py", "!")),
        (Edit("src/x.py", [Replace("x", "X")]), Move("src", "lib")),
        (Write("new.txt", "mine"), Write("new.txt", "theirs")),
        (Write("src/new.txt", "mine"), Delete("src", confirm=True, recursive=True)),
        (Delete("src/x.py", confirm=True), Append("src/x.py", "!")),
        (Delete("src", confirm=True, recursive=True), Write("src/z.py", "theirs")),
        (Delete("src", confirm=True, recursive=True), Append("src/y.py", "!")),
        (Copy("src/x.py", "copy.py"), Append("src/x.py", "!")),
        (Move("src/x.py", "x.py"), Write("x.py", "theirs")),
    ],
)
async def test_commit_after_conflicting_change_is_stale_and_keeps_staged_changes(
    ws, other, root, before, staged, concurrent
):
    transaction = await ws.begin()
    await ws.apply([staged], transaction=transaction)
    await other.apply([concurrent])
    expected = snapshot_tree(root)
    with raises_code("stale"):
        await ws.commit(transaction)
    assert snapshot_tree(root) == expected
    assert "cannot be committed" in (await ws.staged(transaction)).notes[0]
    await other.undo()
    await ws.commit(transaction)
    assert snapshot_tree(root) != before


async def test_commit_is_stale_when_file_that_was_only_read_changed(ws, other, before):
    transaction = await ws.begin()
    await ws.read_file("src/x.py", transaction=transaction)
    await ws.write_file("uses_x.py", "", transaction=transaction)
    await other.append_file("src/x.py", "!")
    with raises_code("stale"):
        await ws.commit(transaction)


async def test_commit_succeeds_after_unrelated_change_in_same_directory(ws, other, root, before):
    transaction = await ws.begin()
    await ws.apply([Write("src/new/a.py", "a"), Append("src/x.py", "!")], transaction=transaction)
    await other.apply([Write("src/new/b.py", "b"), Append("src/y.py", "?")])
    await ws.commit(transaction)
    actual = read_contents(root)
    assert [actual[f"src/{name}.py"] for name in ("new/a", "new/b", "x", "y")] == [b"a", b"b", b"x!", b"y?"]


async def test_failed_call_leaves_transaction_unchanged(ws, root, before):
    transaction = await ws.begin()
    await ws.write_file("a.txt", "a", transaction=transaction)
    with raises_code("not_found"):
        await ws.apply([Write("b.txt", "b"), Delete("absent", confirm=True)], transaction=transaction)
    await ws.write_file("c.txt", "c", transaction=transaction, dry_run=True)
    await ws.commit(transaction)
    assert set(snapshot_tree(root)) - set(before) == {"a.txt"}


async def test_rollback_tool_discards_staged_changes(ws, root):
    transaction = (await invoke_tool_text(ws, "transaction", action="begin")).removeprefix("transaction ")
    await invoke_tool_text(ws, "write_file", path="a.txt", content="a", transaction=transaction)
    assert f"{transaction}: a, 1 path staged" in await invoke_tool_text(ws, "status")
    await invoke_tool_text(ws, "transaction", action="rollback", id=transaction)
    assert snapshot_tree(root) == {}
    assert (await ws.status()).transactions == []


async def test_idle_transaction_expires(ws, root, monkeypatch):
    transaction = await ws.begin()
    await ws.write_file("a.txt", "a", transaction=transaction)
    expiry_time = time.time() + IDLE_TIMEOUT_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    with raises_code("not_found"):
        await ws.commit(transaction)
    assert snapshot_tree(root) == {}
