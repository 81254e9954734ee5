"""Write transactions: each is a request in the queue for path locks and, once granted, a change's journal."""

import os
import time
from dataclasses import dataclass
from enum import IntEnum

from sqlalchemy import select

from txfs.core.paths import LockKeySet
from txfs.fs.locks import LivenessLock, LivenessLockPool
from txfs.store.database import Database
from txfs.store.schema import Row, write_transactions
from txfs.store.statements import Insert, Statement, make_delete, make_update, match_params

LOCK_FILE_PREFIX = os.path.join("locks", "ticket-")


class WritePhase(IntEnum):
    """The state of a write transaction in the commit protocol."""

    QUEUED = 0
    """Waiting for its path locks, or holding them. It has not modified the disk."""
    INTENT = 1
    PREPARED = 2
    ROLLING_BACK = 3


@dataclass(slots=True)
class WriteTransaction:
    """A row of `write_transactions`, without its journal."""

    id: int
    lock_number: int
    lock_keys: LockKeySet
    owner: str
    start_time: float
    phase: WritePhase = WritePhase.QUEUED
    change_id: int | None = None


def _decode_write_transaction(row: Row) -> WriteTransaction:
    write_id, lock_number, keys, owner, start_time, phase, change_id = row
    lock_keys = LockKeySet(frozenset(os.fsdecode(keys).split("\0")) - {""})
    return WriteTransaction(write_id, lock_number, lock_keys, owner, start_time, WritePhase(phase), change_id)


_ID, _JOURNAL = write_transactions.c.id, write_transactions.c.journal
_COLUMNS = [column for column in write_transactions.c if column is not _JOURNAL]
_insert = Insert(write_transactions, generate_id=True)
_select_all = Statement(lambda: select(*_COLUMNS).order_by(_ID))
_select_lock_numbers = Statement(lambda: select(_ID, write_transactions.c.lock_number).order_by(_ID))
_select_by_id = Statement(lambda: select(*_COLUMNS).where(match_params(_ID)))
_select_id = Statement(lambda: select(_ID).where(match_params(_ID)))
_select_journal = Statement(lambda: select(_JOURNAL).where(match_params(_ID)))
_update_phase = make_update(_ID, columns=["phase", "change_id", "journal"])
_delete = make_delete(_ID)


class WriteTransactionStore:
    """The open write transactions. The owner of each holds its liveness lock, unless the owner has exited."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self.liveness_locks = LivenessLockPool(os.path.join(db.directory, LOCK_FILE_PREFIX))

    def open(
        self, lock_keys: LockKeySet, owner: str
    ) -> tuple[WriteTransaction, LivenessLock, list[WriteTransaction]]:
        """Enqueue a write transaction. Also return the lock to release at its end, and the earlier ones."""
        lock, keys = None, os.fsencode("\0".join(lock_keys.keys))
        try:
            with self._db.transaction():
                earlier = self.list_open()
                lock = self.liveness_locks.acquire(excluded_numbers={other.lock_number for other in earlier})
                now, phase = time.time(), int(WritePhase.QUEUED)
                write_id = self._db.insert(_insert, lock.number, keys, owner, now, phase, None, None)
        except BaseException:
            if lock:
                lock.release()
            raise
        return WriteTransaction(write_id, lock.number, lock_keys, owner, now), lock, earlier

    def list_open(self) -> list[WriteTransaction]:
        """Return the open write transactions in queue order."""
        return list(map(_decode_write_transaction, self._db.fetch_all(_select_all)))

    def list_lock_numbers(self) -> list[tuple[int, int]]:
        """Return the id and the liveness lock number of each open write transaction."""
        return self._db.fetch_all(_select_lock_numbers)

    def get_open_ids(self) -> list[int]:
        """Return the ids of the open write transactions, in ascending order."""
        return self._db.fetch_column(_select_lock_numbers)

    def get(self, write_id: int) -> WriteTransaction | None:
        """Return the write transaction, or None if it is closed."""
        row = self._db.fetch_one(_select_by_id, id=write_id)
        return _decode_write_transaction(row) if row else None

    def is_open(self, write_id: int) -> bool:
        """Return whether the write transaction is open."""
        return self._db.fetch_one(_select_id, id=write_id) is not None

    def get_journal(self, write_id: int) -> str:
        """Return the write transaction's journal as JSON text."""
        return str(self._db.fetch_value(_select_journal, id=write_id))

    def set_phase(self, write_id: int, phase: WritePhase, journal: str, change_id: int | None = None) -> None:
        """Store the write transaction's phase, journal and pending change."""
        self._db.execute(_update_phase, id=write_id, phase=int(phase), change_id=change_id, journal=journal)

    def close(self, write_id: int) -> None:
        """Release the path locks. The pending change, unless it was deleted, becomes visible in history."""
        self._db.execute(_delete, id=write_id)
