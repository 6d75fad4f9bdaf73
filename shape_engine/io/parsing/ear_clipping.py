"""Triangulation of convex and concave polygons."""

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.jit import kernel
from ...ops.geometry.vec3 import Vec3, compute_normal, dot
from ..limits import MAX_CONCAVE_CORNERS


def split_polygons(vertices: Array, corners: Array, sizes: Array) -> Array:
    """Triangulate each polygon as a fan from its first corner, or by ear clipping if the fan would fold over.

    Args:
        vertices: (n, 3) contiguous float64 positions.
        corners: The polygons' valid 0-based vertex indices, concatenated.
        sizes: The number of corners of each polygon.

    Returns:
        (m, 3) int32 triangles, k - 2 for each polygon of k corners.

    Raises:
        ShapeError: If a concave polygon has more than MAX_CONCAVE_CORNERS corners.
    """
    sizes = sizes.astype(np.int64)
    starts, counts = np.cumsum(sizes) - sizes, np.maximum(sizes - 2, 0)
    triangles = np.empty((counts.sum(), 3), np.int32)
    folded = np.flatnonzero(_triangulate_fans(vertices, corners, sizes, triangles))
    if len(folded):
        if (size := sizes[folded].max()) > MAX_CONCAVE_CORNERS:
            raise ShapeError(
                f"a concave face of {size:,} corners exceeds the limit of {MAX_CONCAVE_CORNERS:,}"
            )
        rows = np.cumsum(counts) - counts
        _clip_ears(vertices, corners, starts[folded], sizes[folded], rows[folded], triangles)
    return triangles


@kernel()
def _compute_polygon_normal(vertices: Array, ring: Array) -> Vec3:
    x = y = z = 0.0
    for k in range(1, len(ring) - 1):
        dx, dy, dz = compute_normal(vertices, ring[0], ring[k], ring[k + 1])
        x, y, z = x + dx, y + dy, z + dz
    return x, y, z


@kernel()
def _compute_turn(vertices: Array, normal: Vec3, a: int, b: int, c: int) -> float:
    """Return a value that is positive if a, b, c run anticlockwise around `normal`."""
    return dot(compute_normal(vertices, a, b, c), normal)


@kernel()
def _triangulate_fans(vertices: Array, corners: Array, sizes: Array, triangles: Array) -> Array:
    """Fill `triangles` with fans, and return a mask of those with a degenerate or flipped triangle."""
    folded = np.zeros(len(sizes), np.bool_)
    start = row = 0
    for polygon, size in enumerate(sizes):
        ring = corners[start : start + size]
        normal = _compute_polygon_normal(vertices, ring)
        has_area = normal[0] != 0 or normal[1] != 0 or normal[2] != 0
        for k in range(1, size - 1):
            triangles[row, 0], triangles[row, 1], triangles[row, 2] = ring[0], ring[k], ring[k + 1]
            folded[polygon] |= (
                has_area and _compute_turn(vertices, normal, ring[0], ring[k], ring[k + 1]) <= 0
            )
            row += 1
        start += size
    return folded


@kernel()
def _is_ear(vertices: Array, normal: Vec3, ring: Array, a: int, b: int, c: int) -> bool:
    """Return whether the triangle a, b, c faces along `normal` and contains no other corner of `ring`."""
    if _compute_turn(vertices, normal, a, b, c) <= 0:
        return False
    for p in ring:
        ab = _compute_turn(vertices, normal, a, b, p)
        bc = _compute_turn(vertices, normal, b, c, p)
        ca = _compute_turn(vertices, normal, c, a, p)
        # A point on two edges coincides with a corner, as at either end of a bridge edge to a hole.
        if min(ab, bc, ca) >= 0 and (ab == 0) + (bc == 0) + (ca == 0) < 2 and p != a and p != b and p != c:
            return False
    return True


@kernel()
def _clip_ears(
    vertices: Array, corners: Array, starts: Array, sizes: Array, rows: Array, triangles: Array
) -> None:
    for polygon in range(len(starts)):
        size, row = sizes[polygon], rows[polygon]
        ring = corners[starts[polygon] : starts[polygon] + size].copy()
        normal = _compute_polygon_normal(vertices, ring)
        # Only the neighbours of a clipped ear are retested, so the cost is quadratic.
        is_ear = np.zeros(size, np.bool_)
        for k in range(size):
            is_ear[k] = _is_ear(vertices, normal, ring, ring[k - 1], ring[k], ring[(k + 1) % size])
        while size > 2:
            # A self-intersecting polygon may have no ear; its first corner is then clipped.
            tip = 0
            for k in range(size):
                if is_ear[k]:
                    tip = k
                    break
            for side in range(3):
                triangles[row, side] = ring[(tip + side - 1) % size]
            row, size = row + 1, size - 1
            for k in range(tip, size):
                ring[k], is_ear[k] = ring[k + 1], is_ear[k + 1]
            for k in ((tip - 1) % size, tip % size):
                previous, following = ring[(k - 1) % size], ring[(k + 1) % size]
                is_ear[k] = _is_ear(vertices, normal, ring[:size], previous, ring[k], following)
