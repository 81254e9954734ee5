"""Find, add and remove the txfs entries in a client's configuration document. No I/O.

Every function raises ValueError for a document with an unexpected structure.
"""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from txfs.cli.hooks.main import NEUTRAL_REPLIES
from txfs.cli.install.clients import HOOKS, SERVER_NAME, ClientSpec, HookPhase, HookSpec
from txfs.cli.install.jsonc import DocumentKey, JsonDocument
from txfs.cli.install.plugin import PluginDocument
from txfs.cli.install.toml import TomlDocument

_StructuredDocument = JsonDocument | TomlDocument
ConfigDocument = _StructuredDocument | PluginDocument

_PROGRAM = r"""(?:'(?:[^']|'"'"')*[/\\]{0}'|[^\s"]*"[^"]*[/\\]{0}"|(?:\S*[/\\])?{0})"""
_TXFS, _PYTHON = _PROGRAM.format(r"txfs(?:\.exe)?"), _PROGRAM.format(r"python[\w.]*")
_SHELL_PREFIX = r"""(?:& |/bin/sh -c '"\$@" \|\| [^']*' sh )"""
_TXFS_HOOK_COMMAND = re.compile(rf"{_SHELL_PREFIX}?(?:{_TXFS}|{_PYTHON} (?:-P )?-m txfs) hook ")


def parse_document(path: str, text: str) -> ConfigDocument:
    """Parse `text` as a plugin, as TOML or as JSON with comments, by the extension of `path`."""
    if path.endswith(".js"):
        return PluginDocument(text)
    return TomlDocument(text) if path.endswith(".toml") else JsonDocument(text)


def get_server_entry(document: ConfigDocument, client: ClientSpec) -> dict[str, Any]:
    """Return the txfs server entry, or an empty dict."""
    entry: dict[str, Any] = _get_value(document, (client.table, SERVER_NAME), dict)
    return entry


def put_server(document: ConfigDocument, client: ClientSpec, command: Sequence[str]) -> None:
    """Add or update the server entry, preserving keys that the user added, such as `env`."""
    assert not isinstance(document, PluginDocument)
    new_entry = {**client.entry, "command": list(command) if client.has_command_array else command[0]}
    if not client.has_command_array:
        new_entry["args"] = list(command[1:])
    existing = get_server_entry(document, client)
    if existing and "command" not in existing:
        raise ValueError(f"its `{SERVER_NAME}` entry configures a remote server")
    if not existing:
        document.set((client.table, SERVER_NAME), new_entry)
        return
    for key, value in new_entry.items():
        document.set((client.table, SERVER_NAME, key), value)


def remove_server(document: ConfigDocument, client: ClientSpec, *, keep_table: bool) -> None:
    """Remove the server entry and, unless `keep_table`, the table that this leaves empty."""
    assert not isinstance(document, PluginDocument)
    if SERVER_NAME in _get_value(document, (client.table,), dict):
        document.remove((client.table, SERVER_NAME))
        if not keep_table:
            _remove_if_empty(document, (client.table,))


def has_hooks(document: ConfigDocument) -> bool:
    """Return whether any txfs hook is installed."""
    if isinstance(document, PluginDocument):
        return document.is_generated
    return any(_find_txfs_hooks(document, event) for event in _get_value(document, ("hooks",), dict))


def put_hooks(document: ConfigDocument, client: str, argv: Sequence[str]) -> None:
    """Install exactly one txfs hook that runs `argv` for each of the client's events."""
    hooks, command = HOOKS[client], format_hook_command(argv, client)
    if isinstance(document, PluginDocument):
        assert hooks.plugin_template
        matchers = {
            phase.value: _make_matcher(hooks, phase)["matcher"] for phase in HookPhase if phase.has_tool_call
        }
        document.generate(hooks.plugin_template, {**hooks.handler, **matchers, "command": argv})
        return
    for key, value in hooks.preamble.items():
        if key not in _get_value(document, (), dict):
            document.set((key,), value)
    for event, phase in hooks.events.items():
        handler = {**hooks.handler, "command": command}
        new_entry = _make_matcher(hooks, phase) | ({"hooks": [handler]} if hooks.grouped else handler)
        txfs_paths = _find_txfs_hooks(document, event)
        if len(txfs_paths) == 1 and len(txfs_paths[0]) == 3:
            # Replace in place: Codex identifies trusted hooks by their index.
            document.set(txfs_paths[0], new_entry)
            continue
        for path in reversed(txfs_paths):
            document.remove(path)
        items = _get_value(document, ("hooks", event), list)
        document.set(("hooks", event, len(items)), new_entry)


