"""One example for each rule of reverting and blaming."""

import codecs
import random
import time
import tracemalloc

import pytest

from txfs.text.revert.merge import FileVersion, RevertConflict, blame_lines, revert_versions


def make_versions(*versions):
    """Number the versions from 1. A tuple is an undo: its content, then the ids it reverts."""
    undos = [version if isinstance(version, tuple) else (version,) for version in versions]
    return [
        FileVersion(version_id, content, frozenset(reverts))
        for version_id, (content, *reverts) in enumerate(undos, 1)
    ]


def revert_first(base, *versions):
    return revert_versions(base, iter(make_versions(*versions)), {1})


def get_blocking_ids(conflicts):
    assert isinstance(conflicts, list)
    return sorted({version_id for conflict in conflicts for version_id in conflict.blocking_ids})


def make_content(letters):
    """Return one line per letter."""
    return "".join(f"{letter}\n" for letter in letters).encode()


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        pytest.param("abc aBc ABC", "AbC", id="both neighbours changed"),
        pytest.param("abc aBc axByc", "axbyc", id="lines inserted on both sides"),
        pytest.param("abc aBc B", "b", id="both neighbours deleted"),
        pytest.param("abc ac Ac", "Abc", id="a deleted line's neighbour changed"),
        pytest.param("ad abcd abxcd", "axd", id="a line inserted inside an insertion"),
        pytest.param("abc ac axc ac", "abc", id="another insertion there was deleted again"),
        pytest.param("ac abc ac Ac", "Ac", id="an insertion already deleted"),
        pytest.param("a-b a--b ax--b", "ax-b", id="inserted beside repeated lines"),
        pytest.param("a--b a-b A-B", "A--B", id="changed around repeated lines"),
    ],
)
def test_revert_preserves_other_edits(versions, expected):
    assert revert_first(*map(make_content, versions.split())) == make_content(expected)


@pytest.mark.parametrize(
    "versions",
    [
        pytest.param("abc aBc aXc", id="changed"),
        pytest.param("abc aBc ac", id="replacement deleted"),
        pytest.param("ad abcd abd", id="insertion partly deleted"),
        pytest.param("acd abcd d", id="insertion deleted with older lines"),
        pytest.param("acde abcde acdeb", id="insertion moved"),
        pytest.param("abc aXYc aXzYc", id="inserted inside a replacement"),
        pytest.param("abc ac axc", id="inserted where a line must be restored"),
        pytest.param("abc ac AC", id="replaced across where a line must be restored"),
        pytest.param("a-b a--b a-xb", id="changed what may be the inserted copy"),
        pytest.param("a--b a-b ax-b", id="inserted where the deleted copy may have been"),
    ],
)
def test_overlapping_or_ambiguous_edit_conflicts(versions):
    assert get_blocking_ids(revert_first(*map(make_content, versions.split()))) == [2]


def test_insertion_conflicts_if_later_deletion_is_ambiguous():
    assert get_blocking_ids(revert_first(*map(make_content, ["ac", "abc", "abbc", "ac"]))) == [2, 3]


def test_conflict_reports_line_text_and_blocking_versions():
    result = revert_first(*map(make_content, ["abcde", "aBcDe", "zaXcDe", "zaYcDe", "zaYcWe", "ZaYcWe"]))
    assert result == [RevertConflict((2, 3), 3, "Y\n", "b\n"), RevertConflict((4,), 5, "W\n", "d\n")]


def test_multiple_targets_are_reverted_together():
    history = make_versions(*map(make_content, ["Abc", "AbC", "XbC"]))
    assert revert_versions(make_content("abc"), history, {1, 3}) == make_content("abC")


def test_move_is_deletion_plus_insertion():
    assert revert_first(*map(make_content, ["abc", "bca", "Bca"])) == make_content("aBc")


def test_undo_and_redo_preserve_line_identity():
    versions = [make_content("1bc"), make_content("2bc"), make_content("2bC"), (make_content("1bC"), 2)]
    assert revert_first(make_content("abc"), *versions) == make_content("abC")
    versions.append((make_content("2bC"), 4))
    assert get_blocking_ids(revert_first(make_content("abc"), *versions)) == [2]
    assert blame_lines(make_content("abc"), make_versions(*versions)) == [2, None, 3]
    versions.append((make_content("1bC"), 5))
    assert revert_first(make_content("abc"), *versions) == make_content("abC")


def test_redo_conflicts_after_its_base_version_is_undone():
    history = make_versions(
        make_content("1"), make_content("2"), (make_content("1"), 2), (make_content("a"), 1)
    )
    assert get_blocking_ids(revert_versions(make_content("a"), history, {3})) == [4]


