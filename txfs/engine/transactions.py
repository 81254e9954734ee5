"""Multi-call transactions: an overlay that is staged in the store and validated optimistically at commit."""

from functools import partial

from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, Kind, Outcome, State
from txfs.core.paths import iter_ancestors
from txfs.engine import read_set
from txfs.engine.context import RequestContext, WriteRequest, check_reason
from txfs.engine.locks import PathLock, acquire_path_lock, make_virtual_path
from txfs.engine.overlay import OverlayNode, TreeOverlay
from txfs.engine.plan import TreeDiff, diff_overlay, make_plan
from txfs.engine.prepare import save_blob
from txfs.engine.preview import format_preview
from txfs.fs.stat import FileStat
from txfs.store.blob_writer import BlobWriter
from txfs.store.staging import IDLE_TIMEOUT_SECONDS, StagedPath, StagedTransaction


def require_transaction(context: RequestContext, transaction_id: str) -> StagedTransaction:
    """Return an open transaction of the caller's user, whichever session began it, or raise `not_found`."""
    transaction = context.store.staging.get(transaction_id)
    if transaction is None or transaction.user != context.identity.user:
        raise _make_not_found_error(transaction_id)
    return transaction


def _make_not_found_error(transaction_id: str) -> TxfsError:
    hint = (
        f"It was committed, rolled back, or idle for {IDLE_TIMEOUT_SECONDS // 60} minutes. Begin a new one."
    )
    return TxfsError("not_found", "Transaction not found", transaction_id[:64], hint)


def begin_transaction(context: RequestContext, reason: str) -> str:
    """Open a transaction and return its id."""
    context.sandbox.check_writes_enabled()
    check_reason(reason)
    return context.store.staging.begin(context.session.id, context.identity.user, reason)


def roll_back_transaction(context: RequestContext, transaction_id: str) -> None:
    """Discard a transaction and its staged changes."""
    context.sandbox.check_writes_enabled()
    with acquire_path_lock(context, [make_virtual_path("transaction", transaction_id)], "rollback"):
        StagedLayer(TreeOverlay(context), transaction_id)  # Raises if it is unknown or outside the roots.
        context.store.staging.end(transaction_id)


def apply_transaction(overlay: TreeOverlay, transaction_id: str) -> None:
    """Load a transaction into `overlay` for commit, and validate it."""
    staged = StagedLayer(overlay, transaction_id)
    overlay.require_locks(staged.get_lock_paths())
    if not overlay.is_probe:
        staged.check_unchanged()


def preview_transaction(context: RequestContext, transaction_id: str) -> Outcome:
    """Return the entries and the diff that a transaction has staged."""
    overlay, sandbox = TreeOverlay(context), context.sandbox
    staged = StagedLayer(overlay, transaction_id)
    try:
        staged.check_unchanged()
    except TxfsError as error:
        overlay.notes.append(f"It cannot be committed. {error.cause}: {sandbox.format_path(error.path)}.")
    entries = list(filter(sandbox.is_entry_readable, make_plan(overlay, diff_overlay(overlay)).entries))
    diff = format_preview(entries, overlay.content_source.read, sandbox)
    return Outcome(None, entries, transaction=transaction_id, diff=diff, notes=overlay.notes)


