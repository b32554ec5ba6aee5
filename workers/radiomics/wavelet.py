"""One level of the undecimated wavelet transform, computed only around the lesion."""

from functools import cache

import numpy as np
import pywt

from hepaflow.workers.compiled import kernel, signed, unsigned
from hepaflow.workers.imaging.geometry import Array, Box, Volume
from hepaflow.workers.imaging.masks import Mask

_SLAB_VOXELS = 1 << 21
_CHUNK = 512


@cache
def filters(family: str, single: bool = False) -> Array:
    """(2, taps): the low-pass and the high-pass filter, as impulse responses, rounded as PyWavelets rounds them."""
    taps = pywt.Wavelet(family).dec_len
    impulse = np.eye(1, taps, taps // 2, np.float32 if single else np.float64)[0]
    return np.array(pywt.swt(impulse, family, level=1)[0])


def surroundings(volume: Volume, box: Box, taps: int) -> Array:
    """The box with the margin that the filters reach: `taps // 2 - 1` voxels before it and `taps // 2` after.

    At an edge the margin wraps around the whole volume, whose odd axes first get their first plane appended.
    """
    wanted = tuple(slice(part.start - taps // 2 + 1, part.stop + taps // 2) for part in box)
    shape = volume.grid.shape
    if all(part.start >= 0 and part.stop <= size for part, size in zip(wanted, shape, strict=True)):
        return volume.read(wanted)
    zs, ys, xs = (np.arange(p.start, p.stop) % (size + size % 2) % size for p, size in zip(wanted, shape, strict=True))
    in_plane = slice(int(ys.min()), int(ys.max()) + 1), slice(int(xs.min()), int(xs.max()) + 1)
    runs = np.split(zs, np.flatnonzero(np.diff(zs) != 1) + 1)
    planes = np.concatenate([volume.read((slice(int(run[0]), int(run[-1]) + 1), *in_plane)) for run in runs])
    return np.asarray(planes.take(ys - ys.min(), axis=1).take(xs - xs.min(), axis=2))


def bands(block: Array, mask: Mask, shape: tuple[int, ...], family: str, single: bool) -> Array:
    """(8, voxels): the values of `names.BANDS` at the lesion's voxels. `block` comes from `surroundings`."""
    pair = filters(family, single)
    taps, inside = pair.shape[1], mask.inside
    # Along each axis, the first of the lesion's indices at which a tap reaches beyond the volume's far edge.
    wrap_z, wrap_y, wrap_x = (
        size + size % 2 - start - taps // 2 for size, start in zip(shape, mask.corner, strict=True)
    )
    out = np.empty((8, np.count_nonzero(inside)))
    depth, done = max(_SLAB_VOXELS // block[0].size, 4 * taps), 0
    for z in range(0, len(inside), depth):
        slab = np.require(block[z : z + depth + taps - 1], pair.dtype, ("C", "W"))
        done = _transform(slab, inside[z : z + depth], pair, (wrap_z - z, wrap_y, wrap_x), out, done)
    return out


@kernel
def _filter(source: Array, starts: Array, first: int, last: int, pair: Array, low: Array, high: Array) -> None:
    """low[i] = Σ pair[0, k]·source[starts[k] + i] for `first` ≤ i < `last`, and `high` likewise.

    The taps are summed in order and unfused, since in a flat region the last bit decides the bin.
    """
    for chunk in range(first, last, _CHUNK):
        begin, end = unsigned(chunk), unsigned(min(chunk + _CHUNK, last))
        for i in range(begin, end):
            low[i] = high[i] = 0
        for k in range(0, starts.size, 2):
            one, two = unsigned(starts[k]), unsigned(starts[k + 1])
            low_one, low_two, high_one, high_two = pair[0, k], pair[0, k + 1], pair[1, k], pair[1, k + 1]
            for i in range(begin, end):
                a, b = source[one + i], source[two + i]
                low[i] = low[i] + low_one * a + low_two * b
                high[i] = high[i] + high_one * a + high_two * b


@kernel
def _refilter(
    source: Array, starts: Array, first: int, last: int, pair: Array, low: Array, high: Array, wrapped: int
) -> None:
    """Filter again with the `wrapped` taps that lie beyond the far edge in reverse order, as PyWavelets sums them."""
    for i in range(first, last):
        low[i] = high[i] = 0
        for k in range(starts.size):
            tap = wrapped - 1 - k if k < wrapped else k
            low[i] += pair[0, tap] * source[starts[tap] + i]
            high[i] += pair[1, tap] * source[starts[tap] + i]


@kernel
def _transform(block: Array, inside: Array, pair: Array, wraps: tuple[int, int, int], out: Array, done: int) -> int:
    """Filter plane by plane, flat, keeping the last `taps` planes in a ring so that all stays in the cache."""
    taps, row = pair.shape[1], block.shape[2]
    area = block.shape[1] * row
    depth, height, width = inside.shape
    spans = np.empty((depth, 2), np.int64)
    for z in range(depth):
        spans[z, 0], spans[z, 1] = area, 0
        for y in range(height):
            filled = False
            for x in range(width):
                filled |= inside[z, y, x]
            if filled:
                spans[z, 0], spans[z, 1] = min(spans[z, 0], y * row), y * row + width

    flat = block.reshape(block.size)
    ring, halves = np.empty((4, taps * area), block.dtype), np.empty((2, area), block.dtype)
    starts, places = np.empty((3, taps), np.int64), np.empty(area, np.uint32)
    for plane in range(len(block)):
        first, last, z = area, 0, plane - taps + 1
        for user in range(max(z, 0), min(plane + 1, depth)):
            first, last = min(first, spans[user, 0]), max(last, spans[user, 1])
        if first >= last:
            continue
        for k in range(taps):
            starts[0, k] = plane * area + taps - 1 - k
            starts[1, k] = (taps - 1 - k) * row
            starts[2, k] = (plane - k) % taps * area
        _filter(flat, starts[0], first, last + (taps - 1) * row, pair, halves[0], halves[1])
        for x in range(max(wraps[2] + 2, 0), width):
            for i in range(first + x, last + (taps - 1) * row, row):
                _refilter(flat, starts[0], i, i + 1, pair, halves[0], halves[1], x - wraps[2] + 1)
        for h in range(2):
            low, high = ring[2 * h, starts[2, 0] :], ring[2 * h + 1, starts[2, 0] :]
            _filter(halves[h], starts[1], first, last, pair, low, high)
            for y in range(max(wraps[1] + 2, first // row), (last - 1) // row + 1):
                _refilter(halves[h], starts[1], y * row, y * row + width, pair, low, high, y - wraps[1] + 1)
        if z < 0:
            continue
        n = unsigned(0)
        for y in range(spans[z, 0] // row, (spans[z, 1] + row - 1) // row):
            for x in range(width):
                places[n] = y * row + x
                n += unsigned(inside[z, y, x])
        for quarter in range(4):
            first, last = spans[z, 0], spans[z, 1]
            if z < wraps[0] + 2:
                _filter(ring[quarter], starts[2], first, last, pair, halves[0], halves[1])
            else:
                _refilter(ring[quarter], starts[2], first, last, pair, halves[0], halves[1], z - wraps[0] + 1)
            low, high = out[2 * quarter, done:], out[2 * quarter + 1, done:]
            for v in range(n):
                low[v], high[v] = halves[0, places[v]], halves[1, places[v]]
        done += signed(n)
    return done
