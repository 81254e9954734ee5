"""Detects that an undo of the last turn would revert an earlier one."""

import os
from collections.abc import Iterator
from itertools import takewhile

from txfs.core.backup import UnrestoredPath
from txfs.core.errors import EarlierTurnError
from txfs.core.model import Change
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.store.change_query import ChangeFilter
from txfs.store.turns import Turn

MAX_LATER_TURNS = 100
_MAX_PROMPT_CHARS = 100


def _format_prompt(turn: Turn) -> str:
    text = " ".join(turn.prompt.split())
    excerpt = text[:_MAX_PROMPT_CHARS] + "..." * (len(text) > _MAX_PROMPT_CHARS)
    return f'"{excerpt}"' if text else "(not recorded)"


def find_earlier_turn_error(
    context: RequestContext, turn: Turn, latest: Change, kept: list[UnrestoredPath], any_session: bool
) -> EarlierTurnError | None:
    """Return the error to raise unless the undo of `turn` is confirmed, or None if it is the last turn.

    `latest` is its latest change, and `kept` is all that remains of later turns.
    """
    turns, later = context.store.turns, _iter_later_turns(context, turn, latest, any_session)
    empty = list(takewhile(lambda each: not turns.has_changes(each, excluded_kind="git"), later))
    if not (kept or empty):
        return None
    state = "has only changes with an uncertain author left" if kept else "changed nothing"
    cause = f"The last prompt {state}, so the prompt to undo is an earlier one: {_format_prompt(turn)}"
    may_be_own_request = not kept and len(empty) == 1 and _is_running_command(context, empty[0])
    return EarlierTurnError(cause, kept, may_be_own_request)


def _iter_later_turns(
    context: RequestContext, turn: Turn, latest: Change, any_session: bool
) -> Iterator[Turn]:
    """Yield the turns after `turn`, newest first, except the one in which the caller requests the undo."""
    for later in context.store.turns.list_later(turn.id, MAX_LATER_TURNS):
        if later.session_id == context.session.id and not later.ended:
            continue
        if later.session_id == turn.session_id or (
            any_session and later.time > latest.time and _may_work_in_roots(context, later.session_id)
        ):
            yield later


def _may_work_in_roots(context: RequestContext, session_id: int) -> bool:
    """Return whether the session was prompted in the roots, or has changed something there."""
    roots, encoded_root = context.sandbox.roots, context.store.sessions.get(session_id).root
    own_root = os.fsdecode(encoded_root or b"")
    if own_root and any(is_within(own_root, root) or is_within(root, own_root) for root in roots):
        return True
    in_roots = ChangeFilter(paths=roots, session_id=session_id, with_subagents=True)
    return any(context.store.change_query.iter_change_ids(in_roots))


def _is_running_command(context: RequestContext, turn: Turn) -> bool:
    return any(command.session_id == turn.session_id for command in context.store.commands.list_running())
