"""Report the activity in the roots, what is protected there, and the health of the store."""

import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from txfs.core.backup import BackupEntry
from txfs.core.paths import is_within, make_lock_key
from txfs.engine import reservations
from txfs.engine.context import RequestContext
from txfs.engine.maintenance.prune import get_history_bytes, get_size_limit
from txfs.history.backups import describe_versions
from txfs.history.scan.coverage import Coverage, compute_coverage
from txfs.store.change_query import ChangeFilter
from txfs.store.metadata import Problem
from txfs.store.reservations import Reservation
from txfs.store.sessions import OUTSIDE_SESSION_NAME
from txfs.store.staging import StagedTransaction
from txfs.store.write_transactions import WritePhase

_RECENT_SECONDS = 24 * 3600
_ACTIVE_SECONDS = 15 * 60
_MAX_SESSIONS = 50
_LOSS_SECONDS = 7 * 24 * 3600
_MAX_LOSSES = 5
_STALLED_WRITE_SECONDS = 60
_STALLED_WRITER_SECONDS = 1
_FULL_DISK_BYTES = 128 * 1024


@dataclass(slots=True)
class SessionStatus:
    """Another session's latest activity in the roots."""

    name: str
    last_seen: float
    last_change: int | None
    active: bool
    parent: str | None = None
    """For a subagent, the session that started it. Its `last_change` counts as that session's too."""


@dataclass(slots=True)
class OpenTransaction:
    """A transaction, with the readable `paths` that it has staged changes for."""

    transaction: StagedTransaction
    paths: list[str]


@dataclass(slots=True)
class DataLoss:
    """A change that deleted or overwrote `entries`, which had no backup."""

    change: int
    time: float
    session: str
    reason: str
    entries: list[BackupEntry]


@dataclass(slots=True)
class WorkspaceStatus:
    """The result of `Workspace.status`."""

    roots: list[str]
    missing_roots: list[str]
    read_only: bool
    session: str
    sessions: list[SessionStatus]
    """The other sessions that recently changed or reserved a path in the roots."""
    reservations: list[Reservation]
    transactions: list[OpenTransaction]
    store: str
    store_bytes: int
    """Without `backup_bytes`, which do not count against the limit."""
    max_store_bytes: int
    problems: list[Problem]
    backup_bytes: int
    coverage: Coverage
    """As of the latest scan of each root."""
    unscanned_roots: list[str]
    partly_scanned_roots: list[str]
    """Their scan was interrupted, stopped at a limit, or has been invalidated."""
    losses: list[DataLoss]
    """The latest few of the last week."""


def get_workspace_status(context: RequestContext) -> WorkspaceStatus:
    """Collect the status that is visible to the caller."""
    store, sandbox = context.store, context.sandbox
    reserved = reservations.list_visible(context)
    transactions = _list_open_transactions(context)
    busy_sessions = {r.session for r in reserved} | {t.transaction.session for t in transactions}
    problems = [
        problem
        for problem in store.metadata.list_problems()
        if problem.path == store.directory or sandbox.is_readable(problem.path, is_directory=True)
    ]
    problems = _check_writable(context) + _check_unfinished(context) + _check_size_limit(context) + problems
    if error := store.find_key_error(context.key_path):
        message = f"{error.cause}: {context.key_path}. {error.hint}"
        problems.insert(0, Problem(time.time(), store.directory, message))
    incomplete = [root for root in sandbox.roots if store.stat_cache.get_commit_watermark(root) is None]
    unscanned = [root for root in incomplete if store.stat_cache.get(root) is None]
    backup_bytes = store.backup_removal.get_stored_bytes()
    return WorkspaceStatus(
        sandbox.roots,
        sandbox.find_missing_roots(),
        sandbox.is_read_only(),
        context.session.name,
        _list_other_sessions(context, busy_sessions),
        reserved,
        transactions,
        store.directory,
        max(store.space.get_used_bytes() - backup_bytes, 0),
        get_size_limit(context),
        problems,
        backup_bytes,
        compute_coverage(context, sandbox.roots, None),
        unscanned,
        [root for root in incomplete if root not in unscanned],
        list(itertools.islice(_iter_losses(context), _MAX_LOSSES)),
    )


