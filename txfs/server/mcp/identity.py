"""Derive the caller's identity from an MCP request's metadata."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from txfs.core.model import Identity
from txfs.core.paths import escape_surrogates
from txfs.server.mcp.workspaces import McpContext

_MAX_ID_CHARS = 200
_CLIENTS_WITHOUT_CALL_IDS = ("gemini-cli", "copilot-cli", "opencode")
"""Their hooks announce a call by its tool name and arguments."""


def resolve_identity(context: McpContext, fallback: Identity) -> Identity:
    """Identify the caller. Precedence: the `session` argument, the conversation id, the `session` setting."""
    client = context.session.client_params
    name = client.client_info.name if client else "agent"
    meta: Mapping[str, Any] = context.meta or {}
    conversation, call = _get_conversation_id(meta), _select_first_id(meta.get("claudecode/toolUseId"))
    parent = None
    codex = meta.get("x-codex-turn-metadata")
    thread = _select_first_id(codex.get("thread_id")) if isinstance(codex, Mapping) else None
    if thread and thread != conversation:  # A subagent, whose hook events have `thread` as `agent_id`.
        conversation, parent = f"{conversation}/{thread}", conversation
    if call and context.request is None and not fallback.name:
        # The conversation that started this process. Hooks, if installed, report later ones.
        conversation = conversation or _select_first_id(os.environ.get("CLAUDE_CODE_SESSION_ID"))
    if name.startswith(_CLIENTS_WITHOUT_CALL_IDS) and context.method == "tools/call" and context.params:
        call = Identity.compute_call_key(context.params.get("name"), context.params.get("arguments"))
    return replace(
        fallback,
        name=None,
        call=call,
        conversation=conversation or fallback.conversation,
        parent_conversation=parent,
        default_name=fallback.name,
        client=name,
    )


def _get_conversation_id(meta: Mapping[str, Any]) -> str | None:
    """Return the client's conversation id. Codex reports the same `session_id` to its hooks."""
    codex = meta.get("x-codex-turn-metadata")
    codex_ids = (codex.get("session_id"), codex.get("thread_id")) if isinstance(codex, Mapping) else ()
    return _select_first_id(*codex_ids, meta.get("threadId"), meta.get("vscode.conversationId"))


def _select_first_id(*candidates: object) -> str | None:
    ids = (candidate for candidate in candidates if candidate and isinstance(candidate, str))
    return escape_surrogates(next(ids, "")[:_MAX_ID_CHARS]) or None
