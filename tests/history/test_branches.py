"""Undo and restore conflict only if the change's commit is no ancestor of HEAD and the file has lost it."""

import os
import sqlite3
from contextlib import closing

import pytest

from tests.history.git_repositories import (
    BASE,
    create_repository,
    replace_lines,
    run_command,
    run_script,
    substitute,
)
from tests.support import invoke_tool_text, raises_code
from txfs import Replace

EDIT = substitute(2, "agent")
LEAVE_TOPIC = "git commit -qam edit && git checkout -q main"


@pytest.fixture
async def repository(ws, root, home):
    create_repository(home, root)
    run_script(root, "git checkout -q topic")
    await ws.checkpoint("start")
    return ws


@pytest.mark.parametrize(
    ("script", "has_commit"),
    [
        ("git checkout -qb fix", False),
        ("git checkout -q --detach", False),
        ("git checkout -qb fix && git commit -qam fix && git pack-refs --all", True),
        ("git checkout -qb fix && git commit -qa --amend -m fix", True),
    ],
)
@pytest.mark.parametrize("verb", ["undo", pytest.param("restore", marks=pytest.mark.long)])
async def test_file_that_holds_the_change_is_reverted_on_any_branch(
    repository, root, script, has_commit, verb
):
    change = (await repository.edit_file("f.txt", [Replace("line 2.", "agent")])).change
    await run_command(repository, script)
    outcome = await (repository.undo(change) if verb == "undo" else repository.restore("start", confirm=True))
    assert (root / "f.txt").read_text() == replace_lines({18: "colleague"})
    note = f"Git commit {run_script(root, 'git rev-parse HEAD')[:12]} remains"
    assert any(each.startswith(note) for each in outcome.notes) == has_commit


async def test_undo_conflicts_on_a_branch_that_lacks_the_commit_and_the_change(repository, root):
    await run_command(repository, EDIT)
    run_script(root, LEAVE_TOPIC)
    with raises_code("conflict") as caught:
        await repository.undo()
    assert "git branch topic at " in str(caught.value)
    run_script(root, "git checkout -q topic")
    await repository.undo()
    assert (root / "f.txt").read_text() == replace_lines({18: "colleague"})


async def test_detached_heads_at_unrelated_commits_differ(repository, root):
    run_script(root, "git checkout -q --detach")
    change = (await repository.edit_file("f.txt", [Replace("line 2.", "agent")])).change
    run_script(root, "git commit -qam edit && git checkout -q --detach main")
    for revert in (lambda: repository.undo(change), lambda: repository.restore(change, confirm=True)):
        with raises_code("conflict") as caught:
            await revert()
        assert "a detached HEAD at " in str(caught.value)
    assert (root / "f.txt").read_text() == BASE


async def test_public_branch_has_no_commit(repository, root):
    await repository.append_file("g.txt", "on topic\n")
    run_script(root, "git checkout -q --detach")
    await repository.append_file("g.txt", "detached\n")
    assert [change.branch for change in (await repository.history()).changes[:2]] == ["", "topic"]


async def test_row_without_a_commit_is_compared_by_name(repository, root, store):
    await run_command(repository, EDIT)
    head = run_script(root, "git rev-parse HEAD").strip()
    await repository.close()
    (database,) = store.glob("*.db")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE changes SET branches = replace(branches, ?, '')", [f":{head}"])
    async with type(repository)(root, store=store, session="a") as workspace:
        run_script(root, LEAVE_TOPIC)
        with raises_code("conflict"):
            await workspace.undo()
        run_script(root, "git checkout -qb fix topic")
        await workspace.undo()
    assert (root / "f.txt").read_text() == replace_lines({18: "colleague"})


@pytest.mark.long
async def test_undo_and_restore_check_every_nested_repository(ws, root, home):
    for name in ("api", "web"):
        create_repository(home, root / name)
        run_script(root / name, "git checkout -q topic")
    await ws.checkpoint("start")
    operations = [{"op": "write", "path": f"{name}/new.py", "content": "x\n"} for name in ("api", "web")]
    await invoke_tool_text(ws, "apply_changes", operations=operations)
    run_script(root / "web", f"git add -A && {LEAVE_TOPIC}")
    with raises_code("conflict"):
        await ws.undo()
    with raises_code("conflict"):
        await ws.restore("start", confirm=True)
    await ws.restore("start", confirm=True, force=True)
    assert (root / "web/lib/new.txt").exists()


@pytest.mark.long
async def test_recorded_commit_follows_relink(ws, root, home):
    create_repository(home, root / "old")
    run_script(root / "old", "git checkout -q topic && git pack-refs --all")
    await ws.append_file("old/g.txt", "a\n")
    os.rename(root / "old", root / "new")
    await ws.relink(root / "old", root / "new")
    run_script(root / "new", LEAVE_TOPIC)
    with raises_code("conflict"):
        await ws.undo()
