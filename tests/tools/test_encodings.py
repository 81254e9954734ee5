"""Invalid UTF-8 bytes, uncertain encoding guesses and NUL bytes, through the tools."""

import json

import pytest

from tests.support import (
    call_mcp_tool,
    connect_stdio,
    invoke_tool,
    invoke_tool_text,
    parse_change_id,
    raises_code,
    run_cli,
    snapshot_tree,
    write_files,
)
from txfs import Append, Options, Replace, Write

pytestmark = pytest.mark.anyio

INVALID_UTF8 = "# naïve — 日本語\nport = 80\n".encode() + b"id = 1 # \xff\xe2\x81\nend = 0\n"
SHORT_FILES = [("cp1252", "café", "crème"), ("gbk", "中文", "价格"), ("big5", "中文", "價格")]
# All but one sequence of this GBK text is valid UTF-8.
SHORT_FILES += [("gbk", "一些目录模式啊", "价格")]
WIDE_CODECS = ["utf-16-le", "utf-16-be", "utf-32-le"]


async def get_text(ws, tool, **arguments):
    return "\n".join((await invoke_tool(ws, tool, **arguments)).blocks)


async def find_hits(ws, query):
    return [(ws.show(hit.path), hit.line, hit.text) for hit in (await ws.find_text(query)).items]


@pytest.mark.slow
async def test_invalid_bytes_are_shown_as_replacement_characters(ws, root):
    write_files(root, {"f": INVALID_UTF8})
    expected = INVALID_UTF8.decode(errors="replace")
    content, details = (await invoke_tool(ws, "read_file", path="f")).blocks
    assert content == expected and "utf-8" in details and "U+FFFD" in details and "guess" not in details
    assert await find_hits(ws, "日本語") == [("f", 1, "# naïve — 日本語")]
    assert "# naïve — 日本語" in await invoke_tool_text(ws, "update_file", path="f", find="80", replace="81")
    assert "id = 1 # \ufffd\ufffd" in run_cli("blame", "f", cwd=root).stdout
    async with connect_stdio(root) as client:
        assert await call_mcp_tool(client, "read_file", path="f") == expected.replace("80", "81")


async def test_invalid_bytes_survive_edit_append_and_merging_undo(ws, root):
    write_files(root, {"f": INVALID_UTF8})
    first = await invoke_tool_text(ws, "update_file", path="f", find="80", replace="80 # größer")
    await ws.edit_file("f", [Replace("1 # \ufffd\ufffd", "2 # \ufffdé\ufffd")])
    await ws.append_file("f", "# 終\n")
    await ws.undo(parse_change_id(first))
    assert (root / "f").read_bytes() == INVALID_UTF8.replace(
        b"1 # \xff", b"2 # \xff\xc3\xa9"
    ) + "# 終\n".encode()


@pytest.mark.parametrize("encoding", [None, "utf-8"])
async def test_whole_file_write_preserves_invalid_bytes_on_a_changed_line(ws, root, encoding):
    write_files(root, {"f": INVALID_UTF8})
    content = await invoke_tool_text(ws, "read_file", path="f")
    await ws.write_file("f", "é\n" + content.replace("id = 1", "id = 2"), encoding=encoding)
    assert (root / "f").read_bytes() == "é\n".encode() + INVALID_UTF8.replace(b"id = 1", b"id = 2")


async def test_write_that_would_store_a_replacement_character_is_refused(ws, root):
    write_files(root, {"f": INVALID_UTF8})
    content = await invoke_tool_text(ws, "read_file", path="f")
    with raises_code("encoding"):
        await ws.write_file("f", content.replace("\ufffd\ufffd", "\ufffd"))
    with raises_code("encoding"):
        await ws.write_file("f", content, encoding="utf-16")
    assert (root / "f").read_bytes() == INVALID_UTF8
    await ws.write_file("f", content.replace("\ufffd\ufffd", "é"))
    assert (root / "f").read_bytes() == INVALID_UTF8.replace(b"\xff\xe2\x81", "é".encode())


@pytest.mark.parametrize(("codec", "comment", "addition"), SHORT_FILES)
async def test_non_ascii_write_on_an_uncertain_guess_requires_encoding(ws, root, codec, comment, addition):
    old = f"# {comment}\nprint(1)\n".encode(codec)
    write_files(root, {"a.py": old, "CLOUD.md": old})
    before = snapshot_tree(root)
    assert "requires `encoding`" in await get_text(ws, "read_file", path="a.py")
    for tool, arguments in {
        "append_file": {"path": "a.py", "content": addition},
        "edit_file": {"path": "a.py", "edits": [{"old_text": "1", "new_text": addition}]},
        "update_file": {"path": "a.py", "find": "1", "replace": addition},
        "write_file": {"path": "a.py", "content": addition},
        "ast_rewrite": {"pattern": "print($A)", "rewrite": f"print('{addition}')"},
        "generate_cloud_log": {"summary": addition},
    }.items():
        assert "guess from little evidence" in await get_text(ws, tool, **arguments), tool
    with raises_code("encoding"):
        await ws.apply([Write("new", "x"), Append("a.py", addition)])
    assert snapshot_tree(root) == before
    await ws.append_file("a.py", addition, encoding=codec)
    assert (root / "a.py").read_bytes() == old + addition.encode(codec)


async def test_ascii_change_on_an_uncertain_guess_preserves_other_bytes(ws, root):
    write_files(root, {"f": b"x = 1 # caf\xe9\n"})
    content = await invoke_tool_text(ws, "read_file", path="f")
    diff = await invoke_tool_text(
        ws, "update_file", path="f", find=content, replace=content.replace("1", "2")
    )
    assert (root / "f").read_bytes() == b"x = 2 # caf\xe9\n" and "(guessed)" in diff


