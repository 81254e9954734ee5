"""Restore: applies the state of the tree at a revision to a tree overlay.

Only files with entries after the revision are modified, and a file is deleted only if history proves that it
was created later. Files are followed by file id, so a move is reverted by a rename.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from txfs.core import progress
from txfs.core.errors import ForceRequiredError, TxfsError
from txfs.core.model import ABSENT, Entry, Kind, State
from txfs.core.paths import AncestorSearch, is_within, iter_ancestors
from txfs.engine.context import RequestContext
from txfs.engine.overlay import Subtree, TreeOverlay
from txfs.engine.read_set import format_change_author
from txfs.history import revisions
from txfs.history.backup_revisions import restore_backups_at
from txfs.history.branch_rule import BranchRule
from txfs.history.log import resolve_history_path
from txfs.history.modes import find_restored_mode
from txfs.history.revisions import Revision
from txfs.history.scan.deleted_root import find_deleted_roots
from txfs.store.blobs import make_missing_content_error
from txfs.store.checkpoints import Checkpoint
from txfs.store.sessions import OUTSIDE_SESSION_NAME

_MAX_LISTED_ITEMS = 10


@dataclass(slots=True, eq=False)
class _RestoreFile:
    id: int
    entries: list[Entry]
    """Its entries after the revision."""
    destination: str | None
    """None if the restore deletes it."""
    target: State | None
    """None if history cannot determine it, in which case the content is preserved."""
    path: str | None
    """Its current path, if that is within the restored subtrees."""


def resolve_restore_target(
    context: RequestContext, to: str | int, path: str | None
) -> tuple[Revision, list[str]]:
    """Return the revision and the subtrees to restore: `path`, or all that it covers within the roots."""
    revision, roots = revisions.resolve_revision(context, to), context.sandbox.roots
    if path:
        resolved = context.sandbox.resolve_path(path, follow=False)
        if context.identity.is_owner and _is_backup_only(context, resolved):  # It may be sealed.
            return revision, [resolved]
        return revision, [resolve_history_path(context, path, revision.change_id + 1)[0]]
    if revision.checkpoint is None:
        return revision, roots
    covered = [part.path for part in _list_checkpoint_parts(context, revision.checkpoint)]
    pairs = (
        (root, part) for root in roots for part in covered if is_within(root, part) or is_within(part, root)
    )
    return revision, list(dict.fromkeys(max(pair, key=len) for pair in pairs))


def _is_backup_only(context: RequestContext, path: str) -> bool:
    store = context.store
    is_versioned = store.stat_cache.get(path) or (not os.path.isdir(path) and store.change_log.get_head(path))
    return not is_versioned and bool(store.backups.list_versions(path))


def list_scan_paths(context: RequestContext, subtrees: Sequence[str]) -> list[str]:
    """Return what to scan before restoring `subtrees`."""
    sandbox, paths = context.sandbox, []
    for subtree in subtrees:
        root = sandbox.find_root(subtree) or subtree
        if not os.path.isdir(root):
            find_deleted_roots(context, root)  # Raises unless history knows that it is empty.
        elif _is_backup_only(context, subtree):
            # A scan that names an ignored path would copy it to versioned history, which is not encrypted.
            written = context.store.change_query.iter_paths_below(subtree)
            paths += [root, *(path for path in written if os.path.isfile(path) and not os.path.islink(path))]
        elif os.path.exists(subtree) and not os.path.islink(subtree):
            # If a tool has written an ignored file, only a scan of its root updates its backup.
            paths += [root, subtree] if context.store.backups.get_current(subtree) else [subtree]
        else:  # It may have been a directory, which only a scan of its root detects.
            paths.append(root)
    return paths


def apply_restore(
    overlay: TreeOverlay, revision: Revision, subtree_roots: Sequence[str], *, force: bool, is_named: bool
) -> None:
    """Restore `subtree_roots` in `overlay`. With `force`, also revert other sessions' changes.

    `is_named` means that the caller gave the one subtree's path, which permits overwriting a backup path.
    """
    overlay.require_locks(subtree_roots)
    if overlay.is_probe:
        return
    planner = _RestorePlanner(overlay, revision, subtree_roots, force)
    planner.apply()
    restore_backups_at(overlay, revision, subtree_roots, subtree_roots[0] if is_named else None)
    planner.report_unavailable()


def _list_checkpoint_parts(context: RequestContext, checkpoint: Checkpoint) -> list[Checkpoint]:
    """A checkpoint of several roots has one row for each."""
    parts = context.store.checkpoints.find_by_name(checkpoint.name)
    return [part for part in parts if part.time == checkpoint.time]


def _split_by_continuity(entries: list[Entry]) -> list[list[Entry]]:
    """Return one list per file. Histories written by 0.1.0 can have one file id at two paths at once."""
    files: list[list[Entry]] = []
    for entry in entries:
        path = entry.old_path if entry.before.exists else None
        for file in files:
            if (file[-1].path if file[-1].after.exists else None) == path:
                file.append(entry)
                break
        else:
            files.append([entry])
    return files


def _resolve_collisions(files: list[_RestoreFile]) -> None:
    """Delete each file that was moved in from outside the subtrees to a path that a restored file needs."""
    by_destination = {
        file.destination: file for file in files if file.destination == file.entries[0].old_path
    }
    for file in files:
        if file.destination and file.destination != file.entries[0].old_path:
            ancestors = filter(None, map(by_destination.get, iter_ancestors(file.destination)))
            if file.destination in by_destination or any(
                a.target and a.target.has_content for a in ancestors
            ):
                file.destination, file.target = None, ABSENT
            else:
                by_destination[file.destination] = file


class _RestorePlanner:
    def __init__(self, overlay: TreeOverlay, revision: Revision, roots: Sequence[str], force: bool) -> None:
        self._overlay = overlay
        self._context = overlay.context
        self._change_log = overlay.context.store.change_log
        self._revision = revision
        self._roots = roots
        self._force = force
        self._unavailable_paths: list[str] = []

    def apply(self) -> None:
        candidates = list(self._iter_files())
        _resolve_collisions(candidates)
        differing = [file for file in candidates if self._needs_update(file)]
        self._apply_branch_rule(differing)
        if not self._force:
            self._check_other_sessions(differing)
        vacated = AncestorSearch({f.path for f in differing if f.path != f.destination}.__contains__)
        # A file that keeps its path, in a directory that does not, is detached and reattached too.
        detached = [file for file in candidates if file.path and vacated.find_nearest(file.path)]
        subtrees, affected = self._detach_files(detached), {*differing, *detached}
        for file in sorted(candidates, key=lambda file: (file.destination or "").count(os.sep)):
            if file.destination and file in affected:
                self._attach_file(file, file.destination, subtrees.get(file))

    def _is_in_roots(self, path: str) -> bool:
        return any(is_within(path, root) for root in self._roots)

    def _is_readable(self, entry: Entry) -> bool:
        paths = filter(self._is_in_roots, entry.paths)
        return all(self._context.sandbox.is_readable(path, is_directory=entry.is_directory) for path in paths)

    def _iter_files(self) -> Iterator[_RestoreFile]:
        change_query, after = self._context.store.change_query, self._revision.change_id
        file_ids = {
            file_id for root in self._roots for file_id in change_query.find_modified_after(after, root)[1]
        }
        for index, file_id in enumerate(sorted(file_ids)):
            progress.report_progress(index, len(file_ids), "Comparing")
            for entries in _split_by_continuity(self._change_log.list_file_entries(file_id, after + 1)):
                # A denied file is left unchanged, or moves with its directory.
                if all(map(self._is_readable, entries)):
                    yield from self._plan_file(entries)

    def _plan_file(self, entries: list[Entry]) -> Iterator[_RestoreFile]:
        first, last = entries[0], entries[-1]
        target, destination, path = self._get_target_state(first), None, None
        if target == ABSENT and last.path in self._context.sandbox.roots:
            return
        if target != ABSENT:
            # A file that was moved in from outside the subtrees keeps its new path.
            destination = next(filter(self._is_in_roots, (first.old_path, last.path)), None)
        if last.after.exists and self._is_in_roots(last.path):
            path = last.path if self._overlay.stat_planned(last.path).kind is last.after.kind else None
        if path and destination and (target or first.before).kind not in (last.after.kind, Kind.UNKNOWN):
            # A file of another kind has replaced it. Delete that one, and recreate the original.
            yield _RestoreFile(0, entries, None, ABSENT, path)
            path = None
        yield _RestoreFile(first.file, entries, destination, target, path)

    def _get_target_state(self, first: Entry) -> State | None:
        if revisions.predates_revision(first, self._revision):
            return first.after
        if not first.before.exists:
            return ABSENT
        head = self._change_log.get_head(first.old_path, self._revision.change_id)
        if head and head.entry.file == first.file and (head.state.digest or not head.state.has_content):
            return head.state
        if first.before.kind is Kind.DIRECTORY:
            return first.before
        state = revisions.infer_initial_state(first, self._revision)
        return state if state and (state.digest or not state.has_content) else None

    def _needs_update(self, file: _RestoreFile) -> bool:
        """Also note the file if it needs content that history lacks."""
        if file.target is None and file.destination:
            is_modified = any(e.before.kind is not Kind.UNKNOWN and e.before != e.after for e in file.entries)
            needs_content = is_modified or not file.path or file.destination in self._roots
            if needs_content and not file.entries[0].is_directory:
                self._unavailable_paths.append(file.destination)
            return file.path not in (None, file.destination)
        if file.path != file.destination:
            return True
        if file.path and file.target:
            mode = find_restored_mode(self._overlay, file.path, file.entries, file.target)
            if mode not in (None, self._overlay.stat_planned(file.path).mode):
                self._overlay.set_mode(file.path, mode)
                return True
        return bool(
            file.path and file.target and file.target.differs_from(self._overlay.hash_planned(file.path))
        )

    def _apply_branch_rule(self, files: list[_RestoreFile]) -> None:
        """A file no longer holds the revision if git, or an unknown program, has rewritten it since."""
        revision, rule, get_change = self._revision, BranchRule("restore"), cache(self._change_log.get_change)
        if revision.checkpoint:
            parts = _list_checkpoint_parts(self._context, revision.checkpoint)
            subject, recorded = "The checkpoint", {k: v for part in parts for k, v in part.branches.items()}
        elif not revision.is_time and (change := get_change(revision.change_id)):
            subject, recorded = f"Change {change.id}", change.branches
        else:
            return
        paths = {file: file.path or file.destination or "" for file in files}
        for file in files if recorded and not self._force else ():
            changes = (get_change(entry.change) for entry in file.entries)
            if any(each and each.kind in ("git", "external") for each in changes):
                rule.check_ancestry(recorded, paths[file], subject)
        self._overlay.notes += rule.describe_remaining_commits([recorded], list(paths.values()))

    def _check_other_sessions(self, files: list[_RestoreFile]) -> None:
        """Reverting another session's change needs `force`. Reverting an external edit does not."""
        context, conflicts = self._context, dict[int, str]()

        @cache
        def is_conflicting(change_id: int) -> bool:
            change = self._change_log.get_change(change_id)
            if not change or (change.reverts and min(change.reverts) > self._revision.change_id):
                return False
            return change.session not in (OUTSIDE_SESSION_NAME, context.session.name)

        for file in files:
            for entry in reversed(file.entries):
                if entry.after == file.target and (entry.path == file.destination or not entry.after.exists):
                    break
                if not entry.undone and is_conflicting(entry.change):
                    conflicts.setdefault(entry.change, file.path or file.destination or "")
        if not conflicts:
            return
        lines = [
            f"{context.sandbox.format_path(path)} was changed by {format_change_author(context, change_id)}."
            for change_id, path in sorted(conflicts.items(), reverse=True)[:_MAX_LISTED_ITEMS]
        ]
        if len(conflicts) > _MAX_LISTED_ITEMS:
            lines.append(f"And {len(conflicts) - _MAX_LISTED_ITEMS} more changes.")
        hint = "Nothing was changed. Restore only one path, undo your own changes, or pass force: true."
        cause = "Restoring would revert other sessions' changes"
        raise ForceRequiredError("conflict", cause, conflicts[max(conflicts)], hint, "\n".join(lines))

    def _detach_files(self, files: list[_RestoreFile]) -> dict[_RestoreFile, Subtree]:
        overlay, subtrees = self._overlay, {}
        for file in sorted(files, key=lambda file: -(file.path or "").count(os.sep)):
            assert file.path
            if file.destination:
                subtrees[file] = overlay.detach_subtree(file.path)
            elif overlay.stat_planned(file.path).kind is Kind.DIRECTORY and overlay.list_children(file.path):
                directory = self._context.sandbox.format_path(file.path)
                overlay.notes.append(f"Kept {directory}: it contains files that history does not cover.")
            else:
                overlay.detach_subtree(file.path)
        return subtrees

    def _attach_file(self, file: _RestoreFile, path: str, subtree: Subtree | None) -> None:
        overlay, target = self._overlay, file.target
        existing = overlay.stat_planned(path)
        if (
            file.path != path
            and existing.exists
            and (subtree or not target or existing.kind is not target.kind)
        ):
            hint = "Nothing was changed. Move it elsewhere, then restore again."
            raise TxfsError("conflict", "The destination exists, and history does not cover it", path, hint)
        if subtree:
            overlay.attach_subtree(path, subtree)
        if not target or (
            overlay.stat_planned(path).exists and not target.differs_from(overlay.hash_planned(path))
        ):
            return
        if target.has_content and not self._context.store.blobs.has_blob(target.digest):
            if not self._force:
                error = make_missing_content_error(path)
                hint = f"{error.hint} To restore the rest, pass force: true."
                raise ForceRequiredError(error.code, error.cause, path, hint)
            self._unavailable_paths.append(path)
            return
        # An overwritten file keeps its own id, and a copy of a file that still exists gets a new one.
        is_recreated = not overlay.stat_disk(path).state.exists and not file.entries[-1].after.exists
        overlay.set_state(path, target, file.id if is_recreated else 0)

    def report_unavailable(self) -> None:
        if not (paths := sorted(set(self._unavailable_paths) - self._overlay.backup_plan.versions.keys())):
            return
        if paths == sorted(self._roots):
            hint = "`history` with this path lists its versions."
            raise TxfsError("unavailable", "History has no content for it at that revision", paths[0], hint)
        listed = ", ".join(map(self._context.sandbox.format_path, paths[:_MAX_LISTED_ITEMS]))
        if len(paths) > _MAX_LISTED_ITEMS:
            listed += f" and {len(paths) - _MAX_LISTED_ITEMS:,} more"
        self._overlay.notes.append(f"Not restored, as history has no content at that revision: {listed}.")
