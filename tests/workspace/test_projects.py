"""Project scaffolding and generated documents."""

import json
import subprocess
import sys
import tomllib

import pytest

from tests.support import (
    call_mcp_tool,
    connect_stdio,
    invoke_tool,
    invoke_tool_text,
    require_program,
    snapshot_tree,
    write_files,
)

SPECIAL_CHARACTERS = 'Says "hi" \\ costs $5\nand {more} <!-- txfs:end introduction -->'


@pytest.mark.slow
async def test_undo_all_empties_root_after_project_workflow_over_mcp(ws, root):
    async with connect_stdio(root, "--tools", "all") as client:
        await call_mcp_tool(
            client, "create_project", name="shop", description="A small shop", template="python"
        )
        await call_mcp_tool(
            client, "create_file", path="shop/notes.md", content="# Notes\n", reason="Start notes"
        )
        await call_mcp_tool(client, "append_file", path="shop/notes.md", content="price: 5\n")
        await call_mcp_tool(client, "update_file", path="shop/notes.md", find="5", replace="7")
        assert (await call_mcp_tool(client, "find_text", query="price")).startswith(
            "shop/notes.md:2:price: 7\n"
        )
        await call_mcp_tool(client, "rename_file", path="shop/notes.md", new_name="prices.md")
        await call_mcp_tool(client, "move_file", source="shop/prices.md", destination="shop/docs/prices.md")
        assert (await call_mcp_tool(client, "search_files", pattern="**/pri*")).startswith(
            "shop/docs/prices.md\n"
        )
        await call_mcp_tool(client, "rename_project", name="shop", new_name="store")
        await call_mcp_tool(client, "generate_project_tree", path="store")
        await call_mcp_tool(
            client, "generate_readme", path="store", sections=[{"title": "Prices", "content": "See docs."}]
        )
        await call_mcp_tool(client, "generate_cloud_log", path="store", summary="Priced", next_steps=["Sell"])
        assert "writable: true" in await call_mcp_tool(client, "validate_path", path="store/docs/new.md")
        assert "healthy: true" in await call_mcp_tool(client, "validate_workspace")
        assert "│   └── prices.md" in (root / "store/PROJECT_TREE.md").read_text()
        readme, log = ((root / "store" / name).read_text() for name in ("README.md", "CLOUD.md"))
        assert all(part in readme for part in ("A small shop", "## Prices", "pip install", "docs/"))
        assert "Priced" in log and "- Sell" in log and "generate): created PROJECT_TREE.md" in log
        await call_mcp_tool(client, "delete_project", name="store", confirm=True)
        await call_mcp_tool(client, "undo")
        await call_mcp_tool(client, "undo", all=True)
    assert snapshot_tree(root) == {}


@pytest.mark.parametrize("name", ["My App", "3d", "json", "日本語"])
async def test_python_template_passes_its_own_test(ws, root, name):
    await ws.create_project(name, description=SPECIAL_CHARACTERS, template="python")
    manifest = tomllib.loads((root / name / "pyproject.toml").read_text())
    assert manifest["project"]["description"] == SPECIAL_CHARACTERS.replace("\n", " ")
    if name == "json":
        subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=root / name, check=True)


async def test_node_template_passes_its_own_test(ws, root):
    await ws.create_project("web", description=SPECIAL_CHARACTERS, template="node")
    assert json.loads((root / "web/package.json").read_text())["name"] == "web"
    subprocess.run([require_program("node"), "--test"], cwd=root / "web", check=True)


async def test_project_tools_reject_existing_paths_and_unconfirmed_deletes(ws, root):
    write_files(root, {"taken/": ""})
    assert (await invoke_tool(ws, "create_project", name="taken")).code == "exists"
    await invoke_tool_text(ws, "create_project", name="plain")
    assert {".gitignore", "Dockerfile", "README.md", "CLOUD.md"} <= snapshot_tree(root / "plain").keys()
    assert (await invoke_tool(ws, "create_file", path="plain/README.md")).code == "exists"
    assert (
        await invoke_tool(ws, "delete_directory", path="plain/README.md", confirm=True)
    ).code == "not_a_directory"
    assert (await invoke_tool(ws, "delete_project", name="plain")).code == "needs_confirm"


