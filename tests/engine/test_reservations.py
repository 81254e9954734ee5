"""A reservation blocks every write by other sessions, until it is released or expires."""

import asyncio
import os

import pytest

from tests.support import raises_code, run_cli, snapshot_tree, write_files
from txfs import Append, Copy, Delete, Edit, MakeDirectory, Move, Replace, Write


@pytest.fixture(autouse=True)
def create_files(root):
    write_files(root, {"app/src/x.py": "x", "app/src2/y.py": "y", "free.txt": "free"})
    os.symlink("app/src", root / "link")


async def test_write_to_reserved_path_reports_owner_reason_and_expiry(ws, other, root):
    await ws.lock_paths(["app/src"], reason="renaming things")
    before = snapshot_tree(root)
    for operation in [
        Write("app/src/x.py", "", overwrite=True),
        Write("app/src/new/z.py", ""),
        Edit("link/x.py", [Replace("x", "X")]),
        Append("app/src/x.py", "!"),
        MakeDirectory("app/src/new"),
        Move("app/src/x.py", "x.py"),
        Move("free.txt", "app/src/free.txt"),
        Copy("free.txt", "app/src/free.txt"),
        Move("app", "elsewhere"),
        Delete("app", confirm=True, recursive=True),
    ]:
        with raises_code("locked") as caught:
            await other.apply([operation])
        assert "a holds it (renaming things); that expires at" in str(caught.value)
    assert snapshot_tree(root) == before


async def test_reservation_allows_owner_writes_reads_and_sibling_writes(ws, other, root):
    await ws.lock_paths(["app/src"])
    await ws.append_file("app/src/x.py", "!")
    await other.apply([Append("app/src2/y.py", "!"), Write("app/z.py", ""), Copy("app/src/x.py", "x.py")])
    assert (root / "x.py").read_text() == "x!"


async def test_reservation_blocks_undo_redo_and_commit(ws, other, root):
    await other.append_file("app/src/x.py", "1")
    await other.append_file("app/src/x.py", "2")
    await other.undo()
    transaction = await other.begin()
    await other.write_file("app/src/z.py", "", transaction=transaction)
    await ws.lock_paths(["app"])
    before = snapshot_tree(root)
    for call in (lambda: other.undo(force=True), other.redo, lambda: other.commit(transaction)):
        with raises_code("locked"):
            await call()
    assert snapshot_tree(root) == before


@pytest.mark.parametrize("path", ["app/src", "app/src/x.py", "app", ".", "link"])
async def test_overlapping_reservation_is_refused_atomically(ws, other, path):
    await ws.lock_paths(["app/src"])
    with raises_code("locked"):
        await other.lock_paths(["free.txt", path])
    assert [reservation.session for reservation in (await ws.status()).reservations] == ["a"]


async def test_one_of_concurrent_reservations_is_granted(ws):
    requests = (ws.as_session(f"s{number}").lock_paths(["app"]) for number in range(8))
    results = await asyncio.gather(*requests, return_exceptions=True)
    assert sorted(getattr(result, "code", "granted") for result in results) == ["granted"] + ["locked"] * 7


async def test_reservation_expires_after_ttl(ws, other):
    await ws.lock_paths(["free.txt"], ttl_seconds=0.05)
    await asyncio.sleep(0.06)
    assert (await other.append_file("free.txt", "!")).change


async def test_only_owner_or_cli_releases_reservation(ws, other, root):
    await ws.lock_paths(["free.txt", "app"])
    assert await other.unlock_paths() == []
    with raises_code("locked"):
        await other.unlock_paths(["free.txt"])
    await ws.unlock_paths(["free.txt"])
    assert "Released app: a" in run_cli("unlock", "app/src", cwd=root).stdout
    assert (await other.apply([Append("free.txt", "!"), Append("app/src/x.py", "!")])).change


@pytest.mark.parametrize("seconds", [0, -1, 1e9, float("nan")])
async def test_out_of_range_ttl_is_refused(ws, seconds):
    with raises_code("invalid"):
        await ws.lock_paths(["app"], ttl_seconds=seconds)
