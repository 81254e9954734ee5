"""How hook events are recorded in the history."""

import asyncio
import json
import sys
from contextlib import aclosing

import pytest

from tests.cli.hooks.agents import FakeAgent
from tests.support import invoke_tool_text, snapshot_tree, write_files
from txfs import Options
from txfs.cli.hooks import channel
from txfs.cli.hooks.handler import HookHandler, record_without_listener
from txfs.core.model import Identity

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the agents run POSIX commands")


@pytest.fixture
async def deliver(ws, root):
    async with aclosing(HookHandler(use_watchers=True)) as handler:

        async def deliver(client, event, **fields):
            defaults = {"directories": [], "flags": {}, "project": None, "cwd": str(root)}
            await handler.handle_message({"client": client, "event": event} | defaults | fields)

        yield deliver


async def list_changes(ws):
    """Return the changes other than snapshots, oldest first."""
    changes = reversed((await ws.history()).changes)
    return [change for change in changes if change.kind != "snapshot"]


def get_changed_paths(ws, change):
    return sorted(ws.show(entry.path) for entry in change.entries)


async def get_problems(ws):
    return [problem.message for problem in (await ws.status()).problems]


@pytest.mark.parametrize("client", ["claude", "codex", "cursor", "gemini"])
async def test_undo_turn_reverts_only_the_last_turn(ws, root, deliver, client):
    write_files(root, {"a.txt": "one\n", "src/b.txt": "b", "mine.txt": "old"})
    agent = FakeAgent(client, root, deliver)
    await agent.submit_prompt("first")
    await agent.write("kept.txt", "kept")
    await agent.stop()
    write_files(root, {"mine.txt": "an external edit"})
    before = snapshot_tree(root)
    await agent.submit_prompt("second")
    await agent.run("sed -i.bak s/one/two/ a.txt && rm -r src")
    await agent.write("new/deep/c é.txt", "c")
    await agent.write("mine.txt", "the agent's")
    await agent.run("ls > /dev/null")
    await agent.stop()
    changes = await list_changes(ws)
    assert [change.kind for change in changes] == ["edit", "external", "run", "edit", "edit"]
    assert changes[2].reason.startswith("sed -i")
    assert not any(change.uncertain for change in changes)
    assert len({change.session for change in changes} - {"outside"}) == 1
    await ws.undo(turn=True, anyones=True)
    assert snapshot_tree(root) == before
    assert await get_problems(ws) == []


async def test_duplicate_events_from_cursor_are_recorded_once(ws, root, deliver):
    async def deliver_twice(client, event):
        await asyncio.gather(deliver("claude", event), deliver("cursor", event))

    agent = FakeAgent("cursor", root, deliver_twice)
    await agent.submit_prompt("go")
    await agent.run("echo 1 > a")
    await agent.write("b", "2")
    first, second = await list_changes(ws)
    assert (first.session, first.turn) == (second.session, second.turn)
    assert first.session.startswith("cursor-")
    assert first.turn


async def test_watcher_scan_does_not_claim_unannounced_cursor_command(ws, root, deliver):
    agent = FakeAgent("cursor", root, deliver)
    await agent.submit_prompt("go")
    write_files(root, {"a": ""})
    await ws.record(unless_busy=True)
    await agent.run("touch a")
    await agent.stop()
    write_files(root, {"mine": ""})
    await ws.record(unless_busy=True)
    assert [change.kind for change in await list_changes(ws)] == ["run", "external"]


async def test_overlapping_commands_of_two_sessions_are_uncertain(ws, root, deliver):
    slow_agent, fast_agent = (
        FakeAgent("claude", root, deliver, "one"),
        FakeAgent("codex", root, deliver, "two"),
    )
    call = await slow_agent.begin_tool_call("Bash", {"command": "make"})
    await fast_agent.run("eval touch a")
    await fast_agent.run("touch b")
    await slow_agent.end_tool_call(call)
    assert [(get_changed_paths(ws, c), c.uncertain) for c in await list_changes(ws)] == [
        (["a"], True),
        (["b"], False),
    ]


