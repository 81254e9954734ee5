"""An in-memory overlay of planned changes on the tree. It reads the disk and never writes it."""

import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple, Protocol

from txfs.core import errors, progress
from txfs.core.backup import BackupEntry, UnrestoredPath
from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, Entry, Kind, State, compute_digest
from txfs.core.options import MIB
from txfs.core.paths import (
    AncestorSearch,
    LockKeySet,
    get_basename,
    get_child_toward,
    get_parent,
    iter_ancestors,
    join_path,
    make_lock_key,
    normalize_name,
)
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.fs.sandbox.resolve import DiskTree
from txfs.fs.stat import FileStat
from txfs.store.backup_content import BackupContent
from txfs.store.backups import BackupVersion
from txfs.store.blobs import MAX_IN_MEMORY_BYTES, BlobStore

_MAX_CACHED_BYTES = 32 * MIB


class ConcurrentModificationError(Exception):
    """Another program modified `path` during a write. Its modification is intact."""

    def __init__(self, path: str) -> None:
        self.path = path


class OverlayNode(NamedTuple):
    """The planned file, symlink or directory at one path."""

    origin: str | None
    """The file's current path on disk; None if it is new."""
    state: State | None
    """None if it is unchanged from `origin`."""
    file_id: int = 0
    """The id of the deleted file that it restores."""
    is_supplied: bool = False
    """Whether the session sent its whole content, which counts as having read it."""
    keeps_inode: bool = False
    """Whether `state` differs from `origin` only in its mode, which is then set in place."""


WHITEOUT = OverlayNode(None, ABSENT)
Subtree = list[tuple[str, OverlayNode]]
"""Nodes by path suffix, in pre-order. The suffix of the subtree's root is ""."""


class LowerLayer(Protocol):
    """Staged nodes that are loaded into an overlay on first access."""

    def load_path(self, path: str) -> None: ...

    def load_subtree(self, directory: str) -> None: ...


class ContentSource:
    """Reads content by digest: from memory, from the file that was hashed, or else from the store."""

    def __init__(self, blobs: BlobStore) -> None:
        self.in_memory: dict[bytes, bytes] = {}
        self.on_disk: dict[bytes, str] = {}
        self._blobs = blobs

    def read(self, digest: bytes) -> bytes:
        """Return the content of `digest`."""
        if digest in self.in_memory:
            return self.in_memory[digest]
        if digest not in self.on_disk:
            return self._blobs.read(digest)
        data = b"".join(stat.read_blocks(self.on_disk[digest]))
        if compute_digest(data) != digest:
            raise ConcurrentModificationError(self.on_disk[digest])
        return data


@dataclass
class BackupPlan:
    """The nodes of an overlay that restore backup versions. They are kept out of versioned history."""

    versions: dict[str, BackupVersion] = field(default_factory=dict)
    """By path. What each one replaces is in the backup tiers already."""
    content: BackupContent | None = None
    anchor: Entry | None = None
    """Stands for `versions` in the recorded change."""
    entries: list[BackupEntry] = field(default_factory=list)
    unrestored: list[UnrestoredPath] = field(default_factory=list)


