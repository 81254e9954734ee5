"""The `Workspace` class: each method passes a function of a lower package to the `Executor`."""

import asyncio
import copy
import itertools
import math
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Concatenate, Literal, ParamSpec, Self, TypeVar, Unpack

from txfs.core import operations as ops
from txfs.core.errors import StoreCorruptionError, TxfsError
from txfs.core.model import RESTORING_KINDS, Change, Entry, HookReply, Identity, Outcome, WriteOptions
from txfs.core.options import DEFAULT_RESERVATION_SECONDS, DEFAULT_STORE, Options
from txfs.engine import reservations, transactions
from txfs.engine.context import RequestContext, WriteRequest, compute_fingerprint
from txfs.engine.locks import make_virtual_path
from txfs.engine.maintenance.check import IntegrityFinding, IntegrityReport, check_store
from txfs.engine.maintenance.forget import ForgetResult, forget_path
from txfs.engine.maintenance.prune import PruneResult, collect_garbage
from txfs.engine.maintenance.relink import RelinkResult, relink_directory
from txfs.engine.operations import apply_operations
from txfs.engine.write import OverlayBuilder, run_write
from txfs.fs.sandbox.access import Sandbox, get_real_path, resolve_directory
from txfs.fs.sandbox.rules import find_nearest_root, get_own_rules
from txfs.history import log, timeline
from txfs.history.blame import BlamedLine, blame_file
from txfs.history.database_restore import build_with_sidecars
from txfs.history.deleted import DeletedPage, query_deleted
from txfs.history.diff import Diff, DiffRange, compute_diff, list_scanned_roots
from txfs.history.export import ExportResult, export_revision
from txfs.history.notices import take_notice
from txfs.history.restore import apply_restore, list_scan_paths, resolve_restore_target
from txfs.history.revisions import list_visible_checkpoints
from txfs.history.scan import hook_events, worktrees
from txfs.history.scan.deleted_root import find_deleted_roots
from txfs.history.scan.recorder import ScanRecorder, ScanResult
from txfs.history.scan.watcher import iter_scan_triggers
from txfs.history.undo import apply_undo
from txfs.history.undo_selection import UndoSelection
from txfs.query import directories, files
from txfs.query.access import PathAccess, get_path_access
from txfs.query.paging import TextPageRequest
from txfs.query.results import SearchResults
from txfs.query.status import WorkspaceStatus, get_workspace_status
from txfs.store.audit_log import AuditRecord
from txfs.store.checkpoints import Checkpoint
from txfs.store.followed_roots import add_followed_root, list_followed_roots
from txfs.store.reservations import Reservation
from txfs.store.spool import ClientToolCall, HookEvent
from txfs.store.store import Store
from txfs.workspace.audit import AuditedCall, AuditQuery, iter_records
from txfs.workspace.executor import Executor

if TYPE_CHECKING:
    from txfs.query.glob import GlobMatch
    from txfs.query.syntax_search import RewrittenFile
    from txfs.query.text_search import LineMatch
    from txfs.query.tree import TreeNode
    from txfs.workspace.projects.documents import DocumentUpdate

T = TypeVar("T")
P = ParamSpec("P")
PathLike = str | os.PathLike[str]

_SEARCH_GRACE_SECONDS = 1.0


