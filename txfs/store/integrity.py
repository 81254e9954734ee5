"""Verify the database file, the references between its tables, and the hash of every blob."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import ClauseElement, Column, exists, func, select

from txfs.core import progress
from txfs.core.errors import TxfsError
from txfs.store.blobs import MAX_IN_MEMORY_BYTES, BlobRecord, BlobStore, LoadedBlob
from txfs.store.database import Database
from txfs.store.schema import changes, entries, find_columns, metadata
from txfs.store.statements import Statement


@dataclass(slots=True)
class VerificationResult:
    """The result of `check_integrity`."""

    database_errors: list[str]
    corrupt_blobs: list[BlobRecord] = field(default_factory=list)
    blob_count: int = 0
    byte_count: int = 0


def check_integrity(db: Database, blobs: BlobStore) -> VerificationResult:
    """Verify the database and, if it is consistent, every blob against its hash, all in one snapshot."""
    with db.read_snapshot():
        progress.report_progress(0, None, "Checking the database")
        errors = [message for (message,) in db.execute_sql("PRAGMA integrity_check") if message != "ok"]
        result = VerificationResult(errors or list(_find_inconsistent_rows(db)))
        if not result.database_errors:
            _verify_blobs(blobs, result)
    return result


def _build_count_dangling(column: Column[Any]) -> ClauseElement:
    """A reference of 0 or null means none."""
    target = metadata.tables[column.info["references"]].alias()
    return select(func.count()).where(column != 0, ~exists().where(target.c.id == column))


@Statement
def _count_partly_undone() -> ClauseElement:
    has_active_entry = exists().where(entries.c.change_id == changes.c.id, ~entries.c.undone)
    return select(func.count()).where(changes.c.undone, has_active_entry)


def _find_inconsistent_rows(db: Database) -> Iterator[str]:
    for column in find_columns("references"):
        if row_count := db.fetch_value(Statement(partial(_build_count_dangling, column))):
            yield f"{row_count:,} rows of {column.table.name} refer to missing {column.info['references']}"
    if row_count := db.fetch_value(_count_partly_undone):
        yield f"{row_count:,} rows of changes are marked undone, but have entries that are not"


def _verify_blobs(blobs: BlobStore, result: VerificationResult) -> None:
    """Verify each delta right after its base, so that no chain is decoded twice."""
    by_base_id: dict[int, list[BlobRecord]] = {}
    for record in blobs.iter_records():
        if record.digest:
            by_base_id.setdefault(record.base_id or 0, []).append(record)
    total = sum(map(len, by_base_id.values()))
    stack: list[tuple[BlobRecord, LoadedBlob | None]] = [(record, None) for record in by_base_id.pop(0, ())]
    while stack:
        record, base = stack.pop()
        assert record.digest
        progress.report_progress(result.blob_count, total, "Checking content")
        result.blob_count += 1
        result.byte_count += record.size
        can_be_base = record.size <= MAX_IN_MEMORY_BYTES
        try:
            blocks = [block for block in blobs.iter_blocks(record.digest, base) if can_be_base]
        except TxfsError:
            result.corrupt_blobs.append(record)
            continue
        if record.id in by_base_id:
            base = record.digest, b"".join(blocks)
            stack += [(delta, base) for delta in by_base_id.pop(record.id)]
    for deltas_without_base in by_base_id.values():
        result.corrupt_blobs += deltas_without_base
