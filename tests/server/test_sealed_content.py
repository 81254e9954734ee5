"""No interface shows the content of a secret or the key, and the store holds neither it nor its digest."""

import base64
import hashlib
import itertools
import re
import shutil
import subprocess
import sys
from contextlib import aclosing, suppress

import pytest
from bs4 import BeautifulSoup

from tests.cli.hooks.agents import FakeAgent
from tests.faults.injector import KILL, sweep_faults
from tests.history.test_backup_tiers import run_git, run_shell
from tests.history.test_tier_transitions import create_database, write_to_wal
from tests.server.mcp.http_server import connect_client, run_http_server
from tests.server.mcp.test_deny_rules_on_all_interfaces import ALL_TOOLS, ARGUMENT_VALUES, PATH_ARGUMENTS
from tests.server.web.conftest import WebClient
from tests.support import TXFS_COMMAND, connect_stdio, invoke_tool_text, write_files
from txfs import Options, Write
from txfs.cli.hooks.handler import HookHandler
from txfs.tools import registry

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell")

MARKER = "zqmarkerqz"
SECRET_PATHS = [".env", "app/.env", "data/tls.pem", ".ssh/config", ".git/deploy.key", "zqname.pem"]
PATHS = [
    ".",
    ".env",
    "link",
    "service",
    "data/tls.pem",
    "vault.key-wal",
    ".git/deploy.key",
    "*",
    "~/.txfs.key",
]
COMMANDS = [
    "cp app.py .env",
    f"echo {MARKER} >> .env",
    "mv app service; ln -s .env link",
    "rm zqn*; mv data/tls.pem data/old.pem",
    "echo '*.log' > .gitignore; git add -f data",
    "rm -rf .ssh .git vault.*",
]
VARIANTS = [{}, {"at": "start"}, {"start": "0"}, {"text": "marker"}, {"deleted": True}, {"change": 2}]


def make_secret(path):
    return f"x = '{MARKER} {path}'\n"


@pytest.fixture
async def check_output(ws, root, home, store):
    """Let an agent damage the secrets. Yield a check for output, and finally apply it to the store."""
    write_files(root, {".gitignore": ".env\ndata/\n", "app.py": "app\n", "app/a.py": "a\n"})
    run_git(root, "init", "-q")
    write_files(root, {path: make_secret(path) for path in SECRET_PATHS})
    create_database(root / "vault.key", 1)
    write_to_wal(root / "vault.key", f"insert into t values ('{MARKER}')")
    wal_digest = hashlib.sha256((root / "vault.key-wal").read_bytes()).digest()
    await ws.checkpoint("start")
    async with aclosing(HookHandler(use_watchers=False)) as handler:
        fields = {"directories": [], "flags": {}, "project": None, "cwd": str(root)}
        agent = FakeAgent(
            "claude",
            root,
            lambda client, event: handler.handle_message({"client": client, "event": event} | fields),
        )
        await agent.submit_prompt("clean up")
        for command in COMMANDS:
            await agent.run(command)
        await agent.write(".env", make_secret("edited"))
    for _ in range(2):  # As the owner, so that the secrets pass through the journal.
        await ws.as_owner().undo(anyones=True, steps=2)
        await ws.as_owner().redo()
    digests = [hashlib.sha256(make_secret(path).encode()).digest() for path in (*SECRET_PATHS, "edited")]
    digests.append(wal_digest)
    key = (home / ".txfs.key").read_bytes().strip()
    needles = [MARKER.encode(), key, *(d[:8] for d in digests), *(d[:8].hex().encode() for d in digests)]
    needles += [base64.b64encode(f"{'  '[:n]}{MARKER}".encode())[4:12] for n in range(3)]

    def check_output(output, context=None, *, is_owner=False):
        data = output if isinstance(output, bytes) else str(output).encode()
        assert not [needle for needle in needles if needle in data], (context, output)
        assert is_owner or b"zqname" not in data, (context, output)

    check_output(agent.replies)
    yield check_output
    # In another process: closing the database's files here would drop this process's SQLite locks.
    files = [path for path in store.rglob("*") if path.is_file()]
    check_output(subprocess.check_output(["cat", *files]).replace(b"zqname", b""), "store")


def iter_tool_calls():
    for tool in ALL_TOOLS.values():
        names = registry.describe_tool(tool)["inputSchema"]["properties"].keys()
        values = ARGUMENT_VALUES | {"query": "marker", "find": "marker", "dry_run": True}
        values |= {"pattern": "x = $A" if "ast" in tool.name else "**", "destination": "copy"}
        defaults = {name: values[name] for name in names & values.keys() - {"change"}}
        paths = [dict.fromkeys(names & PATH_ARGUMENTS - defaults.keys(), path) for path in PATHS]
        variants = [variant for variant in VARIANTS if variant.keys() <= names]
        for path, variant in itertools.product(paths if paths[0] else [{}], variants):
            yield tool.name, defaults | path | variant


@pytest.mark.slow
async def test_tools_show_no_secret(ws, root, home, check_output):
    workspace = ws.with_roots([root, home], Options(deny=["!.txfs.key"]))
    for name, arguments in iter_tool_calls():
        check_output(await registry.call_tool(workspace, ALL_TOOLS, name, arguments), (name, arguments))
    check_output(await invoke_tool_text(ws, "restore", to="start", confirm=True, force=True))
    assert (root / ".git/HEAD").exists() and not (root / "zqname.pem").exists()
    assert re.search(r"secrets: \d files\n", await invoke_tool_text(ws, "status"))


