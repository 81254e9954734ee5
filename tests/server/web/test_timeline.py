"""The timeline page: grouping, filters, pagination, access rules and chart layout."""

import itertools
import os
from dataclasses import replace

import pytest

from tests.server.web.conftest import WebClient, get_row_titles, get_text, select_texts
from tests.support import raises_code, write_files
from txfs.core.model import Change
from txfs.core.operations import Replace
from txfs.core.options import Options
from txfs.history import timeline as history_timeline
from txfs.server.web import chart, timeline
from txfs.server.web.urls import build_url
from txfs.store.checkpoints import Checkpoint


@pytest.fixture
async def sample_history(ws, other):
    await ws.begin_turn("Add a\n  parser")
    await ws.write_file("src/parse.py", "needle = 1\n", reason="one")
    await other.write_file("notes.md", "hay\n", reason="two")
    await ws.edit_file("src/parse.py", [Replace("1", "2")], reason="three")
    await ws.end_turn()
    await ws.checkpoint("works")
    await other.move_file("src/parse.py", "src/read.py", reason="Four")


async def test_changes_are_grouped_by_turn(web_client, sample_history):
    page = await web_client.open("/")
    assert get_row_titles(page) == ["Four", "three", "one", "two"]
    [turn] = page.select(".turn")
    assert select_texts(turn, "h3") == ["Add a parser"]
    assert select_texts(turn, ".path") == ["src/parse.py"] * 2
    assert select_texts(turn.find_previous_sibling(), ".name") == ["works"]
    assert select_texts(page, ".lanes li") == ["a", "b"]
    assert len({tuple(item["class"]) for item in page.select(".lanes .session")}) == 2


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("session=b", ["Four", "two"]),
        ("path=src", ["Four", "three", "one"]),
        ("path=src/read.py", ["Four", "three", "one"]),
        ("path=*.md", ["two"]),
        ("text=needle", ["three", "one"]),
        ("text=four", ["Four"]),
        ("text=PARSER", ["three", "one"]),
        ("text=notes.md", ["two"]),
        ("text=needle&session=b", []),
        ("since=works", ["Four"]),
        ("since=1&until=3&text=t", ["three", "two"]),
        ("since=1h+ago&session=&path=", ["Four", "three", "one", "two"]),
        ("until=yesterday", []),
        ("session=a&turn=1", ["three", "one"]),
    ],
)
async def test_filters_select_matching_changes(web_client, sample_history, query, expected):
    page = await web_client.open(f"/?{query}")
    assert get_row_titles(page) == expected
    assert ("No matching changes" in get_text(page)) == (not expected)


async def test_invalid_urls_return_error_pages(web_client, sample_history):
    for url, status, expected in [
        ("/?since=teatime", 404, "10m ago"),
        ("/?session=nobody", 404, "Session not found"),
        ("/?path=../elsewhere", 403, "outside the allowed roots"),
        ("/?path=a%00b", 400, "NUL"),
        ("/?before=x", 400, "must be an integer"),
        ("/?done=99", 404, "Change not found"),
        ("/change", 404, "Change not found"),
        ("/change?id=" + "9" * 30, 400, "must be an integer"),
        ("/blame?path=src", 409, "is a directory"),
        ("/blame?path=gone.txt", 404, "File not found"),
        ("/undo", 400, "specifies no target"),
        ("/undo?turn=99", 409, "Nothing to undo"),
        ("/redo?change=1", 400, "not an undo"),
        ("/restore?to=never", 404, "Revision not found"),
        ("/nowhere", 404, "Page not found"),
    ]:
        assert expected in get_text(await web_client.open(url, status)), url


