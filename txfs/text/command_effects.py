"""Infer which files a shell command line writes. Nothing is executed, so the result is only evidence."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from txfs.core.paths import iter_ancestors
from txfs.text.shell_syntax import EXPANSION, Script, SimpleCommand, parse_script

SUBTREE_SUFFIX = os.sep + "**"
"""Ends a write target that includes all that is below it."""

_MAX_TARGETS = 500
_MAX_WILDCARDS = 3
_MAX_WORD_CHARS = 4096
_MAX_NESTED_PROGRAMS = 8
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_SHELL_SCRIPT_OPTION = re.compile(r"-[a-z]*c")
_IN_PLACE_OPTION = re.compile(r"(?:-[Enprsuwlz0]*i|--in-place=?)(.*)")
_TEST_RUNNER = re.compile(
    r"((uv|poetry) run |npx |python[0-9.]* -m )*"
    r"(pytest|unittest|jest|vitest|(npm|pnpm|yarn)( run)? test|(cargo|go) test|make test$)( |$)"
)
_UPDATING_OPTION = re.compile(r" -u\b| -\S*(update|regen|fix|record)")
_SHELLS = frozenset({"sh", "bash", "dash", "zsh"})
_PREFIXES = frozenset(
    {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"}
    | {"command", "env", "exec", "export", "nice", "nohup", "sudo", "time"}
)
_READING_PROGRAMS = frozenset(
    {":", "[", "[[", "basename", "cat", "cmp", "column", "comm", "cut", "date", "df", "diff", "dirname", "du"}
    | {"echo", "egrep", "exit", "false", "fgrep", "file", "grep", "head", "hexdump", "id", "jq", "ls"}
    | {"md5sum", "nl", "od", "paste", "printenv", "printf", "ps", "pwd", "readlink", "realpath", "rg", "seq"}
    | {"set", "sha256sum", "sleep", "stat", "tac", "tail", "test", "tr", "true", "type", "uname", "wc"}
    | {"which", "whoami"}
)
_WRITING_ARGUMENTS = {
    "awk": re.compile(r"^-[fi]|[>|]|system"),
    "fd": re.compile(r"^(-[a-zA-Z]*[xX]|--exec)"),
    "find": re.compile(r"^-(delete|exec|ok|fprint|fls)"),
    "sed": re.compile(r"^(-[a-zA-Z]*f|--file)|(^|[^a-zA-Z]|[gpI])([wW]\s|e(\s|;|$))"),
    "sort": re.compile(r"^(-[a-zA-Z]*o|--o)"),
    "tree": re.compile(r"^-[a-zA-Z]*[oR]"),
    "uniq": re.compile(r"^[^-]"),
}
"""Programs that only read, unless an argument matches."""
_READING_GIT_COMMANDS = frozenset(
    {"blame", "cat-file", "describe", "diff", "grep", "log", "ls-files", "ls-tree", "merge-base"}
    | {"rev-list", "rev-parse", "shortlog", "show", "status"}
)
_REPOSITORY_GIT_COMMANDS = frozenset({"add", "branch", "fetch", "reflog", "remote", "tag"})
"""These write in `.git` alone. `commit` and `push` run hooks, which may write anywhere."""
_RESTORING_GIT_COMMANDS = frozenset(
    {"checkout", "merge", "pull", "rebase", "reset", "restore", "revert", "stash", "switch"}
)
_OPTIONS_WITH_VALUE = {
    "cp": ("-t", "-S"),
    "ln": ("-t", "-S"),
    "mv": ("-t", "-S"),
    "mkdir": ("-m",),
    "perl": ("-e", "-E"),
    "sed": ("-e", "-f", "--expression"),
    "touch": ("-d", "-r", "-t"),
    "truncate": ("-s", "-r"),
}


@dataclass(frozen=True, slots=True)
class CommandEffects:
    """What a command line is known to write. The default stands for an unknown command."""

    targets: tuple[str, ...] = ()
    """Absolute paths, which may contain `*` and `?`, and end in `SUBTREE_SUFFIX`."""
    is_bounded: bool = False
    """It writes nothing but `targets`."""
    is_background: bool = False
    """It starts a process that may outlive it."""
    restores_versions: bool = False
    """It runs a git command that replaces files with stored versions."""
    is_test_run: bool = False
    """It would be bounded but for a test runner, which seldom writes."""

    @property
    def is_read_only(self) -> bool:
        """Whether it is known to write nothing."""
        return self.is_bounded and not self.targets

    def names_path(self, path: str) -> bool:
        """Return whether one of `targets` matches `path`."""
        return bool(self.targets and _compile_targets(self.targets).fullmatch(path))


@lru_cache(maxsize=64)
def _compile_targets(targets: tuple[str, ...]) -> re.Pattern[str]:
    separator, patterns = re.escape(os.sep), []
    for target in targets:
        path = target.removesuffix(SUBTREE_SUFFIX)
        pattern = re.escape(path).replace(r"\*", f"[^{separator}]*").replace(r"\?", f"[^{separator}]")
        patterns.append(pattern if path == target else f"{pattern}(?:{separator}.*)?")
    return re.compile("|".join(patterns), re.DOTALL)


def infer_effects(
    command: str, working_directory: str, is_directory: Callable[[str], bool]
) -> CommandEffects:
    """Analyse `command`. `is_directory` tells whether the destination of a copy or a move is a directory."""
    if not command.strip():
        return CommandEffects()
    analyzer = _Analyzer(working_directory, is_directory)
    analyzer.add_script(parse_script(command), 0)
    return CommandEffects(
        tuple(analyzer.targets),
        is_bounded=analyzer.is_bounded and not analyzer.runs_tests,
        is_background=analyzer.is_background,
        restores_versions=analyzer.restores_versions,
        is_test_run=analyzer.is_bounded and analyzer.runs_tests,
    )


def _split_arguments(program: str, arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the options, each with its value or an empty string, and the operands."""
    options, operands, remaining = dict[str, str](), list[str](), iter(arguments)
    for argument in remaining:
        if argument == "--":
            operands += remaining
        elif not argument.startswith("-"):
            operands.append(argument)
        else:
            has_value = argument in _OPTIONS_WITH_VALUE.get(program, ())
            options[argument] = next(remaining, "") if has_value else ""
    return options, operands


