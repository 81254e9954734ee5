"""Summarises what the latest scan of a tree covered and excluded."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from txfs.core.backup import OmissionReason, Tier
from txfs.core.paths import join_path
from txfs.engine.context import RequestContext
from txfs.history.backups import find_database, get_visible_path
from txfs.history.scan.unpushed_pack import UNPUSHED_PACK_NAME
from txfs.store.backup_totals import UnitTotal

_MAX_EXAMPLES = 5


@dataclass(slots=True)
class Omission:
    """The paths excluded for one reason. A directory counts once, and its example ends in a slash."""

    count: int = 0
    examples: list[str] = field(default_factory=list)


@dataclass(slots=True)
class BackupGroup:
    """The paths of one backup tier that are saved, or that are omitted for one reason."""

    tier: Tier
    omission: OmissionReason | None = None
    files: int = 0
    size: int | None = 0
    """None if it would reveal the size of a file that the caller may not read."""
    directories: int = 0
    """Omitted directories, whose files are in neither `files` nor `size`."""
    examples: list[str] = field(default_factory=list)
    """The largest that the caller may learn of. A directory ends in a slash."""
    has_more: bool = False
    has_unpushed_pack: bool = False
    """For repositories over their budget: whether the unpushed objects of each are saved."""


@dataclass(slots=True)
class Coverage:
    """The count and total size of the versioned files of a scan, and what became of the other paths."""

    files: int = 0
    size: int = 0
    left_out: dict[str, Omission] = field(default_factory=dict)
    """Not versioned, by reason: `git`, `ignored`, `denied`, `too large`, `special` or `unreadable`."""
    stopped_by: str | None = None
    """The setting whose limit ended the scan early, if any."""
    backed_up: list[BackupGroup] = field(default_factory=list)
    not_backed_up: list[BackupGroup] = field(default_factory=list)


def compute_coverage(context: RequestContext, roots: Iterable[str], stopped_by: str | None) -> Coverage:
    """Read the coverage of `roots` from the stat cache. Denied paths are counted, but never listed."""
    coverage, stat_cache = Coverage(stopped_by=stopped_by), context.store.stat_cache
    totals: dict[UnitTotal, None] = {}
    for root in roots:
        totals |= dict.fromkeys(context.store.backup_totals.list_unit_totals(root))
        file_count, size = stat_cache.get_totals(root)
        coverage.files, coverage.size = coverage.files + file_count, coverage.size + size
        for directory, reasons in stat_cache.iter_excluded(root):
            for name, reason in reasons.items():
                omission, path = coverage.left_out.setdefault(reason, Omission()), join_path(directory, name)
                omission.count += 1
                needs_example = len(omission.examples) < _MAX_EXAMPLES and reason != "denied"
                if needs_example and context.sandbox.is_readable(path.rstrip("/"), is_directory=True):
                    omission.examples.append(path)
    for group in _group_backups(context, totals):
        (coverage.not_backed_up if group.omission else coverage.backed_up).append(group)
    return coverage


def _group_backups(context: RequestContext, totals: Iterable[UnitTotal]) -> list[BackupGroup]:
    groups: dict[tuple[Tier, str], BackupGroup] = {}
    backups = context.store.backups
    for total in sorted(totals, key=lambda total: -total.size):
        is_new = (key := (total.tier, total.omission or "")) not in groups
        group = groups.setdefault(key, BackupGroup(total.tier, total.omission))
        is_denied = total.tier is Tier.SEALED or not context.sandbox.is_readable(
            total.unit, is_directory=True
        )
        is_hidden = group.size is None or (is_denied and not context.identity.is_owner)
        group.size = None if is_hidden else (group.size or 0) + total.size
        group.files += total.file_count
        group.directories += total.directory_count
        if total.tier is Tier.REPOSITORY and total.omission == "over budget":
            pack = backups.get_current(join_path(total.unit, UNPUSHED_PACK_NAME))
            group.has_unpushed_pack = bool(pack and not pack.omission) and (is_new or group.has_unpushed_pack)
        if find_database(context, total.unit):  # A sidecar is no example.
            continue
        if len(group.examples) < _MAX_EXAMPLES and (example := _get_example(context, total)):
            group.examples.append(example)
        else:
            group.has_more = True
    return [groups[key] for key in sorted(groups)]


def _get_example(context: RequestContext, total: UnitTotal) -> str | None:
    """Return the only omitted or sealed path of `total`, or else its unit."""
    is_single = total.file_count + total.directory_count == 1
    is_exception = bool(total.omission or total.tier is Tier.SEALED) and total.tier is not Tier.REPOSITORY
    version = context.store.backups.get_current(
        total.first_path if is_single and is_exception else total.unit
    )
    if not version or (total.tier is Tier.SEALED and not context.identity.is_owner):
        return None
    path = get_visible_path(context, version)
    return path and path + "/" * version.is_directory
