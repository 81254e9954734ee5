"""Measure and reclaim the store's disk space, and keep a reserve for when the disk is full."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.options import KIB, MIB
from txfs.fs.locks import iter_backoff
from txfs.store.database import FILE_NAME, Database, translate_error

MIN_BYTES_TO_OPEN = 64 * KIB
"""Enough for the WAL index, without which SQLite cannot read."""
_LOW_SPACE_BYTES = 16 * MIB
_VACUUM_TIMEOUT_SECONDS = 10.0
_PAGES_PER_STEP = 1000
_PAGES_PER_STEP_ON_FULL_DISK = 8
_RESERVE_STEP_BYTES = 256 * KIB
_MAX_RESERVE_BYTES = 8 * MIB
"""Enough to checkpoint a WAL of the usual size, after which pruning can reuse the WAL's space."""


class SpaceReserve:
    """A file of filler bytes in the store's directory. Its failures never fail a call."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._path = os.path.join(directory, "reserve")
        self._checked_size = 0

    def get_free_bytes(self) -> int:
        """Return the free space of the store's filesystem."""
        return shutil.disk_usage(self._directory).free

    def replenish(self, store_bytes: int) -> None:
        """Grow the reserve to `store_bytes` or its maximum, unless the disk is nearly full."""
        size = min((store_bytes // _RESERVE_STEP_BYTES + 1) * _RESERVE_STEP_BYTES, _MAX_RESERVE_BYTES)
        if size <= self._checked_size:
            return
        with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
            if (missing := size - file.tell()) > 0:
                if self.get_free_bytes() < 2 * missing:
                    return
                file.write(os.urandom(missing))  # A compressing filesystem would store zeros in no space.
            self._checked_size = size

    def release(self, byte_count: int = _MAX_RESERVE_BYTES) -> None:
        """Shrink the reserve by up to `byte_count` bytes."""
        self._checked_size = 0
        with suppress(OSError):
            os.truncate(self._path, max(os.path.getsize(self._path) - byte_count, 0))


class DatabaseSpace:
    """The size of the database, and the operations that shrink it."""

    def __init__(self, db: Database, reserve: SpaceReserve) -> None:
        self._db = db
        self._reserve = reserve

    @cached_property
    def _page_size(self) -> int:
        return self._read_pragma("page_size")

    def get_allocated_bytes(self) -> int:
        """Return the size of all pages, including those that are free for reuse."""
        return self._read_pragma("page_count") * self._page_size

    def _read_pragma(self, pragma: str) -> int:
        return int(self._db.execute_sql(f"PRAGMA {pragma}")[0][0])

    def get_used_bytes(self) -> int:
        """Return the size of the pages that hold data."""
        return self.get_allocated_bytes() - self._read_pragma("freelist_count") * self._page_size

    def get_file_bytes(self) -> int:
        """Return the size of the database file and its WAL."""
        path = os.path.join(self._db.directory, FILE_NAME)
        return sum(os.path.getsize(name) for name in (path, path + "-wal") if os.path.exists(name))

    def _is_disk_low(self) -> bool:
        return self._reserve.get_free_bytes() < _LOW_SPACE_BYTES

    @contextmanager
    def use_reserve(self) -> Iterator[None]:
        """On a nearly full disk, release the reserve and keep the WAL of this thread's writes small."""
        if not self._is_disk_low():
            yield
            return
        self._reserve.release()
        with suppress(TxfsError):  # The database file may have no space for the pages of the WAL.
            self._truncate_wal(timeout=0.1)
        self._db.execute_sql("PRAGMA wal_autocheckpoint=1")
        try:
            yield
        finally:
            self._db.execute_sql(f"PRAGMA wal_autocheckpoint={_PAGES_PER_STEP}")

    def release_free_pages(self, max_free_bytes: int = 0) -> None:
        """Truncate the file in short transactions, until at most `max_free_bytes` of it are free."""
        step = _PAGES_PER_STEP_ON_FULL_DISK if self._is_disk_low() else _PAGES_PER_STEP
        page_count = self._read_pragma("freelist_count") - max_free_bytes // self._page_size
        for done in range(0, page_count, step):
            progress.report_progress(done, page_count, "Reclaiming space")
            # Run as a statement, this would free one page.
            self._run_script(f"PRAGMA incremental_vacuum({min(step, page_count - done)})")
        self._truncate_wal(timeout=0.1)

    def vacuum(self) -> None:
        """Rewrite the file. Deleted rows remain in free pages, in gaps within pages, and in the WAL."""
        self._run_script("VACUUM")
        if not self._truncate_wal(timeout=_VACUUM_TIMEOUT_SECONDS):
            hint = "A long read in another process keeps deleted data in the WAL. Retry when it ends."
            raise TxfsError("locked", "The store is busy", self._db.directory, hint)

    def _run_script(self, script: str) -> None:
        try:
            with self._db.lock_files():
                self._db.connection.executescript(script)
        except sqlite3.Error as error:
            raise translate_error(error, self._db.directory) from error

    def _truncate_wal(self, timeout: float) -> bool:
        """Return False if a reader is still using the WAL after `timeout`."""
        for _ in iter_backoff(timeout, 0.05):  # The writer lock is free between attempts.
            with self._db.lock_files():
                if not self._db.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:
                    return True
        return False
