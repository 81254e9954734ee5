"""A change that recovery completes updates its session's read set, as a normal commit does."""

import pytest

from tests.faults.images import Image
from tests.faults.injector import KILL, sweep_faults
from tests.support import raises_code, write_files
from txfs import Workspace
from txfs.core import operations as ops


@pytest.mark.parametrize("is_read_current", [True, False])
async def test_write_after_recovery_is_stale_only_if_the_read_was(root, store, is_read_current):
    write_files(root, {"file": "old\n"})
    async with Workspace(root, store=store, session="a") as ws:
        await ws.read_file("file")
    if not is_read_current:
        write_files(root, {"file": "external\n"})
    initial_image, outcomes = Image.capture(root, store), set()
    for kill in sweep_faults(KILL):
        initial_image.restore(root, store)
        async with Workspace(root, store=store, session="a") as ws:
            with kill:
                await ws.apply([ops.Append("file", "appended\n")])
        async with Workspace(root, store=store, session="a") as ws:
            await ws.history()
            outcomes.add("appended" in (root / "file").read_text())
            if is_read_current:
                await ws.apply([ops.Write("file", "new\n")])
                assert (root / "file").read_text() == "new\n"
            else:
                with raises_code("stale"):
                    await ws.apply([ops.Write("file", "new\n")])
    assert outcomes == {False, True}
