"""Without concurrent changes, undo restores exactly the earlier tree, and redo the later one."""

import os

import pytest

from tests.support import raises_code, snapshot_tree, write_files
from txfs import Append, Copy, Delete, Edit, MakeDirectory, Move, Replace, Workspace, Write

OPERATIONS = {
    "create": [Write("new.txt", "new\n")],
    "create in new directories": [Write("a/b/c/new.txt", "new\n")],
    "create empty": [Write("empty", "")],
    "overwrite": [Write("plain.txt", "other\n", overwrite=True)],
    "overwrite binary": [Write("data.bin", b"\0\2", overwrite=True)],
    "edit a script": [Edit("run.sh", [Replace("hi", "bye")])],
    "edit a private file": [Edit("src/private.txt", [Replace("mine", "ours")])],
    "edit through a symlink": [Edit("link", [Replace("plain", "fancy")])],
    "append": [Append("crlf.txt", "c\n")],
    "append to a missing file": [Append("log.txt", "first\n")],
    "make directories": [MakeDirectory("x/y/z")],
    "delete a file": [Delete("run.sh", confirm=True)],
    "delete a symlink": [Delete("link", confirm=True)],
    "delete a directory": [Delete("src", confirm=True, recursive=True)],
    "move a file": [Move("plain.txt", "docs/moved.txt")],
    "move a symlink": [Move("link", "renamed")],
    "move a directory": [Move("src", "lib/src")],
    "move over a file": [Move("plain.txt", "run.sh", overwrite=True)],
    "change a name's case": [Move("plain.txt", "PLAIN.txt")],
    "copy a directory": [Copy("src", "copy")],
    "swap two files": [Move("plain.txt", "t"), Move("run.sh", "plain.txt"), Move("t", "run.sh")],
    "file to directory": [Delete("plain.txt", confirm=True), Write("plain.txt/inner", "x")],
    "directory to file": [Delete("src", confirm=True, recursive=True), Write("src", "x")],
    "move, then edit inside": [Move("src", "lib"), Edit("lib/private.txt", [Replace("mine", "ours")])],
    "move out, then delete": [Move("src/deep", "deep"), Delete("src", confirm=True, recursive=True)],
    "directory into a new one of the same name": [Move("src", "t"), Move("t", "src/inner")],
}


@pytest.fixture
def before(root):
    write_files(
        root,
        {
            "plain.txt": "plain\n",
            "crlf.txt": "\ufeffa\r\nb\r\n",
            "data.bin": b"\0\1\xff",
            "run.sh": "echo hi\n",
            "src/private.txt": "mine\n",
            "src/empty/": None,
            "src/deep/.git/HEAD": "ref: refs/heads/main\n",
            "src/deep/caf\u00e9 \u65e5\u672c.txt": "",
        },
    )
    for name, mode in {"run.sh": 0o755, "src/private.txt": 0o600, "src/empty": 0o700}.items():
        (root / name).chmod(mode)
    os.symlink("plain.txt", root / "link")
    os.symlink("nowhere", root / "src/dangling")
    return snapshot_tree(root)


@pytest.mark.parametrize("name", OPERATIONS)
async def test_undo_and_redo_of_one_change_restore_the_exact_tree(ws, root, before, name):
    await ws.apply(OPERATIONS[name])
    after = snapshot_tree(root)
    assert after != before
    for _ in range(2):
        await ws.undo()
        assert snapshot_tree(root) == before
        await ws.redo()
        assert snapshot_tree(root) == after


@pytest.mark.parametrize("name", [name for name, operations in OPERATIONS.items() if len(operations) > 1])
async def test_stepwise_and_bulk_undo_restore_the_exact_tree(ws, root, before, name):
    trees = [before]
    for operation in OPERATIONS[name]:
        await ws.apply([operation])
        trees.append(snapshot_tree(root))
    for earlier in reversed(trees[:-1]):
        await ws.undo()
        assert snapshot_tree(root) == earlier
    await ws.redo(steps=len(OPERATIONS[name]))
    assert snapshot_tree(root) == trees[-1]
    await ws.undo(all=True)
    assert snapshot_tree(root) == before


async def test_undo_restores_deleted_directory_after_restart(root, store, before):
    async with Workspace(root, store=store, session="a") as first:
        await first.delete_file("src", confirm=True, recursive=True)
    async with Workspace(root, store=store, session="a") as second:
        await second.undo()
    assert snapshot_tree(root) == before


async def test_undo_sets_a_new_mtime(ws, root):
    write_files(root, {"a.c": "old"})
    os.utime(root / "a.c", (1000, 1000))
    await ws.write_file("a.c", "new", overwrite=True)
    written = (root / "a.c").stat().st_mtime_ns
    await ws.undo()
    assert (root / "a.c").stat().st_mtime_ns >= written


async def test_undo_and_redo_append_to_history(ws):
    written = await ws.write_file("a.txt", "a")
    undone = await ws.undo()
    redone = await ws.redo()
    rows = [(c.id, c.kind, c.undone, c.reverts) for c in (await ws.history()).changes]
    assert rows == [
        (redone.change, "redo", False, [undone.change]),
        (undone.change, "undo", True, [written.change]),
        (written.change, "write", False, []),
    ]


async def test_dry_run_returns_the_diff_and_changes_nothing(ws, root):
    await ws.write_file("a.txt", "one\n")
    await ws.write_file("a.txt", "two\n")
    preview = await ws.undo(dry_run=True)
    assert "-two\n+one\n" in preview.diff
    assert (preview.change, (root / "a.txt").read_text()) == (None, "two\n")
    assert len((await ws.history()).changes) == 2


async def test_undo_is_stale_when_it_differs_from_the_preview(ws, root):
    await ws.write_file("a.txt", "a")
    preview = await ws.undo(dry_run=True)
    await ws.write_file("b.txt", "b")
    with raises_code("stale"):
        await ws.undo(as_previewed=preview.preview)
    assert set(snapshot_tree(root)) == {"a.txt", "b.txt"}


async def test_change_cannot_be_undone_twice(ws):
    written = await ws.write_file("a.txt", "a")
    with raises_code("nothing_to_undo"):
        await ws.redo()
    await ws.undo()
    with raises_code("nothing_to_undo"):
        await ws.undo()
    with raises_code("nothing_to_undo") as caught:
        await ws.undo(written.change)
    assert "already undone" in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"change": 999}, "not_found"),
        ({"change": 0}, "not_found"),
        ({"change": 2**70}, "not_found"),
        ({"steps": 0}, "invalid"),
        ({"steps": 2, "all": True}, "invalid"),
        ({"of_session": "nobody"}, "not_found"),
        ({"path": "../out"}, "outside_roots"),
        ({"path": "other.txt"}, "nothing_to_undo"),
    ],
)
async def test_invalid_selection_is_refused(ws, root, arguments, code):
    await ws.write_file("a.txt", "a")
    with raises_code(code):
        await ws.undo(**arguments)
    assert (root / "a.txt").exists()


async def test_steps_beyond_change_count_undo_all_changes(ws, root):
    await ws.write_file("a.txt", "a")
    await ws.write_file("b.txt", "b")
    assert len((await ws.undo(steps=2**70)).reverts) == 2
    assert snapshot_tree(root) == {}
