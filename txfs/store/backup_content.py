"""Store backup content as deduplicated, compressed and encrypted chunks.

Chunks have a fixed size, so a log that grows or a database that changes a few pages adds only those chunks.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import ClauseElement, select

from txfs.core import progress
from txfs.core.model import compute_digest
from txfs.core.options import KIB, MIB
from txfs.store import delta_codec
from txfs.store.blobs import make_missing_content_error
from txfs.store.database import Database, make_corruption_error
from txfs.store.encryption import BackupCipher
from txfs.store.schema import backup_chunk_refs, backup_chunks, backup_versions
from txfs.store.statements import Insert, Statement, match_params, paginate

_CHUNK_BYTES = 256 * KIB
_MAX_BATCH_BYTES = 4 * MIB
_MAX_BATCH_ROWS = 500

_insert_chunk = Insert(backup_chunks, generate_id=True, on_conflict=lambda row: row.on_conflict_do_nothing())
SELECT_CHUNK_ID = Statement(lambda: select(backup_chunks.c.id).where(match_params(backup_chunks.c.address)))


@Statement
def _select_chunk() -> ClauseElement:
    refs = backup_chunk_refs.c
    chunk = select(backup_chunks.c.address, backup_chunks.c.data).where(backup_chunks.c.id == refs.chunk_id)
    return chunk.where(match_params(refs.version_id, refs.position))


_select_chunk_ids = Statement(lambda: paginate(select(backup_chunks.c.id)))
_select_chunk_by_id = Statement(
    lambda: select(backup_chunks.c.address, backup_chunks.c.data).where(match_params(backup_chunks.c.id))
)
_select_refs = Statement(
    lambda: select(backup_chunk_refs).where(match_params(backup_chunk_refs.c.version_id))
)
_select_sizes = Statement(
    lambda: paginate(select(backup_versions.c.id, backup_versions.c.state_size)).where(
        backup_versions.c.state_digest.is_not(None)
    )
)


class BackupVerification(NamedTuple):
    """The result of `BackupContent.verify_versions`."""

    version_count: int
    byte_count: int
    corrupt_ids: set[int]


class SavedContent(NamedTuple):
    """The result of `BackupContent.save`."""

    address: bytes
    size: int
    chunk_addresses: list[bytes]


class BackupContent:
    """Reads and writes chunks under one key, for one call. Saved chunks are buffered until `flush`."""

    def __init__(self, db: Database, cipher: BackupCipher) -> None:
        self._db = db
        self._cipher = cipher
        self._buffer: dict[bytes, bytes] = {}
        self._buffered_bytes = 0

    def compute_address(self, digest: bytes) -> bytes:
        """Return the address of the content whose SHA-256 is `digest`."""
        return self._cipher.compute_address(digest)

    def save(self, blocks: Iterable[bytes]) -> SavedContent:
        """Save content of any size, in constant memory and short transactions."""
        file_hash, size, chunk_addresses = hashlib.sha256(), 0, []
        for block in blocks:
            progress.raise_if_cancelled()
            file_hash.update(block)
            size += len(block)
            for start in range(0, len(block), _CHUNK_BYTES):
                chunk = block[start : start + _CHUNK_BYTES]
                digest = file_hash.digest() if len(chunk) == size else compute_digest(chunk)
                chunk_addresses.append(self._save_chunk(self.compute_address(digest), chunk))
        return SavedContent(self.compute_address(file_hash.digest()), size, chunk_addresses)

    def _save_chunk(self, address: bytes, chunk: bytes) -> bytes:
        if address not in self._buffer and not self._db.fetch_value(SELECT_CHUNK_ID, address=address):
            message = self._buffer[address] = self._cipher.encrypt(address, delta_codec.compress(chunk))
            self._buffered_bytes += len(message)
            if self._buffered_bytes >= _MAX_BATCH_BYTES or len(self._buffer) >= _MAX_BATCH_ROWS:
                self.flush()
        return address

    def flush(self) -> None:
        """Insert the buffered chunks. Pruning may remove them until a version refers to them."""
        if self._buffer:
            self._db.insert_many(_insert_chunk, self._buffer.items())
        self._buffer, self._buffered_bytes = {}, 0

    def verify_versions(self) -> BackupVerification:
        """Verify each chunk once against its address, and that each version has all of its chunks."""
        chunk_sizes, corrupt_ids = dict[int, int](), set[int]()
        with self._db.read_snapshot():
            for (chunk_id,) in self._db.iter_rows(_select_chunk_ids):
                progress.report_progress(len(chunk_sizes), None, "Checking backups")
                ((address, message),) = self._db.fetch_all(_select_chunk_by_id, id=chunk_id)
                with suppress(ValueError, *delta_codec.DECODE_ERRORS):
                    chunk_sizes[chunk_id] = len(
                        delta_codec.decompress(self._cipher.decrypt(address, message))
                    )
            version_sizes: dict[int, int] = dict(self._db.iter_rows(_select_sizes))
            for version_id, size in version_sizes.items():
                refs = self._db.fetch_all(_select_refs, version_id=version_id)
                if sum(chunk_sizes.get(chunk_id, 0) for _, _, chunk_id in refs) != size:
                    corrupt_ids.add(version_id)
        return BackupVerification(len(version_sizes), sum(version_sizes.values()), corrupt_ids)

    def read_blocks(self, version_id: int, address: bytes, size: int) -> Iterator[bytes]:
        """Yield a version's content. Raise, at the latest after the last block, unless it has `address`."""
        file_hash, position = hashlib.sha256(), 0
        while size > 0:
            row = self._db.fetch_one(_select_chunk, version_id=version_id, position=position)
            if row is None:
                raise make_missing_content_error()
            try:
                block = delta_codec.decompress(self._cipher.decrypt(*row))
            except (ValueError, *delta_codec.DECODE_ERRORS):
                break
            file_hash.update(block)
            size, position = size - len(block), position + 1
            yield block
        if self.compute_address(file_hash.digest()) != address:
            raise make_corruption_error(self._db.directory, f"backup {version_id} does not match its hash")
