"""Time txfs against its peers, and print the tables of docs/performance.md."""

import argparse
import os
import platform
import sqlite3
import tempfile
from pathlib import Path

from tests.bench import backups, large_history, peers, scaling
from tests.bench.environment import BenchEnvironment
from tests.bench.measure import HEADING

GROUPS = {**peers.GROUPS, **backups.GROUPS, **large_history.GROUPS, **scaling.GROUPS}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"Only these: {', '.join(GROUPS)}.")
    parser.add_argument("--trees", type=Path, help="Where to keep the two unpacked trees between runs.")
    parser.add_argument("--baseline", help="The `txfs` executable of 0.1.0, for the group `backups`.")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"no such group: {', '.join(unknown)}")
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {versions}\n\n{HEADING}")
    with tempfile.TemporaryDirectory(prefix="txfs-bench-") as scratch:
        for name in arguments.groups or GROUPS:
            with BenchEnvironment(
                Path(scratch).resolve() / name, arguments.trees or Path(scratch, "trees"), arguments.baseline
            ) as bench:
                GROUPS[name](bench)


main()
