"""Restore each SQLite database with its sidecars as of one instant, and leave open files alone."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from txfs.core.backup import Tier, UnrestoredPath, format_omission
from txfs.core.errors import BackupKeyError, TxfsError
from txfs.core.model import ABSENT, REVERTING_KINDS, Change, Entry, Kind, State
from txfs.core.paths import get_parent, is_within
from txfs.engine.overlay import WHITEOUT, TreeOverlay
from txfs.fs import platform, sqlite_files, stat
from txfs.fs.sqlite_files import SHM_SUFFIX, SIDECAR_SUFFIXES, strip_sidecar_suffix
from txfs.history.backup_restore import (
    KEPT_REASON,
    MIXED_DIRECTORY_REASON,
    RestoreTarget,
    SkipError,
    check_restorable,
    finish_backup_plan,
    restore_backups,
)
from txfs.history.backups import get_visible_path
from txfs.history.revisions import Revision
from txfs.history.scan.database_capture import DatabaseCapture, list_members, read_version
from txfs.store.backups import BackupUpdate, BackupVersion


class _Snapshot(NamedTuple):
    """A database at one revision."""

    versioned_state: State
    """`ABSENT` unless its main file is in versioned history."""
    versions: dict[str, BackupVersion]
    """Its members in the backup tiers, without empty sidecars."""


class _Request(NamedTuple):
    """What an undo or a restore asks for one database."""

    revision: Revision | None
    """The state to restore. With None, the sidecars are left as they are."""
    unmodified_intervals: Sequence[tuple[Revision, Revision | None]]
    """Intervals whose writes the restore would lose, so that there must be none. None is the present."""
    refusal: str | None = None
    """Why an existing database is not to be overwritten."""


def build_with_sidecars(build: Callable[[TreeOverlay], None], overlay: TreeOverlay) -> None:
    """Apply a tool's write to `overlay`, with its effect on the sidecars of databases."""
    build(overlay)
    DatabaseRestorer(overlay).plan_write()


