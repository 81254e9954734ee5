"""Decides whether a client's built-in edit may proceed, with the checks of a txfs write. Takes no lock."""

import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from txfs.core.errors import TxfsError
from txfs.core.quoting import quote_text
from txfs.engine import authors, read_set, reservations
from txfs.engine.context import RequestContext
from txfs.engine.overlay import TreeOverlay
from txfs.store.reservations import Reservation
from txfs.store.spool import ClientToolCall

_READ_TOOLS = {"claude": "Read", "copilot": "view", "gemini": "read_file", "opencode": "read"}
_UNIDENTIFIED_CLIENTS = ("cursor",)
"""Their txfs tool calls belong to the server's session, not to that of their hook events."""
_MAX_LISTED_AUTHORS = 3


def find_refusal(
    context: RequestContext, call: ClientToolCall, scan_paths: Callable[[Sequence[str]], object]
) -> str:
    """Return why the edit `call` must not be made, or an empty string."""
    for path, reservation in iter_reserved_paths(context, call.paths or ()):
        return (
            f"txfs refused this edit: {quote_text(context.sandbox.format_path(path))} is "
            f"{describe_reservation(reservation)}. Nothing was written. Do not write it by other means: "
            "work on other files until then, or ask the user to run `txfs unlock`."
        )
    for path in filter(context.sandbox.is_readable, call.replaced_paths):
        if _is_stale(context, path):
            # A running command of this session may be the author.
            with suppress(TxfsError):
                scan_paths([path])
            if _is_stale(context, path):
                return _refuse_stale_write(context, path)
    return ""


def iter_reserved_paths(context: RequestContext, paths: Iterable[str]) -> Iterator[tuple[str, Reservation]]:
    """Yield each of `paths` that the session's built-in tools must not write, with the reservation."""
    return reservations.iter_conflicts(context, paths, ignore=_may_be_own_reservation)


def _may_be_own_reservation(context: RequestContext, reservation: Reservation) -> bool:
    """The agent may have called `lock_paths` under a session name, or through a server that cannot tell."""
    session = context.session
    if reservation.conversation_id:
        lineage = session, *context.store.sessions.list_ancestors(session)
        return any(each.id == reservation.conversation_id for each in lineage)
    holder = context.store.sessions.get(reservation.session_id)
    is_same_client = holder.is_process and holder.client.startswith(session.client)
    return is_same_client and session.client in _UNIDENTIFIED_CLIENTS


def describe_reservation(reservation: Reservation) -> str:
    """Return a clause with the holder, reason and expiry of `reservation`."""
    holder = "the user" if reservation.is_personal else f"session {quote_text(reservation.session)}"
    reason = f" (reason: {quote_text(reservation.reason)})" if reservation.reason else ""
    expiry, seconds = datetime.fromtimestamp(reservation.expires), max(reservation.expires - time.time(), 0)
    return f"reserved by {holder}{reason} until {expiry:%H:%M:%S}, for another {seconds:.0f} s"


def _is_stale(context: RequestContext, path: str) -> bool:
    try:
        read_set.check_not_removed(TreeOverlay(context), path)
    except TxfsError as error:
        return error.code == "stale"
    return False


def _refuse_stale_write(context: RequestContext, path: str) -> str:
    read, shown_path = context.store.read_set.get(context.session, path), context.sandbox.format_path(path)
    edits = authors.list_edits_since(context, path, read.digest) if read else None
    names = dict.fromkeys(
        authors.describe_author(context, e) for e in edits or () if not authors.is_own_edit(context, e)
    )
    author = " and ".join(list(names)[:_MAX_LISTED_AUTHORS]) or "someone else"
    prefix = f"txfs refused this write as stale: {quote_text(shown_path)} was"
    if not TreeOverlay(context).stat_disk(path).state.exists:
        # Clients do not report a failed read, so the refusal itself has to update the read set.
        read_set.record_absent(context, path)
        return f"{prefix} moved or deleted by {author}. To create it again, repeat the write."
    # The shell is the fallback: an older hook entry, or the client, may not report the read tool.
    command = f"the shell command {quote_text('cat ' + shlex.quote(path))}"
    tool = _READ_TOOLS.get(context.identity.client)
    return (
        f"{prefix} changed by {author} since you last read or wrote it. Nothing was written. "
        f"Read it again with {f'the {tool} tool or ' if tool else ''}{command}, then write a version that "
        "keeps those changes; or edit only the lines that you need."
    )
