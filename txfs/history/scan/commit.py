"""Commits the results of a scan to the change log, concurrently with other sessions' writes.

A scan takes no path lock, so it may observe a partial write. Its entries are therefore validated, in the
transaction that records them, against the writes that overlapped it. If one touched the same path, the
uncommitted directories are scanned again under a lock.
"""

import math
import os
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from txfs.core import errors
from txfs.core.model import UNKNOWN, Entry, Kind, Outcome
from txfs.core.paths import collect_ancestors, iter_ancestors, make_lock_key
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock
from txfs.fs import stat
from txfs.fs.git import get_file_branches
from txfs.history.backups import describe_ref_changes, describe_versions, make_anchor_entry
from txfs.history.git_refs import detect_ref_changes
from txfs.history.scan.background_writes import separate_backup_writes, separate_versioned_writes
from txfs.history.scan.backup_capture import BackupCapture
from txfs.history.scan.backup_priority import (
    list_missed_transitions,
    postpone_repositories,
    split_repository_pairs,
)
from txfs.history.scan.backup_units import reassign_split_units, unattribute_nested_worktrees
from txfs.history.scan.backup_walk import BackupWalker
from txfs.history.scan.compare import ScanDelta, StateComparator
from txfs.history.scan.database_capture import capture_databases
from txfs.history.scan.git_changes import split_git_changes
from txfs.history.scan.moves import detect_moves
from txfs.history.scan.priority import POSTPONEMENT_REASONS, CapturePolicy
from txfs.history.scan.shares import AuthorKey, ScanAuthors, Share, get_change_time
from txfs.history.scan.traversal import DirectoryScanResult, DirtyPaths, TreeScanner
from txfs.history.scan.unpushed_pack import update_unpushed_packs
from txfs.store.backups import BackupTransition, BackupUpdate
from txfs.store.blob_writer import BackgroundBlobWriter
from txfs.store.change_log import NewChange
from txfs.store.change_query import ChangeFilter
from txfs.store.commands import RunningCommand
from txfs.store.spool import Spool
from txfs.store.stat_cache import StatCacheUpdate

_BATCH_ENTRIES = 500


