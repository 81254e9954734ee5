"""Attribution of MCP calls to sessions."""

from contextlib import asynccontextmanager

import pytest
from mcp import Client
from mcp_types import Implementation

from txfs import Workspace
from txfs.core.model import Identity
from txfs.server.mcp.app import build_server
from txfs.server.mcp.identity import resolve_identity
from txfs.tools import registry

CODEX = {"x-codex-turn-metadata": {"session_id": "chat", "thread_id": "chat"}, "threadId": "chat"}


@pytest.fixture
def start_server(ws):
    """Start a new server, and yield a function that makes a change and returns its session name."""

    @asynccontextmanager
    async def start_server(client, session_setting=None, mode="legacy"):
        async with Workspace(ws.roots, store=ws.store, session=session_setting) as workspace:

            async def get_workspace(context):
                return workspace.as_session(resolve_identity(context, workspace.identity))

            server = build_server(get_workspace, registry.load_tools(["files"]), lambda context: False)
            async with Client(
                server, client_info=Implementation(name=client, version="1"), mode=mode
            ) as caller:

                async def write_and_get_session(meta=None, **arguments):
                    result = await caller.call_tool(
                        "append_file", {"path": "a", "content": "é", **arguments}, meta=meta
                    )
                    assert not result.is_error, result.content
                    return (await ws.history(limit=1)).changes[0].session

                yield write_and_get_session

    return start_server


async def announce_call_and_get_session(ws, conversation, call, **identity_fields):
    workspace = ws.as_session(Identity(conversation=conversation, client="hook", **identity_fields))
    await workspace.announce_call(call)
    return (await workspace.status()).session


async def test_each_server_process_is_a_session_without_conversation_id(start_server):
    async with start_server("Some App") as write_and_get_session:
        first = await write_and_get_session()
        assert await write_and_get_session() == first
    async with start_server("Some App") as write_and_get_session:
        assert await write_and_get_session() != first
    assert first.startswith("some-app-")


@pytest.mark.parametrize("meta", [CODEX, {"threadId": "chat"}, {"vscode.conversationId": "chat"}])
async def test_conversation_keeps_its_session_across_restarts_and_hooks(ws, start_server, meta):
    async with start_server("codex-mcp-client", session_setting="set") as write_and_get_session:
        first = await write_and_get_session(meta)
        assert await write_and_get_session({"threadId": "another"}) != first
        assert await write_and_get_session({"threadId": 7, "x-codex-turn-metadata": "?"}) == "set"
        assert await write_and_get_session(meta, session="asked") == "asked"
    async with start_server("codex-mcp-client", mode="auto") as write_and_get_session:
        assert await write_and_get_session(meta) == first
    assert first == "codex-1" == await announce_call_and_get_session(ws, "chat", "unused")


async def test_claude_code_call_is_matched_by_tool_use_id(ws, start_server, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "at start")
    at_start, cleared = (
        await announce_call_and_get_session(ws, "at start", "toolu_1"),
        await announce_call_and_get_session(ws, "cleared", "toolu_2"),
    )
    async with start_server("claude-code") as write_and_get_session:
        assert await write_and_get_session({"claudecode/toolUseId": "toolu_2"}) == cleared
        assert await write_and_get_session({"claudecode/toolUseId": "unheard of"}) == at_start
        assert await write_and_get_session() not in (at_start, cleared)
    async with start_server("claude-code", session_setting="set") as write_and_get_session:
        assert await write_and_get_session({"claudecode/toolUseId": "toolu_2"}) == cleared
        assert await write_and_get_session({"claudecode/toolUseId": "toolu_2"}, session="asked") == "asked"
        assert await write_and_get_session({"claudecode/toolUseId": "unheard of"}) == "set"


async def test_gemini_call_is_matched_by_arguments(ws, start_server):
    call = Identity.compute_call_key("append_file", {"content": "é", "path": "a"})
    first = await announce_call_and_get_session(ws, "first", call)
    async with (
        start_server("gemini-cli-mcp-client") as first_server,
        start_server("gemini-cli-mcp-client") as second_server,
    ):
        assert await first_server() == first
        second = await announce_call_and_get_session(ws, "second", call)
        assert (await first_server(), await second_server()) == (first, second)
        await ws.as_session(Identity(conversation="first")).end_turn()
        assert await first_server() == second
    async with start_server("another client") as write_and_get_session:
        assert await write_and_get_session() not in (first, second)


async def test_call_cannot_join_conversation_of_another_user(ws):
    owner_session = await announce_call_and_get_session(ws, "chat", "toolu_1")
    guest = ws.as_session(Identity(call="toolu_1", conversation="chat", user="guest"))
    assert (await guest.status()).session.startswith("guest/")
    assert (await ws.as_session(Identity(call="toolu_1")).status()).session == owner_session


async def test_late_change_is_attributed_to_its_originating_turn(ws):
    first = await ws.begin_turn("first", "1")
    await ws.write_file("a", "")
    second = await ws.begin_turn("second", "2")
    for key, name in (("1", "b"), ("unheard of", "c"), ("2", "d")):
        await ws.resume_turn(key)
        await ws.write_file(name, "")
    await ws.end_turn()
    await ws.write_file("e", "")
    turns = [change.turn for change in (await ws.history()).changes]
    assert turns == [None, second, second + 1, first, first]
