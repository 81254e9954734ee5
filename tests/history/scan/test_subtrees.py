"""Scans and restores of subtrees, and nested roots."""

import pytest

from tests.support import snapshot_tree, write_files


async def test_restore_of_file_replaced_by_symlink_preserves_the_target(ws, root):
    write_files(root, {"CLAUDE.md": "claude\n", "AGENTS.md": "agents\n"})
    await ws.checkpoint("safe")
    write_files(root, {"AGENTS.md": "agents, and a day's work\n"})
    (root / "CLAUDE.md").unlink()
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    await ws.restore("safe", path="CLAUDE.md", confirm=True)
    assert (root / "AGENTS.md").read_text() == "agents, and a day's work\n"
    assert (root / "CLAUDE.md").read_text() == "claude\n"


async def test_restore_of_renamed_file_by_new_name_does_not_delete_it(ws, root):
    write_files(root, {"old.py": "good\n"})
    await ws.checkpoint("safe")
    await ws.move_file("old.py", "new.py")
    await ws.append_file("new.py", "bad\n")
    assert (await ws.read_file("new.py", at="safe")).content == "good\n"
    await ws.restore("safe", path="new.py", confirm=True)
    assert [content for _, content in snapshot_tree(root).values()] == [b"good\n"]


@pytest.mark.parametrize("first", ["checkpoint", "restore"])
async def test_restore_deletes_new_directory_that_was_scanned_separately(ws, root, first):
    write_files(root, {"a.txt": "a\n"})
    await ws.checkpoint("safe")
    expected = snapshot_tree(root)
    write_files(root, {"gen/x.py": "x\n"})
    if first == "checkpoint":
        await ws.checkpoint(path="gen")
    else:
        await ws.restore("safe", path="gen", confirm=True)
        assert snapshot_tree(root) == expected
    await ws.restore("safe", confirm=True)
    assert snapshot_tree(root) == expected


async def test_checkpoint_covers_root_ignored_by_outer_root(ws, root):
    write_files(root, {".gitignore": "work/\n", "work/app/a.py": "a\n"})
    nested_roots = ws.with_roots([root, root / "work/app"])
    await nested_roots.checkpoint("safe")
    (root / "work/app/a.py").unlink()
    await nested_roots.restore("safe", confirm=True)
    assert (root / "work/app/a.py").exists()


async def test_outer_scan_does_not_break_undo_in_inner_root(ws, other, root):
    write_files(root, {".gitignore": ".worktrees/\n", ".worktrees/fix/a.py": "a\n"})
    inner = ws.with_roots(root / ".worktrees/fix")
    await other.checkpoint()
    await inner.write_file("b.py", "b\n")
    before = snapshot_tree(root / ".worktrees")
    async with inner.command("rm a.py"):
        write_files(root, {"outer.py": "o\n"})
        await other.checkpoint()
        (root / ".worktrees/fix/a.py").unlink()
    await inner.undo()
    assert snapshot_tree(root / ".worktrees") == before
