"""Defer the bookkeeping of reads while the store cannot be written, so that no read waits for a writer."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from contextlib import suppress

from txfs.core import progress
from txfs.core.errors import StoreBusyError, TxfsError
from txfs.store.database import Database

_BACKGROUND_TIMEOUT_SECONDS = 0.5
"""Longer than ordinary contention. A command that only reads is delayed by this much at its exit."""
_RETRY_DELAY_SECONDS = 0.05


class DeferredWrites:
    """Writes that are kept in memory, in order, until a transaction has stored them."""

    def __init__(self, db: Database, executor: Executor) -> None:
        self._db = db
        self._executor = executor
        self._pending: dict[Hashable, Callable[[], None]] = {}
        self._is_scheduled = False
        self._lock = threading.Lock()

    def submit(self, key: Hashable, write: Callable[[], None]) -> None:
        """Run `write` now if the store is free, or else later. It replaces a pending one with that `key`."""
        with self._lock:
            self._pending[key] = write
        self.try_flush()

    def get(self, key: Hashable) -> Callable[[], None] | None:
        """Return the pending write with `key`, or None."""
        return self._pending.get(key)

    def discard(self, key: Hashable) -> None:
        """Cancel the pending write with `key`, if any."""
        with self._lock:
            self._pending.pop(key, None)

    def try_flush(self) -> None:
        """Flush without waiting or raising. While the store is busy, a background thread keeps trying."""
        try:
            self.flush(blocking=False)
        except TxfsError:
            self._schedule_flush()

    def flush(self, *, blocking: bool = True) -> None:
        """Store every pending write. Call it outside any transaction."""
        if not self._pending:
            return
        with self._db.transaction(blocking=blocking):
            with self._lock:
                batch = dict(self._pending)
            for write in batch.values():
                write()
        with self._lock:
            for key, write in batch.items():
                if self._pending.get(key) is write:
                    del self._pending[key]

    def _schedule_flush(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # The executor has shut down.
                self._executor.submit(self._flush_in_background)

    def _flush_in_background(self) -> None:
        self._is_scheduled = False
        try:
            with progress.limit_lock_timeout(_BACKGROUND_TIMEOUT_SECONDS):
                self.flush()
        except StoreBusyError:
            # An idle server makes no call that would store its access rules, which hooks must obey.
            time.sleep(_RETRY_DELAY_SECONDS)
            self._schedule_flush()
        except TxfsError:
            return  # The next call tries again.
