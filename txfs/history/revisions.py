"""Revisions (a change id, a checkpoint name or a time), and the state of a path at one."""

import os
import re
import time
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.fs.sandbox.resolve import DiskTree
from txfs.store.change_log import MAX_CHANGE_ID
from txfs.store.checkpoints import Checkpoint

_UNIT_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_UNIT_ALIASES = {"secs": "seconds", "mins": "minutes", "hrs": "hours"}
_RELATIVE_TIME = re.compile(r"(\d{1,9}(?:\.\d+)?|an?\s) *([a-z]+)(?: +ago)?")
_CHANGE_ID = re.compile(r"(?:change +|#)?([0-9]{1,18})")


@dataclass(frozen=True, slots=True)
class Revision:
    """The state of the tree just after the change `change_id`, as of `time`."""

    change_id: int
    time: float
    checkpoint: Checkpoint | None = None
    is_time: bool = False


class HistoricalTree(DiskTree):
    """Resolves paths through the symlinks of `revision`, or those on disk where history has no record."""

    def __init__(self, context: RequestContext, revision: Revision) -> None:
        super().__init__()
        self._context = context
        self._revision = revision

    def read_symlink(self, path: str) -> str | None:
        """Return the target that `path` had at the revision, or "" if it was not a symlink."""
        state = get_state_at(self._context, path, self._revision)
        if state is None or not state.exists:
            return super().read_symlink(path)
        if state.kind is Kind.SYMLINK and state.digest:
            return os.fsdecode(self._context.store.blobs.read(state.digest))
        return ""


def resolve_revision(context: RequestContext, revision: str | int) -> Revision:
    """Resolve a change id, a checkpoint name or a time."""
    text = str(revision).strip()
    if match := _CHANGE_ID.fullmatch(text):
        change_id = int(match[1])
        if change := context.store.change_log.get_change(change_id):
            return Revision(change.id, change.time)
        if change_id:
            raise make_change_not_found_error(change_id)
        return Revision(0, 0)
    for checkpoint in list_visible_checkpoints(context, text):
        return Revision(checkpoint.change, checkpoint.time, checkpoint)
    if (timestamp := _parse_time(text)) is None:
        hint = (
            "Give a change id, a checkpoint name, or a time such as 2027-01-04 14:00, 10m ago or yesterday."
        )
        raise TxfsError("not_found", "Revision not found", text[:200], hint)
    return Revision(context.store.change_query.find_last_change_id(timestamp), timestamp, is_time=True)


def list_visible_checkpoints(context: RequestContext, name: str | None = None) -> list[Checkpoint]:
    """List the checkpoints that overlap the roots, newest first. A path above a root becomes that root."""
    checkpoints, sandbox, visible = context.store.checkpoints, context.sandbox, []
    for checkpoint in checkpoints.list_all() if name is None else checkpoints.find_by_name(name):
        if sandbox.is_readable(checkpoint.path, is_directory=True):
            visible.append(checkpoint)
        elif root := next((root for root in sandbox.roots if is_within(root, checkpoint.path)), None):
            visible.append(replace(checkpoint, path=root, id=0))
    return visible


def is_change_id_or_time(text: str) -> bool:
    """Return whether `text` parses as a change id or a time, and so cannot name a checkpoint."""
    return bool(_CHANGE_ID.fullmatch(text)) or _parse_time(text) is not None


def make_change_not_found_error(change_id: int) -> TxfsError:
    """Build the error for a change that does not exist or is not visible."""
    return TxfsError("not_found", "Change not found", str(change_id), "`history` lists the changes.")


def _parse_time(text: str) -> float | None:
    """Times without a zone are local. A date means 00:00 on that day."""
    lowered = text.lower()
    if lowered == "now":
        return time.time()
    if lowered in ("today", "yesterday"):
        day = date.today() - timedelta(days=lowered == "yesterday")
        return datetime.combine(day, datetime.min.time()).timestamp()
    if match := _RELATIVE_TIME.fullmatch(lowered):
        unit = _UNIT_ALIASES.get(match[2], _UNIT_ALIASES.get(match[2] + "s", match[2]))
        seconds = next((seconds for name, seconds in _UNIT_SECONDS.items() if name.startswith(unit)), None)
        return seconds and time.time() - seconds * (1 if match[1][0] == "a" else float(match[1]))
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError, OSError):
        return None


def get_state_at(context: RequestContext, path: str, revision: Revision) -> State | None:
    """Return the state of `path` at `revision`, or None if history cannot determine it."""
    change_log = context.store.change_log
    following = change_log.get_state_before_next_change(path, revision.change_id + 1)
    if following and following.entry.path == path and predates_revision(following.entry, revision):
        return following.entry.after
    if head := change_log.get_head(path, min(revision.change_id, MAX_CHANGE_ID)):
        return head.state
    return infer_initial_state(following.entry, revision) if following and following.state.exists else None


def predates_revision(entry: Entry, revision: Revision) -> bool:
    """Return whether `entry`, recorded after `revision`, describes an edit made before it."""
    return entry.after_since is not None and entry.after_since <= revision.time


def infer_initial_state(first: Entry, revision: Revision) -> State | None:
    """Infer a file's state at `revision` from its `first` later entry, if the timestamps prove it."""
    if first.before.kind is Kind.UNKNOWN:
        return first.after if predates_revision(first, revision) else None
    is_next_change = first.change == revision.change_id + 1 and not (revision.is_time or revision.checkpoint)
    is_older = first.before_since is not None and first.before_since <= revision.time
    return first.before if is_next_change or is_older else None
