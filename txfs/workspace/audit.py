"""Build the audit record of a call, and query the audit log."""

import itertools
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from txfs.core.errors import TxfsError
from txfs.core.model import Identity, Outcome
from txfs.core.paths import is_within
from txfs.core.redaction import redact
from txfs.engine.context import RequestContext
from txfs.history.revisions import resolve_revision
from txfs.store.audit_log import AuditLog, AuditRecord

_MAX_PATHS = 100
_MAX_PATH_CHARS = 1024
_MAX_NAME_CHARS = 100
_NON_ERROR_OUTCOMES = ("ok", "dry_run", "cancelled")


@dataclass(slots=True)
class AuditedCall:
    """The audit data of a call in progress."""

    name: str
    path_arguments: list[str]
    only_writes: bool
    """Log the call only if it attempts a write."""
    outcome: str = "ok"
    session: str | None = None
    is_write: bool = False
    change_id: int | None = None
    changed_paths: list[str] = field(default_factory=list)
    may_have_notice: bool = True

    def check_notices(self, context: RequestContext) -> None:
        """Set `may_have_notice` in the call's own worker thread, which saves most calls a second one."""
        if not self.only_writes:
            with suppress(TxfsError):
                self.may_have_notice = not context.store.notices.is_current(context.session.id)

    def resolve_session(self, context: RequestContext) -> None:
        """Set `session`, unless it is set."""
        if self.session is None:
            with suppress(TxfsError):  # The call raises the error itself if it needs the session.
                self.session = context.store.sessions.get_or_create(context.identity).name

    def set_result(self, result: Outcome) -> None:
        """Copy the change id and the changed paths from a write's result."""
        self.outcome = "dry_run" if result.dry_run else "ok"
        self.change_id = result.change
        self.changed_paths = [path for entry in result.entries if not entry.carried for path in entry.paths]

    def make_record(self, root: str, identity: Identity) -> AuditRecord:
        """Build the log record, with path arguments relative to `root` and every field bounded."""
        requested_paths = (_make_absolute(root, path) for path in self.path_arguments)
        paths = list(dict.fromkeys(itertools.chain(requested_paths, self.changed_paths)))
        requested_session = (identity.name or "?")[:_MAX_NAME_CHARS]
        record = AuditRecord(
            time=datetime.now(UTC).isoformat(timespec="milliseconds"),
            session=self.session or "/".join(filter(None, (identity.user, requested_session))),
            tool=redact(self.name)[:_MAX_NAME_CHARS],
            paths=[path[:_MAX_PATH_CHARS] for path in paths[:_MAX_PATHS]],
            outcome=self.outcome,
            root=root,
        )
        if self.change_id is not None:
            record["change"] = self.change_id
        if len(paths) > _MAX_PATHS:
            record["more_paths"] = len(paths) - _MAX_PATHS
        return record


@dataclass(frozen=True, slots=True)
class AuditQuery:
    """The filters of `Workspace.audit`."""

    path: str | None
    session: str | None
    tool: str | None
    since: str | None
    only_errors: bool
    all_roots: bool


def iter_records(context: RequestContext, audit_log: AuditLog, query: AuditQuery) -> Iterator[AuditRecord]:
    """Yield the records that match `query`, newest first."""
    subtrees = context.sandbox.roots
    if query.path:
        path = _make_absolute(subtrees[0], query.path)
        subtrees = [path, os.path.realpath(path)]
    start = datetime.fromtimestamp(resolve_revision(context, query.since).time if query.since else 0, UTC)
    min_time = start.isoformat(timespec="milliseconds")
    matches_any_path = query.all_roots and not query.path
    for record in audit_log.iter_newest_first():
        paths = record["paths"] if query.path else (record["root"], *record["paths"])
        if (
            query.session in (None, record["session"])
            and query.tool in (None, record["tool"])
            and not (query.only_errors and record["outcome"] in _NON_ERROR_OUTCOMES)
            and record["time"] >= min_time
            and (matches_any_path or any(is_within(path, subtree) for path in paths for subtree in subtrees))
        ):
            yield record


def _make_absolute(root: str, path_argument: str) -> str:
    path = path_argument[: 4 * _MAX_PATH_CHARS]
    if path[:2] in ("~", "~/"):
        path = os.path.expanduser("~") + path[1:]
    return os.path.normpath(os.path.join(root, path))
