"""The part of a scan under a deadline that the backup tiers hold: repositories, and files lost unsaved."""

import time
from collections.abc import Iterable
from dataclasses import replace
from glob import escape, glob

from txfs.core.backup import Tier
from txfs.core.model import Kind, State
from txfs.core.paths import get_parent, join_path
from txfs.fs.stat import try_lstat
from txfs.history.scan.backup_walk import VersionPair
from txfs.history.scan.priority import POSTPONED, POSTPONED_IN_GIT, CapturePolicy
from txfs.store.backups import BackupTransition, BackupUpdate, BackupVersion
from txfs.store.store import Store

_BACKUP_BYTES_PER_SECOND = 30 * 2**20
"""A low estimate, because a repository is saved whole and cannot stop at the deadline."""


def split_repository_pairs(pairs: Iterable[VersionPair]) -> tuple[list[VersionPair], list[VersionPair]]:
    """Return the pairs outside git directories, and those inside."""
    outside, inside = list[VersionPair](), list[VersionPair]()
    for pair in pairs:
        version = pair.new or pair.old
        (inside if version and version.tier is Tier.REPOSITORY else outside).append(pair)
    return outside, inside


def postpone_repositories(policy: CapturePolicy, pairs: list[VersionPair]) -> dict[str, VersionPair]:
    """Return by unit a placeholder for each repository never saved, unless there is time for them."""
    roots = {
        new.unit: VersionPair(old, replace(new, omission=POSTPONED))
        for old, new in pairs
        if new and new.path == new.unit and not new.omission and (not old or old.omission == POSTPONED)
    }
    packs = (path for unit in roots for path in glob(join_path(escape(unit), "objects/pack/*.pack")))
    byte_count = sum(status.st_size for status in map(try_lstat, packs) if status)
    return roots if time.time() + byte_count / _BACKUP_BYTES_PER_SECOND >= policy.deadline else {}


def list_missed_transitions(policy: CapturePolicy, store: Store) -> list[BackupTransition]:
    """Store a version without content for each missed path, and return the transitions that end them."""
    if not policy.missed_paths:
        return []
    update = BackupUpdate()
    for path, (reason, _) in policy.missed_paths.items():
        # The command may have deleted the repository too.
        is_in_git = reason == POSTPONED_IN_GIT and policy.find_worktree(get_parent(path))
        omission = POSTPONED_IN_GIT if is_in_git else POSTPONED
        version = BackupVersion(path, path, Tier.IGNORED, State(Kind.FILE), omission=omission)
        update.transitions.append(BackupTransition(None, version))
    store.record_backup_scan(update, None, None, [], durable=False)
    return [
        BackupTransition(old, None, (), is_deleted, True)
        for path, (_, is_deleted) in policy.missed_paths.items()
        if (old := store.backups.get_current(path))
    ]
