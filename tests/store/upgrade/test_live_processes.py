"""The store is never migrated under a live process of release 0.1.0."""

import json
import subprocess
import sys
import time

import pytest

from tests.store.upgrade.conftest import RELEASE_SCRIPT
from tests.store.upgrade.inspection import find_secrets, get_revision
from tests.support import TXFS_COMMAND
from txfs import TxfsError, Workspace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a process's open files")


async def read_history(root, store):
    async with Workspace(root, store=store) as workspace:
        return (await workspace.history()).changes


def is_locked(path):
    import fcntl

    with open(path) as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("action", ["keep-open", "open-unconnected"])
async def test_migration_is_refused_and_names_the_old_process(release, old_store, root, action):
    command = [
        sys.executable,
        RELEASE_SCRIPT,
        action,
        root,
        old_store,
        "--token",
        "Zq7argument4Xw9",
        "\x1b[2J",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=release.get_environment(), **pipes) as process:
        assert process.stdout.readline() == b"ready\n"
        with pytest.raises(TxfsError) as raised:
            await read_history(root, old_store)
        assert get_revision(old_store) == "0001"
    assert process.returncode == 0
    message = str(raised.value)
    assert raised.value.code == "locked"
    assert f"pid {process.pid}: " in message and RELEASE_SCRIPT.name in message
    assert "Zq7argument4Xw9" not in message and "\x1b" not in message
    assert len(await read_history(root, old_store)) == (action == "keep-open")


@pytest.mark.slow
def test_idle_listener_is_stopped_when_several_processes_start_together(release, old_store, root):
    event = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "cwd": str(root), "prompt": "Hello"}
    hook = [sys.executable, "-P", "-m", "txfs", "hook", "claude", "--idle=60"]
    for _ in range(2):  # The first call starts the listener, and the listener handles the second.
        subprocess.run(
            hook, input=json.dumps(event).encode(), cwd=root, env=release.get_environment(), check=True
        )
    (lock_path,) = (old_store / "hooks").glob("*.sock.lock")
    assert is_locked(lock_path) and get_revision(old_store) == "0001"

    commands = (
        [*TXFS_COMMAND, "call", "append_file", json.dumps({"path": "a", "content": n})] for n in "123"
    )
    processes = [subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL) for command in commands]

    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted((root / "a").read_text()) == list("123")
    assert find_secrets(old_store) == set()
    deadline = time.monotonic() + 10
    while is_locked(lock_path):
        assert time.monotonic() < deadline
        time.sleep(0.05)
