"""Tracks the dirty directories of a tree with inotify, so that a scan can skip the others.

inotify reports lost events, and queues an event before the system call that caused it returns, so an empty
queue means an unchanged tree. Other systems guarantee neither, so there every scan is a full scan.
"""

import asyncio
import errno
import logging
import os
import select
import sys
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from txfs.core.options import Options
from txfs.core.paths import is_within, join_path
from txfs.fs import stat
from txfs.fs.gitignore import ExcludeRules, load_exclude_rules
from txfs.fs.walk import IGNORE_FILE
from txfs.history.scan.silent_writes import FileWatches, MappingTracker
from txfs.history.scan.traversal import DirtyPaths

_FULL_SCAN_INTERVAL_SECONDS = 600
"""A write from another host, or through a hard link to a file beyond the watch limit, raises no event."""
_MAX_WATCHERS = 8
_PERIODIC_SCAN_SECONDS = 5
_DEBOUNCE_SECONDS = 0.05
_MAX_DEBOUNCE_SECONDS = 1

_logger = logging.getLogger(__name__)


class TreeWatcher:
    """The inotify instance of one tree. Only the holder of the tree's scan lock reads its events."""

    def __init__(self, root: str) -> None:
        self.inotify: Any = None
        self._root = root
        self._directories: dict[int, str] = {}
        self._exclude_rules: dict[str, ExcludeRules] = {}
        """For the root and each repository. Their source files are not watched, so they are compared."""
        self._expires_at = 0.0
        self._inode = 0
        self._files: FileWatches | None = None
        self._max_file_watches: int | None = None
        self._mappings: MappingTracker | None = None

    def close(self) -> None:
        """Release the watches, which makes the next scan a full scan."""
        if self.inotify:
            self.inotify.close()
        if self._mappings:
            self._mappings.inotify.close()
        self._files = self._mappings = None
        self.inotify, self._directories, self._exclude_rules = None, {}, {}

    __del__ = close

    @property
    def is_complete(self) -> bool:
        """Whether a write through any hard link raises an event."""
        return bool(self._files and self._files.is_complete)

    @contextmanager
    def track_scan(self, *, allow_incremental: bool) -> Iterator[DirtyPaths | None]:
        """Yield the paths that the scan in this block must cover, or None for a full scan."""
        try:
            dirty_paths = self._read_dirty_paths() if allow_incremental else None
            if dirty_paths is None:
                self._reopen()
            yield dirty_paths
        except BaseException:
            self.close()  # The events were consumed, but their changes were not recorded.
            raise

    def add_watch(self, directory: str) -> None:
        """Watch `directory`. Call this before listing it."""
        if not self.inotify:
            return
        from inotify_simple import flags

        mask = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
        mask |= flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.ONLYDIR | flags.DONT_FOLLOW
        try:
            descriptor = self.inotify.add_watch(directory, mask)
            if self._directories.get(descriptor) != directory:
                self._directories[descriptor] = directory
                self._watch_files(directory)
        except OSError as error:
            if error.errno == errno.ENOSPC:  # Directories need the remaining watches more than files do.
                self._max_file_watches = 0
            is_readable = error.errno == errno.ENAMETOOLONG or os.access(directory, os.R_OK)
            if error.errno not in stat.MISSING_ERRNOS and is_readable:
                self.close()
        is_repository = directory == self._root or os.access(join_path(directory, ".git"), os.F_OK)
        if is_repository and directory not in self._exclude_rules:
            self._exclude_rules[directory] = load_exclude_rules(directory)

    def _watch_files(self, directory: str) -> None:
        if self._files and not _is_in_git_directory(directory):
            self._files.add_children(directory)
            if self._mappings:
                self._mappings.add_watch(directory)

    def _reopen(self) -> None:
        self.close()
        self._expires_at = time.monotonic() + _FULL_SCAN_INTERVAL_SECONDS
        self._inode = stat.stat_path(self._root).inode
        if sys.platform == "linux":
            from inotify_simple import INotify

            with suppress(OSError):  # The user has reached the limit on inotify instances.
                self.inotify = INotify()
                self._files = FileWatches(self.inotify, self._max_file_watches)
                self._mappings = MappingTracker(self._root, INotify(nonblocking=True))

    def _read_dirty_paths(self) -> DirtyPaths | None:
        is_same_tree = stat.stat_path(self._root).inode == self._inode
        if not (self._files and is_same_tree and time.monotonic() < self._expires_at):
            return None
        dirty_paths = DirtyPaths(set(self._mappings.iter_dirty_directories() if self._mappings else ()))
        for top, old in self._exclude_rules.items():
            new = self._exclude_rules[top] = load_exclude_rules(top)
            if new.rules != old.rules:
                return None
            # A file that enters or leaves the index may change its tier.
            paths = new.tracked.list_differences(old.tracked)
            dirty_paths.directories.update(
                os.path.dirname(os.path.join(top, *path.split("/"))) for path in paths
            )
        from inotify_simple import flags

        new_names: dict[str, set[str]] = defaultdict(set)
        for event in self.inotify.read(timeout=0):
            # A `.git` event means that a repository's exclude rules start or stop applying.
            if event.mask & (flags.Q_OVERFLOW | flags.UNMOUNT) or event.name == ".git":
                return None
            dirty_paths.directories.update(self._files.directories.get(event.wd, ()))
            if event.mask & flags.IGNORED:
                self._files.directories.pop(event.wd, None)
                if self._directories.pop(event.wd, None) == self._root:
                    return None
            elif event.name and (directory := self._directories.get(event.wd)):
                dirty_paths.directories.add(directory)
                if event.mask & flags.ISDIR:
                    dirty_paths.subtrees.add(join_path(directory, event.name))
                elif event.name == IGNORE_FILE:
                    dirty_paths.subtrees.add(directory)
                # A file that was unreadable can be watched once its mode has changed.
                if (
                    event.mask & (flags.CREATE | flags.MOVED_TO | flags.ATTRIB)
                    and not event.mask & flags.ISDIR
                ):
                    new_names[directory].add(event.name)
        for directory, names in new_names.items():
            if not _is_in_git_directory(directory):
                self._files.add_files(directory, names)
        return dirty_paths


