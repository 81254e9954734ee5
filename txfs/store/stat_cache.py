"""The stat cache: for each scanned directory, the signature that each name had when it matched history."""

import itertools
import json
import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

from sqlalchemy import ClauseElement, delete, func, select

from txfs.core.paths import (
    AncestorSearch,
    get_basename,
    get_child_toward,
    get_parent,
    is_within,
    iter_ancestors,
)
from txfs.fs.stat import FileStat
from txfs.store import statements as sql
from txfs.store.change_log import ChangeLog, PathHead
from txfs.store.database import TableStore
from txfs.store.schema import Row, scans, stat_cache
from txfs.store.statements import Insert, Statement, make_subtree_params

INVALID_SIGNATURE = 0
"""The signature of a file that the next scan must read."""
UNKNOWN_MODE_SIGNATURE = 1
"""The signature of a directory whose mode is unknown, as in 0.1.0. Otherwise it is its `st_mode`."""


@dataclass(slots=True)
class CachedDirectory:
    """The scanned children of a directory. A subdirectory's name ends in a slash."""

    signatures: dict[str, int] = field(default_factory=dict)
    excluded: dict[str, str] = field(default_factory=dict)
    """The reason for each name that the scan skipped."""
    file_count: int = 0
    total_bytes: int = 0

    def is_covered(self, name: str) -> bool:
        """Return whether the scan did not exclude `name`."""
        return name not in self.excluded and name + "/" not in self.excluded

    def is_absent(self, name: str) -> bool:
        """Return whether `name` did not exist at the time of the scan."""
        return self.is_covered(name) and name not in self.signatures and name + "/" not in self.signatures


@dataclass(frozen=True, slots=True)
class StatCacheUpdate:
    """What one step of a scan changes in the stat cache."""

    removed_directories: list[str]
    cached_directories: list[tuple[str, CachedDirectory]]
    completed_scan: tuple[str, int, float] | None
    """The root, commit watermark and start time of the scan, if this step completes it."""


_IN_SUBTREE = sql.is_in_subtree(stat_cache.c.path)
_insert = Insert(stat_cache, on_conflict=sql.replace_row)
_insert_scan = Insert(scans, on_conflict=sql.replace_row)
_select = sql.make_select(stat_cache.c.path)
_select_scans = Statement(lambda: select(scans))
_select_totals = Statement(
    lambda: select(func.sum(stat_cache.c.file_count), func.sum(stat_cache.c.total_bytes)).where(_IN_SUBTREE)
)
_select_repositories = Statement(
    lambda: select(stat_cache.c.path).where(_IN_SUBTREE, func.instr(stat_cache.c.exclusions, '"git"') > 0)
)
_delete_subtree = Statement(lambda: delete(stat_cache).where(_IN_SUBTREE))
_delete_scan = sql.make_delete(scans.c.path)


@Statement
def _select_exclusions() -> ClauseElement:
    path, exclusions = stat_cache.c.path, stat_cache.c.exclusions
    return select(path, exclusions).where(_IN_SUBTREE, exclusions.is_not(None)).order_by(path)


def _encode_directory(path: str, cached: CachedDirectory) -> Row:
    exclusions = json.dumps(cached.excluded) if cached.excluded else None
    names = os.fsencode("\0".join(cached.signatures))
    signatures = array("q", cached.signatures.values()).tobytes()
    return os.fsencode(path), cached.file_count, cached.total_bytes, exclusions, names, signatures


