"""Reads of files that another program modifies concurrently."""

import pytest

from tests.support import raises_code, wait_for_mtime_tick, write_files
from txfs.fs import stat


@pytest.mark.parametrize("method", ["blame", "read_bytes", "diff"])
async def test_file_deleted_during_read_raises_conflict(ws, root, monkeypatch, method):
    await ws.write_file("a.txt", "a\n")
    load = stat.load_state

    def delete_then_load(file_stat, *arguments):
        (root / "a.txt").unlink(missing_ok=True)
        return load(file_stat, *arguments)

    monkeypatch.setattr(stat, "load_state", delete_then_load)
    with raises_code("conflict"):
        await (ws.diff(start=0) if method == "diff" else getattr(ws, method)("a.txt"))


async def test_diff_to_disk_reports_external_edit_of_moved_file(ws, root):
    write_files(root, {"a.txt": "one\n"})
    revision = (await ws.move_file("a.txt", "b.txt")).change
    assert not (await ws.diff(start=revision)).patch
    await wait_for_mtime_tick()
    write_files(root, {"b.txt": "two\n"})
    assert "-one\n+two\n" in (await ws.diff(start=revision, exact=False)).patch
