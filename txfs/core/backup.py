"""The types of the backup tiers: what a scan saves of the paths that versioned history leaves out."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal


class Tier(IntEnum):
    """Why a path is outside versioned history. The values are stored."""

    IGNORED = 1
    """An ignore file matches it, or it is too large or unreadable."""
    SEALED = 2
    """An access rule denies it. Its name is shown only to the store's owner, and its content to no one."""
    REPOSITORY = 3
    """It is a `.git` directory, or inside one."""


OmissionReason = Literal[
    "regenerable",
    "too large",
    "over budget",
    "too many files",
    "denied",
    "unreadable",
    "busy",
    "disabled",
    "no key",
    "pruned",
    "erased",
    "corrupt",
    "not saved yet",
    "only in git",
]
"""Why the store has no content for a path. The values are stored."""

_TIER_SETTINGS = {
    Tier.IGNORED: "backup_ignored",
    Tier.SEALED: "backup_secrets",
    Tier.REPOSITORY: "backup_git",
}
_EXPLANATIONS: dict[OmissionReason, str] = {
    "regenerable": "regenerable directories are not backed up",
    "too large": "it is over `max_scan_file_bytes`",
    "too many files": "it has more than `max_backup_files` files",
    "denied": "an access rule that you set denies it",
    "unreadable": "it was unreadable",
    "busy": "a program wrote to the database during every attempt to save it",
    "no key": "`key_file` was unavailable or held another key",
    "pruned": "its backup was pruned",
    "erased": "its backup was erased",
    "corrupt": "its backup was corrupt",
    "not saved yet": "the first scan had not saved it in time",
    "only in git": "the first scan had not saved it in time, but git has it: use `git restore`",
}


def get_tier_setting(tier: Tier) -> str:
    """Return the name of the setting that turns `tier` off."""
    return _TIER_SETTINGS[tier]


def get_budget_setting(tier: Tier) -> str:
    """Return the name of the setting that limits the size of `tier`."""
    return "max_git_backup_bytes" if tier is Tier.REPOSITORY else "max_backup_bytes"


def format_omission(tier: Tier, reason: OmissionReason) -> str:
    """Explain `reason` in a clause that names the relevant setting."""
    if reason == "disabled":
        return f"`{get_tier_setting(tier)}` was off"
    if reason == "over budget":
        return f"it did not fit in `{get_budget_setting(tier)}`"
    return _EXPLANATIONS[reason]


@dataclass(frozen=True, slots=True)
class BackupEntry:
    """What one change did to a path outside versioned history. A repository is one entry."""

    path: str | None
    """None if the caller may not learn the name."""
    tier: Tier
    action: Literal["created", "modified", "deleted"]
    is_directory: bool = False
    omission: OmissionReason | None = None
    """Set if the previous content cannot be restored."""


@dataclass(frozen=True, slots=True)
class UnrestoredPath:
    """A path that an undo or a restore did not bring back."""

    path: str | None
    """None if the caller may not learn the name."""
    reason: str
    uncertain_change: int | None = None
    """Set if a bulk undo kept this change's entry for the path, because its author is uncertain."""
