"""Finds the writes that raise no inotify event on their directory: through a hard link or a mapping."""

import os
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from txfs.core.paths import get_parent, is_within, join_path
from txfs.fs import platform, stat

_WATCH_LIMIT_SHARE = 16
"""A tree's files get one part in this many of the user's watches, which other trees and editors need too."""
_LINKED_FILE_SHARE = 8
"""One part in this many of those is kept for files that have several links already."""
_READ_BYTES = 2**16
_IN_CLOSE_WRITE, _IN_CLOSE_NOWRITE, _IN_OPEN, _IN_Q_OVERFLOW = (
    struct.pack("I", mask) for mask in (0x8, 0x10, 0x20, 0x4000)
)
_OVERFLOW_EVENT = struct.pack("i", -1) + _IN_Q_OVERFLOW
_FILE_EVENT = re.compile(
    b"(?s)(?:%s|%s|%s)\0{4}(?<=(....)(....)....)" % (_IN_CLOSE_WRITE, _IN_CLOSE_NOWRITE, _IN_OPEN)
)
"""Finds the mask and zero cookie of an event on a file, and captures its watch descriptor and mask.

`git status` or a search queues thousands of events, and `inotify_simple` would build an object for each.
"""


class FileWatches:
    """Watches on the files themselves, which report a write through any of their hard links."""

    def __init__(self, inotify: Any, max_count: int | None = None) -> None:
        self._inotify = inotify
        self._max_count = platform.get_watch_limit() // _WATCH_LIMIT_SHARE if max_count is None else max_count
        self.directories: dict[int, tuple[str, ...]] = {}
        """By watch descriptor, the directories in which the file has had a name."""
        self.is_complete = True
        """False once a file has been left unwatched."""

    def add_children(self, directory: str) -> None:
        """Watch the regular files in `directory`."""
        with suppress(OSError), stat.scan_directory(directory) as entries:
            self.add_files(directory, (entry.name for entry in entries if self._should_watch(entry)))

    def _should_watch(self, entry: os.DirEntry[str]) -> bool:
        if not entry.is_file(follow_symlinks=False):
            return False
        if len(self.directories) < self._max_count - self._max_count // _LINKED_FILE_SHARE:
            return True
        self.is_complete = False
        with suppress(OSError):
            return entry.stat(follow_symlinks=False).st_nlink > 1
        return False

    def add_files(self, directory: str, names: Iterable[str]) -> None:
        """Watch `names` in `directory`, as far as the limit allows."""
        from inotify_simple import flags

        # MASK_ADD keeps the watch of a directory that has just replaced the file.
        mask = flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.DONT_FOLLOW | flags.MASK_ADD
        for name in names:
            if len(self.directories) >= self._max_count:
                self.is_complete = False
                return
            with suppress(OSError):
                descriptor = self._inotify.add_watch(join_path(directory, name), mask)
                if directory not in (known := self.directories.get(descriptor, ())):
                    self.directories[descriptor] = (*known, directory)


class MappingTracker:
    """Tracks the files in `root` that are mapped for writing.

    Reading /proc is slow, so it is done only after a file was opened and not closed, or changed while open.
    Open events have their own `inotify` instance, as a recursive search would overflow the shared queue.
    """

    def __init__(self, root: str, inotify: Any) -> None:
        self.inotify = inotify
        self._root = root
        self._mapped_paths: set[str] = set()
        self._open_mtimes: dict[str, int | None] = {}
        """For the files that are open and not mapped."""
        self._is_stale = True

    def add_watch(self, directory: str) -> None:
        """Report the files that are opened in `directory`."""
        from inotify_simple import flags

        mask = flags.OPEN | flags.CLOSE_WRITE | flags.CLOSE_NOWRITE | flags.ONLYDIR | flags.DONT_FOLLOW
        with suppress(OSError):
            self.inotify.add_watch(directory, mask)

    def iter_dirty_directories(self) -> Iterator[str]:
        """Yield the directory of each file that may have been written through a mapping."""
        modified = [path for path, mtime_ns in self._open_mtimes.items() if _get_mtime(path) != mtime_ns]
        yield from map(get_parent, modified)
        if self._has_unmatched_events() or modified or self._is_stale:
            self._read_processes()
        yield from map(get_parent, self._mapped_paths)

    def _has_unmatched_events(self) -> bool:
        """Return whether a directory has had unequal numbers of opens and closes, or events were lost."""
        counts, has_overflowed = Counter[tuple[bytes, bytes]](), False
        with suppress(BlockingIOError):
            while data := os.read(self.inotify.fileno(), _READ_BYTES):
                counts.update(_FILE_EVENT.findall(data))
                has_overflowed |= _OVERFLOW_EVENT in data
        balances = Counter[bytes]()
        for (descriptor, mask), count in counts.items():
            balances[descriptor] += count if mask == _IN_OPEN else -count
        return has_overflowed or any(balances.values())

    def _read_processes(self) -> None:
        open_paths = (path for paths in (platform.get_open_files() or {}).values() for path in paths)
        self._mapped_paths = set(filter(self._is_relevant, platform.get_mapped_files()))
        self._open_mtimes = {
            path: _get_mtime(path) for path in set(filter(self._is_relevant, open_paths)) - self._mapped_paths
        }
        self._is_stale = False

    def _is_relevant(self, path: str) -> bool:
        # SQLite always maps its WAL index, which holds no data.
        return is_within(path, self._root) and not path.endswith("-shm") and os.path.isfile(path)


def _get_mtime(path: str) -> int | None:
    with suppress(OSError):
        return os.lstat(path).st_mtime_ns
    return None
