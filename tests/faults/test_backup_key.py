"""No backup is acknowledged while a power loss could still lose the key that it is encrypted with."""

import sys

import pytest

from tests.faults.images import Image
from tests.faults.injector import COMMIT, EIO, KILL, Fault, sweep_faults
from tests.faults.power_loss import CallRecorder
from tests.faults.test_power_loss import find_flushes
from tests.faults.trial import LONG_MARKS, annotate_failure
from tests.support import write_files
from txfs import Options, TxfsError, Workspace
from txfs.store import encryption

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the recorder holds inodes with O_PATH")


def open_workspace(root, store):
    """The key's directory is new, and inside the recorded tree."""
    options = Options(key_file=str(root / "config/txfs/key"))
    return Workspace(root / "project", store=store, session="a", options=options).as_owner()


async def check_power_loss(root, store, initial_image, fault, omitted_flush=None):
    """Make the first checkpoint with `fault`, retry it if that failed a call, and lose power."""
    initial_image.restore(root, store)
    async with open_workspace(root, store) as ws:
        await ws.status()
        with CallRecorder(root, store) as recorder:
            with fault:
                await ws.checkpoint("start")
            if fault.failed_call:
                await ws.checkpoint("start")
    crashes = recorder.iter_crash_images(omitted_flush, fault.call_index + 1 if fault.failed_call else 0)
    images = {image: index == len(recorder.events) for index, image in crashes}
    for image, is_acknowledged in images.items():
        image.restore(root, store)
        with annotate_failure(fault, image):
            async with open_workspace(root, store) as ws:
                if not is_acknowledged:
                    await ws.checkpoint("start")
                (root / "project/.env").unlink()
                assert (await ws.restore("start", confirm=True)).unrestored == []
                assert (root / "project/.env").read_text() == "secret"


@pytest.fixture
def initial_image(root, store):
    write_files(root, {"project/.env": "secret"})
    return Image.capture(root, store)


async def test_key_survives_power_loss(root, store, initial_image):
    await check_power_loss(root, store, initial_image, Fault(KILL, float("inf")))


@pytest.mark.parametrize("kind", [pytest.param(kind, marks=LONG_MARKS) for kind in (KILL, EIO)])
async def test_key_survives_power_loss_after_its_creation_was_interrupted(root, store, initial_image, kind):
    failed_calls = set()
    for fault in sweep_faults(kind):
        await check_power_loss(root, store, initial_image, fault)
        failed_calls.add(fault.failed_call)
    assert failed_calls > {COMMIT, None}


@pytest.mark.long
@pytest.mark.parametrize("flush", find_flushes([encryption]))
async def test_omitting_a_flush_loses_the_key(root, store, initial_image, flush):
    with pytest.raises((AssertionError, TxfsError)):
        fault = Fault(KILL, float("inf"))
        await check_power_loss(root, store, initial_image, fault, find_flushes([encryption])[flush])
