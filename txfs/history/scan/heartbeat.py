"""The heartbeat of a scan: other processes read its progress from the mtime of an empty file."""

import os
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from txfs.core import progress

_STALE_SECONDS = 0.7


def _get_path(store_directory: str, root: str) -> Path:
    return Path(store_directory, "locks", f"scan-{zlib.crc32(os.fsencode(root)):08x}")


@contextmanager
def publish_progress(store_directory: str, root: str) -> Iterator[None]:
    """Update the heartbeat of `root` on each progress report within the block."""

    def touch_file() -> None:
        with suppress(OSError):
            _get_path(store_directory, root).touch(0o600)

    touch_file()  # Consecutive short scans also count as progress.
    if (job := progress.current_call.get()) is None:
        yield
        return
    original = job.on_progress

    def touch_and_forward(done: int, total: int | None, activity: str) -> None:
        touch_file()
        if original:
            original(done, total, activity)

    job.on_progress = touch_and_forward
    try:
        yield
    finally:
        job.on_progress = original


def is_scan_progressing(store_directory: str, root: str) -> bool:
    """Return whether a scan of `root` updated its heartbeat recently."""
    try:
        return abs(time.time() - _get_path(store_directory, root).stat().st_mtime) < _STALE_SECONDS
    except OSError:
        return False