def _iter_losses(context: RequestContext) -> Iterator[DataLoss]:
    store, since, change_ids = context.store, time.time() - _LOSS_SECONDS, set[int]()
    for root in context.sandbox.roots:
        change_ids.update(store.backup_totals.list_lossy_change_ids(root, since))
    for change_id in sorted(change_ids, reverse=True):
        versions = (
            v for v in store.backups.list_ended_by(change_id) if v.omission not in (None, "pruned", "erased")
        )
        if (change := store.change_log.get_change(change_id)) and (
            entries := describe_versions(context, versions)
        ):
            yield DataLoss(change_id, change.time, change.session, change.reason, entries)


def _check_writable(context: RequestContext) -> list[Problem]:
    """Report what currently blocks writes to the store: a full disk, or a stalled writer."""
    store, now, messages = context.store, time.time(), []
    if (free_bytes := store.reserve.get_free_bytes()) < _FULL_DISK_BYTES:
        messages.append(
            f"The store's disk is full ({free_bytes:,} bytes free), so changes are refused or go unrecorded. "
            "Free some space, or run `txfs gc` with a lower `max_store_bytes`."
        )
    pid, seconds = store.get_lock_holder()
    if seconds > _STALLED_WRITER_SECONDS:
        messages.append(
            f"Process {pid} has held the store's lock for {seconds:.0f} s, which blocks all writes. "
            "If it is suspended, resume it or end it."
        )
    return [Problem(now, store.directory, message) for message in messages]


def _check_size_limit(context: RequestContext) -> list[Problem]:
    store, last = context.store, context.store.metadata.get_counters()
    if min(get_history_bytes(store), last.get("size_after_pruning", 0)) <= get_size_limit(context):
        return []
    message = (
        f"The store is over `max_store_bytes`, as {last['kept_bytes'] / 1e6:,.0f} MB may not be pruned: "
        "named checkpoints, scanned trees, the newest changes and history's rows. "
        "Delete a checkpoint, or raise it."
    )
    return [Problem(last["pruned_at"], store.directory, message)]


def _list_open_transactions(context: RequestContext) -> list[OpenTransaction]:
    transactions = []
    for transaction in context.store.staging.list_open():
        if transaction.user != context.identity.user:
            continue
        paths = [row.path for row in context.store.staging.list_staged_paths(transaction.id) if row.written]
        visible = [path for path in paths if context.sandbox.is_readable(path, is_directory=True)]
        if visible or (not paths and transaction.session == context.session.name):
            transactions.append(OpenTransaction(transaction, visible))
    return transactions


def _list_other_sessions(context: RequestContext, busy_sessions: set[str]) -> list[SessionStatus]:
    store, now = context.store, time.time()
    since = store.change_query.find_last_change_id(now - _RECENT_SECONDS)
    others = (
        s
        for s in store.sessions.list_active_since(now - _RECENT_SECONDS)
        if s.name not in (OUTSIDE_SESSION_NAME, context.session.name)
    )
    sessions = []
    for session in itertools.islice(others, 10 * _MAX_SESSIONS):
        changes = ChangeFilter(
            paths=context.sandbox.roots, session_id=session.id, with_subagents=True, after=since
        )
        last = next(store.change_query.iter_change_ids(changes), None)
        if last or session.name in busy_sessions:
            has_ended = session.ended or store.sessions.has_ended(session)
            active = now - session.last_seen < _ACTIVE_SECONDS and not has_ended
            parent = store.sessions.get(session.parent_id).name if session.parent_id else None
            active = active and (not parent or store.turns.has_open(session.id))
            sessions.append(SessionStatus(session.name, session.last_seen, last, active, parent))
    return sessions[:_MAX_SESSIONS]


def _check_unfinished(context: RequestContext) -> list[Problem]:
    """Recovery runs before every call, so a journal with no live owner is one that it failed to close."""
    write_transactions, problems = context.store.write_transactions, []
    for write in write_transactions.list_open():
        if write.phase is WritePhase.QUEUED:
            continue
        is_alive = write_transactions.liveness_locks.is_locked(write.lock_number)
        if is_alive and time.time() - write.start_time < _STALLED_WRITE_SECONDS:
            continue
        keys = list(filter(os.path.isabs, write.lock_keys.keys))
        message = f"A change by {write.owner} is not finished. Writes to its files are blocked until it is."
        for root in context.sandbox.roots:
            if any(is_within(key, make_lock_key(root)) for key in keys):
                problems.append(Problem(write.start_time, root, message))
    return problems
