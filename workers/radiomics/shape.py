"""Size and shape of the lesion."""

import math

import numpy as np

from hepaflow.workers.compiled import kernel, signed, summing_kernel, unsigned
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.radiomics.mesh import area_and_volume


def shape_features(inside: Array, spacing: tuple[float, ...]) -> Array:
    padded = np.zeros([size + 2 for size in inside.shape], np.uint8)
    padded[1:-1, 1:-1, 1:-1] = inside
    cubes, moments = _survey(padded)
    area, volume = area_and_volume(cubes, spacing)
    steps, voxels = np.array(spacing), moments[3, 3]
    covariance = (moments[:3, :3] - moments[:3, 3:] * (moments[3:, :3] / voxels)) * (steps[:, None] * steps / voxels)
    least, minor, major = (4 * math.sqrt(max(value, 0)) for value in np.linalg.eigvalsh(covariance).tolist())
    vertices = _vertices(padded, int(cubes @ _VERTICES_OWNED))
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    return np.array((
        minor / major, least / major, least, major, minor, *_diameters(vertices, np.array(padded.shape), steps),
        volume, sphericity, area, area / volume, voxels * math.prod(spacing),
        volume / math.sqrt(math.pi * area**3), sphericity**3, 1 / sphericity,
    ))  # fmt: skip


# A cube owns the vertices on the three edges that meet at its corner 0.
_VERTICES_OWNED = np.array([sum((pattern ^ pattern >> corner) & 1 for corner in (1, 2, 4)) for pattern in range(256)])


@kernel
def _survey(padded: Array) -> tuple[Array, Array]:
    """The number of cubes with each pattern, and the sums of products of (z, y, x, 1) over voxels."""
    depth, height, width = padded.shape
    cubes, moments = np.zeros(256, np.int64), np.zeros((4, 4))
    patterns = np.empty(width, np.uint8)
    for z in range(depth - 1):
        for y in range(height - 1):
            touched = n = xs = squares = 0
            for x in range(width):
                patterns[x] = (
                    padded[z, y, x] | padded[z, y + 1, x] << 2 | padded[z + 1, y, x] << 4 | padded[z + 1, y + 1, x] << 6
                )
                touched |= patterns[x]
            if not touched:
                continue
            for x in range(width - 1):
                pattern = np.uint8(patterns[x] | patterns[x + 1] << 1)
                cubes[pattern] += 1
                filled = signed(pattern & 1)
                n, xs, squares = n + filled, xs + filled * x, squares + filled * x * x
            for i, along in enumerate((z, y, 0, 1)):
                for j, across in enumerate((z, y, 0, 1)):
                    moments[i, j] += n * along * across
                moments[i, 2] += xs * along
                moments[2, i] += xs * along
            moments[2, 2] += squares
    return cubes, moments


@kernel
def _vertices(padded: Array, count: int) -> Array:
    """(count, 3): the mesh's vertices, in half voxels."""
    depth, height, width = padded.shape
    vertices = np.empty((count, 3), np.int32)
    n = 0
    for z in range(depth - 1):
        for y in range(height - 1):
            touched = 0
            for x in range(width):
                touched |= padded[z, y, x] | padded[z, y + 1, x] | padded[z + 1, y, x]
            for x in range(width - 1 if touched else 0):
                for dz, dy, dx in (1, 0, 0), (0, 1, 0), (0, 0, 1):
                    if padded[z, y, x] != padded[unsigned(z + dz), unsigned(y + dy), unsigned(x + dx)]:
                        vertices[n, 0], vertices[n, 1], vertices[n, 2] = 2 * z + dz, 2 * y + dy, 2 * x + dx
                        n += 1
    return vertices


@kernel
def _diameters(vertices: Array, shape: Array, spacing: Array) -> tuple[float, float, float, float]:
    """The longest chords that keep z, y or x fixed, and the longest of all.

    A chord ends on the convex hull of its plane. The longest of all ends on the hulls of all three of its planes.
    """
    planes_won = np.zeros(len(vertices), np.uint8)
    longest = np.zeros(3)
    for fixed in range(3):
        across, along = (1, 2) if fixed == 0 else (0, 3 - fixed)
        # Only the first and the last vertex of a row can be on the hull.
        ends = np.full((2 * shape[fixed], 2 * shape[across], 2), -1, np.int32)
        for v in range(len(vertices)):
            plane, row = unsigned(vertices[v, fixed]), unsigned(vertices[v, across])
            if ends[plane, row, 0] < 0:
                ends[plane, row, 0] = v
            ends[plane, row, 1] = v  # Vertices come in order along every line.
        hull = np.empty(4 * shape[across], np.int32)
        for p in range(len(ends)):
            n = signed(0)
            for side in range(2):
                n = _chain(vertices, ends[p], side, across, along, hull, n)
            for h in range(n):
                planes_won[hull[h]] |= 1 << fixed
            if n:
                longest[fixed] = max(longest[fixed], _longest_chord(vertices, hull[:n], spacing))
    candidates = np.empty(len(vertices), np.int32)
    n = signed(0)
    for v in range(len(vertices)):
        candidates[n] = v
        n += planes_won[v] == 7
    return longest[0], longest[1], longest[2], _longest_chord(vertices, candidates[:n], spacing)


@kernel
def _chain(vertices: Array, ends: Array, side: int, across: int, along: int, hull: Array, n: int) -> int:
    """Append one side of a plane's convex hull to `hull[:n]`, by Andrew's monotone chain."""
    start = n
    for row in range(len(ends)):
        c = ends[row, side]
        if c < 0:
            continue
        while n >= start + 2:
            a, b = hull[n - 2], hull[n - 1]
            turn = (vertices[b, across] - vertices[a, across]) * (vertices[c, along] - vertices[a, along]) - (
                vertices[b, along] - vertices[a, along]
            ) * (vertices[c, across] - vertices[a, across])
            if turn * (1 - 2 * side) > 0:
                break
            n -= 1
        hull[n] = c
        n += 1
    return n


@summing_kernel
def _longest_chord(vertices: Array, chosen: Array, spacing: Array) -> float:
    points = np.empty((3, chosen.size))
    for axis in range(3):
        for i in range(chosen.size):
            points[axis, i] = vertices[chosen[i], axis] * spacing[axis] / 2
    longest = 0.0
    for i in range(chosen.size):
        for j in range(i):
            dz, dy, dx = points[0, i] - points[0, j], points[1, i] - points[1, j], points[2, i] - points[2, j]
            squared = dz * dz + dy * dy + dx * dx
            longest = squared if squared > longest else longest
    return math.sqrt(longest)
