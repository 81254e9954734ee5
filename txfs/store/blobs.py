"""Content-addressed blobs: compressed, and stored either in chunks or as a delta on an earlier version."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, ColumnElement, case, exists, func, literal_column, select, update
from sqlalchemy.dialects import sqlite

from txfs.core.errors import TxfsError
from txfs.core.model import format_version
from txfs.core.options import KIB, MIB
from txfs.store import delta_codec
from txfs.store.database import TableStore, make_corruption_error
from txfs.store.schema import blobs, chunks, write_transactions
from txfs.store.statements import Insert, Statement, make_select, make_update, paginate, param, replace_row

CHUNK_BYTES = MIB
CHUNK_IDS_PER_BLOB = 1 << 24
"""A chunk's id is its blob's id times this, plus its index."""
MAX_IN_MEMORY_BYTES = 16 * MIB
"""A larger blob is streamed, and is never a delta."""
_MIN_DEPTH_LIMIT = 16
_MAX_DEPTH_LIMIT = 250
_MAX_DECODE_COST_BYTES = 64 * MIB
_DIGEST_HEX_LENGTH = 64

LoadedBlob = tuple[bytes, bytes]
"""A digest and its content."""


class BlobRecord(NamedTuple):
    """A row of `blobs`."""

    id: int
    digest: bytes | None
    size: int
    stored_bytes: int
    last_write_id: int
    base_id: int | None = None
    depth: int = 0
    chain_bytes: int = 0
    decode_cost: int = 0
    first_write_id: int = 0


class PackedBlob(NamedTuple):
    """A blob that is compressed and ready to insert."""

    record: BlobRecord
    chunks: list[bytes]


def is_pinned(record: BlobRecord, open_write_ids: Sequence[int]) -> bool:
    """Return whether one of `open_write_ids` (ascending), or a later write transaction, pins `record`."""
    if not open_write_ids:
        return False
    index = bisect_left(open_write_ids, record.first_write_id)
    return index == len(open_write_ids) or open_write_ids[index] <= record.last_write_id


def make_missing_content_error(path: str = "") -> TxfsError:
    """Return the error for content that has no blob."""
    hint = "It was never captured, or was pruned to keep the store within `max_store_bytes`, or was erased."
    return TxfsError("unavailable", "The content is not in history", path, hint)


def _compress_chunks(data: bytes) -> list[bytes]:
    view, offsets = memoryview(data), range(0, len(data), CHUNK_BYTES)
    return [delta_codec.compress(view[offset : offset + CHUNK_BYTES]) for offset in offsets]


def _can_extend(base: BlobRecord, size: int) -> bool:
    """Keep a chain quick to decode, and its deltas, which are pruned together, smaller than `size`."""
    max_depth = min(max(size // KIB, _MIN_DEPTH_LIMIT), _MAX_DEPTH_LIMIT)
    return base.depth < max_depth and base.decode_cost < _MAX_DECODE_COST_BYTES and base.chain_bytes < size


def _extend_pin(write_id: ColumnElement[Any]) -> dict[str, object]:
    """Return the column values that add `write_id` to a blob's pin range.

    The range restarts once none of its write transactions is open, so a stalled one pins only its own blobs.
    """
    first, last = blobs.c.first_write_id, blobs.c.last_write_id
    # Literal columns, because SQLAlchemy does not correlate a subquery with the row of an upsert.
    in_range = write_transactions.c.id.between(literal_column(str(first)), literal_column(str(last)))
    is_open = exists().where(in_range)
    return {
        first.name: case((is_open, func.min(first, write_id)), else_=write_id),
        last.name: case((is_open, func.max(last, write_id)), else_=write_id),
    }


def _pin_existing(statement: sqlite.Insert) -> sqlite.Insert:
    values = _extend_pin(statement.excluded.last_write_id)
    return statement.on_conflict_do_update(index_elements=[blobs.c.digest], set_=values)


_insert_or_pin = Insert(blobs, generate_id=True, on_conflict=_pin_existing)
_insert_chunk = Insert(chunks, on_conflict=replace_row)
_select_by_id = make_select(blobs.c.id)
_select_by_digest = make_select(blobs.c.digest)
_select_chunk = make_select(chunks.c.id)
_select_page = Statement(lambda: paginate(select(blobs)))
_select_max_id = Statement(lambda: select(func.max(blobs.c.id)))
_update_digest = make_update(blobs.c.id, columns=["digest", "size", "stored_bytes"])
_update_base = make_update(blobs.c.id, columns=["base_id", "stored_bytes"])
_update_pin = Statement(
    lambda: update(blobs).where(blobs.c.digest == param("digest")).values(_extend_pin(param("write_id")))
)


@Statement
def _select_inserted() -> ClauseElement:
    """Each later blob's hex digest and id, all in one value, since each fetched row waits for the GIL."""
    digest_and_id = func.hex(blobs.c.digest).op("||")(blobs.c.id)
    return select(func.group_concat(digest_and_id)).where(blobs.c.id > param("max_id"))


