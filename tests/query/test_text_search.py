"""Text search finds what `read_file` can read, and shows nothing else."""

import asyncio
import json
import os
import sys

import psutil
import pytest

from tests.support import invoke_tool, invoke_tool_text, make_numbered_lines, write_files
from txfs import Options

PROSE = {
    "gbk": "这是一个用来测试搜索功能的中文文件，里面有好几行文字。",
    "shift_jis": "これは検索機能を試すための日本語のファイルです。",
    "cp1252": "Voilà un café très agréable, où l'on déjeune à côté de l'hôtel.",
    "utf-16": "Grüße aus der Küche, 世界.",
    "utf-8-sig": "Grüße aus der Küche, 世界.",
}


async def find_lines(ws, query, **arguments):
    return [(ws.show(h.path), h.line, h.text) for h in (await ws.find_text(query, **arguments)).items]


async def test_query_is_literal_unless_regex_is_set(ws, root):
    write_files(root, {"a.txt": "a.c\nabc\nA.C\n"})
    assert await find_lines(ws, "a.c") == [("a.txt", 1, "a.c")]
    assert [line for _, line, _ in await find_lines(ws, "a.c", regex=True)] == [1, 2]
    assert [line for _, line, _ in await find_lines(ws, "a.c", ignore_case=True)] == [1, 3]


@pytest.mark.parametrize("query", ["--version", "-e", "--pre=sh", "$(x) `y`", "[a-z]+\\d{2} #&~ <b>", "-"])
async def test_query_is_never_parsed_as_flag(ws, root, query):
    write_files(root, {"-f": f"x {query} y\n"})
    assert await find_lines(ws, query, globs=["-f", "--files"]) == [("-f", 1, f"x {query} y")]


@pytest.mark.parametrize("encoding", PROSE)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_text_is_found_in_any_encoding(ws, root, encoding, ending):
    line = f"needle {PROSE[encoding]} end"
    write_files(root, {"a.txt": ending.join([line, PROSE[encoding] * 3, "plain", ""]).encode(encoding)})
    expected = [("a.txt", 1, line)]
    assert await find_lines(ws, "needle") == expected
    assert await find_lines(ws, line[:16]) == expected
    assert await find_lines(ws, "^needle.*end$", regex=True) == expected
    assert await find_lines(ws, r"needles? \w+", regex=True) == expected
    assert await find_lines(ws, r"\S+ end", regex=True) == expected
    assert await find_lines(ws, "needle", path="a.txt") == expected
    assert await find_lines(ws, "nowhère") == []


async def test_multiline_query_matches_lf_and_crlf(ws, root):
    write_files(root, {"unix": "one\ntwo\n", "dos": "one\r\ntwo\r\n"})
    assert [(path, line) for path, line, _ in await find_lines(ws, "one\ntwo")] == [
        (name, line) for name in ("dos", "unix") for line in (1, 2)
    ]


async def test_context_is_formatted_like_grep(ws, root):
    write_files(root, {"a.txt": make_numbered_lines(12)})
    text = await invoke_tool_text(ws, "find_text", query=r"line [23]\.", regex=True, context=1)
    assert text.splitlines()[:-1] == [
        "a.txt-1-line 1.",
        "a.txt:2:line 2.",
        "a.txt:3:line 3.",
        "a.txt-4-line 4.",
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, [".dot", "a.py", "src/b.py", "src/c.js", "src/gen/d.py"]),
        ({"globs": ["*.py"]}, ["a.py", "src/b.py", "src/gen/d.py"]),
        ({"globs": ["src"]}, ["src/b.py", "src/c.js", "src/gen/d.py"]),
        ({"globs": ["src/*.{py,js}"]}, ["src/b.py", "src/c.js"]),
        ({"globs": ["*.py", "!gen/"]}, ["a.py", "src/b.py"]),
        ({"globs": ["*.log"]}, []),
        ({"path": "src"}, ["src/b.py", "src/c.js", "src/gen/d.py"]),
        ({"path": "src", "globs": ["/*.py"]}, ["src/b.py"]),
        ({"path": "build"}, ["build/x.py"]),
        ({"globs": ["x.*"], "include_ignored": True}, ["build/x.py", "src/x.log"]),
    ],
)
async def test_globs_path_and_ignore_rules_select_files(ws, root, arguments, expected):
    names = [
        ".dot",
        "a.py",
        "src/b.py",
        "src/c.js",
        "src/gen/d.py",
        "build/x.py",
        "src/x.log",
        ".git/x.c",
        ".env",
    ]
    write_files(
        root, dict.fromkeys(names, "needle\n") | {".gitignore": "build/\n*.log\n", "../.gitignore": "*\n"}
    )
    assert [path for path, _, _ in await find_lines(ws, "needle", **arguments)] == expected


