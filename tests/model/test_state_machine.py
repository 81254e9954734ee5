"""Runs the state machines, and checks that each kind of event occurred."""

import math
from collections import Counter

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.faults.trial import LONG_MARKS
from tests.model.backup_machine import BackupMachine
from tests.model.machine import WorkspaceMachine
from txfs.history.scan import attribution

REQUIRED_EVENTS = ["batch", "undo", "faults", "external edits", "conflicts"]
LONG_RUN_EVENTS = ["undos by path", "undos by turn", "undos by session", "restore", "stale removals"]
LONG_RUN_EVENTS += ["symlink operations", "undos of pruned content"]
BACKUP_EVENTS = ["restored ignored files", "restored secrets", "reported files"]
LONG_BACKUP_EVENTS = ["undo", "redo", "restore", "faults", "pruned backups", "tool reads"]


@pytest.mark.parametrize(
    ("machine_class", "run_count", "events"),
    [
        (WorkspaceMachine, 20, REQUIRED_EVENTS),
        (BackupMachine, 4, BACKUP_EVENTS),
        pytest.param(WorkspaceMachine, 400, REQUIRED_EVENTS + LONG_RUN_EVENTS, marks=LONG_MARKS),
        pytest.param(BackupMachine, 200, BACKUP_EVENTS + LONG_BACKUP_EVENTS, marks=LONG_MARKS),
    ],
)
@pytest.mark.slow
def test_txfs_matches_the_model(tmp_path, empty_store, monkeypatch, machine_class, run_count, events):
    # On a busy machine, a command's duration would make its change uncertain.
    monkeypatch.setattr(attribution, "BRIEF_COMMAND_SECONDS", math.inf)
    event_counts = Counter()

    @seed(run_count)
    def create_machine():
        return machine_class(tmp_path.resolve() / "run", empty_store, event_counts)

    hypothesis_settings = settings(
        max_examples=run_count,
        stateful_step_count=40,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(create_machine, settings=hypothesis_settings)
    print(dict(event_counts))
    assert [event for event in events if not event_counts[event]] == []
