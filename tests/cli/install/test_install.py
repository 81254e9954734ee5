"""`txfs install` and `txfs uninstall`, on a scratch home."""

import asyncio
import json
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.cli.hooks.agents import FakeAgent
from tests.support import TXFS_COMMAND, raises_code, run_cli, snapshot_tree, write_files
from txfs.cli.app import app
from txfs.cli.install import probe
from txfs.cli.install.clients import HOOKS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the paths are those of Linux")


@pytest.fixture
def invoke_cli(root, store, monkeypatch):
    """Invoke the CLI in this process, without the server probe."""

    async def fake_count_tools(command, variables, *, has_roots):
        return 1

    monkeypatch.setattr(probe, "count_tools", fake_count_tools)
    monkeypatch.chdir(root)

    def invoke_cli(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke_cli


def load_config(path):
    return (tomllib if path.suffix == ".toml" else json).loads(path.read_text())


def get_serve_arguments(path, table="mcpServers"):
    arguments = load_config(path)[table]["txfs"]["args"]
    return arguments[arguments.index("serve") + 1 :]


def snapshot_without_store(home):
    return {name: state for name, state in snapshot_tree(home).items() if not name.startswith(".txfs")}


@pytest.mark.parametrize(
    ("client", "table", "user_path", "project_path"),
    [
        ("claude-desktop", "mcpServers", ".config/Claude/claude_desktop_config.json", None),
        ("claude", "mcpServers", ".claude.json", ".mcp.json"),
        ("codex", "mcp_servers", ".codex/config.toml", ".codex/config.toml"),
        ("cursor", "mcpServers", ".cursor/mcp.json", ".cursor/mcp.json"),
        ("vscode", "servers", ".config/Code/User/mcp.json", ".vscode/mcp.json"),
        ("gemini", "mcpServers", ".gemini/settings.json", ".gemini/settings.json"),
        ("copilot", "mcpServers", ".copilot/mcp-config.json", ".github/mcp.json"),
        ("antigravity", "mcpServers", ".gemini/config/mcp_config.json", ".agents/mcp_config.json"),
    ],
)
def test_install_writes_config_file_of_each_client(
    invoke_cli, home, root, client, table, user_path, project_path
):
    invoke_cli("install", client, ".")
    assert get_serve_arguments(home / user_path, table) == [str(root)]
    assert Path(load_config(home / user_path)[table]["txfs"]["command"]).is_absolute()
    assert (home / user_path).stat().st_mode & 0o077 == 0
    assert snapshot_tree(root) == {}
    invoke_cli("install", client, "--project", status=0 if project_path else 2)
    if project_path:
        assert get_serve_arguments(root / project_path, table) == [str(root)]


@pytest.mark.slow
def test_install_probes_server_and_uninstall_reverts_it(home, root, store):
    original = '{\n  "secret": "hunter2"\n}\n'
    write_files(home, {"dotfiles/claude.json": original})
    (home / "dotfiles/claude.json").chmod(0o600)
    (home / ".claude.json").symlink_to("dotfiles/claude.json")
    before = snapshot_without_store(home)
    assert "The server starts and lists" in run_cli("install", "claude", root, "--hooks").stdout
    assert get_serve_arguments(home / "dotfiles/claude.json") == [str(root)]
    assert "PostToolUseFailure" in load_config(home / ".claude/settings.json")["hooks"]
    run_cli("uninstall", "claude")
    assert snapshot_without_store(home).items() >= before.items()
    assert load_config(home / ".claude/settings.json") == {}
    assert not (store / "setup").exists()


def test_failed_probe_changes_nothing(home, root, store):
    message = run_cli("install", "cursor", root, "--tools", "nonsense", status=1).stderr
    assert "failed to start or respond" in message
    assert "nonsense" in message.partition("Server output")[2]
    assert snapshot_without_store(home) == {}


@pytest.mark.parametrize("script", ["print('Welcome!')", "print(3)", "pass"])
async def test_probe_rejects_invalid_response(script):
    with raises_code("unavailable"):
        await probe.count_tools([sys.executable, "-c", f"input(); {script}"], {}, has_roots=False)


def test_malformed_hooks_file_aborts_all_edits(invoke_cli, home):
    write_files(home, {".codex/hooks.json": "{oops", ".codex/config.toml": "# mine\n"})
    before = snapshot_without_store(home)
    assert "hooks.json" in invoke_cli("install", "codex", ".", "--hooks", status=1).stderr
    assert snapshot_without_store(home) == before


def test_reinstall_keeps_directories_and_options_and_updates_hooks(invoke_cli, home, root, tmp_path):
    write_files(root, {"a/": "", "b/": ""})
    custom_store = tmp_path.resolve() / "store"
    invoke_cli("install", "claude", "a", "--read-only", "--tools", "all", "--store", custom_store)
    invoke_cli("install", "claude", "--hooks")
    options = ["--read-only", "--tools", "all", "--store", str(custom_store)]
    assert get_serve_arguments(home / ".claude.json") == [str(root / "a"), *options]
    before = snapshot_without_store(home)
    assert invoke_cli("install", "claude", "--hooks").stdout.count("Already installed") == 2
    assert snapshot_without_store(home) == before
    invoke_cli("install", "claude", "b")
    [group] = load_config(home / ".claude/settings.json")["hooks"]["Stop"]
    assert group["hooks"][0]["command"].endswith(f" hook claude {root / 'b'} --store {custom_store}")
    invoke_cli("uninstall", "claude", "--hooks")
    assert load_config(home / ".claude/settings.json") == {}
    assert get_serve_arguments(home / ".claude.json") == [str(root / "b"), *options]


def test_default_directory_depends_on_client(invoke_cli, home, root):
    def get_printed_arguments(client):
        return json.loads(invoke_cli("install", client, "--print").stdout)["mcpServers"]["txfs"]["args"]

    assert get_printed_arguments("claude")[-1] == "serve"
    assert get_printed_arguments("claude-desktop")[-2:] == ["serve", str(root)]
    assert (
        "contains the home directory" in invoke_cli("-C", home, "install", "claude-desktop", status=1).stderr
    )


@pytest.mark.parametrize("argv", [["zed", "."], ["."], []])
def test_print_supports_unknown_client_and_writes_nothing(invoke_cli, home, root, argv):
    entry = json.loads(invoke_cli("install", *argv, "--print").stdout)["mcpServers"]["txfs"]
    assert entry["args"][-2:] == ["serve", str(root)]
    assert snapshot_without_store(home) == {}


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["install", "zed"], 2, "--print"),
        (["install"], 2, "claude-desktop"),
        (["install", "vscode", "--hooks"], 2, "--hooks works with"),
        (["install", "claude", "--hoks"], 2, "--hooks"),
        (["install", "claude", "missing"], 1, "Directory not found"),
        (["install", "claude", "${HOME}"], 1, "would misread"),
        (["uninstall", "cursor"], 0, "No txfs server"),
    ],
)
def test_invalid_usage_is_reported_and_changes_nothing(invoke_cli, home, root, argv, status, message):
    write_files(root, {"${HOME}/": ""})
    assert message in invoke_cli(*argv, status=status).output
    assert snapshot_without_store(home) == {}


