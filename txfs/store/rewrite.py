"""The two operations that rewrite recorded history: erasing content, and relinking a moved directory."""

import json
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from sqlalchemy import ClauseElement, Column, LargeBinary, cast, delete, func, or_, select, update

from txfs.core.model import Entry
from txfs.core.paths import to_directory_prefix
from txfs.store.change_log import decode_entry
from txfs.store.database import TableStore
from txfs.store.schema import blobs, changes, entries, find_columns, read_set, reverts
from txfs.store.statements import Statement, is_in_subtree, make_subtree_params, make_update, paginate, param


def _build_move_paths(column: Column[Any]) -> ClauseElement:
    new_path = cast(param("new").op("||")(func.substr(column, param("suffix_start"))), LargeBinary)
    statement = update(column.table).prefix_with("OR REPLACE")
    return statement.where(is_in_subtree(column)).values({column: new_path})


def _build_replace_text(column: Column[Any]) -> ClauseElement:
    new_text = func.replace(column, param("old"), param("new"))
    return update(column.table).where(func.instr(column, param("old")) > 0).values({column: new_text})


def _build_replace_value(column: Column[Any]) -> ClauseElement:
    return update(column.table).where(column == param("old")).values({column: param("new")})


_IN_SUBTREE = or_(is_in_subtree(entries.c.path), is_in_subtree(entries.c.source))
_select_file_ids = Statement(lambda: select(entries.c.file_id).where(_IN_SUBTREE).distinct())
_select_change_range = Statement(
    lambda: select(func.min(entries.c.change_id), func.max(entries.c.change_id)).where(_IN_SUBTREE)
)
_select_entry_page = Statement(lambda: paginate(select(entries)))
_select_delta_ids = Statement(lambda: select(blobs.c.id).where(blobs.c.base_id == param("base_id")))
_update_before = make_update(entries.c.id, columns=["before_digest"])
_update_after = make_update(entries.c.id, columns=["after_digest"])
_update_reason = make_update(changes.c.id, changes.c.kind, columns=["reason"])
_delete_read_set = Statement(lambda: delete(read_set).where(is_in_subtree(read_set.c.path)))


class HistoryRewriter(TableStore):
    """The queries and updates that `forget` and `relink` use."""

    def list_file_ids(self, subtree_root: str) -> list[int]:
        """Return the id of every file that has ever been at or below `subtree_root`."""
        return self._db.fetch_column(_select_file_ids, **make_subtree_params(subtree_root))

    def get_change_range(self, subtree_root: str) -> tuple[int, int] | None:
        """Return the ids of the first and the last change in `subtree_root`, or None."""
        ((first_id, last_id),) = self._db.fetch_all(_select_change_range, **make_subtree_params(subtree_root))
        return (first_id, last_id) if first_id else None

    def find_entries_by_digest(self, digests: set[bytes]) -> list[tuple[int, Entry]]:
        """Return each entry that has one of `digests` on either side, with its row id."""
        rows = self._db.iter_rows(_select_entry_page)
        return [(row[0], decode_entry(row)) for row in rows if row[8] in digests or row[13] in digests]

    def list_delta_ids(self, base_id: int) -> list[int]:
        """Return the ids of the blobs that are deltas directly on `base_id`."""
        return self._db.fetch_column(_select_delta_ids, base_id=base_id)

    def erase_digests(
        self, subtree_root: str, rows: Iterable[tuple[int, Entry]], digests: set[bytes]
    ) -> None:
        """Durably randomize `digests` in `rows`, and erase their command lines: both can reveal a secret."""
        substitutes = {digest: os.urandom(len(digest)) for digest in digests}
        with self._db.transaction(durable=True):
            for row_id, entry in rows:
                if entry.before.digest in digests:
                    self._db.execute(
                        _update_before, id=row_id, before_digest=substitutes[entry.before.digest]
                    )
                if entry.after.digest in digests:
                    self._db.execute(_update_after, id=row_id, after_digest=substitutes[entry.after.digest])
                self._db.execute(_update_reason, id=entry.change, kind="run", reason="")
            self._db.execute(_delete_read_set, **make_subtree_params(subtree_root))

    def move_paths(self, old: str, new: str) -> None:
        """Replace the directory `old` with `new` in every stored path."""
        params = {
            "new": os.fsencode(new),
            "suffix_start": len(os.fsencode(old)) + 1,
            **make_subtree_params(old),
        }
        # The prefixes of JSON keys. No branch name starts like an absolute path.
        old_key, new_key = (json.dumps(to_directory_prefix(path))[:-1] for path in (old, new))
        with self._db.transaction():
            for column in find_columns("path"):
                self._db.execute(Statement(partial(_build_move_paths, column)), **params)
            for column in find_columns("branches"):
                self._db.execute(Statement(partial(_build_replace_text, column)), old=old_key, new=new_key)

    def merge_file_ids(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Replace the second file id of each pair with the first."""
        params = [{"new": earlier_id, "old": later_id} for earlier_id, later_id in pairs]
        for table in (entries, reverts):
            self._db.execute_many(Statement(partial(_build_replace_value, table.c.file_id)), params)
