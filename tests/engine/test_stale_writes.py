"""A session cannot overwrite content that it has not read, and retries are idempotent."""

import asyncio
import os
import re

import pytest

from tests.support import invoke_tool, make_numbered_lines, raises_code, write_files
from txfs import Options, Replace, Write


@pytest.fixture
def file(root):
    write_files(root, {"a.txt": make_numbered_lines(50)})
    return root / "a.txt"


@pytest.mark.parametrize("overwrite", [False, True])
async def test_write_after_other_sessions_edit_is_stale_until_changed_lines_are_read(
    ws, other, file, overwrite
):
    await ws.read_file("a.txt")
    other_edit = await other.edit_file("a.txt", [Replace("line 20.", "from b")], reason="fix it")
    with raises_code("stale") as caught:
        await ws.write_file("a.txt", "mine", overwrite=overwrite)
    message = str(caught.value)
    assert f"b in change {other_edit.change} (fix it)" in message
    assert "-line 20.\n+from b\n" in message
    assert "from b" in file.read_text()
    start, end = map(int, re.search(r"line_start (\d+), line_end (\d+)", message).groups())
    await ws.read_file("a.txt", line_start=start, line_end=end)
    await ws.write_file("a.txt", "mine")
    assert file.read_text() == "mine"


async def test_write_stays_stale_after_unrelated_reads_and_edits(ws, other, file):
    await ws.read_file("a.txt")
    await other.edit_file("a.txt", [Replace("line 20.", "from b")])
    await ws.read_file("a.txt", head=5)
    await ws.edit_file("a.txt", [Replace("line 1.", "from a")])
    await ws.append_file("a.txt", "more\n")
    with raises_code("stale"):
        await ws.write_file("a.txt", "mine", overwrite=True)


async def test_write_is_stale_after_external_edit_with_same_size_and_mtime(ws, file):
    await ws.read_file("a.txt")
    original_stat = file.stat()
    file.write_text(make_numbered_lines(50).replace("line 20", "LINE 20"))
    os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    with raises_code("stale") as caught:
        await ws.write_file("a.txt", "mine")
    assert "outside txfs" in str(caught.value)


async def test_write_is_not_stale_after_touch_or_own_edit(ws, file):
    await ws.read_file("a.txt")
    os.utime(file, (1, 1))
    await ws.edit_file("a.txt", [Replace("line 1.", "from a")])
    await ws.write_file("a.txt", "mine")
    assert file.read_text() == "mine"


async def test_overwrite_needs_no_confirmation_after_all_pages_are_read(ws, file):
    await ws.read_file("a.txt", line_end=30)
    with raises_code("needs_confirm"):
        await ws.write_file("a.txt", "mine")
    await ws.read_file("a.txt", line_start=31)
    await ws.write_file("a.txt", "mine")
    assert file.read_text() == "mine"


async def test_truncated_read_requires_overwrite_even_with_confirmation_disabled(ws, root, file):
    unconfirmed_ws = ws.with_roots(root, Options(require_overwrite_confirmation=False))
    await unconfirmed_ws.read_file("a.txt", max_chars=40)
    with raises_code("needs_confirm"):
        await unconfirmed_ws.write_file("a.txt", "mine")
    await unconfirmed_ws.write_file("a.txt", "mine", overwrite=True)
    assert file.read_text() == "mine"


async def test_edit_is_stale_when_expected_version_differs(ws, other, file):
    version = (await ws.read_file("a.txt")).version
    await other.edit_file("a.txt", [Replace("line 1.", "from b")], expected_version=version)
    with raises_code("stale") as caught:
        await ws.edit_file("a.txt", [Replace("line 2.", "from a")], expected_version=version)
    assert "+from b" in str(caught.value)
    assert "from a" not in file.read_text()


async def test_retry_replays_first_reply(ws, root):
    for name, arguments in [
        ("append_file", {"path": "log", "content": "one\n"}),
        ("apply_changes", {"operations": [{"op": "append", "path": "log", "content": "two\n"}]}),
        ("undo", {}),
    ]:
        replies = await asyncio.gather(
            *(invoke_tool(ws, name, request_id=name, **arguments) for _ in range(4))
        )
        assert not replies[0].is_error
        assert [reply.blocks for reply in replies] == [replies[0].blocks] * 4
    assert (root / "log").read_text() == "one\n"
    assert len((await ws.history()).changes) == 3


async def test_request_id_is_scoped_to_one_session_and_one_request(ws, other, root):
    await ws.append_file("log", "x", request_id="1")
    await other.append_file("log", "x", request_id="1")
    with raises_code("invalid"):
        await ws.apply([Write("b.txt", "")], request_id="1")
    assert (root / "log").read_text() == "xx"