async def test_misread_content_is_not_written_in_the_named_encoding(ws, root):
    write_files(root, {"f": "# 中文\nx = 1\n".encode("big5")})
    content = await invoke_tool_text(ws, "read_file", path="f")
    assert "中文" not in content
    with raises_code("encoding") as caught:
        await ws.write_file("f", content + "y = 2\n", encoding="big5")
    assert 'Read the file with encoding "big5"' in caught.value.hint


async def test_declared_encoding_is_certain_and_late_bytes_are_not(ws, root):
    write_files(
        root, {"declared": b"# coding: cp1252\n# caf\xe9\n", "late": b"x = 1\n" * 40_000 + b"# \xd6\xd0\n"}
    )
    await ws.append_file("declared", "è")
    assert (root / "declared").read_bytes().endswith(b"\xe9\n\xe8")
    with raises_code("encoding"):
        await ws.append_file("late", "è")


async def test_search_names_a_file_whose_guess_could_hide_a_match(ws, root):
    write_files(root, {"f": "# 中文\nx = 1\n".encode("big5")})
    assert "which is a guess" in await invoke_tool_text(ws, "find_text", query="中文")


@pytest.mark.parametrize("codec", WIDE_CODECS)
async def test_wide_text_without_bom_is_read_edited_searched_and_undone(ws, root, codec):
    text = "port = 80\r\nhost = a\r\nneedle = 1\r\n"
    write_files(root, {"f": text.encode(codec)})
    assert await invoke_tool_text(ws, "read_file", path="f") == text
    assert await find_hits(ws, "needle") == [("f", 3, "needle = 1")]
    first = await invoke_tool_text(ws, "update_file", path="f", find="80", replace="81")
    assert "+port = 81" in first
    await ws.append_file("f", "é\n")
    await ws.undo(parse_change_id(first))
    assert (root / "f").read_bytes() == (text + "é\r\n").encode(codec)
    results = await ws.with_roots(root, Options(max_file_size_bytes=10)).find_text("needle")
    assert codec in results.unsearched[str(root / "f")]


async def test_append_after_a_truncated_utf16_character_is_refused(ws, root):
    write_files(root, {"f": "ab".encode("utf-16")[:-1]})
    with raises_code("encoding"):
        await ws.append_file("f", "c")


async def test_text_with_a_nul_is_searched_and_other_binary_files_are_skipped(ws, root):
    late_nul_content = b"filler\n" * 20_000 + b"\0\nneedle\n"
    write_files(
        root,
        {"early": b"a\0b\nneedle\n", "late": late_nul_content, "other": b"a\0b\n", "blob": bytes(range(256))},
    )
    assert await find_hits(ws, "needle") == [("early", 2, "needle"), ("late", 20_002, "needle")]
    assert not (await ws.find_text("needle")).unsearched


@pytest.mark.parametrize("query", ["ne+dle", r"\w{6} = \d", "(?i)NEEDLE|absent", "é"])
async def test_regex_matches_wide_text_and_text_after_leading_nuls(ws, root, query):
    text = "port = 80\nneedle = 1 # é\n"
    files = {codec: text.encode(codec) for codec in WIDE_CODECS} | {"log": bytes(600) + text.encode()}
    write_files(root, files | {"blob": bytes(4) + bytes(range(32)) * 4 + text.encode()})
    results = await ws.find_text(query, regex=True)
    assert [(ws.show(hit.path), hit.line) for hit in results.items] == [(name, 2) for name in sorted(files)]


@pytest.mark.parametrize("codec", WIDE_CODECS)
async def test_ast_search_matches_wide_text_without_bom(ws, root, codec):
    write_files(root, {"a.py": "port = 80\nprint(port)\n".encode(codec)})
    assert [(hit.line, hit.text) for hit in (await ws.ast_search("print($A)")).items] == [(2, "print(port)")]


def test_call_accepts_utf8_arguments_under_an_ascii_locale(root):
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = json.dumps({"path": "f", "content": "café 日本語"}, ensure_ascii=False)
    run_cli("call", "write_file", arguments, cwd=root, env=env)
    assert (root / "f").read_bytes() == "café 日本語".encode()


async def test_read_edit_append_and_diff_name_the_nul(ws, root):
    write_files(root, {"f": b"first\0\nsecond\n"})
    for tool, arguments in {
        "read_file": {},
        "update_file": {"find": "second", "replace": "third"},
        "append_file": {"content": "é"},
        "write_file": {"content": "new", "overwrite": True, "dry_run": True},
    }.items():
        assert "NUL byte at offset 5" in await get_text(ws, tool, path="f", **arguments), tool


async def test_undo_of_a_legacy_line_conflicts_after_conversion_to_utf16_without_bom(ws, root):
    write_files(root, {"f": b"caf\xe9\nfirst\nsecond\nthird\n"})
    first = await invoke_tool_text(ws, "update_file", path="f", find="café\n", replace="", encoding="cp1252")
    await ws.write_file("f", "first\nsecond\nthird\n", encoding="utf-16-le", overwrite=True)
    with raises_code("conflict"):
        await ws.undo(parse_change_id(first))


async def test_generated_document_reports_a_guessed_encoding(ws, root):
    write_files(root, {"CLOUD.md": b"# caf\xe9\n"})
    assert "CLOUD.md was guessed to be" in await invoke_tool_text(ws, "generate_cloud_log", summary="Done")
