"""Orders the first capture of files under a deadline, so that what only the tree holds is saved first.

A postponed file is excluded from its cached listing but keeps its signature there. The next scan saves it,
and can tell whether a command modified or deleted it in between.
"""

import math
import os
import time
from functools import cache

from txfs.core.backup import OmissionReason
from txfs.core.paths import AncestorSearch, get_parent, get_relative_path
from txfs.fs.git import find_git_directory
from txfs.fs.git_index import load_committed_stats

POSTPONED: OmissionReason = "not saved yet"
POSTPONED_IN_GIT: OmissionReason = "only in git"
POSTPONEMENT_REASONS = (POSTPONED, POSTPONED_IN_GIT)


class CapturePolicy:
    """Decides which of the files that history has never seen a scan postpones."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.is_first_pass = True
        """The first pass postpones the files that git holds unmodified, and the second saves them."""
        self.postponed_directories: set[str] = set()
        self.missed_paths: dict[str, tuple[str, bool]] = {}
        """The postponed files that changed before they were saved: the reason, and whether deleted."""
        self.find_worktree = cache(AncestorSearch(find_git_directory).find_nearest)
        self._load_stats = cache(lambda top: load_committed_stats(top, find_git_directory(top) or top))

    def is_expired(self) -> bool:
        """Return whether the deadline has passed."""
        return time.time() >= self.deadline

    def get_postponement(self, path: str, status: os.stat_result, previous: str | None) -> str | None:
        """Return why to postpone `path`, or None. `previous` is the last scan's reason, if it had one."""
        if self.deadline == math.inf or not (self.is_first_pass or self.is_expired()):
            return None
        reason = previous or (POSTPONED_IN_GIT if self._is_committed(path, status) else POSTPONED)
        if reason == POSTPONED and not self.is_expired():
            return None
        self.postponed_directories.add(get_parent(path))
        return reason

    def _is_committed(self, path: str, status: os.stat_result) -> bool:
        top = self.find_worktree(get_parent(path))
        stats = top and self._load_stats(top).get(get_relative_path(path, top))
        return stats == (status.st_ctime_ns, status.st_mtime_ns, status.st_size)
