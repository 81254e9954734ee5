"""The undo, redo, restore and release routes. A GET previews; a POST applies that preview or nothing."""

import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from starlette.responses import RedirectResponse, Response

from txfs.core.errors import ForceRequiredError, TxfsError
from txfs.core.model import Outcome
from txfs.server.web.file_diffs import DiffWindow, load_file_diffs
from txfs.server.web.rendering import PageRequest, compute_fingerprint, get_http_status
from txfs.server.web.summary import MAX_LOADED_ENTRIES
from txfs.server.web.urls import build_url
from txfs.tools.formatters import is_revert_complete
from txfs.workspace import Workspace

_MAX_LISTED_CHANGES = 8
_CHANGE_ID = re.compile(r"(?<=\bchange )([0-9]{1,18})")


def _make_missing_target_error() -> TxfsError:
    return TxfsError("invalid", "The URL specifies no target", hint="Select one on the timeline.")


async def handle_undo(request: PageRequest) -> Response:
    """Revert `change`, `turn` or all changes of `session`."""
    url = request.url
    change_id, turn_id, session = url.get_int("change"), url.get_int("turn"), url.get_text("session")
    if not (change_id or turn_id or session):
        raise _make_missing_target_error()
    write = partial(
        Workspace.undo,
        change=change_id or None,
        turn=turn_id or False,
        all=not (change_id or turn_id),
        of_session=session,
        include_uncertain=url.has_parameter("include_uncertain"),
        anyones=True,
    )
    target = f"change {change_id}" if change_id else "this turn" if turn_id else f"all changes by {session}"
    return await _preview_or_apply(request, "Undo", target, write)


async def handle_redo(request: PageRequest) -> Response:
    """Revert the undo whose id is `change`."""
    if not (undo_id := request.url.get_int("change")):
        raise _make_missing_target_error()
    write = partial(Workspace.redo_change, undo_id=undo_id)
    return await _preview_or_apply(request, "Redo", f"what change {undo_id} reverted", write)


async def handle_restore(request: PageRequest) -> Response:
    """Restore the revision `to`."""
    if not (revision := request.url.get_text("to")):
        raise _make_missing_target_error()
    target = f"to just after change {revision}" if revision.isdecimal() else f"to “{revision}”"
    write = partial(Workspace.restore, to=revision, confirm=True)
    return await _preview_or_apply(request, "Restore", target, write)


async def handle_release(request: PageRequest) -> Response:
    """Release every session's reservations in `path`."""
    if not (path := request.url.path):
        raise _make_missing_target_error()
    confirmed = _get_confirmed_preview(request)
    reservations = await request.workspace.unlock_paths([path], anyones=True, dry_run=True)
    preview = compute_fingerprint([(reservation.path, reservation.session) for reservation in reservations])
    if confirmed == preview:
        async with request.workspace.audit_call("unlock", [path]) as workspace:
            await workspace.unlock_paths([path], anyones=True)
        return RedirectResponse(build_url("/"), 303)
    request.context["was_stale"] = bool(confirmed)
    status_code = 409 if confirmed else 200
    return await request.render("release.html", status_code, reservations=reservations, preview=preview)


def _get_confirmed_preview(request: PageRequest) -> str | None:
    """Return the fingerprint of the preview that a POST confirms, or None for a GET."""
    if request.method != "POST":
        return None
    if fingerprint := request.url.get_text("previewed"):
        return fingerprint
    raise TxfsError("invalid", "The action was not previewed", hint="Open its preview, and confirm it there.")


async def _preview_or_apply(
    request: PageRequest, verb: str, target: str, write: Callable[..., Awaitable[Outcome]]
) -> Response:
    """Call the `Workspace` method `write`. If a POST's preview is stale, render a new one."""
    url, confirmed = request.url, _get_confirmed_preview(request)
    write = partial(write, path=url.path, force=url.has_parameter("force"))
    request.context |= {"verb": verb, "target": target, "was_stale": bool(confirmed)}
    try:
        if confirmed:
            try:
                async with request.workspace.audit_call(verb.lower(), filter(None, [url.path])) as workspace:
                    outcome = await write(workspace, as_previewed=confirmed)
                request.state.add_result(outcome)
                return RedirectResponse(build_url("/", done=str(outcome.change or 0)), 303)
            except TxfsError as error:
                if error.code != "stale":
                    raise
        outcome = await write(request.workspace, dry_run=True)
        return await _render_preview(request, outcome, 409 if confirmed else 200)
    except TxfsError as error:
        return await request.render(
            "action_error.html",
            get_http_status(error),
            error=error,
            detail=list(_parse_error_detail(error.detail)),
            can_force=isinstance(error, ForceRequiredError),
        )


def _parse_error_detail(detail: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each line's CSS class and its text segments, of which every second is a change id."""
    for line in filter(None, detail.split("\n")):
        if line[0] == "@":
            yield "hunk-header", [line.strip("@ ")]
        elif line[0] in "-+":
            yield "code old" if line[0] == "-" else "code new", [line[1:]]
        else:
            yield "conflict-cause", _CHANGE_ID.split(line)


async def _render_preview(request: PageRequest, outcome: Outcome, status_code: int) -> Response:
    workspace, window = request.workspace, DiffWindow.from_url(request.url)
    entries = sorted((e for e in outcome.entries if e.action != "unchanged"), key=lambda entry: entry.path)
    end = window.offset + window.limit
    return await request.render(
        "preview.html",
        status_code,
        outcome=outcome,
        is_complete=is_revert_complete(outcome),
        entries=entries,
        reverted=await workspace.load_changes(
            outcome.reverts[:_MAX_LISTED_CHANGES], limit=MAX_LOADED_ENTRIES
        ),
        files=await load_file_diffs(workspace, entries[window.offset : end], window, outcome.contents),
        window=window,
        remaining_count=len(entries[end:]),
    )
