"""How far each session has been told about history, and the notices that await its next call."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import ClauseElement, ColumnElement, Integer, ScalarSelect, exists, false, func, or_, select

from txfs.core.model import Entry
from txfs.store.change_log import decode_entry, is_committed
from txfs.store.database import TableStore
from txfs.store.schema import changes, entries, notices, read_set, reverts
from txfs.store.sessions import build_subtree_query
from txfs.store.statements import Insert, Statement, make_select, match_params, param, replace_row

_INITIAL_WINDOW_SECONDS = 600
"""A session without a row may have made calls already, so its watermarks start this far in the past."""
_MAX_OWN_CHANGES = 100
"""The watermark of a session that works alone advances once in this many changes."""
_MAX_PENDING_LINES = 20


class NoticeState(NamedTuple):
    """A row of `notices`, without its key."""

    watermark: int
    own_watermark: int
    pending: str


class RelevantEntry(NamedTuple):
    """Another session's entry for a file that a session has read or changed."""

    entry: Entry
    reverts_own_change: bool
    """It reverts a change of the session or of one of its subagents."""
    has_own_change: bool
    """The session has changed the file before."""


_insert = Insert(notices, on_conflict=replace_row)
_select = make_select(notices.c.session_id)
_select_last_before = Statement(
    lambda: (
        select(changes.c.id).where(changes.c.time < param("time")).order_by(changes.c.time.desc()).limit(1)
    )
)


@Statement
def _select_is_current() -> ClauseElement:
    c, watermark = changes.c, notices.c.watermark
    is_notable = or_(c.session_id != notices.c.session_id, c.id > watermark + _MAX_OWN_CHANGES)
    has_unreported = exists().where(c.id > watermark, is_notable)
    return select(1).where(
        match_params(notices.c.session_id), func.length(notices.c.pending) == 0, ~has_unreported
    )


@Statement
def _select_own_change_ids() -> ClauseElement:
    c = changes.c
    query = select(c.id).where(match_params(c.session_id), c.id > param("after"), is_committed(c.id))
    return query.order_by(c.id)


def _build_first_change_query(
    file_id: ColumnElement[int], session_id: ColumnElement[int]
) -> ScalarSelect[int]:
    entry, change = entries.alias(), changes.alias()
    # A subquery, so that SQLite searches the entries of the file, not the changes of the session.
    author = select(change.c.session_id).where(change.c.id == entry.c.change_id).correlate(entry)
    query = select(entry.c.change_id).where(
        entry.c.file_id == file_id, author.scalar_subquery() == session_id
    )
    return query.order_by(entry.c.change_id).limit(1).scalar_subquery()


@Statement
def _select_relevant() -> ClauseElement:
    e, session_id = entries.c, param("session_id", type_=Integer)
    target = changes.alias()
    reverts_own_change = exists().where(
        reverts.c.change_id == e.change_id,
        reverts.c.file_id == e.file_id,
        target.c.id == reverts.c.target_id,
        target.c.session_id.in_(build_subtree_query(session_id)),
    )
    in_range = changes.c.id > param("after"), changes.c.id <= param("until"), e.change_id == changes.c.id
    is_by_other = changes.c.session_id != session_id, changes.c.kind != "snapshot"
    # Grouped, so that the history of a file is searched once, and not for each of its new entries.
    first_own = select(e.file_id, _build_first_change_query(e.file_id, session_id).label("id"))
    own = first_own.where(*in_range, *is_by_other).group_by(e.file_id).subquery()
    has_own_change = func.coalesce(own.c.id < e.change_id, false())
    is_read = exists().where(read_set.c.session_id == session_id, read_set.c.path.in_([e.path, e.source]))
    query = select(entries, reverts_own_change, has_own_change).where(
        *in_range,
        *is_by_other,
        own.c.file_id == e.file_id,
        or_(is_read, has_own_change, reverts_own_change),
    )
    return query.order_by(changes.c.id)


class NoticeStore(TableStore):
    """Reads and writes the notice state of sessions. No write is durable."""

    def is_current(self, session_id: int) -> bool:
        """Return, with one indexed query, whether there is certainly nothing to tell the session."""
        return bool(self._db.fetch_value(_select_is_current, session_id=session_id))

    def get_state(self, session_id: int) -> NoticeState:
        """Return the stored state of the session, or else its initial state."""
        if row := self._db.fetch_one(_select, session_id=session_id):
            return NoticeState(*row[1:])
        change_id = self._db.fetch_value(_select_last_before, time=time.time() - _INITIAL_WINDOW_SECONDS) or 0
        return NoticeState(change_id, change_id, "")

    def iter_relevant_entries(self, session_id: int, after: int, until: int) -> Iterator[RelevantEntry]:
        """Yield the relevant entries of the changes in (`after`, `until`], oldest first."""
        for row in self._db.fetch_all(_select_relevant, session_id=session_id, after=after, until=until):
            yield RelevantEntry(decode_entry(row), *map(bool, row[-2:]))

    def list_unexamined_own_changes(self, session_id: int) -> list[int]:
        """Return the ids of the session's changes after its `own_watermark`, oldest first."""
        after = self.get_state(session_id).own_watermark
        return self._db.fetch_column(_select_own_change_ids, session_id=session_id, after=after)

    def add_pending(self, session_id: int, lines: Sequence[str], own_watermark: int = 0) -> None:
        """Queue `lines` for the session, and raise its `own_watermark`."""
        with self._db.transaction():
            state = self.get_state(session_id)
            pending = list(dict.fromkeys([*state.pending.splitlines(), *lines]))[-_MAX_PENDING_LINES:]
            own_watermark = max(own_watermark, state.own_watermark)
            self._db.insert(_insert, session_id, state.watermark, own_watermark, "\n".join(pending))

    def acknowledge(self, session_id: int, expected: NoticeState, watermark: int, *, blocking: bool) -> bool:
        """Advance the watermark and clear the queue. Return False if the state is no longer `expected`."""
        with self._db.transaction(blocking=blocking):
            state = self.get_state(session_id)
            if (state.watermark, state.pending) != (expected.watermark, expected.pending):
                return False
            self._db.insert(_insert, session_id, watermark, state.own_watermark, "")
        return True
