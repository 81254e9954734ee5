"""Save the content of the backup tiers within their budgets, and decide what belongs to the scan's change."""

import glob
import os
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from txfs.core import progress
from txfs.core.backup import OmissionReason, Tier, get_budget_setting, get_tier_setting
from txfs.core.errors import BackupKeyError, TxfsError
from txfs.core.model import Kind
from txfs.core.paths import get_parent
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.history.scan.backup_walk import VersionPair, is_git_object
from txfs.store.backup_content import BackupContent, SavedContent
from txfs.store.backups import (
    MIN_BUDGET_BYTES_PER_FILE,
    UNVERIFIED_SIGNATURE,
    BackupTransition,
    BackupUpdate,
    BackupVersion,
)

_RETRIED_OMISSIONS = ("over budget", "no key", "pruned", "erased", "disabled", "denied")
"""Their cause is not in the file's metadata, so an unchanged signature says nothing about it."""
_SMALL_UNIT_SHARE = 8
"""One part in this many of a budget is kept for units no larger than that, so build output cannot fill it."""
_ESSENTIAL_GIT_NAMES = ("HEAD", "objects", "refs")


def _get_cost(version: BackupVersion) -> int:
    return max(version.state.size, MIN_BUDGET_BYTES_PER_FILE)


class BackupCapture:
    """Turns the pairs of one scan of `root` into a `BackupUpdate`."""

    def __init__(self, context: RequestContext, root: str) -> None:
        self._context = context
        self._root = root
        self._update = BackupUpdate()
        self._ended_ids: set[int] = set()

    @cached_property
    def _content(self) -> BackupContent | None:
        """None if the key is unavailable, which `status` reports."""
        try:
            return self._context.open_backup_content()
        except BackupKeyError:
            return None

    @cached_property
    def _usage(self) -> tuple[Counter[str], Counter[str]]:
        """The bytes in use by budget setting, and by unit."""
        by_setting, by_unit = Counter[str](), Counter[str]()
        root = self._context.sandbox.find_root(self._root) or self._root
        for unit, tier, byte_count in self._context.store.backups.get_usage(root):
            by_setting[get_budget_setting(tier)] += byte_count
            by_unit[unit] += byte_count
        return by_setting, by_unit

    def add_pairs(self, pairs: Iterable[VersionPair]) -> None:
        """Compare each pair, and save the files that have changed: secrets first, then the smallest units."""
        to_save: list[tuple[BackupVersion | None, BackupVersion]] = []
        removed: dict[int, BackupVersion] = {}
        for old, new in pairs:
            if new is None:
                removed |= {old.id: old} if old else {}
            elif old and _is_up_to_date(old, new):
                continue
            elif new.state.has_content and new.omission is None:
                to_save.append((old, new))
            else:
                self._add_transition(old, new)
        for version in list(removed.values()):
            if successor := self._add_removal(version):
                to_save.append((removed.pop(version.id), successor))
        if to_save:
            self._save_files(to_save, list(removed.values()))

    def finish(self) -> BackupUpdate:
        """Store the remaining chunks, and return the update."""
        if content := self.__dict__.get("_content"):
            content.flush()
        transitions = self._update.transitions
        damaged_units = {t.old.unit for t in transitions if t.old and t.is_deletion and _is_essential(t.old)}
        # Git's own changes are not undone. Only the loss of the repository is.
        self._update.transitions = [
            each._replace(is_attributed=each.old.unit in damaged_units and each.is_deletion)
            if each.old and each.old.tier is Tier.REPOSITORY
            else each
            for each in transitions
        ]
        return self._update

    def _add_removal(self, old: BackupVersion) -> BackupVersion | None:
        """End a version whose path was deleted, or is no longer in a backup tier.

        If the file was modified as it left, return its new state instead. An undo needs that saved.
        """
        if old.id in self._ended_ids:
            return None
        try:
            file_stat = stat.stat_path(old.path)
        except OSError:  # A parent is unreadable, so the file may well be there.
            return None
        is_deletion = file_stat.state.kind is not old.state.kind
        if not is_deletion and old.state.digest and old.tier is not Tier.REPOSITORY:
            new = BackupVersion(
                old.path, old.unit, old.tier, file_stat.state, file_stat.mtime_ns, end_time=time.time()
            )
            is_enabled = getattr(self._context.options, get_tier_setting(old.tier))
            if is_enabled and _is_modified(old, new) and self._context.sandbox.may_back_up(old.path):
                return new
        self._ended_ids.add(old.id)
        is_attributed = is_deletion and not self._is_explained_by_history(old, None)
        self._update.transitions.append(BackupTransition(old, None, (), is_deletion, is_attributed))
        return None

    def _save_files(
        self, pairs: list[tuple[BackupVersion | None, BackupVersion]], removed: list[BackupVersion]
    ) -> None:
        used, unit_sizes = self._usage
        for version in (*removed, *(old for old, _ in pairs)):
            if version and version.state.digest:
                used[get_budget_setting(version.tier)] -= _get_cost(version)
                unit_sizes[version.unit] -= _get_cost(version)
        for _, new in pairs:
            unit_sizes[new.unit] += _get_cost(new)
        pairs.sort(
            key=lambda pair: (pair[1].tier is not Tier.SEALED, unit_sizes[pair[1].unit], pair[1].state.size)
        )
        for index, (old, new) in enumerate(pairs):
            progress.report_progress(index, len(pairs), "Backing up")
            setting = get_budget_setting(new.tier)
            budget = getattr(self._context.options, setting)
            if new.tier is Tier.IGNORED and unit_sizes[new.unit] > budget // _SMALL_UNIT_SHARE:
                budget -= budget // _SMALL_UNIT_SHARE
            if used[setting] + _get_cost(new) > budget:
                self._add_omission(old, new, "over budget")
            elif self._content is None:
                self._add_omission(old, new, "no key")
            else:
                used[setting] += _get_cost(new)
                self._save_file(self._content, old, new)

    def _save_file(self, content: BackupContent, old: BackupVersion | None, new: BackupVersion) -> None:
        file_stat = stat.FileStat(new.path, new.state)
        try:
            saved = content.save(stat.stream_content(file_stat))
        except OSError as error:
            if error.errno not in stat.MISSING_ERRNOS:
                self._add_omission(old, new, "unreadable")
            elif old:
                self._add_removal(old)
            return
        except TxfsError as error:
            if error.code not in ("not_a_file", "denied"):
                raise
            self._add_omission(old, new, "unreadable")
            return
        state = replace(file_stat.state, digest=saved.address, size=saved.size)
        self._add_transition(old, replace(new, state=state), saved)

    def _add_omission(self, old: BackupVersion | None, new: BackupVersion, reason: OmissionReason) -> None:
        self._add_transition(old, replace(new, omission=reason))

    def _add_transition(
        self, old: BackupVersion | None, new: BackupVersion, saved: SavedContent | None = None
    ) -> None:
        is_modified = old is not None and _is_modified(old, new)
        if (
            old
            and not is_modified
            and not new.end_time
            and (old.omission, old.tier) == (new.omission, new.tier)
        ):
            if (old.signature, old.mtime_ns) != (new.signature, new.mtime_ns):
                self._update.refreshed.append(replace(new, id=old.id))
            return
        is_attributed = old is not None and is_modified and not self._is_explained_by_history(old, new)
        if old:
            self._ended_ids.add(old.id)
        chunk_addresses = saved.chunk_addresses if saved else ()
        self._update.transitions.append(BackupTransition(old, new, chunk_addresses, False, is_attributed))

    def _is_explained_by_history(self, old: BackupVersion, new: BackupVersion | None) -> bool:
        """Return whether a versioned change, such as a tool's edit of an ignored file, made the new state."""
        change_log = self._context.store.change_log
        head = change_log.get_head(old.path)
        change = head and change_log.get_change(head.entry.change)
        if not head or not change or change.time < old.start_time:
            return False
        if new and new.end_time and change.kind in ("snapshot", "external"):
            return False  # This scan made that change, on finding the file newly versioned.
        if new is None:
            return not head.state.exists
        if head.state.digest and new.state.digest and self._content:
            return self._content.compute_address(head.state.digest) == new.state.digest
        return (head.state.kind, head.state.size) == (new.state.kind, new.state.size)


