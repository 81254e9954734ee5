"""Decides which paths to scan, and runs the scans: for checkpoints, commands and external edits."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from txfs.core import errors
from txfs.core.errors import TxfsError
from txfs.core.model import Branches, Outcome
from txfs.core.paths import get_parent, is_within, iter_ancestors
from txfs.engine.context import RequestContext
from txfs.engine.locks import acquire_path_lock
from txfs.fs.git import get_directory_branches
from txfs.fs.walk import TreeWalker
from txfs.history.backups import describe_ref_changes, describe_versions
from txfs.history.revisions import is_change_id_or_time
from txfs.history.scan.call_details import describe_call
from txfs.history.scan.commit import ScanCommitter
from txfs.history.scan.coverage import Coverage, compute_coverage
from txfs.history.scan.deleted_root import check_root, identify_lineage, record_root_deletion
from txfs.history.scan.edit_verification import verify_edit
from txfs.history.scan.heartbeat import publish_progress
from txfs.history.scan.settlement import settle_call
from txfs.history.scan.watcher import WatcherPool
from txfs.store.commands import CommandDetails, RunningCommand
from txfs.store.spool import ClientToolCall, HookEvent
from txfs.store.stat_cache import StatCacheReader

_MAX_NAME_CHARS = 100


@dataclass(slots=True)
class ScanResult:
    """What a scan added to history: one outcome for each root and author."""

    outcomes: list[Outcome] = field(default_factory=list)
    coverage: Coverage | None = None
    checkpoint: str | None = None
    change: int = 0
    """The last change that the checkpoint includes."""


class _ScanTarget(NamedTuple):
    root: str
    paths: list[str] | None = None
    """If set, the only paths to scan: files, each preceded by its ancestors below `root`."""
    secret_paths: Sequence[str] = ()
    """Denied files to scan along with `paths`."""


class ScanRecorder:
    """Runs the scans of one request, and accumulates their result."""

    def __init__(
        self,
        context: RequestContext,
        watchers: WatcherPool,
        *,
        event: HookEvent | None = None,
        check_cancelled: Callable[[], None] = lambda: None,
    ) -> None:
        self._context = context
        self._store = context.store
        self._watchers = watchers
        self._is_deferred = bool(event and event.deferral_cause)
        self._event_time = event.time_ns / 1e9 if event else time.time()
        self._check_cancelled = check_cancelled
        self._result = ScanResult()
        self._stopped_by: str | None = None

    def record_changes(
        self, paths: Sequence[str] | None = None, *, skip_if_command_running: bool = False
    ) -> ScanResult:
        """Record how `paths`, or else the roots, differ from history."""
        for target in self._resolve_targets(paths):
            with self._lock_scan(target.root) as write_id:
                if not (skip_if_command_running and self._store.commands.find_overlapping(target.root)):
                    self._scan_target(target, write_id)
        return self._result

    def record_with_coverage(self) -> ScanResult:
        """Scan the roots in which no command is running, and report the coverage of all."""
        self.record_changes(skip_if_command_running=True)
        self._result.coverage = compute_coverage(self._context, self._context.sandbox.roots, self._stopped_by)
        return self._result

    def create_checkpoint(self, name: str | None, path: str | None) -> ScanResult:
        """Scan `path`, or else the roots, and name the result. It replaces the session's own of that name."""
        context, store, name = self._context, self._store, (name or "").strip()
        if len(name) > _MAX_NAME_CHARS or not name.isprintable() or is_change_id_or_time(name):
            hint = f"Use up to {_MAX_NAME_CHARS} printable characters that are neither a number nor a time."
            raise TxfsError("invalid", "Invalid checkpoint name", ascii(name[:_MAX_NAME_CHARS]), hint)
        if path:
            roots = [context.sandbox.resolve_readable_path(path)]
            if not os.path.lexists(roots[0]):
                raise errors.make_file_not_found_error(roots[0])
        else:
            roots = [target.root for target in self._resolve_targets(None)]
        replaced = [existing for existing in store.checkpoints.find_by_name(name) if existing.path in roots]
        for existing in replaced:
            if existing.session != context.session.name:
                hint = "Choose another name, or delete it with `txfs checkpoint --delete`."
                raise TxfsError("exists", f"{existing.session} has a checkpoint of that name", name, hint)
        result, session_id = self.record_changes(roots), context.session.id
        branches = {root: self._get_branches(root) for root in roots}
        result.checkpoint, result.change = store.create_checkpoint(
            name or None, branches, session_id, replaced
        )
        result.coverage = compute_coverage(context, roots, self._stopped_by)
        if (
            not os.path.isdir(roots[0])
            and (head := store.change_log.get_head(roots[0]))
            and head.state.digest
        ):
            result.coverage.files, result.coverage.size = 1, head.state.size
        return result

    def begin_command(self, call: ClientToolCall, lock_number: int | None = None) -> ScanResult:
        """Record the existing differences, so that they are not attributed to `call`, and register it."""
        targets, commands = self._resolve_targets(call.paths), self._store.commands
        details = describe_call(call)
        for parent in self._list_own_commands() if call.parent_key else ():
            if parent.key == call.parent_key:
                commands.end(parent)
        if details.effects.is_read_only:
            self._scan_around_read()
        for target in () if details.effects.is_read_only else targets:
            root = target.root
            with self._lock_scan(root) as write_id:
                if self._find_command(call.key, root):
                    continue
                absent = self._scan_target(target, write_id)
                edit_paths = [path for path in target.paths or () if not os.path.isdir(path)]
                observed = replace(
                    details,
                    edit_paths=[*edit_paths, *target.secret_paths],
                    replay_delay=time.time() - self._event_time if self._is_deferred else 0,
                    last_change_id=self._store.change_log.get_last_change_id(),
                    lineage=identify_lineage(root) if absent is None else [],
                )
                identity = self._context.session.id, call.key, root
                branches = self._get_branches(root) if absent is None else {}
                commands.begin(
                    RunningCommand(*identity, time.time(), absent, lock_number, branches, observed)
                )
        if lock_number is not None or self._stopped_by:
            roots = (target.root for target in targets)
            self._result.coverage = compute_coverage(self._context, roots, self._stopped_by)
        return self._result

    def end_command(self, call: ClientToolCall) -> ScanResult:
        """Record the differences since `begin_command`. The result has the changes attributed to `call`."""
        details = describe_call(call)
        if details.effects.is_read_only:
            return self._scan_around_read()
        missing = self._list_missing_targets(call.key) if call.paths is None else []
        has_roots = not missing or any(map(os.path.isdir, self._context.sandbox.roots))
        # Missing roots come first, or the backup tier of a root around one would take part of its deletion.
        for target in missing + (self._resolve_targets(call.paths) if has_roots else []):
            with self._lock_scan(target.root) as write_id:
                self._end_in_target(call, details, target, write_id, is_missing=target in missing)
        return self._result

    def _scan_around_read(self) -> ScanResult:
        """A command that only reads needs no baseline, and its scan must not split another's change."""
        self.record_changes(skip_if_command_running=True).outcomes.clear()
        return self._result

    def _end_in_target(
        self,
        call: ClientToolCall,
        details: CommandDetails,
        target: _ScanTarget,
        write_id: int,
        *,
        is_missing: bool,
    ) -> None:
        store, registered = self._store, self._find_command(call.key, target.root)
        if registered:
            check_root(store, registered)
        command = registered or self._reconstruct_command(call.key, details, target)
        edit_paths = [] if call.has_failed else [*(target.paths or ()), *target.secret_paths]
        details = replace(command.details, kind=details.kind, reason=details.reason, edit_paths=edit_paths)
        command = replace(command, details=details, end_time=self._event_time)
        earlier_ids = list(details.parts)
        if is_missing:
            committer = ScanCommitter(self._context, target.root, write_id, command)
            record_root_deletion(store, command, committer)
            self._result.outcomes += committer.outcomes
        else:
            self._scan_target(target, write_id, command)
        settled_ids = settle_call(store, command, earlier_ids)
        if registered and edit_paths:
            verify_edit(store, command, call, settled_ids)
        for change_id in settled_ids:
            entries = [entry for entry in store.change_log.iter_entries(change_id) if not entry.is_anchor]
            ended, versioned = store.backups.list_ended_by(change_id), {entry.path for entry in entries}
            backups = describe_versions(self._context, ended, has_versioned_entry=versioned.__contains__)
            notes = describe_ref_changes(self._context, change_id, [target.root])
            self._result.outcomes.append(Outcome(change_id, entries, notes=notes, backups=backups))
        if details.effects.is_background or call.is_background:
            detached = replace(details, is_detached=True, parts={})
            store.commands.begin(replace(command, start_time=time.time(), lock_number=None, details=detached))
        elif registered:
            store.commands.end(registered)

    def _reconstruct_command(self, key: str, details: CommandDetails, target: _ScanTarget) -> RunningCommand:
        """Describe a call that had no before-event. Its baseline is the scan at its turn's start, if any.

        That scan registered a placeholder without a reason, which other scans have attributed changes to.
        """
        own = (each for each in self._list_own_commands() if is_within(target.root, each.subtree_root))
        placeholder = next((c for c in own if c.absent_paths is None and not c.details.reason), None)
        last_change_id = self._store.change_log.get_last_change_id()
        details = replace(details, has_baseline=bool(placeholder), last_change_id=last_change_id)
        if placeholder and placeholder.details.parts and target.paths is None:
            details = replace(details, parts=dict(placeholder.details.parts))
            placeholder.details.parts.clear()
            self._store.commands.save_details(placeholder)
        absent_paths = None
        if target.paths is not None:
            previous_scan = StatCacheReader(self._store.stat_cache, self._store.change_log)
            absent_paths = list(filter(previous_scan.was_absent, target.paths))
        return RunningCommand(
            self._context.session.id, key, target.root, -math.inf, absent_paths, details=details
        )

    def _list_missing_targets(self, key: str) -> list[_ScanTarget]:
        """List the roots that the command's before-scan saw, and that are gone."""
        roots = self._context.sandbox.find_missing_roots()
        return [
            _ScanTarget(root) for root in roots if (c := self._find_command(key, root)) and c.details.lineage
        ]

    def _get_branches(self, root: str) -> Branches:
        return get_directory_branches([root, *self._store.stat_cache.list_repositories(root)])

    def _list_own_commands(self) -> list[RunningCommand]:
        session_id = self._context.session.id
        return [each for each in self._store.commands.list_running() if each.session_id == session_id]

    def _find_command(self, key: str, root: str) -> RunningCommand | None:
        return next((c for c in self._list_own_commands() if (c.key, c.subtree_root) == (key, root)), None)

    def _resolve_targets(self, paths: Sequence[str] | None) -> list[_ScanTarget]:
        sandbox = self._context.sandbox
        roots = [root for root in sandbox.roots if os.path.isdir(root)]
        if not roots:
            raise errors.make_directory_not_found_error(sandbox.roots[0])
        directories, files_by_root = [], dict[str, dict[str, None]]()
        secrets_by_root: dict[str, list[str]] = defaultdict(list)
        for path in roots if paths is None else map(sandbox.resolve_path, paths):
            if os.path.isdir(path):
                sandbox.check_read(path, is_directory=True)
                directories.append(path)
            elif (root := sandbox.find_root(path)) in roots and sandbox.is_readable(path):
                parents = [
                    parent for parent in iter_ancestors(path) if is_within(parent, root) and parent != root
                ]
                files_by_root.setdefault(root, {}).update(dict.fromkeys([*reversed(parents), path]))
            elif root in roots:
                files_by_root.setdefault(root, {})
                secrets_by_root[root].append(path)
        targets = [_ScanTarget(root) for root in self._select_scan_roots(directories)]
        return targets + [
            _ScanTarget(root, list(files), secrets_by_root[root]) for root, files in files_by_root.items()
        ]

    def _select_scan_roots(self, directories: list[str]) -> list[str]:
        """Return the minimal set of scans that covers `directories`."""
        sandbox, candidates = self._context.sandbox, dict[str, None]()
        previous_scan = StatCacheReader(self._store.stat_cache, self._store.change_log)
        for directory in directories:
            ancestor = directory
            # Only a scan of its parent can record that a directory is new.
            while ancestor not in sandbox.roots and previous_scan.was_absent(ancestor):
                ancestor = get_parent(ancestor)
            candidates.update(dict.fromkeys((ancestor, directory)))
        roots = []
        for directory in candidates:
            outer = next((ancestor for ancestor in iter_ancestors(directory) if ancestor in candidates), None)
            if not outer or TreeWalker(sandbox, outer).get_skip_reason(directory, is_directory=True):
                roots.append(directory)
        return roots

    @contextmanager
    def _lock_scan(self, root: str) -> Iterator[int]:
        """Serialise the scans of one tree. The lock key is not a real path, so it blocks no write."""
        with acquire_path_lock(self._context, ["scan " + root.rstrip(os.sep)], "scan") as lock:
            self._check_cancelled()
            with publish_progress(self._store.directory, root):
                yield lock.write_transaction.id

    def _scan_target(
        self, target: _ScanTarget, write_id: int, ended: RunningCommand | None = None
    ) -> list[str] | None:
        """Scan and commit `target`. If it has `paths`, return those that do not exist."""
        context, store, root, absent = self._context, self._store, target.root, None
        committer = ScanCommitter(context, root, write_id, ended)
        if target.paths is not None:
            was_absent: Callable[[str], bool] | None = None
            if not ended or ended.absent_paths is None:
                was_absent = StatCacheReader(store.stat_cache, store.change_log).was_absent
            elif ended.details.has_baseline:
                was_absent = set(ended.absent_paths).__contains__
            absent = committer.scan_paths(target.paths, was_absent)
            committer.scan_secrets(target.secret_paths)
        elif root in context.sandbox.roots and (watcher := self._watchers.get_watcher(root, context.options)):
            has_baseline = store.stat_cache.get_commit_watermark(root) is not None
            with watcher.track_scan(allow_incremental=has_baseline) as dirty_paths:
                committer.scan_tree(dirty_paths, watcher.add_watch)
            if committer.stopped_by or committer.has_deferred_changes:
                watcher.close()
        else:
            committer.scan_tree(None, lambda directory: None)
        self._stopped_by = self._stopped_by or committer.stopped_by
        self._result.outcomes += committer.outcomes
        return absent
