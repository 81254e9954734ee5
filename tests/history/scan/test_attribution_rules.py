"""The attribution table, as a pure function."""

import itertools

import pytest

from txfs.history.scan.attribution import RULES, Evidence, Link, Observation, attribute, select_rule
from txfs.store.commands import CommandDetails, RunningCommand
from txfs.text.command_effects import infer_effects

ALL_EVIDENCE = [
    Evidence(link, *flags) for link in Link for flags in itertools.product((False, True), repeat=5)
]


def make_command(session_id, line, duration=None, **details):
    effects = infer_effects(line, "/p", lambda path: False)
    end_time = duration and 100 + duration
    return RunningCommand(
        session_id, line, "/p", 100, details=CommandDetails(effects=effects, **details), end_time=end_time
    )


def make_edit(session_id, duration=None):
    details = CommandDetails(kind="edit", edit_paths=["/p/a"])
    return RunningCommand(
        session_id, "edit", "/p", 100, [], details=details, end_time=duration and 100 + duration
    )


def test_certainty_for_all_evidence():
    for each in ALL_EVIDENCE:
        has_timing = each.link in (Link.TESTING, Link.RUNNING) and (each.is_brief or each.is_burst)
        is_confirmed = each.has_ended and each.has_baseline and not each.is_ambiguous
        is_certain = each.link is Link.NONE or (is_confirmed and (each.link >= Link.TARGET or has_timing))
        assert select_rule(each).is_uncertain is not is_certain, each


def test_every_rule_is_reachable():
    assert set(map(select_rule, ALL_EVIDENCE)) == set(RULES)


@pytest.mark.parametrize(
    ("commands", "session_id", "is_uncertain"),
    [
        ([], None, False),
        ([make_command(1, "ls", 0.5)], None, False),
        ([make_command(1, "codemod", 0.5)], 1, False),
        ([make_command(1, "codemod", 0.05)], 1, True),  # The write came after its end.
        ([make_command(1, "pytest a", 3)], 1, True),
        ([make_command(1, "pytest a", 0.5)], 1, False),
        ([make_command(1, "codemod", 0.5), make_command(2, "cd x && python -m pytest | tail")], 1, False),
        ([make_command(1, "codemod", 0.5), make_command(2, "npx jest -u")], 1, True),
        ([make_command(1, "codemod", 0.5), make_command(2, "make; pytest")], 1, True),
        ([make_command(1, "npm test", 3), make_command(2, "make")], 2, True),
        ([make_command(1, "rm a")], 1, True),
        ([make_command(1, "rm b", 0.5)], 1, True),
        ([make_command(1, "touch a; pytest", 3), make_command(2, "make")], 1, False),
        ([make_command(1, "codemod", 0.5), make_command(2, "touch a")], 2, True),
        ([make_command(1, "touch a", 0.5), make_command(2, "touch a")], 1, True),
        ([make_command(1, "codemod", 0.5), make_command(2, "make")], 1, True),
        ([make_command(1, "codemod", 0.5), make_command(1, "make")], 1, False),
        ([make_command(1, "codemod", 0.5), make_command(2, "rg x")], 1, False),
        ([make_command(1, "codemod", 0.5), make_command(2, "touch b")], 1, False),
        ([make_command(1, "codemod", 0.5), make_edit(2)], 1, False),
        ([make_edit(1, 5), make_command(2, "touch a")], 1, False),
        ([make_edit(1, 0.05)], 1, True),
        ([make_edit(1, 0.05), make_command(2, "make")], 2, True),
        ([make_command(1, "make &", is_detached=True)], None, True),
        ([make_command(1, "touch a &", is_detached=True)], 1, True),
        ([make_command(1, "touch b &", is_detached=True)], None, False),
        ([make_command(1, "make &", is_detached=True), make_command(2, "codemod", 0.5)], 2, True),
    ],
)
def test_author_of_one_write(commands, session_id, is_uncertain):
    for order in itertools.permutations(commands):
        [attribution] = attribute([Observation(["/p/a"], 100.1)], order)
        assert (attribution.author and attribution.author.session_id) == session_id
        assert attribution.is_uncertain is is_uncertain


def test_command_is_not_the_author_outside_its_root():
    [attribution] = attribute([Observation(["/q/a"], 100.1)], [make_command(1, "make", 0.5)])
    assert attribution.author is None


@pytest.mark.parametrize(("file_count", "is_uncertain"), [(9, True), (10, False)])
def test_burst_needs_ten_files_and_excludes_an_earlier_save(file_count, is_uncertain):
    burst = [Observation([f"/p/{index}"], 102 + index / 10) for index in range(file_count)]
    observations = [Observation(["/p/saved"], 101.5), *burst]
    attributions = attribute(observations, [make_command(1, "ruff format .", 4)])
    assert [each.is_uncertain for each in attributions] == [True] + [is_uncertain] * file_count
