"""Wavefront OBJ."""

import re

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array, normalize_vectors, sum_by
from ...ops.core.shape import Shape
from ..parsing.attributes import make_shape
from ..parsing.errors import NO_VERTICES
from ..parsing.polygons import RaggedArray, expand_ranges, triangulate
from ..parsing.text import TextRows
from .reader_input import ReaderInput

# A backslash continues a v or f line. Elsewhere it may be the end of a Windows path.
_CONTINUED_LINES = re.compile(rb"(?m)^[ \t]*[vf](?:[^\n\\#]*\\[ \t]*\r?\n)+")


def read_obj(source: ReaderInput) -> Shape:
    """Read an OBJ file. Each `v` line is one vertex, however many texture coordinates or normals it has."""
    data = source.data
    if b"\\" in data:
        data = _CONTINUED_LINES.sub(lambda match: re.sub(rb"[\\\r\n]", b" ", match[0]), data)
    rows = TextRows.from_bytes(data, split_slashes=True)
    first_letters, second_letters = rows.get_letters(0), rows.get_letters(1)
    is_vertex = (first_letters == ord("v")) & (second_letters == ord(" "))
    is_normal = (first_letters == ord("v")) & (second_letters == ord("n"))
    is_face = (first_letters == ord("f")) & (second_letters == ord(" "))
    vertex_rows, face_rows = rows[is_vertex], rows[is_face]
    if not len(vertex_rows):
        raise ShapeError(f"{NO_VERTICES}: no line starts with 'v'")
    vertices = vertex_rows.require_finite(vertex_rows.get_columns(1, 3))

    sizes = face_rows.widths - 1
    if len(sizes) and sizes[-1] < 3 and face_rows.ends[-1] == len(rows.values):
        raise face_rows.make_error(len(sizes) - 1, "the file is truncated in the middle of a face")
    tokens = expand_ranges(face_rows.starts + 1, sizes)
    corners = _resolve_indices(rows.values[tokens], is_vertex, is_face, sizes)
    if (is_invalid := ~((corners >= 1) & (corners <= len(vertices)))).any():
        message = f"a face must use vertices from 1 to {len(vertices)}"
        raise face_rows.make_token_error(tokens[np.argmax(is_invalid)], message)
    triangles = triangulate(vertices, RaggedArray(sizes, corners), base=1)

    normals = None
    if is_normal.any() and (normal_rows := rows[is_normal]).widths.min() > 3:
        indices = _resolve_indices(rows.normal_indices[tokens], is_normal, is_face, sizes)
        normals = _average_normals(normal_rows.get_columns(1, 3), indices, corners, len(vertices))
    colours = vertex_rows.get_columns(4, 3) if vertex_rows.widths.min() >= 7 else None
    return make_shape(vertices, triangles, colours, normals)


def _resolve_indices(indices: Array, is_element: Array, is_face: Array, sizes: Array) -> Array:
    """Convert negative indices, which count back from their face's line, to 1-based ones."""
    if not (indices < 0).any():
        return indices
    return np.where(indices < 0, indices + 1 + np.repeat(np.cumsum(is_element)[is_face], sizes), indices)


def _average_normals(normals: Array, indices: Array, corners: Array, vertex_count: int) -> Array | None:
    """Return the normal that each vertex's corners share, or else the direction of their sum."""
    indices, corners = indices - 1, corners.astype(int) - 1
    is_valid = (indices >= 0) & (indices < len(normals))
    if len(normals) == vertex_count and (not is_valid.any() or np.array_equal(indices, corners)):
        return normals
    if not is_valid.any():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        return normalize_vectors(sum_by(corners[is_valid], normals[indices[is_valid]], vertex_count))