class Workspace:
    """One session's access to a set of root directories. Every failure is a `TxfsError`.

    async with Workspace("project") as workspace:
        await workspace.write_file("notes.txt", "hello")
        await workspace.undo()
    """

    def __init__(
        self,
        roots: PathLike | Sequence[PathLike],
        *,
        store: PathLike = DEFAULT_STORE,
        session: str | None = None,
        options: Options | None = None,
    ) -> None:
        """Nothing is opened or created until the first call."""
        self._executor = Executor(get_real_path(store))
        # Unresolved, so that the sandbox can protect the symlinks that lead to the store.
        self._configured_store = os.path.abspath(os.path.expanduser(store))
        self.identity = Identity(name=session)
        self.sandbox = self._create_sandbox(roots, options or Options())
        self.call: AuditedCall | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Wait for running calls, then close the store."""
        await asyncio.to_thread(self._executor.close)

    @property
    def roots(self) -> list[str]:
        """The resolved root directories."""
        return self.sandbox.roots

    @property
    def options(self) -> Options:
        """The access rules, limits and timeouts."""
        return self.sandbox.options

    @property
    def store(self) -> str:
        """The resolved store directory."""
        return self._executor.store_directory

    def show(self, path: str) -> str:
        """Format an absolute path for display: relative, if it is in the first root."""
        return self.sandbox.format_path(path)

    # Views. They share the executor, so closing one closes all.

    def as_session(self, session: str | Identity) -> Self:
        """Return a view that acts as another session."""
        view = copy.copy(self)
        view.identity = replace(self.identity, name=session) if isinstance(session, str) else session
        return view

    def as_owner(self, is_owner: bool = True) -> Self:
        """Return a view for the store's owner, who may learn the names of secrets and restore them."""
        return self.as_session(replace(self.identity, is_owner=is_owner))

    def with_roots(self, roots: PathLike | Sequence[PathLike], options: Options | None = None) -> Self:
        """Return a view with other roots or other options."""
        view = copy.copy(self)
        view.sandbox = self._create_sandbox(roots, options or self.options)
        return view

    async def in_known_roots(self) -> Self:
        """Return a view on the nearest registered root around each root, under the registered rules."""
        registered = await self._read(lambda context: context.store.metadata.get_roots())
        roots = [find_nearest_root(root, registered) or root for root in self.roots]
        rule_sources = replace(self.options.rule_sources, remembered=registered)
        return self.with_roots(roots, replace(self.options, rule_sources=rule_sources))

    async def in_deleted_roots(self) -> Self:
        """Return a view in which each missing root is replaced by the deleted projects around or in it."""
        missing, roots = self.sandbox.find_missing_roots(), []
        for root in self.roots:
            roots += await self._read(find_deleted_roots, root) if root in missing else [root]
        return self.with_roots(roots) if missing else self

    def follow_paths(self, paths: Sequence[str], bounds: Sequence[str] = ()) -> Self:
        """Return a view on the worktrees and known roots that contain `paths`, within `bounds` if given.

        The first of `paths` is the working directory. For the user's own commands, never for tools.
        """
        reached = worktrees.find_reached_roots(self.roots, self.options.rule_sources.remembered, paths)
        roots = [root for root in reached if not bounds or find_nearest_root(root, bounds)]
        for root in roots:
            if not self.sandbox.find_root(root):
                add_followed_root(self.store, self.roots[0], root)
        return self.with_related_roots(worktrees.sort_nested_first(roots or self.roots))

    async def with_followed_roots(self) -> Self:
        """Return a view that adds the roots into which `follow_paths` has led from these."""

        def list_roots(context: RequestContext) -> list[str]:
            linked = [each for root in self.roots for each in list_followed_roots(self.store, root)]
            heads = {root: context.store.change_log.get_head(root) for root in linked}
            # A missing root counts only if history has recorded its deletion.
            return [
                root
                for root, head in heads.items()
                if os.path.isdir(root) or (head and not head.state.exists)
            ]

        return self.with_related_roots([*self.roots, *await self._read(list_roots)])

    def with_related_roots(self, roots: Sequence[str]) -> Self:
        """Return a view on `roots`. One without remembered rules takes those of the current first root."""
        if list(roots) == self.roots:
            return self
        others = [root for root in roots if root not in self.roots]
        return self.with_roots(roots, worktrees.inherit_rules(self.options, self.roots[0], others))

    async def list_command_roots(self, key: str) -> list[str]:
        """Return the roots in which the session's command `key` is running."""

        def list_roots(context: RequestContext) -> list[str]:
            commands = [each for each in context.store.commands.list_running() if each.key == key]
            own = [each.subtree_root for each in commands if each.session_id == context.session.id]
            return worktrees.sort_nested_first(own)

        return await self._read(list_roots)

    async def register_roots(self) -> None:
        """Save the roots and their access rules in the store, for commands and hooks that run in them."""

        def register(store: Store) -> None:
            for root in self.roots:
                # Deferred, so that a stalled writer can neither delay a server's start nor lose its rules.
                write = partial(store.metadata.register_root, root, get_own_rules(self.options))
                store.deferred.submit(("root", root), write)

        self._executor.reopen_callbacks[tuple(self.roots)] = register
        await self._read(lambda context: register(context.store))

    @asynccontextmanager
    async def audit_call(
        self, name: str, paths: Iterable[str] = (), *, only_writes: bool = False
    ) -> AsyncIterator[Self]:
        """Yield a view whose calls make one audit record, which is written before the block exits."""
        view = copy.copy(self)
        view.call = AuditedCall(name, list(paths), only_writes)
        async with self._executor.audit(self, view.call):
            yield view

    # Reads

    async def read_file(
        self,
        path: PathLike,
        *,
        line_start: int | None = None,
        line_end: int | None = None,
        head: int | None = None,
        tail: int | None = None,
        offset: int = 0,
        max_chars: int | None = None,
        encoding: str | None = None,
        at: str | int | None = None,
        transaction: str | None = None,
        as_seen: bool = True,
    ) -> files.FileText:
        """Read text, from the disk or `at` a revision. Lines are 1-based, and `line_end` is inclusive.

        With `as_seen`, the read is added to the read set, which decides if the session may replace the file.
        """
        page_request = TextPageRequest(
            line_start=line_start, line_end=line_end, head=head, tail=tail, offset=offset, max_chars=max_chars
        )
        return await self.read_page(
            path, page_request, encoding=encoding, at=at, transaction=transaction, as_seen=as_seen
        )

    async def read_page(
        self,
        path: PathLike,
        page_request: TextPageRequest,
        *,
        encoding: str | None = None,
        at: str | int | None = None,
        transaction: str | None = None,
        as_seen: bool = True,
    ) -> files.FileText:
        """Read text like `read_file`, with the range given as `page_request`."""
        path = os.fspath(path)
        if at is not None and transaction:
            raise TxfsError("invalid", "Both `at` and `transaction` were given", path, "Pass only one.")
        if transaction:
            return await self._write(files.read_staged_file, path, transaction, page_request, encoding)
        if at is not None:
            return await self._read(files.read_file_at, path, at, page_request, encoding)
        return await self._read(files.read_file, path, page_request, encoding, as_seen)

    async def read_bytes(self, path: PathLike, *, at: str | int | None = None) -> bytes:
        """Read a whole file of at most `max_file_size_bytes`. The read set is not updated."""
        return (await self._read(files.read_bytes, os.fspath(path), at))[1]

    async def list_directory(
        self,
        path: PathLike = ".",
        *,
        pattern: str | None = None,
        sort_by: directories.ListingSortKey = "name",
        limit: int | None = None,
        offset: int = 0,
    ) -> directories.DirectoryListing:
        """List the entries of a directory whose names match the glob `pattern`."""
        return await self._read(directories.list_directory, os.fspath(path), pattern, sort_by, limit, offset)

    async def get_file_info(self, path: PathLike) -> directories.FileInfo:
        """Return the metadata and the last change of a path."""
        return await self._read(directories.get_file_info, os.fspath(path))

    async def access(self, path: PathLike) -> PathAccess:
        """Return whether the path may be read and written, and why not."""
        return await self._read(get_path_access, os.fspath(path))

    async def resolve_directory(self, path: PathLike) -> str:
        """Resolve the path of a directory that exists and may be read."""
        return await self._read(lambda context: resolve_directory(context.sandbox, os.fspath(path)))

    # Writes

    async def apply(
        self,
        operations: Sequence[ops.Operation],
        *,
        kind: str = "batch",
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Apply `operations` in order and atomically, as one change of the given `kind`."""
        return await self._apply(operations, kind, write_options, operations)

    async def write_file(
        self,
        path: PathLike,
        content: str | bytes,
        *,
        overwrite: bool = False,
        encoding: str | None = None,
        expected_version: str | None = None,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Create or replace a file. Replacing needs `overwrite`, unless the session has read all of it."""
        write = ops.Write(
            os.fspath(path),
            content,
            overwrite=overwrite,
            encoding=encoding,
            expected_version=expected_version,
        )
        return await self.apply([write], kind="write", **write_options)

    async def edit_file(
        self,
        path: PathLike,
        edits: Sequence[ops.Replace],
        *,
        encoding: str | None = None,
        expected_version: str | None = None,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Apply text replacements to a file's current content, atomically."""
        edit = ops.Edit(os.fspath(path), edits, encoding=encoding, expected_version=expected_version)
        return await self.apply([edit], kind="edit", **write_options)

    async def append_file(
        self,
        path: PathLike,
        content: str,
        *,
        encoding: str | None = None,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Append text to a file, and create the file if it is missing."""
        append = ops.Append(os.fspath(path), content, encoding=encoding)
        return await self.apply([append], kind="append", **write_options)

    async def move_file(
        self,
        source: PathLike,
        destination: PathLike,
        *,
        overwrite: bool = False,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Move a file or directory. `destination` is its full new path."""
        move = ops.Move(os.fspath(source), os.fspath(destination), overwrite=overwrite)
        return await self.apply([move], kind="move", **write_options)

    async def copy_file(
        self,
        source: PathLike,
        destination: PathLike,
        *,
        overwrite: bool = False,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Copy a file or directory. `destination` is the full path of the copy."""
        operation = ops.Copy(os.fspath(source), os.fspath(destination), overwrite=overwrite)
        return await self.apply([operation], kind="copy", **write_options)

    async def delete_file(
        self,
        path: PathLike,
        *,
        confirm: bool = False,
        recursive: bool = False,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Delete a file, a symlink or, with `recursive`, a directory."""
        delete = ops.Delete(os.fspath(path), confirm=confirm, recursive=recursive)
        return await self.apply([delete], kind="delete", **write_options)

    async def create_directory(self, path: PathLike, **write_options: Unpack[WriteOptions]) -> Outcome:
        """Create a directory and its missing parents."""
        return await self.apply([ops.MakeDirectory(os.fspath(path))], kind="mkdir", **write_options)

    # Searches. Each skips `.git` and ignored paths, and stops at `search_timeout_seconds`.

    async def project_tree(
        self, path: PathLike = ".", *, max_depth: int | None = None, exclude_patterns: Sequence[str] = ()
    ) -> SearchResults["TreeNode"]:
        """Build the tree below `path`. The only item is its root node."""
        from txfs.query.tree import build_tree

        return await self._search(None, build_tree, os.fspath(path), max_depth, exclude_patterns)

    async def search_files(
        self,
        pattern: str,
        path: PathLike = ".",
        *,
        exclude_patterns: Sequence[str] = (),
        max_results: int | None = None,
        include_ignored: bool = False,
    ) -> SearchResults["GlobMatch"]:
        """Find paths by glob. `*.py` matches directly in `path`, and `**/*.py` at any depth."""
        from txfs.query.glob import search_files

        path = os.fspath(path)
        return await self._search(max_results, search_files, path, pattern, exclude_patterns, include_ignored)

    async def find_text(
        self,
        query: str,
        path: PathLike = ".",
        *,
        regex: bool = False,
        ignore_case: bool = False,
        globs: Sequence[str] = (),
        context: int = 0,
        max_results: int | None = 1000,
        include_ignored: bool = False,
    ) -> SearchResults["LineMatch"]:
        """Find the lines that match `query`, which is literal unless `regex` is set."""
        from txfs.query.text_search import TextQuery, find_text

        text_query = TextQuery(
            query=query,
            regex=regex,
            ignore_case=ignore_case,
            globs=globs,
            context=context,
            include_ignored=include_ignored,
        )
        return await self._search(max_results, find_text, os.fspath(path), text_query)

    async def ast_search(
        self,
        pattern: str,
        path: PathLike = ".",
        *,
        lang: str | None = None,
        globs: Sequence[str] = (),
        max_results: int | None = 1000,
    ) -> SearchResults["LineMatch"]:
        """Find the code that matches an ast-grep `pattern`."""
        from txfs.query.syntax_search import SyntaxQuery, search_syntax

        query = SyntaxQuery(pattern=pattern, lang=lang, globs=globs)
        return await self._search(max_results, search_syntax, os.fspath(path), query)

    async def ast_rewrite(
        self,
        pattern: str,
        rewrite: str,
        path: PathLike = ".",
        *,
        lang: str | None = None,
        globs: Sequence[str] = (),
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Rewrite every match of an ast-grep `pattern`, as one change."""
        from txfs.query.syntax_search import SyntaxQuery, compute_rewrites, rewrite_file_content

        self.sandbox.check_writes_enabled()
        query = SyntaxQuery(pattern=pattern, lang=lang, globs=globs, rewrite=rewrite)
        results = await self._search(None, compute_rewrites, os.fspath(path), query)
        if results.timed_out:
            hint = "Nothing was changed. Narrow it with `globs`, or raise `search_timeout_seconds`."
            raise TxfsError("too_large", "The search timed out", results.top, hint)

        def transform(file: "RewrittenFile", content: bytes | None) -> bytes:
            if content is None:
                raise TxfsError("stale", "File was deleted during the rewrite", file.path, "Try again.")
            if content == file.old:
                return file.new
            return rewrite_file_content(self.sandbox, self._create_results(), file.path, content, query)

        operations = [ops.Transform(file.path, partial(transform, file)) for file in results.items]
        arguments = os.fspath(path), pattern, rewrite, lang, list(globs)
        outcome = await self._apply(operations, "ast_rewrite", write_options, arguments)
        self._add_rewrite_notes(outcome, results)
        return outcome

    # Projects

    async def create_project(
        self,
        path: PathLike,
        *,
        description: str = "",
        template: str = "generic",
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Create a directory from the `generic`, `python` or `node` template, as one change."""
        from txfs.workspace.projects.scaffold import make_project_operations

        arguments = os.fspath(path), description, template
        return await self._apply(make_project_operations(*arguments), "scaffold", write_options, arguments)

    async def generate_readme(
        self,
        path: PathLike = ".",
        *,
        title: str = "",
        description: str = "",
        sections: Mapping[str, str] | None = None,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Create README.md, or update its generated sections. `sections` maps titles to Markdown."""
        from txfs.workspace.projects.documents import prepare_readme

        update = await prepare_readme(self, await self.resolve_directory(path), title, description, sections)
        return await self._update_document(update, write_options)

    async def generate_project_tree(
        self, path: PathLike = ".", **write_options: Unpack[WriteOptions]
    ) -> Outcome:
        """Write the directory's tree to its PROJECT_TREE.md."""
        from txfs.workspace.projects.documents import prepare_tree

        update = await prepare_tree(self, await self.resolve_directory(path))
        return await self._update_document(update, write_options)

    async def generate_cloud_log(
        self,
        path: PathLike = ".",
        *,
        summary: str = "",
        decisions: Sequence[str] = (),
        next_steps: Sequence[str] = (),
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Append an entry to CLOUD.md that lists the changes since the previous entry."""
        from txfs.workspace.projects.documents import prepare_log_entry

        directory = await self.resolve_directory(path)
        session = await self._read(lambda context: context.session.name)
        update = await prepare_log_entry(self, directory, session, summary, decisions, next_steps)
        return await self._update_document(update, write_options)

    # History

    async def history(
        self,
        path: PathLike | None = None,
        *,
        of_session: str | None = None,
        kind: str | None = None,
        since: str | int | None = None,
        until: str | int | None = None,
        text: str | None = None,
        turn: int | None = None,
        limit: int | None = 20,
        before: int | None = None,
        files_per_change: int | None = 20,
    ) -> log.HistoryPage:
        """List changes, newest first. Pass a page's `before` to get the next page."""
        query = log.HistoryQuery(
            path=_to_path(path),
            of_session=of_session,
            kind=kind,
            since=since,
            until=until,
            text=text,
            turn=turn,
            limit=limit,
            before=before,
            files_per_change=files_per_change,
            with_backups=True,
        )
        return await self._read(log.query_history, query)

    async def list_deleted(
        self,
        path: PathLike | None = None,
        *,
        of_session: str | None = None,
        since: str | int | None = None,
        until: str | int | None = None,
        limit: int | None = 20,
        before: int | None = None,
    ) -> DeletedPage:
        """List the deleted paths that `undo(change, path=path)` can restore, from at most `limit` changes."""
        query = log.HistoryQuery(
            path=_to_path(path), of_session=of_session, since=since, until=until, limit=limit, before=before
        )
        # In a scanned tree, the list includes the files that other programs have deleted since.
        if scanned_roots := await self._read(list_scanned_roots, DiffRange()):
            await self.record(scanned_roots)
        return await self._read(query_deleted, query)

    async def change(self, change: int, *, path: PathLike | None = None) -> Change:
        """Load one change with all of its entries."""
        return await self._read(log.load_change, change, _to_path(path))

    async def diff(
        self,
        change: int | None = None,
        *,
        start: str | int | None = None,
        end: str | int | None = None,
        path: PathLike | None = None,
        of_session: str | None = None,
        exact: bool = True,
        max_chars: int | None = None,
    ) -> Diff:
        """Compute a diff: for `git apply` if `exact`, else with decoded text and no binary content."""
        diff_range = DiffRange(
            change=change, start=start, end=end, path=_to_path(path), of_session=of_session
        )
        ends_on_disk = start is not None and end is None and not of_session
        # In a scanned tree, the diff includes the files that other programs have created since.
        if ends_on_disk and (scanned_roots := await self._read(list_scanned_roots, diff_range)):
            await self.record(scanned_roots)
        return await self._read(compute_diff, diff_range, exact=exact, max_chars=max_chars)

    async def blame(
        self, path: PathLike, *, line_start: int = 1, line_end: int | None = None, encoding: str | None = None
    ) -> list[BlamedLine]:
        """Return the change and the session that wrote each line."""
        return await self._read(blame_file, os.fspath(path), line_start, line_end, encoding)

    async def query_timeline(
        self, query: log.HistoryQuery, *, timeout_seconds: float
    ) -> timeline.TimelinePage:
        """List changes with their prompts. `query.text` also matches reasons, prompts and paths."""
        return await self._read(timeline.query_timeline, query, timeout_seconds)

    async def load_changes(
        self, change_ids: Iterable[int], *, path: str | None = None, offset: int = 0, limit: int = 1
    ) -> timeline.TimelinePage:
        """Load each change with at most `limit` of its entries, starting at `offset`."""
        return await self._read(timeline.load_changes, change_ids, path, offset, limit)

    async def read_entry_content(self, entry: Entry, side: Literal["before", "after"]) -> bytes:
        """Read the stored content of one side of `entry`."""
        return await self._read(timeline.read_entry_content, entry, side)

    async def undo(
        self,
        change: int | None = None,
        *,
        steps: int = 1,
        all: bool = False,
        turn: int | bool = False,
        of_session: str | None = None,
        anyones: bool = False,
        path: PathLike | None = None,
        force: bool = False,
        include_uncertain: bool | Collection[int] = False,
        confirm: bool | None = None,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Revert the session's latest unreverted change, or the selected changes, as one new change.

        Later edits to other lines are preserved. `anyones` selects from every session's changes, but never
        external edits. `turn` is a prompt's id, or True for the latest prompt; if that one has nothing to
        revert, an earlier one needs `confirm`, which a dry run has by default. Without `change`, git's
        changes are skipped, and uncertain entries other than deletions are kept: `include_uncertain`
        reverts them all, or those of the given change ids.
        """
        selection = UndoSelection(
            change=change,
            steps=steps,
            all=all,
            turn=turn,
            of_session=of_session,
            anyones=anyones,
            path=_to_path(path),
            include_uncertain=include_uncertain,
            confirm=write_options.get("dry_run", False) if confirm is None else confirm,
        )
        return await self._revert("undo", selection, force, write_options)

    async def redo(
        self,
        *,
        steps: int = 1,
        anyones: bool = False,
        force: bool = False,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Revert the session's latest undo."""
        selection = UndoSelection(steps=steps, anyones=anyones, redo=True)
        return await self._revert("redo", selection, force, write_options)

    async def redo_change(
        self,
        undo_id: int,
        *,
        path: str | None = None,
        force: bool = False,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Revert one undo of any session."""
        if (await self._read(log.require_change, undo_id)).kind != "undo":
            raise TxfsError("invalid", f"Change {undo_id} is not an undo", hint="Undo it instead.")
        selection = UndoSelection(change=undo_id, path=path, redo=True)
        return await self._revert("redo", selection, force, write_options)

    async def restore(
        self,
        to: str | int,
        *,
        path: PathLike | None = None,
        confirm: bool = False,
        force: bool = False,
        **write_options: Unpack[WriteOptions],
    ) -> Outcome:
        """Restore a file, a directory or the roots to the revision `to`, as one change."""
        self.sandbox.check_writes_enabled()
        if write_options.get("transaction"):
            raise TxfsError("invalid", "A restore cannot be staged", hint="Omit `transaction`.")
        revision, subtrees = await self._read(resolve_restore_target, to, _to_path(path))
        if not (confirm or write_options.get("dry_run")) and self.options.require_overwrite_confirmation:
            hint = "Preview it with dry_run: true, then pass confirm: true. It can be undone."
            raise TxfsError("needs_confirm", "Restoring needs confirmation", os.fspath(path or ""), hint)
        if scan_paths := await self._read(list_scan_paths, subtrees):
            await self.record(scan_paths)
        write_options["reason"] = write_options.get("reason") or f"to {to}"
        return await self._submit(
            "restore",
            lambda overlay: apply_restore(overlay, revision, subtrees, force=force, is_named=bool(path)),
            write_options,
            (to, subtrees, force),
            subtrees,
        )

    async def export(
        self, to: str | int, directory: PathLike, *, path: PathLike | None = None, dry_run: bool = False
    ) -> ExportResult:
        """Write `path`, or the roots, as of the revision `to` into the empty or new `directory`.

        `directory` may be outside the roots. Ignored files and `.git` are included, and secrets are not.
        """
        return await self._write(export_revision, to, _to_path(path), os.fspath(directory), dry_run)

    # Scans

    async def record(
        self, paths: Sequence[PathLike] | None = None, *, unless_busy: bool = False
    ) -> ScanResult:
        """Scan the roots, or `paths`, and record how they differ from history."""
        return await self._scan(
            ScanRecorder.record_changes, _to_paths(paths), skip_if_command_running=unless_busy
        )

    async def checkpoint(self, name: str | None = None, *, path: PathLike | None = None) -> ScanResult:
        """Record the current state of the whole tree. A named checkpoint is never pruned."""
        self.sandbox.check_writes_enabled()
        if name:
            self._executor.watchers.discard_incomplete()
        return await self._scan(ScanRecorder.create_checkpoint, name, _to_path(path))

    async def checkpoints(self) -> list[Checkpoint]:
        """List the checkpoints, newest first."""
        return await self._read(list_visible_checkpoints)

    async def delete_checkpoint(self, name: str) -> None:
        """Delete a checkpoint. Its changes stay in history, and their content may be pruned."""

        def delete(context: RequestContext) -> None:
            context.sandbox.check_writes_enabled()
            if not (checkpoints := [each for each in list_visible_checkpoints(context, name) if each.id]):
                raise TxfsError("not_found", "Checkpoint not found", name, "Run `txfs checkpoint --list`.")
            for checkpoint in checkpoints:
                context.store.checkpoints.remove(checkpoint)

        await self._write(delete)

    @asynccontextmanager
    async def enable_watchers(self) -> AsyncIterator[None]:
        """Watch scanned roots inside this block, so that later scans visit only dirty paths."""
        with self._executor.watchers.enable():
            yield

    async def watch(self) -> AsyncIterator[ScanResult]:
        """Record external edits as they happen. The first result is immediate, and has the coverage."""
        async with self.enable_watchers():
            yield await self._scan(ScanRecorder.record_with_coverage)
            async for _ in iter_scan_triggers(self.roots, self.store, self._executor.watchers):
                try:
                    result = await self.record(unless_busy=True)
                except TxfsError as error:
                    if error.code != "locked":
                        raise
                    continue
                if result.outcomes:
                    yield result

    async def begin_command(self, key: str, paths: Sequence[PathLike] | None = None) -> ScanResult:
        """Scan the roots, or `paths`, before the session modifies them outside txfs."""
        return await self._scan(ScanRecorder.begin_command, _make_call(key, paths))

    async def end_command(
        self, key: str, *, paths: Sequence[PathLike] | None = None, kind: str = "run", reason: str = ""
    ) -> ScanResult:
        """Record the modifications since `begin_command` as the session's change."""
        return await self._scan(ScanRecorder.end_command, _make_call(key, paths, kind, reason))

    @asynccontextmanager
    async def command(
        self, reason: str = "", *, command_line: str = "", cwd: PathLike = ""
    ) -> AsyncIterator[ScanResult]:
        """Record the modifications made inside this block as one change, even if the block raises.

        The yielded result has its `coverage` at once, and its `outcomes` when the block exits.
        `command_line` is the shell command that the block runs in `cwd`: its write targets are evidence.
        """
        key, directory = secrets.token_hex(8), os.path.join(self.roots[0], cwd)
        call = ClientToolCall(key=key, reason=reason, command=command_line, working_directory=directory)
        lock = await self._read(lambda context: context.store.commands.acquire_liveness_lock())
        async with self.enable_watchers():
            try:
                before_scan = await self._scan(ScanRecorder.begin_command, call, lock.number)
                result = ScanResult(coverage=before_scan.coverage)
                try:
                    yield result
                finally:
                    result.outcomes = (await self._scan(ScanRecorder.end_command, call)).outcomes
            finally:
                lock.release()

    # Hook events and turns

    async def record_hook_event(
        self, event: HookEvent, check_cancelled: Callable[[], None], scan_deadline: float = math.inf
    ) -> HookReply:
        """Record `event`, after all events that were spooled before it."""

        def record(context: RequestContext) -> HookReply:
            hook_events.replay_spool(context, self._executor.watchers)
            context = replace(context, scan_deadline=scan_deadline)
            return hook_events.record_event(context, self._executor.watchers, event, check_cancelled)

        return await self._write(record)

    async def warm_up(self, scan_deadline: float) -> None:
        """Scan the roots in which no command is running, and postpone first captures at `scan_deadline`."""

        def scan(context: RequestContext) -> None:
            recorder = ScanRecorder(replace(context, scan_deadline=scan_deadline), self._executor.watchers)
            recorder.record_changes(skip_if_command_running=True)

        await self._write(scan)

    async def report_problem(self, message: str) -> None:
        """Save a message that `status` reports for the first root."""
        await self._write(lambda context: hook_events.report_problem(context.store, self.roots[0], message))

    async def begin_turn(self, prompt: str, key: str | None = None) -> int:
        """Group the session's changes under `prompt` until `end_turn`, for `undo(turn=True)`."""
        return await self._write(lambda context: context.store.turns.begin(context.session.id, key, prompt))

    async def resume_turn(self, key: str | None = None) -> int:
        """Resume the turn with `key`, or else the session's latest turn. Begin one if there is none."""
        return await self._write(lambda context: context.store.turns.resume(context.session.id, key))

    async def end_turn(self) -> None:
        """End the session's turn, and clear its announced calls."""

        def end(context: RequestContext) -> None:
            context.store.turns.end(context.session.id)
            context.store.sessions.clear_announced_calls(context.session)

        await self._write(end)

    async def announce_call(self, key: str) -> None:
        """Attribute to this session the upcoming tool call whose `Identity.call` is `key`."""
        await self._write(lambda context: context.store.sessions.announce_call(context.session, key))

    # Transactions, reservations and status

    async def begin(self, *, reason: str = "") -> str:
        """Begin a transaction. Pass its id as `transaction` to stage writes and to read them."""
        return await self._write(transactions.begin_transaction, reason)

    async def commit(
        self, transaction: str, *, reason: str = "", dry_run: bool = False, with_diff: bool = False
    ) -> Outcome:
        """Commit the staged writes as one change. If the commit fails, they stay staged."""

        def commit(context: RequestContext) -> Outcome:
            request = WriteRequest(
                kind="transaction",
                reason=reason or transactions.require_transaction(context, transaction).reason,
                dry_run=dry_run,
                with_diff=with_diff,
                committed_transaction=transaction,
            )
            return run_write(
                context, request, lambda overlay: transactions.apply_transaction(overlay, transaction)
            )

        return await self._executor.write(self, commit, [make_virtual_path("transaction", transaction)])

    async def staged(self, transaction: str) -> Outcome:
        """Preview the staged writes. `notes` reports whether a commit would fail now."""
        return await self._read(transactions.preview_transaction, transaction)

    async def rollback(self, transaction: str) -> None:
        """Discard the staged writes."""
        await self._write(transactions.roll_back_transaction, transaction)

    async def lock_paths(
        self,
        paths: Sequence[PathLike],
        *,
        reason: str = "",
        ttl_seconds: float = DEFAULT_RESERVATION_SECONDS,
        dry_run: bool = False,
    ) -> list[Reservation]:
        """Reserve files or directories, atomically, against other sessions' writes."""
        path_arguments = [os.fspath(path) for path in paths]
        return await self._write(reservations.reserve_paths, path_arguments, reason, ttl_seconds, dry_run)

    async def unlock_paths(
        self, paths: Sequence[PathLike] = (), *, anyones: bool = False, dry_run: bool = False
    ) -> list[Reservation]:
        """Release the session's reservations at or below `paths`, or all of them."""
        path_arguments = [os.fspath(path) for path in paths]
        return await self._write(
            reservations.release_paths, path_arguments, any_session=anyones, dry_run=dry_run
        )

    async def take_notice(self) -> str:
        """Return what others have done to the session's work since it was last told, or an empty string."""
        return await self._read(take_notice)

    async def status(self) -> WorkspaceStatus:
        """Return the roots, sessions, reservations, open transactions and store health."""

        def get_status(context: RequestContext) -> WorkspaceStatus:
            status = get_workspace_status(context)
            status.problems += hook_events.get_spool_problems(context)
            return status

        return await self._read(get_status)

    # Store maintenance. These calls are for the store's owner, and no tool exposes them.

    async def check(self, *, repair: bool = False, reset_key: bool = False) -> IntegrityReport:
        """Verify the whole store. Corruption is returned, not raised.

        `repair` drops corrupt versions. `reset_key` discards all backups if their key is lost.
        """
        try:
            return await self._read(
                lambda context: check_store(
                    context.store, context.key_path, repair=repair, reset_key=reset_key
                )
            )
        except StoreCorruptionError as error:
            return IntegrityReport(self.store, [IntegrityFinding("database", f"{error.cause}.")])

    async def gc(self) -> PruneResult:
        """Prune to `max_store_bytes`, and release all free space to the filesystem."""
        return await self._write(collect_garbage)

    async def forget(self, path: PathLike, *, dry_run: bool = False) -> ForgetResult:
        """Erase every stored version at or below `path`. This cannot be undone."""
        return await self._write(forget_path, os.fspath(path), dry_run=dry_run)

    async def relink(self, old: PathLike, new: PathLike) -> RelinkResult:
        """Rewrite history's paths for a directory that moved from `old` to `new`, which is in a root."""
        return await self._write(relink_directory, os.fspath(old), os.fspath(new))

    async def audit(
        self,
        path: str | None = None,
        *,
        of_session: str | None = None,
        tool: str | None = None,
        since: str | None = None,
        refused: bool = False,
        everywhere: bool = False,
        limit: int | None = 100,
    ) -> list[AuditRecord]:
        """List audit records, newest first. They name all paths that callers requested, even denied ones."""
        query = AuditQuery(path, of_session, tool, since, only_errors=refused, all_roots=everywhere)
        audit_log = self._executor.audit_log
        return await self._read(
            lambda context: list(itertools.islice(iter_records(context, audit_log, query), limit))
        )

    # Dispatch to the executor

    async def _read(
        self, work: Callable[Concatenate[RequestContext, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._executor.read(self, lambda context: work(context, *args, **kwargs))

    async def _write(
        self, work: Callable[Concatenate[RequestContext, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._executor.write(self, lambda context: work(context, *args, **kwargs))

    async def _scan(
        self, scan: Callable[Concatenate[ScanRecorder, P], ScanResult], *args: P.args, **kwargs: P.kwargs
    ) -> ScanResult:
        watchers = self._executor.watchers
        return await self._write(lambda context: scan(ScanRecorder(context, watchers), *args, **kwargs))

    async def _search(
        self,
        limit: int | None,
        search: Callable[Concatenate[Sandbox, SearchResults[T], P], None],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> SearchResults[T]:
        results: SearchResults[T] = self._create_results(limit)
        try:
            async with asyncio.timeout(self.options.search_timeout_seconds + _SEARCH_GRACE_SECONDS):
                await self._read(lambda context: search(context.sandbox, results, *args, **kwargs))
        except TimeoutError:  # The thread is blocked on an unresponsive directory, and may still add results.
            results = copy.deepcopy(results)
            results.timed_out = True
        return results

    async def _submit(
        self,
        kind: str,
        build: OverlayBuilder,
        write_options: WriteOptions,
        arguments: object,
        paths: Sequence[str],
    ) -> Outcome:
        """Run one write, queued on `paths`. `arguments` distinguish a retry from a reused `request_id`."""
        fingerprint = compute_fingerprint(kind, arguments) if write_options.get("request_id") else b""
        request = WriteRequest(kind=kind, fingerprint=fingerprint, **write_options)
        if kind not in RESTORING_KINDS and not request.transaction:
            build = partial(build_with_sidecars, build)
        return await self._executor.write(self, lambda context: run_write(context, request, build), paths)

    async def _apply(
        self, operations: Sequence[ops.Operation], kind: str, write_options: WriteOptions, arguments: object
    ) -> Outcome:
        """Submit `operations`. `arguments` are the original ones: derived operations can vary on a retry."""
        build = partial(apply_operations, operations=operations, dry_run=write_options.get("dry_run", False))
        paths = [path for operation in operations for path in ops.get_operation_paths(operation)]
        return await self._submit(kind, build, write_options, arguments, paths)

    async def _revert(
        self, kind: str, selection: UndoSelection, force: bool, write_options: WriteOptions
    ) -> Outcome:
        if write_options.get("transaction"):
            raise TxfsError("invalid", f"`{kind}` cannot be staged", hint="Omit `transaction`.")
        # One queue per session runs its undos in request order.
        queue_path = make_virtual_path("undo", ascii(self.identity))
        build = partial(apply_undo, selection=selection, force=force)
        included = selection.include_uncertain  # Omitted by default, so that stored fingerprints match.
        arguments = (selection, force, included) if included else (selection, force)
        return await self._submit(kind, build, write_options, arguments, [queue_path])

    async def _update_document(self, update: "DocumentUpdate", write_options: WriteOptions) -> Outcome:
        operation = ops.Transform(update.path, update.transform)
        outcome = await self._apply([operation], update.kind, write_options, update.arguments)
        outcome.notes += update.format_notes(self.show)
        return outcome

    def _add_rewrite_notes(self, outcome: Outcome, results: SearchResults["RewrittenFile"]) -> None:
        notes = outcome.notes
        if nested_count := sum(file.nested_count for file in results.items):
            notes.append(f"Matches inside another match were left: {nested_count}. Run it again for those.")
        for file in results.items:
            if file.guessed_encoding:
                notes.append(f"{self.show(file.path)} was guessed to be {file.guessed_encoding}.")
        notes += [f"Not searched: {self.show(path)} ({cause})." for path, cause in results.unsearched.items()]
        if not results.items and not outcome.change:
            notes += ["The pattern matched nothing.", *results.suggestions]

    def _create_results(self, limit: int | None = None) -> SearchResults[T]:
        return SearchResults(limit, time.monotonic() + self.options.search_timeout_seconds)

    def _create_sandbox(self, roots: PathLike | Sequence[PathLike], options: Options) -> Sandbox:
        paths = [roots] if isinstance(roots, str | os.PathLike) else roots
        return Sandbox(paths, self.store, options, configured_store=self._configured_store)


def _to_path(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def _make_call(
    key: str, paths: Sequence[PathLike] | None, kind: str = "run", reason: str = ""
) -> ClientToolCall:
    file_paths = None if paths is None else tuple(os.fspath(path) for path in paths)
    return ClientToolCall(key=key, kind=kind, reason=reason, paths=file_paths)


def _to_paths(paths: Sequence[PathLike] | None) -> list[str] | None:
    return None if paths is None else [os.fspath(path) for path in paths]