@pytest.mark.long
async def test_timeline_and_export_show_no_secret_and_the_owner_restores_it(ws, root, tmp_path, check_output):
    client, owner = await WebClient(ws).log_in(), ws.as_owner()
    pending, visited = ["", "?q=marker", *(f"{page}?path=.env" for page in ("", "blame"))], set()
    while pending and len(visited) < 40:
        visited.add(url := pending.pop(0))
        check_output(text := (await client.http.get(url)).text, url, is_owner=True)
        links = (link["href"] for link in BeautifulSoup(text, "html.parser").select("a[href*='id=']"))
        pending += [link for link in dict.fromkeys(links) if link not in (*visited, *pending)]
    assert len(visited) > 10
    await owner.export("start", tmp_path / "export")
    assert (tmp_path / "export/app.py").exists()
    exported = [p for p in (tmp_path / "export").rglob("*") if p.is_file()]
    check_output(b"".join(path.read_bytes() for path in exported))
    for path in (None, ".env"):
        outcome = await owner.restore("start", path=path, confirm=True, force=True, with_diff=True)
        check_output(outcome, is_owner=True)
    assert [(root / path).read_text() for path in SECRET_PATHS] == list(map(make_secret, SECRET_PATHS))


@pytest.mark.long
@pytest.mark.parametrize("token", [None, "w", "a"], ids=["stdio", "HTTP user", "read-only HTTP user"])
async def test_mcp_clients_see_no_secret(root, tmp_path, check_output, token):
    import mcp_types as types
    from mcp import MCPError

    async def call_everything(client):
        calls = [client.call_tool(name, arguments) for name, arguments in iter_tool_calls()]
        for path in PATHS:
            uris = [f"txfs://files/{path}", f"txfs://files/{path}?at=start", f"txfs://history/{path}"]
            calls += map(client.read_resource, uris)
        calls += (client.read_resource(f"txfs://changes/{change}") for change in range(1, 13))
        for prompt in (await client.list_prompts()).prompts:
            reference = types.PromptReference(type="ref/prompt", name=prompt.name)
            for value in ("2", ".env", ""):
                arguments = {argument.name: value for argument in prompt.arguments}
                calls.append(client.get_prompt(prompt.name, arguments))
                calls += (client.complete(reference, {"name": name, "value": ""}) for name in arguments)
        for call in calls:
            try:
                check_output(await call)
            except MCPError as error:
                check_output(error)

    config = tmp_path / "config.toml"
    config.write_text(
        f"roots = ['{root}']\ntools = ['all']\n[users.writer]\ntoken = 'w'\ndeny = ['data/']\n"
        "[users.auditor]\ntoken = 'a'\nread_only = true\n"
    )
    if token is None:
        async with connect_stdio(root, "--tools", "all") as client:
            await call_everything(client)
    else:
        with run_http_server("--config", config) as server:
            async with connect_client(server.url, token) as client:
                await call_everything(client)


@pytest.mark.long
async def test_commands_show_no_secret_with_any_key(root, home, check_output):
    def run_commands(*commands):
        for command in commands:
            process = subprocess.run([*TXFS_COMMAND, *command.split()], cwd=root, capture_output=True)
            assert process.returncode in (0, 1) and b"Traceback" not in process.stderr, command
            check_output(process.stdout + process.stderr, command, is_owner=True)

    with_json = ["history", "history .env", "history --deleted", "status", "audit", "check", "checkpoint"]
    with_json += ["show 2", "undo 2 --dry-run", "restore start .env --dry-run", "blame .env", "gc"]
    run_commands(*with_json, *(f"{command} --json" for command in with_json))
    run_commands("diff 2", "diff start", "diff start --path .env", "show .env --at start")
    key = (key_path := home / ".txfs.key").read_text()
    for replace_key in (lambda: key_path.write_text("ab" * 32), key_path.unlink):
        replace_key()
        run_commands("restore start .env --yes", "status", "check")
        assert (root / ".env").read_text() == make_secret("edited")
    key_path.write_text(key)
    run_commands("restore start .env --yes")
    assert (root / ".env").read_text() == make_secret(".env")
    run_commands("forget .env --yes --json")


@pytest.mark.long
async def test_interrupted_restore_leaks_no_secret(ws, root, check_output):
    owner = ws.as_owner()
    for fault in sweep_faults(KILL):
        write_files(root, {path: make_secret(path) for path in (".ssh/config", "data/tls.pem")})
        await run_shell(owner, "rm -r .ssh; cp service/.env data/tls.pem")
        with fault:
            await owner.undo()
        for path in root.glob(".txfs-tmp-*"):
            assert not ws.sandbox.is_readable(str(path))
        with suppress(FileNotFoundError):  # The user writes before recovery runs.
            (root / ".ssh/added").write_text(make_secret("edited"))
        write_files(root, {"data/tls.pem": make_secret("edited")})
        check_output(await invoke_tool_text(ws, "status"))
        check_output(await ws.find_text("marker"))
        assert not list(root.glob(".txfs-tmp-*"))
        shutil.rmtree(root / ".ssh", ignore_errors=True)


@pytest.mark.long
async def test_secret_added_to_the_directory_of_an_interrupted_write_is_kept(ws, root, check_output):
    for index, fault in enumerate(sweep_faults(KILL)):
        with fault:
            await ws.apply([Write(f"new{index}/a", "a"), Write(f"z{index}", "z")])
        if is_created := (root / f"new{index}").exists():
            write_files(root, {f"new{index}/.env": make_secret("edited")})
        write_files(root, {f"z{index}": "the user's"})
        check_output(await invoke_tool_text(ws, "status"))
        assert (root / f"new{index}/.env").exists() is is_created
