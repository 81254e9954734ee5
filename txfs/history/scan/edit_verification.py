"""Detects another author's write among the differences that were credited to a built-in edit.

Two writes to one file with no scan between them are one entry, and no timestamp shows the first.
"""

from collections.abc import Collection
from contextlib import suppress

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State
from txfs.history.scan import attribution
from txfs.store.commands import RunningCommand
from txfs.store.spool import ClientToolCall
from txfs.store.store import Store
from txfs.text.edit_checksum import compute_checksum


def verify_edit(
    store: Store, edit: RunningCommand, call: ClientToolCall, claimed_ids: Collection[int]
) -> None:
    """If the changes of the ended `edit` differ from `call`, mark what its files got meanwhile as uncertain.

    `claimed_ids` are the changes that it took over from other scans.
    """
    if call.edit_checksum is None or not call.paths or not _may_have_concurrent_writer(store, edit):
        return
    change_log, own_ids = store.change_log, [*edit.details.parts, *claimed_ids]
    entries = [e for change_id in own_ids for e in change_log.iter_entries(change_id) if e.path in call.paths]
    # The checksum covers all of the call's files, and some may be in another root or in a backup tier.
    if {entry.path for entry in entries if not entry.is_anchor} != set(call.paths):
        return
    with suppress(TxfsError):  # The content is not stored.
        checksum = sum(_load_checksum(store, entry.after) for entry in entries)
        checksum -= sum(_load_checksum(store, e.before) for e in entries if e.path not in call.replaced_paths)
        if checksum != call.edit_checksum:
            first_id = edit.details.last_change_id + 1
            recorded = [e for own in entries for e in change_log.list_file_entries(own.file, first_id)]
            _mark_contested(store, [entry for entry in recorded if _is_scanned_work(store, entry)])


def _mark_contested(store: Store, entries: list[Entry]) -> None:
    """Mark `entries` as uncertain, so that the end of a running command does not confirm them either."""
    store.change_log.set_uncertain(entries, is_uncertain=True)
    for command in store.commands.list_running() if entries else ():
        if contested := [entry for entry in entries if entry.change in command.details.parts]:
            for entry in contested:
                command.details.parts[entry.change].append(entry.file)
            store.commands.save_details(command)


def _may_have_concurrent_writer(store: Store, edit: RunningCommand) -> bool:
    """In a brief edit that ran alone, a difference is the work of the client or of its formatter."""
    if edit.details.claims or (edit.end_time or 0) - edit.start_time >= attribution.BRIEF_COMMAND_SECONDS:
        return True
    return any(
        each.session_id != edit.session_id for each in store.commands.find_overlapping(edit.subtree_root)
    )


def _is_scanned_work(store: Store, entry: Entry) -> bool:
    change = store.change_log.get_change(entry.change)
    return bool(change and change.kind in ("run", "edit"))


def _load_checksum(store: Store, state: State) -> int:
    if state.kind is Kind.ABSENT:
        return 0
    if state.digest is None:
        raise TxfsError("unavailable", "The content was not captured", "")
    return compute_checksum(store.blobs.read(state.digest))
