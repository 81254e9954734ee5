"""Restore versions of the backup tiers into a tree overlay.

This never deletes and never blocks the rest of an undo: a path that cannot be restored safely is skipped,
and reported with the reason.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from txfs.core import progress
from txfs.core.backup import Tier, UnrestoredPath, format_omission
from txfs.core.errors import BackupKeyError, TxfsError
from txfs.core.model import Kind, State
from txfs.core.paths import get_parent, iter_ancestors
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.fs import stat
from txfs.history.backups import describe_versions, get_visible_path, make_anchor_entry
from txfs.history.scan.backup_walk import compute_signature
from txfs.history.scan.unpushed_pack import select_fetchable
from txfs.store.backup_content import BackupContent
from txfs.store.backups import BackupVersion

_CHANGED_SINCE = "it has changed since; `restore` with its path overwrites it"
MIXED_DIRECTORY_REASON = "another file in its directory has changed since, or is in use"
KEPT_REASON = "it differs and was kept; give its path to overwrite it"
_MAX_LISTED_PATHS = 5


class RestoreTarget(NamedTuple):
    """A version to put back."""

    version: BackupVersion
    expected: BackupVersion | None = None
    """What the path must hold now to be overwritten. With None, it must be absent."""
    refusal: str | None = None
    """Why it is to be skipped, unless the path holds `version` already."""


class SkipError(Exception):
    """A path is not restored, for the reason in the first argument."""


def check_restorable(context: RequestContext, version: BackupVersion) -> None:
    """Raise `SkipError` unless the caller may write `version` to its path."""
    sandbox, path, is_directory = context.sandbox, version.path, version.is_directory
    try:
        sandbox.check_restore(path, is_directory=is_directory)
    except TxfsError as error:
        raise SkipError("the access rules do not allow writing it") from error
    is_secret = version.tier is Tier.SEALED or not sandbox.is_readable(path, is_directory=is_directory)
    if is_secret and not context.identity.is_owner:
        # Without the id, `txfs undo` would pass over a change that this undo has marked as reverted.
        command = f"undo {version.end_change_id}" if version.end_change_id else "restore"
        raise SkipError(f"only the user can restore a secret, with `txfs {command}` or the timeline")


def list_undo_targets(overlay: TreeOverlay, versions: Iterable[BackupVersion]) -> list[RestoreTarget]:
    """Return the targets that revert the changes which ended `versions`."""
    selected: dict[str, list[BackupVersion]] = defaultdict(list)
    for version in sorted(versions, key=lambda version: version.id):
        selected[version.path].append(version)
    targets = []
    for path, ended in selected.items():
        first, last, ids = ended[0], ended[-1], {version.id for version in ended}
        history = [each for each in overlay.context.store.backups.list_versions(path) if each.id >= first.id]
        successor = None if last.is_deleted else next((each for each in history if each.id > last.id), None)
        # Another author's edit between two of the reverted ones would be lost with them.
        is_interleaved = any(each.id < last.id and each.id not in ids for each in history)
        targets.append(
            RestoreTarget(first, successor, "someone else edited it in between" if is_interleaved else None)
        )
    return targets


def restore_backups(overlay: TreeOverlay, targets: Sequence[RestoreTarget]) -> None:
    """Plan each of `targets` that can be restored. Call it after planning the versioned files."""
    overlay.require_locks(target.version.unit for target in targets)
    restorer = _BackupRestorer(overlay)
    units: dict[str, list[RestoreTarget]] = defaultdict(list)
    for target in sorted(targets, key=lambda target: target.version.path):
        units[target.version.unit].append(target)
    for unit_targets in units.values():
        restorer.restore_unit(unit_targets)


def finish_backup_plan(overlay: TreeOverlay) -> None:
    """Describe the planned versions for the reply, and give them their anchor."""
    context, plan = overlay.context, overlay.backup_plan
    if not (versions := plan.versions.values()):
        return
    plan.anchor = make_anchor_entry(context, versions)
    plan.entries = describe_versions(
        context,
        versions,
        lambda version: "modified" if overlay.stat_disk(version.path).state.exists else "created",
        overlay.nodes.__contains__,
    )
    if paths := sorted(set(_iter_renamed_copies(overlay))):
        names = ", ".join(map(context.sandbox.format_path, paths[:_MAX_LISTED_PATHS]))
        if len(paths) > _MAX_LISTED_PATHS:
            names += f" and {len(paths) - _MAX_LISTED_PATHS:,} more"
        overlay.notes.append(f"Kept {names}: the original is restored, so this renamed copy can be deleted.")


def _iter_renamed_copies(overlay: TreeOverlay) -> Iterator[str]:
    """Yield the versioned files that a command made by renaming a restored path, as in `mv .env env.bak`.

    A scan records them as captured, in a snapshot before its own change and its external one.
    """
    change_log, plan = overlay.context.store.change_log, overlay.backup_plan
    deleted = [v for v in plan.versions.values() if v.is_deleted and v.end_change_id and v.state.size]
    if not (deleted and plan.content):
        return
    addresses, start_time = {v.state.digest for v in deleted}, min(v.start_time for v in deleted)
    for change_id in {(v.end_change_id or 0) - offset for v in deleted for offset in (1, 2)}:
        change = change_log.get_change(change_id)
        if not (change and change.kind == "snapshot" and change.time > start_time):
            continue
        for entry in filter(overlay.context.sandbox.is_entry_readable, change_log.iter_entries(change_id)):
            is_copy = entry.after.digest and plan.content.compute_address(entry.after.digest) in addresses
            is_kept = is_copy and entry.path not in overlay.nodes and overlay.stat_planned(entry.path).exists
            if is_kept and overlay.hash_disk(entry.path).digest == entry.after.digest:
                yield entry.path


class _BackupRestorer:
    def __init__(self, overlay: TreeOverlay) -> None:
        self._overlay = overlay
        self._context = overlay.context
        self._backups = overlay.context.store.backups
        self._plan = overlay.backup_plan

    def restore_unit(self, targets: list[RestoreTarget]) -> None:
        """Restore the targets of one ignored file, ignored directory or repository, parents first."""
        if targets[0].version.tier is Tier.REPOSITORY:
            self._restore_repository([target.version for target in targets])
            return
        needed, has_skipped_modification = [], False
        for target in targets:
            progress.report_progress(len(self._plan.versions), None, "Comparing backups")
            try:
                if self._is_needed(target):
                    needed.append(target)
            except SkipError as skip:
                self._report_skipped(target.version, skip.args[0])
                has_skipped_modification |= target.expected is not None
        # A directory may be one database, whose files must not come from two states.
        is_mixed = any(target.expected for target in needed) and (
            has_skipped_modification or self._has_other_changes(targets)
        )
        for version, expected, _ in needed:
            if is_mixed and expected:
                self._report_skipped(version, MIXED_DIRECTORY_REASON)
            else:
                self._plan_version(version)

    def _restore_repository(self, versions: list[BackupVersion]) -> None:
        """Restore all of a repository that is missing, or none of it."""
        first = versions[0]
        try:
            if self._overlay.stat_planned(first.unit).exists:
                if self._overlay.get_node(first.unit).origin != first.unit:
                    return  # The undo moves it back with its directory.
                revision = first.end_change_id - 1 if first.end_change_id else "REVISION"
                raise SkipError(
                    f"a repository is there now; `txfs restore {revision} --to DIR` writes the earlier one"
                )
            if first.path != first.unit:
                raise SkipError("only a whole repository can be restored")
            versions, fetch_hint = select_fetchable(versions)
            for version in versions:
                if version.omission not in (None, "denied"):
                    raise SkipError(format_omission(version.tier, version.omission))
            self._check_restorable(first)
            self._open_content()
        except SkipError as skip:
            self._report_skipped(first, skip.args[0])
            return
        if fetch_hint:
            self._report_skipped(first, fetch_hint)
        for version in versions:
            if version.omission:
                self._report_skipped(
                    replace(version, tier=Tier.SEALED), format_omission(version.tier, "denied")
                )
            else:
                self._plan_version(version)

    def _is_needed(self, target: RestoreTarget) -> bool:
        """Return False if the path holds the version already. Raise `SkipError` if it cannot be restored."""
        version, expected, overlay = target.version, target.expected, self._overlay
        node, planned = overlay.get_node(version.path), overlay.stat_planned(version.path)
        is_moved_back = node.origin not in (None, version.path)
        if version.omission:
            if planned.exists and (version.is_directory or is_moved_back):
                return False
            raise SkipError(format_omission(version.tier, version.omission))
        if planned.kind is Kind.DIRECTORY and version.is_directory:
            if not expected or node.state or not version.state.mode != planned.mode == expected.state.mode:
                return False
            self._check_restorable(version)
            return True
        self._check_restorable(version)
        if not planned.exists and not overlay.stat_disk(version.path).state.exists:
            if expected or target.refusal:
                raise SkipError(target.refusal or "it has been deleted since")
            if version.state.has_content:
                self._open_content()
            return True
        if not planned.has_content or node.origin is None:
            raise SkipError("another file has taken its path")
        current = self._hash_file(node.origin)
        if current == version.state:
            return False
        if target.refusal or is_moved_back or node.state or not expected or not version.state.has_content:
            raise SkipError(target.refusal or _CHANGED_SINCE)
        if expected.omission:
            raise SkipError(
                f"its current content has no backup: {format_omission(expected.tier, expected.omission)}"
            )
        if current != expected.state:
            raise SkipError(_CHANGED_SINCE)
        return True

    def _check_restorable(self, version: BackupVersion) -> None:
        check_restorable(self._context, version)
        ancestor_kinds = (self._overlay.stat_planned(path).kind for path in iter_ancestors(version.path))
        if next(kind for kind in ancestor_kinds if kind is not Kind.ABSENT) is not Kind.DIRECTORY:
            raise SkipError("a file has taken the path of its directory")

    def _open_content(self) -> BackupContent:
        try:
            self._plan.content = self._plan.content or self._context.open_backup_content()
        except BackupKeyError:
            raise SkipError("`key_file` is missing or holds another key") from None
        return self._plan.content

    def _hash_file(self, path: str) -> State:
        """Return the state of `path` on disk, with the keyed address as its digest."""
        content = self._open_content()
        try:
            state = self._overlay.hash_disk(path)
        except TxfsError as error:
            raise SkipError("it cannot be read") from error
        return replace(state, digest=state.digest and content.compute_address(state.digest))

    def _has_other_changes(self, targets: list[RestoreTarget]) -> bool:
        """Return whether a file in the unit, other than those of `targets`, has changed after them."""
        unit, paths = targets[0].version.unit, {target.version.path for target in targets}
        end_time = max(target.version.end_time or 0 for target in targets)
        current = {version.path: version for version in self._backups.list_subtree(unit)}
        versions_then = self._backups.list_subtree(unit, end_time)
        for version in versions_then:
            if (
                version.path in paths
                or version.state.kind is not Kind.FILE
                or version.tier is Tier.REPOSITORY
            ):
                continue
            status, latest = stat.try_lstat(version.path), current.get(version.path)
            if not status or not latest or latest.state != version.state:
                return True
            is_touched = (status.st_size, status.st_mtime_ns) != (latest.state.size, latest.mtime_ns)
            if is_touched and compute_signature(status) != latest.signature:
                return True
        return False

    def _plan_version(self, version: BackupVersion) -> None:
        missing = []
        parent = get_parent(version.path)
        while len(parent) >= len(version.unit) and not self._overlay.stat_planned(parent).exists:
            directories = [each for each in self._backups.list_versions(parent) if each.is_directory]
            missing += directories[-1:]
            parent = get_parent(parent)
        for each in (*reversed(missing), version):
            # Without a digest, nothing derived from the content reaches the journal.
            self._overlay.set_state(each.path, replace(each.state, digest=None))
            self._plan.versions[each.path] = each

    def _report_skipped(self, version: BackupVersion, reason: str) -> None:
        self._plan.unrestored.append(UnrestoredPath(get_visible_path(self._context, version), reason))
