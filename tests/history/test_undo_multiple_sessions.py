"""Undo reverts the selected changes and preserves all others, or refuses and changes nothing."""

import subprocess

import pytest

from tests.support import make_numbered_lines, raises_code, require_program, snapshot_tree, write_files
from txfs import Replace, Write


@pytest.fixture
def file(root):
    write_files(root, {"c.txt": make_numbered_lines(30)})
    return root / "c.txt"


def make_content(**changed):
    return "".join(changed.get(f"n{number}", f"line {number}.") + "\n" for number in range(1, 31))


async def edit_line(session, number, text, path="c.txt"):
    return (await session.edit_file(path, [Replace(f"line {number}.", text)])).change


async def assert_undo_conflicts(session, root, *arguments, **selection):
    before, latest_changes = snapshot_tree(root), (await session.history(limit=1)).changes
    with raises_code("conflict") as caught:
        await session.undo(*arguments, **selection)
    assert (snapshot_tree(root), (await session.history(limit=1)).changes) == (before, latest_changes)
    return str(caught.value)


async def test_undo_all_preserves_other_sessions_changes(ws, other, root, file):
    await ws.write_file("a.txt", "a")
    await other.write_file("b.txt", "b")
    await edit_line(ws, 1, "from a")
    await edit_line(other, 20, "from b")
    await ws.undo(all=True)
    assert set(snapshot_tree(root)) == {"b.txt", "c.txt"}
    assert file.read_text() == make_content(n20="from b")
    await edit_line(other, 2, "b again")
    await ws.redo()
    assert file.read_text() == make_content(n1="from a", n2="b again", n20="from b")


async def test_undo_preserves_later_edit_on_adjacent_line(ws, other, file):
    await edit_line(ws, 5, "from a")
    await edit_line(other, 4, "above")
    await edit_line(other, 6, "below")
    await ws.undo()
    assert file.read_text() == make_content(n4="above", n6="below")


async def test_same_line_conflict_names_the_author(ws, other, root, file):
    await edit_line(ws, 5, "from a")
    later = await other.edit_file("c.txt", [Replace("from a", "from b")])
    message = await assert_undo_conflicts(ws, root)
    assert f"change {later.change}" in message
    assert " b" in message
    assert "-from b\n+line 5." in message


async def test_conflict_resolves_when_the_later_change_is_undone(ws, other, file):
    await edit_line(ws, 5, "from a")
    await other.edit_file("c.txt", [Replace("from a", "from b")])
    await edit_line(other, 9, "stays")
    await other.undo(2)
    await ws.undo()
    assert file.read_text() == make_content(n9="stays")


async def test_forced_undo_stores_overwritten_content(ws, file):
    await edit_line(ws, 5, "from a")
    file.write_text(make_content(n5="external"))
    await ws.undo(force=True)
    assert file.read_text() == make_numbered_lines(30)
    await ws.redo()
    assert file.read_text() == make_content(n5="external")


async def test_undo_preserves_unrecorded_external_edit(ws, file):
    await edit_line(ws, 5, "from a")
    file.write_text("external\n" + file.read_text())
    await ws.undo()
    assert file.read_text() == "external\n" + make_numbered_lines(30)


async def test_undo_restores_external_edit_that_preceded_the_change(ws, root):
    await ws.write_file("a.txt", "v1")
    (root / "a.txt").write_text("v2")
    await ws.read_file("a.txt")
    await ws.write_file("a.txt", "v3")
    await ws.undo()
    assert (root / "a.txt").read_text() == "v2"
    await assert_undo_conflicts(ws, root)


async def test_default_undo_lists_but_does_not_revert_other_sessions_changes(ws, other, root):
    other_change = await other.write_file("b.txt", "b")
    with raises_code("nothing_to_undo") as caught:
        await ws.undo()
    assert f"change {other_change.change}: write b.txt by b" in str(caught.value)
    await ws.undo(other_change.change)
    assert snapshot_tree(root) == {}


async def test_undo_with_anyones_skips_external_edits(ws, other, file):
    await edit_line(ws, 1, "from a")
    file.write_text(make_content(n1="from a", n10="external"))
    await edit_line(other, 20, "from b")
    user_session = ws.as_session("user")
    await user_session.undo(anyones=True)
    await user_session.undo(anyones=True)
    assert file.read_text() == make_content(n10="external")
    with raises_code("nothing_to_undo"):
        await user_session.undo(anyones=True)


