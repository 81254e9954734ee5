"""Keep the store within `max_store_bytes` by evicting blobs. The rows of the change log stay.

Backups are pruned first, and their size never causes the eviction of a blob.
"""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from txfs.core.errors import TxfsError
from txfs.core.options import Options
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock, make_virtual_path
from txfs.engine.maintenance import prune_backups
from txfs.engine.maintenance.prune_backups import MAX_PINNED_CHANGES, RECENT_SCAN_SECONDS
from txfs.store.blobs import is_pinned
from txfs.store.change_log import MAX_CHANGE_ID
from txfs.store.store import Store

MAINTENANCE_LOCK_PATH = make_virtual_path("upkeep")
_LOW_WATERMARK = 0.85
_MIN_EVICTABLE_FRACTION = 0.25
"""A fraction of the size limit, so that one large pinned change does not evict all small ones."""
_RETRY_SECONDS = 60


@dataclass(slots=True)
class PruneResult:
    """The number of evicted versions, the size of the store's files, and the bytes that are pinned."""

    versions: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    kept_bytes: int = 0


@dataclass(slots=True)
class _DeltaChain:
    """A full blob and the deltas based on it, which can only be evicted together."""

    blob_ids: list[int]
    size: int = 0
    last_change_id: int = 0
    is_pinned: bool = False


def get_size_limit(context: RequestContext) -> int:
    """Return `max_store_bytes`. The default yields to a larger limit that another process configured."""
    limit = context.options.max_store_bytes
    if limit != Options.max_store_bytes:
        return limit
    return max(limit, context.store.metadata.get_counters().get("cap", 0))


def save_size_limit(context: RequestContext) -> None:
    """Store a non-default `max_store_bytes` for `get_size_limit`."""
    limit, metadata = context.options.max_store_bytes, context.store.metadata
    if limit not in (Options.max_store_bytes, metadata.get_counters().get("cap")):
        metadata.set_counters({"cap": limit})


def get_history_bytes(store: Store) -> int:
    """Return the space that counts against `max_store_bytes`: all but the backups, as last measured."""
    return max(store.space.get_used_bytes() - store.metadata.get_counters().get("backup_bytes", 0), 0)


