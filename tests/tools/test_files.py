"""Reads and writes of files with unusual encodings, metadata, names and sizes."""

import base64
import contextlib
import json
import os
import sys
import tracemalloc
import unicodedata

import pytest

from tests.support import invoke_tool, invoke_tool_text, make_numbered_lines, snapshot_tree, write_files

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and symlinks")
TEXTS = {
    "gbk": "第一行是中文的文字，用来测试。\nsecond\n第三行也是中文的文字，还是用来测试。\n",
    "shift_jis": "これは日本語の文章です。\nsecond\n三行目も日本語で書かれています。\n",
    "cp1252": "Voilà un café très agréable.\nsecond\nOù l'on déjeune à côté de l'hôtel.\n",
    "utf-16": "Grüße, 世界\nsecond\n",
    "utf-8-sig": "Grüße, 世界\nsecond\n",
}


def make_edits(old, new):
    return [{"old_text": old, "new_text": new}]


async def read_json(ws, path, **arguments):
    return json.loads(await invoke_tool_text(ws, "read_file", path=path, response_format="json", **arguments))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("codec", TEXTS)
async def test_writes_preserve_encoding_and_line_endings(ws, root, codec, ending):
    def encode_text(text):
        return text.replace("\n", ending).encode(codec)

    text, file = TEXTS[codec], root / "a.txt"
    file.write_bytes(encode_text(text))
    result = await invoke_tool(ws, "read_file", path="a.txt")
    assert result.blocks[0] == text.replace("\n", ending)
    assert ("guessed" in result.blocks[1]) == (not codec.startswith("utf"))
    await invoke_tool_text(ws, "edit_file", path="a.txt", edits=make_edits("\nsecond\n", "\n2\nand a half\n"))
    assert file.read_bytes() == encode_text(text.replace("second", "2\nand a half"))
    await invoke_tool_text(ws, "write_file", path="a.txt", content=text)
    await invoke_tool_text(ws, "append_file", path="a.txt", content="last\n")
    assert file.read_bytes() == encode_text(text + "last\n")


async def test_unencodable_text_is_rejected(ws, root):
    write_files(root, {"a.txt": TEXTS["cp1252"].encode("cp1252")})
    before = snapshot_tree(root)
    assert (
        await invoke_tool(ws, "edit_file", path="a.txt", edits=make_edits("second", "世界"))
    ).code == "encoding"
    assert (await invoke_tool(ws, "write_file", path="b.txt", content="half \ud83d")).code in (
        "encoding",
        "invalid",
    )
    assert snapshot_tree(root) == before


@pytest.mark.parametrize("content", ['{"a": 1}', "null", "", "[1]", "no final newline", "a\r\nb\n"])
async def test_content_is_written_as_given(ws, root, content):
    await invoke_tool_text(ws, "write_file", path="a", content=content)
    assert (root / "a").read_bytes() == content.encode()


async def test_base64_round_trips_and_image_is_returned_as_media(ws, root):
    data = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
    await invoke_tool_text(
        ws, "write_file", path="a.png", content=base64.b64encode(data).decode(), encoding="base64"
    )
    assert base64.b64decode((await read_json(ws, "a.png", encoding="base64"))["content"]) == data
    assert (await invoke_tool(ws, "read_file", path="a.png")).blocks[0].data == data


async def test_ambiguous_or_unmatched_edit_reports_candidate_lines(ws, root):
    write_files(root, {"a.py": "if a:\n\tsame()\nif b:\n\tsame()\n\tother(1)\n"})
    ambiguous = await invoke_tool(ws, "edit_file", path="a.py", edits=make_edits("same()", "x"))
    assert ambiguous.code == "ambiguous" and "2, 4" in ambiguous.blocks[0].replace(" and ", ", ")
    no_match_reply = await invoke_tool(ws, "edit_file", path="a.py", edits=make_edits("    other(2)", "x"))
    assert no_match_reply.code == "no_match" and "other(1)" in no_match_reply.blocks[0]
    await invoke_tool_text(
        ws, "edit_file", path="a.py", edits=json.dumps(make_edits("    other(1)", "    one()\n    two()"))
    )
    assert (root / "a.py").read_text().endswith("\tsame()\n\tone()\n\ttwo()\n")


@posix_only
@pytest.mark.parametrize("mode", [0o755, 0o600])
async def test_edit_and_undo_preserve_mode_owner_and_xattrs(ws, root, mode):
    def get_metadata():
        status = file.stat()
        return status.st_mode, status.st_uid, status.st_gid, hasattr(os, "listxattr") and os.listxattr(file)

    (file := root / "a.sh").write_text("one\n")
    file.chmod(mode)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    if hasattr(os, "setxattr"):
        with contextlib.suppress(OSError):
            os.setxattr(file, "user.tag", b"red")
    before = get_metadata()
    await invoke_tool_text(ws, "edit_file", path="a.sh", edits=make_edits("one", "two"))
    assert get_metadata() == before
    await ws.undo()
    assert get_metadata() == before


@posix_only
async def test_edit_through_symlink_modifies_target_and_shares_history(ws, root):
    write_files(root, {"AGENTS.md": "one\n"})
    os.symlink("AGENTS.md", root / "CLAUDE.md")
    await invoke_tool_text(ws, "edit_file", path="CLAUDE.md", edits=make_edits("one", "two"))
    assert (root / "CLAUDE.md").is_symlink() and (root / "AGENTS.md").read_text() == "two\n"
    assert (await ws.history("CLAUDE.md")).changes == (await ws.history("AGENTS.md")).changes != []


