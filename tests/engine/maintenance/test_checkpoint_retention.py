"""A checkpoint retains the content of every file that it covers."""

import random

from tests.support import raises_code, wait_for_mtime_tick, write_files
from txfs import Options
from txfs.fs import stat


async def test_named_checkpoint_survives_pruning_after_no_op_undo(ws, root):
    make_random_bytes = random.Random(1).randbytes
    limited_ws, original = ws.with_roots(root, Options(max_store_bytes=1_000_000)), make_random_bytes(200_000)
    write_files(root, {"a.bin": original})
    await limited_ws.write_file("a.bin", b"agent", overwrite=True)
    write_files(root, {"a.bin": original})
    await limited_ws.record()
    await limited_ws.undo()
    await limited_ws.checkpoint("safe")
    await limited_ws.as_session("b").delete_file("a.bin", confirm=True)
    for _ in range(30):
        await limited_ws.write_file("churn", make_random_bytes(100_000), overwrite=True)
    assert await limited_ws.read_bytes("a.bin", at="safe") == original


async def test_checkpoint_after_forget_saves_covered_files(ws, root, monkeypatch):
    monkeypatch.setattr(stat, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    write_files(root, {"config.py": "KEY = 'hunter2'\n"})
    await ws.write_file("config.py", "KEY = None\n", overwrite=True)
    await wait_for_mtime_tick()
    await ws.checkpoint()
    await ws.forget("config.py")
    assert (await ws.checkpoint("clean")).coverage.files == 1
    (root / "config.py").unlink()
    await ws.restore("clean", confirm=True)
    assert (root / "config.py").read_text() == "KEY = None\n"


async def test_forget_does_not_affect_later_checkpoints_of_identical_files(ws, root, monkeypatch):
    monkeypatch.setattr(stat, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    write_files(root, {"one/LICENSE": "MIT\n", "two/LICENSE": "MIT\n"})
    await wait_for_mtime_tick()
    await ws.checkpoint()
    await ws.forget("one")
    await ws.checkpoint("later")
    (root / "two/LICENSE").unlink()
    await ws.restore("later", confirm=True)
    assert (root / "two/LICENSE").exists()


async def test_session_cannot_replace_checkpoint_of_other_session(ws, other):
    await ws.checkpoint("safe")
    with raises_code("exists"):
        await other.checkpoint("safe")
    assert [checkpoint.session for checkpoint in await ws.checkpoints()] == ["a"]
