"""End-to-end tests of the command line."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support import TXFS_COMMAND, invoke_tool_text, run_cli, snapshot_tree, write_files
from txfs import Replace
from txfs.cli.app import app


def test_every_command_has_help_with_an_example():
    for name in app.list_commands(None):
        result = CliRunner().invoke(app, [name, "--help"])
        assert result.exit_code == 0 and "txfs " in result.output.partition("Example")[2], name


def test_shell_completion():
    environment = {"_TXFS_COMPLETE": "bash_complete", "COMP_WORDS": "txfs call edit_", "COMP_CWORD": "2"}
    assert run_cli(env=environment).stdout.split() == ["plain,edit_file"]


async def test_json_output_matches_tool_reply(ws, root):
    await ws.write_file("sub/a.txt", "one\n", reason="Start")
    for command, arguments in {"history": {}, "diff": {}, "blame": {"path": "sub/a.txt"}}.items():
        stdout = run_cli(command, *arguments.values(), "--json", "-C", root).stdout
        tool_reply = await invoke_tool_text(ws, command, response_format="json", **arguments)
        assert json.loads(stdout) == json.loads(tool_reply)


@pytest.mark.slow
async def test_undo_without_id_reverts_agent_change_and_skips_external_edit(ws, root):
    write_files(root, {"sub/a.txt": "one\ntwo\n"})
    await ws.register_roots()
    await ws.edit_file("sub/a.txt", [Replace("one", "1")])
    write_files(root, {"sub/a.txt": "1\n2\n"})
    await ws.record()
    assert "reverted change 1" in run_cli("undo", cwd=root / "sub").stdout
    assert (root / "sub/a.txt").read_text() == "one\n2\n"
    assert "nothing_to_undo" in run_cli("undo", cwd=root, status=1).stderr
    run_cli("redo", cwd=root)
    assert run_cli("show", "sub/a.txt", "--at", "1", cwd=root).stdout == "1\ntwo\n"
    run_cli("undo", "--steps", "0", cwd=root, status=2)
    assert "No such kind" in run_cli("history", "--kind", "wirte", cwd=root, status=1).stderr


def run_in_terminal(*arguments, cwd, keystrokes=""):
    controller, terminal = os.openpty()
    with subprocess.Popen(
        [*TXFS_COMMAND, *arguments], cwd=cwd, stdin=terminal, stdout=terminal, stderr=terminal
    ):
        os.close(terminal)
        os.write(controller, keystrokes.encode())
        terminal_output = b""
        with pytest.raises(OSError):
            while True:
                terminal_output += os.read(controller, 4096)
    os.close(controller)
    return terminal_output.decode()


@pytest.mark.skipif(sys.platform != "linux", reason="uses a Linux pseudo-terminal")
async def test_terminal_gets_colour_prompt_and_escaped_control_codes(ws, other, root, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    await other.write_file("b.txt", "b\n")
    await ws.write_file("\x1b]0;name\x07", "\x1b[2J[red]text\n", reason="\x1b[2J")
    before = snapshot_tree(root)
    terminal_output = run_in_terminal("undo", cwd=root, keystrokes="n\n")
    assert "Undo this?" in terminal_output and "\x1b[31m-\\x1b[2J[red]text" in terminal_output
    assert (
        "\x1b[2J" not in terminal_output and "\x1b]" not in terminal_output and snapshot_tree(root) == before
    )
    run_in_terminal("undo", cwd=root, keystrokes="y\n")
    assert snapshot_tree(root).keys() == {"b.txt"}
