"""A file that changes its tier is not lost, and a database keeps the sidecars that belong to it."""

import os
import subprocess
import sys

import pytest

from tests.history.test_backup_tiers import run_git, run_shell
from tests.history.test_sqlite_databases import LAYOUTS, execute_script, read_values
from tests.support import (
    invoke_tool_text,
    run_cli,
    snapshot_tree,
    wait_for_mtime_tick,
    write_files,
)
from txfs import Options
from txfs.fs import stat
from txfs.store.followed_roots import add_followed_root, list_followed_roots

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")

OVERWRITE = "echo new | tee a.log data/x; rm -r data/old"
IGNORED = "*.log\ndata/\n"
UNCLEAN_EXIT = (
    "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2]); os._exit(0)"
)


def write_to_wal(database, script):
    subprocess.run([sys.executable, "-S", "-c", UNCLEAN_EXIT, database, script], check=True)


def create_database(path, value):
    execute_script(path, f"pragma journal_mode = wal; create table t(v); insert into t values ({value})")


@pytest.fixture(params=["ignored", "versioned"])
def database(request, root):
    pattern, name = LAYOUTS[request.param]
    write_files(root, {".gitignore": f"{pattern}\n"})
    create_database(root / name, 1)
    write_to_wal(root / name, "insert into t values (2)")
    return root / name


@pytest.mark.parametrize(
    ("gitignore", "transition"),
    [(IGNORED, ": > .gitignore"), ("", f"printf '{IGNORED}' > .gitignore")],
    ids=["no longer ignored", "newly ignored"],
)
async def test_undo_restores_files_overwritten_as_their_tier_changes(ws, root, gitignore, transition):
    write_files(
        root, {".gitignore": gitignore, "a.log": "a", "data/x": "x", "data/y": "y", "data/old/z": "z"}
    )
    before = snapshot_tree(root)
    await wait_for_mtime_tick()
    await run_shell(ws, f"{transition}; {OVERWRITE}")
    assert (await ws.undo()).unrestored == []
    assert snapshot_tree(root) == before
    is_redone = not (await ws.redo()).unrestored
    assert ((root / "a.log").read_text() == (root / "data/x").read_text() == "new\n") is is_redone


@pytest.mark.parametrize("transition", ["touch data/CACHEDIR.TAG", "touch data/1 data/2 data/3"])
async def test_undo_restores_a_file_overwritten_as_its_directory_is_excluded(ws, root, transition):
    write_files(root, {".gitignore": IGNORED, "data/x": "x"})
    limited = ws.with_roots(root, Options(max_backup_files=3))
    await run_shell(limited, f"echo new > data/x; {transition}")
    await limited.undo()
    assert (root / "data/x").read_text() == "x"


async def test_restore_names_a_file_overwritten_as_git_began_to_track_it(ws, root):
    write_files(root, {".gitignore": IGNORED, "a.log": "old"})
    run_git(root, "init", "-q")
    await ws.checkpoint("start")
    await run_shell(ws, "echo new > a.log; git add -f a.log")
    assert [each.path for each in (await ws.restore("start", confirm=True)).unrestored] == [
        str(root / "a.log")
    ]
    await ws.restore("start", path="a.log", confirm=True)
    assert (root / "a.log").read_text() == "old"


async def test_undo_restores_a_database_modified_as_it_is_no_longer_ignored(ws, root):
    write_files(root, {".gitignore": "dev.db*\n"})
    create_database(root / "dev.db", 1)
    await wait_for_mtime_tick()
    async with ws.command("migrate"):
        write_files(root, {".gitignore": ""})
        execute_script(root / "dev.db", "delete from t")
    assert (await ws.undo()).unrestored == []
    assert read_values(root / "dev.db") == [1]


