"""Inject a fault at every call of every kind of change, and at every call of its recovery."""

import itertools

import pytest

from tests.faults.injector import EIO, ENOSPC, KILL, Fault, sweep_faults
from tests.faults.scenarios import MAIN_SCENARIOS
from tests.faults.trial import exclude_scratch, make_cases
from tests.support import snapshot_tree, wait_for_mtime_tick, write_files
from txfs.fs import stat
from txfs.history.scan import commit

FAULT_TYPES = {
    "kill": (KILL, {}),
    "EIO": (EIO, {}),
    "EIO-after-the-effect": (EIO, {"after_effect": True}),
    "ENOSPC": (ENOSPC, {}),
    "ENOSPC-persistent": (ENOSPC, {"persistent": True}),
}
QUICK_CASES = [
    "write/native/*",
    "write/no-*/kill",
    "batch-of-writes/native/EIO",
    "undo-secret-overwrite/native/kill",
    "move-over/no-exchange/EIO-*",
]
QUICK_CASES += [
    f"{name}/native/kill" for name in ("delete-directory", "move-across-devices", "transaction", "run")
]


@pytest.mark.parametrize(("scenario", "filesystem", "fault_type"), make_cases(QUICK_CASES, FAULT_TYPES))
async def test_fault_at_any_call_is_atomic(trial, fault_type):
    kind, fault_options = FAULT_TYPES[fault_type]
    for fault in sweep_faults(kind, **fault_options):
        async with trial.run(None, fault) as ws:
            with fault:
                await trial.execute(ws)
            trial.check_no_torn_file()
            expected = trial.get_expected_tree(fault)
            assert expected in (None, exclude_scratch(snapshot_tree(trial.root))), (
                f"the reply contradicts the tree: {fault.error}"
            )
            await trial.check_recovery(ws, expected)
            await trial.check_retry_and_undo(ws, expected)
    assert trial.run_count > 1


@pytest.mark.parametrize(
    ("scenario", "filesystem", "fault_type"),
    [
        *make_cases(["write/native/kill"], ["kill"], expensive=True),
        *make_cases(["delete/native/EIO"], ["EIO", "ENOSPC-persistent"], scenarios=MAIN_SCENARIOS),
    ],
)
async def test_fault_at_any_call_of_recovery_is_atomic(trial, fault_type):
    kind, fault_options = FAULT_TYPES[fault_type]
    async for kill, image in trial.iter_crash_images():
        for fault in sweep_faults(kind, **fault_options):
            async with trial.run(image, kill, fault) as ws:
                with fault:
                    await ws.history()
                assert not fault.error, "a change that cannot be recovered yet must not stop reading"
                trial.check_no_torn_file()
                await trial.check_recovery(ws)
                if fault.call_index % 8 == 1:
                    await trial.check_retry_and_undo(ws)


@pytest.mark.parametrize(
    ("scenario", "filesystem"), make_cases(["move-over/native"], scenarios=MAIN_SCENARIOS)
)
async def test_kill_at_any_call_of_rollback_is_atomic(trial):
    for call_index in itertools.count():
        for kill in sweep_faults(KILL, start=call_index + 1):
            error = Fault(EIO, call_index)
            async with trial.run(None, error, kill) as ws:
                with error, kill:
                    await trial.execute(ws)
                trial.check_no_torn_file()
                await trial.check_recovery(ws)
        if not error.failed_call:
            break


async def test_failure_in_scan_writer_thread_leaves_no_file_unsaved(ws, root, monkeypatch):
    monkeypatch.setattr(commit, "_BATCH_ENTRIES", 2)
    monkeypatch.setattr(stat, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    for fault in sweep_faults(ENOSPC):
        directory = root / str(fault.call_index)
        write_files(directory, {f"{name}/file": f"{name} {fault.call_index}\n" * 9000 for name in "abc"})
        before, scoped_ws = snapshot_tree(directory), ws.with_roots(directory)
        await wait_for_mtime_tick()
        with fault:
            await scoped_ws.checkpoint()
        await scoped_ws.checkpoint("complete")
        write_files(directory, {f"{name}/file": "modified" for name in "abc"})
        await scoped_ws.restore("complete", confirm=True)
        assert snapshot_tree(directory) == before, fault
    assert fault.call_index > 6
