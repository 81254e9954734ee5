"""What a checkout, merge, pull or rebase wrote has kind `git`. The command's own edits stay its own."""

import subprocess

import pytest

from tests.history.git_repositories import (
    BASE,
    create_repository,
    list_changes,
    replace_lines,
    run_command,
    run_script,
    substitute,
)
from tests.support import make_numbered_lines, write_files
from txfs import Workspace

GIT_CHANGE = ("git", ["f.txt", "lib", "lib/new.txt"])
EDIT = substitute(2, "agent")


@pytest.fixture
async def repository(ws, root, home):
    create_repository(home, root)
    await ws.checkpoint()
    return ws


@pytest.mark.parametrize(
    "script",
    [
        "git checkout -q topic",
        "git merge -q --no-ff -m m topic",
        "git pull -q . topic",
        "git rebase -q topic",
    ],
)
@pytest.mark.long
async def test_files_that_git_wrote_have_kind_git(repository, script):
    await run_command(repository, script)
    assert await list_changes(repository) == [GIT_CHANGE]


async def test_git_between_commands_has_kind_git(repository, root):
    run_script(root, "git merge -q topic && echo person > g.txt")
    await run_command(repository, EDIT)
    assert await list_changes(repository) == [GIT_CHANGE, ("external", ["g.txt"]), ("run", ["f.txt"])]


@pytest.mark.parametrize(
    "script",
    [
        f"git pull -q . topic && {EDIT}",
        f"{EDIT} && git commit -qam edit && git pull -q --rebase . topic",
        f"{EDIT} && git stash -q && git merge -q topic && git stash pop -q",
    ],
)
@pytest.mark.long
async def test_one_file_is_split_between_git_and_the_command(repository, root, script):
    await run_command(repository, script)
    assert await list_changes(repository) == [GIT_CHANGE, ("run", ["f.txt"])]
    await repository.undo()
    assert (root / "f.txt").read_text() == replace_lines({18: "colleague"})


async def test_file_that_git_created_and_the_command_edited_has_one_history(repository, root):
    await run_command(repository, "git merge -q topic && echo agent >> lib/new.txt")
    assert len((await repository.history(path="lib/new.txt")).changes) == 2
    await repository.undo()
    assert (root / "lib/new.txt").read_text() == "colleague\n"


@pytest.mark.parametrize(
    "script",
    [
        f"git checkout -qb x && {EDIT} && git commit -qam edit",
        f"{EDIT} && git commit -qa --amend -m edit",
        f"git checkout -qb x && {EDIT} && git commit -qam edit && git checkout -q main && git merge -q x",
    ],
)
@pytest.mark.long
async def test_committed_edit_stays_the_commands(repository, root, script):
    await run_command(repository, script)
    assert await list_changes(repository) == [("run", ["f.txt"])]
    await repository.undo()
    assert (root / "f.txt").read_text() == BASE


@pytest.mark.long
async def test_revert_is_the_commands_although_a_merge_preceded_it_within_a_second(repository):
    await run_command(repository, "git merge -q topic")
    await run_command(repository, "git revert --no-edit HEAD")
    await run_command(repository, "git revert --no-edit HEAD")
    assert [kind for kind, _ in await list_changes(repository)] == ["git", "run", "run"]


@pytest.mark.parametrize(
    ("script", "merged"),
    [
        ("git reset -q --hard && git clean -qf", {}),
        ("git checkout -q -- . && git clean -qf", {}),
        ("git checkout -qf topic && git clean -qf", {18: "colleague"}),
    ],
)
@pytest.mark.long
async def test_destroyed_uncommitted_work_is_undoable(repository, root, script, merged):
    write_files(root, {"f.txt": replace_lines({2: "person"}), "draft.txt": "draft\n"})
    await run_command(repository, script)
    await repository.undo()
    assert (root / "f.txt").read_text() == replace_lines({2: "person"} | merged)
    assert (root / "draft.txt").exists()


@pytest.mark.parametrize("operation", ["merge", "rebase"])
@pytest.mark.long
async def test_step_that_stops_at_a_conflict_and_its_abort_have_kind_git(repository, operation):
    await run_command(repository, f"{substitute(18, 'agent')} && git commit -qam edit")
    await run_command(repository, f"! git {operation} topic")
    await run_command(repository, f"git {operation} --abort")
    assert await list_changes(repository) == [("run", ["f.txt"]), GIT_CHANGE, GIT_CHANGE]


