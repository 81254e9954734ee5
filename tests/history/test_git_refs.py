"""An undo reports the refs that a command moved or deleted, with a git command that puts them back."""

import re
import subprocess

import pytest

from tests.history.test_backup_tiers import run_git, run_shell
from tests.support import write_files


@pytest.fixture
async def repository(ws, root):
    """Two commits on main, a branch with a quote in its name, a tag and two stashes."""
    run_git(root, "init", "-qb", "main")
    run_git(root, "config", "user.name", "test")
    run_git(root, "config", "user.email", "test@example.test")
    for content in ("one", "two"):
        write_files(root, {"a.txt": content})
        run_git(root, "add", "-A")
        run_git(root, "commit", "-qm", content)
    for content in ("first stash", "second stash"):
        write_files(root, {"a.txt": content})
        run_git(root, "stash", "-q")
    run_git(root, "branch", "it's")
    run_git(root, "tag", "v1")
    await ws.checkpoint()
    return ws


def list_refs(root):
    refs = run_git(root, "for-each-ref", "refs/heads", "refs/tags")
    return refs, sorted(run_git(root, "stash", "list", "--format=%H").split())


@pytest.mark.parametrize(
    "script",
    [
        'git branch -D "it\'s"',
        "git pack-refs --all; git tag -d v1",
        "git reset --hard HEAD~",
        "git commit --amend -qm other",
        "git stash drop 'stash@{1}'",
        "git stash clear",
    ],
)
async def test_printed_command_restores_the_refs(repository, root, script):
    before = list_refs(root)
    await run_shell(repository, script)
    outcome = await repository.undo()
    assert list_refs(root) != before and (root / "a.txt").read_text() == "two"
    for each in outcome.unrestored:
        subprocess.run(re.search("`(git .*)`", each.reason)[1], shell=True, check=True)
    assert list_refs(root) == before


async def test_commit_is_no_change_by_itself_and_only_a_note_beside_an_edit(repository, root):
    assert await run_shell(repository, "git commit -qm empty --allow-empty; git pack-refs --all") == []
    await run_shell(repository, "echo three > a.txt; git commit -qam three")
    outcome = await repository.undo()
    assert outcome.unrestored == [] and "refs/heads/main moved" in outcome.notes[0]


async def test_reinitialised_repository_is_left_alone_and_reported(repository, root):
    await run_shell(repository, "rm -rf .git && git init -q")
    outcome = await repository.undo()
    assert outcome.unrestored and all("restore 1 --to" in each.reason for each in outcome.unrestored)
    assert run_git(root, "for-each-ref") == ""
