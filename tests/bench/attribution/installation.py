"""A txfs executable with a scratch home, reached only through its command line and its MCP server."""

import json
import os
import shutil
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime

from filelock import FileLock

from tests.bench.attribution.repository import find_tokens
from tests.bench.client import StdioClient
from tests.bench.environment import TXFS_EXECUTABLE
from txfs.cli.hooks.channel import stop_listeners


@dataclass
class RecordedEntry:
    """One file of one change in the history."""

    change: int
    time: float
    session: str
    kind: str
    path: str
    is_uncertain: bool
    added: set[str]
    removed: set[str]


class Installation:
    def __init__(self, directory, executable=None):
        self.root, home = directory / "repository", directory / "home"
        self.root.mkdir(parents=True)
        home.mkdir()
        self._executable, self._store = executable or TXFS_EXECUTABLE, home / ".txfs"
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        if not executable and "PYTHONPATH" in os.environ:  # Another executable must import its own package.
            self.env["PYTHONPATH"] = os.environ["PYTHONPATH"]

    def run(self, *arguments, check=True):
        options = {"cwd": self.root, "env": self.env, "capture_output": True, "text": True}
        result = subprocess.run([self._executable, *arguments], check=False, **options)
        if check and result.returncode:
            raise RuntimeError(f"`txfs {' '.join(arguments)}` failed: {result.stdout}{result.stderr}")
        return result

    def run_json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def start_server(self):
        return closing(StdioClient([self._executable, "serve", self.root], self.env))

    def stop_listeners(self):
        lock_paths = list(self._store.glob("hooks/*.lock"))
        stop_listeners(str(self._store))
        for path in lock_paths:
            with FileLock(path, timeout=60):  # A listener holds it until it exits.
                time.sleep(0.5)

    @contextmanager
    def preserve_store(self):
        """Discard whatever the block writes to the store."""
        copy = shutil.copytree(self._store, self._store.with_name("saved-store"), ignore=_ignore_sockets)
        yield
        self.stop_listeners()
        shutil.rmtree(self._store)
        copy.rename(self._store)

    def list_entries(self):
        """Return the entries that add or remove a token, oldest first."""
        changes = self.run_json("history", "--limit", "0")["changes"]
        with self.start_server() as server:  # One process per diff would take longer than the simulation.
            return [entry for change in reversed(changes) for entry in _load_entries(server, change)]


def _ignore_sockets(directory, names):
    return [name for name in names if name.endswith(".sock")]


def _load_entries(server, change):
    patch, offset = "", 0
    while offset is not None:
        page = json.loads(server("diff", change=change["id"], offset=offset, response_format="json"))
        patch, offset = patch + page["diff"], page["next_offset"]
    assert not change.get("files_left_out"), change
    uncertain_paths = {file["path"] for file in change["files"] if file.get("uncertain")}
    for path, added, removed in parse_patch(patch):
        # Version 0.1.0 marks only whole changes.
        is_uncertain = path in uncertain_paths if uncertain_paths else change.get("uncertain", False)
        timestamp = datetime.fromisoformat(change["time"]).timestamp()
        yield RecordedEntry(
            change["id"], timestamp, change["session"], change["kind"], path, is_uncertain, added, removed
        )


def parse_patch(patch):
    """Yield the path, the added tokens and the removed tokens of each file in which tokens changed."""
    for section in ("\n" + patch).split("\ndiff --git ")[1:]:
        header, *lines = section.splitlines()
        added, removed = (find_tokens(" ".join(line for line in lines if line[:1] == sign)) for sign in "+-")
        if added != removed:
            yield header.rpartition(" b/")[2], added - removed, removed - added
