"""Record the result of each write that carries a `request_id`, so that a retry gets the same reply."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from sqlalchemy import ClauseElement, select

from txfs.core.backup import BackupEntry, Tier, UnrestoredPath
from txfs.store.change_log import is_committed
from txfs.store.database import TableStore
from txfs.store.schema import requests
from txfs.store.statements import Insert, Statement, match_params, replace_row


class RequestKey(NamedTuple):
    """A caller's `request_id`, with the fingerprint of its arguments."""

    request_id: str
    fingerprint: bytes


class RecordedReply(NamedTuple):
    """The parts of a reply that its change's entries do not hold."""

    notes: Sequence[str]
    backups: Sequence[BackupEntry] = ()
    unrestored: Sequence[UnrestoredPath] = ()


class RecordedRequest(NamedTuple):
    """The result of a completed request."""

    session_id: int
    time: float
    fingerprint: bytes
    change_id: int | None
    reply: RecordedReply


_insert = Insert(requests, on_conflict=replace_row)


@Statement
def _select_by_id() -> ClauseElement:
    is_completed = requests.c.change_id.is_(None) | is_committed(requests.c.change_id)
    return select(requests).where(match_params(requests.c.request_id), is_completed)


def _decode_reply(text: str) -> RecordedReply:
    if isinstance(fields := json.loads(text), list):  # Earlier releases stored only the notes.
        return RecordedReply(fields)
    return RecordedReply(
        fields["notes"],
        [BackupEntry(**each | {"tier": Tier(each["tier"])}) for each in fields["backups"]],
        [UnrestoredPath(**each) for each in fields["unrestored"]],
    )


class RequestStore(TableStore):
    """Reads and writes the results of requests."""

    def add(self, request: RequestKey, session_id: int, change_id: int | None, reply: RecordedReply) -> None:
        """Record the result of `request`. `change_id` is None if it changed nothing."""
        request_id, fingerprint = request
        self._db.insert(
            _insert,
            request_id,
            session_id,
            time.time(),
            fingerprint,
            change_id,
            json.dumps(reply._asdict(), default=asdict),
        )

    def find(self, request_id: str) -> list[RecordedRequest]:
        """Return every session's completed request with this id."""
        rows = self._db.fetch_all(_select_by_id, request_id=request_id)
        return [RecordedRequest._make((*row[1:5], _decode_reply(row[5]))) for row in rows]
