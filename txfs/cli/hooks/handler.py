"""Record hook events in the history. Runs in the listener, or in the hook process if there is none."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

from txfs.cli.hooks import channel, events, replies
from txfs.cli.hooks.events import ClientEvent
from txfs.cli.install.clients import HOOKS, HookPhase
from txfs.core import config, progress
from txfs.core.errors import TxfsError
from txfs.core.model import HookReply
from txfs.core.options import DEFAULT_STORE, Options
from txfs.core.paths import is_within
from txfs.fs.sandbox.access import contains_home, get_real_path
from txfs.history.scan.client_reads import resolve_allowed_paths
from txfs.history.scan.heartbeat import is_scan_progressing
from txfs.history.scan.hook_events import is_store_failure
from txfs.store.spool import ClientToolCall, HookEvent, Spool
from txfs.store.turns import MAX_PROMPT_CHARS
from txfs.text.shown_files import list_shown_files
from txfs.workspace import Workspace

_LOCK_TIMEOUT_SECONDS = 0.4
"""Short enough that a hook returns within 2 s even after it waited for a suspended listener."""
_SCAN_TIMEOUT_SHARE = 0.6
"""After this share of the hook's timeout, a first scan postpones files, so that it commits in time."""
_RECENT_DIGEST_COUNT = 256
_NO_PROJECT_MESSAGE = (
    "The agent was started in the home directory or an ancestor, so its shell commands are not recorded. "
    "Start it in a project, or pass the directories: txfs install CLIENT DIR --hooks."
)


@dataclass(frozen=True, kw_only=True)
class HookMessage:
    """The input of one `txfs hook` run. It crosses the socket as a dict of these fields."""

    client: str
    directories: list[str]
    """If not empty, only paths in these directories are recorded."""
    flags: dict[str, str]
    project: str | None
    cwd: str
    event: bytes
    time_ns: int = field(default_factory=time.time_ns)
    error_message: str = ""
    """An error that the hook process detected. It is reported instead of recording the event."""
    is_recorded: bool = False
    """The hook already recorded the event; the listener only starts watching."""


@dataclass(frozen=True)
class HookTarget:
    """The workspace in which an event is recorded."""

    workspace: Workspace
    is_scannable: bool
    """Whether the roots are scanned. If not, only the paths that edit tools name are recorded."""
    lacks_project: bool
    open_failure: str
    """If set, why the store could not be opened. The registered roots and their rules are then unknown."""
    expands_roots: bool


async def resolve_target(
    workspace: Workspace, project_paths: Sequence[str], configured_paths: Sequence[str], options: Options
) -> HookTarget:
    """Return the target for an agent in `project_paths`, limited to `configured_paths` if there are any."""
    projects = list(map(get_real_path, project_paths))
    configured = list(map(get_real_path, configured_paths))
    overlapping = [
        path
        for path in configured
        if any(is_within(path, project) or is_within(project, path) for project in projects)
    ]
    local = workspace.with_roots(overlapping or configured or projects, options)
    try:
        registered, open_failure = await local.in_known_roots(), ""
    except TxfsError as error:
        if not is_store_failure(error, workspace.store):
            raise
        registered, open_failure = local, error.cause
    if registered.roots != local.roots and (configured or any(map(contains_home, registered.roots))):
        # The access rules of the enclosing root apply, but only the project is scanned.
        registered = registered.with_roots(local.roots)
    lacks_project = not configured and any(map(contains_home, registered.roots))
    is_scannable = bool(overlapping) if configured else not lacks_project
    expands_roots = bool(open_failure) and not configured
    return HookTarget(registered, is_scannable, lacks_project, open_failure, expands_roots)


