"""The cost of the backup tiers under hooks, beside an earlier release that has none."""

import json
import random
import shutil
import sys
import sysconfig
from pathlib import Path

from tests.bench.environment import TXFS_EXECUTABLE
from tests.bench.measure import (
    print_comparison,
    print_limit,
    print_size_comparison,
    time_call,
    time_interleaved,
)
from txfs.cli.hooks.channel import stop_listeners

_HISTORY_FILE_COUNT, _HISTORY_FILE_BYTES = 30, 10_000_000
_COMMAND_COUNT = 200
_BUILD = (
    "mkdir -p build && tar czf build/site.tar.gz django/contrib/admin django/db "
    f"&& {sys.executable} -m compileall -q django/db && cp -r django/contrib/admin/static build/"
)
_LOG = "head -c 15000 /dev/urandom | base64 >> server.log"


def _create_project(bench):
    """Return Django with a virtual environment, `node_modules`, a secret, and a 300 MB pack."""
    root = bench.copy_small_tree()
    (root / ".gitignore").write_text(".env\n.venv/\nnode_modules/\n__pycache__/\nbuild/\n*.log\n")
    (root / ".env").write_text("SECRET_KEY=benchmark\n")
    bench.run(sys.executable, "-m", "venv", "--without-pip", root / ".venv")
    shutil.copytree(sysconfig.get_path("purelib"), root / ".venv/lib/site-packages")
    server = Path(shutil.which("mcp-server-filesystem")).resolve()
    modules = next(parent for parent in server.parents if parent.name == "node_modules")
    shutil.copytree(modules, root / "node_modules", symlinks=True)
    git, generator = ("git", "-c", "user.name=bench", "-c", "user.email=bench@example.test"), random.Random(0)
    (root / "assets").mkdir()
    for index in range(_HISTORY_FILE_COUNT):
        (root / f"assets/{index}.bin").write_bytes(generator.randbytes(_HISTORY_FILE_BYTES))
    for command in ("init", "add -A", "commit -m assets", "rm -r assets", "commit -m code", "gc"):
        bench.run(*git, "-c", "core.compression=0", *command.split(), cwd=root)
    return root


class _HookAgent:
    def __init__(self, bench, executable, root, name):
        self._bench, self._executable, self._root = bench, executable, root
        self._store = bench.directory / name
        bench.callback(stop_listeners, str(self._store))

    def run_txfs(self, *arguments, **kwargs):
        return self._bench.run(self._executable, *arguments, "--store", self._store, cwd=self._root, **kwargs)

    def send_event(self, number, command="make"):
        """Even numbers are before-events, and odd ones their after-events."""
        event = {
            "hook_event_name": ("PreToolUse", "PostToolUse")[number % 2],
            "session_id": "bench",
            "cwd": str(self._root),
            "tool_name": "Bash",
            "tool_input": {"command": command},
            "tool_use_id": f"call{number // 2}",
        }
        self.run_txfs("hook", "claude", input=json.dumps(event).encode())

    def get_store_bytes(self):
        return sum(path.stat().st_size for path in self._store.rglob("*") if path.is_file())


def _select_command(index):
    if index % 20 == 0:
        return f"echo '# {index}' >> django/db/utils.py && {_BUILD}"
    if index % 20 == 10:
        return "git -c user.name=bench -c user.email=bench@example.test commit -qam work"
    edit = f"echo '# {index}' >> django/shortcuts.py"
    return (_LOG, edit, f"{_LOG}; git status --short", "ls django")[index % 4]


def bench_backups(bench):
    if not bench.baseline:
        print("| The group `backups` needs `--baseline` | | | | | | |")
        return
    root = _create_project(bench)
    current = _HookAgent(bench, TXFS_EXECUTABLE, root, "current")
    agents = current, _HookAgent(bench, bench.baseline, root, "baseline")
    print_comparison("First scan; baseline", *([time_call(each.run_txfs, "checkpoint")] for each in agents))
    print_size_comparison("Its disk usage; baseline", *(each.get_store_bytes() for each in agents), None)
    for number in range(-6, 0):
        for agent in agents:
            agent.send_event(number)

    def modify_file():
        with open(root / "django/shortcuts.py", "a") as file:
            file.write("# edited\n")

    senders = [agent.send_event for agent in agents]
    for label, before in (("no change", lambda: None), ("one file changed", modify_file)):
        durations = time_interleaved(200, *senders, burst=2, before=before)
        print_comparison(f"One hook event, {label}; baseline", *durations, 1.2)
    initial_bytes, durations = current.get_store_bytes(), ([], [])
    for index in range(_COMMAND_COUNT):
        command, number = _select_command(index), 1000 + 2 * index
        times = [time_call(send, number, command) for send in senders]
        bench.run("sh", "-c", command, cwd=root)
        for send, samples, before_time in zip(senders, durations, times, strict=True):
            samples.append(before_time + time_call(send, number + 1, command))
    print_comparison(f"Both events of {_COMMAND_COUNT} mixed commands; baseline", *durations, 1.2)
    print_limit("Their growth of the store", (current.get_store_bytes() - initial_bytes) / 1e6, 50, "MB")


GROUPS = {"backups": bench_backups}
