"""Erase every saved version of a path, so that no file of the store contains its bytes."""

from contextlib import suppress
from dataclasses import dataclass

from txfs.core.errors import TxfsError
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock
from txfs.engine.maintenance import prune
from txfs.engine.maintenance.forget_backups import find_backups
from txfs.engine.maintenance.prune_backups import SCAN_LOCK_PREFIX, save_backup_size
from txfs.store.store import Store


@dataclass(slots=True)
class ForgetResult:
    """The versions that were erased, or in a dry run would be."""

    path: str
    versions: int
    paths: list[str]
    """Every path in the roots that loses a version: earlier names, and files with identical content."""
    paths_elsewhere: int = 0


def forget_path(context: RequestContext, path_argument: str, *, dry_run: bool) -> ForgetResult:
    """Erase the versions of a path and of its symlink target. It may be denied, as secrets often are."""
    store, sandbox = context.store, context.sandbox
    roots = [sandbox.resolve_path(path_argument, follow=False)]
    with suppress(TxfsError):
        if (target := sandbox.resolve_path(path_argument)) not in roots:
            roots.append(target)
    # A scan takes its own lock before any path lock, and may hold chunks that nothing refers to yet.
    with (
        acquire_path_lock(context, [] if dry_run else [SCAN_LOCK_PREFIX], "forget"),
        acquire_path_lock(context, [*roots, prune.MAINTENANCE_LOCK_PATH], "forget"),
    ):
        check_not_staged(store, roots)
        file_ids = (file_id for root in roots for file_id in store.rewriter.list_file_ids(root))
        entries = (entry for file_id in file_ids for entry in store.change_log.list_file_entries(file_id))
        states = (state for entry in entries for state in (entry.before, entry.after))
        digests = {state.digest for state in states if state.digest and state.size}
        backups, backup_digests, backup_count = find_backups(context, roots, digests)
        version_count, digests = len(digests) + backup_count, digests | backup_digests
        rows = store.rewriter.find_entries_by_digest(digests) if digests else []
        paths = sorted({path for _, entry in rows for path in entry.paths} | {each.path for each in backups})
        if not dry_run:
            # Blobs are removed before the rows that refer to them, so that a retry finds what is left.
            _remove_blobs(store, digests)
            store.stat_cache.invalidate_files(paths)  # Otherwise no later scan would save these files.
            store.backup_removal.erase_command_lines(backups)
            # The versions in `roots` go last, since a retry finds the copies through them.
            store.backup_removal.drop_content(
                [v for v in backups if not _is_in_roots(v.path, roots)], "erased"
            )
            for root in roots:
                store.rewriter.erase_digests(root, rows, digests)
            store.backup_removal.drop_content([v for v in backups if _is_in_roots(v.path, roots)], "erased")
            store.backup_removal.remove_unreferenced_chunks()
            save_backup_size(store)
            store.staging.end_expired()
            prune.remove_unreferenced_blobs(store, store.write_transactions.get_open_ids())
            store.space.vacuum()
    visible_paths = list(filter(sandbox.find_root, paths))
    return ForgetResult(roots[0], version_count, visible_paths, len(paths) - len(visible_paths))


def _is_in_roots(path: str, roots: list[str]) -> bool:
    return any(is_within(path, root) for root in roots)


def check_not_staged(store: Store, subtree_roots: list[str]) -> None:
    """Raise `locked` if an open transaction uses a path in one of the subtrees."""
    for transaction in store.staging.list_open():
        for row in store.staging.list_staged_paths(transaction.id):
            if _is_in_roots(row.path, subtree_roots):
                hint = f"Have {transaction.session} commit or roll back transaction {transaction.id} first."
                raise TxfsError("locked", "An open transaction uses the path", row.path, hint)


def _remove_blobs(store: Store, digests: set[bytes]) -> None:
    blob_ids = {record.id for record in map(store.blobs.get_record, digests) if record}
    for blob_id in blob_ids:
        for delta_id in set(store.rewriter.list_delta_ids(blob_id)) - blob_ids:
            store.blobs.materialize_delta(delta_id)
    if len(store.blob_removal.remove_blobs(blob_ids, ())) < len(blob_ids):
        raise TxfsError("locked", "A concurrent write uses one of its versions", hint="Run this again.")
