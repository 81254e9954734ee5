"""The recorded versions of one file, as input to the line-based revert and to blame."""

from collections.abc import Collection, Iterator, Sequence

from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State, compute_digest
from txfs.core.progress import report_progress
from txfs.engine.context import RequestContext
from txfs.store.blobs import make_missing_content_error
from txfs.text.encoding import is_binary
from txfs.text.revert.merge import FileVersion


class NotTextError(Exception):
    """A required version is binary, too large, or not a regular file."""


def has_same_content(state: State, other: State) -> bool:
    """Compare kind and digest, ignoring the mode."""
    return state.kind is other.kind and state.digest == other.digest


def is_inverse(entry: Entry, earlier: Entry) -> bool:
    """Return whether `entry` restores the path and the content from before `earlier`."""
    return entry.path == earlier.old_path and has_same_content(entry.after, earlier.before)


def may_return(context: RequestContext, entry: Entry) -> bool:
    """Return whether another program made `entry`, which may then only bring back earlier content."""
    change = context.store.change_log.get_change(entry.change)
    return bool(change and change.kind in ("run", "git", "external"))


def iter_file_versions(
    context: RequestContext, entries: Sequence[Entry], current: bytes, required_ids: Collection[int] = ()
) -> Iterator[FileVersion]:
    """Yield a base version with no author, then the versions of `entries`, and finally `current`.

    Unrecorded edits have negative ids, and an absent file is empty. An unavailable or binary version is
    skipped, which attributes its edits to the next one, unless its change is in `required_ids`.
    """
    last_read: tuple[bytes, bytes] | None = None

    def read_text(state: State, is_required: bool) -> bytes | None:
        nonlocal last_read
        if not state.exists:
            return b""
        try:
            if state.kind is Kind.UNKNOWN or (state.kind is Kind.FILE and state.digest is None):
                raise make_missing_content_error()
            if state.kind is Kind.FILE and state.digest and state.size <= context.options.max_file_size_bytes:
                last_read = state.digest, context.store.blobs.read(state.digest, last_read)
                if not is_binary(last_read[1]):
                    return last_read[1]
        except TxfsError as error:
            if is_required or error.code != "unavailable":
                raise
        if is_required:
            raise NotTextError
        return None

    previous: State | None = None
    for number, entry in enumerate(entries, 1):
        report_progress(number, len(entries), "Reading versions")
        before, after, is_required = entry.before, entry.after, entry.change in required_ids
        if has_same_content(before, after):
            continue
        # Many programs save by deleting and recreating the file. That must not rewrite its lines.
        has_gap = previous is None or (
            (before.exists or is_required) and not has_same_content(previous, before)
        )
        if has_gap and (content := read_text(before, is_required)) is not None:
            previous = before
            yield FileVersion(-number, content, may_return=True)
        if (after.exists or is_required) and (content := read_text(after, is_required)) is not None:
            previous = after
            reverted_ids = context.store.change_log.get_reverted_ids(entry.change, entry.file)
            yield FileVersion(entry.change, content, reverted_ids, may_return(context, entry))
    if previous is None or (previous.digest or compute_digest(b"")) != compute_digest(current):
        yield FileVersion(-len(entries) - 1, current, may_return=True)
