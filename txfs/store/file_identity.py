"""Detect that another program deleted, replaced or overwrote the files of an open database.

SQLite keeps writing to a file that was unlinked, and trusts its page cache over a file that was
overwritten in place. Paths are checked by inode. For content, each writer stores a signature of the
files' sizes and modification times in the writer lock: a mismatch means that another program wrote.
"""

import os
import zlib

from txfs.core.errors import StoreReplacedError
from txfs.fs.locks import FileMutex, LockRecord


class DatabaseFileIdentity:
    """Create it once a connection is open, which prevents the deletion of the WAL and its index."""

    def __init__(self, database_path: str, writer_lock: FileMutex) -> None:
        self._writer = writer_lock
        self._directory = os.path.dirname(database_path)
        self._data_paths = database_path, database_path + "-wal"
        self._inodes = {
            path: _get_inode(path) for path in (*self._data_paths, database_path + "-shm", writer_lock.path)
        }
        self._accepted: tuple[LockRecord, int] | None = None
        # An empty WAL means that no process had the store open, so it may have been restored or copied.
        if not os.path.isfile(self._data_paths[1]) or not os.path.getsize(self._data_paths[1]):
            self.accept_content()

    def accept_content(self) -> None:
        """Treat the files' current content as intact, until the next writer records its signature."""
        self._accepted = self._writer.read_record(), self._compute_signature()

    def verify(self) -> None:
        """Raise `StoreReplacedError` unless the store's paths still lead to the open, intact files."""
        if any(_get_inode(path) != inode for path, inode in self._inodes.items()):
            raise self._make_error()
        self.verify_content()

    def verify_content(self) -> None:
        """Perform the part of `verify` that must precede each transaction. It needs no lock."""
        record = self._writer.read_record()
        signature = self._compute_signature()
        if not record.value or signature == record.value or (record, signature) == self._accepted:
            return
        if self._writer.read_record() == record:  # Otherwise a txfs writer was active in between.
            raise self._make_error()

    def record_signature(self) -> None:
        """Store the signature. Call this after modifying the files, before releasing the writer lock."""
        self._writer.write_record(self._compute_signature())

    def _compute_signature(self) -> int:
        try:
            stats = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, self._data_paths)]
        except OSError:
            stats = []
        return zlib.crc32(repr(stats).encode()) + 1

    def _make_error(self) -> StoreReplacedError:
        cause = "Another program deleted or replaced the store during this call"
        hint = "Try again: txfs then opens the store that is at this path now."
        return StoreReplacedError("io", cause, self._directory, hint)


def _get_inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
