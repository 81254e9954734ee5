"""The workload: what the agents and the person do, how often, and for how long.

Think time and long commands are a sixth of their usual length (5 s; 9 to 24 s), which preserves the share of
time in which a long command runs. Hooks and brief commands cannot be shortened, so they overlap more often
than in real use. The seed fixes each actor's random choices; the operating system decides the interleaving.
"""

import math
import time
from contextlib import suppress

from tests.bench.attribution.clients import ClaudeCode, Codex, GeminiCli, RefusedError
from tests.bench.attribution.repository import PERSON, TOKEN, Call

CLIENT_TYPES = (ClaudeCode, Codex, GeminiCli, ClaudeCode, Codex, GeminiCli, ClaudeCode, Codex)
SHARED_PACKAGE = "shared"
PERSON_SHARE = 0.03
"""The share of all actions that are the person's saves: about one in 30 s, before time is shortened."""
ACTION_WEIGHTS = {
    "read_file": 27,
    "run_read_only_command": 17,
    "edit_file": 24,
    "rewrite_file": 5,
    "create_file": 2,
    "run_sed": 4,
    "run_redirection": 2,
    "run_script": 2,
    "run_tests": 10,
    "format_package": 1.5,
    "format_tree": 0.5,
    "run_generator": 1,
    "commit_changes": 2,
    "stash_changes": 1,
    "create_branch": 0.5,
    "switch_branch": 0.5,
}
"""Percentages of decisions. A preceding read, a retry, a pop or a switch back is one more action."""
_THINK_MEDIAN_SECONDS, _THINK_SIGMA = 0.8, 0.6
_PERSON_INTERVAL_SECONDS = 5
_LONG_COMMAND_SECONDS = (1.5, 4)
_SCRIPT_SECONDS = (0.05, 0.4)
_APPROVAL_PROBABILITY, _APPROVAL_SECONDS = 0.03, (1, 3)
"""A permission prompt delays this share of the built-in edits, after their before-event."""
_OWN_SHARED_ANY_WEIGHTS = (70, 20, 10)
_REPLACE_PROBABILITY = 0.3
"""An edit replaces an original line or one of the agent's own. Otherwise it inserts a line."""
_MEAN_DECISIONS_PER_TURN = 12
_MAX_ATTEMPTS = 3
_READ_ONLY_COMMANDS = (
    "ls src",
    "git status --short",
    "git diff --stat",
    "git log --oneline -5",
    "grep -rn setting_1_1 src | head -20",
    "sed -n 1,20p {path}",
    "wc -l {path}",
)


def run_person(repository, random, save_count, stop_event):
    """Save files from an editor that reloads them when they change, so no save is stale."""
    for _ in range(save_count):
        stop_event.wait(random.expovariate(1 / _PERSON_INTERVAL_SECONDS))
        paths = random.choice([repository.paths_by_package[SHARED_PACKAGE], repository.paths])
        call = Call(PERSON, "save_file")
        repository.insert_lines(call, [random.choice(paths)], random)
        repository.calls.append(call)


