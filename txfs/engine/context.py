"""The context of one call, and the parameters of a write request."""

import math
import os
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property

from txfs.core.errors import TxfsError
from txfs.core.model import Identity, compute_digest
from txfs.core.options import Options
from txfs.fs.sandbox.access import Sandbox
from txfs.store.backup_content import BackupContent
from txfs.store.requests import RequestKey
from txfs.store.sessions import Session
from txfs.store.store import Store

_MAX_REASON_CHARS = 2000
_MAX_REQUEST_ID_CHARS = 200
_FINGERPRINT_TAGS = {"Replace": "Edit", "UndoSelection": "Selection"}


@dataclass
class RequestContext:
    """The store, sandbox and caller identity of one call."""

    store: Store
    sandbox: Sandbox
    identity: Identity
    is_write: bool = False
    """Whether the call may wait for the store's writer lock."""
    scan_deadline: float = math.inf
    """The `time.time()` after which a scan postpones the files that it has never saved."""

    @property
    def options(self) -> Options:
        return self.sandbox.options

    @cached_property
    def session(self) -> Session:
        session = self.store.sessions.get_or_create(self.identity)
        if self.is_write:
            self.store.deferred.flush()  # Assigns the id of a new session.
        return session

    @property
    def key_path(self) -> str:
        return os.path.abspath(os.path.expanduser(self.options.key_file))

    def open_backup_content(self) -> BackupContent:
        """Return access to backup content under the configured key, or raise `BackupKeyError`."""
        return self.store.open_backup_content(self.key_path)


@dataclass(frozen=True, kw_only=True)
class WriteRequest:
    """The parameters of a write, apart from its operations."""

    kind: str
    reason: str = ""
    dry_run: bool = False
    with_diff: bool = False
    transaction: str | None = None
    """The transaction in which to stage the write instead of committing it."""
    committed_transaction: str | None = None
    """The transaction that this write commits."""
    request_id: str | None = None
    fingerprint: bytes = b""
    """A hash of the arguments, which distinguishes a retry from a reused `request_id`."""
    as_previewed: str | None = None
    """The `preview` of a dry run. The write is refused if its plan differs."""

    @property
    def key(self) -> RequestKey | None:
        """The idempotency key, if the request has a `request_id`."""
        return RequestKey(self.request_id, self.fingerprint) if self.request_id else None

    def __post_init__(self) -> None:
        check_reason(self.reason)
        _check_length("request_id", self.request_id or "", _MAX_REQUEST_ID_CHARS)


def check_reason(reason: str) -> None:
    """Raise `too_large` if `reason` exceeds its length limit."""
    _check_length("reason", reason, _MAX_REASON_CHARS)


def _check_length(name: str, value: str, max_chars: int) -> None:
    if len(value) > max_chars:
        raise TxfsError("too_large", f"`{name}` is too long", hint=f"Use at most {max_chars} characters.")


def compute_fingerprint(kind: str, arguments: object) -> bytes:
    """Hash a request's arguments. The store keeps the result, so the serialisation must not change."""
    return compute_digest(_serialize_value((kind, arguments)).encode())


def _serialize_value(value: object) -> str:
    """Return `ascii(value)`, with each dataclass under its stored tag instead of its class name."""
    if is_dataclass(value):
        class_name, names = type(value).__name__, (field.name for field in fields(value) if field.repr)
        items = (f"{name}={_serialize_value(getattr(value, name))}" for name in names)
        return f"{_FINGERPRINT_TAGS.get(class_name, class_name)}({', '.join(items)})"
    if isinstance(value, list):
        return f"[{', '.join(map(_serialize_value, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_serialize_value, value))}{',' if len(value) == 1 else ''})"
    return ascii(value)
