"""External edits that were made before a revision, but recorded after it."""

import time
from datetime import datetime

from tests.support import snapshot_tree, wait_for_mtime_tick, write_files


async def test_restore_to_time_preserves_earlier_external_edits(ws, root):
    write_files(root, {"essay.txt": "monday\n", "code.py": "good\n"})
    await ws.checkpoint()
    write_files(root, {"essay.txt": "tuesday\n", "notes.txt": "tuesday\n"})
    await wait_for_mtime_tick()
    expected, timestamp = snapshot_tree(root), time.time()
    await wait_for_mtime_tick()
    await ws.write_file("code.py", "bad\n", overwrite=True)
    await ws.restore(datetime.fromtimestamp(timestamp).isoformat(), confirm=True)
    assert snapshot_tree(root) == expected


async def test_restore_to_change_preserves_earlier_external_edits(ws, root):
    await ws.write_file("essay.txt", "agent\n")
    write_files(root, {"essay.txt": "external\n"})
    await wait_for_mtime_tick()
    revision = (await ws.write_file("code.py", "good\n")).change
    expected = snapshot_tree(root)
    await ws.write_file("code.py", "bad\n")
    await ws.restore(revision, confirm=True)
    assert snapshot_tree(root) == expected


async def test_read_at_revision_returns_earlier_external_edit(ws, root):
    await ws.write_file("a.txt", "agent\n")
    write_files(root, {"a.txt": "external\n"})
    await wait_for_mtime_tick()
    revision = (await ws.write_file("b.txt", "b\n")).change
    await ws.append_file("a.txt", "more\n")
    assert (await ws.read_file("a.txt", at=revision)).content == "external\n"


async def test_restore_preserves_ignored_file_that_existed_at_checkpoint(ws, root):
    write_files(root, {".gitignore": "local.cfg\n", "local.cfg": "old\n"})
    await ws.delete_file("local.cfg", confirm=True)
    write_files(root, {"local.cfg": "external\n"})
    await wait_for_mtime_tick()
    await ws.checkpoint("safe")
    await ws.append_file("local.cfg", "agent\n")
    await ws.restore("safe", confirm=True)
    assert snapshot_tree(root).get("local.cfg", (0, None))[1] == b"external\n"


async def test_restore_preserves_git_refs_updated_before_checkpoint(ws, root):
    write_files(root, {"app/a.py": "a\n", "app/.git/refs/heads/main": "first\n"})
    await ws.delete_file("app", confirm=True, recursive=True)
    await ws.undo()
    write_files(root, {"app/.git/refs/heads/main": "second\n"})
    await wait_for_mtime_tick()
    await ws.checkpoint("safe")
    expected = snapshot_tree(root)
    await ws.move_file("app", "service")
    await ws.restore("safe", confirm=True)
    assert snapshot_tree(root) == expected
