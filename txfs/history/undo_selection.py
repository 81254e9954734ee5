"""Selects the changes and entries that an undo or a redo reverts."""

import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from txfs.core.errors import TxfsError
from txfs.core.model import OBSERVED_KINDS, REVERTING_KINDS, Change, Entry, Kind
from txfs.core.paths import is_within
from txfs.engine.context import RequestContext
from txfs.fs.sqlite_files import strip_sidecar_suffix
from txfs.history import log
from txfs.history.backups import select_unrestored
from txfs.history.undo_turns import MAX_LATER_TURNS, find_earlier_turn_error
from txfs.history.undo_uncertain import SelectedChange, exclude_uncertain, list_kept_paths
from txfs.store.change_log import MAX_CHANGE_ID
from txfs.store.change_query import ChangeFilter
from txfs.store.turns import Turn

_MAX_SUGGESTED_CHANGES = 5


@dataclass(frozen=True, kw_only=True)
class UndoSelection:
    """The arguments of an undo or redo. Stored request fingerprints depend on its repr."""

    change: int | None = None
    steps: int = 1
    all: bool = False
    turn: int | bool = False
    """A turn id, or True for the latest turn that has a candidate change."""
    of_session: str | None = None
    path: str | None = None
    anyones: bool = False
    """Select from every session's changes, not only the caller's."""
    redo: bool = False
    include_uncertain: bool | Collection[int] = field(default=False, repr=False)
    """Revert the uncertain entries of all selected changes, or of the changes with these ids."""
    confirm: bool = field(default=False, repr=False)
    """With `turn` True, accept an earlier turn if the last has nothing to revert."""


def select_changes(
    context: RequestContext, selection: UndoSelection, notes: list[str]
) -> list[SelectedChange]:
    """Return at least one change, newest first, or raise `nothing_to_undo`. Append remarks to `notes`."""
    if selection.steps < 1:
        raise TxfsError("invalid", "`steps` must be 1 or more", hint="Omit it for one step.")
    if sum((selection.change is not None, selection.steps > 1, selection.all, bool(selection.turn))) > 1:
        raise TxfsError("invalid", "Conflicting arguments", hint="Give one of change, steps, turn and all.")
    if selection.all and selection.anyones and not selection.of_session:
        raise TxfsError("invalid", "Undoing everything needs a session", hint="Name it with --of-session.")
    selector = _Selector(context, selection, notes)
    changes = selector.select_latest() if selection.change is None else [selector.select_id(selection.change)]
    for selected in changes:
        _check_access(context, selected)
    return changes


