"""The journal: the reversible renames that implement a plan. Building it performs no I/O.

Sources are first renamed to scratch paths, deepest first. Targets are then created, shallowest first.
That handles any combination of moves, including cycles. Scratch paths lie in directories that do not move.
Mode changes that open a directory to its owner precede the renames, and all others follow them.

The values of `StepAction`, and the field order of the three record types, are stored formats.
"""

import errno
import itertools
import json
import os
import secrets
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter
from stat import S_IRWXU, S_IWUSR, S_IXUSR
from typing import NamedTuple

from txfs.core.errors import TxfsError
from txfs.core.model import Kind, State
from txfs.core.paths import collect_ancestors, get_basename, get_parent, join_path, make_lock_key
from txfs.engine.plan import Plan
from txfs.engine.scratch import remove_paths, stat_subtree
from txfs.fs import mutate, rename, stat
from txfs.fs.sandbox.access import Sandbox
from txfs.fs.sandbox.resolve import TEMP_PREFIX
from txfs.fs.stat import FileStat


class StepAction(StrEnum):
    """The kind of rename that a step performs."""

    MOVE_TO_SCRATCH = "park"
    """From a user path to a scratch path, as the first half of a move."""
    DISCARD = "discard"
    """From a user path to a scratch path, for removal."""
    REMOVE_DIRECTORY = "remove folder"
    """`rmdir`, where directories cannot be renamed. A revert recreates the directory at `target`."""
    PUT = "put"
    """From a scratch path to an absent user path."""
    SWAP = "swap"
    """Exchange a scratch path and a user path."""
    MOVE = "move"
    """From a user path directly to an absent user path."""
    SET_MODE = "set mode"
    """`chmod` of one user path, from the mode in `source_identity` to `mode`."""


class InodeIdentity(NamedTuple):
    """Identifies a file or directory after a crash."""

    inode: int = 0
    mtime_ns: int | None = None
    """If set, distinguishes the file from a later one that reuses the inode number."""
    digest: str | None = None
    """For a path in the backup tiers, the keyed address."""
    mode: int | None = None
    attributes: str | None = None
    link_count: int = 1

    def matches(self, file_stat: FileStat) -> bool:
        """Return whether `file_stat` describes this file."""
        is_same_inode = file_stat.state.exists and file_stat.inode == self.inode
        return is_same_inode and self.mtime_ns in (None, file_stat.mtime_ns)


@dataclass(slots=True)
class JournalStep:
    """One rename from `source` to `target`."""

    action: StepAction
    source: str
    target: str
    source_identity: InodeIdentity = field(default_factory=InodeIdentity)
    displaced_identity: InodeIdentity | None = None
    is_new_file: bool = False
    """Whether `source` is a temporary file that txfs wrote."""
    replaced_path: str | None = None
    """The path, before the change, of the file that a swap displaces."""
    mode: int | None = None

    @property
    def creates_user_path(self) -> bool:
        return self.action in (StepAction.PUT, StepAction.SWAP, StepAction.MOVE)

    @property
    def user_path(self) -> str:
        return self.target if self.creates_user_path else self.source

    @property
    def scratch_path(self) -> str | None:
        if self.action in (StepAction.MOVE, StepAction.SET_MODE):
            return None
        return self.source if self.creates_user_path else self.target

    def apply(self) -> None:
        """Perform the step."""
        if self.action is StepAction.SWAP:
            rename.exchange_paths(self.source, self.target)
        elif self.action is StepAction.REMOVE_DIRECTORY:
            mutate.remove_directory(self.source)
        elif self.action is StepAction.SET_MODE:
            self._set_mode(self.mode)
        elif self.creates_user_path:
            rename.rename_no_replace(self.source, self.target)
        else:
            mutate.replace_path(self.source, self.target)  # No other process uses a scratch path.

    def _set_mode(self, mode: int | None) -> None:
        assert mode is not None
        current, identity = stat.stat_path(self.source), self.source_identity
        if not identity.matches(current) or current.state.mode not in (identity.mode, self.mode):
            raise FileExistsError(errno.EEXIST, "Another program has modified the path", self.source)
        mutate.change_mode(self.source, mode)

    def revert(self) -> None:
        """Perform the inverse of the step."""
        if self.action is StepAction.SET_MODE:
            self._set_mode(self.source_identity.mode)
            return
        if self.action is StepAction.SWAP:
            rename.exchange_paths(self.source, self.target)
            return
        if self.action is StepAction.REMOVE_DIRECTORY:
            identity = self.source_identity
            state = State(Kind.DIRECTORY, mode=identity.mode, attributes=identity.attributes)
            remove_paths(stat_subtree(self.target))
            mutate.create_directory(self.target, state)
            mutate.set_directory_attributes(self.target, state)
            mutate.flush_directory(self.target)
        rename.rename_no_replace(self.target, self.source)

    def repair(self) -> None:
        """After an interrupted `apply` or `revert`, leave the step either fully applied or not at all."""
        if self.action is StepAction.SWAP:
            rename.repair_exchange(self.source, self.target)
        elif self.creates_user_path:
            rename.repair_rename(self.source, self.target, self.source_identity.link_count)
        elif self.action is not StepAction.SET_MODE:
            rename.repair_rename(self.target, self.source, self.source_identity.link_count)


