"""Undo: applies the inverse of recorded changes to a tree overlay, preserving later changes."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass

from txfs.core import errors, progress
from txfs.core.errors import ForceRequiredError, TxfsError
from txfs.core.model import ABSENT, Entry, Kind, State
from txfs.core.paths import AncestorSearch, get_basename, get_parent, iter_ancestors
from txfs.engine.operations import check_replaceable
from txfs.engine.overlay import Subtree, TreeOverlay
from txfs.engine.read_set import format_change_author
from txfs.history import modes, uncaptured
from txfs.history.backup_restore import list_undo_targets
from txfs.history.branch_rule import BranchRule
from txfs.history.database_restore import DatabaseRestorer
from txfs.history.file_versions import has_same_content, may_return
from txfs.history.git_refs import report_ref_changes
from txfs.history.undo_content import UNRECORDED_CHANGE_ID, UndoConflictError, compute_reverted_state
from txfs.history.undo_paths import DestinationResolver, HistoricalPath
from txfs.history.undo_returns import find_pop_ids, omit_returns
from txfs.history.undo_selection import UndoSelection, select_changes
from txfs.history.undo_uncertain import list_kept_paths
from txfs.store.blobs import make_missing_content_error

_MAX_LISTED_FILES = 10
_MAX_DETAILS_PER_FILE = 5
_MAX_EXCERPT_CHARS = 600
_ACCESS_HINT = "Undo it from a session with access to its new location."


@dataclass
class _UndoFile:
    """A file, symlink or directory, with the `entries` to revert and its `latest` entry in history."""

    entries: list[Entry]
    latest: Entry
    current: State = ABSENT
    target: State = ABSENT
    origin: HistoricalPath | None = None
    """Set if the undo moves or recreates it."""

    @property
    def id(self) -> int:
        return self.entries[0].file

    @property
    def path(self) -> str:
        return self.latest.path


def apply_undo(overlay: TreeOverlay, selection: UndoSelection, *, force: bool) -> None:
    """Revert the selected changes in `overlay`. With `force`, overwrite conflicting later changes."""
    changes = select_changes(overlay.context, selection, overlay.notes)
    overlay.backup_plan.unrestored += list_kept_paths(overlay.context, changes)
    kept = {(entry.change, entry.file) for each in changes for entry in each.kept_entries}
    changes = [each for each in changes if each.entries or each.backup_versions]
    changes = modes.exclude_inaccessible(overlay, changes)
    entries = overlay.reverted_entries = [entry for each in reversed(changes) for entry in each.entries]
    backup_versions = [version for each in changes for version in each.backup_versions]
    overlay.require_locks(path for entry in entries if not entry.carried for path in entry.paths)
    overlay.require_locks({version.unit for version in backup_versions})
    # A change of backup files alone has no other path to lock, and one undo of it must wait for another.
    overlay.require_locks(entry.path for entry in entries if entry.is_anchor and not backup_versions)
    if overlay.is_probe:
        return
    pop_ids = find_pop_ids(overlay.context, (c.change for c in changes if selection.all or selection.turn))
    if pop_ids:
        listed = ", ".join(map(str, sorted(pop_ids)[-_MAX_LISTED_FILES:]))
        overlay.notes.append(f"Kept the earlier work that returned from a git stash in change {listed}.")
    restorer = DatabaseRestorer(overlay)
    overlay.reverted_entries = restorer.exclude_open_databases(entries)
    if conflicts := _UndoPlanner(overlay, force, kept, pop_ids).apply():
        subject = f"change {changes[0].change.id}" if len(changes) == 1 else f"these {len(changes)} changes"
        raise _make_conflict_error(overlay, subject, conflicts)
    backup_versions = uncaptured.select_unsuperseded(overlay, backup_versions)
    restorer.plan_undo(list_undo_targets(overlay, backup_versions), [c.change for c in changes], force=force)
    overlay.reverted_change_ids.update(each.change.id for each in changes)
    if selection.path is None:
        report_ref_changes(overlay, overlay.reverted_change_ids, pop_ids)
    if not any(note.startswith("The commits remain") for note in overlay.notes):
        recorded = [each.change.branches for each in reversed(changes)]
        paths = list(dict.fromkeys(entry.path for entry in entries if not entry.is_directory))
        overlay.notes += BranchRule("undo").describe_remaining_commits(recorded, paths)


class _UndoPlanner:
    def __init__(
        self, overlay: TreeOverlay, force: bool, kept: set[tuple[int, int]], pop_ids: Set[int]
    ) -> None:
        self._overlay = overlay
        self._kept = kept
        """The (change id, file id) pairs of the uncertain entries that stay in effect."""
        self._kept_file_ids: set[int] = set()
        self._sandbox = overlay.context.sandbox
        self._change_log = overlay.context.store.change_log
        self._force = force
        self._pop_ids = pop_ids
        self._branch_rule = BranchRule("undo")
        self._resolver = DestinationResolver(self._change_log)
        self._conflicts: list[UndoConflictError] = []

    def apply(self) -> list[UndoConflictError]:
        """Revert the overlay's `reverted_entries`, and return the conflicts."""
        files = self._group_by_file()
        self._overlay.require_locks(file.path for file in files)
        for index, file in enumerate(files):
            progress.report_progress(index, len(files), "Comparing")
            with self._collect_conflict(), errors.translate_errors(file.path):
                self._compute_target(file)
        reverted = self._overlay.reverted_entries
        self._overlay.reverted_entries = [e for e in reverted if e.file not in self._kept_file_ids]
        if self._force:
            files += self._list_deleted_descendants(files)
        destinations = []
        for file in files:
            if file.origin:
                with self._collect_conflict():
                    path = self._resolver.resolve_destination(file.origin)
                    if self._sandbox.find_root(path) is None:
                        cause = "Its directory was later moved outside the allowed roots"
                        raise TxfsError("conflict", cause, file.entries[0].old_path, _ACCESS_HINT)
                    destinations.append((path, file))
        self._overlay.require_locks(path for path, _ in destinations)
        subtrees = self._update_and_detach([file for file in files if file.current.exists])
        for path, file in sorted(destinations, key=lambda pair: pair[0].count(os.sep)):
            with self._collect_conflict():
                self._attach_file(file, path, subtrees.get(file.id))
        modes.report_read_only_roots(self._overlay)
        deleted = (file for file in files if file.current.exists and not file.target.exists)
        uncaptured.report_imported_files(self._overlay, [file.entries[0] for file in deleted])
        return self._conflicts

    @contextmanager
    def _collect_conflict(self) -> Iterator[None]:
        try:
            yield
        except UndoConflictError as conflict:
            self._conflicts.append(conflict)

    def _raise_unless_forced(self, conflict: UndoConflictError) -> None:
        if not self._force:
            raise conflict
        summary = f"{self._sandbox.format_path(conflict.path)} {conflict.reason}"
        self._overlay.notes.append(f"Forced: {summary} later. That version is saved; `redo` restores it.")

    def _group_by_file(self) -> list[_UndoFile]:
        """Omit the files that only moved with their directory, since they move back with it."""
        moves = {(entry.change, entry.path) for entry in self._overlay.reverted_entries if entry.source}
        entries_by_file = defaultdict(list)
        for entry in self._overlay.reverted_entries:
            if entry.source and entry.carried and (entry.change, get_parent(entry.path)) not in moves:
                hint = f"Undo change {entry.change} for that directory, or move this path yourself."
                raise TxfsError("invalid", "It was only moved as part of its directory", entry.path, hint)
            if entry.before != entry.after or _is_direct_move(entry):
                entries_by_file[entry.file].append(entry)
        files = []
        for file_id, entries in entries_by_file.items():
            latest = self._change_log.get_latest_entry(file_id) or entries[-1]
            if not self._sandbox.is_readable(latest.path, is_directory=latest.is_directory):
                cause = "It was later moved to an inaccessible path"
                raise TxfsError("conflict", cause, entries[-1].path, _ACCESS_HINT)
            if entries := omit_returns(self._overlay.context, entries, latest, self._pop_ids):
                files.append(_UndoFile(entries, latest))
        return files

    def _list_deleted_descendants(self, files: list[_UndoFile]) -> list[_UndoFile]:
        """List the contents of the moved and later deleted directories that a forced undo recreates."""
        recreated = {file.entries[-1].path for file in files if file.origin and not file.current.exists}
        visited_ids, descendants = {file.id for file in files}, []
        find_recreated = AncestorSearch(recreated.__contains__).find_nearest
        for entry in self._overlay.reverted_entries if recreated else ():
            if entry.source and entry.file not in visited_ids and find_recreated(get_parent(entry.path)):
                visited_ids.add(entry.file)
                latest = self._change_log.get_latest_entry(entry.file) or entry
                if latest.carried and not latest.after.exists:
                    origin = HistoricalPath(entry.source, entry.change)
                    descendants.append(_UndoFile([entry], latest, ABSENT, latest.before, origin))
                    self._resolver.register_return(entry.file, origin, None)
        return descendants

    def _compute_target(self, file: _UndoFile) -> None:
        """Set `file.current`, `file.target` and `file.origin`."""
        overlay, latest, path = self._overlay, file.latest, file.path
        is_move_only = all(entry.before == entry.after for entry in file.entries)
        if not any(entry.source for entry in file.entries) and modes.load_unreadable(
            overlay, path, latest.after
        ):
            file.current = latest.after
            file.target = modes.restore_unreadable(overlay, path, file.entries[0].before)
            return
        if latest.after.exists or self._is_deletion_path_current(latest):
            file.current = overlay.stat_disk(path).state if is_move_only else overlay.hash_disk(path)
        try:
            file.target = compute_reverted_state(overlay, file.entries, path, file.current, self._pop_ids)
            if has_same_content(file.target, file.current):
                self._check_ancestry(file)
        except UndoConflictError as conflict:
            if any((change_id, file.id) in self._kept for change_id in conflict.change_ids):
                self._kept_file_ids.add(file.id)  # Keeping that entry must not block the other files.
                file.target = file.current
                return
            self._check_ancestry(file)
            self._raise_unless_forced(conflict)
            file.target = file.entries[0].before
        except TxfsError as error:
            if error.code != "unavailable":
                raise
            self._skip_content(file, error)
        move = next(filter(_is_direct_move, file.entries), None)
        if move and is_move_only and not file.target.exists:
            change_id = UNRECORDED_CHANGE_ID if latest.after.exists else latest.change
            self._raise_unless_forced(UndoConflictError(path, "was deleted", [change_id]))
            # A move stores no content, but a deletion does.
            file.target = latest.after if latest.after.exists else latest.before
        if not has_same_content(file.target, file.current) and file.target.has_content:
            digest = file.target.digest
            if not (
                digest in overlay.content_source.in_memory or overlay.context.store.blobs.has_blob(digest)
            ):
                self._skip_content(file, make_missing_content_error(path))
        if not file.target.exists:
            return
        if move:
            if later_ids := self._list_later_moves(file, move.change):
                self._raise_unless_forced(UndoConflictError(path, "was moved again", later_ids))
            file.origin = HistoricalPath(move.old_path, move.change)
        elif file.target.kind is not file.current.kind:
            file.origin = HistoricalPath(path, latest.change + latest.after.exists)
        if file.origin:
            self._resolver.register_return(file.id, file.origin, path if file.current.exists else None)

    def _check_ancestry(self, file: _UndoFile) -> None:
        """Apply the branch rule to a file in which the undo finds no edit to revert."""
        first, last = file.entries[0], file.entries[-1]
        if self._force or has_same_content(first.before, last.after) or last.change in self._pop_ids:
            return
        if change := self._change_log.get_change(last.change):
            self._branch_rule.check_ancestry(change.branches, file.path, f"Change {change.id}")

    def _skip_content(self, file: _UndoFile, error: TxfsError) -> None:
        """One file without stored content must not block the undo of a command. Otherwise raise `error`."""
        changes = (self._change_log.get_change(entry.change) for entry in file.entries)
        if not any(change and change.kind == "run" for change in changes):
            raise error
        uncaptured.report_missing_content(self._overlay, file.entries[0])
        file.target = file.current

    def _is_deletion_path_current(self, deletion: Entry) -> bool:
        """Return whether no other file has used the path since, and its directory has not moved."""
        head, parent = self._change_log.get_head(deletion.path), get_parent(deletion.path)
        if not head or head.entry.file != deletion.file:
            return False
        following = self._change_log.get_state_before_next_change(parent, deletion.change + 1)
        latest = following and self._change_log.get_latest_entry(following.entry.file)
        return not latest or latest.path == parent

    def _list_later_moves(self, file: _UndoFile, since: int) -> list[int]:
        """List the unselected moves after change `since` that are in effect. A move and its undo cancel."""
        selected_ids = {entry.change for entry in file.entries}
        moves = [
            entry
            for entry in self._change_log.list_file_entries(file.id, since + 1)
            if _is_direct_move(entry) and entry.change not in selected_ids and not entry.undone
            if min(self._change_log.get_reverted_ids(entry.change, file.id), default=0) < since
        ]
        # So do the moves of `git stash` and `git stash pop`.
        is_back = bool(moves) and moves[0].source == moves[-1].path
        if is_back and all(may_return(self._overlay.context, entry) for entry in moves):
            return []
        return [entry.change for entry in moves]

    def _update_and_detach(self, files: list[_UndoFile]) -> dict[int, Subtree]:
        """Update content in place, then detach the files that are deleted or moved, deepest first."""
        overlay, subtrees = self._overlay, {}
        for file in files:
            if file.target.kind is not file.current.kind or file.target == file.current:
                continue
            if has_same_content(file.target, file.current):
                overlay.set_mode(file.path, file.target.mode)
            else:
                if not self._force and file.current.mode != file.entries[-1].after.mode:
                    check_replaceable(overlay, file.path)
                overlay.set_state(file.path, file.target)
        for file in sorted(files, key=lambda file: -file.path.count(os.sep)):
            if file.target.kind is file.current.kind:
                if file.origin:
                    subtrees[file.id] = overlay.detach_subtree(file.path)
            elif file.current.kind is Kind.DIRECTORY and overlay.list_children(file.path):
                overlay.notes.append(f"Kept {self._sandbox.format_path(file.path)}: it contains other files.")
            else:
                overlay.detach_subtree(file.path)
        return subtrees

    def _attach_file(self, file: _UndoFile, path: str, subtree: Subtree | None) -> None:
        overlay = self._overlay
        self._recreate_ancestors(path)
        if (existing := overlay.stat_planned(path)).exists:
            is_same_kind = existing.kind is file.target.kind
            if subtree is None and is_same_kind and not file.target.differs_from(overlay.hash_planned(path)):
                return
            head = self._change_log.get_head(path)
            change_id = head.entry.change if head and head.state.exists else UNRECORDED_CHANGE_ID
            reason = f"is the destination of {get_basename(file.path)}, and was created"
            self._raise_unless_forced(UndoConflictError(path, reason, [change_id]))
            overlay.detach_subtree(path)
        if subtree is None:
            # If its deletion is not recorded yet, history still has the file id at another path.
            is_id_free = path == file.path or not file.latest.after.exists
            overlay.set_state(path, file.target, file.id if is_id_free else 0)
        else:
            overlay.attach_subtree(path, subtree)

    def _recreate_ancestors(self, path: str) -> None:
        missing = []
        for directory in iter_ancestors(path):
            if (kind := self._overlay.stat_planned(directory).kind) is Kind.DIRECTORY:
                break
            if kind is not Kind.ABSENT:
                self._raise_unless_forced(UndoConflictError(directory, "was a directory, and was replaced"))
                self._overlay.detach_subtree(directory)
            missing.append(directory)
        for directory in reversed(missing):
            if directory in self._resolver.deleted_directories:
                self._overlay.set_state(directory, *self._resolver.deleted_directories[directory])