class _Selector:
    def __init__(self, context: RequestContext, selection: UndoSelection, notes: list[str]) -> None:
        self._context = context
        self._notes = notes
        self._change_log = context.store.change_log
        self._selection = selection
        self._roots, self._file_id = context.sandbox.roots, None
        if selection.path is not None:
            path, self._file_id = log.resolve_history_path(context, selection.path, selection.change)
            self._roots = [path]
        self._session = None if selection.anyones else context.session
        if selection.of_session:
            self._session = log.require_session(context, selection.of_session)

    @cached_property
    def _session_names(self) -> set[str]:
        """The names of the selected session and of its subagents."""
        assert self._session
        descendants = self._context.store.sessions.list_descendants(self._session)
        return {session.name for session in (self._session, *descendants)}

    def select_id(self, change_id: int) -> SelectedChange:
        selected = self._select_entries(log.require_change(self._context, change_id))
        of_session, path = self._selection.of_session, self._selection.path
        if of_session and selected.change.session not in self._session_names:
            cause = f"Change {change_id} was made by {selected.change.session}"
            raise TxfsError("invalid", cause, hint="Omit of_session, or give another change id.")
        if selected.entries or selected.backup_versions:
            return selected
        hint = "See `history`."
        if any(map(self._matches, selected.change.entries)):
            cause, hint = f"Change {change_id} is already undone", "To reapply it, undo its undo."
        elif path is not None:
            cause = f"Change {change_id} did not modify this path"
        else:
            cause = f"Change {change_id} is a snapshot, which modified no files"
        raise TxfsError("nothing_to_undo", cause, path or "", hint)

    def select_latest(self) -> list[SelectedChange]:
        selection = self._selection
        if selection.turn is True:
            changes = self._select_last_turn()
        elif selection.turn or selection.all:
            changes = self._exclude_uncertain(self._iter_candidates(selection.turn or None))
        else:
            steps = itertools.filterfalse(self._was_passed_over, self._iter_candidates(None))
            changes = self._exclude_uncertain(self._take_steps(steps))
            if changes and all(each.is_all_kept for each in changes):
                self._notes.append("To revert an earlier change instead, give its id, or more steps.")
        if not changes:
            raise self._make_nothing_to_undo_error()
        return changes

    def _take_steps(self, candidates: Iterable[SelectedChange]) -> Iterator[SelectedChange]:
        """Yield the first `steps` of `candidates`. The changes of one command are one step."""
        first_ids, oldest_id = set[int](), MAX_CHANGE_ID
        for selected in candidates:
            first_id = self._change_log.get_first_part_id(selected.change.id)
            if first_id in first_ids or len(first_ids) < self._selection.steps:
                first_ids.add(first_id)
                oldest_id = min(oldest_id, first_id)
                yield selected
            if len(first_ids) == self._selection.steps and selected.change.id <= oldest_id:
                return

    def _exclude_uncertain(self, changes: Iterable[SelectedChange]) -> list[SelectedChange]:
        return exclude_uncertain(self._context, list(changes), self._selection.include_uncertain)

    def _was_passed_over(self, selected: SelectedChange) -> bool:
        """Return whether all that remains of a change is kept, and an undo has already reached it."""
        change_id = selected.change.id
        if not (selected.change.uncertain and self._exclude_uncertain([selected])[0].is_all_kept):
            return False
        undos = ChangeFilter(paths=self._context.sandbox.roots, kinds=("undo",), exclude_undone=True)
        undo_ids = self._context.store.change_query.iter_change_ids(replace(undos, after=change_id))
        changes = filter(None, map(self._change_log.get_change, undo_ids))
        return any(target_id <= change_id for change in changes for target_id in change.reverts)

    def _select_last_turn(self) -> list[SelectedChange]:
        """Return the latest turn that has something to revert, after the later ones that keep everything."""
        context, selection, passed = self._context, self._selection, list[SelectedChange]()
        for turn in self._iter_turns():
            changes = self._exclude_uncertain(self._iter_candidates(turn.id))
            if all(each.is_all_kept for each in changes):
                passed += changes
                continue
            kept, any_session = list_kept_paths(context, passed), not self._session
            if error := find_earlier_turn_error(context, turn, changes[0].change, kept, any_session):
                if not selection.confirm:
                    raise error
                self._notes.append(f"{error.cause}.")
            return passed + changes
        return passed

    def _iter_turns(self) -> Iterator[Turn]:
        """Yield the turns of the candidate changes, latest first, up to a change that has no turn."""
        turns, visited_ids = self._context.store.turns, set[int]()
        for selected in self._iter_candidates(None):
            if selected.change.turn in visited_ids:
                continue
            if not (turn := turns.get(selected.change.turn or 0)):
                if visited_ids:
                    return
                cause = f"Change {selected.change.id}, the latest, belongs to no recorded prompt"
                hint = "`txfs install CLIENT --hooks` records prompts. Undo by change or session."
                raise TxfsError("nothing_to_undo", cause, hint=hint)
            # A background subagent's change may be newer than those of the conversation's later turns.
            for each in (*turns.list_later(turn.id, MAX_LATER_TURNS), turn):
                if each.session_id == turn.session_id and each.id not in visited_ids:
                    visited_ids.add(each.id)
                    yield each

    def _select_entries(self, change: Change) -> SelectedChange:
        change.entries = list(self._change_log.iter_entries(change.id))
        entries = [e for e in change.entries if not (e.undone or e.is_anchor) and self._matches(e)]
        anchors = [entry for entry in change.entries if entry.is_anchor]
        all_versions = self._context.store.backups.list_ended_by(change.id) if anchors else []
        path_filter = None if self._selection.path is None else self._roots[0]
        versions = [
            v
            for v in all_versions
            if path_filter is None
            or is_within(v.path, path_filter)
            or strip_sidecar_suffix(v.path) == path_filter
        ]
        is_whole = path_filter is None or 0 < len(versions) == len(all_versions)
        if is_whole and not all(anchor.undone for anchor in anchors):
            return SelectedChange(change, entries + anchors, versions)
        # An earlier undo may have skipped some, which can be restored once their obstacle is gone.
        return SelectedChange(change, entries, select_unrestored(self._context, versions))

    def _matches(self, entry: Entry) -> bool:
        if entry.before.kind is Kind.UNKNOWN:
            return False
        if self._selection.path is None or entry.file == self._file_id:
            return True
        return any(is_within(path, self._roots[0]) for path in entry.paths)

    def _iter_candidates(self, turn_id: int | None) -> Iterator[SelectedChange]:
        context, selection, change_query = self._context, self._selection, self._context.store.change_query
        session = self._session
        if turn_id and session and not (selection.of_session or session.parent_id):
            session = None  # A turn may have adopted the changes of its client's MCP session.
        excluded: tuple[str, ...] = ("snapshot",) if selection.of_session else OBSERVED_KINDS
        excluded += ("git",)
        if not (selection.redo or selection.all):
            excluded += REVERTING_KINDS
        by_path = ChangeFilter(
            paths=self._roots,
            session_id=session.id if session else None,
            with_subagents=bool(selection.of_session or selection.turn or selection.all),
            turn_id=turn_id,
            kinds=("undo",) if selection.redo else (),
            excluded_kinds=excluded,
            exclude_undone=True,
        )
        filters = [replace(by_path, file_id=self._file_id)]
        if self._file_id is not None and any(change_query.iter_paths_below(self._roots[0])):
            filters.append(by_path)  # The file's path was once a directory, whose contents match too.
        id_streams = list(map(change_query.iter_change_ids, filters))
        if selection.path is not None:  # A backup version has no entry at its own path.
            in_roots = replace(by_path, paths=context.sandbox.roots)
            id_streams.append(
                change_id
                for ended_by in context.store.backups.list_change_ids(self._roots[0])
                for change_id in change_query.iter_change_ids(
                    replace(in_roots, after=ended_by - 1, before=ended_by + 1)
                )
            )
        change_ids = heapq.merge(*id_streams, reverse=True)
        for change_id, _ in itertools.groupby(change_ids):
            change = self._change_log.get_change(change_id)
            if change is None or (selection.all and self._reverts_only_own_session(change)):
                continue
            selected = self._select_entries(change)
            is_visible = any(map(context.sandbox.is_entry_readable, selected.entries))
            if is_visible or (selection.path is not None and selected.backup_versions):
                yield selected

    def _reverts_only_own_session(self, change: Change) -> bool:
        """A session's net work includes its undos of other sessions' changes, but not of its own."""
        targets = map(self._change_log.get_change, change.reverts)
        return bool(change.reverts) and all(each and each.session in self._session_names for each in targets)

    def _make_nothing_to_undo_error(self) -> TxfsError:
        context, selection = self._context, self._selection
        author = selection.of_session or ("any session" if selection.anyones else context.session.name)
        cause = f"Nothing to {'redo' if selection.redo else 'undo'}"
        hint = f"No {'undo' if selection.redo else 'change'} by {author} is in effect here."
        query = log.HistoryQuery(path=selection.path, limit=_MAX_SUGGESTED_CHANGES, with_backups=True)
        lines = []
        for change in log.query_history(context, query).changes:
            paths = [entry.path for entry in change.entries[-1:]]
            paths += (entry.path for group in change.backups for entry in group.entries if entry.path)
            name = context.sandbox.format_path(paths[0]) if paths else "(no versioned file)"
            suffix = " (undone)" if change.undone else ""
            lines.append(f"change {change.id}: {change.kind} {name} by {change.session}{suffix}")
        if lines:
            hint += " Any of the latest changes can be undone by its id:"
        return TxfsError("nothing_to_undo", cause, selection.path or "", hint, "\n".join(lines))


def _check_access(context: RequestContext, selected: SelectedChange) -> None:
    """The errors omit the path, which must not be disclosed to this caller."""
    hint = "Undo the accessible part by its `path`, or undo it from a session with access to every path."
    for entry in selected.entries:
        if not all(map(context.sandbox.find_root, entry.paths)):
            cause = f"Change {selected.change.id} modified paths outside the allowed roots"
            raise TxfsError("outside_roots", cause, hint=hint)
        if not (entry.carried and entry.source) and not context.sandbox.is_entry_readable(entry):
            cause = f"Permission denied to undo change {selected.change.id}, which modified a denied path"
            raise TxfsError("denied", cause, hint=hint)
