"""The timeline page: the chart, the changes grouped by turn, and the workspace status."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from starlette.responses import Response

from txfs.core.errors import TxfsError
from txfs.core.model import Change
from txfs.history.log import HistoryPage, HistoryQuery
from txfs.history.timeline import TimelinePage
from txfs.query.status import WorkspaceStatus
from txfs.server.web import chart
from txfs.server.web.rendering import PageRequest, compute_fingerprint, format_day, get_http_status
from txfs.server.web.summary import MAX_LOADED_ENTRIES
from txfs.server.web.urls import PageUrl
from txfs.store.checkpoints import Checkpoint
from txfs.tools import formatters

_MAX_CHANGES = 100
_MAX_CHECKPOINTS = 50
_MAX_SIDEBAR_CHECKPOINTS = 6
_SEARCH_TIMEOUT_SECONDS = 0.15
_LONG_SEARCH_TIMEOUT_SECONDS = 20
_ETAG_CHANGE_COUNT = 16
"""Concurrent changes can commit out of order, so the newest id alone is not a valid ETag."""
_FILTERS = ("session", "path", "text", "since", "until", "turn")


@dataclass
class _ChangeGroup:
    """One turn's changes, or consecutive changes without a turn. Newest first."""

    changes: list[Change]

    @property
    def turn(self) -> int | None:
        return self.changes[0].turn

    @property
    def time(self) -> float:
        return self.changes[0].time

    @property
    def is_revertible(self) -> bool:
        return any(not change.undone and not change.reverts for change in self.changes)


async def show_timeline(request: PageRequest) -> Response:
    """Render the filtered history, or return 304 if nothing on the page has changed."""
    workspace, url = request.workspace, request.url
    status = await workspace.status()
    latest = (await workspace.history(limit=_ETAG_CHANGE_COUNT, files_per_change=1)).changes
    checkpoints = _deduplicate_by_name(await workspace.checkpoints())
    etag = _compute_etag(status, latest, checkpoints[:_MAX_CHECKPOINTS])
    if request.headers.get("if-none-match") == etag:
        return Response(status_code=304)

    error = None
    timeout_seconds = _LONG_SEARCH_TIMEOUT_SECONDS if url.has_parameter("long") else _SEARCH_TIMEOUT_SECONDS
    try:
        timeline = await workspace.query_timeline(_parse_query(url), timeout_seconds=timeout_seconds)
    except TxfsError as query_error:
        timeline, error = TimelinePage(HistoryPage([]), {}), query_error
    changes, is_filtered = timeline.page.changes, any(map(url.has_parameter, _FILTERS))
    page_checkpoints = (
        []
        if error
        else _select_page_checkpoints(checkpoints, timeline.page, url.get_int("before"), is_filtered)
    )
    sessions = [change.session for change in reversed(changes)] + [s.name for s in status.sessions]
    for session in sessions:  # Oldest first, so that a session's color does not depend on rendering order.
        request.state.get_color_class(session)
    completed = await workspace.load_changes(filter(None, [url.get_int("done")]))
    return await request.render(
        "timeline.html",
        get_http_status(error) if error else 200,
        etag=etag,
        status=status,
        checkpoints=checkpoints[:_MAX_SIDEBAR_CHECKPOINTS],
        timeline=timeline,
        error=error,
        is_filtered=is_filtered,
        sessions=sorted(set(sessions)),
        layout=chart.compute_layout(changes, page_checkpoints) if changes else None,
        items=_group_changes(changes, page_checkpoints),
        completed=next(iter(completed.page.changes), None),
        result=request.state.results.get(url.get_int("done") or 0) if url.has_parameter("done") else None,
    )


def _parse_query(url: PageUrl) -> HistoryQuery:
    return HistoryQuery(
        path=url.path,
        of_session=url.get_text("session"),
        since=url.get_text("since"),
        until=url.get_text("until"),
        text=url.get_text("text"),
        turn=url.get_int("turn"),
        before=url.get_int("before"),
        limit=_MAX_CHANGES,
        files_per_change=MAX_LOADED_ENTRIES,
    )


def _compute_etag(
    status: WorkspaceStatus, latest: Sequence[Change], checkpoints: Sequence[Checkpoint]
) -> str:
    """Hash the data that the page shows, with the store size rounded as it is displayed."""
    days = [(change.id, format_day(change.time)) for change in latest]
    store_size = formatters.format_size(status.store_bytes)
    return f'"{compute_fingerprint((replace(status, store_bytes=0), store_size, days, checkpoints))}"'


def _deduplicate_by_name(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Keep the latest checkpoint of each name; the store has a row for each root and each use."""
    latest: dict[str, Checkpoint] = {}
    for checkpoint in checkpoints:
        latest.setdefault(checkpoint.name, checkpoint)
    return list(latest.values())


def _select_page_checkpoints(
    checkpoints: Sequence[Checkpoint], page: HistoryPage, before: int | None, is_filtered: bool
) -> list[Checkpoint]:
    first, last = page.before or 0, before - 1 if before else math.inf
    if is_filtered:
        if not page.changes:
            return []
        first, last = page.changes[-1].id, page.changes[0].id - 1
    return [checkpoint for checkpoint in checkpoints if first <= checkpoint.change <= last][:_MAX_CHECKPOINTS]


def _group_changes(
    changes: Sequence[Change], checkpoints: Sequence[Checkpoint]
) -> list[_ChangeGroup | Checkpoint]:
    """Group newest first. A turn sorts at its last change, and is split at a checkpoint."""
    items: list[_ChangeGroup | Checkpoint] = []
    turns: dict[int, _ChangeGroup] = {}
    for event in reversed(chart.sort_events(changes, checkpoints)):
        last = items[-1] if items else None
        if isinstance(event, Checkpoint):
            items.append(event)
            turns.clear()
        elif event.turn is not None:
            if event.turn not in turns:
                turns[event.turn] = _ChangeGroup([])
                items.append(turns[event.turn])
            turns[event.turn].changes.append(event)
        elif (
            isinstance(last, _ChangeGroup)
            and not last.turn
            and format_day(last.time) == format_day(event.time)
        ):
            last.changes.append(event)
        else:
            items.append(_ChangeGroup([event]))
    return items
