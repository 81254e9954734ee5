"""Hooks under suspended processes, a full disk, process limits and a missing txfs."""

import asyncio
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import aclosing, contextmanager, suppress

import psutil
import pytest

from tests.cli.hooks.agents import FakeAgent
from tests.cli.hooks.test_hook_process import (
    find_listeners,
    kill_listeners,  # noqa: F401
)
from tests.faults.test_full_disk import fill_disk, small  # noqa: F401
from tests.support import TXFS_COMMAND, run_cli, snapshot_tree, write_files
from txfs import Options, Workspace
from txfs.cli.hooks.events import parse_event
from txfs.cli.hooks.handler import HookHandler
from txfs.cli.install import entries

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and a POSIX shell")

SECRET = "ghp_" + "a1B2c3D4e5" * 4
LOCK_HOLDER_SCRIPT = """
import asyncio, signal, sys, time
from txfs import Workspace
from txfs.history.scan.traversal import DirectoryScanResult
from txfs.store.database import Database

mode, root, store = sys.argv[1:]
owner, name = (Database, "commit") if mode == "store" else (DirectoryScanResult, "__init__")
original = getattr(owner, name)

def intercept(*arguments):
    if mode == "slow scan":
        print(flush=True)
        time.sleep(0.1)
    else:
        setattr(owner, name, original)
        signal.raise_signal(signal.SIGSTOP)  # With `os.kill`, this thread could run on and unlock.
    return original(*arguments)

async def main():
    async with Workspace(root, store=store) as workspace:
        await workspace.history()
        setattr(owner, name, intercept)
        await (workspace.begin_turn("") if mode == "store" else workspace.record())

asyncio.run(main())
"""


@contextmanager
def suspend_lock_holder(mode, root, store):
    """The process resumes and finishes its work when the block ends."""
    process = subprocess.Popen([sys.executable, "-c", LOCK_HOLDER_SCRIPT, mode, root, store])
    try:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        yield
        process.send_signal(signal.SIGCONT)
        assert process.wait(30) == 0
    finally:
        process.kill()
        process.wait()


def make_process_delivery(root, *options, durations=None, prefix=()):
    async def deliver(client, event):
        start, command = time.monotonic(), [*prefix, *TXFS_COMMAND, "hook", client, *map(str, options)]
        subprocess.run(command, cwd=root, input=event, check=True, capture_output=True, timeout=10)
        if durations is not None:
            durations.append(time.monotonic() - start)

    return deliver


@pytest.fixture
async def deliver(root, store):
    async with aclosing(HookHandler(use_watchers=True)) as handler:

        async def deliver(client, event):
            await asyncio.sleep(0.02)  # A real hook's startup time exceeds the mtime resolution.
            fields = {"directories": [], "flags": {}, "project": None, "cwd": str(root)}
            await asyncio.wait_for(handler.handle_message(fields | {"client": client, "event": event}), 10)
            await asyncio.sleep(0.02)

        yield deliver


async def summarize_history(workspace):
    changes = reversed((await workspace.history()).changes)
    return [
        (change.kind, sorted(workspace.show(entry.path) for entry in change.entries))
        for change in changes
        if change.kind != "snapshot"
    ]


async def wait_for_exit(process):
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.1)


def read_store_bytes(store):
    """In another process: closing a file drops this process's SQLite locks on it."""
    return subprocess.check_output(["find", store, "-type", "f", "-exec", "cat", "{}", "+"])


@pytest.mark.parametrize("mode", [pytest.param("store", marks=pytest.mark.long), "scan"])
@pytest.mark.slow
async def test_hooks_return_under_suspended_lock_holder_and_next_undo_reverts_the_turn(ws, root, store, mode):
    write_files(root, {"a": "one\n", "gone": "x", "mine": "old"})
    durations = []
    agent = FakeAgent("claude", root, make_process_delivery(root, durations=durations))
    await agent.run("echo earlier > kept")
    write_files(root, {"mine": "before the turn"})
    expected = snapshot_tree(root)
    durations.clear()
    with suspend_lock_holder(mode, root, store):
        await agent.submit_prompt(f"deploy with {SECRET}")
        await agent.run(f"API_KEY={SECRET} true; echo two > a; rm gone")
        await agent.stop()
        write_files(root, {"later": "after the turn"})
        assert SECRET.encode() not in read_store_bytes(store)
        assert {path.stat().st_mode & 0o777 for path in store.glob("hooks/spool/*")} == {0o600}
    assert max(durations) < 2
    run_cli("undo", "--turn", cwd=root)
    assert (root / "later").read_text() == "after the turn"
    (root / "later").unlink()
    assert snapshot_tree(root) == expected
    assert not list(store.glob("hooks/spool/*"))


