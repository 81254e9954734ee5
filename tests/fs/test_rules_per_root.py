"""Each root's access rules apply to that root alone, and are remembered for commands and hooks."""

import pytest

from tests.support import (
    call_mcp_tool,
    connect_stdio,
    invoke_tool_text,
    raises_code,
    run_cli,
    snapshot_tree,
    write_files,
)
from txfs import Options
from txfs.cli.hooks.handler import resolve_target
from txfs.core import config

pytestmark = pytest.mark.anyio


async def serve_root(ws, directory, **flags):
    """Store the rules as a server with these flags does at its start."""
    await ws.with_roots(directory, config.load_settings(flags, serving=True).options).register_roots()


async def open_command(ws, *directories, **flags):
    return await ws.with_roots(directories, config.load_settings(flags).options).in_known_roots()


def list_readable(workspace, root, *names):
    return [name for name in names if workspace.sandbox.is_readable(str(root / name))]


async def test_exception_does_not_apply_to_another_root_of_a_command(ws, root):
    write_files(root, {"a/.env": "A=1\n", "b/.env": "B=1\n"})
    await serve_root(ws, root / "a", deny=["!.env"])
    command = ("-C", root / "b", "-C", root / "a", "call", "read_file")
    assert "[denied]" in run_cli(*command, '{"path": ".env"}', status=1).stderr
    two_root_workspace = await open_command(ws, root / "b", root / "a")
    assert [hit.text for hit in (await two_root_workspace.find_text("=1", root / "a")).items] == ["A=1"]
    assert not (await two_root_workspace.find_text("=1", root / "b")).items


async def test_deny_pattern_does_not_apply_to_another_root(ws, root):
    await serve_root(ws, root / "a", deny=["notes"])
    two_root_workspace = await open_command(ws, root / "a", root / "b")
    assert list_readable(two_root_workspace, root, "a/notes", "b/notes") == ["b/notes"]


async def test_hook_with_two_roots_records_only_the_excepted_secret(ws, root):
    write_files(root, {"a/.env": "A=1\n", "b/.env": "B=1\n"})
    await serve_root(ws, root / "a", deny=["!.env"])
    target = await resolve_target(ws, [str(root / "b"), str(root / "a")], [], config.load_settings().options)
    await target.workspace.checkpoint()
    changes = (await ws.with_roots(root, Options(deny=["!.env"])).history()).changes
    secrets = [ws.show(e.path) for change in changes for e in change.entries if e.path.endswith(".env")]
    assert secrets == ["a/.env"]


async def test_narrowed_hook_anchors_remembered_patterns_at_the_served_root(ws, root):
    await serve_root(ws, root, deny=["!/.env", "/build", "!/app/test.pem"])
    app = [str(root / "app")]
    target = await resolve_target(ws, app, app, config.load_settings().options)
    names = ("app/.env", "app/build", "app/test.pem")
    assert list_readable(target.workspace, root, *names) == ["app/build", "app/test.pem"]


@pytest.mark.parametrize(
    ("outer", "inner", "readable_from"),
    [
        (["!.env"], [".env"], []),
        (["!.env"], [], []),
        (["app/.env"], ["!.env"], []),
        ([], ["!.env"], ["inner"]),
        (["!.env"], ["!.env"], ["outer", "inner", "both"]),
    ],
)
async def test_either_nested_root_can_deny_a_path(ws, root, outer, inner, readable_from):
    await serve_root(ws, root, deny=outer)
    await serve_root(ws, root / "app", deny=inner)
    commands = {"outer": [root], "inner": [root / "app"], "both": [root, root / "app"]}
    actual = [
        n for n, roots in commands.items() if list_readable(await open_command(ws, *roots), root, "app/.env")
    ]
    assert actual == readable_from


@pytest.mark.parametrize("operation", ["move_file", "copy_file"])
@pytest.mark.parametrize(("source", "destination"), [("a", "b"), ("b", "a")])
async def test_secret_cannot_cross_between_roots_with_different_rules(
    ws, root, operation, source, destination
):
    write_files(root, {"a/conf/.env": "A=1\n", "b/conf/.env": "B=1\n"})
    await serve_root(ws, root / "a", deny=["!.env"])
    two_root_workspace, before = await open_command(ws, root / "a", root / "b"), snapshot_tree(root)
    with raises_code("denied"):
        await getattr(two_root_workspace, operation)(root / source / "conf", root / destination / "new")
    assert snapshot_tree(root) == before


