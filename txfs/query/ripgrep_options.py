"""Build the options that keep ripgrep from opening denied files. The sandbox still filters its results."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_GLOB_TOKEN = re.compile(r"\[[!^]?+.[^\]]*\]|\\.|([a-zA-Z])|([{}\[])")


@contextmanager
def build_deny_options(patterns: Sequence[str], *, has_whitelist: bool) -> Iterator[list[str]]:
    """Yield the options for `patterns`. `has_whitelist` means a positive `--glob` overrides ignore files."""
    lines = [_convert_pattern(line) for line in patterns if not line.startswith("#")]
    if has_whitelist:
        # ripgrep applies each --iglob after every --glob, and the last match wins.
        yield [f"--iglob={line[1:]}" if line.startswith("!") else f"--iglob=!{line}" for line in lines]
        return
    # Here a positive glob would override .gitignore, so only patterns that no exception follows are globs.
    final_lines = itertools.takewhile(lambda line: not line.startswith("!"), reversed(lines))
    options = [*(f"--iglob=!{line}" for line in final_lines), *_build_type_options(lines)]
    with tempfile.TemporaryDirectory(prefix="txfs-") as directory:
        with open(path := os.path.join(directory, "ignore"), "w", encoding="utf-8", errors="replace") as file:
            file.writelines(f"{line}\n" for line in lines)
        yield [f"--ignore-file={path}", *options]


def _build_type_options(lines: Sequence[str]) -> Iterator[str]:
    """File types match basenames, the last match wins, and a .gitignore cannot re-include a negated type."""
    yield from ("--type-add=any:*", "--type=any")
    for index, line in enumerate(lines):
        is_exception = line.startswith("!")
        glob = line[1:].rpartition("/")[2] if is_exception else line
        if is_exception and (":" in glob or glob == "**"):
            glob = "*"
        if glob and not set(glob) & set("/:"):
            yield f"--type-add=rule{index}:{glob.rstrip()}"
            yield f"--type=rule{index}" if is_exception else f"--type-not=rule{index}"


def _convert_pattern(pattern: str) -> str:
    """Match either case, and escape braces and an unclosed bracket, which gitignore takes literally."""

    def convert_token(match: re.Match[str]) -> str:
        if letter := match[1]:
            return f"[{letter}{letter.swapcase()}]"
        return f"\\{match[2]}" if match[2] else match[0]

    return _GLOB_TOKEN.sub(convert_token, pattern)