@posix_only
async def test_write_detaches_hard_link_and_reports_it(ws, root):
    write_files(root, {"a": "one"})
    os.link(root / "a", root / "b")
    assert "hard link" in await invoke_tool_text(ws, "append_file", path="a", content="!")
    assert (root / "b").read_text() == "one"


@pytest.mark.parametrize(
    ("on_disk", "requested"),
    [(unicodedata.normalize("NFD", "café.txt"), "café.txt"), ("Shot 1.00\u202fPM.txt", "Shot 1.00 PM.txt")],
)
async def test_equivalent_unicode_name_resolves_to_existing_file(ws, root, on_disk, requested):
    write_files(root, {on_disk: "one"})
    await invoke_tool_text(ws, "append_file", path=requested, content="!")
    assert [path.read_text() for path in root.iterdir()] == ["one!"]


@pytest.mark.skipif(sys.platform != "linux", reason="names that only Linux allows")
async def test_non_utf8_name_is_usable_as_listed(ws, root):
    write_files(root, {os.fsdecode(b"caf\xe9.txt"): "one"})
    (entry,) = json.loads(await invoke_tool_text(ws, "list_directory", response_format="json"))["entries"]
    await invoke_tool_text(ws, "move_file", source=entry["name"], destination="b")
    await ws.undo()
    assert os.listdir(os.fsencode(root)) == [b"caf\xe9.txt"]


@pytest.mark.parametrize("path", ["CON", "nul.txt", "sub/COM1", "aux/a", "a\0b", "", "x" * 300, "\ud800"])
async def test_non_portable_name_is_rejected(ws, root, path):
    assert (await invoke_tool(ws, "write_file", path=path, content="x")).code == "invalid"
    assert snapshot_tree(root) == {} and not (await ws.history()).changes


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_prefix"),
    [
        ("read_file", {"path": "missing"}, "File not found"),
        ("list_directory", {"path": "missing"}, "Directory not found"),
        ("list_directory", {"path": "a.txt"}, "Path is a file, not a directory"),
        ("write_file", {"path": "a.txt/b", "content": ""}, "Path is a file, not a directory"),
        ("read_file", {"path": "sub"}, "Path is a directory, not a file"),
        ("delete_file", {"path": "sub", "confirm": True}, "Path is a directory, not a file"),
        ("write_file", {"path": ".git/x", "content": ""}, "Permission denied to write"),
    ],
)
async def test_errors_have_the_documented_form(ws, root, tool, arguments, expected_prefix):
    write_files(root, {"a.txt": "", "sub/": ""})
    result = await invoke_tool(ws, tool, **arguments)
    assert result.blocks[0].startswith(f"Error: {expected_prefix}: {root}") and result.blocks[0].endswith(
        f". [{result.code}]"
    )


async def test_missing_root_does_not_block_other_roots(ws, root):
    two_root_workspace = ws.with_roots([root, root.parent / "missing"])
    await invoke_tool_text(two_root_workspace, "write_file", path="a", content="")
    assert "missing (missing)" in await invoke_tool_text(two_root_workspace, "status")


@pytest.mark.parametrize(
    "text", ["é世😀" * 20_000, make_numbered_lines(6000), '"\\\t' * 20_000], ids=["line", "lines", "escapes"]
)
async def test_reading_all_pages_returns_whole_file_and_permits_overwrite(ws, root, text):
    write_files(root, {"a.txt": text})
    pages = [await read_json(ws, "a.txt")]
    assert (await invoke_tool(ws, "write_file", path="a.txt", content="")).code == "needs_confirm"
    while pages[-1]["truncated"]:
        pages.append(
            await read_json(
                ws, "a.txt", line_start=pages[-1]["next_line"], offset=pages[-1].get("next_offset")
            )
        )
    assert len(pages) > 2 and "".join(page["content"] for page in pages) == text
    await invoke_tool_text(ws, "write_file", path="a.txt", content="")


@posix_only
@pytest.mark.slow
async def test_head_and_tail_of_five_gigabyte_file_use_bounded_memory(ws, root):
    with open(root / "log", "wb") as log:
        log.write(make_numbered_lines(50_000).encode())
        log.seek(5 * 10**9)
        log.write(make_numbered_lines(50_000).encode())
    await read_json(ws, "log", head=1)
    tracemalloc.start()
    pages = [
        (await read_json(ws, "log", **part))["content"]
        for part in ({"tail": 1}, {"line_start": 7, "line_end": 7})
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pages == ["line 50000.\n", "line 7.\n"] and peak < 20_000_000
    assert (await invoke_tool(ws, "delete_file", path="log", confirm=True)).code == "too_large"


async def test_read_multiple_files_continues_after_missing_file(ws, root):
    write_files(root, {"a": "one", "b": "two"})
    text = await invoke_tool_text(ws, "read_multiple_files", paths=["a", "missing", "b"])
    assert "a:\none" in text and "missing: Error: File not found" in text and "b:\ntwo" in text


async def test_listing_is_sorted_filtered_and_paged(ws, root):
    write_files(root, {"b.py": "12345", "A.py": "1", "c.txt": "123", ".hidden": ""})

    async def list_names(**arguments):
        text = await invoke_tool_text(ws, "list_directory", response_format="json", **arguments)
        return [entry["name"] for entry in json.loads(text)["entries"]]

    assert await list_names() == [".hidden", "A.py", "b.py", "c.txt"]
    assert await list_names(pattern="*.{py,txt}", sort_by="size", limit=2, offset=1) == ["c.txt", "A.py"]
