"""SQLite databases are restored consistently, and no file is replaced under a program that has it open."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.support import write_files
from txfs import TxfsError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs leases")

SERVER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.execute("pragma synchronous = off")
for line in sys.stdin:
    connection.executescript(line)
    print(flush=True)
connection.close()
"""
BUSY_WRITER = """
import itertools, os, random, sqlite3, sys, time
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript("pragma synchronous = off; pragma wal_autocheckpoint = 200")
random.seed(0)
print(flush=True)
while True:
    source, target = random.sample(range(1, 2001), 2)
    connection.execute("begin")
    connection.execute("update t set v = v - 1, padding = randomblob(400) where rowid = ?", [source])
    connection.execute("update t set v = v + 1, padding = randomblob(400) where rowid = ?", [target])
    connection.execute("commit")
    time.sleep(float(sys.argv[2]))
"""
COUNTER = "with recursive n(i) as (select 1 union all select i + 1 from n limit {})"
LAYOUTS = {
    "ignored": ("dev.db*", "dev.db"),
    "only the database ignored": ("*.db", "dev.db"),
    "versioned": ("", "dev.db"),
    "ignored directory": ("data/", "data/dev.db"),
}


@pytest.fixture(params=LAYOUTS)
def database(request, root):
    pattern, name = LAYOUTS[request.param]
    write_files(root, {".gitignore": f"{pattern}\n*.log\n", "app.py": "old\n", "data/index.bin": "old"})
    execute_script(root / name, "pragma journal_mode = wal; create table t(v); insert into t values (1)")
    return root / name