async def test_undo_by_path_then_remaining_entries(ws, root):
    batch = await ws.apply([Write("a.txt", "a"), Write("b.txt", "b")])
    await ws.undo(batch.change, path="a.txt")
    assert set(snapshot_tree(root)) == {"b.txt"}
    assert not (await ws.change(batch.change)).undone
    await ws.undo()
    assert snapshot_tree(root) == {}
    assert (await ws.change(batch.change)).undone


async def test_one_conflict_refuses_the_whole_change(ws, other, root):
    await ws.apply([Write("a.txt", "a\n"), Write("b.txt", "b\n")])
    await other.edit_file("b.txt", [Replace("b", "B")])
    await assert_undo_conflicts(ws, root)


async def test_undo_follows_edited_file_through_moves(ws, other, root, file):
    await edit_line(ws, 1, "from a")
    await other.move_file("c.txt", "src/d.txt")
    await other.move_file("src", "lib")
    await edit_line(other, 20, "from b", "lib/d.txt")
    await other.write_file("c.txt", "a new file under the old name")
    await ws.undo()
    assert (root / "lib/d.txt").read_text() == make_content(n20="from b")
    assert file.read_text() == "a new file under the old name"


async def test_deleted_file_is_restored_in_its_moved_directory(ws, other, root):
    write_files(root, {"src/old.py": "old", "src/kept.py": "kept"})
    await ws.delete_file("src/old.py", confirm=True)
    await other.move_file("src", "lib")
    await ws.undo()
    assert set(snapshot_tree(root)) == {"lib", "lib/old.py", "lib/kept.py"}


async def test_undo_of_move_preserves_later_edits(ws, other, root, file):
    await ws.move_file("c.txt", "d.txt")
    await edit_line(other, 3, "from b", "d.txt")
    await ws.undo()
    assert set(snapshot_tree(root)) == {"c.txt"}
    assert file.read_text() == make_content(n3="from b")


async def test_undo_keeps_directory_that_contains_other_files(ws, other, root):
    await ws.write_file("new/a.txt", "a")
    await other.write_file("new/b.txt", "b")
    await ws.undo()
    assert set(snapshot_tree(root)) == {"new", "new/b.txt"}


async def test_undo_of_creation_conflicts_with_later_append(ws, other, root):
    await ws.write_file("a.txt", "a\n")
    await other.append_file("a.txt", "b\n")
    await assert_undo_conflicts(ws, root)


async def test_undo_conflicts_when_destination_exists(ws, root, file):
    await ws.move_file("c.txt", "d.txt")
    await ws.delete_file("d.txt", confirm=True)
    write_files(root, {"d.txt": "external"})
    await assert_undo_conflicts(ws, root)
    (root / "d.txt").rename(file)
    await ws.undo()
    await assert_undo_conflicts(ws, root)


async def test_undo_conflicts_with_later_binary_edit(ws, other, root):
    write_files(root, {"data.bin": b"\0\na\nb\nc\n"})
    await ws.write_file("data.bin", b"\0\nA\nb\nc\n", overwrite=True)
    await other.write_file("data.bin", b"\0\nA\nb\nC\n", overwrite=True)
    await assert_undo_conflicts(ws, root)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_merge_preserves_encoding_and_line_endings(ws, other, root, encoding):
    text = "d\u00e9j\u00e0 vu, caf\u00e9 cr\u00e8me\r\none\r\ntwo\nthree"
    write_files(root, {"a.txt": text.encode(encoding)})
    await ws.edit_file("a.txt", [Replace("one", "ONE")])
    await other.edit_file("a.txt", [Replace("three", "THREE")])
    await ws.undo()
    assert (root / "a.txt").read_bytes() == text.replace("three", "THREE").encode(encoding)


async def test_undo_preserves_later_external_chmod(ws, file):
    await edit_line(ws, 1, "from a")
    file.chmod(0o700)
    await ws.undo()
    assert (file.read_text(), file.stat().st_mode & 0o777) == (make_numbered_lines(30), 0o700)


async def test_undo_succeeds_on_another_unborn_git_branch(ws, root, file):
    subprocess.run([require_program("git"), "init", "-q", "-b", "main", root], check=True)
    await edit_line(ws, 1, "from a")
    subprocess.run([require_program("git"), "-C", root, "switch", "-q", "-c", "topic"], check=True)
    await ws.undo()
    assert file.read_text() == make_numbered_lines(30)


async def test_undo_all_reverts_an_undo_of_another_sessions_change(ws, other, file):
    other_change = await edit_line(other, 20, "from b")
    await edit_line(ws, 1, "from a")
    await ws.undo(other_change)
    await other.undo(all=True, of_session="a")
    assert file.read_text() == make_content(n20="from b")
