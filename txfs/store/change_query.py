"""Filter the change log, newest first, at a cost proportional to the page and not to the store."""

import heapq
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    CompoundSelect,
    exists,
    func,
    or_,
    select,
    union,
    union_all,
)

from txfs.core.model import Entry, Kind
from txfs.store.change_log import HAS_PATH_STATE, MAX_CHANGE_ID, decode_entry, is_committed
from txfs.store.database import TableStore
from txfs.store.schema import changes, entries, sessions
from txfs.store.sessions import build_subtree_query
from txfs.store.statements import (
    Condition,
    Statement,
    make_path_conditions,
    make_subtree_params,
    match_params,
    paginate,
    param,
)

_MAX_SPARSE_ENTRIES = 300
_RECENT_CHANGE_COUNT = 2000
_FIRST_PAGE_CHANGES = 24
_FIRST_PAGE_ENTRIES = 32

_AccessPath = Literal["changes", "subtrees", "file_id", "path", "source"]
"""What drives a query: the `changes` table, the entries of the filter's paths, or one column's index."""
_FILE_COLUMNS: tuple[_AccessPath, ...] = ("file_id", "path", "source")
_IS_ANCHOR = entries.c.carried & ~HAS_PATH_STATE


@dataclass(frozen=True, kw_only=True)
class ChangeFilter:
    """The conditions that a change must meet. `after` and `before` are exclusive change ids."""

    paths: Sequence[str]
    """Files or directories, one of which the change must modify."""
    file_id: int | None = None
    """The id of the only file in `paths`, to follow it across moves."""
    session_id: int | None = None
    with_subagents: bool = False
    """Also match the changes of the descendants of `session_id`."""
    turn_id: int | None = None
    kinds: tuple[str, ...] = ()
    excluded_kinds: tuple[str, ...] = ()
    exclude_undone: bool = False
    has_deletion: bool = False
    """It has an entry that leaves its path absent, as a deletion and an anchor do."""
    after: int = 0
    before: int = MAX_CHANGE_ID


class _QueryShape(NamedTuple):
    """The parts of a filter that determine the SQL text, as opposed to its parameters."""

    path_count: int
    has_session: bool
    has_turn: bool
    kinds: tuple[str, ...]
    excluded_kinds: tuple[str, ...]
    exclude_undone: bool
    has_deletion: bool
    with_subagents: bool


def _make_range_conditions(path_count: int) -> list[Condition]:
    pairs = itertools.product(range(path_count), (entries.c.path, entries.c.source))
    return [condition for index, column in pairs for condition in make_path_conditions(column, index)]


def _matches_paths(path_count: int) -> Condition:
    # The function call stops SQLite from choosing the indexes on paths.
    return func.coalesce(or_(*_make_range_conditions(path_count)), 0) == 1


def _build_select_by_subtrees(path_count: int) -> CompoundSelect[Any]:
    conditions = _make_range_conditions(path_count)
    return union_all(*(select(entries.c.change_id).where(condition) for condition in conditions))


@lru_cache(maxsize=256)
def _make_id_page_query(shape: _QueryShape, access_path: _AccessPath) -> Statement:
    c = changes.c
    conditions = [is_committed(c.id), *(c.kind != kind for kind in shape.excluded_kinds)]
    if shape.kinds:
        conditions.append(or_(*(c.kind == kind for kind in shape.kinds)))
    if shape.has_session and shape.with_subagents:
        conditions.append(c.session_id.in_(build_subtree_query(param("session_id"))))
    elif shape.has_session:
        conditions.append(match_params(c.session_id))
    if shape.has_turn:
        conditions.append(match_params(c.turn_id))
    if shape.exclude_undone:
        conditions.append(~c.undone)
    if shape.has_deletion:
        other = entries.alias().c
        conditions.append(exists().where(other.change_id == c.id, other.after_kind == int(Kind.ABSENT)))
    change_id: ColumnElement[Any] = c.id
    if access_path == "changes":
        conditions.append(exists().where(entries.c.change_id == c.id, _matches_paths(shape.path_count)))
    elif access_path == "subtrees":
        conditions.append(c.id.in_(_build_select_by_subtrees(shape.path_count)))
    else:
        change_id = entries.c.change_id
        conditions += [match_params(entries.c[access_path]), change_id == c.id]
    query = select(change_id).where(*conditions, change_id > param("after"), change_id < param("before"))
    return Statement(lambda: query.order_by(change_id.desc()).limit(param("page_size")))


@lru_cache(maxsize=16)
def _make_bounded_count_query(path_count: int) -> Statement:
    sample = _build_select_by_subtrees(path_count).limit(_MAX_SPARSE_ENTRIES)
    return Statement(lambda: select(func.count()).select_from(sample.subquery()))


@lru_cache(maxsize=16)
def _make_entry_count_query(path_count: int) -> Statement:
    conditions = match_params(entries.c.change_id), _matches_paths(path_count)
    return Statement(lambda: select(func.count()).where(*conditions, ~_IS_ANCHOR))


@lru_cache(maxsize=16)
def _make_entry_page_query(path_count: int) -> Statement:
    conditions = match_params(entries.c.change_id), _matches_paths(path_count)
    return Statement(lambda: paginate(select(entries).where(*conditions)))


@Statement
def _select_entries_of_file() -> ClauseElement:
    columns = (entries.c[name] for name in _FILE_COLUMNS)
    return union(*(select(entries).where(match_params(column, entries.c.change_id)) for column in columns))


@Statement
def _select_modified_after() -> ClauseElement:
    later = select(changes.c.id).where(changes.c.id > param("after"), changes.c.kind != param("kind"))
    query = select(entries.c.path, entries.c.source, entries.c.file_id)
    return query.where(entries.c.change_id.in_(later), _matches_paths(1))


