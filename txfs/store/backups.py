"""The versions of paths that versioned history leaves out: ignored files, secrets and `.git`.

These tables are separate from `entries` and `blobs`, so no query of history can show their content, and
their churn can be pruned without touching it. A version is valid from `start_time` to `end_time`. Each path
has at most one current version, whose `end_time` is null and whose signature serves as the stat cache.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, Integer, case, exists, func, insert, or_, select

from txfs.core.backup import OmissionReason, Tier
from txfs.core.model import RESTORING_KINDS, Kind, State
from txfs.core.paths import get_parent
from txfs.store.backup_content import SELECT_CHUNK_ID
from txfs.store.database import TableStore
from txfs.store.schema import (
    Row,
    backup_chunk_refs,
    backup_restores,
    backup_versions,
    changes,
    decode_state,
    encode_state,
)
from txfs.store.statements import (
    Condition,
    Insert,
    Statement,
    is_in_subtree,
    make_delete,
    make_subtree_params,
    make_update,
    match_params,
    paginate,
    param,
)

UNVERIFIED_SIGNATURE = 0
"""Makes the next scan read the file."""
MIN_BUDGET_BYTES_PER_FILE = 4096
_FIRST_PAGE_ROWS = 32

_versions = backup_versions.c
_IS_CURRENT = _versions.end_time.is_(None)


@dataclass(frozen=True, slots=True)
class BackupVersion:
    """One state of a path. `state.digest` is the keyed address of its content."""

    path: str
    unit: str
    """The outermost path around it that versioned history leaves out, or its `.git` directory."""
    tier: Tier
    state: State
    mtime_ns: int = 0
    signature: int = UNVERIFIED_SIGNATURE
    omission: OmissionReason | None = None
    """Set if the store has no content for it. For a directory, that covers all that is below it."""
    id: int = 0
    start_time: float = 0
    end_time: float | None = None
    end_change_id: int | None = None
    """The change that modified or deleted it, if one did."""
    is_deleted: bool = False
    """It ended with the deletion of its path."""

    @property
    def is_directory(self) -> bool:
        return self.state.kind is Kind.DIRECTORY

    @property
    def is_transient(self) -> bool:
        """Whether it is valid at no time: it stands for a removed sidecar, or a file that left the tiers."""
        return self.end_time == self.start_time


class BackupTransition(NamedTuple):
    """The replacement of a path's current version, as a scan found it."""

    old: BackupVersion | None
    new: BackupVersion | None
    """With an `end_time`, it is stored as transient."""
    chunk_addresses: Sequence[bytes] = ()
    is_deletion: bool = False
    is_attributed: bool = False
    """`old` belongs to the scan's change, so that an undo of it restores `old`."""


@dataclass(slots=True)
class BackupUpdate:
    """What one scan changes in these tables."""

    transitions: list[BackupTransition] = field(default_factory=list)
    refreshed: list[BackupVersion] = field(default_factory=list)
    """Current versions whose content is unchanged, with their new signature and mtime."""


def _decode_version(row: Row) -> BackupVersion:
    version_id, path, _, unit, tier = row[:5]
    mtime_ns, signature, omission, start_time, end_time, end_change_id, is_deleted = row[10:]
    return BackupVersion(
        os.fsdecode(path),
        os.fsdecode(unit),
        Tier(tier),
        decode_state(row[5:10]),
        mtime_ns,
        signature,
        omission,
        version_id,
        start_time,
        end_time,
        end_change_id,
        bool(is_deleted),
    )


def _make_query(*conditions: Condition) -> Statement:
    return Statement(lambda: select(backup_versions).where(*conditions))


