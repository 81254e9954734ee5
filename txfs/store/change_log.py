"""Record changes and their entries, and fetch them by change id, path or file id."""

import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, exists, func, or_, select, union_all, update

from txfs.core.model import (
    ABSENT,
    FILE_ID_AT_OLD_PATH,
    OBSERVED_KINDS,
    REVERTING_KINDS,
    Branches,
    Change,
    Entry,
    Kind,
    State,
)
from txfs.core.redaction import redact
from txfs.store import schema
from txfs.store.database import PAGE_ROWS, TableStore
from txfs.store.schema import Row, changes, entries, requests, reverts, sessions, write_transactions
from txfs.store.statements import (
    AnySelect,
    Condition,
    Insert,
    Statement,
    make_delete,
    make_update,
    match_params,
    paginate,
    param,
)

MAX_CHANGE_ID = 2**62
"""Greater than the id of any change."""
HAS_PATH_STATE = or_(entries.c.before_kind != int(Kind.ABSENT), entries.c.after_kind != int(Kind.ABSENT))
"""Excludes the entries, absent on both sides, with which an undo lists a file that it did not modify."""


@dataclass(frozen=True, slots=True)
class PathHead:
    """The recorded state of a path, and the entry that records it."""

    state: State
    entry: Entry


@dataclass(frozen=True, slots=True)
class NewChange:
    """A change that is about to be recorded."""

    session_id: int
    kind: str
    entries: Sequence[Entry]
    reason: str = ""
    branches: Branches | None = None
    turn_id: int | None = None
    is_uncertain: bool = False
    """Mark all of `entries` as uncertain."""
    reverted: Collection[tuple[int, int]] = ()
    """The (change id, file id) pairs that it reverts."""


def is_committed(change_id: ColumnElement[Any]) -> Condition:
    """Return the condition that no open write transaction refers to `change_id`."""
    pending_id = write_transactions.c.change_id
    return change_id.not_in(select(pending_id).where(pending_id.is_not(None)))


def decode_entry(row: Row) -> Entry:
    """Convert a row of `entries`."""
    _, change_id, file_id, path, source, carried, undone = row[:7]
    states = schema.decode_state(row[7:12]), schema.decode_state(row[12:17])
    source = source and os.fsdecode(source)
    flags = bool(carried), file_id, change_id, bool(undone)
    return Entry(os.fsdecode(path), *states, source, *flags, row[17], row[18], bool(row[19]))


def _encode_entry(entry: Entry) -> Row:
    paths = os.fsencode(entry.path), entry.source and os.fsencode(entry.source)
    states = schema.encode_state(entry.before) + schema.encode_state(entry.after)
    times = entry.before_since, entry.after_since
    return entry.change, entry.file, *paths, entry.carried, entry.undone, *states, *times, entry.uncertain


def _build_select_latest(*conditions: Condition) -> AnySelect:
    change_id = entries.c.change_id
    query = select(entries).where(*conditions, change_id <= param("until"), is_committed(change_id))
    return query.order_by(change_id.desc(), entries.c.id.desc()).limit(1)


def _build_select_since(*conditions: Condition) -> AnySelect:
    change_id = entries.c.change_id
    query = select(entries).where(*conditions, change_id >= param("since"), is_committed(change_id))
    return query.order_by(change_id, entries.c.id)


