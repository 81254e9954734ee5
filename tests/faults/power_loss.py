"""Compute the states that a power loss could leave, from a recording of each call's effect.

The simulated disk gives only the guarantees that txfs may rely on:

- A call's directory updates are atomic, and durable once every directory that they touch is flushed.
  Until then any subset may be lost, except that a persisted update implies the earlier ones on the same
  names, and the removal of a directory implies those inside it.
- An unflushed file may be empty, truncated or zeroed. An unflushed file or directory may lack its new mode.
- The store may revert to any commit since its last durable one.
"""

import itertools
import os
import random
import stat
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.faults.images import Image, scan_tree, serialize_store
from tests.faults.injector import (
    CHANGE_MODE,
    COMMIT,
    FLUSH_DIRECTORY,
    FLUSH_FILE,
    FLUSH_MODE,
    CallInterceptor,
)
from txfs.store.space import DatabaseSpace

_MAX_EXHAUSTIVE_UPDATES = 6
_RANDOM_SUBSET_COUNT = 40
_CORRUPTIONS = (lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data)))


class CallEvent(NamedTuple):
    call: str
    names: dict[tuple[int, str], int | None]
    nodes: dict
    flushed_inode: int | None
    store: bytes | None
    durable: bool
    callers: frozenset[tuple[str, int]]


def _get_callers():
    frame, callers = sys._getframe(), set()
    while frame := frame.f_back:
        callers.add((frame.f_globals["__name__"], frame.f_lineno))
    return frozenset(callers)


class CallRecorder(CallInterceptor):
    """Records the effect of each call. The initial state counts as durable."""

    def __init__(self, root, store):
        self._root, self._descriptors = root, {}
        self.root_inode, self.initial_store = root.stat().st_ino, serialize_store(store)
        self.initial_tree = self._last_tree = scan_tree(root)
        self.events = []

    def __enter__(self):
        self._pin_inodes()
        super().__enter__()
        vacuum = DatabaseSpace.vacuum
        self._patches.setattr(DatabaseSpace, "vacuum", lambda space: self._record_vacuum(vacuum, space))
        return self

    def _record_vacuum(self, vacuum, space):
        """It ends with a complete WAL checkpoint, which makes every earlier commit durable."""
        vacuum(space)
        store = space._db.connection.serialize()
        self.events.append(CallEvent(COMMIT, {}, {}, None, store, True, _get_callers()))

    def __exit__(self, *exception):
        super().__exit__()
        for descriptor in self._descriptors.values():
            os.close(descriptor)

    def _pin_inodes(self):
        """Keep every inode open, so that no inode number is reused."""
        for path in self._root.rglob("*"):
            if (inode := path.lstat().st_ino) not in self._descriptors:
                self._descriptors[inode] = os.open(path, os.O_PATH | os.O_NOFOLLOW)

    def intercept(self, name, call, *arguments, **keywords):
        result = call(*arguments, **keywords)
        flushed_inode = store = None
        if name == COMMIT:
            store = arguments[0].connection.serialize()
        elif (
            name == FLUSH_FILE
            or (name == FLUSH_DIRECTORY and os.path.isdir(arguments[0]))
            or (name == FLUSH_MODE and os.path.exists(arguments[0]))
        ):
            flushed_inode = os.stat(arguments[0]).st_ino
        self._pin_inodes()
        (old_nodes, old_names), (nodes, names) = self._last_tree, scan_tree(self._root)
        self._last_tree = nodes, names
        changed_names = {k: names.get(k) for k in names | old_names if names.get(k) != old_names.get(k)}
        changed_nodes = {inode: node for inode, node in nodes.items() if node != old_nodes.get(inode)}
        # Use SQLite's actual setting, not the caller's `durable` argument.
        durable = bool(store) and arguments[0].connection.execute("PRAGMA synchronous").fetchone()[0] >= 2
        self.events.append(
            CallEvent(name, changed_names, changed_nodes, flushed_inode, store, durable, _get_callers())
        )
        return result

    def iter_crash_images(self, omitted_flush=None, start_index=0):
        """Yield each image that a power loss from `start_index` on could leave, with its call index.

        `omitted_flush` is a (module, line) pair, whose flushes are treated as no-ops.
        """
        disk = _SimulatedDisk(self)
        for index, event in enumerate(self.events):
            is_flush = (event.flushed_inode or event.durable) and omitted_flush not in event.callers
            # A power loss just before a flush can leave any state that an earlier one could.
            if is_flush and index >= start_index:
                yield from ((index, image) for image in disk.iter_images())
            disk.apply_event(event, is_flush)
        yield from ((len(self.events), image) for image in disk.iter_images())