class _Analyzer:
    """Follows the working directory and the variables through a script, and collects its write targets."""

    def __init__(self, directory: str, is_directory: Callable[[str], bool]) -> None:
        self.targets: dict[str, None] = {}
        self.is_bounded = True
        self.is_background = self.restores_versions = self.runs_tests = False
        self._directory: str | None = directory
        self._is_directory = is_directory
        self._variables = {"HOME": [os.path.expanduser("~")]}

    def add_script(self, script: Script, depth: int) -> None:
        self.is_bounded &= script.is_complete
        outer_directory = self._directory
        for item in script.items:
            if isinstance(item, Script):
                self.add_script(item, depth)
            else:
                self._add_command(item, depth)
        self._directory = outer_directory

    def _add_command(self, command: SimpleCommand, depth: int) -> None:
        self.is_background |= command.is_background
        outputs = [word for output in command.outputs for word in self._expand(output)]
        self._add_targets([path for path in outputs if not re.match("/dev/(null|std|tty|fd/)", path)])
        words, start = command.words, 0
        for word in words:
            if match := _ASSIGNMENT.fullmatch(word):
                self._variables[match[1]] = self._expand(match[2])
            elif word not in _PREFIXES:
                break
            start += 1
        self._add_program([value for word in words[start:] for value in self._expand(word)], depth)

    def _expand(self, word: str) -> list[str]:
        """Substitute known variables. The variable of a `for` loop yields one word for each value."""
        variables = self._variables
        if (match := EXPANSION.fullmatch(word)) and len(values := variables.get(match[1], ())) > 1:
            del variables[match[1]]  # Reusing it without limit would make the analysis quadratic.
            return list(values)

        def substitute(match: re.Match[str]) -> str:
            values = (
                [self._directory] if match[1] == "PWD" and self._directory else variables.get(match[1], [])
            )
            return values[0] if len(values) == 1 and len(values[0]) <= _MAX_WORD_CHARS else match[0]

        return [EXPANSION.sub(substitute, word) if len(word) <= _MAX_WORD_CHARS else word]

    def _resolve(self, word: str) -> str | None:
        path = os.path.expanduser(word) if "\0" not in word else ""
        if not path or len(path) > _MAX_WORD_CHARS or not (self._directory or os.path.isabs(path)):
            return None
        path = os.path.normpath(os.path.join(self._directory or "", path))
        return path if len(path) <= _MAX_WORD_CHARS and path.count("*") <= _MAX_WILDCARDS else None

    def _add_targets(self, words: Sequence[str], *, is_recursive: bool = False) -> None:
        for word in words:
            path = self._resolve(word) if len(self.targets) < _MAX_TARGETS else None
            # Brackets are matched literally, and `**` as `*`, but the shell may have expanded them.
            self.is_bounded &= bool(path) and "[" not in word and "**" not in word
            if path:
                self.targets[path.replace("**", "*") + (SUBTREE_SUFFIX if is_recursive else "")] = None

    def _add_program(self, words: list[str], depth: int) -> None:
        if not words:
            return
        program, arguments = re.sub(r"^(/usr)?/bin/", "", words[0]), words[1:]
        options, operands = _split_arguments(program, arguments)
        is_recursive = any(re.fullmatch("-[a-zA-Z]*[rR][a-zA-Z]*|--recursive", each) for each in options)
        match program:
            case _ if depth > _MAX_NESTED_PROGRAMS:
                self.is_bounded = False
            case "cd" | "pushd" | "popd":
                self._directory = self._resolve(operands[0]) if operands else None
            case "for" if operands:
                self._variables[operands[0]] = operands[2:]
            case "wait":
                self.is_background &= bool(arguments)
            case "timeout" | "setsid" if arguments:
                self.is_background |= program == "setsid"
                self._add_program(arguments[program == "timeout" :], depth + 1)
            case "xargs" if arguments[: len(options)] == list(options):
                self._add_program([*arguments[len(options) :], "\0\0"], depth + 1)
            case _ if program in _SHELLS and operands and any(map(_SHELL_SCRIPT_OPTION.fullmatch, options)):
                self.add_script(parse_script(EXPANSION.sub("${_}", operands[0])), depth + 1)
            case "rm" | "rmdir" | "unlink" | "tee" | "touch" | "truncate" | "mkdir":
                self._add_targets(operands, is_recursive=is_recursive and program == "rm")
            case "chmod":  # A mode such as `-w` looks like an option.
                has_mode_option = any(re.fullmatch("-[rwx]+", each) for each in options)
                self._add_targets(operands[not has_mode_option :], is_recursive=is_recursive)
            case "cp" | "mv" | "ln":
                self._add_transfer(program, options, operands)
            case "sed" | "perl" if any(map(_IN_PLACE_OPTION.fullmatch, options)):
                self._add_in_place_edit(program, options, operands)
            case "git":
                self._add_git(arguments)
            case _ if _TEST_RUNNER.match(line := " ".join(words)) and not _UPDATING_OPTION.search(line):
                self.runs_tests = True
            case _ if program in _WRITING_ARGUMENTS:
                is_writing = _WRITING_ARGUMENTS[program].search
                self.is_bounded &= not any(is_writing(a) or "\0" in a for a in arguments if a != "-e")
            case _:
                self.is_bounded &= program in _READING_PROGRAMS

    def _add_transfer(self, program: str, options: dict[str, str], operands: list[str]) -> None:
        sources = operands[: None if "-t" in options else -1]
        destination = self._resolve(options.get("-t") or (operands[-1] if operands else ""))
        has_unknown_target = any(re.match("-[a-zA-Z]*b|--(backup|parents|target)", each) for each in options)
        if has_unknown_target or not (sources and destination):
            self.is_bounded = False
        elif "-T" not in options and self._is_directory(destination):
            names = [os.path.basename(source.rstrip("/")) for source in sources]
            # `cp -r a/. b` writes names in `b` that the command line does not show.
            self.is_bounded &= "." not in names
            self._add_targets([os.path.join(destination, n) for n in names if n != "."], is_recursive=True)
        else:
            self._add_targets([destination], is_recursive=True)
        if program == "mv":
            self._add_targets(sources, is_recursive=True)

    def _add_in_place_edit(self, program: str, options: dict[str, str], operands: list[str]) -> None:
        has_script_option = any(options.values()) or any(each.startswith("--expression=") for each in options)
        # The empty operand is the backup suffix of BSD `sed -i ''`.
        paths = [operand for operand in operands if operand][not has_script_option :]
        suffix = next(filter(None, map(_IN_PLACE_OPTION.fullmatch, options)))[1]
        self._add_targets([*paths, *(path + suffix for path in paths)])
        self.is_bounded &= program == "sed" and bool(paths)

    def _add_git(self, arguments: list[str]) -> None:
        outer_directory, index = self._directory, 0
        while index + 1 < len(arguments) and arguments[index] in ("-C", "-c", "--no-pager"):
            if arguments[index] == "-C":
                self._directory = self._resolve(arguments[index + 1])
            index += 1 if arguments[index] == "--no-pager" else 2
        subcommand, *rest = arguments[index:] or [""]
        options, operands = _split_arguments("git", rest)
        is_listing = subcommand in ("stash", "worktree") and operands[:1] in (["list"], ["show"])
        if subcommand in _READING_GIT_COMMANDS or is_listing:
            self.is_bounded &= not any(option.startswith("--output") for option in options)
        else:
            self.is_bounded &= bool(self._directory) and subcommand in (*_REPOSITORY_GIT_COMMANDS, "mv", "rm")
            self.restores_versions |= subcommand in _RESTORING_GIT_COMMANDS
            directories = [self._directory, *iter_ancestors(self._directory)] if self._directory else []
            self._add_targets([os.path.join(each, ".git") for each in directories], is_recursive=True)
            if subcommand == "mv":
                self._add_transfer("mv", options, operands)
            elif subcommand == "rm":
                self.is_bounded &= not any("*" in operand for operand in operands)  # It matches `/` too.
                self._add_targets(operands, is_recursive="-r" in options or "-rf" in options)
            elif subcommand == "restore" or (subcommand == "checkout" and "--" in rest):
                self._add_targets(rest[rest.index("--") + 1 :] if "--" in rest else operands)
        self._directory = outer_directory