_MATCHES_FILE = match_params(entries.c.file_id), HAS_PATH_STATE
_MATCHES_PATH = match_params(entries.c.path), HAS_PATH_STATE
_MATCHES_SOURCE = entries.c.source == param("path")
_insert_change = Insert(changes, generate_id=True)
_insert_entry = Insert(entries, generate_id=True)
_insert_revert = Insert(reverts)
_select_session_id = Statement(lambda: select(changes.c.session_id).where(changes.c.id == param("id")))
_select_latest_of_file = Statement(lambda: _build_select_latest(*_MATCHES_FILE))
_select_file_entries = Statement(lambda: _build_select_since(*_MATCHES_FILE))
_select_replacement = Statement(
    lambda: select(entries.c.id).where(match_params(entries.c.file_id, entries.c.before_digest)).limit(1)
)
_select_next_by_path = Statement(lambda: _build_select_since(*_MATCHES_PATH).limit(1))
_select_next_by_source = Statement(lambda: _build_select_since(_MATCHES_SOURCE).limit(1))
_select_entry_page = Statement(lambda: paginate(select(entries).where(match_params(entries.c.change_id))))
_select_max_file_id = Statement(lambda: select(func.max(entries.c.file_id)))
_select_max_change_id = Statement(lambda: select(func.max(changes.c.id)).where(is_committed(changes.c.id)))
_select_min_pending_id = Statement(lambda: select(func.min(write_transactions.c.change_id)))
_select_reverted = Statement(
    lambda: select(reverts.c.target_id, reverts.c.file_id).where(match_params(reverts.c.change_id))
)
_select_targets_of_file = Statement(
    lambda: select(reverts.c.target_id).where(match_params(reverts.c.change_id, reverts.c.file_id))
)
_update_entry_undone = make_update(entries.c.file_id, entries.c.change_id, columns=["undone"])
_update_entry_uncertain = make_update(entries.c.file_id, entries.c.change_id, columns=["uncertain"])
_update_author = make_update(
    changes.c.id, columns=["session_id", "kind", "reason", "turn_id", "first_part_id"]
)
_update_first_part = make_update(changes.c.id, columns=["first_part_id"])
_select_first_part = Statement(lambda: select(changes.c.first_part_id).where(match_params(changes.c.id)))
_delete_change = make_delete(changes.c.id)
_delete_dependents = [make_delete(table.c.change_id) for table in (requests, reverts, entries)]

_select_time = Statement(lambda: select(changes.c.time).where(match_params(changes.c.id)))


@Statement
def _select_head() -> ClauseElement:
    """The latest entry with the path as its destination, and the latest with it as its source."""
    queries = _build_select_latest(*_MATCHES_PATH), _build_select_latest(_MATCHES_SOURCE)
    return union_all(*(select(query.subquery()) for query in queries))


@Statement
def _select_change() -> ClauseElement:
    c = changes.c
    columns = c.id, c.time, sessions.c.name, c.kind, c.reason, c.branches, c.turn_id, c.uncertain, c.undone
    return select(*columns).where(match_params(c.id), sessions.c.id == c.session_id, is_committed(c.id))


@Statement
def _select_targets() -> ClauseElement:
    query = select(reverts.c.target_id).where(match_params(reverts.c.change_id))
    return query.distinct().order_by(reverts.c.target_id.desc())


@Statement
def _select_later_by_others() -> ClauseElement:
    original = changes.alias()
    author_id = select(original.c.session_id).where(original.c.id == param("change_id")).scalar_subquery()
    return _build_select_since(match_params(entries.c.file_id), ~entries.c.undone).where(
        changes.c.id == entries.c.change_id,
        changes.c.session_id != author_id,
        *(changes.c.kind != kind for kind in (*OBSERVED_KINDS, *REVERTING_KINDS, "restore")),
    )


@Statement
def _update_change_undone() -> ClauseElement:
    has_active_entry = exists().where(entries.c.change_id == changes.c.id, ~entries.c.undone)
    return update(changes).where(match_params(changes.c.id)).values(undone=~has_active_entry)


@Statement
def _update_change_uncertain() -> ClauseElement:
    has_uncertain_entry = exists().where(entries.c.change_id == changes.c.id, entries.c.uncertain)
    return update(changes).where(match_params(changes.c.id)).values(uncertain=has_uncertain_entry)


