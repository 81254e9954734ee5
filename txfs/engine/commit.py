"""The commit protocol: apply a plan to the user's files atomically and durably.

    QUEUED --> INTENT --> PREPARED --> closed, and the change is in history
                 |           |
                 |           +--> ROLLING_BACK --+
                 +-------------------------------+--> closed, and the change is discarded

Invariants:

1. Every scratch path is in the journal before it exists on disk. For a single small file the journal is
   not flushed first: a power loss can then leave a temporary file behind, and nothing worse.
2. No user file is renamed until its content, the temporary files and the journal are all durable.
   That is PREPARED, the commit point.
3. Every step is a reversible rename or mode change, and none replaces a user's path unconditionally.
4. No displaced file is removed until it has been compared with what was saved.
5. The reply is sent only after every modified directory is flushed.
6. An open write transaction without a live owner marks its paths as in doubt. They accept no writes
   until recovery has closed it.
7. No displaced file is removed, and no reply is sent, unless the store that holds the change is
   still the one at the configured path.
"""

import errno
from contextlib import suppress

from txfs.core import errors
from txfs.core.errors import TxfsError
from txfs.core.options import MIB
from txfs.engine import read_set, recovery
from txfs.engine.context import RequestContext, WriteRequest
from txfs.engine.journal import Journal, JournalBuilder, JournalStep, StepAction
from txfs.engine.locks import PathLock
from txfs.engine.moved_content import hash_moved_files, save_moved_files
from txfs.engine.overlay import ConcurrentModificationError
from txfs.engine.plan import Plan
from txfs.engine.prepare import TempFileWriter, collect_digests, save_plan_blobs
from txfs.engine.scratch import (
    RenameBarrier,
    flush_directories,
    flush_modes,
    flush_parents,
    remove_paths,
    stat_subtree,
)
from txfs.fs import stat
from txfs.fs.git import get_file_branches
from txfs.fs.stat import FileStat
from txfs.store.blob_writer import BlobWriter
from txfs.store.change_log import NewChange
from txfs.store.requests import RecordedReply

_MAX_SMALL_FILE_BYTES = 4 * MIB


class CrossDeviceError(Exception):
    """A rename failed with EXDEV, and the commit was rolled back. Retry with `copy_fallback`."""


def commit_plan(
    context: RequestContext, plan: Plan, request: WriteRequest, lock: PathLock
) -> tuple[int, list[str]]:
    """Apply all of the plan to the disk or none of it. Return the change's id and its reply's notes."""
    store, write_id = context.store, lock.write_transaction.id
    builder = JournalBuilder(plan, context.sandbox, request.committed_transaction)
    journal = builder.journal
    journal.key_path = context.key_path if plan.backup_plan.versions else None
    lock.in_doubt = True
    try:
        change_id, notes = _prepare_commit(context, plan, builder, request, write_id)
    except BaseException:
        # Only temporary files exist. If removing them fails, recovery removes them later.
        with suppress(TxfsError, OSError):
            recovery.abort_write(store, write_id, journal)
        raise
    try:
        displaced = _apply_steps(plan, journal.steps)
        store.verify_identity()  # Invariant 7
    except BaseException:
        _roll_back(context, journal, change_id, write_id)
        raise
    try:
        is_clean = _make_durable(journal, displaced)
    except OSError as error:
        raise recovery.make_incomplete_error(context.sandbox, journal, error) from error
    # The change is durable. After a failure from here on, recovery closes the write transaction.
    with suppress(TxfsError, OSError):
        updates = context.session, read_set.compute_updates(context, plan)
        if is_clean:
            store.finalize_commit(
                write_id,
                change_id,
                journal.transaction_id,
                read_set_updates=updates,
                restores_backups=bool(journal.key_path),
            )
        else:
            store.read_set.put_all(*updates)
            recovery.CommitRecovery(store, write_id, journal, change_id).finalize_change()
    return change_id, notes


