"""List the paths that the versioned scan left out, each with its tier and its current version."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from txfs.core import progress
from txfs.core.backup import OmissionReason, Tier, get_tier_setting
from txfs.core.model import Kind, State
from txfs.core.paths import collect_ancestors, get_basename, get_parent, is_within, join_path
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.fs.sqlite_files import SHM_SUFFIX, is_shared_memory
from txfs.history.scan.traversal import DirtyPaths
from txfs.store.backups import UNVERIFIED_SIGNATURE, BackupVersion

_REGENERABLE_NAMES = frozenset({"node_modules", "__pycache__"})
_REGENERABLE_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_CONSTANT_SIGNATURE = 1


class VersionPair(NamedTuple):
    """A path's current version in the store and its metadata on disk, either of which may be missing."""

    old: BackupVersion | None
    new: BackupVersion | None


class _TooManyFilesError(Exception):
    """A unit has more than `max_backup_files` files."""


def is_git_object(version: BackupVersion) -> bool:
    """Return whether the path is in an object database, whose files are immutable."""
    return version.tier is Tier.REPOSITORY and f"{os.sep}objects{os.sep}" in version.path[len(version.unit) :]


def _is_fan_out(directory: BackupVersion) -> bool:
    """Return whether the directory holds loose objects."""
    return len(get_basename(directory.path)) == 2 and get_basename(get_parent(directory.path)) == "objects"


