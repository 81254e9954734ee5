"""Edit TOML in place, with the same interface as `JsonDocument`."""

import re
import tomllib
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from txfs.cli.install.jsonc import DocumentKey

_BOM = "\ufeff"


class TomlDocument:
    """An editable TOML document: `text` is its source, and `value` its parsed content."""

    def __init__(self, text: str) -> None:
        """Raise ValueError unless `text` is TOML."""
        self._bom = _BOM if text.startswith(_BOM) else ""
        # tomlkit ends the lines that it adds with "\n", regardless of the file's line endings.
        self._newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
        self._body = text.removeprefix(_BOM).replace(self._newline, "\n")
        self.value: Any = tomllib.loads(self._body)

    @property
    def text(self) -> str:
        """The source, with its original byte order mark and line endings."""
        return self._bom + self._body.replace("\n", self._newline)

    def set(self, path: Sequence[DocumentKey], value: object) -> None:
        """Set the value at `path`."""
        document = tomlkit.parse(self._body)
        table: Any = document
        parsed_table = self.value
        for key in path[:-1]:
            table, parsed_table = table.get(key, {}), parsed_table.setdefault(key, {})
        if parsed_table.get(path[-1]) == value:
            return
        parsed_table[path[-1]] = value
        if isinstance(value, dict) and not isinstance(table, InlineTable):
            # At the end, where its header cannot come between another table and its keys or comment.
            separator = (
                "\n" * (2 - self._body.endswith("\n") - self._body.endswith("\n\n")) if self._body else ""
            )
            self._replace_body(f"{self._body}{separator}[{'.'.join(map(str, path))}]\n{tomlkit.dumps(value)}")
        else:
            table[path[-1]] = value
            self._replace_body(tomlkit.dumps(document))

    def remove(self, path: Sequence[DocumentKey]) -> None:
        """Remove the key at `path`, preserving comments."""
        document = tomlkit.parse(self._body)
        table: Any = document
        parsed_table = self.value
        for key in path[:-1]:
            table, parsed_table = table[key], parsed_table[key]
        del table[path[-1]], parsed_table[path[-1]]
        # tomlkit attaches the comment above a table to the preceding table, and removes it with that table.
        old, new = self._body.splitlines(keepends=True), tomlkit.dumps(document).splitlines(keepends=True)
        kept = []
        for action, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
            kept += [line for line in old[start:end] if action == "delete" and line.lstrip().startswith("#")]
            kept += new[new_start:new_end]
        body = "".join(kept)
        self._replace_body(body if self._body.endswith("\n\n") else re.sub(r"(?<=\n)\n\Z", "", body))

    def _replace_body(self, body: str) -> None:
        """Verify that `body` parses to `value`: a new table header can capture the keys that follow it."""
        value = tomllib.loads(body)
        if _drop_empty_tables(value) != _drop_empty_tables(self.value):
            raise ValueError("its tables are laid out in a way that txfs cannot edit safely")
        self._body, self.value = body, value


def _drop_empty_tables(table: dict[str, Any]) -> dict[str, Any]:
    """Ignore empty tables: an implicit table disappears with its last child."""
    return {key: value for key, value in table.items() if value != {}}
