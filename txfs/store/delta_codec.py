"""Compression, and the format of a delta. No I/O.

A delta is a list of regions of its base, and one zstd frame that holds their replacements. The frame's
dictionary is the regions' old bytes, so a few edits cost the same in a file of any size.
"""

import heapq
import struct
import sys
import threading
from typing import NamedTuple

from txfs.core.options import KIB
from txfs.text.lines import measure_common_ends

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECODE_ERRORS = (zstd.ZstdError, struct.error)
"""What `decompress` and `apply_delta` raise for malformed input."""

_COMPRESSION_LEVEL = 3
_REGION_COUNT = struct.Struct("<H")
_REGION = struct.Struct("<III")  # its start and end in the base, and the length of its replacement
_ANCHOR_BYTES = 48
_MIN_SPLIT_BYTES = 4 * KIB
_MAX_SPLITS = 200
_local = threading.local()

decompress = zstd.decompress


def compress(data: bytes | memoryview) -> bytes:
    """Compress `data` into one zstd frame."""
    # Creating a compressor takes as long as compressing a small file.
    compressor: zstd.ZstdCompressor | None = getattr(_local, "compressor", None)
    if compressor is None:
        compressor = _local.compressor = zstd.ZstdCompressor(_COMPRESSION_LEVEL)
    return compressor.compress(data, compressor.FLUSH_FRAME)


class Delta(NamedTuple):
    """An encoded delta, and the cost of applying it."""

    data: bytes
    decode_cost: int
    """In bytes to decompress."""


class _Region(NamedTuple):
    """A range of the base and its replacement. The largest region sorts first."""

    sort_key: int
    start: int
    old: bytes
    new: bytes


def _trim_region(start: int, old: bytes, new: bytes) -> _Region:
    head, tail = measure_common_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    return _Region(-min(len(old), len(new)), start + head, old, new)


def _find_anchor(old: bytes, new: bytes) -> tuple[int, int] | None:
    """Return an offset in each at which they match. In repetitive data, prefer the nearest match."""
    for eighths in (4, 2, 6, 1, 7):
        offset = len(new) * eighths // 8
        sample = new[offset : offset + _ANCHOR_BYTES]
        expected = (offset, max(offset + len(old) - len(new), 0))
        for radius in (0, 256, 16 * KIB) if len(old) > 16 * KIB else (256,):
            for center in expected:
                if (index := old.find(sample, max(center - radius, 0), center + radius + len(sample))) >= 0:
                    return index, offset
        if (index := old.find(sample)) >= 0:
            return index, offset
    return None


def _find_regions(old: bytes, new: bytes) -> tuple[list[_Region], bool]:
    """Return the differing regions in order, and whether any anchor was found between them."""
    heap, unsplittable, has_anchor = [_trim_region(0, old, new)], [], False
    for _ in range(_MAX_SPLITS):
        if not heap or -heap[0].sort_key < _MIN_SPLIT_BYTES:
            break
        region = heapq.heappop(heap)
        if (anchor := _find_anchor(region.old, region.new)) is None:
            unsplittable.append(region)
            continue
        has_anchor, (left, right) = True, anchor
        heapq.heappush(heap, _trim_region(region.start, region.old[:left], region.new[:right]))
        left, right = left + _ANCHOR_BYTES, right + _ANCHOR_BYTES
        heapq.heappush(heap, _trim_region(region.start + left, region.old[left:], region.new[right:]))
    differing = (region for region in (*unsplittable, *heap) if region.old or region.new)
    return sorted(differing, key=lambda region: region.start), has_anchor


def _make_dictionary(replaced: bytes) -> tuple[zstd.ZstdDict, int] | None:
    # zstd requires a dictionary of at least eight bytes.
    return zstd.ZstdDict(replaced, is_raw=True).as_prefix if len(replaced) >= 8 else None


def make_delta(base: bytes, data: bytes) -> Delta | None:
    """Encode `data` relative to `base`, or return None if the two are unrelated."""
    regions, has_anchor = _find_regions(base, data)
    old, new = b"".join(region.old for region in regions), b"".join(region.new for region in regions)
    was_searched = min(len(old), len(new)) >= _MIN_SPLIT_BYTES
    if len(new) > len(data) // 2 and not has_anchor and (was_searched or not _find_anchor(old, new)):
        return None
    options: dict[int, int] = {zstd.CompressionParameter.compression_level: _COMPRESSION_LEVEL}
    if len(old) > 64 * KIB:
        options[zstd.CompressionParameter.window_log] = (len(old) + len(new)).bit_length()
        options[zstd.CompressionParameter.enable_long_distance_matching] = 1
    headers = (_REGION.pack(r.start, r.start + len(r.old), len(r.new)) for r in regions)
    frame = zstd.compress(new, options=options, zstd_dict=_make_dictionary(old))
    # Copying the unchanged bytes is much faster than decompressing, but not free.
    decode_cost = len(old) + len(new) + len(data) // 16
    return Delta(b"".join([_REGION_COUNT.pack(len(regions)), *headers, frame]), decode_cost)


def apply_delta(base: bytes, delta: bytes) -> bytes:
    """Return the data that `delta` encodes relative to `base`."""
    frame_start = _REGION_COUNT.size + _REGION_COUNT.unpack_from(delta)[0] * _REGION.size
    regions = list(_REGION.iter_unpack(delta[_REGION_COUNT.size : frame_start]))
    old = memoryview(base)
    dictionary = _make_dictionary(b"".join(old[start:end] for start, end, _ in regions))
    new = memoryview(zstd.decompress(delta[frame_start:], zstd_dict=dictionary))
    parts, old_offset, new_offset = [], 0, 0
    for start, end, length in regions:
        parts += [old[old_offset:start], new[new_offset : new_offset + length]]
        old_offset, new_offset = end, new_offset + length
    return b"".join([*parts, old[old_offset:]])
