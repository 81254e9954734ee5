"""Split what a scan found into one change for each author, by the rules of `attribution`."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from txfs.core.errors import TxfsError
from txfs.core.model import Entry
from txfs.core.paths import get_parent, join_path
from txfs.fs import sqlite_files, stat
from txfs.fs.git import find_git_directory
from txfs.history.scan.attribution import Attribution, Link, Observation, attribute
from txfs.store.backups import BackupTransition
from txfs.store.change_log import NewChange
from txfs.store.commands import RunningCommand
from txfs.store.store import Store

_GIT_TIMEOUT_SECONDS = 0.3
_GIT_POLL_SECONDS = 0.02

T = TypeVar("T")
AuthorKey = tuple[int, ...]


@dataclass(slots=True)
class Share(Generic[T]):
    """The items of a scan that go into one change."""

    key: AuthorKey
    """Equal for the shares that may join one change."""
    author: RunningCommand | None
    template: NewChange
    open_edits: tuple[RunningCommand, ...] = ()
    """The edits that take the change over if their own scan finds nothing."""
    is_disputed: bool = False
    """It remains uncertain if one of them does."""
    items: list[T] = field(default_factory=list)
    contested: list[T] = field(default_factory=list)
    """Those of `items` that another session may have written."""


class ScanAuthors:
    """The possible authors of one scan of `root`: the running commands, and `ended` if it ends one."""

    def __init__(self, store: Store, root: str, ended: RunningCommand | None = None) -> None:
        self.ended = ended
        self._store = store
        self._root = root
        commands = store.commands.find_overlapping(root, include_detached=True)
        self._commands = [each for each in commands if not (ended and each.has_same_key(ended))]
        self._commands += [ended] if ended else []

    def wait_for_git(self) -> None:
        """Wait briefly while another command's git writes the tree, so that a scan sees a whole step."""
        if any(c.details.effects.restores_versions and c is not self.ended for c in self._commands):
            deadline, git_directory = time.monotonic() + _GIT_TIMEOUT_SECONDS, find_git_directory(self._root)
            while (
                git_directory
                and os.path.exists(join_path(git_directory, "index.lock"))
                and time.monotonic() < deadline
            ):
                time.sleep(_GIT_POLL_SECONDS)

    def make_default_share(self) -> Share[T]:
        """Return an empty share of the command that most probably ran git, or else wrote anything."""
        observation = Observation([join_path(self._root, ".git")])
        return self._make_share(attribute([observation], self._commands)[0])

    def split_entries(self, entries: list[Entry], unattributed: list[Entry]) -> list[Share[Entry]]:
        """Divide `entries` among their authors, and mark the uncertain ones. `unattributed` are external."""
        outside = Share((), None, make_template(self._store, None), items=list(unattributed))
        shares = {outside.key: outside}
        units = group_entries(entries) if self._commands else []
        if not units:
            outside.items += entries
        observations = [
            observe_entries(self._store, unit, _get_latest_change_time(unit), self._commands)
            for unit in units
        ]
        for unit, attribution in zip(units, self._attribute(observations), strict=True):
            for entry in unit:
                entry.uncertain = attribution.is_uncertain
            key = _make_key(attribution)
            if key not in shares:
                shares[key] = self._make_share(attribution)
            self._add_unit(shares[key], unit, attribution)
        return [share for share in shares.values() if share.items]

    def split_transitions(self, transitions: list[BackupTransition]) -> list[Share[BackupTransition]]:
        """Divide `transitions` by author and by certainty, because a change restores its backups together."""
        default: Share[BackupTransition] = self.make_default_share()
        units = defaultdict(list)
        for transition in transitions:
            version = transition.old or transition.new
            assert version
            units[sqlite_files.strip_sidecar_suffix(version.unit)].append(transition)
        shares, attributed_units = {(default.key, default.template.is_uncertain): default}, []
        for unit in units.values():
            if any(transition.is_attributed for transition in unit):
                attributed_units.append(unit)
            else:
                default.items += unit
        attributions = self._attribute(list(map(_observe_transitions, attributed_units)))
        for unit, attribution in zip(attributed_units, attributions, strict=True):
            key = _make_key(attribution), attribution.is_uncertain
            if key not in shares:
                shares[key] = self._make_share(attribution)
            self._add_unit(shares[key], unit, attribution)
        return sorted(shares.values(), key=lambda share: share.template.is_uncertain)

    def _attribute(self, observations: list[Observation]) -> list[Attribution]:
        attributions = attribute(observations, self._commands)
        if self.ended and self.ended.details.claims:
            # The ended edit may be in history already, which would make this the write of an open one.
            return [each._replace(is_uncertain=True) if each.open_edits else each for each in attributions]
        return [
            each._replace(open_edits=()) if each.evidence.link is Link.EDIT else each for each in attributions
        ]

    def _make_share(self, attribution: Attribution) -> Share[T]:
        template = replace(
            make_template(self._store, attribution.author), is_uncertain=attribution.is_uncertain
        )
        return Share(_make_key(attribution), attribution.author, template, attribution.open_edits)

    def _add_unit(self, share: Share[T], unit: list[T], attribution: Attribution) -> None:
        share.items += unit
        share.contested += unit if attribution.evidence.is_ambiguous else []
        share.is_disputed |= attribution.evidence.link is Link.TARGET or len(attribution.open_edits) > 1

    def register_change(self, share: Share[T], change_id: int, contested: Iterable[Entry]) -> None:
        """Note the change of `share` with the commands that decide on it again when they end."""
        if author := share.author:
            author.details.parts.setdefault(change_id, []).extend(entry.file for entry in contested)
        for edit in share.open_edits:
            edit.details.claims[change_id] = share.is_disputed
        for command in (author, *share.open_edits):
            if command and command is not self.ended and not command.details.is_detached:
                self._store.commands.save_details(command)