def prune_if_needed(context: RequestContext) -> None:
    """Prune if a limit is exceeded. This runs after each write, so it is cheap and never fails."""
    store = context.store
    with suppress(TxfsError):
        store.reserve.replenish(allocated_bytes := store.space.get_allocated_bytes())
        is_history_due = allocated_bytes > context.options.max_store_bytes and _is_pruning_due(context)
        if not (is_history_due or prune_backups.is_backup_pruning_due(context)):
            return
        open_writes, limit = store.write_transactions.list_open(), get_size_limit(context)
        if any(MAINTENANCE_LOCK_PATH in write.lock_keys.keys for write in open_writes):
            return
        if is_history_due:
            _prune_store(context)
            store.space.release_free_pages(max_free_bytes=limit // 10)
        else:  # The next backups reuse the freed pages.
            with acquire_path_lock(context, [MAINTENANCE_LOCK_PATH], "pruning"):
                prune_backups.prune_backups(context, limit)


def _is_pruning_due(context: RequestContext) -> bool:
    size, limit = get_history_bytes(context.store), get_size_limit(context)
    if size <= limit:
        return False
    counters = context.store.metadata.get_counters()
    # Back off if the last run stayed above the limit and the store has grown little since.
    was_ineffective = counters.get("size_after_pruning", 0) > max(limit, size - limit * (1 - _LOW_WATERMARK))
    retry_time = counters.get("pruned_at", 0) + _RETRY_SECONDS * max(size / 1e8, 1)
    return not was_ineffective or time.time() >= retry_time


def collect_garbage(context: RequestContext) -> PruneResult:
    """Prune, remove unreferenced blobs, and return the free space to the filesystem."""
    space = context.store.space
    bytes_before = space.get_file_bytes()
    with space.use_reserve():
        save_size_limit(context)
        result = _prune_store(context)
        space.release_free_pages()
    result.bytes_before, result.bytes_after = bytes_before, space.get_file_bytes()
    return result


def _prune_store(context: RequestContext) -> PruneResult:
    store, limit = context.store, get_size_limit(context)
    with acquire_path_lock(context, [MAINTENANCE_LOCK_PATH], "pruning"):
        open_write_ids = store.write_transactions.get_open_ids()
        store.staging.end_expired()
        remove_unreferenced_blobs(store, open_write_ids)
        result = PruneResult(prune_backups.prune_backups(context, limit))
        size = get_history_bytes(store)
        if size > limit:
            chains = _list_evictable_chains(store, open_write_ids, limit)
            evictable_bytes = sum(chain.size for chain in chains)
            result.kept_bytes = size - evictable_bytes
            target_bytes = max(limit * _LOW_WATERMARK - result.kept_bytes, limit * _MIN_EVICTABLE_FRACTION)
            evicted_ids: list[int] = []
            for chain in chains:
                if evictable_bytes <= target_bytes:
                    break
                evicted_ids += chain.blob_ids
                evictable_bytes -= chain.size
            result.versions += len(store.blob_removal.remove_blobs(evicted_ids, open_write_ids))
        size = get_history_bytes(store)
        store.metadata.set_counters(
            {"pruned_at": int(time.time()), "size_after_pruning": size, "kept_bytes": result.kept_bytes}
        )
    return result


def remove_unreferenced_blobs(store: Store, open_write_ids: list[int]) -> None:
    """Remove the blobs of aborted writes and uncommitted transactions."""
    remover = store.blob_removal
    blob_ids = {record.id for record in store.blobs.iter_records() if not is_pinned(record, open_write_ids)}
    blob_ids.difference_update(remover.list_staged_blob_ids())
    blob_ids.difference_update(blob_id for blob_id, _ in remover.iter_references())
    remover.remove_blobs(blob_ids, open_write_ids)


def _list_evictable_chains(store: Store, open_write_ids: list[int], limit: int) -> list[_DeltaChain]:
    """Return the chains that no write, checkpoint, scan or recent change needs, in eviction order."""
    chains = _load_chains(store, open_write_ids)
    change_sizes, budget, oldest_pinned_id = _sum_sizes_by_change(chains), limit / 2, MAX_CHANGE_ID
    for change_id in sorted(change_sizes, reverse=True)[:MAX_PINNED_CHANGES]:
        budget -= change_sizes[change_id]
        if budget < 0 and oldest_pinned_id != MAX_CHANGE_ID:
            break
        oldest_pinned_id = change_id
    chains = [chain for chain in chains if not chain.is_pinned and chain.last_change_id < oldest_pinned_id]
    # Age times size, per change, so that the many small files of one directory are evicted together.
    scores, now = {}, time.time()
    for change_id, size in _sum_sizes_by_change(chains).items():
        scores[change_id] = size * max(now - store.blob_removal.get_change_time(change_id), 1)
    return sorted(chains, key=lambda chain: (-scores[chain.last_change_id], chain.last_change_id))


def _load_chains(store: Store, open_write_ids: list[int]) -> list[_DeltaChain]:
    remover, chains = store.blob_removal, dict[int, _DeltaChain]()
    for record in store.blobs.iter_records():
        chain = chains[record.id] = chains.get(record.base_id or 0) or _DeltaChain([])
        chain.blob_ids.append(record.id)
        chain.size += record.stored_bytes
        chain.is_pinned |= is_pinned(record, open_write_ids)
    for blob_id, change_id in remover.iter_references():
        if blob_id in chains:
            chains[blob_id].last_change_id = max(chains[blob_id].last_change_id, change_id)
    checkpoints = store.checkpoints.list_all()
    revisions = {(checkpoint.path, checkpoint.change) for checkpoint in checkpoints if checkpoint.kept}
    revisions.update((root, MAX_CHANGE_ID) for root in _expire_stat_caches(store))
    pinned_ids = set(remover.list_staged_blob_ids())
    for root, change_id in revisions:
        pinned_ids.update(remover.list_blob_ids_at(root, change_id))
    for blob_id in pinned_ids & chains.keys():
        chains[blob_id].is_pinned = True
    return [chain for blob_id, chain in chains.items() if chain.blob_ids[0] == blob_id]


def _expire_stat_caches(store: Store) -> list[str]:
    """Invalidate the caches of old scans. Return the other roots, whose current blobs the cache relies on."""
    scans, cutoff = store.stat_cache.get_scans(), time.time() - RECENT_SCAN_SECONDS
    recent_roots = [root for root, (_, scan_time) in scans.items() if scan_time > cutoff]
    for root in scans:
        if not any(is_within(root, recent_root) for recent_root in recent_roots):
            store.stat_cache.invalidate_subtree(root)
    return [root for root in recent_roots if root in store.stat_cache.get_scans()]


def _sum_sizes_by_change(chains: list[_DeltaChain]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for chain in chains:
        sizes[chain.last_change_id] += chain.size
    return sizes
