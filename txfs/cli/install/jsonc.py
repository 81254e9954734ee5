"""Edit JSON with comments in place, preserving all other text.

Comments and trailing commas are replaced by spaces in a copy of the same length. The standard parser reads
the copy, and its offsets are valid in the original.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

DocumentKey = str | int

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|\A\ufeff|//[^\r\n]*|/\*.*?\*/|(/\*.*)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{]\s*+,)|,(?=\s*+[\]}}])")
_PUNCTUATION = re.compile(r"[\s,:]*")
_COMMA = re.compile(r"\s*,")
_INDENT = re.compile(r"[ \t]*")
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True, slots=True)
class _Member:
    key: DocumentKey
    start: int
    value_start: int
    end: int


def _replace_with_spaces(match: re.Match[str]) -> str:
    return match[0] if match.lastindex else re.sub(r"[^\r\n]", " ", match[0])


class JsonDocument:
    """An editable JSON document: `text` is its source, and `value` its parsed content."""

    def __init__(self, text: str) -> None:
        """Raise ValueError unless `text` contains at most one JSON value."""
        self._newline = "\r\n" if "\r\n" in text else "\n"
        if not _COMMENT.sub(_replace_with_spaces, text).strip():
            needs_newline = text.removeprefix("\ufeff") and not text.endswith("\n")
            text += f"{self._newline if needs_newline else ''}{{}}{self._newline}"
        self._load(text)
        indented = re.search(r'^([ \t]+)"', self._strict_json, re.MULTILINE)
        self._indent_unit = indented[1] if indented else "  "

    def _load(self, text: str) -> None:
        self.text = text
        self._uncommented = _COMMENT.sub(_replace_with_spaces, text)
        self._strict_json = _TRAILING_COMMA.sub(_replace_with_spaces, self._uncommented)
        self.value: Any = json.loads(self._strict_json)

    def set(self, path: Sequence[DocumentKey], value: object) -> None:
        """Set the value at `path`, creating missing parents. An index equal to a list's length appends."""
        start = self._skip_punctuation(0)
        for depth, key in enumerate(path):
            members, close = self._parse_members(start)
            member = _find_last_member(key, members)
            if member is None:
                for inner in reversed(path[depth + 1 :]):
                    value = {inner: value} if isinstance(inner, str) else [value]
                self._add_member(start, members, close, key, value)
                return
            start = member.value_start
        old, end = _decode(self._strict_json, start)
        if old != value:
            indent = self._get_indent_at(start) if "\n" in self.text[start:end] else None
            self._splice((start, end, self._serialize_value(value, indent)))

    def remove(self, path: Sequence[DocumentKey]) -> None:
        """Remove the member at `path`, and any duplicates of its key."""
        start, members, close, member = self._find_member(path)
        text, cut_start = self.text, len(self.text[: member.start].rstrip())
        line_end = self._strict_json.find("\n", member.end, close)
        if self._strict_json[cut_start - 1] == " " and (
            line_end < 0 or self._strict_json[member.end : line_end].strip(" \t\r,")
        ):
            cut_start = member.start  # The rest of this line must not be joined to the comment above.
        deletions = [(cut_start, member.end, "")]
        if comma := _COMMA.match(self._uncommented, member.end):
            deletions.append((comma.end() - 1, comma.end(), ""))
        elif len(members) > 1:
            position = self._uncommented.index(",", members[-2].end)
            deletions.append((position, position + 1, ""))
        if not (text[start + 1 : member.start] + text[member.end : close]).strip(" \t\r\n,"):
            deletions = [(start + 1, close, "")]
        self._splice(*deletions)
        if isinstance(member.key, str) and sum(sibling.key == member.key for sibling in members) > 1:
            self.remove(path)

    def is_empty(self, path: Sequence[DocumentKey]) -> bool:
        """Return whether the object or list at `path` contains nothing, not even a comment."""
        member = self._find_member(path)[3]
        return not self.text[member.value_start + 1 : member.end - 1].strip()

    def _find_member(self, path: Sequence[DocumentKey]) -> tuple[int, list[_Member], int, _Member]:
        start = self._find_member(path[:-1])[3].value_start if path[:-1] else self._skip_punctuation(0)
        members, close = self._parse_members(start)
        member = _find_last_member(path[-1], members)
        assert member
        return start, members, close, member

    def _skip_punctuation(self, position: int) -> int:
        return _match_required(_PUNCTUATION, self._strict_json, position).end()

    def _parse_members(self, start: int) -> tuple[list[_Member], int]:
        """Return the members of the object or list at `start`, and the offset of its closing bracket."""
        members: list[_Member] = []
        position = self._skip_punctuation(start + 1)
        while self._strict_json[position] not in "]}":
            is_object = self._strict_json[start] == "{"
            key, key_end = _decode(self._strict_json, position) if is_object else (len(members), position)
            value_start = self._skip_punctuation(key_end)
            members.append(_Member(key, position, value_start, _decode(self._strict_json, value_start)[1]))
            position = self._skip_punctuation(members[-1].end)
        return members, position

    def _add_member(
        self, start: int, members: list[_Member], close: int, key: DocumentKey, value: object
    ) -> None:
        label = f"{json.dumps(key)}: " if isinstance(key, str) else ""
        position = len(self.text[:close].rstrip())
        edits = []
        trailing = members and _COMMA.match(self._uncommented, members[-1].end)
        if members and not trailing:
            edits.append((members[-1].end, members[-1].end, ","))
        if members and "\n" not in self.text[start:close]:
            added = f" {label}{self._serialize_value(value, None)}"
        else:
            outer = self._get_indent_at(start)
            is_multiline = members and "\n" in self.text[start : members[-1].start]
            indent = self._get_indent_at(members[-1].start) if is_multiline else outer + self._indent_unit
            added = f"{self._newline}{indent}{label}{self._serialize_value(value, indent)}"
            if not members and "\n" not in self.text[position:close]:
                added += self._newline + outer
        self._splice(*edits, (position, position, added + ("," if trailing else "")))

    def _get_indent_at(self, position: int) -> str:
        return _match_required(_INDENT, self.text, self.text.rfind("\n", 0, position) + 1)[0]

    def _serialize_value(self, value: object, indent: str | None) -> str:
        """Serialize `value`, on one line if `indent` is None."""
        text = json.dumps(value, ensure_ascii=False, indent=None if indent is None else self._indent_unit)
        return text.replace("\n", self._newline + (indent or ""))

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        text = self.text
        for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
            text = text[:start] + new + text[end:]
        self._load(text)


def _match_required(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    match = pattern.match(text, position)
    assert match, "the pattern matches the empty string"
    return match


def _find_last_member(key: DocumentKey, members: list[_Member]) -> _Member | None:
    """Return the last member with `key`, which is the one that parsers use."""
    return next((member for member in reversed(members) if member.key == key), None)
