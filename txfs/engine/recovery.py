"""Crash recovery: close an interrupted write transaction. Every part can be interrupted and repeated."""

import errno
import os
import time
from contextlib import suppress

from txfs.core.errors import StoreReplacedError, TxfsError
from txfs.core.model import Kind
from txfs.engine import read_set, recovery_table
from txfs.engine.journal import InodeIdentity, Journal, JournalStep, StepAction
from txfs.engine.recovery_table import RecoveryAction, StepStatus
from txfs.engine.salvage import ContentSalvager
from txfs.engine.scratch import (
    RenameBarrier,
    flush_directories,
    flush_modes,
    flush_parents,
    remove_paths,
    stat_subtree,
)
from txfs.fs import rename, stat
from txfs.fs.sandbox.access import Sandbox
from txfs.fs.stat import FileStat
from txfs.store.database import make_corruption_error
from txfs.store.store import Store
from txfs.store.write_transactions import WritePhase

PATH_CONFLICT_ERRNOS = (errno.EEXIST, errno.ENOTEMPTY, *stat.MISSING_ERRNOS)
"""The errors of a rename when another program has modified one of its paths."""
_PERMANENT_ERRNOS = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EINVAL, errno.ENAMETOOLONG)
_MISSING_ROOT_TIMEOUT_SECONDS = 7 * 24 * 3600
_MAX_LISTED_PATHS = 20


def recover_interrupted_writes(store: Store) -> None:
    """Recover the writes of all dead processes. One that fails stays open, and blocks only its own paths."""
    for write_id, lock_number in store.write_transactions.list_lock_numbers():
        with suppress(TxfsError, OSError):
            recover_if_dead(store, write_id, lock_number, can_defer=True)


def recover_if_dead(store: Store, write_id: int, lock_number: int, *, can_defer: bool = False) -> None:
    """Recover a write if its liveness lock is free. With `can_defer`, skip it while a root is missing."""
    if liveness_lock := store.write_transactions.liveness_locks.try_acquire(lock_number):
        try:
            _recover_write(store, write_id, can_defer)
        finally:
            liveness_lock.release()


def _recover_write(store: Store, write_id: int, can_defer: bool) -> None:
    write_transaction = store.write_transactions.get(write_id)
    if write_transaction is None:
        return
    if write_transaction.phase is WritePhase.QUEUED:
        store.write_transactions.close(write_id)
        return
    journal = load_journal(store, write_id)
    is_recent = time.time() - write_transaction.start_time < _MISSING_ROOT_TIMEOUT_SECONDS
    # After a reboot, an unmounted volume is indistinguishable from one whose files were deleted.
    if can_defer and is_recent and not all(map(os.path.isdir, journal.roots)):
        return
    if write_transaction.change_id is None:
        abort_write(store, write_id, journal)
        return
    recovery = CommitRecovery(store, write_id, journal, write_transaction.change_id)
    if write_transaction.phase is WritePhase.ROLLING_BACK or not recovery.roll_forward():
        recovery.roll_back()


def load_journal(store: Store, write_id: int) -> Journal:
    """Read and parse the journal of an open write transaction."""
    try:
        return Journal.deserialize(store.write_transactions.get_journal(write_id))
    except (ValueError, TypeError) as error:
        raise make_corruption_error(store.directory, f"the journal of write {write_id} is invalid") from error


def abort_write(store: Store, write_id: int, journal: Journal) -> None:
    """Discard a write that did not reach the commit point, and remove its temporary files."""
    temp_paths = [step.source for step in journal.steps if step.is_new_file]
    for temp_path in temp_paths:
        remove_paths(stat_subtree(temp_path))
    flush_parents(temp_paths)
    store.abort_commit(write_id)


