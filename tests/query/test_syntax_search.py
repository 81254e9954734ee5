"""Searching and rewriting by syntax."""

import json

import pytest

from tests.support import invoke_tool, invoke_tool_text, raises_code, snapshot_tree, write_files
from txfs import Workspace
from txfs.query import child_process

CODE = 'print("a")\n# print("comment")\ndef f():\n    print(\n        1\n    )\n'
FRENCH = "# Voilà un café très agréable, où l'on déjeune à côté de l'hôtel.\n"


async def find_matches(ws, **arguments):
    return json.loads(await invoke_tool_text(ws, "ast_search", **arguments))["matches"]


async def test_search_skips_comments_other_languages_and_denied_files(ws, root):
    others = dict.fromkeys(["b.js", "c.txt", "build/d.py", ".ssh/e.py"], "print(2)\n")
    write_files(root, {"a.py": CODE, ".gitignore": "build\n", "empty.py": "", **others})
    expected = ['a.py:1:print("a")', "a.py:4:    print("]
    assert await find_matches(ws, pattern="print($A)", lang="python") == expected
    assert await find_matches(ws, pattern="print($A)") == [*expected, "b.js:1:print(2)"]
    assert await find_matches(ws, pattern="print($A)", globs=["*.js"]) == ["b.js:1:print(2)"]
    assert await find_matches(ws, pattern="print($A)", target_dir="a.py", max_lines=1) == expected[:1]


async def test_rewrite_is_one_change_and_preserves_other_bytes(ws, root):
    codecs = {"crlf.py": "utf-8", "bom.py": "utf-8-sig", "wide.py": "utf-16", "-latin.py": "cp1252"}

    def encode_files(code):
        return {name: (FRENCH + code).replace("\n", "\r\n").encode(codec) for name, codec in codecs.items()}

    write_files(root, encode_files("print('é')\n"))
    before = snapshot_tree(root)
    assert "change 1: 4 modified" in await invoke_tool_text(
        ws, "ast_rewrite", pattern="print($A)", rewrite="log(\n$A)"
    )
    assert {name: content for name, (_, content) in snapshot_tree(root).items()} == encode_files(
        "log(\n'é')\n"
    )
    await ws.undo()
    assert snapshot_tree(root) == before


async def test_nested_match_is_skipped_and_reported(ws, root):
    write_files(root, {"a.py": "print(print(1))\n"})
    assert "were left: 1" in await invoke_tool_text(ws, "ast_rewrite", pattern="print($A)", rewrite="log($A)")
    assert (root / "a.py").read_text() == "log(print(1))\n"


async def test_edit_between_search_and_write_is_preserved(ws, root, monkeypatch):
    write_files(root, {"a.py": "print(1)\n"})
    apply = Workspace._apply

    def apply_after_edit(*arguments, **details):
        write_files(root, {"a.py": "x = 0\nprint(1)\nprint(2)\n"})
        return apply(*arguments, **details)

    monkeypatch.setattr(Workspace, "_apply", apply_after_edit)
    await ws.ast_rewrite("print($A)", "log($A)")
    assert (root / "a.py").read_text() == "x = 0\nlog(1)\nlog(2)\n"


async def test_ast_grep_configuration_in_tree_is_ignored(ws, root):
    write_files(root, {"a.py": "print(1)\n", "sgconfig.yml": "not: [valid"})
    assert await find_matches(ws, pattern="print($A)", lang="py") == ["a.py:1:print(1)"]


@pytest.mark.parametrize("arguments", [{"lang": "klingon"}, {"lang": "--help"}, {"pattern": "a;b"}])
async def test_invalid_language_or_pattern_is_rejected(ws, arguments):
    result = await invoke_tool(ws, "ast_search", **{"pattern": "x", "lang": "py"} | arguments)
    assert result.code == "invalid" and json.loads(result.blocks[0])["ok"] is False


async def test_missing_ast_grep_error_gives_install_command(ws, monkeypatch):
    child_process.find_program.cache_clear()
    monkeypatch.setattr(child_process.shutil, "which", lambda *arguments, **details: None)
    with raises_code("unavailable") as caught:
        await ws.ast_search("x")
    assert "pip install" in caught.value.hint
