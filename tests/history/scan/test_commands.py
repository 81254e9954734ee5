"""The modifications of a shell command or a client's tool become one change of the right session."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.support import TXFS_COMMAND, run_cli, snapshot_tree, write_files
from txfs import Options

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")


@pytest.fixture(autouse=True)
def initial_files(root):
    write_files(root, {"a.txt": "a\n", "src/b.py": "b\n", "src/deep/c.py": "c\n", ".gitignore": "*.log\n"})


async def summarize_changes(ws):
    changes = (await ws.history()).changes
    return [
        (c.session, c.kind, c.uncertain, sorted(ws.show(e.path) for e in c.entries))
        for c in reversed(changes)
        if c.kind != "snapshot"
    ]


@posix_only
async def test_undo_of_run_restores_deleted_directory(ws, root):
    (root / "src/b.py").chmod(0o700)
    before = snapshot_tree(root)
    process = run_cli("run", "--", "rm", "-rf", "src", cwd=root)
    assert "change 2: 4 deleted" in process.stderr
    run_cli("undo", cwd=root)
    assert snapshot_tree(root) == before


@posix_only
async def test_run_forwards_status_and_output_and_records_failed_command(ws, root):
    process = run_cli("run", "sh", "-c", "echo out; echo x >> a.txt; exit 7", cwd=root, status=7)
    assert process.stdout == "out\n"
    assert await summarize_changes(ws) == [("cli", "run", False, ["a.txt"])]
    assert "Could not run" in run_cli("run", "no-such-program", cwd=root, status=127).stderr


@posix_only
async def test_terminated_command_is_recorded(ws, root):
    child = subprocess.Popen([*TXFS_COMMAND, "run", "sh", "-c", "rm a.txt; exec sleep 60"], cwd=root)
    while (root / "a.txt").exists():
        time.sleep(0.01)
    time.sleep(0.05)
    child.terminate()
    assert child.wait() == 128 + signal.SIGTERM
    assert await summarize_changes(ws) == [("cli", "run", False, ["a.txt"])]


async def test_run_is_refused_when_scan_exceeds_limit(ws, root):
    command = [sys.executable, "-c", "import os; os.remove('a.txt')"]
    process = run_cli("run", *command, cwd=root, status=1, env={"TXFS_MAX_SCAN_FILES": "2"})
    assert "max_scan_files" in process.stderr
    assert (root / "a.txt").exists()


async def test_earlier_external_edits_are_not_attributed_to_command(ws, root):
    await ws.record()
    write_files(root, {"a.txt": "external\n"})
    async with ws.command("tidy"):
        write_files(root, {"src/b.py": "the command's\n"})
    assert await summarize_changes(ws) == [
        ("outside", "external", False, ["a.txt"]),
        ("a", "run", False, ["src/b.py"]),
    ]
    await ws.undo()
    assert (root / "a.txt").read_text() == "external\n"


async def test_undo_of_command_that_unignores_files_deletes_none(ws, root):
    write_files(root, {"old.log": "precious"})
    before = snapshot_tree(root)
    async with ws.command():
        write_files(root, {".gitignore": ""})
    await ws.undo()
    assert snapshot_tree(root) == before


async def test_shell_move_is_followed_and_undone(ws, root):
    await ws.append_file("src/b.py", "more\n")
    before = snapshot_tree(root)
    async with ws.command():
        (root / "src").rename(root / "lib")
    assert [c.kind for c in (await ws.history("lib/b.py")).changes] == ["run", "append"]
    await ws.undo()
    assert snapshot_tree(root) == before


@posix_only
async def test_undo_by_symlink_path_preserves_its_target(ws, root):
    async with ws.command() as scan_result:
        write_files(root, {"target": "x"})
        os.symlink("target", root / "link")
    await ws.append_file("target", "later")
    await ws.undo(scan_result.outcomes[0].change, path="link")
    assert not (root / "link").is_symlink() and (root / "target").read_text() == "xlater"


async def test_undo_restores_file_written_by_txfs_and_deleted_by_command(ws, root):
    async with ws.command():
        await ws.write_file("made/new.txt", "new")
        shutil.rmtree(root / "made")
    await ws.undo()
    assert (root / "made/new.txt").read_text() == "new"


async def test_txfs_write_during_command_is_recorded_once(ws, other, root):
    async with ws.command():
        await other.append_file("a.txt", "theirs\n")
    assert await summarize_changes(ws) == [("b", "append", False, ["a.txt"])]


async def test_overlapping_commands_are_marked_uncertain(ws, other, root):
    await ws.begin_command("one")
    await other.begin_command("two")
    write_files(root, {"a.txt": "whose?\n"})
    await ws.end_command("one")
    write_files(root, {"src/b.py": "the only command left\n"})
    await other.end_command("two")
    await ws.begin_command("three")
    write_files(root, {"a.txt": "mine\n"})
    await ws.end_command("three")
    assert [row[:3] for row in await summarize_changes(ws)] == [
        ("a", "run", True),
        ("b", "run", False),
        ("a", "run", False),
    ]


async def test_command_with_paths_records_only_those_even_if_ignored(ws, root):
    before = snapshot_tree(root)
    await ws.begin_command("edit", ["new/dir/x.log"])
    write_files(root, {"new/dir/x.log": "x", "a.txt": "external\n"})
    await ws.end_command("edit", paths=["new/dir/x.log"], kind="write")
    await ws.end_command("edit", paths=["new/dir/x.log"], kind="write")
    assert await summarize_changes(ws) == [("a", "write", False, ["new", "new/dir", "new/dir/x.log"])]
    await ws.undo()
    assert snapshot_tree(root).keys() == before.keys()


async def test_denied_file_is_never_stored(ws, root):
    restricted = ws.with_roots(root, Options(deny=["secret/"]))
    write_files(root, {".env": "1", "secret/key": "1"})
    async with restricted.command():
        write_files(root, {".env": "2", "secret/key": "2"})
    await restricted.end_command("edit", paths=[".env", "secret/key"])
    stored = {ws.show(e.path) for c in (await ws.history(files_per_change=None)).changes for e in c.entries}
    assert stored == {".gitignore", "a.txt", "src", "src/b.py", "src/deep", "src/deep/c.py"}


async def test_scans_concurrent_with_writes_record_nothing_twice(ws, other, root):
    async def append_lines(number):
        for _ in range(25):
            await other.append_file(f"src/{number}.txt", "line\n")

    async with ws.enable_watchers():
        writers = asyncio.gather(*map(append_lines, range(3)))
        while not writers.done():
            await ws.record()
        await writers
    kinds = [change.kind for change in (await ws.history(limit=None)).changes]
    assert [kind for kind in kinds if kind != "snapshot"] == ["append"] * 75


@pytest.mark.skipif(sys.platform != "linux", reason="incremental scans need inotify")
async def test_inotify_overflow_causes_full_scan(ws, root):
    with open("/proc/sys/fs/inotify/max_queued_events") as file:
        if (max_events := int(file.read())) > 100_000:
            pytest.skip("the queue is too long to fill")
    async with ws.enable_watchers():
        await ws.record()
        for number in range(max_events + 10):
            os.utime(root / ("a.txt", ".gitignore")[number % 2])
        write_files(root, {"src/deep/c.py": "its event is lost\n"})
        await ws.record()
    assert await summarize_changes(ws) == [("outside", "external", False, ["src/deep/c.py"])]


async def test_watch_records_external_edits_and_does_not_split_commands(ws, root):
    background_prefix = ["sh", "-c", 'trap "" INT; exec "$@"', "-"]  # As a script starts it, with `&`.
    watch = subprocess.Popen(
        [*background_prefix, *TXFS_COMMAND, "watch", "--json"],
        cwd=root,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    with watch:
        try:
            assert b"4 files" in watch.stderr.readline()
            async with ws.command():
                write_files(root, {"src/b.py": "first\n"})
                await asyncio.sleep(0.4)
                write_files(root, {"src/deep/c.py": "second\n"})
            write_files(root, {"a.txt": "edited\n"})
            assert json.loads(watch.stdout.readline())["files"] == [{"path": "a.txt", "action": "modified"}]
        finally:
            watch.terminate()
    assert (await summarize_changes(ws))[0] == ("a", "run", False, ["src/b.py", "src/deep/c.py"])
