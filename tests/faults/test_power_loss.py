"""Simulate a power loss at every point of every kind of change, of its rollback and of its recovery."""

import ast
import inspect
import itertools
import random
import sys
from functools import partial

import pytest

from tests.faults.external_edits import EditInjector, ExternalEdit, check_no_data_loss
from tests.faults.injector import CREATE_HARD_LINK, EIO, KILL, Fault, sweep_faults
from tests.faults.power_loss import CallRecorder
from tests.faults.scenarios import MAIN_SCENARIOS
from tests.faults.trial import LONG_MARKS, make_cases
from txfs import TxfsError
from txfs.engine import commit, export, journal, prepare, recovery, salvage
from txfs.fs import rename

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the recorder holds inodes with O_PATH")


def list_crash_images(recorder, omitted_flush, start_index=0):
    """Return (image, whether the operation had ended) pairs. With `omitted_flush`, only those it adds."""

    def collect_images(omitted_flush):
        return {
            image: call_count == len(recorder.events)
            for call_count, image in recorder.iter_crash_images(omitted_flush, start_index)
        }

    baseline = collect_images(None).items()
    return (
        [item for item in collect_images(omitted_flush).items() if item not in baseline]
        if omitted_flush
        else list(baseline)
    )


def is_single_small_file(recorder):
    """For such a change, the journal is not flushed before the temporary file is created."""
    calls = (event.call for event in recorder.events if event.call != CREATE_HARD_LINK)
    return sum(call.startswith("create_") for call in calls) <= 1


async def crash_during_commit(trial, omitted_flush=None):
    async with trial.run() as ws:
        with CallRecorder(trial.root, trial.store) as recorder:
            await trial.execute(ws)
    for image, has_ended in list_crash_images(recorder, omitted_flush):
        async with trial.run(image, image) as ws:
            expected = trial.after if has_ended else None
            trial.check_no_torn_file()
            await trial.check_recovery(
                ws, expected, may_leave_temp=is_single_small_file(recorder) and not has_ended
            )
            await trial.check_retry_and_undo(ws, expected)


async def crash_after_fault(kind, trial, omitted_flush=None, max_images=None):
    """Writes that the fault left unflushed can still be lost during recovery."""
    for fault in sweep_faults(kind):
        async with trial.run() as ws:
            with CallRecorder(trial.root, trial.store) as recorder:
                with fault:
                    await trial.execute(ws)
                await ws.history()
        images = list_crash_images(recorder, omitted_flush, fault.call_index + 1)
        sample_size = min(max_images or len(images), len(images))
        for image, has_ended in random.Random(fault.call_index).sample(images, sample_size):
            async with trial.run(image, fault, image) as ws:
                trial.check_no_torn_file()
                expected = trial.get_expected_tree(fault) if has_ended else None
                await trial.check_recovery(ws, expected, may_leave_temp=is_single_small_file(recorder))


async def crash_during_rescue(trial, omitted_flush=None):
    """After an external edit, txfs makes one more call and is killed. Power is lost during recovery."""
    name = min(trial.before)
    for call_index in itertools.count():
        injector, kill = (
            EditInjector(edit := ExternalEdit(trial.root, name, "by-rename"), call_index),
            Fault(KILL, call_index + 1),
        )
        async with trial.run() as ws:
            with injector, kill:
                await trial.execute(ws)
        if not kill.failed_call:
            return
        async with trial.run(trial.capture_image(), injector, kill) as ws:
            with CallRecorder(trial.root, trial.store) as recorder:
                await ws.history()
        for image, _ in [] if injector.is_undetectable else list_crash_images(recorder, omitted_flush):
            async with trial.run(image, injector, kill, image) as ws:
                await check_no_data_loss(trial, ws, edit)


crash_after_kill, crash_after_error = partial(crash_after_fault, KILL), partial(crash_after_fault, EIO)
QUICK_CASES = [
    "undo-chmod/native",
    "undo-move-and-chmod/native",
    "write/*",
    "delete/native",
    "move-over/native",
    "move/no-exchange",
    "batch-of-writes/native",
]


@pytest.mark.parametrize(("scenario", "filesystem"), make_cases(QUICK_CASES))
async def test_power_loss_at_any_point_is_atomic(trial):
    await crash_during_commit(trial)


@pytest.mark.parametrize(
    ("scenario", "filesystem", "kind"), make_cases(["move-over/no-links/EIO"], [KILL, EIO], expensive=True)
)
@pytest.mark.slow
async def test_power_loss_after_fault_is_atomic(trial, scenario, kind):
    await crash_after_fault(kind, trial, max_images=12 if scenario in MAIN_SCENARIOS else 3)