@dataclass(eq=False)
class _DirectoryUpdate:
    """The directory entries that one call changed."""

    names: dict
    directory_mtimes: dict[int, int]
    unflushed: set[int]
    dependencies: set = field(default_factory=set)
    """This update, and the updates that must persist before it."""


class _SimulatedDisk:
    def __init__(self, recorder):
        self._root_inode = recorder.root_inode
        self._nodes, self._names = map(dict, recorder.initial_tree)
        self._stores = [recorder.initial_store]
        self._updates, self._pending = [], []
        self._dirty = {}
        """For each unflushed inode, its durable mode."""
        self._intact = set()
        """The inodes of which only the mode has been changed."""

    def apply_event(self, event, is_flush):
        for inode, node in event.nodes.items():
            old = self._nodes.get(inode, node)
            if old[:2] != node[:2]:
                if event.call == CHANGE_MODE and inode not in self._dirty:
                    self._intact.add(inode)
                self._dirty.setdefault(inode, old.mode)
            self._nodes[inode] = node._replace(mtime_ns=old.mtime_ns) if node.data is None else node
        if event.names:
            self._add_update(event)
        if event.store:
            self._stores = [event.store] if is_flush else [*self._stores, event.store]
        elif is_flush:
            self._dirty.pop(event.flushed_inode, None)
            for update in self._pending:
                update.unflushed.discard(event.flushed_inode)
            durable_updates = {
                dependency for r in self._pending if not r.unflushed for dependency in r.dependencies
            }
            self._pending = [update for update in self._pending if update not in durable_updates]

    def _add_update(self, event):
        directories = {directory for directory, _ in event.names}
        times = {directory: event.nodes[directory].mtime_ns for directory in directories & event.nodes.keys()}
        current_names = self._get_names_without(())
        removed = {current_names.get(key) for key in event.names} - set(event.names.values())
        update = _DirectoryUpdate(event.names, times, directories)
        update.dependencies.add(update)
        for earlier in self._pending:
            if any(key in event.names or key[0] in removed for key in earlier.names):
                update.dependencies |= earlier.dependencies
        self._updates.append(update)
        self._pending.append(update)

    def _get_names_without(self, lost):
        names = dict(self._names)
        for update in self._updates:
            if update not in lost:
                names |= update.names
        return names

    def _list_lost_sets(self):
        pending = self._pending
        if len(pending) <= _MAX_EXHAUSTIVE_UPDATES:
            subsets = [c for size in range(len(pending) + 1) for c in itertools.combinations(pending, size)]
        else:
            rng = random.Random(len(self._updates))
            subsets = [pending[count:] for count in range(len(pending) + 1)]
            subsets += [[update] for update in pending] + [
                set(pending) - update.dependencies for update in pending
            ]
            subsets += [[r for r in pending if rng.random() < 0.3] for _ in range(_RANDOM_SUBSET_COUNT)]
        return dict.fromkeys(
            frozenset(r for r in pending if not r.dependencies.isdisjoint(subset)) for subset in subsets
        )

    def iter_images(self):
        for lost, corrupt in itertools.product(
            self._list_lost_sets(), (None, *_CORRUPTIONS) if self._dirty else [None]
        ):
            nodes = dict(self._nodes)
            for update in self._updates:
                for directory, mtime_ns in () if update in lost else update.directory_mtimes.items():
                    nodes[directory] = nodes[directory]._replace(mtime_ns=mtime_ns)
            for inode, mode in self._dirty.items() if corrupt else ():
                data = nodes[inode].data
                data = corrupt(data) if stat.S_ISREG(mode) and inode not in self._intact else data
                nodes[inode] = nodes[inode]._replace(mode=mode, data=data)
            names = self._get_names_without(lost)
            for store in self._stores:
                yield Image.from_inodes(self._root_inode, nodes, names, store)
