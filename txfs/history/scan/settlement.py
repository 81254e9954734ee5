"""When a command or a built-in edit ends, revise the changes that other scans recorded while it ran.

Those scans could not know whether the call had been refused, how long it would last, or whether an open
edit had been written yet. They do not wait to find out, because the next write would replace the version.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace

from txfs.core.model import Entry
from txfs.fs.git import get_directory_branches
from txfs.fs.stat import CLOCK_LAG_SECONDS
from txfs.history.scan.attribution import Observation, attribute
from txfs.history.scan.shares import group_entries, make_template, observe_entries
from txfs.store.change_query import ChangeFilter
from txfs.store.commands import RunningCommand
from txfs.store.store import Store

_SCANNED_KINDS = ("run", "edit", "external")


def settle_call(store: Store, call: RunningCommand, earlier_ids: Collection[int]) -> list[int]:
    """Revise the changes since the start of the ended `call`. `earlier_ids` are its parts from other scans.

    Return the ids of the changes from other scans that are its own.
    """
    details = call.details
    if store.change_log.get_last_change_id() <= details.last_change_id and not earlier_ids:
        return []
    if call.absent_paths is not None:
        own_ids = _settle_edit(store, call, [path for path in details.edit_paths if not os.path.isdir(path)])
    else:
        earlier_ids = [*earlier_ids, *_adopt_external_changes(store, call)]
        own_ids = _settle_command(store, call, earlier_ids) if earlier_ids else []
        if own_ids and _has_checked_out(store, call):
            _mark_partial_checkout(store, call, own_ids)
    if len(part_ids := (details.parts.keys() - earlier_ids) | set(own_ids)) > 1:
        store.change_log.link_parts(part_ids)
    return own_ids


def _list_changes_since(store: Store, command: RunningCommand, kind: str) -> list[int]:
    condition = ChangeFilter(
        paths=[command.subtree_root], kinds=(kind,), after=command.details.last_change_id
    )
    return list(store.change_query.iter_change_ids(condition))


def _adopt_external_changes(store: Store, command: RunningCommand) -> Iterator[int]:
    """A write through txfs records the version that it replaces as external, whatever command is running."""
    effects = command.details.effects
    for change_id in _list_changes_since(store, command, "external"):
        entries = [entry for entry in store.change_log.iter_entries(change_id) if not entry.is_anchor]
        if entries and all(effects.names_path(entry.path) for entry in entries):
            command.details.parts[change_id] = []
            yield change_id
        elif not effects.is_bounded:
            store.change_log.set_uncertain(entries, is_uncertain=True)


def _has_checked_out(store: Store, command: RunningCommand) -> bool:
    """If an earlier scan took all files of a checkout, only `HEAD` shows that there was one."""
    if command.details.effects.restores_versions and command.branches:
        heads = get_directory_branches([os.path.normpath(each) for each in command.branches])
        if heads != command.branches:
            return True
    return bool(_list_changes_since(store, command, "git"))


def _mark_partial_checkout(store: Store, command: RunningCommand, earlier_ids: Collection[int]) -> None:
    """Git appends to the reflog last, so a scan during a checkout takes its writes for the command's own."""
    entries = [e for change_id in command.details.parts for e in store.change_log.iter_entries(change_id)]
    file_ids = {
        e.file for e in entries if e.change in earlier_ids and not command.details.effects.names_path(e.path)
    }
    store.change_log.set_uncertain([e for e in entries if e.file in file_ids], is_uncertain=True)


def _settle_command(store: Store, command: RunningCommand, earlier_ids: Collection[int]) -> list[int]:
    """Give the changes `earlier_ids` the reason of `command`, and confirm what the rules now allow.

    Return those that are still its own: a built-in edit may have taken one over.
    """
    change_log, template = store.change_log, make_template(store, command)
    units: list[list[Entry]] = []
    observations, own_ids = [], []
    for change_id, contested_ids in command.details.parts.items():
        change = change_log.get_change(change_id)
        if not change or change.kind == "edit" != command.details.kind:
            continue
        if change_id in earlier_ids:
            change_log.set_author(change_id, template)
            own_ids.append(change_id)
        entries, contested = list(change_log.iter_entries(change_id)), set(contested_ids)
        anchors = [[entry] for entry in entries if entry.is_anchor]
        for unit in group_entries([entry for entry in entries if not entry.is_anchor]) + anchors:
            units.append(unit)
            observations.append(
                replace(_observe_recorded(store, command, unit), is_ambiguous=unit[0].file in contested)
            )
    decisions = zip(units, attribute(observations, [command]), strict=True)
    confirmed = [entry for unit, attribution in decisions if not attribution.is_uncertain for entry in unit]
    change_log.set_uncertain([entry for entry in confirmed if entry.uncertain], is_uncertain=False)
    return own_ids


def _observe_recorded(store: Store, command: RunningCommand, unit: list[Entry]) -> Observation:
    if unit[0].is_anchor:
        paths = [version.path for version in store.backups.list_ended_by(unit[0].change)]
        return Observation(paths or [unit[0].path], None, len(paths))
    change_time = unit[0].after_since and unit[0].after_since - CLOCK_LAG_SECONDS
    return observe_entries(store, unit, change_time, [command])


def _settle_edit(store: Store, edit: RunningCommand, files: Collection[str]) -> list[int]:
    """Find the writes of the ended `edit` to those of `files` that its own scan found unchanged.

    Return the changes that it takes over. A change that holds other work too is marked as uncertain instead.
    """
    change_log, details = store.change_log, edit.details
    own_entries = [entry for change_id in details.parts for entry in change_log.iter_entries(change_id)]
    missing = set(files) - _collect_paths(store, [entry for entry in own_entries if not entry.uncertain])
    candidates = [
        (entry, change.kind)
        for path in missing
        if (head := change_log.get_head(path))
        for entry in change_log.list_file_entries(head.entry.file, details.last_change_id + 1)
        if entry.change not in details.parts and (change := change_log.get_change(entry.change))
    ]
    # A write through txfs records the version that it replaces as external.
    claims = {entry.change: False for entry, kind in candidates if kind == "external"} | details.claims
    claimed_ids = []
    for change_id, is_disputed in sorted(claims.items(), reverse=True):
        entries = list(change_log.iter_entries(change_id))
        paths = _collect_paths(
            store, [entry for entry in entries if entry.is_anchor or not entry.is_directory]
        )
        if paths and paths <= missing:
            change_log.set_author(change_id, make_template(store, edit))
            is_uncertain = is_disputed or any(e.uncertain for e in own_entries)
            change_log.set_uncertain(entries, is_uncertain=is_uncertain)
            claimed_ids.append(change_id)
            missing -= paths
    mixed = [
        entry for entry, kind in candidates if kind in _SCANNED_KINDS and not missing.isdisjoint(entry.paths)
    ]
    change_log.set_uncertain(mixed, is_uncertain=True)
    return claimed_ids


def _collect_paths(store: Store, entries: list[Entry]) -> set[str]:
    paths = {path for entry in entries if not entry.is_anchor for path in entry.paths}
    anchored_ids = {entry.change for entry in entries if entry.is_anchor}
    return paths | {version.path for each in anchored_ids for version in store.backups.list_ended_by(each)}
