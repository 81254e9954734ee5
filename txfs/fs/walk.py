"""Walk a tree, applying git's ignore files and the access rules. Symlinks are not followed."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Literal

from txfs.core import progress
from txfs.core.paths import get_basename, get_parent, get_relative_path, is_within, join_path
from txfs.core.patterns import PatternSet
from txfs.fs import stat
from txfs.fs.git import find_git_directory
from txfs.fs.gitignore import IGNORE_FILE as IGNORE_FILE
from txfs.fs.gitignore import NO_EXCLUDE_RULES, ExcludeRules, load_exclude_rules, load_gitignore_rules
from txfs.fs.sandbox.access import Sandbox
from txfs.fs.sandbox.resolve import TEMP_PREFIX

_NO_PATTERNS = PatternSet(())

SkipReason = Literal["git", "ignored", "excluded", "denied", "unreadable", "sidecar"]
"""`git` is an entry named `.git`; `ignored` matches an ignore file, and `excluded` the caller's patterns.

Only a scan sets `sidecar`, for the WAL, journal and shared-memory files of a SQLite database.
"""


@dataclass(slots=True)
class WalkedDirectory:
    """One directory of a walk. Its entries are valid until the walk advances, and their `path` is not."""

    path: str
    relative_path: str
    """Relative to the subtree root: empty, or with forward slashes and a trailing one."""
    files: dict[str, os.DirEntry[str]] = field(default_factory=dict)
    """Files, symlinks and special files by name, unordered."""
    directories: dict[str, os.DirEntry[str]] = field(default_factory=dict)
    """Delete a name to prune that subdirectory."""
    skipped: dict[str, SkipReason] = field(default_factory=dict)
    """The other names, with a trailing slash for a directory."""
    error: OSError | None = None
    """Set if the listing failed, for example because the directory was just deleted."""


@dataclass(frozen=True, slots=True)
class _Filters:
    """The patterns that apply in one directory."""

    gitignores: tuple[PatternSet, ...]
    """Outermost first. Each takes precedence over `repository_excludes`."""
    repository_excludes: ExcludeRules
    excludes: PatternSet
    is_ignored: bool = False
    """The directory is ignored, and is walked only for its tracked files. No pattern re-includes others."""

    def match_ignored(self, names: Collection[str], directories: Collection[str]) -> Collection[str]:
        """Return the `names` that the ignore files match, whether or not they are tracked."""
        if self.is_ignored:
            return names
        matches = self.repository_excludes.rules.match_names(names, directories)
        for patterns in self.gitignores:
            matches |= patterns.match_names(names, directories)
        return [name for name in matches if matches[name]]

    def descend(self, name: str) -> "_Filters":
        return _Filters(
            tuple(filter(None, [patterns.descend(name) for patterns in self.gitignores])),
            self.repository_excludes.descend(name),
            self.excludes and self.excludes.descend(name),
            bool(self.match_ignored([name], [name])),
        )

    def add_ignore_files(self, directory: str, names: Collection[str] = (IGNORE_FILE, ".git")) -> "_Filters":
        """Add the ignore files of `directory`. `names` are its entries, if it has been listed."""
        filters = self
        if IGNORE_FILE in names:
            filters = replace(filters, gitignores=(*self.gitignores, load_gitignore_rules(directory)))
        if ".git" in names and find_git_directory(directory):
            filters = replace(filters, repository_excludes=load_exclude_rules(directory), is_ignored=False)
        return filters


_NO_FILTERS = _Filters((), NO_EXCLUDE_RULES, _NO_PATTERNS)


class TreeWalker:
    """Walk a resolved, readable directory. Ignore files apply from its sandbox root down.

    `get_skip_reason` caches the ignore files that it reads, so create a new walker when they change.
    """

    def __init__(
        self,
        sandbox: Sandbox,
        subtree_root: str,
        *,
        include_ignored: bool = False,
        exclude: PatternSet = _NO_PATTERNS,
        is_scan: bool = False,
    ) -> None:
        """With `is_scan`, a directory that a walk of the sandbox root reaches is filtered as in that walk."""
        self.subtree_root = subtree_root
        self._sandbox = sandbox
        self._include_ignored = include_ignored
        inherited = _NO_FILTERS if include_ignored else self._load_ancestor_filters(is_scan)
        self._root_filters = replace(inherited, excludes=exclude)
        self._filter_cache: dict[str, _Filters | SkipReason] = {}

    def _load_ancestor_filters(self, is_scan: bool) -> _Filters:
        """A caller can walk an ignored directory by naming it, so the patterns that ignore it are dropped."""
        directory = self._sandbox.find_root(self.subtree_root) or self.subtree_root
        filters = replace(_NO_FILTERS, repository_excludes=load_exclude_rules(directory))
        for name in filter(None, get_relative_path(self.subtree_root, directory).split("/")):
            filters = filters.add_ignore_files(directory)
            is_skipped = self._find_skipped(directory, filters, [name], [name])
            filters = filters.descend(name)
            if is_skipped or (filters.is_ignored and not is_scan):
                filters = _NO_FILTERS
            directory = join_path(directory, name)
        return filters

    def walk(self, start: str | None = None) -> Iterator[WalkedDirectory]:
        """Yield directories in pre-order, sorted by name. `start` is within `subtree_root`."""
        start = start or self.subtree_root
        inherited = self._get_inherited_filters(start)
        if isinstance(inherited, str):
            return
        relative_path = get_relative_path(join_path(start, ""), self.subtree_root)
        stack = [(WalkedDirectory(start, relative_path), inherited)]
        while stack:
            progress.raise_if_cancelled()
            directory, filters = stack.pop()
            with ExitStack() as exit_stack:
                try:
                    entries = exit_stack.enter_context(stat.scan_directory(directory.path))
                    filters = self._classify_entries(directory, {e.name: e for e in entries}, filters)
                except OSError as error:
                    directory.error = error
                yield directory
            for name in sorted(directory.directories, reverse=True):
                child = WalkedDirectory(join_path(directory.path, name), f"{directory.relative_path}{name}/")
                stack.append((child, filters.descend(name)))

    def get_skip_reason(self, path: str, *, is_directory: bool = False) -> SkipReason | None:
        """Return why a walk would skip `path`, which is within `subtree_root` and need not exist."""
        assert is_within(path, self.subtree_root)
        if path == self.subtree_root:
            return None
        parent, name = get_parent(path), get_basename(path)
        filters = self._get_filters(parent)
        if isinstance(filters, str):
            return filters
        return self._find_skipped(parent, filters, [name], [name] if is_directory else []).get(name)

    def _get_inherited_filters(self, directory: str) -> _Filters | SkipReason:
        """Return the filters in `directory` without its own ignore files, or why it is skipped."""
        if directory == self.subtree_root:
            return self._root_filters
        outer = self.get_skip_reason(directory, is_directory=True) or self._get_filters(get_parent(directory))
        return outer if isinstance(outer, str) else outer.descend(get_basename(directory))

    def _get_filters(self, directory: str) -> _Filters | SkipReason:
        # The cache is filled from the outermost directory down, so that deep trees do not recurse.
        uncached, path = [], directory
        while path not in self._filter_cache:
            uncached.append(path)
            if path == self.subtree_root:
                break
            path = get_parent(path)
        for path in reversed(uncached):
            filters = self._get_inherited_filters(path)
            if not isinstance(filters, str) and not self._include_ignored:
                filters = filters.add_ignore_files(path)
            self._filter_cache[path] = filters
        return self._filter_cache[directory]

    def _classify_entries(
        self, directory: WalkedDirectory, entries: dict[str, os.DirEntry[str]], filters: _Filters
    ) -> _Filters:
        if not self._include_ignored:
            filters = filters.add_ignore_files(directory.path, entries)
        directories = {name: entry for name, entry in entries.items() if entry.is_dir(follow_symlinks=False)}
        for name, reason in self._find_skipped(directory.path, filters, entries, directories).items():
            del entries[name]
            if not name.startswith(TEMP_PREFIX):
                directory.skipped[name + "/" if name in directories else name] = reason
        directory.directories = {name: entries.pop(name) for name in directories if name in entries}
        directory.files = entries
        return filters

    def _find_skipped(
        self, directory: str, filters: _Filters, names: Collection[str], directories: Collection[str]
    ) -> dict[str, SkipReason]:
        ignored, tracked = filters.match_ignored(names, directories), filters.repository_excludes.tracked
        skipped: dict[str, SkipReason] = {name: "ignored" for name in ignored if name not in tracked}
        if filters.excludes:
            excluded = filters.excludes.match_names(names, directories)
            skipped |= {name: "excluded" for name in excluded if excluded[name]}
        if ".git" in names:
            skipped[".git"] = "git"
        for name in self._sandbox.find_denied_names(directory, names, directories):
            skipped[name] = "denied"
        return skipped
