"""Read and atomically replace clients' configuration files."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from txfs.cli.install.entries import ConfigDocument, parse_document
from txfs.core import errors
from txfs.core.errors import TxfsError
from txfs.core.options import MIB, Options
from txfs.core.paths import iter_ancestors

T = TypeVar("T")

_MAX_FILE_BYTES = 256 * MIB


@dataclass(frozen=True)
class ConfigEdit:
    """A mutation of the configuration file at `path`. `component` is "server" or "hooks"."""

    path: str
    component: str
    mutate: Callable[[ConfigDocument], object]
    deletes_file: bool = False
    """If `mutate` changes the file, the file is deleted instead."""

    def apply_to(self, data: bytes | None) -> bytes:
        """Return the edited file content, or `data` itself if the edit changes nothing."""
        with _translate_parse_errors(self.path):
            document = _parse_bytes(self.path, data)
            original_text = document.text
            self.mutate(document)
        return (
            (data or b"")
            if document.text == original_text
            else document.text.encode(errors="surrogateescape")
        )


def read_config(path: str) -> bytes | None:
    """Return the content of a configuration file, or None if it does not exist."""
    if not os.path.exists(path):
        return None
    if os.path.isdir(path):
        raise errors.make_is_directory_error(path)
    if not os.path.isfile(path):
        raise errors.make_special_file_error(path)
    with errors.translate_errors(path):
        if os.path.getsize(path) > _MAX_FILE_BYTES:
            raise TxfsError("too_large", "The configuration exceeds 256 MiB", path, "Check the path.")
        return Path(path).read_bytes()


def filter_effective_edits(edits: Sequence[ConfigEdit]) -> list[ConfigEdit]:
    """Return the edits that would change their file. Raise TxfsError for an unusable file."""
    return [edit for edit in edits if edit.apply_to(data := read_config(edit.path)) != (data or b"")]


def query_config(path: str, query: Callable[[ConfigDocument], T]) -> T:
    """Parse the file at `path`, and return the result of `query` on it."""
    with _translate_parse_errors(path):
        return query(_parse_bytes(path, read_config(path)))


def _parse_bytes(path: str, data: bytes | None) -> ConfigDocument:
    return parse_document(path, (data or b"").decode(errors="surrogateescape"))


@contextmanager
def _translate_parse_errors(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        hint = f"Nothing was changed. The file must be well-formed UTF-8: {error}."
        raise TxfsError("invalid", "Could not use the client's configuration", path, hint) from None


async def apply_edits(edits: Sequence[ConfigEdit], store: str) -> None:
    """Apply all `edits` in one atomic commit.

    These files contain other programs' secrets, so the commit uses a temporary store that is removed
    afterwards. If a crash leaves that store behind, the next install recovers from it first.
    """
    from txfs.core.operations import Delete, Transform
    from txfs.fs.locks import FileMutex
    from txfs.store.migrate import create_store_directory
    from txfs.workspace import Workspace

    targets = [os.path.realpath(edit.path) for edit in edits]
    operations = [
        Delete(target, confirm=True) if edit.deletes_file else Transform(target, edit.apply_to)
        for target, edit in zip(targets, edits, strict=True)
    ]
    roots = [next(filter(os.path.isdir, iter_ancestors(target))) for target in targets]
    options = Options(max_file_size_bytes=2 * _MAX_FILE_BYTES)
    temporary_store = os.path.join(store, "setup")
    with errors.translate_errors(store, "write"):
        create_store_directory(store)
        mutex = FileMutex(os.path.join(store, "locks", "setup"))
    with closing(mutex), mutex.acquire():
        in_doubt = False
        try:
            async with Workspace(roots, store=temporary_store, options=options) as workspace:
                await workspace.apply(operations)
        except TxfsError as error:
            in_doubt = error.code == "incomplete"
            raise
        finally:
            if not in_doubt:
                shutil.rmtree(temporary_store, ignore_errors=True)
