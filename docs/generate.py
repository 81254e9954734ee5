"""Generate the tool reference and the skill from the source: `python docs/generate.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from txfs.server.mcp import instructions, prompts, resources
from txfs.server.mcp.instructions import INSTRUCTIONS
from txfs.tools import registry
from txfs.tools.arguments import get_input_schema
from txfs.tools.definition import Tool

PROJECT_ROOT = Path(__file__).resolve().parent.parent
TOOLS_PATH = PROJECT_ROOT / "docs" / "reference" / "tools.md"
SKILL_PATH = PROJECT_ROOT / "skills" / "txfs" / "SKILL.md"

_GENERATED_MARKER = (
    "<!-- The rest of this file is written by `python docs/generate.py`. Change the code instead. -->"
)
_SHARED_ARGUMENTS = ("dry_run", "reason", "transaction", "request_id", "session", "response_format")
_EFFECT_LABELS = {"reads": "Read-only", "adds": "Never overwrites", "changes": "Can overwrite or delete"}

_SKILL_FRONT_MATTER = """\
---
name: txfs
description: Read, edit and undo files through txfs, a filesystem whose every write is atomic and undoable. \
Use when txfs tools or the txfs command are available and you are about to change files, revert a change, \
review a session's work, resume earlier work or fix a bug.
license: MIT
---"""

_CLI_INSTRUCTIONS = """\
Without the MCP tools, run any of them in the project directory as `txfs call --session NAME TOOL 'JSON'`, \
with one name for all of your calls. `txfs call` alone lists the tools and their arguments. Put \
`txfs run --session NAME --` before a shell command to make its effects undoable."""


def _format_code_spans(names: Any) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _format_table(*rows: tuple[str, ...]) -> str:
    lines = [rows[0], ("---",) * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |".replace("|  ", "| ") for cells in lines)


def _escape_markdown(text: str) -> str:
    """Escape `*`, `$` and `|`, which are literal characters in a tool description."""
    return text.replace("*", r"\*").replace("$", r"\$").replace("|", r"\|")


def _format_type(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return _format_code_spans(schema["enum"])
    return f"list of {schema['items']['type']}s" if schema["type"] == "array" else schema["type"]


def _iter_argument_rows(schema: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, ...]]:
    for name, member in schema["properties"].items():
        if name in _SHARED_ARGUMENTS:
            continue
        default = f"`{json.dumps(member['default'])}`" if "default" in member else ""
        default_cell = "required" if name in schema.get("required", ()) else default
        yield (
            f"`{prefix}{name}`",
            _format_type(member),
            default_cell,
            _escape_markdown(member.get("description", "")),
        )
        if "properties" in member.get("items", {}):
            yield from _iter_argument_rows(member["items"], f"{prefix}{name}[].")


def _render_tool(tool: Tool) -> Iterator[str]:
    schema = get_input_schema(tool)
    yield f"### {tool.name}"
    yield _escape_markdown(tool.description)
    if rows := list(_iter_argument_rows(schema)):
        column_count = 4 if any(row[3] for row in rows) else 3
        yield _format_table(
            *(row[:column_count] for row in [("Argument", "Type", "Default", "Notes"), *rows])
        )
    shared = [name for name in _SHARED_ARGUMENTS if name in schema["properties"]]
    yield f"{_EFFECT_LABELS[tool.effect]}." + f" Shared arguments: {_format_code_spans(shared)}." * bool(
        shared
    )


def _render_reference() -> Iterator[str]:
    default = registry.load_tools(["default"])
    toolsets = {name: registry.load_tools([name]) for name in registry.TOOLSETS}
    yield "## Toolsets"
    yield (
        "The `tools` setting selects a server's toolsets. `txfs call` always has every tool. "
        "An argument with an empty Default cell is optional, and defaults to false, zero or unset."
    )
    yield _format_table(
        ("Toolset", "In `default`", "Tools"),
        *(
            (
                f"`{toolset}`",
                "Yes" if tools.keys() <= default.keys() else "No",
                ", ".join(f"[{name}](#{name})" for name in tools),
            )
            for toolset, tools in toolsets.items()
        ),
    )
    for toolset, tools in toolsets.items():
        yield f"## The {toolset} toolset"
        for tool in tools.values():
            yield from _render_tool(tool)
    yield "## Resources"
    yield (
        "A server lists each root under its `file:` URI, and the latest changes as `txfs://history`. "
        "Reading a resource does not count as a read for the "
        "[stale check](../guides/multiple-agents.md#stale-writes)."
    )
    yield _format_table(
        ("Template", "Content"), *((f"`{t.uri_template}`", t.description or "") for t in resources.TEMPLATES)
    )
    yield "## Prompts"
    yield "Each returns a procedure from the [skill](../../skills/txfs/SKILL.md), with workspace context."
    for prompt in map(prompts.describe_prompt, prompts.PROMPTS.values()):
        yield f"### {prompt.name}"
        yield prompt.description or ""
        yield _format_table(
            ("Argument", "Required", "Notes"),
            *((f"`{a.name}`", "Yes" if a.required else "No", a.description) for a in prompt.arguments or ()),
        )


def _render_skill() -> list[str]:
    return [
        _SKILL_FRONT_MATTER,
        _GENERATED_MARKER,
        "# Working with txfs",
        INSTRUCTIONS.strip(),
        _CLI_INSTRUCTIONS,
        "## Fix a bug",
        "Start from the symptom, the log and the steps to reproduce it.",
        instructions.FIX_BUG_STEPS,
        "## Review a session's changes",
        instructions.REVIEW_STEPS,
        "## Resume work",
        instructions.RESUME_STEPS,
    ]


def render_pages() -> dict[Path, str]:
    """Return the expected content of each generated file, by path."""
    preamble = TOOLS_PATH.read_text(encoding="utf-8").partition(_GENERATED_MARKER)[0].strip()
    blocks_by_path = {
        TOOLS_PATH: [preamble, _GENERATED_MARKER, *_render_reference()],
        SKILL_PATH: _render_skill(),
    }
    return {path: "\n\n".join(blocks) + "\n" for path, blocks in blocks_by_path.items()}


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
