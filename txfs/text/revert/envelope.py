"""Separate a file's lines from its file-level attributes: the BOM and the final newline."""

from dataclasses import dataclass

from txfs.text.encoding import BOM_CHARACTER, UTF8, detect_wide_codec, is_wide_codec


@dataclass(frozen=True, slots=True)
class UnicodeSignature:
    """A Unicode codec, and the BOM if the file has one."""

    codec: str = UTF8
    bom: bytes = b""


@dataclass(frozen=True, slots=True)
class UnwrappedFile:
    """`body` has no BOM, ends every line with byte 0x0A, and has UTF-16 and UTF-32 transcoded to UTF-8."""

    body: bytes
    signature: UnicodeSignature
    lacks_final_newline: bool


def unwrap_content(content: bytes) -> UnwrappedFile:
    """Split `content` into its body and its file-level attributes."""
    codec = detect_wide_codec(content) or UTF8
    body = content.removeprefix(BOM_CHARACTER.encode(codec))
    signature = UnicodeSignature(codec, content[: len(content) - len(body)])
    if is_wide_codec(codec):
        try:
            body = body.decode(codec).encode()
        except UnicodeDecodeError:
            body, signature = content, UnicodeSignature()
    if not body or body.endswith(b"\n"):
        return UnwrappedFile(body, signature, lacks_final_newline=False)
    # Add the newline that an append would most likely add, so that the last line keeps its identity.
    uses_crlf = body.endswith(b"\r") or body.endswith(b"\r\n", 0, body.rfind(b"\n") + 1)
    return UnwrappedFile(body + (b"\r\n" if uses_crlf else b"\n"), signature, lacks_final_newline=True)


def wrap_content(file: UnwrappedFile) -> bytes:
    """Invert `unwrap_content`. A blank last line keeps its newline, or it would be lost."""
    body = file.body
    if file.lacks_final_newline:
        stripped = body.removesuffix(b"\n").removesuffix(b"\r")
        body = stripped if stripped and not stripped.endswith(b"\n") else body
    if is_wide_codec(file.signature.codec):
        body = body.decode().encode(file.signature.codec)
    return file.signature.bom + body


def is_utf8(data: bytes) -> bool:
    """Whether `data` is valid UTF-8."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