def test_version_undone_twice_is_restored_by_reverting_first_undo():
    history = make_versions(make_content("A"), (make_content("a"), 1), (make_content("a"), 1))
    assert revert_versions(make_content("a"), history, {2}) == make_content("A")


def test_reverting_undo_reverses_only_its_own_toggles():
    history = make_versions(
        make_content("Ab"),
        make_content("AB"),
        (make_content("ab"), 1, 2),
        (make_content("AB"), 3),
        (make_content("aB"), 1),
        (make_content("ab"), 4),
    )
    assert revert_versions(make_content("ab"), history, {5}) == make_content("Ab")


def test_undo_may_reference_unknown_versions():
    assert revert_first(make_content("abc"), make_content("Abc"), (make_content("AbC"), 99)) == make_content(
        "abC"
    )
    assert revert_first(
        make_content("abc"), make_content("Abc"), make_content("Xbc"), (make_content("Abc"), 2, 99)
    ) == make_content("abc")


def test_forced_undo_is_ordinary_version():
    history = make_versions(make_content("Abc"), make_content("XbC"), (make_content("abc"), 1))
    assert blame_lines(make_content("abc"), history) == [3, None, 3]
    assert revert_versions(make_content("abc"), history, {3}) == make_content("XbC")


def test_line_identity_survives_undone_file_deletion():
    assert revert_first(
        make_content("ab"), make_content("Ab"), b"", (make_content("Ab"), 2), make_content("AB")
    ) == make_content("aB")


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        (b"a/b a/B a/B/c/", b"a/b/c/"),
        (b"a/b a/B a/B/c", b"a/b/c"),
        (b"a/b a/B a/B/", b"a/b/"),
        (b"a/b a/b/ A/b/", b"A/b"),
        (b"a/b/ a/b A/b", b"A/b/"),
        (b"a/b a/b/c/ a/b/c/d/", b"a/b/d/"),
        (b"a/b a/b/c a/b/c/d", b"a/b/d"),
        (b"a/b a/b/c/ A/b/c/", b"A/b"),
        (b"a/b/c a/b A/b", b"A/b/c"),
        (b"a// a//b/ a//b", b"a//"),
    ],
)
def test_final_newline_is_file_attribute(versions, expected, newline):
    contents = [version.replace(b"/", newline) for version in versions.split()]
    assert revert_first(*contents) == expected.replace(b"/", newline)


def test_final_carriage_return_is_not_newline():
    assert revert_first(b"a\nb\r", b"a\nB", b"A\nB") == b"A\nb\r"


def test_bom_is_file_attribute():
    bom = codecs.BOM_UTF8
    assert revert_first(
        bom + make_content("a"), bom + make_content("A"), bom + make_content("xA")
    ) == bom + make_content("xa")
    assert revert_first(make_content("a"), make_content("A"), bom + make_content("A")) == bom + make_content(
        "a"
    )
    assert revert_first(make_content("a"), bom + make_content("a"), bom + make_content("A")) == make_content(
        "A"
    )


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_wide_text_is_split_only_at_newlines(codec):
    def encode_wide(text):
        return f"\ufeff{text}".encode(codec)

    # Each of the characters U+4E0A and U+0A05 contains the byte 0x0A.
    base, first = encode_wide("a上bਅc\nd\n"), encode_wide("A上bਅc\nd\n")
    assert revert_first(base, first, encode_wide("A上bਅc\nD\n")) == encode_wide("a上bਅc\nD\n")
    assert revert_first(base, first, encode_wide("A上bਅC\nd\n")) == [
        RevertConflict((2,), 1, "A上bਅC\n", "a上bਅc\n")
    ]
    assert blame_lines(base, make_versions(first)) == [1, None]
    assert revert_first("é\nb\n".encode(), "É\nb\n".encode(), encode_wide("É\nb\n")) == encode_wide("é\nb\n")


def test_legacy_bytes_are_preserved():
    assert revert_first(b"\xe9\x81\n\xfc\n", b"\xc9\n\xfc\n", b"\xc9\n\xdc\n") == b"\xe9\x81\n\xdc\n"


def test_conflicts_in_legacy_text_are_decoded():
    common = "Это обычный текст на русском языке, достаточно длинный для распознавания.\n"
    versions = [f"{common}{word}\n".encode("cp1251") for word in ("один", "два", "три")]
    assert revert_first(*versions) == [RevertConflict((2,), 2, "три\n", "один\n")]


