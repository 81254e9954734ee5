"""Detect encodings and binary content, and convert between bytes and text."""

import codecs
import re
from dataclasses import dataclass, replace

from txfs.core.errors import TxfsError

UTF8 = "utf-8"
BOM_CHARACTER = "\ufeff"
REPLACEMENT_CHARACTER = "\ufffd"

BINARY_SAMPLE_BYTES = 8000  # The same as git.
_WIDE_SAMPLE_BYTES = 1024  # Small, because a search samples every binary file.
# Short legacy text can be partly valid UTF-8 by coincidence, so a lower ratio leaves UTF-8 uncertain.
_MIN_CONTINUATION_BYTES_PER_ERROR = 4
_MIN_EVIDENCE_BYTES = 32
_DECLARED_CONFIDENCE = 0.95  # chardet's confidence in a declaration such as `# coding: gbk`.
_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f]+")
_ASCII_BYTES = bytes(range(0x80))
# UTF-32 comes first, because its little-endian BOM begins with that of UTF-16.
_BOMS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    UTF8: codecs.BOM_UTF8,
}
# The codecs that write a BOM, each with those that write the same text without one.
_BOM_WRITERS = {
    "utf-8-sig": (UTF8,),
    "utf-16": ("utf-16-le", "utf-16-be"),
    "utf-32": ("utf-32-le", "utf-32-be"),
}
# Python counts these as text encodings, but no file is stored in them.
_NOT_CHARSETS = {"idna", "punycode", "raw-unicode-escape", "unicode-escape"}


@dataclass(frozen=True)
class DecodedText:
    """`text` keeps its line endings and has no BOM. `encoding` names a codec that writes no BOM."""

    text: str
    encoding: str
    bom: bytes
    is_guessed: bool
    is_uncertain: bool = False
    """The guess has too little evidence for new non-ASCII text to be encoded with it."""
    has_invalid_bytes: bool = False
    """`text` has U+FFFD for each byte sequence that is not valid in `encoding`."""

    @property
    def is_valid_utf8(self) -> bool:
        """Whether the bytes were UTF-8 with no invalid sequence."""
        return self.encoding == UTF8 and not self.has_invalid_bytes


def is_wide_codec(codec: str) -> bool:
    """Whether `codec` is UTF-16 or UTF-32, in which ordinary text contains NUL bytes."""
    return codec.startswith(("utf-16", "utf-32"))


def is_binary(data: bytes) -> bool:
    """Whether there is a NUL near the start, and the data is not UTF-16 or UTF-32."""
    return _has_early_nul(data) and detect_wide_codec(data) is None


def detect_wide_codec(data: bytes) -> str | None:
    """Return the UTF-16 or UTF-32 codec that the BOM names, or that explains a NUL near the start."""
    codec: str | None = _detect_bom_codec(data)
    if codec == UTF8 and _has_early_nul(data):
        codec = _detect_codec(data[:_WIDE_SAMPLE_BYTES])[0]
    return codec if codec and is_wide_codec(codec) else None


def is_text_with_nul(data: bytes) -> bool:
    """Whether binary `data` would be text without its NUL bytes."""
    sample = data[:BINARY_SAMPLE_BYTES].replace(b"\0", b"")
    return bool(sample) and _detect_codec(sample)[0] is not None


def describe_nul(data: bytes) -> str:
    """Describe the first NUL byte, which makes `data` binary."""
    return f"NUL byte at offset {data.index(0):,}"


def resolve_codec(encoding: str, data: bytes = b"") -> tuple[str, bytes]:
    """Return the codec for `encoding` and the BOM it implies. `data` determines an unspecified byte order."""
    try:
        "".encode(encoding)  # Unlike a lookup, this refuses codecs such as hex and rot13.
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        name = None
    if name is None or name in _NOT_CHARSETS:
        hint = "Use a name such as utf-8, utf-16, cp1252, gbk or shift_jis."
        raise TxfsError("invalid", f"Unknown text encoding {encoding!r}", hint=hint)
    codec = _get_bomless_codec(name, data)
    return codec, _BOMS[codec] if name in _BOM_WRITERS else b""


def decode(data: bytes, encoding: str | None = None, *, allow_nul: bool = False) -> DecodedText:
    """Decode in the named encoding; else by the BOM, else as UTF-8, else in the detected encoding."""
    explicit = None if encoding is None else resolve_codec(encoding, data)[0]
    bom_codec = _detect_bom_codec(data)
    has_bom = data.startswith(_BOMS[bom_codec])
    if _has_early_nul(data) and not (explicit and is_wide_codec(explicit)):
        wide_codec = detect_wide_codec(data)
        if wide_codec is None and not allow_nul:
            hint = f'It has a {describe_nul(data)}. For UTF-16, pass encoding "utf-16-le" or "utf-16-be".'
            raise TxfsError("encoding", "File is binary, not text", hint=hint)
        if wide_codec and explicit:
            raise _make_decode_error(explicit)
        if wide_codec and not has_bom:
            return replace(_decode_with_codec(data, wide_codec), is_guessed=True)

    decoded = _decode_with_codec(data, explicit or bom_codec)
    if explicit:
        is_malformed_unicode = explicit == bom_codec and (has_bom or explicit == UTF8)
        if (has_bom and explicit != bom_codec) or (decoded.has_invalid_bytes and not is_malformed_unicode):
            raise _make_decode_error(explicit)
    elif decoded.has_invalid_bytes and not has_bom:
        return _decode_invalid_utf8(data, decoded)
    return decoded


