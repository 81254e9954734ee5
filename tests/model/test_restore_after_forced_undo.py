"""A forced undo recreates a moved file whose deletion, outside txfs, history has not recorded yet."""

import sqlite3
from contextlib import closing

import pytest

from tests.support import snapshot_tree, write_files


@pytest.fixture
async def undo_id(ws, root):
    write_files(root, {"other": "other\n"})
    await ws.checkpoint("start")
    await ws.write_file("old", "content\n")
    await ws.move_file("old", "new")
    (root / "new").unlink()
    undo = await ws.undo(force=True)
    assert sorted(snapshot_tree(root)) == ["old", "other"]
    return undo.change


async def test_restore_deletes_the_recreated_file(ws, root, undo_id):
    await ws.restore("start", confirm=True)
    assert sorted(snapshot_tree(root)) == ["other"]


async def test_redo_deletes_the_recreated_file_after_a_scan(ws, root, undo_id):
    await ws.record()
    await ws.redo()
    assert sorted(snapshot_tree(root)) == ["other"]


async def test_restore_handles_one_file_id_recorded_at_two_paths(ws, root, store, undo_id):
    """0.1.0 gave the recreated file the id that history still had at the other path."""
    entries = (await ws.change(undo_id)).entries
    file_ids = {entry.action: entry.file for entry in entries}
    with closing(sqlite3.connect(store / "history.db")) as database, database:
        database.execute("DELETE FROM entries WHERE change_id = ? AND after_kind = 0", [undo_id])
        database.execute(
            "UPDATE entries SET file_id = ? WHERE change_id = ?",
            [file_ids.get("unchanged", file_ids["created"]), undo_id],
        )
    await ws.restore("start", confirm=True)
    assert sorted(snapshot_tree(root)) == ["other"]
