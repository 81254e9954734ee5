"""Cross-process path locks.

A caller requests all its paths at once, in one write transaction, and proceeds when no earlier one
overlaps them. So the queue is FIFO, a directory's lock covers its descendants, and deadlock is impossible.
The owner holds a single liveness lock file, however many paths it locks.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.paths import LockKeySet, iter_ancestors, make_lock_key
from txfs.engine import recovery
from txfs.engine.context import RequestContext
from txfs.fs.locks import iter_backoff
from txfs.store.store import Store
from txfs.store.write_transactions import WritePhase, WriteTransaction


@dataclass
class PathLock:
    """An acquired lock on the paths of `write_transaction`."""

    store: Store
    write_transaction: WriteTransaction
    in_doubt: bool = False
    """Whether the write transaction may have a journal. If so, only the commit or recovery may close it."""


def make_virtual_path(*parts: str) -> str:
    """Return a lock path for a resource that is not a file. It overlaps no real path."""
    return quote(" ".join(parts), safe=" ", errors="backslashreplace")


@contextmanager
def acquire_path_lock(context: RequestContext, paths: Iterable[str], operation: str) -> Iterator[PathLock]:
    """Lock `paths` for the duration of the block. With no paths, the lock only serves to pin blobs."""
    write_transactions = context.store.write_transactions
    paths_by_key = {make_lock_key(path): path for path in paths}
    owner = f"{context.session.name} ({operation}, process {os.getpid()})"
    lock_keys = LockKeySet(frozenset(paths_by_key))
    write_transaction, liveness_lock, predecessors = write_transactions.open(lock_keys, owner)
    lock = PathLock(context.store, write_transaction)
    try:
        for predecessor in predecessors:
            if overlap := lock_keys.find_overlap(predecessor.lock_keys):
                key = next(key for key in (overlap, *iter_ancestors(overlap)) if key in paths_by_key)
                with progress.track_lock_wait() as timeout:
                    _wait_until_closed(context, predecessor, paths_by_key[key], timeout)
        yield lock
    finally:
        try:
            if not lock.in_doubt:
                with suppress(TxfsError):  # Recovery closes it once the liveness lock is free.
                    write_transactions.close(write_transaction.id)
        finally:
            liveness_lock.release()


def _wait_until_closed(context: RequestContext, blocker: WriteTransaction, path: str, timeout: float) -> None:
    store = context.store
    for _ in iter_backoff(timeout, 0.005):
        progress.raise_if_cancelled()
        if not store.write_transactions.is_open(blocker.id):
            return
        try:
            recovery.recover_if_dead(store, blocker.id, blocker.lock_number)
            if not store.write_transactions.is_open(blocker.id):
                return
        except (TxfsError, OSError) as error:
            unrecovered = store.write_transactions.get(blocker.id)
            if unrecovered is None or unrecovered.phase is WritePhase.QUEUED:
                raise
            journal = recovery.load_journal(store, blocker.id)
            raise recovery.make_incomplete_error(context.sandbox, journal, error) from error
    hint = f"{blocker.owner} has held it for {time.time() - blocker.start_time:.0f} s. Try again shortly."
    raise TxfsError("locked", "Another change holds the path", path, hint)
