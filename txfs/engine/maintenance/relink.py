"""Move the history of a directory that the user has moved outside txfs."""

import os
from dataclasses import dataclass

from txfs.core.errors import TxfsError, translate_errors
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock
from txfs.engine.maintenance.forget import check_not_staged
from txfs.fs.sandbox.access import get_real_path, resolve_directory
from txfs.store.followed_roots import relink_followed_roots


@dataclass(slots=True)
class RelinkResult:
    """The old and new paths of the directory, and the number of files in its history."""

    old: str
    new: str
    files: int


def relink_directory(context: RequestContext, old_argument: str, new_argument: str) -> RelinkResult:
    """Rewrite the paths in history from the old directory to the new one."""
    store, new = context.store, resolve_directory(context.sandbox, new_argument)
    # The last component is not resolved: it may now be a symlink to the new path.
    parent, name = os.path.split(os.path.abspath(os.path.expanduser(old_argument)))
    old = os.path.join(get_real_path(parent), name)
    if is_within(old, new) or is_within(new, old):
        raise TxfsError("invalid", "One directory contains the other", new, "Give its old and new paths.")
    if os.path.isdir(old) and not os.path.islink(old) and os.listdir(old):
        raise TxfsError("exists", "The old directory exists", old, "History follows a move, not a copy.")
    with acquire_path_lock(context, [old, new, "scan " + old, "scan " + new], "relink"):
        check_not_staged(store, [old, new])
        old_range, new_range = store.rewriter.get_change_range(old), store.rewriter.get_change_range(new)
        if old_range is None and not store.backups.list_directories(old):
            raise TxfsError("not_found", "Path has no history", old, "Give the directory's full old path.")
        if new_range and old_range and new_range[0] <= old_range[1]:
            hint = "It was in use before the move, or a scan has recorded the move already."
            raise TxfsError("conflict", "The new directory has its own history", new, hint)
        file_count, file_id_pairs = len(store.rewriter.list_file_ids(old)), []
        for path in store.change_query.iter_paths_below(new):
            last_old = store.change_log.get_head(old + path.removeprefix(new))
            first_new = store.change_log.get_state_before_next_change(path, 0)
            if last_old and last_old.state.exists and first_new and first_new.state.exists:
                file_id_pairs.append((last_old.entry.file, first_new.entry.file))
        # The links go first, since a retry finds no history in `old` once that has moved.
        known_roots = *store.stat_cache.get_scans(), *store.metadata.get_roots()
        with translate_errors(store.directory, "write"):
            relink_followed_roots(store.directory, old, new, known_roots)
        store.relink(old, new, file_id_pairs)
    return RelinkResult(old, new, file_count)
