"""Keep past backup versions within their budgets. Backups never count against versioned content."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import partial

from txfs.core.backup import Tier
from txfs.core.paths import LockKeySet, get_parent, is_within, iter_ancestors, make_lock_key
from txfs.engine.context import RequestContext
from txfs.store.backups import MIN_BUDGET_BYTES_PER_FILE, BackupVersion
from txfs.store.store import Store

SCAN_LOCK_PREFIX = "scan "
"""It starts the lock path of every scan. As a lock path itself, it excludes them all."""
MAX_PINNED_CHANGES = 20
RECENT_SCAN_SECONDS = 7 * 24 * 3600
_UNATTRIBUTED_SHARE = 16
"""Versions that belong to no change get one part in this many of the budget."""
_GROWTH_SHARE = 64
"""Pruning runs when the store has grown by one part in this many of the budget."""


class _Priority(IntEnum):
    """The lowest is pruned first."""

    UNATTRIBUTED = 0
    OVERWRITTEN = 1
    REPLACED = 2
    """Deleted from an ignored directory that was written to afterwards, as by a build with hashed names."""
    LAST_COPY = 3
    SEALED = 4


def is_scan_running(store: Store) -> bool:
    """Return whether a scan is running. It may be about to refer to any chunk."""
    writes = store.write_transactions.list_open()
    return any(key.startswith(SCAN_LOCK_PREFIX) for write in writes for key in write.lock_keys.keys)


def is_backup_pruning_due(context: RequestContext) -> bool:
    """Return whether backups have grown enough. It runs no query unless this process has added some."""
    store = context.store
    if not store.has_new_backups:
        return False
    last_size = store.metadata.get_counters().get("size_after_backup_pruning", 0)
    growth = abs(store.space.get_used_bytes() - last_size)
    store.has_new_backups = growth > context.options.max_backup_bytes // _GROWTH_SHARE
    return store.has_new_backups and not is_scan_running(store)


def prune_backups(context: RequestContext, size_limit: int) -> int:
    """Prune, and return the number of versions that lost their content. Hold the maintenance lock."""
    store, remover = context.store, context.store.backup_removal
    excess_bytes = store.space.get_used_bytes() - size_limit
    past = remover.list_past()
    selector = _VersionSelector(context, past)
    evicted = selector.select_evicted(size_limit, is_store_full=excess_bytes > 0)
    pruned_count = _remove_versions(store, evicted, _find_successor_ids(past, evicted))
    is_complete = remover.remove_unreferenced_chunks(partial(_is_content_in_use, store))
    if is_complete and (excess_bytes := store.space.get_used_bytes() - size_limit) > 0:
        pruned_count += _remove_versions(store, list(selector.iter_unused_trees(excess_bytes)), set())
        is_complete = remover.remove_unreferenced_chunks(partial(_is_content_in_use, store))
    save_backup_size(store)
    if is_complete:
        store.has_new_backups = False
        store.metadata.set_counters({"size_after_backup_pruning": store.space.get_used_bytes()})
    return pruned_count


def save_backup_size(store: Store) -> None:
    """Store the space that backups occupy, which does not count against `max_store_bytes`."""
    store.metadata.set_counters({"backup_bytes": store.backup_removal.get_stored_bytes()})


def _is_content_in_use(store: Store) -> bool:
    return is_scan_running(store) or store.backup_removal.is_restore_pending()


def _remove_versions(store: Store, versions: list[BackupVersion], retained_ids: set[int]) -> int:
    def is_blocked(unit: str, has_current: bool) -> bool:
        # A restore locks its units from planning until it is finished or recovered.
        keys = LockKeySet(frozenset([make_lock_key(unit)]))
        is_locked = any(keys.find_overlap(write.lock_keys) for write in store.write_transactions.list_open())
        return is_locked or (has_current and is_scan_running(store))

    by_unit, pruned_count = defaultdict[str, list[BackupVersion]](list), 0
    for version in versions:
        by_unit[version.unit].append(version)
    for unit, group in by_unit.items():
        has_current = any(version.end_time is None for version in group)
        if store.backup_removal.prune_unit(group, retained_ids, partial(is_blocked, unit, has_current)):
            pruned_count += sum(version.state.digest is not None for version in group)
    return pruned_count


def _find_successor_ids(past: list[BackupVersion], evicted: list[BackupVersion]) -> set[int]:
    """Return the rows that follow a restorable version. Without them, an undo would miss a later edit."""
    evicted_ids, previous, successor_ids = {each.id for each in evicted}, dict[str, BackupVersion](), set()
    for version in past:
        predecessor = previous.get(version.path)
        if predecessor and predecessor.end_change_id and predecessor.id not in evicted_ids:
            successor_ids.add(version.id)
        previous[version.path] = version
    return successor_ids


class _VersionSelector:
    """Admits groups of versions to the budgets, the most valuable first. A shared chunk is charged once."""

    def __init__(self, context: RequestContext, past: list[BackupVersion]) -> None:
        self._store = store = context.store
        self._options = context.options
        self._past = past
        self._chunks = store.backup_removal.get_past_chunks() if past else {}
        self._write_times = store.backup_removal.get_write_times() if past else {}
        self._kept_chunk_ids: set[int] = set()
        self._revisions = [
            (checkpoint.path, revision_time)
            for checkpoint in store.checkpoints.list_all()
            if checkpoint.kept
            for revision_time in (checkpoint.time, store.blob_removal.get_change_time(checkpoint.change))
        ]

    def select_evicted(self, size_limit: int, *, is_store_full: bool) -> list[BackupVersion]:
        """Return the past versions that do not fit."""
        file_budget = min(self._options.max_backup_bytes, size_limit // 4)
        budgets = {
            "files": file_budget,
            "repositories": min(self._options.max_git_backup_bytes, size_limit // 2),
            "unattributed": 0 if is_store_full else file_budget // _UNATTRIBUTED_SHARE,
        }
        evicted = []
        for priority, group in self._list_groups(self._keep_pinned(file_budget // 2)):
            names = ["files", "unattributed"] if priority is _Priority.UNATTRIBUTED else ["files"]
            if group[0].tier is Tier.REPOSITORY and group[0].end_change_id:
                names = ["repositories"]
            cost = self._compute_cost(group)
            if group[0].omission == "pruned" or any(cost > budgets[name] for name in names):
                evicted += group
                continue
            self._keep(group)
            for name in names:
                budgets[name] -= cost
        return evicted

    def _keep_pinned(self, recent_budget: int) -> Iterator[BackupVersion]:
        """Keep what checkpoints and the latest changes need, and yield the other versions."""
        pinned = list(filter(self._is_in_checkpoint, self._past))
        self._keep(pinned)
        by_change: dict[int, list[BackupVersion]] = defaultdict(list)
        for version in self._past:
            if version.end_change_id:
                by_change[version.end_change_id].append(version)
        for index, change_id in enumerate(sorted(by_change, reverse=True)[:MAX_PINNED_CHANGES]):
            recent_budget -= self._compute_cost(by_change[change_id])
            if recent_budget < 0 and index > 0:
                break
            self._keep(by_change[change_id])
            pinned += by_change[change_id]
        pinned_ids = {version.id for version in pinned}
        repositories = {(v.unit, v.end_change_id) for v in pinned if v.tier is Tier.REPOSITORY}
        for version in self._past:
            is_whole = version.end_change_id and (version.unit, version.end_change_id) in repositories
            if version.id not in pinned_ids and not is_whole:
                yield version

    def _is_in_checkpoint(self, version: BackupVersion) -> bool:
        return any(
            version.start_time <= revision_time < (version.end_time or float("inf"))
            and is_within(version.path, path)
            for path, revision_time in self._revisions
        )

    def _list_groups(self, versions: Iterable[BackupVersion]) -> list[tuple[_Priority, list[BackupVersion]]]:
        """Group what one scan ended in one unit. Order by priority, then by age times size."""
        groups: dict[tuple[_Priority, str, float | None, bool], list[BackupVersion]] = defaultdict(list)
        for version in versions:
            key = self._get_priority(version), version.unit, version.end_time, version.omission == "pruned"
            groups[key].append(version)
        now = time.time()

        def get_sort_key(item: tuple[_Priority, list[BackupVersion]]) -> tuple[int, float, int]:
            priority, group = item
            size = sum(max(version.state.size, MIN_BUDGET_BYTES_PER_FILE) for version in group)
            return -priority, size * max(now - (group[0].end_time or now), 1), -group[0].id

        return sorted(((key[0], group) for key, group in groups.items()), key=get_sort_key)

    def _get_priority(self, version: BackupVersion) -> _Priority:
        if version.tier is Tier.REPOSITORY:
            return _Priority.LAST_COPY if version.end_change_id else _Priority.UNATTRIBUTED
        if not version.state.digest:
            return _Priority.UNATTRIBUTED
        if version.tier is Tier.SEALED:
            return _Priority.SEALED
        if not version.is_deleted or self._store.backups.get_current(version.path):
            return _Priority.OVERWRITTEN if version.end_change_id else _Priority.UNATTRIBUTED
        is_replaced = self._write_times.get(get_parent(version.path), 0) >= (version.end_time or 0)
        return _Priority.REPLACED if is_replaced and version.path != version.unit else _Priority.LAST_COPY

    def _compute_cost(self, versions: list[BackupVersion]) -> int:
        sizes = {key: size for version in versions for key, size in self._chunks.get(version.id, {}).items()}
        chunk_bytes = sum(size for chunk_id, size in sizes.items() if chunk_id not in self._kept_chunk_ids)
        return max(chunk_bytes, len(versions) * MIN_BUDGET_BYTES_PER_FILE)

    def _keep(self, versions: list[BackupVersion]) -> None:
        for version in versions:
            self._kept_chunk_ids.update(self._chunks.get(version.id, ()))

    def iter_unused_trees(self, byte_count: int) -> Iterator[BackupVersion]:
        """Yield about `byte_count` bytes of current versions, by whole units, that no recent scan saw."""
        store, cutoff = self._store, time.time() - RECENT_SCAN_SECONDS
        scans = store.stat_cache.get_scans()
        for unit, start_time, size in sorted(store.backup_removal.list_unit_totals(), key=lambda u: -u[2]):
            if byte_count <= 0:
                return
            ancestors = list(iter_ancestors(unit))
            scan_times = [scans[path][1] for path in ancestors if path in scans]
            # A cached tree without a scan record was only marked for a full scan.
            is_in_use = max(scan_times) > cutoff if scan_times else any(map(store.stat_cache.get, ancestors))
            if is_in_use or start_time > cutoff:
                continue
            versions = [version for version in store.backups.list_subtree(unit) if version.unit == unit]
            if any(v.tier is Tier.SEALED or self._is_in_checkpoint(v) for v in versions):
                continue
            byte_count -= size
            yield from versions
