"""Real servers apply batches to the same files, and are killed at random times."""

import json
import multiprocessing
import os
import random
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.faults.trial import LONG_MARKS
from tests.support import parse_change_id, write_files
from txfs import Workspace
from txfs.__main__ import main
from txfs.store.database import FILE_NAME
from txfs.store.write_transactions import WritePhase
from txfs.tools.registry import TOOLSETS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="servers are forked")

SHARED_FILES = [f"{directory}/{number}.txt" for directory in ("left", "right") for number in range(3)]
SERVER_COUNT, BATCHES_PER_SERVER = 3, 2
PRELOADED_MODULES = [
    __name__,
    "txfs.cli.app",
    "txfs.cli.commands.serve",
    "txfs.server.mcp.stdio",
    "chardet",
    "uvloop",
]
PRELOADED_MODULES += [f"txfs.tools.{toolset.replace('-', '_')}" for toolset in TOOLSETS]


def _serve(requests, replies, arguments, environment):
    os.dup2(requests.fileno(), 0)
    os.dup2(replies.fileno(), 1)
    os.environ.clear()
    os.environ.update(environment)
    with open(0) as sys.stdin, open(1, "w") as sys.stdout:
        sys.argv = ["txfs", "serve", *arguments]
        main()


class ForkedServer:
    """`txfs serve`, forked from a process that has done its imports, which dominate startup time."""

    def __init__(self, root, session):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        (child_stdin, self._requests), (self._replies, child_stdout) = (
            context.Pipe(False),
            context.Pipe(False),
        )
        arguments = child_stdin, child_stdout, [str(root), "--session", session], dict(os.environ)
        self.session = session
        self._process = context.Process(target=_serve, args=arguments)
        with child_stdin, child_stdout:
            self._process.start()
        self._lines = os.fdopen(self._replies.fileno(), "rb", closefd=False)
        client = {"name": "stress", "version": "1"}
        initialize_params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        self._send(id="hello", method="initialize", params=initialize_params)
        self._lines.readline()
        self._send(method="notifications/initialized")
        self.call_and_wait("status")

    def _send(self, **message):
        with os.fdopen(self._requests.fileno(), "w", closefd=False) as pipe:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=pipe)

    def call(self, key, tool, **arguments):
        self._send(id=key, method="tools/call", params={"name": tool, "arguments": arguments})

    def read_replies(self, count):
        """Return up to `count` reply texts by request key; fewer if the server was killed."""
        texts = {}
        while len(texts) < count and (line := self._lines.readline()).endswith(b"\n"):
            reply = json.loads(line)
            texts[reply["id"]] = reply["result"]["content"][0]["text"]
            assert not reply["result"].get("isError"), texts
        return texts

    def has_replied(self):
        return self._replies.poll()

    def call_and_wait(self, tool, **arguments):
        self.call("call_and_wait", tool, **arguments)
        return self.read_replies(1)["call_and_wait"]

    def kill(self):
        self._process.kill()
        self._process.join()

    def close(self):
        self.kill()
        self._requests.close()
        self._replies.close()


@pytest.fixture
def start_server(root, store):
    running = {}

    def start_server(index, session):
        if index in running:
            running[index].close()
        running[index] = ForkedServer(root, session)
        return running[index]

    yield start_server
    for server in running.values():
        server.close()


def get_latest_phase(store, session):
    with closing(sqlite3.connect(store / FILE_NAME)) as connection:
        query = "SELECT max(phase) FROM write_transactions WHERE owner LIKE ?"
        (phase,) = connection.execute(query, [f"{session} %"]).fetchone()
    return "no write transaction" if phase is None else WritePhase(phase).name


def is_committing(store, session):
    return get_latest_phase(store, session) in ("INTENT", "PREPARED")


