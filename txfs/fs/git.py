"""Locate git repositories and read their `HEAD`, without running git."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from txfs.core.errors import TxfsError
from txfs.core.model import Branches
from txfs.core.paths import AncestorSearch, get_parent, join_path, to_directory_prefix
from txfs.fs import stat
from txfs.fs.git_index import FileSignature, get_file_signature

OBJECT_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_MAX_CACHED_REFS = 64


def get_file_branches(paths: Iterable[str]) -> Branches:
    """Return the `HEAD` of each of the repositories that contain `paths`."""
    return get_directory_branches(dict.fromkeys(map(get_parent, paths)))


def get_directory_branches(directories: Iterable[str]) -> Branches:
    """Return the `HEAD` of the nearest repository at or above each directory."""
    heads = {worktree: read_head(worktree) for worktree in set(map_worktrees(directories).values())}
    return {to_directory_prefix(worktree): head for worktree, head in sorted(heads.items()) if head}


def map_worktrees(directories: Iterable[str]) -> dict[str, str]:
    """Map each directory that is in a working tree to the top level of the nearest one."""
    is_top_level = AncestorSearch(lambda directory: os.access(join_path(directory, ".git"), os.F_OK))
    return {each: worktree for each in directories if (worktree := is_top_level.find_nearest(each))}


def read_head(worktree: str) -> str | None:
    """Return the `HEAD` of `worktree` as a value of `Branches`, or None if it is unreadable."""
    if not (git_directory := find_git_directory(worktree)):
        return None
    try:
        head = _read_first_line(join_path(git_directory, "HEAD"), "")
    except (OSError, TxfsError):
        return None
    branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else ""
    commit = _resolve_branch(find_common_directory(git_directory), branch) if branch else head
    return f"{branch}:{commit if re.fullmatch(OBJECT_ID, commit) else ''}"


def _resolve_branch(common_directory: str, branch: str) -> str:
    with suppress(OSError, ValueError, TxfsError):
        return _read_first_line(os.path.join(common_directory, "refs", "heads", *branch.split("/")), "")
    path = join_path(common_directory, "packed-refs")
    return _find_packed_branch(path, get_file_signature(path), branch)


@lru_cache(_MAX_CACHED_REFS)
def _find_packed_branch(path: str, signature: FileSignature, branch: str) -> str:
    """`signature` is part of the cache key, since the file can have megabytes."""
    suffix = f" refs/heads/{branch}\n".encode()
    with suppress(OSError, TxfsError):
        preceding, separator, _ = b"".join(stat.read_blocks(path)).partition(suffix)
        return preceding.rpartition(b"\n")[2].decode(errors="replace") if separator else ""
    return ""


def find_git_directory(worktree: str) -> str | None:
    """Return the git directory if `worktree` is the top level of a working tree."""
    path = join_path(worktree, ".git")
    try:
        if os.path.isfile(path):  # A linked worktree or a submodule names its git directory.
            path = os.path.join(worktree, _read_first_line(os.path.realpath(path), "gitdir: ") or ".git")
        return os.path.realpath(path) if os.path.lexists(join_path(path, "HEAD")) else None
    except (OSError, ValueError, TxfsError):
        return None


def compute_object_id(content: bytes, id_length: int) -> str:
    """Return the id of the blob `content`, in a repository whose ids have `id_length` digits."""
    algorithm, data = "sha1" if id_length == 40 else "sha256", b"blob %d\0%s" % (len(content), content)
    return hashlib.new(algorithm, data, usedforsecurity=False).hexdigest()


def find_common_directory(git_directory: str) -> str:
    """Return the directory that all worktrees of the repository share."""
    try:
        relative_path = _read_first_line(join_path(git_directory, "commondir"), "")
        return os.path.realpath(os.path.join(git_directory, relative_path))
    except (OSError, ValueError, TxfsError):
        return git_directory


def _read_first_line(path: str, prefix: str) -> str:
    with stat.open_file(path) as (file, _):
        line = file.read(4096).decode(errors="replace").partition("\n")[0].strip()
    return line.removeprefix(prefix) if line.startswith(prefix) else ""