class TreeOverlay:
    """The planned tree. Moved and deleted directories are expanded, so a lookup needs only its own path."""

    def __init__(self, context: RequestContext, held_locks: LockKeySet | None = None) -> None:
        self.context = context
        self.disk_stats: dict[str, FileStat] = {}
        self.nodes: dict[str, OverlayNode] = {}
        self.content_source = ContentSource(context.store.blobs)
        self.reverted_entries: list[Entry] = []
        self.reverted_change_ids: set[int] = set()
        self.backup_plan = BackupPlan()
        self.notes: list[str] = []
        self.lower_layer: LowerLayer | None = None
        self.held_locks = held_locks or LockKeySet(frozenset())
        self.required_locks: set[str] = set()
        self.missing_locks: set[str] = set()
        """Required locks that are not held. If there are any, the overlay is rebuilt under them."""
        self._children: dict[str, set[str]] = {}
        self._equivalent_names: dict[tuple[str, str], set[str]] = {}
        self._cached_bytes = 0
        self._disk_tree = DiskTree()
        overlay = weakref.proxy(self)  # A reference cycle would keep cached content in memory longer.
        self._existing_ancestors = AncestorSearch(lambda path: overlay.stat_disk(path).state.exists)

    def require_locks(self, paths: Iterable[str]) -> None:
        """Require a lock on each path, or on its shallowest missing ancestor if it has one."""
        for path in paths:
            directory = self._existing_ancestors.find_nearest(get_parent(path))
            lock_path = get_child_toward(directory, path) if directory else path
            if lock_path not in self.required_locks and not self.held_locks.covers(make_lock_key(lock_path)):
                self.missing_locks.add(lock_path)
            self.required_locks.add(lock_path)

    @property
    def is_probe(self) -> bool:
        """Whether locks are required and none is held, in which case a builder may return early."""
        return bool(self.missing_locks) and not self.held_locks.keys

    def stat_disk(self, path: str) -> FileStat:
        """Return the cached stat of `path` on disk, ignoring planned changes."""
        if path not in self.disk_stats:
            with errors.translate_errors(path):
                self.disk_stats[path] = stat.stat_path(path)
        return self.disk_stats[path]

    def hash_disk(self, path: str) -> State:
        """Return the state of `path` on disk with its digest, and cache its content if it fits the limit."""
        file_stat = self.stat_disk(path)
        if file_stat.is_loaded:
            return file_stat.state
        with errors.translate_errors(path):
            try:
                data = stat.load_state(file_stat, MAX_IN_MEMORY_BYTES)
            except OSError as error:
                if error.errno in stat.MISSING_ERRNOS:
                    raise ConcurrentModificationError(path) from None
                raise
        state = file_stat.state
        if state.digest:
            self.content_source.on_disk[state.digest] = path
            if data is not None and (self._cached_bytes < _MAX_CACHED_BYTES or state.kind is Kind.SYMLINK):
                self.content_source.in_memory[state.digest] = data
                self._cached_bytes += len(data)
        return state

    def _has_node(self, path: str) -> bool:
        if self.lower_layer:
            self.lower_layer.load_path(path)
        return path in self.nodes

    def get_node(self, path: str) -> OverlayNode:
        """Return the planned node of `path`, or else one that describes the disk."""
        if self._has_node(path):
            return self.nodes[path]
        return OverlayNode(path, None) if self.stat_disk(path).state.exists else WHITEOUT

    def stat_planned(self, path: str) -> State:
        """Return the planned state of `path`, possibly without its digest."""
        node = self.get_node(path)
        return node.state or self.stat_disk(node.origin or path).state

    def is_directory(self, path: str) -> bool:
        """Return whether `path` is a directory in the planned tree."""
        return self.stat_planned(path).kind is Kind.DIRECTORY

    def hash_planned(self, path: str) -> State:
        """Return the planned state of `path` with its digest."""
        node = self.get_node(path)
        if not node.state and node.origin and node.origin != path:  # A move must not expose a denied file.
            self.context.sandbox.check_read(node.origin, is_directory=self.is_directory(path))
        return node.state or self.hash_disk(node.origin or path)

    def read_planned(self, path: str) -> bytes:
        """Return the planned content of the file or symlink at `path`."""
        size, limit = self.stat_planned(path).size, self.context.options.max_file_size_bytes
        if size > limit:
            raise make_file_too_large_error(path, size, limit)
        digest = self.hash_planned(path).digest
        assert digest
        with errors.translate_errors(path):
            return self.content_source.read(digest)

    def list_children(self, directory: str) -> list[str]:
        """Return the paths in `directory` in the planned tree."""
        if self.lower_layer:
            self.lower_layer.load_subtree(directory)
        paths = set(self._children.get(directory, ()))
        if self.stat_disk(directory).state.kind is Kind.DIRECTORY:
            with errors.translate_errors(directory, "list"):
                for file_stat in stat.stat_children(directory):
                    self.disk_stats.setdefault(file_stat.path, file_stat)
                    paths.add(file_stat.path)
        return [path for path in paths if self.stat_planned(path).exists]

    def walk_subtree(self, subtree_root: str) -> Iterator[str]:
        """Yield `subtree_root` and its planned descendants, in pre-order."""
        stack = [subtree_root]
        while stack:
            path = stack.pop()
            progress.report_progress(len(self.disk_stats), None, "Listing")
            if self.is_directory(path):
                stack += self.list_children(path)
            yield path

    def set_node(self, path: str, node: OverlayNode) -> None:
        """Plan `node` at `path`, without any check."""
        self.nodes[path] = node
        directory, name = get_parent(path), get_basename(path)
        self._children.setdefault(directory, set()).add(path)
        if " " in name or not name.isascii():
            self._equivalent_names.setdefault((directory, normalize_name(name)), set()).add(name)

    def write_file(self, path: str, data: bytes) -> None:
        """Plan `data` as the content of `path`, preserving its mode and attributes."""
        state, digest = self.hash_planned(path), compute_digest(data)
        if digest != state.digest:
            self.content_source.in_memory[digest] = data
            self.set_state(path, replace(state, kind=Kind.FILE, digest=digest, size=len(data)))

    def set_state(self, path: str, state: State, file_id: int = 0) -> None:
        """Plan `state`, whose content `content_source` can read, and any missing parent directories."""
        if not self.stat_planned(path).exists:
            if state.kind is Kind.DIRECTORY:
                self._recreate_root_ancestors(path)
            self.make_directory(get_parent(path))
        node = self.get_node(path)
        self.set_node(path, node._replace(state=state, file_id=file_id or node.file_id, keeps_inode=False))

    def set_mode(self, path: str, mode: int | None) -> None:
        """Plan `mode` for the existing file or directory at `path`, whose state must be loaded."""
        node, state = self.get_node(path), replace(self.stat_planned(path), mode=mode)
        self.set_node(path, node._replace(state=state, keeps_inode=node.keeps_inode or not node.state))

    def _recreate_root_ancestors(self, root: str) -> None:
        """If `root` is a scanned tree that was deleted with its parent, plan its ancestors as recorded."""
        store, parent = self.context.store, get_parent(root)
        if self.stat_planned(parent).exists or store.stat_cache.get(parent) or not store.stat_cache.get(root):
            return
        missing = takewhile(lambda path: not self.stat_planned(path).exists, iter_ancestors(root))
        for path in reversed(list(missing)):
            head = store.change_log.get_head(path)
            if not head or not head.entry.is_directory:
                return
            self.set_node(path, OverlayNode(None, head.state if head.state.exists else head.entry.before))
            reason = "it was recreated, but its files outside the project were never recorded"
            self.backup_plan.unrestored.append(UnrestoredPath(path, reason))

    def mark_supplied(self, path: str) -> None:
        """Record that the session sent the whole content of `path`."""
        self.set_node(path, self.get_node(path)._replace(is_supplied=True))

    def make_directory(self, path: str) -> None:
        """Plan the directory `path` and its ancestors, where they are missing."""
        missing_directories = []
        while (kind := self.stat_planned(path).kind) is Kind.ABSENT:
            if path in self.context.sandbox.roots:
                raise TxfsError("not_found", "Directory not found", path, "This root is missing. Create it.")
            missing_directories.append(path)
            path = get_parent(path)
        if kind is not Kind.DIRECTORY:
            raise errors.make_not_directory_error(path)
        for directory in missing_directories:
            self.set_node(directory, OverlayNode(None, State(Kind.DIRECTORY)))

    def detach_subtree(self, subtree_root: str) -> Subtree:
        """Remove a subtree from the planned tree and return it. It is deleted unless it is attached again."""
        paths = self.walk_subtree(subtree_root)
        subtree = [(path.removeprefix(subtree_root), self.get_node(path)) for path in paths]
        for suffix, _ in subtree:
            self.set_node(subtree_root + suffix, WHITEOUT)
        return subtree

    def attach_subtree(self, subtree_root: str, subtree: Subtree) -> None:
        """Plan `subtree` at `subtree_root`, which must be absent."""
        self.make_directory(get_parent(subtree_root))
        for suffix, node in subtree:
            self.set_node(subtree_root + suffix, node)

    def read_symlink(self, path: str) -> str | None:
        """For path resolution: return a symlink's target, "" for any other file, or None if absent."""
        if self._has_node(path):
            kind = self.stat_planned(path).kind
            if kind is Kind.SYMLINK:
                return self.read_planned(path).decode(errors="surrogateescape")
            return None if kind is Kind.ABSENT else ""
        # The disk would follow a parent symlink that the overlay has removed.
        if self._has_node(get_parent(path)) and not self.stat_disk(path).state.exists:
            return None
        return self._disk_tree.read_symlink(path)

    def find_equivalent_names(self, directory: str, normalized_name: str) -> list[str]:
        """For path resolution: return the planned names in `directory` that have this normal form."""
        if self.lower_layer:
            self.lower_layer.load_subtree(directory)
        names = set(self._disk_tree.find_equivalent_names(directory, normalized_name))
        names.update(self._equivalent_names.get((directory, normalized_name), ()))
        return [name for name in names if self.stat_planned(join_path(directory, name)).exists]


def make_file_too_large_error(path: str, size: int, limit: int) -> TxfsError:
    """Return the error for a file that exceeds `max_file_size_bytes`."""
    hint = f"It has {size:,} bytes and `max_file_size_bytes` is {limit:,}. Split it, or raise that setting."
    return TxfsError("too_large", "File is too large", path, hint)


def make_change_too_large_error(path: str, size: int, limit: int) -> TxfsError:
    """Return the error for a change that exceeds `max_change_bytes`."""
    hint = f"It needs {size:,} bytes and `max_change_bytes` is {limit:,}. Split it, or raise that setting."
    return TxfsError("too_large", "Change is too large to save for undo", path, hint)