_insert_version = Insert(backup_versions, generate_id=True)
_insert_ref = Insert(backup_chunk_refs)
_insert_restore = Insert(backup_restores)
_delete_restores = make_delete(backup_restores.c.change_id)
_end_version = make_update(_versions.id, columns=["end_time", "end_change_id", "is_deleted"])
_refresh_version = make_update(_versions.id, columns=["signature", "mtime_ns"])
_select_current = _make_query(match_params(_versions.path), _IS_CURRENT)
_select_children = _make_query(match_params(_versions.directory), _IS_CURRENT)
_select_subtree = _make_query(is_in_subtree(_versions.path), _IS_CURRENT)
_select_by_path = _make_query(match_params(_versions.path))
_select_by_change = _make_query(match_params(_versions.end_change_id))
_select_at_time = _make_query(
    is_in_subtree(_versions.path),
    _versions.start_time <= param("time"),
    _IS_CURRENT | (_versions.end_time > param("time")),
)
_select_restoring = _make_query(_versions.id.in_(select(backup_restores.c.version_id)))
_select_restored_by = _make_query(
    _versions.id.in_(select(backup_restores.c.version_id).where(match_params(backup_restores.c.change_id)))
)


@Statement
def _select_last_ended() -> ClauseElement:
    ended = select(backup_versions).where(
        match_params(_versions.path), _versions.end_time > _versions.start_time
    )
    return ended.order_by(_versions.end_time.desc()).limit(1)


@Statement
def _select_change_ids() -> ClauseElement:
    change_id = _versions.end_change_id
    ended = select(change_id).where(is_in_subtree(_versions.path), change_id.is_not(None))
    return ended.distinct().order_by(change_id.desc())


@Statement
def _select_restoring_change_ids() -> ClauseElement:
    start_times = select(_versions.start_time).where(is_in_subtree(_versions.path))
    is_restoring = or_(*(changes.c.kind == kind for kind in RESTORING_KINDS))
    return select(changes.c.id).where(changes.c.time.in_(start_times), is_restoring)


class _ChangedVersions:
    """The queries over the versions that meet `conditions`. A group is the versions that are listed alike."""

    def __init__(self, *conditions: Condition) -> None:
        repository = case((_versions.tier == int(Tier.REPOSITORY), _versions.unit))
        key = _versions.tier, _versions.omission, _versions.state_kind, _versions.is_deleted, repository
        is_in_group = [column.is_(param(f"key{index}")) for index, column in enumerate(key)]
        self.page = Statement(lambda: paginate(select(backup_versions).where(*conditions)))
        self.groups = Statement(lambda: select(func.count(), *key).where(*conditions).group_by(*key))
        self.sample = Statement(
            lambda: select(backup_versions).where(*conditions, *is_in_group).limit(param("limit"))
        )


@cache
def _get_changed_queries() -> tuple[_ChangedVersions, _ChangedVersions]:
    """Return the queries for the versions that a change ended, and for those that it restored."""
    # The function call stops SQLite from choosing the index on paths.
    is_in_root = func.coalesce(is_in_subtree(_versions.path), 0) == 1
    old = backup_versions.alias().c
    is_replacement = exists().where(old.path == _versions.path, old.end_time == param("start_time"))
    return (
        _ChangedVersions(match_params(_versions.end_change_id), is_in_root),
        _ChangedVersions(match_params(_versions.start_time), is_in_subtree(_versions.path), ~is_replacement),
    )


def _bind_changed_queries(
    change_id: int, restore_time: float | None, root: str
) -> Iterator[tuple[_ChangedVersions, dict[str, Any]]]:
    ended, restored = _get_changed_queries()
    yield ended, {"end_change_id": change_id, **make_subtree_params(root)}
    if restore_time is not None:
        yield restored, {"start_time": restore_time, **make_subtree_params(root)}


@Statement
def _select_directories() -> ClauseElement:
    return select(_versions.directory).where(is_in_subtree(_versions.directory), _IS_CURRENT).distinct()


@Statement
def _select_usage() -> ClauseElement:
    cost = func.sum(func.max(_versions.state_size, MIN_BUDGET_BYTES_PER_FILE))
    saved = _IS_CURRENT, is_in_subtree(_versions.path), _versions.state_digest.is_not(None)
    return select(_versions.unit, _versions.tier, cost).where(*saved).group_by(_versions.unit, _versions.tier)


