"""An additive checksum that shows whether a file changed by exactly what a client's edit tool was given.

It sums the ASCII letters and digits. So the checksum of a replacement is that of the new text minus that of
the old, and it ignores line endings, indentation, quotes and most other effects of a formatter.
"""

import re
from collections.abc import Mapping

_IGNORED_BYTES = bytes(value for value in range(256) if not bytes([value]).isalnum())
_CONTENT_NAMES = ("content", "file_text")
_REPLACEMENT_NAMES = (("old_string", "new_string"), ("oldString", "newString"), ("old_str", "new_str"))
_REPEAT_NAMES = ("replace_all", "replaceAll", "allow_multiple", "expected_replacements")
_UNQUOTED_CHANGE = re.compile(r"^[ \t]*\*\*\* (?:Delete File|Move to):", re.MULTILINE)


def compute_checksum(content: bytes | str) -> int:
    """Return the sum of the codes of the ASCII letters and digits in `content`."""
    data = content.encode("ascii", "ignore") if isinstance(content, str) else content
    return sum(data.translate(None, _IGNORED_BYTES))


def compute_patch_checksum(patch: str) -> int | None:
    """Return the checksum of the added lines minus that of the removed, or None if `patch` omits some."""
    if _UNQUOTED_CHANGE.search(patch):
        return None
    signs = {"+": 1, "-": -1}
    return sum(signs[line[0]] * compute_checksum(line) for line in patch.split("\n") if line[:1] in signs)


def compute_arguments_checksum(arguments: Mapping[str, object]) -> int | None:
    """Return the checksum of the new text minus that of the old, or None if `arguments` do not fix them."""
    for name in _CONTENT_NAMES:
        if isinstance(content := arguments.get(name), str):
            return compute_checksum(content)
    edits = arguments.get("edits")
    checksums = list(map(_compute_replacement_checksum, edits if isinstance(edits, list) else [arguments]))
    return None if None in checksums else sum(filter(None, checksums))


def _compute_replacement_checksum(edit: object) -> int | None:
    if not isinstance(edit, Mapping) or any(map(edit.get, _REPEAT_NAMES)):
        return None
    for old_name, new_name in _REPLACEMENT_NAMES:
        if isinstance(old := edit.get(old_name), str) and isinstance(new := edit.get(new_name), str):
            return compute_checksum(new) - compute_checksum(old)
    return None
