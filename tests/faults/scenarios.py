"""A scenario for every kind of change. Each runs against every fault, power loss and external edit."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from tests.support import raises_code, snapshot_tree, write_files
from txfs.core import operations as ops
from txfs.core.options import Options


async def _prepare_nothing(ws, root):
    pass


@dataclass
class Scenario:
    files: dict[str, str]
    execute: Callable
    """`await execute(ws, prepared)` is the operation that is interrupted. It must be safe to retry."""
    prepare: Callable = _prepare_nothing
    """`await prepare(ws, root)` runs first, without faults. Its result is passed to `execute`."""
    verify: Callable | None = None
    """`await verify(ws, root, prepared)` runs last, for operations that record no write."""
    project: str = ""
    """The workspace's root, relative to the tree."""
    kept_by_undo: tuple[str, ...] = ()
    """The subtrees that `execute` restores from backups. Undoing it does not delete them again."""


def make_files(*names):
    return {name: f"old {name}\n" for name in names}


def make_write(path):
    return ops.Write(path, f"new {path}\n", overwrite=True)


def make_delete(path):
    return ops.Delete(path, confirm=True, recursive=True)


def make_batch(*operations):
    return lambda ws, _: ws.apply(operations)


DIRECTORY_FILES = make_files("d/a", "d/sub/b") | {"d/empty/": ""}
MIXED_FILES = make_files("a", "b", "d/c", "e/gone")
MIXED_OPERATIONS = [
    make_write("a"),
    ops.Move("b", "d/b"),
    make_write("d/c"),
    make_write("new/n"),
    make_delete("e/gone"),
]


async def _add_modes_and_symlink(ws, root):
    (root / "d/a").chmod(0o751)
    (root / "d/sub").chmod(0o750)
    (root / "d/link").symlink_to("a")


async def _edit_externally(ws, root):
    await ws.apply([make_write("a")])
    write_files(root, {"a": "the user's a\n"})


async def _stage_transaction(ws, root):
    transaction = await ws.begin()
    await ws.apply([make_write("a")], transaction=transaction)
    await ws.apply([make_delete("b"), make_write("c")], transaction=transaction)
    return transaction


async def _apply_mixed_batch(ws, root):
    await ws.apply(MIXED_OPERATIONS)


async def _delete_directory(ws, root):
    await _add_modes_and_symlink(ws, root)
    await ws.apply([make_delete("d")])


async def _edit_in_two_sessions(ws, root):
    await ws.edit_file("a", [ops.Replace("one", "ONE")])
    await ws.as_session("b").edit_file("a", [ops.Replace("two", "TWO")])


async def _apply_and_undo(ws, root):
    await ws.apply([make_write("a"), make_delete("b")])
    await ws.undo()


async def _diverge_from_checkpoint(ws, root):
    await ws.checkpoint("start")
    await ws.apply([ops.Move("b", "d/b")])
    (root / "c").unlink()
    write_files(root, {"a": "the user's a\n", "new": "the user's new\n"})


async def _verify_restore(ws, root, _):
    expected = snapshot_tree(root)
    write_files(root, {"d/a": "modified", "extra": "modified"})
    await ws.restore("start", confirm=True)
    assert snapshot_tree(root) == expected


async def _run_command(ws, root):
    await ws.begin_command("sh")
    before = snapshot_tree(root)
    (root / "d").rename(root / "e")
    write_files(root, {"e/a": "the command's a\n", "new": "the command's new\n"})
    return before


async def _run_chmod(ws, root):
    async with ws.command():
        (root / "d").chmod(0o555)
        (root / "d/a").chmod(0o444)


async def _run_chmod_and_write(ws, root):
    async with ws.command():
        write_files(root, {"d/sub/b": "the command's b\n", "d/new/": ""})
        for name in ("d/sub", "d/new", "d"):
            (root / name).chmod(0o555)


async def _run_chmod_and_undo(ws, root):
    await _run_chmod_and_write(ws, root)
    await ws.undo()


async def _run_move_and_chmod(ws, root):
    await ws.move_file("d/sub", "moved")
    async with ws.command():
        (root / "moved").chmod(0o555)


async def _run_move_and_undo(ws, root):
    await _run_move_and_chmod(ws, root)
    await ws.undo(steps=2)


async def _run_move_of_read_only_directory(ws, root):
    (root / "d/sub").chmod(0o555)
    await ws.move_file("d/sub", "d/moved")
    async with ws.command():
        (root / "d").chmod(0o555)


async def _verify_command_undo(ws, root, before):
    await ws.undo()
    assert snapshot_tree(root) == before


async def _write_versions(ws, root):
    for version in range(8):
        await ws.write_file("a", _make_random_bytes(version))


def _make_random_bytes(seed):
    return random.Random(seed).randbytes(100_000)


def _prune(ws, _):
    return ws.with_roots(ws.roots, Options(max_store_bytes=700_000)).gc()


async def _verify_newest_retained(ws, root, _):
    await _prune(ws, None)  # Pruning is not flushed, so a power loss may have reverted it.
    with raises_code("unavailable"):
        await ws.read_bytes("a", at=1)
    await ws.undo()
    assert (root / "a").read_bytes() == _make_random_bytes(6)


