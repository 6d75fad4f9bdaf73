"""Triangulation of polygons and triangle strips."""

from dataclasses import dataclass

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from .attributes import interleave_columns


@dataclass(frozen=True)
class RaggedArray:
    """Lists of numbers, of varying length.

    Attributes:
        sizes: (m,) length of each list.
        items: The lists concatenated, or (m, k) if all have length k.
    """

    sizes: Array
    items: Array


NO_POLYGONS = RaggedArray(np.empty(0, int), np.empty(0, int))


def expand_ranges(starts: Array, sizes: Array, step: int = 1) -> Array:
    """Concatenate the index ranges starts[i] + step * (0, ..., sizes[i] - 1)."""
    if len(sizes) and sizes.min() == sizes.max():
        return np.ravel(starts[:, None] + step * np.arange(sizes[0]))
    ends = np.cumsum(sizes)
    indices: Array = np.repeat(starts - step * (ends - sizes), sizes) + step * np.arange(sizes.sum())
    return indices


def to_vertex_indices(faces: RaggedArray, vertex_count: int, base: int = 0) -> Array:
    """Convert `faces.items`, numbered from `base`, to 0-based int32 indices of the same shape.

    Raises:
        ShapeError: If an index is fractional or out of range. The message names the face.
    """
    corners, indices = faces.items, _to_int32(faces.items)
    is_exact = (corners.dtype.kind in "iu" and corners.itemsize <= 4) or np.array_equal(indices, corners)
    if base:
        indices = indices - base
    # Viewed as unsigned, a negative index exceeds any vertex count, so one comparison checks both bounds.
    if indices.size and not (is_exact and indices.view(np.uint32).max() < vertex_count):
        first_invalid = np.argmax((indices + base != corners) | (indices < 0) | (indices >= vertex_count))
        face = np.searchsorted(np.cumsum(faces.sizes), first_invalid, side="right")
        raise ShapeError(
            f"face {face + base} uses vertex {corners.flat[first_invalid]:.15g}; expected an index from "
            f"{base} to {vertex_count + base - 1}"
        )
    return indices


def _to_int32(values: Array) -> Array:
    if values.flags.carray and values.dtype in (np.int32, np.uint32):
        return values.view(np.int32)
    if not values.flags.c_contiguous and values.shape[1:] == (3,):
        # From packed records, NumPy casts long columns five times faster than it copies short rows.
        dtype = np.uint32 if values.dtype == np.int32 else np.int32
        return interleave_columns(list(values.T), dtype).view(np.int32)
    with np.errstate(invalid="ignore"):
        return values.astype(np.int32, order="C")


def triangulate(vertices: Array, polygons: RaggedArray, base: int = 0) -> Array:
    """Split each polygon of k corners into k - 2 triangles, preserving order and winding.

    Args:
        vertices: (n, 3) positions.
        polygons: Vertex indices, numbered from `base`.
        base: 0 or 1.

    Returns:
        (m, 3) 0-based int32 triangles.

    Raises:
        ShapeError: If an index is invalid, or a concave polygon has too many corners.
    """
    if polygons.items.shape[1:] == (3,) and polygons.items.dtype in (np.int32, np.uint32) and not base:
        # These indices are not dereferenced here, so the range check is left to Shape.
        return _to_int32(polygons.items)
    corners = to_vertex_indices(polygons, len(vertices), base)
    if corners.shape[1:] == (3,) or (polygons.sizes == 3).all():
        return corners.reshape(-1, 3)
    from .ear_clipping import split_polygons

    return split_polygons(np.ascontiguousarray(vertices, np.float64), corners.ravel(), polygons.sizes)


def triangulate_strips(strips: RaggedArray, vertex_count: int) -> Array:
    """Return the (m, 3) triangles of 0-based strips, without the degenerate ones that join two strips."""
    indices = to_vertex_indices(strips, vertex_count).ravel()
    counts = np.maximum(strips.sizes - 2, 0)
    starts = np.cumsum(strips.sizes) - strips.sizes
    first = expand_ranges(starts, counts)
    parity = (first - np.repeat(starts, counts)) % 2
    a, b, c = indices[first + parity], indices[first + 1 - parity], indices[first + 2]
    triangles: Array = np.column_stack([a, b, c])[(a != b) & (b != c) & (c != a)]
    return triangles


def triangulate_table(vertices: Array, faces: Array, base: int = 0) -> Array:
    """Like `triangulate`, for (m, 3) or (m, 4) `faces`."""
    if faces.size == 0:
        return np.empty((0, 3), np.int32)
    if faces.ndim != 2 or faces.shape[1] not in (3, 4):
        raise ShapeError(f"faces has shape {faces.shape}; expected (m, 3) or (m, 4)")
    return triangulate(vertices, RaggedArray(np.broadcast_to(faces.shape[1], len(faces)), faces), base)
