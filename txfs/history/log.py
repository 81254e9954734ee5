"""Change log queries. A caller sees only the entries that its roots and access rules allow."""

import heapq
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from txfs.core import progress
from txfs.core.backup import Tier
from txfs.core.errors import TxfsError
from txfs.core.model import CHANGE_KINDS, BackupGroup, Change, Entry, Kind, State, group_backups
from txfs.core.paths import get_relative_path, is_within, iter_ancestors
from txfs.core.patterns import PathMatcher
from txfs.engine.context import RequestContext
from txfs.history import backup_versions
from txfs.history.backups import describe_ref_changes, iter_weighted_entries
from txfs.history.revisions import make_change_not_found_error, resolve_revision
from txfs.history.uncaptured import is_uncaptured
from txfs.store.change_log import MAX_CHANGE_ID
from txfs.store.change_query import ChangeFilter
from txfs.store.sessions import Session
from txfs.text.encoding import decode, is_binary
from txfs.text.lines import compute_hunks, measure_common_ends, split_lines

_WILDCARD = re.compile(r"[*?\[]")
SEARCH_TIMEOUT_SECONDS = 20
_ACTIONS = ("created", "modified", "deleted", "moved")
_KINDS_AND_ACTIONS = (*CHANGE_KINDS, *_ACTIONS)


@dataclass(frozen=True, kw_only=True)
class HistoryQuery:
    """The arguments of `Workspace.history`."""

    path: str | None = None
    """A file, which is followed through moves; a directory; or a glob."""
    of_session: str | None = None
    kind: str | None = None
    """A change kind, such as `edit`, or an entry action, such as `deleted`."""
    since: str | int | None = None
    until: str | int | None = None
    text: str | None = None
    turn: int | None = None
    before: int | None = None
    limit: int | None = 20
    files_per_change: int | None = 20
    with_backups: bool = False
    """Load `Change.backups`, and include the changes that have no entries besides."""


@dataclass(slots=True)
class HistoryPage:
    """One page of changes, newest first. `before` is the cursor of the next page, if there may be one."""

    changes: list[Change]
    before: int | None = None
    timed_out: bool = False


