"""Blame and revert over many versions: memory is linear in the number of versions."""

import random
import tracemalloc

import pytest

from txfs.text.revert.intervals import OrderedIds
from txfs.text.revert.merge import FileVersion, blame_lines, revert_versions
from txfs.text.revert.weave import Weave

EDITS = {
    "append": lambda lines, number: lines.append(b"line %d\n" % number),
    "prepend": lambda lines, number: lines.insert(0, b"line %d\n" % number),
    "insert_in_middle": lambda lines, number: lines.insert(len(lines) // 2, b"line %d\n" % number),
    "append_equal_line": lambda lines, number: lines.append(b"ok\n"),
    "append_equal_legacy_line": lambda lines, number: lines.append(b"caf\xe9\n"),
    "append_equal_block": lambda lines, number: lines.extend([b"start\n", b"stop\n"]),
    "lengthen_two_runs": lambda lines, number: lines.insert(number % 2 * len(lines), b"%d\n" % (number % 2)),
}
OPERATIONS = {
    "blame": lambda versions, count: blame_lines(b"", versions),
    "revert_early": lambda versions, count: revert_versions(b"", versions, {3}),
    "revert_last": lambda versions, count: revert_versions(b"", versions, {count}),
    "revert_all": lambda versions, count: revert_versions(b"", versions, set(range(2, count + 1))),
}


def generate_versions(edit, count):
    lines = []
    for number in range(1, count + 1):
        EDITS[edit](lines, number)
        yield FileVersion(number, b"".join(lines))


def measure_peak_bytes(operation, edit, count):
    tracemalloc.start()
    try:
        OPERATIONS[operation](generate_versions(edit, count), count)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("operation", "edit", "count"),
    [
        ("blame", "append", 200),
        ("revert_early", "append", 200),
        ("blame", "insert_in_middle", 200),
        ("blame", "append_equal_line", 40),
        ("revert_early", "append_equal_block", 40),
        ("revert_last", "append_equal_legacy_line", 40),
        ("revert_all", "lengthen_two_runs", 40),
    ],
)
@pytest.mark.slow
def test_peak_memory_is_linear_in_version_count(operation, edit, count):
    measure_peak_bytes(operation, edit, 40)  # Keeps lazy imports out of the measurement.
    assert measure_peak_bytes(operation, edit, 4 * count) < 6 * measure_peak_bytes(operation, edit, count)


@pytest.mark.parametrize("edit", ["append", "prepend", "insert_in_middle"])
def test_blame_and_revert_are_exact_after_many_insertions_at_one_position(edit):
    versions = list(generate_versions(edit, 300))
    content = versions[-1].content
    assert blame_lines(b"", versions) == [int(line.split()[1]) for line in content.splitlines()]
    without_line = revert_versions(b"", versions, {3})
    assert without_line == content.replace(b"line 3\n", b"")
    assert revert_versions(b"", [*versions, FileVersion(301, without_line, frozenset({3}))], {301}) == content


def test_blame_attributes_each_line_of_a_long_run_to_its_append():
    assert blame_lines(b"", generate_versions("append_equal_line", 100)) == list(range(1, 101))


def test_sort_keys_match_list_order_after_relabelling():
    generator, order, expected = random.Random(0), OrderedIds(), [OrderedIds.HEAD]
    for _ in range(600):
        index = generator.choice([0, len(expected) // 2, generator.randrange(len(expected))])
        count, first = generator.randint(1, 3), len(expected) - 1
        order.insert_after(expected[index], count)
        expected[index + 1 : index + 1] = range(first, first + count)
    assert sorted(range(-1, len(expected) - 1), key=order.get_sort_key) == expected


def test_reading_lines_after_scattered_replacements_allocates_per_run_not_per_file():
    texts = [b"%d\n" % number for number in range(20_000)]
    weave = Weave(b"".join(texts))
    texts[::20] = [b"changed " + text for text in texts[::20]]
    weave.record_version(1, b"".join(texts))
    tracemalloc.start()
    try:
        assert weave.get_texts(weave.visible) == texts
        # The result costs 8 bytes per line; a list of new integers as long as the file would add 40.
        assert tracemalloc.get_traced_memory()[1] < 30 * len(texts)
    finally:
        tracemalloc.stop()
