"""After a client's own tool call: updates the read set, and queues notices about the call's side effects."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

from txfs.core.backup import Tier
from txfs.core.model import Change, Entry, group_backups
from txfs.core.quoting import quote_list, quote_text
from txfs.engine import authors, read_set
from txfs.engine.context import RequestContext
from txfs.history.backups import iter_weighted_entries
from txfs.history.scan import client_reads
from txfs.history.scan.guards import describe_reservation, iter_reserved_paths
from txfs.history.stashes import StashIndex
from txfs.store.reservations import Reservation
from txfs.store.spool import ClientToolCall
from txfs.text.shown_files import list_shown_files

_CLIENT_CALL_KINDS = ("edit", "run", "git")
_MAX_EXAMINED_ENTRIES = 200
_MAX_BACKUP_NAMES = 200


def review_call(
    context: RequestContext, call: ClientToolCall, start_time: float | None, end_time: float
) -> None:
    """Examine the session's changes since its previous call, and record what `call` read."""
    if call.kind == "read":
        client_reads.record_reads(context, call.paths or (), end_time, is_partial=call.is_partial_read)
        return
    store, session_id = context.store, context.session.id
    change_ids = store.notices.list_unexamined_own_changes(session_id)
    changes = [each for each in map(store.change_log.get_change, change_ids) if each]
    lines = [
        line
        for change in changes
        if change.kind in _CLIENT_CALL_KINDS
        for line in _review_change(context, change, call, start_time)
    ]
    if call.paths and start_time and not call.has_failed:
        lines += _report_overlaps(context, call.paths, start_time)
    if change_ids or lines:
        store.notices.add_pending(session_id, lines, max(change_ids, default=0))
    shown_paths = client_reads.resolve_allowed_paths(
        context.sandbox, list_shown_files(call.command, call.working_directory)
    )
    client_reads.record_reads(context, shown_paths, end_time, is_partial=True)


def _review_change(
    context: RequestContext, change: Change, call: ClientToolCall, start_time: float | None
) -> list[str]:
    entries = [
        entry
        for entry in context.store.change_log.iter_entries(change.id)
        if not entry.is_directory and context.sandbox.is_entry_readable(entry)
    ]
    examined = sorted(entries, key=lambda entry: not entry.before.exists)[:_MAX_EXAMINED_ENTRIES]
    subject = "Your edit" if change.kind == "edit" else "Your command"
    subject += f" (change {change.id})" + (", or a concurrent program," if change.uncertain else "")
    effects = list(_describe_overwrites(context, change, examined, call, start_time))
    client_reads.record_writes(context, examined, call.replaced_paths)
    backup_paths: list[str] = []
    effects += _review_backups(context, change, backup_paths)
    effects += _describe_reserved_writes(context, entries, backup_paths)
    return [f"{subject} {effect}." for effect in effects]


def _describe_overwrites(
    context: RequestContext,
    change: Change,
    entries: Sequence[Entry],
    call: ClientToolCall,
    start_time: float | None,
) -> Iterator[str]:
    """Describe the edits of others that `entries` replaced, or moved to a stash."""
    paths: dict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    stashes, is_command = StashIndex(context, change.id), change.kind == "run"
    for entry in entries if change.kind != "git" else ():  # A checkout or a merge loses nothing.
        # An edit of a few lines quotes them, so it knowingly replaces what was there when it began.
        is_targeted = change.kind == "edit" and entry.path not in call.replaced_paths and entry.after.exists
        since = start_time if is_targeted and start_time else time.time() - authors.RECENT_SECONDS
        edits = authors.find_overwritten_edits(context, entry, since)
        is_stashed = bool(is_command and edits) and stashes.is_stashed(entry)
        for edit in edits:
            if not (is_command and stashes.is_popped(entry, edit.entry)):
                key = authors.describe_author(context, edit), is_stashed
                paths[key][context.sandbox.format_path(entry.old_path)] = None
    advice = "" if change.uncertain else ": put them back unless you meant to remove them"
    for (author, is_stashed), names in paths.items():
        edit_text = f"an edit of {quote_list(list(names))} by {author}"
        if is_stashed:
            yield f"removed {edit_text}, which is in a git stash. Pop the stash as soon as you can"
        else:
            yield f"replaced {edit_text}. `txfs show {change.id}` has the lost lines{advice}"


def _review_backups(context: RequestContext, change: Change, changed_paths: list[str]) -> Iterator[str]:
    """Describe what `change` destroyed without a backup, and append the ignored files that it changed."""
    groups = group_backups(
        each
        for root in context.sandbox.roots
        for each in iter_weighted_entries(context, change, root, _MAX_BACKUP_NAMES, is_complete=True)
    )
    lost_paths, lost_count = [], 0
    for group in groups:
        paths = [entry.path for entry in group.entries if entry.path and group.tier is not Tier.REPOSITORY]
        changed_paths += paths
        for path in paths:  # History lacks the new version, which must not make the session's write stale.
            read_set.record_absent(context, path)
        if group.omission and (group.action == "deleted" or group.omission != "regenerable"):
            lost_paths += [context.sandbox.format_path(entry.path) for entry in group.entries if entry.path]
            lost_count += group.count
    if lost_count:
        names = f": {quote_list(lost_paths)}" if lost_paths else ""
        yield f"destroyed {lost_count:,} path(s) that txfs had not captured and cannot restore{names}"


def _describe_reserved_writes(
    context: RequestContext, entries: Sequence[Entry], backup_paths: Sequence[str]
) -> Iterator[str]:
    paths = dict.fromkeys([*(path for entry in entries for path in entry.paths), *backup_paths])
    conflicts: dict[Reservation, list[str]] = defaultdict(list)
    for path, reservation in iter_reserved_paths(context, paths):
        conflicts[reservation].append(context.sandbox.format_path(path))
    for reservation, written in conflicts.items():
        yield f"wrote {quote_list(written)}, {describe_reservation(reservation)}. Stop writing there"


def _report_overlaps(context: RequestContext, paths: Sequence[str], start_time: float) -> Iterator[str]:
    """Tell both sessions if another's scan took the result of this edit: either write may be lost."""
    for path in filter(context.sandbox.is_readable, paths):
        edits = list(
            takewhile(lambda each: each.change.time >= start_time, authors.iter_edits(context, path))
        )
        if any(authors.is_own_change(context, each.change) for each in edits):
            continue
        if not (edit := next((each for each in edits if each.change.kind in _CLIENT_CALL_KINDS), None)):
            continue
        template = (
            "You and session {} wrote {} at the same time, so one write may have replaced the other. "
            "Read it again to check that your edit is there."
        )
        quoted_path = quote_text(context.sandbox.format_path(path))
        other_id = context.store.change_log.get_session_id(edit.change.id)
        context.store.notices.add_pending(
            other_id, [template.format(quote_text(context.session.name), quoted_path)]
        )
        yield template.format(quote_text(edit.change.session), quoted_path)