@pytest.mark.parametrize("query", ["", "text=step", "path=*.txt"])
async def test_pagination_lists_each_change_and_checkpoint_once(web_client, ws, monkeypatch, query):
    monkeypatch.setattr(timeline, "_MAX_CHANGES", 3)
    monkeypatch.setattr(history_timeline, "_BATCH_SIZE", 2)
    for number in range(8):
        await ws.append_file("log.txt", "x\n", reason=f"step {number}")
        await ws.checkpoint(f"after {number}")
    pages = [await web_client.open(f"/?{query}")]
    while older := pages[-1].select_one("[data-key=n]"):
        pages.append(await web_client.open(older["href"]))
    assert [title for page in pages for title in get_row_titles(page)] == [
        f"step {n}" for n in range(7, -1, -1)
    ]
    if not query:
        names = [name for page in pages for name in select_texts(page, ".checkpoint .name")]
        assert names == [f"after {n}" for n in range(7, -1, -1)]


async def test_search_timeout_offers_continuation_link(web_client, ws, monkeypatch):
    monkeypatch.setattr(timeline, "_SEARCH_TIMEOUT_SECONDS", -1)
    monkeypatch.setattr(history_timeline, "_BATCH_SIZE", 2)
    for text in ("needle\n", *["hay\n"] * 5):
        await ws.append_file("log.txt", text, reason=text[0])
    page = await web_client.open("/?text=needle")
    assert "Searched back to change 5, with no match yet" in get_text(page)
    assert "No matching changes" not in get_text(page)
    assert get_row_titles(await web_client.follow_link(page, "Search further back")) == ["n"]


async def test_etag_changes_only_when_page_content_does(web_client, ws):
    async def invalidates_etag(operation):
        etag = (await web_client.open("/")).select_one("#live-status")["data-etag"]
        await operation
        return (await web_client.http.get("/", headers={"if-none-match": etag})).status_code != 304

    assert await invalidates_etag(ws.write_file("a.txt", "one"))
    assert not await invalidates_etag(ws.read_file("a.txt"))
    assert await invalidates_etag(ws.lock_paths(["a.txt"]))
    assert await invalidates_etag(ws.checkpoint("good"))
    assert await invalidates_etag(ws.undo())


async def test_sidebar_shows_workspace_status(web_client, ws, other):
    await ws.lock_paths(["src"], reason="Refactoring")
    await other.write_file("b.txt", "b", transaction=await other.begin(reason="Rename all"))
    sessions, reservations, transactions, store = select_texts(await web_client.open("/"), "#status section")
    assert sessions == "Sessions a active b active"
    assert reservations.startswith("Reservations src a, until") and "Refactoring" in reservations
    assert transactions == "Open transactions Rename all b, 1 path staged"
    assert store.endswith("kB of 5.4 GB")


async def test_external_changes_and_commands_are_listed(web_client, ws, root):
    write_files(root, {f"old/{number}.txt": "old" for number in range(20)})
    await ws.checkpoint()
    write_files(root, {"old/1.txt": "edited"})
    await ws.record()
    async with ws.command("make clean"):
        (root / "old/2.txt").unlink()
    page = await web_client.open("/")
    assert get_row_titles(page) == ["make clean", "Changed outside txfs", "Recorded a snapshot"]
    assert [select_texts(row, "[data-key=u]") for row in page.select(".row")] == [["Undo"], ["Undo"], []]
    assert "and 17 more" in get_text(page.select(".row")[-1])
    assert "old/19.txt" in get_text(await web_client.follow_link(page, "Recorded a snapshot"))


async def test_checkpoint_of_two_roots_is_listed_once(ws, root, tmp_path):
    write_files(tmp_path, {"second/": ""})
    two_root_workspace = ws.with_roots([root, tmp_path / "second"])
    await two_root_workspace.checkpoint("good")
    assert select_texts(
        await (await WebClient(two_root_workspace).log_in()).open("/"), ".checkpoint .name"
    ) == ["good"]


