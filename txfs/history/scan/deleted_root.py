"""Record the deletion of a whole tree, and tell it apart from a move or an unmounted disk.

A missing root is an empty tree only for a command whose before-scan saw it.
"""

import itertools
import os
import shlex
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from txfs.core.errors import TxfsError
from txfs.core.model import UNKNOWN, Entry, Kind, State
from txfs.core.paths import is_within, iter_ancestors, join_path
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.history.scan.backup_walk import compute_signature
from txfs.history.scan.commit import ScanCommitter
from txfs.store.commands import DirectoryIdentity, RunningCommand
from txfs.store.stat_cache import CachedDirectory, StatCacheUpdate
from txfs.store.store import Store

_MAX_SEARCHED_DIRECTORIES = 2000
_MOVED_CAUSE = "The directory was moved"


def identify_lineage(root: str) -> list[DirectoryIdentity]:
    """Return the identities of `root` and its ancestors, innermost first, or none if one is missing."""
    try:
        statuses = [(path, os.lstat(path)) for path in (root, *iter_ancestors(root))]
    except OSError:
        return []
    states = (stat.make_file_stat(path, status).state for path, status in statuses)
    return [
        DirectoryIdentity(path, status.st_dev, status.st_ino, status.st_mtime_ns, state.mode)
        for (path, status), state in zip(statuses, states, strict=True)
    ]


def check_root(store: Store, command: RunningCommand) -> None:
    """Raise if the command's root was unmounted or moved, so that its files are not recorded as deleted."""
    if not command.details.lineage:
        return
    root = command.details.lineage[0]
    survivor = next(each for each in command.details.lineage if os.path.isdir(each.path))
    if os.stat(survivor.path).st_dev != root.device:
        cause, hint = "The directory's filesystem was unmounted or replaced", "Mount it again."
    elif survivor is not root and (new_path := _find_moved_root(store, root, survivor.path)):
        cause = _MOVED_CAUSE
        hint = f"To keep its history, run: {shlex.join(['txfs', 'relink', root.path, new_path])}"
    else:
        return
    store.commands.end(command)
    store.metadata.report_problem(root.path, f"{cause}. {hint}")
    raise TxfsError("not_found", cause, root.path, hint)


def _find_moved_root(store: Store, root: DirectoryIdentity, start: str) -> str | None:
    """Search breadth-first from `start`. A move to somewhere else is recorded as a deletion."""
    signatures = (store.stat_cache.get(root.path) or CachedDirectory()).signatures
    for path in itertools.islice(_iter_directories(start), _MAX_SEARCHED_DIRECTORIES):
        with suppress(OSError):
            status = os.lstat(path)
            if (status.st_dev, status.st_ino) != (root.device, root.inode):
                continue
            # A new directory may have reused the inode number.
            children = ((name, os.lstat(join_path(path, name))) for name in os.listdir(path))
            if status.st_mtime_ns == root.mtime_ns or any(
                signatures.get(name) == compute_signature(child) for name, child in children
            ):
                return path
    return None


def _iter_directories(start: str) -> Iterator[str]:
    queue = deque([start])
    while queue:
        with suppress(OSError), os.scandir(queue.popleft()) as entries:
            paths = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
            queue += paths
            yield from paths


def record_root_deletion(store: Store, command: RunningCommand, committer: ScanCommitter) -> None:
    """Commit the deletion of the command's root, with all that was in it, through `committer`."""
    root = command.subtree_root
    # No scan has an entry for its own root or for the ancestors, and an undo needs their modes.
    captured = []
    for directory in itertools.takewhile(lambda each: not os.path.isdir(each.path), command.details.lineage):
        state, head = State(Kind.DIRECTORY, mode=directory.mode), store.change_log.get_head(directory.path)
        # An interrupted attempt of this scan may have recorded the deletion already.
        is_recorded = head and not head.state.exists and head.entry.change > command.details.last_change_id
        if not is_recorded and (not head or head.state != state):
            file_id = store.change_log.resolve_file_id(head) if head else 0
            captured.append(Entry(directory.path, UNKNOWN, state, file=file_id, after_since=0))
    _record_unattributed(store, captured, StatCacheUpdate([], [], None))
    watermark = store.stat_cache.get_commit_watermark(root) or 0
    written, _ = store.change_query.find_modified_after(watermark, root, excluded_kind="snapshot")
    paths = {*_iter_cached_paths(store, root), *(path for path in written if is_within(path, root))}
    committer.scan_paths(sorted(paths), lambda path: True)
    committer.mark_postponed_deleted()
    if not committer.has_deferred_changes:  # Otherwise a later scan needs the cached listings.
        _record_unattributed(store, [], StatCacheUpdate([root], [(root, CachedDirectory())], None))
    committer.scan_tree(None, lambda directory: None)  # Ends the versions of the backup tiers.


def _record_unattributed(store: Store, captured: list[Entry], update: StatCacheUpdate) -> None:
    store.record_scan(captured, None, [], update, has_concurrent_write=lambda: False, durable=False)


def _iter_cached_paths(store: Store, root: str) -> Iterator[str]:
    yield root
    stack = [root]
    while stack:
        directory = stack.pop()
        for key in (store.stat_cache.get(directory) or CachedDirectory()).signatures:
            yield (path := join_path(directory, key.removesuffix("/")))
            if key.endswith("/"):
                stack.append(path)


def find_deleted_roots(context: RequestContext, path: str) -> list[str]:
    """Return the roots at, around or below the missing `path` whose deletion history has recorded.

    Raise `not_found` if there is none, with what is known about the path as the hint.
    """
    store = context.store
    scanned = [root for root in store.stat_cache.get_scans() if not os.path.lexists(root)]
    deleted = [
        root for root in scanned if (head := store.change_log.get_head(root)) and not head.state.exists
    ]
    if around := [root for root in deleted if is_within(path, root)]:
        return [min(around, key=len)]
    if below := [root for root in deleted if is_within(root, path)]:
        return sorted(below)
    hint = "List its parent to check the name."
    if any(is_within(path, root) for root in scanned):
        hint = (
            "If it was moved, run `txfs relink OLD NEW`. If it was deleted, "
            "`txfs restore now --to DIR` writes its last recorded state."
        )
        reported = (each.message for each in store.metadata.list_problems() if is_within(path, each.path))
        hint = next((message for message in reported if message.startswith(_MOVED_CAUSE)), hint)
    raise TxfsError("not_found", "Directory not found", path, hint)
