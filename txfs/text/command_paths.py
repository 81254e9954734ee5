"""Guess the paths that a shell command line names. Nothing is executed, so the result is only evidence."""

import os
from collections.abc import Iterator

from txfs.text.shell_syntax import EXPANSION, parse_script

_MAX_PATHS = 500
_DIRECTORY_WORDS = frozenset({"cd", "pushd", "-C"})


def list_command_paths(command: str, working_directory: str) -> list[str]:
    """Return `working_directory`, then each word of `command` as an absolute path, following `cd`."""
    paths, directory, previous = {working_directory: None}, working_directory, ""
    for word in _iter_words(command, is_nested=False):
        expanded = os.path.expanduser(EXPANSION.sub(lambda match: "~" if match[1] == "HOME" else "_", word))
        is_directory_change = previous in _DIRECTORY_WORDS
        if is_directory_change or (len(paths) < _MAX_PATHS and ("/" in expanded or os.sep in expanded)):
            # A `cd` may have been in a subshell, so both directories are candidates.
            paths[os.path.normpath(os.path.join(working_directory, expanded))] = None
            paths[path := os.path.normpath(os.path.join(directory, expanded))] = None
            directory = path if is_directory_change else directory
        if len(paths) >= 2 * _MAX_PATHS:
            break
        previous = word
    return list(paths)


def _iter_words(text: str, *, is_nested: bool) -> Iterator[str]:
    for command in parse_script(text).iter_commands():
        for word in (*command.words, *command.outputs, *command.inputs):
            if "\n" not in word:
                yield from word.split("=")
            if not is_nested and len(word.split(maxsplit=1)) > 1:  # It may be a script, as in `sh -c '...'`.
                yield from _iter_words(EXPANSION.sub(r"${\1}", word), is_nested=True)