def _is_up_to_date(old: BackupVersion, new: BackupVersion) -> bool:
    if new.omission is None and old.omission in _RETRIED_OMISSIONS:
        return False
    is_same_class = old.tier is new.tier and new.omission in (None, old.omission)
    if new.is_directory:
        is_same_class = is_same_class and new.omission == old.omission
    is_same_file = (old.state.kind, old.state.mode) == (new.state.kind, new.state.mode)
    return is_same_class and is_same_file and old.signature == new.signature != UNVERIFIED_SIGNATURE


def _is_modified(old: BackupVersion, new: BackupVersion) -> bool:
    if old.state.kind is not new.state.kind:
        return True
    if new.state.kind is Kind.DIRECTORY:
        return None not in (old.state.mode, new.state.mode) and old.state.mode != new.state.mode
    if old.state.digest and new.state.digest:
        return old.state != new.state
    if is_git_object(new):
        return False
    return (old.state.size, old.mtime_ns, old.state.mode) != (new.state.size, new.mtime_ns, new.state.mode)


def _is_essential(version: BackupVersion) -> bool:
    """Return whether git cannot use the repository without this deleted path."""
    if is_git_object(version) and version.path.endswith(".pack"):
        # Git writes a new pack before it deletes the old ones.
        return not glob.glob("*.pack", root_dir=get_parent(version.path))
    is_top_level = get_parent(version.path) == version.unit
    is_essential_name = is_top_level and os.path.basename(version.path) in _ESSENTIAL_GIT_NAMES
    return version.tier is Tier.REPOSITORY and (version.path == version.unit or is_essential_name)