def _undo(ws, _):
    return ws.undo()


def _undo_two_changes(ws, _):
    return ws.undo(steps=2)


def _redo(ws, _):
    return ws.redo()


VERSIONED_SCENARIOS = {
    "write": Scenario(make_files("a"), make_batch(make_write("a"))),
    "write-after-outside-edit": Scenario(
        make_files("a"), make_batch(ops.Append("a", "more\n")), _edit_externally
    ),
    "create": Scenario({}, make_batch(make_write("a"))),
    "create-with-directories": Scenario({}, make_batch(make_write("d/sub/a"))),
    "mkdir": Scenario({}, make_batch(ops.MakeDirectory("d"))),
    "delete": Scenario(make_files("a"), make_batch(make_delete("a"))),
    "delete-directory": Scenario(DIRECTORY_FILES, make_batch(make_delete("d")), _add_modes_and_symlink),
    "move": Scenario(make_files("d/a", "e/x"), make_batch(ops.Move("d/a", "e/a"))),
    "move-over": Scenario(make_files("d/a", "e/b"), make_batch(ops.Move("d/a", "e/b", overwrite=True))),
    "move-directory": Scenario(DIRECTORY_FILES, make_batch(ops.Move("d", "new/d"))),
    "move-across-devices": Scenario(make_files("a") | {"mnt/": ""}, make_batch(ops.Move("a", "mnt/a"))),
    "move-directory-across-devices": Scenario(
        DIRECTORY_FILES | {"mnt/": ""}, make_batch(ops.Move("d", "mnt/d")), _add_modes_and_symlink
    ),
    "copy-directory": Scenario(DIRECTORY_FILES, make_batch(ops.Copy("d", "e")), _add_modes_and_symlink),
    "batch-of-writes": Scenario(make_files("a", "d/b"), make_batch(make_write("a"), make_write("d/b"))),
    "batch": Scenario(MIXED_FILES, make_batch(*MIXED_OPERATIONS)),
    "swap-names": Scenario(
        make_files("a", "b"), make_batch(ops.Move("a", "t"), ops.Move("b", "a"), ops.Move("t", "b"))
    ),
    "rotate": Scenario(make_files("a", "b"), make_batch(ops.Move("a", "b", overwrite=True), make_write("a"))),
    "move-directory-and-edit": Scenario(
        DIRECTORY_FILES,
        make_batch(ops.Move("d", "e"), make_write("e/a"), make_delete("e/sub/b"), make_write("d/a")),
    ),
    "turn-inside-out": Scenario(
        DIRECTORY_FILES, make_batch(make_delete("d/sub/b"), ops.Move("d/sub", "top"), ops.Move("d", "top/d"))
    ),
    "file-to-directory": Scenario(
        make_files("a", "d/b"),
        make_batch(make_delete("a"), make_write("a/x"), make_delete("d"), make_write("d")),
    ),
    "transaction": Scenario(
        make_files("a", "b"), lambda ws, transaction: ws.commit(transaction), _stage_transaction
    ),
    "undo": Scenario(MIXED_FILES, _undo, _apply_mixed_batch),
    "undo-directory-delete": Scenario(DIRECTORY_FILES, _undo, _delete_directory),
    "undo-with-merge": Scenario({"a": "one\ntwo\n"}, _undo, _edit_in_two_sessions),
    "undo-chmod": Scenario(DIRECTORY_FILES, _undo, _run_chmod),
    "undo-chmod-and-write": Scenario(DIRECTORY_FILES, _undo, _run_chmod_and_write),
    "undo-move-and-chmod": Scenario(DIRECTORY_FILES, _undo_two_changes, _run_move_and_chmod),
    "undo-read-only-move": Scenario(DIRECTORY_FILES, _undo_two_changes, _run_move_of_read_only_directory),
    "redo": Scenario(make_files("a", "b"), _redo, _apply_and_undo),
    "redo-chmod-and-write": Scenario(DIRECTORY_FILES, _redo, _run_chmod_and_undo),
    "redo-move-and-chmod": Scenario(DIRECTORY_FILES, _redo, _run_move_and_undo),
    "restore": Scenario(
        make_files("a", "b", "c"), lambda ws, _: ws.restore("start", confirm=True), _diverge_from_checkpoint
    ),
    "checkpoint": Scenario(DIRECTORY_FILES, lambda ws, _: ws.checkpoint("start"), verify=_verify_restore),
    "run": Scenario(DIRECTORY_FILES, lambda ws, _: ws.end_command("sh"), _run_command, _verify_command_undo),
    "gc": Scenario({}, _prune, _write_versions, _verify_newest_retained),
}
MAIN_SCENARIOS = ["write", "create", "delete", "delete-directory", "move", "move-over", "move-across-devices"]
MAIN_SCENARIOS += ["batch-of-writes", "rotate", "transaction", "redo"]
"""The scenarios that also run against the most expensive pairs of faults."""
