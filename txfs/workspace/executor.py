"""Queue, audit and run the calls of a workspace.

A write waits on the event loop for earlier writes to its paths. Then one worker thread opens the store,
recovers interrupted writes, replays spooled hook events, runs the call and prunes the store. A read is
neither queued nor followed by pruning, and never waits for a writer.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

from aiofiles.base import wrap

from txfs.core import progress
from txfs.core.errors import TxfsError, convert_os_error
from txfs.core.model import Identity, Outcome
from txfs.core.options import MIB, Options
from txfs.core.paths import make_lock_key
from txfs.engine import recovery
from txfs.engine.context import RequestContext
from txfs.engine.maintenance import check, prune
from txfs.engine.overlay import ConcurrentModificationError
from txfs.fs.sandbox.access import Sandbox
from txfs.history.scan import hook_events
from txfs.history.scan.watcher import WatcherPool
from txfs.store.audit_log import AuditLog
from txfs.store.database import make_corruption_error
from txfs.store.handle import StoreHandle
from txfs.store.spool import Spool
from txfs.store.store import Store
from txfs.workspace.audit import AuditedCall

T = TypeVar("T")
Work = Callable[[RequestContext], T]

_READER_THREADS = 8
_WRITER_THREADS = 16
_MAX_AUDIT_FILE_BYTES = 16 * MIB


class Caller(Protocol):
    """The access rules, identity and audit data that a call runs with."""

    sandbox: Sandbox
    identity: Identity
    call: AuditedCall | None


class Executor:
    """The threads and the open store that a workspace shares with its views."""

    def __init__(self, store_directory: str) -> None:
        self.store_directory = store_directory
        self.handle = StoreHandle(store_directory, self._on_reopen)
        self.audit_log = AuditLog(store_directory)
        self.watchers = WatcherPool()
        self.reopen_callbacks: dict[object, Callable[[Store], None]] = {}
        """Called with the new store when the open one has been replaced on disk."""
        # Separate pools, so that writers blocked on a lock never delay a read.
        self._readers = ThreadPoolExecutor(_READER_THREADS, "txfs-read")
        self._writers = ThreadPoolExecutor(_WRITER_THREADS, "txfs-write")
        self._queue_tails: dict[str, asyncio.Future[None]] = {}
        self._saved_size_limit = Options.max_store_bytes

    def close(self) -> None:
        """Wait for running calls, then close the store."""
        self._readers.shutdown()
        self._writers.shutdown()
        self.watchers.close()
        self.audit_log.close()
        self.handle.close()

    async def read(self, caller: Caller, work: Work[T]) -> T:
        """Run `work` in a reader thread. Cancellation signals it to stop, and does not wait for it."""
        state = progress.create_call_state(caller.sandbox.options.lock_timeout_seconds)
        try:
            run = partial(self._run_read, caller, work)
            result: T = await _run_call_async(state, run, executor=self._readers)
            return result
        finally:
            state.is_cancelled = True

    async def write(self, caller: Caller, work: Work[T], paths: Iterable[str] = ()) -> T:
        """Run `work` in a writer thread. Cancellation waits until it stops at a safe point or finishes."""
        sandbox = caller.sandbox
        keys = {make_lock_key(os.path.normpath(os.path.join(sandbox.roots[0], path))) for path in paths}
        state = progress.create_call_state(sandbox.options.lock_timeout_seconds)
        async with self._enqueue(keys, state):
            run = partial(self._run_write, caller, work)
            future = asyncio.get_running_loop().run_in_executor(self._writers, _run_call, state, run)
            try:
                return await asyncio.shield(future)
            except asyncio.CancelledError:
                state.is_cancelled = True
                await _wait_shielded(future)
                raise

    @asynccontextmanager
    async def audit(self, caller: Caller, call: AuditedCall) -> AsyncIterator[None]:
        """Log `call`, with the outcome of the block, before the block exits."""
        try:
            yield
        except TxfsError as error:
            call.outcome = error.code
            raise
        except (asyncio.CancelledError, progress.CallCancelledError, KeyboardInterrupt):
            call.outcome = "cancelled"
            raise
        except Exception:
            call.outcome = "failed"
            raise
        finally:
            if call.is_write or not call.only_writes:
                await self._log_call(caller, call)

    async def _log_call(self, caller: Caller, call: AuditedCall) -> None:
        try:
            if call.session is None and call.outcome != "cancelled":
                with suppress(TxfsError):
                    await self.read(caller, call.resolve_session)
        finally:
            max_file_bytes = min(_MAX_AUDIT_FILE_BYTES, caller.sandbox.options.max_store_bytes // 100)
            # On the event loop: two unflushed appends cost much less than a thread switch.
            self.audit_log.append(call.make_record(caller.sandbox.roots[0], caller.identity), max_file_bytes)

    @asynccontextmanager
    async def _enqueue(self, keys: set[str], state: progress.CallState) -> AsyncIterator[None]:
        """Wait for earlier writes to any of `keys`. Joining all queues at once cannot deadlock.

        The queue only keeps waiting writers out of the thread pool. Mutual exclusion comes from the
        cross-process lock that the worker takes on the resolved path.
        """
        done = asyncio.get_running_loop().create_future()
        predecessors = {self._queue_tails[key] for key in keys if key in self._queue_tails}
        self._queue_tails.update(dict.fromkeys(keys, done))
        try:
            if predecessors:
                with progress.track_lock_wait(state) as timeout:
                    await asyncio.wait(predecessors, timeout=timeout)
            yield
        finally:
            done.set_result(None)
            for key in keys:
                if self._queue_tails.get(key) is done:
                    del self._queue_tails[key]

    def _run_read(self, caller: Caller, work: Work[T]) -> T:
        with self.handle.acquire_store() as store:
            result = work(context := self._create_context(store, caller, is_write=False))
            if caller.call:
                caller.call.check_notices(context)
            return result

    def _run_write(self, caller: Caller, work: Work[T]) -> T:
        with self.handle.acquire_store() as store:
            context = self._create_context(store, caller, is_write=True)
            if context.options.max_store_bytes != self._saved_size_limit:
                with suppress(TxfsError):  # `gc` must still run on a full disk.
                    prune.save_size_limit(context)
                    self._saved_size_limit = context.options.max_store_bytes
            # Audit data is set in this thread, so that a change committed after cancellation is logged.
            if caller.call:
                caller.call.is_write = True
                caller.call.resolve_session(context)
            result = work(context)
            if caller.call and isinstance(result, Outcome):
                caller.call.set_result(result)
            if not (isinstance(result, Outcome) and result.change):  # A commit has verified it already.
                store.verify_identity()
            with suppress(progress.CallCancelledError):
                prune.prune_if_needed(context)
            if caller.call:
                caller.call.check_notices(context)
            return result

    def _create_context(self, store: Store, caller: Caller, *, is_write: bool) -> RequestContext:
        with nullcontext() if is_write else progress.limit_lock_timeout(0):
            recovery.recover_interrupted_writes(store)
        store.deferred.try_flush()
        context = RequestContext(store, caller.sandbox, caller.identity, is_write)
        # Without the replay, the call could record an agent's edits as `external`.
        if not Spool(self.store_directory).is_empty():
            try:
                with nullcontext() if is_write else progress.limit_lock_timeout(0):
                    hook_events.replay_spool(replace(context, is_write=True), self.watchers)
            except TxfsError as error:
                # A read never waits for a writer, and pruning must work on a full disk.
                if is_write and error.code != "io":
                    raise
        if caller.call and not caller.call.only_writes:
            caller.call.resolve_session(context)
        return context

    def _on_reopen(self, store: Store) -> None:
        # A database that was replaced without its WAL mixes two states.
        if findings := [each for each in check.check_store(store).findings if each.part != "journal"]:
            detail = f"another program changed its files; {len(findings):,} checks failed"
            raise make_corruption_error(self.store_directory, detail)
        self._saved_size_limit = Options.max_store_bytes
        self.watchers.close()  # Their dirty paths are relative to the old store's last scan.
        for callback in list(self.reopen_callbacks.values()):
            callback(store)


def _run_call(state: progress.CallState, run: Callable[[], T]) -> T:
    """Call `run` with `state` as the current call, and convert its errors to `TxfsError`."""
    token = progress.current_call.set(state)
    try:
        return run()
    except OSError as error:
        raise convert_os_error(error, "use", os.fsdecode(error.filename or "")) from error
    except ConcurrentModificationError as error:
        cause = "The file changed while it was being read"
        raise TxfsError("conflict", cause, error.path, "Try again.") from None
    except UnicodeEncodeError as error:
        hint = "It contains an unpaired surrogate. Send complete characters."
        raise TxfsError("invalid", "Text is not valid Unicode", ascii(error.object[:200]), hint) from error
    finally:
        progress.current_call.reset(token)


_run_call_async = wrap(_run_call)


async def _wait_shielded(future: "asyncio.Future[T]") -> None:
    import anyio

    # Under the MCP server, anyio cancels every further await of a cancelled call unless it is shielded.
    with anyio.CancelScope(shield=True):
        await asyncio.wait([future])
    if (error := future.exception()) and not isinstance(error, progress.CallCancelledError | TxfsError):
        raise error