class ScanCommitter:
    """Runs one scan of `root` and commits it. The caller must hold the tree's scan lock.

    `ended` is the command or the built-in edit whose end the scan follows, if any.
    """

    def __init__(
        self, context: RequestContext, root: str, write_id: int, ended: RunningCommand | None = None
    ) -> None:
        self.outcomes: list[Outcome] = []
        """The recorded changes; if there is an `ended` command, only its own."""
        self.stopped_by: str | None = None
        self.has_deferred_changes = False
        """Whether differences were left for the replay of a deferred hook event."""
        self._context = context
        self._store = store = context.store
        self._root = root
        self._authors = ScanAuthors(store, root, ended)
        self._entries: list[Entry] = []
        self._extensible_outcomes: dict[AuthorKey, Outcome] = {}
        """By author, the change that the transitions of the backup tiers can join."""
        self._blob_writer = BackgroundBlobWriter(store.blobs, write_id, store.background_executor)
        self._comparator = StateComparator(context, self._blob_writer)
        self._snapshot_id: int | None = None
        self._start_watermark = self._validated_watermark = store.change_log.get_commit_watermark()
        self._start_time = time.time()
        self._written_paths: set[str] = set()
        self._excluded_names: dict[str, dict[str, str]] = {}
        self._policy = CapturePolicy(context.scan_deadline)

    def scan_tree(self, dirty_paths: DirtyPaths | None, before_listing: Callable[[str], None]) -> None:
        """Scan the tree, or only `dirty_paths`, and commit the differences."""
        self._authors.wait_for_git()
        results = self._walk_tree(dirty_paths, before_listing, is_locked=False)
        if not self._commit(results, is_locked=False, is_final=True):
            with acquire_path_lock(self._context, [self._root], "scan"):
                contested = DirtyPaths({result.directory for result in results})
                results = self._walk_tree(contested, before_listing, is_locked=True)
                self._commit(results, is_locked=True, is_final=True)
        walker = BackupWalker(self._context, self._root, dirty_paths, before_listing)
        capture = BackupCapture(self._context, self._root)
        policy = self._policy
        file_pairs, repository_pairs = split_repository_pairs(walker.walk_excluded(self._excluded_names))
        capture.add_pairs(reassign_split_units(file_pairs))
        postponed_units: set[str] = set()
        if policy.postponed_directories:
            self._save_postponed(before_listing)
            placeholders = postpone_repositories(policy, repository_pairs)
            capture.add_pairs(placeholders.values())
            postponed_units.update(placeholders)
        for pairs in (repository_pairs, walker.walk_objects()):
            capture.add_pairs(pair for pair in pairs if not (pair.new and pair.new.unit in postponed_units))
        if not self.stopped_by:
            capture.add_pairs(walker.walk_unvisited())
        update = capture.finish()
        update.transitions = unattribute_nested_worktrees(update.transitions, self._root)
        update.transitions += list_missed_transitions(policy, self._store)
        self._commit_backups(update)

    def _save_postponed(self, before_listing: Callable[[str], None]) -> None:
        """Save the postponed files until the deadline. The next scan, a full one, saves the remainder."""
        policy, self.has_deferred_changes = self._policy, True
        if not (policy.is_expired() or self.stopped_by):
            policy.is_first_pass = False
            directories = DirtyPaths(set(policy.postponed_directories))
            self._commit(self._walk_tree(directories, before_listing, is_locked=False), is_locked=False)

    def mark_postponed_deleted(self) -> None:
        """Make `scan_tree` report the postponed files of a deleted root, whose listings it will not find."""
        for directory, reasons in self._store.stat_cache.iter_excluded(self._root):
            paths = {os.path.join(directory, n): r for n, r in reasons.items() if r in POSTPONEMENT_REASONS}
            self._policy.missed_paths |= {
                path: (reason, True)
                for path, reason in paths.items()
                if not self._store.change_log.get_head(path)
            }

    def scan_secrets(self, paths: Iterable[str]) -> None:
        """Scan only the denied `paths`, into the backup tiers."""
        walker = BackupWalker(self._context, self._root, DirtyPaths(), lambda directory: None)
        capture = BackupCapture(self._context, self._root)
        capture.add_pairs(map(walker.pair_path, paths))
        self._commit_backups(capture.finish())

    def _commit_backups(self, update: BackupUpdate) -> None:
        """Record `update`. What it modified or deleted joins its author's change, or starts one."""
        update_unpushed_packs(self._context, update)
        capture_databases(self._context, update, self._entries, self._start_watermark)
        transitions = update.transitions
        if transitions and (
            is_before_cutoff := _make_cutoff_filter(Spool(self._store.directory), self._root)
        ):
            selected = [each for each in transitions if not each.old or is_before_cutoff(each.old.path)]
            self.has_deferred_changes |= len(selected) < len(transitions)
            transitions = selected
        refreshed = update.refreshed
        for share in self._authors.split_transitions(transitions) if transitions or refreshed else ():
            if share.items or refreshed:
                self._commit_backup_share(share, BackupUpdate(share.items, refreshed))
                refreshed = []

    def _commit_backup_share(self, share: Share[BackupTransition], update: BackupUpdate) -> None:
        template, outcome = share.template, self._extensible_outcomes.get(share.key)
        outcome = outcome or self._resume_interrupted_change(share)
        separate_backup_writes(self._context, template, update, has_change=bool(outcome))
        transitions = update.transitions
        ended = [replace(t.old, is_deleted=t.is_deletion) for t in transitions if t.old and t.is_attributed]
        # A log that grows between commands would otherwise add an external change to history at every scan.
        is_notable = outcome or share.author or share.open_edits or any(v.is_deleted for v in ended)
        ref_changes = detect_ref_changes(self._context, transitions) if is_notable else []
        # A commit loses nothing, so by itself it is not a change.
        rewritten = {each.git_directory for each in ref_changes if not each.is_fast_forward}
        change = None
        if is_notable and (ended or rewritten):
            repositories = filter(None, map(self._store.backups.get_current, rewritten))
            anchor = make_anchor_entry(self._context, [*ended, *repositories])
            anchor.uncertain = template.is_uncertain
            change = replace(template, entries=[anchor], branches=None)
        change_id = self._store.record_backup_scan(
            update, outcome.change if outcome else None, change, ref_changes, durable=bool(transitions)
        )
        if change and change_id:
            self._extensible_outcomes.pop(share.key, None)
            self._authors.register_change(share, change_id, change.entries if share.contested else ())
            outcome = outcome or self._add_outcome(share.author, Outcome(change_id, []))
            versioned = {entry.path for entry in outcome.entries}
            outcome.backups += describe_versions(
                self._context, ended, has_versioned_entry=versioned.__contains__
            )
            outcome.notes = describe_ref_changes(self._context, change_id, [self._root])

    def _resume_interrupted_change(self, share: Share[BackupTransition]) -> Outcome | None:
        """Return the change that an earlier attempt of this scan recorded without its backups, if any."""
        command, template, store = self._authors.ended, share.template, self._store
        if not command or share.author is not command or command.start_time == -math.inf:
            return None
        if command.absent_paths is not None or not any(each.is_attributed for each in share.items):
            return None
        since_start = ChangeFilter(paths=[self._root], after=command.details.last_change_id)
        change_id = next(store.change_query.iter_change_ids(since_start), None)
        change = store.change_log.get_change(change_id) if change_id else None
        if (
            not change
            or change.id in command.details.parts
            or store.change_query.list_anchor_paths(change.id)
        ):
            return None
        author = store.change_log.get_session_id(change.id), change.kind, change.reason
        if author != (template.session_id, template.kind, template.reason):
            return None
        return self._add_outcome(command, Outcome(change.id, list(store.change_log.iter_entries(change.id))))

    def _add_outcome(self, author: RunningCommand | None, outcome: Outcome) -> Outcome:
        if self._authors.ended is None or self._authors.ended is author:
            self.outcomes.append(outcome)
        return outcome

    def scan_paths(self, paths: Collection[str], was_absent: Callable[[str], bool] | None) -> list[str]:
        """Scan only `paths`, even if they are ignored, and return those that do not exist.

        Without `was_absent`, no absence was observed, so a new file is captured and not recorded as created.
        """
        result, absent, change_log = DirectoryScanResult(self._root), [], self._store.change_log
        with acquire_path_lock(self._context, [path for path in paths if not os.path.isdir(path)], "scan"):
            for path in paths:
                with errors.translate_errors(path):
                    file_stat, head = stat.stat_path(path), change_log.get_head(path)
                    if not file_stat.state.exists:
                        absent.append(path)
                    is_new = bool(was_absent and was_absent(path))
                    if is_new or Kind.DIRECTORY not in (file_stat.state.kind, head and head.state.kind):
                        self._comparator.compare(file_stat, result.delta, was_covered=is_new or bool(head))
            self._blob_writer.flush()
            if not was_absent:
                _capture_creations(result.delta)
            if result.delta.paths:
                self._commit([result], is_locked=True)
        # Files that are newer than the event did not exist at its time.
        if self.has_deferred_changes and was_absent:
            heads = {path: change_log.get_head(path) for path in paths}
            absent += [p for p, head in heads.items() if (not head.state.exists if head else was_absent(p))]
        return absent

    def _walk_tree(
        self, dirty_paths: DirtyPaths | None, before_listing: Callable[[str], None], *, is_locked: bool
    ) -> list[DirectoryScanResult]:
        """Commit captured files in batches. Return the other results, which must form one change."""
        scanner = TreeScanner(self._context, self._root, self._comparator, self._policy)
        pending, batch, batch_size = [DirectoryScanResult(self._root)], [], 0

        def commit_batch(results: list[DirectoryScanResult]) -> None:
            if not self._commit(results, is_locked=is_locked, durable=False):
                pending.extend(results)

        try:
            for result in scanner.scan_directories(dirty_paths, before_listing):
                delta = result.delta
                if (
                    delta.changed
                    or delta.unattributed
                    or delta.removed_excluded_count
                    or result.dropped_directories
                ):
                    pending.append(result)
                    continue
                batch.append(result)
                batch_size += 1 + len(delta.captured)
                if batch_size >= _BATCH_ENTRIES:
                    self._blob_writer.run_after_flush(partial(commit_batch, batch))
                    batch, batch_size = [], 0
            self._blob_writer.flush()
        finally:
            self._blob_writer.wait_for_pending()
        self.stopped_by = self.stopped_by or scanner.stopped_by
        self._excluded_names |= scanner.excluded_names
        return pending + batch

    def _commit(
        self,
        results: list[DirectoryScanResult],
        *,
        is_locked: bool,
        is_final: bool = False,
        durable: bool = True,
    ) -> bool:
        """Record `results` atomically. Return False, recording nothing, if a concurrent write conflicts."""
        delta = ScanDelta()
        for result in results:
            delta.extend(result.delta)
        paths = delta.paths
        default: Share[Entry] = self._authors.make_default_share()
        git_split = split_git_changes(self._context, self._blob_writer, self._root, default.template, delta)
        detect_moves(delta, self._store)
        selected = _select_before_cutoff(Spool(self._store.directory), self._root, delta.changed)
        if len(selected) < len(delta.changed):
            # Leave the stat cache unchanged, so that the next scan detects the remainder.
            self.has_deferred_changes, delta.changed, results, is_final = True, selected, [], False
        separate_versioned_writes(self._context, default.template, delta)
        shares = self._authors.split_entries(delta.changed, delta.unattributed)
        changes = git_split.changes + list(map(_build_change, shares))
        cache_update = StatCacheUpdate(
            [directory for result in results for directory in result.dropped_directories],
            [(result.directory, result.listing) for result in results if result.listing],
            (self._root, self._start_watermark, self._start_time)
            if is_final and not self.stopped_by
            else None,
        )
        recorded = self._store.record_scan(
            delta.captured,
            self._snapshot_id,
            changes,
            cache_update,
            has_concurrent_write=lambda: bool(paths) and not is_locked and self._has_concurrent_write(paths),
            durable=durable and bool(paths or self._snapshot_id),
        )
        if recorded is None:
            return False
        self._snapshot_id, change_ids = recorded
        if is_final and not self.stopped_by:
            git_split.save_offsets(self._store, self._root, self._start_time)
        change_shares = [*(None for _ in git_split.changes), *shares]
        for share, change, change_id in zip(change_shares, changes, change_ids, strict=True):
            self._entries += change.entries
            outcome = self._add_outcome((share or default).author, Outcome(change_id, list(change.entries)))
            if share:
                self._extensible_outcomes[share.key] = outcome
                self._authors.register_change(share, change_id, share.contested)
        return True

    def _has_concurrent_write(self, paths: set[str]) -> bool:
        store, after = self._store, self._validated_watermark
        self._written_paths |= store.change_query.find_modified_after(
            after, self._root, excluded_kind="snapshot"
        )[0]
        self._validated_watermark = store.change_log.get_commit_watermark()
        if not self._written_paths.isdisjoint(paths):
            return True
        key_sets = (write.lock_keys for write in store.write_transactions.list_open())
        path_locks = (key_set for key_set in key_sets if any(map(os.path.isabs, key_set.keys)))
        return any(key_set.covers(make_lock_key(path)) for key_set in path_locks for path in paths)


