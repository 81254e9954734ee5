"""Opening takes no writer lock, and never replaces or corrupts a database."""

import pytest
from filelock import FileLock

from txfs import TxfsError, Workspace


async def write_file(root, store, name):
    async with Workspace(root, store=store, session="a") as workspace:
        return await workspace.write_file(name, "text\n")


async def capture_wal(root, store):
    """Return the WAL of a store with one change. SQLite holds no lock on that file, so it can be read."""
    async with Workspace(root, store=store, session="a") as workspace:
        await workspace.write_file("a.txt", "text\n")
        return (store / "history.db-wal").read_bytes()


async def test_open_and_read_succeed_while_the_writer_lock_is_held(root, store):
    await write_file(root, store, "a.txt")
    async with Workspace(root, store=store, session="a") as workspace:
        with FileLock(store / "locks" / "store"), FileLock(store / "locks" / "migration"):
            assert len((await workspace.history()).changes) == 1


@pytest.mark.parametrize("size", [0, 1, 100])
@pytest.mark.parametrize("has_wal", [True, False])
async def test_truncated_database_is_reported_and_preserved(root, store, size, has_wal):
    wal = await capture_wal(root, store)
    files = {store / "history.db": (store / "history.db").read_bytes()[:size]}
    if has_wal:
        files[store / "history.db-wal"] = wal
    for path, content in files.items():
        path.write_bytes(content)
    with pytest.raises(TxfsError, match="truncated") as raised:
        await write_file(root, store, "b.txt")
    assert raised.value.code == "io"
    assert {path: path.read_bytes() for path in files} == files


async def test_stale_wal_is_not_replayed_into_a_new_database(root, store):
    wal = await capture_wal(root, store)
    (store / "history.db").unlink()
    (store / "history.db-wal").write_bytes(wal)
    assert (await write_file(root, store, "b.txt")).change == 1


async def test_interrupted_creation_is_completed(root, no_store):
    (no_store / "creating").mkdir(parents=True)
    (no_store / "creating" / "history.db").write_bytes(b"incomplete")
    (no_store / "history.db").touch()
    assert (await write_file(root, no_store, "a.txt")).change == 1
    assert not (no_store / "creating").exists()
