"""Patch rendering, checked against `git apply`."""

import codecs
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.text.samples import LEGACY_TEXT, SEEDED_SETTINGS
from txfs.text.diff import PatchSide, find_changed_line_ranges, format_file_patch

FILE, SCRIPT, SYMLINK = 0o100644, 0o100755, 0o120000
RANDOM_BYTES = random.Random(1).randbytes(100_000)

needs_git = pytest.mark.skipif(
    not shutil.which("git") or sys.platform == "win32", reason="needs git, symlinks and file modes"
)


def make_side(data, path="f", mode=FILE):
    return PatchSide(path, data, mode)


def make_numbered_lines(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


def read_sides(directory):
    sides = set()
    for path in directory.rglob("*"):
        name = path.relative_to(directory).as_posix()
        if path.is_symlink():
            sides.add(PatchSide(name, os.fsencode(path.readlink()), SYMLINK))
        elif path.is_file():
            sides.add(PatchSide(name, path.read_bytes(), SCRIPT if path.stat().st_mode & 0o100 else FILE))
    return sides


def assert_git_applies(directory: Path, changes, context=3):
    """Git must turn the old sides into the new ones with the patch, and back again."""
    old_sides, new_sides = ({side for side in sides if side} for sides in zip(*changes, strict=True))
    for side in old_sides:
        path = directory / side.path
        if side.mode == SYMLINK:
            path.symlink_to(os.fsdecode(side.data))
        else:
            path.write_bytes(side.data)
            path.chmod(side.mode & 0o777)
    patch = "".join(format_file_patch(old, new, exact=True, context=context) for old, new in changes)
    environment = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(directory.parent),
    }

    def run_git_apply(*options):
        command = ["git", "apply", "--allow-empty", *options, *["--unidiff-zero"] * (context == 0)]
        run = subprocess.run(
            command, input=patch.encode(), cwd=directory, env=environment, capture_output=True
        )
        assert run.returncode == 0, run.stderr

    run_git_apply()
    assert read_sides(directory) == new_sides
    # In reverse, git drops the mode of a file that it recreates.
    if all(side.mode == FILE for side in old_sides):
        run_git_apply("--reverse")
        assert read_sides(directory) == old_sides


def test_text_patch_has_context_and_no_newline_marker():
    new = make_numbered_lines(20).replace(b"\n2\n", b"\ntwo\n").removesuffix(b"\n")
    assert format_file_patch(make_side(make_numbered_lines(20)), make_side(new), exact=False, context=2) == (
        "diff --git a/f b/f\n--- a/f\n+++ b/f\n"
        "@@ -1,4 +1,4 @@\n 1\n-2\n+two\n 3\n 4\n"
        "@@ -18,3 +18,3 @@\n 18\n 19\n-20\n+20\n\\ No newline at end of file\n"
    )


@pytest.mark.parametrize(("second", "hunk_count"), [(b"17", 1), (b"18", 2)])
def test_changes_share_hunk_when_context_is_adjacent(second, hunk_count):
    new = make_numbered_lines(30).replace(b"10", b"x").replace(second, b"y")
    assert (
        format_file_patch(make_side(make_numbered_lines(30)), make_side(new), exact=True).count("@@ -")
        == hunk_count
    )


@pytest.mark.parametrize("side", [None, make_side(b"a"), make_side(b"\0"), make_side(None)])
def test_identical_sides_give_empty_patch(side):
    assert format_file_patch(side, side, exact=True) == ""


def test_pure_rename_needs_no_content():
    assert format_file_patch(make_side(None, "a é"), make_side(None, 'b\t"\udcff'), exact=True) == (
        'diff --git a/a é "b/b\\t\\"\\377"\n'
        'similarity index 100%\nrename from a é\nrename to "b\\t\\"\\377"\n'
    )


def test_utf8_patch_preserves_bom_and_cr():
    sides = make_side(codecs.BOM_UTF8 + b"a\r\n"), make_side(codecs.BOM_UTF8 + "é\r\n".encode())
    patch = format_file_patch(*sides, exact=True)
    assert patch.endswith("@@ -1 +1 @@\n-\ufeffa\r\n+\ufeffé\r\n")
    assert format_file_patch(*sides, exact=False) == patch


@pytest.mark.parametrize(("codec", "text"), [*LEGACY_TEXT.items(), ("utf-16", LEGACY_TEXT["gbk"])])
def test_other_encodings_are_decoded_only_for_display(codec, text):
    sides = make_side(text.encode(codec)), make_side(text.replace("80", "81").encode(codec))
    first, _, last = text.splitlines()
    assert format_file_patch(*sides, exact=False).endswith(f" {first}\n-port = 80\n+port = 81\n {last}\n")
    assert "GIT binary patch" in format_file_patch(*sides, exact=True)