async def test_replies_name_a_database_and_not_its_sidecars(ws, database):
    async with ws.command("insert"):
        write_to_wal(database, "insert into t values (3)")
    replies = [await invoke_tool_text(ws, name) for name in ("status", "history", "undo", "history")]
    await run_shell(ws, "rm dev.d*")
    replies += [await invoke_tool_text(ws, "history", deleted=True), await invoke_tool_text(ws, "undo")]
    assert all("dev.db" in reply for reply in replies[1:]) and "dev.db-" not in str(replies)
    assert read_values(database) == [1, 2]


@pytest.mark.parametrize("has_wal", [True, False], ids=["unscanned WAL", "WAL only in the last scan"])
async def test_tool_write_of_a_database_is_not_paired_with_another_wal(ws, root, database, has_wal):
    create_database(root / "other.db", 7)
    await ws.checkpoint()
    execute_script(database, "insert into t values (3)")
    if has_wal:
        write_to_wal(database, "insert into t values (4)")
    copy = await ws.copy_file("other.db", "dev.db", overwrite=True)
    assert read_values(database) == [7]
    await ws.undo()
    assert read_values(database) == [1, 2, 3, 4][: 3 + has_wal]
    await ws.restore(copy.change, path="dev.db", confirm=True)
    assert read_values(database) == [7]


async def test_tool_deletion_of_a_database_is_undone_with_its_wal(ws, root, database):
    await ws.delete_file("dev.db", confirm=True)
    assert os.listdir(root) == [".gitignore"]
    await ws.undo()
    assert read_values(database) == [1, 2]


async def test_files_that_a_user_rule_denies_since_their_backup_are_not_opened(ws, root, monkeypatch):
    write_files(root, {".gitignore": IGNORED, "data/x": "x"})
    create_database(root / "data/dev.db", 1)
    async with ws.command("edit"):
        write_files(root, {"data/x": "new"})
        write_to_wal(root / "data/dev.db", "delete from t")
    write_files(root, {"data/x": "newer"})
    opened, open_file = [], stat.open_file
    monkeypatch.setattr(stat, "open_file", lambda path, *a: opened.append(path) or open_file(path, *a))
    restricted = ws.with_roots(root, Options(deny=["data/"])).as_owner()
    assert (await restricted.undo()).unrestored
    await restricted.checkpoint()
    assert str(root / ".gitignore") in opened and not [path for path in opened if "/data/" in path]


async def test_relink_rewrites_the_links_between_followed_roots(ws, root, store):
    write_files(root, {"old/main/a": "a", "old/sibling/b": "b"})
    old, new, elsewhere = root / "old", root / "new", str(root.parent / "elsewhere")
    await ws.with_roots([old / "main", old / "sibling"]).checkpoint()
    for source in (str(old / "main"), elsewhere):
        add_followed_root(str(store), source, str(old / "sibling"))
    old.rename(new)
    await ws.relink(old, new)
    links = [list_followed_roots(str(store), str(each)) for each in (new / "main", elsewhere, old / "main")]
    assert links == [[str(new / "sibling")], [str(new / "sibling")], []]


@pytest.mark.long
async def test_forget_reaches_a_followed_root(ws, root, store):
    write_files(sibling := root.parent / "sibling", {".env": "KEY=1\n"})
    await ws.with_roots(sibling).checkpoint()
    add_followed_root(str(store), str(root), str(sibling))
    assert "Erased 1 stored version" in run_cli("forget", "../sibling/.env", "--yes", cwd=root).stdout


async def test_retried_undo_repeats_what_it_did_not_restore(ws, root):
    write_files(root, {".gitignore": IGNORED, "a.log": "a", ".env": "KEY=1\n"})
    await run_shell(ws, "rm a.log .env")
    first, retry = [await invoke_tool_text(ws, "undo", request_id="once") for _ in range(2)]
    assert first == retry and "a.log" in retry and "Not restored: 1 denied path" in retry


async def test_undo_with_the_path_of_a_database_reverts_a_write_to_its_wal(ws, database):
    async with ws.command("insert") as result:
        write_to_wal(database, "insert into t values (3)")
    await ws.undo(result.outcomes[0].change, path="dev.db")
    assert read_values(database) == [1, 2]
