"""A migration that is killed, or has no disk space, loses nothing and completes at the next open."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.test_full_disk import fill_disk, small  # noqa: F401
from tests.store.upgrade.inspection import find_secrets, get_revision, query_read_only
from txfs import TxfsError, Workspace
from txfs.store.schema import REVISION


async def assert_migration_completes(root, store, change_count):
    async with Workspace(root, store=store) as workspace:
        assert len((await workspace.history(limit=None)).changes) == change_count, store.name
    assert query_read_only(store, "PRAGMA integrity_check") == [("ok",)]
    assert find_secrets(store) == set(), store.name


def count_changes(old_store):
    return query_read_only(old_store, "SELECT count(*) FROM changes")[0][0]


@pytest.mark.slow
async def test_killed_migration_resumes_and_erases_credentials(reference_directory, old_store, tmp_path):
    root, output_directory = reference_directory / "root", tmp_path.resolve() / "interrupted"
    script = Path(__file__).with_name("interrupt.py")
    subprocess.run([sys.executable, script, root, old_store, output_directory], check=True)
    stores = list(output_directory.iterdir())
    states = {(get_revision(store) == "0001", "deleted" in find_secrets(store)) for store in stores}
    assert states == {(True, True), (False, True), (False, False)}
    for store in stores:
        await assert_migration_completes(root, store, count_changes(old_store))


async def fail_migration(root, store, free_pages):
    with fill_disk(store.parent, free_pages), pytest.raises(TxfsError, match="space") as raised:
        async with Workspace(root, store=store) as workspace:
            await workspace.checkpoints()
    assert raised.value.code == "io"


@pytest.mark.parametrize("free_pages", [0, 45], ids=["at-open", "at-space-check"])
async def test_migration_does_not_start_on_full_disk(
    reference_directory,
    old_store,
    small,  # noqa: F811
    free_pages,
):
    root, store = reference_directory / "root", shutil.copytree(old_store, small / "store")
    await fail_migration(root, store, free_pages)
    assert get_revision(store) == "0001"
    await assert_migration_completes(root, store, count_changes(old_store))


async def test_disk_that_fills_during_migration_or_vacuum_loses_no_data(
    reference_directory,
    old_store,
    small,  # noqa: F811
    monkeypatch,
):
    usage = shutil.disk_usage(small)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    revisions = set()
    for free_pages in range(10, 200, 20):
        root, store = reference_directory / "root", shutil.copytree(old_store, small / "store")
        await fail_migration(root, store, free_pages)
        revisions.add(get_revision(store))
        await assert_migration_completes(root, store, count_changes(old_store))
        shutil.rmtree(store)
        if len(revisions) > 1:
            break
    assert revisions == {"0001", REVISION}