@Statement
def _copy_refs() -> ClauseElement:
    refs = backup_chunk_refs.c
    source = select(param("copy_id", type_=Integer), refs.position, refs.chunk_id).where(
        match_params(refs.version_id)
    )
    return insert(backup_chunk_refs).from_select(list(refs), source)


class BackupStore(TableStore):
    """Reads and writes `backup_versions`. Methods that write run in the caller's transaction."""

    def _fetch(self, statement: Statement, /, **params: object) -> list[BackupVersion]:
        return list(map(_decode_version, self._db.fetch_all(statement, **params)))

    def get_current(self, path: str) -> BackupVersion | None:
        """Return the version that the latest scan found at `path`."""
        return next(iter(self._fetch(_select_current, path=os.fsencode(path))), None)

    def get_last_scanned(self, path: str) -> BackupVersion | None:
        """Like `get_current`, or else return the content with which `path` left the backup tiers."""
        if current := self.get_current(path):
            return current
        versions = self.list_versions(path)[-1:]
        return next((each for each in versions if each.is_transient), None)

    def list_children(self, directory: str) -> list[BackupVersion]:
        """Return the current versions directly in `directory`."""
        return self._fetch(_select_children, directory=os.fsencode(directory))

    def list_subtree(self, root: str, at_time: float | None = None) -> list[BackupVersion]:
        """Return the versions at or below `root` that are current, or were at `at_time`."""
        if at_time is None:
            return self._fetch(_select_subtree, **make_subtree_params(root))
        return self._fetch(_select_at_time, time=at_time, **make_subtree_params(root))

    def list_directories(self, root: str) -> list[str]:
        """Return the directories at or below `root` that directly contain a current version."""
        return list(map(os.fsdecode, self._db.fetch_column(_select_directories, **make_subtree_params(root))))

    def list_versions(self, path: str) -> list[BackupVersion]:
        """Return every version of `path`, oldest first."""
        return sorted(self._fetch(_select_by_path, path=os.fsencode(path)), key=lambda version: version.id)

    def get_last_ended(self, path: str) -> BackupVersion | None:
        """Return the version of `path` that ended last."""
        return next(iter(self._fetch(_select_last_ended, path=os.fsencode(path))), None)

    def list_ended_by(self, change_id: int) -> list[BackupVersion]:
        """Return the versions that the change modified or deleted."""
        return self._fetch(_select_by_change, end_change_id=change_id)

    def list_restored_by(self, change_id: int) -> list[BackupVersion]:
        """Return the versions that a pending change is restoring."""
        return self._fetch(_select_restored_by, change_id=change_id)

    def list_change_ids(self, root: str) -> list[int]:
        """Return the changes that modified or deleted a version at or below `root`, newest first."""
        return self._db.fetch_column(_select_change_ids, **make_subtree_params(root))

    def list_restoring_change_ids(self, root: str) -> list[int]:
        """Return the undos and restores that brought back a version at or below `root`."""
        return self._db.fetch_column(_select_restoring_change_ids, **make_subtree_params(root))

    def iter_changed(self, change_id: int, restore_time: float | None, root: str) -> Iterator[BackupVersion]:
        """Yield the versions in `root` that a change ended, then those it created at `restore_time`."""
        for queries, params in _bind_changed_queries(change_id, restore_time, root):
            yield from map(_decode_version, self._db.iter_rows(queries.page, 0, _FIRST_PAGE_ROWS, **params))

    def sample_changed(
        self, change_id: int, restore_time: float | None, root: str, get_limit: Callable[[Tier, bool], int]
    ) -> Iterator[tuple[list[BackupVersion], int]]:
        """Yield the first versions and the size of each group of alike versions in `iter_changed`.

        `get_limit` takes the group's tier and whether it has an omission.
        """
        for queries, params in _bind_changed_queries(change_id, restore_time, root):
            for count, *key in self._db.fetch_all(queries.groups, **params):
                group = {f"key{index}": value for index, value in enumerate(key)}
                limit = min(count, get_limit(Tier(key[0]), key[1] is not None))
                yield self._fetch(queries.sample, limit=limit, **params, **group), count

    def get_usage(self, root: str) -> list[tuple[str, Tier, int]]:
        """Return the budget that each unit at or below `root` uses in each tier, in bytes."""
        rows = self._db.fetch_all(_select_usage, **make_subtree_params(root))
        return [(os.fsdecode(unit), Tier(tier), byte_count) for unit, tier, byte_count in rows]

    def apply(self, update: BackupUpdate, change_id: int | None, now: float) -> None:
        """Record a scan's findings, except on paths that a restore has changed or is changing meanwhile."""
        restoring = {version.path for version in self._fetch(_select_restoring)}
        for old, new, chunk_addresses, is_deletion, is_attributed in update.transitions:
            version = old or new
            assert version
            current = self.get_current(version.path)
            if version.path in restoring or (current and current.id) != (old and old.id):
                continue
            if old:
                self._end(old, now, change_id if is_attributed else None, is_deletion)
            if new:
                self._add(replace(new, end_time=now) if new.end_time else new, chunk_addresses, now)
        refreshed = ({"id": v.id, "signature": v.signature, "mtime_ns": v.mtime_ns} for v in update.refreshed)
        self._db.execute_many(_refresh_version, refreshed)

    def replace_current(self, version: BackupVersion, chunk_addresses: Sequence[bytes], now: float) -> None:
        """Make `version` current, without attributing that to any change."""
        if current := self.get_current(version.path):
            self._end(current, now, None, False)
        self._add(version, chunk_addresses, now)

    def add_empty(self, version: BackupVersion, now: float) -> BackupVersion:
        """Add a version that has no chunks, unless it and another would both be current, and return it."""
        with self._db.transaction(durable=False):
            current = self.get_current(version.path) if version.end_time is None else None
            return current or replace(version, id=self._add(version, (), now), start_time=now)

    def _end(self, version: BackupVersion, now: float, change_id: int | None, is_deleted: bool) -> None:
        self._db.execute(
            _end_version, id=version.id, end_time=now, end_change_id=change_id, is_deleted=is_deleted
        )

    def _add(self, version: BackupVersion, chunk_addresses: Sequence[bytes], now: float) -> int:
        chunk_ids = [self._db.fetch_value(SELECT_CHUNK_ID, address=address) for address in chunk_addresses]
        if None in chunk_ids:  # Pruning removed a chunk before this version could refer to it.
            state, chunk_ids = replace(version.state, digest=None), []
            version = replace(version, state=state, omission="pruned", signature=UNVERIFIED_SIGNATURE)
        version_id = self._db.insert(
            _insert_version,
            os.fsencode(version.path),
            os.fsencode(get_parent(version.path)),
            os.fsencode(version.unit),
            int(version.tier),
            *encode_state(version.state),
            version.mtime_ns,
            version.signature,
            version.omission,
            now,
            version.end_time,
            None,
            False,
        )
        self._db.insert_many(_insert_ref, ((version_id, *ref) for ref in enumerate(chunk_ids)))
        return version_id

    def begin_restore(self, change_id: int, versions: Iterable[BackupVersion]) -> None:
        """Record that the pending change restores `versions`, which pins them."""
        self._db.insert_many(_insert_restore, ((change_id, version.id) for version in versions))

    def finish_restore(self, change_id: int, now: float) -> None:
        """Make copies of the restored versions current. Those that they replace belong to the change."""
        for version in self.list_restored_by(change_id):
            current = self.get_last_scanned(version.path)
            if current and not (current.is_transient and current.id == version.id):
                self._end(current, now, change_id, False)
            if version.is_transient and not version.state.size:  # The change removed this sidecar.
                continue
            copy = replace(version, end_time=None, signature=UNVERIFIED_SIGNATURE)
            self._db.execute(_copy_refs, copy_id=self._add(copy, (), now), version_id=version.id)
        self.cancel_restore(change_id)

    def cancel_restore(self, change_id: int) -> None:
        """Unpin the versions of a pending change."""
        self._db.execute(_delete_restores, change_id=change_id)
