"""Describe backup versions to a caller, and find the changes that they belong to."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from txfs.core.backup import BackupEntry, Tier
from txfs.core.model import ABSENT, RESTORING_KINDS, Change, Entry
from txfs.core.paths import get_parent, is_within, iter_ancestors
from txfs.engine.context import RequestContext
from txfs.fs.sqlite_files import is_database_size, strip_sidecar_suffix
from txfs.store.backups import BackupVersion
from txfs.store.ref_changes import RefChange

_MAX_EXAMPLES = 3
_Action = Literal["created", "modified", "deleted"]


def get_visible_path(context: RequestContext, version: BackupVersion) -> str | None:
    """Return the name under which `version` is shown, or None if the caller may not learn it."""
    path = version.unit if version.tier is Tier.REPOSITORY else version.path
    is_readable = context.sandbox.is_readable(path, is_directory=version.is_directory or path != version.path)
    if context.identity.is_owner and context.sandbox.find_root(path):
        return path
    return path if is_readable and version.tier is not Tier.SEALED else None


def find_database(context: RequestContext, path: str) -> str | None:
    """Return the recorded SQLite database of which `path` is a sidecar, if it is one."""
    if (database := strip_sidecar_suffix(path)) == path:
        return None
    states = [version.state for version in context.store.backups.list_versions(database)]
    if head := context.store.change_log.get_head(database):
        states += head.entry.before, head.entry.after
    return database if any(is_database_size(state.size) for state in states) else None


def _get_end_action(version: BackupVersion) -> _Action:
    return "deleted" if version.is_deleted else "modified"


def describe_versions(
    context: RequestContext,
    versions: Iterable[BackupVersion],
    get_action: Callable[[BackupVersion], _Action] = _get_end_action,
    has_versioned_entry: Callable[[str], bool] = lambda path: False,
) -> list[BackupEntry]:
    """Return an entry for each of `versions` in the caller's roots. A repository or a database has one."""
    entries: dict[str, BackupEntry] = {}
    for version in sorted(versions, key=lambda version: version.path):
        key, action = version.path, get_action(version)
        if version.tier is Tier.REPOSITORY:
            key = version.unit
        elif database := find_database(context, key):
            if has_versioned_entry(database) and not version.omission:
                continue
            key, action, version = database, "modified", replace(version, path=database)
        is_listed = key in entries and (entries[key].omission or not version.omission)
        if context.sandbox.find_root(key) and not is_listed:
            entries[key] = _make_entry(get_visible_path(context, version), version, action)
    return list(entries.values())


def _make_entry(path: str | None, version: BackupVersion, action: _Action) -> BackupEntry:
    is_directory = version.is_directory or version.tier is Tier.REPOSITORY
    return BackupEntry(path, version.tier, action, is_directory, version.omission)


def get_restore_time(context: RequestContext, change: Change) -> float | None:
    """Return the start time of the versions that `change` restored, or None if it restored none."""
    is_restore = change.kind in RESTORING_KINDS and context.store.change_query.list_anchor_paths(change.id)
    return change.time if is_restore else None


def iter_weighted_entries(
    context: RequestContext, change: Change, root: str, max_names: int | None, *, is_complete: bool
) -> Iterator[tuple[BackupEntry, int]]:
    """Describe the backups of `change` in `root`, as the input of `group_backups`.

    Unless `is_complete`, only a few ignored files are named, and `max_names` of each other kind.
    """

    def get_limit(tier: Tier, has_omission: bool) -> int:
        if tier is Tier.REPOSITORY:
            return 1
        if is_complete or has_omission or tier is Tier.SEALED:
            return max_names or sys.maxsize
        return _MAX_EXAMPLES

    def get_action(version: BackupVersion) -> _Action:
        return _get_end_action(version) if version.end_change_id == change.id else "created"

    def has_versioned_entry(path: str) -> bool:
        head = context.store.change_log.get_head(path, change.id)
        return bool(head and head.entry.change == change.id)

    samples: list[BackupVersion] = []
    restore_time = get_restore_time(context, change)
    for versions, count in context.store.backups.sample_changed(change.id, restore_time, root, get_limit):
        samples += (v for v in versions if v.tier is not Tier.REPOSITORY or is_within(v.unit, root))
        if versions and count > len(versions) and versions[0].tier is not Tier.REPOSITORY:
            yield _make_entry(None, versions[0], get_action(versions[0])), count - len(versions)
    yield from ((entry, 1) for entry in describe_versions(context, samples, get_action, has_versioned_entry))


def describe_ref_changes(context: RequestContext, change_id: int, roots: Sequence[str]) -> list[str]:
    """Describe the refs that a change rewrote or deleted, in the readable repositories in `roots`."""
    lines = [
        _describe_ref_change(each, context.sandbox.format_path(each.git_directory))
        for each in context.store.ref_changes.find(change_id)
        if not each.is_fast_forward
        and any(is_within(each.git_directory, root) for root in roots)
        and context.sandbox.is_readable(each.git_directory, is_directory=True)
    ]
    omitted = lines[_MAX_EXAMPLES:]
    return lines[:_MAX_EXAMPLES] + ([f"and {len(omitted):,} more of its refs"] if omitted else [])


def _describe_ref_change(change: RefChange, repository: str) -> str:
    if change.new_id:
        return f"moved {change.ref} in {repository} from {change.old_id[:12]} to {change.new_id[:12]}"
    return f"deleted {change.ref} in {repository} at {change.old_id[:12]}"


def make_anchor_entry(context: RequestContext, versions: Iterable[BackupVersion]) -> Entry:
    """Return the entry that stands for `versions` in their change, at their nearest readable directory.

    Changes are found, filtered and marked as undone through their entries. Like the entry of a file that an
    undo did not need to touch, an anchor is absent on both sides, and so says nothing about its path.
    """
    directory = os.path.commonpath({get_parent(version.unit) for version in versions})
    candidates = (directory, *iter_ancestors(directory))
    path = next(
        (each for each in candidates if context.sandbox.is_readable(each, is_directory=True)), directory
    )
    return Entry(path, ABSENT, ABSENT, carried=True)


def select_unrestored(context: RequestContext, versions: Iterable[BackupVersion]) -> list[BackupVersion]:
    """Return those of `versions` that have content which their path has not had again since."""
    backups = context.store.backups

    def is_unrestored(version: BackupVersion) -> bool:
        if version.tier is Tier.REPOSITORY:  # It is restored whole, or not at all.
            return not os.path.lexists(version.unit)
        later = (each for each in backups.list_versions(version.path) if each.id > version.id)
        return version.omission is None and all(each.state != version.state for each in later)

    return list(filter(is_unrestored, versions))
