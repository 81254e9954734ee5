"""Run the manual's examples, and compare their output with the documented output."""

import ast
import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys

import click
import pytest

from tests.docs import fork_server, pages
from tests.support import TXFS_COMMAND, require_program
from txfs.cli.app import app
from txfs.core import config
from txfs.tools import registry

SERVER_COMMANDS = ("txfs serve", "txfs ui")
PLACEHOLDERS_BY_PATTERN = {
    r"\d{4}-\d\d-\d\d": "DATE",
    r"\d\d:\d\d:\d\d(\.\d+)?": "TIME",
    r"in \d+ s\b": "in N s",
    r"[\d.]+ kB": "SIZE",
    r"127\.0\.0\.1:\d+": "ADDRESS",
    r"key=\S+": "KEY",
}


def normalize_output(text, home):
    text = text.replace(str(home), "/home/me")
    for pattern, name in PLACEHOLDERS_BY_PATTERN.items():
        text = re.sub(pattern, name, text)
    return text


@pytest.fixture(scope="module")
def fork_server_descriptor():
    if sys.platform == "win32":
        pytest.skip("The transcripts are for a POSIX shell")
    local_socket, remote_socket = socket.socketpair()
    command = [sys.executable, "-P", fork_server.__file__, "serve", str(remote_socket.fileno())]
    with subprocess.Popen(command, pass_fds=[remote_socket.fileno()]), local_socket:
        remote_socket.close()
        yield local_socket.fileno()


@pytest.fixture
def shell(fork_server_descriptor, home, store):
    """Return a function that runs commands in one bash process and returns each (output, exit status)."""

    def run_commands(commands):
        txfs = shlex.join([sys.executable, "-IS", fork_server.__file__, str(fork_server_descriptor)])
        lines = [f'txfs() {{ {txfs} "$@"; }}', "exec 2>&1"]
        lines += [f"{command}\nprintf '\\0%d\\0' $?" for command in commands]
        script = [require_program("bash"), "-c", "\n".join(lines)]
        result = subprocess.run(
            script, cwd=home, input=b"", stdout=subprocess.PIPE, pass_fds=[fork_server_descriptor]
        )
        parts = result.stdout.decode().split("\0")
        return list(zip(parts[:-1:2], map(int, parts[1::2]), strict=True))

    return run_commands


def read_startup_output(command, line_count, home):
    """Start a server command, return its first `line_count` output lines, and kill it."""
    directory = home / "shop"
    directory.mkdir(exist_ok=True)
    arguments, environment = [*TXFS_COMMAND, *shlex.split(command)[1:]], os.environ | {"TXFS_PORT": "0"}
    with subprocess.Popen(
        arguments, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            return "".join(process.stdout.readline() for _ in range(line_count))
        finally:
            process.kill()


@pytest.mark.parametrize("page", pages.find_pages_with_language("console"))
def test_transcript_matches_actual_output(page, shell, home):
    steps = pages.parse_transcript(page)
    assert steps
    results = iter(shell(command for command, _ in steps if not command.startswith(SERVER_COMMANDS)))
    actual, documented = "", ""
    for command, expected in steps:
        if command.startswith(SERVER_COMMANDS):
            output, status = read_startup_output(command, expected.count("\n"), home), 0
        else:
            output, status = next(results)
        actual += f"$ {command}\n{output}exit {status}\n"
        documented += f"$ {command}\n{expected}exit {int(bool(re.search('(?m)^Error: ', expected)))}\n"
    assert normalize_output(actual, home) == normalize_output(documented, home)


def test_readme_install_commands_configure_clients(shell, home):
    (block,) = (text for text in pages.get_code_blocks("README.md", "sh") if "txfs install" in text)
    (home / "project").mkdir()
    results = shell(line for line in block.splitlines() if line.startswith("txfs "))
    assert [status for _, status in results] == [0, 0, 0], results
    assert "txfs" in json.loads((home / ".claude.json").read_text())["mcpServers"]
    assert json.loads(results[-1][0])["mcpServers"]["txfs"]["args"][-2:] == ["serve", str(home / "project")]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_readme_serve_and_test_commands_work_in_fresh_clone(tmp_path):
    clone = tmp_path / "clone"
    subprocess.run([require_program("git"), "clone", "-q", pages.PROJECT_ROOT, clone], check=True)
    serve_command, test_command = pages.get_code_blocks("README.md", "sh")[:2]
    ping = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    with subprocess.Popen(
        serve_command, shell=True, cwd=clone, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        server.stdin.write(ping)
        server.stdin.flush()
        response = next(json.loads(line) for line in server.stdout if line.startswith("{"))
    assert (response["result"], server.returncode) == ({}, 0)
    environment = os.environ | {"PYTEST_ADDOPTS": "tests/store/test_migrations.py"}
    subprocess.run(test_command, shell=True, cwd=clone, env=environment, check=True)


@pytest.mark.parametrize("page", pages.find_pages_with_language("python"))
def test_python_examples_print_documented_output(page, home, store, monkeypatch, capsys):
    monkeypatch.chdir(home)
    namespace = {}
    for source, documented in zip(
        pages.get_code_blocks(page, "python"), pages.get_code_blocks(page, "text"), strict=True
    ):
        if coroutine := eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace):
            asyncio.run(coroutine)
        assert capsys.readouterr().out == documented


def test_config_samples_load(home):
    samples = pages.get_code_blocks("docs/reference/configuration.md", "toml")
    assert samples
    for sample in samples:
        (home / "sample.toml").write_text(sample)
        settings = config.load_settings({"config": str(home / "sample.toml")}, serving=True)
        assert registry.load_tools(settings.tools)


def parse_command_line(name, arguments):
    context = app.get_command(None, name).make_context(name, arguments, click.Context(app))
    if name == "install":  # `install` forwards unrecognized arguments to `serve`.
        parse_command_line("serve", list(context.params["words"]))


@pytest.mark.parametrize("page", pages.find_pages_with_language("sh"))
def test_shell_examples_parse(page):
    for line in "".join(pages.get_code_blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["txfs"]:
            parse_command_line(words[1], words[2:])
