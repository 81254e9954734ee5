"""Aggregate the backup tiers for coverage reports."""

import os
from typing import NamedTuple

from sqlalchemy import ClauseElement, exists, func, select

from txfs.core.backup import OmissionReason, Tier
from txfs.core.model import Kind
from txfs.store.backups import BackupStore
from txfs.store.schema import backup_versions
from txfs.store.statements import Statement, is_in_subtree, make_subtree_params, param

_versions = backup_versions.c
_IN_SUBTREE = is_in_subtree(_versions.path)


class UnitTotal(NamedTuple):
    """The current files and omitted directories of one unit that have the same tier and omission."""

    unit: str
    tier: Tier
    omission: OmissionReason | None
    file_count: int
    directory_count: int
    size: int
    """Of the files. The size of an omitted directory is unknown."""
    first_path: str


@Statement
def _select_totals() -> ClauseElement:
    is_directory = _versions.state_kind == int(Kind.DIRECTORY)
    key = _versions.unit, _versions.tier, _versions.omission
    totals = (
        func.count().filter(~is_directory),
        func.count().filter(is_directory),
        func.total(_versions.state_size).filter(~is_directory),
        func.min(_versions.path),
    )
    conditions = _IN_SUBTREE, _versions.end_time.is_(None), ~is_directory | _versions.omission.is_not(None)
    return select(*key, *totals).where(*conditions).group_by(*key).order_by(_versions.unit)


@Statement
def _select_lossy_changes() -> ClauseElement:
    current, omission = backup_versions.alias().c, _versions.omission
    is_present = exists().where(current.path == _versions.path, current.end_time.is_(None))
    query = select(_versions.end_change_id).where(
        _IN_SUBTREE,
        _versions.end_change_id.is_not(None),
        _versions.end_time > param("since"),
        omission != "pruned",
        omission != "erased",
        (omission != "regenerable") | ~is_present,
    )
    return query.distinct().order_by(_versions.end_change_id.desc())


class BackupTotals(BackupStore):
    """Read-only summaries of `backup_versions`."""

    def list_unit_totals(self, root: str) -> list[UnitTotal]:
        """Return the totals of the current versions at or below `root`, ordered by unit."""
        rows = self._db.fetch_all(_select_totals, **make_subtree_params(root))
        return [
            UnitTotal(
                os.fsdecode(unit), Tier(tier), omission, files, directories, int(size), os.fsdecode(path)
            )
            for unit, tier, omission, files, directories, size, path in rows
        ]

    def list_lossy_change_ids(self, root: str, since: float) -> list[int]:
        """Return the changes after `since` that destroyed something without a backup, newest first."""
        return self._db.fetch_column(_select_lossy_changes, since=since, **make_subtree_params(root))
