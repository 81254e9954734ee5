"""Compare txfs with the reference server, shadow git, ripgrep and an empty server."""

import json
import os
import sys
import threading
import time

from tests.bench.client import StdioClient
from tests.bench.environment import TXFS_EXECUTABLE, make_source_text
from tests.bench.measure import (
    get_p99,
    print_comparison,
    print_limit,
    print_size_comparison,
    time_call,
    time_interleaved,
)

KB4, MB = 4096, 1_000_000
EMPTY_SERVER = "from mcp.server import MCPServer; MCPServer('empty').run()"


def measure_files(bench):
    txfs_server, peer = (
        bench.start_txfs(bench.make_directory("own"), "--no-confirm"),
        bench.start_reference(bench.make_directory("theirs")),
    )
    for size, label, rounds, targets in ((KB4, "4 KB", 600, (2, 1, 2)), (MB, "1 MB", 100, (1, 0.33, 0.5))):
        texts = [make_source_text(size, tag) for tag in range(rounds + 20)]

        def write(server, texts=texts):
            return lambda n: server("write_file", path="a.py", content=texts[n])

        def edit(server):
            def make_edits(n):
                return [{"oldText": f"marker = {n}\n", "newText": f"marker = {n + 1}\n"}]

            return lambda n: server("edit_file", path="a.py", edits=make_edits(n))

        reads = (
            lambda _: txfs_server("read_file", path="a.py", max_chars=2 * MB),
            lambda _: peer("read_text_file", path="a.py"),
        )
        workloads = {
            "Write": (write(txfs_server), write(peer)),
            "Read": reads,
            "Edit a line of": (edit(txfs_server), edit(peer)),
        }
        for (verb, pair), target in zip(workloads.items(), targets, strict=True):
            print_comparison(f"{verb} {label}; reference", *time_interleaved(rounds, *pair, burst=20), target)
    texts = [make_source_text(KB4, tag) for tag in range(2200)]

    def make_batch(n):
        return [{"path": f"{number}.py", "content": texts[100 * n + number]} for number in range(100)]

    times = time_interleaved(
        20,
        lambda n: txfs_server(
            "apply_changes", operations=[{"op": "write", **write} for write in make_batch(n)]
        ),
        lambda n: [peer("write_file", **write) for write in make_batch(n)],
    )
    print_comparison("100 files in one `apply_changes`; reference, 100 writes", *times, 0.5)


def measure_undoable_write(bench):
    tree = bench.copy_small_tree()
    txfs_server, peer, snapshot = (
        bench.start_txfs(tree),
        bench.start_reference(tree),
        bench.init_shadow_git(tree),
    )
    times = time_interleaved(
        100,
        lambda n: txfs_server("write_file", path="own.py", content=make_source_text(KB4, n)),
        lambda n: (peer("write_file", path="theirs.py", content=make_source_text(KB4, n)), snapshot()),
        burst=10,
    )
    print_comparison("Write 4 KB undoably, small tree; reference and shadow git", *times, 0.1)


def measure_search(bench):
    tree = bench.get_large_tree()
    txfs_server, peer = bench.start_txfs(tree), bench.start_reference(tree)
    query_arguments = {"path": str(tree), "pattern": "**/*.rs", "excludePatterns": []}
    times = time_interleaved(
        3,
        lambda _: txfs_server("search_files", **query_arguments, max_results=2000),
        lambda _: peer("search_files", **query_arguments),
    )
    print_comparison("Find files by glob, large tree; reference", *times, 0.05)
    for label, query, flags, target in (
        ("text", "kvfree_call_rcu", ["-F"], 1.2),
        ("a regex with `.`", "kvfree_.*_rcu", [], None),
    ):
        times = time_interleaved(
            10,
            lambda _, q=query, f=flags: txfs_server("find_text", query=q, regex=not f),
            lambda _, q=query, f=flags: bench.run("rg", "-n", *f, q, ".", cwd=tree),
        )
        print_comparison(f"Find {label}, large tree; `rg`", *times, target)


def _get_disk_usage(directory):
    return sum(file.stat().st_blocks * 512 for file in directory.rglob("*"))