class PathFilter:
    """Selects the entries that match a `path` argument: a file, a directory or a glob."""

    def __init__(self, context: RequestContext, path_argument: str | None) -> None:
        self._context = context
        self.roots, self.file_id = context.sandbox.roots, None
        self._pattern: PathMatcher | None = None
        self.is_backup_path = False
        """Whether the argument names an ignored path, whose backups are then entries and not counts."""
        if not path_argument:
            return
        path, self.file_id = resolve_history_path(context, path_argument)
        self.roots = [path]
        wildcard = _WILDCARD.search(path_argument)
        if wildcard and not os.path.lexists(path) and not _has_history(context, path):
            prefix = path_argument[: path_argument.replace(os.sep, "/").rfind("/", 0, wildcard.start()) + 1]
            self.roots = [context.sandbox.resolve_path(prefix)] if prefix else context.sandbox.roots
            self._pattern = PathMatcher(["/" + path_argument[len(prefix) :] if prefix else path_argument])
        else:
            self.is_backup_path = backup_versions.is_backup_path(context, path)

    @property
    def is_glob(self) -> bool:
        """Whether the argument was parsed as a glob."""
        return self._pattern is not None

    def matches(self, path: str, is_directory: bool = False) -> bool:
        """Return whether `path`, which must be within `roots`, matches the glob."""
        if self._pattern is None:
            return True
        relative_paths = (get_relative_path(path, root) for root in self.roots if path.startswith(root))
        return any(self._pattern.match(relative, is_directory=is_directory) for relative in relative_paths)

    def matches_backup(self, visible_path: str | None, is_directory: bool) -> bool:
        """Like `matches`. A hidden name matches no glob, with which it could otherwise be guessed."""
        return self.matches(visible_path, is_directory) if visible_path else not self.is_glob

    def iter_entries(self, change_id: int) -> Iterator[Entry]:
        """Yield the matching entries of a change that the caller may read."""
        yield from self.iter_versioned_entries(change_id)
        if self.is_backup_path and (change := self._context.store.change_log.get_change(change_id)):
            yield from backup_versions.iter_backup_entries(self._context, change, self.roots[0])

    def iter_versioned_entries(self, change_id: int) -> Iterator[Entry]:
        """Like `iter_entries`, without those that are made from backups."""
        entries = self._context.store.change_query.iter_entries(change_id, self.roots, self.file_id)
        for entry in filter(self._context.sandbox.is_entry_readable, entries):
            if not entry.is_anchor and any(self.matches(path, entry.is_directory) for path in entry.paths):
                yield entry

    def count_entries(self, change: Change) -> int:
        """Count the entries of `change` in `roots`, without loading them. The glob is not applied."""
        count = self._context.store.change_query.count_entries(change.id, self.roots)
        if self.is_backup_path:
            count += backup_versions.count_backup_entries(self._context, change, self.roots[0])
        return count

    def list_backups(self, change: Change, max_names: int | None) -> list[BackupGroup]:
        """Count the matching backups of `change` that `iter_entries` does not yield."""
        roots = [r for r in self.roots if not any(r != other and is_within(r, other) for other in self.roots)]
        max_names = None if self.is_glob else max_names
        groups = group_backups(
            (entry, count)
            for root in roots
            for entry, count in iter_weighted_entries(
                self._context, change, root, max_names, is_complete=self.is_glob
            )
            if self.matches_backup(entry.path, entry.is_directory)
        )
        return [g for g in groups if g.omission or g.tier is not Tier.IGNORED or not self.is_backup_path]

    def load_backups(self, change: Change, max_names: int | None) -> None:
        """Set the `backups` and `notes` of `change`, and clear `undone` if its undo restored nothing."""
        change.backups = self.list_backups(change, max_names)
        change.notes = [] if self.is_glob else describe_ref_changes(self._context, change.id, self.roots)
        if change.undone and _is_irreversible(self._context, change.id):
            change.undone = False  # The stored mark only makes the next undo skip it.
            change.notes.append("an undo could not revert it")

    def has_anchor(self, change_id: int) -> bool:
        """Return whether the change has a readable anchor in `roots`. It outlasts the backups' pruning."""
        return any(
            is_within(path, root) and self._context.sandbox.is_readable(path, is_directory=True)
            for path in self._context.store.change_query.list_anchor_paths(change_id)
            for root in self.roots
        )

    def iter_change_ids(
        self, of_session: str | None = None, after: int = 0, before: int = MAX_CHANGE_ID, **criteria: Any
    ) -> Iterator[int]:
        """Yield the ids of the changes that touch `roots`, newest first. The glob is not applied."""
        session_id = require_session(self._context, of_session).id if of_session else None
        query = ChangeFilter(
            paths=self.roots,
            file_id=self.file_id,
            session_id=session_id,
            with_subagents=True,
            after=after,
            before=before,
            **criteria,
        )
        streams = self._context.store.change_query.iter_change_ids(query), self._iter_backup_ids(query)
        return (change_id for change_id, _ in itertools.groupby(heapq.merge(*streams, reverse=True)))

    def _iter_backup_ids(self, query: ChangeFilter) -> Iterator[int]:
        """Yield the ids of the changes with backups in `roots`, whose anchors may be above them."""
        backups, change_query, ids = self._context.store.backups, self._context.store.change_query, set[int]()
        for root in self.roots:
            if any(map(change_query.has_anchor_at, iter_ancestors(root))):
                ids.update(backups.list_change_ids(root), backups.list_restoring_change_ids(root))
        for change_id in sorted((each for each in ids if query.after < each < query.before), reverse=True):
            if paths := change_query.list_anchor_paths(change_id):
                single = replace(query, paths=paths, file_id=None, after=change_id - 1, before=change_id + 1)
                yield from change_query.iter_change_ids(single)


def _is_irreversible(context: RequestContext, change_id: int) -> bool:
    """Return whether history never had anything that the change replaced."""
    entries = context.store.change_log.iter_entries(change_id)
    if not all(entry.is_anchor or (is_uncaptured(entry.before) and not entry.source) for entry in entries):
        return False
    versions = context.store.backups.list_ended_by(change_id)
    return all(version.omission not in (None, "pruned", "erased", "corrupt") for version in versions)


