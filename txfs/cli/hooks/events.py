"""Parse each client's hook payload into a common event type. No I/O."""

import json
import os
import re
from dataclasses import dataclass, replace
from typing import Any

from txfs.cli.install.clients import HOOKS, HookPhase, HookSpec
from txfs.core.model import Identity, compute_digest
from txfs.core.paths import escape_surrogates
from txfs.core.redaction import redact, redact_command
from txfs.store.spool import ClientToolCall
from txfs.text.command_paths import list_command_paths
from txfs.text.edit_checksum import compute_arguments_checksum, compute_patch_checksum

_MAX_ID_CHARS = 200
_MAX_REASON_CHARS = 200
_MAX_COMMAND_CHARS = 20_000
_PATH_ARGUMENTS = ("file_path", "filePath", "notebook_path", "path")
_PATCH_ARGUMENTS = ("command", "patchText", "input", "patch")
_DIRECTORY_ARGUMENTS = ("workdir", "working_directory", "dir_path", "directory", "cwd")
_RANGE_ARGUMENTS = ("offset", "limit", "start_line", "end_line", "view_range")
_BACKGROUND_FIELDS = ("run_in_background", "is_background", "backgroundTaskId")
_PATCH_HEADER = re.compile(r"^[ \t]*\*\*\* ((?:Add|Update|Delete) File|Move to): (.+)", re.MULTILINE)
_BACKGROUND_REPORT_PREFIXES = ("<task-notification>", "<system_notification>")
_CHANGE_IN_REPLY = re.compile(r'(?:^|")change ([0-9]{1,18})\b')


@dataclass(frozen=True, kw_only=True)
class ClientEvent:
    """A hook event in client-independent form."""

    client: str
    name: str
    """The client's name for the event."""
    phase: HookPhase
    conversation: str
    parent_conversation: str | None
    turn: str | None
    project_paths: tuple[str, ...]
    prompt: str = ""
    tool_call: ClientToolCall | None = None
    named_paths: tuple[str, ...] = ()
    """The working directory, then the paths that `tool_call` names."""
    payload_digest: bytes | None = None
    """Set if the payload has a timestamp or a call id, so that an equal payload is a duplicate."""
    announced_call: str | None = None
    """The key of a txfs tool call that is about to be made."""
    adopted_change: int | None = None
    """The change id that a txfs tool call returned, for clients without a before-event."""

    @property
    def identity(self) -> Identity:
        """The identity of the conversation's session."""
        return Identity(
            conversation=self.conversation, parent_conversation=self.parent_conversation, client=self.client
        )

    @property
    def continues_turn(self) -> bool:
        """Whether the client sent `prompt`, to report the result of a background task."""
        return self.prompt.lstrip().startswith(_BACKGROUND_REPORT_PREFIXES)


def parse_event(client: str, data: bytes, project: str | None, cwd: str) -> ClientEvent | None:
    """Parse a payload. Return None for an irrelevant event; raise ValueError for a malformed one."""
    if client not in HOOKS:
        raise ValueError(f"The client must be one of {', '.join(HOOKS)}.")
    try:
        payload = json.loads(data.decode(errors="surrogateescape").lstrip("\ufeff"))
    except (ValueError, RecursionError):
        raise ValueError("The event is not JSON in UTF-8.") from None
    payload = _as_dict(payload)
    if _is_irrelevant(payload):
        return None
    client = _detect_client(client, payload)
    hooks, name = HOOKS[client], _get_string(payload, "hook_event_name")
    conversation, parent_conversation = _get_conversations(hooks, payload)
    if not (name and conversation):
        raise ValueError("The event has no `hook_event_name` or no conversation id.")
    if not (phase := hooks.events.get(name) or HOOKS["claude"].events.get(name[0].upper() + name[1:])):
        return None
    if name.lower().startswith("subagent") and not parent_conversation:
        return None  # It must not begin or end the parent's turn.
    # With no project open, Cursor runs hooks in its own configuration directory.
    default_cwd = os.path.expanduser("~") if client == "cursor" else cwd
    client_cwd = _get_string(payload, "workspace_cwd", "cwd") or default_cwd
    roots = _get_cursor_roots(payload) if client == "cursor" else []
    project_paths = tuple(os.path.join(cwd, path) for path in roots or [project or client_cwd])
    is_unique = "timestamp" in payload or "tool_use_id" in payload
    event = ClientEvent(
        client=client,
        name=name,
        phase=phase,
        conversation=conversation,
        parent_conversation=parent_conversation,
        turn=_get_id(payload, "prompt_id", "turn_id", "generation_id") or None,
        project_paths=project_paths,
        prompt=redact(_get_string(payload, "prompt")),
        # In a worktree, `project` still names the main checkout.
        named_paths=(os.path.join(project_paths[0], _get_string(payload, "cwd")),),
        payload_digest=compute_digest(data) if is_unique else None,
    )
    return _add_tool_call(event, hooks, payload) if phase.has_tool_call else event


def _is_irrelevant(payload: dict[str, Any]) -> bool:
    """Match Codex's calls that do not run on this machine, and Copilot CLI's unnamed `SubagentStart`."""
    is_unnamed = "agentName" in payload and not payload.get("hook_event_name")
    return bool(is_unnamed or payload.get("review_only") or payload.get("tool_target_is_remote"))


def _detect_client(configured_client: str, payload: dict[str, Any]) -> str:
    """Return the client that sent `payload`. Cursor and Copilot CLI also run Claude Code's hooks."""
    if "cursor_version" in payload:
        return "cursor"
    if configured_client == "claude" and "timestamp" in payload and "tool_use_id" not in payload:
        # Claude Code always names a transcript. Copilot CLI does so only beside a `stop_reason`.
        return "copilot" if "stop_reason" in payload or "transcript_path" not in payload else "claude"
    return configured_client


