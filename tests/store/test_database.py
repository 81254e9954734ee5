"""Multi-row inserts and keyset pagination return every row once, at each batch boundary."""

from contextlib import closing

import pytest
from sqlalchemy import select

from txfs.store.database import Database
from txfs.store.schema import problems
from txfs.store.statements import Insert, Statement, paginate


@pytest.mark.parametrize("row_count", [0, 1, 7, 47, 48, 49, 1007, 1008])
def test_inserted_rows_are_read_back_in_order(store, row_count):
    rows = [(index / 2, b"/%d" % index, f"problem {index}") for index in range(row_count)]
    with closing(Database(str(store))) as db:
        db.insert_many(Insert(problems, generate_id=True), iter(rows))
        actual = list(db.iter_rows(Statement(lambda: paginate(select(problems))), 0, 7))
    assert actual == [(row_id, *row) for row_id, row in enumerate(rows, 1)]
