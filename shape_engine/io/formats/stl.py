"""STL, which stores three separate corners for each triangle."""

import re

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.jit import kernel
from ...ops.core.shape import Shape
from ..parsing.errors import NO_VERTICES, make_truncation_error
from ..parsing.polygons import RaggedArray, triangulate
from ..parsing.text import TextRows
from .reader_input import ReaderInput

_HEADER_BYTES = 84
_FACET_BYTES = 50
_SOLID = re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*+)*+solid")


def read_stl(source: ReaderInput) -> Shape:
    """Read text or binary STL. Exactly coincident corners become one vertex, in order of first use."""
    data = source.file.read_array()
    head = data[:1024].tobytes()
    count = int.from_bytes(head[80:_HEADER_BYTES], "little")
    extra_bytes = len(data) - _HEADER_BYTES - count * _FACET_BYTES
    # Binary files may begin with "solid" too, but text has no zero bytes.
    if extra_bytes != 0 and _SOLID.match(head) and b"\0" not in head:
        return _read_text(data.tobytes())
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and extra_bytes != 0:
        raise ShapeError("this is UTF-16 text; save it again as UTF-8")
    if extra_bytes < 0:
        raise make_truncation_error(count, "triangles")
    if extra_bytes >= _FACET_BYTES and data[-extra_bytes:].any():
        raise ShapeError(f"it has {extra_bytes:,} bytes more than the {count:,} triangles declared")
    if count == 0:
        raise ShapeError(NO_VERTICES)
    corners: Array = np.ndarray((count, 3, 3), "<f4", data, _HEADER_BYTES + 12, (_FACET_BYTES, 12, 4))
    return Shape(*_weld_corners(corners))


def _read_text(data: bytes) -> Shape:
    rows = TextRows.from_bytes(data)
    if not re.match(rb"(?i)end ?solid", rows.get_text(len(rows) - 1)):
        raise ShapeError("the file is truncated: it does not end with endsolid")
    is_corner = rows.get_letters(0) == ord("v")
    if not is_corner.any():
        raise ShapeError(NO_VERTICES)
    # A loop is a run of vertex lines.
    run_bounds = np.flatnonzero(np.diff(is_corner))
    sizes = run_bounds[1::2] - run_bounds[::2]
    if sizes.min() < 3:
        raise rows.make_error(run_bounds[2 * np.argmin(sizes)] + 1, "this facet has fewer than 3 vertices")
    lines = rows[is_corner]
    vertices, corners = _weld_corners(lines.require_finite(lines.get_columns(1, 3))[:, None])
    return Shape(vertices, triangulate(vertices, RaggedArray(sizes, corners.ravel())))


def _weld_corners(corners: Array) -> tuple[Array, Array]:
    """Return the distinct points of (m, k, 3) `corners` in order of first use, and (m, k) indices."""
    count = corners.shape[0] * corners.shape[1]
    points, indices = np.empty((count, 3), corners.dtype), np.empty(corners.shape[:2], np.int32)
    # A closed surface has a sixth as many vertices as corners, and a small table fits in the CPU cache.
    for slot_count in (count // 3, 2 * count):
        table = np.full(2 ** max(slot_count.bit_length(), 4), -1, np.int32)
        if (point_count := _hash_points(corners, table, points, indices)) >= 0:
            break
    return points[:point_count].astype(np.float64), indices


@kernel()
def _hash_points(corners: Array, table: Array, points: Array, indices: Array) -> int:
    """Fill `points` and `indices`, and return the number of points, or -1 if `table` is too small."""
    point_count, mask = 0, len(table) - 1
    for face in range(corners.shape[0]):
        for corner in range(corners.shape[1]):
            x, y, z = corners[face, corner, 0], corners[face, corner, 1], corners[face, corner, 2]
            slot = _hash_coordinate(_hash_coordinate(_hash_coordinate(0, x), y), z) & mask
            index = table[slot]
            while index >= 0:
                if points[index, 0] == x and points[index, 1] == y and points[index, 2] == z:
                    break
                slot = (slot + 1) & mask
                index = table[slot]
            if index < 0:
                if 4 * point_count > 3 * mask:
                    return -1
                points[point_count, 0], points[point_count, 1], points[point_count, 2] = x, y, z
                # NaN never compares equal, so inserting each would lengthen one probe sequence.
                if x == x and y == y and z == z:
                    table[slot] = point_count
                index, point_count = point_count, point_count + 1
            indices[face, corner] = index
    return point_count


@kernel(forceinline=True)
def _hash_coordinate(state: int, coordinate: float) -> int:
    # Adding zero turns -0.0 into 0.0, so that both have the same hash.
    bits = np.float64(coordinate + 0.0).view(np.int64)
    mixed = (state ^ bits ^ (bits >> 32)) * 0x2545F4914F6CDD1D
    return int(mixed ^ (mixed >> 32))
