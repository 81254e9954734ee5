"""The change page and the blame page."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.server.web.conftest import WebClient, get_text, select_texts
from tests.support import make_numbered_lines, write_files
from txfs.core.operations import Replace, Write
from txfs.core.options import Options
from txfs.server.web import change_pages, diff_rows, file_diffs


@pytest.fixture
def open_diff(web_client, ws, root):
    async def write_and_open(name, before, after, query=""):
        write_files(root, {name: before})
        outcome = await ws.write_file(
            name, after.encode() if isinstance(after, str) else after, overwrite=True
        )
        return await web_client.open(f"/change?id={outcome.change}{query}")

    return write_and_open


async def test_diff_highlights_syntax_and_changed_tokens(open_diff):
    page = await open_diff(
        "a.py", "def f():\n    return price * 2\n", 'def f():\n    "Why."\n    return cents * 2\n'
    )
    assert select_texts(page, ".code.old") == ["return price * 2"]
    assert select_texts(page, ".code.new") == ['"Why."', "return cents * 2"]
    assert select_texts(page, "mark") == ["price", "cents"]
    assert select_texts(page, ".code .k") == ["def", "return", "return"]
    assert select_texts(page, ".diffstat") == ["+2 −1"]


async def test_side_by_side_layout_persists_until_unified_is_selected(open_diff, web_client):
    def get_rows(page):
        return [select_texts(row, ".code") for row in page.select(".diff tr")]

    assert get_rows(await open_diff("a.txt", "a\nb\n", "a\nc\n", "&view=split")) == [["a", "a"], ["b", "c"]]
    reopened_page = await web_client.open("/change?id=1")
    assert get_rows(reopened_page) == [["a", "a"], ["b", "c"]]
    assert get_rows(await web_client.follow_link(reopened_page, "Unified")) == [["a"], ["b"], ["c"]]


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
async def test_diff_is_independent_of_encoding_and_line_ending(open_diff, encoding, ending):
    text = f"Le café est déjà prêt à être servi.{ending}Il coûte %s euros, crème comprise.{ending}"
    page = await open_diff("menu.txt", (text % "deux").encode(encoding), (text % "trois").encode(encoding))
    assert select_texts(page, ".code")[0] == "Le café est déjà prêt à être servi."
    assert select_texts(page, "mark") == ["deux", "trois"]
    assert ("guess" in get_text(page)) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("before", "after", "selector", "expected"),
    [
        ("a\n", "a\r\n", ".annotation", ["LF", "CRLF"]),
        ("a\n", "a", ".annotation", ["no newline"]),
        ("a\n", "\ufeffa\n", ".note", ["Encoding changed from utf-8 to utf-8 with a BOM."]),
        ("a\n", "a\u202e\x1b\n", ".control", ["\\u202e", "\\x1b"]),
        (b"\0\1\2", b"\0\1\2\3", ".note", ["Binary content: 3 B to 4 B."]),
        ("x" * 9000 + "a" + "y" * 9000, "x" * 9000 + "b" + "y" * 9000, "mark", ["a", "b"]),
    ],
    ids=["line ends", "last line end", "BOM", "controls", "binary", "long line"],
)
async def test_invisible_differences_are_annotated(open_diff, before, after, selector, expected):
    assert select_texts(await open_diff("a.txt", before, after), selector) == expected


async def test_mode_and_symlink_changes_are_described(web_client, ws, root):
    write_files(root, {"run.sh": "true\n"})
    (root / "run.sh").chmod(0o644)
    async with ws.command() as recorded:
        (root / "run.sh").chmod(0o755)
        (root / "go").symlink_to("run.sh")
    symlink, script = (await web_client.open(f"/change?id={recorded.outcomes[-1].change}")).select(".file")
    assert select_texts(symlink, ".code, .actions a") == ["History", "run.sh"]
    assert select_texts(script, ".note") == ["Mode changed from 644 to 755."]


async def test_file_over_size_limit_shows_its_size(ws):
    await ws.write_file("big.txt", "x" * 2000)
    web_client = await WebClient(ws.with_roots(ws.roots, Options(max_file_size_bytes=1000))).log_in()
    assert select_texts(await web_client.open("/change?id=1"), ".note") == ["Too large to diff. 2.0 kB."]


async def test_large_diff_is_paginated_without_losing_rows(open_diff, web_client, monkeypatch):
    monkeypatch.setattr(file_diffs, "_MAX_ROWS_PER_FILE", 30)
    monkeypatch.setattr(file_diffs, "_MAX_ROWS_PER_PAGE", 100)
    pages = [await open_diff("a.txt", "", make_numbered_lines(250))]
    assert select_texts(pages[0], ".expander") == ["220 more rows"]
    while next_link := pages[-1].select_one(".diff + .expander a"):
        pages.append(await web_client.open(next_link["href"]))
    assert [line for page in pages for line in select_texts(page, ".code")] == make_numbered_lines(
        250
    ).splitlines()


async def test_skipped_lines_expand_at_their_position(open_diff, web_client):
    after = "new\n" * 5 + make_numbered_lines(40).replace("line 40.", "end")
    page = await open_diff("a.txt", make_numbered_lines(40), after)
    assert select_texts(await web_client.follow_link(page, "33 unchanged lines"), ".code")[0] == "line 4."


async def test_files_are_paginated_and_collapsed_beyond_row_limit(web_client, ws, monkeypatch):
    monkeypatch.setattr(file_diffs, "_MAX_FILES_PER_PAGE", 4)
    monkeypatch.setattr(file_diffs, "_MAX_ROWS_PER_PAGE", 5)
    await ws.apply([Write(f"{name}.txt", f"{name}\n" * 3) for name in "abcdef"])
    page = await web_client.open("/change?id=1")
    assert "Files 1 to 4 of 6" in get_text(page)
    assert select_texts(page, ".code") == list("aaabbb")
    assert select_texts(await web_client.follow_link(page, "Show diff"), ".code") == list("ccc")
    assert select_texts(await web_client.follow_link(page, "Next files"), ".file .name") == ["e.txt", "f.txt"]


async def test_blame_shows_change_of_each_line(web_client, ws, other, root, monkeypatch):
    monkeypatch.setattr(change_pages, "_MAX_BLAME_LINES", 4)
    write_files(root, {"a.txt": make_numbered_lines(5)})
    await ws.edit_file("a.txt", [Replace("line 2.", "two")], reason="Spell it")
    await other.begin_turn("Count on")
    await other.edit_file("a.txt", [Replace("line 5.", "five")])
    page = await web_client.open("/blame?path=a.txt")
    assert [
        (select_texts(run, ".session, .title"), select_texts(run, ".code"))
        for run in page.select(".blame-block")
    ] == [
        ([], ["line 1."]),
        (["a", "Spell it"], ["two"]),
        ([], ["line 3.", "line 4."]),
    ]
    assert select_texts(await web_client.follow_link(page, "Later lines"), ".session, .title, .code") == [
        "b",
        "Count on",
        "five",
    ]


_LINES = st.lists(st.sampled_from(["a = 1", "a = 2", "", '"""', "<b> & 'c'", "\tif x:", "# é"]), max_size=14)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(_LINES, _LINES, st.integers(1, 6))
def test_paginated_rows_reproduce_both_versions(old, new, size):
    before, after = ("".join(f"{line}\n" for line in lines) for lines in (old, new))
    pages = (
        diff_rows.compute_diff_rows("a.py", before, after, range(start, start + size), is_expanded=True)
        for start in range(0, 30, size)
    )
    pairs = [pair for page in pages for block in page.blocks for pair in block.pairs]
    if old != new:
        for side, lines in enumerate((old, new)):
            rendered = [pair[side] for pair in pairs if pair[side]]
            actual = [
                (line.number, html.unescape(re.sub("<[^>]*>", "", str(line.html)))) for line in rendered
            ]
            assert actual == list(enumerate(lines, 1))
