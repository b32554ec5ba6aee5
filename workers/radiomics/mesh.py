"""Marching cubes, derived from its definition: the piece of surface inside each pattern of eight voxels.

Corner `4z + 2y + x` of a cube is that bit of its pattern. Vertices are the midpoints of the edges that join lesion
to background. As in Lorensen and Cline's cases, a pattern and its complement have the same surface, so two cubes may
disagree on a face whose corners alternate. The volume is summed cube by cube, which such a gap cannot upset.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from hepaflow.workers.imaging.geometry import Array

Point = tuple[float, ...]
Triangle = tuple[Point, Point, Point]

_MOST_TRIANGLES = 5
_NORMALS = np.zeros((256, _MOST_TRIANGLES, 3))
_VOLUMES = np.zeros(256)
_known: set[int] = set()


def area_and_volume(cubes: Array, spacing: tuple[float, ...]) -> tuple[float, float]:
    """From the number of cubes with each pattern."""
    for pattern in set(cubes.nonzero()[0].tolist()) - _known:
        _tabulate(pattern)
    voxel = math.prod(spacing)
    areas = np.sqrt((_NORMALS * _NORMALS).reshape(-1, 3) @ (voxel / np.array(spacing)) ** 2)
    return float((cubes @ areas.reshape(256, -1)).sum()), float(cubes @ _VOLUMES * voxel)


def _tabulate(pattern: int) -> None:
    # Wrap the side that lacks corner 6. Any corner would do; this one settles alternating faces as pyradiomics does.
    side = 255 - pattern if pattern >> 6 & 1 else pattern
    # The divergence theorem: a volume is the flux of the field (0, 0, x) through the surface and the face x = 1.
    face = side & 0b10101010
    volume = 1 / 4 if face in (0b10000010, 0b00101000) else (0, 1 / 8, 1 / 2, 7 / 8, 1)[face.bit_count()]
    for t, (a, b, c) in enumerate(triangle for loop in _loops(side) for triangle in _span(loop)[1]):
        _NORMALS[pattern, t] = normal = _normal(a, b, c)
        volume -= normal[2] * (a[2] + b[2] + c[2]) / 3
    _VOLUMES[pattern] = volume if side == pattern else 1 - volume
    _known.add(pattern)


def _faces() -> Iterator[tuple[int, ...]]:
    """Each face's corners, all turning the same way when seen from outside."""
    for w, u, v in (1, 2, 4), (2, 4, 1), (4, 1, 2):
        yield 0, v, u | v, u
        yield w, w | u, w | u | v, w | v


def _midpoint(a: int, b: int) -> Point:
    return tuple(((a >> bit & 1) + (b >> bit & 1)) / 2 for bit in (2, 1, 0))


def _loops(pattern: int) -> Iterator[tuple[Point, ...]]:
    """The closed paths in which the surface meets the cube's faces. Corners that meet diagonally stay apart."""
    following = {}
    for face in _faces():
        inside = [pattern >> corner & 1 for corner in face]
        for first in range(4):
            if inside[first] and not inside[first - 1]:
                last = first
                while inside[(last + 1) % 4]:
                    last += 1
                following[_midpoint(face[first - 1], face[first])] = _midpoint(face[last % 4], face[(last + 1) % 4])
    while following:
        loop = [min(following)]
        while (vertex := following.pop(loop[-1])) != loop[0]:
            loop.append(vertex)
        yield tuple(loop)


def _normal(a: Point, b: Point, c: Point) -> Point:
    """Perpendicular to the triangle, and as long as its area."""
    u, v = (b[0] - a[0], b[1] - a[1], b[2] - a[2]), (c[0] - a[0], c[1] - a[1], c[2] - a[2])
    return (u[1] * v[2] - u[2] * v[1]) / 2, (u[2] * v[0] - u[0] * v[2]) / 2, (u[0] * v[1] - u[1] * v[0]) / 2


@cache
def _span(loop: tuple[Point, ...]) -> tuple[float, tuple[Triangle, ...]]:
    """Fill a loop with the triangles of greatest area: that keeps its flat parts flat, as the classic cases do."""
    best: tuple[float, tuple[Triangle, ...]] = (0.0 if len(loop) < 3 else -math.inf), ()
    for apex in range(1, len(loop) - 1):
        triangle = loop[0], loop[apex], loop[-1]
        if any(a == b == c != 0.5 for a, b, c in zip(*triangle, strict=True)):
            continue  # It would lie in a face of the cube.
        (left_area, left), (right_area, right) = _span(loop[: apex + 1]), _span(loop[apex:])
        area = left_area + right_area + math.hypot(*_normal(*triangle))
        if area > best[0] + 1e-9:
            best = area, (*left, *right, triangle)
    return best