_get_step_fields = attrgetter(*(step_field.name for step_field in fields(JournalStep)))


@dataclass
class Journal:
    """Everything that recovery needs to roll a change forward or back."""

    steps: list[JournalStep]
    directories: list[str]
    """The directories that the steps modify, under both their old and their new paths."""
    roots: list[str]
    transaction_id: str | None = None
    key_path: str | None = None
    """Set if the change restores backups, whose content recovery can recognise only with that key."""

    @property
    def mode_paths(self) -> list[str]:
        """The paths whose modes the steps set."""
        return [step.source for step in self.steps if step.action is StepAction.SET_MODE]

    def serialize(self) -> str:
        """Return the journal as JSON."""
        rows = list(map(_get_step_fields, self.steps))
        return json.dumps([rows, self.directories, self.roots, self.transaction_id, self.key_path])

    @staticmethod
    def deserialize(text: str) -> "Journal":
        """Parse the output of `serialize`."""
        rows, *fields = json.loads(text)
        steps = []
        for action, source, target, identity, displaced, *rest in rows:
            identities = InodeIdentity(*identity), displaced and InodeIdentity(*displaced)
            steps.append(JournalStep(StepAction(action), source, target, *identities, *rest))
        return Journal(steps, *fields)


def _get_depth(path: str) -> int:
    return path.count(os.sep)


