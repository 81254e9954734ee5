"""Sessions: labels for attribution and cooperation, never credentials."""

import itertools
import os
import re
import secrets
import time
from dataclasses import astuple, dataclass, replace
from functools import partial

from sqlalchemy import Boolean, ClauseElement, ColumnElement, LargeBinary, delete, func, null, select, update

from txfs.core.errors import TxfsError
from txfs.core.model import Identity
from txfs.fs.locks import LivenessLock, LivenessLockPool
from txfs.store.database import Database
from txfs.store.deferred import DeferredWrites
from txfs.store.schema import announced_calls, sessions
from txfs.store.statements import (
    AnySelect,
    Insert,
    Statement,
    make_select,
    make_update,
    match_params,
    param,
    replace_row,
)

OUTSIDE_SESSION_NAME = "outside"
"""The author of the changes that txfs observed and no session made."""
_MAX_NAME_LENGTH = 100
_MAX_CACHED_SESSIONS = 1000
_LAST_SEEN_INTERVAL_SECONDS = 30
_ANNOUNCEMENT_TTL_SECONDS = 24 * 3600
"""A call may wait this long for the user's approval."""
_AFFINITY_SECONDS = 60


@dataclass(slots=True)
class Session:
    """A row of `sessions`."""

    id: int
    name: str
    key: str | None
    user: str
    client: str
    last_seen: float
    lock_number: int | None
    parent_id: int | None = None
    """For a subagent, the session that started it."""
    root: bytes | None = None
    """The directory in which it was last prompted."""
    ended: bool = False
    """Its latest hook event was the end of the conversation."""

    @property
    def label(self) -> str:
        """An identifier that is valid before the row is stored, while `id` is 0 and `name` may change."""
        return self.key or self.name

    @property
    def is_process(self) -> bool:
        """Whether only its process identifies the session, so that a restart creates a new one."""
        return (self.key or "").startswith("process:")


_insert = Insert(sessions, generate_id=True)
_insert_call = Insert(announced_calls, on_conflict=replace_row)
_select_by_id = make_select(sessions.c.id)
_select_by_name = make_select(sessions.c.name)
_select_by_key = make_select(sessions.c.key)
_select_max_id = Statement(lambda: select(func.max(sessions.c.id)))
_select_active = Statement(
    lambda: (
        select(sessions).where(sessions.c.last_seen >= param("since")).order_by(sessions.c.last_seen.desc())
    )
)
_update_last_seen = make_update(sessions.c.id, columns=["last_seen"])
_update_parent = make_update(sessions.c.id, columns=["parent_id"])
_count_children = Statement(lambda: select(func.count()).where(match_params(sessions.c.parent_id)))
_select_subtree = Statement(
    lambda: (
        select(sessions).where(sessions.c.id.in_(build_subtree_query(param("id")))).order_by(sessions.c.id)
    )
)
_clear_lock_number = Statement(
    lambda: update(sessions).where(sessions.c.lock_number == param("number")).values(lock_number=null())
)


def build_subtree_query(session_id: ColumnElement[int]) -> AnySelect:
    """Select the ids of a session and of its subagents at any depth."""
    root, child = sessions.alias().c, sessions.alias().c
    subtree = select(root.id).where(root.id == session_id).cte(recursive=True, nesting=True)
    return select(subtree.union(select(child.id).where(child.parent_id == subtree.c.id)))


@Statement
def _update_state() -> ClauseElement:
    c = sessions.c
    root, ended = func.coalesce(param("root", type_=LargeBinary), c.root), param("ended", type_=Boolean)
    is_new = c.root.is_distinct_from(root) | (c.ended != ended)
    return update(sessions).where(match_params(c.id), is_new).values(root=root, ended=ended)


@Statement
def _select_announcers() -> ClauseElement:
    query = select(announced_calls.c.time, sessions).where(sessions.c.id == announced_calls.c.session_id)
    return query.where(match_params(announced_calls.c.key, sessions.c.user))


@Statement
def _delete_calls() -> ClauseElement:
    c = announced_calls.c
    return delete(announced_calls).where(match_params(c.session_id) | (c.time < param("before")))