class StagedLayer:
    """Loads a transaction's staged nodes into an overlay: all at once if `load_all`, or else on demand."""

    def __init__(self, overlay: TreeOverlay, transaction_id: str, *, load_all: bool = True) -> None:
        self.transaction = require_transaction(overlay.context, transaction_id)
        self._overlay = overlay
        self._query_rows = partial(overlay.context.store.staging.list_staged_paths, transaction_id)
        self._rows: dict[str, StagedPath] = {}
        self._staged_nodes: dict[str, OverlayNode] = {}
        self._loaded_paths: set[str] = set()
        self._loaded_subtrees: set[str] = set()
        if load_all:
            self._add_rows(self._query_rows())
        else:
            overlay.lower_layer = self

    def load_path(self, path: str) -> None:
        """Load the staged row of `path`, if there is one."""
        if path not in self._loaded_paths:
            self._loaded_paths.add(path)
            self._add_rows(self._query_rows(at=path))

    def load_subtree(self, directory: str) -> None:
        """Load the staged rows below `directory`."""
        if self._loaded_subtrees.isdisjoint((directory, *iter_ancestors(directory))):
            self._loaded_subtrees.add(directory)
            self._add_rows(self._query_rows(below=directory))

    def _add_rows(self, rows: list[StagedPath]) -> None:
        for row in rows:
            self._rows[row.path] = row
            self._loaded_paths.add(row.path)
            if not row.written:
                continue
            if self._overlay.context.sandbox.find_root(row.path) is None:
                cause, hint = "Transaction reaches outside the roots", "Use the server that began it."
                raise TxfsError("outside_roots", cause, self.transaction.id, hint)
            self._staged_nodes[row.path] = OverlayNode(row.origin, row.after, is_supplied=row.supplied)
            if row.path not in self._overlay.nodes:
                self._overlay.set_node(row.path, self._staged_nodes[row.path])

    def _get_unstaged_nodes(self) -> dict[str, OverlayNode]:
        for path in [*self._overlay.nodes, *self._overlay.disk_stats]:
            self.load_path(path)
        return {
            path: node for path, node in self._overlay.nodes.items() if node != self._staged_nodes.get(path)
        }

    def diff_current_call(self) -> TreeDiff:
        """Check and return the difference between the overlay and the tree that earlier calls staged."""
        overlay, increment = self._overlay, TreeOverlay(self._overlay.context)
        increment.content_source, increment.notes = overlay.content_source, overlay.notes
        unstaged_nodes, disk_paths = self._get_unstaged_nodes(), {}
        staged_paths = {node.origin: path for path, node in self._staged_nodes.items() if node.origin}
        for path, node in unstaged_nodes.items():
            staged_node = self._staged_nodes.get(path, OverlayNode(path, None))
            disk_paths[path] = staged_node.origin or path
            state = staged_node.state or overlay.stat_disk(disk_paths[path]).state
            increment.disk_stats[path] = FileStat(path, state, is_loaded=True)
            origin = node.origin and staged_paths.get(node.origin, node.origin)
            increment.set_node(path, node._replace(origin=origin))
        diff = diff_overlay(increment)
        for entry in diff.entries:  # The commit needs these digests to detect later modifications.
            if entry.before.has_content and not entry.before.digest and not entry.source:
                entry.before = overlay.hash_disk(disk_paths[entry.path])
        return diff

    def get_lock_paths(self) -> list[str]:
        """Return every path that the transaction has read or written, except traversed directories."""
        return [
            path for path, row in self._rows.items() if row.written or row.before.kind is not Kind.DIRECTORY
        ]

    def save_changes(self, lock: PathLock, request: WriteRequest | None = None) -> None:
        """Stage the overlay's new nodes and reads. This is durable for a write `request`."""
        overlay, store, write_id = self._overlay, lock.store, lock.write_transaction.id
        unstaged_nodes = self._get_unstaged_nodes()
        for path, node in unstaged_nodes.items():
            self._check_base_version(path, node)
        states = {path: node.state for path, node in unstaged_nodes.items() if node.state}
        store.blobs.pin({state.digest for state in states.values() if state.digest}, write_id)
        blob_writer = BlobWriter(store.blobs, write_id)
        for path, state in states.items():
            save_blob(overlay.content_source, blob_writer, path, state)
        for path in unstaged_nodes:
            overlay.stat_disk(path)
        rows = [row for path in overlay.disk_stats if (row := self._make_row(path)) != self._rows.get(path)]
        request_key = request.key if request else None
        if not store.stage_paths(self.transaction.id, rows, blob_writer, request_key, durable=bool(request)):
            raise _make_not_found_error(self.transaction.id)

    def _check_base_version(self, path: str, node: OverlayNode) -> None:
        """The commit validates the first version read of a file, so no write may be based on another."""
        is_based_on_disk = node.state and not self._staged_nodes.get(path, OverlayNode(path, None)).state
        if is_based_on_disk and node.origin and (row := self._get_row(node.origin)):
            actual = self._overlay.stat_disk(row.path).state
            if row.before.differs_from(actual):
                raise self._make_stale_error(row.path, row.before, actual)

    def _get_row(self, path: str) -> StagedPath | None:
        self.load_path(path)
        return self._rows.get(path)

    def _make_row(self, path: str) -> StagedPath:
        before, row = self._overlay.disk_stats[path].state, self._get_row(path)
        if row and (row.before.digest or row.before.differs_from(before)):  # Keep the first version read.
            before = row.before
        if node := self._overlay.nodes.get(path):
            return StagedPath(path, before, True, node.origin, node.state, node.is_supplied)
        return StagedPath(path, before)

    def check_unchanged(self) -> None:
        """Raise `stale` if any path that the transaction read or wrote has changed on disk."""
        overlay = self._overlay
        for path in self.get_lock_paths():
            expected, actual = self._rows[path].before, overlay.stat_disk(path).state
            is_directory = actual.kind is Kind.DIRECTORY
            if is_directory and not expected.exists and overlay.stat_planned(path) == State(Kind.DIRECTORY):
                overlay.set_node(path, OverlayNode(path, None))  # Another writer created the same directory.
                continue
            if expected.digest and actual.has_content:
                actual = overlay.hash_disk(path)
            if expected.differs_from(actual):
                raise self._make_stale_error(path, expected, actual)
            if is_directory and overlay.get_node(path).origin != path:
                for child in overlay.list_children(path):
                    if child not in overlay.nodes:
                        raise self._make_stale_error(child, ABSENT, overlay.stat_disk(child).state)
        for path, row in self._rows.items():
            if row.before.kind is Kind.DIRECTORY and overlay.stat_disk(path).state.kind is not Kind.DIRECTORY:
                raise self._make_stale_error(path, row.before, overlay.stat_disk(path).state)

    def _make_stale_error(self, path: str, expected: State, actual: State) -> TxfsError:
        cause = "A file has changed since the transaction read or wrote it"
        error, version = TxfsError("stale", cause, path), expected.version or ""
        if self._overlay.context.sandbox.is_readable(path):
            error = read_set.make_stale_error(self._overlay, path, version, actual, cause, expected.digest)
        error.hint = "The staged work is kept: `status` shows it. Roll back, then redo it on the new content."
        return error
