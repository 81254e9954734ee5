"""The result type and the pattern validation that all searches share."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from txfs.core.errors import TxfsError
from txfs.fs.walk import WalkedDirectory

T = TypeVar("T")

MAX_PATTERN_CHARS = 10_000


@dataclass(slots=True)
class SearchResults(Generic[T]):
    """Filled incrementally, so that a search that times out still has a partial result."""

    limit: int | None
    deadline: float
    top: str = ""
    """The directory that was searched."""
    items: list[T] = field(default_factory=list)
    truncated: bool = False
    """There were more than `limit` items."""
    timed_out: bool = False
    skipped: Counter[str] = field(default_factory=Counter)
    """How many names were `git`, `ignored`, `excluded` or `denied`, where that is counted."""
    unsearched: dict[str, str] = field(default_factory=dict)
    """Paths that should have been searched, and why they could not be."""
    binary_count: int = 0
    """How many binary files matched in a text search of a directory, and were omitted."""
    suggestions: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise TxfsError("invalid", "The limit on results must be 1 or more", hint="Raise it or omit it.")

    def add(self, item: T) -> None:
        """Append `item`, or set `truncated` if the limit has been reached."""
        if len(self.items) == self.limit:
            self.truncated = True
        else:
            self.items.append(item)

    def should_stop(self) -> bool:
        """Update `timed_out`, and return whether the limit or the deadline has been exceeded."""
        self.timed_out = self.timed_out or (not self.truncated and time.monotonic() > self.deadline)
        return self.truncated or self.timed_out

    def record_directory(self, directory: WalkedDirectory) -> None:
        """Count the skipped names of `directory`, and record its read error."""
        if directory.skipped:
            self.skipped.update(directory.skipped.values())
        if directory.error and not isinstance(directory.error, FileNotFoundError):
            self.unsearched[directory.path] = directory.error.strerror or "unreadable"


def check_pattern(name: str, pattern: str) -> None:
    """Reject an empty, oversized or NUL-containing value of the argument `name`."""
    if len(pattern) > MAX_PATTERN_CHARS:
        hint = f"Keep it to {MAX_PATTERN_CHARS:,} characters."
        raise TxfsError("too_large", f"`{name}` is too long", hint=hint)
    if not pattern or "\0" in pattern:
        raise TxfsError(
            "invalid", f"`{name}` is empty or contains a NUL", hint="Pass the text to search for."
        )
