"""Writes on a real tmpfs that is full, and moves across real devices."""

import os
import random
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.faults.scenarios import make_delete
from tests.support import raises_code, run_cli, snapshot_tree, write_files
from txfs import Options, TxfsError, Workspace
from txfs.core import operations as ops

PAGE_BYTES = 4096


def make_random_pages(seed, pages):
    return random.Random(seed).randbytes(pages * PAGE_BYTES)


@pytest.fixture
def small(tmp_path):
    """The mount point of a 4 MB tmpfs."""
    directory = tmp_path.resolve() / "small"
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=4m,nr_inodes=200", "tmpfs", directory]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("mounting a tmpfs needs Linux and root")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def fill_disk(disk, free_pages=0):
    with open(disk / "filler", "wb", buffering=0) as filler:
        if page_count := os.statvfs(disk).f_bavail - free_pages:
            os.posix_fallocate(filler.fileno(), 0, page_count * PAGE_BYTES)
    yield
    (disk / "filler").unlink()


@contextmanager
def exhaust_inodes(disk, free):
    (disk / "filler").mkdir()
    for index in range(os.statvfs(disk).f_favail - free):
        (disk / "filler" / str(index)).touch()
    yield
    shutil.rmtree(disk / "filler")


def make_batch(seed):
    writes = [
        ops.Write(name, make_random_pages(f"{seed}{name}", 3), overwrite=True)
        for name in ("a", "d/b", "new/c")
    ]
    return [*writes, ops.Move("m", "d/m"), make_delete("gone")]


INITIAL_FILES = {
    "a": make_random_pages(1, 3),
    "d/b": make_random_pages(2, 3),
    "m": "moved",
    "gone/x": make_random_pages(3, 2),
}


async def apply_under_space_limits(root, store, space_limits):
    """Apply a batch under each limit, in a workspace opened before the disk filled. Return the errors."""
    write_files(root, INITIAL_FILES)
    before, errors = snapshot_tree(root), []
    for index, space_limit in enumerate(space_limits):
        async with Workspace(root, store=store, session="a") as ws:
            await ws.status()
            with space_limit:
                try:
                    change = (await ws.apply(make_batch(index))).change
                except TxfsError as error:
                    change = errors.append(error)
                    assert snapshot_tree(root) == before
                assert await ws.read_bytes("a") == (
                    make_random_pages(f"{index}a", 3) if change else INITIAL_FILES["a"]
                )
                assert (await ws.read_file("d/m" if change else "m")).content == "moved"
            change = change or (await ws.apply(make_batch(index))).change
            assert (root / "new/c").read_bytes() == make_random_pages(f"{index}new/c", 3)
            await ws.undo(change)
            assert snapshot_tree(root) == before
            assert (await ws.check()).findings == []
    assert 0 < len(errors) < len(space_limits), (
        "the limits must include both insufficient and sufficient space"
    )
    assert {error.code for error in errors} == {"io"}
    assert all("No space left" in str(error) and "Free some space" in str(error) for error in errors), errors
    return errors


async def test_write_is_atomic_when_tree_disk_is_full(small, store):
    errors = await apply_under_space_limits(
        small / "root", store, [fill_disk(small, n) for n in range(0, 11, 2)]
    )
    assert all(error.path.startswith(str(small / "root")) for error in errors)


async def test_write_is_atomic_when_tree_disk_has_no_inodes(small, store):
    await apply_under_space_limits(small / "root", store, [exhaust_inodes(small, n) for n in range(5)])


async def test_write_is_atomic_when_store_disk_is_full(small, root, empty_store):
    store = shutil.copytree(empty_store, small / "store")
    errors = await apply_under_space_limits(root, store, [fill_disk(small, n) for n in range(0, 70, 3)])
    assert {error.path for error in errors} == {str(store)}


async def test_write_is_atomic_when_shared_disk_is_full(small, empty_store):
    store = shutil.copytree(empty_store, small / "store")
    await apply_under_space_limits(small / "root", store, [fill_disk(small, n) for n in range(0, 80, 5)])


async def test_delete_frees_space_and_undo_can_be_retried_on_full_disk(small, store):
    write_files(root := small / "root", {"big": make_random_pages(0, 50)})
    async with Workspace(root, store=store) as ws:
        with fill_disk(small):
            await ws.delete_file("big", confirm=True)
            await ws.write_file("other", make_random_pages(1, 40))
            with raises_code("io"):
                await ws.undo(1)
            assert os.listdir(root) == ["other"]
        await ws.undo(1)
    assert (root / "big").read_bytes() == make_random_pages(0, 50)


