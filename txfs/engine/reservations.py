"""Reservations: expiring leases on files and directories, which every write checks."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from txfs.core.errors import TxfsError
from txfs.core.paths import AncestorSearch, get_basename, get_parent, is_within, iter_ancestors, make_lock_key
from txfs.core.redaction import redact
from txfs.engine.context import RequestContext, check_reason
from txfs.engine.locks import acquire_path_lock
from txfs.store.reservations import Reservation

MAX_RESERVATION_SECONDS = 24 * 3600
_MAX_PATHS = 1000
_GLOB_SYNTAX = re.compile(r"[*?]|\{[^{}]*,[^{}]*\}")  # Not brackets: `[id]` is a common file name.


def check_unreserved(
    context: RequestContext, paths: Iterable[str], subtree_roots: Iterable[str] = ()
) -> None:
    """Raise `locked` if another session has reserved one of `paths`, or a path below `subtree_roots`."""
    for path, reservation in iter_conflicts(context, paths, subtree_roots):
        raise _make_reserved_error(path, reservation)


def iter_conflicts(
    context: RequestContext,
    paths: Iterable[str],
    subtree_roots: Iterable[str] = (),
    ignore: Callable[[RequestContext, Reservation], bool] = lambda context, reservation: False,
) -> Iterator[tuple[str, Reservation]]:
    """Yield each of `paths` and `subtree_roots` that the caller may not write, with the reservation."""
    by_key = {
        make_lock_key(other.path): other
        for other in context.store.reservations.list_active()
        if not (_is_admitted(context, other) or ignore(context, other))
    }
    if not by_key:
        return
    reserved_ancestors = AncestorSearch(by_key.__contains__)
    for path in paths:
        if key := reserved_ancestors.find_nearest(make_lock_key(path)):
            yield path, by_key[key]
    by_ancestor = {directory: other for key, other in by_key.items() for directory in iter_ancestors(key)}
    for path in subtree_roots:
        if reservation := by_ancestor.get(make_lock_key(path)):
            yield path, reservation


def _is_admitted(context: RequestContext, reservation: Reservation) -> bool:
    """A person's reservation admits the store's owner. A session's admits it and its subagents."""
    if reservation.is_personal:
        return context.identity.is_owner
    lineage = context.session, *context.store.sessions.list_ancestors(context.session)
    return any(reservation.session == session.name for session in lineage)


def _is_held_by_subagent(context: RequestContext, reservation: Reservation) -> bool:
    sessions = context.store.sessions
    ancestors = sessions.list_ancestors(sessions.get(reservation.session_id))
    return any(ancestor.id == context.session.id for ancestor in ancestors)


def _make_reserved_error(path: str, reservation: Reservation) -> TxfsError:
    reason = f" ({reservation.reason})" if reservation.reason else ""
    expiry, seconds = datetime.fromtimestamp(reservation.expires), max(reservation.expires - time.time(), 0)
    holder = "The user" if reservation.is_personal else reservation.session
    hint = (
        f"{holder} holds it{reason}; that expires at {expiry:%H:%M:%S}, in {seconds:.0f} s. "
        "Work on other paths, or ask the user to run `txfs unlock`."
    )
    return TxfsError("locked", "Path is reserved", path, hint)


def list_visible(context: RequestContext) -> list[Reservation]:
    """Return the active reservations on paths that the caller may read."""
    active, is_readable = context.store.reservations.list_active(), context.sandbox.is_readable
    return [reservation for reservation in active if is_readable(reservation.path, is_directory=True)]


def _resolve_paths(context: RequestContext, path_arguments: Sequence[str]) -> list[str]:
    if len(path_arguments) > _MAX_PATHS:
        raise TxfsError("too_large", "Too many paths", hint=f"Name up to {_MAX_PATHS}, or their directory.")
    paths = list(dict.fromkeys(map(context.sandbox.resolve_path, path_arguments)))
    for path in paths:
        context.sandbox.check_write(path, is_directory=True)
    return paths


def _check_not_glob(context: RequestContext, path: str) -> None:
    """Refuse a glob pattern, which would reserve a literal name that no file has."""
    prefixes = (path, *iter_ancestors(path))
    missing_paths = itertools.takewhile(lambda prefix: not os.path.lexists(prefix), prefixes)
    if patterns := [prefix for prefix in missing_paths if _GLOB_SYNTAX.search(get_basename(prefix))]:
        directory = context.sandbox.format_path(get_parent(patterns[-1]))
        hint = f"Name files, or a directory, which covers its whole subtree, such as '{directory}'."
        raise TxfsError("invalid", "Reservations take paths, not patterns", path, hint)


def reserve_paths(
    context: RequestContext, path_arguments: Sequence[str], reason: str, seconds: float, dry_run: bool
) -> list[Reservation]:
    """Reserve all of the paths or none. A reservation that the session already holds is renewed."""
    if not path_arguments or not 0 < seconds <= MAX_RESERVATION_SECONDS:
        hint = f"Name at least one path, for 1 to {MAX_RESERVATION_SECONDS} seconds."
        raise TxfsError("invalid", "Not a valid reservation", hint=hint)
    check_reason(reason)
    paths = _resolve_paths(context, path_arguments)
    for path in paths:
        _check_not_glob(context, path)
    # The lock ensures that no write to these paths is still in progress when this returns.
    with acquire_path_lock(context, paths, "lock_paths"):
        for path, reservation in iter_conflicts(context, paths, paths, ignore=_is_held_by_subagent):
            raise _make_reserved_error(path, reservation)
        session, expires, reason = context.session, time.time() + seconds, redact(reason)
        owner = session.id, context.identity.is_owner, _find_conversation_id(context)
        reserved = [Reservation(path, session.name, reason, expires, *owner) for path in paths]
        if not dry_run:
            context.store.reservations.put(reserved)
    return reserved


def _find_conversation_id(context: RequestContext) -> int | None:
    """Return the session that the caller's hook events belong to, if the call named another one."""
    identity = context.identity
    if not (identity.name and (identity.call or identity.conversation)):
        return None
    session = replace(context, identity=replace(identity, name=None)).session
    return session.id if session.key and not session.is_process else None


def release_paths(
    context: RequestContext, path_arguments: Sequence[str], *, any_session: bool, dry_run: bool
) -> list[Reservation]:
    """Release the reservations at or below the paths; with no paths, all that are in the roots."""
    context.sandbox.check_writes_enabled()
    paths = _resolve_paths(context, path_arguments)
    if not any_session:
        for path, reservation in iter_conflicts(context, paths, ignore=_is_held_by_subagent):
            raise _make_reserved_error(path, reservation)

    def is_selected(reservation: Reservation) -> bool:
        is_below = not paths or any(is_within(reservation.path, path) for path in paths)
        if any_session:
            return is_below or any(is_within(path, reservation.path) for path in paths)
        is_own = reservation.session == context.session.name
        return is_below and is_own and (context.identity.is_owner or not reservation.is_personal)

    released = list(filter(is_selected, list_visible(context)))
    if not dry_run:
        context.store.reservations.release(released)
    return released