class JournalBuilder:
    """Computes a plan's `journal`, and the `temp_paths` at which its new files are written, in pre-order."""

    def __init__(self, plan: Plan, sandbox: Sandbox, transaction_id: str | None) -> None:
        self.temp_paths: dict[str, str] = {}
        self.temp_modes: dict[str, int] = {}
        """For each new directory that gets its mode only after its rename, the mode until then."""
        self._plan = plan
        self._scratch_prefix = f"{TEMP_PREFIX}{secrets.token_hex(6)}"
        self._scratch_numbers = itertools.count(1)
        self._destinations = {source: path for path, source in plan.reused_paths.items()}
        self._swapped_paths: set[str] = set()
        self._removal_steps: list[JournalStep] = []
        self._creation_steps: list[JournalStep] = []
        self._stable_ancestors: dict[str, str] = {}
        """For each path that the change moves, creates or deletes, its nearest unaffected ancestor."""

        paths = sorted(plan.after_states, key=_get_depth)
        self._new_modes = {
            path: plan.after_states[path].mode
            for path in paths
            if path in plan.reused_paths
            and plan.after_states[path].mode != plan.disk_stats[plan.reused_paths[path]].state.mode
        }
        for path in paths:
            parent = get_parent(path)
            is_affected = plan.reused_paths.get(path) != path or path in self._new_modes
            if is_affected or parent in self._stable_ancestors:
                self._stable_ancestors[path] = self._stable_ancestors.get(parent, parent)
        for path in paths:
            if plan.after_states[path].exists:
                self._add_creation_step(path)
        self._add_deletion_steps()
        steps = sorted(self._removal_steps, key=lambda step: -_get_depth(step.source)) + self._creation_steps
        directories = {get_parent(path) for step in steps for path in (step.source, step.target)}
        directories |= {self._destinations.get(directory, directory) for directory in directories}
        roots = set(filter(None, map(sandbox.find_root, (*directories, *self._new_modes))))
        self.journal = Journal(
            self._add_mode_steps(steps), sorted(directories), sorted(roots), transaction_id
        )

    def _add_mode_steps(self, renames: list[JournalStep]) -> list[JournalStep]:
        """Return `renames` between the steps that open directories and the other mode changes."""
        plan, first, last = self._plan, [], []
        reparented = self._find_reparented_directories(renames)
        mode_changes = {(plan.reused_paths[path], path) for path in self._new_modes}
        for source, path in sorted(reparented | mode_changes, key=lambda pair: (_get_depth(pair[1]), pair)):
            identity = self._get_identity(source)._replace(digest=None) if source else InodeIdentity()
            state = plan.after_states[path] if path else plan.disk_stats[source].state
            mode = identity.mode if source else state.mode
            if mode is None or state.mode is None:
                continue
            if state.kind is Kind.DIRECTORY and state.mode & S_IRWXU == S_IRWXU:
                mode = state.mode
            elif (source, path) in reparented and not mode & S_IWUSR:
                mode |= S_IRWXU
            if source and mode != identity.mode:
                first.append(JournalStep(StepAction.SET_MODE, source, source, identity, mode=mode))
            if path and mode != state.mode:
                identity = identity._replace(mode=mode)
                last.append(JournalStep(StepAction.SET_MODE, path, path, identity, mode=state.mode))
                if not source:
                    self.temp_modes[path] = mode
        first.sort(key=lambda step: _get_depth(step.source))
        steps = [*first, *renames, *reversed(last)]
        if unsearchable := {step.source for step in last if not (step.mode or 0) & S_IXUSR}:
            # Recovery could not examine the paths inside such a directory.
            for path in unsearchable & collect_ancestors(step.user_path for step in steps):
                cause = "Cannot modify the files of a directory and make it inaccessible in one change"
                raise TxfsError("invalid", cause, path, "Nothing was changed. Revert one change at a time.")
        return steps

    def _find_reparented_directories(self, renames: list[JournalStep]) -> set[tuple[str, str]]:
        """Return the old and new path, or "", of each directory whose scratch path has another parent.

        Such a rename needs write permission on the directory itself.
        """
        plan, pairs = self._plan, set()
        for step in renames:
            if step.action in (StepAction.MOVE, StepAction.REMOVE_DIRECTORY):
                continue
            if step.creates_user_path:
                source, path = plan.reused_paths.get(step.target, ""), step.target
            else:
                source, path = step.source, self._destinations.get(step.source, "")
            state = plan.after_states[path] if path else plan.disk_stats[source].state
            if state.kind is Kind.DIRECTORY and get_parent(step.source) != get_parent(step.target):
                pairs.add((source, path))
        return pairs

    def _exists(self, path: str) -> bool:
        return path in self._plan.disk_stats and self._plan.disk_stats[path].state.exists

    def _is_deleted(self, path: str) -> bool:
        return self._exists(path) and path in self._plan.after_states and path not in self._destinations

    def _get_identity(self, path: str, *, with_mtime: bool = False) -> InodeIdentity:
        file_stat = self._plan.disk_stats[path]
        inode, state, mtime_ns = file_stat.inode, file_stat.state, file_stat.mtime_ns if with_mtime else None
        digest, backup_plan = state.digest, self._plan.backup_plan
        if digest and path in backup_plan.versions:  # The plain digest of a short secret would give it away.
            digest = backup_plan.content.compute_address(digest) if backup_plan.content else None
        hex_digest = digest.hex() if digest else None
        return InodeIdentity(inode, mtime_ns, hex_digest, state.mode, state.attributes, file_stat.link_count)

    def _make_scratch_path(self, user_path: str) -> str:
        parent = get_parent(user_path)
        directory = self._stable_ancestors.get(parent, parent)
        return join_path(directory, f"{self._scratch_prefix}-{next(self._scratch_numbers)}")

    def _add_creation_step(self, path: str) -> None:
        plan, parent = self._plan, get_parent(path)
        source = plan.reused_paths.get(path)
        if source is None and parent in self.temp_paths:
            self.temp_paths[path] = join_path(self.temp_paths[parent], get_basename(path))
            return
        # The path that this directory entry has before its parent moves.
        current_parent = plan.reused_paths.get(parent) if parent in plan.after_states else parent
        current_path = join_path(current_parent, get_basename(path)) if current_parent else ""
        if source == current_path:
            return
        if source is None:
            step = JournalStep(StepAction.PUT, self._make_scratch_path(path), path, is_new_file=True)
            self.temp_paths[path] = step.source
        elif not self._exists(current_path) and self._can_move_directly(source, path):
            step = JournalStep(StepAction.MOVE, source, path, self._get_identity(source))
        else:
            scratch_path, identity = self._make_scratch_path(source), self._get_identity(source)
            step = JournalStep(StepAction.PUT, scratch_path, path, identity)
            self._removal_steps.append(
                JournalStep(StepAction.MOVE_TO_SCRATCH, source, scratch_path, identity)
            )
        replaces_content = self._is_deleted(current_path) and plan.disk_stats[current_path].state.has_content
        if replaces_content and plan.after_states[path].has_content:
            step.action, step.replaced_path = StepAction.SWAP, current_path
            step.displaced_identity = self._get_identity(current_path, with_mtime=True)
            self._swapped_paths.add(current_path)
        self._creation_steps.append(step)

    def _can_move_directly(self, source: str, path: str) -> bool:
        if self._plan.after_states[source].exists or make_lock_key(source) == make_lock_key(path):
            return False
        return get_parent(source) not in self._stable_ancestors

    def _add_deletion_steps(self) -> None:
        # Moving a child out changes a directory's mtime, which then cannot identify it.
        modified_directories = {get_parent(step.source) for step in self._removal_steps}
        for path in self._plan.after_states:
            if not self._is_deleted(path) or path in self._swapped_paths:
                continue
            if self._plan.copy_fallback and self._plan.disk_stats[path].state.kind is Kind.DIRECTORY:
                action, identity = StepAction.REMOVE_DIRECTORY, self._get_identity(path)
            elif self._plan.copy_fallback or not self._is_deleted(get_parent(path)):
                action = StepAction.DISCARD
                identity = self._get_identity(path, with_mtime=path not in modified_directories)
            else:
                continue
            self._removal_steps.append(JournalStep(action, path, self._make_scratch_path(path), identity))