def _has_history(context: RequestContext, path: str) -> bool:
    return bool(context.store.change_log.get_head(path)) or backup_versions.is_backup_path(context, path)


def require_session(context: RequestContext, name: str) -> Session:
    """Return the session called `name`, or raise `not_found`."""
    if session := context.store.sessions.find_by_name(name, context.identity.user):
        return session
    raise TxfsError("not_found", "Session not found", name[:100], "`history` and `status` show their names.")


def require_change(context: RequestContext, change_id: int) -> Change:
    """Return a change without its entries, or raise `not_found` if the caller may read none of them."""
    change = context.store.change_log.get_change(change_id)
    path_filter = PathFilter(context, None)
    if change and (
        any(path_filter.iter_entries(change_id))
        or path_filter.has_anchor(change_id)
        or path_filter.list_backups(change, 1)
    ):
        return change
    raise make_change_not_found_error(change_id)


def resolve_history_path(
    context: RequestContext, path_argument: str, since: int | None = None
) -> tuple[str, int | None]:
    """Return the absolute path and, unless it is a directory, its file id.

    A symlink resolves to its target if history has the target, unless the symlink itself was modified in
    or after change `since` (by default, the target's latest change). The owner may name a secret that
    has backups.
    """
    sandbox, change_log = context.sandbox, context.store.change_log
    path = sandbox.resolve_path(path_argument, follow=False)
    head = change_log.get_head(path)
    if os.path.islink(path):
        try:
            target = sandbox.resolve_readable_path(path_argument)
        except TxfsError:
            if not head:
                raise
        else:
            target_head = change_log.get_head(target)
            if not head or (
                target_head
                and head.state.kind is Kind.SYMLINK
                and (
                    head.entry.action == "captured" or head.entry.change < (since or target_head.entry.change)
                )
            ):
                path, head = target, target_head
    is_file = bool(head and not head.entry.is_directory and not os.path.isdir(path))
    is_directory, versions = (
        not is_file and not os.path.isfile(path),
        context.store.backups.list_versions(path),
    )
    if versions and not os.path.lexists(path):
        is_directory = is_directory and versions[-1].is_directory
    denial = sandbox.get_denial_source(path, is_directory=is_directory)
    if versions and denial == "built-in" and context.identity.is_owner:
        return path, None
    sandbox.check_read(path, is_directory=is_directory)
    return path, head.entry.file if head and is_file else None


def resolve_id_range(context: RequestContext, query: HistoryQuery) -> tuple[int, int]:
    """Return the exclusive bounds of the change ids that `query` selects."""
    before = MAX_CHANGE_ID if query.before is None else max(query.before, 0)
    if query.until is not None:
        before = min(before, resolve_revision(context, query.until).change_id + 1)
    return 0 if query.since is None else resolve_revision(context, query.since).change_id, before


