"""Inject an I/O error or a kill at any call that modifies the disk or commits to the store.

    for fault in sweep_faults(KILL):
        ...  # set up a fresh tree and store
        with fault:
            await ws.write_file("a.txt", "new")
        ...  # the next call recovers; check the guarantees

In the last iteration the operation ends before the fault's call index: `fault.failed_call` is None.

A kill is simulated in this process: the call raises `SimulatedKill`, and so does every later one, so no
cleanup code can modify anything. Locks are released during unwinding, as the kernel would release them.
"""

import errno
import itertools
import os
import sqlite3
import threading
from functools import partial
from inspect import getmembers, isfunction

import pytest

from txfs import TxfsError
from txfs.fs import mutate
from txfs.store.database import Database

KILL, EIO, ENOSPC = "kill", "EIO", "ENOSPC"
MUTATING_CALLS = [name for name, f in getmembers(mutate, isfunction) if f.__module__ == mutate.__name__]

# Taken from the functions, so that renaming one cannot silently disable a comparison with its name.
COMMIT = Database.commit.__name__
CREATE_FILE = mutate.create_file.__name__
CREATE_HARD_LINK = mutate.create_hard_link.__name__
FLUSH_DIRECTORY = mutate.flush_directory.__name__
CHANGE_MODE = mutate.change_mode.__name__
FLUSH_MODE = mutate.flush_mode.__name__
FLUSH_FILE = mutate.flush_file.__name__
REMOVE_FILE = mutate.remove_file.__name__
RENAME_NATIVELY = mutate.rename_natively.__name__
REPLACE_PATH = mutate.replace_path.__name__
WRITE_BLOCKS = mutate.write_blocks.__name__


class SimulatedKill(BaseException):
    pass


class CallInterceptor:
    """Inside its `with`, `intercept` replaces each mutating call and the store's commit, in every thread.

    Of nested interceptors, the innermost runs first.
    """

    def intercept(self, name, call, *arguments, **keywords):
        raise NotImplementedError

    def __enter__(self):
        self._patches = pytest.MonkeyPatch()
        for name in MUTATING_CALLS:
            self._patches.setattr(mutate, name, partial(self.intercept, name, getattr(mutate, name)))
        commit = Database.commit
        self._patches.setattr(Database, COMMIT, lambda *arguments: self.intercept(COMMIT, commit, *arguments))
        return self

    def __exit__(self, *exception):
        self._patches.undo()


class Fault(CallInterceptor):
    """Fails the call at `call_index`. It suppresses the kill, and stores a resulting TxfsError in `error`.

    If `persistent`, every later call fails too. With `after_effect`, the call takes effect and then fails.
    """

    def __init__(self, kind, call_index, *, persistent=False, after_effect=False):
        self.kind, self.call_index = kind, call_index
        self.persistent, self.after_effect = persistent or kind == KILL, after_effect
        self.calls = []
        self.failed_call = None
        self.error = None
        self.killed = False
        self._calls_lock = threading.Lock()

    def __repr__(self):
        options = f"persistent={self.persistent}, after_effect={self.after_effect}"
        return f"{self.kind} at call {self.call_index} ({self.failed_call}), {options}"

    def intercept(self, name, call, *arguments, **keywords):
        with self._calls_lock:
            index = len(self.calls)
            self.calls.append(name)
        if index < self.call_index or (index > self.call_index and not self.persistent):
            return call(*arguments, **keywords)
        if index == self.call_index:
            self.failed_call = name
            if name == WRITE_BLOCKS:
                data = b"".join(arguments[1])
                call(arguments[0], [data[: len(data) // 2]])
            elif self.after_effect:
                result = call(*arguments, **keywords)
                if name == CREATE_FILE:
                    os.close(result)
        raise self._make_error(name)

    def _make_error(self, name):
        if self.kind == KILL:
            self.killed = True
            return SimulatedKill()
        if name != COMMIT:
            error_number = getattr(errno, self.kind)
            return OSError(error_number, os.strerror(error_number))
        is_full = self.kind == ENOSPC
        error = sqlite3.OperationalError("database or disk is full" if is_full else "disk I/O error")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL if is_full else sqlite3.SQLITE_IOERR
        return error

    def __exit__(self, kind, error, traceback):
        super().__exit__()
        if self.failed_call and isinstance(error, TxfsError):
            self.error = error
        return bool(self.failed_call) and isinstance(error, SimulatedKill | TxfsError)


class ConcurrentModifier(CallInterceptor):
    """Runs `modify()` just before the call at `call_index`, as another program might."""

    def __init__(self, modify, call_index):
        self.modify, self.call_index = modify, call_index
        self.next_call = None
        self._indexes = itertools.count()

    def __repr__(self):
        return f"{self.modify} before call {self.call_index} ({self.next_call})"

    def intercept(self, name, call, *arguments, **keywords):
        if next(self._indexes) == self.call_index:
            self.next_call = name
            self.modify()
        return call(*arguments, **keywords)


def sweep_faults(kind, start=0, **fault_options):
    """Yield a fault for each call index from `start`, until one is not reached."""
    for call_index in itertools.count(start):
        yield (fault := Fault(kind, call_index, **fault_options))
        if not fault.failed_call:
            return