@pytest.mark.parametrize("stops", [True, False])
async def test_rejected_command_does_not_claim_later_edits(ws, root, deliver, stops):
    agent = FakeAgent("claude", root, deliver)
    await agent.begin_tool_call("Bash", {"command": "rm -rf ."})
    if stops:
        await agent.stop()
    write_files(root, {"mine": ""})
    await agent.submit_prompt("next")
    assert [change.kind for change in await list_changes(ws)] == ["external"]


async def test_codex_command_without_after_event_belongs_to_turn(ws, root, deliver):
    write_files(root, {"a": ""})
    before, agent = snapshot_tree(root), FakeAgent("codex", root, deliver)
    await agent.begin_tool_call("Bash", {"command": "sleep 20; rm a"})
    (root / "a").unlink()
    await agent.stop()
    await ws.undo(turn=True, anyones=True)
    assert snapshot_tree(root) == before


async def test_undo_reverts_patch_that_moves_and_deletes(ws, root, deliver):
    write_files(root, {"a": "a\n", "b": "b\n", ".gitignore": "b\n"})
    before, agent = snapshot_tree(root), FakeAgent("codex", root, deliver)
    patch = "*** Begin Patch\r\n*** Update File: a\r\n*** Move to: c d\r\n*** Delete File: b\r\n*** End Patch"
    call = await agent.begin_tool_call("apply_patch", {"command": patch})
    (root / "a").rename(root / "c d")
    (root / "b").unlink()
    await agent.end_tool_call(call)
    await ws.undo(turn=True, anyones=True)
    assert snapshot_tree(root) == before


@pytest.mark.parametrize(
    ("client", "tool"), [("claude", "mcp__txfs__write_file"), ("gemini", "mcp_txfs_write_file")]
)
async def test_txfs_tool_calls_join_the_turn(ws, root, deliver, client, tool):
    agent, arguments = FakeAgent(client, root, deliver), {"path": "b", "content": ""}
    await agent.submit_prompt("go")
    await agent.run("touch a")
    call = await agent.begin_tool_call(tool, arguments)
    key = call.get("tool_use_id") or Identity.compute_call_key("write_file", arguments)
    await invoke_tool_text(ws.as_session(Identity(call=key)), "write_file", **arguments)
    await ws.as_session(Identity(call=key)).undo(turn=True)
    assert snapshot_tree(root) == {}


async def test_cursor_txfs_tool_calls_are_adopted_into_the_turn(ws, root, deliver):
    agent, server = FakeAgent("cursor", root, deliver), ws.as_session(Identity(client="cursor-vscode"))
    earlier = await invoke_tool_text(server, "write_file", path="earlier", content="")
    await agent.submit_prompt("go")
    own, others = [
        await invoke_tool_text(workspace, "write_file", path=workspace.identity.client, content="")
        for workspace in (server, ws)
    ]
    for text in (earlier, own, others):
        output = json.dumps({"content": [{"type": "text", "text": text}]})
        await agent.end_tool_call({"tool_name": "MCP:write_file", "tool_input": {}}, tool_output=output)
    await agent.submit_prompt("next")
    assert [bool(change.turn) for change in await list_changes(ws)] == [False, True, False]


async def test_denied_and_out_of_root_files_are_not_stored(ws, root, deliver, tmp_path):
    write_files(root, {"app/": "", "app/private/x": "old"})
    await ws.with_roots(root, Options(deny=["app/private"])).register_roots()
    agent = FakeAgent("claude", root / "app", deliver)
    for name in (".env", "private/x", str(tmp_path / "elsewhere")):
        await agent.write(name, "secret")
    await agent.run("echo secret | tee .env private/y > ../seen")
    all_changes = (await ws.with_roots(tmp_path, Options(deny=["!.env"])).history()).changes
    assert {ws.show(entry.path) for change in all_changes for entry in change.entries} == {"app", "seen"}
    assert await get_problems(ws) == []


