"""Capture a SQLite database and its WAL or journal as of one instant.

A sidecar is always in a backup tier, whatever the tier of its database. An empty one is equivalent to none,
so an empty version stands for a missing sidecar wherever a change needs a version to end or to restore.
"""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from txfs.core.backup import Tier
from txfs.core.errors import BackupKeyError, TxfsError
from txfs.core.model import Entry, Kind, State, compute_digest
from txfs.core.paths import join_path
from txfs.engine.context import RequestContext
from txfs.fs import sqlite_files, stat
from txfs.fs.sqlite_files import JOURNAL_SUFFIX, SIDECAR_SUFFIXES, WAL_SUFFIX
from txfs.fs.walk import WalkedDirectory
from txfs.store.backup_content import BackupContent, SavedContent
from txfs.store.backups import UNVERIFIED_SIGNATURE, BackupTransition, BackupUpdate, BackupVersion
from txfs.store.blobs import MAX_IN_MEMORY_BYTES
from txfs.store.stat_cache import CachedDirectory

_SavedFile = tuple[BackupVersion, list[bytes]]
"""A version, and the addresses of its chunks."""


def list_members(database: str) -> tuple[str, str, str]:
    """Return the files that hold the content of `database`. The -shm file is only a cache."""
    return database, database + WAL_SUFFIX, database + JOURNAL_SUFFIX


def read_version(context: RequestContext, version: BackupVersion | None) -> Iterable[bytes]:
    """Return the blocks of a member, of which a missing one has none."""
    if not version or not version.state.digest:
        return ()
    return context.open_backup_content().read_blocks(version.id, version.state.digest, version.state.size)


def exclude_sidecars(
    context: RequestContext, directory: WalkedDirectory, old: CachedDirectory | None
) -> None:
    """Move the sidecars among the files of `directory` out of versioned history."""
    for name in [name for name in directory.files if name.endswith(SIDECAR_SUFFIXES)]:
        path = join_path(directory.path, name)
        database = sqlite_files.strip_sidecar_suffix(path)
        if old and old.excluded.get(name) == "sidecar":  # It stays one if its database is deleted.
            is_sidecar = True
        else:
            is_sidecar = context.sandbox.is_readable(database) and sqlite_files.is_database(database)
        if is_sidecar:
            del directory.files[name]
            directory.skipped[name] = "sidecar"


def capture_databases(
    context: RequestContext, update: BackupUpdate, entries: Iterable[Entry], watermark: int
) -> None:
    """Read again, as a unit, each database that has a member in `update` or in the scan's `entries`."""
    databases = {entry.path for entry in entries if sqlite_files.is_database_size(entry.after.size)}
    for transition in update.transitions:
        version = transition.new or transition.old
        assert version
        database = sqlite_files.strip_sidecar_suffix(version.path)
        is_candidate = database != version.path or sqlite_files.is_database_size(version.state.size)
        if is_candidate and version.state.digest and version.tier is not Tier.REPOSITORY:
            databases.add(database)
    if not databases:
        return
    by_path = {version.path: t for t in update.transitions if (version := t.new or t.old)}
    replaced: set[str] = set()
    transitions: list[BackupTransition] = []
    for database in databases:
        capture = DatabaseCapture(context, database, by_path, watermark)
        if capture.is_readable and sqlite_files.is_database(database):
            replaced.update(list_members(database))
            transitions += capture.read_transitions(is_scan=True)
    kept = [t for t in update.transitions if (version := t.new or t.old) and version.path not in replaced]
    update.transitions = kept + transitions


