"""Write to stdout and stderr. On a terminal, output is coloured and control characters are escaped."""

import json
import os
import sys
import zlib
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from txfs.core.errors import TxfsError
from txfs.core.paths import escape_surrogates
from txfs.tools.formatters import escape_controls

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

StyledLine = str | list[tuple[str, str]]
"""Plain text, or a list of (text, `rich` style) spans."""

_SESSION_COLOURS = ("cyan", "magenta", "blue", "green", "bright_cyan", "bright_magenta", "bright_blue")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": "", "\\": "dim"}
_FLAG_BY_TOOL_ARGUMENT = {"force": "--force", "dry_run": "--dry-run", "confirm": "--yes"}


def is_terminal() -> bool:
    """Return whether stdout gets terminal formatting."""
    return sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))


def is_interactive() -> bool:
    """Return whether the user can answer a prompt."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def get_session_style(name: str) -> str:
    """Return a stable colour for a session name."""
    return _SESSION_COLOURS[zlib.crc32(name.encode()) % len(_SESSION_COLOURS)]


def print_raw(data: str | bytes) -> None:
    """Write `data` to stdout without styling or escaping control characters."""
    progress_bar.clear()
    sys.stdout.flush()
    sys.stdout.buffer.write(escape_surrogates(data).encode() if isinstance(data, str) else data)
    sys.stdout.buffer.flush()


def print_lines(lines: Iterable[StyledLine]) -> None:
    """Print `lines` with control characters escaped. Styles apply only on a terminal."""
    rows = [[(line, "")] if isinstance(line, str) else line for line in lines]
    if not is_terminal():
        print_raw("".join("".join(escape_controls(text) for text, _ in row).rstrip() + "\n" for row in rows))
        return
    from rich.segment import Segment, Segments

    progress_bar.clear()
    get_style = cache(_get_console().get_style)
    segments = []
    for row in rows:
        segments += [Segment(escape_controls(text), get_style(style or "none")) for text, style in row]
        segments.append(Segment.line())
    _get_console().print(Segments(segments), soft_wrap=True, end="")


def print_text(content: str) -> None:
    """Print file content or a tool reply: escaped on a terminal, verbatim otherwise."""
    if is_terminal():
        print_lines(_split_lines(content))
    else:
        print_raw(content)


def print_diff(patch: str) -> None:
    """Print a unified diff: coloured on a terminal, verbatim otherwise."""
    if not is_terminal():
        print_raw(patch)
        return
    rows: list[StyledLine] = []
    in_header = False
    for line in _split_lines(patch):
        in_header = line.startswith("diff --git ") or (in_header and not line.startswith("@@"))
        rows.append([(line, "bold" if in_header else _DIFF_STYLES.get(line[:1], ""))])
    print_lines(rows)


def print_json(document: object) -> None:
    """Print `document` as JSON: indented on a terminal, on one line otherwise."""
    print_raw(json.dumps(document, indent=2 if is_terminal() else None) + "\n")


def print_message(message: str) -> None:
    """Print a diagnostic to stderr."""
    progress_bar.clear()
    print("\n".join(map(escape_controls, _split_lines(message))), file=sys.stderr)


def print_error(error: TxfsError) -> None:
    """Print `error` to stderr, with the tool arguments in its hint rewritten as flags."""
    for argument, flag in _FLAG_BY_TOOL_ARGUMENT.items():
        error.hint = error.hint.replace(f"{argument}: true", flag)
    print_message(f"Error: {error}")


@cache
def _get_console() -> "Console":
    from rich.console import Console

    return Console()


def _split_lines(content: str) -> list[str]:
    return content.replace("\r\n", "\n").removesuffix("\n").split("\n") if content else []


class _ProgressBar:
    """A bar on stderr that appears at the first progress report, and only on a terminal."""

    def __init__(self) -> None:
        self._bar: Progress | None = None

    def update(self, completed: int, total: int | None, message: str) -> None:
        if not sys.stderr.isatty():
            return
        if (bar := self._bar) is None:
            from rich.console import Console
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
            bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar = bar
            bar.add_task("")
            bar.start()
        bar.tasks[0].total = total
        bar.update(bar.task_ids[0], completed=completed, description=escape_controls(message))

    def clear(self) -> None:
        if (bar := self._bar) is not None:
            self._bar = None
            bar.stop()


progress_bar = _ProgressBar()
