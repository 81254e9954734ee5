"""`git checkout --merge` over an uncommitted edit that conflicts with the other branch."""

import pytest

from tests.history.git_repositories import (
    create_repository,
    list_changes,
    run_command,
    run_script,
    substitute,
)

GIT_CHANGE = ("git", ["f.txt", "lib", "lib/new.txt"])


@pytest.fixture
async def repository(ws, root, home):
    create_repository(home, root)
    run_script(root, substitute(18, "uncommitted"))
    await ws.checkpoint()
    return ws


@pytest.mark.parametrize("attribute", ["merge", "merge=union"])
async def test_result_that_keeps_both_sides_has_kind_git(repository, root, attribute):
    run_script(root, f"mkdir .git/info && echo '*.txt {attribute}' > .git/info/attributes")
    await run_command(repository, "git checkout -q --merge topic")
    assert {"colleague", "uncommitted"} <= set((root / "f.txt").read_text().splitlines())
    assert await list_changes(repository) == [GIT_CHANGE]


@pytest.mark.parametrize("edit", ["echo agent >> f.txt", "grep -v uncommitted f.txt > t && mv t f.txt"])
async def test_further_edit_in_the_same_command_can_be_undone(repository, root, edit):
    before = (root / "f.txt").read_text()
    await run_command(repository, f"git checkout -q --merge topic && {edit}")
    await repository.undo()
    assert (root / "f.txt").read_text() == before
