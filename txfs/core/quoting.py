"""Quote text of other sessions, such as names, reasons and paths, in a message that a model reads."""

import json
from collections.abc import Sequence

_MAX_QUOTED_CHARS = 160
_MAX_LISTED_ITEMS = 5


def quote_text(text: str) -> str:
    """Return `text` as a JSON string of bounded length, with control characters and markup escaped."""
    if len(text) > _MAX_QUOTED_CHARS:
        text = f"{text[: _MAX_QUOTED_CHARS // 2]}...{text[-_MAX_QUOTED_CHARS // 2 :]}"
    return "".join(map(_escape_character, json.dumps(text, ensure_ascii=False)))


def _escape_character(character: str) -> str:
    if character in "<>":
        return f"\\u{ord(character):04x}"
    return character if character.isprintable() else json.dumps(character)[1:-1]


def quote_list(items: Sequence[str]) -> str:
    """Quote the first few of `items`, and count the others."""
    listed = ", ".join(map(quote_text, items[:_MAX_LISTED_ITEMS]))
    omitted_count = len(items) - _MAX_LISTED_ITEMS
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
