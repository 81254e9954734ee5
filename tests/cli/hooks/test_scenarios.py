"""Whole scenarios: hook payloads in, and `txfs undo` on the command line. No test writes to the store."""

import asyncio
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.cli.hooks.agents import FakeAgent
from tests.history.git_repositories import (
    BASE,
    create_repository,
    get_authors,
    replace_lines,
    run_script,
    substitute,
)
from tests.support import make_numbered_lines, raises_code, write_files
from txfs.cli.app import app

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform == "win32", reason="the agents run POSIX commands"),
]


@pytest.fixture(autouse=True)
def repository(home, root):
    create_repository(home, root)


@pytest.fixture
def invoke(root):
    async def invoke_command(*arguments, status=0):
        result = await asyncio.to_thread(CliRunner().invoke, app, ["-C", str(root), *arguments])
        assert result.exit_code == status, result.output
        return result.output

    return invoke_command


def make_subagent(parent, agent_id):
    subagent = FakeAgent(parent.client, parent.cwd, parent.deliver, parent.conversation, agent_id)
    subagent._turn, subagent._counter = parent._turn, parent._counter
    return subagent


async def get_last_session(ws):
    return (await ws.history()).changes[0].session


def get_status(root):
    return run_script(root, "git status --porcelain").split()


async def test_save_during_a_test_run_is_kept_and_named(root, make_agent, invoke):
    agent = await make_agent()
    await agent.write("own", "own\n")
    call = await agent.begin_tool_call("Bash", {"command": "pytest f.txt"})
    write_files(root, {"f.txt": "person\n"})
    await asyncio.sleep(1.1)
    await agent.end_tool_call(call)
    await agent.stop()
    assert "f.txt" in await invoke("undo", "--turn")
    assert get_status(root) == ["M", "f.txt"]


@pytest.mark.parametrize(
    "command",
    [
        "sed -i.bak s/line/row/ f.txt",
        "sed -i.bak s/line/row/ f.txt && git commit -qam edit",
        "perl -e 'open F, q(>f.txt); print F 1'",
        "sleep 1.1; perl -e 'for (<f.txt>, 1..30) { open F, qq(>$_); print F 1 }'",
    ],
)
async def test_command_is_undone_without_a_question(root, make_agent, invoke, command):
    agent = await make_agent()
    await agent.run(command)
    await agent.stop()
    assert "uncertain" not in await invoke("undo", "--turn")
    assert (root / "f.txt").read_text() == BASE and len(list(root.iterdir())) == 3


@pytest.mark.parametrize("command", ["ls", "make"])
async def test_overlapping_calls_are_undone_by_session(ws, root, make_agent, invoke, command):
    first, second = await make_agent(), await make_agent()
    shell_calls = [await each.begin_tool_call("Bash", {"command": command}) for each in (first, second)]
    first_edit = await first.begin_tool_call("Edit", {"file_path": str(root / "f.txt")})
    second_edit = await second.begin_tool_call("Edit", {"file_path": str(root / "g.txt")})
    write_files(root, {"f.txt": "first\n", "g.txt": "second\n"})
    await second.end_tool_call(shell_calls[1])
    await second.end_tool_call(second_edit)
    await first.end_tool_call(shell_calls[0])
    await first.end_tool_call(first_edit)
    await invoke("undo", "--all", "--of-session", (await get_authors(ws))["first"])
    assert get_status(root) == ["M", "g.txt"]


async def test_subagents_share_the_parents_reservation_but_not_its_reads(ws, root, make_agent):
    parent = await make_agent()
    first, second = make_subagent(parent, "one"), make_subagent(parent, "two")

    async def announce_call(agent):
        call = await agent.begin_tool_call("mcp__txfs__lock_paths", {})
        return ws.as_session(replace(ws.identity, name=None, call=call["tool_use_id"]))

    await (await announce_call(parent)).lock_paths(["f.txt"])
    await (await announce_call(parent)).read_file("f.txt")
    await (await announce_call(first)).append_file("f.txt", "first\n")
    with raises_code("stale"):
        await (await announce_call(parent)).write_file("f.txt", "parent\n")
    await (await announce_call(first)).lock_paths(["g.txt"])
    with raises_code("locked"):
        await (await announce_call(second)).append_file("g.txt", "second\n")
    await parent.send_event("SessionEnd")
    assert (await ws.status()).reservations == []


