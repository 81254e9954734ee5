"""Lock files. The kernel releases a lock when its process exits, which is how txfs detects a crash."""

import itertools
import os
import struct
import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from filelock import lock_descriptor, unlock_descriptor

from txfs.core import progress
from txfs.core.errors import StoreBusyError

_RECORD = struct.Struct("<qqq")
_RECORD_OFFSET = 8  # Windows locks the first byte, against reads too.


def _open_lock_file(path: str) -> int:
    # Lock files are never deleted: a second process could then lock a new file of the same name.
    return os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)


def iter_backoff(timeout: float, max_delay: float) -> Iterator[None]:
    """Yield immediately, then after exponentially longer sleeps, until `timeout` expires."""
    deadline = time.monotonic() + timeout
    delay = 0.0001
    yield
    while time.monotonic() < deadline:
        time.sleep(delay)
        delay = min(delay * 1.5, max_delay)
        yield


class LockRecord(NamedTuple):
    """The record that the latest holder of a `FileMutex` wrote in its file."""

    pid: int = 0
    acquired_ns: int = 0
    """Distinguishes one acquisition from the next."""
    value: int = 0
    """Written by the holder on release; 0 while it holds the lock, or if it crashed."""


class FileMutex:
    """A mutex across threads and processes. Waits count against the call's lock timeout."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = _open_lock_file(path)
        self._thread_lock = threading.Lock()
        self._offset_lock = threading.Lock()
        self._stalled_holder = LockRecord(), 0.0
        """The last holder that made this process wait, and since when."""

    @contextmanager
    def acquire(self, *, blocking: bool = True, check: Callable[[], None] | None = None) -> Iterator[None]:
        """Hold the lock in the block. `check` runs under it, before the previous record is replaced."""
        if not self._try_acquire():
            if not blocking:
                raise self._make_busy_error()
            self._wait_and_acquire()
        try:
            if check:
                check()
            self.write_record(0)
            yield
        finally:
            self._release()

    def _release(self) -> None:
        try:
            unlock_descriptor(self._descriptor)
        finally:
            self._thread_lock.release()

    def _try_acquire(self, thread_timeout: float = 0) -> bool:
        if not self._thread_lock.acquire(timeout=thread_timeout):
            return False
        is_acquired = False
        try:
            is_acquired = lock_descriptor(self._descriptor, blocking=False)
        finally:
            if not is_acquired:
                self._thread_lock.release()
        return is_acquired

    def _wait_and_acquire(self) -> None:
        with progress.track_lock_wait() as timeout:
            for _ in iter_backoff(timeout, 0.001):
                if self._try_acquire(thread_timeout=0.02):
                    return
                # Calls that queue behind one stalled holder share one timeout, instead of one each.
                holder, now = self.read_record(), time.monotonic()
                stalled, since = self._stalled_holder
                if holder != stalled or holder.value or not holder.pid:
                    self._stalled_holder = holder, now
                elif now - since >= timeout:
                    break
        raise self._make_busy_error()

    def get_holder(self) -> tuple[int, float]:
        """Return the holder's pid and the seconds since it acquired the lock, or zeros if it is free."""
        record = self.read_record()
        if record.value or not record.pid:
            return 0, 0
        if self._try_acquire():  # The record belongs to a crashed process.
            self._release()
            return 0, 0
        return record.pid, (time.time_ns() - record.acquired_ns) / 1e9

    def read_record(self) -> LockRecord:
        """Return the latest holder's record, or an empty one."""
        with self._offset_lock:
            os.lseek(self._descriptor, _RECORD_OFFSET, os.SEEK_SET)
            data = os.read(self._descriptor, _RECORD.size)
        return LockRecord(*_RECORD.unpack(data)) if len(data) == _RECORD.size else LockRecord()

    def write_record(self, value: int) -> None:
        """Write this process's record, under the lock. Errors such as a full disk are ignored."""
        with self._offset_lock, suppress(OSError):
            os.lseek(self._descriptor, _RECORD_OFFSET, os.SEEK_SET)
            os.write(self._descriptor, _RECORD.pack(os.getpid(), time.time_ns(), value))

    def _make_busy_error(self) -> StoreBusyError:
        pid = self.read_record().pid
        cause = f"The store is locked by process {pid}" if pid else "The store is locked by another process"
        hint = "Try again. If that process is suspended, resume it or end it; nothing will be lost."
        return StoreBusyError("locked", cause, os.path.dirname(os.path.dirname(self.path)), hint)

    def close(self) -> None:
        """Close the lock file."""
        os.close(self._descriptor)


@dataclass(eq=False)
class LivenessLock:
    """A numbered lock file whose lock proves that its owner is alive."""

    number: int
    _descriptor: int

    def release(self) -> None:
        """Unlock and close the file."""
        try:
            unlock_descriptor(self._descriptor)
        finally:
            os.close(self._descriptor)


class LivenessLockPool:
    """Numbered lock files, which are reused: their count is the peak number of concurrent owners."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def try_acquire(self, number: int) -> LivenessLock | None:
        """Acquire lock `number`, or return None if it is locked."""
        descriptor = _open_lock_file(f"{self._prefix}{number}")
        is_acquired = False
        try:
            is_acquired = lock_descriptor(descriptor, blocking=False)
        finally:
            if not is_acquired:
                os.close(descriptor)
        return LivenessLock(number, descriptor) if is_acquired else None

    def acquire(self, excluded_numbers: Container[int] = ()) -> LivenessLock:
        """Acquire the free lock with the lowest number."""
        return next(
            lock for n in itertools.count() if n not in excluded_numbers and (lock := self.try_acquire(n))
        )

    def is_locked(self, number: int) -> bool:
        """Return whether lock `number` has a live owner."""
        if lock := self.try_acquire(number):
            lock.release()
        return lock is None
