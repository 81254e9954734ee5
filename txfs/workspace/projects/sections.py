"""Merge generated sections into a Markdown file that users also edit.

Each section lies between two marker comments. The first has a checksum, so that a manually edited
section is detected and never overwritten.
"""

import re
import zlib
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

INTRODUCTION = "introduction"
_MARKER = "<!-- txfs:"


class Section(NamedTuple):
    """A generated section. `text` includes its heading."""

    title: str
    text: str
    is_requested: bool = True
    """If false, it is omitted when the document has a handwritten section with the same heading."""


def make_section(title: str, body: str, *, is_requested: bool = True) -> Section:
    """Build a section with a second-level heading."""
    title = " ".join(title.split())
    return Section(title, f"## {title}\n\n{body.strip()}".rstrip(), is_requested)


def format_code_block(text: str, language: str = "") -> str:
    """Fence `text` with more backticks than any run inside it."""
    fence = "`" * max((3, *(len(run) + 1 for run in re.findall("`+", text))))
    return f"{fence}{language}\n{text}\n{fence}"


def _compute_checksum(text: str) -> str:
    """Ignore whitespace, so that reformatting does not count as an edit."""
    return f"{zlib.crc32(''.join(text.split()).encode(errors='replace')):08x}"


def _find_section(document: str, title: str) -> tuple[str, re.Match[str] | None]:
    key = quote(title.casefold(), safe="", errors="replace").replace("%20", "_").replace("-", "%2D")
    begin, end = re.escape(f"{_MARKER}begin {key} "), re.escape(f"{_MARKER}end {key} -->")
    return key, re.search(rf"^{begin}(\w+) -->\n(.*?)\n{end}", document, re.M | re.S)


def get_section_text(document: str, title: str) -> str | None:
    """Return the text of a generated section, if the document has it."""
    match = _find_section(document, title)[1]
    return match[2] if match else None


def merge_sections(document: str, sections: Iterable[Section]) -> tuple[str, list[str]]:
    """Return the new document, and the titles of the sections that a manual edit kept from being updated."""
    edited_titles = []
    for title, text, is_requested in sections:
        key, match = _find_section(document, title)
        text = text.replace("\r\n", "\n").replace(_MARKER, "&lt;" + _MARKER[1:])
        checksum = _compute_checksum(text)
        block = f"{_MARKER}begin {key} {checksum} -->\n{text}\n{_MARKER}end {key} -->"
        heading = r"^# |^=+$" if title == INTRODUCTION else rf"^#+ +{re.escape(title)}\s*$"
        if match and match[1] != _compute_checksum(match[2]):
            if checksum not in (match[1], _compute_checksum(match[2])):
                edited_titles.append(title)
        elif match:
            document = document[: match.start()] + block + document[match.end() :]
        elif not is_requested and re.search(heading, document, re.M | re.I):
            continue
        elif not document:
            document = f"{block}\n"
        elif title == INTRODUCTION:
            document = f"{block}\n\n{document}"
        else:
            trailing_newlines = len(document) - len(document.rstrip("\n"))
            document += "\n" * (2 - trailing_newlines) + f"{block}\n"
    return document, edited_titles