def read_files(root):
    return {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*") if path.is_file()}


class Batch:
    """Appends to three shared files, creates a directory, and moves or deletes that of an earlier batch."""

    def __init__(self, name, rng, available_directories):
        self.name, self.shared = name, rng.sample(SHARED_FILES, 3)
        self.operations = [{"op": "append", "path": path, "content": f"{name}\n"} for path in self.shared]
        self.operations.append({"op": "write", "path": f"{name}/mark", "content": name})
        self.consumed_directory, self.is_move = (
            available_directories.pop() if available_directories else None,
            rng.random() < 0.5,
        )
        if self.consumed_directory and self.is_move:
            self.operations.append(
                {"op": "move", "source": self.consumed_directory, "destination": f"{name}/kept"}
            )
        elif self.consumed_directory:
            self.operations.append(
                {"op": "delete", "path": self.consumed_directory, "recursive": True, "confirm": True}
            )

    def apply_to(self, files):
        for path in self.shared:
            files[path] += f"{self.name}\n"
        files[f"{self.name}/mark"] = self.name
        for path in [path for path in files if path.startswith(f"{self.consumed_directory}/")]:
            content = files.pop(path)
            if self.is_move:
                files[path.replace(self.consumed_directory, f"{self.name}/kept", 1)] = content


@pytest.mark.parametrize("kill_count", [8, pytest.param(1000, marks=LONG_MARKS)])
async def test_random_kills_preserve_atomicity_and_acknowledged_batches(
    root, store, start_server, kill_count
):
    rng, counts, mean_seconds, last_change_id = random.Random(kill_count), Counter(), 0.05, 0
    write_files(root, expected := dict.fromkeys(SHARED_FILES, ""))
    servers = [start_server(index, f"first-{index}") for index in range(SERVER_COUNT)]
    for round_index in range(kill_count):
        available_directories, batches = sorted(path.parent.name for path in root.glob("*/mark")), {}
        rng.shuffle(available_directories)
        killed_server, start_time = rng.randrange(SERVER_COUNT), time.monotonic()
        for number in range(SERVER_COUNT * BATCHES_PER_SERVER):
            batch = batches[f"b{round_index}-{number}"] = Batch(
                f"b{round_index}-{number}", rng, available_directories
            )
            server = servers[number % SERVER_COUNT]
            server.call(batch.name, "apply_changes", operations=batch.operations, reason=batch.name)
        if rng.random() < 0.7:  # Otherwise most kills would occur during a lock wait.
            while not servers[killed_server].has_replied() and not is_committing(
                store, servers[killed_server].session
            ):
                time.sleep(0.0005)
            time.sleep(rng.uniform(0, mean_seconds / SERVER_COUNT / BATCHES_PER_SERVER))
        else:
            time.sleep(rng.uniform(0, mean_seconds))
        servers[killed_server].kill()
        counts[f"killed at {get_latest_phase(store, servers[killed_server].session)}"] += 1
        replies = [server.read_replies(BATCHES_PER_SERVER) for server in servers]
        mean_seconds = 0.8 * mean_seconds + 0.2 * (time.monotonic() - start_time)
        assert all(
            len(replies[index]) == BATCHES_PER_SERVER
            for index in range(SERVER_COUNT)
            if index != killed_server
        )

        # No process has started since the kill, so any recovery was done by a surviving server.
        listing = json.loads(
            servers[killed_server - 1].call_and_wait("history", limit=10, response_format="json")
        )["changes"]
        committed = {
            change["reason"]: change["id"] for change in listing[::-1] if change["id"] > last_change_id
        }
        acknowledged = {name: parse_change_id(text) for texts in replies for name, text in texts.items()}
        assert acknowledged.items() <= committed.items()
        for name in committed:
            batches[name].apply_to(expected)
        assert read_files(root) == expected
        assert not list(root.rglob(".txfs-*"))
        last_change_id = max(committed.values())
        counts.update(acknowledged=len(acknowledged), finished=len(committed) - len(acknowledged))
        counts.update(dropped=len(batches) - len(committed))
        servers[killed_server] = start_server(killed_server, f"after-{round_index}")
    print(dict(counts))
    async with Workspace(root, store=store) as ws:
        assert (await ws.status()).problems == []
        assert (await ws.check()).findings == []


def test_surviving_server_rolls_forward_batch_killed_between_renames(root, store, start_server):
    paths = [root / f"{number:03}.txt" for number in range(300)]
    surviving_server = start_server(0, "survivor")
    for attempt in range(20):  # The kill may occur after the last rename.
        write_files(root, {path.name: "old" for path in paths})
        killed_server = start_server(1, f"victim-{attempt}")
        operations = [{"op": "write", "path": p.name, "content": "new", "overwrite": True} for p in paths]
        killed_server.call("batch", "apply_changes", operations=operations)
        while paths[0].read_text() == "old":
            time.sleep(0.0001)
        killed_server.kill()
        was_partial = paths[-1].read_text() == "old"
        surviving_server.call_and_wait("append_file", path=paths[-1].name, content=" and more")
        assert read_files(root) == {path.name: "new" for path in paths} | {paths[-1].name: "new and more"}
        if was_partial:
            return
    pytest.fail("no kill occurred between two renames")
