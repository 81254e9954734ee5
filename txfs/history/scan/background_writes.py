"""Keep the writes of a running program, such as a development server, out of a command's change."""

import hashlib
import os
import time
from contextlib import suppress

from txfs.core.backup import Tier
from txfs.core.errors import TxfsError
from txfs.core.model import Kind
from txfs.engine.context import RequestContext
from txfs.fs import platform, sqlite_files, stat
from txfs.history.scan.compare import ScanDelta
from txfs.history.scan.database_capture import list_members
from txfs.store.backups import BackupTransition, BackupUpdate, BackupVersion
from txfs.store.change_log import NewChange

_ACTIVITY_WINDOW_SECONDS = 600


def separate_versioned_writes(context: RequestContext, template: NewChange, delta: ScanDelta) -> None:
    """Move to `delta.unattributed` each database that a running program writes by itself."""
    if template.kind == "external":
        return
    entries, delta.changed = delta.changed, []
    for entry in entries:
        is_candidate = entry.action == "modified" and sqlite_files.is_database_size(entry.after.size)
        is_background = is_candidate and _is_active_database(context, template, entry.path)
        delta.add(entry, is_attributable=not is_background)


def separate_backup_writes(
    context: RequestContext, template: NewChange, update: BackupUpdate, *, has_change: bool
) -> None:
    """Clear `is_attributed` where a running program made the transition. Its versions are still saved.

    An active database stays in a change that exists anyway, so that its undo names it.
    """
    if template.kind == "external" and not has_change:
        return
    logs, databases = set(), set()
    for index, transition in enumerate(update.transitions):
        if not (transition.is_attributed and transition.old):
            continue
        path = transition.old.path
        if path.endswith(sqlite_files.SIDECAR_SUFFIXES) or _is_database_version(transition.new):
            if _is_active_database(context, template, sqlite_files.strip_sidecar_suffix(path)):
                databases.add(index)
        elif _is_background_append(context, transition):
            logs.add(index)
    attributed_count = sum(transition.is_attributed for transition in update.transitions)
    is_otherwise_empty = not has_change and attributed_count == len(logs) + len(databases)
    for index in logs | databases if is_otherwise_empty else logs:
        update.transitions[index] = update.transitions[index]._replace(is_attributed=False)


def _is_database_version(version: BackupVersion | None) -> bool:
    if version is None or version.omission not in (None, "busy"):
        return False
    return sqlite_files.is_database_size(version.state.size) and sqlite_files.is_database(version.path)


def _is_active_database(context: RequestContext, template: NewChange, database: str) -> bool:
    """Return whether it is open, also changes between commands, and is not named by the command."""
    if os.path.basename(database) in template.reason or not platform.is_open_for_writing(database):
        return False
    if any(_has_changed_unattributed(context, path) for path in list_members(database)):
        return sqlite_files.is_database(database)
    head = context.store.change_log.get_head(database)
    change = head and context.store.change_log.get_change(head.entry.change)
    is_external = bool(change and change.kind == "external" and _is_recent(change.time))
    return is_external and bool(head and head.entry.before.exists) and sqlite_files.is_database(database)


def _has_changed_unattributed(context: RequestContext, path: str) -> bool:
    """Return whether the latest modification of `path` is recent and belongs to no command."""
    previous = context.store.backups.get_last_ended(path)
    if not previous or previous.is_deleted or not _is_recent(previous.end_time or 0):
        return False
    change = previous.end_change_id and context.store.change_log.get_change(previous.end_change_id)
    return not change or change.kind == "external"


def _is_recent(timestamp: float) -> bool:
    return time.time() - timestamp < _ACTIVITY_WINDOW_SECONDS


def _is_background_append(context: RequestContext, transition: BackupTransition) -> bool:
    """Return whether an ignored file only grew, and a process still has it open for writing."""
    old, new = transition.old, transition.new
    if not (old and new and new.tier is Tier.IGNORED and old.state.kind is new.state.kind is Kind.FILE):
        return False
    if (
        new.state.size <= old.state.size
        or new.omission == "denied"
        or not platform.is_open_for_writing(new.path)
    ):
        return False
    if old.state.digest is None:
        return True
    prefix_hash, remaining = hashlib.sha256(), old.state.size
    with suppress(OSError, TxfsError), stat.open_file(new.path) as (file, _):
        while remaining and (block := file.read(min(remaining, stat.BLOCK_BYTES))):
            prefix_hash.update(block)
            remaining -= len(block)
        return context.open_backup_content().compute_address(prefix_hash.digest()) == old.state.digest
    return False
