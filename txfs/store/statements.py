"""Build SQL statements with SQLAlchemy Core, and compile each one once, on first use. No I/O."""

import os
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any

from sqlalchemy import (
    ClauseElement,
    Column,
    ColumnElement,
    Select,
    Table,
    and_,
    bindparam,
    delete,
    literal_column,
    or_,
    select,
    update,
)
from sqlalchemy.dialects import sqlite

from txfs.core.paths import to_directory_prefix

_DIALECT = sqlite.dialect(paramstyle="named")

Condition = ColumnElement[bool]
AnySelect = Select[*tuple[Any, ...]]
param = bindparam


class Statement:
    """A statement with named parameters. Also usable as a decorator of the function that builds it."""

    def __init__(self, build: Callable[[], ClauseElement]) -> None:
        self._build = build

    @cached_property
    def compiled(self) -> tuple[str, dict[str, Any]]:
        """The SQL text, and the values of its constant parameters."""
        compiled = self._build().compile(dialect=_DIALECT)
        constants = {name: value for name, value in (compiled.params or {}).items() if value is not None}
        return str(compiled), constants


class Insert:
    """An INSERT of rows whose values are in column order. An integer `id` is omitted if `generate_id`."""

    def __init__(
        self,
        table: Table,
        *,
        generate_id: bool = False,
        on_conflict: Callable[[sqlite.Insert], sqlite.Insert] = lambda statement: statement,
    ) -> None:
        self._table = table
        self._columns = list(table.c)[1:] if generate_id else list(table.c)
        self._on_conflict = on_conflict
        self.get_sql = cache(self._compile)

    def _compile(self, row_count: int) -> str:
        # One shared placeholder compiles several times faster than a bind parameter for each value.
        row: dict[Column[Any], object] = dict.fromkeys(self._columns, literal_column("?"))
        statement = self._on_conflict(sqlite.insert(self._table).values([row] * row_count))
        return str(statement.compile(dialect=_DIALECT))


def replace_row(statement: sqlite.Insert) -> sqlite.Insert:
    """Resolve the conflicts of an `Insert` by replacing the existing row."""
    return statement.prefix_with("OR REPLACE")


def match_params(*columns: Column[Any]) -> Condition:
    """Return the condition that each of `columns` equals the parameter of the same name."""
    return and_(*(column == param(column.name) for column in columns))


def make_select(*key: Column[Any]) -> Statement:
    """Select the rows that satisfy `match_params(*key)`."""
    return Statement(lambda: select(key[0].table).where(match_params(*key)))


def make_delete(*key: Column[Any]) -> Statement:
    """Delete the rows that satisfy `match_params(*key)`."""
    return Statement(lambda: delete(key[0].table).where(match_params(*key)))


def make_update(*key: Column[Any], columns: Sequence[str]) -> Statement:
    """Set `columns` from the parameters of the same names, in the rows that satisfy `match_params(*key)`."""
    return Statement(
        lambda: update(key[0].table).where(match_params(*key)).values({name: param(name) for name in columns})
    )


def paginate(query: AnySelect) -> AnySelect:
    """Limit `query` to one page of `Database.iter_rows`, using its first column as the cursor."""
    key = query.selected_columns[0]
    return query.where(key > param("cursor")).order_by(key).limit(param("page_size"))


def make_path_conditions(column: ColumnElement[Any], index: int = 0) -> tuple[Condition, Condition]:
    """Return the conditions that `column` equals a path, and that it is below that path."""
    is_below = and_(column > param(f"low{index}"), column < param(f"high{index}"))
    return column == param(f"root{index}"), is_below


def is_in_subtree(column: ColumnElement[Any]) -> Condition:
    """Return the condition that `column` is at or below a path."""
    return or_(*make_path_conditions(column))


def make_subtree_params(*paths: str) -> dict[str, bytes]:
    """Return the parameters of `make_path_conditions` for the index of each of `paths`."""
    params: dict[str, bytes] = {}
    for index, path in enumerate(paths):
        low = os.fsencode(to_directory_prefix(path))
        high = low[:-1] + bytes([low[-1] + 1])
        params |= {f"root{index}": os.fsencode(path), f"low{index}": low, f"high{index}": high}
    return params
