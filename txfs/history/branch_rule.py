"""The branch rule of undo and restore. A branch's name is no reason to refuse either.

They conflict only if the commit that the change was made on is not an ancestor of `HEAD`, and the file no
longer holds the change.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from txfs.core.errors import ForceRequiredError
from txfs.core.model import Branches, parse_head
from txfs.core.paths import get_parent, get_relative_path, to_directory_prefix
from txfs.fs.git import find_git_directory, map_worktrees, read_head
from txfs.fs.git_process import run_git

_MAX_PATHSPECS = 100
_SHORT_ID_LENGTH = 12


class BranchRule:
    """Compares recorded `Branches` with the repositories on disk, for one request."""

    def __init__(self, verb: str) -> None:
        self._verb = verb
        self._read_head = cache(read_head)
        self._has_diverged = cache(_has_diverged)

    def check_ancestry(self, recorded: Branches, path: str, subject: str) -> None:
        """Call for a `path` that no longer holds the change. Raise if its `HEAD` has left `recorded`."""
        for worktree in map_worktrees([get_parent(path)]).values():
            expected, head = recorded.get(to_directory_prefix(worktree)), self._read_head(worktree)
            if expected is not None and head is not None and self._has_diverged(worktree, expected, head):
                cause = (
                    f"{subject} was made on {_format_head(expected)}. This is {_format_head(head)}, "
                    "which does not descend from it, and the file has changed"
                )
                hint = f"Switch back first, or pass force: true to {self._verb} it here."
                raise ForceRequiredError("conflict", cause, path, hint)

    def describe_remaining_commits(self, recorded: Iterable[Branches], paths: Sequence[str]) -> list[str]:
        """Name, for each repository, the last commit of `paths` since the first of `recorded` that has it."""
        earliest = {key: head for branches in reversed(list(recorded)) for key, head in branches.items()}
        worktrees, notes = map_worktrees({get_parent(path) for path in paths} if earliest else ()), []
        for worktree in sorted(set(worktrees.values())):
            expected, head = earliest.get(to_directory_prefix(worktree)), self._read_head(worktree)
            old, new = parse_head(expected or "")[1], parse_head(head or "")[1]
            if not (old and new and old != new and (git_directory := find_git_directory(worktree))):
                continue
            names = [
                get_relative_path(p, worktree) for p in paths if worktrees.get(get_parent(p)) == worktree
            ]
            arguments = (
                "--literal-pathspecs",
                "rev-list",
                "-1",
                f"{old}..{new}",
                "--",
                *names[:_MAX_PATHSPECS],
            )
            if commit := run_git(git_directory, worktree, *arguments):
                notes.append(
                    f"Git commit {commit[:_SHORT_ID_LENGTH]} remains, the latest to change these files: "
                    f"{self._verb} writes only the working tree."
                )
        return notes


def _has_diverged(worktree: str, expected: str, head: str) -> bool:
    (old_branch, old_commit), (branch, commit) = parse_head(expected), parse_head(head)
    if not old_commit:
        # An unborn branch precedes every commit. A row from 0.1.0 has only the name to go by.
        return ":" not in expected and old_branch != branch
    if old_commit == commit:
        return False
    git_directory = find_git_directory(worktree) or worktree
    return run_git(git_directory, worktree, "merge-base", "--is-ancestor", old_commit, "HEAD") is None


def _format_head(head: str) -> str:
    branch, commit = parse_head(head)
    name = f"git branch {branch}" if branch else "a detached HEAD"
    return f"{name} at {commit[:_SHORT_ID_LENGTH]}" if commit else name
