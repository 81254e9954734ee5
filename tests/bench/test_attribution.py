"""The attribution benchmark: each metric detects its fault, and a small run meets the targets."""

import sys

import pytest

from tests.bench.attribution.clients import Notice
from tests.bench.attribution.installation import RecordedEntry, parse_patch
from tests.bench.attribution.metrics import find_overwrites, match_entries
from tests.bench.attribution.report import format_details, list_wrong_attributions
from tests.bench.attribution.repository import PERSON, Call, Write
from tests.bench.attribution.simulation import run_simulation

PATH = "src/a.py"
AGENTS_BY_SESSION = {"claude-1": "first", "codex-2": "second"}


def make_write(actor, time, added=(), removed=(), command=""):
    return Write(Call(actor, "edit_file", command), PATH, time, set(added), set(removed))


def match_entry(session, writes, added=(), removed=(), kind="run", calls=(), time=10):
    entry = RecordedEntry(1, time, session, kind, PATH, False, set(added), set(removed))
    [attribution] = match_entries([entry], writes, calls, AGENTS_BY_SESSION)
    return attribution


@pytest.mark.parametrize(
    ("notice", "expected_untold"),
    [
        (Notice(3, f"Another session replaced your edit of {PATH}."), ["second"]),
        (Notice(1, f"Another session replaced your edit of {PATH}."), ["first", "second"]),
        (Notice(3, f"Another session changed {PATH}.\nIt replaced your edit of b.py."), ["first", "second"]),
    ],
)
def test_only_a_later_notice_of_the_overwrite_counts(notice, expected_untold):
    writes = [make_write("first", 0, added=["x"]), make_write("second", 2, removed=["x"])]
    [overwrite] = find_overwrites(writes, {"first": [notice], "second": []})
    assert overwrite.untold_actors == expected_untold


def test_stash_and_own_replacement_are_not_overwrites():
    writes = [
        make_write("first", 0, added=["x"]),
        make_write("second", 1, removed=["x"], command="git stash"),
        make_write("second", 2, added=["x"], command="git stash pop"),
        make_write("first", 3, removed=["x"]),
    ]
    assert find_overwrites(writes, {}) == []


@pytest.mark.parametrize(
    ("session", "kind", "expected_actors"),
    [
        ("claude-1", "run", ["second"]),
        ("outside", "external", ["first", "second"]),
        ("claude-1", "git", ["first", "second"]),
    ],
)
def test_entry_with_two_authors_is_miscredited(session, kind, expected_actors):
    writes = [make_write("first", 0, added=["x"]), make_write("second", 1, added=["y"])]
    attribution = match_entry(session, writes, added=["x", "y"], kind=kind)
    assert sorted(write.call.actor for write in attribution.miscredited_writes) == expected_actors


def test_returning_token_is_matched_by_time():
    writes = [
        make_write("first", 0, added=["x"]),
        make_write("second", 5, added=["x"], command="git stash pop"),
    ]
    assert match_entry("codex-2", writes, added=["x"], time=4).miscredited_writes == writes[:1]
    assert match_entry("codex-2", writes, added=["x"], time=6).miscredited_writes == []


def test_truncated_file_belongs_to_its_writer():
    writes = [make_write("first", 0, added=["x"]), make_write("second", 5, added=["y"])]
    assert match_entry("claude-1", writes, removed=["x"]).miscredited_writes == writes[1:]


@pytest.mark.parametrize(("duration", "expected"), [(0.9, True), (1.1, False)])
def test_only_saves_in_sub_second_commands_are_counted_separately(duration, expected):
    command = Call("first", "run_script", "python codemod.py", start_time=0, end_time=2, duration=duration)
    attribution = match_entry("claude-1", [make_write(PERSON, 0.5, added=["x"])], ["x"], calls=[command])
    assert attribution.is_save_in_brief_command is expected


def test_parse_patch_ignores_context_and_moved_tokens():
    patch = (
        f"diff --git a/{PATH} b/{PATH}\n@@ -1,3 +1,3 @@\n tok_a_1\n-tok_a_2\n-tok_a_3\n+tok_a_3\n+tok_a_4\n"
    )
    assert list(parse_patch(patch)) == [(PATH, {"tok_a_4"}, {"tok_a_2"})]


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="The agents run GNU sed.")
def test_small_simulation_meets_the_safety_targets(tmp_path):
    results = run_simulation(tmp_path / "simulation", seed=1, action_count=200)
    details = "\n".join(format_details(results))
    assert any(results.notices_by_agent.values()), details
    assert not any(overwrite.untold_actors for overwrite in results.overwrites), details
    assert all(each.is_save_in_brief_command for each in list_wrong_attributions(results)), details
    assert not any(undo.agents_removed for undo in results.undos), details
    assert all(undo.own_removed for undo in results.undos), details
