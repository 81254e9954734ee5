"""Run a search program as a child process, bounded by a deadline and by cancellation."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from io import BufferedReader
from typing import IO, Any

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.options import MIB
from txfs.query.results import SearchResults

_POLL_SECONDS = 0.05


@cache
def find_program(name: str, install_command: str) -> str:
    """Locate `name`. Under uvx or pipx, a dependency's executable is next to Python, not on PATH."""
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    directories = [sysconfig.get_path("scripts", scheme) for scheme in schemes]
    directories += filter(os.path.isabs, os.get_exec_path())
    if executable := shutil.which(name, path=os.pathsep.join(directories)):
        return executable
    hint = f"In txfs's environment, run: {install_command}"
    raise TxfsError("unavailable", f"{name} is not installed", hint=hint)


@dataclass(slots=True)
class ChildProcess:
    """A running program. `exit_code` (negative if it was killed) and `stderr` are set when the block ends."""

    stdout: BufferedReader
    exit_code: int = 0
    stderr: str = ""


@contextmanager
def run_child_process(
    command: Sequence[str],
    results: SearchResults[Any],
    *,
    cwd: str | None = None,
    stdin: IO[bytes] | None = None,
) -> Iterator[ChildProcess]:
    """Run `command`, and kill it when the block ends, at `results.deadline`, or on cancellation."""
    call, finished = progress.current_call.get(), threading.Event()
    with tempfile.TemporaryFile() as stderr_file:
        process = subprocess.Popen(
            command, cwd=cwd, stdin=stdin or subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr_file
        )

        def kill_on_timeout() -> None:
            while not finished.wait(_POLL_SECONDS):
                if (call and call.is_cancelled) or time.monotonic() > results.deadline:
                    process.kill()

        threading.Thread(target=kill_on_timeout, name="txfs-search", daemon=True).start()
        with process:
            assert isinstance(process.stdout, BufferedReader)
            child = ChildProcess(process.stdout)
            try:
                yield child
                if not results.should_stop():
                    child.exit_code = process.wait()
            finally:
                finished.set()
                process.kill()
        stderr_file.seek(0)
        child.stderr = os.fsdecode(stderr_file.read(4 * MIB))
    progress.raise_if_cancelled()
    results.should_stop()  # Sets `timed_out` if the deadline killed the process.
