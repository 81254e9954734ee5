"""Actions apply exactly what their preview showed, or nothing."""

from tests.server.web.conftest import ORIGIN, WebClient, get_row_titles, get_text, select_texts
from tests.support import make_numbered_lines, snapshot_tree, write_files
from txfs.core.operations import Replace, Write
from txfs.core.options import Options


async def test_undo_preview_diffs_against_current_file(web_client, ws, root):
    write_files(root, {"a.txt": make_numbered_lines(3)})
    await ws.edit_file("a.txt", [Replace("line 1.", "agent")])
    write_files(root, {"a.txt": "agent\nline 2.\nmanual\n"})
    before = snapshot_tree(root)
    preview = await web_client.follow_link(await web_client.open("/"), "Undo")
    assert select_texts(preview, ".code") == ["agent", "line 1.", "line 2.", "manual"]
    assert snapshot_tree(root) == before
    assert "Done. Reverted change 1" in get_text(await web_client.confirm(preview))
    assert (root / "a.txt").read_text() == "line 1.\nline 2.\nmanual\n"


async def test_stale_preview_is_rejected_and_regenerated(web_client, ws, root):
    await ws.write_file("a.txt", "one\n")
    await ws.append_file("a.txt", "two\n")
    preview = await web_client.open("/undo?change=2")
    write_files(root, {"a.txt": "zero\none\ntwo\n"})
    new_preview = await web_client.confirm(preview, 409)
    assert "was stale" in get_text(new_preview)
    assert (root / "a.txt").read_text() == "zero\none\ntwo\n"
    await web_client.confirm(new_preview)
    assert (root / "a.txt").read_text() == "zero\none\n"
    assert "already undone" in get_text(await web_client.confirm(new_preview, 409))


async def test_session_undo_is_stale_after_new_change(web_client, ws, other, root):
    await ws.write_file("a.txt", "a")
    await other.write_file("b.txt", "b")
    preview = await web_client.follow_link(await web_client.open("/"), "Undo all")
    await ws.write_file("later.txt", "a")
    new_preview = await web_client.confirm(preview, 409)
    assert set(snapshot_tree(root)) == {"a.txt", "b.txt", "later.txt"}
    await web_client.confirm(new_preview)
    assert set(snapshot_tree(root)) == {"b.txt"}


async def test_undo_reverts_single_file_of_change(web_client, ws, root):
    await ws.apply([Write("a.txt", "a"), Write("b.txt", "b")])
    await web_client.confirm(await web_client.follow_link(await web_client.open("/change?id=1"), "Undo file"))
    assert set(snapshot_tree(root)) == {"b.txt"}
    page = await web_client.open("/change?id=1")
    assert [select_texts(file, ".badge") for file in page.select(".file")] == [
        ["created", "undone"],
        ["created"],
    ]


async def test_undo_reverts_single_turn(web_client, ws, other, root):
    for prompt in ("first", "second"):
        await ws.begin_turn(prompt)
        await ws.write_file(f"{prompt}/a.txt", "a")
        await other.write_file(f"{prompt}.txt", "b")
        await ws.write_file(f"{prompt}/c.txt", "c")
    preview = await web_client.follow_link((await web_client.open("/")).select(".turn")[1], "Undo turn")
    assert "Reverts 2 changes, from the prompt: first" in get_text(preview)
    await web_client.confirm(preview)
    assert set(snapshot_tree(root)) == {"first.txt", "second.txt", "second", "second/a.txt", "second/c.txt"}


async def test_redo_reverts_selected_undo(web_client, ws, root):
    for name in "ab":
        await ws.write_file(name, name)
    await ws.undo(1)
    await ws.undo(2)
    result_page = await web_client.confirm(
        await web_client.follow_link(await web_client.open("/change?id=1"), "Redo")
    )
    assert set(snapshot_tree(root)) == {"a"}
    assert get_row_titles(result_page)[0] == "Redo: reverted change 3"


