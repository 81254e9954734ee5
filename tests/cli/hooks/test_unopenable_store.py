"""Hook events are spooled while the store cannot be opened, and attributed once it can."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import aclosing, closing, contextmanager

import pytest
from filelock import lock_descriptor

from tests.cli.hooks.agents import FakeAgent
from tests.support import snapshot_tree, wait_for_mtime_tick, write_files
from txfs import Options, Workspace
from txfs.cli.hooks.handler import HookHandler
from txfs.store.exclusive import MIGRATION_LOCK

CLIENT_SCRIPT = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA user_version=1")  # The last step of a migration is pending.
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def keep_store_open(store):
    """Another process has the store open, which prevents the pending migration."""
    command = [sys.executable, "-c", CLIENT_SCRIPT, store / "history.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


@contextmanager
def suspend_migration(store):
    """Hold the locks that a running migration holds."""
    with open(store / MIGRATION_LOCK) as lock, closing(sqlite3.connect(store / "history.db")) as connection:
        assert lock_descriptor(lock.fileno(), blocking=False)
        connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE")
        yield


@pytest.mark.parametrize("block_store", [keep_store_open, suspend_migration])
async def test_events_are_replayed_in_the_registered_root_under_its_rules(root, store, block_store):
    write_files(root, {"top": "old\n", "project/file": "old\n"})
    async with Workspace(root, store=store, options=Options(deny=["private"])) as workspace:
        await workspace.register_roots()
        await workspace.record()
    before = snapshot_tree(root)

    async def deliver(client, event):
        fields = {"client": client, "directories": [], "flags": {}, "project": None, "cwd": os.fspath(root)}
        await wait_for_mtime_tick()
        start_time = time.monotonic()
        async with aclosing(HookHandler(use_watchers=False)) as handler:
            await handler.handle_message(fields | {"event": event})
        assert time.monotonic() - start_time < 2
        await wait_for_mtime_tick()

    agent = FakeAgent("claude", root / "project", deliver)
    with block_store(store):
        await agent.run("echo new > file; echo new > ../top")
        await agent.write("private", "secret")

    async with Workspace(root, store=store) as workspace:
        (change,) = (each for each in (await workspace.history()).changes if each.kind != "snapshot")
        assert change.kind == "run" and change.session.startswith("claude")
        await workspace.undo(change=change.id)
    (root / "project/private").unlink()
    assert snapshot_tree(root) == before
