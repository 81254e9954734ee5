"""Walks a tree and compares it with the stat cache.

A file is read only if its stat signature differs, or if history has an entry for it since the previous scan.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, Kind
from txfs.core.paths import get_basename, is_within, join_path
from txfs.engine.context import RequestContext
from txfs.fs import platform, stat
from txfs.fs.sqlite_files import DatabaseBusyError
from txfs.fs.stat import FileStat
from txfs.fs.walk import TreeWalker, WalkedDirectory
from txfs.history.scan.compare import OMITTED_FILE_REASONS, ScanDelta, StateComparator
from txfs.history.scan.database_capture import exclude_sidecars
from txfs.history.scan.priority import POSTPONEMENT_REASONS, CapturePolicy
from txfs.store.stat_cache import INVALID_SIGNATURE, UNKNOWN_MODE_SIGNATURE, CachedDirectory


@dataclass(slots=True)
class DirtyPaths:
    """The only locations that can have changed: the children of `directories`, and all of `subtrees`."""

    directories: set[str] = field(default_factory=set)
    subtrees: set[str] = field(default_factory=set)


@dataclass(slots=True)
class DirectoryScanResult:
    """The differences in one directory. `listing` may be cached only together with `delta`."""

    directory: str
    listing: CachedDirectory | None = None
    """None if the stat cache is up to date."""
    delta: ScanDelta = field(default_factory=ScanDelta)
    dropped_directories: list[str] = field(default_factory=list)
    """Directories that were deleted or are now excluded."""


class _WalkState(NamedTuple):
    is_new: bool
    """The directory did not exist at the previous scan."""
    is_recursive: bool
    """Every descendant must be walked."""
    is_history_loaded: bool
    """`_history_names` contains every descendant that history has."""


class TreeScanner:
    """One walk of `root`. With `dirty_paths`, it skips the directories that cannot have changed."""

    def __init__(
        self, context: RequestContext, root: str, comparator: StateComparator, policy: CapturePolicy
    ) -> None:
        self.stopped_by: str | None = None
        """The setting whose limit ended the scan early, if any."""
        self.excluded_names: dict[str, dict[str, str]] = {}
        """For each listed directory, the names that versioned history leaves out, with the reason."""
        self._context = context
        self._root = root
        self._comparator = comparator
        self._policy = policy
        self._stat_cache = context.store.stat_cache
        self._history_names: dict[str, set[str]] = defaultdict(set)
        """By directory, the children to compare with history regardless of their signatures."""
        self._file_count = self._total_bytes = 0

    def scan_directories(
        self, dirty_paths: DirtyPaths | None, before_listing: Callable[[str], None]
    ) -> Iterator[DirectoryScanResult]:
        """Yield each directory that has changes to record. `before_listing` is called before each is read."""
        root, change_query = self._root, self._context.store.change_query
        watermark = self._stat_cache.get_commit_watermark(root) or 0
        modified_paths, _ = change_query.find_modified_after(watermark, root, excluded_kind="snapshot")
        self._index_by_parent(self._history_names, modified_paths)
        dirty_paths = dirty_paths or DirtyPaths(subtrees={root})
        dirty_names: dict[str, set[str]] = defaultdict(set)
        self._index_by_parent(dirty_names, dirty_paths.directories)
        states = {root: _WalkState(False, root in dirty_paths.subtrees, False)}
        before_listing(root)
        for directory in TreeWalker(self._context.sandbox, root, is_scan=True).walk():
            progress.report_progress(self._file_count, None, "Scanning")
            state, old = states.pop(directory.path), self._stat_cache.get(directory.path)
            if directory.error:
                if old and directory.error.errno not in stat.MISSING_ERRNOS:
                    # Without a cached listing, no child of an unreadable directory counts as absent.
                    yield DirectoryScanResult(directory.path, dropped_directories=[directory.path])
                continue
            if old is None and not state.is_history_loaded:
                self._index_by_parent(self._history_names, change_query.iter_paths_below(directory.path))
                state = state._replace(is_history_loaded=True)
            if result := self._scan_directory(directory, old, state):
                yield result
            if self.stopped_by or (not self._policy.is_first_pass and self._policy.is_expired()):
                return
            for name in list(directory.directories):
                path = join_path(directory.path, name)
                is_recursive = state.is_recursive or path in dirty_paths.subtrees
                if (
                    is_recursive
                    or name in dirty_names.get(directory.path, ())
                    or name in self._history_names.get(directory.path, ())
                    or ((old is None or name + "/" not in old.signatures) and not self._stat_cache.get(path))
                ):
                    is_new = old.is_absent(name) or name in old.signatures if old else state.is_new
                    states[path] = _WalkState(is_new, is_recursive, state.is_history_loaded)
                    before_listing(path)
                else:
                    del directory.directories[name]

    def _index_by_parent(self, names_by_parent: dict[str, set[str]], paths: Iterable[str]) -> None:
        """Add each of `paths`, and its ancestors below the root, to `names_by_parent`."""
        for path in paths:
            while path != self._root and is_within(path, self._root):
                path, name = os.path.split(path)
                if name in names_by_parent[path]:
                    break
                names_by_parent[path].add(name)

    def _scan_directory(
        self, directory: WalkedDirectory, old: CachedDirectory | None, state: _WalkState
    ) -> DirectoryScanResult | None:
        exclude_sidecars(self._context, directory, old)
        stat_results = {}
        for name, entry in directory.files.items():
            try:
                stat_results[name] = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                pass
            except OSError:
                directory.skipped[name] = "unreadable"
        for name, entry in list(directory.directories.items()):
            try:
                entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                pass
            except OSError:  # Its parent lacks search permission.
                del directory.directories[name]
                directory.skipped[name + "/"] = "unreadable"
        new = self._build_listing(directory, stat_results)
        self.excluded_names[directory.path] = new.excluded
        postponed = _list_postponed(old)
        history_names = self._history_names.get(directory.path, set())
        if self.stopped_by or (new == old and not history_names):
            return None
        result, old_signatures = DirectoryScanResult(directory.path, new), old.signatures if old else {}
        if old:
            excluded_files = (key for key in old.excluded if not key.endswith("/"))
            result.delta.removed_excluded_count = sum(map(new.is_absent, excluded_files))
        newly_postponed = {}
        differing = {key.removesuffix("/") for key, _ in new.signatures.items() ^ old_signatures.items()}
        if old:
            differing.update(
                key
                for key, reason in old.excluded.items()
                if reason in OMITTED_FILE_REASONS and not key.endswith("/")
            )
        for name in sorted(differing | history_names | postponed.keys()):
            progress.report_progress(self._file_count, None, "Scanning")
            path = join_path(directory.path, name)
            was_covered, is_covered = old.is_covered(name) if old else state.is_new, new.is_covered(name)
            has_history = name in history_names or not state.is_history_loaded
            if is_covered and not was_covered and (name in postponed or name in stat_results):
                if has_history and self._context.store.change_log.get_head(path):
                    was_covered = name in postponed  # A write, or a scan of named paths, has saved it since.
                elif name in postponed and name in differing:
                    self._policy.missed_paths[path] = postponed[name], name not in stat_results
                elif stat_results[name].st_size <= self._context.options.max_scan_file_bytes and (
                    reason := self._policy.get_postponement(path, stat_results[name], postponed.get(name))
                ):
                    newly_postponed[name] = reason
                    continue
            # A directory that was always excluded may be cached as a root of its own.
            was_directory = name + "/" in old_signatures or (path in self._history_names and is_covered)
            if was_directory and name not in directory.directories:
                result.dropped_directories.append(path)
                if is_covered:
                    self._add_deleted_subtree(path, result.delta, was_covered)
            if is_covered:
                file_stat = _get_file_stat(path, directory, stat_results)
                self._compare_file(file_stat, new, result.delta, was_covered, has_history)
            elif name in old_signatures and new.excluded.get(name) == "ignored":
                self._comparator.compare_newly_ignored(path, result.delta)
            elif name + "/" in old_signatures and new.excluded.get(name + "/") == "ignored":
                self._compare_newly_ignored_subtree(path, result.delta)
        new.excluded = new.excluded | newly_postponed  # A copy, since the backup tiers must not take these.
        if new == old:
            result.listing = None
        return result if result.listing or result.delta.paths else None

    def _build_listing(
        self, directory: WalkedDirectory, stat_results: dict[str, os.stat_result]
    ) -> CachedDirectory:
        options = self._context.options
        signatures = _compute_signatures(stat_results)
        size = sum([s.st_size for s in stat_results.values() if s.st_size <= options.max_scan_file_bytes])
        self._file_count += len(signatures)
        self._total_bytes += size
        if self._file_count > options.max_scan_files:
            self.stopped_by = "max_scan_files"
        elif self._total_bytes > options.max_scan_bytes:
            self.stopped_by = "max_scan_bytes"
        subdirectories = {name + "/": _get_mode(entry) for name, entry in directory.directories.items()}
        return CachedDirectory(signatures | subdirectories, dict(directory.skipped), len(signatures), size)

    def _compare_file(
        self,
        file_stat: FileStat,
        listing: CachedDirectory,
        delta: ScanDelta,
        was_covered: bool,
        has_history: bool,
    ) -> None:
        """Add the file to `delta`, and exclude it from `listing` or invalidate its signature if needed."""
        name = get_basename(file_stat.path)
        key = name if name in listing.signatures else name + "/"
        # A second write within the timestamp resolution would not change the signature.
        is_racy = (file_stat.last_change_time or 0) >= time.time() - stat.TIMESTAMP_RESOLUTION_SECONDS
        reason = self._comparator.get_exclusion_reason(file_stat)
        try:
            self._comparator.compare(file_stat, delta, was_covered, has_history)
        except DatabaseBusyError:
            reason = "busy"
        except (OSError, TxfsError) as error:
            if isinstance(error, TxfsError) and error.code not in ("not_a_file", "denied"):
                raise
            is_missing = isinstance(error, OSError) and error.errno in stat.MISSING_ERRNOS
            reason, is_racy = None if is_missing and was_covered else "unreadable", True
        if reason and listing.signatures.pop(key, None) is not None:
            listing.excluded[key] = reason
            listing.file_count -= key == name
        elif key == name and (is_racy or (has_history and platform.is_open_for_writing(file_stat.path))):
            # Nor would a second write to a dirty page of a mapping.
            listing.signatures[name] = INVALID_SIGNATURE

    def _compare_newly_ignored_subtree(self, subtree_root: str, delta: ScanDelta) -> None:
        """Record what was modified or deleted in a directory as it became ignored."""
        stack = [subtree_root]
        while stack:
            directory = stack.pop()
            for key, signature in (self._stat_cache.get(directory) or CachedDirectory()).signatures.items():
                progress.report_progress(self._file_count, None, "Scanning")
                path, is_directory = join_path(directory, key.removesuffix("/")), key.endswith("/")
                if not self._context.sandbox.is_readable(path, is_directory=is_directory):
                    continue
                with suppress(OSError, TxfsError):
                    status = stat.try_lstat(path)
                    if status is None:
                        self._add_deleted_subtree(path, delta, True)
                        self._comparator.compare(FileStat(path, ABSENT), delta, True)
                    elif is_directory:
                        stack += [path] if stat.get_kind(status) is Kind.DIRECTORY else []
                    elif _compute_signatures({key: status})[key] != signature:
                        self._comparator.compare_newly_ignored(path, delta)

    def _add_deleted_subtree(self, subtree_root: str, delta: ScanDelta, was_covered: bool) -> None:
        stack = [subtree_root]
        while stack:
            directory = stack.pop()
            old = self._stat_cache.get(directory) or CachedDirectory()
            cached_names = {key.removesuffix("/") for key in old.signatures}
            postponed = _list_postponed(old)
            for name in cached_names | self._history_names.get(directory, set()):
                progress.report_progress(self._file_count, None, "Scanning")
                path = join_path(directory, name)
                is_directory = name + "/" in old.signatures or path in self._history_names
                if name in postponed and not self._context.store.change_log.get_head(path):
                    self._policy.missed_paths[path] = postponed[name], True
                elif (old.is_covered(name) or name in postponed) and self._context.sandbox.is_readable(
                    path, is_directory=is_directory
                ):
                    self._comparator.compare(FileStat(path, ABSENT), delta, was_covered)
                    if is_directory:
                        stack.append(path)


def _compute_signatures(stat_results: dict[str, os.stat_result]) -> dict[str, int]:
    """The hash of a tuple of integers is the same in every process."""
    return {
        name: hash((s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_mode))
        for name, s in stat_results.items()
    }


def _list_postponed(listing: CachedDirectory | None) -> dict[str, str]:
    excluded = listing.excluded if listing else {}
    return {name: reason for name, reason in excluded.items() if reason in POSTPONEMENT_REASONS}


def _get_mode(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_mode
    except OSError:
        return UNKNOWN_MODE_SIGNATURE


def _get_file_stat(path: str, parent: WalkedDirectory, stat_results: dict[str, os.stat_result]) -> FileStat:
    name = get_basename(path)
    if name in stat_results:
        return stat.make_file_stat(path, stat_results[name])
    with suppress(FileNotFoundError):
        if name in parent.directories:
            return stat.make_file_stat(path, parent.directories[name].stat(follow_symlinks=False))
    return FileStat(path, ABSENT)
