"""Select the versions of the backup tiers at a revision, and plan their part of a restore."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from txfs.core.backup import Tier, UnrestoredPath
from txfs.core.errors import BackupKeyError
from txfs.core.model import State
from txfs.core.paths import get_parent, is_within
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.history.backup_restore import KEPT_REASON, RestoreTarget
from txfs.history.database_restore import DatabaseRestorer
from txfs.history.revisions import Revision
from txfs.history.scan.backup_walk import is_git_object
from txfs.store.backups import BackupVersion
from txfs.store.change_query import ChangeFilter

_MAX_PATHS_PER_UNIT = 3


def list_versions_at(context: RequestContext, subtree: str, revision: Revision) -> list[BackupVersion]:
    """Return the versions at or below `subtree` at `revision`, parents first.

    A change's revision lasts until the next change. A git commit is no change, so a repository is taken from
    the end of that interval, with every commit. So is a file that was older, but that no scan had saved yet.
    """
    backups = context.store.backups
    versions = {version.path: version for version in backups.list_subtree(subtree, revision.time)}
    if revision.change_id and not (revision.is_time or revision.checkpoint):
        versions = {path: each for path, each in versions.items() if each.tier is not Tier.REPOSITORY}
        for version in backups.list_subtree(subtree, _find_end_time(context, subtree, revision)):
            if version.tier is Tier.REPOSITORY or version.mtime_ns / 1e9 <= revision.time:
                versions.setdefault(version.path, version)
    return [versions[path] for path in sorted(versions)]


def _find_end_time(context: RequestContext, subtree: str, revision: Revision) -> float:
    """Return the last instant before the next change in the root of `subtree`."""
    root = context.sandbox.find_root(subtree) or subtree
    later = ChangeFilter(paths=[root], excluded_kinds=("snapshot",), after=revision.change_id)
    next_id = min(context.store.change_query.iter_change_ids(later), default=None)
    return math.nextafter(context.store.change_log.get_time(next_id), 0) if next_id else time.time()


def restore_backups_at(
    overlay: TreeOverlay, revision: Revision, subtrees: Sequence[str], named_path: str | None
) -> None:
    """Plan the versions at `revision` whose paths are missing. Overwrite only what `named_path` names."""
    context, targets = overlay.context, list[RestoreTarget]()
    moved = {node.origin for path, node in overlay.nodes.items() if node.origin != path}
    for subtree in subtrees:
        current = {version.path: version for version in context.store.backups.list_subtree(subtree)}
        repositories = defaultdict(list)
        for version in list_versions_at(context, subtree, revision):
            if version.tier is Tier.REPOSITORY:
                repositories[version.unit].append(version)
            else:
                is_outdated = version.path not in moved and _cancel_outdated_plan(overlay, version, revision)
                overwritten_path = version.path if is_outdated else named_path
                targets += _select_file(overlay, version, current.get(version.path), overwritten_path)
        for unit, versions in repositories.items():
            objects = {each.path for each in versions if is_git_object(each) and not each.is_directory}
            is_replaced = bool(objects) and objects.isdisjoint(current)
            is_named = named_path is not None and is_within(named_path, unit)
            # Git's own progress is not a difference to report.
            if is_replaced or is_named or not overlay.stat_planned(unit).exists:
                targets += map(RestoreTarget, versions)
    DatabaseRestorer(overlay).plan_restore(targets, revision, subtrees, named_path)
    plan = overlay.backup_plan
    plan.unrestored[:] = fold_unrestored(context, plan.unrestored, (each.version for each in targets))


def _select_file(
    overlay: TreeOverlay, version: BackupVersion, current: BackupVersion | None, named_path: str | None
) -> Iterator[RestoreTarget]:
    """`current` is up to date, since a scan precedes every restore."""
    if not overlay.stat_planned(version.path).exists:
        yield RestoreTarget(version)
        return
    current = current or overlay.context.store.backups.get_last_scanned(version.path)
    # Without one, versioned history has covered the path since `version`.
    if current is None or current.id == version.id or version.path in overlay.nodes:
        return
    if current.state == version.state and (version.state.digest or current.mtime_ns == version.mtime_ns):
        return
    if named_path == version.path:  # It was asked for alone, whatever the state of its siblings.
        yield RestoreTarget(replace(version, unit=version.path), current)
    elif named_path and is_within(named_path, version.unit) and version.tier is Tier.IGNORED:
        yield RestoreTarget(version, current)
    else:
        yield RestoreTarget(version, None, KEPT_REASON)


def _cancel_outdated_plan(overlay: TreeOverlay, version: BackupVersion, revision: Revision) -> bool:
    """Withdraw what versioned history plans for the path, if `version` is newer and differs from it.

    Of an ignored file, versioned history has only what tools wrote.
    """
    context, path, parent = overlay.context, version.path, get_parent(version.path)
    node = overlay.nodes.get(path)
    if (
        not (node and node.state)
        or node.origin not in (None, path)
        or is_superseded(context, version, revision)
    ):
        return False
    on_disk = overlay.stat_disk(path).state
    if on_disk.exists and (
        on_disk.kind is not version.state.kind
        or overlay.get_node(parent).origin != parent
        or not context.store.backups.get_current(path)
    ):
        return False
    if node.state.exists and not _has_other_content(context, version, node.state):
        return False
    del overlay.nodes[path]
    return True


def _has_other_content(context: RequestContext, version: BackupVersion, state: State) -> bool:
    if not (version.state.digest and state.digest):
        return False
    try:
        address = context.open_backup_content().compute_address(state.digest)
    except BackupKeyError:
        return False
    return (address, state.mode) != (version.state.digest, version.state.mode)


def is_superseded(context: RequestContext, version: BackupVersion, revision: Revision) -> bool:
    """Return whether a tool wrote the path between the scan that saved `version` and `revision`."""
    change_log = context.store.change_log
    head = change_log.get_head(version.path, revision.change_id)
    return bool(head and change_log.get_time(head.entry.change) > version.start_time)


def fold_unrestored(
    context: RequestContext, unrestored: Iterable[UnrestoredPath], versions: Iterable[BackupVersion]
) -> list[UnrestoredPath]:
    """Replace the paths of one unit by the unit itself, where many of them share a reason."""
    units: dict[str | None, str] = {version.path: version.unit for version in versions}
    groups: dict[tuple[str | None, str], list[UnrestoredPath]] = defaultdict(list)
    for each in unrestored:
        groups[units.get(each.path), each.reason].append(each)
    folded = []
    for (unit, reason), group in groups.items():
        if unit and len(group) > _MAX_PATHS_PER_UNIT and context.sandbox.find_root(unit):
            folded.append(UnrestoredPath(unit, f"{len(group):,} paths in it, each because {reason}"))
        else:
            folded += group
    return folded
