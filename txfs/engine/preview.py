"""Render change entries as unified diffs."""

from collections.abc import Callable, Iterable, Iterator

from txfs.core import errors, progress
from txfs.core.errors import TxfsError
from txfs.core.model import Entry, Kind, State
from txfs.core.options import MIB
from txfs.core.paths import get_relative_path
from txfs.fs.sandbox.access import Sandbox
from txfs.store.blobs import make_missing_content_error
from txfs.text.diff import PatchSide, format_file_patch

ReadBlob = Callable[[bytes], bytes]
TRUNCATION_NOTICE = "[The rest of the diff is left out.]\n"
_MAX_PREVIEW_CHARS = MIB


def format_patches(
    entries: Iterable[Entry], read_blob: ReadBlob, sandbox: Sandbox, *, exact: bool
) -> Iterator[str]:
    """Yield one patch per file. If `exact`, `git apply` accepts them, and missing content is an error."""
    for entry in entries:
        progress.raise_if_cancelled()
        if not (entry.before.has_content or entry.after.has_content) or not sandbox.is_entry_readable(entry):
            continue
        try:
            with errors.translate_errors(entry.path):
                yield _format_patch(entry, read_blob, sandbox, exact)
        except TxfsError as error:
            if exact or error.code not in ("unavailable", "too_large"):
                raise
            yield f"{sandbox.format_path(entry.path)}: {entry.action}; not shown. {error.cause}.\n"


def format_preview(entries: Iterable[Entry], read_blob: ReadBlob, sandbox: Sandbox) -> str:
    """Return the patches of `entries` as one diff of bounded length."""
    patches, char_count = [], 0
    for patch in format_patches(entries, read_blob, sandbox, exact=False):
        patches.append(patch)
        char_count += len(patch)
        if char_count > _MAX_PREVIEW_CHARS:
            return "".join(patches)[:_MAX_PREVIEW_CHARS] + "\n" + TRUNCATION_NOTICE
    return "".join(patches)


def _format_patch(entry: Entry, read_blob: ReadBlob, sandbox: Sandbox, exact: bool) -> str:
    is_same_content = entry.before.kind is entry.after.kind and entry.before.digest == entry.after.digest

    def load_side(path: str, state: State) -> PatchSide | None:
        if state.kind is Kind.UNKNOWN:
            raise make_missing_content_error(path)
        if not state.has_content:
            return None
        mode = 0o120000 if state.kind is Kind.SYMLINK else 0o100755 if (state.mode or 0) & 0o100 else 0o100644
        name = get_relative_path(path, sandbox.find_root(path) or path)
        if is_same_content:
            return PatchSide(name, None, mode)
        if state.digest is None:
            raise make_missing_content_error(path)
        if state.size > sandbox.options.max_file_size_bytes:
            hint = "Request the other files by path, or raise `max_file_size_bytes`."
            raise TxfsError("too_large", "File is too large to compare", path, hint)
        return PatchSide(name, read_blob(state.digest), mode)

    before, after = load_side(entry.old_path, entry.before), load_side(entry.path, entry.after)
    return format_file_patch(before, after, exact=exact)
