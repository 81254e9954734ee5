"""Simulate eight hook agents and a person in one repository, and measure attribution, notices and undo."""

import argparse
import os
import pickle
import shutil
import tempfile
from pathlib import Path

from tests.bench.attribution.report import format_details, format_summary
from tests.bench.attribution.simulation import run_simulation


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.attribution", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="The seed of the actors' choices [1].")
    parser.add_argument(
        "--actions", type=int, default=2000, help="The number of tool calls and saves [2000]."
    )
    parser.add_argument("--txfs", metavar="EXECUTABLE", help="The txfs to test [this environment's].")
    parser.add_argument("--details", action="store_true", help="Also list every miss.")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="Leave the repository, the home and results.pickle in DIR."
    )
    arguments = parser.parse_args()
    if arguments.actions < 100:
        parser.error("--actions must be at least 100")
    if arguments.keep and arguments.keep.exists():
        parser.error(f"--keep must name a new directory, but {arguments.keep} exists")
    if arguments.txfs and not shutil.which(arguments.txfs):
        parser.error(f"--txfs must name an executable, not {arguments.txfs}")
    executable = arguments.txfs and os.path.abspath(shutil.which(arguments.txfs))
    with tempfile.TemporaryDirectory(prefix="txfs-bench-") as scratch:
        directory = Path(arguments.keep or scratch).resolve()
        results = run_simulation(directory, arguments.seed, arguments.actions, executable)
        (directory / "results.pickle").write_bytes(pickle.dumps(results))
    if arguments.details:
        print(*format_details(results), "", sep="\n")
    print(format_summary(results))


main()
