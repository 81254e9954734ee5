"""Keep the store at a path open, and reopen it when another program replaces it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from txfs.core import progress
from txfs.core.errors import StoreBusyError, StoreReplacedError
from txfs.store.store import Store


class StoreHandle:
    """Shared by all threads. `on_reopen` runs before a replacement is used, and may raise to refuse it."""

    def __init__(self, directory: str, on_reopen: Callable[[Store], None]) -> None:
        self._directory = directory
        self._on_reopen = on_reopen
        self._store: Store | None = None
        self._was_replaced = False
        self._user_count = 0
        self._condition = threading.Condition()

    @contextmanager
    def acquire_store(self) -> Iterator[Store]:
        """Yield the store that is at the path now, opening it if necessary."""
        with self._condition:
            store = self._get_current()
            self._user_count += 1
        try:
            yield store
        finally:
            with self._condition:
                self._user_count -= 1
                self._condition.notify_all()

    def close(self) -> None:
        """Close the store, if it is open."""
        if store := self._store:
            self._store = None
            store.close()

    def _get_current(self) -> Store:
        while True:
            if self._store is None:
                self._store = self._reopen() if self._was_replaced else Store(self._directory)
                self._was_replaced = False
            store = self._store
            try:
                store.verify_identity()
                return store
            except StoreReplacedError:
                self._was_replaced = True
            # SQLite shares state between a process's connections, so all of them must close first.
            with progress.track_lock_wait() as timeout:
                if not self._condition.wait_for(partial(self._is_released, store), timeout):
                    cause = "The store was replaced, and an earlier call is still using the old one"
                    raise StoreBusyError("locked", cause, self._directory, "Try again.")
            if self._store is store:
                self.close()

    def _is_released(self, store: Store) -> bool:
        return not self._user_count or self._store is not store

    def _reopen(self) -> Store:
        store = Store(self._directory)
        try:
            store.accept_identity()
            self._on_reopen(store)
            change_id = store.change_log.get_last_change_id()
            message = (
                "Another program deleted or replaced the store while txfs had it open. txfs reopened it: "
                f"it has {change_id:,} changes, and any later ones can no longer be undone."
            )
            store.deferred.submit("reopen", lambda: store.metadata.report_problem(self._directory, message))
        except BaseException:
            store.close()
            raise
        return store