async def test_denied_paths_and_other_roots_are_hidden(ws, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    await ws.with_roots(tmp_path / "elsewhere").write_file("far.txt", "far away", reason="far")
    denied_write = await ws.write_file("private.txt", "hush", reason="private")
    await ws.write_file("open.txt", "hello", reason="open")
    restricted = ws.with_roots(ws.roots, Options(deny=["private.txt"]))
    web_client = await WebClient(restricted).log_in()
    assert get_row_titles(await web_client.open("/")) == ["open"]
    assert (
        get_row_titles(await web_client.open("/?text=hush"))
        == get_row_titles(await web_client.open("/?text=private"))
        == []
    )
    for url in ("/change?id=1", "/change?id=2", "/undo?change=2", "/?done=2"):
        await web_client.open(url, 404)
    await web_client.open("/blame?path=private.txt", 403)
    with raises_code("denied"):
        await restricted.read_entry_content(denied_write.entries[0], "after")


@pytest.mark.parametrize("name", ["a&b=c #1?.txt", "100%25+[x].txt", "~tilde", "new\nline", "caf\udce9.txt"])
async def test_urls_round_trip_special_file_names(web_client, ws, root, name):
    try:
        write_files(root, {name: "one\n"})
    except (OSError, UnicodeError):
        pytest.skip("this filesystem rejects the name")
    await ws.append_file(root / name, "two\n", reason="odd")
    await ws.write_file("plain.txt", "x")
    history = await web_client.open((await web_client.open("/")).select(".row .path")[-1]["href"])
    assert get_row_titles(history) == ["odd"]
    assert select_texts(await web_client.follow_link(history, "Blame"), ".code") == ["one", "two"]
    await web_client.confirm(await web_client.follow_link(history, "Undo"))
    assert (root / name).read_text() == "one\n"


def test_build_url_preserves_non_utf8_path_bytes():
    assert build_url("/", path=os.fsdecode(b"a/caf\xe9"), text=None) == "./?path=a/caf%E9"


def _make_changes(*times, sessions=1):
    changes = [
        Change(n, 1_800_000_000 + offset, f"s{n % sessions}", "edit") for n, offset in enumerate(times, 1)
    ]
    return changes[::-1]


@pytest.mark.parametrize(
    "times", [[0], [0, 0, 0], [0, 0.001, 0.002, 600], [0, 60, 86400 * 30, 86400 * 30 + 5], [500, 0, 100]]
)
def test_markers_stay_ordered_and_spaced_for_any_timestamps(times):
    layout = chart.compute_layout(_make_changes(*times), [])
    positions = [marker.x for marker in layout.markers]
    assert [marker.change.id for marker in layout.markers] == list(range(1, len(times) + 1))
    assert all(later - earlier > 5 for earlier, later in itertools.pairwise(positions))
    assert all(0 < item.x < 100 for item in (*layout.markers, *layout.ticks))


def test_layout_labels_pauses_and_connects_undo_to_target():
    undo, *earlier = _make_changes(0, 60, 7260)
    layout = chart.compute_layout([replace(undo, kind="undo", reverts=[1]), *earlier], [])
    assert [pause.text for pause in layout.pauses] == ["2 h"]
    assert [(one.change.id, other.change.id) for one, other in layout.arcs] == [(3, 1)]


def test_checkpoint_labels_are_truncated_to_fit():
    names = {1: "no room", 2: "a rather long name", 12: "whole", 99: "at the edge"}
    flags = [Checkpoint(n, name, "/", n, "a", 1_800_000_000 + n, True, None) for n, name in names.items()]
    layout = chart.compute_layout(_make_changes(*range(1, 101)), flags).flags
    assert [(flag.label, flag.is_label_on_left) for flag in layout] == [
        ("at the edge", True),
        ("whole", False),
        ("a rather…", False),
        ("", False),
    ]


def test_excess_sessions_share_last_lane():
    layout = chart.compute_layout(_make_changes(*range(30), sessions=100), [])
    assert list(layout.lanes) == [*(f"s{n}" for n in range(23, 31)), ""]
    assert sum(marker.y == layout.lanes[""] for marker in layout.markers) == 22


async def test_text_filter_matches_modified_line(web_client, ws):
    await ws.write_file("a.py", "TAX_RATE = 0.07\n", reason="one")
    await ws.write_file("a.py", "TAX_RATE = 0.09\n", reason="two")
    assert get_row_titles(await web_client.open("/?text=TAX_RATE")) == ["two", "one"]
