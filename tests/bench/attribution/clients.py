"""The agent clients: their payloads, and how they run the hooks that `txfs install` configured."""

import itertools
import json
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


class RefusedError(Exception):
    """A hook refused the tool call."""


@dataclass
class Notice:
    time: float
    text: str


class ClaudeCode:
    name, settings_path = "claude", ".claude/settings.json"
    prompt_event, before_event, after_event = "UserPromptSubmit", "PreToolUse", "PostToolUse"
    stop_event, failure_event = "Stop", "PostToolUseFailure"
    notice_events = (prompt_event, before_event, after_event, failure_event)
    turn_field, call_field = "prompt_id", "tool_use_id"
    shell_tool, read_tool, edit_tool, write_tool = "Bash", "Read", "Edit", "Write"
    refuses_stale_writes = True

    def __init__(self, conversation, root, env):
        self._conversation, self._root, self._env = conversation, root, env
        self._hooks = json.loads(Path(env["HOME"], self.settings_path).read_text())["hooks"]
        self._counter, self._turn = itertools.count(1), ""
        self.notices, self.refusals, self.latencies = [], [], []

    def submit_prompt(self):
        self._turn = f"{self._conversation}-turn-{next(self._counter)}"
        self._send_event(self.prompt_event, prompt="Continue with the next task.")

    def end_turn(self):
        self._send_event(self.stop_event)

    def begin_call(self, tool, arguments):
        """Send the before-event, and return the fields that identify the call in its after-event."""
        fields = {"tool_name": tool, "tool_input": arguments}
        if self.call_field:
            fields[self.call_field] = f"{self._conversation}-call-{next(self._counter)}"
        self._send_event(self.before_event, **fields)
        return fields

    def end_call(self, fields, has_succeeded):
        if has_succeeded:
            self._send_event(self.after_event, **fields, tool_response={})
        else:
            self._send_failure(fields)

    def make_edit(self, path, old_text, new_text):
        arguments = {"file_path": str(self._root / path), "old_string": old_text, "new_string": new_text}
        return self.edit_tool, arguments

    def make_write(self, path, content):
        return self.write_tool, {"file_path": str(self._root / path), "content": content}

    def _send_failure(self, fields):
        self._send_event(self.failure_event, **fields, error="The tool failed.")

    def _send_event(self, event, **fields):
        payload = {"hook_event_name": event, "session_id": self._conversation, "cwd": str(self._root)}
        payload |= fields | ({self.turn_field: self._turn} if self.turn_field else {})
        for group in self._hooks.get(event, ()):
            if re.search(group.get("matcher", ""), fields.get("tool_name", "")):
                for hook in group["hooks"]:
                    self._handle_reply(event, self._run_hook(hook["command"], payload))

    def _run_hook(self, command, payload):
        start = time.perf_counter()
        options = {"cwd": self._root, "env": self._env, "capture_output": True, "text": True}
        result = subprocess.run(command, shell=True, input=json.dumps(payload), check=True, **options)
        self.latencies.append(time.perf_counter() - start)
        return json.loads(result.stdout.strip() or "{}")

    def _handle_reply(self, event, reply):
        output = reply.get("hookSpecificOutput", {})
        if event == self.before_event and (reason := self._get_refusal(reply, output)):
            self.refusals.append(reason)
            self.notices.append(Notice(time.time(), reason))
            raise RefusedError(reason)
        if event in self.notice_events and (text := output.get("additionalContext")):
            self.notices.append(Notice(time.time(), text))

    def _get_refusal(self, reply, output):
        return output.get("permissionDecision") == "deny" and output["permissionDecisionReason"]


class Codex(ClaudeCode):
    """It reads files through the shell, and sends no after-event for a failed patch."""

    name, settings_path = "codex", ".codex/hooks.json"
    turn_field, read_tool, refuses_stale_writes = "turn_id", None, False

    def make_edit(self, path, old_text, new_text):
        lines = _prefix_lines("-", old_text) + _prefix_lines("+", new_text)
        return _make_patch(f"*** Update File: {path}\n@@\n{lines}")

    def make_write(self, path, content):
        return _make_patch(f"*** Add File: {path}\n{_prefix_lines('+', content)}")

    def _send_failure(self, fields):
        if fields["tool_name"] == self.shell_tool:
            self._send_event(self.after_event, **fields, tool_response="Exit code: 1")


class GeminiCli(ClaudeCode):
    """It sends no turn id and no call id, and drops a notice in the reply to a before-event."""

    name, settings_path = "gemini", ".gemini/settings.json"
    prompt_event, before_event, after_event = "BeforeAgent", "BeforeTool", "AfterTool"
    stop_event, notice_events = "AfterAgent", (prompt_event, after_event)
    turn_field, call_field, refuses_stale_writes = None, None, False
    shell_tool, read_tool, edit_tool, write_tool = "run_shell_command", "read_file", "replace", "write_file"

    def _send_failure(self, fields):
        self._send_event(self.after_event, **fields, tool_response={"error": {"message": "The tool failed."}})

    def _get_refusal(self, reply, output):
        return reply.get("decision") == "deny" and reply["reason"]


def _prefix_lines(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def _make_patch(body):
    return "apply_patch", {"command": f"*** Begin Patch\n{body}*** End Patch\n"}