def _prepare_commit(
    context: RequestContext, plan: Plan, builder: JournalBuilder, request: WriteRequest, write_id: int
) -> tuple[int, list[str]]:
    """Go from QUEUED through INTENT to PREPARED."""
    store, journal, session_id = context.store, builder.journal, context.session.id
    sizes = [plan.after_states[path].size for path in builder.temp_paths]
    is_small = len(sizes) <= 1 and sum(sizes) <= _MAX_SMALL_FILE_BYTES
    moved_entries = hash_moved_files(context, plan)
    digests = collect_digests([*plan.external_entries, *plan.entries])
    store.record_intent(write_id, journal.serialize(), digests, durable=not is_small)  # Invariant 1
    blob_writer = BlobWriter(store.blobs, write_id)
    save_plan_blobs(plan, blob_writer)
    save_moved_files(moved_entries, blob_writer)
    temp_writer = TempFileWriter(plan, builder, blob_writer, store.blobs)
    with errors.translate_errors(plan.entries[0].path, "write"):
        temp_writer.write_all()
        if len(journal.steps) > 1:
            # If one step survives a power loss, rolling forward needs the temporary files of the others.
            flush_parents(step.source for step in journal.steps if step.is_new_file)
    notes = list(plan.notes)
    for path in temp_writer.paths_with_new_owner:
        notes.append(f"{context.sandbox.format_path(path)} has a new owner: only root can preserve it.")
    branches = get_file_branches(path for entry in plan.entries for path in entry.paths)
    turn_id = store.turns.get_current_id(session_id)
    change = NewChange(
        session_id, request.kind, plan.entries, request.reason, branches, turn_id, reverted=plan.reverted
    )
    change_id = store.prepare_commit(
        write_id,
        journal.serialize(),
        blob_writer,
        change,
        external=plan.external_entries,
        predecessors=plan.predecessors,
        request=request.key,
        reply=RecordedReply(notes, plan.backup_plan.entries, plan.backup_plan.unrestored),
        restored_backups=plan.backup_plan.versions.values(),
        durable=True,  # Invariant 2
    )
    return change_id, notes


def _apply_steps(plan: Plan, steps: list[JournalStep]) -> list[FileStat]:
    """Perform the renames, and return the files that they displaced."""
    barrier, displaced = RenameBarrier(), []
    for step in steps:
        is_write = step.creates_user_path or step.action is StepAction.SET_MODE
        with errors.translate_errors(step.user_path, "write" if is_write else "remove"):
            try:
                barrier.flush_if_dependent(step.source, step.target)
                step.apply()
                displaced += _verify_displaced(plan, step)
            except OSError as error:
                if error.errno == errno.EXDEV and not plan.copy_fallback:
                    raise CrossDeviceError from error
                if error.errno in recovery.PATH_CONFLICT_ERRNOS:
                    raise ConcurrentModificationError(step.user_path) from error
                raise
    return displaced


def _roll_back(context: RequestContext, journal: Journal, change_id: int, write_id: int) -> None:
    """Revert the applied steps. Raise `incomplete` unless every file is back at its original path."""
    try:
        commit_recovery = recovery.CommitRecovery(context.store, write_id, journal, change_id)
        commit_recovery.roll_back()
    except (TxfsError, OSError) as error:
        raise recovery.make_incomplete_error(context.sandbox, journal, error) from error
    if commit_recovery.relocated_paths:
        cause = "Another program reused a path during the change. The original file was moved here"
        hint = "The change was rolled back, and nothing is lost. Move the file back, and check `status`."
        raise TxfsError("incomplete", cause, commit_recovery.relocated_paths[0], hint)


def _verify_displaced(plan: Plan, step: JournalStep) -> list[FileStat]:
    """Invariant 4. Return the files that `step` displaced, or raise if one was modified after planning."""
    if step.action is StepAction.MOVE_TO_SCRATCH and not step.source_identity.matches(
        stat.stat_path(step.target)
    ):
        raise ConcurrentModificationError(step.source)
    original_path = step.source if step.action is StepAction.DISCARD else step.replaced_path
    if not (step.scratch_path and original_path):
        return []
    displaced = list(stat_subtree(step.scratch_path))
    for actual in displaced:
        path = original_path + actual.path.removeprefix(step.scratch_path)
        expected = plan.disk_stats.get(path)
        if not expected or not expected.is_loaded or not stat.is_unchanged(expected, actual):
            raise ConcurrentModificationError(path)
    return displaced


def _make_durable(journal: Journal, displaced: list[FileStat]) -> bool:
    """Invariant 5. Flush the renames, and return whether all of `displaced` could be removed."""
    is_single_flush_safe = not displaced or len(displaced) == len(journal.steps) == 1
    if not is_single_flush_safe:  # An unlink must not survive a power loss that loses the renames.
        flush_directories(journal.directories)
    try:
        remove_paths(displaced)
        is_clean = True
    except OSError:
        is_clean = False
    if is_single_flush_safe:
        flush_directories(journal.directories)
    else:
        steps = (step for step in journal.steps if step.displaced_identity or not step.creates_user_path)
        flush_parents(step.scratch_path for step in steps if step.scratch_path)
    flush_modes(journal.mode_paths)
    return is_clean
