"""Compare a store of 1,000,000 changes with a store of 1,000."""

import os
from contextlib import closing

from tests.bench.environment import make_source_text
from tests.bench.measure import print_comparison, time_interleaved
from txfs.core.model import ABSENT, Entry, Identity, Kind, State
from txfs.store.change_log import NewChange
from txfs.store.store import Store


def _populate_store(directory, root, count):
    """Insert rows without blobs: 5,000 files in 50 directories, changed round-robin by 20 sessions."""
    with closing(Store(str(directory))) as store:
        sessions = [store.sessions.get_or_create(Identity(name=f"agent-{number}")).id for number in range(20)]
        states = {}
        for first in range(0, count, 1000):
            with store._db.transaction():
                for number in range(first, first + 1000):
                    file = number % 5000 + 1
                    before, states[file] = (
                        states.get(file, ABSENT),
                        State(Kind.FILE, os.urandom(32), 9, 0o644),
                    )
                    entry = Entry(str(root / f"{file % 50}/{file}.py"), before, states[file], file=file)
                    store.change_log.add_change(
                        NewChange(sessions[number % 20], "edit", [entry], reason=f"Step {number}")
                    )


def measure_large_history(bench):
    servers = []
    for count in (1_000_000, 1000):
        root, store = bench.make_directory(f"root-{count}"), bench.directory / f"store-{count}"
        _populate_store(store, root, count)
        servers.append(bench.start_txfs(root, "--store", store, "--no-confirm"))
    os.sync()
    for label, workload in {
        "A write": lambda server, n: server("write_file", path="0/new.py", content=make_source_text(4096, n)),
        "A page of history": lambda server, n: server("history"),
        "The same by file": lambda server, n: server("history", path="0/new.py"),
        "The same by directory": lambda server, n: server("history", path="7"),
        "The same by session": lambda server, n: server("history", of_session="agent-3"),
        "An undo": lambda server, n: server("undo"),
    }.items():
        pair = (lambda n, server=server, workload=workload: workload(server, n) for server in servers)
        print_comparison(
            f"{label} at 1,000,000 changes; txfs at 1,000", *time_interleaved(200, *pair, burst=20), 1.5
        )


GROUPS = {"million": measure_large_history}