@pytest.mark.parametrize("is_new", [True, False], ids=["a new store", "an existing store"])
async def test_first_write_fails_cleanly_when_store_disk_is_full(small, root, empty_store, is_new):
    for free in (0, 1, 4, 9, 12, 30):
        store = small / "store" if is_new else shutil.copytree(empty_store, small / "store")
        async with Workspace(root, store=store) as ws:
            with fill_disk(small, free), raises_code("io") as caught:
                await ws.write_file(f"{free}", make_random_pages(0, 40))
            assert caught.value.path == str(store)
            assert "room" in caught.value.hint or "space" in caught.value.hint
            assert not (root / f"{free}").exists()
            await ws.write_file(f"{free}", make_random_pages(0, 40))
            assert (await ws.check()).findings == []
        shutil.rmtree(store)


async def test_directory_move_across_devices_can_be_undone(small, root, store):
    write_files(root, {"d/run.sh": "#!/bin/sh\n", "d/sub/data": make_random_pages(0, 300), "d/empty/": ""})
    (root / "d/run.sh").chmod(0o751)
    (root / "d/link").symlink_to("run.sh")
    before = snapshot_tree(root)
    assert root.stat().st_dev != small.stat().st_dev
    (small / "target").mkdir()
    async with Workspace([root, small / "target"], store=store) as ws:
        with fill_disk(small, 100), raises_code("io"):
            await ws.move_file("d", small / "target/d")
        assert (snapshot_tree(root), snapshot_tree(small / "target")) == (before, {})
        await ws.move_file("d", small / "target/d")
        assert (snapshot_tree(root), snapshot_tree(small / "target")) == ({}, before)
        await ws.undo()
        assert (snapshot_tree(root), snapshot_tree(small / "target")) == (before, {})


async def test_delete_of_directory_containing_mount_point_is_refused(small, store):
    write_files(small, {"inside": "on the other device"})
    write_files(root := small.parent / "project", {"d/a": "a", "d/mnt/": ""})
    subprocess.run(["mount", "--bind", small, root / "d/mnt"], check=True)
    try:
        before = snapshot_tree(root)
        async with Workspace(root, store=store) as ws:
            with raises_code("denied"):
                await ws.delete_file("d", confirm=True, recursive=True)
        assert snapshot_tree(root) == before
    finally:
        for mount in root.glob("*/mnt"):
            subprocess.run(["umount", "--lazy", mount], check=True)


@pytest.mark.slow
async def test_status_and_gc_work_in_new_process_on_full_disk(small, root, empty_store):
    store = shutil.copytree(empty_store, small / "store")
    for seed in range(30):
        async with Workspace(root, store=store) as ws:
            await ws.write_file("a", make_random_pages(seed, 10), overwrite=True)
    with fill_disk(small):
        assert "disk is full" in run_cli("status", "--store", store, cwd=root).stdout
    with fill_disk(small):
        run_cli("gc", "--store", store, cwd=root, env={"TXFS_MAX_STORE_BYTES": "500kB"})
        assert (store / "history.db").stat().st_size < 700_000  # From 1.4 MB.
        async with Workspace(root, store=store) as ws:
            await ws.undo(30)
            assert (await ws.check()).findings == []


async def test_status_and_gc_work_after_server_fills_disk(small, root, empty_store):
    store = shutil.copytree(empty_store, small / "store")
    async with Workspace(root, store=store) as ws:
        with raises_code("io"):
            for seed in range(200):
                await ws.write_file("a", make_random_pages(seed, 10), overwrite=True)
        with fill_disk(small):
            assert "disk is full" in (await ws.as_session("new").status()).problems[0].message
            pruned = await ws.with_roots(root, Options(max_store_bytes=500_000)).gc()
            assert pruned.bytes_after < 700_000
            await ws.write_file("a", make_random_pages("after", 10), overwrite=True)


@pytest.mark.parametrize(
    "operation",
    [
        ops.Append("d/mounted", "new"),
        make_delete("d/mounted"),
        make_delete("d"),
        ops.Move("d/mounted", "moved"),
    ],
)
async def test_write_to_bind_mounted_file_is_refused(small, ws, root, tmp_path, operation):
    write_files(tmp_path, {"host": "old"})
    write_files(root, {"d/mounted": ""})
    subprocess.run(["mount", "--bind", tmp_path / "host", root / "d/mounted"], check=True)
    try:
        with raises_code("denied") as caught:
            await ws.apply([operation])
        assert "mount point" in caught.value.cause
        assert (root / "d/mounted").read_text() == "old"
    finally:
        for mount in root.glob("*/mounted"):
            subprocess.run(["umount", "--lazy", mount], check=True)