@pytest.mark.parametrize(
    ("scenario", "filesystem"),
    make_cases(
        ["write/native"],
        scenarios=["write", "delete", "rotate", "batch-of-writes", "undo-secret-overwrite"],
    ),
)
async def test_power_loss_during_rescue_preserves_external_edit(trial):
    await crash_during_rescue(trial)


def find_flushes(modules=(commit, recovery, rename, salvage, prepare, journal, export)):
    """Return the (module, line) of each flush in `modules`, keyed by function and ordinal."""
    locations = {}
    for module in modules:
        for function in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(function, ast.FunctionDef):
                lines = sorted(call.lineno for call in ast.walk(function) if is_flush(call))
                name = f"{module.__name__.rpartition('.')[2]}.{function.name}"
                locations |= {f"{name}:{n}": (module.__name__, line) for n, line in enumerate(lines, 1)}
    return locations


def is_flush(node):
    markers = (
        "flush_director",
        "flush_parents",
        "flush_modes",
        "mutate.flush_file",
        "flush_if_dependent",
        "durable=",
    )
    return isinstance(node, ast.Call) and any(marker in ast.unparse(node) for marker in markers)


FLUSH_MUTATION_CASES = {
    "commit._prepare_commit:1": ("batch-of-writes", "native", crash_during_commit),
    "commit._prepare_commit:2": ("batch-of-writes", "native", crash_during_commit),
    "commit._prepare_commit:3": ("write", "native", crash_during_commit),
    "commit._apply_steps:1": ("turn-inside-out", "native", crash_during_commit),
    "commit._make_durable:1": ("delete-directory", "native", crash_during_commit),
    "commit._make_durable:2": ("write", "native", crash_during_commit),
    "commit._make_durable:3": ("delete-directory", "native", crash_during_commit),
    "commit._make_durable:4": ("undo-chmod", "native", crash_during_commit),
    "prepare.write_all:1": ("create-with-directories", "native", crash_during_commit),
    "prepare._flush_files:1": ("write", "native", crash_during_commit),
    "rename.rename_no_replace:1": ("move-over", "no-exchange", crash_after_error),
    "rename.rename_no_replace:2": ("move", "no-exchange", crash_during_commit),
    "rename.exchange_paths:1": ("move-over", "no-exchange", crash_after_error),
    "recovery.abort_write:1": ("write", "native", crash_during_rescue),
    "recovery._repair_steps:1": ("move", "no-exchange", crash_after_kill),
    "recovery._repair_steps:2": ("move-over", "no-links", crash_after_error),
    "recovery._apply_pending_steps:1": ("turn-inside-out", "native", crash_after_kill),
    "recovery.roll_back:1": ("move-directory-across-devices", "native", crash_after_error),
    "recovery.roll_back:2": ("move-directory-across-devices", "native", crash_after_error),
    "recovery._remove_scratch_paths:1": ("move", "no-exchange", crash_after_error),
    "recovery._remove_scratch_paths:2": ("write", "native", crash_during_rescue),
    "recovery._remove_scratch_paths:3": ("undo-chmod", "native", crash_after_error),
    "salvage.rescue_content:1": ("write", "native", crash_during_rescue),
    "salvage._rescue_backup:1": ("undo-secret-overwrite", "native", crash_during_rescue),
    "export.write_directory:1": ("export-into-directory", "native", crash_during_commit),
    "export._publish_tree:1": ("export-into-directory", "native", crash_during_commit),
    "export._write_tree:1": ("export-into-directory", "native", crash_during_commit),
    "export._write_tree:2": ("export-into-directory", "native", crash_during_commit),
    "journal.revert:1": ("move-directory-across-devices", "native", crash_after_error),
}
"""For each flush, a case that passes with it and fails without it."""


def test_every_flush_has_mutation_case():
    assert find_flushes().keys() == FLUSH_MUTATION_CASES.keys()


@pytest.mark.parametrize(
    ("flush", "scenario", "filesystem", "simulate_crash"),
    [
        pytest.param(flush, *case, id=flush, marks=LONG_MARKS if "devices" in case[0] else [])
        for flush, case in FLUSH_MUTATION_CASES.items()
    ],
)
@pytest.mark.slow
async def test_omitting_any_flush_breaks_a_guarantee(trial, flush, simulate_crash):
    with pytest.raises((AssertionError, TxfsError)):
        await simulate_crash(trial, find_flushes()[flush])