async def test_only_configured_directories_are_recorded(ws, root, deliver):
    write_files(root, {"served/": "", "other/": ""})

    async def deliver_with_directories(client, event):
        await deliver(client, event, directories=[str(root / "served")])

    other_root_agent = FakeAgent("claude", root / "other", deliver_with_directories)
    await other_root_agent.run("touch a")
    await other_root_agent.write("b", "")
    await other_root_agent.write("../served/c", "")
    await FakeAgent("claude", root, deliver_with_directories).run("touch d served/e")
    assert [get_changed_paths(ws, change) for change in await list_changes(ws)] == [
        ["served/c"],
        ["served/e"],
    ]


async def test_narrowed_scan_applies_rules_of_every_served_root(ws, root, deliver):
    write_files(root, {"app/lib/": ""})
    await ws.with_roots(root, Options(deny=["app/outer"])).register_roots()
    await ws.with_roots(root / "app/lib", Options(deny=["inner"])).register_roots()

    async def deliver_with_directories(client, event):
        await deliver(client, event, directories=[str(root / "app")])

    await FakeAgent("claude", root / "app", deliver_with_directories).run(
        "touch outer lib/inner open ../beside"
    )
    assert [get_changed_paths(ws, change) for change in await list_changes(ws)] == [["app/open"]]


async def test_home_directory_is_not_scanned_by_default(ws, home, deliver):
    write_files(home, {"taxes.txt": "", "project/": ""})
    ws = ws.with_roots(home, Options(deny=["project/private"]))
    await ws.register_roots()
    agent = FakeAgent("gemini", home, deliver)
    await agent.submit_prompt("go")
    await agent.run("touch a")
    await agent.write("b", "")
    await FakeAgent("gemini", home / "project", deliver).run("touch c private")
    assert [get_changed_paths(ws, change) for change in (await ws.history()).changes] == [
        ["project/c"],
        ["b"],
    ]
    assert "Start it in a project" in (await get_problems(ws))[0]


@pytest.mark.parametrize("bom_count", [1, 2])
async def test_byte_order_marks_and_invalid_unicode_are_accepted(ws, root, deliver, bom_count):
    async def deliver_with_bom(client, event):
        await deliver(client, b"\xef\xbb\xbf" * bom_count + event.replace(b"ODD", b"\xff \\ud83d"))

    agent = FakeAgent("cursor", root, deliver_with_bom, "ODD")
    await agent.submit_prompt("ODD")
    await agent.run("touch a # ODD")
    assert [change.reason for change in await list_changes(ws)] == ["touch a # \\xff \\ud83d"]


@pytest.mark.parametrize(
    ("client", "event", "expected_message"),
    [
        ("claude", b"", "not JSON"),
        ("claude", "{}".encode("utf-16"), "not JSON in UTF-8"),
        ("claude", b"[]", "hook_event_name"),
        ("codex", b'{"hook_event_name": "Stop", "session_id": 3}', "conversation id"),
        ("zed", b"{}", "must be one of"),
    ],
)
async def test_malformed_event_is_reported_once_in_status(ws, deliver, client, event, expected_message):
    await deliver(client, event)
    await deliver(client, event)
    [problem] = await get_problems(ws)
    assert expected_message in problem


async def test_irrelevant_events_are_ignored(ws, root, deliver):
    write_files(root, {"a": ""})
    agent = FakeAgent("claude", root, deliver)
    await agent.send_event("SessionStart")
    await agent.end_tool_call(await agent.begin_tool_call("Read", None))
    assert ((await ws.history()).changes, await get_problems(ws)) == ([], [])


async def test_changed_settings_apply_from_next_event(ws, root, store, deliver):
    write_files(root, {"a": "", "b": ""})
    agent = FakeAgent("claude", root, deliver)
    for settings, expected_message in (("max_scan_files = 1", "max_scan_files"), ("denny = []", "denny")):
        write_files(store, {"config.toml": settings})
        await agent.run("true")
        assert expected_message in (await get_problems(ws))[0]


async def test_hook_timeout_is_reported_in_status(ws, root, monkeypatch):
    monkeypatch.setattr(channel, "TIMEOUT_SECONDS", 0)
    event = FakeAgent("claude", root, None).make_event("Stop")
    fields = {"client": "claude", "event": event, "directories": [], "flags": {}, "project": None, "cwd": "/"}
    await asyncio.to_thread(record_without_listener, fields)
    assert "Timed out" in (await get_problems(ws))[0]
