"""The work before the commit point: save blobs, and write and flush the temporary files."""

import os
from collections.abc import Iterable
from dataclasses import replace
from stat import S_IMODE

from txfs.core import errors, progress
from txfs.core.model import Entry, Kind, State
from txfs.engine.journal import InodeIdentity, JournalBuilder, StepAction
from txfs.engine.overlay import ConcurrentModificationError, ContentSource
from txfs.engine.plan import Plan
from txfs.engine.scratch import flush_directories, run_in_parallel
from txfs.fs import mutate, stat
from txfs.fs.attributes import parse_attributes
from txfs.store.blob_writer import BlobWriter
from txfs.store.blobs import MAX_IN_MEMORY_BYTES, BlobStore, make_missing_content_error

_MAX_OPEN_FILES = 64


def collect_digests(entries: Iterable[Entry]) -> set[bytes]:
    """Return the before and after digests of `entries`."""
    return {state.digest for entry in entries for state in (entry.before, entry.after) if state.digest}


def save_blob(
    source: ContentSource, blob_writer: BlobWriter, path: str, state: State, delta_base: State | None = None
) -> None:
    """Store the content of `state` if it is missing, as a delta on `delta_base` where that is smaller."""
    digest = state.digest
    if digest is None or not blob_writer.is_missing(digest):
        return
    if digest not in source.in_memory and digest not in source.on_disk:
        raise make_missing_content_error(path)
    with errors.translate_errors(path):
        if digest in source.in_memory or state.size <= MAX_IN_MEMORY_BYTES:
            blob_writer.add(digest, source.read(digest), delta_base, source.in_memory)
        elif blob_writer.add_blocks(stat.read_blocks(source.on_disk[digest]), state.size) != digest:
            raise ConcurrentModificationError(path)


def save_plan_blobs(plan: Plan, blob_writer: BlobWriter) -> None:
    """Store the before and after content of every entry, except for files that only move."""
    for entry in plan.external_entries:
        if entry.after.digest in plan.content_source.on_disk:
            save_blob(plan.content_source, blob_writer, entry.path, entry.after, entry.before)
    for index, entry in enumerate(plan.entries):
        progress.report_progress(index, len(plan.entries), "Saving")
        if entry.after.kind is not Kind.FILE or entry.path not in plan.reused_paths:
            save_blob(plan.content_source, blob_writer, entry.old_path, entry.before)
            save_blob(plan.content_source, blob_writer, entry.path, entry.after, entry.before)


class TempFileWriter:
    """Creates each new file and directory of a plan at its temporary path."""

    def __init__(
        self, plan: Plan, builder: JournalBuilder, blob_writer: BlobWriter, blobs: BlobStore
    ) -> None:
        self.paths_with_new_owner: list[str] = []
        self._plan = plan
        self._builder = builder
        self._blob_writer = blob_writer
        self._blobs = blobs
        self._descriptors: list[int] = []
        self._stats: dict[str, os.stat_result] = {}

    def write_all(self) -> None:
        """Create and flush every temporary file, and record its inode in the journal."""
        temp_paths, states = self._builder.temp_paths, self._plan.after_states
        try:
            for index, (path, temp_path) in enumerate(temp_paths.items()):
                progress.report_progress(index, len(temp_paths), "Writing")
                with errors.translate_errors(path, "write"):
                    self._create_temp(path, temp_path, states[path])
                    if len(self._descriptors) >= _MAX_OPEN_FILES:
                        self._flush_files()
            self._flush_files()
        finally:
            self._close_files()
        directories = [path for path in temp_paths if states[path].kind is Kind.DIRECTORY]
        for path in reversed(directories):
            mode = self._builder.temp_modes.get(path, states[path].mode)
            mutate.set_directory_attributes(temp_paths[path], replace(states[path], mode=mode))
        flush_directories(temp_paths[path] for path in directories)
        self._record_stats()

    def _create_temp(self, path: str, temp_path: str, state: State) -> None:
        if state.kind is Kind.DIRECTORY:
            mutate.create_directory(temp_path, state)
        elif state.kind is Kind.SYMLINK:
            mutate.create_symlink(temp_path, b"".join(self._read_blocks(path, state)), state)
        else:
            self._descriptors.append(descriptor := mutate.create_file(temp_path, state))
            mutate.write_blocks(descriptor, self._read_blocks(path, state))
            mutate.set_attributes(descriptor, temp_path, state)
            if version := self._plan.backup_plan.versions.get(path):  # Old build output must not look fresh.
                mutate.set_mtime(descriptor, temp_path, version.mtime_ns)
            self._stats[path] = os.fstat(descriptor)

    def _read_blocks(self, path: str, state: State) -> Iterable[bytes]:
        backup_plan = self._plan.backup_plan
        if version := backup_plan.versions.get(path):
            assert backup_plan.content and version.state.digest
            return backup_plan.content.read_blocks(version.id, version.state.digest, version.state.size)
        assert state.digest
        if state.digest in self._plan.content_source.in_memory:
            return [self._plan.content_source.in_memory[state.digest]]
        if self._blob_writer.is_buffered(state.digest):
            self._blob_writer.flush()
        return self._blobs.iter_blocks(state.digest)

    def _flush_files(self) -> None:
        run_in_parallel(mutate.flush_file, self._descriptors)
        self._close_files()

    def _close_files(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _record_stats(self) -> None:
        """Copy each temporary file's actual mode to its entry, and its inode to its journal step."""
        for entry in (*self._plan.entries, *self._plan.backup_entries):
            path, state = entry.path, entry.after
            if not state.exists or path not in self._builder.temp_paths:
                continue
            actual = self._stats.get(path) or stat.try_lstat(self._builder.temp_paths[path])
            if actual is None:
                raise ConcurrentModificationError(path)
            self._stats[path] = actual
            if state.mode is not None and parse_attributes(state.attributes)[0][0] != actual.st_uid:
                self.paths_with_new_owner.append(path)
            has_final_mode = state.kind is not Kind.SYMLINK and path not in self._builder.temp_modes
            if has_final_mode and state.mode != S_IMODE(actual.st_mode):
                entry.after = replace(state, mode=S_IMODE(actual.st_mode))
        for step in self._builder.journal.steps:
            if step.is_new_file:
                inode = self._stats[step.target].st_ino
                version = self._plan.backup_plan.versions.get(step.target)
                digest = (version.state if version else self._plan.after_states[step.target]).digest
                step.source_identity = InodeIdentity(inode, digest=digest.hex() if digest else None)
            elif step.action is StepAction.SET_MODE and not step.source_identity.inode:
                actual = self._stats[step.source]
                step.source_identity = InodeIdentity(actual.st_ino, mode=S_IMODE(actual.st_mode))
