"""Restorable images of a tree and its store at one instant."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from txfs.engine.journal import Journal
from txfs.store.database import FILE_NAME


class Inode(NamedTuple):
    mode: int
    data: bytes | None
    mtime_ns: int


def scan_tree(root):
    """Return the inodes by number, and the inode number of each (directory inode number, name) entry."""
    nodes, names = {}, {}

    def visit(path):
        status = os.lstat(path)
        data = None
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(os.listdir(path)):
                names[status.st_ino, name] = visit(os.path.join(path, name))
        else:
            data = os.fsencode(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else Path(path).read_bytes()
        nodes[status.st_ino] = Inode(status.st_mode, data, status.st_mtime_ns)
        return status.st_ino

    visit(root)
    return nodes, names


def serialize_store(store):
    with closing(sqlite3.connect(store / FILE_NAME)) as connection:
        return connection.serialize()


@dataclass(frozen=True)
class Image:
    files: tuple[tuple[str, int, Inode], ...]
    """The relative path, inode number and inode of each file, in pre-order."""
    store: bytes

    @staticmethod
    def capture(root, store):
        return Image.from_inodes(root.stat().st_ino, *scan_tree(root), serialize_store(store))

    @staticmethod
    def from_inodes(root_inode, nodes, names, store):
        """Build an image of the inodes that are reachable from the root."""

        def iter_subtree(directory, prefix):
            for (parent, name), inode in sorted(names.items()):
                if parent == directory and inode:
                    yield prefix + name, inode, nodes[inode]
                    yield from iter_subtree(inode, f"{prefix}{name}/")

        return Image(tuple(iter_subtree(root_inode, "")), store)

    def __repr__(self):
        return repr({path: node.data for path, _, node in self.files})

    def restore(self, root, store):
        """Replace the tree and the store, which must be closed, with this image."""
        shutil.rmtree(root)
        root.mkdir()
        paths = {}
        for name, inode, node in self.files:
            path = root / name
            if inode in paths:
                os.link(paths[inode], path, follow_symlinks=False)
            elif stat.S_ISDIR(node.mode):
                path.mkdir()
            elif stat.S_ISLNK(node.mode):
                path.symlink_to(os.fsdecode(node.data))
            else:
                path.write_bytes(node.data)
            paths[inode] = path
        for name, _, node in self.files:
            if not stat.S_ISLNK(node.mode):
                os.chmod(root / name, stat.S_IMODE(node.mode))
            os.utime(root / name, ns=(node.mtime_ns, node.mtime_ns), follow_symlinks=False)
        for path in store.glob(FILE_NAME + "*"):
            path.unlink()
        (store / FILE_NAME).write_bytes(self.store)
        _remap_inodes(store, {inode: path.lstat().st_ino for inode, path in paths.items()})


def _remap_inodes(store, inodes):
    """A crash preserves inode numbers but a copy cannot, so update those in the journals."""

    def remap(identity):
        return identity and identity._replace(inode=inodes.get(identity.inode, -1))

    with closing(sqlite3.connect(store / FILE_NAME)) as connection, connection:
        connection.execute("PRAGMA synchronous=OFF")
        rows = connection.execute("SELECT id, journal FROM write_transactions WHERE journal NOT NULL")
        for write_id, text in rows:
            journal = Journal.deserialize(text)
            for step in journal.steps:
                step.source_identity, step.displaced_identity = (
                    remap(step.source_identity),
                    remap(step.displaced_identity),
                )
            statement = "UPDATE write_transactions SET journal = ? WHERE id = ?"
            connection.execute(statement, (journal.serialize(), write_id))
