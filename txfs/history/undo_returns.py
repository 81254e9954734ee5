"""Keeps an undo from repeating or reversing a return: an entry that only brings back an earlier state.

    change 1   A creates f
    change 2   B runs `git stash -u`, which deletes f
    change 3   C runs `git stash pop`, which brings f back
    undo 2     nothing is left to do
    undo of C's session   f stays, since it is A's work and git has dropped the stash

This module decides for whole entries. Rule 9 of `txfs.text.revert.merge` decides for hunks.
"""

import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from txfs.core.model import Change, Entry
from txfs.engine.authors import iter_edits
from txfs.engine.context import RequestContext
from txfs.history.file_versions import is_inverse, may_return
from txfs.history.stashes import StashIndex

_STASH_POP = re.compile(r"\bstash\s+(pop|apply)\b")
"""Evidence for when the dropped stash is unknown, because the repository has no backup."""


def find_pop_ids(context: RequestContext, changes: Iterable[Change]) -> frozenset[int]:
    """Return the ids of the commands among `changes` that brought recorded work back from a stash."""
    commands = [change for change in changes if change.kind == "run"]
    stashes = StashIndex(context, min((change.id for change in commands), default=0))
    return frozenset(
        change.id
        for change in commands
        if any(_is_pop(context, stashes, change, entry) for entry in change.entries if not entry.is_directory)
    )


def _is_pop(context: RequestContext, stashes: StashIndex, change: Change, entry: Entry) -> bool:
    """Content that returns is not enough: a session may make the same edit again."""
    is_named = bool(_STASH_POP.search(change.reason))
    edits = iter_edits(context, entry.path, change.id - 1) if is_named or stashes.has_path(entry.path) else ()
    is_match = stashes.is_return if is_named else stashes.is_popped
    return any(is_match(entry, edit.entry) for edit in edits)


def omit_returns(
    context: RequestContext, targets: Sequence[Entry], latest: Entry, pop_ids: Set[int]
) -> list[Entry]:
    """Return one file's `targets` without the pairs of an entry and its return that the undo must leave."""
    may_be_recreated = latest.after.exists and not all(entry.after.exists for entry in targets)
    if not (may_be_recreated or any(entry.change in pop_ids for entry in targets)):
        return list(targets)
    change_log, first = context.store.change_log, targets[0]
    target_ids, omitted_ids = {entry.change for entry in targets}, set()
    # An edit that was stashed before any scan saw it first appears in the pop, which is not its author.
    if first.change in pop_ids and StashIndex(context, first.change).is_stashed(
        replace(first, before=first.after)
    ):
        omitted_ids.add(first.change)
    previous = change_log.get_latest_entry(first.file, first.change - 1)
    for entry in change_log.list_file_entries(first.file, first.change):
        if previous and is_inverse(entry, previous):
            is_recreation = may_be_recreated and not previous.after.exists and entry.change not in target_ids
            if entry.change in pop_ids or (is_recreation and may_return(context, entry)):
                omitted_ids |= {previous.change, entry.change}
        previous = None if entry.change in omitted_ids else entry
    return [entry for entry in targets if entry.change not in omitted_ids]
