"""Track the commands that run outside txfs, so that a scan can attribute their changes to a session."""

import json
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from sqlalchemy import select

from txfs.core.model import Branches
from txfs.core.paths import is_within
from txfs.fs.locks import LivenessLock, LivenessLockPool
from txfs.store.database import Database
from txfs.store.schema import Row, commands, decode_branches, encode_branches
from txfs.store.statements import Insert, Statement, make_delete, make_update, replace_row
from txfs.text.command_effects import CommandEffects

_TIMEOUT_SECONDS = 3600
"""For a command with no liveness lock. A client sends no end event when a call is denied or cancelled."""
_DETACHED_TIMEOUT_SECONDS = 600
"""No event reports the exit of a background process."""


class DirectoryIdentity(NamedTuple):
    """A directory as of a command's start."""

    path: str
    device: int
    inode: int
    mtime_ns: int
    mode: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class CommandDetails:
    """The evidence about a command, stored as JSON."""

    kind: str = "run"
    reason: str = ""
    effects: CommandEffects = field(default_factory=CommandEffects)
    edit_paths: Sequence[str] = ()
    """For a built-in edit: its files, and their ancestors that did not exist."""
    has_baseline: bool = True
    """False if no scan preceded it, so that earlier differences may be mixed with its own."""
    replay_delay: float = 0
    """If its before-event was deferred, the seconds from that event to `start_time`."""
    is_detached: bool = False
    """The call has returned, but may have left a background process."""
    last_change_id: int = 0
    """As of its start."""
    lineage: Sequence[DirectoryIdentity] = ()
    """For a command that declares no files: `subtree_root` and its ancestors, innermost first."""
    parts: dict[int, list[int]] = field(default_factory=dict)
    """The changes attributed to it so far, each with the file ids that another session may have written."""
    claims: dict[int, bool] = field(default_factory=dict)
    """The changes that may hold this edit's write, each with whether it may hold another's too."""


@dataclass(frozen=True, slots=True)
class RunningCommand:
    """A shell command, or another tool of a client, that may be modifying `subtree_root`."""

    session_id: int
    key: str
    subtree_root: str
    start_time: float
    absent_paths: Collection[str] | None = None
    """For a command that declares its files: those files, and their ancestors, that did not exist."""
    lock_number: int | None = None
    branches: Branches = field(default_factory=dict)
    details: CommandDetails = field(default_factory=CommandDetails)
    end_time: float | None = None
    """Set during the scan that ends it, and never stored."""

    def has_same_key(self, other: "RunningCommand") -> bool:
        """Return whether both stand for one tool call in one root."""
        return _make_key_params(self) == _make_key_params(other)


_insert = Insert(commands, on_conflict=replace_row)
_select_all = Statement(lambda: select(commands).order_by(commands.c.start_time))
_update_details = make_update(*commands.primary_key, columns=["details"])
_delete = make_delete(*commands.primary_key)


def _decode_command(row: Row) -> RunningCommand:
    session_id, key, path, start_time, absent, lock_number, branches, details = row
    path, absent, branches = os.fsdecode(path), absent and json.loads(absent), decode_branches(branches)
    details = _decode_details(details) if details else CommandDetails()
    return RunningCommand(session_id, key, path, start_time, absent, lock_number, branches, details)


def _decode_details(text: str) -> CommandDetails:
    fields = json.loads(text)
    fields["effects"] = CommandEffects(**fields["effects"] | {"targets": tuple(fields["effects"]["targets"])})
    fields["lineage"] = [DirectoryIdentity(*each) for each in fields["lineage"]]
    for name in ("parts", "claims"):
        fields[name] = {int(change_id): value for change_id, value in fields[name].items()}
    return CommandDetails(**fields)


def _make_key_params(command: RunningCommand) -> dict[str, object]:
    return {"session_id": command.session_id, "key": command.key, "path": os.fsencode(command.subtree_root)}


class CommandRegistry:
    """The running commands of all processes."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._liveness_locks = LivenessLockPool(os.path.join(db.directory, "locks", "command-"))

    def acquire_liveness_lock(self) -> LivenessLock:
        """Acquire a lock that no row refers to, since a dead command would otherwise appear to be running."""
        numbers = {command.lock_number for command in self.list_running() if command.lock_number is not None}
        return self._liveness_locks.acquire(excluded_numbers=numbers)

    def list_running(self, *, include_detached: bool = False) -> list[RunningCommand]:
        """Return the running commands, oldest first, and delete those that crashed or timed out."""
        running = []
        for command in map(_decode_command, self._db.fetch_all(_select_all)):
            if not self._is_running(command):
                self.end(command)
            elif include_detached or not command.details.is_detached:
                running.append(command)
        return running

    def _is_running(self, command: RunningCommand) -> bool:
        if command.lock_number is None:
            timeout = _DETACHED_TIMEOUT_SECONDS if command.details.is_detached else _TIMEOUT_SECONDS
            return time.time() - command.start_time < timeout
        return self._liveness_locks.is_locked(command.lock_number)

    def find_overlapping(self, subtree_root: str, *, include_detached: bool = False) -> list[RunningCommand]:
        """Return the running commands whose subtree contains `subtree_root` or is inside it."""
        return [
            command
            for command in self.list_running(include_detached=include_detached)
            if is_within(command.subtree_root, subtree_root) or is_within(subtree_root, command.subtree_root)
        ]

    def begin(self, command: RunningCommand) -> None:
        """Register `command`, in place of any with the same key."""
        absent = None if command.absent_paths is None else json.dumps(list(command.absent_paths))
        values = command.start_time, absent, command.lock_number, encode_branches(command.branches)
        self._db.insert(
            _insert, *_make_key_params(command).values(), *values, json.dumps(asdict(command.details))
        )

    def save_details(self, command: RunningCommand) -> None:
        """Store the details of `command`, unless it has ended."""
        self._db.execute(
            _update_details, **_make_key_params(command), details=json.dumps(asdict(command.details))
        )

    def end(self, command: RunningCommand) -> None:
        """Unregister `command`."""
        self._db.execute(_delete, **_make_key_params(command))
