"""Line splitting and line diffs."""

import random
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Indel, Postfix, Prefix

from tests.text.samples import SEEDED_SETTINGS
from txfs.text import lines
from txfs.text.lines import Hunk, compute_hunks, map_lines_to_old, measure_common_ends, split_lines

few_distinct_lines = st.lists(st.integers(0, 6), max_size=40)


def verify_and_measure_diff(old, new):
    """Assert that the hunks turn `old` into `new`, and return the number of removed and added lines."""
    hunks = compute_hunks(old, new)
    rebuilt, index = [], 0
    for hunk in hunks:
        rebuilt += old[index : hunk.old_start]
        assert len(rebuilt) == hunk.new_start
        rebuilt += new[hunk.new_start : hunk.new_end]
        index = hunk.old_end
    assert rebuilt + old[index:] == new
    assert all(above.old_end < below.old_start for above, below in pairwise(hunks))
    return sum(hunk.old_end - hunk.old_start + hunk.new_end - hunk.new_start for hunk in hunks)


@pytest.mark.parametrize(
    "expected", [[], ["a"], ["\n", "\n"], ["a\r\n", "b\n", "c"], ["a\rb\x0cc\x85d\u2028e\n"]]
)
def test_only_lf_terminates_line(expected):
    assert split_lines("".join(expected)) == expected
    assert split_lines("".join(expected).encode()) == [line.encode() for line in expected]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("abc", "abc", []),
        ("", "ab", [Hunk(0, 0, 0, 2)]),
        ("abc", "ac", [Hunk(1, 2, 1, 1)]),
        ("abcde", "aXcYYe", [Hunk(1, 2, 1, 2), Hunk(3, 4, 3, 5)]),
        ("1-aaaa-2", "3-aXaa-4", [Hunk(0, 1, 0, 1), Hunk(3, 4, 3, 4), Hunk(7, 8, 7, 8)]),
        ("1-aa-2", "3-aaa-4", [Hunk(0, 1, 0, 1), Hunk(4, 4, 4, 5), Hunk(5, 6, 6, 7)]),
    ],
)
def test_hunks_have_canonical_positions(old, new, expected):
    assert compute_hunks(old, new) == expected


def test_new_lines_map_to_repeated_replaced_or_preceding_line():
    assert map_lines_to_old("abcde", "1aXYc2d") == [0, 0, 1, 1, 2, 2, 3]


def test_lines_with_equal_hashes_differ():
    assert hash((-1,)) == hash((-2,))
    assert compute_hunks(["a", (-1,), "b"], ["c", (-2,), "d"]) == [Hunk(0, 3, 0, 3)]


@SEEDED_SETTINGS
@given(few_distinct_lines, few_distinct_lines)
def test_small_inputs_get_shortest_diff(old, new):
    assert verify_and_measure_diff(old, new) == Indel.distance(old, new)


@SEEDED_SETTINGS
@given(*[st.lists(st.integers(0, 3) | st.integers(0, 30), max_size=60)] * 2)
def test_anchors_and_windows_give_valid_diff(old, new):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "MAX_EXACT_DIFF_CELLS", 9)
        patch.setattr(lines, "_WINDOW_LINES", 6)
        assert verify_and_measure_diff(old, new) >= Indel.distance(old, new)


@pytest.mark.parametrize("distinct", [1, 5, 10**9])
def test_scattered_changes_in_large_file_give_minimal_diff(distinct):
    rng = random.Random(1)
    old = [rng.randrange(distinct) for _ in range(50_000)]
    new = [-1 if index % 500 == 7 else line for index, line in enumerate(old)]
    assert verify_and_measure_diff(old, new) == 200


def test_shuffled_or_rewritten_large_file_gives_valid_diff():
    old = list(range(50_000))
    assert verify_and_measure_diff(old, random.Random(1).sample(old, len(old))) < 100_000
    assert compute_hunks(old, [~line for line in old]) == [Hunk(0, 50_000, 0, 50_000)]


@SEEDED_SETTINGS
@given(st.sampled_from([0, 1, 65_535, 65_536, 140_000]), *[st.text("ab", max_size=6).map(str.encode)] * 2)
def test_common_ends_match_rapidfuzz(padding, old_middle, new_middle):
    old, new = (b"<" * padding + middle + b">" * padding for middle in (old_middle, new_middle))
    prefix, suffix = measure_common_ends(old, new)
    assert prefix == Prefix.similarity(old, new)
    assert suffix == Postfix.similarity(old[prefix:], new[prefix:])
