"""External edits at every point of a change, and between a crash and its recovery."""

import itertools
import os
from contextlib import ExitStack

import pytest

from tests.faults.external_edits import (
    EDIT_METHODS,
    EXTERNAL_CONTENT,
    EditInjector,
    ExternalEdit,
    check_no_data_loss,
    check_other_files_atomic,
    collect_contents,
    iter_edit_paths,
)
from tests.faults.injector import RENAME_NATIVELY, REPLACE_PATH, CallInterceptor, ConcurrentModifier
from tests.faults.trial import LONG_MARKS, make_cases
from tests.model.reference import list_files
from tests.support import raises_code, snapshot_tree, write_files
from txfs import TxfsError


async def get_error_code(trial, ws, *modifiers):
    try:
        with ExitStack() as stack:
            for modifier in modifiers:
                stack.enter_context(modifier)
            await trial.execute(ws)
    except TxfsError as error:
        return error.code
    return None


@pytest.mark.parametrize(
    ("scenario", "filesystem", "method"),
    make_cases(["write/native/*", "write/no-*/by*", "move/no-exchange/by*"], EDIT_METHODS, expensive=True),
)
async def test_external_edit_before_any_call_is_preserved(trial, method):
    for name in iter_edit_paths(trial, method):
        for call_index in itertools.count():
            injector = EditInjector(edit := ExternalEdit(trial.root, name, method), call_index)
            async with trial.run(None, injector) as ws:
                error_code = await get_error_code(trial, ws, injector)
                assert error_code != "io"
                if injector.is_undetectable:
                    assert not trial.filesystem.exchange
                    continue
                await check_no_data_loss(trial, ws, edit)
                assert await check_other_files_atomic(trial, ws, edit) == (error_code == "incomplete")
            if not injector.next_call:
                break


@pytest.mark.parametrize("method", EDIT_METHODS[:2])
@pytest.mark.parametrize("filesystem", ["native"])
@pytest.mark.parametrize(
    "scenario",
    ["write", *(pytest.param(name, marks=LONG_MARKS) for name in ("create", "delete", "batch-of-writes"))],
)
async def test_second_external_edit_during_rollback_is_preserved(trial, method):
    for call_index in itertools.count():
        for second_index in itertools.count(call_index + 1):
            first_edit, second_edit = (
                ExternalEdit(trial.root, "a", method),
                ExternalEdit(trial.root, "a", method, b"and then typed\n"),
            )
            first, second = (
                ConcurrentModifier(first_edit, call_index),
                ConcurrentModifier(second_edit, second_index),
            )
            async with trial.run(None, first, second) as ws:
                assert await get_error_code(trial, ws, first, second) is None
                await check_no_data_loss(trial, ws, first_edit, second_edit)
            if not second.next_call or (
                first.next_call != RENAME_NATIVELY and first.next_call != REPLACE_PATH
            ):
                break
        if not first.next_call:
            break


@pytest.mark.parametrize(
    ("scenario", "filesystem", "method"),
    make_cases(["write/native/by*", "move-over/native/by*"], EDIT_METHODS, expensive=True),
)
async def test_external_edit_between_kill_and_recovery_is_preserved(trial, method):
    async for kill, image in trial.iter_crash_images():
        for name in iter_edit_paths(trial, method):
            edit = ExternalEdit(trial.root, name, method)
            async with trial.run(image, kill, edit) as ws:
                edit()
                await check_no_data_loss(trial, ws, edit)
                await check_other_files_atomic(trial, ws, edit)
                is_present = EXTERNAL_CONTENT in collect_contents(snapshot_tree(trial.root))
                assert is_present == edit.is_saved, "recovery removed an external change from the tree"


@pytest.mark.parametrize(
    ("scenario", "filesystem"),
    make_cases(
        ["undo-overwrite/native"], scenarios=["undo-overwrite", "undo-clean", "redo-root-delete", "undo"]
    ),
)
async def test_edits_of_all_files_between_kill_and_recovery_are_preserved(trial):
    """The edits of the pending steps' files force a rollback of the steps whose results were edited too."""
    names = list_files(trial.before | trial.after)
    async for kill, image in trial.iter_crash_images():
        edits = [ExternalEdit(trial.root, name, "in-place", f"typed {name}\n".encode()) for name in names]
        async with trial.run(image, kill) as ws:
            for edit in edits:
                edit()
            await check_no_data_loss(trial, ws, *edits)
            assert collect_contents(snapshot_tree(trial.root)) >= {edit.content for edit in edits}


async def test_external_edit_just_before_exchange_is_preserved_and_reported_stale(ws, root):
    """The edit preserves the file's size, inode and mtime."""
    write_files(root, {"a": "old"})
    await ws.read_file("a")
    mtime_ns = (root / "a").stat().st_mtime_ns

    class RacingEditor(CallInterceptor):
        saved = False

        def intercept(self, name, call, *arguments, **keywords):
            if name == RENAME_NATIVELY and not self.saved:
                self.saved = (root / "a").write_text("own")
                os.utime(root / "a", ns=(mtime_ns, mtime_ns))
            return call(*arguments, **keywords)

    with RacingEditor(), raises_code("stale"):
        await ws.write_file("a", "new")
    assert (root / "a").read_text() == "own"
