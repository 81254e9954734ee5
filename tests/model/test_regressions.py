"""Minimal reproductions of failures detected by the state machine."""

import shutil

import pytest

from tests.support import raises_code, snapshot_tree, write_files
from txfs.core import operations as ops


@pytest.mark.parametrize("operation", [ops.Move("e/a", "b"), ops.Delete("e/a", confirm=True)])
async def test_undo_of_directory_move_with_later_change_inside_it(ws, root, operation):
    write_files(root, {"d/a": "a", "d/other": "other"})
    before = snapshot_tree(root)
    await ws.move_file("d", "e")
    await ws.apply([operation])
    await ws.undo(steps=2)
    assert snapshot_tree(root) == before


async def test_staged_write_is_stale_after_transient_external_edit(ws, root):
    write_files(root, {"a": "one\n"})
    transaction = await ws.begin()
    await ws.read_file("a", transaction=transaction)
    write_files(root, {"a": "one\nan experiment\n"})
    with raises_code("stale"):
        await ws.append_file("a", "two\n", transaction=transaction)
    write_files(root, {"a": "one\n"})
    await ws.append_file("a", "two\n", transaction=transaction)
    await ws.commit(transaction)
    assert (root / "a").read_text() == "one\ntwo\n"


async def test_undo_by_path_selects_changes_inside_a_directory_that_a_file_replaced(ws, root):
    write_files(root, {"d/a": "content\n"})
    await ws.apply([ops.Delete("d/a", confirm=True)])
    other = ws.as_session("b")
    await other.apply([ops.Delete("d", confirm=True, recursive=True), ops.Write("d", "a file\n")])
    await other.apply([ops.Delete("d", confirm=True)])
    await ws.undo(path="d")
    assert (root / "d/a").read_text() == "content\n"


@pytest.mark.parametrize("is_recreated_by_tool", [False, True])
async def test_restore_keeps_an_ignored_file_that_was_deleted_and_recreated(ws, root, is_recreated_by_tool):
    write_files(root, {".gitignore": "out/\n", "out/a": "old\n"})
    before = snapshot_tree(root)
    await ws.checkpoint("start")
    shutil.rmtree(root / "out")
    await ws.record()
    if not is_recreated_by_tool:
        write_files(root, {"out/a": "new\n"})
    await ws.append_file("out/a", "appended\n")
    after = snapshot_tree(root)
    assert (await ws.restore("start", confirm=True)).unrestored == []
    assert snapshot_tree(root) == before
    await ws.undo()
    assert snapshot_tree(root) == after


@pytest.mark.parametrize("is_deleted", [False, True])
async def test_restore_prefers_a_newer_backup_to_what_a_tool_wrote(ws, root, is_deleted):
    write_files(root, {".gitignore": "*.log\n", "d/x.log": "old\n"})
    await ws.record()
    await ws.append_file("d/x.log", "by a tool\n")
    write_files(root, {"d/x.log": "by a command\n"})
    await ws.checkpoint("start")
    before = snapshot_tree(root)
    if is_deleted:
        shutil.rmtree(root / "d")
    else:
        await ws.append_file("d/x.log", "by a tool again\n")
    assert (await ws.restore("start", confirm=True)).unrestored == []
    assert snapshot_tree(root) == before
