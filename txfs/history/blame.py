"""Blame: the change that wrote each line of a file."""

from functools import cache
from typing import NamedTuple

from txfs.core import errors
from txfs.core.errors import TxfsError
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.history.file_versions import iter_file_versions
from txfs.store.sessions import OUTSIDE_SESSION_NAME
from txfs.text.encoding import decode
from txfs.text.lines import split_lines
from txfs.text.revert import merge


class BlamedLine(NamedTuple):
    """A line and its author. `change` is None if the line predates history or its edit is unrecorded."""

    line: int
    text: str
    change: int | None = None
    session: str | None = None
    time: float | None = None
    uncertain: bool = False


def blame_file(
    context: RequestContext, path_argument: str, line_start: int, line_end: int | None, encoding: str | None
) -> list[BlamedLine]:
    """Attribute the lines from `line_start` to `line_end`, inclusive, following the file through moves."""
    if line_start < 1 or (line_end is not None and line_end < line_start):
        hint = "`line_start` counts from 1, and `line_end` is inclusive."
        raise TxfsError("invalid", "Invalid line range", path_argument, hint)
    change_log, overlay = context.store.change_log, TreeOverlay(context)
    path = context.sandbox.resolve_readable_path(path_argument)
    errors.require_content(path, overlay.stat_planned(path))
    current = overlay.read_planned(path)
    with errors.translate_errors(path):
        lines = split_lines(decode(current, encoding).text)
    head = change_log.get_head(path)
    file_id = head and change_log.resolve_file_id(head)
    entries = change_log.list_file_entries(file_id) if file_id else []
    versions = iter_file_versions(context, list(filter(context.sandbox.is_entry_readable, entries)), current)
    change_ids = merge.blame_lines(next(versions).content, versions)
    if len(change_ids) != len(lines):  # `encoding` splits the content into different lines.
        change_ids = [None] * len(lines)
    get_change = cache(change_log.get_change)
    uncertain_ids = {entry.change for entry in entries if entry.uncertain}
    blamed = []
    for number, line in enumerate(lines[line_start - 1 : line_end], line_start):
        change_id, text = change_ids[number - 1], line.removesuffix("\n").removesuffix("\r")
        if change_id and (change := get_change(change_id)):
            # The session that ran `git pull` did not write its lines.
            session = OUTSIDE_SESSION_NAME if change.kind == "git" else change.session
            blamed.append(
                BlamedLine(number, text, change.id, session, change.time, change.id in uncertain_ids)
            )
        else:
            blamed.append(BlamedLine(number, text, session=OUTSIDE_SESSION_NAME if change_id else None))
    return blamed