def execute_script(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def read_values(database):
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [value for (value,) in connection.execute("select v from t")]


@contextmanager
def start_server(database):
    """Yield a process that keeps `database` open, with a method that makes it run a script."""
    command = [sys.executable, "-S", "-c", SERVER, database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def execute(script):
            print(script, file=process.stdin, flush=True)
            assert process.stdout.readline()

        process.execute = execute
        execute("select * from t")
        yield process


def crash_after(database, script):
    with start_server(database) as server:
        server.execute(script)
        server.kill()


async def test_undo_of_drop_table_restores_rows_that_were_only_in_the_wal(ws, database):
    crash_after(database, "insert into t values (2)")
    async with ws.command("drop"):
        execute_script(database, "drop table t")
    assert (await ws.undo()).unrestored == []
    assert read_values(database) == [1, 2]


async def test_undo_removes_a_leftover_wal_and_redo_restores_it(ws, database):
    original = database.read_bytes()
    async with ws.command("delete"):
        crash_after(database, "delete from t")
    assert (await ws.undo()).unrestored == []
    assert [path.name for path in database.parent.glob("dev.db*")] == ["dev.db"]
    assert database.read_bytes() == original
    assert (await ws.redo()).unrestored == []
    assert read_values(database) == []


async def test_undo_of_deletion_restores_the_database_with_its_wal(ws, database):
    crash_after(database, "insert into t values (2)")
    async with ws.command("rm"):
        for path in list(database.parent.glob("dev.db*")):
            path.unlink()
    assert (await ws.undo()).unrestored == []
    assert read_values(database) == [1, 2]


async def test_hot_journal_is_restored_with_its_database(ws, database):
    execute_script(database, "pragma journal_mode = delete")
    rows = f"{COUNTER.format(99)} select zeroblob(4000) from n"
    crash_after(database, f"pragma cache_size = 1; begin; delete from t; insert into t {rows}")
    assert database.stat().st_size > 100_000
    async with ws.command("drop"):
        execute_script(database, "drop table t")
    await ws.undo()
    assert read_values(database) == [1]


async def test_restore_of_its_path_discards_a_later_wal(ws, database):
    await ws.checkpoint("start")
    async with ws.command("delete"):
        crash_after(database, "delete from t")
    await ws.restore("start", path=str(database), confirm=True)
    assert read_values(database) == [1]


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
async def test_undo_is_refused_while_open_and_succeeds_after_exit(ws, database, journal_mode):
    execute_script(database, f"pragma journal_mode = {journal_mode}")
    with start_server(database) as server:
        async with ws.command("python manage.py flush"):
            execute_script(database, "delete from t")
        with pytest.raises(TxfsError, match=rf"process {server.pid}.*dev\.db.*\[locked\]"):
            await ws.undo(force=True)
    assert (await ws.undo()).unrestored == []
    assert read_values(database) == [1]


async def test_undo_skips_an_open_database_and_is_finished_by_id(ws, root, database):
    with start_server(database):
        async with ws.command("reset") as result:
            execute_script(database, "delete from t")
            (root / "app.py").write_text("new\n")
        (skipped,) = (await ws.undo()).unrestored
        assert skipped.path == str(database) and "in use" in skipped.reason
        assert (root / "app.py").read_text() == "old\n"
    await ws.undo(result.outcomes[0].change)
    assert read_values(database) == [1]


async def test_undo_keeps_later_rows_unless_forced(ws, database):
    async with ws.command("delete") as result:
        crash_after(database, "delete from t")
    crash_after(database, "insert into t values (3)")
    (skipped,) = (await ws.undo()).unrestored
    assert "changed since" in skipped.reason
    assert read_values(database) == [3]
    await ws.undo(result.outcomes[0].change, force=True)
    assert read_values(database) == [1]
    await ws.redo()
    assert read_values(database) == [3]


async def test_tools_refuse_to_replace_move_or_delete_an_open_database(ws, root, database):
    await ws.checkpoint("start")
    with start_server(database) as server:
        server.execute("insert into t values (2)")
        for call in (
            lambda: ws.delete_file(str(database), confirm=True),
            lambda: ws.delete_file(f"{database}-wal", confirm=True),
            lambda: ws.move_file(str(database), "moved.db"),
            lambda: ws.restore("start", path=str(database), confirm=True, force=True),
        ):
            with pytest.raises(TxfsError, match=r"\[locked\]"):
                await call()
    assert read_values(database) == [1, 2]


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
async def test_bare_undo_passes_over_the_writes_of_a_server(ws, root, database, journal_mode):
    execute_script(database, f"pragma journal_mode = {journal_mode}")
    with start_server(database) as server, open(root / "server.log", "a", buffering=1) as log:
        async with ws.command("sed"):
            (root / "app.py").write_text("new\n")
        for _ in range(2):
            server.execute("insert into t values (2)")
            async with ws.command("tail server.log"):
                server.execute("insert into t values (3)")
                log.write("GET /\n")
        await ws.undo()
        assert (root / "app.py").read_text() == "old\n"
    assert read_values(database) == [1, 2, 3, 2, 3]


async def test_open_file_keeps_the_modified_files_of_its_directory(ws, root):
    write_files(root, {".gitignore": "data/\n", "app.py": "old", "data/log": "old", "data/index": "old"})
    with open(root / "data/log", "a"):
        async with ws.command("reset") as result:
            write_files(root, {"app.py": "new", "data/log": "", "data/index": "new"})
        reasons = {each.path: each.reason for each in (await ws.undo()).unrestored}
        assert "in use by process" in reasons[str(root / "data/log")]
        assert [(root / name).read_text() for name in ("app.py", "data/index")] == ["old", "new"]
    await ws.undo(result.outcomes[0].change)
    assert [(root / name).read_text() for name in ("data/log", "data/index")] == ["old", "old"]


async def test_file_named_like_a_sidecar_is_versioned(ws, root):
    write_files(root, {"travel": "a", "travel-journal": "b"})
    async with ws.command("edit") as result:
        (root / "travel-journal").write_text("c")
    assert [entry.path for entry in result.outcomes[0].entries] == [str(root / "travel-journal")]


@pytest.mark.long
@pytest.mark.parametrize("delay_seconds", [0, 0.002])
@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
async def test_state_captured_under_a_busy_writer_is_consistent(
    ws, database, request, tmp_path, journal_mode, delay_seconds
):
    rows = f"{COUNTER.format(2000)} select 0, zeroblob(400) from n"
    execute_script(
        database,
        f"pragma journal_mode = {journal_mode}; drop table t; create table t(v, padding);"
        f"create index by_padding on t(padding); insert into t {rows}",
    )
    names = [f"checkpoint{index}" for index in range(12)]
    command = [sys.executable, "-S", "-c", BUSY_WRITER, database, str(delay_seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for name in names:
                await ws.checkpoint(name)
        finally:
            writer.kill()
    restored_count = 0
    for name in names:
        if not (await ws.restore(name, path=str(database), confirm=True)).unrestored:
            copy_directory = shutil.copytree(database.parent, tmp_path / name)
            assert sum(read_values(copy_directory / database.name)) == 0
            restored_count += 1
    print(f"restored {restored_count} of {len(names)}")
    # A versioned database is read before its WAL, so frequent WAL checkpoints can invalidate every capture.
    is_versioned_wal = journal_mode == "wal" and "versioned" in request.node.callspec.params["database"]
    assert restored_count or not delay_seconds or is_versioned_wal
