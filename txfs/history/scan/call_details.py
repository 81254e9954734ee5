"""Derive from a client's tool call what attribution needs to know about it."""

import os
from contextlib import suppress
from dataclasses import replace

from txfs.core.paths import escape_surrogates
from txfs.core.redaction import redact_command
from txfs.store.commands import CommandDetails
from txfs.store.spool import ClientToolCall
from txfs.text.command_effects import SUBTREE_SUFFIX, CommandEffects, infer_effects

_MAX_REASON_CHARS = 500


def describe_call(call: ClientToolCall) -> CommandDetails:
    """Return the kind, the reason and the effects of `call`."""
    effects = CommandEffects()
    if call.paths is None and os.path.isabs(call.working_directory):
        with suppress(OSError, ValueError):  # A name that the filesystem cannot encode.
            effects = _resolve_links(infer_effects(call.command, call.working_directory, os.path.isdir))
    reason = escape_surrogates(redact_command(call.reason)[:_MAX_REASON_CHARS])
    return CommandDetails(kind=call.kind, reason=reason, effects=effects)


def _resolve_links(effects: CommandEffects) -> CommandEffects:
    """A scan reports real paths. A target may be replaced itself, or written through."""
    targets, is_bounded = dict[str, None](), effects.is_bounded
    for target in effects.targets:
        path = target.removesuffix(SUBTREE_SUFFIX)
        directory, name = os.path.split(path)
        targets[os.path.join(os.path.realpath(directory), name) + target[len(path) :]] = None
        if os.path.isfile(path):
            targets[os.path.realpath(path)] = None
            is_bounded &= os.stat(path).st_nlink == 1  # Its other names change with it.
    return replace(effects, targets=tuple(targets), is_bounded=is_bounded)
