"""The commits that `git reset` brings in are git's. What it discards is the command's."""

import pytest

from tests.history.git_repositories import (
    create_repository,
    replace_lines,
    run_command,
    run_script,
    substitute,
)


@pytest.mark.parametrize(
    "preparation",
    [
        substitute(2, "person"),
        pytest.param(f"{substitute(2, 'person')} && git commit -qam p", marks=pytest.mark.long),
    ],
)
async def test_undo_of_a_reset_restores_discarded_work_and_keeps_new_commits(ws, home, root, preparation):
    create_repository(home, root)
    run_script(root, preparation)
    await run_command(ws, "git reset -q --hard topic")
    await ws.undo(all=True)
    assert (root / "f.txt").read_text() == replace_lines({2: "person", 18: "colleague"})
    assert (root / "lib/new.txt").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    "scripts",
    [
        [
            f"{substitute(2, 'own')} && git commit -qam own",
            "git reset -q --hard HEAD~",
            "git reset -q --hard HEAD@{1}",
        ],
        [f"git reset -q topic && {substitute(2, 'own')}"],
        [f"git reset -q --soft topic && {substitute(2, 'own')}"],
    ],
)
async def test_undo_reverts_the_sessions_edit_around_a_reset(ws, home, root, scripts):
    create_repository(home, root)
    for script in scripts:
        await run_command(ws, script)
    await ws.undo(all=True)
    assert (root / "f.txt").read_text() == replace_lines({})
