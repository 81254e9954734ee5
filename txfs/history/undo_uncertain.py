"""Splits a bulk undo into what it reverts, and the entries of uncertain authorship that it keeps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from txfs.core.backup import Tier, UnrestoredPath
from txfs.core.model import Change, Entry
from txfs.core.paths import AncestorSearch, collect_ancestors
from txfs.engine.context import RequestContext
from txfs.fs.sqlite_files import strip_sidecar_suffix
from txfs.history.backups import get_visible_path, select_unrestored
from txfs.store.backups import BackupVersion


@dataclass
class SelectedChange:
    """A change with all of its entries, and the subset `entries` to revert."""

    change: Change
    entries: list[Entry]
    backup_versions: list[BackupVersion]
    """The versions of the backup tiers to restore."""
    kept_entries: list[Entry] = field(default_factory=list)
    kept_versions: list[BackupVersion] = field(default_factory=list)

    @property
    def is_all_kept(self) -> bool:
        """Whether something is kept, and nothing else can be reverted."""
        has_content = any(version.omission is None for version in self.backup_versions)
        return bool(self.kept_entries or self.kept_versions) and not (self.entries or has_content)


def exclude_uncertain(
    context: RequestContext, changes: Sequence[SelectedChange], included: bool | Collection[int]
) -> list[SelectedChange]:
    """Keep the uncertain entries of `changes`, except deletions and those of the `included` change ids."""
    uncertain = [
        entry
        for each in changes
        if included is not True and each.change.id not in (included or ())
        for entry in each.entries
        if entry.uncertain
    ]
    if not uncertain:
        return list(changes)
    kept = _select_kept_entries([entry for each in changes for entry in each.entries], uncertain)
    anchored_ids = {entry.change for entry in uncertain if entry.is_anchor}
    kept_versions = _select_kept_versions(context, changes, anchored_ids, {entry.path for entry in kept})
    kept_ids, kept_version_ids = set(map(id, kept)), {version.id for version in kept_versions}
    results = []
    for each in changes:
        result = replace(
            each,
            entries=[entry for entry in each.entries if id(entry) not in kept_ids],
            kept_entries=[entry for entry in each.entries if id(entry) in kept_ids],
            kept_versions=[version for version in each.backup_versions if version.id in kept_version_ids],
        )
        if result.kept_versions:
            # The anchor stays in effect for a later undo, which must not restore the other versions again.
            result.entries = [entry for entry in result.entries if not entry.is_anchor]
            others = [version for version in each.backup_versions if version.id not in kept_version_ids]
            result.backup_versions = [v for v in others if v.omission or select_unrestored(context, [v])]
        results.append(result)
    return results


def _select_kept_entries(entries: Sequence[Entry], uncertain: Sequence[Entry]) -> list[Entry]:
    """Return the `uncertain` entries to keep, and those of `entries` that cannot be reverted without them."""
    candidates = [e for e in uncertain if e.after.exists and not (e.carried and e.source)]
    directories = [e for e in candidates if _is_directory_creation(e)]
    kept = [e for e in candidates if not _is_directory_creation(e)]
    last_change: dict[int | str, int] = {}
    for entry in sorted(kept, key=lambda entry: entry.change):
        last_change[entry.file] = last_change[entry.path] = entry.change
    moves = {(entry.change, entry.path) for entry in kept if entry.source}
    find_moved = AncestorSearch({path for _, path in moves}.__contains__).find_nearest
    find_replaced = AncestorSearch({e.path for e in kept if not e.is_directory}.__contains__).find_nearest
    parents, kept_ids = collect_ancestors(entry.path for entry in kept), set(map(id, candidates))

    def depends_on_kept(entry: Entry) -> bool:
        if entry.carried and entry.source:
            return (entry.change, find_moved(entry.path)) in moves
        if entry.action == "deleted":  # A kept file has taken its path, or that of its directory.
            return last_change.get(find_replaced(entry.path) or "", 0) >= entry.change
        if entry.action == "created":
            return entry.path in parents or last_change.get(entry.file, 0) > entry.change
        return False

    kept += [entry for entry in entries if id(entry) not in kept_ids and depends_on_kept(entry)]
    kept_ids.update(map(id, kept))
    # A directory that held only reverted files goes with them.
    emptied = collect_ancestors(entry.path for entry in entries if id(entry) not in kept_ids) - parents
    return kept + [entry for entry in directories if entry.path not in emptied]


def _is_directory_creation(entry: Entry) -> bool:
    return entry.is_directory and entry.action == "created"


def _select_kept_versions(
    context: RequestContext, changes: Sequence[SelectedChange], anchored_ids: set[int], kept_paths: set[str]
) -> list[BackupVersion]:
    """Keep what the changes `anchored_ids` modified. A database or directory never mixes two states."""
    versions = [v for each in changes for v in each.backup_versions if v.tier is not Tier.REPOSITORY]
    modified = [version for version in versions if not (version.is_deleted or version.omission)]
    kept = select_unrestored(context, (v for v in modified if v.end_change_id in anchored_ids))
    kept_ids, units = {v.id for v in kept}, {v.unit for v in kept if v.unit != v.path}
    kept_ids.update(version.id for version in modified if version.unit in units)
    databases = kept_paths | {strip_sidecar_suffix(version.path) for version in kept}
    sidecars = [v for v in versions if v.path != strip_sidecar_suffix(v.path) in databases]
    kept_ids.update(version.id for version in sidecars)
    return [version for version in versions if version.id in kept_ids]


def list_kept_paths(context: RequestContext, changes: Sequence[SelectedChange]) -> list[UnrestoredPath]:
    """Name what `changes` keep, without the directories and the earlier entries of the named files."""
    entries = [e for each in changes for e in each.kept_entries if not (e.carried and e.source)]
    parents = collect_ancestors(entry.path for entry in entries)
    named = [e for e in entries if e.uncertain and not (_is_directory_creation(e) and e.path in parents)]
    rows = [(e.path if context.sandbox.is_entry_readable(e) else None, e.change) for e in named]
    for each in changes:
        rows += ((get_visible_path(context, version), each.change.id) for version in each.kept_versions)
    return [UnrestoredPath(path, "its author is uncertain", change_id) for path, change_id in rows]
