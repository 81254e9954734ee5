"""Blobs and deltas round-trip, and delta chains stay bounded."""

import random
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from txfs.core.model import Kind, State, compute_digest
from txfs.core.options import MIB
from txfs.store import delta_codec
from txfs.store.blob_writer import BlobWriter
from txfs.store.blobs import MAX_IN_MEMORY_BYTES
from txfs.store.store import Store


@pytest.fixture
def blobs(store):
    with closing(Store(str(store))) as open_store:
        yield open_store.blobs


def store_blob(blobs, data, previous=None):
    writer = BlobWriter(blobs, 1)
    writer.add(
        compute_digest(data), data, previous and State(Kind.FILE, compute_digest(previous), len(previous))
    )
    writer.flush()
    return blobs.get_record(compute_digest(data))


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32), st.sampled_from([1, 7, 5000, 10**6]), st.integers(0, 300))
def test_delta_round_trips_random_edits(seed, period, edit_count):
    rng = random.Random(seed)
    size = rng.choice([0, 5, 3000, 60_000])
    old = (rng.randbytes(min(period, size)) * (size // period + 1))[:size]
    new = bytearray(old)
    for _ in range(edit_count):
        offset, start = rng.randint(0, len(new)), rng.randint(0, len(old))
        inserted = rng.choice([b"", rng.randbytes(9), old[start : start + rng.choice([60, 6000])]])
        new[offset : offset + rng.choice([0, 3, 500])] = inserted
    if delta := delta_codec.make_delta(old, bytes(new)):
        assert delta_codec.apply_delta(old, delta.data) == new
    else:
        assert edit_count or not old


def test_delta_size_is_proportional_to_scattered_edits():
    rng = random.Random(1)
    old = rng.randbytes(MIB)
    new = bytearray(old)
    for _ in range(50):
        offset = rng.randrange(len(new))
        new[offset : offset + 20] = rng.randbytes(rng.randrange(40))
    delta = delta_codec.make_delta(old, bytes(new))
    assert len(delta.data) < 3000
    assert delta.decode_cost < MIB // 4


def test_unrelated_version_is_not_stored_as_delta(blobs):
    rng = random.Random(2)
    store_blob(blobs, old := rng.randbytes(50_000))
    assert store_blob(blobs, rng.randbytes(50_000), old).base_id is None


def test_chain_ends_when_deltas_exceed_file_size(blobs):
    rng = random.Random(3)
    store_blob(blobs, data := rng.randbytes(30_000))
    for _ in range(20):
        previous, data = data, data[:20_000] + rng.randbytes(10_000)
        assert store_blob(blobs, data, previous).depth <= 3
        assert blobs.read(compute_digest(data)) == data


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, MIB + 1, MAX_IN_MEMORY_BYTES + 1])
def test_blob_round_trips_at_size_boundaries(blobs, size):
    data = (b"0123456789a" * (size // 11 + 1))[:size]
    writer = BlobWriter(blobs, 1)
    for _ in range(2):
        digest = writer.add_blocks((data[offset : offset + MIB] for offset in range(0, size, MIB)), size)
        writer.flush()
        assert blobs.read(digest) == data
    assert [record.digest for record in blobs.iter_records() if record.digest] == [digest]


def test_blob_packed_differently_by_two_writers_is_stored_once(blobs):
    old = random.Random(4).randbytes(2 * MIB)
    store_blob(blobs, old)
    packed_in_full = blobs.pack(digest := compute_digest(old + b"!"), old + b"!", 9)
    delta = store_blob(blobs, old + b"!", old)
    blobs.insert({digest: packed_in_full})
    assert blobs.get_record(digest) == delta._replace(last_write_id=9, first_write_id=9)
    assert blobs._db.execute_sql("SELECT count(*) FROM chunks") == [(3,)]
