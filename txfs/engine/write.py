"""One write from start to end: lock, build the overlay, plan, and then commit, stage or preview."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

from txfs.core.errors import TxfsError
from txfs.core.model import Kind, Outcome
from txfs.core.paths import make_lock_key
from txfs.engine import read_set, reservations
from txfs.engine.commit import CrossDeviceError, commit_plan
from txfs.engine.context import RequestContext, WriteRequest
from txfs.engine.locks import PathLock, acquire_path_lock, make_virtual_path
from txfs.engine.overlay import ConcurrentModificationError, TreeOverlay
from txfs.engine.plan import Plan, TreeDiff, diff_overlay, make_plan
from txfs.engine.prepare import collect_digests
from txfs.engine.preview import format_preview
from txfs.engine.transactions import StagedLayer, require_transaction
from txfs.store.requests import RecordedReply

OverlayBuilder = Callable[[TreeOverlay], None]
"""Applies a write to an overlay. It runs once per attempt, so it must have no other side effect."""

_MAX_ATTEMPTS = 20
_MAX_CONCURRENT_MODIFICATIONS = 5
_RESTART_WINDOW_SECONDS = 3600
_CODES_MASKED_BY_RESERVATION = ("needs_confirm", "stale", "no_match", "ambiguous", "conflict")
"""These codes are reported as `locked` if the path is reserved, since a corrected call would fail too."""


def run_write(context: RequestContext, request: WriteRequest, build: OverlayBuilder) -> Outcome:
    """Build the overlay to discover its locks, acquire them, and build it again under them."""
    context.sandbox.check_writes_enabled()
    paths: set[str] = set()
    copy_fallback, modification_count = False, 0
    for _ in range(_MAX_ATTEMPTS):
        try:
            with acquire_path_lock(context, paths, request.kind) if paths else nullcontext() as lock:
                overlay = TreeOverlay(context, lock.write_transaction.lock_keys if lock else None)
                if lock is None:
                    overlay.missing_locks.update(_get_virtual_locks(context, request))
                outcome = _replay_request(context, request)
                if outcome := outcome or _attempt_write(overlay, request, build, lock, copy_fallback):
                    return outcome
                paths |= overlay.missing_locks
        except CrossDeviceError:
            copy_fallback = True
        except ConcurrentModificationError as error:
            modification_count += 1
            if modification_count >= _MAX_CONCURRENT_MODIFICATIONS:
                cause = "Another program keeps changing the path"
                hint = "Its modifications are intact. Stop that program, then try again."
                raise TxfsError("conflict", cause, error.path, hint) from None
    raise TxfsError("locked", "Other sessions keep changing the paths to lock", hint="Try again shortly.")


def _get_virtual_locks(context: RequestContext, request: WriteRequest) -> Iterator[str]:
    if transaction_id := request.transaction or request.committed_transaction:
        yield make_virtual_path("transaction", transaction_id)
    if request.request_id:
        yield make_virtual_path("request", context.identity.user, request.request_id)


def _attempt_write(
    overlay: TreeOverlay,
    request: WriteRequest,
    build: OverlayBuilder,
    lock: PathLock | None,
    copy_fallback: bool,
) -> Outcome | None:
    """Return None, with nothing written, if the overlay requires locks that are not held."""
    try:
        staged = StagedLayer(overlay, request.transaction, load_all=False) if request.transaction else None
        build(overlay)
        if overlay.missing_locks:
            return None
        diff = staged.diff_current_call() if staged else diff_overlay(overlay, copy_fallback=copy_fallback)
    except (TxfsError, ConcurrentModificationError) as error:
        if overlay.missing_locks:  # An unlocked read may have observed a partial change.
            return None
        if isinstance(error, TxfsError) and error.code in _CODES_MASKED_BY_RESERVATION:
            reservations.check_unreserved(overlay.context, overlay.required_locks)
        raise
    paths = [path for entry in (*diff.entries, *diff.backup_entries) for path in entry.paths]
    if not staged:
        overlay.missing_locks = {path for path in paths if not overlay.held_locks.covers(make_lock_key(path))}
        if overlay.missing_locks:
            return None
    # Creating a directory does not affect a reservation below it.
    entries = (e for e in diff.entries if e.before.exists or e.source or e.after.kind is not Kind.DIRECTORY)
    reservations.check_unreserved(overlay.context, paths, (path for entry in entries for path in entry.paths))
    if not staged:
        return _execute_plan(overlay, make_plan(overlay, diff), request, lock)
    outcome = _make_outcome(overlay, diff, request)
    if not request.dry_run:
        assert lock
        staged.save_changes(lock, request)
    return outcome


def _make_outcome(overlay: TreeOverlay, diff: TreeDiff, request: WriteRequest) -> Outcome:
    sandbox = overlay.context.sandbox
    entries = [entry for entry in diff.entries if sandbox.is_entry_readable(entry) and not entry.is_anchor]
    if request.dry_run and (uncertain_ids := {e.file for e in overlay.reverted_entries if e.uncertain}):
        entries = [replace(entry, uncertain=entry.file in uncertain_ids) for entry in entries]
    reverts = sorted(overlay.reverted_change_ids, reverse=True)
    outcome = Outcome(None, entries, request.dry_run, request.transaction, reverts, notes=overlay.notes)
    outcome.backups, outcome.unrestored = overlay.backup_plan.entries, overlay.backup_plan.unrestored
    if request.dry_run or request.with_diff:
        outcome.diff = format_preview(entries, overlay.content_source.read, sandbox)
    return outcome


def _execute_plan(overlay: TreeOverlay, plan: Plan, request: WriteRequest, lock: PathLock | None) -> Outcome:
    context, store = overlay.context, overlay.context.store
    if request.as_previewed is not None and request.as_previewed != plan.compute_fingerprint():
        hint = "Nothing was changed. Request a new preview."
        raise TxfsError("stale", "The files have changed since the preview", hint=hint)
    outcome = _make_outcome(overlay, plan, request)
    if request.dry_run:
        outcome.preview = plan.compute_fingerprint()
        cached, digests = plan.content_source.in_memory, collect_digests(outcome.entries)
        outcome.contents = {digest: cached[digest] for digest in digests if digest in cached}
    elif plan.entries:
        assert lock
        outcome.change, outcome.notes = commit_plan(context, plan, request, lock)
    elif request.committed_transaction:
        store.staging.end(request.committed_transaction)
    else:
        if request.key:
            reply = RecordedReply(plan.notes, outcome.backups, outcome.unrestored)
            store.record_unchanged_request(request.key, context.session.id, reply)
        with suppress(TxfsError):
            store.read_set.put_all(context.session, read_set.compute_updates(context, plan))
    return outcome


def _replay_request(context: RequestContext, request: WriteRequest) -> Outcome | None:
    """Return the original outcome if `request` is a retry."""
    store = context.store
    if not request.request_id or request.dry_run:
        return None
    if request.transaction:
        require_transaction(context, request.transaction)
        fingerprint = store.staging.get_request_fingerprint(request.transaction, request.request_id)
        if fingerprint is None:
            return None
        _check_fingerprint(request, fingerprint)
        return Outcome(None, [], transaction=request.transaction, notes=["This request was already staged."])
    for session_id, timestamp, fingerprint, change_id, reply in store.requests.find(request.request_id):
        if session_id == context.session.id:
            _check_fingerprint(request, fingerprint)
        elif fingerprint != request.fingerprint or not _is_restart_of(context, session_id, timestamp):
            continue
        outcome = Outcome(change_id, [], notes=list(reply.notes))
        outcome.backups, outcome.unrestored = list(reply.backups), list(reply.unrestored)
        if change_id is None:
            return outcome
        change = store.change_log.get_change(change_id)
        assert change
        entries = list(filter(context.sandbox.is_entry_readable, store.change_log.iter_entries(change_id)))
        entries = sorted((entry for entry in entries if not entry.is_anchor), key=lambda entry: entry.path)
        outcome.entries, outcome.reverts = entries, change.reverts
        if request.with_diff:
            with suppress(TxfsError):
                outcome.diff = format_preview(entries, store.blobs.read, context.sandbox)
        return outcome
    return None


def _check_fingerprint(request: WriteRequest, fingerprint: bytes) -> None:
    if fingerprint != request.fingerprint:
        cause = "This request_id was already used with other arguments"
        raise TxfsError("invalid", cause, request.request_id or "", "Use a new id for each new request.")


def _is_restart_of(context: RequestContext, session_id: int, timestamp: float) -> bool:
    """Return whether this session replaces `session_id`: a restarted server gets a new one, and retries."""
    sessions, session = context.store.sessions, context.session
    previous = sessions.get(session_id)
    is_same_client = session.is_process and (session.user, session.client) == (previous.user, previous.client)
    is_recent = time.time() - timestamp < _RESTART_WINDOW_SECONDS
    return is_same_client and is_recent and sessions.has_ended(previous)
