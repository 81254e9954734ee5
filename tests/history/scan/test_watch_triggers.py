"""On Linux, inotify triggers the scans of `watch`, and `watchfiles` is not imported."""

import asyncio
import sys
from contextlib import aclosing

import pytest

from tests.support import write_files
from txfs.history.scan import watcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


@pytest.fixture(autouse=True)
def block_watchfiles_import(monkeypatch):
    monkeypatch.setitem(sys.modules, "watchfiles", None)
    monkeypatch.setattr(watcher, "_MAX_DEBOUNCE_SECONDS", 0.1)


async def record_edit(ws, root, results, path):
    """Write `path` while `watch` is waiting, and return the paths that it then records."""
    pending = asyncio.ensure_future(anext(results))
    await asyncio.sleep(0.2)
    write_files(root, {path: "content\n"})
    (outcome,) = (await asyncio.wait_for(pending, 30)).outcomes
    return [ws.show(entry.path) for entry in outcome.entries]


async def test_events_trigger_scans_in_new_directories_and_after_a_full_scan(ws, root, monkeypatch):
    monkeypatch.setattr(watcher, "_PERIODIC_SCAN_SECONDS", 3600)
    async with aclosing(ws.watch()) as results:
        await anext(results)
        assert await record_edit(ws, root, results, "new/a.txt") == ["new", "new/a.txt"]
        assert await record_edit(ws, root, results, "new/b.txt") == ["new/b.txt"]
        (root / ".git").mkdir()  # Forces a full scan, which replaces the inotify instance.
        assert await record_edit(ws, root, results, "c.txt") == ["c.txt"]
        assert await record_edit(ws, root, results, "new/d.txt") == ["new/d.txt"]


async def test_periodic_scan_records_edits_when_inotify_is_unavailable(ws, root, monkeypatch):
    def raise_instance_limit():
        raise OSError

    monkeypatch.setattr("inotify_simple.INotify", raise_instance_limit)
    monkeypatch.setattr(watcher, "_PERIODIC_SCAN_SECONDS", 0.3)
    async with aclosing(ws.watch()) as results:
        await anext(results)
        assert await record_edit(ws, root, results, "a.txt") == ["a.txt"]
