"""Pruning, erasing, relinking and checking cover the backup tiers."""

import errno
import hashlib
import os
import random
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from tests.history.test_backup_tiers import run_git, run_shell
from tests.support import write_files
from txfs import Options
from txfs.core.paths import LockKeySet
from txfs.engine.maintenance import prune_backups

SECRET = b"TOKEN=correct-horse-battery\n"
GITIGNORE = ".env*\n*.db\n*.log\nbuild/\n"
make_bytes = random.Random(1).randbytes


@pytest.fixture
async def owner(ws, root, monkeypatch):
    """A scanned tree in which only the latest change is pinned."""
    monkeypatch.setattr(prune_backups, "MAX_PINNED_CHANGES", 1)
    write_files(root, {".gitignore": GITIGNORE, "app.py": "app\n", ".env": SECRET, "dev.db": "rows"})
    await ws.record()
    return ws.as_owner()


def limit(workspace, **settings):
    return workspace.with_roots(workspace.roots[0], Options(**settings))


def execute(store, sql, *params):
    with closing(sqlite3.connect(store / "history.db", isolation_level=None)) as connection:
        return connection.execute(sql, params).fetchall()


def get_chunk_bytes(store):
    return execute(store, "SELECT total(length(data)) FROM backup_chunks")[0][0]


def read_store(store):
    """In another process: closing the database's files here would drop this process's SQLite locks."""
    return subprocess.check_output(["cat", *(path for path in store.rglob("*") if path.is_file())])


async def run_build(workspace, root, name="build/out", size=100_000):
    async with workspace.command("build") as result:
        shutil.rmtree(root / "build", ignore_errors=True)
        write_files(root, {name: make_bytes(size)})
    return result.outcomes[0].change if result.outcomes else None


def init_repository(root):
    run_git(root, "init", "-q", "--template=")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "first")


@pytest.mark.parametrize("name", ["build/out", "build/out-{}"])
async def test_builds_are_pruned_before_a_secret_and_a_last_copy(owner, root, store, name):
    write_files(root, {"dev.db": (rows := make_bytes(150_000))})
    limited = limit(owner, max_backup_bytes=500_000)
    (loss,) = await run_shell(limited, "rm dev.db; echo X > .env")
    builds = [await run_build(limited, root, name.format(index)) for index in range(12)]
    assert get_chunk_bytes(store) < 750_000
    assert (await limited.undo(loss.change)).unrestored == []
    assert ((root / "dev.db").read_bytes(), (root / ".env").read_bytes()) == (rows, SECRET)
    assert {each.reason for each in (await limited.undo(builds[1])).unrestored} == {"its backup was pruned"}


async def test_log_churn_between_commands_leaves_no_rows(owner, root, store):
    limited = limit(owner, max_backup_bytes=1_000_000)
    for _ in range(12):
        write_files(root, {"server.log": make_bytes(50_000)})
        await limited.record()
    assert get_chunk_bytes(store) < 160_000
    assert execute(store, "SELECT count(*) FROM backup_versions")[0][0] <= 5


async def test_backups_over_the_store_limit_evict_no_versioned_content(owner, root):
    limited = limit(owner, max_store_bytes=1_000_000)
    await limited.write_file("notes", notes := make_bytes(280_000).hex())
    (outcome,) = await run_shell(limited, "rm notes")
    for index in range(21):  # The deletion is no longer among the latest changes.
        await limited.write_file(f"f{index}", str(index))
    for _ in range(3):
        await run_build(limited, root, size=1_500_000)
    await limited.gc()
    await limited.undo(outcome.change)
    assert (root / "notes").read_text() == notes and (await limited.status()).problems == []


async def test_named_checkpoint_and_latest_change_survive_a_budget_of_zero(owner, root, store):
    await owner.checkpoint("kept")
    (first,) = await run_shell(owner, "echo 1 > dev.db")
    await run_shell(owner, "echo 2 > dev.db")
    await run_shell(owner, "echo 3 > dev.db")
    assert (await limit(owner, max_backup_bytes=1).gc()).versions == 1
    await owner.undo()
    assert (root / "dev.db").read_text() == "2\n"
    assert execute(store, "SELECT omission FROM backup_versions WHERE end_change_id = ?", first.change) == [
        (None,)
    ]


