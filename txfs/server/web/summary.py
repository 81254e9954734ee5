"""Summarize a change as a title, its main entries and an icon."""

from typing import NamedTuple

from txfs.core.model import REVERTING_KINDS, Change, Entry
from txfs.core.paths import collect_ancestors
from txfs.tools import formatters

MAX_LOADED_ENTRIES = 8
"""More than are listed, because the first few may be implicitly created parent directories."""
_MAX_LISTED_ENTRIES = 3
_VERBS = {
    "write": "Wrote",
    "edit": "Edited",
    "append": "Appended",
    "move": "Moved",
    "copy": "Copied",
    "delete": "Deleted",
    "mkdir": "Created",
}
_TITLES = {
    "batch": "Applied a batch",
    "transaction": "Committed a transaction",
    "external": "Changed outside txfs",
    "snapshot": "Recorded a snapshot",
    "rescue": "Saved a concurrent write",
    "run": "Ran a command",
    "git": "Updated by git",
}


class ChangeSummary(NamedTuple):
    """What a row shows of a change. With `needs_path`, the title is a verb whose object is the first path."""

    title: str
    entries: list[Entry]
    omitted_count: int
    needs_path: bool
    icon: str


def summarize_change(change: Change) -> ChangeSummary:
    """Summarize `change`, preferring the entries that its author named explicitly."""
    title = _format_title(change)
    parents = collect_ancestors(entry.path for entry in change.entries if not entry.carried)
    relevant = [
        entry for entry in change.entries if entry.action != "unchanged" and entry.path not in parents
    ]
    listed = ([entry for entry in relevant if not entry.carried] or relevant)[:_MAX_LISTED_ENTRIES]
    omitted_count = len(relevant) - len(listed) + change.entries_left_out
    actions: set[str] = {entry.action for entry in listed} or {group.action for group in change.backups}
    icon = actions.pop() if len(actions) == 1 and actions < {"created", "deleted", "moved"} else "modified"
    if change.kind in (*REVERTING_KINDS, "restore", "run", "git", "snapshot"):
        icon = change.kind
    return ChangeSummary(
        title, listed, omitted_count, bool(listed) and title == _VERBS.get(change.kind), icon
    )


def _format_title(change: Change) -> str:
    reason = " ".join(change.reason.split())
    if change.kind == "restore" and reason.startswith("to "):
        revision = reason.removeprefix("to ")
        return f"Restored to change {revision}" if revision.isdecimal() else f"Restored to {revision}"
    if reason:
        return reason
    if change.kind in REVERTING_KINDS and change.reverts:
        verb = "Reverted" if change.kind == "undo" else "Redo: reverted"
        return f"{verb} {formatters.format_change_ids(change.reverts)}"
    return (_VERBS | _TITLES).get(change.kind) or change.kind.replace("_", " ").capitalize()
