"""Find the blobs that history refers to, and remove blobs from the store."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ClauseElement, Column, delete, exists, func, select

from txfs.core import progress
from txfs.store.blobs import CHUNK_IDS_PER_BLOB, BlobRecord, BlobStore, is_pinned
from txfs.store.change_log import HAS_PATH_STATE
from txfs.store.database import Database
from txfs.store.schema import blobs, changes, chunks, entries, staged_paths
from txfs.store.statements import (
    Statement,
    is_in_subtree,
    make_delete,
    make_subtree_params,
    make_update,
    param,
)

_PAGE_ENTRIES = 20_000
_MAX_BATCH_ROWS = 200
_MAX_BATCH_CHUNKS = 8
_MAX_BATCH_BYTES = 8_000_000


def _build_select_references(digest: Column[Any]) -> ClauseElement:
    in_page = entries.c.id > param("after"), entries.c.id <= param("after") + _PAGE_ENTRIES
    return select(blobs.c.id, entries.c.change_id).where(blobs.c.digest == digest, *in_page)


_IN_CHUNK_RANGE = chunks.c.id.between(param("first"), param("last"))
_select_references = [
    Statement(partial(_build_select_references, column))
    for column in (entries.c.before_digest, entries.c.after_digest)
]
_select_max_entry_id = Statement(lambda: select(func.max(entries.c.id)))
_select_change_time = Statement(lambda: select(changes.c.time).where(changes.c.id == param("id")))
_select_staged = Statement(lambda: select(blobs.c.id).where(blobs.c.digest == staged_paths.c.after_digest))
_select_is_base = Statement(lambda: select(exists().where(blobs.c.base_id == param("id"))))
_select_max_chunk_id = Statement(lambda: select(func.max(chunks.c.id)).where(_IN_CHUNK_RANGE))
_update_digest = make_update(blobs.c.id, columns=["digest"])
_delete_blob = make_delete(blobs.c.id)
_delete_chunks = Statement(lambda: delete(chunks).where(_IN_CHUNK_RANGE))


@Statement
def _select_at_revision() -> ClauseElement:
    conditions = is_in_subtree(entries.c.path), entries.c.change_id <= param("until"), HAS_PATH_STATE
    latest = select(func.max(entries.c.id)).where(*conditions).group_by(entries.c.path).correlate(None)
    return select(blobs.c.id).where(entries.c.id.in_(latest), blobs.c.digest == entries.c.after_digest)


class BlobRemover:
    """The queries and deletions that pruning and erasing use."""

    def __init__(self, db: Database, blobs: BlobStore) -> None:
        self._db = db
        self._blobs = blobs

    def iter_references(self) -> Iterator[tuple[int, int]]:
        """Yield a (blob id, change id) pair for each reference from an entry to a blob."""
        max_entry_id = self._db.fetch_value(_select_max_entry_id) or 0
        for after in range(0, max_entry_id, _PAGE_ENTRIES):
            progress.report_progress(after, max_entry_id, "Reading history")
            for statement in _select_references:
                yield from self._db.fetch_all(statement, after=after)

    def get_change_time(self, change_id: int) -> float:
        """Return the time of a change, or 0 if it does not exist."""
        return float(self._db.fetch_value(_select_change_time, id=change_id) or 0)

    def list_staged_blob_ids(self) -> list[int]:
        """Return the ids of the blobs that staged transactions refer to."""
        return self._db.fetch_column(_select_staged)

    def list_blob_ids_at(self, subtree_root: str, change_id: int) -> list[int]:
        """Return the id of the latest blob, as of `change_id`, of each path in `subtree_root`."""
        params = make_subtree_params(subtree_root)
        return self._db.fetch_column(_select_at_revision, until=change_id, **params)

    def remove_blobs(self, blob_ids: Iterable[int], open_write_ids: Sequence[int]) -> list[BlobRecord]:
        """Remove blobs in short transactions, each of which leaves the store consistent. Return them.

        A blob is kept if `is_pinned` holds for `open_write_ids`, or if it is the base of a delta.
        """
        pending_ids, removed = sorted(blob_ids), list[BlobRecord]()
        total = len(pending_ids)
        while pending_ids:
            progress.report_progress(total - len(pending_ids), total, "Removing content")
            batch_bytes, large_ids = 0, []
            with self._db.transaction():
                for _ in range(min(_MAX_BATCH_ROWS, len(pending_ids))):
                    record = self._blobs.get_record_by_id(pending_ids.pop())
                    if not record or is_pinned(record, open_write_ids):
                        continue
                    if self._db.fetch_value(_select_is_base, id=record.id):
                        continue
                    removed.append(record)
                    if record.digest is None or record.stored_bytes > _MAX_BATCH_BYTES:
                        self._db.execute(_update_digest, id=record.id, digest=None)
                        large_ids.append(record.id)
                    else:
                        self._delete(record.id, CHUNK_IDS_PER_BLOB)
                    batch_bytes += record.stored_bytes
                    if batch_bytes > _MAX_BATCH_BYTES:
                        break
            for blob_id in large_ids:
                self._delete(blob_id, _MAX_BATCH_CHUNKS)
        return removed

    def _delete(self, blob_id: int, chunks_per_statement: int) -> None:
        first = blob_id * CHUNK_IDS_PER_BLOB
        range_end = first + CHUNK_IDS_PER_BLOB - 1
        while last := self._db.fetch_value(_select_max_chunk_id, first=first, last=range_end):
            self._db.execute(_delete_chunks, first=max(first, last - chunks_per_statement), last=last)
        self._db.execute(_delete_blob, id=blob_id)