async def test_denied_file_does_not_affect_reply(ws, root):
    write_files(root, {"a.txt": "needle\n"})
    baseline = await invoke_tool_text(ws, "find_text", query="needle", max_results=1)
    write_files(root, {".env": "needle\n" * 50})
    assert await invoke_tool_text(ws, "find_text", query="needle", max_results=1) == baseline


@pytest.mark.skipif(sys.platform != "linux", reason="names that only Linux allows")
@pytest.mark.parametrize("include_ignored", [False, True])
async def test_denied_file_is_not_opened(ws, root, include_ignored):
    inotify = pytest.importorskip("inotify_simple")
    write_files(root, dict.fromkeys([".env", "a.pem", ".env.EXAMPLE", "a.txt"], "needle\n"))
    with inotify.INotify() as events:
        events.add_watch(root, inotify.flags.OPEN)
        results = await find_lines(ws, "needle", include_ignored=include_ignored)
        assert {event.name for event in events.read(timeout=0)} - {""} == {".env.EXAMPLE", "a.txt"}
    assert [name for name, *_ in results] == [".env.EXAMPLE", "a.txt"]


async def test_special_characters_in_names_are_escaped(ws, root):
    write_files(root, dict.fromkeys(["line\nbreak: 1", os.fsdecode(b"caf\xe9"), "a:1:b"], "needle\n"))
    text = await invoke_tool_text(ws, "find_text", query="needle")
    assert text.splitlines()[:-1] == ["a:1:b:1:needle", "caf\\xe9:1:needle", "line\\nbreak: 1:1:needle"]


async def test_long_line_is_truncated_around_match(ws, root):
    write_files(root, {"min.js": "é" * 1_000_000 + "needle" + "y" * 1000})
    ((_, _, text),) = await find_lines(ws, "needle")
    assert "éneedley" in text and len(text) < 600 and "\ufffd" not in text


async def test_oversized_file_and_file_with_late_nul_are_searched_fully(ws, root):
    write_files(root, {"log": "needle\n" + "filler\n" * 50_000 + "\0\nneedle\n", "blob": b"\0\1\2needle"})
    for workspace in (ws, ws.with_roots(root, Options(max_file_size_bytes=1000))):
        assert await find_lines(workspace, "needle") == [("log", 1, "needle"), ("log", 50_003, "needle")]
    assert "Could not search 1: blob (binary: NUL" in await invoke_tool_text(
        ws, "find_text", query="needle", path="blob"
    )


async def test_matches_are_truncated_to_limit_and_reply_size(ws, root):
    write_files(root, {f"{n}.txt": ("needle " + "x" * 200 + "\n") * 300 for n in range(20)})
    results = await ws.find_text("needle", max_results=7)
    assert (len(results.items), results.truncated) == (7, True)
    record = json.loads(
        await invoke_tool_text(ws, "find_text", query="needle", max_results=10**6, response_format="json")
    )
    assert record["truncated"] and 50 < len(record["matches"]) < 120


async def test_invalid_regex_is_quoted_verbatim(ws, root):
    write_files(root, {"a.txt": "a"})
    result = await invoke_tool(ws, "rg_search", query="a.(")
    error = json.loads(result.blocks[0])
    assert result.is_error and error["ok"] is False
    assert "unclosed group" in error["error"] and "x80" not in error["error"]
    assert json.loads(await invoke_tool_text(ws, "rg_search", query="^a")) == {
        "ok": True,
        "matches": ["a.txt:1:a"],
    }


async def test_empty_directory_has_no_matches(ws):
    assert (await invoke_tool_text(ws, "find_text", query="x")).startswith("No matches found")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no FIFOs")
async def test_child_process_is_killed_on_timeout_and_cancellation(ws, root):
    def list_ripgrep_processes():
        return [child for child in psutil.Process().children() if child.name() == "rg"]

    (root / "sub").mkdir()
    os.mkfifo(root / "sub/.gitignore")  # ripgrep blocks on reading this.
    assert (await ws.with_roots(root, Options(search_timeout_seconds=0.2)).find_text("x")).timed_out
    assert not list_ripgrep_processes()
    search = asyncio.create_task(ws.find_text("x"))
    while not (children := list_ripgrep_processes()):
        await asyncio.sleep(0.01)
    search.cancel()
    await asyncio.to_thread(children[0].wait, 10)