def measure_checkpoints(bench):
    tree = bench.get_large_tree()
    txfs_server, snapshot = bench.start_txfs(tree), bench.init_shadow_git(tree)
    print_comparison(
        "First checkpoint, large tree; shadow git",
        [time_call(txfs_server, "checkpoint")],
        [time_call(snapshot)],
        0.33,
    )
    print_size_comparison(
        "Its space; shadow git",
        _get_disk_usage(bench.store),
        _get_disk_usage(bench.directory / "shadow"),
        0.6,
    )
    print_limit("Its peak memory", txfs_server.get_peak_megabytes(), 300, "MB")

    def modify_files():
        with open(tree / "README", "a") as file:
            print(time.time(), file=file)

    times = time_interleaved(20, lambda _: txfs_server("checkpoint"), snapshot, before=modify_files)
    print_comparison("Next checkpoint, one file changed; shadow git", *times, 0.25)
    times = time_interleaved(
        5, lambda _: bench.run(TXFS_EXECUTABLE, "checkpoint", cwd=tree), snapshot, before=modify_files
    )
    print_comparison("The same as a command, whole process; shadow git", *times)

    def run_hook(number):
        event = {
            "hook_event_name": ("PreToolUse", "PostToolUse")[number % 2],
            "session_id": "s",
            "cwd": str(tree),
        }
        call = {"tool_name": "Bash", "tool_input": {"command": "make"}, "tool_use_id": str(number // 2)}
        bench.run(TXFS_EXECUTABLE, "hook", "claude", input=json.dumps(event | call).encode())

    run_hook(-2)
    time.sleep(3)  # The first event starts the listener.
    run_hook(-1)
    print_comparison(
        "One hook event, whole process; shadow git",
        *time_interleaved(20, run_hook, snapshot, burst=2, before=modify_files),
        0.5,
    )


def measure_contention(bench):
    tree = bench.get_large_tree()
    scanner, writer = bench.start_txfs(tree), bench.start_txfs(tree, "--no-confirm")
    checkpoint, times = threading.Thread(target=scanner, args=["checkpoint"]), []
    checkpoint.start()
    while checkpoint.is_alive():
        times.append(
            time_call(writer, "write_file", path="README", content=make_source_text(KB4, len(times)))
        )
        time.sleep(0.01)
    print_limit("Another session's p99 write during a first checkpoint", get_p99(times) * 1000, 100, "ms")


def measure_start(bench):
    root, servers = bench.make_directory("root"), []
    server = bench.start_txfs(root)
    for number in range(50):
        server("append_file", path="a", content=f"{number}\n")
    print_limit("Memory of an idle server", server.get_peak_megabytes(), 130, "MB")

    def close_servers():
        while servers:
            servers.pop().close()

    txfs_durations, empty, history = time_interleaved(
        10,
        lambda _: servers.append(StdioClient([TXFS_EXECUTABLE, "serve", root], bench.env)),
        lambda _: servers.append(StdioClient([sys.executable, "-c", EMPTY_SERVER], bench.env)),
        lambda _: bench.run(TXFS_EXECUTABLE, "history", cwd=root),
        before=close_servers,
    )
    print_comparison("Start to `tools/list`; an empty server", txfs_durations, empty, 1.15)
    print_comparison("`txfs history`, whole process; an empty server's start", history, empty, 0.6)


def measure_gigabyte(bench):
    root = bench.make_directory("root")
    with open(root / "large", "wb") as file:
        for _ in range(1000):
            file.write(os.urandom(MB))
    server = bench.start_txfs(root)
    print_limit("Delete a 1 GB file", time_call(server, "delete_file", path="large", confirm=True), None, "s")
    print_limit("Undo that", time_call(server, "undo"), None, "s")
    print_limit("Their peak memory", server.get_peak_megabytes(), 300, "MB")


GROUPS = {
    "files": measure_files,
    "undoable": measure_undoable_write,
    "search": measure_search,
    "checkpoints": measure_checkpoints,
    "contention": measure_contention,
    "start": measure_start,
    "gigabyte": measure_gigabyte,
}
