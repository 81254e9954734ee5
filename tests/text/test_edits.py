"""Edits, rewrites and appends: matching, line endings, indentation and encodings."""

import codecs

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.text.samples import LEGACY_TEXT, SEEDED_SETTINGS, TAKA, TAKA_OTHER_BYTES
from txfs import Replace
from txfs.core.errors import TxfsError
from txfs.text.edits import EditResult, append_content, apply_edits, rewrite_content
from txfs.text.encoding import decode, is_binary

BOM = codecs.BOM_UTF8


def apply_edit(data, old, new, *, replace_all=False, encoding=None):
    return apply_edits(data, [Replace(old, new, replace_all)], encoding).data


def expect_error(code, function, *arguments, **options):
    with pytest.raises(TxfsError) as caught:
        function(*arguments, **options)
    assert caught.value.code == code
    return caught.value


def encode_utf16_be(text):
    return codecs.BOM_UTF16_BE + text.encode("utf-16-be")


class TestMatching:
    def test_edits_apply_in_sequence(self):
        assert apply_edits(b"a b", [Replace("a", "c d"), Replace("d b", r"\1$&")]) == EditResult(
            rb"c \1$&", None
        )

    def test_error_names_failing_edit(self):
        error = expect_error("no_match", apply_edits, b"a b", [Replace("a", "c"), Replace("a", "d")])
        assert error.cause.startswith("Edit 2 of 2")

    @pytest.mark.parametrize(
        ("data", "old", "location"),
        [
            (b"x\ny\nx\n", "x", "lines 1, 3"),
            (b"-\r\nx\r\nx\nx\r\n", "x\nx", "lines 2, 3"),
            (b"aaa", "aa", "line 1"),
            (b"x\n" * 99, "x", "9, 10 and more"),
        ],
    )
    def test_multiple_matches_report_line_numbers(self, data, old, location):
        assert expect_error("ambiguous", apply_edit, data, old, "z").cause.endswith(location)

    def test_replace_all_does_not_overlap_or_rematch(self):
        assert apply_edit(b"aaaaa", "aa", "aab", replace_all=True) == b"aabaaba"
        expect_error("no_match", apply_edit, b"abc", "x", "y", replace_all=True)

    def test_no_match_reports_nearest_lines(self):
        data = b"import os\n\n\ndef total(items):\n    return sum(items)\n\n\nprint(1)\n"
        error = expect_error("no_match", apply_edit, data, "def total(item):\n    return sum(item)", "z")
        assert error.detail == "Nearest lines:\n3: \n4: def total(items):\n5:     return sum(items)\n6: \n"

    def test_long_near_match_reports_first_difference(self):
        text = "".join(f"row {number}\n" for number in range(1, 100))
        error = expect_error(
            "no_match", apply_edit, text.encode(), text.replace("row 70", "row seventy"), "z"
        )
        assert "70: row 70\n" in error.detail and error.detail.count("\n") < 15

    def test_repeated_edit_is_reported_as_already_applied(self):
        assert (
            "already at line 2"
            in expect_error("no_match", apply_edit, b"a\nsize = 2\n", "size = 1", "size = 2").hint
        )

    def test_empty_old_text_matches_only_empty_file(self):
        expect_error("invalid", apply_edit, b"a", "", "b")
        assert apply_edit(b"", "", "b\n") == b"b\n"
        assert apply_edit(BOM, "", "b") == BOM + b"b"
        assert expect_error("no_match", apply_edit, b"", "a", "b").detail == "The file is empty."

    @pytest.mark.parametrize("encoding", [None, "utf-8"])
    def test_binary_file_is_rejected(self, encoding):
        expect_error("encoding", apply_edit, b"a\0b", "a", "c", encoding=encoding)

    def test_replace_all_with_many_matches_on_one_line(self):
        data = b"top\r\n" + b"item, " * 100_000
        assert apply_edit(data, ", ", ",\n", replace_all=True) == b"top\r\n" + b"item,\r\n" * 100_000


