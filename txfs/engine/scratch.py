"""Remove scratch paths, and flush the directories that renames have modified."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from stat import S_IRWXU
from typing import TypeVar

from txfs.core.model import Kind
from txfs.core.paths import get_parent, iter_ancestors
from txfs.fs import mutate, stat
from txfs.fs.stat import FileStat

T = TypeVar("T")

_THREAD_COUNT = 8
_executor = ThreadPoolExecutor(_THREAD_COUNT, "txfs-disk")


def run_in_parallel(function: Callable[[T], None], items: Iterable[T]) -> None:
    """Call an I/O-bound `function` on each item. Concurrent calls share the filesystem's journal commits."""

    def run_batch(batch: list[T]) -> None:
        for item in batch:
            function(item)

    items = list(items)
    if len(items) < 3:
        run_batch(items)
        return
    batches = (items[offset::_THREAD_COUNT] for offset in range(min(_THREAD_COUNT, len(items))))
    futures = [_executor.submit(run_batch, batch) for batch in batches]
    wait(futures)  # An early exception would let the caller close descriptors that are still in use.
    for future in futures:
        future.result()


def flush_directories(directories: Iterable[str]) -> None:
    """Flush each distinct directory."""
    run_in_parallel(mutate.flush_directory, dict.fromkeys(directories))


def flush_parents(paths: Iterable[str]) -> None:
    """Flush the parent directory of each path."""
    flush_directories(map(get_parent, paths))


def flush_modes(paths: Iterable[str]) -> None:
    """Flush the mode of each path."""
    run_in_parallel(mutate.flush_mode, paths)


class RenameBarrier:
    """Orders the rename of a directory and that of one of its descendants, with a flush between them.

    A power loss may reorder renames that share no path. For such a pair, that would invalidate the journal.
    The same holds for a mode change and any rename.
    """

    def __init__(self) -> None:
        self._unflushed_paths: set[str] = set()
        self._ancestors: set[str] = set()
        self._unflushed_mode_paths: list[str] = []

    def flush_if_dependent(self, source: str, target: str) -> None:
        """Flush the earlier steps if the next one depends on any. For a mode change, `source` is `target`."""
        if source == target:
            self._flush_renames()
            self._unflushed_mode_paths.append(source)
            return
        flush_modes(self._unflushed_mode_paths)
        self._unflushed_mode_paths.clear()
        paths = source, target
        ancestors = {directory for path in paths for directory in iter_ancestors(path)}
        if not (self._unflushed_paths.isdisjoint(ancestors) and self._ancestors.isdisjoint(paths)):
            self._flush_renames()
        self._unflushed_paths.update(paths)
        self._ancestors.update(ancestors)

    def _flush_renames(self) -> None:
        flush_parents(self._unflushed_paths)
        self._unflushed_paths, self._ancestors = set(), set()


def stat_subtree(path: str) -> Iterable[FileStat]:
    """Return the stats of `path` and its descendants, in pre-order."""
    return stat.walk_subtree(stat.stat_path(path))


def remove_paths(file_stats: Iterable[FileStat]) -> None:
    """Remove exactly these paths, given in pre-order. A directory with other entries raises OSError."""
    files, directories = [], []
    for file_stat in file_stats:
        if file_stat.state.kind is not Kind.DIRECTORY:
            files.append(file_stat.path)
            continue
        directories.append(file_stat.path)
        if (file_stat.state.mode or 0) & S_IRWXU != S_IRWXU:
            mutate.make_directory_writable(file_stat.path)
    run_in_parallel(mutate.remove_file, files)
    for directory in reversed(directories):
        mutate.remove_directory(directory)
