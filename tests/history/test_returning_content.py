"""Blame and undo see through a stash, a switch of branch and back, a merge and a rebase."""

import random

import pytest

from tests.history.git_repositories import (
    create_repository,
    get_authors,
    replace_lines,
    run_command,
    run_script,
    substitute,
)
from txfs import Replace

STASH, POP = "git stash -qu", "git stash pop -q"


@pytest.fixture
async def third(ws, root, home):
    """Session `c`, after `a` has edited f.txt with a tool and with a command, and created a file."""
    create_repository(home, root)
    await ws.checkpoint()
    await ws.edit_file("f.txt", [Replace("line 2.", "a tool")])
    await run_command(ws, f"{substitute(8, 'a shell')} && mkdir src && echo 'a new' > src/a.txt")
    return ws.as_session("c")


def read_text(root):
    return (root / "f.txt").read_text()


@pytest.mark.parametrize("has_edit_between", [False, True])
async def test_stash_and_pop_keep_blame_and_undo(ws, other, third, root, has_edit_between):
    await run_command(other, STASH)
    if has_edit_between:
        await run_command(third, f"{substitute(14, 'c')} && git commit -qam c")
    await run_command(other, POP)
    expected = {"a tool": "a", "a shell": "a"} | ({"c": "c"} if has_edit_between else {})
    assert await get_authors(ws) == expected
    assert await get_authors(ws, "src/a.txt") == {"a new": "a"}
    await ws.undo(all=True)
    assert read_text(root) == replace_lines({14: "c"} if has_edit_between else {})
    assert not (root / "src").exists()


async def test_undo_of_pop_keeps_an_edit_that_was_stashed_before_any_scan(other, third, root):
    await run_command(third, "echo old > g.txt && git add g.txt && git commit -qm g")
    await run_command(third, f"echo unscanned >> g.txt && {STASH}")
    await run_command(other, POP)
    await other.undo(all=True)
    assert (root / "g.txt").read_text() == "old\nunscanned\n"


@pytest.mark.parametrize(("stasher", "popper", "undone"), ["bbb", "bdb", "bdd"])
@pytest.mark.parametrize("has_edit_between", [pytest.param(False, marks=pytest.mark.long), True])
async def test_undo_of_stash_or_pop_session_removes_no_lines(
    ws, third, root, stasher, popper, undone, has_edit_between
):
    await run_command(ws.as_session(stasher), STASH)
    if has_edit_between:
        await run_command(third, f"{substitute(14, 'c')} && git commit -qam c")
    await run_command(ws.as_session(popper), POP)
    await third.append_file("src/a.txt", "c\n")
    expected = read_text(root)
    assert (await ws.as_session(undone).undo(all=True)).unrestored == []
    assert (read_text(root), (root / "src/a.txt").read_text()) == (expected, "a new\nc\n")
    assert (await get_authors(ws))["a tool"] == "a"


async def test_undo_of_session_reverts_the_edit_that_accompanied_its_pop(other, third, root):
    await run_command(other, STASH)
    await run_command(third, f"{POP} && {substitute(14, 'c')}")
    await third.undo(all=True)
    assert read_text(root) == replace_lines({2: "a tool", 8: "a shell"})


@pytest.mark.parametrize("scripts", [[STASH], [STASH, POP]])
@pytest.mark.long
async def test_undo_of_one_step_reverts_a_stash_or_a_pop(other, third, root, scripts):
    for script in scripts:
        expected = read_text(root), (root / "src").exists()
        await run_command(other, script)
    await other.undo()
    assert (read_text(root), (root / "src").exists()) == expected


@pytest.mark.long
async def test_undo_of_session_reverts_its_repetition_of_an_earlier_edit(other, third, root):
    await run_command(other, substitute(8, "line 8."))
    await run_command(third, substitute(8, "a shell"))
    await third.undo(all=True)
    assert read_text(root) == replace_lines({2: "a tool"})


