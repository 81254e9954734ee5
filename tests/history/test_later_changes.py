"""Later changes conflict even if they leave a file's content unchanged."""

import pytest

from tests.support import invoke_tool, raises_code, snapshot_tree, write_files
from txfs import Replace


async def test_undo_of_creation_conflicts_when_another_session_recreated_the_file(ws, other, root):
    await ws.write_file("pkg/__init__.py", "")
    await other.delete_file("pkg", confirm=True, recursive=True)
    await other.write_file("pkg/__init__.py", "")
    with raises_code("conflict"):
        await ws.undo()
    assert (root / "pkg/__init__.py").exists()


async def test_undo_conflicts_when_later_edits_of_the_line_cancel_out(ws, other, root):
    write_files(root, {"a.cfg": "retries = 1\n"})
    await ws.edit_file("a.cfg", [Replace("1", "3")])
    await other.edit_file("a.cfg", [Replace("3", "9")])
    await other.edit_file("a.cfg", [Replace("9", "3")])
    with raises_code("conflict"):
        await ws.undo()


@pytest.mark.parametrize(
    "operations",
    [
        [
            {"op": "delete", "path": "a.txt", "confirm": True},
            {"op": "write", "path": "a.txt", "content": "A\n"},
        ],
        [
            {"op": "write", "path": "a.tmp", "content": "A\n"},
            {"op": "move", "source": "a.tmp", "destination": "a.txt", "overwrite": True},
        ],
    ],
    ids=["delete and write", "write and move"],
)
async def test_replacing_a_file_is_stale_after_another_session_edits_it(ws, other, root, operations):
    write_files(root, {"a.txt": "one\n"})
    await ws.read_file("a.txt")
    await other.append_file("a.txt", "B\n")
    assert "[stale]" in (await invoke_tool(ws, "apply_changes", operations=operations)).blocks[0]


async def test_write_is_stale_after_another_session_moves_the_file(ws, other, root):
    write_files(root, {"a.txt": "one\n"})
    await ws.read_file("a.txt")
    await other.move_file("a.txt", "b.txt")
    with raises_code("stale"):
        await ws.write_file("a.txt", "one\ntwo\n")


async def test_forced_undo_of_move_restores_contents_of_deleted_directory(ws, other, root):
    write_files(root, {"src/a.py": "a\n"})
    before = snapshot_tree(root)
    await ws.move_file("src", "lib")
    await other.delete_file("lib", confirm=True, recursive=True)
    await ws.undo(force=True)
    assert snapshot_tree(root) == before


async def test_forced_undo_of_move_uses_content_stored_by_the_deletion(ws, other, root):
    write_files(root, {"a.py": "a\n"})
    await ws.move_file("a.py", "b.py")
    await other.delete_file("b.py", confirm=True)
    await ws.undo(force=True)
    assert (root / "a.py").read_text() == "a\n"


async def test_undo_is_denied_for_a_file_made_read_only_externally(ws, root):
    write_files(root, {"a.txt": "one\n"})
    await ws.append_file("a.txt", "two\n")
    (root / "a.txt").chmod(0o444)
    with raises_code("denied"):
        await ws.undo()