def make_template(store: Store, author: RunningCommand | None) -> NewChange:
    """Return a change without entries by `author`, or else from outside."""
    if author is None:
        return NewChange(store.sessions.get_outside_session().id, "external", [])
    turn_id, details = store.turns.get_current_id(author.session_id), author.details
    return NewChange(author.session_id, details.kind, [], details.reason, author.branches, turn_id)


def _make_key(attribution: Attribution) -> AuthorKey:
    commands = (attribution.author, *attribution.open_edits)
    return tuple(map(id, commands)) if any(commands) else ()


def group_entries(entries: Sequence[Entry]) -> list[list[Entry]]:
    """Group the entries that share a path, or a directory that was created, deleted or moved."""
    directories = {path for e in entries if e.is_directory and e.action != "modified" for path in e.paths}
    representatives: dict[str, str] = {}

    def find_representative(path: str) -> str:
        while (parent := representatives[path]) != path:
            representatives[path], path = representatives[parent], parent
        return path

    for path in sorted({path for entry in entries for path in entry.paths}):
        parent = get_parent(path)
        representatives[path] = representatives.get(parent, path) if parent in directories else path
    for entry in entries:
        representatives[find_representative(entry.old_path)] = find_representative(entry.path)
    units = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.path):
        units[find_representative(entry.path)].append(entry)
    return list(units.values())


def observe_entries(
    store: Store, unit: Sequence[Entry], change_time: float | None, commands: Iterable[RunningCommand]
) -> Observation:
    """Describe one group of `group_entries`, as far as it matters to `commands`."""
    files = [entry for entry in unit if not entry.is_directory]
    is_reversion = any(command.details.effects.restores_versions for command in commands) and all(
        entry.after.digest
        and entry.after.digest != entry.before.digest
        and store.change_log.has_replaced_version(entry.file, entry.after.digest)
        for entry in files
    )
    paths = [path for entry in unit for path in entry.paths]
    return Observation(paths, change_time, len(files), is_reversion and bool(files))


def _observe_transitions(unit: Sequence[BackupTransition]) -> Observation:
    paths = {sqlite_files.strip_sidecar_suffix(t.old.path) for t in unit if t.old and t.is_attributed}
    times = [min(t.new.mtime_ns / 1e9, time.time()) for t in unit if t.new and t.is_attributed]
    return Observation(list(paths), max(times, default=None), len(paths))


def _get_latest_change_time(unit: Sequence[Entry]) -> float | None:
    """The first entry that exists is the outermost, and a directory's time covers its new children."""
    with suppress(OSError, TxfsError):
        if (entry := next((e for e in unit if e.after.exists), None)) and (
            status := stat.try_lstat(entry.path)
        ):
            # A future time comes from another machine's clock, and cannot be compared with an event's.
            return change_time if (change_time := get_change_time(status)) <= time.time() else None
    return None


def get_change_time(status: os.stat_result) -> float:
    """Return the time of the last write, rename or metadata change."""
    # On Windows, `st_ctime` is the creation time. A future `st_mtime` was set explicitly.
    return max(status.st_ctime, status.st_mtime if status.st_mtime <= time.time() else 0)
