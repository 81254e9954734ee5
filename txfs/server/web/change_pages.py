"""The pages for one change's diff and for one file's blame."""

import asyncio
import itertools
from collections.abc import Sequence
from contextlib import suppress

from starlette.responses import Response

from txfs.core.errors import TxfsError
from txfs.core.model import Change
from txfs.history.blame import BlamedLine
from txfs.server.web.diff_rows import RenderedLine
from txfs.server.web.file_diffs import DiffWindow, load_file_diffs
from txfs.server.web.highlight import Highlighter
from txfs.server.web.rendering import PageRequest
from txfs.workspace import Workspace

_MAX_SEARCHED_CHANGES = 100
_MAX_BLAME_LINES = 1000


async def show_change(request: PageRequest) -> Response:
    """Render the metadata and diff of change `id`."""
    workspace, url = request.workspace, request.url
    window = DiffWindow.from_url(url)
    timeline = await workspace.load_changes(
        [url.get_int("id") or 0], path=url.path, offset=window.offset, limit=window.limit
    )
    change = timeline.page.changes[0]
    return await request.render(
        "change.html",
        change=change,
        prompt=timeline.prompts.get(change.turn or 0),
        top_level_session=timeline.top_level_sessions.get(change.session),
        reverted_by=await _find_reverting_change(workspace, change),
        files=await load_file_diffs(workspace, change.entries, window, {}),
        window=window,
        remaining_count=change.entries_left_out,
    )


async def _find_reverting_change(workspace: Workspace, change: Change) -> Change | None:
    """Search the latest changes to the first reverted file."""
    with suppress(TxfsError):
        if entry := next((entry for entry in change.entries if entry.undone), None):
            page = await workspace.history(
                entry.old_path, since=change.id, limit=_MAX_SEARCHED_CHANGES, files_per_change=1
            )
            for later in page.changes:
                if change.id in later.reverts and not later.undone:
                    return later
    return None


async def show_blame(request: PageRequest) -> Response:
    """Render the lines of `path` from `line` on, each with the change that wrote it."""
    workspace, path = request.workspace, request.url.path or "."
    start = request.url.get_int("line") or 1
    lines = await workspace.blame(path, line_start=start, line_end=start + _MAX_BLAME_LINES)
    visible = lines[:_MAX_BLAME_LINES]
    timeline = await workspace.load_changes({line.change for line in visible if line.change})
    return await request.render(
        "blame.html",
        blocks=await asyncio.to_thread(_group_by_author, path, visible),
        changes={change.id: change for change in timeline.page.changes},
        prompts=timeline.prompts,
        uncertain_ids={line.change for line in visible if line.uncertain},
        previous_line=max(start - _MAX_BLAME_LINES, 1) if start > 1 else None,
        next_line=start + _MAX_BLAME_LINES if len(lines) > _MAX_BLAME_LINES else None,
    )


def _group_by_author(path: str, lines: Sequence[BlamedLine]) -> list[tuple[object, list[RenderedLine]]]:
    """Render adjacent lines with the same (change id, session) as one block."""
    highlighter = Highlighter(path, [line.text for line in lines], range(len(lines)))
    groups = itertools.groupby(enumerate(lines), key=lambda item: (item[1].change, item[1].session))
    return [
        (author, [RenderedLine(line.line, highlighter.render_line(index)) for index, line in group])
        for author, group in groups
    ]
