"""SQLite connections, transactions and errors.

Compiled statements run on the driver's own connection: a write executes about twenty, and a SQLAlchemy
`Engine` would spend more time on each than SQLite does.
"""

import itertools
import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from txfs.core import progress
from txfs.core.errors import StoreBusyError, StoreCorruptionError, TxfsError
from txfs.fs.locks import FileMutex, iter_backoff
from txfs.store.file_identity import DatabaseFileIdentity
from txfs.store.schema import Row
from txfs.store.statements import Insert, Statement

FILE_NAME = "history.db"
PAGE_ROWS = 1000
_BUSY_TIMEOUT_SECONDS = 30.0
_BUSY_POLL_SECONDS = 0.05
_ROWS_PER_INSERT = (48, 7, 1)
_PRAGMAS = ("synchronous=NORMAL", "fullfsync=ON", "journal_size_limit=16777216", "secure_delete=FAST")

T = TypeVar("T")


def connect(directory: str, busy_timeout: float = _BUSY_TIMEOUT_SECONDS) -> sqlite3.Connection:
    """Open a connection, in autocommit mode, to the database in `directory`."""
    path = os.path.join(directory, FILE_NAME)
    connection = sqlite3.connect(
        path, timeout=busy_timeout, isolation_level=None, check_same_thread=False, cached_statements=256
    )
    try:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
    except BaseException:
        connection.close()
        raise
    return connection


