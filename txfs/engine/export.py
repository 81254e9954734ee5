"""Write a tree into an empty or new directory, all or nothing, without recording a change.

The tree is built at a scratch path and renamed. That path is journaled first, so recovery removes it after a
crash, as it does for any write that did not reach its commit point.
"""

import errno
import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from txfs.core import errors, progress
from txfs.core.errors import TxfsError
from txfs.core.model import Kind, State
from txfs.core.paths import get_parent, join_path
from txfs.engine import recovery, reservations
from txfs.engine.context import RequestContext
from txfs.engine.journal import Journal, JournalStep, StepAction
from txfs.engine.locks import acquire_path_lock
from txfs.engine.scratch import flush_directories
from txfs.fs import mutate, stat
from txfs.fs.sandbox.resolve import TEMP_PREFIX


class ExportedPath(NamedTuple):
    """A file, symlink or directory to write."""

    state: State
    read_blocks: Callable[[], Iterable[bytes]] = tuple
    mtime_ns: int | None = None


def check_output_directory(context: RequestContext, directory: str) -> None:
    """Raise unless the resolved `directory` may be written, and is empty or absent."""
    sandbox = context.sandbox
    sandbox.check_writes_enabled()
    if sandbox.is_internal(directory):
        raise errors.make_denied_error("write", directory, "It belongs to txfs itself.")
    if sandbox.find_root(directory):
        sandbox.check_write(directory, is_directory=True)
        reservations.check_unreserved(context, [directory])
    with errors.translate_errors(directory, "list"):
        if os.path.lexists(directory) and (not os.path.isdir(directory) or os.listdir(directory)):
            raise _make_not_empty_error(directory)
    if not os.path.isdir(get_parent(directory)):
        raise errors.make_directory_not_found_error(get_parent(directory))
    if os.path.ismount(directory):
        raise TxfsError(
            "invalid", "The destination is a mount point", directory, "Give a new name inside it."
        )


def _make_not_empty_error(directory: str) -> TxfsError:
    hint = "Give an empty directory, or a new name."
    return TxfsError("exists", "The destination is not an empty directory", directory, hint)


def write_directory(context: RequestContext, directory: str, paths: Mapping[str, ExportedPath]) -> None:
    """Make `directory` hold `paths`, whose keys are relative. An existing directory keeps its mode."""
    parent = get_parent(directory)
    temp_path = join_path(parent, f"{TEMP_PREFIX}{secrets.token_hex(6)}")
    journal = Journal([JournalStep(StepAction.PUT, temp_path, directory, is_new_file=True)], [parent], [])
    tree = {os.path.normpath(join_path(temp_path, path)): each for path, each in paths.items()}
    with (
        acquire_path_lock(context, [directory], "restore") as lock,
        errors.translate_errors(directory, "write"),
    ):
        write_id, lock.in_doubt = lock.write_transaction.id, True
        try:
            context.store.record_intent(write_id, journal.serialize(), (), durable=True)
            if (existing := stat.stat_path(directory)).state.kind is Kind.DIRECTORY:
                stat.load_state(existing)
                tree[temp_path] = ExportedPath(existing.state)
            _write_tree(temp_path, tree)
            _publish_tree(temp_path, directory)
        except BaseException:
            with suppress(TxfsError, OSError):
                recovery.abort_write(context.store, write_id, journal)
            raise
        with suppress(TxfsError):  # Otherwise recovery closes the write transaction.
            context.store.abort_commit(write_id)


def _publish_tree(temp_path: str, directory: str) -> None:
    try:
        mutate.replace_path(temp_path, directory)  # This fails unless `directory` is still empty.
        mutate.flush_directory(get_parent(directory))
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            raise _make_not_empty_error(directory) from error
        if os.path.lexists(temp_path):
            raise
        cause = f"The directory was written, but may not survive a power failure ({error.strerror})"
        raise TxfsError("incomplete", cause, directory, "Check the disk, then write it again.") from error


def _write_tree(root: str, tree: dict[str, ExportedPath]) -> None:
    for path in list(tree):
        while path != root and (path := get_parent(path)) not in tree:
            tree[path] = ExportedPath(State(Kind.DIRECTORY))
    directories = []
    for index, path in enumerate(sorted(tree)):
        progress.report_progress(index, len(tree), "Writing")
        state, read_blocks, mtime_ns = tree[path]
        if state.kind is Kind.DIRECTORY:
            mutate.create_directory(path, state)
            directories.append(path)
        elif state.kind is Kind.SYMLINK:
            mutate.create_symlink(path, b"".join(read_blocks()), state)
        else:
            descriptor = mutate.create_file(path, state)
            try:
                mutate.write_blocks(descriptor, read_blocks())
                mutate.set_attributes(descriptor, path, state)
                if mtime_ns is not None:
                    mutate.set_mtime(descriptor, path, mtime_ns)
                mutate.flush_file(descriptor)
            finally:
                os.close(descriptor)
    for path in reversed(directories):
        mutate.set_directory_attributes(path, tree[path].state)
    flush_directories(directories)
