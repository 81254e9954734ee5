"""`txfs hook` as clients run it, and the listener that it starts."""

import asyncio
import socket
import stat

import psutil
import pytest

from tests.cli.hooks.agents import FakeAgent
from tests.support import run_cli, snapshot_tree, write_files
from txfs.cli.hooks import channel

pytestmark = pytest.mark.skipif(not channel.HAS_UNIX_SOCKETS, reason="there is no listener on this system")


def find_listeners(store):
    processes = psutil.process_iter(["cmdline"])
    return [
        p
        for p in processes
        if any(argument.startswith(f"{store}/hooks/") for argument in p.info["cmdline"] or ())
    ]


async def wait_for_listener_exit(store):
    while find_listeners(store):
        await asyncio.sleep(0.1)


@pytest.fixture(autouse=True)
def kill_listeners(store):
    yield
    for process in find_listeners(store):
        process.kill()


def make_process_delivery(root, *options, imported_modules=None):
    async def deliver(client, event):
        variables = {"PYTHONPROFILEIMPORTTIME": "1"}
        result = await asyncio.to_thread(
            run_cli, "hook", client, *options, cwd=root, input=event, env=variables
        )
        assert result.stdout == ""
        assert all(line.startswith("import time:") for line in result.stderr.splitlines()), result.stderr
        if imported_modules is not None:
            imported_modules.append({line.rpartition("|")[2].strip() for line in result.stderr.splitlines()})

    return deliver


@pytest.mark.slow
async def test_first_hook_starts_listener_and_later_hooks_skip_heavy_imports(ws, root, store):
    write_files(root, {"a": "one\n", "b": ""})
    before, imports = snapshot_tree(root), []
    agent = FakeAgent("claude", root, make_process_delivery(root, imported_modules=imports))
    await agent.run("sed -i.bak s/one/two/ a && rm b")
    await agent.write("c", "")
    assert "sqlalchemy" in imports[0]
    for modules in imports[1:]:
        assert "txfs.cli.hooks.main" in modules
        assert not modules & {"click", "asyncio", "socket", "json", "sqlalchemy", "txfs.workspace"}
    [listener], [socket_path] = find_listeners(store), store.glob("hooks/*.sock")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (socket_path, socket_path.parent)] == [0o600, 0o700]

    call = await agent.begin_tool_call("Bash", {"command": "touch d"})
    write_files(root, {"d": ""})
    listener.kill()
    await wait_for_listener_exit(store)
    await agent.end_tool_call(call)
    changes = (await ws.history(kind="run")).changes
    assert [(change.reason[:3], change.uncertain) for change in changes] == [("tou", False), ("sed", False)]
    await ws.undo(turn=True, anyones=True)
    assert snapshot_tree(root) == before

    assert len(find_listeners(store)) == 1
    channel.stop_listeners(str(store))
    await wait_for_listener_exit(store)


async def test_concurrent_hooks_share_one_listener_that_exits_when_idle(ws, root, store):
    deliver = make_process_delivery(root, "--idle", "1")
    agents = [FakeAgent("codex", root, deliver, name) for name in "abc"]
    writes = asyncio.gather(*(agent.write(agent.conversation, "") for agent in agents))
    max_listener_count = 0
    while not writes.done():
        max_listener_count = max(max_listener_count, len(find_listeners(store)))
        await asyncio.sleep(0.2)
    await writes
    assert max_listener_count == 1
    assert len({change.session for change in (await ws.history(kind="edit")).changes}) == 3
    await wait_for_listener_exit(store)


@pytest.mark.parametrize(
    ("arguments", "expected_stdout", "expected_message"),
    [
        (["hook", "gemini", "--idle=0", "--wrong"], "{}", "--wrong"),
        (["-C", ".", "hook", "cursor", "--idle", "0"], '{"continue": true}', "not JSON"),
        (["hook", "--idle=0"], "", "must be one of"),
    ],
)
async def test_invalid_usage_exits_0_and_is_reported_in_status(
    ws, root, store, arguments, expected_stdout, expected_message
):
    assert run_cli(*arguments, cwd=root, input=b"?").stdout == expected_stdout
    assert expected_message in (await ws.status()).problems[0].message
    assert find_listeners(store) == []


def test_unusable_store_exits_0(root):
    write_files(root, {"file": ""})
    result = run_cli(
        "hook",
        "claude",
        "--store",
        "file/store",
        cwd=root,
        input=FakeAgent("claude", root, None).make_event("Stop"),
    )
    assert (result.stdout, "Could not open the store" in result.stderr) == ("", True)


def test_unresponsive_listener_at_long_path_has_its_socket_unlinked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(channel, "_HEARTBEAT_TIMEOUT_SECONDS", 0.05)
    socket_path = tmp_path / ("long " * 30) / "socket"
    socket_path.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as unresponsive_socket:
        channel.call_with_relative_path(unresponsive_socket.bind, str(socket_path))
        unresponsive_socket.listen()
        assert not channel.send_message(str(socket_path), {})
    assert not socket_path.exists()
