"""A corrupt store is reported with a repair hint, and never causes wrong content to be written."""

import json
import random
import sqlite3
from contextlib import closing, suppress

import pytest

from tests.support import make_numbered_lines, raises_code, run_cli, snapshot_tree
from txfs import Replace, TxfsError, Workspace

TEXT = make_numbered_lines(2000)


def execute_sql(store, statement):
    with closing(sqlite3.connect(store / "history.db")) as connection, connection:
        connection.execute(statement)


@pytest.fixture
async def edited_file(root, store):
    async with Workspace(root, store=store, session="a") as workspace:
        await workspace.write_file("a.txt", TEXT)
        for number in (1, 2):
            await workspace.edit_file("a.txt", [Replace(f"line {number}.", "changed")])


@pytest.mark.parametrize(
    "corruption",
    [
        "UPDATE chunks SET data = zeroblob(length(data)) WHERE id = (SELECT min(id) FROM chunks)",
        "UPDATE chunks SET data = (SELECT data FROM chunks ORDER BY id DESC) WHERE id >> 24 = 2",
        "DELETE FROM chunks WHERE id >> 24 = 1",
        "DELETE FROM blobs WHERE id = 1",
    ],
)
async def test_corrupt_blob_is_reported_never_written_and_repairable(edited_file, root, store, corruption):
    execute_sql(store, corruption)
    before = snapshot_tree(root)
    report = run_cli("check", cwd=root, status=1).stdout
    assert f"of {root / 'a.txt'} is damaged" in report and "--repair" in report
    async with Workspace(root, store=store, session="a") as workspace:
        with raises_code("io") as caught:
            await workspace.undo()
        assert "txfs check" in caught.value.hint and snapshot_tree(root) == before
        assert (await workspace.check(repair=True)).dropped >= 2
        await workspace.append_file("a.txt", "more\n")
        await workspace.undo()
        assert snapshot_tree(root) == before and (await workspace.check()).ok


@pytest.mark.parametrize(
    ("corruption", "part"),
    [
        ("DELETE FROM changes WHERE id = 2", "database"),
        (
            "INSERT INTO write_transactions VALUES (99, 9, x'2f78', 'ghost', 0, 1, NULL, 'not a journal')",
            "journal",
        ),
    ],
)
async def test_corrupt_rows_are_reported(edited_file, root, store, corruption, part):
    execute_sql(store, corruption)
    report = json.loads(run_cli("check", "--json", cwd=root, status=1).stdout)
    assert not report["ok"] and {finding["part"] for finding in report["findings"]} == {part}


async def test_non_database_file_is_reported(root, store):
    (store / "history.db").write_bytes(b"not a database" * 1000)
    assert "move it away" in run_cli("check", cwd=root, status=1).stdout


async def test_undo_is_correct_or_refused_when_any_page_is_corrupt(edited_file, root, store):
    file, rng = store / "history.db", random.Random(1)
    intact, text = file.read_bytes(), (root / "a.txt").read_text()
    for offset in range(0, len(intact), 4096):
        for leftover in store.glob("history.db-*"):
            leftover.unlink()
        file.write_bytes(intact[:offset] + rng.randbytes(4096) + intact[offset + 4096 :])
        (root / "a.txt").write_text(text)
        expected = text
        async with Workspace(root, store=store, session="a") as workspace:
            with suppress(TxfsError):
                await workspace.undo(steps=2)
                expected = TEXT
        assert snapshot_tree(root).keys() == {"a.txt"} and (root / "a.txt").read_text() == expected, offset
