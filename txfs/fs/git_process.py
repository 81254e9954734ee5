"""Run read-only git commands, without letting a repository's configuration start other programs."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

_REPOSITORY_VARIABLES = (
    "GIT_CONFIG",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
)
_TIMEOUT_SECONDS = 10
_DISCARD_BYTES = 1 << 20


def _start_git(
    git_directory: str, working_directory: str, arguments: tuple[str, ...]
) -> "subprocess.Popen[bytes]":
    git = shutil.which("git")
    if not git or not os.path.isabs(git):  # A relative path could be a program in the scanned tree.
        raise FileNotFoundError("git is not on PATH")
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    # Reading the index would start `core.fsmonitor`, and in a partial clone it could start a transport.
    environment |= {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
    command = [git, "--no-pager", "-c", "core.fsmonitor=", f"--git-dir={git_directory}", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, cwd=working_directory, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    )


def run_git(git_directory: str, working_directory: str, *arguments: str) -> str | None:
    """Return the command's output, or None if it failed or timed out, or git is not installed."""
    try:
        with _start_git(git_directory, working_directory, arguments) as process:
            try:
                output = process.communicate(timeout=_TIMEOUT_SECONDS)[0]
            finally:
                process.kill()
    except (OSError, subprocess.SubprocessError):
        return None
    return None if process.returncode else os.fsdecode(output)


@contextmanager
def stream_git(git_directory: str, input_data: bytes, *arguments: str) -> Iterator[IO[bytes]]:
    """Yield the output of a command that reads all of `input_data` first. Raise `OSError` if it fails."""
    with _start_git(git_directory, git_directory, arguments) as process:
        assert process.stdin and process.stdout
        try:
            with process.stdin:
                process.stdin.write(input_data)
            yield process.stdout
            if process.wait():
                raise ChildProcessError(f"git {arguments[0]} exited with status {process.returncode}")
        finally:
            process.kill()


@contextmanager
def open_blob_reader(git_directory: str, max_bytes: int) -> Iterator[Callable[[str], bytes | None]]:
    """Yield a function that reads a blob by object id. It returns None if missing or above `max_bytes`."""
    with _start_git(git_directory, git_directory, ("cat-file", "--batch")) as process:

        def read_blob(object_id: str) -> bytes | None:
            assert process.stdin and process.stdout
            os.write(process.stdin.fileno(), f"{object_id}\n".encode())
            header = process.stdout.readline().split()
            if len(header) != 3:
                return None
            if (size := int(header[2])) <= max_bytes:
                return process.stdout.read(size + 1)[:-1]
            for offset in range(0, size + 1, _DISCARD_BYTES):
                process.stdout.read(min(_DISCARD_BYTES, size + 1 - offset))
            return None

        try:
            yield read_blob
        finally:
            process.kill()
