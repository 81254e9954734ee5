"""Transactions whose writes are staged over several calls. Their content is stored as ordinary blobs."""

import os
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import select

from txfs.core.model import State
from txfs.core.redaction import redact
from txfs.store import statements as sql
from txfs.store.database import TableStore
from txfs.store.schema import (
    Row,
    decode_state,
    encode_state,
    sessions,
    staged_paths,
    staged_requests,
    staged_transactions,
)
from txfs.store.statements import Insert, Statement, match_params, param

IDLE_TIMEOUT_SECONDS = 3600
"""A transaction expires after this long without a call."""


@dataclass(slots=True)
class StagedTransaction:
    """An open transaction."""

    id: str
    session: str
    user: str
    reason: str
    expires: float


class StagedPath(NamedTuple):
    """A path that a transaction has read or written."""

    path: str
    before: State
    """The state in which the transaction first read it."""
    written: bool = False
    origin: str | None = None
    after: State | None = None
    """None if the file at `origin` is to be here unmodified."""
    supplied: bool = False


def _build_select_open() -> sql.AnySelect:
    c = staged_transactions.c
    query = select(c.id, sessions.c.name, c.user, c.reason, c.expires).where(sessions.c.id == c.session_id)
    return query.where(c.expires > param("now")).order_by(c.expires)


def _build_select_paths(condition: sql.Condition) -> sql.AnySelect:
    return select(staged_paths).where(match_params(staged_paths.c.transaction_id), condition)


_insert_transaction = Insert(staged_transactions)
_insert_path = Insert(staged_paths, on_conflict=sql.replace_row)
_insert_request = Insert(staged_requests)
_select_open = Statement(_build_select_open)
_select_open_by_id = Statement(lambda: _build_select_open().where(match_params(staged_transactions.c.id)))
_select_expired_ids = Statement(
    lambda: select(staged_transactions.c.id).where(staged_transactions.c.expires <= param("now"))
)
_select_paths = sql.make_select(staged_paths.c.transaction_id)
_select_path = Statement(lambda: _build_select_paths(sql.make_path_conditions(staged_paths.c.path)[0]))
_select_paths_below = Statement(lambda: _build_select_paths(sql.make_path_conditions(staged_paths.c.path)[1]))
_select_request = sql.make_select(*staged_requests.primary_key)
_update_expiry = sql.make_update(staged_transactions.c.id, columns=["expires"])
_delete_transaction = sql.make_delete(staged_transactions.c.id)
_delete_dependents = [sql.make_delete(table.c.transaction_id) for table in (staged_paths, staged_requests)]


def _encode_path(transaction_id: str, item: StagedPath) -> Row:
    path, origin = os.fsencode(item.path), item.origin and os.fsencode(item.origin)
    before = encode_state(item.before)
    after = encode_state(item.after) if item.after else (None,) * len(before)
    return transaction_id, path, item.written, origin, *before, *after, item.supplied


def _decode_path(row: Row) -> StagedPath:
    _, path, written, origin = row[:4]
    before, after = decode_state(row[4:9]), None if row[9] is None else decode_state(row[9:14])
    origin = origin and os.fsdecode(origin)
    return StagedPath(os.fsdecode(path), before, bool(written), origin, after, bool(row[14]))


class StagingStore(TableStore):
    """Reads and writes staged transactions."""

    def begin(self, session_id: int, user: str, reason: str) -> str:
        """Open a transaction and return its id."""
        transaction_id = "tx-" + secrets.token_hex(12)
        with self._db.transaction():
            self.end_expired()
            expires = time.time() + IDLE_TIMEOUT_SECONDS
            self._db.insert(_insert_transaction, transaction_id, session_id, user, redact(reason), expires)
        return transaction_id

    def get(self, transaction_id: str) -> StagedTransaction | None:
        """Return the transaction, or None if it has ended or expired."""
        row = self._db.fetch_one(_select_open_by_id, id=transaction_id, now=time.time())
        return StagedTransaction(*row) if row else None

    def list_open(self) -> list[StagedTransaction]:
        """Return the open transactions, in order of expiry."""
        return [StagedTransaction(*row) for row in self._db.fetch_all(_select_open, now=time.time())]

    def list_staged_paths(self, transaction_id: str, *, at: str = "", below: str = "") -> list[StagedPath]:
        """Return the transaction's path `at`, or its paths `below` a directory, or else all of them."""
        statement = _select_path if at else _select_paths_below if below else _select_paths
        params = sql.make_subtree_params(at or below)
        return list(map(_decode_path, self._db.fetch_all(statement, transaction_id=transaction_id, **params)))

    def stage_paths(self, transaction_id: str, items: Iterable[StagedPath]) -> None:
        """Add or replace staged paths, and restart the transaction's idle timeout."""
        with self._db.transaction():
            self._db.insert_many(_insert_path, (_encode_path(transaction_id, item) for item in items))
            self._db.execute(_update_expiry, id=transaction_id, expires=time.time() + IDLE_TIMEOUT_SECONDS)

    def get_request_fingerprint(self, transaction_id: str, request_id: str) -> bytes | None:
        """Return the fingerprint of a request that is already staged, or None."""
        row = self._db.fetch_one(_select_request, transaction_id=transaction_id, request_id=request_id)
        return row[2] if row else None

    def add_request(self, transaction_id: str, request_id: str, fingerprint: bytes) -> None:
        """Record that a request is staged."""
        self._db.insert(_insert_request, transaction_id, request_id, fingerprint)

    def end(self, transaction_id: str) -> None:
        """Delete a transaction, with its paths and requests."""
        with self._db.transaction():
            for statement in _delete_dependents:
                self._db.execute(statement, transaction_id=transaction_id)
            self._db.execute(_delete_transaction, id=transaction_id)

    def end_expired(self) -> None:
        """Delete the expired transactions."""
        for transaction_id in self._db.fetch_column(_select_expired_ids, now=time.time()):
            self.end(transaction_id)
