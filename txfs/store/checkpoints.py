"""Checkpoints: revisions at which a whole subtree was recorded."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import func, select

from txfs.core.model import Branches
from txfs.store.database import TableStore
from txfs.store.schema import Row, checkpoints, decode_branches, encode_branches, sessions
from txfs.store.statements import AnySelect, Insert, Statement, make_delete, match_params


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A checkpoint of one subtree. One of several roots has a row for each, with the same name and time."""

    id: int
    """0 for a caller who can access only a part of the subtree."""
    name: str
    path: str
    change: int
    """The id of the last change that it includes."""
    session: str
    time: float
    kept: bool
    """Its name was given explicitly, so its content is never pruned."""
    branches: Branches


def _build_select() -> AnySelect:
    c = checkpoints.c
    query = select(c.id, c.name, c.path, c.change_id, sessions.c.name, c.time, c.is_named, c.branches)
    return query.where(sessions.c.id == c.session_id).order_by(c.id.desc())


def _decode_checkpoint(row: Row) -> Checkpoint:
    checkpoint_id, name, path, change_id, session, timestamp, is_named, branches = row
    path, branches = os.fsdecode(path), decode_branches(branches)
    return Checkpoint(checkpoint_id, name, path, change_id, session, timestamp, bool(is_named), branches)


_insert = Insert(checkpoints, generate_id=True)
_select_all = Statement(_build_select)
_select_by_name = Statement(lambda: _build_select().where(match_params(checkpoints.c.name)))
_select_max_id = Statement(lambda: select(func.max(checkpoints.c.id)))
_delete = make_delete(checkpoints.c.id)


class CheckpointStore(TableStore):
    """Reads and writes checkpoints."""

    def list_all(self) -> list[Checkpoint]:
        """Return all checkpoints, newest first."""
        return list(map(_decode_checkpoint, self._db.fetch_all(_select_all)))

    def find_by_name(self, name: str) -> list[Checkpoint]:
        """Return the checkpoints called `name`, newest first. Different subtrees may use the same name."""
        return list(map(_decode_checkpoint, self._db.fetch_all(_select_by_name, name=name)))

    def add(self, name: str | None, branches: Mapping[str, Branches], change_id: int, session_id: int) -> str:
        """Add a checkpoint of the paths in `branches`. Return its name, which is generated if not given."""
        with self._db.transaction():
            final_name = name or f"checkpoint-{(self._db.fetch_value(_select_max_id) or 0) + 1}"
            values = change_id, session_id, time.time(), bool(name)
            for path, path_branches in branches.items():
                row = final_name, os.fsencode(path), *values, encode_branches(path_branches)
                self._db.insert(_insert, *row)
        return final_name

    def remove(self, checkpoint: Checkpoint) -> None:
        """Delete the row of `checkpoint`."""
        self._db.execute(_delete, id=checkpoint.id)
