"""Records hook events, immediately or by replaying the spool.

Recording an event is idempotent, so a process may crash or be cancelled at any step.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from txfs.core.errors import TxfsError
from txfs.core.model import HookReply
from txfs.core.paths import is_within
from txfs.core.progress import CallCancelledError
from txfs.core.redaction import redact
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock
from txfs.fs.sandbox.access import Sandbox, contains_home
from txfs.fs.sandbox.rules import find_nearest_root
from txfs.history.notices import take_notice
from txfs.history.scan import guards
from txfs.history.scan.call_review import review_call
from txfs.history.scan.client_reads import resolve_allowed_paths
from txfs.history.scan.recorder import ScanRecorder
from txfs.history.scan.watcher import WatcherPool
from txfs.store.commands import RunningCommand
from txfs.store.metadata import Problem
from txfs.store.spool import ClientToolCall, HookEvent, Spool
from txfs.store.store import Store

_MAX_PROBLEM_CHARS = 1100
_GAP_MESSAGE = (
    "txfs hook: Some events were lost because the store could not be written. "
    "The agent's changes from that time may be recorded as `external`."
)
_NO_BASELINE_MESSAGE = (
    "An event was deferred before the first scan of the directory had finished, "
    "so the agent's changes from that time cannot be undone."
)


def is_store_failure(error: TxfsError, store_directory: str) -> bool:
    """Return whether a retry can succeed: a lock is busy, or the store cannot be written."""
    return error.code == "locked" or (error.code == "io" and is_within(error.path, store_directory))


def record_event(
    context: RequestContext,
    watchers: WatcherPool,
    event: HookEvent,
    check_cancelled: Callable[[], None] = lambda: None,
) -> HookReply:
    """Record `event`. `check_cancelled` runs under each lock, and raises if another process now owns it."""
    call, is_live = event.tool_call, not event.deferral_cause
    recorder = ScanRecorder(context, watchers, event=event, check_cancelled=check_cancelled)
    if call and call.kind == "edit" and event.phase == "before" and is_live and context.options.guard_edits:
        with _fail_open(context):
            if refusal := guards.find_refusal(context, call, recorder.record_changes):
                _end_parent_command(context, call)
                return HookReply(refusal=refusal)
    start_time = _record_call(context, recorder, event, check_cancelled)
    if call and event.phase == "after":
        with _fail_open(context):
            review_call(context, call, start_time, event.time_ns / 1e9)
    if event.accepts_notice and is_live:
        with _fail_open(context):
            check_cancelled()
            return HookReply(notice=take_notice(context, include_followed_roots=True))
    return HookReply()


def _record_call(
    context: RequestContext, recorder: ScanRecorder, event: HookEvent, check_cancelled: Callable[[], None]
) -> float | None:
    """Update the turn, and scan for the event's tool call. Return the start time of a call that it ends."""
    store, call = context.store, event.tool_call
    if event.scan_at_stop:
        recorder.record_changes()
    store.update_turn(context.session, event, check_cancelled)
    if call is None or call.kind == "read":
        return None
    watermarks = map(store.stat_cache.get_commit_watermark, event.roots)
    if event.deferral_cause and call.paths is None and all(watermark is None for watermark in watermarks):
        raise ValueError(_NO_BASELINE_MESSAGE)
    if event.phase == "after":
        start_time = min((each.start_time for each in _find_commands(context, call.key)), default=None)
        recorder.end_command(call)
        return start_time
    if (coverage := recorder.begin_command(call).coverage) and coverage.stopped_by:
        raise ValueError(f"The scan is incomplete. Raise `{coverage.stopped_by}`, or ignore more files.")
    return None


def _find_commands(context: RequestContext, key: str) -> list[RunningCommand]:
    expected = context.session.id, key
    return [each for each in context.store.commands.list_running() if (each.session_id, each.key) == expected]


def _end_parent_command(context: RequestContext, call: ClientToolCall) -> None:
    """The shell call around a refused edit gets no after-event."""
    with suppress(TxfsError):
        for command in _find_commands(context, call.parent_key) if call.parent_key else ():
            context.store.commands.end(command)


