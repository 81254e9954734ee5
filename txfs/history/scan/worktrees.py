"""Select the trees that a tool call reaches: the roots, their repositories' worktrees, and known roots.

Only the ancestors of the paths that the call names are examined, so the cost does not depend on the number
of worktrees, and work in the others is never attributed to the call.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from txfs.core.options import Options
from txfs.core.paths import is_within, iter_ancestors
from txfs.fs.git import find_common_directory, find_git_directory
from txfs.fs.sandbox.access import contains_home, get_real_path
from txfs.fs.sandbox.rules import find_nearest_root


def find_reached_roots(roots: Sequence[str], known_roots: Collection[str], paths: Sequence[str]) -> list[str]:
    """Return the trees that contain `paths`, the first of which is the working directory."""

    @cache
    def find_repository(directory: str) -> str | None:
        git_directory = find_git_directory(directory)
        return git_directory and find_common_directory(git_directory)

    repositories = {next(filter(None, map(find_repository, (r, *iter_ancestors(r)))), None) for r in roots}
    has_worktrees = any(each and os.path.isdir(os.path.join(each, "worktrees")) for each in repositories)
    others = {known for known in known_roots if not find_nearest_root(known, roots)}
    if not (has_worktrees or others):
        return list(roots)

    def find_trees(path: str) -> Sequence[str]:
        for directory in (path, *iter_ancestors(path)):
            if directory in roots:
                return roots
            if any(is_within(root, directory) for root in roots):
                break
            is_worktree = has_worktrees and (find_repository(directory) or "") in repositories
            if (is_worktree or directory in others) and not contains_home(directory):
                return [directory]
        return ()

    first, *rest = (find_trees(get_real_path(path)) for path in paths)
    return list(dict.fromkeys(root for trees in (first or roots, *rest) for root in trees))


def sort_nested_first(roots: Sequence[str]) -> list[str]:
    """Put each root before those that contain it. A path belongs to the first root that contains it."""
    return sorted(roots, key=lambda root: -sum(is_within(root, other) for other in roots))


def inherit_rules(options: Options, root: str, followed_roots: Sequence[str]) -> Options:
    """Return `options` with the remembered rules of `root` for each followed root that has none."""
    remembered = options.rule_sources.remembered
    if not (source := find_nearest_root(root, remembered)):
        return options
    inherited = dict.fromkeys(followed_roots, remembered[source]) | dict(remembered)
    return replace(options, rule_sources=replace(options.rule_sources, remembered=inherited))
