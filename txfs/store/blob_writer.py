"""Store many blobs, in transactions short enough that other writers do not wait."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor, Future, wait
from contextvars import copy_context

from txfs.core.errors import TxfsError
from txfs.core.model import State, compute_digest
from txfs.core.options import KIB, MIB
from txfs.store.blobs import MAX_IN_MEMORY_BYTES, BlobStore, LoadedBlob, PackedBlob

_MIN_DELTA_BYTES = KIB
_MAX_BATCH_BYTES = 2 * MIB
_MAX_BATCH_ROWS = 500
_MAX_PENDING_BATCHES = 4
_MIN_BACKGROUND_COMPRESSION_BYTES = 24 * KIB
"""Compressing less takes no longer than reacquiring the GIL afterwards."""
_ESTIMATED_COMPRESSION_RATIO = 4


class BlobWriter:
    """Buffers blobs and inserts them in batches. The last batch is inserted by `flush`."""

    def __init__(self, blobs: BlobStore, write_id: int) -> None:
        self._blobs = blobs
        self._write_id = write_id
        self._buffer: dict[bytes, PackedBlob] = {}
        self._buffered_bytes = 0

    def is_missing(self, digest: bytes) -> bool:
        """Return whether `digest` is neither buffered nor stored. Reliable only if it is pinned."""
        return digest not in self._buffer and not self._blobs.has_blob(digest)

    def is_buffered(self, digest: bytes) -> bool:
        """Return whether `digest` is in the current batch."""
        return digest in self._buffer

    def add(
        self,
        digest: bytes,
        data: bytes,
        previous: State | None = None,
        loaded_blobs: Mapping[bytes, bytes] | None = None,
    ) -> None:
        """Add a blob. `previous` is its pinned delta base, whose content may be in `loaded_blobs`."""
        base = None
        if previous and _MIN_DELTA_BYTES <= len(data) <= MAX_IN_MEMORY_BYTES:
            base = self._load_base(previous, loaded_blobs or {})
        self._buffer[digest] = packed = self._blobs.pack(digest, data, self._write_id, base)
        self._count_bytes(packed.record.stored_bytes)

    def _count_bytes(self, byte_count: int) -> None:
        self._buffered_bytes += byte_count
        if self._buffered_bytes >= _MAX_BATCH_BYTES or len(self._buffer) >= _MAX_BATCH_ROWS:
            self._submit_batch()

    def _submit_batch(self) -> None:
        self.flush()

    def _load_base(self, previous: State, loaded_blobs: Mapping[bytes, bytes]) -> LoadedBlob | None:
        if previous.digest is None or previous.size > MAX_IN_MEMORY_BYTES:
            return None
        if self.is_buffered(previous.digest) and previous.size > 64 * KIB:
            self.flush()  # A base needs its row. A small delta does not justify the extra transaction.
        if previous.digest in loaded_blobs:
            return previous.digest, loaded_blobs[previous.digest]
        try:
            return previous.digest, self._blobs.read(previous.digest)
        except TxfsError:  # Pruned or corrupt, so the new version is stored in full.
            return None

    def add_blocks(self, blocks: Iterable[bytes], size: int) -> bytes:
        """Add content that is expected to be `size` bytes long, and return its digest."""
        if size > MAX_IN_MEMORY_BYTES:
            return self._blobs.save_stream(blocks, self._write_id)
        data = b"".join(blocks)
        self.add(digest := compute_digest(data), data)
        return digest

    def flush(self) -> None:
        """Insert the buffered blobs."""
        if self._buffer:
            self._blobs.insert(self._buffer)
        self._buffer, self._buffered_bytes = {}, 0


class BackgroundBlobWriter(BlobWriter):
    """Compresses and inserts each full batch on `executor`, while the caller continues to read files."""

    def __init__(self, blobs: BlobStore, write_id: int, executor: Executor) -> None:
        super().__init__(blobs, write_id)
        self._executor = executor
        self._pending: deque[Future[None]] = deque()
        self._uncompressed: dict[bytes, bytes] = {}

    def add(
        self,
        digest: bytes,
        data: bytes,
        previous: State | None = None,
        loaded_blobs: Mapping[bytes, bytes] | None = None,
    ) -> None:
        """Add a blob, and defer its compression if it is large and has no `previous` version."""
        if previous or len(data) < _MIN_BACKGROUND_COMPRESSION_BYTES:
            super().add(digest, data, previous, loaded_blobs)
        else:
            self._uncompressed[digest] = data
            self._count_bytes(len(data) // _ESTIMATED_COMPRESSION_RATIO)

    def _pack_all(self, contents: dict[bytes, bytes]) -> dict[bytes, PackedBlob]:
        return {digest: self._blobs.pack(digest, data, self._write_id) for digest, data in contents.items()}

    def run_after_flush(self, callback: Callable[[], None]) -> None:
        """Insert the current batch in the background, then run `callback` unless any batch has failed."""
        batch, uncompressed = self._buffer, self._uncompressed
        self._buffer, self._uncompressed, self._buffered_bytes = {}, {}, 0
        previous_future = self._pending[-1] if self._pending else None

        def insert_batch() -> None:
            if previous_future:
                previous_future.result()
            self._blobs.insert(batch | self._pack_all(uncompressed))
            callback()

        self._pending.append(self._executor.submit(copy_context().run, insert_batch))
        while len(self._pending) > _MAX_PENDING_BATCHES:
            self._pending.popleft().result()

    def _submit_batch(self) -> None:
        self.run_after_flush(lambda: None)

    def flush(self) -> None:
        """Insert all batches. Do not call this in a transaction, which would block the background thread."""
        while self._pending:
            self._pending.popleft().result()
        self._buffer |= self._pack_all(self._uncompressed)
        self._uncompressed = {}
        super().flush()

    def wait_for_pending(self) -> None:
        """Wait for the background batches, even after an error: the write transaction must outlive them."""
        wait(self._pending)
