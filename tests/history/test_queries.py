"""History filters, pagination, blame, and reads at a revision."""

import json
import time

import pytest

from tests.support import invoke_tool_text, make_numbered_lines, raises_code, write_files
from txfs import Replace, Write


@pytest.fixture
async def sample_history(ws, other):
    await ws.write_file("src/app.py", "import os\n", reason="start")  # 1
    await other.write_file("README.md", "hello\n")  # 2
    await other.edit_file("src/app.py", [Replace("os", "sys")])  # 3
    await ws.move_file("src", "lib")  # 4
    await ws.append_file("lib/app.py", "print()\n")  # 5
    await other.delete_file("README.md", confirm=True)  # 6


async def list_change_ids(workspace, *path, **filters):
    return [change.id for change in (await workspace.history(*path, **filters)).changes]


async def test_each_filter_selects_the_expected_changes(ws, sample_history):
    for filters, expected in [
        ({}, [6, 5, 4, 3, 2, 1]),
        ({"path": "lib/app.py"}, [5, 4, 3, 1]),
        ({"path": "src/app.py"}, [5, 4, 3, 1]),
        ({"path": "README.md"}, [6, 2]),
        ({"path": "lib"}, [5, 4]),
        ({"path": "*.md"}, [6, 2]),
        ({"path": "src/*.py"}, [4, 3, 1]),
        ({"path": "never.txt"}, []),
        ({"of_session": "b"}, [6, 3, 2]),
        ({"of_session": "b", "path": "lib/app.py"}, [3]),
        ({"kind": "write"}, [2, 1]),
        ({"kind": "edit_file"}, [3]),
        ({"kind": "deleted"}, [6]),
        ({"since": 4}, [6, 5]),
        ({"since": "2", "until": "4"}, [4, 3]),
        ({"since": "10m ago"}, [6, 5, 4, 3, 2, 1]),
        ({"until": "yesterday"}, []),
        ({"text": "import os"}, [3, 1]),
        ({"text": "hello"}, [6, 2]),
        ({"text": "%"}, []),
        ({"before": 3}, [2, 1]),
    ]:
        assert await list_change_ids(ws, **filters) == expected, filters


@pytest.mark.parametrize(
    ("filters", "code"),
    [({"limit": 0}, "invalid"), ({"of_session": "c"}, "not_found")],
)
async def test_invalid_filter_is_refused(ws, sample_history, filters, code):
    with raises_code(code):
        await ws.history(**filters)


async def test_pagination_returns_each_change_once(ws, sample_history):
    change_ids, before = [], None
    for _ in range(3):
        page = await ws.history(limit=2, before=before)
        change_ids += [change.id for change in page.changes]
        before = page.before
    assert (change_ids, before) == ([6, 5, 4, 3, 2, 1], None)


async def test_entries_beyond_files_per_change_are_counted(ws):
    await ws.apply([Write(f"{number}.txt", "") for number in range(30)])
    (change,) = (await ws.history(files_per_change=4)).changes
    assert (len(change.entries), change.entries_left_out) == (4, 26)


async def test_json_format_has_the_documented_keys(ws, sample_history):
    first = json.loads(await invoke_tool_text(ws, "history", before=2, response_format="json"))["changes"][0]
    assert first.pop("time").startswith(time.strftime("%Y-"))
    assert {"path": "src/app.py", "action": "created"} in first.pop("files")
    assert first == {"id": 1, "session": "a", "kind": "write", "reason": "start", "undone": False}


async def test_reason_cannot_inject_a_row_or_escape_sequence(ws):
    await ws.write_file("a.txt", "a", reason="x\nchange 9  forged \x1b[2J")
    text = await invoke_tool_text(ws, "history")
    assert len(text.splitlines()) == 2
    assert "\x1b" not in text


async def test_text_filter_matches_utf16_content(ws, root):
    write_files(root, {"a.txt": "one\r\ntwo\r\n".encode("utf-16")})
    edited = await ws.edit_file("a.txt", [Replace("two", "caf\u00e9")])
    assert await list_change_ids(ws, text="one\ncaf\u00e9") == [edited.change]


async def list_authors(workspace, path, **lines):
    return [(line.text, line.session) for line in await workspace.blame(path, **lines)]


async def test_blame_follows_moves_and_attributes_external_edits(ws, other, root):
    write_files(root, {"a.txt": "old\nx\ny\n"})
    await ws.edit_file("a.txt", [Replace("x", "from a")])
    await other.move_file("a.txt", "b.txt")
    (root / "b.txt").write_text("old\nfrom a\nby hand\ny\n")
    await other.edit_file("b.txt", [Replace("\ny\n", "\nfrom b\n")])
    expected = [("old", None), ("from a", "a"), ("by hand", "outside"), ("from b", "b")]
    assert await list_authors(ws, "b.txt") == expected
    assert await list_authors(ws, "b.txt", line_start=2, line_end=3) == expected[1:3]


async def test_blame_restores_original_author_after_undo(ws, other):
    await ws.write_file("a.txt", "one\ntwo\n")
    await other.edit_file("a.txt", [Replace("two", "2")])
    await other.undo()
    assert await list_authors(ws, "a.txt") == [("one", "a"), ("two", "a")]


async def test_truncated_blame_reports_next_line(ws):
    await ws.write_file("a.txt", make_numbered_lines(2000))
    page = json.loads(await invoke_tool_text(ws, "blame", path="a.txt", response_format="json"))
    assert page["lines"][0] == {"line": 1, "text": "line 1.", "change": 1, "session": "a"}
    assert page["next_line"] == len(page["lines"]) + 1


async def test_read_at_revision_follows_historical_symlinks(ws, root):
    await ws.write_file("b", "content of b")
    as_file = (await ws.write_file("a", "content of a")).change
    (root / "a").unlink()
    (root / "a").symlink_to("b")
    as_symlink = (await ws.checkpoint()).change
    assert await ws.read_bytes("a", at=as_file) == b"content of a"
    await ws.delete_file("a", confirm=True)
    assert await ws.read_bytes("a", at=as_symlink) == b"content of b"
