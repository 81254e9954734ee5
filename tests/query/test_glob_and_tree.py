"""The directory tree and the search by glob."""

import json
import os
import subprocess
import threading
import unicodedata

import pytest

from tests.support import invoke_tool, invoke_tool_text, require_program, write_files
from txfs import Options
from txfs.fs import stat

FILES = ["a.ts", "b.js", ".hidden.ts", "src/c.ts", "src/deep/d.js", "node_modules/x/e.ts", ".git/f.ts"]


@pytest.fixture(autouse=True)
def create_files(root):
    write_files(root, dict.fromkeys(FILES, "text\n") | {".gitignore": "node_modules/\n"})


async def search_paths(ws, pattern, **arguments):
    text = await invoke_tool_text(ws, "search_files", pattern=pattern, response_format="json", **arguments)
    return [match["path"] for match in json.loads(text)["matches"]]


@pytest.mark.parametrize(
    ("pattern", "arguments", "expected"),
    [
        ("*.ts", {}, [".hidden.ts", "a.ts"]),
        ("**/*.ts", {}, [".hidden.ts", "a.ts", "src/c.ts"]),
        ("*.{js,ts}", {}, [".hidden.ts", "a.ts", "b.js"]),
        ("./src/*", {}, ["src/c.ts", "src/deep"]),
        ("**/deep/", {}, ["src/deep"]),
        ("**/*.js", {"path": "src"}, ["src/deep/d.js"]),
        ("**/*.js", {"exclude_patterns": ["deep"]}, ["b.js"]),
        ("**/[ef].ts", {"include_ignored": True}, ["node_modules/x/e.ts"]),
        ("**/*.ts", {"path": "node_modules"}, ["node_modules/x/e.ts"]),
    ],
)
async def test_glob_selects_expected_paths(ws, pattern, arguments, expected):
    assert await search_paths(ws, pattern, **arguments) == expected


async def test_search_stops_at_limit_and_reports_skipped_names(ws):
    lines = (await invoke_tool_text(ws, "search_files", pattern="**/*.ts", max_results=2)).splitlines()
    assert lines[:2] == [".hidden.ts", "a.ts"]
    assert "raise max_results" in lines[2]
    assert "(1 ignored)" in lines[3]


async def test_no_match_suggests_similar_names(ws, root):
    write_files(root, {"src/deep/settings.py": ""})
    for pattern in ("*.py", "setings.py", "**/Settings.py"):
        assert "Similar: src/deep/settings.py" in await invoke_tool_text(ws, "search_files", pattern=pattern)


async def test_name_matches_in_nfc_and_nfd(ws, root):
    write_files(root, {unicodedata.normalize("NFD", "café.txt"): ""})
    assert len(await search_paths(ws, "café.*")) == 1


async def test_included_content_is_truncated_to_reply_limit(ws, root):
    write_files(root, {"big.js": "line\n" * 100_000})
    text = await invoke_tool_text(ws, "search_files", pattern="*.js", include_content=True)
    assert text.startswith("b.js\ntext\n---\nbig.js\nline\n")
    assert "read_file has the rest" in text and len(text) <= 24_000


@pytest.mark.parametrize("pattern", ["", "../*", "/etc/*", "{a,b}" * 30, "x" * 20_000])
async def test_invalid_pattern_is_rejected(ws, pattern):
    assert (await invoke_tool(ws, "search_files", pattern=pattern)).code in ("invalid", "too_large")


async def test_ignore_files_match_git(ws, root):
    rules = (
        "\ufeff*.log\r\n!keep.log\n/top\nbuild/\ndoc/**/*.tmp\n\\#hash\nspace\\ \n[Oo]bj\nlib/*\n!lib/src\n"
    )
    names = ["a.log", "keep.log", "x/keep.log", "top", "x/top", "build", "x/build/y", "doc/a.tmp", "#hash"]
    names += [
        "doc/b/c.tmp",
        "space ",
        "Obj/z",
        "lib/one",
        "lib/src/two",
        "sub/a.log",
        "sub/b.txt",
        "sub/c/b.txt",
    ]
    write_files(
        root / "repo", dict.fromkeys(names, "") | {".gitignore": rules, "sub/.gitignore": "!*.log\n/b.txt"}
    )
    git = [require_program("git"), "-C", root / "repo"]
    subprocess.run([*git, "init", "-q"], check=True)
    expected = subprocess.check_output([*git, "ls-files", "-zo", "--exclude-standard"], text=True).split(
        "\0"
    )[:-1]
    results = await ws.search_files("**", "repo")
    assert sorted(ws.show(m.path) for m in results.items if not m.is_folder) == [
        f"repo/{n}" for n in expected
    ]


async def test_tree_shows_counts_below_max_depth(ws):
    assert (await invoke_tool_text(ws, "project_tree", max_depth=2)).splitlines()[:-1] == [
        "root/",
        "├── src/",
        "│   ├── deep/ (1 file)",
        "│   └── c.ts",
        "├── .gitignore",
        "├── .hidden.ts",
        "├── a.ts",
        "└── b.js",
    ]


@pytest.mark.parametrize("response_format", ["markdown", "json"])
async def test_large_tree_fits_reply_limit(ws, root, response_format):
    write_files(
        root, {f"many/{directory}/{'long-name-' * 5}{n}": "" for directory in range(40) for n in range(60)}
    )
    text = await invoke_tool_text(ws, "project_tree", response_format=response_format)
    assert len(text) <= 24_000 and "2,406 files" in text
    assert "files more" in text if response_format == "markdown" else json.loads(text)["truncated"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no FIFOs")
async def test_fifo_and_symlink_loop_do_not_block_search(ws, root):
    os.mkfifo(root / "pipe.ts")
    os.symlink(".", root / "src/loop")
    assert await search_paths(ws, "**/c.ts") == ["src/c.ts"]
    assert len((await ws.find_text("text")).items) == 5


async def test_stalled_directory_gives_partial_result_without_blocking_other_calls(ws, root, monkeypatch):
    scan, resume = stat.scan_directory, threading.Event()
    monkeypatch.setattr(
        stat, "scan_directory", lambda path: (path.endswith("deep") and resume.wait(60), scan(path))[1]
    )
    try:
        short_timeout_ws = ws.with_roots(root, Options(search_timeout_seconds=0.3))
        text = await invoke_tool_text(short_timeout_ws, "search_files", pattern="**/*.js")
        assert text.startswith("b.js\n[Partial")
        assert await invoke_tool_text(ws, "read_file", path="a.ts") == "text\n"
    finally:
        resume.set()