class DatabaseCapture:
    """One read of the members of `database` in the backup tiers.

    `found` is what the scan has read, by path, and `watermark` is the last change before the scan.
    """

    def __init__(
        self,
        context: RequestContext,
        database: str,
        found: Mapping[str, BackupTransition],
        watermark: int = 0,
    ) -> None:
        self._context = context
        self._database = database
        self._watermark = watermark
        self._found = {path: found[path] for path in list_members(database) if path in found}
        self._current = {path: context.store.backups.get_current(path) for path in list_members(database)}
        self._latest = self._current | {path: transition.new for path, transition in self._found.items()}
        main = self._latest[database]
        is_saved = main.omission in (None, "busy") if main else context.sandbox.is_readable(database)
        self.is_readable = is_saved and context.sandbox.may_back_up(database)
        """False if the rules or a limit exclude the database, whose sidecars are then of no use."""

    def read_transitions(self, *, is_scan: bool) -> list[BackupTransition]:
        """Return the transitions to the state on disk, or to omissions if it has no consistent one."""
        try:
            content = self._context.open_backup_content()
            saved = self._save_members(content, is_scan)
        except BackupKeyError:
            return list(self._found.values())
        except (OSError, TxfsError) as error:
            if isinstance(error, TxfsError) and error.code not in ("not_a_file", "denied"):
                raise
            saved = {path: (_mark_busy(version), []) for path, version in self._latest.items() if version}
        transitions, is_write = [], is_scan and not self._is_checkpoint_only(saved)
        for path, old in self._current.items():
            new, chunk_addresses = saved.get(path, (None, []))
            found = self._found.get(path)
            if old and new and (old.state, old.omission) == (new.state, new.omission) and not found:
                continue
            is_attributed = is_write and (found is None or found.is_attributed or found.old is None)
            if path != self._database and not any(each and each.state.size for each in (old, new)):
                is_attributed = False
            elif is_attributed and new and not old and path != self._database and self._has_earlier_state():
                old = self.add_empty_version(path)  # A new WAL modifies its database.
            if old or new:
                is_deletion = new is None and stat.try_lstat(path) is None
                is_attributed = is_attributed and bool(old and (new or is_deletion))
                transitions.append(BackupTransition(old, new, chunk_addresses, is_deletion, is_attributed))
        return transitions

    def add_empty_version(self, path: str, *, is_current: bool = True) -> BackupVersion:
        """Add an empty version of the sidecar `path`. Unless `is_current`, it is valid at no time."""
        address, now = self._context.open_backup_content().compute_address(compute_digest(b"")), time.time()
        version = replace(
            self._describe(path, State(Kind.FILE, address)), end_time=None if is_current else now
        )
        return self._context.store.backups.add_empty(version, now)

    def _is_checkpoint_only(self, saved: Mapping[str, _SavedFile]) -> bool:
        """Return whether the WAL was merged into the database file, with no other modification."""
        main, wal, _ = list_members(self._database)
        old_main, old_wal = self._current[main], self._current[wal]
        if wal in saved or not (old_main and old_wal and old_main.state.digest and old_wal.state.size):
            return False
        with suppress(OSError, TxfsError):
            before = (read_version(self._context, version) for version in (old_main, old_wal))
            after = sqlite_files.compute_logical_digest(stat.read_blocks(main), ())
            return sqlite_files.compute_logical_digest(*before) == after
        return False

    def _has_earlier_state(self) -> bool:
        """Return whether an earlier scan had the database, so that this is not its first capture."""
        if self._latest[self._database]:
            return self._current[self._database] is not None
        head = self._context.store.change_log.get_head(self._database, self._watermark)
        return head is not None and head.state.exists

    def _describe(self, path: str, state: State) -> BackupVersion:
        sibling = self._latest.get(path) or self._latest[self._database]
        unit = sibling.unit if sibling and sibling.unit != sibling.path else path
        tier = Tier.IGNORED if self._context.sandbox.is_readable(path) else Tier.SEALED
        return BackupVersion(path, unit, sibling.tier if sibling else tier, state)

    def _save_members(self, content: BackupContent, is_scan: bool) -> dict[str, _SavedFile]:
        database, saved = self._database, dict[str, _SavedFile]()
        for path, version in self._latest.items():
            if version and (version.omission not in (None, "busy") or version.state.kind is not Kind.FILE):
                saved[path] = version, list(self._found[path].chunk_addresses) if path in self._found else []
        paths = [p for p in self._latest if p not in saved and (p != database or self._latest[p])]
        paths = list(filter(self._context.sandbox.may_back_up, paths))

        def read_members() -> list[tuple[stat.FileStat, list[bytes] | SavedContent]]:
            members: list[tuple[stat.FileStat, list[bytes] | SavedContent]] = []
            for file_stat in map(stat.stat_path, paths):
                if file_stat.state.kind is Kind.FILE:
                    # Reading into memory gives a writer less time to interfere.
                    is_small = file_stat.state.size <= MAX_IN_MEMORY_BYTES
                    blocks = stat.stream_content(file_stat)
                    members.append((file_stat, list(blocks) if is_small else content.save(blocks)))
            if is_scan and not self._latest[database] and any(each.state.size for each, _ in members):
                self._verify_versioned_state()
            return members

        for file_stat, data in sqlite_files.read_consistently(database, read_members):
            path, result = file_stat.path, content.save(data) if isinstance(data, list) else data
            state, latest = (
                replace(file_stat.state, digest=result.address, size=result.size),
                self._latest[path],
            )
            if not latest or latest.state != state:
                latest = replace(self._describe(path, state), mtime_ns=file_stat.mtime_ns)
            saved[path] = latest, result.chunk_addresses
        content.flush()
        return saved

    def _verify_versioned_state(self) -> None:
        """Raise unless the database file is still as the versioned scan recorded it."""
        head, file_stat = (
            self._context.store.change_log.get_head(self._database),
            stat.stat_path(self._database),
        )
        if head and head.state.digest:
            stat.load_state(file_stat)
            if file_stat.state.digest != head.state.digest:
                raise sqlite_files.DatabaseBusyError(f"{self._database} was checkpointed after its scan")


def _mark_busy(version: BackupVersion) -> BackupVersion:
    state = replace(version.state, digest=None)
    return replace(version, state=state, omission=version.omission or "busy", signature=UNVERIFIED_SIGNATURE)
