"""Hooks as a plugin file, for a client that has no hook configuration."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources

_HEADER = "// Written by `txfs install"


@dataclass
class PluginDocument:
    """A plugin file. Without text, the file does not exist."""

    text: str

    @property
    def is_generated(self) -> bool:
        """Whether txfs wrote the file."""
        return self.text.startswith(_HEADER)

    def generate(self, template_name: str, settings: Mapping[str, object]) -> None:
        """Replace the text with the template's. Raise ValueError if txfs did not write the file."""
        if self.text and not self.is_generated:
            raise ValueError("it is another plugin, which must be renamed first")
        template = resources.files("txfs.cli.install").joinpath(template_name).read_text(encoding="utf-8")
        self.text = template.replace("SETTINGS", json.dumps(settings, indent=2), 1)
