"""Time the other operations at a typical size and at ten times that. Linear scaling gives a ratio of 10."""

import asyncio
import random
import shutil
from functools import partial

from tests.bench.environment import TXFS_EXECUTABLE, make_source_text
from tests.bench.measure import print_comparison, time_call, time_interleaved
from tests.server.mcp.http_server import connect_client, run_http_server
from tests.support import make_numbered_lines, write_files
from txfs import Replace, Workspace


def _make_edits(old, new, **options):
    return [{"old_text": old, "new_text": new, **options}]


def _iter_text_calls(call, root, n):
    lines = make_numbered_lines(1000 * n).splitlines(keepends=True)
    write_files(root, {"whole": "".join(lines), "same": "x\n" * 1000 * n + "end\n"})
    random.Random(1).shuffle(lines)
    yield "Rewrite a file of 10,000 lines whole", "write_file", {"path": "whole", "content": "".join(lines)}
    yield "Its diff", "diff", {}
    yield "Its blame", "blame", {"path": "whole"}
    yield (
        "Replace 10,000 repeated lines",
        "edit_file",
        {"path": "same", "edits": _make_edits("x", "y", replace_all=True)},
    )
    call("edit_file", path="same", edits=_make_edits("end", "later"), session="other")
    yield "Undo that around a later edit", "undo", {}
    yield (
        "An edit that matches nowhere in them",
        "edit_file",
        {"path": "whole", "edits": _make_edits("line 5,", "")},
    )
    write_files(root, dict.fromkeys(["versions", "alike"], make_numbered_lines(2000)))
    for number in range(1, 100 * n + 1):
        call(
            "edit_file",
            path="versions",
            edits=_make_edits(f"line {number}.", f"edit {number}"),
            session="busy",
        )
    yield "Blame after 1,000 versions", "blame", {"path": "versions"}
    yield "Search their history for text", "history", {"path": "versions", "text": "nowhere"}
    yield "Diff of their session", "diff", {"of_session": "busy"}
    call("append_file", path="versions", content="later\n")
    yield "Undo of that session, around a later edit", "undo", {"all": True, "of_session": "busy"}
    for number in range(1, 100 * n + 1):
        call("edit_file", path="alike", edits=_make_edits(f"line {number}.", "the same"))
    yield "Blame after 1,000 edits that each lengthen a run of equal lines", "blame", {"path": "alike"}


def _iter_batch_calls(call, root, n):
    writes = [
        {"op": "write", "path": f"batch/{i}.py", "content": make_source_text(2000, i)} for i in range(100 * n)
    ]
    yield "`apply_changes` of 1,000 files", "apply_changes", {"operations": writes}
    yield (
        "`read_multiple_files` of them",
        "read_multiple_files",
        {"paths": [w["path"] for w in writes], "max_chars": 10**7},
    )
    transaction = call("transaction", action="begin").split()[1]
    for write in writes[1:]:
        call("append_file", path=write["path"], content="more\n", transaction=transaction)
    yield (
        "Stage a 1,000th write",
        "append_file",
        {"path": "batch/0.py", "content": "!", "transaction": transaction},
    )
    yield "Commit them", "transaction", {"action": "commit", "id": transaction}
    write_files(
        root,
        {
            f"code/{i}.py": f"print({i})\n" + make_numbered_lines(50).replace("line", "#")
            for i in range(100 * n)
        },
    )
    yield "`ast_search` in 1,000 files", "ast_search", {"pattern": "log($A)", "target_dir": "code"}
    yield (
        "`ast_rewrite` of them",
        "ast_rewrite",
        {"pattern": "print($A)", "rewrite": "log($A)", "target_dir": "code"},
    )
    yield "`generate_readme` for them", "generate_readme", {"path": "code"}
    yield "`lock_paths` on them", "lock_paths", {"paths": [w["path"] for w in writes]}
    yield "`status` after all that", "status", {}
    call("lock_paths", release=True)


