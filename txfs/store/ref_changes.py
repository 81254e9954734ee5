"""The git refs that a change moved or deleted. txfs never writes in a live repository: it reports them."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ClauseElement, select

from txfs.store.database import TableStore
from txfs.store.schema import ref_changes
from txfs.store.statements import Insert, Statement, make_select, match_params, param

_insert = Insert(ref_changes, generate_id=True)
_select_by_change = make_select(ref_changes.c.change_id)


@Statement
def _select_old_ids() -> ClauseElement:
    c = ref_changes.c
    return select(c.old_id).where(match_params(c.git_directory, c.ref), c.change_id >= param("since"))


class RefChange(NamedTuple):
    """One ref before and after a change. Each dropped stash is a deletion of `refs/stash`."""

    git_directory: str
    ref: str
    old_id: str
    new_id: str | None
    """None if the ref was deleted."""
    is_fast_forward: bool = False


class RefChangeStore(TableStore):
    """Reads and writes `ref_changes`."""

    def add(self, change_id: int, changes: Iterable[RefChange]) -> None:
        """Record `changes` as part of a change."""
        rows = (
            (change_id, os.fsencode(each.git_directory), os.fsencode(each.ref), *each[2:]) for each in changes
        )
        self._db.insert_many(_insert, rows)

    def list_old_ids(self, git_directory: str, ref: str, since: int) -> list[str]:
        """Return the ids that `ref` lost in or after the change `since`."""
        params = {"git_directory": os.fsencode(git_directory), "ref": os.fsencode(ref), "since": since}
        return self._db.fetch_column(_select_old_ids, **params)

    def find(self, change_id: int) -> list[RefChange]:
        """Return the ref changes that are part of a change."""
        rows = self._db.fetch_all(_select_by_change, change_id=change_id)
        return [
            RefChange(os.fsdecode(row[2]), os.fsdecode(row[3]), row[4], row[5], bool(row[6])) for row in rows
        ]
