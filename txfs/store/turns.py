"""Turns: a user's prompt, which groups the changes that a session made in response.

A subagent has no turns of its own. Its one row is a link, whose key names the turn that started it, and
whose time is when the subagent last started or stopped.
"""

import re
import time
from dataclasses import dataclass

from sqlalchemy import ClauseElement, delete, exists, select, union_all, update

from txfs.core.paths import escape_surrogates
from txfs.core.redaction import redact
from txfs.store.database import TableStore
from txfs.store.schema import changes, sessions, turns
from txfs.store.sessions import Session, build_subtree_query
from txfs.store.statements import (
    Insert,
    Statement,
    make_delete,
    make_select,
    make_update,
    match_params,
    param,
)

MAX_PROMPT_CHARS = 500
"""Enough to recognize a prompt. The rest is often pasted text, which history should not retain."""
_LINK_PREFIX = "parent turn "
_ID_PATTERN = re.compile(r"[\w-]+")


@dataclass(frozen=True, slots=True)
class Turn:
    """A row of `turns`."""

    id: int
    session_id: int
    key: str | None
    """The client's own id for the turn."""
    prompt: str
    """Empty if the hooks missed the prompt."""
    time: float
    ended: bool


_IN_SESSION = match_params(turns.c.session_id)
_IS_LINK = turns.c.key.startswith(_LINK_PREFIX)
_insert = Insert(turns, generate_id=True)
_select_by_id = make_select(turns.c.id)
_select_by_key = make_select(turns.c.session_id, turns.c.key)
_select_latest = Statement(lambda: select(turns).where(_IN_SESSION).order_by(turns.c.id.desc()).limit(2))
_select_current = Statement(lambda: select(turns).where(_IN_SESSION, ~turns.c.ended))
_select_parent_id = Statement(lambda: select(sessions.c.parent_id).where(match_params(sessions.c.id)))
_update_key = make_update(turns.c.id, columns=["key"])
_update_prompt = make_update(turns.c.id, columns=["prompt"])
_update_link_time = Statement(
    lambda: update(turns).where(_IN_SESSION, _IS_LINK, ~turns.c.ended).values(time=param("time"))
)
_delete = make_delete(turns.c.id)
_delete_links = Statement(lambda: delete(turns).where(_IN_SESSION, _IS_LINK))


@Statement
def _set_current() -> ClauseElement:
    is_other = turns.c.id != param("id")
    return update(turns).where(_IN_SESSION, turns.c.ended != is_other).values(ended=is_other)


@Statement
def _select_links() -> ClauseElement:
    in_subtree = turns.c.session_id.in_(build_subtree_query(param("session_id")))
    query = select(turns, sessions.c.key).where(in_subtree, _IS_LINK, sessions.c.id == turns.c.session_id)
    return query.order_by(turns.c.time.desc())


@Statement
def _select_later() -> ClauseElement:
    is_top_level = exists().where(sessions.c.id == turns.c.session_id, sessions.c.parent_id.is_(None))
    query = select(turns).where(turns.c.id > param("id"), is_top_level)
    return query.order_by(turns.c.id.desc()).limit(param("limit"))


@Statement
def _select_change_of_turn() -> ClauseElement:
    """`turn_id` has no index. The query by time finds subagents' changes and adopted ones."""
    c = changes.c
    query = select(c.id).where(match_params(c.turn_id), c.kind != param("excluded_kind"))
    return union_all(query.where(match_params(c.session_id)), query.where(c.time >= param("since"))).limit(1)


@Statement
def _adopt_change() -> ClauseElement:
    c = changes.c
    has_client = exists().where(sessions.c.id == c.session_id, sessions.c.client.startswith(param("client")))
    conditions = match_params(c.id), has_client, c.turn_id.is_(None), c.time >= param("since")
    return update(changes).where(*conditions).values(turn_id=param("turn_id"))


