"""The preconditions of each file operation, and its effect on an overlay."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from txfs.core import errors, progress
from txfs.core import operations as ops
from txfs.core.errors import TxfsError
from txfs.core.model import ABSENT, Kind
from txfs.core.paths import get_basename, get_parent, is_within, join_path, make_lock_key
from txfs.engine import read_set
from txfs.engine.overlay import (
    OverlayNode,
    TreeOverlay,
    make_change_too_large_error,
    make_file_too_large_error,
)
from txfs.fs.stat import FileStat
from txfs.text import edits

MAX_OPERATIONS = 10_000


def apply_operations(overlay: TreeOverlay, operations: Sequence[ops.Operation], *, dry_run: bool) -> None:
    """Check and apply `operations` in order. In a dry run, a missing confirmation is only a note."""
    if len(operations) > MAX_OPERATIONS:
        hint = f"Send at most {MAX_OPERATIONS:,} at a time, in a transaction if they belong together."
        raise TxfsError("too_large", "Too many operations", hint=hint)
    applier = _OperationApplier(overlay, dry_run)
    if not overlay.held_locks.keys:
        for operation in operations:
            applier.predict_locks(operation)
        if overlay.is_probe:
            return
    for number, operation in enumerate(operations, 1):
        progress.report_progress(number, len(operations), "Planning")
        try:
            with errors.translate_errors(ops.get_operation_paths(operation)[0], "write"):
                applier.apply(operation)
        except TxfsError as error:
            if len(operations) > 1:
                error.hint += f" This is operation {number} of {len(operations)}; none was applied."
            raise


def check_replaceable(overlay: TreeOverlay, path: str) -> None:
    """Raise if `path` is a special file or a read-only file."""
    state, origin = overlay.stat_planned(path), overlay.get_node(path).origin
    if state.kind is Kind.SPECIAL:
        raise errors.make_special_file_error(path)
    if state.kind is not Kind.FILE or state.mode is None:
        return
    if not state.mode & 0o222 or (origin and not os.access(origin, os.W_OK) and os.path.exists(origin)):
        raise errors.make_denied_error("write", path, "The file is read-only. Change its mode first.")


class _OperationApplier:
    def __init__(self, overlay: TreeOverlay, dry_run: bool) -> None:
        self.overlay = overlay
        self.sandbox = overlay.context.sandbox
        self.options = overlay.context.options
        self.dry_run = dry_run

    def predict_locks(self, operation: ops.Operation) -> None:
        """Require locks on the paths as they resolve now. Applying the batch may reveal more."""
        for index, path_argument in enumerate(ops.get_operation_paths(operation)):
            follow = index == 0 and not isinstance(operation, ops.Move | ops.Delete)
            with suppress(TxfsError):  # `apply` raises it, unless an earlier operation makes the path valid.
                path = self._resolve_path(path_argument, follow=follow)
                if not (isinstance(operation, ops.MakeDirectory) and self.overlay.is_directory(path)):
                    self.overlay.require_locks([path])

    def apply(self, operation: ops.Operation) -> None:
        match operation:
            case ops.Write():
                self._apply_write(operation)
            case ops.Edit():
                self._apply_edit(operation)
            case ops.Append(path, content, encoding=encoding):
                path = self._resolve_file(path)
                self._transform_file(path, lambda data: edits.append_content(data, content, encoding))
            case ops.Transform(path, function):
                self._transform_file(
                    self._resolve_file(path), lambda old: edits.EditResult(function(old), None)
                )
            case ops.Move():
                self._apply_move(operation)
            case ops.Copy():
                self._apply_copy(operation)
            case ops.Delete():
                self._apply_delete(operation)
            case ops.MakeDirectory():
                self._make_directory(operation)

    def _resolve_path(self, path_argument: str, *, follow: bool) -> str:
        if not path_argument:
            raise TxfsError("invalid", "Path is empty", hint="Name a file or a directory.")
        return self.sandbox.resolve_path(path_argument, follow=follow, tree=self.overlay)

    def _resolve_file(self, path_argument: str) -> str:
        """Resolve, check and lock a file to be written, which need not exist."""
        path = self._resolve_path(path_argument, follow=True)
        self.sandbox.check_write(path, is_directory=os.path.isdir(path))
        self.overlay.require_locks([path])
        if self.overlay.is_directory(path) or path_argument.endswith(("/", os.sep)):
            raise errors.make_is_directory_error(path)
        self.sandbox.check_write(path)
        check_replaceable(self.overlay, path)
        return path

    def _check_exists(self, path: str) -> None:
        if not self.overlay.stat_planned(path).exists:
            raise errors.make_file_not_found_error(path)

    def _check_size(self, path: str, size: int) -> None:
        if size > self.options.max_file_size_bytes:
            raise make_file_too_large_error(path, size, self.options.max_file_size_bytes)

    def _require_confirmation(self, path: str, cause: str, hint: str) -> None:
        if not self.dry_run:
            raise TxfsError("needs_confirm", cause, path, hint)
        self.overlay.notes.append(f"{cause}: {self.sandbox.format_path(path)}. {hint}")

    def _write_result(self, path: str, result: edits.EditResult) -> None:
        self._check_size(path, len(result.data))
        if result.guessed_encoding:
            note = f"was guessed to be {result.guessed_encoding}; `encoding` corrects that."
            self.overlay.notes.append(f"{self.sandbox.format_path(path)} {note}")
        self.overlay.write_file(path, result.data)

    def _transform_file(self, path: str, function: Callable[[bytes | None], edits.EditResult]) -> None:
        exists = self.overlay.stat_planned(path).exists
        self._write_result(path, function(self.overlay.read_planned(path) if exists else None))
        if not exists:
            self.overlay.mark_supplied(path)

    def _apply_edit(self, edit: ops.Edit) -> None:
        path, max_size = self._resolve_file(edit.path), self.options.max_file_size_bytes
        self._check_exists(path)
        if not edit.edits:
            raise TxfsError("invalid", "No edits were given", path, "Send at least one.")
        data = self.overlay.read_planned(path)
        read_set.check_version(self.overlay, path, edit.expected_version)
        self._write_result(path, edits.apply_edits(data, edit.edits, edit.encoding, max_size))

    def _apply_write(self, write: ops.Write) -> None:
        overlay, path = self.overlay, self._resolve_file(write.path)
        state, length = overlay.stat_planned(path), len(write.content)
        if state.exists and write.only_if_new:
            raise _make_exists_error(path, "Edit it, or choose another name.")
        self._check_size(path, length * 3 // 4 - 2 if write.encoding == "base64" else length)
        if isinstance(write.content, bytes):
            result = edits.EditResult(write.content, None)
        else:
            is_readable = state.exists and state.size <= self.options.max_file_size_bytes
            data = overlay.read_planned(path) if is_readable else None
            result = edits.rewrite_content(data, write.content, write.encoding)
        if state.size > self.options.max_change_bytes:
            raise make_change_too_large_error(path, state.size, self.options.max_change_bytes)
        read_set.check_version(overlay, path, write.expected_version)
        if not state.exists:
            read_set.check_not_removed(overlay, path)
        before = overlay.hash_planned(path)
        self._write_result(path, result)
        if state.exists and overlay.hash_planned(path) != before and not write.expected_version:
            warning = read_set.get_overwrite_warning(overlay, path)  # Raises `stale` even with `overwrite`.
            if warning and not write.overwrite:
                self._require_confirmation(path, warning, "Read all of it first, or pass overwrite: true.")
            overlay.notes += read_set.describe_overwritten_edits(overlay, path, before)
        overlay.mark_supplied(path)

    def _resolve_endpoints(self, operation: ops.Move | ops.Copy) -> tuple[str, str]:
        """Resolve, check and lock a source and a destination."""
        is_copy = isinstance(operation, ops.Copy)
        source = self._resolve_path(operation.source, follow=is_copy)
        destination = self._resolve_path(operation.destination, follow=False)
        is_directory = self.overlay.is_directory(source)
        check_source = self.sandbox.check_read if is_copy else self.sandbox.check_write
        check_source(source, is_directory=is_directory)
        is_either_directory = is_directory or self.overlay.is_directory(destination)
        self.sandbox.check_write(destination, is_directory=is_either_directory)
        self.overlay.require_locks([source, destination])
        self._check_exists(source)
        if self.overlay.stat_planned(source).kind is Kind.SPECIAL:
            raise errors.make_special_file_error(source)
        if not is_directory and operation.destination.endswith(("/", os.sep)):
            raise _make_directory_destination_error(destination, source)
        return source, destination

    def _clear_destination(self, source: str, destination: str, overwrite: bool) -> None:
        if self.overlay.is_directory(destination) and not self.overlay.is_directory(source):
            raise _make_directory_destination_error(destination, source)
        if is_within(destination, source) or is_within(source, destination):
            raise TxfsError("invalid", "Source and destination overlap", destination, "Choose another path.")
        if not self.overlay.stat_planned(destination).exists:
            return
        if not overwrite:
            hint = "Choose another name, or pass overwrite: true to replace it."
            raise _make_exists_error(destination, hint)
        if self.overlay.is_directory(source) and not self.overlay.is_directory(destination):
            raise errors.make_not_directory_error(destination)
        self._remove_subtree(destination)

    def _remove_subtree(self, path: str) -> None:
        check_replaceable(self.overlay, path)
        read_set.check_subtree_current(self.overlay, self.overlay.detach_subtree(path))

    def _apply_move(self, move: ops.Move) -> None:
        source, destination = self._resolve_endpoints(move)
        if source == destination:
            # Only the name's case or Unicode form changes, and path resolution normalises both.
            name = os.path.basename(move.destination.rstrip("/" + os.sep))
            destination = join_path(get_parent(source), name)
            if destination == source or make_lock_key(destination) != make_lock_key(source):
                return
            self.overlay.disk_stats.setdefault(destination, FileStat(destination, ABSENT, is_loaded=True))
        else:
            self._clear_destination(source, destination, move.overwrite)
        self.overlay.attach_subtree(destination, self.overlay.detach_subtree(source))

    def _apply_copy(self, copy: ops.Copy) -> None:
        overlay = self.overlay
        source, destination = self._resolve_endpoints(copy)
        self._clear_destination(source, destination, copy.overwrite)
        paths = list(overlay.walk_subtree(source))
        if (size := sum(overlay.stat_planned(path).size for path in paths)) > self.options.max_change_bytes:
            raise make_change_too_large_error(source, size, self.options.max_change_bytes)
        for path in paths:
            self.sandbox.check_read(path, is_directory=overlay.is_directory(path))
        subtree = [(path[len(source) :], OverlayNode(None, overlay.hash_planned(path))) for path in paths]
        overlay.attach_subtree(destination, subtree)

    def _apply_delete(self, delete: ops.Delete) -> None:
        path = self._resolve_path(delete.path, follow=False)
        self.sandbox.check_write(path, is_directory=self.overlay.is_directory(path))
        self.overlay.require_locks([path])
        self._check_exists(path)
        if self.overlay.is_directory(path) and not delete.recursive:
            error = errors.make_is_directory_error(path)
            error.hint = "Pass recursive: true to delete it with its contents."
            raise error
        if path in self.sandbox.roots:
            raise errors.make_denied_error("delete a root", path, "Delete its contents instead.")
        self._remove_subtree(path)
        if not delete.confirm and self.options.require_overwrite_confirmation:
            hint = "Pass confirm: true. It can be undone."
            self._require_confirmation(path, "Deleting needs confirmation", hint)

    def _make_directory(self, operation: ops.MakeDirectory) -> None:
        path = self._resolve_path(operation.path, follow=True)
        self.sandbox.check_write(path, is_directory=True)
        if operation.only_if_new or not self.overlay.is_directory(path):
            self.overlay.require_locks([path])
            if operation.only_if_new and self.overlay.stat_planned(path).exists:
                raise _make_exists_error(path, "Choose another name.")
            self.overlay.make_directory(path)


def _make_exists_error(path: str, hint: str) -> TxfsError:
    return TxfsError("exists", "Path already exists", path, hint)


def _make_directory_destination_error(directory: str, source: str) -> TxfsError:
    hint = f"Give the full destination path, such as {join_path(directory, get_basename(source))}."
    return TxfsError("exists", "Path is a directory, not a file", directory, hint)