class TestLineEndings:
    @pytest.mark.parametrize(
        ("data", "old", "new", "expected"),
        [
            (b"a\r\nb\r\n", "a\nb\n", "a\nx\nb\n", b"a\r\nx\r\nb\r\n"),
            (b"a\r\nb\r\n", "a\r\nb", "x\ny\r\nz", b"x\r\ny\r\nz\r\n"),
            (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
            (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
            (b"a\nb\n", "a\r\nb", "a\r\nc", b"a\nc\n"),
            (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
            (b"a\rb\nc\n", "c", "c\nd", b"a\rb\nc\nd\n"),
            (b"a\r\nb\nc\r\n", "b", "b\nx", b"a\r\nb\nx\nc\r\n"),
            (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd\n", "x\na\nb\nC\ny\nd\n", b"x\r\na\r\nb\nC\r\ny\r\nd\n"),
            (b"a\r\nb\nc\r\n", "a\nb\nc", "b\nc", b"b\nc\r\n"),
        ],
    )
    def test_replacement_uses_line_endings_of_match(self, data, old, new, expected):
        assert apply_edit(data, old, new) == expected

    def test_each_match_uses_its_own_line_ending(self):
        assert apply_edit(b"x\r\nx\n", "x", "y\nz", replace_all=True) == b"y\r\nz\r\ny\nz\n"

    def test_edit_of_only_line_endings_converts_them(self):
        assert apply_edit(b"a\r\nb\n", "\r\n", "\n", replace_all=True) == b"a\nb\n"
        assert apply_edit(b"a\r\nb\n", "\n", "\r\n", replace_all=True) == b"a\r\nb\r\n"

    @SEEDED_SETTINGS
    @given(
        st.lists(st.sampled_from(["a", "é", " ", "\n", "\r\n"]), min_size=1),
        st.text("aé\n", min_size=1, max_size=3),
        st.text("aX\n"),
    )
    def test_edit_equals_str_replace_modulo_line_endings(self, fragments, old, new):
        text = "".join(fragments) + old
        result = apply_edit(text.encode(), old, new, replace_all=True).decode()
        assert result.replace("\r\n", "\n") == text.replace("\r\n", "\n").replace(old, new)
        assert apply_edit(text.encode(), old, old, replace_all=True) == text.encode()


class TestIndentation:
    @pytest.mark.parametrize(
        ("text", "old", "new", "expected"),
        [
            (
                "\tif a:\n\t\tb\n",
                "    if a:\n        b",
                "    if a:\n        c\n    d",
                "\tif a:\n\t\tc\n\td\n",
            ),
            ("f:\n\tb\n", "    b\n", "    if a:\n        b\nend\n", "f:\n\tif a:\n\t\tb\nend\n"),
            ("f:\n\tb\n", "  b", "  if a:\n    b", "f:\n\tif a:\n\t\tb\n"),
            ("f:\n    b\n", "\tb", "\tif a:\n\t\tb", "f:\n    if a:\n        b\n"),
            ("f:\n  b\n", "\tb", "\tif a:\n\t\tb", "f:\n  if a:\n    b\n"),
            ("  a\n    b\n", "    a\n        b", "    a\n        b\n            c", "  a\n    b\n      c\n"),
            ("\t/*\n\t * a\n", "    /*\n     * a", "    /* b\n     * c\n     */", "\t/* b\n\t * c\n\t */\n"),
            # The whole block was sent without its outer indentation.
            ("\tif a:\n\t\tb\n", "if a:\n    b", "z\nif a:\n    b\nc", "\tz\n\tif a:\n\t\tb\n\tc\n"),
            ("    a\n    b\n    c\n", "a\nb\n", "b\n", "    b\n    c\n"),
            ("    a\n    b\n    c\n", "a\nb\n", "", "    c\n"),
            # Only the first line was.
            ("\tif a:\n\t\tb\n", "if a:\n        b", "if z:\n        b\n    c", "\tif z:\n\t\tb\n\tc\n"),
            ("x = f(\n\ta)\n", "f(\n    a", "g(\n    a,\n    b", "x = g(\n\ta,\n\tb)\n"),
            ("a\n\tb\n", "\n    b", "\n    c", "a\n\tc\n"),
            ("a\n\tb\n", "a\n    ", "a\n    x\n    ", "a\n\tx\n\tb\n"),
            # Trailing space stays on lines that the edit only repeats.
            ("a  \n \nb\t\nc\n", "a\n\nb\n", "a\n\nB\n", "a  \n \nB\nc\n"),
            ("a\nb\n", "a  ", "c", "c\nb\n"),
            ("-\r\n\ta \r\n\tb\r\n", "    a\n    b", "    a\n\n    c", "-\r\n\ta \r\n\r\n\tc\r\n"),
        ],
    )
    def test_unique_loose_match_uses_file_indentation(self, text, old, new, expected):
        assert apply_edit(text.encode(), old, new).decode() == expected

    def test_exact_match_takes_precedence_over_loose_match(self):
        assert apply_edit(b"\ta\n    a\n", "    a", "    b") == b"\ta\n    b\n"

    @pytest.mark.parametrize("replace_all", [False, True])
    def test_multiple_loose_matches_are_rejected(self, replace_all):
        error = expect_error(
            "no_match", apply_edit, b"\ta\nb\n\t\ta\n", "    a", "    z", replace_all=replace_all
        )
        assert error.detail == "Nearest lines:\n1: \ta\n3: \t\ta\n"

    @pytest.mark.parametrize(
        ("data", "old"),
        [(b"a  b\n", "a b"), (b"xa\n", "  a"), (b"ab\n", "a "), (b"a\n\nb\n", "a\nb"), (b"a\n", " ")],
    )
    def test_inner_whitespace_must_match_exactly(self, data, old):
        expect_error("no_match", apply_edit, data, old, "z")

    @SEEDED_SETTINGS
    @given(*[st.lists(st.integers(1, 4), min_size=1, max_size=15)] * 2)
    def test_four_spaces_become_tabs(self, old_depths, new_depths):
        def make_block(depths, unit):
            return "".join(f"{unit * depth}line {index}\n" for index, depth in enumerate(depths))

        result = apply_edit(
            make_block(old_depths, "\t").encode(),
            make_block(old_depths, "    "),
            make_block(new_depths, "    "),
        )
        assert result.decode() == make_block(new_depths, "\t")


class TestEncodings:
    @pytest.mark.parametrize(("codec", "text"), LEGACY_TEXT.items())
    def test_guessed_encoding_is_preserved_and_reported(self, codec, text):
        word = text[2:8]
        result = apply_edits(text.encode(codec), [Replace("80", f"81 {word}"), Replace(f"# {word}", "#")])
        assert result.data == text.replace("80", f"81 {word}").replace(f"# {word}", "#").encode(codec)
        assert result.guessed_encoding == decode(text.encode(codec)).encoding

    def test_utf16_preserves_bom_and_byte_order(self):
        assert apply_edit(encode_utf16_be("é\r\n😀\r\n"), "é\n😀", "ü\n😀") == encode_utf16_be("ü\r\n😀\r\n")

    @pytest.mark.parametrize("quoted_bom", ["", "\ufeff"])
    def test_first_line_matches_with_or_without_bom(self, quoted_bom):
        assert apply_edit(BOM + b"a\n", f"{quoted_bom}a", f"{quoted_bom}b") == BOM + b"b\n"

    def test_trail_byte_of_character_does_not_match(self):
        assert "表".encode("shift_jis").endswith(b"\\")
        assert apply_edit("表\\".encode("shift_jis"), "\\", "/", encoding="shift_jis") == "表/".encode(
            "shift_jis"
        )

    @pytest.mark.parametrize(
        ("codec", "character"), [("cp1252", "日"), ("gbk", "😀"), ("shift_jis", "¥"), ("utf-8", "\ud83d")]
    )
    def test_unencodable_character_is_rejected(self, codec, character):
        error = expect_error("encoding", apply_edit, b"a", "a", f"b{character}c", encoding=codec)
        assert f"U+{ord(character):04X}" in str(error).encode().decode()

    def test_invalid_byte_is_preserved_under_wrong_guess(self):
        data = "naïve — 日本語\nport = 80\n".encode() + b"\xff\n"
        assert apply_edit(data, "80", "81") == data.replace(b"80", b"81")
        assert apply_edit(data, "naïve", "café", encoding="utf-8") == data.replace(
            "naïve".encode(), "café".encode()
        )

    @pytest.mark.parametrize("stray", [b"\x81", b"\xe2\x81", b"\xf0\x9f\x81"])
    def test_bytes_decoded_as_replacement_characters_are_preserved(self, stray):
        prefix = "x = 'é'\n".encode() * 30_000
        data = prefix + stray + b"a" + stray + b"\nb\nc" + stray
        assert decode(data).text.endswith("\ufffda\ufffd\nb\nc\ufffd")
        edits = [Replace("a", "ü"), Replace("\ufffd\nb", "\ufffd\nB"), Replace("c\ufffd", "C")]
        assert apply_edits(data, edits).data == prefix + stray + "ü".encode() + stray + b"\nB\nC"

    @SEEDED_SETTINGS
    @given(st.lists(st.sampled_from([TAKA_OTHER_BYTES, TAKA.encode("cp932"), b"\x95\\", b"x", b"\r\n"])))
    def test_duplicate_byte_sequences_of_character_are_preserved(self, fragments):
        data = b"x" + b"".join(fragments)
        assert apply_edit(data, "x", "語", replace_all=True, encoding="cp932") == data.replace(
            b"x", b"\x8c\xea"
        )

    def test_noncanonical_byte_sequence_matches(self):
        assert TAKA.encode("cp932") != TAKA_OTHER_BYTES
        data = TAKA_OTHER_BYTES + b"1\n" + TAKA_OTHER_BYTES + b"2\n"
        assert (
            apply_edit(data, f"{TAKA}1\n{TAKA}2", f"{TAKA}1\n3", encoding="cp932")
            == TAKA_OTHER_BYTES + b"1\n3\n"
        )

    def test_stateful_codec_is_edited_only_if_it_round_trips(self):
        data = "日本語\n".encode("iso2022_jp")
        assert apply_edit(data, "本", "x", encoding="iso2022_jp") == "日x語\n".encode("iso2022_jp")
        older_escapes = data.replace(b"\x1b$B", b"\x1b$@")
        expect_error("encoding", apply_edit, older_escapes, "本", "x", encoding="iso2022_jp")


class TestRewrite:
    @pytest.mark.parametrize("old", [None, b"", b"\0\r\n"])
    @pytest.mark.parametrize("content", ['{"a": 1}', "null", "", "a\r\nb\né"])
    def test_new_and_binary_files_get_content_verbatim(self, old, content):
        assert rewrite_content(old, content) == EditResult(content.encode(), None)

    @pytest.mark.parametrize(
        ("old", "content", "expected"),
        [
            (b"a\r\nb\r\n", "x\ny", b"x\r\ny"),
            (b"a\r\nb", "a\r\nb\nc\n", b"a\r\nb\r\nc\r\n"),
            (b"a\nb\n", "a\r\nb\n", b"a\r\nb\n"),
            (b"a\rb\r", "a\nc\n", b"a\rc\r"),
            (b"a\nb\r\nc\nd\r\n", "b\nx\nc\nD\n", b"b\r\nx\r\nc\nD\r\n"),
            (BOM + b"a", "b", BOM + b"b"),
            (BOM + b"a", "\ufeffb", BOM + b"b"),
            (BOM + b"a", "", BOM),
            (encode_utf16_be("a\r\n"), "é\n", encode_utf16_be("é\r\n")),
            (encode_utf16_be(""), "a", encode_utf16_be("a")),
        ],
    )
    def test_bom_encoding_and_line_endings_are_preserved(self, old, content, expected):
        assert rewrite_content(old, content) == EditResult(expected, None)

    @pytest.mark.parametrize(
        ("old", "encoding", "expected"),
        [
            (None, "utf-16", b"\xff\xfe\xe9\0\n\0"),
            (None, "utf-16-be", b"\0\xe9\0\n"),
            (None, "utf-8-sig", BOM + b"\xc3\xa9\n"),
            (b"ab\r\n", "utf-8-sig", BOM + b"\xc3\xa9\r\n"),
            (b"ab\r\n", "utf-16", b"\xff\xfe\xe9\0\r\0\n\0"),
            (b"ab\r", "cp1252", b"\xe9\r"),
            (b"a\0\r\0\n\0", "utf-16-le", b"\xe9\0\r\0\n\0"),
            (b"caf\xe9\r\n", "utf-8", b"\xc3\xa9\r\n"),
            (b"caf\x81\r\n", "cp1252", b"\xe9\r\n"),
            (BOM + b"a\n", "utf-8", BOM + b"\xc3\xa9\n"),
            (BOM + b"a\n", "cp1252", b"\xe9\n"),
            (encode_utf16_be("a\r\n"), "utf-16", encode_utf16_be("é\r\n")),
            (encode_utf16_be("a\r\n"), "utf-8", b"\xc3\xa9\r\n"),
        ],
    )
    def test_explicit_encoding_is_used_for_output(self, old, encoding, expected):
        assert rewrite_content(old, "é\n", encoding) == EditResult(expected, None)

    def test_guessed_encoding_is_preserved(self):
        old = LEGACY_TEXT["shift_jis"].encode("shift_jis")
        assert rewrite_content(old, "語") == EditResult(b"\x8c\xea", decode(old).encoding)
        assert "'😀'" in expect_error("encoding", rewrite_content, old, "😀").cause

    def test_unchanged_lines_preserve_noncanonical_bytes(self):
        result = rewrite_content(TAKA_OTHER_BYTES + b"\r\na\r\n", f"{TAKA}\nb\n", "cp932")
        assert result.data == TAKA_OTHER_BYTES + b"\r\nb\r\n"

    def test_base64_content_is_written_verbatim(self):
        assert rewrite_content(BOM + b"a\r\n", "AAo\n K/w==\r\n", "base64").data == b"\0\n\n\xff"

    @pytest.mark.parametrize("content", ["AAo", "AA*o=", "AAo=AAo=", "é"])
    def test_invalid_base64_is_rejected(self, content):
        expect_error("invalid", rewrite_content, None, content, "base64")

    @SEEDED_SETTINGS
    @given(
        st.sampled_from([b"", BOM, codecs.BOM_UTF16_LE]),
        st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", BOM, TAKA_OTHER_BYTES]) | st.binary(max_size=4)),
    )
    def test_writing_back_decoded_text_preserves_bytes(self, bom, fragments):
        data = bom + b"".join(fragments)
        assume(not is_binary(data))
        assert rewrite_content(data, decode(data).text).data == data


class TestAppend:
    @pytest.mark.parametrize(
        ("old", "content", "encoding", "expected"),
        [
            (None, "a", None, b"a"),
            (b"", "a", "utf-8-sig", BOM + b"a"),
            (b"a", "b", None, b"ab"),
            (b"a\n", "b\r\n", None, b"a\nb\r\n"),
            (b"a\nb\r\nc", "\nd\r\n", None, b"a\nb\r\nc\r\nd\r\n"),
            (b"a\r", "b\n", None, b"a\rb\r"),
            (BOM + b"a", "\ufeffb", "utf-8-sig", BOM + b"ab"),
            (encode_utf16_be("a\r\n"), "é\n", None, encode_utf16_be("a\r\né\r\n")),
            (encode_utf16_be("a"), "é", "utf-16", encode_utf16_be("aé")),
            (b"a\0", "b", "utf-16", b"a\0b\0"),
            (b"\0\r\n", "é\n", "utf-8", b"\0\r\n\xc3\xa9\n"),
            (b"a", "AP8=", "base64", b"a\0\xff"),
            (TAKA_OTHER_BYTES, "語", "cp932", TAKA_OTHER_BYTES + b"\x8c\xea"),
        ],
    )
    def test_append_uses_file_encoding_and_line_ending(self, old, content, encoding, expected):
        assert append_content(old, content, encoding) == EditResult(expected, None)

    def test_guessed_encoding_is_preserved(self):
        old = LEGACY_TEXT["shift_jis"].encode("shift_jis")
        assert append_content(old, "語") == EditResult(old + b"\x8c\xea", decode(old).encoding)
        expect_error("encoding", append_content, old, "😀")

    def test_utf8_append_to_utf16_is_rejected(self):
        expect_error("encoding", append_content, encode_utf16_be("a"), "b", "utf-8")