def _iter_directory_calls(call, root, n):
    write_files(root, {f"flat/{number}.txt": f"{number}\n" for number in range(10_000 * n)})
    yield "List a directory of 100,000 entries", "list_directory", {"path": "flat"}
    yield "The same by size", "list_directory", {"path": "flat", "sort_by": "size"}
    yield "Its `project_tree`", "project_tree", {"path": "flat"}
    yield "A glob with no match in it", "search_files", {"path": "flat", "pattern": "*.text"}
    yield "Text in it", "find_text", {"path": "flat", "query": "7777"}
    yield "Its first checkpoint", "checkpoint", {"path": "flat", "name": "flat"}
    yield "Write a new file in it", "write_file", {"path": "flat/a new one.txt", "content": ""}
    yield "Move it", "move_file", {"source": "flat", "destination": "moved"}
    yield "A page of history after that", "history", {}
    yield "Undo the move", "undo", {}
    yield "Delete it", "delete_file", {"path": "flat", "recursive": True}
    yield "Restore it", "restore", {"to": "flat"}


def _run_at_both_sizes(bench, iter_calls):
    times = {}
    for n in (10, 1):
        root = bench.make_directory(f"root-{n}")
        server = bench.start_txfs(
            root, "--tools", "all", "--no-confirm", "--store", bench.directory / f"store-{n}"
        )
        for label, tool, arguments in iter_calls(server, root, n):
            request = {"name": tool, "arguments": arguments}
            results = []
            times.setdefault(label, []).append(
                [time_call(lambda r=request, a=results, s=server: a.append(s.request("tools/call", r)))]
            )
            assert not results[0].get("isError") or "nowhere" in label, results
        for command in (["check"], ["gc"]) * (iter_calls is _iter_directory_calls):
            argv = TXFS_EXECUTABLE, *command, "--store", bench.directory / f"store-{n}"
            times.setdefault(f"`txfs {command[0]}` after all that", []).append(
                [time_call(bench.run, *argv, cwd=root)]
            )
        shutil.rmtree(root)
    for label, (large, small) in times.items():
        print_comparison(f"{label}; a tenth", large, small)


def measure_interfaces(bench):
    """Compare the same three calls through Python and HTTP with stdio."""
    root, loop = bench.make_directory("root"), bench.enter_context(asyncio.Runner())
    write_files(root, {"a.py": make_source_text(4096)})
    stdio, workspace = bench.start_txfs(root), Workspace(root, store=bench.store)
    server = bench.enter_context(run_http_server(root, "--store", bench.store))

    def edit(n):
        return "marker = ", f"marker = {n % 10}"

    async def measure_http():
        async with connect_client(server.url) as client:
            times = []
            for tool, arguments in calls.values():
                times.append([])
                for n in range(200):
                    start = asyncio.get_running_loop().time()
                    assert not (await client.call_tool(tool, arguments(n))).is_error
                    times[-1].append(asyncio.get_running_loop().time() - start)
            return times

    calls = {
        "Read 4 KB": ("read_file", lambda n: {"path": "a.py"}),
        "Edit 4 KB": ("edit_file", lambda n: {"path": "a.py", "edits": _make_edits(*edit(n))}),
        "Undo": ("undo", lambda n: {}),
    }
    python = (
        lambda n: workspace.read_file("a.py"),
        lambda n: workspace.edit_file("a.py", [Replace(*edit(n))]),
        lambda n: workspace.undo(),
    )
    http = loop.run(measure_http())
    direct = [time_interleaved(200, lambda n, call=call: loop.run(call(n)))[0] for call in python]
    for (label, (tool, arguments)), remote, local in zip(calls.items(), http, direct, strict=True):
        (piped,) = time_interleaved(200, lambda n, t=tool, a=arguments: stdio(t, **a(n)))
        print_comparison(f"{label} from Python; over stdio", local, piped)
        print_comparison(f"{label} over HTTP, with the SDK's client; over stdio", remote, piped)
    loop.run(workspace.close())


GROUPS = {
    "texts": partial(_run_at_both_sizes, iter_calls=_iter_text_calls),
    "batches": partial(_run_at_both_sizes, iter_calls=_iter_batch_calls),
    "directories": partial(_run_at_both_sizes, iter_calls=_iter_directory_calls),
    "interfaces": measure_interfaces,
}
