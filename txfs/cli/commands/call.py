"""The `call` command, which invokes an MCP tool without a server."""

import json
import os
import sys
from typing import Any

import click

from txfs.cli import output
from txfs.cli.context import TxfsCommand, open_workspace, run_coroutine
from txfs.tools.formatters import format_size


def _complete_tool_name(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    from txfs.tools import registry

    return [name for name in registry.load_tools() if name.startswith(prefix)]


def _parse_arguments(text: str) -> dict[str, Any]:
    try:
        if any("\udc80" <= character <= "\udcff" for character in text):
            # Python escapes bytes that the locale cannot decode as surrogates. In JSON, they are UTF-8.
            text = os.fsencode(text).decode()
        arguments = json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not valid JSON ({error}).", param_hint="JSON") from None
    if not isinstance(arguments, dict):
        raise click.BadParameter('it must be an object, such as {"path": "a.txt"}.', param_hint="JSON")
    return arguments


@click.command(cls=TxfsCommand)
@click.argument("tool", required=False, shell_complete=_complete_tool_name)
@click.argument("arguments", metavar="[JSON]", default="{}")
def call(tool: str | None, arguments: str) -> None:
    """Call a tool as an MCP client would, or list the tools if TOOL is omitted.

    JSON is the arguments object; `-` reads it from standard input. Its paths are relative to the root.

    \b
    Examples:
      txfs call write_file '{"path": "notes.txt", "content": "hello\\n"}'
      txfs call apply_changes - < operations.json
    """
    from txfs.tools import registry
    from txfs.tools.arguments import get_input_schema
    from txfs.tools.definition import Notice, Reply

    tools = registry.load_tools()
    if tool is None:
        for spec in tools.values():
            names = ", ".join(get_input_schema(spec)["properties"])
            output.print_lines([[(spec.name, "bold"), (f"({names})", "dim")], f"  {spec.description}"])
        return
    # Before the event loop starts, so that Ctrl-C interrupts a read of stdin.
    parsed_arguments = _parse_arguments(arguments)

    async def invoke_tool() -> Reply:
        async with open_workspace() as workspace:
            return await registry.call_tool(workspace.as_owner(False), tools, tool, parsed_arguments)

    reply = run_coroutine(invoke_tool())
    if reply.blocks and isinstance(notice := reply.blocks[-1], Notice):
        output.print_message(notice + "\n")  # Standard output may be piped into a file.
        reply.blocks.pop()
    text = "".join(
        block.removesuffix("\n") + "\n"
        if isinstance(block, str)
        else f"[{block.mime_type}, {format_size(len(block.data))}]\n"
        for block in reply.blocks
    )
    if reply.is_error:
        output.print_message(text)
        sys.exit(1)
    output.print_text(text)
