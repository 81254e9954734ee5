"""Opens copies of a store in child processes, and kills each child at a different point.

Usage: interrupt.py ROOT STORE OUTPUT_DIRECTORY. The copies are left in OUTPUT_DIRECTORY.
"""

import asyncio
import itertools
import os
import resource
import shutil
import signal
import sqlite3
import sys
from functools import partial
from pathlib import Path

import alembic.command  # noqa: F401  # Imported once, not in each child.

from txfs import Workspace

STATEMENT_PREFIXES = (
    "UPDATE alembic_version",
    "COMMIT",
    "VACUUM",
    "PRAGMA wal_checkpoint",
    "PRAGMA user_version=",
)


def kill_before_statement(index):
    counter, connect = itertools.count(), sqlite3.connect

    def trace_statement(statement):
        if statement.startswith(STATEMENT_PREFIXES) and next(counter) == index:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(trace_statement)
        return connection

    sqlite3.connect = connect_with_trace


def kill_at_file_size(size):
    """The kernel kills the process inside the write that would extend a file past `size`."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


async def open_store(root, store):
    async with Workspace(root, store=store) as workspace:
        await workspace.checkpoints()


def run_child(root, source, store, arm_kill):
    """Return whether the child was killed."""
    shutil.copytree(source, store)
    if not (pid := os.fork()):
        try:
            arm_kill()
            asyncio.run(open_store(root, store))
            os._exit(0)
        finally:
            os._exit(1)
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert exit_code <= 0
    return exit_code < 0


def main(root, source, output_directory):
    for index in itertools.count():
        if not run_child(
            root, source, output_directory / f"statement-{index}", partial(kill_before_statement, index)
        ):
            break
    for size in (40_000, (source / "history.db").stat().st_size // 2):
        assert run_child(root, source, output_directory / f"size-{size}", partial(kill_at_file_size, size))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
