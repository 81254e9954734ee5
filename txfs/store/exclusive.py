"""Exclusive access to the store, for a migration.

A process checks the schema revision only when it opens the store, so none may have it open while the schema
changes. Every SQLite connection to a WAL database holds a shared file lock, so the exclusive lock is
granted only if there is no other connection. On Linux, /proc names the processes that prevent it, and also
shows one that has checked the revision and not yet reconnected.

A process keeps `locks/migration` open while it checks the revision or waits for the migration. That
distinguishes it from a process that uses the old schema.
"""

import glob
import os
import shlex
import sqlite3
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.paths import escape_surrogates
from txfs.core.redaction import redact
from txfs.fs import platform
from txfs.store import database

MIGRATION_LOCK = os.path.join("locks", "migration")
POLL_INTERVAL_SECONDS = 0.05
_CLIENT_TIMEOUT_SECONDS = 1.5
"""Long enough for a short command. A server does not exit, so a longer timeout only delays the error."""
_SHUTDOWN_TIMEOUT_SECONDS = 8.0
_LISTENER_POLL_SECONDS = 1.2
"""A listener notices within this time that its socket is gone. A shorter lock timeout is raised to it."""
_MAX_COMMAND_LENGTH = 300


def connect_exclusively(directory: str) -> sqlite3.Connection:
    """Return the only connection to the store. Stop hook listeners; any other client is an error."""
    start_time, max_timeout = time.monotonic(), progress.get_lock_timeout()
    socket_paths = glob.glob(os.path.join(glob.escape(directory), "hooks", "*.sock"))
    stopped_pids: set[int] = set()
    while True:
        with ExitStack() as stack:
            connection = stack.enter_context(closing(database.connect(directory, max_timeout)))
            is_exclusive = _try_lock_database(connection)
            client_pids = _find_clients(directory)
            if is_exclusive and not client_pids:
                stack.pop_all()
                return connection
        stopped_pids |= _stop_listeners(directory, client_pids)
        timeout = _CLIENT_TIMEOUT_SECONDS if client_pids - stopped_pids else _SHUTDOWN_TIMEOUT_SECONDS
        if not all(map(os.path.exists, socket_paths)):
            max_timeout = max(max_timeout, _LISTENER_POLL_SECONDS)
        if time.monotonic() - start_time > min(timeout, max_timeout):
            raise TxfsError(
                "locked",
                "The store must be migrated, but another process has it open",
                directory,
                "Stop each `txfs serve`, `txfs watch` and `txfs ui` of the earlier release (for a server, "
                "quit or restart its MCP client), then try again. The store is unchanged.",
                _format_processes(client_pids - stopped_pids or client_pids),
            )
        time.sleep(POLL_INTERVAL_SECONDS)


def _try_lock_database(connection: sqlite3.Connection) -> bool:
    """Take SQLite's exclusive lock until `connection` closes. After a failure, close `connection`."""
    connection.execute("PRAGMA busy_timeout=0")
    try:
        connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        connection.execute("BEGIN EXCLUSIVE")
        connection.execute("ROLLBACK")
    except sqlite3.Error as error:
        if database.get_result_code(error) != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True


def _find_clients(directory: str) -> set[int]:
    """Return the pids of other processes that are past the revision check, as far as the system reports."""
    store_files = {os.path.join(directory, name) for name in (database.FILE_NAME, "locks/store")}
    return {
        pid
        for pid, paths in (platform.get_open_files() or {}).items()
        if pid != os.getpid() and paths & store_files and os.path.join(directory, MIGRATION_LOCK) not in paths
    }


def _format_processes(pids: Iterable[int]) -> str:
    """Return one line for each pid, with its redacted command line."""
    lines = []
    for pid in sorted(pids):
        command = escape_surrogates(redact(shlex.join(platform.get_command_line(pid))))[:_MAX_COMMAND_LENGTH]
        lines.append(f"pid {pid}: " + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in command))
    return "\n".join(lines)


def _stop_listeners(directory: str, client_pids: set[int]) -> set[int]:
    """Unlink the sockets of the listeners among `client_pids`, which makes them exit. Return their pids.

    Where the system does not report open files, every listener but this process is stopped. That loses no
    event: a hook that gets no reply records its own.
    """
    open_files = platform.get_open_files()
    stopped_pids: set[int] = set()
    for lock_path in glob.glob(os.path.join(glob.escape(directory), "hooks", "*.sock.lock")):
        owner_pids = {pid for pid in client_pids if lock_path in (open_files or {}).get(pid, ())}
        if owner_pids or (open_files is None and not platform.is_open_in_this_process(lock_path)):
            with suppress(FileNotFoundError):
                os.unlink(lock_path.removesuffix(".lock"))
            stopped_pids |= owner_pids
    return stopped_pids
