"""List the deleted files that an undo can bring back."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from txfs.core import progress
from txfs.core.backup import Tier
from txfs.core.errors import TxfsError
from txfs.core.model import Change
from txfs.core.paths import get_relative_path, iter_ancestors, join_path
from txfs.engine.context import RequestContext
from txfs.history.backups import find_database, get_visible_path
from txfs.history.log import SEARCH_TIMEOUT_SECONDS, HistoryQuery, PathFilter, resolve_id_range
from txfs.store.backups import BackupVersion


@dataclass(slots=True)
class DeletedPath:
    """A file or a directory that is still missing. An undo of `change` with this `path` restores it."""

    path: str | None
    """None for the secrets of one change, whose names the caller may not learn."""
    change: Change
    tier: Tier | None
    """None for a versioned path."""
    is_directory: bool = False
    file_count: int = 0
    """The number of files that can be restored. A repository counts as one."""
    uncertain: bool = False


@dataclass(slots=True)
class DeletedPage:
    """The deletions of some changes, newest first. `before` is the cursor of the next page, if any."""

    paths: list[DeletedPath]
    before: int | None = None


class _Deletion(NamedTuple):
    path: str
    tier: Tier | None
    is_directory: bool
    has_content: bool
    is_uncertain: bool
    is_visible: bool = True


def query_deleted(context: RequestContext, query: HistoryQuery) -> DeletedPage:
    """Return what at most `query.limit` changes deleted and is still missing."""
    if query.limit is not None and query.limit < 1:
        raise TxfsError("invalid", "`limit` must be 1 or more", hint="Omit it for 20.")
    path_filter, page, change_count = PathFilter(context, query.path), DeletedPage([]), 0
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    id_range = resolve_id_range(context, query)
    for change_id in path_filter.iter_change_ids(query.of_session, *id_range, has_deletion=True):
        progress.report_progress(len(page.paths), None, "Searching history")
        if query.limit and time.monotonic() > deadline:
            page.before = change_id + 1
            break
        change = context.store.change_log.get_change(change_id)
        if change and (rows := _fold_deletions(context, change, path_filter)):
            if change_count == query.limit:
                page.before = page.paths[-1].change.id
                break
            page.paths += rows
            change_count += 1
    return page


def _fold_deletions(context: RequestContext, change: Change, path_filter: PathFilter) -> list[DeletedPath]:
    """Count each deletion in the row of the outermost directory that was deleted with it."""
    rows: dict[str | None, DeletedPath] = {}
    for each in sorted(_iter_deletions(context, change, path_filter), key=lambda each: each.path):
        path = each.path if each.is_visible else None
        if (key := next(filter(rows.__contains__, iter_ancestors(each.path)), path)) not in rows:
            rows[key] = DeletedPath(key, change, each.tier, each.is_directory and each.is_visible)
        rows[key].file_count += each.has_content
        rows[key].uncertain |= each.is_uncertain
    return [row for row in rows.values() if row.file_count]


def _iter_deletions(context: RequestContext, change: Change, path_filter: PathFilter) -> Iterator[_Deletion]:
    store = context.store
    for entry in path_filter.iter_versioned_entries(change.id):
        if entry.action != "deleted" or entry.undone or os.path.lexists(entry.path):
            continue
        head, versions = store.change_log.get_head(entry.path), store.backups.list_versions(entry.path)
        has_returned = any(version.start_time > change.time for version in versions)
        if head and head.entry.change == change.id and not has_returned:
            has_content = store.blobs.has_blob(entry.before.digest)
            yield _Deletion(entry.path, None, entry.is_directory, has_content, entry.uncertain)
    versions = [v for root in path_filter.roots for v in store.backups.iter_changed(change.id, None, root)]
    entries = list(store.change_log.iter_entries(change.id)) if versions else []
    is_uncertain = any(entry.is_anchor and entry.uncertain for entry in entries)
    moves = {entry.source: entry.path for entry in entries if entry.source and entry.is_directory}
    incomplete_units = {version.unit for version in versions if version.omission not in (None, "denied")}
    for version in versions:
        is_repository = version.tier is Tier.REPOSITORY
        if is_repository and (version.path != version.unit or version.unit in incomplete_units):
            continue
        visible_path = get_visible_path(context, version)
        if path_filter.matches_backup(visible_path, version.is_directory) and _is_missing(
            context, change, version, moves
        ):
            has_content = is_repository or version.state.digest is not None
            flags = version.is_directory, has_content, is_uncertain, bool(visible_path)
            yield _Deletion(version.path, version.tier, *flags)


def _is_missing(
    context: RequestContext, change: Change, version: BackupVersion, moves: dict[str, str]
) -> bool:
    """Return whether `version` is the last that its path had, and did not just move with its directory."""
    path, store = version.path, context.store
    if not version.is_deleted or version.omission or os.path.lexists(path):
        return False
    if not context.sandbox.may_back_up(path, is_directory=version.is_directory):
        return False
    if find_database(context, path):  # It is restored with its database.
        return False
    source = next(filter(moves.__contains__, iter_ancestors(path)), None)
    if source and os.path.lexists(join_path(moves[source], get_relative_path(path, source))):
        return False
    head = store.change_log.get_head(path)
    is_latest = store.backups.list_versions(path)[-1].id == version.id
    return is_latest and not (head and head.entry.change > change.id)
