"""What `txfs undo` asks at a terminal and refuses without one, and the marks of uncertain files."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from tests.history.hook_sessions import HookSession
from txfs.cli import output
from txfs.cli.app import app
from txfs.store.spool import ClientToolCall


@pytest.fixture
async def agent(ws, root):
    session = HookSession(ws, "chat")
    await session.prompt("first prompt")
    await session.write("first")
    await session.prompt("second prompt")
    return session


@pytest.fixture
def invoke(root, monkeypatch):
    async def invoke_command(*arguments, answers=None, status=0):
        monkeypatch.setattr(output, "is_interactive", lambda: answers is not None)
        result = await asyncio.to_thread(CliRunner().invoke, app, ["-C", str(root), *arguments], answers)
        assert result.exit_code == status, result.output
        return result.output

    return invoke_command


async def test_empty_last_prompt_is_refused_or_asked_about(agent, invoke, root):
    await agent.send("stop")
    refusal = await invoke("undo", "--turn", status=1)
    assert '"first prompt"' in refusal and "--yes" in refusal
    assert '"first prompt"' in await invoke("undo", "--turn", answers="n\n", status=1)
    assert (root / "first").exists()
    await invoke("undo", "--turn", answers="y\n")
    assert not (root / "first").exists()
    await invoke("redo")
    await invoke("undo", "--turn", "--yes", status=0)
    assert not (root / "first").exists()


async def test_agent_may_undo_the_previous_turn_from_its_shell(agent, invoke, root):
    await agent.send("before", tool_call=ClientToolCall(key="call", reason="txfs undo --turn"))
    assert "Undo that earlier prompt?" in await invoke("undo", "--turn", answers="n\n", status=1)
    await invoke("undo", "--turn")
    assert not (root / "first").exists()


@pytest.mark.parametrize("has_certain_change", [True, False])
@pytest.mark.parametrize("answer", ["y", "n"])
async def test_terminal_offers_uncertain_files(agent, invoke, root, answer, has_certain_change):
    if has_certain_change:
        await agent.write("second")
    await agent.run_uncertain("echo text > saved")
    status = int(answer == "n" and not has_certain_change)
    assert "uncertain: saved" in await invoke("undo", "--turn", answers=f"{answer}\nn\n", status=status)
    assert {path.name for path in root.iterdir()} == ({"first"} if answer == "y" else {"first", "saved"})


async def test_uncertain_file_is_marked_and_offered(agent, invoke, root):
    await agent.write("second")
    change_id = str(await agent.run_uncertain("echo other > saved; rm first"))
    for arguments in (["history"], ["show"], ["undo", change_id, "--dry-run"]):
        text = await invoke(*arguments)
        assert "saved [author uncertain]" in text and "second [author" not in text
    assert "[author uncertain]" in await invoke("history", "--deleted")
    assert "?" in await invoke("blame", str(root / "saved"))
    assert "?" not in await invoke("blame", str(root / "second"))
    assert json.loads(await invoke("blame", str(root / "saved"), "--json"))["lines"][0]["uncertain"]
    assert "[author uncertain] | 1:" in await invoke("call", "blame", '{"path": "saved"}')
    files = json.loads(await invoke("show", "--json"))["files"]
    assert [file["uncertain"] for file in files] == [True, True]
    assert "--include-uncertain" in await invoke("undo", "--turn")
    await invoke("undo", "--turn", "--include-uncertain")
    assert [path.name for path in root.iterdir()] == ["first"]


async def test_status_names_the_parent_of_a_subagent(agent, invoke):
    await (await agent.start_subagent("a1")).write("child")
    name = await agent.get_name()
    assert f"subagent of {name}" in await invoke("status")
    sessions = json.loads(await invoke("status", "--json"))["sessions"]
    assert {each["name"]: each.get("parent") for each in sessions} == {name: None, f"{name}.sub1": name}
