"""A checkpoint records the whole tree, and a restore modifies only the files that history covers."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import (
    invoke_tool,
    invoke_tool_text,
    raises_code,
    require_program,
    snapshot_tree,
    write_files,
)
from txfs import Options, Replace

FILES = {"a.txt": "a\n", "src/b.py": "b\n", "src/deep/c.py": "c\n", "empty/": "", "blob": b"\0\1\2"}


@pytest.fixture(params=["scanning", "watching"])
async def ws(ws, root, request):
    write_files(root, FILES)
    if request.param == "scanning":
        yield ws
        return
    async with ws.enable_watchers():
        yield ws


async def list_change_kinds(ws):
    return [change.kind for change in (await ws.history()).changes]


async def test_restore_reverts_external_changes_and_can_be_undone(ws, root):
    os.symlink("a.txt", root / "link")
    (root / "src/b.py").chmod(0o755)
    before = snapshot_tree(root)
    await ws.checkpoint("start")
    shutil.rmtree(root / "src")
    (root / "empty").rmdir()
    (root / "link").unlink()
    (root / "blob").unlink()
    write_files(root, {"a.txt": "changed\n", "new/file": "new", "blob/inner": "x", "empty": "a file now"})
    after = snapshot_tree(root)
    await ws.restore("start", confirm=True)
    assert snapshot_tree(root) == before
    await ws.undo()
    assert snapshot_tree(root) == after


async def test_checkpoint_of_unchanged_tree_adds_no_change(ws):
    first, second = await ws.checkpoint(), await ws.checkpoint()
    assert (first.change, first.coverage.files, first.coverage.size) == (second.change, 4, 9)
    assert first.checkpoint != second.checkpoint
    assert await list_change_kinds(ws) == ["snapshot"]


async def test_write_within_timestamp_resolution_of_scan_is_detected(ws, root):
    await ws.checkpoint()
    status = (root / "a.txt").stat()
    (root / "a.txt").write_text("z\n")
    os.utime(root / "a.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    (outcome,) = (await ws.record()).outcomes
    assert [(ws.show(e.path), e.action) for e in outcome.entries] == [("a.txt", "modified")]


async def test_restore_preserves_files_ignored_at_the_checkpoint(ws, root):
    write_files(root, {".gitignore": "data/\n*.log\n", "data/precious": "p", "src/run.log": "log"})
    await ws.checkpoint("start")
    write_files(root, {".gitignore": "", "data/later": "l"})
    await ws.checkpoint()
    await ws.restore("start", confirm=True)
    assert (root / ".gitignore").read_text() == "data/\n*.log\n"
    assert {"data/precious", "data/later", "src/run.log"} <= snapshot_tree(root).keys()


async def test_restore_deletes_external_file_later_edited_through_txfs(ws, root):
    before = snapshot_tree(root)
    await ws.checkpoint("start")
    write_files(root, {"new/made.txt": "by a shell\n"})
    await ws.append_file("new/made.txt", "by txfs\n")
    await ws.restore("start", confirm=True)
    assert snapshot_tree(root) == before


async def test_restore_keeps_new_directory_that_contains_ignored_file(ws, root):
    write_files(root, {".gitignore": "*.log\n"})
    await ws.checkpoint("start")
    write_files(root, {"new/code.py": "x", "new/run.log": "log"})
    outcome = await ws.restore("start", confirm=True)
    assert os.listdir(root / "new") == ["run.log"]
    assert outcome.notes == ["Kept new: it contains files that history does not cover."]


async def test_restore_moves_directory_back_with_uncaptured_files(ws, root):
    write_files(
        root, {".gitignore": "*.log\n", "src/run.log": "log", "src/.env": "secret", "src/.git/HEAD": "h"}
    )
    before = snapshot_tree(root)
    await ws.checkpoint("start")
    await ws.move_file("src", "lib")
    await ws.edit_file("lib/b.py", [Replace("b", "B")])
    await ws.restore("start", confirm=True)
    assert snapshot_tree(root) == before


async def test_checkpoint_reply_lists_excluded_paths(ws, root):
    write_files(
        root, {".gitignore": "build/\n", "build/x": "x", ".env": "KEY=1", ".git/HEAD": "h", "big": "x" * 2000}
    )
    limited = ws.with_roots(root, Options(max_scan_file_bytes=1000))
    text = await invoke_tool_text(limited, "checkpoint", name="start")
    assert text.splitlines() == [
        "checkpoint start, as of change 1: 5 files, 16 B",
        "Backed up ignored files: 1 file, 1 B (build/); secrets: 1 file; git: 1 file, 1 B (.git/).",
        "Not covered: 1 file, 2.0 kB (big): over `max_scan_file_bytes`.",
    ]
    with raises_code("unavailable"):
        await ws.read_file("big", at="start")


@pytest.mark.parametrize("limit", [{"max_scan_files": 2}, {"max_scan_bytes": 5}])
async def test_restore_deletes_nothing_beyond_the_scan_limit(ws, root, limit):
    result = await ws.with_roots(root, Options(**limit)).checkpoint("part")
    assert result.coverage.stopped_by == next(iter(limit))
    before = snapshot_tree(root)
    await ws.checkpoint()
    await ws.restore("part", confirm=True)
    assert snapshot_tree(root) == before


async def test_file_that_grew_past_the_size_limit_is_restored(ws, root):
    limited = ws.with_roots(root, Options(max_scan_file_bytes=1000))
    await limited.checkpoint("start")
    write_files(root, {"a.txt": "x" * 2000})
    await limited.restore("start", confirm=True)
    assert (root / "a.txt").read_text() == "a\n"
    await limited.undo()
    assert (root / "a.txt").read_text() == "x" * 2000


@pytest.mark.skipif(sys.platform == "win32", reason="no FIFOs")
async def test_scan_tolerates_fifo_and_symlink_loop(ws, root):
    os.mkfifo(root / "pipe")
    os.symlink("loop", root / "loop")
    assert (await ws.checkpoint()).coverage.left_out["special"].examples == [str(root / "pipe")]


async def test_restore_of_one_path_preserves_the_others(ws, root):
    await ws.checkpoint("start")
    shutil.rmtree(root / "src")
    write_files(root, {"a.txt": "changed\n"})
    await ws.restore("start", path="src/deep", confirm=True)
    assert (root / "src/deep/c.py").read_text() == "c\n"
    assert not (root / "src/b.py").exists()
    assert (root / "a.txt").read_text() == "changed\n"


async def test_checkpoint_of_directory_restores_only_that_directory(ws, root):
    await ws.checkpoint()
    await ws.checkpoint("src-only", path="src")
    write_files(root, {"a.txt": "changed\n", "src/b.py": "changed\n"})
    await ws.restore("src-only", confirm=True)
    assert [(root / name).read_text() for name in ("a.txt", "src/b.py")] == ["changed\n", "b\n"]


async def test_restore_needs_confirm_and_dry_run_changes_nothing(ws, root):
    await ws.checkpoint("start")
    write_files(root, {"a.txt": "changed\n"})
    assert (await invoke_tool(ws, "restore", to="start")).code == "needs_confirm"
    assert "-changed\n+a\n" in await invoke_tool_text(ws, "restore", to="start", dry_run=True)
    assert (root / "a.txt").read_text() == "changed\n"


async def test_restore_conflicts_with_other_sessions_change_unless_forced(ws, other, root):
    await ws.checkpoint("start")
    await other.append_file("a.txt", "theirs\n", reason="a fix")
    with raises_code("conflict") as caught:
        await ws.restore("start", confirm=True)
    assert "a.txt was changed by b in change 2 (a fix)" in caught.value.detail
    await ws.restore("start", confirm=True, force=True)
    await ws.append_file("a.txt", "own\n")
    await ws.restore("start", confirm=True)
    assert (root / "a.txt").read_text() == "a\n"


async def test_restore_respects_reservations(ws, other, root):
    await ws.checkpoint("start")
    write_files(root, {"src/b.py": "changed\n"})
    await other.lock_paths(["src"])
    with raises_code("locked"):
        await ws.restore("start", confirm=True, force=True)


async def test_restore_to_change_skips_files_with_unknown_content(ws, root):
    for path in root.rglob("*"):
        os.utime(path, (0, 0))
    revision = (await ws.write_file("first.txt", "1")).change
    await ws.write_file("second.txt", "2")
    write_files(root, {"a.txt": "external, after the revision\n"})
    await ws.append_file("a.txt", "more\n")
    outcome = await ws.restore(revision, confirm=True)
    assert not (root / "second.txt").exists()
    assert (root / "a.txt").read_text() == "external, after the revision\nmore\n"
    assert outcome.notes == ["Not restored, as history has no content at that revision: a.txt."]
    with raises_code("unavailable"):
        await ws.restore(revision, path="a.txt", confirm=True)


@pytest.mark.parametrize("name", ["42", "10m ago", "a\nb", "x" * 101])
async def test_invalid_checkpoint_name_is_refused(ws, name):
    with raises_code("invalid"):
        await ws.checkpoint(name)


async def test_reused_checkpoint_name_is_replaced_and_can_be_deleted(ws, root):
    await ws.checkpoint("mark")
    write_files(root, {"a.txt": "second\n"})
    await ws.checkpoint("mark")
    assert (await ws.read_file("a.txt", at="mark")).content == "second\n"
    assert [each.name for each in await ws.checkpoints()] == ["mark"]
    await ws.delete_checkpoint("mark")
    assert await ws.checkpoints() == []


async def test_diff_from_checkpoint_to_disk_applies_with_git(ws, root, tmp_path):
    await ws.checkpoint("start")
    copy = shutil.copytree(root, tmp_path / "copy")
    (root / "src/b.py").rename(root / "b.py")
    (root / "a.txt").unlink()
    write_files(root, {"new.txt": "new\n", "blob": b"\0\3"})
    patch = (await ws.diff(start="start")).patch
    subprocess.run([require_program("git"), "apply"], input=patch.encode(), cwd=copy, check=True)
    assert snapshot_tree(copy) == snapshot_tree(root)
