"""The audit log: one line for each call, as JSON and as text, appended by any number of processes.

It is not synced: a kill loses nothing, but a power failure may lose its last lines.
"""

import itertools
import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NotRequired, TypedDict

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.fs.locks import FileMutex
from txfs.store import migrate

_ROTATED_FILE_COUNT = 3
_APPEND_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)

_logger = logging.getLogger(__name__)


class AuditRecord(TypedDict):
    """One line of the JSON log."""

    time: str
    session: str
    tool: str
    paths: list[str]
    outcome: str
    """`ok`, `dry_run`, `cancelled`, or the error's code."""
    root: str
    change: NotRequired[int]
    more_paths: NotRequired[int]


class AuditLog:
    """Appends to, rotates and reads the audit log in a store's directory."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._json_path = os.path.join(directory, "operations.jsonl")
        self._text_path = os.path.join(directory, "operations.log")
        self._mutex: FileMutex | None = None
        self._is_failing = False

    def close(self) -> None:
        """Close the lock file."""
        if mutex := self._mutex:
            self._mutex = None
            mutex.close()

    def append(self, record: AuditRecord, max_file_bytes: int) -> None:
        """Append `record`, and rotate above `max_file_bytes`. A failure is logged, and never raised."""
        try:
            self._append(record, max_file_bytes)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                _logger.error("Could not write the audit log in %s: %s", self._directory, error.strerror)
            self._is_failing = True
            self.close()  # The next record creates the directory again, if it was deleted.

    def _append(self, record: AuditRecord, max_file_bytes: int) -> None:
        if self._mutex is None:
            migrate.create_store_directory(self._directory)
            self._mutex = FileMutex(os.path.join(self._directory, "locks", "audit"))
        with ExitStack() as stack:
            try:
                with progress.limit_lock_timeout(0):
                    stack.enter_context(self._mutex.acquire())
                has_lock = True
            except TxfsError:  # The holder is suspended. An append is safe without the lock; a rename is not.
                has_lock = False
            size = _append_line(self._json_path, json.dumps(record), has_lock)
            _append_line(self._text_path, _format_record(record), has_lock)
            if size > max_file_bytes and has_lock:
                self._rotate()

    def _rotate(self) -> None:
        for path in (self._json_path, self._text_path):
            for older, newer in itertools.pairwise(reversed(_list_generations(path))):
                with suppress(FileNotFoundError):
                    os.replace(newer, older)

    def iter_newest_first(self) -> Iterator[AuditRecord]:
        """Yield the valid records of the current and the rotated files."""
        read_inodes = set()
        for path in _list_generations(self._json_path):
            try:
                with open(path, "rb") as stream:
                    inode, lines = os.fstat(stream.fileno()).st_ino, stream.readlines()
            except FileNotFoundError:
                continue
            if inode in read_inodes:  # It was rotated during this read.
                continue
            read_inodes.add(inode)
            for line in reversed(lines):
                try:
                    record = json.loads(line)
                except ValueError:  # Torn by a power failure.
                    continue
                if isinstance(record, dict) and record.keys() >= AuditRecord.__required_keys__:
                    yield record  # type: ignore[misc]


def _list_generations(path: str) -> list[str]:
    return [path, *(f"{path}.{number}" for number in range(1, _ROTATED_FILE_COUNT + 1))]


def _append_line(path: str, line: str, has_lock: bool) -> int:
    """Return the file's new size. The file is reopened each time, so any program may rotate it."""
    data = f"{line}\n".encode()
    descriptor = os.open(path, _APPEND_FLAGS, 0o600)
    try:
        written = os.write(descriptor, data)
        size = os.lseek(descriptor, 0, os.SEEK_CUR)
        if written < len(data) and has_lock:  # The disk is full. A partial line would corrupt the next.
            os.ftruncate(descriptor, size - written)
        return size
    finally:
        os.close(descriptor)


def _format_record(record: AuditRecord) -> str:
    fields = [record["time"], record["session"], record["tool"], record["outcome"]]
    if "change" in record:
        fields.append(f"change={record['change']}")
    fields += record["paths"]
    if "more_paths" in record:
        fields.append(f"+{record['more_paths']}")
    return " ".join(map(_quote_field, fields))


def _quote_field(text: str) -> str:
    """Quote `text` if it could be mistaken for several fields or lines."""
    is_printable = text.isprintable()
    if is_printable and text and " " not in text and '"' not in text:
        return text
    return json.dumps(text, ensure_ascii=not is_printable)
