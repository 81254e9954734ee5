"""Pruning keeps the store near its size limit, and never evicts pinned content."""

import asyncio
import json
import random
import time

import pytest

from tests.faults.injector import KILL, sweep_faults
from tests.support import invoke_tool_text, raises_code, run_cli, snapshot_tree, write_files
from txfs import Options, Replace

KB = 1000
make_random_bytes = random.Random(1).randbytes


def get_store_size(store):
    return sum(file.stat().st_size for file in store.glob("history.db*"))


@pytest.fixture
def limited_ws(ws, root):
    return ws.with_roots(root, Options(max_store_bytes=2000 * KB))


async def write_versions(workspace, count, size=100 * KB):
    for _ in range(count):
        await workspace.write_file("churn", make_random_bytes(size), overwrite=True)


@pytest.mark.slow
async def test_thousand_edits_of_large_file_use_little_space(ws, root, store):
    lines = [f"{number} {make_random_bytes(20).hex()}\n" for number in range(22_000)]
    write_files(root, {"big.txt": "".join(lines)})
    for number in range(0, 21_000, 21):
        await ws.edit_file("big.txt", [Replace(lines[number], f"edit {number}\n")])
        lines[number] = f"edit {number}\n"
        if number == 21 * 499:
            midpoint_content = "".join(lines)
    await ws.gc()
    assert (root / "big.txt").stat().st_size > 950 * KB
    assert get_store_size(store) < 10_000 * KB
    assert (await ws.read_file("big.txt", at=500)).content == midpoint_content


async def test_automatic_pruning_evicts_old_content_and_marks_entries(limited_ws, root):
    await write_versions(limited_ws, 60)
    before = (root / "churn").read_bytes()
    await write_versions(limited_ws, 1)
    status = await limited_ws.status()
    assert status.store_bytes <= status.max_store_bytes and not status.problems
    changes = json.loads(await invoke_tool_text(limited_ws, "history", limit=100, response_format="json"))[
        "changes"
    ]
    assert [change["files"][0].get("pruned") for change in (changes[0], changes[-1])] == [None, True]
    assert len(changes) == 61
    now = snapshot_tree(root)
    with raises_code("unavailable"):
        await limited_ws.undo(2, force=True)
    assert snapshot_tree(root) == now
    await limited_ws.undo()
    assert (root / "churn").read_bytes() == before


async def test_large_deletion_does_not_evict_earlier_small_changes(limited_ws, root, monkeypatch):
    with monkeypatch.context() as yesterday:
        yesterday.setattr(time, "time", lambda real=time.time: real() - 86_400)
        await limited_ws.write_file("notes.txt", "yesterday's")
        await limited_ws.write_file("notes.txt", "work")
    write_files(root, {f"node_modules/{number}": make_random_bytes(10 * KB) for number in range(300)})
    await limited_ws.delete_file("node_modules", confirm=True, recursive=True)
    assert "may not be pruned" in await invoke_tool_text(limited_ws, "status")
    await write_versions(limited_ws, 5)
    assert (await limited_ws.read_file("notes.txt", at=1)).content == "yesterday's"
    assert not (await limited_ws.status()).problems


async def test_pruning_retains_named_checkpoint_staged_content_and_scanned_tree(limited_ws, root):
    write_files(root, {"named": (checkpoint_content := make_random_bytes(200 * KB))})
    await limited_ws.checkpoint("keep")
    write_files(root, {"named": "changed", "current": (current := make_random_bytes(200 * KB))})
    await limited_ws.checkpoint()
    transaction = await limited_ws.begin()
    await limited_ws.write_file("staged", staged := make_random_bytes(200 * KB), transaction=transaction)
    await write_versions(limited_ws, 60)
    await limited_ws.commit(transaction)
    async with limited_ws.command():
        (root / "current").unlink()
    await limited_ws.undo()
    assert [(root / name).read_bytes() for name in ("current", "staged")] == [current, staged]
    assert await limited_ws.read_bytes("named", at="keep") == checkpoint_content


async def test_tree_with_expired_scan_is_saved_again(limited_ws, root, monkeypatch):
    write_files(root, {"old": (old := make_random_bytes(900 * KB))})
    with monkeypatch.context() as last_month:
        last_month.setattr(time, "time", lambda real=time.time: real() - 30 * 86_400)
        await limited_ws.checkpoint()
    await write_versions(limited_ws, 30)
    with raises_code("unavailable"):
        await limited_ws.read_bytes("old", at=1)
    async with limited_ws.command():
        (root / "old").unlink()
    await limited_ws.undo()
    assert (root / "old").read_bytes() == old


async def test_default_size_limit_yields_to_larger_configured_limit(ws, root):
    await ws.with_roots(root, Options(max_store_bytes=50 * 2**30)).write_file("a", "a")
    assert (await ws.status()).max_store_bytes == 50 * 2**30


@pytest.mark.slow
async def test_gc_frees_space_of_pruned_and_abandoned_content(ws, root, store):
    await write_versions(ws, 30)
    transaction = await ws.begin()
    await ws.write_file("staged", make_random_bytes(3000 * KB), transaction=transaction)
    await ws.rollback(transaction)
    assert json.loads(run_cli("gc", "--json", cwd=root).stdout)["versions"] == 0
    assert 3000 * KB < get_store_size(store) < 3500 * KB
    run_cli("gc", cwd=root, env={"TXFS_MAX_STORE_BYTES": "1MB"})
    assert get_store_size(store) < 1100 * KB


@pytest.mark.slow
async def test_kill_at_any_call_of_pruning_leaves_store_consistent(ws, limited_ws, root):
    for fault in sweep_faults(KILL):
        await ws.write_file("large", make_random_bytes(9000 * KB), overwrite=True)
        await ws.write_file("large", "small")
        await write_versions(ws, 22, KB)
        before = snapshot_tree(root)
        await write_versions(ws, 1)
        with fault:
            await limited_ws.gc()
        assert (await ws.check()).ok, fault
        await ws.undo()
        assert snapshot_tree(root) == before
        await limited_ws.gc()


@pytest.mark.slow
async def test_pruning_retains_blobs_needed_by_concurrent_writer(limited_ws, root):
    """The writer keeps reusing old blobs, which are the ones that pruning evicts first."""
    versions = [make_random_bytes(100 * KB) for _ in range(30)]

    async def write():
        for version in versions * 3:
            before = snapshot_tree(root)
            await limited_ws.write_file("file", version, overwrite=True)
            await limited_ws.undo()
            assert snapshot_tree(root) == before
            await limited_ws.redo()

    writer = asyncio.create_task(write())
    while not writer.done():
        await limited_ws.gc()
    await writer


async def test_interrupted_change_in_a_deleted_project_pins_only_its_own_content(ws, limited_ws, tmp_path):
    project, content = tmp_path.resolve() / "project", make_random_bytes(50 * KB)
    for fault in sweep_faults(KILL):
        await ws.status()  # Recovers the previous round.
        write_files(project, {"a": content})
        with fault:
            await ws.with_roots(project).delete_file("a", confirm=True)
        if fault.failed_call == "remove_file":
            break
    project.rename(tmp_path / "unmounted")
    await write_versions(limited_ws, 60)
    assert (await limited_ws.status()).store_bytes <= 2000 * KB
    (tmp_path / "unmounted").rename(project)
    await ws.with_roots(project).undo()
    assert (project / "a").read_bytes() == content
