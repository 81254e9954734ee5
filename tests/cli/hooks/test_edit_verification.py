"""Two authors write one file with no scan between their writes."""

import pytest

from tests.cli.hooks import test_attribution
from tests.cli.hooks.test_attribution import summarize
from tests.support import write_files
from txfs.text.edit_checksum import compute_arguments_checksum, compute_checksum, compute_patch_checksum

start_agent = test_attribution.start_agent

PATCH = "*** Begin Patch\n*** Update File: a\n@@\n-0\n+edited\n*** End Patch\n"
CALLS = {
    "Edit": ("claude", {"file_path": "a", "old_string": "0", "new_string": "edited"}),
    "MultiEdit": ("claude", {"file_path": "a", "edits": [{"old_string": "0", "new_string": "edited"}]}),
    "write_file": ("gemini", {"file_path": "a", "content": "edited\n"}),
    "apply_patch": ("codex", {"command": PATCH}),
}


@pytest.mark.parametrize("tool", CALLS)
@pytest.mark.parametrize(("content", "expected"), [("edited\ngenerated\n", "a?"), ("  'edited',\r\n", "a")])
async def test_edit_is_uncertain_only_with_words_that_it_did_not_write(
    ws, root, start_agent, tool, content, expected
):
    client, arguments = CALLS[tool]
    editor, other = await start_agent("A", client), await start_agent("B")
    async with other.running("make generate"):
        call = await editor.begin_tool_call(tool, arguments)
        write_files(root, {"a": content})
        await editor.end_tool_call(call)
    assert await summarize(ws) == [("A", tool, expected)]


async def test_edit_is_uncertain_after_taking_over_a_merged_entry(ws, root, start_agent):
    editor, other = await start_agent("A"), await start_agent("B")
    async with other.running("python codemod.py"):
        call = await editor.begin_tool_call("Edit", CALLS["Edit"][1])
        write_files(root, {"a": "edited\ngenerated\n"})
    await editor.end_tool_call(call)
    assert await summarize(ws) == [("A", "Edit", "a?")]


async def test_save_during_permission_prompt_makes_the_edit_uncertain(ws, root, start_agent):
    editor = await start_agent("A")
    call = await editor.begin_tool_call("Edit", CALLS["Edit"][1])
    write_files(root, {"a": "edited\nsaved\n"})
    editor.delay = 3
    await editor.end_tool_call(call)
    assert await summarize(ws) == [("A", "Edit", "a?")]


async def test_brief_edit_that_ran_alone_includes_its_formatter(ws, root, start_agent):
    editor = await start_agent("A")
    call = await editor.begin_tool_call("Edit", CALLS["Edit"][1])
    write_files(root, {"a": "import os\nedited\n"})
    await editor.end_tool_call(call)
    assert await summarize(ws) == [("A", "Edit", "a")]


async def test_end_of_command_does_not_confirm_an_entry_that_holds_an_edit(ws, root, start_agent):
    editor, other = await start_agent("A"), await start_agent("B")
    async with other.running("echo appended >> a; echo 1 > b"):
        call = await editor.begin_tool_call("Edit", CALLS["Edit"][1])
        write_files(root, {"a": "edited\nappended\n", "b": "1\n"})
        await ws.record()
        write_files(root, {"a": "edited\nappended\nsaved\n"})
        await editor.end_tool_call(call)
    assert {path for *_, paths in await summarize(ws) for path in paths.split()} == {"a?", "b"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"oldString": "a", "newString": "é\ud800 c"}, 2),
        ({"old_str": "a", "new_str": ""}, -97),
        ({"file_text": ""}, 0),
        ({"old_string": "a", "new_string": "c", "replace_all": True}, None),
        ({"edits": [{"old_string": "a", "new_string": "c"}, 1]}, None),
        ({"new_source": "a"}, None),
    ],
)
def test_arguments_checksum(arguments, expected):
    assert compute_arguments_checksum(arguments) == expected


def test_patch_checksum_is_unknown_for_a_deleted_file():
    assert compute_patch_checksum(PATCH) == compute_checksum(b"edited") - compute_checksum(b"0")
    assert compute_patch_checksum(PATCH + "*** Delete File: b\n") is None
