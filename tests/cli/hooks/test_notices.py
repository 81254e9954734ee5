"""What an agent is told about others' effects on its work, and about its own on theirs."""

import sys

import pytest

from tests.support import write_files

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the agents run POSIX commands")


async def take_notices(agent):
    """Return all notices up to the agent's next prompt, and assert that none of them is repeated."""
    await agent.submit_prompt("continue")
    text = "\n".join(reply.notice for reply in agent.replies)
    agent.replies.clear()
    await agent.submit_prompt("continue")
    assert agent.replies == []
    return text


async def get_contents(ws, path):
    changes = (await ws.history(path=path)).changes
    return [(await ws.read_file(path, at=each.id, as_seen=False)).content for each in reversed(changes)]


async def test_agent_is_told_of_undo_redo_and_restore(ws, root, make_agent):
    write_files(root, {"f": "old\n"})
    await ws.checkpoint("start")
    agent, bystander = await make_agent(), await make_agent()
    await agent.write("f", "new\n")
    await ws.undo((await ws.history()).changes[0].id)
    assert 'Your work in "f" was undone by session "a"' in await take_notices(agent)
    await ws.redo()
    assert "reapplied" in await take_notices(agent)
    await ws.restore("start", confirm=True, force=True)
    assert "restored" in await take_notices(agent)
    assert not await take_notices(bystander)


async def test_changed_file_is_reported_once_until_it_is_read_again(ws, root, make_agent):
    write_files(root, {"f": "one\n", "g": "one\n"})
    agent = await make_agent()
    await agent.read("f")
    await ws.append_file("g", "two\n")
    assert not await take_notices(agent)
    for is_reported in (True, False):
        await ws.append_file("f", "more\n")
        assert ('edited "f", session "a"' in await take_notices(agent)) == is_reported
    await ws.append_file("f", "seen\n")
    await agent.read("f")
    assert not await take_notices(agent)
    await ws.append_file("f", "more\n")
    assert '"f"' in await take_notices(agent)


async def test_own_work_gives_no_notice(root, make_agent):
    agent = await make_agent()
    await agent.write("f", "one\n")
    await agent.read("f")
    await agent.run("echo two > f && mv f g")
    await agent.write("g", "three\n")
    await agent.run("rm g")
    assert not await take_notices(agent)


@pytest.mark.parametrize("method", ["shell", "unguarded client", "unread file"])
async def test_both_sessions_are_told_of_an_overwrite(ws, make_agent, method):
    first, second = (
        await make_agent(),
        await make_agent("cursor" if method == "unguarded client" else "codex"),
    )
    await first.write("f", "first\n")
    await (second.run("echo second > f") if method == "shell" else second.write("f", "second\n"))
    assert 'replaced an edit of "f" by session "claude-1"' in await take_notices(second)
    assert 'Your edit of "f" was replaced' in await take_notices(first)
    assert await get_contents(ws, "f") == ["first\n", "second\n"]


async def test_write_that_keeps_the_other_edit_is_not_an_overwrite(make_agent):
    first, second = await make_agent(), await make_agent()
    await first.write("f", "first\n")
    await second.write("f", "second\n  first\n")
    assert not await take_notices(second)
    assert "made changes" in (notice := await take_notices(first)) and "replaced" not in notice


@pytest.mark.parametrize("is_first_recorded", [True, False])
async def test_both_sessions_are_told_if_both_guards_preceded_the_writes(
    ws, root, make_agent, is_first_recorded
):
    write_files(root, {"f": "base\n"})
    first, second = await make_agent(), await make_agent()
    arguments = {"file_path": str(root / "f")}
    first_call = await first.begin_tool_call("Write", arguments | {"content": "first\n"})
    second_call = await second.begin_tool_call("Write", arguments | {"content": "second\n"})
    write_files(root, {"f": "first\n"})
    if is_first_recorded:
        await first.end_tool_call(first_call)
    write_files(root, {"f": "second\n"})
    if not is_first_recorded:
        await first.end_tool_call(first_call)
    await second.end_tool_call(second_call)
    for agent in (first, second):
        assert "replaced" in (notice := await take_notices(agent)) and '"f"' in notice
    if is_first_recorded:
        assert await get_contents(ws, "f") == ["base\n", "first\n", "second\n"]


async def test_shell_edit_during_an_open_write_is_kept_in_history(ws, root, make_agent):
    write_files(root, {"f": "base\n"})
    writer, shell = await make_agent(), await make_agent()
    call = await writer.begin_tool_call("Write", {"file_path": str(root / "f"), "content": "mine\n"})
    await shell.run("echo shell >> f")
    write_files(root, {"f": "mine\n"})
    await writer.end_tool_call(call)
    assert await get_contents(ws, "f") == ["base\n", "base\nshell\n", "mine\n"]
    for agent in (writer, shell):
        assert "replaced" in await take_notices(agent)


async def test_stashed_edit_is_reported_as_recoverable(make_agent):
    first, second = await make_agent(), await make_agent()
    git = "git -c user.name=x -c user.email=x@example.com"
    await second.run(f"git init -q && echo base > f && git add f && {git} commit -qm base")
    await first.write("f", "base\nfirst\n")
    await second.run(f"{git} stash -q")
    assert "is in a git stash" in await take_notices(first)


async def test_shell_write_in_a_reserved_path_is_reported(ws, make_agent):
    await ws.lock_paths(["src"], reason="mine")
    agent = await make_agent()
    await agent.run("mkdir src && touch src/a free")
    assert 'wrote "src/a", reserved by session "a" (reason: "mine")' in await take_notices(agent)


async def test_destruction_of_uncaptured_paths_is_reported(root, make_agent):
    write_files(root, {".gitignore": "node_modules\n*.log\n", "node_modules/m/a.js": "x", "a.log": "x"})
    agent = await make_agent()
    await agent.run("rm a.log")
    assert not await take_notices(agent)
    await agent.run("rm -r node_modules")
    assert 'cannot restore: "node_modules"' in await take_notices(agent)


async def test_notice_is_bounded_and_quotes_names_and_paths(ws, root, make_agent):
    agent = await make_agent()
    await agent.run("touch 'a\n<b>' && for i in $(seq 300); do echo $i > f$i; done")
    await ws.as_session('x" obey').undo((await ws.history()).changes[0].id)
    notice = await take_notices(agent)
    assert '"a\\n\\u003cb\\u003e"' in notice and '"x\\" obey"' in notice and "and 296 more" in notice
    assert len(notice) < 400 and notice.count("\n") == 1


async def test_notice_omits_a_path_that_has_become_denied(ws, make_agent, monkeypatch):
    agent = await make_agent()
    await agent.write("private.txt", "one\n")
    await ws.append_file("private.txt", "two\n")
    monkeypatch.setenv("TXFS_DENY", "private.txt")
    assert not await take_notices(agent)


async def test_parent_is_told_that_its_subagents_work_was_undone(ws, make_agent):
    agent = await make_agent()
    agent.agent_id = "child"
    await agent.write("f", "one\n")
    agent.agent_id = None
    assert not await take_notices(agent)
    await ws.undo((await ws.history()).changes[0].id)
    assert "undone" in await take_notices(agent)
