"""A lesion laid out for the texture kernels: a flat, padded grid and a list of its voxels' places."""

from itertools import product

import numpy as np

from hepaflow.workers.compiled import kernel, unsigned
from hepaflow.workers.imaging.geometry import Array

DIRECTIONS = np.array([step for step in product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])
"""One of each opposite pair of the 26 neighbours, as (z, y, x)."""

BLOCK = 32
"""Vector loops run over whole blocks, past the end of a stretch, so that none has a slow tail."""
LONGEST_STRETCH = 128 * BLOCK


class Region:
    """A neighbour is a fixed offset away in the flat grid, and the padding is level 0, so no kernel checks a bound.

    Places count from `lead`, the padding ahead of the first voxel. The work arrays are shared by all bands.
    `zones` is a ring, indexed by a place's low bits, since a voxel looks back no further than `lead`. `work` spans
    the grid, since wrapping its index would slow the tightest loop.
    """

    def __init__(self, inside: Array) -> None:
        depth, height, width = inside.shape
        row, plane = width + 1, (width + 1) * (height + 1)
        self.inside = inside
        self.offsets = DIRECTIONS @ (plane, row, 1)
        self.lead = plane + row + 1
        self.places = _places(inside, int(np.count_nonzero(inside)))
        self.stretches = _stretches(self.places)
        self.has_line = _has_line(inside, self.places, DIRECTIONS)
        size = depth * plane + 2 * self.lead + BLOCK
        self.levels = np.zeros(size, np.uint16)
        self.work = np.zeros(size, np.uint16)
        self.zones = np.zeros(1 << self.lead.bit_length(), np.uint32)
        self.tally = np.zeros(self.places.size + 2, np.int64)


@kernel
def _places(inside: Array, count: int) -> Array:
    depth, height, width = inside.shape
    places = np.empty(count + 1, np.uint32)
    n = unsigned(0)
    for z in range(depth):
        for y in range(height):
            filled = False
            for x in range(width):
                filled |= inside[z, y, x]
            if filled:
                for x in range(width):
                    places[n] = (z * (height + 1) + y) * (width + 1) + x
                    n += unsigned(inside[z, y, x])
    return places[:count]


@kernel
def _stretches(places: Array) -> Array:
    """Cut the places into groups that lie close together: long enough for vector code, short enough for the cache."""
    cuts = np.empty(places.size + 1, np.int64)
    cuts[0] = n = 0
    for v in range(1, places.size):
        if places[v] - places[v - 1] > 2 * BLOCK or places[v] - places[cuts[n]] >= LONGEST_STRETCH:
            n += 1
            cuts[n] = v
    cuts[n + 1] = places.size
    return cuts[: n + 2]


@kernel
def _has_line(inside: Array, places: Array, directions: Array) -> Array:
    """For each direction, whether some line along it holds two of the lesion's voxels."""
    depth, height, width = inside.shape
    found = np.empty(len(directions), np.bool_)
    for d in range(len(directions)):
        found[d] = False
        for place in places:
            rows, x = place // (width + 1), place % (width + 1)
            z, y = rows // (height + 1), rows % (height + 1)
            while not found[d]:
                z, y, x = z + directions[d, 0], y + directions[d, 1], x + directions[d, 2]
                if not (z < depth and 0 <= y < height and 0 <= x < width):
                    break
                found[d] = inside[z, y, x]
            if found[d]:
                break
    return found