async def test_anchored_server_exception_does_not_start_at_a_user_root(ws, root, store):
    write_files(store, {"config.toml": f"roots = ['{root}']\ndeny = ['!/.env', '/docs/private']\n"})
    settings = config.load_settings(serving=True)
    options = settings.get_user_options(
        config.User(deny=["!/test.pem", "!private"], roots=[str(root / "docs")])
    )
    names = ("docs/.env", "docs/private", "docs/test.pem")
    assert list_readable(ws.with_roots(root / "docs", options), root, *names) == ["docs/test.pem"]


@pytest.mark.slow
async def test_remembered_read_only_refuses_commands_until_overridden(ws, root):
    write_files(root, {"a.txt": "one\n"})
    async with connect_stdio(root, "--read-only") as client:
        await call_mcp_tool(client, "read_file", path="a.txt")
    write = ("call", "write_file", '{"path": "b.txt", "content": "two"}')
    error = run_cli(*write, cwd=root, status=1).stderr
    assert f"remembered from the last server of {root}" in error
    assert "TXFS_READ_ONLY=0" in error
    assert not (root / "b.txt").exists()
    run_cli(*write, cwd=root, env={"TXFS_READ_ONLY": "0"})
    assert (root / "b.txt").read_text() == "two"


async def test_remembered_read_only_allows_scans_and_writes_to_other_roots(ws, root):
    write_files(root, {"a/x.txt": "one\n", "b/": ""})
    await serve_root(ws, root / "a", read_only=True)
    two_root_workspace = await open_command(ws, root / "a", root / "b")
    await two_root_workspace.checkpoint("start")
    await two_root_workspace.begin_command("edit")
    write_files(root, {"a/x.txt": "changed\n"})
    await two_root_workspace.end_command("edit", kind="run", reason="edit")
    latest = (await two_root_workspace.history()).changes[0]
    assert [ws.show(entry.path) for entry in latest.entries] == ["a/x.txt"]
    with raises_code("denied"):
        await two_root_workspace.undo(latest.id)
    with raises_code("denied"):
        await two_root_workspace.restore("start", confirm=True)
    await two_root_workspace.write_file(root / "b/y.txt", "two\n")
    assert (root / "a/x.txt").read_text() == "changed\n"


@pytest.mark.parametrize(
    ("setting", "value", "override"),
    [("allowed_extensions", "md", "[]"), ("read_only_paths", "*.py", "!a.py"), ("deny", "*.py", "!a.py")],
)
async def test_remembered_rule_names_its_override(ws, root, monkeypatch, setting, value, override):
    await serve_root(ws, root, **{setting: [value]})
    command = await open_command(ws, root)
    await command.write_file("a.md", "")
    with raises_code("denied") as caught:
        await command.write_file("a.py", "")
    assert f"TXFS_{setting.upper()}=" in caught.value.hint
    assert value in await invoke_tool_text(command, "validate_workspace")
    monkeypatch.setenv(f"TXFS_{setting.upper()}", override)
    await (await open_command(ws, root)).write_file("a.py", "")
    assert (root / "a.py").exists()


async def test_read_only_of_enclosing_root_does_not_apply_to_inner_root(ws, root):
    write_files(root, {"app/": ""})
    await serve_root(ws, root, read_only=True, read_only_paths=["*.lock"])
    await serve_root(ws, root / "app")
    command = await open_command(ws, root / "app")
    await command.write_file("a.txt", "")
    with raises_code("denied"):
        await command.write_file("a.lock", "")


@pytest.mark.parametrize("deletes_file", [False, True])
async def test_rule_removed_from_config_file_is_not_remembered(ws, root, store, deletes_file):
    write_files(store, {"config.toml": "deny = ['a.py']\nread_only = true\nallowed_extensions = ['md']\n"})
    await serve_root(ws, root, deny=["b.py"])
    write_files(store, {"config.toml": ""})
    if deletes_file:
        (store / "config.toml").unlink()
    command = await open_command(ws, root)
    await command.write_file("a.py", "")
    assert list_readable(command, root, "a.py", "b.py") == ["a.py"]


async def test_rules_of_a_config_file_that_commands_do_not_read_are_remembered(ws, root, home):
    write_files(home, {"server.toml": "read_only_paths = ['*.lock']\n"})
    await serve_root(ws, root, config=str(home / "server.toml"))
    with raises_code("denied"):
        await (await open_command(ws, root)).write_file("a.lock", "")


async def test_config_file_exception_does_not_override_a_remembered_flag(ws, root, store):
    write_files(store, {"config.toml": "deny = ['!.env']\n"})
    await serve_root(ws, root, deny=[".env"])
    assert list_readable(await open_command(ws, root), root, ".env") == []


async def test_status_reports_remembered_read_only(ws, root):
    await serve_root(ws, root, read_only=True)
    assert (await (await open_command(ws, root)).status()).read_only