@Statement
def _select_id_by_time() -> ClauseElement:
    query = select(changes.c.id).where(changes.c.time <= param("time"))
    return query.order_by(changes.c.time.desc()).limit(1)


_select_anchors = Statement(
    lambda: select(entries.c.path).where(match_params(entries.c.change_id), _IS_ANCHOR)
)
_select_anchor_at = Statement(
    lambda: select(entries.c.id).where(match_params(entries.c.path), _IS_ANCHOR).limit(1)
)
_select_child = Statement(lambda: select(sessions.c.id).where(sessions.c.parent_id == param("id")).limit(1))
_select_max_id = Statement(lambda: select(func.max(changes.c.id)))
_select_path_page = Statement(
    lambda: paginate(select(entries.c.path).where(entries.c.path < param("high0")).distinct())
)


class ChangeQuery(TableStore):
    """Read-only queries over many changes or paths."""

    def find_last_change_id(self, timestamp: float) -> int:
        """Return the id of the last change at or before `timestamp`, or 0."""
        return self._db.fetch_value(_select_id_by_time, time=timestamp) or 0

    def count_entries(self, change_id: int, paths: Sequence[str]) -> int:
        """Return the number of the change's entries, except anchors, that are at or below `paths`."""
        statement = _make_entry_count_query(len(paths))
        return int(self._db.fetch_value(statement, change_id=change_id, **make_subtree_params(*paths)))

    def list_anchor_paths(self, change_id: int) -> list[str]:
        """Return the directories that contain the backup versions of a change."""
        return list(map(os.fsdecode, self._db.fetch_column(_select_anchors, change_id=change_id)))

    def has_anchor_at(self, directory: str) -> bool:
        """Return whether any change has an anchor at `directory`."""
        return self._db.fetch_value(_select_anchor_at, path=os.fsencode(directory)) is not None

    def iter_entries(
        self, change_id: int, paths: Sequence[str], file_id: int | None = None
    ) -> Iterator[Entry]:
        """Yield the change's entries that match a `ChangeFilter` with these `paths` and `file_id`."""
        if file_id is None:
            statement, params = _make_entry_page_query(len(paths)), make_subtree_params(*paths)
            rows = self._db.iter_rows(statement, 0, _FIRST_PAGE_ENTRIES, change_id=change_id, **params)
            return map(decode_entry, rows)
        keys = _make_file_params(file_id, paths[0])
        return map(decode_entry, self._db.fetch_all(_select_entries_of_file, change_id=change_id, **keys))

    def iter_paths_below(self, directory: str) -> Iterator[str]:
        """Yield every path below `directory` that has an entry, in byte order."""
        params = make_subtree_params(directory)
        rows = self._db.iter_rows(_select_path_page, params["low0"], **params)
        return (os.fsdecode(path) for (path,) in rows)

    def find_modified_after(
        self, change_id: int, subtree_root: str, *, excluded_kind: str = ""
    ) -> tuple[set[str], set[int]]:
        """Return the paths and file ids in `subtree_root` that later changes, even pending ones, modify."""
        params = make_subtree_params(subtree_root)
        rows = self._db.fetch_all(_select_modified_after, after=change_id, kind=excluded_kind, **params)
        return {os.fsdecode(path) for row in rows for path in row[:2] if path}, {row[2] for row in rows}

    def iter_change_ids(self, change_filter: ChangeFilter) -> Iterator[int]:
        """Yield the ids of the committed changes that match `change_filter`, newest first."""
        paths, session_id, turn_id = change_filter.paths, change_filter.session_id, change_filter.turn_id
        kinds = change_filter.kinds, change_filter.excluded_kinds
        # The query for a single session reads its index in order, and needs no sort.
        has_subagents = change_filter.with_subagents and self._db.fetch_one(_select_child, id=session_id)
        flags = change_filter.exclude_undone, change_filter.has_deletion, bool(has_subagents)
        shape = _QueryShape(len(paths), session_id is not None, turn_id is not None, *kinds, *flags)
        params: dict[str, Any] = {"session_id": session_id, "turn_id": turn_id, **make_subtree_params(*paths)}

        def iter_ids(access_path: _AccessPath, after: int, before: int) -> Iterator[int]:
            statement, page_size = _make_id_page_query(shape, access_path), _FIRST_PAGE_CHANGES
            while True:
                ids = self._db.fetch_column(
                    statement, after=after, before=before, page_size=page_size, **params
                )
                yield from ids
                if len(ids) < page_size:
                    return
                before, page_size = ids[-1], page_size * 4

        after, before = change_filter.after, min(change_filter.before, MAX_CHANGE_ID)
        if change_filter.file_id is not None:
            params |= _make_file_params(change_filter.file_id, paths[0])
            merged = heapq.merge(*(iter_ids(column, after, before) for column in _FILE_COLUMNS), reverse=True)
            yield from (change_id for change_id, _ in itertools.groupby(merged))
        elif shape.has_session:
            yield from iter_ids("changes", after, before)
        elif self._db.fetch_value(_make_bounded_count_query(len(paths)), **params) < _MAX_SPARSE_ENTRIES:
            yield from iter_ids("subtrees", after, before)
        else:
            # An active directory fills the page from the latest changes; an inactive one needs the indexes.
            newest_id = min(before, self._db.fetch_value(_select_max_id) or 0)
            split_id = max(after, newest_id - _RECENT_CHANGE_COUNT)
            yield from iter_ids("changes", split_id, before)
            if split_id > after:
                yield from iter_ids("subtrees", after, split_id + 1)


def _make_file_params(file_id: int, path: str) -> dict[str, object]:
    return {"file_id": file_id, "path": os.fsencode(path), "source": os.fsencode(path)}
