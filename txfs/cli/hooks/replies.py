"""Render a `HookReply` in the format of each client. No format contains a value that grants approval."""

import json
from collections.abc import Callable
from typing import Any

from txfs.core.model import HookReply
from txfs.core.paths import escape_surrogates

_MAX_TEXT_BYTES = 6000
"""Below every client's limit, beyond which it drops the text or writes it to a file."""

_Format = Callable[[str, str], dict[str, Any]]
"""Builds a reply from the event's name and a text."""


def _format_refusal(event_name: str, text: str) -> dict[str, Any]:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": text}
    return {"hookSpecificOutput": {"hookEventName": event_name, **decision}}


def _format_notice(event_name: str, text: str) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": text}}


_REFUSAL_FORMATS: dict[str, _Format] = {
    "copilot": lambda _, text: {"permissionDecision": "deny", "permissionDecisionReason": text},
    "cursor": lambda _, text: {"permission": "deny", "agent_message": text, "user_message": text},
    "gemini": lambda _, text: {"decision": "deny", "reason": text},
}
_NOTICE_FORMATS: dict[str, _Format] = {
    # It reads the nested form before a tool call, and the flat form at other events.
    "copilot": lambda event_name, text: {"additionalContext": text, **_format_notice(event_name, text)},
    "cursor": lambda _, text: {"additional_context": text},
}


def render_reply(reply: HookReply, client: str, event_name: str) -> str:
    """Return the hook's output for `reply`, or an empty string if there is nothing to say."""
    # A refused call has no after-event, and some clients drop a notice that accompanies a refusal.
    text = "\n".join(filter(None, (reply.refusal, reply.notice)))
    if not text:
        return ""
    text = escape_surrogates(text).encode()[:_MAX_TEXT_BYTES].decode(errors="ignore")
    if reply.refusal:
        return json.dumps(_REFUSAL_FORMATS.get(client, _format_refusal)(event_name, text))
    return json.dumps(_NOTICE_FORMATS.get(client, _format_notice)(event_name, text))
