"""RUNS AGAINST RELEASE 0.1.0 (commit e719381), never against the working tree.

The txfs names in this file are those of that release: do not rename them.
Usage: release_0_1_0.py build|build-and-probe|keep-open|open-unconnected ROOT STORE
"""

import asyncio
import json
import os
import random
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from scenario import SECRETS, TRANSACTION_FILE, probe_store, send_repeatable_requests
from txfs.changes import commit, steps

from txfs import Options, Replace, Workspace, Write
from txfs.store.store import Store

NOTES = "".join(f"Line {number} of the notes.\n" for number in range(200))


async def write_history(root: Path, store: Path) -> None:
    async with Workspace(root, store=store, session="alice", options=Options(deny=["private"])) as alice:
        bob = alice.as_session("bob")
        await alice.remember_roots()

        await alice.write_file("pruned.bin", random.Random(1).randbytes(400_000))
        await alice.delete_file("pruned.bin", confirm=True)
        await alice.write_file("notes.txt", NOTES, reason="Start the notes")
        await alice.with_roots(root, Options(max_store_bytes=300_000)).gc()

        await alice.begin_turn(f"Deploy with API_KEY={SECRETS['prompt']} today", "turn-1")
        await alice.edit_file(
            "notes.txt", [Replace("Line 10 ", "Line ten ")], reason=f"Use DB_PASSWORD={SECRETS['reason']}"
        )
        await alice.write_file("turn.txt", "Written in a turn.\n")
        await alice.end_turn()
        await alice.write_file("src/app.py", "print(1)\n")
        await bob.edit_file("notes.txt", [Replace("Line 150 ", "Bob's line ")])
        await bob.move_file("src", "lib")
        await bob.append_file("notes.txt", "Undone and redone.\n")
        await bob.undo()
        await bob.redo()
        await bob.append_file("notes.txt", "Undone.\n")
        await bob.undo()

        (root / "link").symlink_to("notes.txt")
        (root / "script.sh").write_text("#!/bin/sh\n")
        (root / "script.sh").chmod(0o755)
        await alice.checkpoint("baseline")
        async with alice.command(f"curl -H 'Authorization: Bearer {SECRETS['command']}' example.test"):
            (root / "lib/app.py").write_text("print(2)\n")
            (root / "large.bin").write_bytes(bytes(range(256)) * (17 * 4096))  # Streamed above 16 MiB.
        async with alice.command(f"aws configure import {SECRETS['truncated']}..."):
            (root / "large.bin").unlink()
        async with alice.command("pytest -k token --maxfail=1"):
            (root / "report.txt").write_text("passed\n")

        carol = alice.as_session("carol")
        await carol.read_file("script.sh")
        await carol.announce_call("call-1")
        await carol.begin_command("command-1", ["running.txt"])
        await carol.lock_paths(["reserved.txt"], reason=f"TOKEN={SECRETS['reservation']}", ttl_seconds=3600)
        await carol.report_problem(f"Could not fetch https://deploy:{SECRETS['problem']}@example.test/")
        transaction = await alice.begin(reason=f"--password {SECRETS['transaction']}")
        (root.parent / TRANSACTION_FILE).write_text(transaction)
        await send_repeatable_requests(alice, transaction)


def leave_deleted_rows(store: Path) -> None:
    """Some SQLite builds zero deleted rows by default. This writes them as the other builds do."""
    with closing(sqlite3.connect(store / "history.db", isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete=OFF")
        for count in (1, 1000):  # One row within a page, and one on overflow pages.
            message = f"SECRET={SECRETS['deleted']} " * count
            connection.execute("INSERT INTO problems VALUES (NULL, 0, x'2f', ?)", [message])
        connection.execute("DELETE FROM problems WHERE time = 0")


def kill_during_commits(root: Path, store: Path) -> None:
    """Leave two interrupted commits: one before the point of no return, and one after its first rename."""
    read_end, write_end = os.pipe()

    def stop(*arguments: object) -> None:
        os.write(write_end, b".")
        signal.pause()

    def rename_and_stop(step: steps.Step, perform=steps.Step.perform) -> None:
        perform(step)
        stop()

    async def write_pair(name: str) -> None:
        writes = [Write(f"{name}-{number}.txt", f"{name}\n") for number in (1, 2)]
        workspace = Workspace(root, store=store, session="dave")
        await workspace.apply(writes, reason=f"TOKEN={SECRETS['interrupted']}")

    pids = []
    for name, owner, attribute, replacement in (
        ("dropped", commit, "branches_at", stop),
        ("recovered", steps.Step, "perform", rename_and_stop),
    ):
        if not (pid := os.fork()):
            try:
                setattr(owner, attribute, replacement)
                asyncio.run(write_pair(name))
            finally:
                os.write(write_end, b"!")
                os._exit(1)
        pids.append(pid)
        if (reply := os.read(read_end, 1)) != b".":
            break
    # The first process stays alive until here, or the second would recover its commit.
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    assert reply == b"."


async def keep_store_open(root: Path, store: Path) -> None:
    async with Workspace(root, store=store, session="holder") as workspace:
        await workspace.history()
        print("ready", flush=True)
        sys.stdin.read()
        await workspace.write_file("holder.txt", "written by 0.1.0\n")


def main(action: str, root: Path, store: Path) -> None:
    if action in ("build", "build-and-probe"):
        root.mkdir()
        asyncio.run(write_history(root, store))
        leave_deleted_rows(store)
        kill_during_commits(root, store)
        if action == "build-and-probe":
            print(json.dumps(asyncio.run(probe_store(root, store))))
            leave_deleted_rows(store)
    elif action == "keep-open":
        asyncio.run(keep_store_open(root, store))
    else:
        with closing(Store(str(store))):  # Has checked the revision, and has no connection yet.
            print("ready", flush=True)
            sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