def remove_hooks(document: ConfigDocument, *, keep_table: bool) -> None:
    """Remove every txfs hook and, unless `keep_table`, the table that this leaves empty."""
    if not has_hooks(document):
        return
    if isinstance(document, PluginDocument):
        document.text = ""
        return
    for event in list(_get_value(document, ("hooks",), dict)):
        if txfs_paths := _find_txfs_hooks(document, event):
            for path in reversed(txfs_paths):
                document.remove(path)
            _remove_if_empty(document, ("hooks", event))
    if not keep_table:
        _remove_if_empty(document, ("hooks",))


def format_hook_command(argv: Sequence[str], client: str) -> str:
    """Return a command line that exits 0 even if txfs is missing: some clients deny on any other status."""
    reply = NEUTRAL_REPLIES.get(client)
    if sys.platform != "win32":
        # A single simple command, so that it is valid in any shell and with any redirection of stdin.
        print_reply = f"echo {json.dumps(reply)}" if reply else "true"
        return shlex.join(["/bin/sh", "-c", f'"$@" || {{ cat >/dev/null; {print_reply}; }}', "sh", *argv])
    return format_windows_command(argv) + HOOKS[client].windows_suffix


def format_windows_command(argv: Sequence[str]) -> str:
    """Return a command line that Git Bash, cmd and PowerShell all accept: a client may use any of them."""
    words = [argument.replace("\\", "/") for argument in argv]
    program, *arguments = (word if re.fullmatch(r"[\w./:=-]+", word) else f'"{word}"' for word in words)
    # To PowerShell, a line that starts with a quote is a string. So the quote opens after the drive.
    return " ".join([re.sub(r'^"(\w:/|/)', r'\1"', program), *arguments])


def _make_matcher(hooks: HookSpec, phase: HookPhase) -> dict[str, Any]:
    if not phase.has_tool_call:
        return {}
    tools = [*hooks.edit_tools, *hooks.shell_tools, *(hooks.read_tools if phase is HookPhase.AFTER else ())]
    if hooks.txfs_tool_prefix and (phase is HookPhase.BEFORE or not hooks.has_before_event):
        tools.append(f"{hooks.txfs_tool_prefix}.*")
    return {"matcher": f"^({'|'.join(tools)})$"}


def _find_txfs_hooks(document: _StructuredDocument, event: str) -> list[tuple[DocumentKey, ...]]:
    """Return the key path of each txfs hook for `event`, or of its group if that has no other hooks."""
    items = _get_value(document, ("hooks",), dict).get(event)
    txfs_paths: list[tuple[DocumentKey, ...]] = []
    for index, item in enumerate(items if isinstance(items, list) else []):
        group = item.get("hooks") if isinstance(item, dict) else None
        handlers = group if isinstance(group, list) else [item]
        txfs_indexes = [
            handler_index for handler_index, handler in enumerate(handlers) if _is_txfs_hook(handler)
        ]
        if txfs_indexes and len(txfs_indexes) == len(handlers):
            txfs_paths.append(("hooks", event, index))
        else:
            txfs_paths += [("hooks", event, index, "hooks", handler_index) for handler_index in txfs_indexes]
    return txfs_paths


def _is_txfs_hook(handler: object) -> bool:
    return isinstance(handler, dict) and bool(_TXFS_HOOK_COMMAND.match(str(handler.get("command"))))


def _get_value(document: ConfigDocument, path: Sequence[str], expected_type: type[Any]) -> Any:
    """Return the value at `path`, or an empty `expected_type` if it is missing."""
    assert not isinstance(document, PluginDocument)
    parent = _get_value(document, path[:-1], dict) if path else None
    value = document.value if parent is None else parent.get(path[-1], expected_type())
    if not isinstance(value, expected_type):
        name = f"`{'.'.join(path)}`" if path else "the top level"
        raise ValueError(f"{name} is not {'a list' if expected_type is list else 'an object or table'}")
    return value


def _remove_if_empty(document: ConfigDocument, path: Sequence[str]) -> None:
    if isinstance(document, JsonDocument) and document.is_empty(path):
        document.remove(path)
