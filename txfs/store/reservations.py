"""Expiring reservations of files and directories."""

import os
import time
from dataclasses import dataclass

from sqlalchemy import ClauseElement, delete, select

from txfs.store.database import Database
from txfs.store.schema import reservations, sessions
from txfs.store.sessions import Session, SessionStore
from txfs.store.statements import Insert, Statement, make_delete, param, replace_row


@dataclass(frozen=True, slots=True)
class Reservation:
    """A session's exclusive right to write at and below `path` until the time `expires`."""

    path: str
    session: str
    reason: str
    expires: float
    session_id: int = 0
    is_personal: bool = False
    """The store's owner made it. It admits the owner's commands, and no tool call of any session."""
    conversation_id: int | None = None
    """The session of the conversation that made it under another session name."""


_insert = Insert(reservations, on_conflict=replace_row)
_delete = make_delete(reservations.c.path, reservations.c.expires)
_delete_of_session = make_delete(reservations.c.session_id)
_delete_expired = Statement(lambda: delete(reservations).where(reservations.c.expires <= param("now")))


@Statement
def _select_active() -> ClauseElement:
    c = reservations.c
    query = select(reservations, sessions).where(sessions.c.id == c.session_id)
    return query.where(c.expires > param("now")).order_by(c.path)


class ReservationStore:
    """Reads and writes reservations."""

    def __init__(self, db: Database, session_store: SessionStore) -> None:
        self._db = db
        self._sessions = session_store

    def list_active(self) -> list[Reservation]:
        """Return the unexpired reservations in path order, except those that ended with their process."""
        rows = self._db.fetch_all(_select_active, now=time.time())
        holders = {row[1]: Session(*row[len(reservations.c) :]) for row in rows}
        names = {each.id: each.name for each in holders.values() if not self._sessions.has_ended(each)}
        return [
            Reservation(os.fsdecode(path), names[holder], reason, expires, holder, bool(personal), caller)
            for path, holder, reason, expires, personal, caller, *_ in rows
            if holder in names
        ]

    def put(self, added: list[Reservation]) -> None:
        """Add or renew reservations, whose reasons are redacted, and delete the expired ones."""
        with self._db.transaction():
            self._db.execute(_delete_expired, now=time.time())
            rows = (
                (os.fsencode(r.path), r.session_id, r.reason, r.expires, r.is_personal, r.conversation_id)
                for r in added
            )
            self._db.insert_many(_insert, rows)

    def release_all(self, session_id: int) -> None:
        """Delete every reservation of a session."""
        self._db.execute(_delete_of_session, session_id=session_id)

    def release(self, released: list[Reservation]) -> None:
        """Delete exactly these reservations. One that has since been renewed or replaced is kept."""
        params = ({"path": os.fsencode(item.path), "expires": item.expires} for item in released)
        self._db.execute_many(_delete, params)
