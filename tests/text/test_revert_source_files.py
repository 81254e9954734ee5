"""Edits to different functions of real source files, with their repeated blank lines, must merge."""

import ast
import random
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

from txfs.text.lines import split_lines
from txfs.text.revert.merge import FileVersion, revert_versions


def list_functions(source):
    bodies = (
        node.body for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Module | ast.ClassDef)
    )
    functions = [node for body in bodies for node in body if isinstance(node, ast.FunctionDef)]
    return sorted(functions, key=lambda node: node.lineno)


def choose_statement(function, rng):
    statement = rng.choice([node for node in ast.walk(function) if isinstance(node, ast.stmt)][1:])
    return statement.lineno - 1, statement.end_lineno


def generate_edit(function, source_function, lines, rng):
    """Return a replacement for some lines of `function`, with duplicate code from `source_function`."""
    start, end = choose_statement(function, rng)
    copied = lines[slice(*choose_statement(source_function, rng))]
    function_start = min(node.lineno for node in [function, *function.decorator_list]) - 1
    while function_start and lines[function_start - 1] == b"\n":
        function_start -= 1
    gap = [b"\n"] * (1 if function.col_offset else 2)
    heading = b" " * function.col_offset + b"def added_%d():\n" % function.lineno
    function_end = function.end_lineno
    return rng.choice(
        [
            (start, start + 1, [lines[start].rstrip() + b"  # changed\n"]),
            (start, start, copied),
            (start, end, []),
            (start, end, copied),
            (start, end, [b"    if ready:\n", *(b"    " + line for line in lines[start:end])]),
            (function_end, function_end, [*gap, heading, *copied]),
            (function_start, function_end, []),
        ]
    )


def apply_line_edits(lines, edits):
    lines = list(lines)
    for start, end, new in sorted(edits, reverse=True):
        lines[start:end] = new
    return b"".join(lines)


@pytest.mark.parametrize("files", [25, pytest.param(None, marks=pytest.mark.long)])
@pytest.mark.parametrize(("neighbours", "max_conflict_ratio"), [(False, 0.03), (True, 0.15)])
def test_edits_in_different_functions_merge(files, neighbours, max_conflict_ratio):
    """The first of four edits is reverted. With `neighbours`, the others are in the nearest functions."""
    rng, counts = random.Random(0), Counter()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:files]:
        source = path.read_bytes()
        lines, functions = split_lines(source), list_functions(source)
        if len(functions) < 20:
            continue
        for _ in range(20 if files else 100):
            first = rng.randrange(len(functions) - 3)
            selected_functions = rng.sample(functions[first : first + 4] if neighbours else functions, 4)
            edits = [
                generate_edit(function, rng.choice(functions), lines, rng) for function in selected_functions
            ]
            history = [
                FileVersion(edit_count, apply_line_edits(lines, edits[:edit_count]))
                for edit_count in range(1, 5)
            ]
            result = revert_versions(source, history, {1})
            if isinstance(result, bytes):
                counts["correct" if result == apply_line_edits(lines, edits[1:]) else "wrong"] += 1
            else:
                counts["conflict"] += 1
    print(counts)
    assert not counts["wrong"]
    assert counts["conflict"] < max_conflict_ratio * counts.total()
