"""Request fingerprints are stored, so they must equal those that release 0.1.0 computed."""

import pytest

from txfs import Append, Copy, Delete, Edit, MakeDirectory, Move, Replace, Write
from txfs.engine.context import compute_fingerprint
from txfs.history.undo_selection import UndoSelection

OTHER_OPERATIONS = [Append("a", "x"), Move("a", "b"), Copy("b", "c"), Delete("c"), MakeDirectory("d")]


@pytest.mark.parametrize(
    ("kind", "arguments", "expected_prefix"),
    [
        ("edit", [Edit("café", [Replace("a", "b")])], "b7d3ea6826011f0e"),
        ("batch", (Write("a", b"x"),), "dbca71314890d049"),
        ("batch", OTHER_OPERATIONS, "3f11abe63cecd006"),
        ("undo", (UndoSelection(steps=2), False), "37ee1df5ed497991"),
    ],
)
def test_fingerprint_matches_the_released_format(kind, arguments, expected_prefix):
    assert compute_fingerprint(kind, arguments).hex().startswith(expected_prefix)
