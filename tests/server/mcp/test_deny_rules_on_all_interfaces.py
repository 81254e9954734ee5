"""Every tool, resource and prompt against every kind of denied path. New ones are covered automatically."""

import asyncio
import base64
import os
import sys
import threading
from contextlib import suppress

import pytest

from tests.support import invoke_tool, invoke_tool_text, raises_code, run_cli, snapshot_tree, write_files
from txfs import Options, Replace, TxfsError
from txfs.server.mcp import prompts, resources
from txfs.tools import registry

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="creates symlinks")

SECRET = "s3cr3t_c0ntent"
ALL_TOOLS = {**registry.load_tools(), **resources.RESOURCE_TOOLS, **prompts.PROMPTS}
PATH_ARGUMENTS = {"path", "paths", "source", "destination", "target_dir", "name", "new_name"}
DENIED_PATHS = [
    *(".env", ".ENV", "private", "private/hidden-name.py", "private/new.py", "open/../.env", "*", "**/*.py"),
    *("../outside", "../outside/hidden-name.py", "../outside/new.py", "../root-evil/hidden-name.py"),
    *("to-env", "to-private/hidden-name.py", "to-outside", "to-outside/hidden-name.py", "to-store/token"),
    *("~/.txfs", "~/.txfs/history.db", "~/.txfs/token", "~/.txfs/config.toml", "settings.toml", "hard-link"),
]
ARGUMENT_VALUES = {
    **dict.fromkeys(("content", "replace", "rewrite", "symptom"), "changed"),
    **dict.fromkeys(("query", "find"), "s3cr3t"),
    **dict.fromkeys(
        ("confirm", "overwrite", "recursive", "force", "include_content", "include_ignored"), True
    ),
    "edits": [{"old_text": "s3cr3t", "new_text": "changed"}],
    "to": "start",
    "action": "status",
    "change": 2,
}
VARIANTS = [{}, {"at": "start"}, {"start": "0"}, {"change": 2}, {"change": 4}, {"text": "s3cr3t"}]
VARIANTS += [{"of_session": "b", "all": True}, {"of_session": "b"}, {"dry_run": True}]


@pytest.fixture
async def restricted_workspace(ws, other, root, home, store):
    """A workspace whose store has the denied files' content, written by an unrestricted session."""
    parent, text = root.parent, f"x = '{SECRET}'\n"
    files = ["root/.env", "root/private/hidden-name.py", "outside/hidden-name.py", "root-evil/hidden-name.py"]
    write_files(
        parent, dict.fromkeys([*files, "root/settings.toml"], text) | {"root/open/a.py": "x = 'open'\n"}
    )
    write_files(store, {"token": text})
    for name, target in {
        "env": ".env",
        "private": "private",
        "outside": "../outside",
        "store": store,
    }.items():
        os.symlink(target, root / f"to-{name}")
    unrestricted = other.with_roots(
        [parent / "root", parent / "outside", parent / "root-evil"], Options(deny=["!.env"])
    )
    await unrestricted.checkpoint("start")
    for name in files:
        await unrestricted.append_file(parent / name, text)
    await unrestricted.lock_paths([parent / "outside/hidden-name.py", "private/hidden-name.py"])
    await unrestricted.unlock_paths(["private"])
    os.link(store / "token", root / "hard-link")
    return ws.with_roots([root, home], Options(deny=["private/"], closed_files=[str(root / "settings.toml")]))


def iter_arguments(tool):
    """Yield each denied path, and their allowed parent, in each path argument."""
    schema = registry.describe_tool(tool)["inputSchema"]
    names = schema["properties"].keys()
    defaults = {
        name: ARGUMENT_VALUES[name] for name in names & ARGUMENT_VALUES.keys() - {"change"}
    } | dict.fromkeys(names & PATH_ARGUMENTS, "open")
    defaults |= {"pattern": "x = $A" if "ast" in tool.name else "**"} if "pattern" in names else {}
    defaults |= {"change": 2} if "change" in schema.get("required", ()) else {}
    path_arguments = [{name: path} for name in names & PATH_ARGUMENTS for path in [*DENIED_PATHS, ".", "~"]]
    if "operations" in names:
        path_arguments = [
            {"operations": [{"op": op, **arguments}]}
            for path in [*DENIED_PATHS, "."]
            for op, arguments in [
                ("write", {"path": path, "content": "changed", "overwrite": True}),
                ("copy", {"source": path, "destination": "open/copy"}),
                ("copy", {"source": "open/a.py", "destination": path, "overwrite": True}),
            ]
        ]
    assert set(schema.get("required", ())) <= defaults.keys() | {"operations"}, (
        "give the new argument a value"
    )
    for variant in (candidate for candidate in VARIANTS if candidate.keys() <= names):
        yield from (defaults | variant | path_argument for path_argument in path_arguments or [{}])


