"""Build the command lines with which a client starts the server and the hook."""

import os
import re
import sys
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from txfs.core.errors import TxfsError
from txfs.core.paths import escape_surrogates

_EXPANDED_BY_CLIENTS = re.compile(r"\$[{A-Za-z_]")
_HOOK_SETTINGS = ("store", "config")


@dataclass(frozen=True)
class ServeArguments:
    """The arguments of `txfs serve`."""

    directories: list[str] = field(default_factory=list)
    options: dict[str, list[str]] = field(default_factory=dict)
    """Maps each flag to its argv items, including the flag itself."""

    @classmethod
    def parse(cls, argv: Iterable[str], value_flags: Container[str]) -> "ServeArguments":
        """Split `argv` into directories and options. Each flag in `value_flags` consumes one value."""
        parsed, remaining = cls(), iter(argv)
        for argument in remaining:
            if argument.startswith("-"):
                value = [next(remaining, "")] if argument in value_flags else []
                parsed.options.setdefault(argument.partition("=")[0], []).extend([argument, *value])
            else:
                parsed.directories.append(argument)
        return parsed

    def merge_over(self, installed: "ServeArguments") -> "ServeArguments":
        """Merge with the `installed` arguments, so that reinstalling keeps roots and `--read-only`."""
        return ServeArguments(self.directories or installed.directories, installed.options | self.options)

    def build_server_command(self) -> list[str]:
        """Return the argv of the server."""
        options = chain.from_iterable(self.options.values())
        return [*_get_txfs_command(), "serve", *self.directories, *options]

    def build_hook_command(self, client: str, environment: Mapping[str, str]) -> list[str]:
        """Return the argv of the hook. The server's `environment` becomes flags: hooks do not inherit it."""
        argv = [*_get_txfs_command(), "hook", client, *self.directories]
        for name in _HOOK_SETTINGS:
            value = environment.get(f"TXFS_{name.upper()}")
            argv += self.options.get(f"--{name}", [f"--{name}", value] if value else [])
        return argv

    def validate(self) -> None:
        """Raise TxfsError for an argument that is not UTF-8, or that a client would expand."""
        for argument in self.build_server_command():
            if _EXPANDED_BY_CLIENTS.search(argument) or escape_surrogates(argument) != argument:
                hint = "Clients require UTF-8 and expand $NAME. Use a symlink with a simpler name."
                raise TxfsError(
                    "invalid", "A client would misread this argument", escape_surrogates(argument), hint
                )


def _get_txfs_command() -> list[str]:
    """Return the command that runs txfs. Symlinks stay unresolved: pipx and uv upgrades change the target."""
    executable = os.path.abspath(sys.argv[0])
    if os.path.splitext(os.path.basename(executable))[0] == "txfs":
        return [executable.removesuffix(".exe") + ".exe" if sys.platform == "win32" else executable]
    return [sys.executable, "-P", "-m", "txfs"]
