"""Repeated runs of one scenario from the same initial state, and the guarantees checked after each."""

import itertools
import os
from contextlib import asynccontextmanager, contextmanager
from fnmatch import fnmatchcase

import pytest

from tests.faults.backup_scenarios import BACKUP_SCENARIOS
from tests.faults.filesystems import FILESYSTEMS
from tests.faults.images import Image
from tests.faults.injector import FLUSH_DIRECTORY, FLUSH_FILE, KILL, sweep_faults
from tests.faults.scenarios import MAIN_SCENARIOS, VERSIONED_SCENARIOS
from tests.model.reference import are_related
from tests.support import get_store, snapshot_tree, write_files
from txfs import Workspace
from txfs.core.model import OBSERVED_KINDS
from txfs.fs.sandbox.resolve import TEMP_PREFIX

SCENARIOS = VERSIONED_SCENARIOS | BACKUP_SCENARIOS
LONG_MARKS = [pytest.mark.long, pytest.mark.timeout(3600)]


def exclude_scratch(snapshot):
    return {path: state for path, state in snapshot.items() if TEMP_PREFIX not in path}


async def list_write_changes(ws):
    return [c for c in (await ws.history(limit=None)).changes if c.kind not in OBSERVED_KINDS]


def list_open_writes(ws):
    return get_store(ws).write_transactions.list_open()


@contextmanager
def annotate_failure(*events):
    try:
        yield
    except BaseException as error:
        error.add_note("After: " + "; then ".join(map(repr, events)))
        raise


class Trial:
    def __init__(self, scenario, filesystem, root, store):
        self.scenario, self.filesystem, self.root, self.store = scenario, filesystem, root, store
        self.run_count = 0

    async def record_baseline(self):
        """Run the scenario without faults, and record the tree before and after it."""
        write_files(self.root, self.scenario.files)
        async with self._open_workspace() as ws:
            self._prepared = await self.scenario.prepare(ws, self.root)
            await ws.status()
            self._initial_change_count = len(await list_write_changes(ws))
        self.initial_image, self.before = self.capture_image(), snapshot_tree(self.root)
        async with self._open_workspace() as ws:
            outcome = await self.execute(ws)
            self.after = snapshot_tree(self.root)
            assert self.scenario.verify or self.after != self.before
            entries = [] if self.scenario.verify else (await list_write_changes(ws))[0].entries
            rewritten = [entry.path for entry in entries if entry.action == "modified"]
            rewritten += [each.path for each in getattr(outcome, "backups", ()) if each.action == "modified"]
            names = {os.path.relpath(path, self.root) for path in rewritten}
            self._rewritten_paths = names & self.after.keys()

    def _open_workspace(self):
        return Workspace(self.root / self.scenario.project, store=self.store, session="a")

    def capture_image(self):
        return Image.capture(self.root, self.store)

    @asynccontextmanager
    async def run(self, image=None, *events):
        """Restore `image` or the initial state, and open a new workspace. `events` annotate a failure."""
        self.run_count += 1
        (image or self.initial_image).restore(self.root, self.store)
        with annotate_failure(*events):
            async with self._open_workspace() as ws:
                yield ws

    async def execute(self, ws):
        return await self.scenario.execute(ws, self._prepared)

    def get_expected_tree(self, fault):
        """Return the tree that the reply implies, or None if the outcome is indeterminate."""
        if fault.killed or (fault.error and fault.error.code == "incomplete"):
            return None
        assert fault.error is None or fault.error.code == "io", fault.error
        return self.before if fault.error else self.after

    def check_no_torn_file(self):
        """Assert that each file is either old or new, which must hold even before recovery."""
        actual = exclude_scratch(snapshot_tree(self.root))
        valid_states = [*self.before.values(), *self.after.values()]
        assert all(state in valid_states for state in actual.values()), f"torn: {actual}"
        if self.filesystem.hard_links:
            assert actual.keys() >= self._rewritten_paths, f"a rewritten file is missing: {actual}"

    async def check_recovery(self, ws, expected=None, *, may_leave_temp=False):
        """Trigger recovery, and assert that the change is complete or absent, and that history agrees."""
        change_count = len(await list_write_changes(ws)) - self._initial_change_count
        actual = exclude_scratch(snapshot_tree(self.root)) if may_leave_temp else snapshot_tree(self.root)
        assert actual in ([self.before, self.after] if expected is None else [expected]), (
            f"recovered to {actual}"
        )
        assert not list_open_writes(ws), "a write transaction is still open"
        assert self.scenario.verify or change_count == (actual == self.after), (
            "history disagrees with the tree"
        )

    async def check_retry_and_undo(self, ws, expected=None):
        """Assert that an absent change can be retried, and that a present one can be undone."""
        if self.scenario.verify:
            if expected is not self.after:
                await self.execute(ws)
            await self.scenario.verify(ws, self.root, self._prepared)
        else:
            if exclude_scratch(snapshot_tree(self.root)) == self.before:
                await self.execute(ws)
                assert exclude_scratch(snapshot_tree(self.root)) == self.after, (
                    "the retry had a different effect"
                )
            assert not (await ws.status()).transactions
            await ws.as_owner().undo((await list_write_changes(ws))[0].id)
            kept = {p: s for p, s in self.after.items() if are_related([p], self.scenario.kept_by_undo)}
            assert exclude_scratch(snapshot_tree(self.root)) == self.before | kept, (
                "undo did not restore the initial tree"
            )
        assert (await ws.check()).findings == []

    async def iter_crash_images(self):
        """Yield each distinct image that a kill can leave, with that kill."""
        previous_call = None
        for kill in sweep_faults(KILL):
            async with self.run(None, kill) as ws:
                with kill:
                    await self.execute(ws)
            if kill.failed_call and previous_call not in (FLUSH_FILE, FLUSH_DIRECTORY):
                yield kill, self.capture_image()
            previous_call = kill.failed_call


def make_cases(quick_patterns, *extra_parameters, scenarios=SCENARIOS, expensive=False):
    """Return the product of the scenarios, the filesystems and `extra_parameters`, as pytest parameters.

    Cases outside `quick_patterns` are marked long. If `expensive`, only the main scenarios run on
    every filesystem.
    """
    parameters = []
    for values in itertools.product(scenarios, FILESYSTEMS, *extra_parameters):
        if expensive and values[0] not in MAIN_SCENARIOS and values[1] != "native":
            continue
        name = "/".join(values)
        marks = [] if any(fnmatchcase(name, pattern) for pattern in quick_patterns) else LONG_MARKS
        parameters.append(pytest.param(*values, id=name, marks=marks))
    return parameters
