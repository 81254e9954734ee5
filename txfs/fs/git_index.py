"""Query a repository's index. No command used here reads the working tree, so git runs no filter program."""

import os
import re
import threading
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass

from txfs.core.paths import join_path
from txfs.fs.git_process import run_git

_MAX_CACHED_INDEXES = 256
_STAT_ENTRY = re.compile(
    r"([^\0]*)\0  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+)\tflags: \w+\n"
)

FileSignature = tuple[int, int, int] | None


@dataclass(frozen=True, slots=True)
class TrackedPaths:
    """The paths in an index, as seen from the directory `prefix`."""

    paths: tuple[str, ...] = ()
    """Sorted, and relative to the top level."""
    prefix: str = ""

    def __contains__(self, name: str) -> bool:
        """Return whether `name` is tracked, or is a directory with a tracked descendant."""
        path = self.prefix + name
        return self._find_next(path) == path or self._find_next(path + "/").startswith(path + "/")

    def _find_next(self, path: str) -> str:
        index = bisect_left(self.paths, path)
        return self.paths[index] if index < len(self.paths) else ""

    def descend(self, name: str) -> "TrackedPaths":
        """Return the view from the subdirectory `name`."""
        return TrackedPaths(self.paths, f"{self.prefix}{name}/") if self.paths else self

    def list_differences(self, other: "TrackedPaths") -> list[str]:
        """Return the paths that only one of the two tracks, relative to `prefix`."""
        differing = () if self.paths is other.paths else set(self.paths).symmetric_difference(other.paths)
        return [path.removeprefix(self.prefix) for path in differing if path.startswith(self.prefix)]


_cache: dict[str, tuple[FileSignature, int, TrackedPaths]] = {}
"""By git directory: the signature of its index, the hash of git's output, and the parsed output."""
_cache_lock = threading.Lock()


def load_tracked_paths(worktree: str, git_directory: str) -> TrackedPaths:
    """Return the tracked paths. Git is started only if the index has been rewritten since the last call."""
    signature = get_file_signature(join_path(git_directory, "index"))
    cached_signature, output_hash, tracked = _cache.get(git_directory, (None, 0, TrackedPaths()))
    if signature == cached_signature:
        return tracked
    output = run_git(git_directory, worktree, "ls-files", "-z", "--cached")
    # `git status` rewrites the index with the same paths. After a failure, the last result is the best one.
    if output is not None and hash(output) != output_hash:
        output_hash, tracked = hash(output), TrackedPaths(tuple(sorted(output.split("\0")[:-1])))
    with _cache_lock:
        _cache[git_directory] = signature, output_hash, tracked
        if len(_cache) > _MAX_CACHED_INDEXES:
            del _cache[next(iter(_cache))]
    return tracked


def load_committed_stats(worktree: str, git_directory: str) -> dict[str, tuple[int, int, int]]:
    """Return by relative path the ctime and mtime in nanoseconds and the size of each file as in `HEAD`."""
    index_status = None
    with suppress(OSError):
        index_status = os.stat(join_path(git_directory, "index"))
    arguments = "diff-index", "--cached", "--name-only", "-z", "--ignore-submodules", "HEAD", "--"
    staged = run_git(git_directory, worktree, *arguments)
    if staged is None or index_status is None:
        return {}
    entries = _STAT_ENTRY.findall(run_git(git_directory, worktree, "ls-files", "-z", "--debug") or "")
    stats = {
        path: (int(ctime) * 10**9 + int(ctime_ns), int(mtime) * 10**9 + int(mtime_ns), int(size))
        for path, ctime, ctime_ns, mtime, mtime_ns, size in entries
    }
    staged_paths = set(staged.split("\0"))
    # A file that is as new as the index may have been rewritten within the same timestamp.
    return {p: s for p, s in stats.items() if s[1] < index_status.st_mtime_ns and p not in staged_paths}


def get_file_signature(path: str) -> FileSignature:
    """Return the inode, size and change time of `path`, or None if it is missing."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, max(status.st_mtime_ns, status.st_ctime_ns)
    return None
