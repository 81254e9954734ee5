"""Calls written for `@modelcontextprotocol/server-filesystem` give the same files and equivalent replies."""

import json
import re

import pytest
from mcp import Client, StdioServerParameters

from tests.support import connect_stdio, require_program, snapshot_tree, write_files

PNG = bytes.fromhex("89504e470d0a1a0a0000000d49484452")
FILES = {"a.txt": "one\ntwo\nthree\nfour", "src/b.py": "def f():\n    return 1\n", "src/c.js": "x" * 3000}
FILES |= {"image.png": PNG, "sound.wav": b"RIFF\0\0\0\0WAVE", "data.bin": b"\0\1", "empty/": ""}


def get_text(result):
    return result.content[0].text


def ignore_reply(result):
    return None


def get_media(result):
    block = result.content[0]
    return (block.type, block.resource.blob) if block.type == "resource" else (block.mime_type, block.data)


def get_matches(result):
    return sorted(line.rstrip("/") for line in get_text(result).splitlines() if not line.startswith("["))


def get_listing(result):
    return sorted(re.findall(r"^\[\w+\] \S+", get_text(result), re.M))


def get_diff_lines(result):
    return re.findall(r"^[-+](?![-+]{2} ).*", get_text(result), re.M)


def get_info_fields(result):
    return re.findall(r"^(?:size|isDirectory|isFile|permissions): .*", get_text(result), re.M)


def make_edits(old, new):
    return [{"oldText": old, "newText": new}]


CALLS = [
    ("list_allowed_directories", {}, get_text),
    ("read_text_file", {"path": "a.txt"}, get_text),
    ("read_text_file", {"path": "a.txt", "head": 2}, get_text),
    ("read_text_file", {"path": "a.txt", "tail": 2}, get_text),
    ("read_text_file", {"path": "a.txt", "head": 1, "tail": 1}, ignore_reply),
    ("read_text_file", {"path": "missing"}, ignore_reply),
    ("read_text_file", {"path": "../outside"}, ignore_reply),
    ("read_file", {"path": "src/b.py"}, get_text),
    ("read_multiple_files", {"paths": ["a.txt", "src/b.py"]}, get_text),
    *(("read_media_file", {"path": name}, get_media) for name in ("image.png", "sound.wav", "data.bin")),
    ("list_directory", {"path": "."}, get_listing),
    ("list_directory_with_sizes", {"path": "."}, get_text),
    ("list_directory_with_sizes", {"path": "src", "sortBy": "size"}, get_text),
    ("directory_tree", {"path": "."}, lambda result: json.loads(get_text(result))),
    ("directory_tree", {"path": ".", "excludePatterns": ["src"]}, get_text),
    ("search_files", {"path": ".", "pattern": "*.txt"}, get_matches),
    ("search_files", {"path": ".", "pattern": "**/*.{py,js}", "excludePatterns": ["**/*.js"]}, get_matches),
    ("search_files", {"path": ".", "pattern": "**/zzz"}, get_matches),
    ("get_file_info", {"path": "a.txt"}, get_info_fields),
    ("write_file", {"path": "new.txt", "content": "héllo\n"}, ignore_reply),
    ("write_file", {"path": "src/c.js", "content": ""}, ignore_reply),
    (
        "edit_file",
        {"path": "src/b.py", "edits": make_edits("return 1", "return 2"), "dryRun": True},
        get_diff_lines,
    ),
    ("edit_file", {"path": "src/b.py", "edits": make_edits("return 1", "return 2")}, get_diff_lines),
    ("edit_file", {"path": "src/b.py", "edits": make_edits("absent", "x")}, ignore_reply),
    ("create_directory", {"path": "x/y/z"}, ignore_reply),
    ("create_directory", {"path": "x/y/z"}, ignore_reply),
    ("move_file", {"source": "src", "destination": "x/src"}, ignore_reply),
    ("move_file", {"source": "new.txt", "destination": "a.txt"}, ignore_reply),
    ("move_file", {"source": "missing", "destination": "b.txt"}, ignore_reply),
]


async def run_calls(client, root):
    observations = []
    for name, arguments, extract in CALLS:
        result = await client.call_tool(name, arguments)
        for block in result.content:
            if block.type == "text":
                block.text = block.text.replace(f"{root}/", "").replace(str(root), "ROOT")
        observations.append(
            (name, arguments, "refused" if result.is_error else extract(result), snapshot_tree(root))
        )
    return observations


@pytest.mark.slow
async def test_files_and_replies_match_reference_server(ws, root, tmp_path):
    reference_root = tmp_path.resolve() / "reference"
    write_files(root, FILES)
    write_files(reference_root, FILES)
    reference = StdioServerParameters(
        command=require_program("mcp-server-filesystem"), args=[str(reference_root)]
    )
    async with Client(reference, mode="legacy") as client:
        expected = await run_calls(client, reference_root)
        reference_tools = {tool.name for tool in (await client.list_tools()).tools}
    async with connect_stdio(root, "--tools", "default,reference", "--no-confirm") as client:
        assert reference_tools <= {tool.name for tool in (await client.list_tools()).tools}
        for actual_step, expected_step in zip(await run_calls(client, root), expected, strict=True):
            assert actual_step == expected_step