@Statement
def _select_chain() -> ClauseElement:
    """A blob and its bases, starting with the one that is stored in full."""
    chain = select(blobs).where(blobs.c.id == param("id")).cte(recursive=True)
    chain = chain.union_all(select(blobs).where(blobs.c.id == chain.c.base_id, blobs.c.id < chain.c.id))
    return select(chain).order_by(chain.c.id)


class BlobStore(TableStore):
    """Reads and writes blobs. None is removed while a write transaction that stored or pinned it is open."""

    def get_record(self, digest: bytes) -> BlobRecord | None:
        """Return the record of the blob with `digest`, or None."""
        row = self._db.fetch_one(_select_by_digest, digest=digest)
        return BlobRecord(*row) if row else None

    def get_record_by_id(self, blob_id: int) -> BlobRecord | None:
        """Return the record of the blob with `blob_id`, or None."""
        row = self._db.fetch_one(_select_by_id, id=blob_id)
        return BlobRecord(*row) if row else None

    def iter_records(self) -> Iterator[BlobRecord]:
        """Yield all records in id order, so each base precedes its deltas."""
        return map(BlobRecord._make, self._db.iter_rows(_select_page))

    def has_blob(self, digest: bytes | None) -> bool:
        """Return whether a blob with `digest` is stored."""
        return digest is not None and self.get_record(digest) is not None

    def pin(self, digests: Iterable[bytes], write_id: int) -> None:
        """Protect the existing blobs among `digests` from removal while `write_id` is open."""
        self._db.execute_many(_update_pin, ({"digest": digest, "write_id": write_id} for digest in digests))

    def read(self, digest: bytes, loaded_base: LoadedBlob | None = None) -> bytes:
        """Return a blob's content. If `loaded_base` is its base, the rest of the chain is not read."""
        with self._db.read_snapshot():
            return b"".join(self.iter_blocks(digest, loaded_base))

    def iter_blocks(self, digest: bytes, loaded_base: LoadedBlob | None = None) -> Iterator[bytes]:
        """Yield a blob's content in blocks. A hash mismatch raises only after the last block."""
        hasher = hashlib.sha256()
        try:
            with self._db.read_snapshot():
                blocks = self._decode(digest, loaded_base)
            for block in blocks:
                hasher.update(block)
                yield block
        except delta_codec.DECODE_ERRORS:
            raise self._make_corruption_error(digest, "cannot be decoded") from None
        if hasher.digest() != digest:
            raise self._make_corruption_error(digest, "does not match its hash")

    def _make_corruption_error(self, digest: bytes | None, detail: str) -> TxfsError:
        return make_corruption_error(self._db.directory, f"blob {format_version(digest or b'')} {detail}")

    def _decode(self, digest: bytes, loaded_base: LoadedBlob | None) -> Iterable[bytes]:
        record = self.get_record(digest)
        if record is None:
            raise make_missing_content_error()
        if record.base_id is None:
            return self._decompress_chunks(record)
        if loaded_base and (base := self.get_record(loaded_base[0])) and base.id == record.base_id:
            return [delta_codec.apply_delta(loaded_base[1], self._read_chunk(record, 0))]
        base, *deltas = map(BlobRecord._make, self._db.fetch_all(_select_chain, id=record.id))
        if base.base_id is not None:
            raise self._make_corruption_error(digest, "is missing its delta base")
        data = b"".join(self._decompress_chunks(base))
        for delta in deltas:
            data = delta_codec.apply_delta(data, self._read_chunk(delta, 0))
        return [data]

    def _read_chunk(self, record: BlobRecord, index: int) -> bytes:
        row = self._db.fetch_one(_select_chunk, id=record.id * CHUNK_IDS_PER_BLOB + index)
        if row and isinstance(data := row[1], bytes):
            return data
        # A large blob is read outside a snapshot, so it may have been pruned concurrently.
        current = self.get_record_by_id(record.id)
        if current is None or current.digest != record.digest:
            raise make_missing_content_error()
        raise self._make_corruption_error(record.digest, "is missing a chunk")

    def _decompress_chunks(self, record: BlobRecord) -> Iterator[bytes]:
        index = size = 0
        while size < record.size:
            block = delta_codec.decompress(self._read_chunk(record, index))
            index, size = index + 1, size + len(block)
            yield block

    def pack(self, digest: bytes, data: bytes, write_id: int, base: LoadedBlob | None = None) -> PackedBlob:
        """Compress `data`, as a delta on the pinned `base` if suitable. With no `base`, this runs no SQL."""
        size, parent = len(data), self.get_record(base[0]) if base else None
        if base and parent and _can_extend(parent, size) and (delta := delta_codec.make_delta(base[1], data)):
            chain_bytes, cost = parent.chain_bytes + len(delta.data), parent.decode_cost + delta.decode_cost
            chain = parent.id, parent.depth + 1, chain_bytes, cost
            record = BlobRecord(0, digest, size, len(delta.data), write_id, *chain, write_id)
            return PackedBlob(record, [delta.data])
        compressed = _compress_chunks(data)
        record = BlobRecord(0, digest, size, sum(map(len, compressed)), write_id, first_write_id=write_id)
        return PackedBlob(record, compressed)

    def insert(self, batch: Mapping[bytes, PackedBlob]) -> None:
        """Insert `batch`, which is keyed by digest. A blob that already exists is only pinned."""
        with self._db.transaction():
            for base_id in {packed.record.base_id for packed in batch.values()}:
                if base_id and not ((base := self.get_record_by_id(base_id)) and base.digest):
                    cause = "An earlier version was erased from the store during this call"
                    raise TxfsError("locked", cause, hint="Try again.")
            max_id = self._db.fetch_value(_select_max_id) or 0
            self._db.insert_many(_insert_or_pin, (packed.record[1:] for packed in batch.values()))
            inserted = self._db.fetch_value(_select_inserted, max_id=max_id) or ""
            rows = (
                (int(pair[_DIGEST_HEX_LENGTH:]) * CHUNK_IDS_PER_BLOB + index, chunk)
                for pair in filter(None, inserted.split(","))
                for index, chunk in enumerate(batch[bytes.fromhex(pair[:_DIGEST_HEX_LENGTH])].chunks)
            )
            self._db.insert_many(_insert_chunk, rows)

    def materialize_delta(self, blob_id: int) -> None:
        """Store a delta's content in full, so that its base can be removed."""
        if (record := self.get_record_by_id(blob_id)) and record.digest:
            compressed = _compress_chunks(self.read(record.digest))
            with self._db.transaction():
                self._db.insert_many(_insert_chunk, enumerate(compressed, blob_id * CHUNK_IDS_PER_BLOB))
                self._db.execute(
                    _update_base, id=blob_id, base_id=None, stored_bytes=sum(map(len, compressed))
                )

    def save_stream(self, blocks: Iterable[bytes], write_id: int) -> bytes:
        """Store content of any size, in short transactions and constant memory. Return its digest.

        If the blob already exists, or `blocks` raises, the next prune removes the inserted chunks.
        """
        record = BlobRecord(0, None, 0, 0, write_id, first_write_id=write_id)
        blob_id = self._db.insert(_insert_or_pin, *record[1:])
        hasher, size, stored_bytes = hashlib.sha256(), 0, 0
        for chunk_id, block in enumerate(blocks, blob_id * CHUNK_IDS_PER_BLOB):
            hasher.update(block)
            chunk = delta_codec.compress(block)
            self._db.insert(_insert_chunk, chunk_id, chunk)
            size, stored_bytes = size + len(block), stored_bytes + len(chunk)
        digest = hasher.digest()
        with self._db.transaction():
            new_digest = None if self.has_blob(digest) else digest
            self.pin([digest], write_id)
            self._db.execute(
                _update_digest, id=blob_id, digest=new_digest, size=size, stored_bytes=stored_bytes
            )
        return digest