def _parse_link(row: Turn) -> int | None:
    """Return the id of the turn that a subagent's row links to, or None if `row` is itself a turn."""
    match = re.fullmatch(f"{_LINK_PREFIX}([0-9]{{1,18}})", row.key or "")
    return int(match[1]) if match else None


class TurnStore(TableStore):
    """Reads and writes turns. A session has at most one open turn."""

    def get(self, turn_id: int) -> Turn | None:
        """Return the turn with `turn_id`, or None."""
        return self._fetch(_select_by_id, id=turn_id)

    def list_later(self, turn_id: int, limit: int) -> list[Turn]:
        """Return the newest `limit` of all sessions' turns that began after `turn_id`, newest first."""
        return [Turn(*row) for row in self._db.fetch_all(_select_later, id=turn_id, limit=limit)]

    def has_open(self, session_id: int) -> bool:
        """Return whether the session is in a turn or, for a subagent, has not stopped."""
        return self._fetch(_select_current, session_id=session_id) is not None

    def has_changes(self, turn: Turn, excluded_kind: str = "") -> bool:
        """Return whether a change belongs to `turn`, even one that was undone."""
        params = {"turn_id": turn.id, "session_id": turn.session_id, "since": turn.time}
        return bool(self._db.fetch_one(_select_change_of_turn, excluded_kind=excluded_kind, **params))

    def get_current_id(self, session_id: int) -> int | None:
        """Return the id of the turn that a new change of the session belongs to, if hooks reported one."""
        if parent_id := self._get_parent_id(session_id):
            return self._find_linked_id(session_id) or self._link(session_id, parent_id, None)
        turn_id: int | None = self._db.fetch_value(_select_current, session_id=session_id)
        return turn_id

    def begin(self, session_id: int, key: str | None, prompt: str, start_time: float | None = None) -> int:
        """Open the turn of a prompt and return its id. A repeated `key` reopens the same turn."""
        with self._db.transaction():
            if self._get_parent_id(session_id):
                # A subagent that had stopped now works for the turn that restarted it.
                if not self._fetch(_select_current, session_id=session_id):
                    self._db.execute(_delete_links, session_id=session_id)
                return self.resume(session_id, key)
            if not (turn_id := self._find_id(session_id, key)):
                self._discard_empty(session_id)
                turn_id = self._add(session_id, key, prompt, start_time)
            self._db.execute(_set_current, session_id=session_id, id=turn_id)
        return turn_id

    def resume(self, session_id: int, key: str | None) -> int:
        """Open the turn of a tool call: an agent may continue after a stop, and hooks may miss a prompt."""
        with self._db.transaction():
            if parent_id := self._get_parent_id(session_id):
                turn_id = self._find_linked_id(session_id) or self._link(session_id, parent_id, key)
                turn_id = turn_id or self._add_link(session_id, self.resume(parent_id, key))
                row_id = self._db.fetch_value(_select_latest, session_id=session_id)
            else:
                turn_id = self._find_id(session_id, key) if key else self._find_last_active_id(session_id)
                row_id = turn_id = turn_id or self._add(session_id, key, "")
            self._db.execute(_set_current, session_id=session_id, id=row_id)
        return turn_id

    def resume_after_task(self, session_id: int, key: str | None, report: str) -> int:
        """Open the turn that started the background task of `report`. `key` identifies that turn from now."""
        with self._db.transaction():
            is_new = not (self._get_parent_id(session_id) or self._find_id(session_id, key))
            if is_new and (turn_id := self._find_task_turn_id(session_id, report)):
                self._db.execute(_update_key, id=turn_id, key=key)
                self._db.execute(_set_current, session_id=session_id, id=turn_id)
            return self.resume(session_id, key)

    def end(self, session_id: int, end_time: float | None = None) -> None:
        """End the session's open turn. A subagent ends only its own part in a turn."""
        with self._db.transaction():
            self._db.execute(_update_link_time, session_id=session_id, time=end_time or time.time())
            self._db.execute(_set_current, session_id=session_id, id=0)

    def adopt_change(self, session: Session, change_id: int) -> None:
        """Add a change to the session's open turn, if the same client made it during the turn, in no turn."""
        with self._db.transaction():
            if row := self._fetch(_select_current, session_id=session.id):
                params = {"turn_id": _parse_link(row) or row.id, "since": row.time, "client": session.client}
                self._db.execute(_adopt_change, id=change_id, **params)

    def _fetch(self, statement: Statement, **params: object) -> Turn | None:
        row = self._db.fetch_one(statement, **params)
        return Turn(*row) if row else None

    def _get_parent_id(self, session_id: int) -> int | None:
        parent_id: int | None = self._db.fetch_value(_select_parent_id, id=session_id)
        return parent_id

    def _find_id(self, session_id: int, key: str | None) -> int | None:
        return self._db.fetch_value(_select_by_key, session_id=session_id, key=key) if key else None

    def _find_last_active_id(self, session_id: int) -> int | None:
        turn_id: int | None = self._db.fetch_value(_select_current, session_id=session_id)
        return turn_id or self._db.fetch_value(_select_latest, session_id=session_id)

    def _find_linked_id(self, session_id: int) -> int | None:
        row = self._fetch(_select_latest, session_id=session_id)
        turn_id = _parse_link(row) if row else None
        return turn_id if turn_id and self.get(turn_id) else None

    def _link(self, session_id: int, parent_id: int, key: str | None) -> int | None:
        """Link a subagent to its parent's turn, if there is one. Some clients give it that turn's `key`."""
        if self._get_parent_id(parent_id):
            turn_id = self.get_current_id(parent_id)
        else:
            turn_id = self._find_id(parent_id, key) or self._find_last_active_id(parent_id)
        return turn_id and self._add_link(session_id, turn_id)

    def _add_link(self, session_id: int, turn_id: int) -> int:
        with self._db.transaction():
            self._db.execute(_delete_links, session_id=session_id)
            self._add(session_id, f"{_LINK_PREFIX}{turn_id}", "")
        return turn_id

    def _list_links(self, session_id: int) -> list[tuple[Turn, str]]:
        """Return each descendant's link, with the key of that session, latest first."""
        rows = self._db.fetch_all(_select_links, session_id=session_id)
        return [(Turn(*row[:-1]), row[-1] or "") for row in rows]

    def _find_task_turn_id(self, session_id: int, report: str) -> int | None:
        """Prefer the subagent whose id is in `report`, then the last one that stopped since the prompt."""
        latest = self._fetch(_select_latest, session_id=session_id)
        links, words = self._list_links(session_id), set(_ID_PATTERN.findall(report))
        named = [link for link, key in links if words.intersection(_ID_PATTERN.findall(key)[-1:])]
        stopped = [link for link, _ in links if link.ended and latest and link.time >= latest.time]
        linked_ids = (self._find_linked_id(link.session_id) for link in (*named, *stopped))
        return next(filter(None, linked_ids), None) or self._find_last_active_id(session_id)

    def _discard_empty(self, session_id: int) -> None:
        """Erase the prompt of the latest turn if it changed nothing, and its row one prompt later.

        Until then, an undo that the next prompt requests can detect that the turn was empty.
        """
        in_use = {_parse_link(link) for link, _ in self._list_links(session_id) if not link.ended}
        for index, row in enumerate(self._db.fetch_all(_select_latest, session_id=session_id)):
            if row[0] not in in_use and not self.has_changes(Turn(*row)):
                self._db.execute(_delete if index else _update_prompt, id=row[0], prompt="")

    def _add(self, session_id: int, key: str | None, prompt: str, start_time: float | None = None) -> int:
        prompt = escape_surrogates(redact(prompt)[:MAX_PROMPT_CHARS])
        return self._db.insert(_insert, session_id, key, prompt, start_time or time.time(), False)
