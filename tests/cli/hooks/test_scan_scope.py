"""What hooks record: tracked files that a pattern ignores, a first scan that is too slow, and worktrees."""

import os
import sys
from contextlib import aclosing

import pytest

from tests.cli.hooks.agents import FakeAgent
from tests.history.test_backup_tiers import list_unrestored, run_git
from tests.support import snapshot_tree, wait_for_mtime_tick, write_files
from txfs import Options
from txfs.cli.hooks import channel
from txfs.cli.hooks.handler import HookHandler
from txfs.history.scan.priority import CapturePolicy

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the agents run POSIX commands")


@pytest.fixture
async def repository(root):
    files = {
        ".gitignore": "build/\n*.log\n.env\n.claude/\n",
        "a.py": "a\n",
        "src/b.py": "b\n",
        "src/c.py": "c\n",
    }
    write_files(root, files | {"build/x.o": "x", "build/y.o": "y", "kept.log": "1\n", ".env": "KEY=1"})
    await wait_for_mtime_tick()
    run_git(root, "init", "-q")
    run_git(root, "add", "-A")
    run_git(root, "add", "-f", "kept.log")
    run_git(root, "commit", "-qm", "first")


@pytest.fixture
async def make_agent(ws, root, repository):
    async with aclosing(HookHandler(use_watchers=True)) as handler:

        def make_agent(cwd=root, conversation="chat", directories=()):
            async def deliver(client, event):
                fields = {
                    "directories": list(directories),
                    "flags": {},
                    "project": str(root),
                    "cwd": str(root),
                }
                await handler.handle_message({"client": client, "event": event} | fields)

            return FakeAgent("claude", cwd, deliver, conversation)

        yield make_agent


async def test_force_added_files_are_versioned_and_their_siblings_backed_up(ws, root, make_agent):
    agent = make_agent()
    await agent.run("git add -f build/x.o")
    before = snapshot_tree(root)
    await agent.run("rm -r build; echo 2 > kept.log")
    outcome = await ws.undo(anyones=True)
    assert {ws.show(e.path) for e in outcome.entries if not e.is_anchor} == {"build", "build/x.o", "kept.log"}
    assert [ws.show(each.path) for each in outcome.backups] == ["build/y.o"]
    assert snapshot_tree(root) == before
    await agent.run("git rm -q --cached build/x.o")
    before = snapshot_tree(root)
    await agent.run("rm -r build")
    assert (await ws.undo(anyones=True)).unrestored == []
    assert snapshot_tree(root) == before


@pytest.fixture
def slow_first_scan(monkeypatch):
    """Make the deadline pass when the scan turns to the files that git holds."""

    def is_expired(policy):
        if not policy.is_first_pass:
            policy.deadline = 0
        return not policy.is_first_pass

    with monkeypatch.context() as patch:
        patch.setattr(CapturePolicy, "is_expired", is_expired)
        yield patch


async def test_uncommitted_work_is_saved_first(ws, root, make_agent, slow_first_scan):
    work = {"src/b.py": "modified\n", "src/new.py": "new\n", "src/staged.py": "staged\n"}
    write_files(root, work)
    await wait_for_mtime_tick()
    run_git(root, "add", "src/staged.py")
    agent = make_agent()
    await agent.run("rm -r src build .env; echo overwritten > a.py; echo > created")
    owner = ws.as_owner()
    unrestored = list_unrestored(owner, await owner.undo(anyones=True))
    assert unrestored.keys() == {"a.py", "src/c.py"} and all("git has it" in r for r in unrestored.values())
    expected = work | {"build/x.o": "x", ".env": "KEY=1"}
    assert {name: (root / name).read_text() for name in expected} == expected
    assert not (root / "created").exists()
    slow_first_scan.undo()
    run_git(root, "restore", "a.py", "src/c.py")
    await agent.run("rm -rf kept.log src .git")
    assert (await owner.undo(anyones=True)).unrestored == []
    assert run_git(root, "status", "--short").split() == [
        "M",
        "src/b.py",
        "A",
        "src/staged.py",
        "??",
        "src/new.py",
    ]


async def test_reply_does_not_refer_to_a_deleted_repository(ws, make_agent, slow_first_scan):
    await make_agent().run("rm -rf .git a.py")
    unrestored = list_unrestored(ws, await ws.undo(anyones=True))
    assert unrestored == dict.fromkeys((".git", "a.py"), "the first scan had not saved it in time")