async def test_pruning_does_not_hide_a_later_edit_from_an_undo(owner, root):
    (outcome,) = await run_shell(owner, "echo agent > dev.db")
    write_files(root, {"dev.db": "edited by a person"})
    await owner.record()
    assert (await limit(owner, max_backup_bytes=1).gc()).versions == 1
    assert (await owner.undo(outcome.change)).unrestored
    assert (root / "dev.db").read_text() == "edited by a person"


async def test_deleted_repository_is_pruned_whole(owner, root, store):
    init_repository(root)
    (outcome,) = await run_shell(owner, "rm -rf .git")
    await run_shell(owner, "rm dev.db")
    query = "SELECT count(state_digest) FROM backup_versions WHERE end_change_id = ?"
    before = execute(store, query, outcome.change)
    await limit(owner, max_backup_bytes=1).gc()
    assert execute(store, query, outcome.change) == before != [(0,)]
    await limit(owner, max_git_backup_bytes=20_000).gc()
    assert execute(store, query, outcome.change) == [(0,)]
    assert (await owner.undo(outcome.change)).unrestored and not (root / ".git").exists()


async def test_past_repository_state_is_not_exported_after_its_objects_are_pruned(owner, root, store):
    init_repository(root)
    loose = await owner.checkpoint()
    loose_time = time.time()
    await run_shell(owner, "git repack -adq")
    query = "SELECT count(omission) FROM backup_versions WHERE start_time <= ?1 AND end_time > ?1"
    for _ in range(2):
        await limit(owner, max_backup_bytes=1).gc()
        assert execute(store, query, loose_time) == [(1,)]
        assert execute(store, query, time.time()) == [(0,)]
    result = await owner.export(loose.checkpoint, output_directory := root.with_name("export"))
    assert [each.reason for each in result.unrestored if each.path == str(root / ".git")] == [
        "its backup was pruned"
    ]
    assert (output_directory / "app.py").exists() and not (output_directory / ".git").exists()
    await run_shell(owner, "rm -rf .git")
    await owner.undo()
    run_git(root, "fsck", "--strict")


async def test_tree_without_a_recent_scan_loses_its_backups_only_in_a_full_store(owner, root, store):
    await run_build(owner, root, size=900_000)
    limited = limit(owner, max_store_bytes=600_000)
    execute(store, "UPDATE backup_versions SET start_time = 1")
    assert (await limited.gc()).versions == 0
    execute(store, "UPDATE scans SET start_time = 1")
    assert (await owner.gc()).versions == 0
    assert (await limited.gc()).versions == 1 and get_chunk_bytes(store) < 1000
    await run_shell(owner, "rm -r build")
    assert (await owner.undo()).unrestored == [] and (root / "build/out").stat().st_size == 900_000


@pytest.mark.parametrize("lock_key", ["scan /elsewhere", "{root}/dev.db"])
async def test_running_scan_or_restore_keeps_its_chunks(owner, root, store, lock_key):
    await run_shell(owner, "rm dev.db")
    await run_shell(owner, "rm .env")
    before = get_chunk_bytes(store)
    with owner._executor.handle.acquire_store() as open_store:
        writes = open_store.write_transactions
        write, lock, _ = writes.open(LockKeySet(frozenset([lock_key.format(root=root)])), "test")
        await limit(owner, max_backup_bytes=1).gc()
        assert get_chunk_bytes(store) == before
        writes.close(write.id)
        lock.release()
    await limit(owner, max_backup_bytes=1).gc()
    assert get_chunk_bytes(store) < before
    assert LockKeySet(frozenset([prune_backups.SCAN_LOCK_PREFIX])).covers("scan /elsewhere")


async def test_forget_erases_earlier_names_copies_addresses_and_command_lines(owner, root, store):
    await run_shell(owner, "echo hunter2 > .env")
    await run_shell(owner, "mv .env .env.local; cp .env.local copy.txt")
    traces = execute(
        store,
        "SELECT state_digest, data FROM backup_versions JOIN backup_chunks ON address = state_digest "
        "WHERE tier = 2",
    )
    assert len(traces) == 3
    assert (await owner.forget(".env.local", dry_run=True)).versions == 2
    result = await owner.forget(".env.local")
    assert list(map(owner.show, result.paths)) == [".env", ".env.local", "copy.txt"]
    stored, plain = read_store(store), [b"hunter2", hashlib.sha256(b"hunter2\n").digest()]
    assert not any(trace in stored for row in (*traces, plain) for trace in row)
    await run_shell(owner, "rm dev.db .env.local")
    assert (await owner.undo()).unrestored == []