def test_client_environment_variable_relocates_config(invoke_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    invoke_cli("install", "codex", "--hooks")
    assert set(snapshot_tree(tmp_path / "codex")) == {"config.toml", "hooks.json"}


@pytest.mark.parametrize("is_project", [False, True])
def test_opencode_gets_a_plugin_that_uninstall_deletes(invoke_cli, home, root, is_project):
    flags = ["--project"] if is_project else []
    config = root / "opencode.json" if is_project else home / ".config/opencode/opencode.json"
    plugin = (root / ".opencode" if is_project else config.parent) / "plugins/txfs.js"
    invoke_cli("install", "opencode", ".", "--read-only", *flags)
    invoke_cli("install", "opencode", "--hooks", *flags)
    entry = load_config(config)["mcp"]["txfs"]
    assert (entry["type"], entry["command"][-3:]) == ("local", ["serve", str(root), "--read-only"])
    assert json.dumps(str(root)) in plugin.read_text()
    assert invoke_cli("install", "opencode", *flags).stdout.count("Already installed") == 2
    invoke_cli("uninstall", "opencode", *flags)
    assert (load_config(config), plugin.exists()) == ({}, False)


def test_unrelated_opencode_plugin_is_preserved(invoke_cli, home):
    write_files(home, {".config/opencode/plugins/txfs.js": "// mine"})
    before = snapshot_without_store(home)
    assert "another plugin" in invoke_cli("install", "opencode", "--hooks", status=1).stderr
    invoke_cli("uninstall", "opencode")
    assert snapshot_without_store(home) == before


def test_copilot_hook_file_stays_valid_after_uninstall(invoke_cli, root):
    invoke_cli("install", "copilot", "--hooks", "--project")
    assert set(load_config(root / ".github/hooks/txfs.json")["hooks"]) == set(HOOKS["copilot"].events)
    invoke_cli("uninstall", "copilot", "--project")
    assert load_config(root / ".github/hooks/txfs.json") == {"version": 1, "hooks": {}}


@pytest.fixture
def previous_release_config(home, root, tmp_path):
    """The files that `txfs install CLIENT --hooks` of release 0.1.0 wrote for each of its clients."""
    program = tmp_path / "bin/txfs"
    write_files(tmp_path, {"bin/txfs": f'#!/bin/sh\nexec {shlex.join(TXFS_COMMAND)} "$@" --idle 0'})
    program.chmod(0o700)
    files = json.loads(Path(__file__).with_name("release_0_1_0.json").read_text())
    for name, text in files.items():
        write_files(home, {name: text.replace("@TXFS@", str(program)).replace("@ROOT@", str(root))})


def list_hook_commands(client):
    """Return the commands of the client's per-user hooks, by event name."""
    hooks = load_config(Path(HOOKS[client].location.get_path(None)))["hooks"]
    return {
        event: [handler["command"] for group in groups for handler in group.get("hooks", [group])]
        for event, groups in hooks.items()
    }


@pytest.mark.parametrize("client", ["claude", "codex", "cursor", "gemini"])
def test_install_upgrades_entries_of_previous_release(invoke_cli, previous_release_config, client):
    invoke_cli("install", client)
    commands = list_hook_commands(client)
    assert set(commands) == set(HOOKS[client].events)
    [(command,)] = set(map(tuple, commands.values()))
    assert command.startswith("/bin/sh -c ")


async def test_entries_of_previous_release_keep_recording(ws, root, previous_release_config):
    async def run_hook(client, event):
        [command] = list_hook_commands(client)[json.loads(event)["hook_event_name"]]
        await asyncio.to_thread(subprocess.run, command, shell=True, input=event, cwd=root, check=True)

    await FakeAgent("codex", root, run_hook).write("a", "")
    assert [change.session for change in (await ws.history(kind="edit")).changes] == ["codex-1"]
