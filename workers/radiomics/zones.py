"""The two matrices that come from a voxel's 26 equal neighbours: dependence (GLDM) and zone size (GLSZM)."""

from functools import cache

import numpy as np

from hepaflow.workers.compiled import kernel, signed, unsigned
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics import emphasis
from hepaflow.workers.radiomics.emphasis import add_emphases, put
from hepaflow.workers.radiomics.region import BLOCK, DIRECTIONS, LONGEST_STRETCH, Region

_NONE = len(DIRECTIONS)


def zone_features(region: Region, counts: Array) -> tuple[Array, Array]:
    """GLSZM and GLDM features."""
    return _zone_features(
        region.levels, region.places, region.stretches, region.lead, region.offsets, counts.size - 1, _joins(),
        region.zones, region.tally,
    )  # fmt: skip


@cache
def _joins() -> Array:
    touching = np.abs(DIRECTIONS[:, None] - DIRECTIONS[None]).max(axis=2) <= 1
    return _list_joins(touching @ (1 << np.arange(len(DIRECTIONS))))


@kernel
def _list_joins(touching: Array) -> Array:
    """For each set of equal neighbours behind a voxel (one bit each), the few that it must join, four bits each.

    Equal neighbours that touch one another already share a zone, so one of each such group will do. A list ends
    with `_NONE`.
    """
    joins = np.empty(1 << touching.size, np.uint32)
    for equal in range(joins.size):
        left, chosen = equal, _NONE
        for d in range(touching.size - 1, -1, -1):
            if left >> d & 1:
                chosen = chosen << 4 | d
                group = 1 << d
                while left & group:
                    left &= ~group
                    for other in range(touching.size):
                        if group >> other & 1 and not left >> other & 1:
                            group |= touching[other] & equal
        joins[equal] = chosen
    return joins


@kernel
def _compare(levels: Array, start: int, length: int, offsets: Array, equal: Array, dependence: Array) -> None:
    """For a stretch of the grid: which neighbours behind are equal, as bits, and how many are equal all round."""
    here, size = unsigned(start), unsigned((length + BLOCK - 1) // BLOCK * BLOCK)
    for i in range(size):
        equal[i] = dependence[i] = 0
    for d in range(_NONE):
        behind, ahead, bit = unsigned(start - offsets[d]), unsigned(start + offsets[d]), np.uint16(1 << d)
        for i in range(size):
            same = levels[here + i] == levels[behind + i]
            equal[i] |= bit if same else np.uint16(0)
            dependence[i] += np.uint16(same) + np.uint16(levels[here + i] == levels[ahead + i])


@kernel
def _root(parent: Array, zone: np.uint32) -> np.uint32:
    while parent[zone] != zone:
        parent[zone] = parent[parent[zone]]
        zone = parent[zone]
    return zone


@kernel
def _zone_features(
    levels: Array, places: Array, stretches: Array, lead: int, offsets: Array, top: int, joins: Array, zones: Array,
    tally: Array,
) -> tuple[Array, Array]:  # fmt: skip
    voxels = places.size
    ring = zones.size - 1
    dependences = np.zeros((top + 1, 27), np.int64)
    parent, sizes = np.empty(voxels + 1, np.uint32), np.empty(voxels + 1, np.uint32)
    level_of = np.empty(voxels + 1, np.uint32)
    back = np.zeros(_NONE + 1, np.int64)
    for d in range(_NONE):
        back[d] = offsets[d]
    equal, dependence = np.empty(LONGEST_STRETCH, np.uint16), np.empty(LONGEST_STRETCH, np.uint16)
    n = np.uint32(0)
    for s in range(stretches.size - 1):
        first = places[stretches[s]]
        _compare(levels, lead + first, signed(places[stretches[s + 1] - 1] - first) + 1, offsets, equal, dependence)
        for v in range(stretches[s], stretches[s + 1]):
            place = places[unsigned(v)]
            i = unsigned(place & ring)
            own = levels[unsigned(lead + place)]
            dependences[own, dependence[place - first]] += 1
            # Offer the voxel a new zone. It takes it by joining itself, when no neighbour is equal.
            zones[i], parent[n], sizes[n], level_of[n] = n, n, 0, own
            todo = signed(joins[equal[place - first]])
            zone = zones[unsigned((place - back[unsigned(todo & 15)]) & ring)]
            n = np.uint32(n + (todo == _NONE))
            while todo > 0xFF:
                todo >>= 4
                other = zones[unsigned((place - back[unsigned(todo & 15)]) & ring)]
                if parent[other] != parent[zone]:
                    a, b = _root(parent, zone), _root(parent, other)
                    parent[max(a, b)] = min(a, b)
                zone = parent[zone]
            zones[i] = zone
            sizes[zone] += 1

    cells = np.empty((max(signed(n), min(voxels, dependences.size)) + 1, 3), np.int64)
    glszm, gldm = np.zeros(emphasis.COUNT), np.zeros(emphasis.COUNT)
    add_emphases(cells[: _list_zones(parent[:n], sizes, level_of, top, tally, cells)], voxels, tally, glszm)
    found = signed(0)
    for level in range(1, top + 1):
        for neighbours in range(27):
            found = put(cells, found, level, neighbours + 1, dependences[level, neighbours])
    add_emphases(cells[:found], voxels, tally, gldm)
    return glszm, gldm


@kernel
def _list_zones(parent: Array, sizes: Array, level_of: Array, top: int, tally: Array, cells: Array) -> int:
    """Fold joined zones into their roots, then count the roots of each level and size into `cells`."""
    ends = np.zeros(top + 2, np.int64)
    for zone in range(parent.size - 1, -1, -1):
        if parent[zone] == zone:
            ends[level_of[zone] + 1] += 1
        else:
            sizes[parent[zone]] += sizes[zone]
    for level in range(1, top + 2):
        ends[level] += ends[level - 1]
    by_level = np.empty(ends[-1], np.uint32)
    for zone in range(parent.size):
        if parent[zone] == zone:
            by_level[ends[level_of[zone]]] = sizes[zone]
            ends[level_of[zone]] += 1
    found = signed(0)
    for level in range(1, top + 1):
        for z in range(ends[level - 1], ends[level]):
            tally[by_level[z]] += 1
        for z in range(ends[level - 1], ends[level]):
            found = put(cells, found, level, signed(by_level[z]), tally[by_level[z]])
            tally[by_level[z]] = 0
    return found
