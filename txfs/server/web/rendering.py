"""Render Jinja templates. Every printed value is HTML-escaped, with its control characters made visible."""

import asyncio
import os
import re
import time
from dataclasses import dataclass, field
from datetime import date
from functools import cache, partial
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from txfs import __version__
from txfs.core.backup import UnrestoredPath
from txfs.core.errors import TxfsError
from txfs.core.model import Outcome, compute_digest, format_version, group_backups
from txfs.core.paths import escape_surrogates, get_basename, is_within
from txfs.server.web.summary import summarize_change
from txfs.server.web.urls import PageUrl, build_url
from txfs.store.sessions import OUTSIDE_SESSION_NAME
from txfs.tools import formatters
from txfs.workspace import Workspace

_COLOR_COUNT = 8
_MAX_RESULTS = 20
_HTTP_STATUS = {
    "invalid": 400,
    "denied": 403,
    "outside_roots": 403,
    "not_found": 404,
    "io": 500,
    "incomplete": 500,
}


def get_http_status(error: TxfsError) -> int:
    """Map an error code to an HTTP status."""
    return _HTTP_STATUS.get(error.code, 409)


def compute_fingerprint(value: object) -> str:
    """Return a short hash of the repr of `value`."""
    return format_version(compute_digest(ascii(value).encode()))


def format_clock(timestamp: float, time_format: str = "%H:%M") -> str:
    """Format the local time of day."""
    return time.strftime(time_format, time.localtime(timestamp))


def format_day(timestamp: float) -> str:
    """Format the local date, as "Today" or "Yesterday" where that applies."""
    day, today = date.fromtimestamp(timestamp), date.today()
    year = "" if day.year == today.year else f" {day.year}"
    return {0: "Today", 1: "Yesterday"}.get((today - day).days, f"{day:%a} {day.day} {day:%b}{year}")


def _format_datetime(timestamp: float) -> str:
    day, clock = format_day(timestamp), format_clock(timestamp)
    return clock if day == "Today" else f"{day}, {clock}"


def _abbreviate_home(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path[len(home) :] if is_within(path, home) and home != os.sep else path


def _escape_controls(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return formatters.escape_controls(str(value)) if is_plain_text else value


def _format_code(text: str) -> Markup:
    """Render the `quoted` settings and commands of a message as code."""
    parts = enumerate(
        re.split("`((?:txfs|git|max_|backup_|key_file)[^`]*)`", formatters.escape_controls(text))
    )
    return Markup().join(
        Markup("<code>{}</code>").format(part) if index % 2 else part for index, part in parts
    )


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("txfs.server.web"),
        autoescape=True,
        finalize=_escape_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {"build_url": build_url, "version": __version__}
    environment.filters |= {
        "format_clock": format_clock,
        "format_day": format_day,
        "format_datetime": _format_datetime,
        "format_time": formatters.format_time,
        "format_size": formatters.format_size,
        "format_count": formatters.format_count,
        "basename": get_basename,
        "abbreviate_home": _abbreviate_home,
        "format_code": _format_code,
        "summarize": summarize_change,
        "group_backups": lambda entries: group_backups((entry, 1) for entry in entries),
        "collapse_whitespace": lambda text: " ".join(text.split()),
    }
    return environment


def render_template(template: str, status_code: int, /, **context: Any) -> HTMLResponse:
    """Render `template` with only `context`, so that it is safe for unauthenticated requests."""
    return HTMLResponse(_get_environment().get_template(template).render(context), status_code)


class ActionResult(NamedTuple):
    """What the banner after a confirmed action reports. The store does not record `unrestored`."""

    has_changed_files: bool
    unrestored: list[UnrestoredPath]


@dataclass
class AppState:
    """State shared by all requests. `side_by_side` is the most recently selected diff layout."""

    workspace: Workspace
    side_by_side: bool = False
    results: dict[int, ActionResult] = field(default_factory=dict)
    """The latest actions by change id, or by 0 for one that recorded no change."""
    _color_indexes: dict[str, int] = field(default_factory=dict)

    def add_result(self, outcome: Outcome) -> None:
        """Keep the result of an action for the page that follows its redirect."""
        has_changed_files = bool(outcome.backups) or any(e.action != "unchanged" for e in outcome.entries)
        self.results.pop(outcome.change or 0, None)
        self.results[outcome.change or 0] = ActionResult(has_changed_files, outcome.unrestored)
        if len(self.results) > _MAX_RESULTS:
            del self.results[next(iter(self.results))]

    def get_color_class(self, session: str) -> str:
        """Return a session's CSS class. Colors are assigned round-robin, so concurrent sessions differ."""
        if session in (OUTSIDE_SESSION_NAME, self.workspace.identity.name):
            return "color-outside" if session == OUTSIDE_SESSION_NAME else "color-own"
        return f"color-{self._color_indexes.setdefault(session, len(self._color_indexes) % _COLOR_COUNT)}"

    def get_path_parameter(self, path: str) -> str:
        """Return `path` for use in a URL: its display form, unless that would escape some of its bytes."""
        return self.workspace.show(path) if escape_surrogates(path) == path else path


class PageRequest:
    """An authenticated request, and the template `context` that all of its pages share."""

    def __init__(self, request: Request, state: AppState) -> None:
        self.method, self.headers, self.url = request.method, request.headers, PageUrl(request)
        self.state, self.workspace = state, state.workspace
        if view := self.url.get_text("view"):
            state.side_by_side = view == "split"
        self.context: dict[str, Any] = {
            "side_by_side": state.side_by_side,
            "url": self.url,
            "roots": self.workspace.roots,
            "can_write": not self.workspace.sandbox.is_read_only(),
            "format_path": self.workspace.show,
            "format_backup_group": partial(formatters.format_backup_group, self.workspace.show),
            "format_unrestored": partial(formatters.format_unrestored, self.workspace.show),
            "get_path_parameter": state.get_path_parameter,
            "get_color_class": state.get_color_class,
        }

    async def render(self, template: str, status_code: int = 200, /, **context: Any) -> HTMLResponse:
        """Render `template` in a worker thread."""
        return await asyncio.to_thread(render_template, template, status_code, **self.context, **context)