class Agent:
    def __init__(self, name, client, repository, random):
        self.name, self.client, self._repository, self._random = name, client, repository, random
        self._own_paths = repository.paths_by_package[name]
        self._known_content = {}
        """Per path, the content as last read, with the agent's own built-in edits applied."""
        self._action, self._call_count = "", 0

    def run(self, action_count):
        while self._call_count < action_count:
            [self._action] = self._random.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
            getattr(self, self._action)()
            if self._random.random() < 1 / _MEAN_DECISIONS_PER_TURN:
                self.client.end_turn()
                self.client.submit_prompt()
        self.client.end_turn()

    def read_file(self, path=None):
        path = path or self._choose_path(include_created=True)

        def read(call):
            self._known_content[path] = self._repository.read_file(path)
            return self._known_content[path] is not None

        if self.client.read_tool:
            return self._call_tool(
                self.client.read_tool, {"file_path": str(self._repository.root / path)}, read
            )
        return self._run_command(f"cat {path}", read)

    def run_read_only_command(self):
        self._run_command(self._random.choice(_READ_ONLY_COMMANDS).format(path=self._choose_path()))

    def edit_file(self):
        self._write_with_retry(self._choose_path(include_created=True), self._try_edit)

    def rewrite_file(self):
        self._write_with_retry(self._choose_path(), self._try_rewrite)

    def create_file(self):
        line = self._repository.make_line(self.name)
        path = f"src/{self.name}/new_{line.split()[0].rpartition('_')[2]}.py"
        self._write_file(
            path, line + "".join(f"field_{self._random.getrandbits(40)} = 0\n" for _ in range(20))
        )
        self._repository.created_paths.append(path)

    def run_sed(self):
        line = self._repository.make_line(self.name).strip()
        self._run_command(f"sed -i '{self._random.randint(1, 50)}a\\\n{line}\n' {self._choose_path()}")

    def run_redirection(self):
        self._run_command(f"echo '{self._repository.make_line(self.name).strip()}' >> {self._choose_path()}")

    def run_script(self):
        paths = {self._choose_path() for _ in range(self._random.randint(1, 3))}
        self._run_program("python scripts/codemod.py", sorted(paths), _SCRIPT_SECONDS)

    def run_tests(self):
        commands = ("pytest -q", f"python -m pytest {self._choose_path()}", "make test", "npm test")
        self._run_program(self._random.choice(commands), [])

    def format_package(self):
        paths = self._random.sample(self._own_paths, self._random.randint(1, 4))
        self._run_program(f"ruff format src/{self.name}", paths)

    def format_tree(self):
        paths = self._random.sample(self._repository.paths, self._random.randint(10, 20))
        self._run_program("ruff format .", paths)

    def run_generator(self):
        paths = {self._choose_path() for _ in range(self._random.randint(1, 3))}
        self._run_program("make generate", sorted(paths))

    def commit_changes(self):
        self._run_git_sequence(lambda: self._run_command("git add -A && git commit -m 'Update settings'"))

    def stash_changes(self):
        def stash_and_pop():
            if self._run_command("git stash") and self._has_stash():
                self.run_tests()
                # The pop fails if another actor has modified a stashed file meanwhile.
                if not self._run_command("git stash pop"):
                    self._run_command("git add -u && git stash pop", check=True)

        self._run_git_sequence(stash_and_pop)

    def create_branch(self):
        def create():
            branches = self._repository.branches
            branches.append(f"topic-{len(branches)}")
            self._run_command(f"git checkout -b {branches[-1]}", check=True)

        self._run_git_sequence(create)

    def switch_branch(self):
        def switch_and_return():
            *_, previous, current = self._repository.branches
            commit = "git add -A && git commit --allow-empty -m 'Save work'"
            self._run_command(f"{commit} && git checkout {previous}", check=True)
            self.run_read_only_command()
            self._run_command(f"git checkout --merge {current}", check=True)

        self._run_git_sequence(switch_and_return)

    def _has_stash(self):
        return self._repository.run("git rev-parse --verify refs/stash", check=False)

    def _run_git_sequence(self, run_sequence):
        if self._repository.git_lock.acquire(blocking=False):
            try:
                run_sequence()
            finally:
                self._repository.git_lock.release()

    def _choose_path(self, include_created=False):
        repository = self._repository
        created = list(repository.created_paths) if include_created else []
        own = self._own_paths + [path for path in created if path.startswith(f"src/{self.name}/")]
        groups = own, repository.paths_by_package[SHARED_PACKAGE], repository.paths + created
        [paths] = self._random.choices(groups, _OWN_SHARED_ANY_WEIGHTS)
        return paths[int(self._random.random() * len(paths))]

    def _write_with_retry(self, path, try_write):
        """After a refusal or a failure, read `path` again and retry. Then go elsewhere."""
        for attempt in range(_MAX_ATTEMPTS):
            if (attempt or not self._known_content.get(path)) and not self.read_file(path):
                return
            with suppress(RefusedError):
                if try_write(path):
                    return

    def _plan_edit(self, path):
        old_line = self._random.choice(self._known_content[path].splitlines(keepends=True))
        is_replaceable = not TOKEN.match(old_line) or old_line.startswith(f"tok_{self.name}_")
        replaces = self._random.random() < _REPLACE_PROBABILITY and is_replaceable
        return old_line, ("" if replaces else old_line) + self._repository.make_line(self.name)

    def _try_edit(self, path):
        old_text, new_text = self._plan_edit(path)

        def edit(call):
            self._wait_for_approval()
            with self._repository.record_writes(call, [path]):
                if old_text not in (content := self._repository.read_file(path) or ""):
                    return False
                (self._repository.root / path).write_text(content.replace(old_text, new_text, 1))
            self._known_content[path] = self._known_content[path].replace(old_text, new_text, 1)
            return True

        return self._call_tool(*self.client.make_edit(path, old_text, new_text), edit)

    def _try_rewrite(self, path):
        return self._write_file(path, self._known_content[path].replace(*self._plan_edit(path), 1))

    def _write_file(self, path, content):
        def write(call):
            self._wait_for_approval()
            with self._repository.record_writes(call, [path]):
                (self._repository.root / path).write_text(content)
            self._known_content[path] = content
            return True

        def is_valid():
            is_current = self._repository.read_file(path) == self._known_content.get(path)
            return is_current or not self.client.refuses_stale_writes

        return self._call_tool(*self.client.make_write(path, content), write, is_valid)

    def _wait_for_approval(self):
        if self._random.random() < _APPROVAL_PROBABILITY:
            time.sleep(self._random.uniform(*_APPROVAL_SECONDS))

    def _run_program(self, command, paths, duration_range=_LONG_COMMAND_SECONDS):
        """Simulate `command`, which writes `paths` just before it exits."""

        def run(call):
            time.sleep(self._random.uniform(*duration_range))
            self._repository.insert_lines(call, paths, self._random)
            return True

        self._run_command(command, run)

    def _run_command(self, command, execute=None, check=False):
        def run_shell(call):
            with self._repository.record_writes(call):
                return self._repository.run(command, check)

        return self._call_tool(self.client.shell_tool, {"command": command}, execute or run_shell)

    def _call_tool(self, tool, arguments, execute, is_valid=lambda: True):
        """Think, then call `execute` between the two hooks. The client checks `is_valid` before any hook."""
        time.sleep(self._random.lognormvariate(math.log(_THINK_MEDIAN_SECONDS), _THINK_SIGMA))
        call = Call(self.name, self._action, arguments["command"] if tool == self.client.shell_tool else "")
        self._repository.calls.append(call)
        self._call_count += 1
        if not is_valid():
            return False
        fields = self.client.begin_call(tool, arguments)
        start_time = time.time()
        has_succeeded = execute(call)
        call.duration = time.time() - start_time
        self.client.end_call(fields, has_succeeded)
        call.end_time = time.time()
        return has_succeeded
