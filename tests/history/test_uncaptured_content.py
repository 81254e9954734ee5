"""An undo restores what history has of large, moved and pruned files, and names the rest."""

import os
import subprocess

import pytest

from tests.history.test_backup_tiers import list_unrestored, run_shell
from tests.support import get_store, invoke_tool_text, raises_code, wait_for_mtime_tick, write_files
from txfs import Options
from txfs.core import operations as ops
from txfs.core.model import compute_digest

GROW = "head -c 2000 /dev/zero >> f"


@pytest.fixture
async def limited(ws, root):
    """A workspace in which `big` is too large to scan, after an earlier command that must stay in effect."""
    write_files(root, {"f": "small\n", "big": "x" * 2000})
    workspace = ws.with_roots(root, Options(max_scan_file_bytes=1000))
    await run_shell(workspace, "echo earlier > earlier")
    yield workspace
    assert (root / "earlier").exists()


async def test_file_that_grew_past_the_limit_is_restored_and_redone(limited, root):
    await run_shell(limited, GROW)
    assert (await limited.undo()).unrestored == []
    assert (root / "f").read_text() == "small\n"
    assert await run_shell(limited, "true") == []
    await limited.redo()
    assert (root / "f").stat().st_size == 2006


@pytest.mark.parametrize("script", ["rm big", "echo more >> big", "echo short > big"])
async def test_loss_of_a_large_file_is_named(limited, script):
    await run_shell(limited, script)
    reply = await invoke_tool_text(limited, "undo")
    assert "could not revert" in reply and "Not restored: big (it is over `max_scan_file_bytes`)" in reply


@pytest.mark.parametrize("script", ["rm f", "echo more >> f", "echo short > f"])
async def test_version_before_growth_is_restored_together_with_later_commands(limited, root, script):
    await run_shell(limited, GROW)
    await run_shell(limited, script)
    assert (await limited.undo(steps=2)).unrestored == []
    assert (root / "f").read_text() == "small\n"


@pytest.mark.parametrize("script", ["rm f", "echo more >> f"])
async def test_version_before_growth_is_restored_after_an_incomplete_undo(limited, root, script):
    await run_shell(limited, GROW)
    await run_shell(limited, script)
    assert list(list_unrestored(limited, await limited.undo())) == ["f"]
    await limited.undo()
    assert (root / "f").read_text() == "small\n"


@pytest.mark.parametrize("is_scanned", [False, True])
async def test_external_append_to_a_grown_file_conflicts(limited, root, is_scanned):
    await run_shell(limited, GROW)
    subprocess.run("echo person >> f", shell=True, cwd=root, check=True)
    if is_scanned:
        await limited.checkpoint()
    with raises_code("conflict"):
        await limited.undo()


@pytest.mark.parametrize("script", ["rm f other", "echo new | tee f other"])
async def test_file_without_stored_content_is_named_and_the_rest_is_restored(ws, root, script, monkeypatch):
    write_files(root, {"f": "pruned", "other": "kept"})
    await ws.checkpoint()
    blobs = get_store(ws).blobs
    has_blob, pruned = blobs.has_blob, compute_digest(b"pruned")
    with monkeypatch.context() as patch:
        await ws.begin_command("sh")
        patch.setattr(blobs, "has_blob", lambda digest: digest != pruned and has_blob(digest))
        subprocess.run(script, shell=True, cwd=root, check=True, capture_output=True)
        await ws.end_command("sh")
        assert list_unrestored(ws, await ws.undo()) == {"f": "its content was pruned"}
    assert (root / "other").read_text() == "kept"


@pytest.mark.parametrize("script", ["mv ../only*.pdf .", "mv ../only-copy.pdf . && echo >> only-copy.pdf"])
async def test_undo_says_where_a_file_that_was_moved_in_is(ws, root, script):
    write_files(root.parent, {"only-copy.pdf": "thesis"})
    os.utime(root.parent / "only-copy.pdf", (1e9, 1e9))
    await run_shell(ws, f"{script}; echo x > created")
    (note,) = (await ws.undo()).notes
    assert "only-copy.pdf. If moved, the only copy is now in history" in note and "created" not in note
    await ws.redo()
    assert (root / "only-copy.pdf").read_text().startswith("thesis")


@pytest.mark.parametrize(("source", "moved"), [("d/a", "e"), ("d", "e/a")])
async def test_moved_file_is_restorable_after_an_external_deletion(ws, root, source, moved):
    write_files(root, {"d/a": "content"})
    await ws.apply([ops.Move(source, "e")])
    (root / moved).unlink()
    await wait_for_mtime_tick()
    await ws.checkpoint()
    await ws.undo((await ws.history(path=moved)).changes[0].id)
    assert (root / moved).read_text() == "content"


async def test_directory_move_saves_no_secret_ignored_or_excess_content(ws, root):
    contents = {"d/.env": "secret", "d/x.log": "ignored", "d/a": "a" * 600, "d/b": "b" * 700}
    write_files(root, contents | {".gitignore": "*.log\n"})
    await ws.with_roots(root, Options(max_scan_file_bytes=1000)).apply([ops.Move("d", "e")])
    has_blob = get_store(ws).blobs.has_blob
    assert [path for path, text in contents.items() if has_blob(compute_digest(text.encode()))] == ["d/a"]


async def test_file_overwritten_as_it_becomes_ignored_is_restored(ws, root):
    write_files(root, {"f": "old"})
    await run_shell(ws, "echo f > .gitignore; echo new > f")
    assert (await ws.undo()).unrestored == []
    assert (root / "f").read_text() == "old"