def _decode_with_codec(data: bytes, codec: str) -> DecodedText:
    bom = _BOMS[codec] if codec in _BOMS and data.startswith(_BOMS[codec]) else b""
    body = data[len(bom) :]
    try:
        return DecodedText(body.decode(codec), codec, bom, is_guessed=False)
    except UnicodeDecodeError:
        return DecodedText(
            body.decode(codec, "replace"), codec, bom, is_guessed=False, has_invalid_bytes=True
        )


def _decode_invalid_utf8(data: bytes, as_utf8: DecodedText) -> DecodedText:
    """Data whose non-ASCII sequences are mostly valid UTF-8 is UTF-8. Other data needs the detector."""
    valid_text = data.decode(UTF8, "ignore")
    invalid_count = len(as_utf8.text) - len(valid_text)
    valid_count = len(valid_text) - len(valid_text.encode("ascii", "ignore"))
    if valid_count >= invalid_count:
        # A sequence next to an invalid byte may be the misaligned half of a double-byte character.
        evidence = "".join(
            run for run in _NON_ASCII_RUN.findall(as_utf8.text) if REPLACEMENT_CHARACTER not in run
        )
        if len(evidence.encode()) - len(evidence) >= invalid_count * _MIN_CONTINUATION_BYTES_PER_ERROR:
            return as_utf8
    codec, is_certain = _detect_codec(data) if valid_count < invalid_count else (None, False)
    decoded = _decode_with_codec(data, codec) if codec else as_utf8
    return replace(decoded, is_guessed=True, is_uncertain=not is_certain or decoded.has_invalid_bytes)


def _detect_codec(data: bytes) -> tuple[str | None, bool]:
    """Return chardet's codec, or None for binary data, and whether it has enough evidence to write with."""
    import chardet  # Slow to import, and valid UTF-8 never needs it.

    result = chardet.detect(data, prefer_superset=True, compat_names=False)
    if result["encoding"] is None:
        return None, False
    evidence_bytes = len(data[: chardet.DEFAULT_MAX_BYTES].translate(None, _ASCII_BYTES))
    required_bytes = 1 if result["confidence"] >= _DECLARED_CONFIDENCE else _MIN_EVIDENCE_BYTES
    is_certain = evidence_bytes >= required_bytes and result["confidence"] > chardet.MINIMUM_THRESHOLD
    return _get_bomless_codec(codecs.lookup(result["encoding"]).name, data), is_certain


def trim_partial_character(sample: bytes) -> bytes:
    """Remove the last character of `sample` if it may be truncated."""
    if b"\0" in sample:
        high_surrogate = 0xD8 in (sample[-1] & 0xFC, sample[-2] & 0xFC)
        return sample[:-2] if high_surrogate else sample
    if line_end := sample.rfind(b"\n") + 1:
        return sample[:line_end]
    return sample.rstrip(bytes(range(0x80, 0xC0)))[:-1]


def encode(text: str, codec: str) -> bytes:
    """Encode `text`, or raise an error that names the first character that `codec` cannot encode."""
    try:
        data = text.encode(codec)
    except UnicodeEncodeError as error:
        raise _make_encode_error(codec, text[error.start]) from None
    # Some codecs silently substitute a character: Shift-JIS turns a yen sign into a backslash.
    if codec not in _BOMS and (round_trip := data.decode(codec, "replace")) != text:
        altered = (sent for sent, read in zip(text, round_trip, strict=False) if sent != read)
        raise _make_encode_error(codec, next(altered, text[-1]))
    return data


def _detect_bom_codec(data: bytes) -> str:
    return next((codec for codec, bom in _BOMS.items() if data.startswith(bom)), UTF8)


def _has_early_nul(data: bytes) -> bool:
    return data.find(0, 0, BINARY_SAMPLE_BYTES) >= 0


def _get_bomless_codec(codec: str, data: bytes) -> str:
    choices = _BOM_WRITERS.get(codec, (codec,))
    bom_codec = _detect_bom_codec(data)
    return bom_codec if bom_codec in choices else choices[0]


def _make_decode_error(codec: str) -> TxfsError:
    hint = "Name another encoding, or omit `encoding` to have it detected."
    return TxfsError("encoding", f"File is not valid {codec}", hint=hint)


def _make_encode_error(codec: str, character: str) -> TxfsError:
    hint = (
        "That is half of a surrogate pair; send the whole character."
        if "\ud800" <= character <= "\udfff"
        else 'Use another character, pass the right `encoding`, or rewrite the file with encoding "utf-8".'
    )
    return TxfsError("encoding", f"{codec} cannot encode {character!r} (U+{ord(character):04X})", hint=hint)
