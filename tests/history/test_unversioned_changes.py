"""How a change is reported if it touches only refs, backups, or paths that have no backup."""

import pytest

from tests.history.git_repositories import create_repository, run_command, run_script
from tests.support import write_files
from txfs import TxfsError


async def test_result_of_a_command_names_the_ref_that_it_deleted(ws, home, root):
    create_repository(home, root)
    async with ws.command() as result:
        run_script(root, "git branch -qD topic")
    [outcome] = result.outcomes
    assert outcome.notes[0].startswith("deleted refs/heads/topic in ")
    assert outcome.notes == (await ws.change(outcome.change)).notes


async def test_nothing_to_undo_lists_a_change_of_ignored_files(ws, other, root):
    write_files(root, {".gitignore": "*.log\n", "a.log": "x"})
    await run_command(other, "rm a.log")
    change_id = (await ws.history()).changes[0].id
    with pytest.raises(TxfsError) as error:
        await ws.undo()
    assert f"change {change_id}: run" in error.value.detail


@pytest.mark.parametrize(
    ("script", "is_undone"),
    [
        ("rm -r node_modules", False),
        pytest.param("git branch -qD topic", False, marks=pytest.mark.long),
        ("rm -r node_modules a.log", True),
    ],
)
async def test_change_is_shown_as_undone_only_if_something_returned(ws, home, root, script, is_undone):
    if "git" in script:
        create_repository(home, root)
    write_files(root, {".gitignore": "node_modules\n*.log\n", "node_modules/m/a.js": "x", "a.log": "x"})
    await run_command(ws, script)
    [change_id] = (await ws.undo()).reverts
    listed = next(change for change in (await ws.history()).changes if change.id == change_id)
    assert listed.undone == (await ws.change(change_id)).undone == is_undone