def _build_change(share: Share[Entry]) -> NewChange:
    """The branches are those at the start of the command, since an undo would restore their files."""
    template, entries = share.template, sorted(share.items, key=lambda entry: entry.path)
    branches = get_file_branches(path for entry in entries for path in entry.paths)
    initial = {key: (template.branches or {}).get(key, branch) for key, branch in branches.items()}
    return replace(template, entries=entries, branches=initial, is_uncertain=False)


def _capture_creations(delta: ScanDelta) -> None:
    delta.captured += [replace(entry, before=UNKNOWN) for entry in delta.changed if not entry.before.exists]
    delta.changed = [entry for entry in delta.changed if entry.before.exists]


def _make_cutoff_filter(spool: Spool, root: str) -> Callable[[str], bool] | None:
    """Return whether a path changed before the tree's oldest deferred hook event, or None if there is none.

    Later events own what is newer. This applies to the replay of that event, and to a scan that was
    suspended while it was deferred.
    """
    events = (event for event in spool.read_events() if event.overlaps(root))
    if (oldest := next(events, None)) is None:
        return None
    cutoff = deletion_cutoff = oldest.time_ns / 1e9
    if oldest.phase in ("after", "stop"):
        # A deletion has only an upper bound, its directory's time. The last earlier command owns it.
        starts = (e.time_ns / 1e9 for e in events if e.tool_call and e.tool_call.paths is None)
        deletion_cutoff = next(starts, math.inf)

    def is_before_cutoff(path: str) -> bool:
        for candidate in (path, *iter_ancestors(path)):
            if status := stat.try_lstat(candidate):
                return get_change_time(status) <= (cutoff if candidate == path else deletion_cutoff)
        return False

    return is_before_cutoff


def _select_before_cutoff(spool: Spool, root: str, entries: list[Entry]) -> list[Entry]:
    is_before_cutoff = _make_cutoff_filter(spool, root) if entries else None
    if is_before_cutoff is None:
        return entries
    selected = {entry.path for entry in entries if is_before_cutoff(entry.path)}
    # A new directory's time advances with each new child, so it is selected with the first of them.
    parents = collect_ancestors(e.path for e in entries if e.path in selected and e.after.exists)
    selected.update(e.path for e in entries if e.after.kind is Kind.DIRECTORY and e.path in parents)
    return [entry for entry in entries if entry.path in selected]