async def test_expired_timeout_reports_each_unsaved_file(ws, root, make_agent, monkeypatch):
    monkeypatch.setattr(channel, "TIMEOUT_SECONDS", 0)
    write_files(root, {"src/new.py": "new\n"})
    await make_agent().run("rm -r src .env")
    unrestored = list_unrestored(ws, await ws.as_owner().undo(anyones=True))
    in_git = {path: "git has it" in reason for path, reason in unrestored.items()}
    assert in_git == {"src/b.py": True, "src/c.py": True, "src/new.py": False}
    assert (root / ".env").read_text() == "KEY=1"


@pytest.fixture(params=["../sibling tree", ".claude/worktrees/x"])
def worktree(request, root, repository):
    run_git(root, "worktree", "add", "-q", "--detach", request.param)
    write_files(root / request.param, {"draft.py": "draft\n", "own.log": "log\n"})
    return (root / request.param).resolve()


async def test_turn_in_a_worktree_is_undone_from_the_main_checkout(ws, root, worktree, make_agent):
    agent, before = make_agent(), snapshot_tree(worktree)
    await agent.submit_prompt("work there")
    await agent.run(f"cd '{os.path.relpath(worktree, root)}' && echo 2 > a.py && rm own.log")
    agent.cwd = worktree
    await agent.run("rm -r src draft.py")
    await agent.write("a.py", "edited\n")
    await agent.stop()
    assert (await (await ws.with_followed_roots()).undo(turn=True, anyones=True)).unrestored == []
    assert snapshot_tree(worktree) == before


async def test_concurrent_work_in_another_worktree_is_not_attributed(ws, root, worktree, make_agent):
    for cwd, other in ((root, worktree), (worktree, root)):
        agent = make_agent(cwd)
        call = await agent.begin_tool_call("Bash", {"command": "./generate"})
        write_files(cwd, {"src/b.py": "generated\n"})
        write_files(other, {"a.py": "the person's\n"})
        await agent.end_tool_call(call)
        await ws.with_roots(cwd).undo(anyones=True)
        assert (cwd / "src/b.py").read_text() == "b\n"
        assert (other / "a.py").read_text() == "the person's\n"


async def test_command_that_leaves_its_directory_ends_where_it_began(ws, root, worktree, make_agent):
    agent = make_agent(worktree)
    call = await agent.begin_tool_call("Bash", {"command": "rm draft.py; cd -"})
    (worktree / "draft.py").unlink()
    agent.cwd = root
    await agent.end_tool_call(call)
    await (await ws.with_followed_roots()).undo(anyones=True)
    assert (worktree / "draft.py").read_text() == "draft\n"


@pytest.mark.parametrize("worktree", [".claude/worktrees/x"], indirect=True)
@pytest.mark.parametrize("command", ["rm -rf .claude", "git worktree remove -f .claude/worktrees/x"])
async def test_deleted_nested_worktree_is_restored(ws, worktree, make_agent, command):
    await make_agent(worktree).run("echo 2 > draft.py")
    before = snapshot_tree(worktree)
    await make_agent().run(command)
    await ws.undo(anyones=True)
    assert snapshot_tree(worktree) == before


@pytest.mark.parametrize("scope", ["known root", "unknown directory", "outside the entry's directories"])
async def test_only_known_roots_within_the_entry_are_followed(ws, root, make_agent, scope):
    other = root.parent / "other"
    write_files(other, {"file": "content"})
    if scope != "unknown directory":
        await ws.with_roots(other).register_roots()
    await make_agent(directories=[str(root)] if scope.startswith("outside") else []).run("rm ../other/file")
    assert bool((await ws.with_roots(other).history()).changes) == (scope == "known root")
    assert (str(other) in (await ws.with_followed_roots()).roots) == (scope == "known root")


async def test_worktree_inherits_the_deny_rules_of_the_main_checkout(ws, root, worktree, make_agent):
    await ws.with_roots(root, Options(deny=["/draft.py"])).register_roots()
    await make_agent(worktree).run("rm draft.py a.py")
    changes = (await ws.with_roots(worktree).history(files_per_change=None)).changes
    names = {os.path.basename(entry.path) for change in changes for entry in change.entries}
    assert "a.py" in names and "draft.py" not in names


async def test_deleted_root_reports_its_unsaved_files(ws, root, make_agent, slow_first_scan):
    write_files(root, {"src/new.py": "new\n"})
    await make_agent().run(f"rm -rf '{root}'")
    unrestored = list_unrestored(ws, await ws.as_owner().undo(anyones=True))
    assert {".git", "a.py", "src/b.py"} <= unrestored.keys()
    assert (root / "src/new.py").read_text() == "new\n"
