"""A write is acknowledged only if the store at the configured path contains it."""

import json
import os
import shutil
import subprocess

import pytest

from tests.faults.injector import CallInterceptor
from tests.support import call_mcp_tool, connect_stdio, raises_code, run_cli, snapshot_tree, write_files
from txfs import TxfsError, Workspace


def delete_directory(store, backup):
    shutil.rmtree(store)


def replace_directory(store, backup):
    shutil.rmtree(store)
    shutil.copytree(backup, store)


def delete_database(store, backup):
    (store / "history.db").unlink()


def delete_wal(store, backup):
    (store / "history.db-wal").unlink()


def delete_locks(store, backup):
    shutil.rmtree(store / "locks")


def truncate_database(store, backup):
    os.truncate(store / "history.db", 0)


def truncate_wal(store, backup):
    os.truncate(store / "history.db-wal", 0)


def rename_backup_over_database(store, backup):
    os.replace(backup / "history.db", store / "history.db")


def copy_backup_over_database(store, backup):
    # In another process: closing the file here would drop this process's SQLite locks.
    subprocess.run(["cp", "-p", backup / "history.db", store / "history.db"], check=True)


MUST_REOPEN = [delete_directory, replace_directory, delete_database, delete_wal, delete_locks]
MODIFICATIONS_THAT_MAY_FAIL = [
    truncate_database,
    truncate_wal,
    rename_backup_over_database,
    copy_backup_over_database,
]


@pytest.mark.parametrize("modify_store", MUST_REOPEN + MODIFICATIONS_THAT_MAY_FAIL)
@pytest.mark.slow
async def test_delete_is_recorded_or_refused_after_store_is_changed(root, store, tmp_path, modify_store):
    async with Workspace(root, store=store) as first_workspace:
        await first_workspace.write_file("old.txt", "old")
    backup = shutil.copytree(store, tmp_path / "backup")
    write_files(root, {"only-copy.txt": "original"})
    async with Workspace(root, store=store) as ws:
        await ws.write_file("large.bin", os.urandom(5_000_000))  # Enough for a checkpoint.
        await ws.write_file("in-wal.txt", "new")
        modify_store(store, backup)
        try:
            change = (await ws.delete_file("only-copy.txt", confirm=True)).change
        except TxfsError as error:
            assert modify_store in MODIFICATIONS_THAT_MAY_FAIL and "The store is corrupt" in str(error)
            with raises_code("io"):
                await ws.status()
        else:
            assert any("deleted or replaced" in problem.message for problem in (await ws.status()).problems)
            assert not (root / "only-copy.txt").exists()
            run_cli("undo", change, cwd=root)
            assert (await ws.check()).findings == []
    assert (root / "only-copy.txt").read_text() == "original"


async def test_command_refuses_a_database_overwritten_under_an_idle_server(root, store, tmp_path):
    backup = shutil.copytree(store, tmp_path / "backup")
    async with Workspace(root, store=store) as ws:
        await ws.write_file("large.bin", os.urandom(5_000_000))
        await ws.write_file("in-wal.txt", "new")
        copy_backup_over_database(store, backup)
        reply = run_cli("call", "delete_file", '{"path": "large.bin", "confirm": true}', cwd=root, status=1)
    assert "The store is corrupt" in reply.stdout + reply.stderr
    assert (root / "large.bin").exists()


async def test_change_is_rolled_back_if_store_is_deleted_before_its_renames(root, store):
    class DeleteStoreAtRename(CallInterceptor):
        def intercept(self, name, call, *arguments, **keywords):
            if name == "replace_path" and store.exists():
                shutil.rmtree(store)
            return call(*arguments, **keywords)

    write_files(root, {"only-copy.txt": "original"})
    before = snapshot_tree(root)
    async with Workspace(root, store=store) as ws:
        with DeleteStoreAtRename(), raises_code("io") as caught:
            await ws.delete_file("only-copy.txt", confirm=True)
        assert "replaced the store" in str(caught.value)
        assert snapshot_tree(root) == before


@pytest.mark.slow
async def test_new_store_gets_the_server_rules_and_audit_records(root, store):
    write_files(root, {"private/a.txt": "secret", "b.txt": "b"})
    async with connect_stdio(root, "--deny", "private/") as client:
        await call_mcp_tool(client, "status")
        shutil.rmtree(store)
        await call_mcp_tool(client, "delete_file", path="b.txt", confirm=True)
        reply = run_cli("call", "read_file", json.dumps({"path": "private/a.txt"}), cwd=root, status=1)
    assert "[denied]" in reply.stdout + reply.stderr
    assert "delete_file" in (store / "operations.log").read_text()


async def test_scan_after_restoring_a_backup_sees_edits_made_since_the_backup(root, store, tmp_path):
    write_files(root, {"a/file.txt": "one"})
    async with Workspace(root, store=store) as first_workspace:
        await first_workspace.checkpoint()
    backup = shutil.copytree(store, tmp_path / "backup")
    async with Workspace(root, store=store) as ws, ws.enable_watchers():
        write_files(root, {"a/file.txt": "two"})
        await ws.checkpoint()
        replace_directory(store, backup)
        await ws.checkpoint("restored")
        assert await ws.read_bytes("a/file.txt", at="restored") == b"two"
