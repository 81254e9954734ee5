"""Parsing of each client's payloads, and the format of the replies to them."""

import json
import sys
from contextlib import aclosing

import pytest

from tests.cli.hooks.agents import parse_reply
from txfs import Workspace
from txfs.cli.hooks.events import parse_event
from txfs.cli.hooks.handler import HookHandler
from txfs.cli.hooks.replies import render_reply
from txfs.cli.install import entries
from txfs.cli.install.clients import HOOKS, HookPhase
from txfs.core.model import HookReply

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the payloads have POSIX paths")

PATCH = "*** Begin Patch\n*** Add File: new\n+x\n*** Update File: old\n*** End Patch"
TIMESTAMP = "2027-01-01T00:00:00.000Z"


def parse(client, name, **fields):
    payload = {"hook_event_name": name, "session_id": "chat", "cwd": "/p", **fields}
    return parse_event(client, json.dumps(payload).encode(), None, "/")


@pytest.mark.parametrize(
    ("client", "tool", "arguments", "expected_paths", "expected_replaced_paths"),
    [
        ("claude", "Write", {"file_path": "/p/a"}, ("/p/a",), ("/p/a",)),
        ("claude", "Edit", {"file_path": "/p/a"}, ("/p/a",), ()),
        ("codex", "apply_patch", {"command": PATCH}, ("/p/new", "/p/old"), ("/p/new",)),
        ("copilot", "Edit", PATCH, ("/p/new", "/p/old"), ("/p/new",)),
        ("opencode", "apply_patch", {"patchText": PATCH}, ("/p/new", "/p/old"), ("/p/new",)),
        ("opencode", "write", {"filePath": "a"}, ("/p/a",), ("/p/a",)),
    ],
)
def test_edit_names_its_paths(client, tool, arguments, expected_paths, expected_replaced_paths):
    call = parse(client, "PreToolUse", tool_name=tool, tool_input=arguments).tool_call
    assert (call.kind, call.paths, call.replaced_paths) == ("edit", expected_paths, expected_replaced_paths)


@pytest.mark.parametrize(
    ("client", "name", "tool", "arguments", "response", "is_partial"),
    [
        ("claude", "PostToolUse", "Read", {"limit": 9}, {"file": {"numLines": 2, "totalLines": 2}}, False),
        ("claude", "PostToolUse", "Read", {}, {"file": {"numLines": 2000, "totalLines": 2001}}, True),
        ("gemini", "AfterTool", "read_file", {}, {}, False),
        ("gemini", "AfterTool", "read_file", {"end_line": 3}, {}, True),
        ("copilot", "PostToolUse", "Read", {"view_range": [1, 3]}, None, True),
        ("opencode", "PostToolUse", "read", {}, {"truncated": True}, True),
    ],
)
def test_read_is_marked_if_partial(client, name, tool, arguments, response, is_partial):
    event = parse(client, name, tool_name=tool, tool_input={"path": "a", **arguments}, tool_response=response)
    call = event.tool_call
    assert (call.kind, call.paths, call.is_partial_read) == ("read", ("/p/a",), is_partial)


@pytest.mark.parametrize(
    ("client", "name", "fields"),
    [
        ("claude", "PreToolUse", {"tool_name": "Read"}),
        ("claude", "PostToolUseFailure", {"tool_name": "Read"}),
        ("claude", "PreToolUse", {"tool_name": "Monitor"}),
        ("claude", "SubagentStop", {}),
        ("claude", None, {"agentName": "explore"}),
        ("gemini", "AfterTool", {"tool_name": "read_file", "tool_response": {"error": {"type": "x"}}}),
        ("codex", "PreToolUse", {"tool_name": "Bash", "review_only": True}),
        ("codex", "PreToolUse", {"tool_name": "apply_patch", "tool_target_is_remote": True}),
    ],
)
def test_event_without_local_effect_is_ignored(client, name, fields):
    assert parse(client, name, tool_input={"file_path": "a", "command": "make"}, **fields) is None


def test_patch_from_codex_shell_keeps_project_and_names_parent_call():
    fields = {"cwd": "/p/sub", "workspace_cwd": "/p", "parent_tool_use_id": "shell"}
    event = parse("codex", "PreToolUse", tool_name="apply_patch", tool_input={"command": PATCH}, **fields)
    assert (event.project_paths, event.tool_call.parent_key) == (("/p",), "shell")
    assert event.tool_call.replaced_paths == ("/p/sub/new",)