async def test_history_replays_deferred_turns_in_order(ws, root, store, deliver):
    write_files(root, {"a": "", "d/b": "", "mine": ""})
    await ws.record()
    agent = FakeAgent("gemini", root, deliver)
    with suspend_lock_holder("store", root, store):
        await agent.submit_prompt("first")
        await agent.run("echo 1 > a; mkdir new; touch new/x")
        write_files(root, {"mine": "edited"})
        await agent.submit_prompt("second")
        await agent.write("new/y", "2")
        await agent.run("rm d/b")
        assert any("8 events are not in history" in p.message for p in (await ws.status()).problems)
    assert await summarize_history(ws) == [
        ("run", ["a", "new", "new/x"]),
        ("edit", ["new/y"]),
        ("external", ["mine"]),
        ("run", ["d/b"]),
    ]
    last, _, edit, first = (await ws.history()).changes[:4]
    assert first.turn != edit.turn == last.turn
    assert first.session == last.session
    assert "recorded late" in (await ws.status()).problems[0].message


async def test_replay_applies_the_deny_rules_of_the_hook_and_of_known_roots(
    ws, root, store, deliver, monkeypatch
):
    await ws.with_roots(root, Options(deny=["served"])).register_roots()
    monkeypatch.setenv("TXFS_DENY", "own")
    agent = FakeAgent("claude", root, deliver)
    await agent.run("true")
    with suspend_lock_holder("store", root, store):
        await agent.run("touch own served open")
    assert await summarize_history(ws) == [("run", ["open"])]


@pytest.mark.slow
async def test_suspended_listener_delays_one_hook_and_records_nothing_on_resume(ws, root, store):
    write_files(root, {"a": "one\n"})
    durations = []
    agent = FakeAgent("gemini", root, make_process_delivery(root, durations=durations))
    await agent.run("true")
    [listener] = find_listeners(store)
    listener.suspend()
    durations.clear()
    await agent.submit_prompt("first")
    await agent.run("echo two > a")
    assert len(find_listeners(store)) == 2
    assert max(durations) < 5
    listener.resume()
    await wait_for_exit(listener)
    await agent.run("touch b")
    assert await summarize_history(ws) == [("run", ["a"]), ("run", ["b"])]
    assert len({change.turn for change in (await ws.history(kind="run")).changes}) == 1


@pytest.mark.long
async def test_listener_suspended_inside_a_scan_does_not_record_the_command_as_external(ws, root, store):
    write_files(root, {"a": "one\n"} | {f"{number}/file": "" for number in range(1000)})
    agent = FakeAgent("claude", root, make_process_delivery(root))
    await agent.run("true")
    [listener] = find_listeners(store)
    subprocess.run("touch */file", shell=True, cwd=root, check=True)
    [heartbeat] = store.glob("locks/scan-*")
    heartbeat.unlink()

    def suspend_once_scanning():
        deadline = time.monotonic() + 10
        while not heartbeat.exists() and time.monotonic() < deadline:
            time.sleep(0.001)
        listener.suspend()

    suspend_task = asyncio.get_running_loop().run_in_executor(None, suspend_once_scanning)
    await agent.run("echo two > a; echo two > 999/file")
    await suspend_task
    assert list(store.glob("hooks/spool/*"))
    listener.resume()
    await wait_for_exit(listener)
    assert await summarize_history(ws) == [("run", ["999/file", "a"])]


async def test_hook_waits_for_progressing_first_scan_of_another_process(ws, root, store, deliver):
    write_files(root, {f"{number}/file": "old" for number in range(15)})
    expected = snapshot_tree(root)
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, "slow scan", root, store]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as scanner:
        scanner.stdout.readline()
        await FakeAgent("claude", root, deliver).run("rm */file")
        scanner.stdout.read()
    await ws.undo(turn=True, anyones=True)
    assert snapshot_tree(root) == expected
    assert (await ws.status()).problems == []


