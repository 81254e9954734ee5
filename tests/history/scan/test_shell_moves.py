"""Move detection for commands, including moves of excluded paths."""

import os

from tests.support import snapshot_tree, wait_for_mtime_tick, write_files

MAIN = "ref: refs/heads/main\n"


async def test_undo_of_ignored_directory_rename_does_not_delete_it(ws, root):
    write_files(root, {".gitignore": "data/\n", "data/results.csv": "1,2\n"})
    await wait_for_mtime_tick()
    async with ws.command("mv data data_old"):
        os.rename(root / "data", root / "data_old")
    await ws.undo()
    assert (root / "data_old/results.csv").read_text() == "1,2\n"


async def test_undo_of_denied_file_rename_does_not_delete_it(ws, root):
    write_files(root, {".env": "KEY=1\n", "a.txt": "a\n"})
    await wait_for_mtime_tick()
    async with ws.command("mv .env env.bak"):
        os.rename(root / ".env", root / "env.bak")
    (unrestored,) = (await ws.undo()).unrestored
    assert unrestored.path is None and "`txfs undo 3`" in unrestored.reason
    assert not (root / ".env").exists()
    assert (await ws.as_owner().undo(3)).notes[0].startswith("Kept env.bak")
    assert (root / ".env").read_text() == (root / "env.bak").read_text() == "KEY=1\n"


async def test_undo_deletes_extracted_files_with_old_mtimes(ws, root):
    async with ws.command("tar x"):
        write_files(root, {"kit/a.txt": "a\n"})
        os.utime(root / "kit/a.txt", (1e9, 1e9))
    await ws.undo()
    assert snapshot_tree(root) == {}


async def test_undo_reverts_directory_rename_and_edits_inside_it(ws, root):
    write_files(
        root,
        {"app/src/kept.py": "k\n", "app/src/edited.py": "e\n", "app/gone.py": "g\n", "app/.env": "KEY=1\n"},
    )
    before = snapshot_tree(root)
    async with ws.command("refactor"):
        os.rename(root / "app", root / "service")
        (root / "service/gone.py").unlink()
        write_files(root, {"service/src/edited.py": "edited\n", "service/new/made.py": "m\n"})
    after = snapshot_tree(root)
    await ws.undo()
    assert snapshot_tree(root) == before
    await ws.redo()
    assert snapshot_tree(root) == after


async def test_undo_of_directory_rename_moves_excluded_files_too(ws, root):
    write_files(root, {"app/a.py": "a\n", "app/.env": "KEY=1\n", "app/.git/HEAD": MAIN})
    before = snapshot_tree(root)
    async with ws.command("mv app service"):
        os.rename(root / "app", root / "service")
    await ws.undo()
    assert snapshot_tree(root) == before


async def test_restore_removes_file_whose_old_path_a_write_recorded_as_deleted(ws, root):
    await ws.checkpoint("empty")
    write_files(root, {"old/file": "content"})
    await wait_for_mtime_tick()
    await ws.checkpoint()
    (root / "old").rename(root / "new")
    await ws.as_session("b").write_file("old/file", "other")
    await ws.restore("empty", confirm=True, force=True)
    assert snapshot_tree(root) == {}
