"""The state of the current call in its worker thread: progress, cancellation and the lock timeout."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

ProgressCallback = Callable[[int, int | None, str], None]
"""Called from a worker thread with the completed count, the total if known, and a message."""

_T = TypeVar("_T")
_REPORT_INTERVAL_SECONDS = 0.2
_DEFAULT_LOCK_TIMEOUT_SECONDS = 20.0
_CONTENTION_SECONDS = 0.1
"""A wait this short is ordinary contention: it is always allowed, and not deducted from the timeout."""


class CallCancelledError(Exception):
    """The caller cancelled the call. Raised only where stopping is safe."""


@dataclass(slots=True)
class CallState:
    """The state that one API call shares with its worker thread."""

    on_progress: ProgressCallback | None
    last_report_time: float
    lock_timeout: float
    """The seconds that the call may still spend waiting for locks, in total."""
    is_cancelled: bool = False


_progress_callback: ContextVar[ProgressCallback | None] = ContextVar("progress_callback", default=None)
current_call: ContextVar[CallState | None] = ContextVar("current_call", default=None)


@contextmanager
def _bind_variable(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def reporting_to(progress: ProgressCallback) -> AbstractContextManager[None]:
    """Send the progress of the calls made inside the block to `progress`."""
    return _bind_variable(_progress_callback, progress)


def limit_lock_timeout(seconds: float) -> AbstractContextManager[None]:
    """Run the block as a separate call, which waits for locks for at most `seconds`."""
    return _bind_variable(current_call, CallState(None, 0, seconds))


def create_call_state(lock_timeout: float) -> CallState:
    """Create the state of a new call, with the callback that `reporting_to` has set."""
    return CallState(_progress_callback.get(), time.monotonic(), lock_timeout)


def get_lock_timeout(call_state: CallState | None = None) -> float:
    """Return how long the call, by default the current one, may still wait for a lock."""
    call_state = call_state or current_call.get()
    return max(call_state.lock_timeout, _CONTENTION_SECONDS) if call_state else _DEFAULT_LOCK_TIMEOUT_SECONDS


@contextmanager
def track_lock_wait(call_state: CallState | None = None) -> Iterator[float]:
    """Yield the call's remaining lock timeout, and deduct the time spent in the block from it."""
    call_state = call_state or current_call.get()
    start_time = time.monotonic()
    try:
        yield get_lock_timeout(call_state)
    finally:
        if call_state and (elapsed := time.monotonic() - start_time) > _CONTENTION_SECONDS:
            call_state.lock_timeout -= elapsed


def raise_if_cancelled() -> None:
    """Raise `CallCancelledError` if the current call was cancelled."""
    if (call_state := current_call.get()) and call_state.is_cancelled:
        raise CallCancelledError


def report_progress(done: int, total: int | None, message: str) -> None:
    """Check for cancellation, and report progress at a limited rate. Cheap enough to call for every file."""
    raise_if_cancelled()
    if (call_state := current_call.get()) and call_state.on_progress:
        now = time.monotonic()
        if now - call_state.last_report_time >= _REPORT_INTERVAL_SECONDS:
            call_state.last_report_time = now
            call_state.on_progress(done, total, message)
