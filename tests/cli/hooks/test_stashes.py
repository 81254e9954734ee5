"""A stash and its pop, recognized by their content: what the agents are told, and what an undo keeps."""

import sys

import pytest

from tests.cli.hooks.test_notices import take_notices
from tests.history.git_repositories import BASE, create_repository, replace_lines, run_script, substitute
from tests.support import write_files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the agents run POSIX commands")
EDITED = replace_lines({2: "first"})


@pytest.fixture
async def author(home, root, make_agent):
    """An agent that has edited f.txt and created new.txt."""
    create_repository(home, root)
    agent = await make_agent()
    await agent.write("f.txt", EDITED)
    await agent.write("new.txt", "new\n")
    return agent


async def run_unnamed(agent, script):
    """Run `script` from a file, so that the command line does not show it."""
    write_files(agent.cwd.parent, {"script": script})
    await agent.run("sh ../script")


async def undo_last_session(ws):
    session = (await ws.history()).changes[0].session
    return await ws.undo(all=True, of_session=session, include_uncertain=True)


@pytest.mark.parametrize(
    "script",
    [
        "git stash pop -q",
        pytest.param("git stash apply -q", marks=pytest.mark.long),
        pytest.param(
            f"git stash pop -q && {substitute(9, 'own')} && echo own > g.txt", marks=pytest.mark.long
        ),
    ],
)
async def test_undo_keeps_what_a_script_brought_back_from_a_stash(ws, root, author, make_agent, script):
    await author.run("git stash -qu")
    await run_unnamed(await make_agent(), script)
    outcome = await undo_last_session(ws)
    assert [(root / name).read_text() for name in ("f.txt", "new.txt", "g.txt")] == [EDITED, "new\n", "g\n"]
    assert outcome.unrestored == []


@pytest.mark.long
@pytest.mark.parametrize(
    "script", ["git checkout -q -- f.txt", f"git stash drop -q && {substitute(2, 'own')}"]
)
async def test_undo_reverts_other_commands_while_a_stash_exists(ws, root, author, make_agent, script):
    await author.run("git stash -q && git stash apply -q")
    await (await make_agent()).run(script)
    assert "Kept" not in "".join((await undo_last_session(ws)).notes)
    assert (root / "f.txt").read_text() == EDITED


async def test_undo_of_a_pop_names_a_stash_that_predates_history(ws, home, root, make_agent):
    create_repository(home, root)
    run_script(root, f"{substitute(2, 'person')} && git stash -q")
    await (await make_agent()).run("git stash pop -q")
    outcome = await undo_last_session(ws)
    assert (root / "f.txt").read_text() == BASE and outcome.notes == []
    assert "stash store" in outcome.unrestored[0].reason


async def test_stash_is_reported_as_a_stash_and_its_pop_is_not_reported(author, make_agent):
    stasher, popper = await make_agent(), await make_agent()
    await run_unnamed(stasher, "git stash -qu")
    notice = await take_notices(stasher)
    assert "git stash" in notice and "put them back" not in notice
    assert "git stash" in await take_notices(author)
    await popper.run("git stash pop -q")
    assert "replaced" not in "".join([await take_notices(each) for each in (author, stasher, popper)])


@pytest.mark.parametrize(
    "scripts",
    [
        ["git stash -qu", "git stash pop -q"],
        pytest.param(["mv f.txt ..", "mv ../f.txt ."], marks=pytest.mark.long),
        pytest.param([substitute(2, "second"), substitute(2, "first")], marks=pytest.mark.long),
    ],
)
async def test_edit_that_has_returned_is_not_reported_as_replaced(author, make_agent, scripts):
    second = await make_agent()
    for script in scripts:
        await second.run(script)
    assert await take_notices(author) == ""
