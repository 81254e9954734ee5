"""The simulated git repository, and the ground truth of who wrote what in it."""

import itertools
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

PERSON = "person"
TOKEN = re.compile(r"tok_[a-z0-9]+_[0-9]+")
_FILES_PER_PACKAGE = 8
_LINES_PER_FILE = 60


@dataclass
class Call:
    """One tool call of an agent, or one save of the person. Times are seconds since the epoch."""

    actor: str
    action: str
    command: str = ""
    start_time: float = field(default_factory=time.time)
    end_time: float = 0
    duration: float = 0
    """The time between the before-hook's exit and the after-hook's start."""

    @property
    def is_git(self):
        return self.command.startswith("git ")


@dataclass
class Write:
    """The net effect of a call on the tokens of one file that it wrote."""

    call: Call
    path: str
    time: float
    added: set[str]
    removed: set[str]


def find_tokens(text):
    return set(TOKEN.findall(text or ""))


class Repository:
    def __init__(self, root, env, packages):
        self.root, self._env = root, env
        self.calls, self.writes, self.created_paths = [], [], []
        self.branches = ["main", "work"]
        self.git_lock = threading.Lock()
        """Held from a stash to its pop, and from a switch to the switch back."""
        self._write_lock, self._counter = threading.RLock(), itertools.count(1)
        self.paths_by_package = {
            package: [f"src/{package}/{package}_{index}.py" for index in range(_FILES_PER_PACKAGE)]
            for package in packages
        }
        self.paths = list(itertools.chain(*self.paths_by_package.values()))
        for file_index, path in enumerate(self.paths):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            lines = (f"setting_{file_index}_{index} = {index}\n" for index in range(_LINES_PER_FILE))
            (root / path).write_text("".join(lines))
        # Stands in for an agent that resolves a merge conflict by keeping both sides.
        (root / ".gitattributes").write_text("*.py merge=union\n")
        self.run("git init -b main && git config user.name Test && git config user.email test@example.com")
        self.run("git add -A && git commit -m Start && git checkout -b work")

    def run(self, command, check=True):
        result = subprocess.run(
            command, shell=True, cwd=self.root, env=self._env, capture_output=True, text=True, check=False
        )
        if check and result.returncode:
            raise RuntimeError(f"`{command}` failed: {result.stdout}{result.stderr}")
        return result.returncode == 0

    def make_line(self, actor):
        """Return a line with a new token."""
        return f"tok_{actor}_{next(self._counter)} = True\n"

    def read_file(self, path):
        with self._write_lock:
            return (self.root / path).read_text() if (self.root / path).exists() else None

    def read_tree(self):
        files = self.root.glob("src/*/*.py")
        return {file.relative_to(self.root).as_posix(): file.read_text() for file in files}

    @contextmanager
    def record_writes(self, call, paths=None):
        """Credit `call` with the block's changes to `paths`, or to any file. Only hooks run meanwhile."""

        def read_states():
            contents = self.read_tree() if paths is None else {path: self.read_file(path) for path in paths}
            return {
                path: (find_tokens(content), (self.root / path).stat().st_mtime_ns)
                for path, content in contents.items()
                if content is not None
            }

        with self._write_lock:
            before, start_time = read_states(), time.time()
            yield
            after = read_states()
            for path in sorted(before.keys() | after.keys()):
                if before.get(path) != after.get(path):
                    old, new = (states[path][0] if path in states else set() for states in (before, after))
                    self.writes.append(Write(call, path, start_time, new - old, old - new))

    def insert_lines(self, call, paths, random):
        """Insert a line with a new token at a random position in each of `paths`."""
        with self.record_writes(call, paths):
            for path in paths:
                lines = self.read_file(path).splitlines(keepends=True)
                lines.insert(random.randrange(len(lines) + 1), self.make_line(call.actor))
                (self.root / path).write_text("".join(lines))
