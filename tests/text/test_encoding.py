"""Encoding detection and binary detection."""

import codecs

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.text.samples import LEGACY_TEXT, SEEDED_SETTINGS
from txfs.core.errors import TxfsError
from txfs.text.encoding import DecodedText, decode, is_binary

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


@pytest.mark.parametrize("text", ["", "plain\n", "café\r\n日本語\r😀"])
def test_valid_utf8_is_not_guessed(text):
    assert decode(text.encode()) == DecodedText(text, "utf-8", b"", is_guessed=False)


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["", "é\r\n😀"])
def test_bom_selects_codec_and_is_stripped(codec, text):
    bom = "\ufeff".encode(codec)
    data = bom + text.encode(codec)
    assert not is_binary(data)
    assert decode(data) == DecodedText(text, codec, bom, is_guessed=False)


@pytest.mark.parametrize(("codec", "text"), LEGACY_TEXT.items())
def test_legacy_encodings_are_guessed_unless_explicit(codec, text):
    data = text.encode(codec)
    guess = decode(data)
    assert (guess.text, guess.is_guessed) == (text, True)
    assert guess.text.encode(guess.encoding) == data
    assert decode(data, codec) == DecodedText(text, codec, b"", is_guessed=False)


@pytest.mark.parametrize(
    ("data", "name", "expected"),
    [
        (b"\xfe\xff\0a", "UTF-16", DecodedText("a", "utf-16-be", codecs.BOM_UTF16_BE, False)),
        (b"a\0", "utf-16", DecodedText("a", "utf-16-le", b"", False)),
        (b"\0a", "utf_16_be", DecodedText("a", "utf-16-be", b"", False)),
        (b"\xef\xbb\xbfa", "utf-8-sig", DecodedText("a", "utf-8", codecs.BOM_UTF8, False)),
        (b"\xc3\xa9", "latin-1", DecodedText("Ã©", "iso8859-1", b"", False)),
        (b"", "gbk", DecodedText("", "gbk", b"", False)),
    ],
)
def test_explicit_encoding_is_normalized_and_used(data, name, expected):
    assert decode(data, name) == expected


@pytest.mark.parametrize("name", ["", "klingon", "hex", "rot13", "base64", "unicode_escape", "idna", "a\0b"])
def test_non_text_encoding_name_is_rejected(name):
    with pytest.raises(TxfsError, match=r"Unknown text encoding.*\[invalid\]"):
        decode(b"abc", name)


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (PNG, None, "File is binary, not text"),
        (PNG, "latin-1", "File is binary, not text"),
        (b"caf\xc3\xa9", "ascii", "File is not valid ascii"),
        (b"a\0b", "utf-16", "File is not valid utf-16-le"),
        ("hi".encode("utf-16"), "utf-8", "File is not valid utf-8"),
    ],
)
def test_undecodable_bytes_are_rejected(data, name, cause):
    with pytest.raises(TxfsError) as caught:
        decode(data, name)
    assert (caught.value.code, caught.value.cause) == ("encoding", cause)


def test_only_first_8000_bytes_are_checked_for_nul():
    assert is_binary(b"a" * 7999 + b"\0")
    assert not is_binary(b"a" * 8000 + b"\0")


def test_file_with_invalid_byte_is_decodable():
    decoded = decode(b"first\nbad \xff byte\nlast\n")
    assert decoded.is_guessed
    assert decoded.text.startswith("first\nbad ") and decoded.text.endswith(" byte\nlast\n")


@SEEDED_SETTINGS
@given(st.sampled_from([b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF32_BE]), st.binary())
def test_any_non_binary_data_decodes(bom, body):
    if not is_binary(data := bom + body):
        decoded = decode(data)
        if not (decoded.is_guessed or decoded.has_invalid_bytes):
            assert decoded.bom + decoded.text.encode(decoded.encoding) == data
