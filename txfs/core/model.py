"""The data model that every layer shares: path states, entries and changes."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, TypedDict

from txfs.core.backup import BackupEntry, OmissionReason, Tier, UnrestoredPath


class Kind(IntEnum):
    """The file type at a path. The values are stored."""

    ABSENT = 0
    FILE = 1
    SYMLINK = 2
    DIRECTORY = 3
    UNKNOWN = 4
    """The path had not been scanned yet. Occurs only as a before-state."""
    SPECIAL = 5
    """A pipe, socket or device. Never recorded."""


@dataclass(frozen=True, slots=True)
class State:
    """The type, content and metadata at a path. A symlink's content is its target."""

    kind: Kind
    digest: bytes | None = None
    """SHA-256 of the content; None for a file whose content was not captured."""
    size: int = 0
    mode: int | None = None
    """Permission bits; None for a symlink, and for a new path that gets the default mode."""
    attributes: str | None = field(default=None, compare=False)
    """Owner and extended attributes, where they are not the default ones."""

    @property
    def exists(self) -> bool:
        """Whether the path exists."""
        return self.kind is not Kind.ABSENT

    @property
    def has_content(self) -> bool:
        """Whether `kind` has content: a file's bytes or a symlink's target."""
        return self.kind is Kind.FILE or self.kind is Kind.SYMLINK

    @property
    def version(self) -> str | None:
        """The version string derived from `digest`, or None without a digest."""
        return format_version(self.digest) if self.digest else None

    def differs_from(self, other: "State") -> bool:
        """Return whether the states are known to differ. A directory's mode is not versioned."""
        if self.kind is not other.kind:
            return True
        if self.kind is Kind.DIRECTORY:
            return False
        return self.mode != other.mode or bool(self.digest and other.digest and self.digest != other.digest)


ABSENT = State(Kind.ABSENT)
UNKNOWN = State(Kind.UNKNOWN)

Branches = dict[str, str]
"""`HEAD` as "branch:commit" by repository path, which ends in a separator. See `parse_head`."""


def parse_head(head: str) -> tuple[str, str]:
    """Return the branch ("" if detached) and the commit ("" if unborn or recorded by 0.1.0) of `head`."""
    branch, _, commit = head.partition(":")
    return branch, commit


FILE_ID_AT_OLD_PATH = -1
"""A placeholder for `Entry.file`: the id that the preceding change of the same scan leaves at `old_path`."""

Action = Literal["created", "modified", "deleted", "moved", "captured", "unchanged"]


@dataclass(slots=True)
class Entry:
    """The effect of one change on one file, symlink or directory."""

    path: str
    """The path after the change; for a deletion, the path before it."""
    before: State
    after: State
    source: str | None = None
    """The path before a move."""
    carried: bool = False
    """Whether the path was moved or deleted only as part of a directory."""
    file: int = 0
    """The file id, which is stable across moves, deletion and undo."""
    change: int = 0
    undone: bool = False
    before_since: float | None = None
    """A time since which, by its timestamps, the file had been in the state `before`."""
    after_since: float | None = None
    """Like `before_since`, for `after`, if a scan found the entry, possibly long after the edit."""
    uncertain: bool = False
    """The evidence does not show that the change's session is the author."""
    pruned: bool = False
    """The store lacks some of its content. Set only in history listings."""

    @property
    def is_anchor(self) -> bool:
        """Whether it only stands for the backup versions of its change, and describes no file."""
        return self.carried and not (self.before.exists or self.after.exists)

    @property
    def old_path(self) -> str:
        """The path before the change."""
        return self.source or self.path

    @property
    def paths(self) -> tuple[str, ...]:
        """`path` and, for a move, `source`."""
        return (self.path, self.source) if self.source else (self.path,)

    @property
    def is_directory(self) -> bool:
        """Whether `after` is a directory; for a deletion, whether `before` is. An anchor is at one."""
        return self.is_anchor or (self.after if self.after.exists else self.before).kind is Kind.DIRECTORY

    @property
    def action(self) -> Action:
        """The action that `source`, `before` and `after` imply."""
        if self.source:
            return "moved"
        if self.before == self.after:
            return "unchanged"
        if self.before.kind is Kind.UNKNOWN:
            return "captured"
        if not self.before.exists:
            return "created"
        return "modified" if self.after.exists else "deleted"


REVERTING_KINDS = ("undo", "redo")
RESTORING_KINDS = (*REVERTING_KINDS, "restore")
OBSERVED_KINDS = ("external", "rescue", "snapshot")
"""Changes that txfs detected on disk and that no session made."""
CHANGE_KINDS = (
    *("write", "edit", "append", "move", "copy", "delete", "mkdir", "batch", "transaction", "restore", "run"),
    *("ast_rewrite", "scaffold", "generate", "work_log"),
    "git",
    *REVERTING_KINDS,
    *OBSERVED_KINDS,
)


