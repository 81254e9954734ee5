"""Mode changes are undone, in a process that permission bits apply to."""

import mmap
import os
import subprocess
import sys

import pytest

from tests.history.test_backup_tiers import run_shell
from tests.support import require_program, wait_for_mtime_tick, write_files
from txfs.fs import stat
from txfs.history.scan import traversal
from txfs.store.stat_cache import UNKNOWN_MODE_SIGNATURE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="drops Linux capabilities")

UNPRIVILEGED_SCRIPT = """
import asyncio, os, pathlib, sys
from tests.history.test_backup_tiers import list_unrestored, run_shell
from tests.support import snapshot_tree, wait_for_mtime_tick
from txfs import Workspace

async def main(root):
    assert not os.access(root / "secret", os.R_OK)
    async with Workspace(root, session="a") as ws:
        await run_shell(ws, "rm -f secret")
        assert list_unrestored(ws, await ws.undo()) == {"secret": "it was unreadable"}
        before = snapshot_tree(root)
        for script in sys.argv[2:]:
            await ws.checkpoint()
            await wait_for_mtime_tick()
            await run_shell(ws, script)
            after = None if "00" in script else snapshot_tree(root)  # It cannot read modes 000 and 600.
            assert (await ws.undo()).unrestored == [], script
            assert snapshot_tree(root) == before, script
            await ws.redo()
            assert after is None or snapshot_tree(root) == after, script
            await ws.undo()
            assert snapshot_tree(root) == before, script
        await run_shell(ws, "echo x > d/sub/b; echo x > f")
        await run_shell(ws, "chmod 000 d")
        assert list(list_unrestored(ws, await ws.undo(steps=2))) == ["d"]
        assert (await ws.undo()).unrestored == []
        assert snapshot_tree(root) == before
        await ws.checkpoint("start")
        await run_shell(ws, "chmod 000 f; chmod -R a-w d")
        await ws.restore("start", confirm=True)
        assert snapshot_tree(root) == before

asyncio.run(main(pathlib.Path(sys.argv[1])))
"""


@pytest.mark.slow
def test_modes_are_restored_without_privileges(root, store):
    write_files(
        root, {"d/a": "a", "d/sub/b": "b", "f": "f", "secret": "s", "out/x": "x", ".gitignore": "out/"}
    )
    write_files(root, {"d/ro/c": "c"})
    (root / "d/ro").chmod(0o555)
    (root / "secret").chmod(0)
    scripts = ["chmod -R a-w d", "chmod 000 f", "chmod 000 d", "chmod 600 d", "chmod -R a-w out"]
    scripts.append("echo x > d/sub/b; rm d/a; mkdir d/new; chmod -R a-w d")
    scripts.append("chmod u+w d/ro; mv d/ro d/moved; chmod a-w d/moved d")
    prefix = [] if os.geteuid() else [require_program("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
    command = [*prefix, sys.executable, "-c", UNPRIVILEGED_SCRIPT, root, *scripts]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


async def test_mode_that_old_scans_did_not_follow_is_no_change(ws, root, monkeypatch):
    write_files(root, {"d/a": "a"})
    with monkeypatch.context() as patch:
        patch.setattr(traversal, "_get_mode", lambda entry: UNKNOWN_MODE_SIGNATURE)
        await ws.checkpoint("old")
        (root / "d").chmod(0o700)
        await ws.begin_command("sh")
    assert (await ws.end_command("sh")).outcomes == []
    await run_shell(ws, "rm d/a")
    await ws.restore("old", confirm=True)
    assert (root / "d/a").exists() and (root / "d").stat().st_mode & 0o777 == 0o700


async def test_checkpoint_includes_a_second_write_to_a_dirty_mapped_page(ws, root, monkeypatch):
    monkeypatch.setattr(stat, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    write_files(root, {"d/f": "old"})
    async with ws.enable_watchers():
        await ws.checkpoint()
        with open(root / "d/f", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            for content in (b"one", b"two"):
                mapping[:] = content
                await wait_for_mtime_tick()
                await ws.checkpoint(content.decode())
    assert await ws.read_bytes("d/f", at="two") == await ws.read_bytes("d/f")