class HookHandler:
    """Records events in order per conversation, and keeps one workspace open per store."""

    def __init__(self, *, use_watchers: bool) -> None:
        self._use_watchers = use_watchers
        self._workspace_by_store: dict[str, Workspace] = {}
        self._conversation_locks = WeakValueDictionary[str, asyncio.Lock]()
        self._deferrals: dict[str, tuple[int, str]] = {}
        """Per conversation, the time in nanoseconds and the cause of the last deferral."""
        self._recent_digests = deque[bytes](maxlen=_RECENT_DIGEST_COUNT)
        self._exit_stack = AsyncExitStack()

    async def aclose(self) -> None:
        """Close the workspaces and their watchers."""
        await self._exit_stack.aclose()

    async def handle_message(
        self,
        fields: Mapping[str, Any],
        on_recorded: Callable[[str], object] = lambda output: None,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> str:
        """Record the `HookMessage` with these `fields`, and return the hook's output, which may be empty.

        `on_recorded` receives that output as soon as the agent may continue.
        Failures are stored for `status`. Raises only if `check_cancelled` does, or if that storing fails.
        """
        message, output = HookMessage(**fields), ""
        projects: tuple[str, ...] = (message.project or message.cwd,)
        try:
            event = events.parse_event(message.client, message.event, message.project, message.cwd)
            projects = event.project_paths if event else projects
            if message.error_message:
                raise ValueError(message.error_message)
            if event:
                # A client may run two tools at once, or the same hook twice.
                async with self._conversation_locks.setdefault(event.conversation, asyncio.Lock()):
                    target = await self._resolve_target(message, event)
                    reply: HookReply | None = HookReply()
                    if not message.is_recorded:
                        reply = await self._record_once(target, event, message.time_ns, check_cancelled)
                output = replies.render_reply(reply or HookReply(), event.client, event.name)
                if target.lacks_project and event.tool_call and event.tool_call.paths is None:
                    raise ValueError(_NO_PROJECT_MESSAGE)
                on_recorded(output)
                should_warm_up = message.is_recorded or event.phase is HookPhase.PROMPT
                can_watch = self._use_watchers and target.is_scannable and not target.open_failure
                if reply and should_warm_up and can_watch:
                    await _warm_up_watcher(target.workspace)
        except progress.CallCancelledError:
            raise
        except Exception as error:
            await self._report_error(message, projects, error)
        return output

    async def _record_once(
        self, target: HookTarget, event: ClientEvent, time_ns: int, check_cancelled: Callable[[], None]
    ) -> HookReply | None:
        """Skip a payload that another hook entry has delivered. A refused one is evaluated again."""
        digest = event.payload_digest and event.payload_digest + repr(target.workspace.roots).encode()
        if digest in self._recent_digests:
            return HookReply()
        reply = await self._record_or_defer(target, _resolve_event(target, event, time_ns), check_cancelled)
        if digest and not (reply and reply.refusal):
            self._recent_digests.append(digest)
        return reply

    async def _record_or_defer(
        self, target: HookTarget, event: HookEvent, check_cancelled: Callable[[], None]
    ) -> HookReply | None:
        """Record `event` and return the reply, or append it to the spool and return None."""
        workspace = target.workspace
        failure_time_ns, cause = self._deferrals.get(event.conversation, (0, ""))
        # Events that queued behind the one that timed out do not each wait for the same lock in turn.
        if failure_time_ns < event.time_ns:
            result = target.open_failure or await _record_with_retry(workspace, event, check_cancelled)
            if isinstance(result, HookReply):
                return result
            cause = result
            self._deferrals[event.conversation] = time.time_ns(), cause
        check_cancelled()
        Spool(workspace.store).append(replace(event, deferral_cause=cause, accepts_notice=False))
        return None

    async def _resolve_target(self, message: HookMessage, event: ClientEvent) -> HookTarget:
        settings = config.load_settings(message.flags)
        workspace = (await self._get_workspace(settings.store)).as_session(event.identity)
        Spool(workspace.store).preallocate()
        options = replace(settings.options, lock_timeout_seconds=_LOCK_TIMEOUT_SECONDS)
        target = await resolve_target(workspace, event.project_paths, message.directories, options)
        if not target.is_scannable:
            return target
        return replace(target, workspace=await _follow_call(target, event, message.directories))

    async def _get_workspace(self, store: str) -> Workspace:
        if store not in self._workspace_by_store:
            options = Options(lock_timeout_seconds=_LOCK_TIMEOUT_SECONDS)
            workspace = await self._exit_stack.enter_async_context(
                Workspace(os.sep, store=store, options=options)
            )
            self._workspace_by_store[store] = workspace
            if self._use_watchers:
                await self._exit_stack.enter_async_context(workspace.enable_watchers())
        return self._workspace_by_store[store]

    async def _report_error(self, message: HookMessage, projects: tuple[str, ...], error: Exception) -> None:
        description = str(error) if isinstance(error, TxfsError | ValueError) else f"Unexpected {error!r}"
        store = message.flags.get("store", DEFAULT_STORE)
        with suppress(TxfsError):
            store = config.load_settings(message.flags).store
        roots = [path for path in message.directories or projects if os.path.isdir(path)]
        workspace = (await self._get_workspace(store)).with_roots(roots or message.cwd)
        try:
            if isinstance(error, TxfsError) and is_store_failure(error, workspace.store):
                raise error  # The store is unavailable; a second attempt would wait as long again.
            await workspace.report_problem(
                f"txfs hook {message.client[:40]}: {message.error_message or description}"
            )
        except TxfsError:
            with suppress(OSError):
                Spool(workspace.store).mark_gap()
            if not self._use_watchers:  # Only the hook process has a stderr.
                raise


async def _follow_call(target: HookTarget, event: ClientEvent, configured_paths: Sequence[str]) -> Workspace:
    """Return the workspace of the worktrees and known roots that the event's tool call reaches."""
    workspace, call = target.workspace, event.tool_call
    if call and call.paths is None and event.phase is HookPhase.AFTER and not target.open_failure:
        # The command may have changed the working directory, or added or removed a worktree.
        with suppress(TxfsError):
            if roots := await workspace.list_command_roots(call.key):
                return workspace.with_related_roots(roots)
    paths = [path for path in event.named_paths if "\0" not in path]
    return workspace.follow_paths(paths or workspace.roots, list(map(get_real_path, configured_paths)))


def _resolve_event(target: HookTarget, event: ClientEvent, time_ns: int) -> HookEvent:
    workspace, hooks, call = target.workspace, HOOKS[event.client], event.tool_call
    if event.phase is HookPhase.PROMPT and not hooks.has_before_event:
        # A command may start at any time now, and other scans must not record its writes as external.
        call = ClientToolCall(key="answer")
    if call and call.paths is None and event.phase is HookPhase.AFTER and not target.is_scannable:
        # The command is not recorded, but a refusal tells the agent to read the file with `cat`.
        shown_paths = tuple(list_shown_files(call.command, call.working_directory))
        call = replace(call, kind="read", paths=shown_paths, is_partial_read=True)
    if call and call.paths and not target.open_failure:  # Otherwise the replay resolves them.
        paths = tuple(resolve_allowed_paths(workspace.sandbox, call.paths))
        replaced_paths = tuple(resolve_allowed_paths(workspace.sandbox, call.replaced_paths))
        call = replace(call, paths=paths, replaced_paths=replaced_paths)
    is_in_scope = call and (target.is_scannable if call.paths is None else call.paths)
    return HookEvent(
        time_ns=time_ns,
        phase=event.phase.value,
        client=event.client,
        conversation=event.conversation,
        parent_conversation=event.parent_conversation,
        accepts_notice=event.name in hooks.notice_events,
        continues_turn=event.continues_turn,
        turn=event.turn,
        roots=tuple(workspace.roots),
        options=workspace.options,
        prompt=event.prompt[:MAX_PROMPT_CHARS],
        tool_call=call if is_in_scope else None,
        announced_call=event.announced_call,
        adopted_change=event.adopted_change,
        scan_at_stop=event.phase is HookPhase.STOP and target.is_scannable and hooks.may_omit_after_event,
        expands_roots=target.expands_roots,
    )


async def _record_with_retry(
    workspace: Workspace, event: HookEvent, check_cancelled: Callable[[], None]
) -> HookReply | str:
    """Record `event`. Return the reply, or the cause of a store failure."""
    deadline = event.time_ns / 1e9 + channel.TIMEOUT_SECONDS
    scan_deadline = event.time_ns / 1e9 + channel.TIMEOUT_SECONDS * _SCAN_TIMEOUT_SHARE
    while True:
        try:
            return await workspace.record_hook_event(event, check_cancelled, scan_deadline)
        except TxfsError as error:
            if not is_store_failure(error, workspace.store):
                raise
            if time.time() > deadline or not _is_waiting_for_scan(workspace, error):
                return error.cause


def _is_waiting_for_scan(workspace: Workspace, error: TxfsError) -> bool:
    """Return whether `error` is a lock timeout caused by a scan of the roots that is still progressing."""
    is_path_lock = os.path.isabs(error.path) and not is_within(error.path, workspace.store)
    is_progressing = any(is_scan_progressing(workspace.store, root) for root in workspace.roots)
    return error.code == "locked" and not is_path_lock and is_progressing


async def _warm_up_watcher(workspace: Workspace) -> None:
    """Scan ahead of the next command. Store failures are ignored, because that command scans again."""
    try:
        # A command that starts now waits for this scan, and needs time for its own.
        await workspace.warm_up(time.time() + channel.TIMEOUT_SECONDS * _SCAN_TIMEOUT_SHARE / 2)
    except TxfsError as error:
        if not is_store_failure(error, workspace.store):
            raise


def record_without_listener(fields: Mapping[str, Any]) -> str:
    """Record a `HookMessage` in the hook process, within `TIMEOUT_SECONDS`, and return the hook's output."""

    async def record_event() -> str:
        async with aclosing(HookHandler(use_watchers=False)) as handler:
            try:
                async with asyncio.timeout(channel.TIMEOUT_SECONDS):
                    return await handler.handle_message(fields)
            except TimeoutError:
                return await handler.handle_message({**fields, "error_message": channel.TIMEOUT_MESSAGE})

    return asyncio.run(record_event())
