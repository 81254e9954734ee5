"""A batch is killed after one rename is applied, and before the next fails with EXDEV."""

from tests.faults.filesystems import FILESYSTEMS, MOUNT_POINT_NAME
from tests.faults.images import Image
from tests.faults.injector import KILL, sweep_faults
from tests.faults.trial import list_write_changes
from tests.support import snapshot_tree, write_files
from txfs import Workspace
from txfs.core import operations as ops


async def test_recovery_is_atomic_for_batch_with_cross_device_move(root, store):
    write_files(root, {"source": "moved\n", f"{MOUNT_POINT_NAME}/": ""})
    before, initial_image = snapshot_tree(root), Image.capture(root, store)
    operations = [ops.Write("created", "new\n"), ops.Move("source", f"{MOUNT_POINT_NAME}/destination")]
    outcomes = set()
    with FILESYSTEMS["native"]:
        for kill in sweep_faults(KILL):
            initial_image.restore(root, store)
            async with Workspace(root, store=store) as ws:
                with kill:
                    await ws.apply(operations)
            async with Workspace(root, store=store) as ws:
                is_in_history = bool(await list_write_changes(ws))
            expected = (
                {"created", MOUNT_POINT_NAME, f"{MOUNT_POINT_NAME}/destination"}
                if is_in_history
                else set(before)
            )
            assert set(snapshot_tree(root)) == expected, kill
            outcomes.add(is_in_history)
    assert outcomes == {False, True}