@pytest.mark.long
async def test_undo_follows_a_move_through_stash_and_pop(ws, other, third, root):
    await run_command(ws, "git mv g.txt h.txt")
    await run_command(other, STASH)
    await run_command(other, POP)
    await ws.undo()
    assert (root / "g.txt").exists() and not (root / "h.txt").exists()


@pytest.mark.long
async def test_discarding_several_edits_of_a_line_restores_its_author(ws, other, third):
    await run_command(ws, "git commit -qam a")
    await third.edit_file("f.txt", [Replace("a tool", "c1")])
    await third.edit_file("f.txt", [Replace("c1", "c2")])
    await run_command(other, "git checkout -q -- f.txt")
    assert await get_authors(ws) == {"a tool": "a", "a shell": "a"}


@pytest.mark.parametrize(
    ("script", "merged"),
    [
        ("git checkout -q main", {}),
        ("git merge -q -m m main", {18: "colleague"}),
        ("git rebase -q topic main", {18: "colleague"}),
    ],
)
@pytest.mark.long
async def test_lines_keep_their_authors_across_branches(ws, other, third, root, script, merged):
    await run_command(ws, "git add -A && git commit -qm a")
    await run_command(other, "git checkout -q topic")
    await run_command(other, script)
    colleague = {"colleague": "outside"} if merged else {}
    assert await get_authors(ws) == {"a tool": "a", "a shell": "a"} | colleague
    await ws.undo(all=True)
    assert read_text(root) == replace_lines(merged) and not (root / "src").exists()


@pytest.mark.long
async def test_stash_survives_a_switch_in_the_same_commands(ws, other, third, root):
    await run_command(other, f"{STASH} && git checkout -q topic")
    await run_command(other, f"git checkout -q main && {POP}")
    await other.undo(all=True)
    assert await get_authors(ws) == {"a tool": "a", "a shell": "a"}
    await ws.undo(all=True)
    assert read_text(root) == replace_lines({})


QUICK_SEEDS = range(1)
SEEDS = [pytest.param(seed, marks=[] if seed in QUICK_SEEDS else pytest.mark.long) for seed in range(60)]


@pytest.mark.parametrize("seed", SEEDS)
async def test_random_git_commands_change_no_author(ws, root, home, seed):
    rng, sessions = random.Random(seed), {name: ws.as_session(name) for name in "abc"}
    create_repository(home, root)
    await ws.checkpoint()
    authors, replacements, is_stashed = {}, {}, False

    async def run_git_command(script):
        if name := rng.choice([*sessions, None]):
            await run_command(sessions[name], script)
        else:
            run_script(root, script)

    for number in rng.sample(range(1, 17, 2), 8):  # Git cannot merge edits of adjacent lines.
        name, token = rng.choice("abc"), f"token {number}"
        authors[token], replacements[number] = name, token
        if rng.random() < 0.5:
            await sessions[name].edit_file("f.txt", [Replace(f"line {number}.", token)])
        else:
            await run_command(sessions[name], substitute(number, token))
        choice = rng.random()
        if is_stashed:
            await run_git_command(f"git commit -qam edit && {POP}")
        elif choice > 0.6:
            await run_git_command(
                f"git commit -qam edit && git checkout -q {rng.choice(['topic', 'topic~'])}"
            )
            await run_git_command("git checkout -q main")
        elif choice > 0.4:
            await run_git_command("git pull -q --rebase --autostash . topic")
        if is_stashed := not is_stashed and choice < 0.4:
            await run_git_command(STASH)
    if is_stashed:
        await run_git_command(POP)
    await ws.checkpoint()
    merged = {18: "colleague"} if "colleague" in read_text(root) else {}
    assert await get_authors(ws) == authors | dict.fromkeys(merged.values(), "outside")
    for name in rng.sample(sorted(set(authors.values())), len(set(authors.values()))):
        await sessions[name].undo(all=True)
        replacements = {number: token for number, token in replacements.items() if authors[token] != name}
        assert read_text(root) == replace_lines(replacements | merged)
