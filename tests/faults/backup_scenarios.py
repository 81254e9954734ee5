"""Scenarios for the backup tiers: ignored files, secrets, repositories, databases and a deleted root."""

import os
import random
import shutil
import sqlite3
import zlib
from contextlib import closing
from functools import partial
from hashlib import sha1

from tests.faults.scenarios import Scenario, make_files
from tests.support import get_store, snapshot_tree, write_files
from txfs.core.options import Options

_BLOB = b"blob 4\0old\n"
_BLOB_ID = sha1(_BLOB).hexdigest()
REPOSITORY_FILES = {
    ".git/HEAD": "ref: refs/heads/main\n",
    ".git/refs/": "",
    f".git/objects/{_BLOB_ID[:2]}/{_BLOB_ID[2:]}": zlib.compress(_BLOB),
}
"""The smallest repository that git accepts, with one object."""
IGNORED_FILES = make_files(".env", "out/x", "untracked") | {".gitignore": ".env\nout/\n"}
PROJECT = "project"


def _make_project_files(files):
    return {f"{PROJECT}/{name}": content for name, content in files.items()}


def _clean_tree(root):
    """Delete what `git clean -fdx` would."""
    shutil.rmtree(root / "out")
    for name in (".env", "untracked"):
        (root / name).unlink()


def _overwrite_secret(root):
    write_files(root, {".env": "the command's .env\n"})


def _overwrite_all_tiers(root):
    write_files(root, {name: f"the command's {name}\n" for name in (".env", "out/x", "untracked")})


def _delete_repository(root):
    shutil.rmtree(root / ".git")
    (root / "a").unlink()


def _delete_project(root):
    shutil.rmtree(root / PROJECT)


def _write_to_wal(root):
    """Commit a row, and leave the files as a killed process would: the row is only in the WAL."""
    with closing(sqlite3.connect(root / "db", isolation_level=None)) as connection:
        connection.executescript("pragma page_size = 512; pragma journal_mode = wal")
        connection.executescript("create table if not exists t(v); pragma wal_checkpoint(truncate)")
        connection.execute("insert into t values (1)")
        files = {name: (root / name).read_bytes() for name in ("db", "db-wal")}
    write_files(root, files)


def _update_database(root):
    """Closing the connection copies the WAL into the database, and deletes it."""
    with closing(sqlite3.connect(root / "db", isolation_level=None)) as connection:
        connection.execute("update t set v = 2")


async def _record_command(modify, ws, root, *, set_up=None):
    if set_up:
        set_up(root)
    async with ws.command():
        modify(root)


async def _record_and_undo(prepare, ws, root):
    await prepare(ws, root)
    await _undo(ws, None)


async def _undo(ws, _):
    return await ws.as_owner().undo()


async def _redo(ws, _):
    return await ws.as_owner().redo()


def _make_undo_and_redo(name, files, modify, *, set_up=None, kept_by_undo=(), project=""):
    prepare = partial(_record_command, modify, set_up=set_up)
    return {
        f"undo-{name}": Scenario(files, _undo, prepare, kept_by_undo=kept_by_undo, project=project),
        f"redo-{name}": Scenario(files, _redo, partial(_record_and_undo, prepare), project=project),
    }


async def _create_key(ws, root):
    """A failure to create the key does not fail a scan, so `test_backup_key.py` covers that."""
    await ws.status()
    get_store(ws).open_backup_content(os.path.expanduser(ws.options.key_file))


async def _verify_checkpoint(ws, root, _):
    expected = snapshot_tree(root)
    _clean_tree(root)
    shutil.rmtree(root / ".git")
    assert (await ws.as_owner().restore("start", confirm=True)).unrestored == []
    assert snapshot_tree(root) == expected


async def _begin_command(modify, ws, root):
    await ws.begin_command("sh")
    before = snapshot_tree(root)
    modify(root)
    return before


async def _verify_command_undo(ws, root, before):
    assert (await _undo(ws, None)).unrestored == []
    assert snapshot_tree(root) == before


async def _end_command(ws, _):
    if get_store(ws).commands.list_running():  # Otherwise a deleted root would be `not_found`.
        await ws.end_command("sh")


async def _checkpoint_and_clean(ws, root):
    await ws.checkpoint("start")
    await _record_command(_clean_tree, ws, root)


async def _checkpoint_project(ws, root):
    await ws.checkpoint("start")


async def _export_checkpoint(ws, _):
    output_directory = os.path.join(os.path.dirname(ws.roots[0]), "copy")
    if not (os.path.exists(output_directory) and os.listdir(output_directory)):
        await ws.as_owner().export("start", output_directory)


