"""Incremental scans find writes through hard links and mappings."""

import mmap
import sys

import pytest

from tests.history.test_backup_tiers import run_shell
from tests.support import wait_for_mtime_tick, write_files
from txfs.fs import platform, stat

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has incremental scans")


@pytest.fixture
async def watched(ws, root, monkeypatch):
    """A watched tree whose signatures are trusted at once."""
    monkeypatch.setattr(stat, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    write_files(root, {"a/f": "old\n", "b/": ""})
    await wait_for_mtime_tick()
    async with ws.enable_watchers():
        await run_shell(ws, "true")
        await run_shell(ws, "true")
        yield ws


@pytest.mark.parametrize("link", ["b/link", "../link"])
@pytest.mark.parametrize("setup", ["true", "cp a/f a/new; mv a/new a/f"])
async def test_write_through_a_temporary_hard_link_is_undone(watched, root, link, setup):
    await run_shell(watched, setup)
    await run_shell(watched, f"ln a/f {link}; echo new > {link}; rm {link}")
    await watched.undo()
    assert (root / "a/f").read_text() == "old\n"


async def test_beyond_the_watch_limit_linked_files_and_named_checkpoints_are_exact(ws, root, monkeypatch):
    monkeypatch.setattr(stat, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    monkeypatch.setattr(platform, "get_watch_limit", lambda: 16 * 8)
    write_files(root, {f"{index}": "" for index in range(20)} | {"a/linked": "old\n", "b/f": "old\n"})
    (root / "../link").hardlink_to(root / "a/linked")
    await wait_for_mtime_tick()
    async with ws.enable_watchers():
        await run_shell(ws, "true")
        await run_shell(ws, "echo new > ../link")
        await ws.undo()
        assert (root / "a/linked").read_text() == "old\n"
        await run_shell(ws, "ln b/f ../late; echo new > ../late")
        await ws.checkpoint("exact")
        assert await ws.read_bytes("b/f", at="exact") == b"new\n"


@pytest.mark.parametrize("is_opened_earlier", [False, True])
async def test_write_through_an_open_mapping_is_undone(watched, root, is_opened_earlier):
    with open(root / "a/f", "r+b") as file:
        if is_opened_earlier:
            await run_shell(watched, "true")
        async with watched.command():
            mapping = mmap.mmap(file.fileno(), 0)
            mapping[:3] = b"new"
        with mapping:
            await watched.undo()
    assert (root / "a/f").read_text() == "old\n"


async def test_idle_scan_reads_no_process_table_while_a_file_is_open(watched, root, monkeypatch):
    with open(root / "a/f", "a"):
        await run_shell(watched, "true")
        monkeypatch.delattr(platform, "get_mapped_files")
        assert await run_shell(watched, "cat a/f; ls a b; find .") == []
