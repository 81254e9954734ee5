"""The store is created and migrated on first use, and an unknown revision is refused."""

import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from tests.support import TXFS_COMMAND, run_cli
from txfs.store.migrate import make_alembic_config
from txfs.store.schema import REVISION, find_columns, metadata


def test_migrations_produce_the_declared_schema(store):
    assert ScriptDirectory.from_config(make_alembic_config()).get_heads() == [REVISION]
    engine = sqlalchemy.create_engine(f"sqlite:///{store / 'history.db'}", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.slow
def test_concurrent_processes_create_one_store(root, no_store):
    commands = (
        [*TXFS_COMMAND, "call", "append_file", f'{{"path": "a", "content": "{n}"}}'] for n in range(8)
    )
    processes = [subprocess.Popen(argv, cwd=root, stdout=subprocess.DEVNULL) for argv in commands]
    assert [process.wait() for process in processes] == [0] * 8
    assert sorted((root / "a").read_text()) == list("01234567")
    assert sys.platform == "win32" or stat.S_IMODE(no_store.stat().st_mode) == 0o700


def test_store_from_newer_release_is_refused_and_unmodified(root, store):
    with closing(sqlite3.connect(store / "history.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = (store / "history.db").read_bytes()
    assert "newer txfs" in run_cli("history", cwd=root, status=1).stderr
    assert (store / "history.db").read_bytes() == before


def test_renaming_tables_preserves_rows_and_autoincrement_sequences():
    config = make_alembic_config()
    with sqlalchemy.create_engine("sqlite://").begin() as connection:
        config.attributes["connection"] = connection
        execute = connection.exec_driver_sql
        command.upgrade(config, "0004")
        execute("INSERT INTO tickets VALUES (70, 0, x'2f', 'alice', 0, 0, NULL, NULL)")
        execute("INSERT INTO contents VALUES (1, x'01', 2, 3, 4, 5, 6, 7, 8, 9)")
        execute("INSERT INTO contents VALUES (50, x'02', 0, 0, 0, NULL, 0, 0, 0, 0)")
        execute("DELETE FROM tickets")
        execute("DELETE FROM contents WHERE id = 50")
        command.upgrade(config, "0005")
        columns = "stored_bytes, last_write_id, chain_bytes, decode_cost, first_write_id"
        assert execute(f"SELECT {columns} FROM blobs").all() == [(3, 4, 7, 8, 9)]
        assert execute("INSERT INTO blobs VALUES (NULL, x'03', 0, 0, 0, NULL, 0, 0, 0, 0)").lastrowid == 51
        insert = "INSERT INTO write_transactions VALUES (NULL, 0, x'2f', 'bob', 0, 0, NULL, NULL)"
        assert execute(insert).lastrowid == 71


def test_columns_that_relink_and_check_depend_on_are_marked():
    names_by_info_key = {
        "path": {"path", "source", "origin"},
        "branches": {"branches"},
        "references": {"change_id", "target_id", "session_id", "turn_id", "transaction_id"},
    }
    for info_key, names in names_by_info_key.items():
        expected = {column for table in metadata.sorted_tables for column in table.c if column.name in names}
        assert expected <= set(find_columns(info_key))