@pytest.mark.parametrize(
    ("has_reserve", "idle"), [(True, 900), pytest.param(True, 0, marks=pytest.mark.long), (False, 900)]
)
async def test_full_disk_during_turn_shows_in_status(root, small, has_reserve, idle):  # noqa: F811
    write_files(root, {"a": "one\n"})
    store = small / "store"
    agent = FakeAgent("claude", root, make_process_delivery(root, "--store", store, "--idle", idle))
    try:
        await agent.run("true")
        expected = snapshot_tree(root)
        if not has_reserve:
            for path in store.glob("hooks/reserve/[0-9]*"):
                path.unlink()
        with fill_disk(small):
            await agent.submit_prompt("go")
            await agent.run("head -c 300000 /dev/urandom > a")
            await agent.stop()
        async with Workspace(root, store=store) as workspace:
            messages = [problem.message for problem in (await workspace.status()).problems]
            assert any(("recorded late" if has_reserve else "were lost") in text for text in messages)
            if has_reserve:
                await workspace.undo(turn=True, anyones=True)
                assert snapshot_tree(root) == expected
    finally:
        for process in find_listeners(store):
            process.kill()


async def test_file_size_limit_of_first_hook_does_not_bind_later_hooks(ws, root, store):
    limited = make_process_delivery(root, prefix=["sh", "-c", 'ulimit -f 1000; exec "$@"', "sh"])
    await FakeAgent("claude", root, limited, "limited").run("true")
    await FakeAgent("claude", root, make_process_delivery(root)).run("head -c 2000000 /dev/urandom > big")
    assert (await ws.status()).problems == []
    assert await summarize_history(ws) == [("run", ["big"])]


def pipe_to_shell(command, data, directory):
    """Raises BrokenPipeError if `command` does not read all of `data`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, shell=True, cwd=directory, **pipes) as process:
        process.stdin.write(data)
        process.stdin.close()
        return process.stdout.read().decode().strip(), process.wait()


async def test_oversized_event_is_drained(ws, root):
    command = shlex.join([*TXFS_COMMAND, "hook", "gemini", "--idle=0"])
    assert pipe_to_shell(command, b" " * (66 * 2**20), root) == ("{}", 0)
    assert "exceeds 64 MiB" in (await ws.status()).problems[0].message


@pytest.mark.parametrize(
    ("client", "reply"), [("claude", ""), ("codex", ""), ("cursor", '{"continue": true}'), ("gemini", "{}")]
)
@pytest.mark.parametrize("is_installed", [True, False])
def test_installed_command_exits_0_with_one_neutral_reply(root, client, reply, is_installed):
    program = root / "it's here" / "txfs"
    if is_installed:
        write_files(root, {"it's here/txfs": f"#!/bin/sh\ncat >/dev/null; echo '{reply}'"})
        program.chmod(0o700)
    command = entries.format_hook_command([str(program), "hook", client], client)
    assert pipe_to_shell(command, b" " * 2**20, root) == (reply, 0)


@pytest.mark.parametrize("suffix", ["", " || true"])
def test_entries_without_fallback_are_upgraded_and_removed(root, suffix):
    handler = {"type": "command", "command": "'/my tools/txfs' hook gemini" + suffix}
    original = json.dumps({"hooks": {"BeforeTool": [{"hooks": [handler]}]}})
    upgraded = entries.parse_document("settings.json", original)
    argv = ["/my tools/txfs", "hook", "gemini"]
    command = entries.format_hook_command(argv, "gemini")
    entries.put_hooks(upgraded, "gemini", argv)
    assert [group["hooks"][0]["command"] for group in upgraded.value["hooks"]["BeforeTool"]] == [command]
    for document in (entries.parse_document("settings.json", original), upgraded):
        entries.remove_hooks(document, keep_table=False)
        assert document.value == {}


async def test_secrets_are_redacted_before_truncation_and_hashing(ws, root, store, deliver):
    agent = FakeAgent("gemini", root, deliver)
    await agent.submit_prompt("x " * 243 + SECRET)
    await agent.run("touch a #" + " x" * 88 + f" {SECRET}")
    async with ws.command("x " * 243 + SECRET):
        write_files(root, {"b": ""})
    assert SECRET[:10].encode() not in read_store_bytes(store)
    events = [
        agent.make_event(
            "BeforeTool", tool_name="run_shell_command", tool_input={"command": f"PASSWORD={pin} ./go"}
        )
        for pin in (1234, 5678)
    ]
    assert len({parse_event("gemini", event, None, "/").tool_call.key for event in events}) == 1
