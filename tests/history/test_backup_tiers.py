"""Ignored files, secrets and `.git` survive a command, and an undo says what it did not restore."""

import hashlib
import os
import shutil
import stat
import subprocess
from contextlib import AsyncExitStack

import pytest

from tests.support import invoke_tool_text, require_program, snapshot_tree, write_files
from txfs import Options, Workspace

SECRET = b"TOKEN=correct-horse-battery\n"
GITIGNORE = ".env\n*.db\n*.log\nnotes/\ndata/\nnode_modules/\n.venv/\n"


def run_git(root, *arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.test"
    command = [require_program("git"), *identity, *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout


@pytest.fixture(params=["full scans", "incremental scans"])
async def owner(request, ws, root):
    """The owner's view of a repository with ignored files, after its first scan."""
    files = {".gitignore": GITIGNORE, "app.py": "app\n", ".env": SECRET, "dev.db": b"\0rows"}
    write_files(root, files | {"notes/todo.md": "todo", "notes/empty/": "", "data/a/b.csv": "1,2"})
    (root / ".env").chmod(0o600)
    run_git(root, "init", "-q")
    run_git(root, "add", "-A")
    run_git(root, "commit", "-qm", "first")
    async with AsyncExitStack() as stack:
        if request.param == "incremental scans":
            await stack.enter_async_context(ws.enable_watchers())
        await ws.checkpoint()
        yield ws.as_owner()


async def run_shell(workspace, script):
    async with workspace.command(script) as result:
        subprocess.run(["sh", "-c", script], cwd=workspace.roots[0], check=True, capture_output=True)
    return result.outcomes


def list_unrestored(workspace, outcome):
    return {each.path and workspace.show(each.path): each.reason for each in outcome.unrestored}


async def test_undo_of_git_clean_restores_content_modes_and_mtimes(owner, root):
    os.utime(root / "dev.db", (1e9, 1e9))
    before = snapshot_tree(root)
    await run_shell(owner, "git clean -fdx")
    assert not (root / ".env").exists()
    assert (await owner.undo()).unrestored == []
    assert snapshot_tree(root) == before
    assert (root / "dev.db").stat().st_mtime == 1e9


async def test_overwritten_secret_is_restored_and_redone_only_by_the_owner(owner, root):
    (outcome,) = await run_shell(owner, "echo X > .env")
    reply = await invoke_tool_text(owner.as_owner(False), "undo")
    assert "could not revert" in reply and "only the user" in reply and ".env" not in reply
    assert (root / ".env").read_text() == "X\n"
    await owner.undo(outcome.change)
    assert (root / ".env").read_bytes() == SECRET
    await owner.redo()
    assert (root / ".env").read_text() == "X\n"


async def test_builtin_edit_of_a_secret_is_undone(owner, root):
    await owner.begin_command("call", [".env"])
    (root / ".env").write_text("X\n")
    await owner.end_command("call", paths=[".env"], kind="edit")
    await owner.undo()
    assert (root / ".env").read_bytes() == SECRET


async def test_store_holds_neither_backup_content_nor_its_plain_hash(owner, root, store, home):
    await run_shell(owner, "echo X > .env; rm -r notes")
    await owner.undo()
    await owner.redo()
    digest = hashlib.sha256(SECRET)
    # In another process: closing the database's files here would drop this process's SQLite locks.
    stored = subprocess.check_output(["cat", *(path for path in store.rglob("*") if path.is_file())])
    assert not any(each in stored for each in (SECRET[6:19], digest.digest(), digest.hexdigest().encode()))
    assert stat.S_IMODE((home / ".txfs.key").stat().st_mode) == 0o600


async def test_deleted_repository_returns_with_its_stash_and_index(owner, root):
    await run_shell(owner, "echo stashed > app.py; git -c user.name=t -c user.email=t@t stash")
    await run_shell(owner, "echo staged > app.py; git add app.py")
    before = snapshot_tree(root)
    await run_shell(owner, "rm -rf .git")
    await owner.undo()
    assert snapshot_tree(root) == before
    run_git(root, "fsck", "--strict")
    assert run_git(root, "show", "stash:app.py") == "stashed\n"


async def test_nested_clone_returns_with_its_repository(owner, root):
    await run_shell(owner, "git clone -q . site; git clone -q . data/clone")
    before = snapshot_tree(root)
    await run_shell(owner, "rm -rf site data")
    assert (await owner.undo()).unrestored == []
    assert snapshot_tree(root) == before


async def test_git_commands_and_new_build_output_add_no_change(owner):
    assert await run_shell(owner, "git status; git gc -q; echo x > data/new; echo x > new.log") == []


async def test_undo_names_what_has_no_backup(owner, root):
    write_files(
        root, {"node_modules/a/index.js": "x", ".venv/pyvenv.cfg": "", "big": "x" * 2000, "private/a": "a"}
    )
    limited = owner.with_roots(root, Options(max_scan_file_bytes=1000, deny=["private/"]))
    await run_shell(limited, "rm -r node_modules .venv big private app.py")
    outcome = await limited.undo()
    assert set(list_unrestored(owner, outcome)) == {"node_modules", ".venv", "big", "private"}
    assert (root / "app.py").exists()


async def test_file_changed_since_is_skipped_with_its_modified_siblings(owner, root):
    write_files(root, {"data/x": "old", "data/y": "old"})
    await run_shell(owner, "echo agent | tee data/x data/y dev.db app.py; rm data/a/b.csv")
    write_files(root, {"data/x": "later"})
    outcome = await owner.undo()
    assert set(list_unrestored(owner, outcome)) == {"data/x", "data/y"}
    contents = [
        (root / name).read_bytes() for name in ("data/x", "data/y", "data/a/b.csv", "dev.db", "app.py")
    ]
    assert contents == [b"later", b"agent\n", b"1,2", b"\0rows", b"app\n"]


async def test_undo_by_path_restores_one_ignored_file_and_leaves_the_rest_for_later(owner, root):
    await run_shell(owner, "rm -r notes dev.db")
    await owner.undo(path="notes/todo.md")
    assert (root / "notes/todo.md").exists() and not (root / "dev.db").exists()
    await owner.undo()
    assert (root / "dev.db").exists()


async def test_moved_directory_returns_with_its_ignored_files(owner, root):
    write_files(root, {"src/a.py": "a", "src/.env": SECRET, "src/run.log": "log"})
    before = snapshot_tree(root)
    await run_shell(owner, "mv src lib")
    assert (await owner.undo()).unrestored == []
    assert snapshot_tree(root) == before


async def test_tool_edit_of_an_ignored_file_is_not_credited_to_a_running_command(owner, root):
    async with owner.as_session("b").command() as result:
        await owner.append_file("notes/todo.md", " more")
    assert result.outcomes == []


async def test_large_unit_cannot_use_the_whole_budget(ws, root):
    write_files(root, {".gitignore": "build/\n*.db\n"} | {f"build/{n}": os.urandom(8192) for n in range(20)})
    limited = ws.with_roots(root, Options(max_backup_bytes=100_000))
    await limited.checkpoint()
    write_files(root, {"dev.db": "rows"})
    await run_shell(limited, "rm -r build dev.db")
    reasons = set(list_unrestored(ws, await limited.undo()).values())
    assert reasons == {"it did not fit in `max_backup_bytes`"}
    assert (root / "dev.db").exists() and len(os.listdir(root / "build")) == 10


async def test_missing_key_is_never_replaced_and_versioned_undo_still_works(owner, root, home):
    (outcome,) = await run_shell(owner, "rm app.py dev.db")
    shutil.move(home / ".txfs.key", home / "moved")
    await run_shell(owner, "echo x > new.log")
    assert "key_file" in list_unrestored(owner, await owner.undo())["dev.db"]
    assert (root / "app.py").exists() and not (home / ".txfs.key").exists()
    shutil.move(home / "moved", home / ".txfs.key")
    await owner.undo(outcome.change)
    assert (root / "dev.db").exists()


async def test_no_rule_opens_the_key_to_a_tool(owner, home, store):
    async with Workspace(home, store=store, options=Options(deny=["!*.key"])) as wide:
        assert (await wide.access(".txfs.key")).not_readable.code == "denied"
