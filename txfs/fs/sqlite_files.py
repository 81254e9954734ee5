"""Recognize and read a user's SQLite database and its sidecars as plain files.

SQLite itself is never used: even a read-only connection creates files and takes locks.
The formats are specified at https://www.sqlite.org/fileformat.html.
"""

import hashlib
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.fs import platform, stat

MAGIC = b"SQLite format 3\0"
WAL_SUFFIX, JOURNAL_SUFFIX, SHM_SUFFIX = SIDECAR_SUFFIXES = ("-wal", "-journal", "-shm")

_MIN_PAGE_BYTES = 512
_HEADER_BYTES, _WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 100, 32, 24
_RETRY_SECONDS = 0.3
_RETRY_DELAY_SECONDS = 0.002
_MIN_ATTEMPTS = 3
_T = TypeVar("_T")


class DatabaseBusyError(OSError):
    """A writer modified the database during every attempt to read it."""


def strip_sidecar_suffix(path: str) -> str:
    """Return the database that `path` would be a sidecar of, or else `path`."""
    return path.rpartition("-")[0] if path.endswith(SIDECAR_SUFFIXES) else path


def is_database_size(size: int) -> bool:
    """Return whether `size` is a whole number of pages, which rules out most files without a read."""
    return size > 0 and size % _MIN_PAGE_BYTES == 0


def is_database(path: str) -> bool:
    """Return whether `path` is a regular file with the header of a database."""
    return _read_header(path, len(MAGIC)) == MAGIC


def is_shared_memory(path: str) -> bool:
    """Return whether the -shm file `path` is the index of a WAL, which SQLite rebuilds."""
    return stat.try_lstat(path.removesuffix(SHM_SUFFIX) + WAL_SUFFIX) is not None


def is_in_use(path: str) -> bool:
    """Return whether a program has the database open. A scan or a search closes it within the retries."""
    for delay in (0.02, 0.05):
        if platform.is_open_for_writing(path):
            return True
        if not platform.is_open_elsewhere(path):
            return False
        time.sleep(delay)
    return platform.is_open_elsewhere(path)


def format_in_use(path: str) -> str:
    """Return a clause that says who has `path` open."""
    pids = platform.find_opening_pids(path)
    return f"it is in use by {'process ' + ', '.join(map(str, pids)) if pids else 'another process'}"


def make_in_use_error(path: str) -> TxfsError:
    """Build the error for a write that would replace, move or delete an open file."""
    hint = "Nothing was changed. Stop that program, then try again."
    return TxfsError("locked", f"Cannot change the file, as {format_in_use(path)}", path, hint)


def check_not_in_use(path: str) -> None:
    """Raise `locked` if `path` is a database that a program has open."""
    if is_database(path) and is_in_use(path):
        raise make_in_use_error(path)


def read_consistently(path: str, read: Callable[[], _T]) -> _T:
    """Call `read`, which reads the database at `path` or its sidecars, until no writer has interfered.

    What it read is then a state that a crash could have left, from which SQLite recovers.
    """
    deadline, attempt_count = time.monotonic() + _RETRY_SECONDS, 0
    while attempt_count < _MIN_ATTEMPTS or time.monotonic() < deadline:
        progress.raise_if_cancelled()
        attempt_count += 1
        generation = _read_generation(path)
        if not _is_being_written(path):
            with suppress(FileNotFoundError):  # A sidecar was deleted during the read.
                result = read()
                if not _is_being_written(path) and generation == _read_generation(path):
                    return result
        time.sleep(_RETRY_DELAY_SECONDS)
    raise DatabaseBusyError(f"{path} was modified during each of {attempt_count} reads")


def _read_generation(path: str) -> object:
    """Return a value that changes with each write to the database file, and each restart of its WAL.

    Appending to the WAL does not change it: SQLite ignores the frames after the last complete commit.
    """
    status = stat.try_lstat(path)
    signature = status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return signature, _read_header(path, _HEADER_BYTES), _read_header(path + WAL_SUFFIX, _WAL_HEADER_BYTES)


def _is_being_written(path: str) -> bool:
    """Return whether a write that `_read_generation` could miss may be in progress."""
    has_hot_journal = any(_read_header(path + JOURNAL_SUFFIX, 8))
    # A checkpoint need not change the header, so the timestamps must be able to show it.
    is_unsettled = stat.try_lstat(path + WAL_SUFFIX) and stat.stat_path(path).is_unsettled()
    return bool(has_hot_journal or is_unsettled) and platform.is_open_for_writing(path)


def _read_header(path: str, size: int) -> bytes:
    with suppress(OSError, TxfsError), stat.open_file(path) as (file, _):
        return file.read(size)
    return b""


def compute_logical_digest(database: Iterable[bytes], wal: Iterable[bytes]) -> bytes:
    """Hash the pages of a database with its WAL applied, so that a checkpoint does not change the result."""
    database_reader, wal_reader = _BlockReader(database), _BlockReader(wal)
    page = database_reader.read(_MIN_PAGE_BYTES)
    page_size = int.from_bytes(page[16:18])
    page_size = 1 << 16 if page_size < _MIN_PAGE_BYTES else page_size  # 65536 is stored as 1.
    page += database_reader.read(page_size - len(page))
    pages, uncommitted = dict[int, bytes](), dict[int, bytes]()
    while page:
        pages[len(pages) + 1] = hashlib.sha256(page).digest()
        page = database_reader.read(page_size)
    page_count, salts = len(pages), wal_reader.read(_WAL_HEADER_BYTES)[16:24]
    frame_size = _FRAME_HEADER_BYTES + page_size
    while len(frame := wal_reader.read(frame_size)) == frame_size and frame[8:16] == salts:
        page_number, committed_page_count = struct.unpack_from(">II", frame)
        uncommitted[page_number] = hashlib.sha256(frame[_FRAME_HEADER_BYTES:]).digest()
        if committed_page_count:
            pages.update(uncommitted)
            page_count, uncommitted = committed_page_count, {}
    return hashlib.sha256(b"".join(pages[n] for n in sorted(pages) if n <= page_count)).digest()


class _BlockReader:
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks: Iterator[bytes] = iter(blocks)
        self._buffer = bytearray()

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size and (block := next(self._blocks, None)) is not None:
            self._buffer += block
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data