async def test_conflict_shows_lines_and_offers_force_preview(web_client, ws, other, root):
    write_files(root, {"a.txt": "old\n"})
    await ws.edit_file("a.txt", [Replace("old", "mine")])
    await other.edit_file("a.txt", [Replace("mine", "theirs")])
    conflict = await web_client.open("/undo?change=1", 409)
    assert select_texts(conflict, ".conflicts .code") == ["theirs", "old"]
    assert conflict.select_one(".conflicts a")["href"] == "./change?id=2"
    assert not conflict.select("form")
    preview = await web_client.follow_link(conflict, "Preview with force")
    assert (root / "a.txt").read_text() == "theirs\n"
    result_page = await web_client.confirm(preview)
    assert (root / "a.txt").read_text() == "old\n"
    await web_client.confirm(await web_client.follow_link(result_page.select_one(".notice"), "Redo"))
    assert (root / "a.txt").read_text() == "theirs\n"


async def test_restore_returns_tree_to_checkpoint(web_client, ws, root):
    write_files(root, {"a.txt": "one\n", "b.txt": "b\n"})
    await ws.checkpoint("all good & well")
    before = snapshot_tree(root)
    await ws.delete_file("b.txt", confirm=True)
    write_files(root, {"a.txt": "two\n", "c.txt": "c\n"})
    conflict = await web_client.follow_link(await web_client.open("/"), "Restore", 409)
    assert "b.txt was changed by a" in get_text(conflict)
    preview = await web_client.follow_link(conflict, "Preview with force")
    assert select_texts(preview, ".file .badge") == ["modified", "created", "deleted"]
    assert get_row_titles(await web_client.confirm(preview))[0] == "Restored to all good & well"
    assert snapshot_tree(root) == before


async def test_restore_returns_single_file_to_revision(web_client, ws, root):
    timeline_session = ws.as_session("timeline")
    await timeline_session.write_file("old.txt", "1")
    await timeline_session.move_file("old.txt", "a.txt")
    await timeline_session.append_file("a.txt", "2")
    await timeline_session.write_file("b.txt", "b")
    _, moved, created = (await web_client.open("/?path=a.txt")).select(".row")
    assert "Restore" not in get_text(created)  # Nothing had that name then, so it would only delete the file.
    await web_client.confirm(await web_client.follow_link(moved, "Restore"))
    assert {name: content for name, (_, content) in snapshot_tree(root).items()} == {
        "a.txt": b"1",
        "b.txt": b"b",
    }


async def test_reservation_blocks_undo_until_released(web_client, ws, other, root):
    await ws.write_file("src/a.txt", "a")
    await ws.lock_paths(["src"], reason="Busy")
    preview = await web_client.follow_link(
        await web_client.open("/undo?change=1", 409), "See the reservation"
    )
    assert "src Busy" in get_text(preview)
    await ws.unlock_paths()
    await other.lock_paths(["src"])
    new_preview = await web_client.confirm(preview, 409)
    assert [reservation.session for reservation in (await ws.status()).reservations] == ["b"]
    await web_client.confirm(new_preview)
    await web_client.confirm(await web_client.open("/undo?change=1"))
    assert snapshot_tree(root) == {}


async def test_posts_are_audited_and_previews_are_not(web_client, ws, root):
    await ws.write_file("a.txt", "a")
    await ws.lock_paths(["b"])
    preview = await web_client.open("/undo?change=1")
    await web_client.confirm(preview)
    await web_client.confirm(preview, 409)
    await web_client.confirm(await web_client.open("/release?path=b"))
    assert [(r["session"], r["tool"], r["outcome"], r["paths"]) for r in await ws.audit()] == [
        ("timeline", "unlock", "ok", [str(root / "b")]),
        ("timeline", "undo", "nothing_to_undo", []),
        ("timeline", "undo", "ok", [str(root / "a.txt")]),
    ]


async def test_read_only_hides_and_rejects_actions(web_client, ws, root):
    await ws.begin_turn("prompt")
    await ws.write_file("a.txt", "a")
    await ws.lock_paths(["b"])
    await ws.checkpoint("good")
    action = (await web_client.open("/undo?change=1")).select_one("form.confirm")["action"]
    reader = await WebClient(ws.with_roots(ws.roots, Options(read_only=True))).log_in()
    for url in ("/", "/?path=a.txt", "/change?id=1"):
        links = [link["href"] for link in (await reader.open(url)).select("a")]
        assert not [link for link in links if link.startswith(("./undo", "./redo", "./restore", "./release"))]
    assert (await reader.http.post(action, headers={"origin": ORIGIN})).status_code == 403
    assert (root / "a.txt").exists()