def _is_direct_move(entry: Entry) -> bool:
    return entry.source is not None and not entry.carried


def _make_conflict_error(
    overlay: TreeOverlay, subject: str, conflicts: Sequence[UndoConflictError]
) -> TxfsError:
    lines = []
    for conflict in conflicts[:_MAX_LISTED_FILES]:
        authors = list(dict.fromkeys(format_change_author(overlay.context, i) for i in conflict.change_ids))
        attribution = f" by {', '.join(authors[-_MAX_DETAILS_PER_FILE:])}" if authors else ""
        lines.append(f"{overlay.context.sandbox.format_path(conflict.path)} {conflict.reason}{attribution}.")
        for hunk in conflict.line_conflicts[:_MAX_DETAILS_PER_FILE]:
            lines.append(f"@@ line {hunk.line}: - is the current text, + is what the undo would restore @@")
            for prefix, text in (("-", hunk.current), ("+", hunk.replacement)):
                excerpt = text[:_MAX_EXCERPT_CHARS] + "..." if len(text) > _MAX_EXCERPT_CHARS else text
                lines += [prefix + line for line in excerpt.splitlines()]
    if len(conflicts) > _MAX_LISTED_FILES:
        lines.append(f"And {len(conflicts) - _MAX_LISTED_FILES} more files.")
    hint = (
        "Nothing was changed. Undo the later change first, edit the file yourself, or pass force: true "
        "to restore the old content (the current content is saved)."
    )
    cause = f"Cannot undo {subject}: a later change conflicts"
    return ForceRequiredError("conflict", cause, conflicts[0].path, hint, "\n".join(lines))