def _get_conversations(hooks: HookSpec, payload: dict[str, Any]) -> tuple[str, str | None]:
    """Return the id of the event's conversation and, for a subagent, that of its parent."""
    session, subagent = _get_id(payload, "conversation_id", "session_id"), _get_id(payload, "agent_id")
    if hooks.has_subagent_sessions:
        parent = _get_id(payload, "parent_agent_id")
        return (subagent or session, parent) if parent else (session, None)
    return (f"{session}/{subagent}", session) if session and subagent else (session, None)


def _get_cursor_roots(payload: dict[str, Any]) -> list[str]:
    roots = payload.get("workspace_roots")
    return (
        [_to_native_path(root) for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
    )


def _add_tool_call(event: ClientEvent, hooks: HookSpec, payload: dict[str, Any]) -> ClientEvent | None:
    tool, key = _get_string(payload, "tool_name"), _get_id(payload, "tool_use_id")
    free_form_input = _get_string(payload, "tool_input")
    arguments = {"input": free_form_input} if free_form_input else _as_dict(payload.get("tool_input"))
    if hooks.txfs_tool_prefix and tool.startswith(hooks.txfs_tool_prefix):
        if event.phase is HookPhase.BEFORE:
            call_key = key or Identity.compute_call_key(tool.removeprefix(hooks.txfs_tool_prefix), arguments)
            return replace(event, announced_call=call_key)
        match = _CHANGE_IN_REPLY.search(_get_string(payload, "tool_output")[:200])
        return replace(event, adopted_change=int(match[1])) if match else None
    response = _as_dict(payload.get("tool_response"))
    call = ClientToolCall(
        key=key,
        reason=tool,
        working_directory=event.named_paths[0],
        parent_key=_get_id(payload, "parent_tool_use_id") or None,
        has_failed=event.name.endswith(("Failure", "Denied")) or bool(response.get("error")),
        is_background=any(arguments.get(name) or response.get(name) for name in _BACKGROUND_FIELDS),
    )
    if tool in hooks.shell_tools:
        return _add_command(event, call, arguments)
    if tool in hooks.edit_tools:
        return _add_edit(event, call, arguments, replaces_file=tool in hooks.replace_tools)
    if tool in hooks.read_tools and event.phase is HookPhase.AFTER and not call.has_failed:
        call = replace(call, kind="read", is_partial_read=_is_partial_read(arguments, response))
        paths = _make_absolute(call, [_get_string(arguments, *_PATH_ARGUMENTS)])
        return _add_file_call(event, call, paths) if paths else None
    return None


def _add_command(event: ClientEvent, call: ClientToolCall, arguments: dict[str, Any]) -> ClientEvent:
    directory = os.path.join(call.working_directory, _get_string(arguments, *_DIRECTORY_ARGUMENTS))
    named_paths = list_command_paths(_get_string(arguments, "command"), directory)
    # Redact before the key is derived: a short secret could be recovered from its hash.
    command = escape_surrogates(redact_command(_get_string(arguments, "command").strip()))
    call = replace(
        call,
        key=call.key or Identity.compute_call_key(call.reason, command),
        reason=command if len(command) <= _MAX_REASON_CHARS else command[: _MAX_REASON_CHARS - 3] + "...",
        command=command if len(command) <= _MAX_COMMAND_CHARS else "",
        working_directory=os.path.normpath(directory),
    )
    return replace(event, tool_call=call, named_paths=tuple(named_paths))


def _add_edit(
    event: ClientEvent, call: ClientToolCall, arguments: dict[str, Any], *, replaces_file: bool
) -> ClientEvent:
    name = _get_string(arguments, *_PATH_ARGUMENTS)
    patch = _get_string(arguments, *_PATCH_ARGUMENTS)
    headers = _PATCH_HEADER.findall(patch)
    if event.phase is HookPhase.AFTER:
        checksum = compute_patch_checksum(patch) if headers else compute_arguments_checksum(arguments)
        call = replace(call, edit_checksum=checksum)
    paths = _make_absolute(call, [name, *(path.strip() for _, path in headers)])
    added_names = [path.strip() for action, path in headers if action == "Add File"]
    replaced_paths = _make_absolute(call, [name] if replaces_file else added_names)
    return _add_file_call(event, replace(call, kind="edit", replaced_paths=replaced_paths), paths)


def _add_file_call(event: ClientEvent, call: ClientToolCall, paths: tuple[str, ...]) -> ClientEvent:
    call = replace(call, key=call.key or Identity.compute_call_key(call.reason, paths), paths=paths or None)
    directory = os.path.normpath(call.working_directory)
    return replace(
        event, tool_call=replace(call, working_directory=directory), named_paths=(directory, *paths)
    )


def _make_absolute(call: ClientToolCall, names: list[str]) -> tuple[str, ...]:
    return tuple(os.path.join(call.working_directory, os.path.expanduser(name)) for name in names if name)


def _is_partial_read(arguments: dict[str, Any], response: dict[str, Any]) -> bool:
    if "totalLines" in (file := _as_dict(response.get("file"))):
        return bool(file.get("numLines") != file["totalLines"])
    return bool(response.get("truncated")) or any(arguments.get(name) for name in _RANGE_ARGUMENTS)


def _to_native_path(path: str) -> str:
    """Convert a Windows URI path, as Cursor sends it (/c:/project), to a native path."""
    return path[1:] if os.path.splitdrive(path[1:])[0] else path


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _get_string(container: object, *names: str) -> str:
    return next(
        (value for value in map(_as_dict(container).get, names) if value and isinstance(value, str)), ""
    )


def _get_id(container: object, *names: str) -> str:
    return escape_surrogates(_get_string(container, *names)[:_MAX_ID_CHARS])