@pytest.mark.parametrize("client", ["claude", "codex"])
async def test_undo_of_turn_includes_its_subagent(root, make_agent, invoke, client):
    parent = await make_agent(client)
    await parent.write("first", "1\n")
    subagent = make_subagent(parent, "one")
    await subagent.send_event("SubagentStart")
    if client == "claude":
        await parent.stop()
    else:
        await subagent.submit_prompt("task")
    await subagent.write("second", "2\n")
    await subagent.stop()
    if client == "claude":
        await parent.submit_prompt("<task-notification><task-id>one</task-id>")
    await parent.write("third", "3\n")
    await parent.stop()
    await invoke("undo", "--turn")
    assert get_status(root) == []


@pytest.mark.parametrize("has_parent_key", [False, True])
async def test_edit_after_a_shell_call_that_became_a_patch_is_kept(root, make_agent, invoke, has_parent_key):
    agent, patch = await make_agent("codex"), "*** Begin Patch\n*** Add File: own\n+own\n*** End Patch\n"
    shell_call = await agent.begin_tool_call("Bash", {"command": f"cd . && apply_patch <<'E'\n{patch}E"})
    call = {"tool_name": "apply_patch", "tool_input": {"command": patch}, "tool_use_id": "patch"}
    call |= {"parent_tool_use_id": shell_call["tool_use_id"]} if has_parent_key else {}
    await agent.send_event("PreToolUse", **call)
    write_files(root, {"own": "own\n"})
    await agent.end_tool_call(call)
    write_files(root, {"g.txt": "person\n"})
    await agent.run("git add -n .")
    await agent.stop()
    await invoke("undo", "--turn")
    assert get_status(root) == ["M", "g.txt"]


async def test_stash_and_pop_change_neither_blame_nor_undo(ws, root, make_agent, invoke):
    first, second = await make_agent(), await make_agent()
    await first.write("f.txt", replace_lines({2: "first"}))
    name = await get_last_session(ws)
    await second.run("git stash -q")
    await second.run("git stash pop -q")
    assert await get_authors(ws) == {"first": name}
    await invoke("undo", "--all", "--of-session", name)
    assert get_status(root) == []


@pytest.mark.parametrize("has_commit", [False, True])
async def test_undo_on_a_new_branch(root, make_agent, invoke, has_commit):
    agent = await make_agent()
    await agent.write("f.txt", "agent\n")
    await agent.run("git checkout -qb fix" + " && git commit -qam fix" * has_commit)
    await agent.stop()
    assert ("remain" in await invoke("undo", "--turn")) == has_commit
    assert (root / "f.txt").read_text() == BASE


@pytest.mark.parametrize("command", ["git merge -q topic", "git pull -q . topic"])
async def test_undo_of_session_keeps_merged_work(ws, root, make_agent, invoke, command):
    agent = await make_agent()
    await agent.run(command)
    await agent.run(substitute(2, "agent"))
    await invoke("undo", "--all", "--of-session", await get_last_session(ws))
    assert get_status(root) == [] and (root / "lib/new.txt").exists()


async def test_rename_with_an_edit_is_a_move(ws, root, make_agent):
    write_files(root, {"util.py": make_numbered_lines(60)})
    agent = await make_agent()
    await agent.run(f"mv util.py helpers.py && {substitute(2, 'agent', 'helpers.py')}")
    assert [entry.action for entry in (await ws.history()).changes[0].entries] == ["moved"]
    assert list(await get_authors(ws, "helpers.py")) == ["agent"]


async def test_undo_between_unrelated_detached_heads_is_refused(ws, root, make_agent, invoke):
    run_script(root, "git checkout -q --detach topic")
    agent = await make_agent()
    await agent.run(substitute(2, "agent"))
    await agent.stop()
    run_script(root, "git checkout -qf --detach main")
    assert "detached HEAD" in await invoke("undo", "--turn", status=1)


async def test_undo_of_an_empty_turn_names_the_earlier_prompt(root, make_agent, invoke):
    agent = await make_agent()
    await agent.write("own", "own\n")
    await agent.submit_prompt("explain")
    await agent.run("ls")
    await agent.stop()
    assert '"work"' in await invoke("undo", "--turn", status=1)
    assert (root / "own").exists()


@pytest.mark.parametrize(
    "arguments", [{"command": "./build &"}, {"command": "./build", "run_in_background": True}]
)
async def test_write_of_a_background_command_survives_undo_of_another(root, make_agent, invoke, arguments):
    first, second = await make_agent(), await make_agent()
    await first.end_tool_call(await first.begin_tool_call("Bash", arguments))
    await second.write("own", "own\n")
    call = await second.begin_tool_call("Bash", {"command": "./lint"})
    write_files(root, {"built": "first\n"})
    await second.end_tool_call(call)
    await second.stop()
    await invoke("undo", "--turn")
    assert get_status(root) == ["??", "built"]
