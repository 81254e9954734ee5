"""Properties that every registered tool must have."""

import json

import pytest

from tests.support import invoke_tool, invoke_tool_text, snapshot_tree, write_files
from txfs.tools import registry

TOOLS = registry.load_tools()


def test_default_tool_list_is_within_size_budget():
    listed = [registry.describe_tool(tool) for tool in registry.load_tools(["default"]).values()]
    assert len(listed) == 24 and len(json.dumps({"tools": listed})) < 20_000


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_schema_is_flat_and_has_common_arguments(tool):
    definition = registry.describe_tool(tool)
    schema, names = json.dumps(definition["inputSchema"]), definition["inputSchema"]["properties"].keys()
    assert not any(keyword in schema for keyword in ("$ref", "$defs", "$schema", "anyOf", "oneOf", '"null"'))
    assert definition["title"] and definition["description"] and len(tool.name) < 30
    if tool.is_write:
        assert {"dry_run", "session"} <= names
    elif tool.toolset != "reference":
        assert "response_format" in names


async def test_unknown_argument_is_rejected_with_suggestion(ws, root):
    result = await invoke_tool(ws, "write_file", path="a", content="x", dryrun_=True, dry_rum=True)
    assert result.code == "invalid" and "Did you mean `dry_run`?" in result.blocks[0]
    assert "Dry run" in await invoke_tool_text(ws, "write_file", path="a", content="x", dryRun=True)
    assert snapshot_tree(root) == {}


async def test_tool_of_disabled_toolset_names_flag_to_enable_it(ws):
    result = await registry.call_tool(ws, registry.load_tools(["default"]), "rg_search", {})
    assert "--tools default,code-search" in result.blocks[0]


EDGE_VALUES = {
    "string": [
        "",
        " ",
        "\0",
        "\ud800",
        "a\nb",
        "../" * 50,
        "x" * 100_000,
        "[",
        "**",
        "-1",
        "9" * 30,
        "~nobody",
    ],
    "integer": [-1, 0, 2**52, 2**70],
    "number": [-1, 0, float("inf"), float("nan")],
    "boolean": ["maybe", True],
    "array": [[], [""], ["\ud800"], ["["], ["!"], ["\\"], [{}], "[", [None]],
}
VALID_ARGUMENTS = {
    "edits": [{"old_text": "a", "new_text": "b"}],
    "operations": [{"op": "mkdir", "path": "d"}],
}
VALID_ARGUMENTS |= {"paths": ["a.txt"], "action": "status", "to": "now", "pattern": "a", "name": "sub"}


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
@pytest.mark.slow
async def test_edge_values_neither_crash_tool_nor_overflow_reply(ws, root, tool):
    write_files(root, {"a.txt": "a\n", "sub/": ""})
    await ws.append_file("a.txt", "more\n")
    schema = registry.describe_tool(tool)["inputSchema"]
    required = {name: VALID_ARGUMENTS.get(name, "a.txt") for name in schema.get("required", ())}
    for name, member in schema["properties"].items():
        for value in EDGE_VALUES[member["type"]]:
            result = await invoke_tool(ws, tool.name, **required | {name: value})
            texts = [block for block in result.blocks if isinstance(block, str)]
            assert result.code != "io", (name, value, texts)
            assert all(len(text.encode()) < 100_000 and len(text) <= 24_000 for text in texts)