class DatabaseRestorer:
    """Completes an undo, a restore or a write whose versioned files are planned in `overlay`."""

    def __init__(self, overlay: TreeOverlay) -> None:
        self._overlay = overlay
        self._context = overlay.context
        self._plan = overlay.backup_plan
        self._open_paths: list[str] = []
        self._skipped: set[str] = set()

    def exclude_open_databases(self, entries: Sequence[Entry]) -> list[Entry]:
        """Return `entries` without those of open databases, which stay in effect for a later undo."""
        for path in {
            e.path for e in entries if sqlite_files.is_database_size(e.after.size) and not e.carried
        }:
            if self._is_database(path) and sqlite_files.is_in_use(path):
                self._skip_open(path)
        return [entry for entry in entries if entry.path not in self._skipped]

    def plan_write(self) -> None:
        """Save the sidecars of each database that a tool replaces or deletes, and plan their removal.

        Left on disk, they would be replayed over the next database at that path.
        """
        overlay, backups = self._overlay, self._context.store.backups
        origins = {node.origin for path, node in overlay.nodes.items() if node.origin != path}
        for database, node in list(overlay.nodes.items()):
            sidecars, is_replaced = list_members(database)[1:], node.origin != database or bool(node.state)
            if not (is_replaced and self._is_database(database)) or any(p in overlay.nodes for p in sidecars):
                continue
            if any(stat.try_lstat(path) or backups.get_current(path) for path in sidecars):
                overlay.require_locks(database + suffix for suffix in SIDECAR_SUFFIXES)
                if overlay.missing_locks or not self._context.sandbox.is_readable(database):
                    continue
                sqlite_files.check_not_in_use(database)
                self._save_database(database)
                versions = {path: backups.get_current(path) for path in filter(stat.try_lstat, sidecars)}
                if database not in origins and all(each and not each.omission for each in versions.values()):
                    with suppress(BackupKeyError):
                        self._plan_database(database, _Snapshot(ABSENT, {}))
        finish_backup_plan(overlay)

    def plan_undo(self, targets: Sequence[RestoreTarget], changes: Sequence[Change], *, force: bool) -> None:
        """Plan `targets`, and return each affected database to its state before those of `changes`."""
        change_ids: dict[str, list[int]] = {}
        for entry in self._overlay.reverted_entries:
            change_ids.setdefault(entry.old_path, []).append(entry.change)
        for change in changes:
            for version in self._context.store.backups.list_ended_by(change.id):
                change_ids.setdefault(strip_sidecar_suffix(version.path), []).append(change.id)
        by_id, requests = {change.id: change for change in changes}, {}
        for database in self._find_databases(targets):
            ordered = [by_id[i] for i in sorted(set(change_ids.get(database) or by_id))]
            before = [Revision(change.id - 1, math.nextafter(change.time, 0)) for change in ordered]
            after = [Revision(change.id, change.time) for change in ordered]
            revision = None if self._has_left_sidecars(database, ordered[0]) else before[0]
            requests[database] = _Request(
                revision, () if force else list(zip(after, [*before[1:], None], strict=True))
            )
        self._plan_all(targets, requests)

    def plan_restore(
        self,
        targets: Sequence[RestoreTarget],
        revision: Revision,
        roots: Sequence[str],
        named_path: str | None,
    ) -> None:
        """Plan `targets`, and return each database at or below `roots` to its state at `revision`."""
        backups, requests = self._context.store.backups, {}
        versions = (
            v for root in roots for at in (None, revision.time) for v in backups.list_subtree(root, at)
        )
        sidecars = (version.path for version in versions if version.path.endswith(SIDECAR_SUFFIXES))
        start_times = {target.version.path: target.version.start_time for target in targets}
        for database in self._find_databases(targets, [*roots, *sidecars]):
            current = backups.get_current(database)
            is_protected = current and not (named_path and is_within(named_path, current.unit))
            # A database that is older than its first scan is taken from that scan.
            at_time = max(revision.time, start_times.get(database, 0))
            refusal = KEPT_REASON if is_protected else None
            requests[database] = _Request(Revision(revision.change_id, at_time), (), refusal)
        self._plan_all(targets, requests)

    def _find_databases(self, targets: Sequence[RestoreTarget], paths: Iterable[str] = ()) -> list[str]:
        overlay, backups, databases = self._overlay, self._context.store.backups, set()
        versions = (t.version for t in targets if t.version.tier is not Tier.REPOSITORY)
        sizes = {path: overlay.stat_planned(path).size for path in overlay.nodes}
        sizes |= {version.path: version.state.size for version in versions}
        for path in {*paths, *sizes}:
            database = strip_sidecar_suffix(path)
            if overlay.get_node(database).origin not in (None, database):
                continue  # It is moved, not restored.
            if self._is_database(database):
                databases.add(database)
            elif path != database or sqlite_files.is_database_size(sizes.get(path, 0)):
                # It is deleted or overwritten, so only its sidecars and its saved content identify it.
                sidecars = list_members(database)[1:]
                if any(stat.try_lstat(each) or backups.get_last_ended(each) for each in sidecars):
                    databases.update([database] if self._was_database(database) else [])
        return sorted(databases)

    def _is_database(self, path: str) -> bool:
        if not sqlite_files.is_database_size(self._overlay.stat_disk(path).state.size):
            return False
        return self._context.sandbox.may_back_up(path) and sqlite_files.is_database(path)

    def _was_database(self, path: str) -> bool:
        store, planned = self._context.store, self._overlay.get_node(path).state
        if planned and planned.digest:
            return self._overlay.content_source.read(planned.digest).startswith(sqlite_files.MAGIC)
        try:
            saved = (version for version in store.backups.list_versions(path) if version.state.digest)
            return any(
                next(iter(read_version(self._context, v)), b"").startswith(sqlite_files.MAGIC) for v in saved
            )
        except TxfsError:  # Without the key, no member can be restored.
            return False

    def _has_left_sidecars(self, database: str, change: Change) -> bool:
        """Return whether a tool deleted `database` and left its sidecars, which then belong to it."""
        if change.kind in REVERTING_KINDS or any(entry.is_anchor for entry in change.entries):
            return False
        return any(e.path == database and e.before_since and not e.after.exists for e in change.entries)

    def _plan_all(self, targets: Sequence[RestoreTarget], requests: Mapping[str, _Request]) -> None:
        overlay, snapshots = self._overlay, {}
        overlay.require_locks(db + suffix for db in requests for suffix in ("", *SIDECAR_SUFFIXES))
        if overlay.missing_locks:
            return
        for database, request in requests.items():
            try:
                if database not in self._skipped and (snapshot := self._prepare_database(database, request)):
                    snapshots[database] = snapshot
            except SkipError as skip:
                self._skip(database, skip.args[0])
        others = [t for t in targets if strip_sidecar_suffix(t.version.path) not in requests]
        mixed_units = self._plan_other_files(others, {t.version.unit for t in targets if t.expected})
        members = []
        for database, snapshot in snapshots.items():
            current = self._context.store.backups.get_current(database)
            if current and current.unit in mixed_units:
                self._skip(database, MIXED_DIRECTORY_REASON)
            else:
                members += self._plan_database(database, snapshot)
        restore_backups(overlay, members)
        finish_backup_plan(overlay)
        for database in snapshots:
            paths = {target.version.path for target in members} & set(list_members(database))
            if not paths <= self._plan.versions.keys():  # All of its members are restored, or none.
                raise TxfsError("conflict", "The database changed during the restore", hint="Try again.")
        if self._open_paths and not overlay.nodes:
            error = sqlite_files.make_in_use_error(self._open_paths[0])
            error.path = self._get_visible_path(error.path) or ""
            raise error

    def _plan_other_files(self, targets: list[RestoreTarget], modified_units: set[str]) -> set[str]:
        """Plan `targets`. Return the units in which no file may be overwritten, lest two states be mixed."""
        mixed_units, refusals = set(), {}
        overwritten = {target.version.path for target in targets if target.expected}
        transient = [t.expected for t in targets if t.expected and t.expected.is_transient]
        for unit in modified_units:
            versions = self._context.store.backups.list_subtree(unit)
            for version in (*versions, *(each for each in transient if each.unit == unit)):
                if version.path in self._skipped:
                    mixed_units.add(unit)
                elif version.state.digest and platform.is_open_for_writing(version.path):
                    mixed_units.add(unit)
                    self._open_paths.append(version.path)
                    if version.path in overwritten:
                        refusals[version.path] = sqlite_files.format_in_use(version.path)
        for index, target in enumerate(targets):
            if target.expected and target.version.unit in mixed_units:
                targets[index] = target._replace(
                    refusal=refusals.get(target.version.path, MIXED_DIRECTORY_REASON)
                )
        restore_backups(self._overlay, targets)
        unrestored = {each.path for each in self._plan.unrestored}
        return mixed_units | {t.version.unit for t in targets if t.expected and t.version.path in unrestored}

    def _prepare_database(self, database: str, request: _Request) -> _Snapshot | None:
        """Save its present state, and return the one to restore, if any. Raise `SkipError` to refuse."""
        context, overlay = self._context, self._overlay
        if not context.sandbox.may_back_up(database):
            raise SkipError(format_omission(Tier.SEALED, "denied"))
        snapshot = self._load_snapshot(database, request.revision) if request.revision else None
        exists = overlay.stat_disk(database).state.exists
        if exists and sqlite_files.is_in_use(database):
            self._skip_open(database)
            return None
        if any(path in overlay.nodes for path in list_members(database)[1:]):
            return None  # A tool saved the sidecars along with the database.
        self._save_database(database)
        if snapshot is None:
            return None
        main = snapshot.versions.get(database)
        if not (main or snapshot.versioned_state.digest or database in overlay.nodes):
            return None  # An ignored database is never deleted.
        current = self._load_snapshot(database, None)
        for version in (*snapshot.versions.values(), *current.versions.values()):
            if version.omission:
                raise SkipError(format_omission(version.tier, version.omission))
            check_restorable(context, version)
        try:
            for path in list_members(database):
                context.sandbox.check_restore(path, is_directory=False)
            if exists and (request.refusal or request.unmodified_intervals):
                compute_digest = partial(self._compute_digest, database)
                if database not in overlay.nodes and compute_digest(None) == compute_digest(request.revision):
                    return None
                if request.refusal:
                    raise SkipError(request.refusal)
                if any(
                    compute_digest(start) != compute_digest(end)
                    for start, end in request.unmodified_intervals
                ):
                    raise SkipError("it has changed since; with `force`, that state is saved and replaced")
        except TxfsError as error:
            raise SkipError(error.cause[0].lower() + error.cause[1:]) from error
        return snapshot

    def _save_database(self, database: str) -> None:
        capture = DatabaseCapture(self._context, database, {})
        if transitions := capture.read_transitions(is_scan=False):
            self._context.store.record_backup_scan(BackupUpdate(transitions), None, None, (), durable=True)

    def _plan_database(self, database: str, snapshot: _Snapshot) -> list[RestoreTarget]:
        """Plan a versioned main file and the removal of leftover sidecars. Return the other members."""
        overlay, backups = self._overlay, self._context.store.backups
        capture, targets = DatabaseCapture(self._context, database, {}), []
        state = snapshot.versioned_state
        if state.digest and database not in overlay.nodes and state.differs_from(overlay.hash_disk(database)):
            overlay.set_state(database, state)
        for path in (*list_members(database), database + SHM_SUFFIX):
            version, exists = snapshot.versions.get(path), overlay.stat_disk(path).state.kind is Kind.FILE
            current = backups.get_last_scanned(path) if exists else None
            if path in overlay.nodes:
                continue
            if version and not (current and current.state == version.state):
                if not exists and path != database:
                    capture.add_empty_version(path)  # The change ends it, so that it can be reverted.
                targets.append(RestoreTarget(replace(version, unit=path), current))
            elif not version and exists and path != database:
                overlay.hash_disk(path)
                overlay.set_node(path, WHITEOUT)
                self._plan.versions[path] = capture.add_empty_version(path, is_current=False)
        return targets

    def _load_snapshot(self, database: str, revision: Revision | None) -> _Snapshot:
        store, at_time = self._context.store, revision.time if revision else None
        found = (v for path in list_members(database) for v in store.backups.list_subtree(path, at_time))
        versions = {v.path: v for v in found if v.path == database or v.state.size or v.omission}
        head = store.change_log.get_head(database, revision.change_id) if revision else None
        if head and (main := versions.get(database)):
            if (
                head.entry.action == "captured"
                or store.change_log.get_time(head.entry.change) <= main.start_time
            ):
                return _Snapshot(ABSENT, versions)
            del versions[database]  # A tool wrote it after the scan that saved `main`.
        return _Snapshot(head.state if head else ABSENT, versions)

    def _compute_digest(self, database: str, revision: Revision | None) -> bytes:
        """Return the logical digest of the database at `revision`, or else on disk."""
        snapshot = self._load_snapshot(database, revision)
        main, wal = (
            read_version(self._context, snapshot.versions.get(p)) for p in list_members(database)[:2]
        )
        if revision is None:
            main = stat.read_blocks(database)
        elif digest := snapshot.versioned_state.digest:
            main = [self._context.store.blobs.read(digest)]
        return sqlite_files.compute_logical_digest(main, wal)

    def _skip_open(self, database: str) -> None:
        self._open_paths.append(database)
        self._skip(database, sqlite_files.format_in_use(database))

    def _skip(self, database: str, reason: str) -> None:
        """Report `database`, and withdraw what is planned for its main file."""
        overlay = self._overlay
        self._skipped.add(database)
        self._plan.unrestored.append(UnrestoredPath(self._get_visible_path(database), reason))
        if database in overlay.nodes:
            parent = get_parent(database)
            if overlay.stat_disk(database).state.exists and overlay.get_node(parent).origin != parent:
                raise TxfsError("locked", f"Cannot move or delete its directory, as {reason}", database)
            del overlay.nodes[database]
            overlay.reverted_entries = [e for e in overlay.reverted_entries if database not in e.paths]

    def _get_visible_path(self, path: str) -> str | None:
        if current := self._context.store.backups.get_current(path):
            return get_visible_path(self._context, current)
        return path if self._context.identity.is_owner or self._context.sandbox.is_readable(path) else None
