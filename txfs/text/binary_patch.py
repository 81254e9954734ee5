"""Encode git binary patches, for content that is not UTF-8 text."""

import base64
import hashlib
import string
import zlib

from txfs.text.lines import measure_common_ends

_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # "A" starts a row of 1 byte, "z" of 52.
_MAX_COPY_BYTES = 0xFFFFFF
_MAX_INSERT_BYTES = 0x7F
_COPY_OPCODE = b"\xff"  # With all four offset bytes and all three size bytes.
_MIN_COPIED_BYTES = 64


def format_binary_patch(old: bytes | None, new: bytes | None) -> str:
    """Return the index line and the forward and reverse blocks. None is an absent file."""
    before, after = old or b"", new or b""
    blocks = _encode_block(before, after) + _encode_block(after, before)
    return f"index {_compute_blob_id(old)}..{_compute_blob_id(new)}\nGIT binary patch\n{blocks}"


def _compute_blob_id(data: bytes | None) -> str:
    if data is None:
        return "0" * 40
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _encode_block(source: bytes, target: bytes) -> str:
    prefix, suffix = measure_common_ends(source, target)
    kind, payload = "literal", target
    if prefix + suffix >= _MIN_COPIED_BYTES:
        kind = "delta"
        payload = _encode_varint(len(source)) + _encode_varint(len(target)) + _encode_copies(0, prefix)
        payload += _encode_inserts(target[prefix : len(target) - suffix])
        payload += _encode_copies(len(source) - suffix, len(source))
    rows = (
        f"{_LENGTH_LETTERS[len(row) - 1]}{base64.b85encode(row, pad=True).decode()}\n"
        for row in _split_chunks(zlib.compress(payload), len(_LENGTH_LETTERS))
    )
    return f"{kind} {len(payload)}\n{''.join(rows)}\n"


def _encode_copies(start: int, end: int) -> bytes:
    return b"".join(
        _COPY_OPCODE + offset.to_bytes(4, "little") + min(end - offset, _MAX_COPY_BYTES).to_bytes(3, "little")
        for offset in range(start, end, _MAX_COPY_BYTES)
    )


def _encode_inserts(data: bytes) -> bytes:
    return b"".join(bytes([len(chunk)]) + chunk for chunk in _split_chunks(data, _MAX_INSERT_BYTES))


def _encode_varint(number: int) -> bytes:
    rest, low = divmod(number, 0x80)
    return bytes([low | 0x80]) + _encode_varint(rest) if rest else bytes([low])


def _split_chunks(data: bytes, size: int) -> list[bytes]:
    return [data[offset : offset + size] for offset in range(0, len(data), size)]