def compute_signature(status: os.stat_result) -> int:
    """Return the stat signature of a file. The hash of integers is the same in every process."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode))


class BackupWalker:
    """One walk of the backup tiers below `root`. With `dirty_paths`, it skips what cannot have changed."""

    def __init__(
        self,
        context: RequestContext,
        root: str,
        dirty_paths: DirtyPaths | None,
        before_listing: Callable[[str], None],
    ) -> None:
        self._sandbox = context.sandbox
        self._options = context.options
        self._backups = context.store.backups
        self._root = root
        self._before_listing = before_listing
        dirty_paths = dirty_paths or DirtyPaths(subtrees={root})
        self._dirty_subtrees = dirty_paths.subtrees
        self._dirty_directories = dirty_paths.directories | collect_ancestors(dirty_paths.directories)
        self._unvisited = {
            d for subtree in self._dirty_subtrees for d in self._backups.list_directories(subtree)
        }
        self._object_directories: list[BackupVersion] = []

    def walk_excluded(self, excluded_names: Mapping[str, Mapping[str, str]]) -> Iterator[VersionPair]:
        """Walk the names that the versioned scan excluded in each directory, except for git objects."""
        is_full_scan = self._root in self._dirty_subtrees
        for directory, reasons in excluded_names.items():
            if not reasons and is_full_scan and directory not in self._unvisited:
                continue
            old_versions = self._take_children(directory)
            is_recursive = any(is_within(directory, subtree) for subtree in self._dirty_subtrees)
            for key, reason in reasons.items():
                path = join_path(directory, key.removesuffix("/"))
                old = old_versions.pop(path, None)
                if new := self._describe_unit(path, reason, is_directory=key.endswith("/")):
                    yield from self._walk_unit(old, new, is_recursive)
                elif old:
                    old_versions[path] = old
            yield from self._pair_removed(old_versions)

    def walk_objects(self) -> Iterator[VersionPair]:
        """Walk the object databases. Call it after reading the refs, so that it finds all their objects."""
        while self._object_directories:
            directory = self._object_directories.pop()
            # Git adds a loose object along with a ref or the index, which are watched.
            if not _is_fan_out(directory):
                self._before_listing(directory.path)
            for old, new in self._list_children(directory):
                if not (new and new.is_directory and new.omission is None):
                    yield from self._pair_omitted(old, new)
                    continue
                yield VersionPair(old, new)
                # Objects are immutable, so an unchanged fan-out directory has unchanged files.
                is_unchanged = old and old.signature == new.signature != UNVERIFIED_SIGNATURE
                if is_unchanged and _is_fan_out(new):
                    self._unvisited.discard(new.path)
                else:
                    self._object_directories.append(new)

    def walk_unvisited(self) -> Iterator[VersionPair]:
        """Yield the versions in dirty subtrees that neither walk reached."""
        while self._unvisited:
            yield from self._pair_removed(self._take_children(next(iter(self._unvisited))))

    def pair_path(self, path: str) -> VersionPair:
        """Pair one denied file, for a scan of named paths."""
        old = self._backups.get_current(path)
        new = self._describe_unit(path, "denied", is_directory=False)
        return VersionPair(old, new and replace(new, unit=old.unit if old else path))

    def _take_children(self, directory: str) -> dict[str, BackupVersion]:
        self._unvisited.discard(directory)
        return {version.path: version for version in self._backups.list_children(directory)}

    def _pair_removed(self, old_versions: Mapping[str, BackupVersion]) -> Iterator[VersionPair]:
        for old in old_versions.values():
            # If the root is inside an ignored directory, that one's versions belong to the outer root.
            if old.unit != self._root and is_within(old.unit, self._root):
                versions = self._backups.list_subtree(old.path) if old.is_directory else [old]
                yield from (VersionPair(version, None) for version in versions)

    def _describe_unit(self, path: str, reason: str, *, is_directory: bool) -> BackupVersion | None:
        if is_directory and reason == "ignored" and get_basename(path) in _REGENERABLE_NAMES:
            state = State(Kind.DIRECTORY)
            return BackupVersion(path, path, Tier.IGNORED, state, 0, _CONSTANT_SIGNATURE, "regenerable")
        try:
            status = stat.try_lstat(path)
        except OSError:
            return BackupVersion(path, path, Tier.IGNORED, State(Kind.FILE), omission="unreadable")
        version = status and self._describe(path, status, None, is_denied=reason == "denied")
        if version and reason == "busy":
            return replace(version, omission="busy")
        if version and reason in ("too large", "unreadable"):
            return replace(version, omission="too large" if reason == "too large" else "unreadable")
        return version or None

    def _describe(
        self, path: str, status: os.stat_result, parent: BackupVersion | None, *, is_denied: bool
    ) -> BackupVersion | None:
        """Return the tier and metadata of `path`, or None if it is never recorded."""
        file_stat = stat.make_file_stat(path, status)
        is_directory, name = file_stat.state.kind is Kind.DIRECTORY, get_basename(path)
        tier, unit = (parent.tier, parent.unit) if parent else (Tier.IGNORED, path)
        omission: OmissionReason | None = None
        denial = self._sandbox.get_denial_source(path, is_directory=is_directory) if is_denied else None
        if denial == "internal" or file_stat.state.kind is Kind.SPECIAL:
            return None
        if tier is Tier.REPOSITORY and (name.endswith(".lock") or name.startswith(("tmp_obj_", "tmp_pack_"))):
            return None
        if denial != "user" and name.endswith(SHM_SUFFIX) and is_shared_memory(path):
            return None
        if denial and tier is not Tier.REPOSITORY:
            tier = Tier.SEALED
        elif name == ".git" and is_directory and tier is Tier.IGNORED:
            tier, unit = Tier.REPOSITORY, path
        if denial == "user":
            omission = "denied"
        elif not getattr(self._options, get_tier_setting(tier)):
            omission = "disabled"
        elif is_directory and tier is Tier.IGNORED and name in _REGENERABLE_NAMES:
            omission = "regenerable"
        version = BackupVersion(
            path, unit, tier, file_stat.state, status.st_mtime_ns, _CONSTANT_SIGNATURE, omission
        )
        if is_git_object(version) and not is_directory:
            return version  # Git updates the mtime of an object that it would have written again.
        if is_directory and not is_git_object(version):
            return version
        return replace(
            version, signature=UNVERIFIED_SIGNATURE if file_stat.is_unsettled() else compute_signature(status)
        )

    def _walk_unit(
        self, old: BackupVersion | None, new: BackupVersion, is_recursive: bool
    ) -> list[VersionPair]:
        unvisited_count = len(self._object_directories)
        try:
            return list(self._walk_subtree(old, new, is_recursive))
        except _TooManyFilesError:
            del self._object_directories[unvisited_count:]
            return list(self._pair_omitted(old, replace(new, omission="too many files")))

    def _walk_subtree(
        self, old_root: BackupVersion | None, new_root: BackupVersion, is_root_recursive: bool
    ) -> Iterator[VersionPair]:
        stack, file_count = [(VersionPair(old_root, new_root), is_root_recursive)], 0
        while stack:
            (old, new), is_recursive = stack.pop()
            if new is None or not new.is_directory or new.omission:
                yield from self._pair_omitted(old, new)
                continue
            is_known = old is not None and old.is_directory and old.tier is new.tier
            is_recursive = is_recursive or not is_known or new.path in self._dirty_subtrees
            if new.tier is Tier.REPOSITORY and self._is_object_database(new):
                self._object_directories.append(new)
            elif old and not is_recursive and (old.omission or new.path not in self._dirty_directories):
                new = replace(new, omission=old.omission)
            elif new.tier is Tier.IGNORED and self._is_regenerable(new.path):
                yield from self._pair_omitted(old, replace(new, omission="regenerable"))
                continue
            else:
                self._before_listing(new.path)
                children = self._list_children(new)
                file_count += len(children) * (new.tier is not Tier.REPOSITORY)
                if file_count > self._options.max_backup_files:
                    raise _TooManyFilesError
                stack += [(pair, is_recursive) for pair in children]
            yield VersionPair(old, new)

    def _pair_omitted(self, old: BackupVersion | None, new: BackupVersion | None) -> Iterator[VersionPair]:
        """Pair a path that is not descended into. Versions that were below it have ended."""
        yield VersionPair(old, new)
        if old and old.is_directory and old.omission is None:
            versions = self._backups.list_subtree(old.path)
            yield from (VersionPair(version, None) for version in versions if version.id != old.id)

    def _list_children(self, parent: BackupVersion) -> list[VersionPair]:
        progress.report_progress(0, None, "Listing ignored files")
        old_versions, statuses = self._take_children(parent.path), {}
        try:
            with stat.scan_directory(parent.path) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        statuses[entry.name] = entry.stat(follow_symlinks=False)
        except OSError as error:
            if error.errno not in stat.MISSING_ERRNOS:  # Its files may well be there, so nothing has ended.
                self._unvisited -= set(self._backups.list_directories(parent.path))
                return []
        directories = [name for name, status in statuses.items() if stat.get_kind(status) is Kind.DIRECTORY]
        denied = self._sandbox.find_denied_names(parent.path, statuses, directories)
        pairs = []
        for name, status in statuses.items():
            path = join_path(parent.path, name)
            is_denied = name in denied or parent.tier is Tier.SEALED
            if new := self._describe(path, status, parent, is_denied=is_denied):
                pairs.append(VersionPair(old_versions.pop(path, None), new))
        return pairs + [VersionPair(old, None) for old in old_versions.values()]

    @staticmethod
    def _is_object_database(directory: BackupVersion) -> bool:
        head_path = join_path(get_parent(directory.path), "HEAD")
        return get_basename(directory.path) == "objects" and os.path.lexists(head_path)

    @staticmethod
    def _is_regenerable(directory: str) -> bool:
        return any(os.path.lexists(join_path(directory, marker)) for marker in _REGENERABLE_MARKERS)
