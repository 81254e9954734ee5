"""The version of each file that each session has read, for detecting stale writes."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass

from txfs.store.database import Database
from txfs.store.deferred import DeferredWrites
from txfs.store.schema import read_set
from txfs.store.sessions import Session
from txfs.store.statements import Insert, make_delete, make_select, replace_row

CharacterRange = tuple[int, int]

_insert = Insert(read_set, on_conflict=replace_row)
_select = make_select(*read_set.primary_key)
_delete = make_delete(*read_set.primary_key)


@dataclass(frozen=True, slots=True)
class ReadSetEntry:
    """What one session has read of one file."""

    digest: bytes
    """The version that the session expects the file to have."""
    is_complete: bool = True
    """The session has read all of that version."""
    is_truncated: bool = False
    """A read returned less than the session requested."""
    partial_digest: bytes | None = None
    """The version that the session has partly read."""
    read_ranges: tuple[CharacterRange, ...] = ()
    """The ranges of `partial_digest` that the session has read."""


@dataclass(frozen=True, slots=True)
class _ReadSetUpdate:
    db: Database
    session: Session
    path: str
    entry: ReadSetEntry | None

    def __call__(self) -> None:
        session_id, path, entry = self.session.id, os.fsencode(self.path), self.entry
        if entry is None:
            self.db.execute(_delete, session_id=session_id, path=path)
            return
        ranges = json.dumps(entry.read_ranges) if entry.read_ranges else None
        values = entry.digest, entry.is_complete, entry.is_truncated, entry.partial_digest, ranges
        self.db.insert(_insert, session_id, path, *values)


class ReadSetStore:
    """Reads and writes read-set entries. Storing None deletes an entry."""

    def __init__(self, db: Database, deferred: DeferredWrites) -> None:
        self._db = db
        self._deferred = deferred

    def get(self, session: Session, path: str) -> ReadSetEntry | None:
        """Return the session's entry for `path`, including one whose write is still deferred."""
        if isinstance(pending := self._deferred.get((session.label, path)), _ReadSetUpdate):
            return pending.entry
        row = self._db.fetch_one(_select, session_id=session.id, path=os.fsencode(path))
        if row is None:
            return None
        digest, is_complete, is_truncated, partial_digest, ranges = row[2:]
        ranges = tuple(map(tuple, json.loads(ranges))) if ranges else ()
        return ReadSetEntry(digest, bool(is_complete), bool(is_truncated), partial_digest, ranges)

    def put_all(self, session: Session, updates: Mapping[str, ReadSetEntry | None]) -> None:
        """Store the entries, which are keyed by path, in one transaction."""
        if updates:
            with self._db.transaction():
                for path, entry in updates.items():
                    self._deferred.discard((session.label, path))
                    _ReadSetUpdate(self._db, session, path, entry)()

    def put_deferred(self, session: Session, path: str, entry: ReadSetEntry | None) -> None:
        """Store one entry, without ever waiting for the store or failing."""
        self._deferred.submit((session.label, path), _ReadSetUpdate(self._db, session, path, entry))