async def _verify_export(ws, root, _):
    expected = {name: state for name, state in snapshot_tree(root / PROJECT).items() if name != ".env"}
    assert snapshot_tree(root / "copy") == expected


def _make_random_bytes(seed):
    return random.Random(seed).randbytes(20_000)


async def _record_versions(name, ws, root):
    for seed in range(4):
        async with ws.command():
            write_files(root, {name: _make_random_bytes(seed)})


def _list_saved_versions(ws, path):
    return [version for version in get_store(ws).backups.list_versions(str(path)) if version.state.digest]


def _prune_backups(ws, _):
    return ws.with_roots(ws.roots, Options(max_backup_bytes=30_000)).gc()


async def _verify_newest_backup_retained(ws, root, _):
    await _prune_backups(ws, None)  # Pruning is not flushed, so a power loss may have reverted it.
    assert len(_list_saved_versions(ws, root / "out/x")) < 5
    assert (await _undo(ws, None)).unrestored == []
    assert (root / "out/x").read_bytes() == _make_random_bytes(2)


async def _verify_secret_erased(ws, root, _):
    assert _list_saved_versions(ws, root / ".env") == []
    assert get_store(ws).backup_removal.get_stored_bytes() < len(_make_random_bytes(0))
    assert [ws.show(each.path) for each in (await _undo(ws, None)).unrestored] == [".env"]
    assert (root / ".env").read_bytes() == _make_random_bytes(3)
    assert _list_saved_versions(ws, root / "out/x")


_DATABASE_OPTIONS = {"modify": _update_database, "set_up": _write_to_wal}
_PROJECT_FILES = _make_project_files(make_files("a", ".env") | REPOSITORY_FILES)
_EXPORTED_FILES = _make_project_files(make_files(".env", "out/x") | {".gitignore": "out/\n"})

BACKUP_SCENARIOS = {
    "checkpoint-backups": Scenario(
        IGNORED_FILES | REPOSITORY_FILES,
        lambda ws, _: ws.checkpoint("start"),
        _create_key,
        _verify_checkpoint,
    ),
    "run-clean": Scenario(
        IGNORED_FILES, _end_command, partial(_begin_command, _clean_tree), _verify_command_undo
    ),
    "run-overwrite": Scenario(
        IGNORED_FILES, _end_command, partial(_begin_command, _overwrite_all_tiers), _verify_command_undo
    ),
    "run-root-delete": Scenario(
        _PROJECT_FILES,
        _end_command,
        partial(_begin_command, _delete_project),
        _verify_command_undo,
        project=PROJECT,
    ),
    **_make_undo_and_redo("clean", IGNORED_FILES, _clean_tree, kept_by_undo=(".env", "out")),
    **_make_undo_and_redo("secret-overwrite", make_files(".env"), _overwrite_secret),
    "undo-overwrite": Scenario(IGNORED_FILES, _undo, partial(_record_command, _overwrite_all_tiers)),
    **_make_undo_and_redo(
        "repository-delete", make_files("a") | REPOSITORY_FILES, _delete_repository, kept_by_undo=(".git",)
    ),
    **_make_undo_and_redo(
        "root-delete",
        _PROJECT_FILES,
        _delete_project,
        kept_by_undo=(f"{PROJECT}/.env", f"{PROJECT}/.git"),
        project=PROJECT,
    ),
    **_make_undo_and_redo("ignored-database", {".gitignore": "db*\n"}, **_DATABASE_OPTIONS),
    **_make_undo_and_redo("versioned-database", {}, **_DATABASE_OPTIONS),
    "restore-backups": Scenario(
        IGNORED_FILES,
        lambda ws, _: ws.as_owner().restore("start", confirm=True),
        _checkpoint_and_clean,
        kept_by_undo=(".env", "out"),
    ),
    "export": Scenario(_EXPORTED_FILES, _export_checkpoint, _checkpoint_project, _verify_export, PROJECT),
    "export-into-directory": Scenario(
        _make_project_files(make_files("a")) | {"copy/": ""},
        _export_checkpoint,
        _checkpoint_project,
        _verify_export,
        PROJECT,
    ),
    "gc-backups": Scenario(
        IGNORED_FILES, _prune_backups, partial(_record_versions, "out/x"), _verify_newest_backup_retained
    ),
    "forget-backups": Scenario(
        IGNORED_FILES,
        lambda ws, _: ws.as_owner().forget(".env"),
        partial(_record_versions, ".env"),
        _verify_secret_erased,
    ),
}
