"""Stale deletes, repeated requests, lock discovery, lock timeouts and patterns as reservations."""

import asyncio
import threading
import time

import pytest

from tests.support import raises_code, snapshot_tree, write_files
from txfs import Append, Copy, Delete, Move, Options, Replace, Transform

REMOVALS = {
    "file": Delete("src/f.txt", confirm=True),
    "directory": Delete("src", confirm=True, recursive=True),
    "move over directory": Move("other", "src", overwrite=True),
    "copy over directory": Copy("other", "src", overwrite=True),
}


@pytest.mark.parametrize("removal", REMOVALS.values(), ids=REMOVALS)
async def test_removal_is_stale_when_file_changed_since_read(ws, other, root, removal):
    write_files(root, {"src/f.txt": "one\n", "other/g.txt": "g"})
    await ws.read_file("src/f.txt")
    await other.edit_file("src/f.txt", [Replace("one", "two")])
    with raises_code("stale") as caught:
        await ws.apply([removal])
    assert "Changed by b in change 1" in str(caught.value)
    with raises_code("stale"):
        await ws.apply([removal], transaction=await ws.begin())
    await ws.read_file("src/f.txt")
    await ws.apply([removal])
    assert not (root / "src/f.txt").exists()


GENERATORS = {
    "log": lambda ws, **write_options: ws.generate_cloud_log(summary="done", **write_options),
    "readme": lambda ws, **write_options: ws.generate_readme(title="Shop", **write_options),
    "tree": lambda ws, **write_options: ws.generate_project_tree(**write_options),
    "scaffold": lambda ws, **write_options: ws.create_project("shop", **write_options),
    "transform": lambda ws, **write_options: ws.apply(
        [Transform("a.py", lambda old: old + b"\n")], **write_options
    ),
    "rewrite": lambda ws, **write_options: ws.ast_rewrite(
        "print($A)", "log($A)", lang="python", **write_options
    ),
}


@pytest.mark.parametrize("generate", GENERATORS.values(), ids=GENERATORS)
async def test_retry_with_generated_content_replays_first_reply(ws, root, generate):
    write_files(root, {"a.py": "print(1)\n"})
    first = await generate(ws, request_id="1")
    after = snapshot_tree(root)
    second = await generate(ws, request_id="1")
    assert (second.change, second.notes) == (first.change, first.notes) == (1, [])
    assert snapshot_tree(root) == after


async def test_reused_request_id_with_other_generator_arguments_is_refused(ws):
    await ws.generate_cloud_log(summary="one", request_id="1")
    with raises_code("invalid"):
        await ws.generate_cloud_log(summary="two", request_id="1")


async def test_retry_of_no_op_request_changes_nothing(ws, other, root):
    write_files(root, {"a.txt": "same"})
    assert (await ws.write_file("a.txt", "same", overwrite=True, request_id="1")).change is None
    await other.delete_file("a.txt", confirm=True)
    assert (await ws.write_file("a.txt", "same", overwrite=True, request_id="1")).change is None
    assert not (root / "a.txt").exists()
    with raises_code("invalid"):
        await ws.write_file("b.txt", "other", request_id="1")


async def test_batch_commits_when_each_operation_reveals_another_lock(ws, root):
    operations = []
    for index in range(25):
        write_files(root, {f"target{index}": "a"})
        (root / f"link{index}").symlink_to(f"target{index}")
        operations += [Move(f"link{index}", f"moved{index}"), Append(f"moved{index}", "b")]
    await ws.apply(operations)
    assert [(root / f"target{index}").read_text() for index in range(25)] == ["ab"] * 25


async def test_write_to_locked_path_waits_one_timeout_in_total(ws, root):
    entered, resume = threading.Event(), threading.Event()

    def block(old):
        entered.set()
        assert resume.wait(30)
        return b"first"

    holder = asyncio.create_task(ws.apply([Transform("a.txt", block)]))
    assert await asyncio.to_thread(entered.wait, 30)
    start = time.monotonic()
    try:
        with raises_code("locked"):
            await ws.with_roots(root, Options(lock_timeout_seconds=1)).append_file("a.txt", "second")
        assert 1 <= time.monotonic() - start < 2
    finally:
        resume.set()
        await holder


@pytest.mark.parametrize("pattern", ["src/**", "src/*.py", "src/**/a.py", "src/a.p?", "src/{a,b}.py"])
async def test_glob_pattern_is_refused_as_reservation(ws, root, pattern):
    write_files(root, {"src/a.py": ""})
    with raises_code("invalid") as caught:
        await ws.lock_paths([pattern])
    assert "'src'" in caught.value.hint


async def test_names_that_resemble_patterns_can_be_reserved(ws, other, root):
    write_files(root, {"what?/a.py": ""})
    await ws.lock_paths(["what?/new.py", "app/[id]/page.tsx"])
    with raises_code("locked"):
        await other.write_file("app/[id]/page.tsx", "")