@pytest.mark.parametrize(("old", "new"), [(b"\0\1", b"\0\2"), (b"same\n", "same\n".encode("utf-16"))])
def test_undisplayable_change_is_reported_as_binary(old, new):
    patch = format_file_patch(make_side(old), make_side(new), exact=False)
    assert patch == "diff --git a/f b/f\nBinary files a/f and b/f differ\n"


def test_small_change_to_large_binary_gives_small_patch():
    assert (
        len(
            format_file_patch(
                make_side(RANDOM_BYTES), make_side(RANDOM_BYTES[:500] + b"x" + RANDOM_BYTES[500:]), exact=True
            )
        )
        < 400
    )


@needs_git
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (None, make_side(b"")),
        (make_side(b""), None),
        (None, make_side(b"a\n", "new/directory/f", SCRIPT)),
        (make_side(b"a"), None),
        (make_side(b""), make_side(b"a")),
        (make_side(b"a\n"), make_side(b"")),
        (make_side(b"a\n"), make_side(b"a\n", mode=SCRIPT)),
        (make_side(b"a\n"), make_side(b"a\n", "g")),
        (make_side(b"a\n", mode=SCRIPT), make_side(b"b\n", "g")),
        (make_side(b"-- a\n\\ b\n"), make_side(b"++ a\n@@ b\n")),
        (None, make_side(b"target", mode=SYMLINK)),
        (make_side(b"here", mode=SYMLINK), make_side(b"there", mode=SYMLINK)),
        (make_side(b"a\n"), make_side(b"target", mode=SYMLINK)),
        (make_side(b"target", mode=SYMLINK), make_side(b"target")),
        (None, make_side(RANDOM_BYTES)),
        (make_side(RANDOM_BYTES), None),
        (make_side(RANDOM_BYTES), make_side(b"")),
        (
            make_side(RANDOM_BYTES),
            make_side(RANDOM_BYTES[:70_000] + b"x" * 300 + RANDOM_BYTES[70_001:], "g", SCRIPT),
        ),
        (make_side(b"caf\xe9\n"), make_side("café\n".encode())),
        (make_side(make_numbered_lines(3000) + b"a\0b\n"), make_side(make_numbered_lines(3000) + b"a\0c\n")),
    ],
)
def test_git_applies_each_kind_of_change(tmp_path, old, new):
    assert_git_applies(tmp_path, [(old, new), (make_side(b"1\n", "next"), make_side(b"2\n", "next"))])


@needs_git
@pytest.mark.parametrize(
    "name", ["a b", " a ", "日本 語", 'a "b"', "a\\b", "a\tb\n", "a\r", "x b", "\x7f\x85"]
)
def test_git_applies_patch_with_special_characters_in_names(tmp_path, name):
    changes = [
        (make_side(b"a\n", f"1{name}"), make_side(b"b\n", f"1{name}")),
        (make_side(b"\0", f"2{name}"), make_side(b"\0\0", f"2{name}")),
        (None, make_side(b"", f"{name}/{name}")),
        (make_side(b"a\n", "plain"), make_side(b"b\n", f"3{name}")),
        (make_side(b"a\n", f"{name}4"), make_side(b"a\n", "plain too")),
    ]
    assert_git_applies(tmp_path, changes)


lines = st.lists(
    st.sampled_from([b"a\n", b"a\n", b"b\n", b"\n", b"c\r\n", b"\r", b"d", "é\n".encode()]), max_size=30
)
contents = st.none() | lines.map(b"".join) | st.binary()
single_edit_pairs = st.tuples(lines, lines, lines).map(
    lambda parts: (b"".join(parts[0] + parts[2]), b"".join(parts[0] + parts[1][:2] + parts[2]))
)


@needs_git
@settings(SEEDED_SETTINGS, max_examples=60)
@given(st.lists(st.tuples(contents, contents) | single_edit_pairs, min_size=4, max_size=8), st.integers(1, 4))
def test_git_applies_any_content(tmp_path_factory, pairs, context):
    changes = [
        [None if data is None else make_side(data, str(number)) for data in pair]
        for number, pair in enumerate(pairs)
    ]
    assert_git_applies(tmp_path_factory.mktemp("tree"), changes, context)


@needs_git
def test_git_applies_patch_without_context(tmp_path):
    new = b"0\n" + make_numbered_lines(9).replace(b"3\n", b"").replace(b"6\n", b"6\nx\n")
    assert_git_applies(tmp_path, [(make_side(make_numbered_lines(9)), make_side(new))], context=0)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("abc", "abc", []),
        ("abcde", "aXYcdZ", [(2, 3), (6, 6)]),
        ("abc", "ac", [(1, 2)]),
        ("abc", "bc", [(1, 1)]),
        ("abc", "ab", [(2, 2)]),
        ("abcde", "ace", [(1, 3)]),
        ("", "ab", [(1, 2)]),
        ("ab", "", []),
    ],
)
def test_changed_line_ranges_cover_edits_and_deletion_neighbours(old, new, expected):
    assert (
        find_changed_line_ranges(*("".join(f"{line}\n" for line in side) for side in (old, new))) == expected
    )