class ChangeLog(TableStore):
    """The history of changes. A pending change is visible only to `iter_entries` and `get_reverted_ids`."""

    def add_change(self, change: NewChange) -> int:
        """Record `change` and return its id."""
        reason, branches = redact(change.reason), schema.encode_branches(change.branches)
        for entry in change.entries:
            entry.uncertain |= change.is_uncertain
        values = change.session_id, change.kind, reason, branches, change.turn_id, False, False, None
        with self._db.transaction():
            change_id = self._db.insert(_insert_change, time.time(), *values)
            self.add_entries(change_id, change.entries)
            if rows := [(change_id, file_id, target_id) for target_id, file_id in change.reverted]:
                self._db.insert_many(_insert_revert, rows)
        return change_id

    def add_entries(self, change_id: int, new_entries: Sequence[Entry]) -> None:
        """Add entries to a change. Set the change id of each, and a new file id if it has none."""
        with self._db.transaction():
            max_file_id = None
            for entry in new_entries:
                entry.change = change_id
                if entry.file == FILE_ID_AT_OLD_PATH:
                    head = self.get_head(entry.old_path)
                    entry.file = self.resolve_file_id(head) if head else 0
                if not entry.file:
                    max_file_id = (max_file_id or self._db.fetch_value(_select_max_file_id) or 0) + 1
                    entry.file = max_file_id
            # If one file is deleted from a path and another replaces it, the replacement is the later row.
            ordered = sorted(new_entries, key=lambda entry: entry.after.exists)
            self._db.insert_many(_insert_entry, map(_encode_entry, ordered))
            if any(entry.uncertain for entry in new_entries):
                self._db.execute(_update_change_uncertain, id=change_id)

    def set_author(self, change_id: int, template: NewChange) -> None:
        """Give a change that a scan recorded the session, kind, reason and turn of `template`."""
        values = {"session_id": template.session_id, "kind": template.kind, "turn_id": template.turn_id}
        self._db.execute(
            _update_author, id=change_id, reason=redact(template.reason), first_part_id=None, **values
        )

    def link_parts(self, change_ids: Collection[int]) -> None:
        """Record that one command made all of `change_ids`."""
        first_id = min(change_ids)
        self._db.execute_many(
            _update_first_part, ({"id": each, "first_part_id": first_id} for each in change_ids)
        )

    def get_first_part_id(self, change_id: int) -> int:
        """Return the id of the first change of the command that made `change_id`, which may be itself."""
        return self._db.fetch_value(_select_first_part, id=change_id) or change_id

    def set_uncertain(self, recorded: Sequence[Entry], *, is_uncertain: bool) -> None:
        """Set or clear the uncertain mark of the `recorded` entries, and update that of their changes."""
        if recorded:
            params = ({"change_id": e.change, "file_id": e.file, "uncertain": is_uncertain} for e in recorded)
            change_params = ({"id": change_id} for change_id in {entry.change for entry in recorded})
            with self._db.transaction():
                self._db.execute_many(_update_entry_uncertain, params)
                self._db.execute_many(_update_change_uncertain, change_params)

    def delete_change(self, change_id: int) -> None:
        """Delete a pending change that was aborted."""
        for statement in _delete_dependents:
            self._db.execute(statement, change_id=change_id)
        self._db.execute(_delete_change, id=change_id)

    def mark_reverted(self, change_id: int) -> None:
        """Mark the entries that `change_id` reverted as undone, unmark those they reverted, and so on."""
        pairs, undone = set(self._db.fetch_all(_select_reverted, change_id=change_id)), True
        target_ids: set[int] = set()
        while pairs:
            params = ({"change_id": pair[0], "file_id": pair[1], "undone": undone} for pair in pairs)
            self._db.execute_many(_update_entry_undone, params)
            target_ids.update(target_id for target_id, _ in pairs)
            pairs = {(target_id, pair[1]) for pair in pairs for target_id in self.get_reverted_ids(*pair)}
            undone = not undone
        if target_ids:
            self._db.execute_many(_update_change_undone, ({"id": target_id} for target_id in target_ids))

    def get_reverted_ids(self, change_id: int, file_id: int) -> frozenset[int]:
        """Return the ids of the changes whose entries for `file_id` were reverted by `change_id`."""
        return frozenset(self._db.fetch_column(_select_targets_of_file, change_id=change_id, file_id=file_id))

    def get_time(self, change_id: int) -> float:
        """Return the time of a change, which may be pending."""
        return float(self._db.fetch_value(_select_time, id=change_id))

    def get_last_change_id(self) -> int:
        """Return the highest id of a committed change, or 0."""
        return self._db.fetch_value(_select_max_change_id) or 0

    def get_commit_watermark(self) -> int:
        """Return the highest id up to which no change is pending."""
        with self._db.read_snapshot():
            pending_id = self._db.fetch_value(_select_min_pending_id)
            return pending_id - 1 if pending_id else self.get_last_change_id()

    def get_change(self, change_id: int) -> Change | None:
        """Return a change without its entries, or None if it is pending or unknown."""
        row = self._db.fetch_one(_select_change, id=change_id) if 0 < change_id < MAX_CHANGE_ID else None
        if row is None:
            return None
        _, timestamp, session, kind, reason, branches, turn_id, uncertain, undone = row
        target_ids = self._db.fetch_column(_select_targets, change_id=change_id)
        branches, flags = schema.decode_branches(branches), (bool(uncertain), bool(undone))
        return Change(change_id, timestamp, session, kind, reason, branches, turn_id, *flags, target_ids)

    def get_session_id(self, change_id: int) -> int:
        """Return the id of the session that made a change, which must exist and may be pending."""
        return int(self._db.fetch_value(_select_session_id, id=change_id))

    def iter_entries(self, change_id: int, first_page_size: int = PAGE_ROWS) -> Iterator[Entry]:
        """Yield the entries of a change in insertion order."""
        rows = self._db.iter_rows(_select_entry_page, 0, first_page_size, change_id=change_id)
        return map(decode_entry, rows)

    def get_head(self, path: str, until: int = MAX_CHANGE_ID) -> PathHead | None:
        """Return the state of `path` after change `until`, or None if it has no entry up to then."""
        key = os.fsencode(path)
        if not (rows := self._db.fetch_all(_select_head, path=key, until=until)):
            return None
        row = max(rows, key=lambda row: (row[1], row[3] == key))
        entry = decode_entry(row)
        return PathHead(entry.after if row[3] == key else ABSENT, entry)

    def resolve_file_id(self, head: PathHead) -> int:
        """Return the file id for the file that is now at the path of `head`, or 0 if it needs a new one.

        A file created where one was deleted continues its history, since many programs save that way.
        """
        entry = head.entry
        if head.state.exists or (not entry.source and self.get_latest_entry(entry.file) == entry):
            return entry.file
        return 0

    def get_state_before_next_change(self, path: str, since: int) -> PathHead | None:
        """Return the state of `path` before the first change, from `since` on, that modified it."""
        key = os.fsencode(path)
        by_path = self._db.fetch_one(_select_next_by_path, path=key, since=since)
        by_source = self._db.fetch_one(_select_next_by_source, path=key, since=since)
        row = by_source if by_source and (not by_path or by_source[1] <= by_path[1]) else by_path
        if row is None:
            return None
        entry = decode_entry(row)
        return PathHead(entry.before if entry.old_path == path else ABSENT, entry)

    def get_latest_entry(self, file_id: int, until: int = MAX_CHANGE_ID) -> Entry | None:
        """Return the latest entry of a file, up to change `until`."""
        row = self._db.fetch_one(_select_latest_of_file, file_id=file_id, until=until)
        return decode_entry(row) if row else None

    def has_replaced_version(self, file_id: int, digest: bytes) -> bool:
        """Return whether the file once had the content `digest`, and then lost it."""
        return bool(self._db.fetch_value(_select_replacement, file_id=file_id, before_digest=digest))

    def list_file_entries(self, file_id: int, since: int = 0) -> list[Entry]:
        """Return the entries of a file from change `since` on, across moves, oldest first."""
        return list(map(decode_entry, self._db.fetch_all(_select_file_entries, file_id=file_id, since=since)))

    def list_later_entries_by_others(self, entry: Entry) -> list[Entry]:
        """Return other sessions' later, active entries for the file, except reverts and restores."""
        params = {"file_id": entry.file, "change_id": entry.change, "since": entry.change + 1}
        return list(map(decode_entry, self._db.fetch_all(_select_later_by_others, **params)))
