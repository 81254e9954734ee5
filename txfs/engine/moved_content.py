"""Saves the content of moved files that history lacks, so that a later deletion can be undone."""

from contextlib import suppress
from dataclasses import replace
from functools import cache

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind
from txfs.engine.context import RequestContext
from txfs.engine.plan import Plan
from txfs.fs import stat
from txfs.fs.walk import TreeWalker
from txfs.store.blob_writer import BlobWriter

_MAX_CARRIED_FILES = 500
"""Of the files that move with a directory. The next scan captures the others."""


def hash_moved_files(context: RequestContext, plan: Plan) -> list[Entry]:
    """Give the entries of moved files their digests, within the limits, and return those entries.

    The files that move with a directory share one `max_scan_file_bytes`.
    """
    sandbox, options, selected = context.sandbox, context.options, []
    get_walker = cache(lambda root: TreeWalker(sandbox, root))
    remaining_count, carried_bytes = _MAX_CARRIED_FILES, options.max_scan_file_bytes
    remaining_bytes = options.max_change_bytes
    for entry in sorted(
        filter(lambda entry: _is_unhashed_move(plan, entry), plan.entries), key=_get_priority
    ):
        path, size = entry.old_path, entry.before.size
        if entry.carried and (not remaining_count or size > carried_bytes):
            break
        if size > min(options.max_scan_file_bytes, remaining_bytes) or not sandbox.is_readable(path):
            continue
        # Ignored files may hold secrets, and belong to the encrypted backup tiers.
        if entry.carried and get_walker(sandbox.find_root(path)).get_skip_reason(path):
            continue
        with suppress(OSError, TxfsError):  # An unreadable file can still be moved.
            stat.load_state(file_stat := stat.stat_path(path))
            if file_stat.state.kind is Kind.FILE:
                entry.before = entry.after = file_stat.state
                selected.append(entry)
        remaining_bytes -= size
        if entry.carried:
            remaining_count, carried_bytes = remaining_count - 1, carried_bytes - size
    return selected


def _is_unhashed_move(plan: Plan, entry: Entry) -> bool:
    is_move = bool(entry.source) and entry.path in plan.reused_paths and entry.before == entry.after
    return is_move and entry.before.kind is Kind.FILE and entry.before.digest is None


def _get_priority(entry: Entry) -> tuple[bool, int]:
    return entry.carried, entry.before.size


def save_moved_files(entries: list[Entry], blob_writer: BlobWriter) -> None:
    """Store the content of `entries`. A file that is being written moves without it."""
    for entry in entries:
        state, digest = entry.before, None
        assert state.digest
        if not blob_writer.is_missing(state.digest):
            continue
        with suppress(OSError):
            digest = blob_writer.add_blocks(stat.read_blocks(entry.old_path), state.size)
        if digest != state.digest:
            entry.before = entry.after = replace(state, digest=None)