def query_history(context: RequestContext, query: HistoryQuery) -> HistoryPage:
    """Return one page of the changes that match `query`."""
    if query.limit is not None and query.limit < 1:
        raise TxfsError("invalid", "`limit` must be 1 or more", hint="Omit it for 20.")
    path_filter, page = PathFilter(context, query.path), HistoryPage([])
    action = query.kind if query.kind in _ACTIONS else None
    kinds = (query.kind.removesuffix("_file"),) if query.kind and not action else ()
    text_filter = _TextFilter(context, query.text) if query.text else None
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS if query.limit else None
    after, before = resolve_id_range(context, query)
    change_ids = path_filter.iter_change_ids(query.of_session, after, before, turn_id=query.turn, kinds=kinds)
    for change_id in change_ids:
        progress.report_progress(len(page.changes), None, "Searching history")
        if deadline and time.monotonic() > deadline:
            page.before, page.timed_out = change_id + 1, True
            break
        matching = (
            entry
            for entry in path_filter.iter_entries(change_id)
            if action in (None, entry.action) and (text_filter is None or text_filter.matches(entry))
        )
        entries = list(itertools.islice(matching, query.files_per_change))
        with_backups = query.with_backups and not text_filter
        if not (entries or with_backups) or not (change := context.store.change_log.get_change(change_id)):
            continue
        if with_backups:
            path_filter.load_backups(change, query.files_per_change)
            change.backups = [group for group in change.backups if action in (None, group.action)]
        is_filtered = action or text_filter or path_filter.is_glob
        if not (entries or change.backups) and (is_filtered or not path_filter.has_anchor(change_id)):
            continue
        if len(page.changes) == query.limit:
            page.before = page.changes[-1].id
            break
        change.entries = _mark_pruned(context, entries)
        if is_filtered:
            change.entries_left_out = sum(1 for _ in matching)
        elif next(matching, None):
            change.entries_left_out = path_filter.count_entries(change) - len(entries)
        page.changes.append(change)
    if query.kind and not page.changes and query.kind.removesuffix("_file") not in _KINDS_AND_ACTIONS:
        raise TxfsError("invalid", "No such kind", query.kind[:100], f"Try {', '.join(_KINDS_AND_ACTIONS)}.")
    return page


def load_change(context: RequestContext, change_id: int, path: str | None = None) -> Change:
    """Return a change with all of its readable entries that match `path`."""
    change, path_filter = require_change(context, change_id), PathFilter(context, path)
    path_filter.load_backups(change, None)
    entries = path_filter.iter_entries(change_id)
    change.entries = _mark_pruned(context, sorted(entries, key=lambda entry: entry.path))
    return change


def _mark_pruned(context: RequestContext, entries: list[Entry]) -> list[Entry]:
    for entry in entries:
        if entry.before != entry.after:
            states = (state for state in (entry.before, entry.after) if state.has_content)
            entry.pruned = not all(backup_versions.has_content(context, state) for state in states)
    return entries


class _TextFilter:
    """Selects the entries whose added or removed lines contain `text`, like `git log -G` with a literal."""

    def __init__(self, context: RequestContext, text: str) -> None:
        self._context = context
        self._text = _normalize_newlines(text.encode(errors="surrogatepass"))
        self._read = lru_cache(maxsize=2)(self._read_as_utf8)
        self._count = lru_cache(maxsize=4096)(self._count_occurrences)

    def matches(self, entry: Entry) -> bool:
        if entry.before.digest == entry.after.digest or entry.before.kind is Kind.UNKNOWN:
            return False
        before, after = self._count(entry.before), self._count(entry.after)
        if before is None or after is None or before == after == 0:
            return False
        if before != after:
            return True
        blocks = _find_changed_blocks(self._read(entry.before) or b"", self._read(entry.after) or b"")
        return any(self._text in _normalize_newlines(block) for block in blocks)

    def _count_occurrences(self, state: State) -> int | None:
        data = self._read(state)
        return None if data is None else _normalize_newlines(data).count(self._text)

    def _read_as_utf8(self, state: State) -> bytes | None:
        """Return None for content that is binary, too large or missing."""
        if state.kind is not Kind.FILE:
            return b""
        context = self._context
        if state.size > context.options.max_file_size_bytes or not backup_versions.has_content(
            context, state
        ):
            return None
        progress.raise_if_cancelled()
        data = backup_versions.read_content(context, "", state)
        return None if is_binary(data) else decode(data).text.encode(errors="surrogatepass")


def _normalize_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n")


def _find_changed_blocks(old: bytes, new: bytes) -> Iterator[bytes]:
    """Yield each run of removed lines and each run of added lines."""
    prefix_length, suffix_length = measure_common_ends(old, new)
    start = old.rfind(b"\n", 0, prefix_length) + 1
    old_end = old.find(b"\n", len(old) - suffix_length) + 1 or len(old)
    old_lines = split_lines(old[start:old_end])
    new_lines = split_lines(new[start : old_end + len(new) - len(old)])
    for hunk in compute_hunks(old_lines, new_lines):
        yield b"".join(old_lines[hunk.old_start : hunk.old_end])
        yield b"".join(new_lines[hunk.new_start : hunk.new_end])