@pytest.mark.parametrize(
    ("old", "new"),
    [("cp1251", "utf-8"), ("utf-8", "cp1251"), ("cp1251", "koi8-r"), ("cp1251", "utf-16")],
)
def test_revert_across_encoding_conversion_conflicts(old, new):
    deleted_then_converted = "да\n-\nнет\n".encode(old), "-\nнет\n".encode(old), "-\nнет\n".encode(new)
    assert get_blocking_ids(revert_first(*deleted_then_converted)) == [2]
    converted_then_added = "да\n-\n".encode(old), "да\n-\n".encode(new), "да\n-\nнет\n".encode(new)
    assert get_blocking_ids(revert_first(*converted_then_added)) == [2]


def test_restoring_legacy_bytes_under_bom_conflicts():
    assert get_blocking_ids(revert_first(b"\xe9\na\n", b"a\n", codecs.BOM_UTF8 + b"a\n")) == [2]


@pytest.mark.parametrize(
    "versions",
    [
        pytest.param((b"a\nb\n", b"A\nb\n", b"A\r\nb\r\n"), id="changed, then converted"),
        pytest.param((b"a\nb\n", b"b\n", b"b\r\n"), id="deleted, then converted"),
        pytest.param((b"a\nb\r\nc\n", b"b\r\nc\n", b"b\r\nc\r\n"), id="deleted, then made uniform"),
        pytest.param((b"a\n", b"a\r\n", b"a\r\nb\r\n"), id="converted, then added to"),
    ],
)
def test_revert_across_line_ending_conversion_conflicts(versions):
    assert get_blocking_ids(revert_first(*versions)) == [2]


def test_existing_mixed_line_endings_are_preserved_or_restored():
    assert revert_first(b"a\r\nb\r\n", b"A\r\nb\r\n", b"A\r\nb\r\nc\n") == b"a\r\nb\r\nc\n"
    assert revert_first(b"a\r\nb\n", b"a\nb\n", b"a\nB\n") == b"a\r\nB\n"


def test_functions_with_identical_last_lines_merge():
    def make_source(*functions):
        return b"".join(b"int %s() {\n  %s();\n  return 0;\n}\n\n" % pair for pair in functions)

    first, added, last = (b"f", b"x"), (b"g", b"y"), (b"h", b"z")
    edited = (b"f", b"X"), (b"H", b"z")
    result = revert_first(
        make_source(first, last), make_source(first, added, last), make_source(edited[0], added, edited[1])
    )
    assert result == make_source(*edited)


def test_blame_does_not_attribute_repeated_lines_to_insertion():
    authors = blame_lines(make_content("a--b"), make_versions(make_content("a--x--b")))
    assert authors[3] == 1 and authors.count(1) == 3


def test_blame_counts_decoded_lines():
    assert blame_lines(b"a\nb", make_versions(b"a\nb\nc")) == [None, None, 1]
    assert blame_lines(b"a\n", make_versions(codecs.BOM_UTF8)) == []
    ebcdic = ("Hello there, this is some plain text.\n" * 6).encode("cp500")
    assert blame_lines(b"", make_versions(ebcdic)) == [1] * 6


def test_version_over_alignment_limit_changes_every_line():
    lines = [b"%d\n" % number for number in range(3_000)]
    base, shuffled = b"".join(lines), b"".join(random.Random(0).sample(lines, len(lines)))
    assert revert_first(b"a\n" + base, b"A\n" + base, b"A\n" + shuffled)[0].blocking_ids == (2,)
    assert revert_first(base, shuffled) == base


@pytest.mark.slow
def test_long_history_of_large_file_has_bounded_time_and_memory():
    lines = [b"    value_%06d = compute(value_%06d)\n" % (number, number) for number in range(25_000)]
    base = b"".join(lines)

    def generate_versions():
        content = bytearray(base)
        for version_id in range(1, 1_001):
            content[version_id * 23 * len(lines[0])] = ord("#")
            yield FileVersion(version_id, bytes(content))

    started = time.process_time()
    result = revert_versions(base, generate_versions(), {1})
    assert time.process_time() - started < 5
    assert result.count(b"#") == 999 and result.startswith(b"".join(lines[:46]))

    tracemalloc.start()
    try:
        assert blame_lines(base, generate_versions())[23_000] == 1_000
        assert tracemalloc.get_traced_memory()[1] < 30 * len(base)
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_many_edits_under_one_rewrite_are_one_conflict():
    base = b"".join(b"%d\n%d.\n" % (number, number) for number in range(15_000))
    edited = base.replace(b".", b"!")
    started = time.process_time()
    assert len(revert_first(base, edited, edited.replace(b"\n", b"\r\n"))) == 1
    assert time.process_time() - started < 10