async def test_forget_of_a_versioned_file_erases_its_backup_copy(owner, root):
    await run_shell(owner, "cp app.py copy.log")
    (outcome,) = await run_shell(owner, "rm copy.log")
    assert (await owner.forget("app.py")).versions == 1
    assert [each.reason for each in (await owner.undo(outcome.change)).unrestored] == [
        "its backup was erased"
    ]


@pytest.mark.parametrize("is_scanned_first", [False, True])
async def test_relink_carries_backups(owner, root, store, is_scanned_first):
    (outcome,) = await run_shell(owner, "rm dev.db")
    moved = owner.with_roots(new := root.rename(root.with_name("moved")))
    if is_scanned_first:
        await moved.record()
    await moved.relink(root, new)
    root.mkdir()
    await moved.undo(outcome.change)
    assert (new / "dev.db").read_text() == "rows"
    current = execute(store, "SELECT path FROM backup_versions WHERE end_time IS NULL ORDER BY path")
    assert current == [(bytes(new / ".env"),), (bytes(new / "dev.db"),)]


async def test_repair_drops_a_corrupt_backup_and_the_next_scan_saves_it_again(owner, root, store):
    assert (await owner.check()).backup_versions == 2
    execute(store, "UPDATE backup_chunks SET data = zeroblob(50) WHERE id = 1")
    assert [each.message for each in (await owner.check()).findings] == [
        f"A backup of {root}/.env is corrupt."
    ]
    report = await owner.check(repair=True)
    assert (report.dropped, report.discarded, report.ok) == (1, 0, True)
    await run_shell(owner, "rm .env")
    await owner.undo()
    assert (root / ".env").read_bytes() == SECRET


@pytest.mark.parametrize("replacement", [None, "ab" * 32])
async def test_key_reset_after_the_loss_of_the_key_starts_new_backups(owner, root, home, replacement):
    init_repository(root)
    time.sleep(0.05)  # The object directories get a stat signature.
    await owner.record()
    (home / ".txfs.key").unlink()
    if replacement:
        (home / ".txfs.key").write_text(replacement)
    assert [each.part for each in (await owner.check()).findings] == ["key"]
    assert "txfs check --reset-key" in (await owner.status()).problems[0].message
    assert (await owner.check(repair=True)).discarded == 0
    assert (await owner.check(reset_key=True)).discarded > 2
    await run_shell(owner, "rm -rf .git .env")
    assert (await owner.undo()).unrestored == []
    run_git(root, "fsck", "--strict")


async def test_key_reset_discards_nothing_if_the_key_is_only_unreadable(owner, home):
    key = (home / ".txfs.key").rename(home / "moved")
    (home / ".txfs.key").mkdir()
    report = await owner.check(reset_key=True)
    assert (report.discarded, report.ok) == (0, False)
    (home / ".txfs.key").rmdir()
    key.rename(home / ".txfs.key")


async def test_replaced_store_reopens_without_the_key(owner, store, home):
    await owner.gc()
    key = (home / ".txfs.key").rename(home / "moved")
    subprocess.run(["sh", "-c", "cp -a .txfs copy && rm -r .txfs && mv copy .txfs"], cwd=home, check=True)
    assert (await owner.write_file("new", "text")).change
    key.rename(home / ".txfs.key")


async def test_key_is_created_without_hard_links(ws, root, home, monkeypatch):
    def refuse_link(*args, **kwargs):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse_link)
    write_files(root, {".env": SECRET})
    await ws.record()
    assert (await ws.check()).backup_versions == 1
    assert sorted(os.listdir(home)) == [".txfs", ".txfs.key"]


async def test_scan_continues_and_status_explains_if_the_key_cannot_be_created(ws, root, home):
    write_files(root, {".env": SECRET, "app.py": "app"})
    write_files(home, {"file": ""})
    keyless = limit(ws, key_file=str(home / "file/key"))
    assert (await keyless.checkpoint()).coverage.files == 1
    (problem,) = (await keyless.status()).problems
    assert "Cannot create the backup key" in problem.message and "`key_file`" in problem.message
    await ws.record()
    assert (await ws.check()).backup_versions == 1
