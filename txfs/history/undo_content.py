"""Computes the content and mode of one file with some of its changes reverted and all others preserved."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace

from txfs.core.model import ABSENT, Entry, Kind, State, compute_digest
from txfs.engine.overlay import TreeOverlay
from txfs.history.file_versions import NotTextError, has_same_content, iter_file_versions, may_return
from txfs.history.modes import revert_mode
from txfs.history.uncaptured import is_uncaptured, is_unmodified_since
from txfs.text.encoding import is_binary
from txfs.text.revert import merge

UNRECORDED_CHANGE_ID = -1
"""Represents an external edit that history has not recorded."""


@dataclass
class UndoConflictError(Exception):
    """Reverting `path` would lose the later changes `change_ids`."""

    path: str
    reason: str
    change_ids: Iterable[int] = ()
    line_conflicts: Sequence[merge.RevertConflict] = ()


def compute_reverted_state(
    overlay: TreeOverlay, targets: Sequence[Entry], path: str, current: State, pop_ids: Set[int] = frozenset()
) -> State:
    """Revert the entries `targets`, oldest first. Merged content is added to the overlay's content source.

    The earlier lines that the changes `pop_ids` brought back stay.
    """
    last = targets[-1]
    if last.before != last.after and is_uncaptured(last.after):
        if not is_unmodified_since(overlay, last, overlay.stat_disk(path)):
            raise UndoConflictError(path, "cannot be merged, and was modified later")
        current = last.after
    result = _revert_exactly(targets, current)
    if pop_ids := {entry.change for entry in _filter_edits(targets) if entry.before.exists} & pop_ids:
        result = None if current.exists and _read_text(overlay, path, current) is not None else result
    if result and (later := _list_later_edits(overlay, targets)):
        if not result.exists and current.exists and not later[-1].before.exists:
            raise UndoConflictError(path, "was recreated", [later[-1].change])
        if result.kind is current.kind is Kind.FILE and not has_same_content(result, current):
            result = None
    result = result or _revert_by_merging(overlay, targets, path, current, pop_ids)
    return revert_mode(targets, result)


def _revert_exactly(targets: Sequence[Entry], state: State) -> State | None:
    """The fast path, which compares digests only. Return None if another edit intervened."""
    for entry in reversed(targets):
        if has_same_content(entry.before, entry.after) or has_same_content(entry.before, state):
            continue
        if not has_same_content(entry.after, state):
            return None
        if entry.before.kind is state.kind:
            state = replace(state, digest=entry.before.digest, size=entry.before.size)
        else:
            state = entry.before
    return state


def _list_later_edits(overlay: TreeOverlay, targets: Sequence[Entry]) -> list[Entry]:
    """List other sessions' later tool edits, which conflict even if they ended with the same bytes."""
    later = overlay.context.store.change_log.list_later_entries_by_others(targets[0])
    target_ids = {entry.change for entry in targets}
    edits = [
        entry for entry in _filter_edits(later) if not (entry.change in target_ids or entry.is_directory)
    ]
    return [entry for entry in edits if not may_return(overlay.context, entry)]


def _filter_edits(entries: Iterable[Entry]) -> list[Entry]:
    return [entry for entry in entries if not has_same_content(entry.before, entry.after)]


def _revert_by_merging(
    overlay: TreeOverlay, targets: Sequence[Entry], path: str, current: State, pop_ids: Set[int]
) -> State:
    target_ids, edits = {entry.change for entry in targets}, _filter_edits(targets)
    first, last = edits[0], edits[-1]
    entries = overlay.context.store.change_log.list_file_entries(first.file, targets[0].change)
    later_ids = [e.change for e in _filter_edits(entries) if e.change not in target_ids and not e.undone]
    if entries[-1].after.differs_from(current):
        later_ids.append(UNRECORDED_CHANGE_ID)
    if current.exists != last.after.exists:
        raise UndoConflictError(path, "was recreated" if current.exists else "was deleted", later_ids[-1:])
    if not first.before.exists and not current.exists:
        return ABSENT
    try:
        result = _revert_lines(overlay, target_ids, first, path, current, pop_ids)
    except NotTextError:
        raise UndoConflictError(path, "cannot be merged as text, and was modified", later_ids) from None
    if isinstance(result, list):
        blocking_ids = [change_id for conflict in result for change_id in conflict.blocking_ids]
        raise UndoConflictError(path, "had the same lines modified", blocking_ids or later_ids, result)
    if not first.before.exists:
        if result:
            raise UndoConflictError(path, "would be deleted, but had lines added", later_ids)
        return ABSENT
    digest = compute_digest(result)
    overlay.content_source.in_memory[digest] = result
    return replace(current if current.exists else last.before, digest=digest, size=len(result))


def _read_text(overlay: TreeOverlay, path: str, current: State) -> bytes | None:
    if (
        current.kind not in (Kind.FILE, Kind.ABSENT)
        or current.size > overlay.context.options.max_file_size_bytes
    ):
        return None
    content = overlay.read_planned(path) if current.exists else b""
    return None if is_binary(content) else content


def _revert_lines(
    overlay: TreeOverlay, target_ids: set[int], first: Entry, path: str, current: State, pop_ids: Set[int]
) -> bytes | list[merge.RevertConflict]:
    context, change_log = overlay.context, overlay.context.store.change_log
    if (content := _read_text(overlay, path, current)) is None:
        raise NotTextError
    # Lines that a redo restores keep their identity only if the weave includes their original change.
    since, ids = 0 if pop_ids else first.change, target_ids
    while ids := {reverted for change in ids for reverted in change_log.get_reverted_ids(change, first.file)}:
        since = min(since, *ids)
    versions = iter_file_versions(
        context, change_log.list_file_entries(first.file, since), content, target_ids
    )
    return merge.revert_versions(next(versions).content, versions, target_ids, pop_ids)
