"""A store written by release 0.1.0 opens with all of its data.

The SQL here runs before the migration, on the tables of 0.1.0: do not rename them.
"""

import json

from tests.store.upgrade.inspection import find_secrets, query_read_only
from tests.store.upgrade.scenario import SECRETS, probe_store
from tests.support import run_cli
from txfs import Workspace


def assert_all_row_types_exist(store):
    tables = [
        name for (name,) in query_read_only(store, "SELECT name FROM sqlite_master WHERE type = 'table'")
    ]
    conditions = [
        "contents WHERE base_id IS NOT NULL",
        "contents WHERE size > 16 * 1024 * 1024",
        "entries WHERE after_digest NOT IN (SELECT digest FROM contents)",
        "tickets WHERE phase = 1",
        "tickets WHERE phase = 2",
        "changes WHERE kind = 'redo'",
    ]
    assert len(tables) > 20
    assert [s for s in tables + conditions if not query_read_only(store, f"SELECT 1 FROM {s} LIMIT 1")] == []


async def test_migrated_store_returns_same_results_as_old_release(release, reference_directory, tmp_path):
    # A second build, not a copy: the journal of an interrupted commit refers to paths and inodes.
    directory = tmp_path.resolve()
    root, store = directory / "root", directory / "store"
    release.run_script("build", root, store)
    assert_all_row_types_exist(store)
    assert find_secrets(store) == set(SECRETS)
    times = query_read_only(store, "SELECT id, time FROM changes ORDER BY id")
    reference = (reference_directory / "results.json").read_text()
    expected = json.loads(reference.replace(str(reference_directory), str(directory)))
    expected["times"] = [list(row) for row in times]
    for secret in SECRETS.values():
        expected["reasons"] = [reason.replace(secret, "[REDACTED]") for reason in expected["reasons"]]

    actual = await probe_store(root, store)

    for name, result in expected.items():
        assert actual[name] == result, name
    assert {name: r["error"] for name, r in actual.items() if isinstance(r, dict) and "error" in r} == {
        "reused request id": "invalid",
        "reserved": "locked",
        "overwrite unread": "needs_confirm",
        "denied": "denied",
        "undo pruned": "unavailable",
    }
    assert [name for name in actual["recovered tree"] if name.startswith((".txfs", "dropped"))] == []
    assert {"recovered-1.txt", "recovered-2.txt"} <= actual["recovered tree"].keys()
    assert actual["repeated request"]["tree"] == actual["recovered tree"]
    assert actual["repeated request"]["change"] in [change[0] for change in actual["history"]]
    assert "staged.txt" in actual["commit"]["tree"]
    assert find_secrets(store) == set()
    assert json.loads(run_cli("--store", store, "check", "--json", cwd=root).stdout)["findings"] == []


async def test_migration_preserves_the_text_around_credentials(reference_directory, old_store):
    async with Workspace(reference_directory / "root", store=old_store) as workspace:
        status = await workspace.status()
    assert [problem.message for problem in status.problems] == [
        "Could not fetch https://deploy:[REDACTED]@example.test/"
    ]
    assert [reservation.reason for reservation in status.reservations] == ["TOKEN=[REDACTED]"]
