"""A simulated agent that emits each client's hook events."""

import itertools
import json
import subprocess
from pathlib import Path

from txfs.core.model import HookReply

_EVENT_AND_TOOL_NAMES = {
    "claude": ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "Bash", "Write"),
    "codex": ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "Bash", "apply_patch"),
    "cursor": ("beforeSubmitPrompt", None, "postToolUse", "stop", "Shell", "Write"),
    "gemini": ("BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent", "run_shell_command", "write_file"),
}


def parse_reply(output):
    """Return the `HookReply` in a hook's output, in any client's format."""
    fields = json.loads(output or "{}")
    fields |= fields.get("hookSpecificOutput", {})
    refusal = fields.get("permissionDecisionReason") or fields.get("reason") or fields.get("agent_message")
    return HookReply(refusal or "", fields.get("additionalContext") or fields.get("additional_context", ""))


class FakeAgent:
    """If `deliver` returns the hook's output, `replies` collects those that are not empty."""

    def __init__(self, client, cwd, deliver, conversation="chat", agent_id=None):
        self.agent_id, self.replies = agent_id, []
        self.client, self.cwd, self.conversation = client, Path(cwd), conversation
        self.deliver = deliver
        self._prompt, self._before, self._after, self._stop, self._shell, self._editor = (
            _EVENT_AND_TOOL_NAMES[client]
        )
        self._counter = itertools.count(1)
        self._turn = None

    def make_event(self, name, **fields):
        common = {"session_id": self.conversation, "cwd": str(self.cwd)}
        if self.client == "cursor":
            common = {
                "conversation_id": self.conversation,
                "generation_id": self._turn,
                "cursor_version": "2.4.0",
                "workspace_roots": [str(self.cwd)],
            }
        elif self.client != "gemini":
            common["prompt_id" if self.client == "claude" else "turn_id"] = self._turn
        if self.agent_id:
            common["agent_id"] = self.agent_id
        return json.dumps({"hook_event_name": name, **common, **fields}).encode()

    async def send_event(self, name, **fields):
        reply = parse_reply(name and await self.deliver(self.client, self.make_event(name, **fields)))
        if reply != HookReply():
            self.replies.append(reply)
        return reply

    async def submit_prompt(self, text):
        self._turn = f"turn {next(self._counter)}"
        await self.send_event(self._prompt, prompt=text)

    async def stop(self):
        await self.send_event("SubagentStop" if self.agent_id else self._stop)

    async def begin_tool_call(self, tool, arguments):
        call = {"tool_name": tool, "tool_input": arguments}
        if self.client != "gemini":
            call["tool_use_id"] = f"call {next(self._counter)}"
        await self.send_event(self._before, **call)
        return call

    async def end_tool_call(self, call, **fields):
        await self.send_event(self._after, **call, **fields)

    async def run(self, command):
        call = await self.begin_tool_call(self._shell, {"command": command})
        subprocess.run(command, shell=True, cwd=self.cwd, check=True)
        await self.end_tool_call(call)

    async def read(self, name):
        tool = "read_file" if self.client == "gemini" else "Read"
        await self.end_tool_call({"tool_name": tool, "tool_input": {"file_path": str(self.cwd / name)}})

    async def write(self, name, content):
        path = self.cwd / name
        arguments = {"file_path": name if self.client == "gemini" else str(path), "content": content}
        if self.client == "codex":
            arguments = {"command": f"*** Begin Patch\n*** Add File: {name}\n+{content}\n*** End Patch\n"}
        reply_count = len(self.replies)
        call = await self.begin_tool_call(self._editor, arguments)
        if any(reply.refusal for reply in self.replies[reply_count:]):
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        await self.end_tool_call(call)
