"""`restore` covers ignored files, secrets and `.git`, in place or into another directory."""

import json
import os

import pytest

from tests.faults.injector import ENOSPC, KILL, sweep_faults
from tests.history.test_backup_tiers import GITIGNORE, SECRET, list_unrestored, run_git, run_shell
from tests.history.test_deleted_root import invoke_cli
from tests.support import get_store, raises_code, snapshot_tree, write_files
from txfs.cli import output

COMMIT = "git -c user.name=t -c user.email=t@t commit -q"


@pytest.fixture
async def owner(ws, root):
    files = {".gitignore": GITIGNORE, "app.py": "app\n", ".env": SECRET, "run.log": "log"}
    write_files(root, files | {f"data/{number}": "old" for number in range(6)})
    (root / "link").symlink_to("app.py")
    run_git(root, "init", "-q", "--template=")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "first")
    await ws.checkpoint("good")
    return ws.as_owner()


def is_versioned(workspace, path):
    return get_store(workspace).change_log.get_head(str(path)) is not None


@pytest.mark.parametrize("revision", ["good", 1])
async def test_restore_recreates_missing_backups_and_deletes_none(owner, root, revision):
    before = snapshot_tree(root)
    await run_shell(owner, "rm -rf .git .env data app.py; echo x > new.log")
    assert (await owner.restore(revision, confirm=True)).unrestored == []
    (root / "new.log").unlink()
    assert snapshot_tree(root) == before


async def test_restore_keeps_and_summarises_backups_that_differ(owner, root):
    await run_shell(owner, f"echo new | tee data/* .env run.log; {COMMIT} --allow-empty -m second")
    unrestored = list_unrestored(owner, await owner.restore("good", confirm=True))
    assert set(unrestored) == {"data", ".env", "run.log"} and unrestored["data"].startswith("6 paths")
    assert (root / ".env").read_text() == (root / "data/0").read_text() == "new\n"


@pytest.mark.parametrize("path", [".env", "run.log", "data/0", "data"])
async def test_restore_by_path_overwrites_backup_and_is_undoable(owner, root, path):
    before = snapshot_tree(root)
    await run_shell(owner, "echo new | tee data/0 .env run.log")
    await run_shell(owner, "echo later > data/1")
    modified = snapshot_tree(root)
    outcome = await owner.restore("good", path=path, confirm=True)
    restored = {name: state for name, state in before.items() if name == path or name.startswith(path + "/")}
    assert snapshot_tree(root) == modified | restored
    assert not any(is_versioned(owner, root / name) for name in restored)
    await owner.undo(outcome.change)
    assert snapshot_tree(root) == modified


async def test_only_the_owner_restores_or_names_a_secret(owner, ws, root):
    await run_shell(owner, "rm .env")
    with raises_code("denied"):
        await ws.restore("good", path=".env", confirm=True)
    assert list(list_unrestored(ws, await ws.restore("good", confirm=True))) == [None]
    assert not (root / ".env").exists()


async def test_export_recovers_repository_after_git_init(owner, root, tmp_path):
    await run_shell(owner, f"{COMMIT} --allow-empty -m unpushed")
    before = snapshot_tree(root)
    (outcome,) = await run_shell(owner, "rm -rf .git && git init -q --template=")
    assert "--to" in list_unrestored(owner, await owner.restore("good", confirm=True))[".git"]
    current = snapshot_tree(root)
    reply = await invoke_cli("-C", root, "restore", outcome.change - 1, "--to", tmp_path / "copy", "--json")
    assert [each["path"] for each in json.loads(reply)["unrestored"]] == [".env"]
    del before[".env"]
    assert snapshot_tree(tmp_path / "copy") == before and snapshot_tree(root) == current
    run_git(tmp_path / "copy", "fsck", "--strict")


async def test_deleted_packs_are_reported_but_a_repack_is_not(owner, root, tmp_path):
    await run_shell(owner, "git gc -q")
    assert await run_shell(owner, f"{COMMIT} --allow-empty -m more && git gc -q") == []
    (outcome,) = await run_shell(owner, "rm -f .git/objects/pack/*")
    (unrestored,) = (await owner.undo()).unrestored
    assert f"txfs restore {outcome.change - 1} --to" in unrestored.reason
    await owner.export(outcome.change - 1, tmp_path / "copy")
    run_git(tmp_path / "copy", "fsck", "--strict")


@pytest.mark.parametrize(("path", "names"), [("app.py", "app.py"), ("data", "0 1 2 3 4 5")])
async def test_export_of_path_into_empty_directory_keeps_its_mode(owner, tmp_path, path, names):
    (directory := tmp_path / "copy").mkdir(0o700)
    await owner.export("good", directory, path=path)
    assert sorted(os.listdir(directory)) == names.split() and directory.stat().st_mode & 0o777 == 0o700


async def test_export_refuses_unsafe_destinations(owner, root, store, tmp_path):
    write_files(tmp_path, {"full/a": "a"})
    refusals = {
        tmp_path / "full": "exists",
        tmp_path / "full/a": "exists",
        tmp_path / "no/parent": "not_found",
        store / "copy": "denied",
        root / ".git/copy": "denied",
        root / "copy": "invalid",
    }
    for directory, code in refusals.items():
        with raises_code(code):
            await owner.export("good", directory)
    await owner.export("good", root / "notes", path="data")
    await owner.record()
    assert (root / "notes/0").exists() and not is_versioned(owner, root / "notes/0")


@pytest.mark.parametrize("kind", [KILL, ENOSPC])
async def test_interrupted_export_leaves_all_or_nothing(ws, root, tmp_path, kind):
    write_files(root, {"a/b": "b"})
    await ws.checkpoint("good")
    for index, fault in enumerate(sweep_faults(kind)):
        (parent := tmp_path / f"output-{index}").mkdir()
        with fault:
            await ws.export("good", parent / "copy")
        await ws.status()  # Any call recovers.
        assert os.listdir(parent) in ([], ["copy"]), fault
        assert not os.listdir(parent) or snapshot_tree(parent / "copy") == snapshot_tree(root)
    assert index > 5


async def test_cli_exits_1_only_if_nothing_was_restored(owner, root):
    write_files(root, {"node_modules/a": "a"})
    await owner.checkpoint("built")
    await run_shell(owner, "rm -r node_modules")
    assert "node_modules" in await invoke_cli("-C", root, "undo", status=1)
    await invoke_cli("-C", root, "restore", "built", "--yes", status=1)
    await run_shell(owner, "rm run.log")
    await invoke_cli("-C", root, "restore", "built", "--yes")


async def test_interactive_preview_lists_backups_and_unrestored_paths(owner, root, monkeypatch):
    await run_shell(owner, "rm run.log; echo X > .env")
    monkeypatch.setattr(output, "is_interactive", lambda: True)
    preview = await invoke_cli("-C", root, "restore", "good", input="n\n", status=1)
    assert "run.log" in preview and "Not restored: .env" in preview and not (root / "run.log").exists()