@pytest.mark.long
async def test_converted_line_endings_are_what_git_wrote(ws, root, home):
    create_repository(home, root)
    run_script(root, "git config core.autocrlf true && rm f.txt && git checkout -q -- f.txt")
    await run_command(ws, "git merge -q topic && printf 'agent\\r\\n' >> f.txt")
    assert await list_changes(ws) == [GIT_CHANGE, ("run", ["f.txt"])]
    await ws.undo()
    assert (root / "f.txt").read_bytes() == replace_lines({18: "colleague"}).replace("\n", "\r\n").encode()


@pytest.mark.long
async def test_submodule_has_its_own_reflog(ws, root, home, tmp_path):
    create_repository(home, tmp_path / "library")
    run_script(root, f"git init -q && git submodule -q add {tmp_path / 'library'} sub && git commit -qm sub")
    await run_command(ws, "git -C sub checkout -q origin/topic")
    assert await list_changes(ws) == [("git", [f"sub/{path}" for path in GIT_CHANGE[1]])]


async def test_linked_worktree_has_its_own_reflog(root, home, store, tmp_path):
    create_repository(home, tmp_path / "primary")
    run_script(tmp_path / "primary", f"git worktree add -qb linked {root}")
    async with Workspace(root, store=store, session="a") as workspace:
        await run_command(workspace, "git merge -q topic")
        assert await list_changes(workspace) == [GIT_CHANGE]


async def test_scan_starts_no_diff_unless_the_reflog_has_a_new_step(repository, monkeypatch):
    await run_command(repository, "git merge -q topic")
    commands, start_process = [], subprocess.Popen

    def record_process(command, **options):
        commands.append(command)
        return start_process(command, **options)

    monkeypatch.setattr(subprocess, "Popen", record_process)
    await run_command(repository, EDIT)
    assert [command[0] for command in commands] == ["sh"]


async def test_move_with_an_edit_keeps_the_files_history(ws, other, root):
    content = make_numbered_lines(60)
    await other.write_file("util.py", content)
    await run_command(ws, f"mv util.py helpers.py && {substitute(30, 'agent', 'helpers.py')}")
    (entry,) = (await ws.history()).changes[0].entries
    assert (entry.source, entry.path) == (str(root / "util.py"), str(root / "helpers.py"))
    assert [line.session for line in await ws.blame("helpers.py")] == ["b"] * 29 + ["a"] + ["b"] * 30
    await other.append_file("helpers.py", "later\n")
    await ws.undo()
    assert (root / "util.py").read_text() == content + "later\n" and not (root / "helpers.py").exists()


async def test_only_the_most_similar_file_is_a_move(ws, root):
    write_files(root, {"old.py": BASE, "gone.py": "shared\n" + "x\n" * 9})
    async with ws.command("refactor") as result:
        run_script(root, "rm old.py gone.py")
        near, far = replace_lines({1: "a"}), replace_lines({1: "a", 2: "b"})
        write_files(root, {"far.py": far, "near.py": near, "unrelated.py": "shared\n" + "y\n" * 9})
    moves = [entry.paths for entry in result.outcomes[0].entries if entry.source]
    assert moves == [(str(root / "near.py"), str(root / "old.py"))]


@pytest.mark.parametrize("scripts", [["git merge -q topic", EDIT], [f"git pull -q . topic && {EDIT}"]])
async def test_undo_of_session_removes_only_its_edit(repository, root, scripts):
    for script in scripts:
        await run_command(repository, script)
    await repository.undo(all=True)
    assert (root / "f.txt").read_text() == replace_lines({18: "colleague"})
    assert (root / "lib/new.txt").exists()


@pytest.mark.long
async def test_scan_of_one_path_leaves_the_step_to_the_next_full_scan(repository, root):
    run_script(root, "git merge -q topic")
    await repository.checkpoint(path="f.txt")
    await run_command(repository, EDIT)
    expected = [("git", ["f.txt"]), ("git", ["lib", "lib/new.txt"]), ("run", ["f.txt"])]
    assert await list_changes(repository) == expected


@pytest.mark.long
async def test_step_that_a_reset_cancelled_explains_no_later_edit(repository, root):
    await run_command(repository, "git merge -q topic && git reset -q --hard ORIG_HEAD")
    await run_command(repository, f"{EDIT} && git commit -qam edit")
    assert await list_changes(repository) == [("run", ["f.txt"])]
