"""Who changed a path since a session last knew its content, and whose lines a change removed."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from txfs.core.model import Change, Entry
from txfs.core.quoting import quote_text
from txfs.engine.context import RequestContext
from txfs.engine.line_changes import LineComparator, is_content_edit
from txfs.engine.preview import ReadBlob
from txfs.store.change_log import MAX_CHANGE_ID
from txfs.store.sessions import OUTSIDE_SESSION_NAME

EXTERNAL_AUTHOR = "a program outside txfs"
RECENT_SECONDS = 3600
"""The age up to which a session is told that it overwrote an edit."""
_READ_RACE_SECONDS = 60
"""A read is reported after it returns, so it may have missed an edit that is this recent."""
_MAX_SEARCHED_CHANGES = 200


class RecordedEdit(NamedTuple):
    """An entry, and the change that it belongs to."""

    change: Change
    entry: Entry


def is_own_change(context: RequestContext, change: Change) -> bool:
    """Return whether the session made `change`, possibly through a server that could not identify it."""
    if change.session == context.session.name:
        return True
    turn = context.store.turns.get(change.turn) if change.turn else None
    if turn is None or turn.session_id != context.session.id:
        return False
    author = context.store.sessions.find_by_name(change.session)
    return bool(author and author.is_process)


def describe_author(context: RequestContext, edit: RecordedEdit) -> str:
    """Name the author of `edit` for a model."""
    if edit.change.session == OUTSIDE_SESSION_NAME:
        return f"the user or {EXTERNAL_AUTHOR}"
    if edit.change.session == context.session.name:
        return "a program that ran during one of your commands"
    name = f"session {quote_text(edit.change.session)}"
    return f"{name} or a concurrent program" if edit.entry.uncertain else name


def find_latest_edit(context: RequestContext, path: str, until: int) -> RecordedEdit | None:
    """Return the last edit of `path` up to change `until`."""
    change_log = context.store.change_log
    head = change_log.get_head(path, until)
    change = head and change_log.get_change(head.entry.change)
    return RecordedEdit(change, head.entry) if head and change else None


def iter_edits(
    context: RequestContext,
    path: str,
    until: int = MAX_CHANGE_ID,
    find_edit: Callable[[str, int], RecordedEdit | None] | None = None,
) -> Iterator[RecordedEdit]:
    """Yield the latest edits of `path` up to change `until`, newest first. `find_edit` may cache them."""
    for _ in range(_MAX_SEARCHED_CHANGES):
        if not (edit := find_edit(path, until) if find_edit else find_latest_edit(context, path, until)):
            return
        yield edit
        until = edit.change.id - 1


def list_edits_since(
    context: RequestContext, path: str, digest: bytes, until: int = MAX_CHANGE_ID
) -> list[RecordedEdit] | None:
    """Return the edits since `path` last held `digest`, newest first, or None if history lacks it."""
    edits: list[RecordedEdit] = []
    for edit in iter_edits(context, path, until):
        if (edit.entry.path, edit.entry.after.digest) == (path, digest):
            return edits
        edits.append(edit)
        if (edit.entry.old_path, edit.entry.before.digest) == (path, digest):
            return edits
    return None


def is_own_edit(context: RequestContext, edit: RecordedEdit) -> bool:
    """Return whether the session is certainly the author of `edit`."""
    change, entry = edit
    if not is_own_change(context, change):
        return False
    # The entries of a running command are uncertain until it ends, even those of its write targets.
    return not entry.uncertain or any(
        entry.file not in details.parts[change.id] and details.effects.names_path(entry.path)
        for command in context.store.commands.list_running()
        if change.id in (details := command.details).parts
    )


def find_overwritten_edits(
    context: RequestContext, entry: Entry, since: float, read_blob: ReadBlob | None = None
) -> list[RecordedEdit]:
    """Return others' edits that the session's `entry` replaced: unread ones, and those after `since`.

    Call it before the read set follows `entry`. A person's edit that the session has read does not count.
    """
    if not is_content_edit(entry):
        return []
    path, until = entry.old_path, entry.change - 1 if entry.change else MAX_CHANGE_ID
    read = context.store.read_set.get(context.session, path)
    unread_count = len(list_edits_since(context, path, read.digest, until) or ()) if read else 0

    def iter_candidates() -> Iterator[RecordedEdit]:
        for index, edit in enumerate(iter_edits(context, path, until)):
            is_unread = index < unread_count
            if not is_unread and edit.change.time < since:
                return
            if edit.change.session == OUTSIDE_SESSION_NAME:
                is_settled = edit.change.time < time.time() - _READ_RACE_SECONDS
                is_known = bool(read and read.is_complete and is_settled and not is_unread)
            else:
                is_known = is_own_edit(context, edit) if is_unread else is_own_change(context, edit.change)
            if not is_known:
                yield edit

    comparator = LineComparator(read_blob or context.store.blobs.read)
    return [edit for edit in iter_candidates() if comparator.replaces(entry, edit.entry)]