@pytest.mark.parametrize(("codec", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
async def test_generate_readme_preserves_handwritten_content(ws, root, codec, ending):
    original = "# Mine\n\nCafé.\n\n## Layout\n\nAs I tell it.".replace("\n", ending).encode(codec)
    write_files(root, {"README.md": original, "package.json": '{"scripts": {"build": "x"}}'})
    await invoke_tool_text(ws, "generate_readme", sections={"Usage": "First."})
    await invoke_tool_text(ws, "generate_readme", sections={"Usage": "Second."})
    assert "No change" in await invoke_tool_text(ws, "generate_readme")
    data = (root / "README.md").read_bytes()
    text = data.decode(codec)
    assert data.startswith(original) and text.count("\n") == text.count(ending)
    assert "npm run build" in text and "Second." in text and "First." not in text
    assert text.count("## Layout") == text.count("# Mine") == 1


async def test_generate_readme_preserves_edited_generated_section(ws, root):
    await invoke_tool_text(
        ws, "generate_readme", title="Title", description=SPECIAL_CHARACTERS, sections=["Usage"]
    )
    readme = root / "README.md"
    readme.write_text(readme.read_text().replace("## Usage", "## Usage\n\nBy hand."))
    text = await invoke_tool_text(ws, "generate_readme", title="New title", sections={"Usage": "Generated."})
    assert "'Usage' was edited manually" in text
    assert all(part in readme.read_text() for part in ("By hand.", "# New title", "costs $5"))


async def test_generate_project_tree_is_idempotent_and_tracks_changes(ws, root):
    write_files(root, {"a/b/c/d/deep.txt": "", "PROJECT_TREE.md": "A user's note.\n", "```": ""})
    await invoke_tool_text(ws, "generate_project_tree")
    assert "No change" in await invoke_tool_text(ws, "generate_project_tree")
    (root / "a/b/c/d/deep.txt").rename(root / "top.txt")
    await invoke_tool_text(ws, "generate_project_tree")
    text = (root / "PROJECT_TREE.md").read_text()
    assert text.startswith("A user's note.\n") and "top.txt" in text and "deep.txt" not in text


async def test_work_log_entry_lists_changes_since_previous_entry(ws, root):
    await ws.write_file("__one__.py", "1", reason="Add <b>one</b>")
    await invoke_tool_text(ws, "generate_cloud_log", summary="First")
    await ws.write_file("two.py", "2", reason="Add two")
    await invoke_tool_text(ws, "generate_cloud_log", summary="Second", decisions=["Keep it"])
    _, first, second = (root / "CLOUD.md").read_text().split("\n## ")
    assert r"Add \<b\>one\</b\>. created \_\_one\_\_.py" in first
    assert "Add two" in second and "one" not in second and "- Keep it" in second


@pytest.mark.parametrize(
    ("path", "readable", "writable", "expected_cause"),
    [
        ("a.txt", True, True, ""),
        ("new/b.txt", False, True, "not found"),
        (".env", False, False, "`deny`"),
        (".git/config", False, False, "`read_only_paths`"),
        ("../x", False, False, "outside"),
        ("a.txt/below", False, False, "Path is a file"),
        ("locked", False, False, "reserved"),
        ("CON", False, False, "device"),
    ],
)
async def test_validate_path_reports_cause_of_denial(
    ws, other, root, path, readable, writable, expected_cause
):
    write_files(root, {"a.txt": ""})
    await other.lock_paths(["locked"])
    text = await invoke_tool_text(ws, "validate_path", path=path, response_format="json")
    record = json.loads(text)
    assert (record["readable"], record["writable"]) == (readable, writable)
    assert expected_cause in text
