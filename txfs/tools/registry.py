"""Load toolsets, and dispatch tool calls."""

import difflib
import importlib
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from txfs.core.errors import TxfsError
from txfs.core.model import Outcome
from txfs.core.paths import escape_surrogates
from txfs.tools.arguments import get_input_schema, parse_arguments
from txfs.tools.definition import (
    MAX_REPLY_CHARS,
    Notice,
    Reply,
    Tool,
    declared_tools,
    dump_json,
    truncate_text,
)
from txfs.tools.formatters import format_outcome

if TYPE_CHECKING:
    from txfs.workspace import Workspace

TOOLSETS = ("files", "history", "teamwork", "code-search", "projects", "reference")
"""Each toolset is declared by the module of the same name."""
_TOOLSET_GROUPS = {"default": ("files", "history", "teamwork"), "all": TOOLSETS}
_PATH_ARGUMENTS = ("path", "source", "destination", "target_dir", "targetDir")

_log = logging.getLogger(__name__)


def load_tools(toolsets: Sequence[str] = ("all",)) -> dict[str, Tool]:
    """Import the toolsets, and return their tools by name, in the order of `TOOLSETS`."""
    selected = {member for name in toolsets for member in _TOOLSET_GROUPS.get(name, (name,))}
    if unknown := selected - set(TOOLSETS):
        hint = f"Choose from {', '.join((*TOOLSETS, *_TOOLSET_GROUPS))}."
        raise TxfsError("invalid", "Unknown toolset", ", ".join(sorted(unknown)), hint)
    tools: dict[str, Tool] = {}
    for toolset in TOOLSETS:
        if toolset in selected:
            importlib.import_module(f"txfs.tools.{toolset.replace('-', '_')}")
            tools |= {name: tool for name, tool in declared_tools.items() if tool.toolset == toolset}
    return tools


def describe_tool(tool: Tool) -> dict[str, Any]:
    """Return the tool's entry for MCP's `tools/list`."""
    hints = {"readOnlyHint": not tool.is_write, "openWorldHint": False}
    if tool.is_write:
        hints["destructiveHint"] = tool.effect == "changes"
    return {
        "name": tool.name,
        "title": tool.title,
        "description": tool.description,
        "inputSchema": get_input_schema(tool),
        "annotations": hints,
    }


async def call_tool(
    workspace: "Workspace", tools: Mapping[str, Tool], name: str, raw_arguments: Mapping[str, Any]
) -> Reply:
    """Run and audit one tool call. It raises only on cancellation; text blocks are encodable and bounded."""
    limit, may_have_notice = MAX_REPLY_CHARS, True
    if isinstance(session := raw_arguments.get("session"), str | int) and session != "":
        workspace = workspace.as_session(str(session))
    try:
        async with workspace.audit_call(name, _get_audit_paths(name, raw_arguments)) as audited:
            tool = _find_tool(tools, name)
            if tool.is_write:
                audited.sandbox.check_writes_enabled()
            values = parse_arguments(tool, raw_arguments)
            limit = max(limit, values.get("max_chars") or 0)
            values.pop("session", None)
            result = await tool.function(audited, **values)
            if isinstance(result, Outcome):
                result = format_outcome(audited.show, result)
            reply = Reply([result]) if isinstance(result, str) else result
            assert audited.call
            audited.call.outcome = reply.code or audited.call.outcome
            may_have_notice = audited.call.may_have_notice
    except TxfsError as error:
        reply = make_error_reply(error)
    except Exception as error:
        _log.exception("%s failed", name)
        hint = "This is a bug in txfs; the server's log has more. Check `history` before you try again."
        reply = make_error_reply(TxfsError("io", f"Unexpected {type(error).__name__}", hint=hint))
    for index, block in enumerate(reply.blocks):
        if isinstance(block, str):
            reply.blocks[index] = truncate_text(escape_surrogates(block), "Request less at a time.", limit)
    if may_have_notice and name in tools and tools[name].toolset in TOOLSETS:
        await _add_notice(workspace, reply, raw_arguments.get("response_format") == "json")
    return reply


async def _add_notice(workspace: "Workspace", reply: Reply, is_json: bool) -> None:
    """Add the session's notice as a last block, or as the key `notice` of a JSON object."""
    text = reply.blocks[0].rstrip() if reply.blocks and isinstance(reply.blocks[0], str) else ""
    has_json_shape = text[:1] + text[-1:] in ("{}", "[]")
    if has_json_shape and not (is_json and text.startswith('{"')):
        return  # A program may parse the joined blocks. The next call has the notice.
    try:
        notice = await workspace.take_notice()
    except Exception as error:
        _log.debug("No notice: %r", error)
        return
    if notice and has_json_shape:
        reply.blocks[0] = f'{text[:-1]}, "notice": {dump_json(notice)}}}'
    elif notice:
        reply.blocks.append(Notice(notice))


def _get_audit_paths(name: str, raw_arguments: Mapping[str, Any]) -> list[str]:
    """Collect paths from the unvalidated arguments, since invalid calls are audited too."""
    keys = (*_PATH_ARGUMENTS, "name") if name.endswith("_project") else _PATH_ARGUMENTS
    operations, paths = raw_arguments.get("operations"), raw_arguments.get("paths")
    groups = [raw_arguments, *(operations if isinstance(operations, list) else ())]
    values = [group.get(key) for group in groups if isinstance(group, Mapping) for key in keys]
    if isinstance(paths, list):
        values += paths
    return [value for value in values if isinstance(value, str)]


def make_error_reply(error: TxfsError) -> Reply:
    """Convert `error` to a reply of bounded size."""
    error.path, error.detail = error.path[:4096], truncate_text(error.detail, "", MAX_REPLY_CHARS // 2)
    return Reply([escape_surrogates(f"Error: {error}")], is_error=True, code=error.code)


def _find_tool(tools: Mapping[str, Tool], name: str) -> Tool:
    if name in tools:
        return tools[name]
    if tool := load_tools().get(name):
        hint = f"Start the server with `--tools default,{tool.toolset}`."
        raise TxfsError("invalid", f"The `{tool.toolset}` toolset is disabled", name, hint)
    similar = difflib.get_close_matches(name[:100], tools, 3)
    raise TxfsError("invalid", "Unknown tool", name[:100], f"Try {', '.join(similar or tools)}.")