def make_incomplete_error(sandbox: Sandbox, journal: Journal, error: Exception) -> TxfsError:
    """Return the error for a change that `error` left in doubt."""
    paths = list(filter(sandbox.is_readable, dict.fromkeys(step.user_path for step in journal.steps)))
    path_list = ", ".join(map(sandbox.format_path, paths[:_MAX_LISTED_PATHS]))
    if len(paths) > _MAX_LISTED_PATHS:
        path_list += f" and {len(paths) - _MAX_LISTED_PATHS} more"
    cause = error.cause if isinstance(error, TxfsError) else getattr(error, "strerror", error)
    hint = (
        "Nothing is lost, but these files may be old or new, and accept no writes until recovery succeeds. "
        "Every call retries it. Repair the disk, then read them and check `history`."
    )
    return TxfsError("incomplete", f"A change was interrupted ({cause})", path_list, hint)


def _read_step_status(step: JournalStep) -> StepStatus:
    return recovery_table.get_step_status(step, stat.stat_path(step.source), stat.stat_path(step.target))


class CommitRecovery:
    """Rolls a prepared change forward or back."""

    def __init__(self, store: Store, write_id: int, journal: Journal, change_id: int) -> None:
        self._store = store
        self._write_id = write_id
        self._journal = journal
        self._change_id = change_id
        self._salvager = ContentSalvager(store, write_id, change_id, journal.key_path)
        self._scratch_steps = {step.scratch_path: step for step in journal.steps if step.scratch_path}
        self.relocated_paths: list[str] = []
        """The new paths of user files whose original paths another program has reused."""

    def _repair_steps(self) -> None:
        """Repair partial renames, and make the current state on disk durable."""
        flush_directories(self._journal.directories)
        for step in self._journal.steps:
            step.repair()
        flush_directories(self._journal.directories)

    def roll_forward(self) -> bool:
        """Complete the change, or return False if it has to be rolled back."""
        self._repair_steps()
        action = recovery_table.choose_recovery_action(set(map(_read_step_status, self._journal.steps)))
        if action is RecoveryAction.ROLL_BACK:
            return False
        if action is RecoveryAction.ROLL_FORWARD and not self._try_resume():
            message = "An interrupted change could not be completed, and was rolled back."
            self._store.metadata.report_problem(self._journal.steps[0].user_path, message)
            return False
        self.finalize_change()
        return True

    def finalize_change(self) -> None:
        """Remove the scratch paths and record the change in history. No step may be pending."""
        message = f"Change {self._change_id} was interrupted, and this path has been modified since."
        problems = []
        for step in self._journal.steps:
            if step.creates_user_path and _read_step_status(step) is not StepStatus.APPLIED:
                problems.append((step.user_path, message))
        self._remove_scratch_paths(rolled_back=False)
        self._store.finalize_commit(
            self._write_id,
            self._change_id,
            self._journal.transaction_id,
            read_set_updates=read_set.compute_recovery_updates(self._store, self._change_id),
            problems=problems,
            restores_backups=bool(self._journal.key_path),
        )

    def _try_resume(self) -> bool:
        """Return whether to keep the change. One that fails with EXDEV cannot have been acknowledged."""
        try:
            return self._apply_pending_steps() or self._may_be_acknowledged()
        except OSError as error:
            if error.errno == errno.EXDEV:
                return False
            raise

    def _apply_pending_steps(self) -> bool:
        """Return whether every step could be applied without displacing an external edit."""
        barrier = RenameBarrier()
        for step in self._journal.steps:
            status = _read_step_status(step)
            can_skip = recovery_table.can_skip_step(step, status)
            if not can_skip or step.action is StepAction.SET_MODE:  # A dead process may not have flushed it.
                barrier.flush_if_dependent(step.source, step.target)
            if can_skip:
                continue
            if status is not StepStatus.PENDING or not self._is_as_prepared(step):
                return False
            try:
                step.apply()
            except OSError as error:
                if error.errno in (*PATH_CONFLICT_ERRNOS, *_PERMANENT_ERRNOS):
                    return False
                raise
        return not any(map(self._contains_unsaved_content, self._scratch_steps))

    def _is_as_prepared(self, step: JournalStep) -> bool:
        if step.is_new_file and not self._salvager.has_content_of(
            stat.stat_path(step.source), step.source_identity
        ):
            return False
        if step.action is StepAction.DISCARD:
            return not self._contains_unsaved_content(step.source)
        displaced = step.displaced_identity
        return not displaced or self._salvager.has_content_of(stat.stat_path(step.target), displaced)

    def _contains_unsaved_content(self, path: str) -> bool:
        return any(map(self._salvager.has_unsaved_content, stat_subtree(path)))

    def _may_be_acknowledged(self) -> bool:
        """A step that the user has reversed also appears pending, which must not delete the new files."""
        has_new_files = any(step.is_new_file for step in self._journal.steps)
        return has_new_files and not any(map(stat.try_lstat, self._scratch_steps))

    def roll_back(self) -> None:
        """Revert the applied steps and discard the change, preserving external edits."""
        self._repair_steps()
        with suppress(StoreReplacedError):  # A replaced store has no journal that could contradict the files.
            self._store.record_rollback(
                self._write_id, self._journal.serialize(), self._change_id, durable=True
            )
        barrier = RenameBarrier()
        swaps = {step.source: step.displaced_identity for step in self._journal.steps if step.mode is None}
        for step in reversed(self._journal.steps):
            can_revert = self._can_revert(step, swaps.get(step.target))
            if can_revert or step.action is StepAction.SET_MODE:  # A dead process may not have flushed it.
                barrier.flush_if_dependent(step.source, step.target)
            if can_revert:
                try:
                    step.revert()
                except OSError as error:
                    if error.errno not in PATH_CONFLICT_ERRNOS:
                        raise
                    step.repair()
        self._remove_scratch_paths(rolled_back=True)
        # The files are restored. If the store fails now, a later recovery closes the write transaction.
        with suppress(TxfsError):
            self._store.abort_commit(self._write_id, self._salvager.find_external_changes())

    def _can_revert(self, step: JournalStep, later_displaced_identity: InodeIdentity | None) -> bool:
        """`later_displaced_identity` is the file that a later swap exchanges with the target of `step`."""
        source, target = stat.stat_path(step.source), stat.stat_path(step.target)
        if not recovery_table.can_revert_step(step, source, target):
            return False
        if later_displaced_identity and not step.source_identity.matches(target):
            # The user replaced the result of the swap, so the scratch path may still hold the displaced file.
            return not later_displaced_identity.matches(target)
        if step.is_new_file and target.state.kind is Kind.DIRECTORY:
            return not self._contains_unsaved_content(step.target)
        return not step.is_new_file or self._salvager.has_content_of(target, step.source_identity)

    def _remove_scratch_paths(self, *, rolled_back: bool) -> None:
        """Remove all scratch paths, after saving any content in them that the store lacks."""
        flush_directories(self._journal.directories)
        origins = {step.target: step.source for step in self._journal.steps if not step.creates_user_path}
        for scratch_path, step in self._scratch_steps.items():
            if _must_preserve(step, stat.stat_path(scratch_path), rolled_back):
                new_path = self._salvager.relocate_scratch(scratch_path, origins[scratch_path])
                self.relocated_paths.append(new_path)
            for path in (scratch_path, rename.get_displaced_path(scratch_path)):
                file_stats = list(stat_subtree(path))
                self._salvager.rescue_content(file_stats, step.user_path)
                try:
                    remove_paths(file_stats)
                except OSError as error:
                    if error.errno not in (*_PERMANENT_ERRNOS, errno.EXDEV, errno.EROFS):
                        raise
                    message = f"Its previous version could not be removed ({error.strerror}): {path}."
                    self._store.metadata.report_problem(step.user_path, message)
        flush_parents(self._scratch_steps)
        flush_modes(self._journal.mode_paths)


def _must_preserve(step: JournalStep, scratch_stat: FileStat, rolled_back: bool) -> bool:
    """Return whether the scratch path holds a user file that the change was not meant to delete."""
    if step.action is StepAction.DISCARD:
        return rolled_back and scratch_stat.state.kind is Kind.DIRECTORY
    if step.is_new_file or not step.creates_user_path or not scratch_stat.state.exists:
        return False
    return not (step.displaced_identity and step.displaced_identity.matches(scratch_stat))