class StatCache(TableStore):
    """Reads and writes cached directories and the records of completed scans."""

    def get(self, directory: str) -> CachedDirectory | None:
        """Return the cached children of `directory`, or None."""
        row = self._db.fetch_one(_select, path=os.fsencode(directory))
        if row is None:
            return None
        _, file_count, total_bytes, exclusions, names, signatures = row
        signatures = dict(zip(os.fsdecode(names).split("\0"), array("q", signatures), strict=False))
        excluded = json.loads(exclusions) if exclusions else {}
        return CachedDirectory(signatures, excluded, file_count, total_bytes)

    def apply(self, update: StatCacheUpdate) -> None:
        """Apply `update` in the open transaction."""
        for directory in update.removed_directories:
            self._remove_subtree(directory)
        self._db.insert_many(_insert, itertools.starmap(_encode_directory, update.cached_directories))
        if update.completed_scan:
            root, commit_watermark, start_time = update.completed_scan
            # It supersedes the earlier scans inside `root`, except those of directories that it excluded.
            self._delete_scans(lambda path: is_within(path, root) and self._is_reachable(root, path))
            self._db.insert(_insert_scan, os.fsencode(root), commit_watermark, start_time)

    def get_totals(self, subtree_root: str) -> tuple[int, int]:
        """Return the number and the total size of the covered files in `subtree_root`."""
        ((file_count, total_bytes),) = self._db.fetch_all(_select_totals, **make_subtree_params(subtree_root))
        return file_count or 0, total_bytes or 0

    def iter_excluded(self, subtree_root: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each directory in `subtree_root` that has excluded children, with the reasons by name."""
        for path, exclusions in self._db.fetch_all(_select_exclusions, **make_subtree_params(subtree_root)):
            yield os.fsdecode(path), json.loads(exclusions)

    def list_repositories(self, subtree_root: str) -> list[str]:
        """Return the directories in `subtree_root` that contain a `.git`."""
        paths = self._db.fetch_column(_select_repositories, **make_subtree_params(subtree_root))
        return list(map(os.fsdecode, paths))

    def get_scans(self) -> dict[str, tuple[int, float]]:
        """Return the commit watermark and start time of the latest completed scan of each subtree."""
        return {os.fsdecode(row[0]): (row[1], row[2]) for row in self._db.fetch_all(_select_scans)}

    def get_commit_watermark(self, subtree_root: str) -> int | None:
        """Return the commit watermark of the nearest scan that includes `subtree_root`, or None."""
        scans_by_root = self.get_scans()
        for root in (subtree_root, *iter_ancestors(subtree_root)):
            if root in scans_by_root:
                return scans_by_root[root][0]
        return None

    def invalidate_subtree(self, subtree_root: str) -> None:
        """Make the next scan read every file in `subtree_root`, regardless of watcher events."""
        with self._db.transaction():
            self._remove_subtree(subtree_root)
            self._delete_scans(partial(is_within, subtree_root))

    def invalidate_files(self, paths: Iterable[str]) -> None:
        """Make the next scan read `paths`, regardless of watcher events."""
        with self._db.transaction():
            for directory, children in itertools.groupby(sorted(paths, key=get_parent), get_parent):
                if cached := self.get(directory):
                    for name in cached.signatures.keys() & map(get_basename, children):
                        cached.signatures[name] = INVALID_SIGNATURE
                    self._db.insert(_insert, *_encode_directory(directory, cached))
                    self._delete_scans(partial(is_within, directory))

    def _is_reachable(self, root: str, path: str) -> bool:
        for ancestor in itertools.takewhile(root.__ne__, (path, *iter_ancestors(path))):
            if (cached := self.get(get_parent(ancestor))) and not cached.is_covered(get_basename(ancestor)):
                return False
        return True

    def _delete_scans(self, predicate: Callable[[str], bool]) -> None:
        for path in filter(predicate, self.get_scans()):
            self._db.execute(_delete_scan, path=os.fsencode(path))

    def _remove_subtree(self, directory: str) -> None:
        self._db.execute(_delete_subtree, **make_subtree_params(directory))
        self._delete_scans(lambda path: is_within(path, directory))


class StatCacheReader:
    """Looks up many paths in the last scan, and reads each row of the stat cache once."""

    def __init__(self, stat_cache: StatCache, change_log: ChangeLog) -> None:
        self._stat_cache = stat_cache
        self._change_log = change_log
        self._get_directory = cache(stat_cache.get)
        self._cached_directories = AncestorSearch(self._get_directory)
        self._scan_roots = AncestorSearch(lambda path: path in self._scans)

    @cached_property
    def _scans(self) -> dict[str, tuple[int, float]]:
        return self._stat_cache.get_scans()

    def _find_cached_ancestor(self, path: str) -> tuple[CachedDirectory | None, str]:
        """Return the nearest cached ancestor of `path`, and its child that leads to `path`."""
        directory = self._cached_directories.find_nearest(get_parent(path))
        if directory is None or directory == path:
            return None, path
        return self._get_directory(directory), get_child_toward(directory, path)

    def was_absent(self, path: str) -> bool:
        """Return whether the last scan covered `path`, and it did not exist."""
        cached, child = self._find_cached_ancestor(path)
        name = get_basename(child)
        return bool(cached and (cached.is_absent(name) or (child != path and name in cached.signatures)))

    def get_exclusion_reason(self, path: str) -> str | None:
        """Return why the last scan skipped the file `path` in a directory that it listed, if it did."""
        cached = self._get_directory(get_parent(path))
        return cached.excluded.get(get_basename(path)) if cached else None

    def has_directory_mode(self, path: str) -> bool:
        """Return whether the last scan compared the mode of the directory `path` with history."""
        cached = self._get_directory(get_parent(path)) or CachedDirectory()
        return (
            cached.signatures.get(get_basename(path) + "/", UNKNOWN_MODE_SIGNATURE) != UNKNOWN_MODE_SIGNATURE
        )

    def get_scan_time(self, path: str) -> float:
        """Return the start time of the last scan that covered `path`, or 0."""
        if not (root := self._scan_roots.find_nearest(path)):
            return 0
        cached, child = self._find_cached_ancestor(path)
        return self._scans[root][1] if cached and cached.is_covered(get_basename(child)) else 0

    def estimate_edit_time(self, file_stat: FileStat, head: PathHead | None) -> float | None:
        """Return the time of an outside edit. None if the file predates the last scan: its parent moved."""
        change = head and self._change_log.get_change(head.entry.change)
        last_observed = max(self.get_scan_time(file_stat.path), change.time if change else 0)
        edit_time = file_stat.last_change_time
        return edit_time if edit_time and edit_time > last_observed else None