def get_result_code(error: sqlite3.Error) -> int:
    """Return the primary result code of `error`, or 0 if it has none."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def make_corruption_error(directory: str, detail: object) -> StoreCorruptionError:
    """Return the error for a corrupt store in `directory`."""
    hint = "Run `txfs check`. To start a new history, stop txfs and move that directory away."
    return StoreCorruptionError("io", f"The store is corrupt ({detail})", directory, hint)


def translate_error(error: sqlite3.Error, directory: str) -> TxfsError:
    """Return the `TxfsError` that corresponds to an error of the database in `directory`."""
    match get_result_code(error):
        case sqlite3.SQLITE_FULL:
            hint = "Free some space, then try again."
            return TxfsError("io", "No space left for the store", directory, hint)
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return make_corruption_error(directory, error)
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            hint = "Close other programs that have it open, and resume any suspended txfs process."
            return StoreBusyError("locked", "The store is busy", directory, hint)
    hint = "Check that its disk is writable and has free space, then try again."
    return TxfsError("io", f"The store failed ({error})", directory, hint)


class Database:
    """One database, with a connection for each thread. A write joins the open transaction or has its own."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        # Before SQLite 3.51.3, a checkpoint that races another connection's commit can lose pages.
        # Checkpoints run inside COMMIT, so holding this lock until it returns prevents the race.
        self.writer_lock = FileMutex(os.path.join(directory, "locks", "store"))
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []

    @cached_property
    def file_identity(self) -> DatabaseFileIdentity:
        """The identity that the database's files had at the first access to this property."""
        self.execute_sql("PRAGMA schema_version")  # The first read opens the WAL.
        return DatabaseFileIdentity(os.path.join(self.directory, FILE_NAME), self.writer_lock)

    @property
    def connection(self) -> sqlite3.Connection:
        """The calling thread's connection."""
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = self._retry_while_busy(lambda: connect(self.directory, _BUSY_POLL_SECONDS))
            self._local.connection = connection
            self._connections.append(connection)
        return connection

    def close(self) -> None:
        """Close all connections. Needs no writer lock: the last one checkpoints under an exclusive lock."""
        while self._connections:
            self._connections.pop().close()
        self.writer_lock.close()

    def _retry_while_busy(self, operation: Callable[[], T]) -> T:
        """Wait for SQLite's own locks, which other programs can hold, within the call's lock timeout."""
        with progress.track_lock_wait() as timeout:
            for _ in iter_backoff(timeout, 0.001):
                try:
                    return operation()
                except sqlite3.Error as error:
                    failure, cause = translate_error(error, self.directory), error
                    if not isinstance(failure, StoreBusyError):
                        break
        raise failure from cause

    def execute_sql(self, sql: str, params: Mapping[str, Any] | tuple[()] = ()) -> list[Row]:
        """Execute `sql` and return its rows, retrying while the database is busy."""
        try:
            return self.connection.execute(sql, params).fetchall()
        except sqlite3.Error as error:
            if not isinstance(failure := translate_error(error, self.directory), StoreBusyError):
                raise failure from error
        return self._retry_while_busy(lambda: self.connection.execute(sql, params).fetchall())

    def fetch_all(self, statement: Statement, /, **params: Any) -> list[Row]:
        """Return all rows."""
        sql, constants = statement.compiled
        return self.execute_sql(sql, constants | params if constants else params)

    def fetch_one(self, statement: Statement, /, **params: Any) -> Row | None:
        """Return the first row, or None."""
        rows = self.fetch_all(statement, **params)
        return rows[0] if rows else None

    def fetch_value(self, statement: Statement, /, **params: Any) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.fetch_all(statement, **params)
        return rows[0][0] if rows else None

    def fetch_column(self, statement: Statement, /, **params: Any) -> list[Any]:
        """Return the first column of all rows."""
        return [row[0] for row in self.fetch_all(statement, **params)]

    def iter_rows(
        self, statement: Statement, cursor: object = 0, page_size: int = PAGE_ROWS, /, **params: Any
    ) -> Iterator[Row]:
        """Yield the rows of a `paginate` query after `cursor`. `page_size` applies to the first page only."""
        while True:
            rows = self.fetch_all(statement, cursor=cursor, page_size=page_size, **params)
            yield from rows
            if len(rows) < page_size:
                return
            cursor, page_size = rows[-1][0], PAGE_ROWS

    def execute(self, statement: Statement, /, **params: Any) -> None:
        """Execute an UPDATE or a DELETE."""
        sql, constants = statement.compiled
        with self.transaction():
            self.connection.execute(sql, constants | params)

    def execute_many(self, statement: Statement, param_sets: Iterable[dict[str, Any]]) -> None:
        """Execute an UPDATE or a DELETE once for each of `param_sets`."""
        sql, constants = statement.compiled
        with self.transaction():
            self.connection.executemany(sql, (constants | params for params in param_sets))

    def insert(self, statement: Insert, *values: Any) -> int:
        """Insert one row and return its rowid."""
        with self.transaction():
            return self.connection.execute(statement.get_sql(1), values).lastrowid or 0

    def insert_many(self, statement: Insert, rows: Iterable[Row]) -> None:
        """Insert several rows per statement: next to a busy thread, each statement waits for the GIL."""
        remaining = iter(rows)
        with self.transaction():
            while batch := list(itertools.islice(remaining, _ROWS_PER_INSERT[0])):
                for row_count in _ROWS_PER_INSERT:
                    while len(batch) >= row_count:
                        values = [value for row in batch[:row_count] for value in row]
                        self.connection.execute(statement.get_sql(row_count), values)
                        del batch[:row_count]

    @contextmanager
    def transaction(self, *, durable: bool = False, blocking: bool = True) -> Iterator[None]:
        """Run the block in a write transaction, or as part of the open one.

        Every commit survives a kill. A `durable` one survives a power failure, as do all before it.
        Without `blocking`, raise `StoreBusyError` if another writer is active.
        """
        try:
            if getattr(self._local, "is_writing", False):
                assert not durable, "only the outermost transaction can be durable"
                yield
                return
            connection = self.connection
            with self.lock_files(blocking):
                self._local.is_writing = True
                try:
                    if durable:
                        connection.execute("PRAGMA synchronous=FULL")
                    with nullcontext() if blocking else progress.limit_lock_timeout(0):
                        self.execute_sql("BEGIN IMMEDIATE")
                    yield
                    self.commit(durable)
                finally:
                    self._local.is_writing = False
                    if connection.in_transaction:
                        with suppress(sqlite3.Error):
                            connection.execute("ROLLBACK")
                    if durable:
                        connection.execute("PRAGMA synchronous=NORMAL")
        except sqlite3.Error as error:
            raise translate_error(error, self.directory) from error

    @contextmanager
    def lock_files(self, blocking: bool = True) -> Iterator[None]:
        """Hold the writer lock. Every modification of the database's files happens inside this block."""
        file_identity = self.file_identity
        with self.writer_lock.acquire(blocking=blocking, check=file_identity.verify_content):
            try:
                yield
            finally:
                file_identity.record_signature()

    def commit(self, durable: bool) -> None:
        """Commit the open transaction. This is the store's fault-injection point."""
        self.connection.execute("COMMIT")

    @contextmanager
    def read_snapshot(self) -> Iterator[None]:
        """Run the block's reads on one snapshot. The block must not write."""
        if self.connection.in_transaction:
            yield
            return
        self.execute_sql("BEGIN")
        try:
            yield
        finally:
            if self.connection.in_transaction:
                self.execute_sql("ROLLBACK")


class TableStore:
    """The base of the classes that read and write one group of tables."""

    def __init__(self, db: Database) -> None:
        self._db = db
