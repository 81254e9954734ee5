"""Erasing a path's content, and relinking a directory that the user has moved."""

import hashlib
import random
import subprocess
import sys

import pytest

from tests.support import raises_code, run_cli, snapshot_tree, write_files
from txfs import Options, Replace

# Random bytes do not compress, so the store holds them verbatim.
SECRET, FILLER = (random.Random(seed).randbytes(size) for seed, size in ((1, 64), (2, 20_000)))


def count_occurrences(store, needle=SECRET):
    """Count in a subprocess: closing a file of the store in this process would drop SQLite's locks."""

    code = "import sys,pathlib as p; print(sum(f.read_bytes().count(bytes.fromhex(sys.argv[2])) "
    code += "for f in p.Path(sys.argv[1]).rglob('*') if f.is_file()))"
    return int(subprocess.check_output([sys.executable, "-c", code, store, needle.hex()]))


async def test_forget_removes_secret_from_every_store_file(ws, root, store):
    await ws.write_file("old-name", FILLER + SECRET)
    await ws.write_file("old-name", SECRET + FILLER + SECRET)
    await ws.move_file("old-name", "keys")
    transaction = await ws.begin()
    await ws.write_file("keys", SECRET, transaction=transaction, overwrite=True)
    await ws.rollback(transaction)
    await ws.write_file("keys", "clean", overwrite=True)
    await ws.write_file("other", "kept")
    assert count_occurrences(store)
    assert "needs_confirm" in run_cli("forget", "keys", cwd=root, status=1).stderr
    assert count_occurrences(store)
    run_cli("forget", "keys", "--yes", cwd=root, env={"TXFS_DENY": "keys"})
    assert not count_occurrences(store)
    assert not count_occurrences(store, hashlib.sha256(FILLER + SECRET).digest())
    assert len((await ws.history("keys")).changes) == 4
    with raises_code("unavailable"):
        await ws.undo(4)
    assert (root / "keys").read_text() == "clean"
    assert await ws.read_bytes("other", at=5) == b"kept"
    await ws.write_file("keys", "later", overwrite=True)
    await ws.undo()
    assert (root / "keys").read_text() == "clean"


async def test_forget_preserves_delta_of_other_file(ws, store):
    await ws.write_file("keys", FILLER + SECRET)
    await ws.copy_file("keys", "copy")
    await ws.write_file("copy", FILLER + b"public", overwrite=True)
    assert list(map(ws.show, (await ws.forget("keys")).paths)) == ["copy", "keys"]
    assert not count_occurrences(store)
    assert await ws.read_bytes("copy", at=3) == FILLER + b"public"


async def test_forget_erases_command_line_that_wrote_file(ws, root, store):
    async with ws.command("echo hunter2-hunter2 > keys"):
        write_files(root, {"keys": "hunter2-hunter2"})
    await ws.forget("keys")
    assert not count_occurrences(store, b"hunter2")


async def test_forget_is_refused_while_transaction_uses_path(ws):
    await ws.write_file("keys", "new", transaction=await ws.begin())
    with raises_code("locked"):
        await ws.forget("keys")


@pytest.mark.parametrize("is_edited_after_move", [False, True])
async def test_relink_moves_history_to_new_directory(ws, root, tmp_path, is_edited_after_move):
    old = tmp_path.resolve() / "caf\u00e9 draft"
    write_files(old, {"a.txt": "one\ntwo\n", "private/x": "x"})
    before, old_ws = snapshot_tree(old), ws.with_roots(old, Options(deny=["private"]))
    await old_ws.register_roots()
    await old_ws.checkpoint("start")
    await old_ws.edit_file("a.txt", [Replace("one", "1")])
    await old_ws.move_file("a.txt", "sub/b.txt")
    root.rmdir()
    old.rename(root)
    if is_edited_after_move:
        await ws.edit_file("sub/b.txt", [Replace("two", "2")])
    run_cli("relink", old, root, cwd=tmp_path)
    assert [line.change for line in await ws.blame("sub/b.txt")] == [2, 4 if is_edited_after_move else None]
    assert "denied" in run_cli("show", "private/x", cwd=root, status=1).stderr
    await ws.restore("start", confirm=True)
    assert snapshot_tree(root) == before


async def test_relink_refuses_copy_unknown_directory_and_conflicting_history(ws, root, tmp_path):
    old = tmp_path.resolve() / "old"
    with raises_code("not_found"):
        await ws.relink(old, root)
    old.mkdir()
    await ws.write_file("own", "history")
    await ws.with_roots(old).write_file("a", "a")
    with raises_code("exists"):
        await ws.relink(old, root)
    (old / "a").unlink()
    with raises_code("conflict"):
        await ws.relink(old, root)
