"""What hook events tell about a session: where it works, its background commands, and its end."""

import pytest

from tests.cli.hooks.agents import FakeAgent
from tests.support import raises_code, write_files


async def list_active(ws):
    return [session.active for session in (await ws.status()).sessions]


async def test_session_is_inactive_from_its_end_until_it_resumes(ws, make_agent):
    agent = await make_agent()
    await agent.write("f", "one\n")
    await agent.stop()
    assert await list_active(ws) == [True]
    await agent.send_event("SessionEnd")
    assert await list_active(ws) == [False]
    await agent.submit_prompt("resume")
    assert await list_active(ws) == [True]


async def test_empty_prompt_counts_only_in_its_own_project(ws, root, make_agent):
    agent = await make_agent()
    await agent.write("f", "one\n")
    write_files(root.parent, {"other/file": ""})
    await FakeAgent("claude", root.parent / "other", agent.deliver, "other").submit_prompt("explain")
    await ws.undo(turn=True, anyones=True, dry_run=True, confirm=False)
    await make_agent()
    with raises_code("needs_confirm"):
        await ws.undo(turn=True, anyones=True)


@pytest.mark.parametrize(
    ("client", "tool", "arguments", "response"),
    [
        ("claude", "Bash", {"run_in_background": True}, {}),
        ("claude", "Bash", {}, {"backgroundTaskId": "b1"}),
        ("gemini", "run_shell_command", {"is_background": True}, {}),
    ],
)
async def test_write_while_a_clients_background_command_runs_is_uncertain(
    ws, root, make_agent, client, tool, arguments, response
):
    first, second = await make_agent(client), await make_agent()
    call = await first.begin_tool_call(tool, {"command": "./build", **arguments})
    await first.end_tool_call(call, tool_response=response)
    call = await second.begin_tool_call("Bash", {"command": "./lint"})
    write_files(root, {"built": "first\n"})
    await second.end_tool_call(call)
    assert (await ws.history()).changes[0].uncertain