@dataclass(slots=True)
class BackupGroup:
    """A count of the paths outside versioned history that one change treated alike."""

    tier: Tier
    action: str
    omission: OmissionReason | None
    """Set if their previous content cannot be restored."""
    count: int = 0
    entries: list[BackupEntry] = field(default_factory=list)
    """Some of those whose names the caller may learn."""


def group_backups(weighted_entries: Iterable[tuple[BackupEntry, int]]) -> list[BackupGroup]:
    """Fold entries, each with the number of paths that it stands for, by tier, action and omission."""
    groups: dict[tuple[Tier, str, str, bool], BackupGroup] = {}
    for entry, count in weighted_entries:
        # A directory is counted through its files, unless they have no backup.
        is_container = entry.is_directory and not entry.omission and entry.tier is not Tier.REPOSITORY
        key = entry.tier, entry.action, entry.omission or "", is_container
        group = groups.setdefault(key, BackupGroup(entry.tier, entry.action, entry.omission))
        group.count += count
        if entry.path:
            group.entries.append(entry)
    return [groups[key] for key in sorted(groups) if not (key[3] and (*key[:3], False) in groups)]


@dataclass(slots=True)
class Change:
    """One record of the history."""

    id: int
    time: float
    session: str
    kind: str
    reason: str = ""
    branches: Branches = field(default_factory=dict)
    turn: int | None = None
    """The id of the user prompt that caused the change, if a client's hooks reported one."""
    uncertain: bool = False
    """At least one of its entries is uncertain."""
    undone: bool = False
    reverts: list[int] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    entries_left_out: int = 0
    """The number of entries that a truncated listing omits."""
    backups: list[BackupGroup] = field(default_factory=list)
    """What it did to ignored files, secrets and repositories, which `entries` leaves out."""
    notes: list[str] = field(default_factory=list)
    """The git refs that it rewrote or deleted."""

    @property
    def branch(self) -> str | None:
        """The git branch that it was made on, if there was exactly one."""
        names = {parse_head(head)[0] for head in self.branches.values()}
        return names.pop() if len(names) == 1 else None


class WriteOptions(TypedDict, total=False):
    """The keyword arguments that every write accepts."""

    dry_run: bool
    """Return the diff, and change nothing."""
    reason: str
    """Stored in the history."""
    transaction: str | None
    """Stage the work in this transaction."""
    request_id: str | None
    """An idempotency key: a repeated call returns the first result and has no effect."""
    with_diff: bool
    """Return the diff of a real write too."""
    as_previewed: str | None
    """The `preview` of a dry run: fail unless the plan is still the same."""


@dataclass(slots=True)
class Outcome:
    """The result of a write."""

    change: int | None
    """The recorded change; None for a dry run, for staged work, and when nothing had to change."""
    entries: list[Entry]
    dry_run: bool = False
    transaction: str | None = None
    """Set when the work was staged and not yet committed."""
    reverts: list[int] = field(default_factory=list)
    diff: str = ""
    notes: list[str] = field(default_factory=list)
    preview: str | None = None
    """From a dry run. Pass it as `as_previewed` to commit exactly this plan, or fail."""
    contents: dict[bytes, bytes] = field(default_factory=dict, repr=False)
    """From a dry run: the entries' in-memory content by digest, which the store may lack."""
    backups: list[BackupEntry] = field(default_factory=list)
    """What the change did to ignored files, secrets and repositories, which `entries` leaves out."""
    unrestored: list[UnrestoredPath] = field(default_factory=list)
    """What an undo or a restore did not bring back, and why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity:
    """The caller. The first of the first four fields that resolves is the session; else the process is."""

    name: str | None = None
    call: str | None = field(default=None, compare=False, repr=False)
    """The key of this one tool call. It identifies a session if a client's hook has announced it."""
    conversation: str | None = None
    default_name: str | None = None
    parent_conversation: str | None = None
    """For a subagent, the `conversation` of the session that started it."""
    client: str = "python"
    """The prefix of the generated name of an unnamed session."""
    user: str = ""
    """The authenticated HTTP user. Names and conversations are scoped to their user."""
    is_owner: bool = field(default=False, repr=False)
    """The caller is the store's owner at a terminal or the timeline, who may name and restore secrets."""
    other_users: frozenset[str] = field(default=frozenset(), repr=False)
    """The server's other users. A name that starts with one of them and a slash is reserved."""

    @staticmethod
    def compute_call_key(tool: object, arguments: object) -> str:
        """Derive a key for a tool call that has no client-assigned id."""
        import json

        return compute_digest(json.dumps([tool, arguments or {}], sort_keys=True).encode()).hex()


@dataclass(frozen=True, slots=True)
class HookReply:
    """What a hook returns to the agent. It never grants approval."""

    refusal: str = ""
    """If set, the client must not make the tool call, for this reason."""
    notice: str = ""
    """What the agent has not been told yet about other sessions' effects on its work."""


def compute_digest(data: bytes) -> bytes:
    """Return the SHA-256 digest that addresses `data`."""
    return hashlib.sha256(data).digest()


def format_version(digest: bytes) -> str:
    """Abbreviate a digest to the version string that callers see."""
    return digest[:8].hex()
