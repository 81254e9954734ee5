"""The work of one notice grows in proportion to the changes that the session has missed."""

from dataclasses import replace

import pytest

from tests.support import get_store
from txfs.store.change_log import NewChange
from txfs.store.database import Database

CHANGE_COUNT = 300
INSTRUCTIONS_PER_CALLBACK = 100


@pytest.mark.parametrize("author", ["a", "b"])
async def test_many_changes_of_one_file_cost_linear_work(ws, other, root, monkeypatch, author):
    await ws.write_file("own", "own\n")
    await ws.as_session(author).write_file("f", "first\n")
    await other.append_file("f", "second\n")
    store, execute_sql, callbacks = get_store(ws), Database.execute_sql, []
    entry, session = store.change_log.get_head(str(root / "f")).entry, store.sessions.find_by_name("b")
    with store._db.transaction():
        for _ in range(CHANGE_COUNT):
            store.change_log.add_change(NewChange(session.id, "edit", [replace(entry)]))

    def count_instructions(db, *arguments):
        db.connection.set_progress_handler(lambda: callbacks.append(None), INSTRUCTIONS_PER_CALLBACK)
        return execute_sql(db, *arguments)

    monkeypatch.setattr(Database, "execute_sql", count_instructions)
    assert ('"f"' in await ws.take_notice()) == (author == "a")
    assert 0 < len(callbacks) * INSTRUCTIONS_PER_CALLBACK < 700 * CHANGE_COUNT
