"""Paged history queries for the web page. Their cost depends on the page size, not on the store size."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from txfs.core import errors
from txfs.core.model import Change, Entry, Kind
from txfs.engine.context import RequestContext
from txfs.engine.overlay import make_file_too_large_error
from txfs.history.backup_versions import read_content
from txfs.history.log import HistoryPage, HistoryQuery, PathFilter, query_history, require_change
from txfs.history.revisions import resolve_revision
from txfs.store.change_log import MAX_CHANGE_ID
from txfs.store.change_query import ChangeFilter

_BATCH_SIZE = 200
"""The number of changes that are searched between two deadline checks."""


@dataclass(slots=True)
class TimelinePage:
    """A page of changes, with their prompts by turn id."""

    page: HistoryPage
    prompts: dict[int, str]
    top_level_sessions: dict[str, str] = field(default_factory=dict)
    """For each subagent among the authors, the session that the user prompts."""
    file: str | None = None
    """Set if the query's path names a single file."""
    file_exists: bool = False


def query_timeline(context: RequestContext, query: HistoryQuery, timeout_seconds: float) -> TimelinePage:
    """Query history, and match `query.text` against reasons, prompts and paths too.

    A text or glob search stops after about `timeout_seconds`; the page's `before` resumes it.
    """
    path_filter, query = PathFilter(context, query.path), replace(query, with_backups=True)
    if query.text or path_filter.is_glob:
        page = _search_in_batches(context, query, timeout_seconds)
    else:
        page = query_history(context, query)
    versions = context.store.backups.list_versions(path_filter.roots[0]) if path_filter.is_backup_path else []
    is_file = path_filter.file_id or (versions and not versions[-1].is_directory)
    file = path_filter.roots[0] if is_file else None
    return replace(_make_page(context, page), file=file, file_exists=bool(file and os.path.isfile(file)))


def load_changes(
    context: RequestContext, change_ids: Iterable[int], path: str | None, offset: int, limit: int
) -> TimelinePage:
    """Load each change with at most `limit` of its entries, starting at `offset`."""
    path_filter = PathFilter(context, path)
    changes = [require_change(context, change_id) for change_id in change_ids]
    for change in changes:
        entries = itertools.islice(path_filter.iter_entries(change.id), offset, None)
        change.entries = list(itertools.islice(entries, limit))
        path_filter.load_backups(change, limit)
        if path and not path_filter.is_backup_path:
            change.entries_left_out = sum(1 for _ in entries)
        elif next(entries, None):
            change.entries_left_out = path_filter.count_entries(change) - offset - limit
    return _make_page(context, HistoryPage(changes))


def read_entry_content(context: RequestContext, entry: Entry, side: Literal["before", "after"]) -> bytes:
    """Read the stored content of one side of `entry`. It is empty if there was no file or symlink."""
    path, state = (entry.old_path, entry.before) if side == "before" else (entry.path, entry.after)
    context.sandbox.check_read(path, is_directory=entry.is_directory)
    if not state.has_content and state.kind is not Kind.UNKNOWN:
        return b""
    if state.size > context.options.max_file_size_bytes:
        raise make_file_too_large_error(path, state.size, context.options.max_file_size_bytes)
    with errors.translate_errors(path):
        return read_content(context, path, state)


def _make_page(context: RequestContext, page: HistoryPage) -> TimelinePage:
    sessions = context.store.sessions
    authors = filter(None, map(sessions.find_by_name, {change.session for change in page.changes}))
    top_level = {each.name: sessions.get_top_level(each).name for each in authors if each.parent_id}
    return TimelinePage(page, _load_prompts(context, page.changes), top_level)


def _load_prompts(context: RequestContext, changes: Iterable[Change]) -> dict[int, str]:
    turns = map(context.store.turns.get, {change.turn for change in changes if change.turn})
    return {turn.id: turn.prompt for turn in turns if turn}


def _search_in_batches(context: RequestContext, query: HistoryQuery, timeout_seconds: float) -> HistoryPage:
    deadline = time.monotonic() + timeout_seconds
    changes: list[Change] = []
    for batch in _split_query(context, query):
        if batch.before != query.before and time.monotonic() > deadline:
            return HistoryPage(changes, batch.before, timed_out=True)
        matches = {change.id: change for change in _search_metadata(context, batch)}
        matches |= {change.id: change for change in query_history(context, batch).changes}
        changes += [matches[change_id] for change_id in sorted(matches, reverse=True)]
        if query.limit and len(changes) > query.limit:
            return HistoryPage(changes[: query.limit], changes[query.limit - 1].id)
    return HistoryPage(changes)


def _split_query(context: RequestContext, query: HistoryQuery) -> Iterator[HistoryQuery]:
    """Split `query` into ranges of `_BATCH_SIZE` changes, newest first."""
    since_id = 0 if query.since is None else resolve_revision(context, query.since).change_id
    until_id = MAX_CHANGE_ID if query.until is None else resolve_revision(context, query.until).change_id
    end_id = min(query.before or MAX_CHANGE_ID, until_id + 1)
    change_filter = ChangeFilter(paths=context.sandbox.roots, after=since_id, before=end_id)
    change_ids = context.store.change_query.iter_change_ids(change_filter)
    before = query.before
    for boundary in itertools.islice(change_ids, _BATCH_SIZE, None, _BATCH_SIZE):
        yield replace(query, since=boundary, before=before, limit=None)
        before = boundary + 1
    yield replace(query, before=before, limit=None)


def _search_metadata(context: RequestContext, query: HistoryQuery) -> Iterator[Change]:
    """Yield the changes whose reason, prompt or first paths contain `query.text`, ignoring case."""
    if not query.text:
        return
    changes = query_history(context, replace(query, text=None)).changes
    prompts, text = _load_prompts(context, changes), query.text.casefold()
    for change in changes:
        paths = [path for entry in change.entries for path in entry.paths]
        paths += (entry.path for group in change.backups for entry in group.entries if entry.path)
        fields = change.reason, prompts.get(change.turn or 0, ""), *map(context.sandbox.format_path, paths)
        if any(text in each.casefold() for each in fields):
            yield change
