"""Recognize the shell commands that do nothing but print files. No I/O."""

import os
import re

from txfs.text.shell_syntax import EXPANSION, SimpleCommand, parse_script

_VIEWERS = frozenset({"cat", "head", "tail", "nl", "sed", "bat", "less", "more", "type", "Get-Content"})
_NEUTRAL_PROGRAMS = frozenset({"cd", "echo", "printf", "pwd", "ls"})
_IN_PLACE_OPTION = re.compile(r"-[a-zA-Z]*[iI]|--in-place")
_MAX_PATHS = 20


def list_shown_files(command: str, working_directory: str) -> list[str]:
    """Return the operands of `cat`, `sed -n` and the like as paths, or none if `command` does anything else.

    Some operands, such as a sed script, are not files.
    """
    paths, directory = [], working_directory
    script = parse_script(command)
    for item in script.items:
        if not (script.is_complete and isinstance(item, SimpleCommand)) or set(item.outputs) - {"/dev/null"}:
            return []
        if not item.words:
            continue
        program, *arguments = item.words
        operands = [os.path.expanduser(word) for word in arguments if not word.startswith("-")]
        if program == "sed" and any(map(_IN_PLACE_OPTION.match, arguments)):
            return []
        if os.path.basename(program) in _VIEWERS:
            paths += [os.path.join(directory, operand) for operand in operands]
        elif program not in _NEUTRAL_PROGRAMS:
            return []
        elif program == "cd" and operands:
            directory = os.path.join(directory, operands[0])
    return [path for path in paths if not EXPANSION.search(path)][:_MAX_PATHS]
