"""Adds to a session's read set what it reads and writes with its client's own tools."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind
from txfs.engine import read_set
from txfs.engine.context import RequestContext
from txfs.fs import stat
from txfs.fs.sandbox.access import Sandbox
from txfs.store.read_set import ReadSetEntry


def resolve_allowed_paths(sandbox: Sandbox, paths: Iterable[str]) -> Iterator[str]:
    """Resolve `paths`, skipping those outside the roots: an agent may legitimately edit them."""
    for path in paths:
        with suppress(TxfsError):
            yield sandbox.resolve_path(path)


def record_reads(context: RequestContext, paths: Iterable[str], end_time: float, *, is_partial: bool) -> None:
    """Record the current version of each of `paths`, which the session had read by `end_time`.

    The range of a partial read is unknown, so it counts as current, but not as complete.
    """
    for path in filter(context.sandbox.is_readable, paths):
        file_stat, previous = stat.stat_path(path), context.store.read_set.get(context.session, path)
        if not file_stat.state.exists:
            read_set.record_absent(context, path)
        if file_stat.state.kind is not Kind.FILE:
            continue
        if previous and end_time < (file_stat.last_change_time or 0) - stat.CLOCK_LAG_SECONDS <= time.time():
            continue  # The session read an earlier version.
        if file_stat.state.size <= context.options.max_file_size_bytes:
            stat.load_state(file_stat)
        digest = file_stat.state.digest or read_set.UNKNOWN_DIGEST
        if is_partial or digest == read_set.UNKNOWN_DIGEST:
            read_set.record_version(context, path, digest)
        elif previous != ReadSetEntry(digest):
            context.store.read_set.put_deferred(context.session, path, ReadSetEntry(digest))


def record_writes(context: RequestContext, entries: Iterable[Entry], replaced_paths: Collection[str]) -> None:
    """Record the versions that the session's own `entries` produced, unless it has missed a change."""
    updates: dict[str, ReadSetEntry | None] = {}
    for entry in entries:
        if entry.uncertain or entry.after.kind is not Kind.FILE or not entry.after.digest:
            continue
        read, digest = context.store.read_set.get(context.session, entry.old_path), entry.after.digest
        if entry.path in replaced_paths:
            updates[entry.path] = ReadSetEntry(digest)
        elif read is None or not entry.before.exists:
            updates[entry.path] = ReadSetEntry(digest, is_complete=False)
        elif read.digest == entry.before.digest:
            updates[entry.path] = replace(read, digest=digest, partial_digest=None, read_ranges=())
    context.store.read_set.put_all(context.session, updates)
