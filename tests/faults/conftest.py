import math
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from tests.faults.filesystems import FILESYSTEMS
from tests.faults.trial import SCENARIOS, Trial
from txfs.engine import scratch
from txfs.fs import platform
from txfs.history.scan import attribution


def _submit_inline(function, item):
    future = Future()
    try:
        future.set_result(function(item))
    except BaseException as error:
        future.set_exception(error)
    return future


@pytest.fixture
async def trial(scenario, filesystem, root, store, monkeypatch, request):
    """A `Trial` for the test's `scenario` and `filesystem` parameters."""
    # With threads, call indexes would differ between runs.
    monkeypatch.setattr(scratch, "_executor", SimpleNamespace(submit=_submit_inline))
    # Power loss is only simulated, so skip the real fsync. The calls are still intercepted.
    monkeypatch.setattr(platform, "flush_descriptor", lambda descriptor: None)
    # A command starts once and ends in every run, so its duration would make its change uncertain.
    monkeypatch.setattr(attribution, "BRIEF_COMMAND_SECONDS", math.inf)
    with FILESYSTEMS[filesystem]:
        trial = Trial(SCENARIOS[scenario], FILESYSTEMS[filesystem], root, store)
        await trial.record_baseline()
        yield trial
    request.node.user_properties.append(("runs", trial.run_count))  # For --junitxml