class SessionStore:
    """Resolves identities to sessions, and creates sessions on first use."""

    def __init__(self, db: Database, deferred: DeferredWrites) -> None:
        self._db = db
        self._deferred = deferred
        self._process_key = f"process:{secrets.token_hex(8)}"
        self._liveness_locks = LivenessLockPool(os.path.join(db.directory, "locks", "process-"))
        self._process_lock: LivenessLock | None = None
        self._cache: dict[Identity, Session] = {}
        self._last_announcer_id = 0

    def close(self) -> None:
        """Release this process's liveness lock."""
        if self._process_lock:
            self._process_lock.release()

    def get(self, session_id: int) -> Session:
        """Return the session with `session_id`, which must exist."""
        return Session(*self._db.fetch_all(_select_by_id, id=session_id)[0])

    def find_by_name(self, name: str, user: str = "") -> Session | None:
        """Return the session that `user` calls `name`, or else the one whose full name is `name`."""
        return self._find(_qualify_name(name, user)) or self._find(name)

    def list_ancestors(self, session: Session) -> list[Session]:
        """Return the session's parent, that one's parent, and so on."""
        ancestors = []
        while session.parent_id:
            session = self.get(session.parent_id)
            ancestors.append(session)
        return ancestors

    def list_descendants(self, session: Session) -> list[Session]:
        """Return the session's subagents at any depth, oldest first."""
        rows = self._db.fetch_all(_select_subtree, id=session.id)
        return [Session(*row) for row in rows if row[0] != session.id]

    def get_top_level(self, session: Session) -> Session:
        """Return the session itself or, for a subagent, the ancestor that the user prompts."""
        return [session, *self.list_ancestors(session)][-1]

    def list_active_since(self, timestamp: float) -> list[Session]:
        """Return the sessions that have made a call since `timestamp`, most recent first."""
        return [Session(*row) for row in self._db.fetch_all(_select_active, since=timestamp)]

    def has_ended(self, session: Session) -> bool:
        """Return whether `session` is identified by a process that has exited."""
        number = session.lock_number
        return session.is_process and (number is None or not self._liveness_locks.is_locked(number))

    def set_state(self, session: Session, root: str | None, *, ended: bool) -> None:
        """Store whether the conversation has ended and, unless `root` is None, where it works."""
        self._db.execute(_update_state, id=session.id, root=root and os.fsencode(root), ended=ended)

    def get_outside_session(self) -> Session:
        """Return the session called `OUTSIDE_SESSION_NAME`, and store it if it is new."""
        session = self._find_or_build_session(Identity(name=OUTSIDE_SESSION_NAME, client=""))
        if not session.id:
            self._insert(session)
        return session

    def get_or_create(self, identity: Identity) -> Session:
        """Return the caller's session, without waiting for the store. A new one is a deferred write."""
        session, now = self._find_announcer(identity) or self._cache.get(identity), time.time()
        if session is None:
            _check_name(_get_explicit_name(identity))
            parent = self._get_or_create_parent(identity)
            session = self._find_or_build_session(identity, parent)
            _check_owner(session, identity)
            if len(self._cache) >= _MAX_CACHED_SESSIONS:
                self._cache.clear()
            if self._cache.setdefault(identity, session) is not session:
                return self._cache[identity]
            if not session.id or (parent and not session.parent_id):
                self._deferred.submit(object(), partial(self._insert, session, parent))
        if now - session.last_seen > _LAST_SEEN_INTERVAL_SECONDS:
            session.last_seen = now
            self._deferred.submit(session.label, partial(self._store_last_seen, session))
        return session

    def _get_or_create_parent(self, identity: Identity) -> Session | None:
        conversation, parent = identity.conversation, identity.parent_conversation
        if identity.name or not (conversation and parent) or conversation == parent:
            return None
        return self.get_or_create(replace(identity, call=None, conversation=parent, parent_conversation=None))

    def _store_last_seen(self, session: Session) -> None:
        self._db.execute(_update_last_seen, id=session.id, last_seen=session.last_seen)

    def announce_call(self, session: Session, call_key: str) -> None:
        """Record that the upcoming tool call with `call_key` belongs to `session`."""
        self._db.insert(_insert_call, call_key, session.id, time.time())

    def clear_announced_calls(self, session: Session) -> None:
        """Delete the announced calls of `session`, and the expired ones of all sessions."""
        self._db.execute(_delete_calls, session_id=session.id, before=time.time() - _ANNOUNCEMENT_TTL_SECONDS)

    def _find_announcer(self, identity: Identity) -> Session | None:
        """Several conversations may announce the same key. Prefer the one that this process served last."""
        if identity.name or not identity.call:
            return None
        rows = self._db.fetch_all(_select_announcers, key=identity.call, user=identity.user)
        if not rows:
            return None
        latest = max(rows, key=lambda row: row[0] + _AFFINITY_SECONDS * (row[1] == self._last_announcer_id))
        session = Session(*latest[1:])
        self._last_announcer_id = session.id
        return session

    def _find_or_build_session(self, identity: Identity, parent: Session | None = None) -> Session:
        """Return the stored session, or a new one with id 0."""
        user, name, key = identity.user, "", None
        if explicit_name := _get_explicit_name(identity):
            name = _qualify_name(explicit_name, user)
        elif identity.conversation:
            key = f"conversation:{user}:{identity.conversation}"
        else:
            key = self._process_key
        if stored := self._find(name, key):
            return stored
        client = re.sub(r"[^a-z0-9]+", "-", identity.client.lower()).removesuffix("-mcp-client")
        client = client[:24].strip("-") or "agent"
        name = name or self._generate_name(client, user, parent)
        return Session(0, name, key, user, client, time.time(), None, (parent and parent.id) or None)

    def _find(self, name: str, key: str | None = None) -> Session | None:
        row = self._db.fetch_one(_select_by_key if key else _select_by_name, key=key, name=name)
        return Session(*row) if row else None

    def _insert(self, session: Session, parent: Session | None = None) -> None:
        """Store a new session and set its id. Another process may have stored it, or taken its name."""
        with self._db.transaction():
            if stored := self._find(session.name, session.key):
                session.id, session.name, session.parent_id = stored.id, stored.name, stored.parent_id
                if parent and not stored.parent_id:
                    self._set_parent(session, self.get(parent.id))
                return
            session.parent_id = parent.id if parent else None
            if session.key:
                session.name = self._generate_name(session.client, session.user, parent)
            if session.is_process:
                self._process_lock = self._process_lock or self._liveness_locks.acquire()
                session.lock_number = self._process_lock.number
                self._db.execute(_clear_lock_number, number=session.lock_number)
            session.id = self._db.insert(_insert, *astuple(session)[1:])

    def _set_parent(self, session: Session, parent: Session) -> None:
        """Link a session that was first seen without its parent, unless the link would form a cycle."""
        if self.get_top_level(parent).id != session.id:
            session.parent_id = parent.id
            self._db.execute(_update_parent, id=session.id, parent_id=parent.id)

    def _generate_name(self, client: str, user: str, parent: Session | None) -> str:
        if parent:
            prefix, count = f"{parent.name}.sub", self._db.fetch_value(_count_children, parent_id=parent.id)
        else:
            prefix, count = _qualify_name(f"{client}-", user), self._db.fetch_value(_select_max_id) or 0
        names = (f"{prefix}{number}" for number in itertools.count(count + 1))
        return next(name for name in names if not self._find(name))


def _get_explicit_name(identity: Identity) -> str | None:
    return identity.name or (None if identity.conversation else identity.default_name)


def _qualify_name(name: str, user: str) -> str:
    return f"{user}/{name.removeprefix(user + '/')}" if user else name


def _check_owner(session: Session, identity: Identity) -> None:
    prefix, separator, _ = session.name.partition("/")
    if session.user != identity.user or (separator and prefix in identity.other_users):
        hint = "Use a name of your own. To read or undo that session's changes, pass `of_session`."
        raise TxfsError("denied", "The session name belongs to another user", session.name, hint)


def _check_name(name: str | None) -> None:
    if name and (name == OUTSIDE_SESSION_NAME or len(name) > _MAX_NAME_LENGTH or not name.isprintable()):
        hint = f"Use up to {_MAX_NAME_LENGTH} printable characters, other than '{OUTSIDE_SESSION_NAME}'."
        raise TxfsError("invalid", "Invalid session name", ascii(name[:_MAX_NAME_LENGTH]), hint)
