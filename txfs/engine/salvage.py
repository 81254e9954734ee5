"""Preserve the content that other programs wrote while a change was interrupted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from txfs.core.model import ABSENT, Entry, Kind, State
from txfs.core.paths import get_basename, get_parent, join_path
from txfs.engine.journal import InodeIdentity
from txfs.engine.prepare import collect_digests
from txfs.fs import rename, stat
from txfs.fs.sandbox.resolve import TEMP_PREFIX
from txfs.fs.stat import FileStat
from txfs.store.backup_content import BackupContent
from txfs.store.backups import BackupVersion
from txfs.store.blob_writer import BlobWriter
from txfs.store.store import Store


class ContentSalvager:
    """Saves the files that recovery would otherwise remove, or that history would lose track of."""

    def __init__(self, store: Store, write_id: int, change_id: int, key_path: str | None) -> None:
        self._store = store
        self._change_id = change_id
        self._key_path = key_path
        self._entries = list(store.change_log.iter_entries(change_id))
        self._file_ids = {entry.path: entry.file for entry in self._entries}
        self._blob_writer = BlobWriter(store.blobs, write_id)

    @cached_property
    def _saved_digests(self) -> set[bytes]:
        return set(filter(self._store.blobs.has_blob, collect_digests(self._entries)))

    @cached_property
    def _restored_backups(self) -> dict[str, BackupVersion]:
        versions = self._store.backups.list_restored_by(self._change_id) if self._key_path else ()
        return {version.path: version for version in versions}

    @cached_property
    def _backup_content(self) -> BackupContent:
        assert self._key_path
        return self._store.open_backup_content(self._key_path)

    @cached_property
    def _backup_addresses(self) -> set[bytes | None]:
        histories = map(self._store.backups.list_versions, self._restored_backups)
        return {version.state.digest for history in histories for version in history if not version.omission}

    def has_content_of(self, file_stat: FileStat, identity: InodeIdentity) -> bool:
        """Return whether the file has the content that the journal recorded in `identity`."""
        if identity.digest is None or not file_stat.state.has_content:
            return identity.digest is None
        stat.load_state(file_stat)
        digest, expected = file_stat.state.digest, bytes.fromhex(identity.digest)
        if digest and digest != expected and self._restored_backups:
            return self._backup_content.compute_address(digest) == expected
        return digest == expected

    def has_unsaved_content(self, file_stat: FileStat) -> bool:
        """Return whether the file has content that the change did not save."""
        if file_stat.state.has_content and not file_stat.is_loaded:
            stat.load_state(file_stat)
        digest = file_stat.state.digest
        if digest is None or digest in self._saved_digests:
            return False
        return (
            not self._restored_backups
            or self._backup_content.compute_address(digest) not in self._backup_addresses
        )

    def rescue_content(self, scratch_subtree: Sequence[FileStat], user_path: str) -> None:
        """Durably record the unsaved files of `scratch_subtree` as earlier versions below `user_path`."""
        change_log = self._store.change_log
        for file_stat in filter(self.has_unsaved_content, scratch_subtree):
            path = user_path + file_stat.path.removeprefix(scratch_subtree[0].path)
            if version := self._restored_backups.get(path):
                self._rescue_backup(file_stat, version)
                continue
            before, after = self._save_file(file_stat), self._save_file(stat.stat_path(path))
            head = change_log.get_head(path)
            # An interrupted recovery may have recorded it already.
            is_recorded = head and (head.entry.before, head.state) == (before, after)
            if before.differs_from(after) and not is_recorded:
                file_id = self._file_ids.get(path) or (change_log.resolve_file_id(head) if head else 0)
                entry = Entry(path, before, after, file=file_id)
                self._store.record_rescue(entry, self._blob_writer, durable=True)

    def _rescue_backup(self, file_stat: FileStat, restored: BackupVersion) -> None:
        """Save the file in its own tier: versioned history is not encrypted."""
        saved = self._backup_content.save(stat.stream_content(file_stat))
        self._backup_content.flush()
        state = replace(file_stat.state, digest=saved.address, size=saved.size)
        version = BackupVersion(restored.path, restored.unit, restored.tier, state, file_stat.mtime_ns)
        self._store.record_backup_rescue(version, saved.chunk_addresses, self._change_id, durable=True)

    def find_external_changes(self) -> list[Entry]:
        """After a rollback, return an entry for each file that differs from its saved before state.

        The change's own entries are about to be deleted, and may be the only references to that state.
        """
        external_entries = []
        for entry in self._entries:
            if entry.before.digest not in self._saved_digests:
                continue
            file_stat = stat.stat_path(entry.old_path)
            try:
                if not self.has_unsaved_content(file_stat) and not entry.before.differs_from(file_stat.state):
                    continue
                state = self._save_file(file_stat)
            except PermissionError:
                state = file_stat.state
            external_entries.append(Entry(entry.old_path, entry.before, state, file=entry.file))
        self._blob_writer.flush()
        return external_entries

    def _save_file(self, file_stat: FileStat) -> State:
        if not file_stat.state.has_content:
            return ABSENT if file_stat.state.kind is Kind.SPECIAL else file_stat.state
        data = stat.load_state(file_stat)
        blocks = stat.read_blocks(file_stat.path) if data is None else [data]
        return replace(file_stat.state, digest=self._blob_writer.add_blocks(blocks, file_stat.state.size))

    def relocate_scratch(self, scratch_path: str, user_path: str) -> str:
        """Rename a user file whose `user_path` was reused to a visible name, and return its new path."""
        suffix, name = get_basename(scratch_path).removeprefix(TEMP_PREFIX), get_basename(user_path)
        new_path = join_path(get_parent(scratch_path), f"recovered-{suffix}-{name[-50:]}")
        self._store.metadata.report_problem(new_path, f"Recovery moved {name} here: its path is in use.")
        rename.repair_rename(new_path, scratch_path, 1)  # An earlier attempt may have been interrupted.
        rename.rename_no_replace(scratch_path, new_path)
        return new_path