def test_denied_command_is_a_failed_after_event():
    event = parse("claude", "PermissionDenied", tool_name="Bash", tool_input={"command": "rm a"})
    call = event.tool_call
    assert (event.phase, call.has_failed) == (HookPhase.AFTER, True)
    assert (call.command, call.working_directory) == ("rm a", "/p")


@pytest.mark.parametrize(
    ("client", "name", "fields", "expected_ids"),
    [
        ("claude", "SubagentStop", {"agent_id": "x"}, ("chat/x", "chat")),
        ("codex", "UserPromptSubmit", {"agent_id": "x"}, ("chat/x", "chat")),
        ("copilot", "Stop", {"session_id": "x", "agent_id": "x", "parent_agent_id": "chat"}, ("x", "chat")),
        ("copilot", "SubagentStop", {"agent_id": "x", "parent_agent_id": "chat"}, ("x", "chat")),
        ("opencode", "Stop", {"session_id": "x", "parent_agent_id": "chat"}, ("x", "chat")),
        ("opencode", "Stop", {}, ("chat", None)),
    ],
)
def test_subagent_has_its_own_conversation(client, name, fields, expected_ids):
    identity = parse(client, name, **fields).identity
    assert (identity.conversation, identity.parent_conversation) == expected_ids


def test_report_of_background_task_continues_turn():
    assert parse("claude", "UserPromptSubmit", prompt="<task-notification>\n").continues_turn
    assert parse("copilot", "UserPromptSubmit", prompt="<system_notification>\n").continues_turn
    assert not parse("claude", "UserPromptSubmit", prompt="What is a <task-notification>?").continues_turn


@pytest.mark.parametrize(
    ("fields", "expected_client"),
    [
        ({"transcript_path": "t"}, "claude"),
        ({"transcript_path": "t", "timestamp": TIMESTAMP}, "claude"),
        ({"timestamp": TIMESTAMP}, "copilot"),
        ({"transcript_path": "t", "timestamp": TIMESTAMP, "stop_reason": "end_turn"}, "copilot"),
        ({"cursor_version": "2.4.0"}, "cursor"),
    ],
)
def test_payload_identifies_client_that_runs_claude_code_hooks(fields, expected_client):
    assert parse("claude", "Stop", **fields).client == expected_client


@pytest.mark.parametrize("client", HOOKS)
def test_reply_has_its_text_and_no_approval(client):
    text = 'reserved by "é\ud83d"'
    refusal, notice = (render_reply(HookReply(**{name: text}), client, "E") for name in ("refusal", "notice"))
    assert parse_reply(refusal) == HookReply(refusal='reserved by "é\\ud83d"')
    assert parse_reply(notice) == HookReply(notice='reserved by "é\\ud83d"')
    assert '"deny"' in refusal
    assert not any(word in notice.lower() for word in ("permission", "decision"))
    assert render_reply(HookReply(), client, "E") == ""


@pytest.mark.parametrize(("reply", "expected_count"), [(HookReply(notice="n"), 1), (HookReply("no"), 2)])
async def test_duplicate_payload_repeats_only_a_refusal(ws, root, monkeypatch, reply, expected_count):
    async def record_hook_event(*arguments):
        return reply

    monkeypatch.setattr(Workspace, "record_hook_event", record_hook_event)
    payload = {"hook_event_name": "PreToolUse", "session_id": "chat", "timestamp": TIMESTAMP}
    event = json.dumps(payload | {"tool_name": "Edit", "tool_input": {"path": "a"}}).encode()
    message = {"event": event, "directories": [], "flags": {}, "project": None, "cwd": str(root)}
    async with aclosing(HookHandler(use_watchers=False)) as handler:
        outputs = [await handler.handle_message(message | {"client": name}) for name in ("copilot", "claude")]
    assert [output for output in outputs if output] == [outputs[0]] * expected_count


def test_windows_command_does_not_start_with_a_quote_and_is_recognized():
    command = entries.format_windows_command([r"C:\A (b)\txfs.exe", "hook", "claude", r"C:\it's"])
    assert command == 'C:/"A (b)/txfs.exe" hook claude "C:/it\'s"'
    document = entries.parse_document("hooks.json", json.dumps({"hooks": {"Stop": [{"command": command}]}}))
    assert entries.has_hooks(document)
