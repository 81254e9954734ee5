"""Compares a path on disk with its latest state in history, and stores new content."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, UNKNOWN, Entry, Kind, State
from txfs.engine.context import RequestContext
from txfs.fs import sqlite_files, stat
from txfs.fs.stat import FileStat
from txfs.store.backups import BackupVersion
from txfs.store.blob_writer import BlobWriter
from txfs.store.blobs import MAX_IN_MEMORY_BYTES
from txfs.store.change_log import PathHead
from txfs.store.stat_cache import StatCacheReader

OMITTED_FILE_REASONS = ("too large", "unreadable")
"""The exclusions of files that versioned history would otherwise cover."""


class FileAge(NamedTuple):
    """The age of a file at a new path. Unless `is_certain`, only its mtime predates the previous scan."""

    changed_at: float
    is_certain: bool


@dataclass(slots=True)
class ScanDelta:
    """The entries that a scan has to record."""

    captured: list[Entry] = field(default_factory=list)
    """Paths scanned for the first time, whose age is unknown."""
    unattributed: list[Entry] = field(default_factory=list)
    """Paths changed while no scan covered them, so that the author is unknown."""
    changed: list[Entry] = field(default_factory=list)
    """Paths changed since the previous scan."""
    preexisting: dict[str, FileAge] = field(default_factory=dict)
    removed_excluded_count: int = 0
    """The number of files that the previous scan excluded and that no longer exist."""

    @property
    def paths(self) -> set[str]:
        """The paths of all entries."""
        return {entry.path for entry in (*self.captured, *self.unattributed, *self.changed)}

    def add(self, entry: Entry, *, is_attributable: bool) -> None:
        """Append `entry` to `changed` or `unattributed`."""
        (self.changed if is_attributable else self.unattributed).append(entry)

    def extend(self, other: "ScanDelta") -> None:
        """Merge `other` into this delta."""
        self.captured += other.captured
        self.unattributed += other.unattributed
        self.changed += other.changed
        self.preexisting |= other.preexisting
        self.removed_excluded_count += other.removed_excluded_count


class StateComparator:
    """Turns differences between the disk and history into entries, and writes their blobs."""

    def __init__(self, context: RequestContext, blob_writer: BlobWriter) -> None:
        self._store = context.store
        self._max_file_bytes = context.options.max_scan_file_bytes
        self._blob_writer = blob_writer
        self._previous_scan = StatCacheReader(context.store.stat_cache, context.store.change_log)

    def get_exclusion_reason(self, file_stat: FileStat) -> str | None:
        """Return why the file's content cannot be stored, or None if it can."""
        if file_stat.state.kind is Kind.SPECIAL:
            return "special"
        return "too large" if file_stat.state.size > self._max_file_bytes else None

    def compare(
        self, file_stat: FileStat, delta: ScanDelta, was_covered: bool, has_history: bool = True
    ) -> None:
        """Add the path's difference to `delta`. `was_covered` means that the previous scan included it."""
        path, state = file_stat.path, file_stat.state
        head = self._store.change_log.get_head(path) if has_history else None
        omitted = self._get_omitted_version(path)
        if state.kind in (Kind.ABSENT, Kind.SPECIAL):
            self._add_deletion(path, head, delta, was_covered or bool(omitted))
        elif state.size > self._max_file_bytes:
            if head and head.state.digest and head.state.size != state.size:
                # The content is too large to store, but history must not keep the old digest as current.
                delta.add(Entry(path, head.state, state, file=head.entry.file), is_attributable=was_covered)
        elif omitted and (omitted.state, omitted.mtime_ns) != (state, file_stat.mtime_ns):
            self._add_formerly_omitted(file_stat, omitted, head, delta)
        else:
            try:
                self._add_existing(file_stat, head, delta, was_covered)
            except PermissionError:
                if not (head and head.state.kind is state.kind):
                    raise
                self._add_unreadable(file_stat, head, delta, was_covered or bool(omitted))
                if state.kind is not Kind.DIRECTORY:
                    raise

    def compare_newly_ignored(self, path: str, delta: ScanDelta) -> None:
        """Record that a file was modified as it became ignored. Its new content goes to the backup tiers."""
        head = self._store.change_log.get_head(path)
        with suppress(OSError, TxfsError):
            stat.load_state(file_stat := stat.stat_path(path))
            state = file_stat.state
            if (
                head
                and head.state.kind is state.kind is Kind.FILE
                and head.state.digest not in (None, state.digest)
            ):
                delta.changed.append(
                    Entry(path, head.state, replace(state, digest=None), file=head.entry.file)
                )

    def _add_unreadable(
        self, file_stat: FileStat, head: PathHead, delta: ScanDelta, was_covered: bool
    ) -> None:
        """Record the mode that has made a path unreadable. Its timestamps tell whether it was written too."""
        path, state = file_stat.path, file_stat.state
        if state.mode == head.state.mode:
            return
        is_older = file_stat.mtime_ns / 1e9 + stat.CLOCK_LAG_SECONDS < self._previous_scan.get_scan_time(path)
        if state.kind is Kind.DIRECTORY or (is_older and state.size == head.state.size):
            state = replace(head.state, mode=state.mode)
        delta.add(Entry(path, head.state, state, file=head.entry.file), is_attributable=was_covered)

    def _get_omitted_version(self, path: str) -> BackupVersion | None:
        """Return the metadata of a file that the previous scan saw, but could not store."""
        if self._previous_scan.get_exclusion_reason(path) not in OMITTED_FILE_REASONS:
            return None
        version = self._store.backups.get_current(path)
        is_omitted_file = version and version.omission and version.state.kind is Kind.FILE
        # It has no mode if even `stat` failed.
        return version if version and is_omitted_file and version.state.mode is not None else None

    def _add_formerly_omitted(
        self, file_stat: FileStat, omitted: BackupVersion, head: PathHead | None, delta: ScanDelta
    ) -> None:
        """Record the modification, such as a truncation or a `chmod`, that has made a file storable."""
        is_same_content = (omitted.state.size, omitted.mtime_ns) == (file_stat.state.size, file_stat.mtime_ns)
        data = stat.load_state(file_stat, MAX_IN_MEMORY_BYTES)
        current = self._store_content(file_stat, data, None)
        before = replace(current, mode=omitted.state.mode) if is_same_content else omitted.state
        if head and self._store.change_log.get_time(head.entry.change) > omitted.start_time:
            before = head.state  # A write through txfs has replaced the omitted version.
        file_id = self._store.change_log.resolve_file_id(head) if head else 0
        if before != current:
            delta.changed.append(Entry(file_stat.path, before, current, file=file_id))

    def _add_deletion(self, path: str, head: PathHead | None, delta: ScanDelta, was_covered: bool) -> None:
        if head and head.state.exists:
            delta.add(Entry(path, head.state, ABSENT, file=head.entry.file), is_attributable=was_covered)

    def _add_existing(
        self, file_stat: FileStat, head: PathHead | None, delta: ScanDelta, was_covered: bool
    ) -> None:
        path, changed_at = file_stat.path, file_stat.last_change_time
        data = stat.load_state(file_stat, MAX_IN_MEMORY_BYTES)
        if sqlite_files.is_database(path) if data is None else data.startswith(sqlite_files.MAGIC):
            data = sqlite_files.read_consistently(
                path, lambda: stat.load_state(file_stat, self._max_file_bytes)
            )
        is_new_path = head is None or head.state.kind is not file_stat.state.kind
        age = self._get_preexisting_age(file_stat) if is_new_path and (was_covered or head) else None
        current = self._store_content(file_stat, data, head.state if head else None)
        if head is None:
            before, file_id = ABSENT if was_covered else UNKNOWN, 0
        elif head.state.kind is current.kind and current.digest and not head.state.digest:
            before, file_id = UNKNOWN, head.entry.file
        elif not head.state.exists:
            before, file_id = ABSENT, self._store.change_log.resolve_file_id(head)
        elif head.state.kind is not current.kind:
            self._add_deletion(path, head, delta, was_covered)
            before, file_id = ABSENT, 0
        elif head.state.differs_from(current):
            before, file_id = head.state, head.entry.file
        elif current.kind is Kind.DIRECTORY and head.state.mode not in (None, current.mode):
            # The recorded mode may be outdated if no scan has followed it.
            before = head.state if self._previous_scan.has_directory_mode(path) else UNKNOWN
            file_id = head.entry.file
        else:
            return
        if before is UNKNOWN:
            delta.captured.append(Entry(path, UNKNOWN, current, file=file_id, after_since=changed_at))
            return
        edit_time = self._previous_scan.estimate_edit_time(file_stat, head)
        delta.add(
            Entry(path, before, current, file=file_id, after_since=edit_time), is_attributable=was_covered
        )
        if age and not before.exists:
            delta.preexisting[path] = age

    def _get_preexisting_age(self, file_stat: FileStat) -> FileAge | None:
        """Return the age of a file that is older than the previous scan, and that history has never seen."""
        changed_at, scan_time = file_stat.last_change_time, self._previous_scan.get_scan_time(file_stat.path)
        is_older = file_stat.mtime_ns / 1e9 + stat.CLOCK_LAG_SECONDS < scan_time
        if not (changed_at and is_older and file_stat.state.has_content):
            return None
        # A write since that scan may have recorded its old path as deleted already.
        is_known = bool(file_stat.state.size) and self._store.blobs.has_blob(file_stat.state.digest)
        return None if is_known else FileAge(changed_at, changed_at < scan_time)

    def _store_content(self, file_stat: FileStat, data: bytes | None, previous: State | None) -> State:
        state, writer = file_stat.state, self._blob_writer
        if not state.digest:
            return state
        if previous and previous.digest == state.digest and not writer.is_missing(state.digest):
            return state
        if data is not None:
            writer.add(state.digest, data, previous)
            return state
        # A large file is read a second time, so the stored blob determines the digest and size.
        record = self._store.blobs.get_record(writer.add_blocks(stat.read_blocks(file_stat.path), state.size))
        assert record
        return replace(state, digest=record.digest, size=record.size)