@contextmanager
def _fail_open(context: RequestContext) -> Iterator[None]:
    """Report an error of the block in `status`, and continue: the event must still be recorded."""
    try:
        yield
    except CallCancelledError:
        raise
    except Exception as error:
        if not (isinstance(error, TxfsError) and is_store_failure(error, context.store.directory)):
            with suppress(TxfsError):
                message = f"txfs hook: A guard or a notice was skipped ({error!r})."
                report_problem(context.store, context.sandbox.roots[0], message)


def replay_spool(context: RequestContext, watchers: WatcherPool) -> None:
    """Record the deferred events that overlap the roots of `context`, oldest first."""
    store, spool = context.store, Spool(context.store.directory)
    if spool.has_gap():
        with suppress(TxfsError):
            report_problem(store, store.directory, _GAP_MESSAGE)
            spool.clear_gap()
    while roots := {root for event in _select_events(context) for root in event.roots}:
        # As with the scan lock, the keys are not real paths.
        with acquire_path_lock(context, ["replay " + root.rstrip(os.sep) for root in roots], "hook replay"):
            reported = set[tuple[str, str]]()
            for event in _select_events(context):
                if not roots.issuperset(event.roots):
                    break
                for message in _replay_event(store, watchers, event):
                    if (event.roots[0], message) not in reported:
                        report_problem(store, event.roots[0], message)
                        reported.add((event.roots[0], message))
                spool.remove(event)


def _replay_event(store: Store, watchers: WatcherPool, event: HookEvent) -> list[str]:
    """Record a deferred event, and return the problems to report."""
    messages = [
        f"Events were recorded late ({event.deferral_cause}). "
        "The agent's changes from that time were attributed by their timestamps."
    ]
    try:
        sources = replace(event.options.rule_sources, remembered=store.metadata.get_roots())
        if event.expands_roots:
            projects = [root for root in sources.remembered if not contains_home(root)]
            event = replace(event, roots=tuple(find_nearest_root(r, projects) or r for r in event.roots))
        sandbox = Sandbox(event.roots, store.directory, replace(event.options, rule_sources=sources))
        if (call := event.tool_call) and call.paths:
            paths = tuple(resolve_allowed_paths(sandbox, call.paths))
            replaced_paths = tuple(resolve_allowed_paths(sandbox, call.replaced_paths))
            call = replace(call, paths=paths, replaced_paths=replaced_paths)
            event = replace(event, tool_call=call if paths else None)
        record_event(RequestContext(store, sandbox, event.identity, is_write=True), watchers, event)
    except (TxfsError, ValueError, OSError) as error:
        if isinstance(error, TxfsError) and is_store_failure(error, store.directory):
            raise
        messages.append(str(error))
    return [f"txfs hook {event.client}: {message}" for message in messages]


def _select_events(context: RequestContext) -> list[HookEvent]:
    """A conversation's events stay in order even if it moves between roots."""
    events = list(Spool(context.store.directory).read_events())
    conversations = {context.identity.conversation}
    conversations.update(e.conversation for e in events if any(map(e.overlaps, context.sandbox.roots)))
    return [event for event in events if event.conversation in conversations]


def get_spool_problems(context: RequestContext) -> list[Problem]:
    """Report the events that `replay_spool` has not been able to record."""
    problems = []
    if Spool(context.store.directory).has_gap():
        problems.append(Problem(time.time(), context.store.directory, _GAP_MESSAGE))
    if events := _select_events(context):
        message = f"txfs hook: {len(events)} events are not in history yet ({events[0].deferral_cause})."
        problems.append(Problem(events[0].time_ns / 1e9, context.sandbox.roots[0], message))
    return problems


def report_problem(store: Store, path: str, message: str) -> None:
    """Store `message` for `status`, unless it is a duplicate."""
    message = redact(message)[:_MAX_PROBLEM_CHARS]
    if (path, message) not in ((problem.path, problem.message) for problem in store.metadata.list_problems()):
        store.metadata.report_problem(path, message)
