"""One open store: its tables, and every transaction that spans several of them.

No code outside this package opens a transaction. Each method here is one, and states whether it is durable.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from txfs.core import errors
from txfs.core.model import Branches, Entry
from txfs.core.paths import get_parent
from txfs.fs import stat
from txfs.store import migrate
from txfs.store.backup_content import BackupContent
from txfs.store.backup_removal import BackupRemover
from txfs.store.backup_totals import BackupTotals
from txfs.store.backups import BackupStore, BackupUpdate, BackupVersion
from txfs.store.blob_removal import BlobRemover
from txfs.store.blob_writer import BlobWriter
from txfs.store.blobs import BlobStore
from txfs.store.change_log import ChangeLog, NewChange
from txfs.store.change_query import ChangeQuery
from txfs.store.checkpoints import Checkpoint, CheckpointStore
from txfs.store.commands import CommandRegistry
from txfs.store.database import Database
from txfs.store.deferred import DeferredWrites
from txfs.store.encryption import load_cipher
from txfs.store.integrity import VerificationResult, check_integrity
from txfs.store.metadata import MetadataStore
from txfs.store.notices import NoticeStore
from txfs.store.read_set import ReadSetEntry, ReadSetStore
from txfs.store.ref_changes import RefChange, RefChangeStore
from txfs.store.requests import RecordedReply, RequestKey, RequestStore
from txfs.store.reservations import ReservationStore
from txfs.store.rewrite import HistoryRewriter
from txfs.store.sessions import Session, SessionStore
from txfs.store.space import MIN_BYTES_TO_OPEN, DatabaseSpace, SpaceReserve
from txfs.store.spool import HookEvent
from txfs.store.staging import StagedPath, StagingStore
from txfs.store.stat_cache import StatCache, StatCacheUpdate
from txfs.store.turns import TurnStore
from txfs.store.write_transactions import WritePhase, WriteTransactionStore


def _open_database(directory: str) -> Database:
    migrate.create_store_directory(directory)
    db = Database(directory)
    try:
        migrate.create_or_migrate(db)
        _ = db.file_identity  # From here on, a replacement of its files is detected.
    except BaseException:
        db.close()
        raise
    return db


class Store:
    """An open store. Its attributes are named after the modules that define them."""

    def __init__(self, directory: str) -> None:
        """Open the store in `directory`, a resolved path, creating or migrating it as needed."""
        self.directory = directory
        stat.register_store_directory(directory)
        self.reserve = SpaceReserve(directory)
        try:
            try:
                self._db = db = _open_database(directory)
            except errors.TxfsError as error:
                if error.code != "io" or self.reserve.get_free_bytes() >= MIN_BYTES_TO_OPEN:
                    raise
                self.reserve.release(MIN_BYTES_TO_OPEN)
                self._db = db = _open_database(directory)
        except OSError as error:
            cause = f"Could not open the store ({error.strerror})"
            hint = "Set `store` to a writable directory on a disk with free space."
            raise errors.TxfsError("io", cause, directory, hint) from error
        self.background_executor = ThreadPoolExecutor(1, "txfs-store")
        """Runs, in order, the writes that need not block their caller."""
        self.deferred = DeferredWrites(db, self.background_executor)
        self.space = DatabaseSpace(db, self.reserve)
        self.rewriter = HistoryRewriter(db)
        self.checkpoints = CheckpointStore(db)
        self.commands = CommandRegistry(db)
        self.blobs = BlobStore(db)
        self.blob_removal = BlobRemover(db, self.blobs)
        self.backups = BackupStore(db)
        self.backup_removal = BackupRemover(db)
        self.backup_totals = BackupTotals(db)
        self.has_new_backups = False
        """Whether this process has recorded backup versions that pruning has not yet considered."""
        self.stat_cache = StatCache(db)
        self.change_log = ChangeLog(db)
        self.metadata = MetadataStore(db)
        self.notices = NoticeStore(db)
        self.ref_changes = RefChangeStore(db)
        self.requests = RequestStore(db)
        self.change_query = ChangeQuery(db)
        self.sessions = SessionStore(db, self.deferred)
        self.reservations = ReservationStore(db, self.sessions)
        self.write_transactions = WriteTransactionStore(db)
        self.staging = StagingStore(db)
        self.turns = TurnStore(db)
        self.read_set = ReadSetStore(db, self.deferred)

    def close(self) -> None:
        """Attempt the deferred writes, wait for background work, and close the database."""
        self.deferred.try_flush()
        self.background_executor.shutdown()
        self.sessions.close()
        self._db.close()

    def verify_identity(self) -> None:
        """Raise `StoreReplacedError` unless the store's path still leads to the open, intact files."""
        self._db.file_identity.verify()

    def accept_identity(self) -> None:
        """Treat the current content of the store's files as intact."""
        self._db.file_identity.accept_content()

    def get_lock_holder(self) -> tuple[int, float]:
        """Return the pid that holds the writer lock and for how many seconds, or zeros."""
        return self._db.writer_lock.get_holder()

    def check_integrity(self) -> VerificationResult:
        """Verify the database and every blob."""
        return check_integrity(self._db, self.blobs)

    def open_backup_content(self, key_path: str) -> BackupContent:
        """Open backup content, or raise `BackupKeyError`. The first call binds the store to the key."""
        counters = self.metadata.get_counters()
        key_id = counters.get("key_id") or None
        try:
            cipher = load_cipher(key_path, key_id)
        except errors.BackupKeyError:
            if not counters.get("has_key_failed"):
                self.metadata.set_counters({"has_key_failed": True})
            raise
        if counters.get("has_key_failed"):
            with self._db.transaction():
                self.backup_removal.retry_keyless()
                self.metadata.set_counters({"has_key_failed": False})
        if key_id is None:
            with self._db.transaction():
                cipher = load_cipher(key_path, self.metadata.get_counters().get("key_id") or None)
                self.metadata.set_counters({"key_id": cipher.key_id})
        return BackupContent(self._db, cipher)

    def find_key_error(self, key_path: str) -> errors.BackupKeyError | None:
        """Return why backups cannot use `key_path`, or None if they can or no scan has needed a key."""
        counters = self.metadata.get_counters()
        try:
            if counters.get("key_id") or counters.get("has_key_failed"):
                load_cipher(key_path, counters.get("key_id") or None)
        except errors.BackupKeyError as error:
            return error
        return None

    def discard_backups(self) -> int:
        """Remove all backup content, then unbind the store from its key. Return the number of versions."""
        versions = self.backup_removal.list_saved()
        self.backup_removal.drop_content(versions, "no key")
        self.backup_removal.remove_unreferenced_chunks()
        self.backup_removal.retry_keyless()
        self.metadata.set_counters({"key_id": 0, "has_key_failed": False})
        return len(versions)

    def record_intent(self, write_id: int, journal: str, digests: Iterable[bytes], *, durable: bool) -> None:
        """Enter INTENT: store the journal that names the temporary files, and pin the blobs of `digests`."""
        with self._db.transaction(durable=durable):
            self.write_transactions.set_phase(write_id, WritePhase.INTENT, journal)
            self.blobs.pin(digests, write_id)

    def prepare_commit(
        self,
        write_id: int,
        journal: str,
        blob_writer: BlobWriter,
        change: NewChange,
        *,
        external: Sequence[Entry],
        predecessors: Iterable[tuple[Entry, Entry]],
        request: RequestKey | None,
        reply: RecordedReply,
        restored_backups: Iterable[BackupVersion],
        durable: bool,
    ) -> int:
        """Enter PREPARED: store the blobs, the pending change and its journal. Return the change's id.

        `external` entries are recorded first. `predecessors` pairs entries with those that they continue.
        """
        with self._db.transaction(durable=durable):
            blob_writer.flush()
            self._add_observed("external", external, change.branches)
            for entry, predecessor in predecessors:
                entry.file = predecessor.file
            change_id = self.change_log.add_change(change)
            self.backups.begin_restore(change_id, restored_backups)
            if request:
                self.requests.add(request, change.session_id, change_id, reply)
            self.write_transactions.set_phase(write_id, WritePhase.PREPARED, journal, change_id)
        return change_id

    def finalize_commit(
        self,
        write_id: int,
        change_id: int,
        transaction_id: str | None,
        *,
        read_set_updates: tuple[Session, Mapping[str, ReadSetEntry | None]] | None = None,
        problems: Iterable[tuple[str, str]] = (),
        restores_backups: bool = False,
    ) -> None:
        """Publish a pending change that is on disk. Not durable: recovery would do it again."""
        with self._db.transaction():
            for path, message in problems:
                self.metadata.report_problem(path, message)
            self.change_log.mark_reverted(change_id)
            if restores_backups:
                self.backups.finish_restore(change_id, self.change_log.get_time(change_id))
            if transaction_id:
                self.staging.end(transaction_id)
            self.write_transactions.close(write_id)
            if read_set_updates:
                self.read_set.put_all(*read_set_updates)

    def record_rollback(self, write_id: int, journal: str, change_id: int, *, durable: bool) -> None:
        """Enter ROLLING_BACK, after which recovery never completes the change."""
        with self._db.transaction(durable=durable):
            self.write_transactions.set_phase(write_id, WritePhase.ROLLING_BACK, journal, change_id)

    def abort_commit(self, write_id: int, external: Sequence[Entry] = ()) -> None:
        """Delete the pending change, if any, and record the `external` edits it detected. Not durable."""
        with self._db.transaction():
            # A prepare that reported failure may have committed anyway.
            if (write_transaction := self.write_transactions.get(write_id)) and write_transaction.change_id:
                self.backups.cancel_restore(write_transaction.change_id)
                self.change_log.delete_change(write_transaction.change_id)
            self._add_observed("external", external)
            self.write_transactions.close(write_id)

    def record_rescue(self, entry: Entry, blob_writer: BlobWriter, *, durable: bool) -> None:
        """Record content that another program saved during an interrupted change, and report it."""
        with self._db.transaction(durable=durable):
            blob_writer.flush()
            change_id = self._add_observed("rescue", [entry])
            message = f"It was saved during an interrupted change. Undo change {change_id} to restore it."
            self.metadata.report_problem(entry.path, message)

    def record_backup_rescue(
        self, version: BackupVersion, chunk_addresses: Sequence[bytes], change_id: int, *, durable: bool
    ) -> None:
        """Record a backup file that another program saved while `change_id` was restoring it."""
        with self._db.transaction(durable=durable):
            self.backups.replace_current(version, chunk_addresses, self.change_log.get_time(change_id))
            message = (
                f"A file here was saved during an interrupted change. Undo change {change_id} to restore it."
            )
            self.metadata.report_problem(get_parent(version.unit), message)

    def _add_observed(
        self, kind: str, entries: Sequence[Entry], branches: Branches | None = None
    ) -> int | None:
        if not entries:
            return None
        session_id = self.sessions.get_outside_session().id
        return self.change_log.add_change(NewChange(session_id, kind, entries, branches=branches))

    def record_unchanged_request(self, request: RequestKey, session_id: int, reply: RecordedReply) -> None:
        """Durably record a request that changed nothing."""
        with self._db.transaction(durable=True):
            self.requests.add(request, session_id, None, reply)

    def stage_paths(
        self,
        transaction_id: str,
        paths: Iterable[StagedPath],
        blob_writer: BlobWriter,
        request: RequestKey | None,
        *,
        durable: bool,
    ) -> bool:
        """Add `paths` to an open transaction. Return False, with nothing stored, if it has ended."""
        with self._db.transaction(durable=durable):
            if self.staging.get(transaction_id) is None:
                return False
            blob_writer.flush()
            self.staging.stage_paths(transaction_id, paths)
            if request:
                self.staging.add_request(transaction_id, *request)
        return True

    def record_scan(
        self,
        captured: Sequence[Entry],
        snapshot_id: int | None,
        changes: Sequence[NewChange],
        cache_update: StatCacheUpdate,
        *,
        has_concurrent_write: Callable[[], bool],
        durable: bool,
    ) -> tuple[int | None, list[int]] | None:
        """Record the results of a scan, unless `has_concurrent_write` returns True under the writer lock.

        `captured` files extend the change `snapshot_id`, or start one. Return its id and those of `changes`.
        """
        with self._db.transaction(durable=durable):
            if has_concurrent_write():
                return None
            if snapshot_id:
                self.change_log.add_entries(snapshot_id, captured)
            else:
                snapshot_id = self._add_observed("snapshot", captured)
            change_ids = [self.change_log.add_change(change) for change in changes]
            self.stat_cache.apply(cache_update)
        return snapshot_id, change_ids

    def record_backup_scan(
        self,
        update: BackupUpdate,
        change_id: int | None,
        change: NewChange | None,
        ref_changes: Sequence[RefChange],
        *,
        durable: bool,
    ) -> int | None:
        """Record a scan of the backup tiers, and return the id of the change that it belongs to, if any.

        The entries of `change` extend `change_id`, or start a change.
        """
        self.has_new_backups |= bool(update.transitions)
        with self._db.transaction(durable=durable):
            if change and change_id:
                self.change_log.add_entries(change_id, change.entries)
            elif change:
                change_id = self.change_log.add_change(change)
            if change_id:
                self.ref_changes.add(change_id, ref_changes)
            # The revision of a change is its time, and includes the backups that the same scan found.
            self.backups.apply(
                update, change_id, self.change_log.get_time(change_id) if change_id else time.time()
            )
        return change_id

    def create_checkpoint(
        self,
        name: str | None,
        branches: Mapping[str, Branches],
        session_id: int,
        replaced: Iterable[Checkpoint],
    ) -> tuple[str, int]:
        """Durably add a checkpoint of the paths in `branches`. Return its name and its last change's id."""
        with self._db.transaction(durable=True):
            change_id = self.change_log.get_last_change_id()
            for checkpoint in replaced:
                self.checkpoints.remove(checkpoint)
            return self.checkpoints.add(name, branches, change_id, session_id), change_id

    def update_turn(self, session: Session, event: HookEvent, check_cancelled: Callable[[], None]) -> None:
        """Apply a hook event to the session's turn, commands, calls and reservations. Not durable."""
        with self._db.transaction():
            check_cancelled()
            timestamp = event.time_ns / 1e9
            root = event.roots[0] if event.phase == "prompt" else None
            self.sessions.set_state(session, root, ended=event.phase == "end")
            if event.phase in ("stop", "end"):
                descendants = self.sessions.list_descendants(session) if event.phase == "end" else []
                for each in (session, *descendants):
                    self._end_commands(each)
                    self.turns.end(each.id, timestamp)
                    self.sessions.clear_announced_calls(each)
                    if event.phase == "end" or each.parent_id:
                        self.reservations.release_all(each.id)
            elif event.phase == "prompt" and event.continues_turn:
                self.turns.resume_after_task(session.id, event.turn, event.prompt)
            elif event.phase == "prompt":
                self._end_commands(session)  # An interrupted turn has no stop event.
                self.turns.begin(session.id, event.turn, event.prompt, timestamp)
            else:
                self.turns.resume(session.id, event.turn)
            if event.announced_call:
                self.sessions.announce_call(session, event.announced_call)
            if event.adopted_change:
                self.turns.adopt_change(session, event.adopted_change)

    def _end_commands(self, session: Session) -> None:
        for command in self.commands.list_running():
            if command.session_id == session.id and command.lock_number is None:
                self.commands.end(command)

    def relink(self, old: str, new: str, same_files: Iterable[tuple[int, int]]) -> None:
        """Durably move the history of the directory `old` to `new`, and merge the pairs of file ids."""
        with self._db.transaction(durable=True):
            self.rewriter.merge_file_ids(same_files)
            self.stat_cache.invalidate_subtree(old)
            self.stat_cache.invalidate_subtree(new)
            self.backup_removal.prepare_relink(old, new)
            self.rewriter.move_paths(old, new)
