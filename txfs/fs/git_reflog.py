"""Read which checkouts, merges, pulls and rebases ran in a working tree, and which files they wrote."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from txfs.core.errors import TxfsError
from txfs.fs import stat
from txfs.fs.git import OBJECT_ID
from txfs.fs.git_process import run_git

_MAX_REFLOG_BYTES = 1 << 20
_MAX_STEPS = 16
_MAX_STEP_SECONDS = 60
"""How long before the end of a step git may have taken its timestamp."""
_REFLOG_LINE = re.compile(rf"^({OBJECT_ID}) ({OBJECT_ID}) [^\t\n]*> (\d+) [-+]\d+\t?(.*)$", re.MULTILINE)
_STEP_MESSAGE = re.compile(r"(checkout|merge|pull|rebase)\b")
_ABORT_MESSAGE = re.compile(r"reset: moving to HEAD$|rebase.*\(abort\)")
_RAW_DIFF_ENTRY = re.compile(rf":(\d+) (\d+) ({OBJECT_ID}) ({OBJECT_ID}) \w+\0([^\0]*)\0")
# A step that stops at a conflict has written files, but no reflog line.
_STOPPED_STEPS = {
    "MERGE_HEAD": ("merge (not committed)", ("--merge-base", "HEAD", "MERGE_HEAD")),
    "REBASE_HEAD": ("rebase (stopped)", ("REBASE_HEAD^", "REBASE_HEAD")),
}


class TreeEntry(NamedTuple):
    """A path in a commit. An absent path has mode 0."""

    mode: int
    object_id: str


@dataclass(slots=True)
class GitActivity:
    """What git did in one working tree since some offset of its reflog."""

    reflog_size: int = 0
    time: float = 0
    """When the last of it was logged."""
    steps: list[tuple[str, ...]] = field(default_factory=list)
    """For each step that wrote files, the arguments of `git diff-tree` that list them."""
    resets: set[tuple[str, ...]] = field(default_factory=set)
    """Those of `steps` that may have written nothing: the reflog does not show `--hard`."""
    message: str = ""
    is_stopped: bool = False
    """The last step may have left conflict markers."""
    is_aborted: bool = False
    """The last reflog line is what `git merge --abort` or `git rebase --abort` writes."""


def read_activity(git_directory: str, offset: int | None, since: float) -> GitActivity:
    """Read the reflog of `HEAD` after both `offset` and the time `since`, without starting git.

    `since` alone would not do, because the timestamps count whole seconds.
    """
    activity, path, text = GitActivity(), os.path.join(git_directory, "logs", "HEAD"), ""
    with suppress(OSError, TxfsError):
        status = os.stat(path)
        activity.reflog_size = status.st_size
        if offset != status.st_size:
            activity.time = status.st_mtime
            offset = None if offset is None or offset > status.st_size else offset
            start = max(offset or 0, status.st_size - _MAX_REFLOG_BYTES)
            with stat.open_file(path) as (file, _):
                file.seek(start)
                text = file.read(status.st_size - start).decode(errors="replace")
    lines = _REFLOG_LINE.findall(text) if activity.time + stat.CLOCK_LAG_SECONDS > since else []
    # `GIT_COMMITTER_DATE` replaces the timestamps.
    has_real_timestamps = bool(lines) and abs(int(lines[-1][2]) - activity.time) < _MAX_STEP_SECONDS
    for old, new, timestamp, message in lines:
        if (has_real_timestamps or offset is None) and int(timestamp) + _MAX_STEP_SECONDS < since:
            continue
        if message.startswith("clone:"):  # Whoever ran it created every file.
            return GitActivity(activity.reflog_size, activity.time)
        activity.is_aborted = bool(_ABORT_MESSAGE.match(message))
        if message.startswith("commit (merge)"):
            activity.steps.append(("--merge-base", f"{new}^1", f"{new}^2"))
        elif message.startswith("reset:") and old != new and old.strip("0"):
            # Only the commits that it brings in: discarding the others is the command's doing.
            activity.steps.append(("--merge-base", old, new))
            activity.resets.add(activity.steps[-1])
        elif _STEP_MESSAGE.match(message) and old != new and old.strip("0"):
            if activity.steps and activity.steps[-1][1:] == (old,):
                old = activity.steps.pop()[0]
            activity.steps += [(old, new)] if old != new else []
        elif not activity.is_aborted:
            continue
        activity.message = message
    for name, (message, arguments) in _STOPPED_STEPS.items():
        marker = stat.try_lstat(os.path.join(git_directory, name))
        if marker and marker.st_mtime + stat.CLOCK_LAG_SECONDS > since:
            activity.steps.append(arguments)
            activity.time = max(activity.time, marker.st_mtime)
            activity.message, activity.is_stopped = message, True
    del activity.steps[:-_MAX_STEPS]
    return activity


def list_written_files(
    git_directory: str, steps: Sequence[tuple[str, ...]]
) -> dict[str, list[tuple[TreeEntry, TreeEntry]]]:
    """Return the (old, new) pairs of `steps` by relative path, oldest first. Contiguous pairs are joined."""
    pairs_by_path = defaultdict[str, list[tuple[TreeEntry, TreeEntry]]](list)
    for step in steps:
        output = run_git(git_directory, git_directory, "diff-tree", "-r", "-z", "--no-abbrev", *step, "--")
        for old_mode, new_mode, old_id, new_id, path in _RAW_DIFF_ENTRY.findall(output or ""):
            old, new = TreeEntry(int(old_mode, 8), old_id), TreeEntry(int(new_mode, 8), new_id)
            pairs = pairs_by_path[path]
            if pairs and pairs[-1][1] == old:
                old = pairs.pop()[0]
            pairs += [(old, new)] if old != new else []
    return dict(pairs_by_path)