def _is_in_git_directory(directory: str) -> bool:
    return f"{os.sep}.git{os.sep}" in directory + os.sep


class WatcherPool:
    """An LRU cache of a process's watchers. While it is enabled, a tree's first scan starts its watcher."""

    def __init__(self) -> None:
        self._reference_count = 0
        self._watchers: dict[tuple[str, str], TreeWatcher] = {}
        self._lock = threading.Lock()

    @contextmanager
    def enable(self) -> Iterator[None]:
        """Keep watchers open within the block. Blocks may overlap."""
        self._reference_count += 1
        try:
            yield
        finally:
            self._reference_count -= 1
            if not self._reference_count:
                self.close()

    def get_watcher(self, root: str, options: Options) -> TreeWatcher | None:
        """Return the watcher of `root`, or None if disabled. `options` determine the excluded directories."""
        key = root, repr(options)
        with self._lock:
            if self._reference_count:
                self._watchers[key] = self._watchers.pop(key) if key in self._watchers else TreeWatcher(root)
            if len(self._watchers) > _MAX_WATCHERS:
                # A scan may still be using the evicted watcher. It closes with its last reference.
                del self._watchers[next(iter(self._watchers))]
            return self._watchers.get(key)

    def discard_incomplete(self) -> None:
        """Drop the watchers that could miss a write, so that the next scan of their trees is a full one."""
        with self._lock:
            self._watchers = {key: watcher for key, watcher in self._watchers.items() if watcher.is_complete}

    def list_inotify_files(self) -> list[Any]:
        """List the open inotify instances. A scan may close one at any time."""
        with self._lock:
            return list(filter(None, (watcher.inotify for watcher in self._watchers.values())))

    def close(self) -> None:
        """Drop every watcher."""
        with self._lock:
            self._watchers.clear()


async def iter_scan_triggers(
    roots: Sequence[str], store_directory: str, watchers: WatcherPool
) -> AsyncIterator[None]:
    """Yield after each burst of events in `roots`, and periodically, so a lost event only delays a scan."""
    if sys.platform == "linux":
        with select.epoll() as epoll:
            while True:
                for inotify in watchers.list_inotify_files():
                    # Edge-triggered, since only a scan may consume the events, and it may be skipped.
                    with suppress(OSError, ValueError):  # Already registered, or closed.
                        epoll.register(inotify, select.EPOLLIN | select.EPOLLET)
                await _wait_until_readable(epoll.fileno(), _PERIODIC_SCAN_SECONDS)
                deadline = time.monotonic() + _MAX_DEBOUNCE_SECONDS
                while epoll.poll(0) and time.monotonic() < deadline:
                    await asyncio.sleep(_DEBOUNCE_SECONDS)
                yield
                # inotify coalesces writes to one file, which defeats debouncing. Limit the scan rate.
                await asyncio.sleep(deadline - time.monotonic())
    from watchfiles import awatch

    try:
        async for _ in awatch(
            *filter(os.path.isdir, roots),
            watch_filter=lambda _, path: not is_within(path, store_directory),
            debounce=_MAX_DEBOUNCE_SECONDS * 1000,
            rust_timeout=_PERIODIC_SCAN_SECONDS * 1000,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield
    except* (OSError, RuntimeError) as group:  # The watch limit is reached, or a name is not UTF-8.
        _logger.warning(
            "Polling every %d s, as watching failed: %s", _PERIODIC_SCAN_SECONDS, group.exceptions[0]
        )
    while True:
        yield
        await asyncio.sleep(_PERIODIC_SCAN_SECONDS)


async def _wait_until_readable(descriptor: int, timeout_seconds: float) -> None:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(readable.wait(), timeout_seconds)
    finally:
        loop.remove_reader(descriptor)
