"""Time every page: `python -m tests.server.web.measure 100 100000`. Medians of five, over real HTTP.

The first changes are real writes. The rest are rows added to the log, which flip up to 500 files
between two saved versions, since making them one by one would take minutes.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import httpx2

from tests.server.web.web_server import run_web_server
from tests.support import write_files
from txfs import Workspace
from txfs.core.operations import Replace, Write
from txfs.store.change_log import NewChange


def _generate_code(lines, factor):
    return "".join(f"value_{n} = compute({n}, 'name') * {factor}\n" for n in range(lines))


async def _populate_history(workspace, count):
    names = [f"src/part{n % 10}/file{n}.py" for n in range(min(count // 3, 500))]
    write_files(workspace.roots[0], dict.fromkeys(names, _generate_code(100, 1)))
    await workspace.checkpoint("start")
    toggle_edits = [Replace("(50, 'name')", "(50, 'other')")]
    entries = [(await workspace.edit_file(name, toggle_edits)).entries[0] for name in names]

    def insert_changes(context):
        store = context.store
        agents = [
            store.sessions.get_or_create(workspace.as_session(f"agent-{n}").identity).id for n in range(3)
        ]
        with store._db.transaction():
            for number in range(max(count - len(names), 2 * len(names)) // (2 * len(names)) * 2 * len(names)):
                agent, index = agents[number // 5 % 3], number % len(names)
                if number % 5 == 0:
                    turn = store.turns.begin(agent, None, f"Prompt {number // 5}")
                entries[index] = replace(
                    entries[index], before=entries[index].after, after=entries[index].before
                )
                store.change_log.add_change(
                    NewChange(agent, "edit", [entries[index]], reason=f"Step {number}", turn_id=turn)
                )

    await workspace._write(insert_changes)


async def _measure_url(client, name, url, **headers):
    seconds, cpu = [], time.process_time()
    for _ in range(5):
        start = time.perf_counter()
        response = await client.get(url, headers=headers)
        seconds.append(time.perf_counter() - start)
    size = len(response.content) / 1000
    wall, cpu = statistics.median(seconds) * 1000, (time.process_time() - cpu) / len(seconds) * 1000
    print(f"  {name:26} {wall:7.0f} ms {cpu:7.0f} ms CPU {size:7.0f} kB  {response.status_code}")
    return response


async def _measure_pages(workspace, client):
    last = (await workspace.history(limit=1)).changes[0]
    response = await _measure_url(client, "timeline", "/")
    etag = response.text.partition('data-etag="')[2].partition('"')[0].replace("&#34;", '"')
    await _measure_url(client, "live check", "/", **{"if-none-match": etag})
    for name, url in {
        "older page": f"/?before={last.id // 2}",
        "by session": "/?session=agent-1",
        "by directory": "/?path=src/part3",
        "by glob": "/?path=*7.py",
        "by glob, no match": "/?path=*.rs",
        "by time": "/?since=1h+ago",
        "by text": "/?text=other",
        "by text, no match": "/?text=nowhere",
        "by prompt": f"/?session={last.session}&turn={last.turn}",
        "file history": "/?path=src/part1/file1.py",
        "blame": "/blame?path=src/part1/file1.py",
        "change": f"/change?id={last.id}",
        "preview of an undo": f"/undo?change={last.id}",
        "preview of a turn": f"/undo?session={last.session}&turn={last.turn}",
        "preview of a restore": "/restore?to=start&force=1",
    }.items():
        await _measure_url(client, name, url)


async def _measure_large_diffs(workspace, client):
    write_files(workspace.roots[0], {"huge.py": _generate_code(200_000, 1)})
    full_rewrite = await workspace.write_file("huge.py", _generate_code(200_000, 2), overwrite=True)
    single_line_edit = await workspace.edit_file("huge.py", [Replace("(100000, ", "(-1, ")])
    large_batch = await workspace.apply([Write(f"many/{n}.py", _generate_code(40, n)) for n in range(5000)])
    for name, url in {
        "200,000 lines, collapsed": f"/change?id={full_rewrite.change}",
        "200,000 lines, expanded": f"/change?id={full_rewrite.change}&file=1",
        "1 line of 200,000": f"/change?id={single_line_edit.change}&file=1",
        "blame of 200,000": "/blame?path=huge.py",
        "5,000 files": f"/change?id={large_batch.change}",
        "preview of 5,000 files": f"/undo?change={large_batch.change}",
    }.items():
        await _measure_url(client, name, url)


async def _run_benchmark(count, is_last):
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_files(temporary_directory, {"root/": ""})
        async with Workspace(
            Path(temporary_directory, "root"), store=Path(temporary_directory, "store"), session="a"
        ) as workspace:
            await _populate_history(workspace, count)
            print(f"{(await workspace.history(limit=1)).changes[0].id:,} changes")
            async with run_web_server(workspace) as login_urls:
                origin, _, key = login_urls[0].rpartition("/")
                async with httpx2.AsyncClient(base_url=origin, trust_env=False, timeout=None) as client:
                    client.base_url = (await client.get("/" + key)).next_request.url
                    await _measure_pages(workspace, client)
                    if is_last:
                        await _measure_large_diffs(workspace, client)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        asyncio.run(_run_benchmark(int(argument), argument == sys.argv[-1]))
