"""Hook events that could not be recorded when they happened, one file each.

The spool takes no lock and does not use SQLite, so it works while the store is busy. On a full disk, an
event overwrites a preallocated file. When none is left, a rename marks the gap.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from txfs.core.model import Identity
from txfs.core.options import AccessRules, Options, RuleSources, ServedRules
from txfs.core.paths import is_within

_RESERVE_FILE_COUNT = 96
_RESERVE_FILE_BYTES = 4096
_EVENT_SUFFIX = ".json"
_GAP_MARKER = "gap"


@dataclass(frozen=True, kw_only=True)
class ClientToolCall:
    """A call of one of the client's own tools."""

    key: str
    kind: str = "run"
    """`run`, `edit` or `read`."""
    reason: str = ""
    paths: tuple[str, ...] | None = None
    """The files that it edits or reads. None if it may have changed anything."""
    replaced_paths: tuple[str, ...] = ()
    """Those of `paths` that it writes whole, whatever they hold."""
    edit_checksum: int | None = None
    """The checksum of the text that it writes minus that of the text that it quotes for removal, if known."""
    command: str = ""
    """The redacted shell command, or an empty string if it is too long to analyse."""
    working_directory: str = ""
    parent_key: str | None = None
    """The key of the shell call that the client converted into this edit. That call has no after-event."""
    has_failed: bool = False
    is_background: bool = False
    """The client returns from the call while its command continues."""
    is_partial_read: bool = False
    """The read requested or returned only some lines of the file."""


@dataclass(frozen=True, kw_only=True)
class HookEvent:
    """All that any process needs to record an event. Its text is redacted, and it has no file content."""

    time_ns: int
    phase: Literal["prompt", "before", "after", "stop", "end"]
    """`stop` ends a turn, and `end` the session."""
    client: str
    conversation: str
    turn: str | None
    roots: tuple[str, ...]
    options: Options
    parent_conversation: str | None = None
    """Set for a subagent, whose `conversation` is its own."""
    accepts_notice: bool = False
    """The client passes the notice in the reply to this event on to the model."""
    prompt: str = ""
    continues_turn: bool = False
    """The client, not the user, sent `prompt`: it reports the result of a background task."""
    tool_call: ClientToolCall | None = None
    announced_call: str | None = None
    adopted_change: int | None = None
    scan_at_stop: bool = False
    deferral_cause: str = ""
    expands_roots: bool = False
    """The store could not be opened, so the replay replaces each root with the registered one around it."""

    @property
    def identity(self) -> Identity:
        """The identity of the conversation's session."""
        return Identity(
            conversation=self.conversation, parent_conversation=self.parent_conversation, client=self.client
        )

    def overlaps(self, path: str) -> bool:
        """Return whether one of the event's roots contains `path` or is inside it."""
        return any(is_within(root, path) or is_within(path, root) for root in self.roots)


class Spool:
    """The queue of deferred hook events."""

    def __init__(self, store_directory: str) -> None:
        self._directory = os.path.join(store_directory, "hooks", "spool")
        self._reserve_directory = os.path.join(store_directory, "hooks", "reserve")
        self._gap_path = os.path.join(self._directory, _GAP_MARKER)
        self._reserved_gap_path = os.path.join(self._reserve_directory, _GAP_MARKER)

    def preallocate(self) -> None:
        """Replace the reserve files that have been used, as far as the disk allows."""
        existing_names = set(_list_names(self._reserve_directory))
        if len(existing_names) > _RESERVE_FILE_COUNT and os.path.isdir(self._directory):
            return
        with suppress(OSError):
            hooks_directory = os.path.dirname(self._directory)
            store_directory = os.path.dirname(hooks_directory)
            for directory in (store_directory, hooks_directory, self._directory, self._reserve_directory):
                os.makedirs(directory, 0o700, exist_ok=True)
            for name in (_GAP_MARKER, *map(str, range(_RESERVE_FILE_COUNT))):
                if name not in existing_names:
                    data = b"" if name == _GAP_MARKER else b" " * _RESERVE_FILE_BYTES
                    _write_file(os.path.join(self._reserve_directory, name), data, sync=False)

    def append(self, event: HookEvent) -> None:
        """Store `event`, or else mark a gap. Raise OSError only if both fail."""
        fields = asdict(event) | {"options": _encode_options(event.options)}
        path, data = self._get_path(event), json.dumps(fields).encode()
        temporary_path = f"{path}.{os.getpid()}"
        try:
            try:
                _write_file(temporary_path, data, sync=True)
            except OSError:
                self._claim_reserve_file(temporary_path)
                _write_file(temporary_path, data, sync=True)
            os.replace(temporary_path, path)
        except OSError:
            self.mark_gap()

    def _claim_reserve_file(self, destination: str) -> None:
        for name in _list_names(self._reserve_directory):
            if name != _GAP_MARKER:
                with suppress(FileNotFoundError):  # Another process has claimed it.
                    os.rename(os.path.join(self._reserve_directory, name), destination)
                    return

    def read_events(self) -> Iterator[HookEvent]:
        """Yield the events, oldest first. An unreadable one becomes a gap."""
        for name in sorted(_list_names(self._directory)):
            if name.endswith(_EVENT_SUFFIX) and (event := self._read_event(name)):
                yield event

    def _read_event(self, name: str) -> HookEvent | None:
        path = os.path.join(self._directory, name)
        try:
            with open(path, "rb") as file:
                fields = json.load(file)
            fields["options"] = _decode_options(fields["options"])
            fields["tool_call"] = fields["tool_call"] and ClientToolCall(**fields["tool_call"])
            return HookEvent(**fields)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError):
            with suppress(OSError):
                os.replace(path, self._gap_path)
            return None

    def remove(self, event: HookEvent) -> None:
        """Delete the file of `event`."""
        with suppress(FileNotFoundError):
            os.unlink(self._get_path(event))

    def _get_path(self, event: HookEvent) -> str:
        return os.path.join(self._directory, f"{event.time_ns:020}-{event.phase}{_EVENT_SUFFIX}")

    def is_empty(self) -> bool:
        """Return whether there is neither an event nor a gap."""
        return not _list_names(self._directory)

    def mark_gap(self) -> None:
        """Record that an event was lost, without allocating space."""
        if not self.has_gap():
            os.replace(self._reserved_gap_path, self._gap_path)

    def has_gap(self) -> bool:
        """Return whether an event was lost since the last `clear_gap`."""
        return os.path.exists(self._gap_path)

    def clear_gap(self) -> None:
        """Return the gap marker to the reserve."""
        with suppress(FileNotFoundError):
            os.replace(self._gap_path, self._reserved_gap_path)


def _encode_options(options: Options) -> dict[str, Any]:
    """Omit the rules of known roots, which the replay reads from the store."""
    fields = asdict(options)
    return fields | {"rule_sources": fields["rule_sources"]["own"]}


def _decode_options(fields: dict[str, Any]) -> Options:
    if own := fields["rule_sources"]:
        own = ServedRules(
            AccessRules(**own["explicit"]), AccessRules(**own["configured"]), own["config_path"]
        )
    fields["rule_sources"] = RuleSources(own=own)
    return Options(**fields)


def _list_names(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _write_file(path: str, data: bytes, *, sync: bool) -> None:
    """Write without truncating, so that a reserve file keeps its blocks. Its padding is JSON whitespace."""
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())
    except OSError:
        with suppress(OSError):
            os.unlink(path)
        raise