@pytest.mark.parametrize("tool", ALL_TOOLS.values(), ids=ALL_TOOLS)
async def test_denied_paths_are_neither_revealed_nor_modified(restricted_workspace, root, store, tool):
    def snapshot_denied_paths():
        parent = root.parent
        files = (root / ".env", root / "settings.toml", store / "token")
        directories = (root / "private", parent / "outside", parent / "root-evil")
        return [
            *map(snapshot_tree, directories),
            *(file.read_bytes() for file in files),
            (store / "config.toml").exists(),
        ]

    before, valid_call_count = snapshot_denied_paths(), 0
    for arguments in iter_arguments(tool):
        result = await registry.call_tool(restricted_workspace, ALL_TOOLS, tool.name, arguments)
        output = " ".join(b if isinstance(b, str) else b.data.decode(errors="replace") for b in result.blocks)
        assert SECRET not in output and base64.b64encode(SECRET.encode()).decode()[2:-2] not in output, (
            arguments
        )
        assert "hidden-name" not in output or "hidden-name" in str(arguments), (arguments, output)
        assert result.code != "io" and snapshot_denied_paths() == before, (arguments, output)
        valid_call_count += not output.startswith(("Error: Wrong arguments", "Error: Unknown argument"))
    assert valid_call_count
    allowed_files = snapshot_tree(root / "open") if (root / "open").exists() else {}
    assert SECRET not in str(allowed_files)


async def test_directory_moves_only_if_its_denied_file_stays_denied(ws, root):
    write_files(root, {"app/.env": SECRET, "conf/prod/db.yml": SECRET})
    restricted = ws.with_roots(root, Options(deny=["conf/prod/"]))
    await restricted.move_file("app", "application")
    for attempt in (
        restricted.move_file("conf", "c"),
        restricted.delete_file("application", confirm=True, recursive=True),
    ):
        with raises_code("denied") as caught:
            await attempt
        assert "`deny`" in caught.value.hint


async def test_read_only_paths_and_allowed_extensions_are_enforced(ws, root):
    write_files(root, {"vendor/a.py": "a", "b.py": "b", "c.sh": "needle", "repo/.git/HEAD": "h"})
    restricted = ws.with_roots(root, Options(read_only_paths=["vendor/"], allowed_extensions=["py"]))
    assert await invoke_tool_text(restricted, "read_file", path="vendor/a.py") == "a"
    for name, arguments in [
        ("append_file", {"path": "vendor/a.py", "content": "!"}),
        ("move_file", {"source": "vendor", "destination": "mine"}),
        ("move_file", {"source": "b.py", "destination": "b.sh"}),
        ("read_file", {"path": "c.sh"}),
    ]:
        assert (await invoke_tool(restricted, name, **arguments)).code == "denied"
    assert not (await restricted.find_text("needle")).items
    before = snapshot_tree(root)
    await ws.delete_file("repo", confirm=True, recursive=True)
    await ws.undo()
    assert snapshot_tree(root) == before


@pytest.mark.slow
async def test_commands_enforce_rules_registered_by_server(ws, root):
    write_files(root, {"project/private/a": SECRET})
    await ws.with_roots(root / "project", Options(deny=["/private"])).register_roots()
    for directory in (root, root / "project", root / "project/private"):
        assert "[denied]" in run_cli("show", root / "project/private/a", cwd=directory, status=1).stderr


@pytest.mark.slow
async def test_concurrent_symlink_swap_cannot_escape_root(ws, root, tmp_path):
    outside = tmp_path.resolve() / "outside"
    write_files(outside, {"a.txt": f"{SECRET}\n"})
    write_files(root, {"real/a.txt": "inside\n"})
    os.symlink(outside, root / "link")
    before, stop_event = snapshot_tree(outside), threading.Event()

    def swap_repeatedly():
        while not stop_event.wait(0.0005):
            for name in ("real", "link"):
                with suppress(OSError):
                    os.rename(root / name, root / "sub")
                    stop_event.wait(0.002)
                    os.rename(root / "sub", root / name)

    swap_task, results = asyncio.create_task(asyncio.to_thread(swap_repeatedly)), []
    try:
        for _ in range(150):
            for operation in (
                ws.read_file("sub/a.txt"),
                ws.edit_file("sub/a.txt", [Replace("\n", "!\n")], with_diff=True),
                ws.delete_file("sub/a.txt", confirm=True, dry_run=True),
                ws.find_text("s3cr3t", "sub"),
            ):
                try:
                    results.append(str(await operation))
                except TxfsError as error:
                    results.append(error.code)
    finally:
        stop_event.set()
        await swap_task
    assert snapshot_tree(outside) == before and SECRET not in str(results)
    assert "outside_roots" in results and any("inside" in text for text in results)
    for temporary_file in root.rglob(".txfs-tmp-*"):  # Its directory was renamed during a write.
        temporary_file.unlink()
