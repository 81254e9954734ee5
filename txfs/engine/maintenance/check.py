"""Verify the database, every blob, the backups and the journals of a store."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from txfs.core.errors import LostBackupKeyError, TxfsError
from txfs.core.model import format_version
from txfs.engine import recovery
from txfs.engine.maintenance.prune_backups import save_backup_size
from txfs.store.store import Store
from txfs.store.write_transactions import WritePhase

StoreComponent = Literal["database", "content", "key", "journal"]
REPAIR_HINTS: dict[StoreComponent, str] = {
    "database": "Stop txfs, and restore the store's directory from a backup, or move it away to start a new "
    "history. Your files are not affected.",
    "content": "txfs will not write these versions to a file. `txfs check --repair` drops them, so that "
    "they can be saved again.",
    "key": "The backups were not verified. Versioned history works without the key.",
    "journal": "Its files accept no writes until it is recovered, which every call retries. Repair or mount "
    "their disk.",
}


@dataclass(frozen=True, slots=True)
class IntegrityFinding:
    """One problem in one component of the store."""

    part: StoreComponent
    message: str


@dataclass(slots=True)
class IntegrityReport:
    """The result of a check. `versions` and `size` count the verified blobs; `dropped`, the removed ones."""

    store: str
    findings: list[IntegrityFinding] = field(default_factory=list)
    versions: int = 0
    size: int = 0
    dropped: int = 0
    backup_versions: int = 0
    backup_size: int = 0
    discarded: int = 0
    """The backup versions that `reset_key` removed because their key is lost."""

    @property
    def ok(self) -> bool:
        """Whether `findings` is empty."""
        return not self.findings


def check_store(
    store: Store, key_path: str | None = None, *, repair: bool = False, reset_key: bool = False
) -> IntegrityReport:
    """Verify the store, and with `key_path` its backups.

    `repair` drops corrupt versions. `reset_key` discards all backups if their key is lost.
    """
    result = store.check_integrity()
    findings = [IntegrityFinding("database", message) for message in result.database_errors]
    report = IntegrityReport(store.directory, findings, result.blob_count, result.byte_count)
    if findings:
        return report
    if repair and result.corrupt_blobs:
        report.dropped = len(store.blob_removal.remove_blobs((blob.id for blob in result.corrupt_blobs), ()))
        for root in store.stat_cache.get_scans():  # The next scan then saves what is still on disk.
            store.stat_cache.invalidate_subtree(root)
    elif result.corrupt_blobs:
        digests = [blob.digest or b"" for blob in result.corrupt_blobs]
        rows = store.rewriter.find_entries_by_digest(set(filter(None, digests)))
        paths = {state.digest: entry.path for _, entry in rows for state in (entry.before, entry.after)}
        for digest in digests:
            suffix = f" of {paths[digest]}" if digest in paths else ""
            message = f"Version {format_version(digest)}{suffix} is damaged."
            findings.append(IntegrityFinding("content", message))
    if key_path:
        if reset_key and isinstance(store.find_key_error(key_path), LostBackupKeyError):
            report.discarded = store.discard_backups()
            save_backup_size(store)
        _check_backups(store, key_path, report, repair=repair)
    findings.extend(_find_unrecoverable_writes(store))
    return report


def _check_backups(store: Store, key_path: str, report: IntegrityReport, *, repair: bool) -> None:
    if error := store.find_key_error(key_path):
        report.findings.append(IntegrityFinding("key", f"{error.cause}: {key_path}. {error.hint}"))
    if error or not store.metadata.get_counters().get("key_id"):
        return
    report.backup_versions, report.backup_size, corrupt_ids = store.open_backup_content(
        key_path
    ).verify_versions()
    corrupt = (
        [each for each in store.backup_removal.list_saved() if each.id in corrupt_ids] if corrupt_ids else []
    )
    if repair and corrupt:
        store.backup_removal.drop_content(corrupt, "corrupt")
        store.backup_removal.remove_unreferenced_chunks()  # Otherwise a scan would refer to them again.
        save_backup_size(store)
        report.dropped += len(corrupt)
    else:
        report.findings += [IntegrityFinding("content", f"A backup of {v.path} is corrupt.") for v in corrupt]


def _find_unrecoverable_writes(store: Store) -> Iterator[IntegrityFinding]:
    """Retry the recovery of each journal without a live owner, and yield those that stay open."""
    is_locked = store.write_transactions.liveness_locks.is_locked
    for write in store.write_transactions.list_open():
        if write.phase is WritePhase.QUEUED or is_locked(write.lock_number):
            continue
        try:
            recovery.recover_if_dead(store, write.id, write.lock_number, can_defer=True)
            cause = "its directory is missing"
        except (TxfsError, OSError) as error:
            cause = error.cause if isinstance(error, TxfsError) else str(error)
        if store.write_transactions.is_open(write.id) and not is_locked(write.lock_number):
            yield IntegrityFinding("journal", f"A change by {write.owner} is not finished: {cause}.")
