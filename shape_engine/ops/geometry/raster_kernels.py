"""Kernels that triangulate the pixel grid of a scan."""

import numpy as np

from ..core.arrays import Array
from ..core.jit import kernel
from .vec3 import compute_normal, compute_squared_distance, dot, subtract_points

# An edge this many times longer than its projection towards the camera (a slope of over 80 degrees) crosses a
# depth discontinuity.
_MAX_FORESHORTENING = 6.0


@kernel()
def triangulate_grid(vertices: Array, pixels: Array) -> Array:
    """Return (m, 3) faces: two for a square of four pixels, split along its shorter diagonal, one for three.

    Args:
        vertices: (n, 3) positions.
        pixels: (n, 2) each vertex's row and column.
    """
    rows, columns = pixels[:, 0] - pixels[:, 0].min(), pixels[:, 1] - pixels[:, 1].min()
    grid = np.full((rows.max() + 1, columns.max() + 1), -1, np.int32)
    for vertex in range(len(pixels)):
        grid[rows[vertex], columns[vertex]] = vertex
    faces, face_count = np.empty((2 * len(pixels), 3), np.int32), 0
    for row in range(rows.max()):
        for column in range(columns.max()):
            a, b = grid[row, column], grid[row + 1, column]
            d, c = grid[row, column + 1], grid[row + 1, column + 1]
            use_diagonal_ac = min(a, c) >= 0 and (
                min(b, d) < 0
                or compute_squared_distance(vertices, a, vertices, c)
                <= compute_squared_distance(vertices, b, vertices, d)
            )
            for face in ((a, b, c), (a, c, d)) if use_diagonal_ac else ((a, b, d), (b, c, d)):
                if min(face) >= 0:
                    faces[face_count, 0], faces[face_count, 1], faces[face_count, 2] = face
                    face_count += 1
    return faces[:face_count]


@kernel()
def filter_and_orient_faces(vertices: Array, faces: Array, viewpoint: Array) -> Array:
    """Remove faces across depth discontinuities, and flip the rest if most face away from `viewpoint`."""
    is_kept, orientation_vote = np.ones(len(faces), np.bool_), 0.0
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        view = (
            viewpoint[0] - (vertices[a, 0] + vertices[b, 0] + vertices[c, 0]) / 3,
            viewpoint[1] - (vertices[a, 1] + vertices[b, 1] + vertices[c, 1]) / 3,
            viewpoint[2] - (vertices[a, 2] + vertices[b, 2] + vertices[c, 2]) / 3,
        )
        orientation_vote += np.sign(dot(compute_normal(vertices, a, b, c), view))
        for source, target in (a, b), (b, c), (c, a):
            edge = subtract_points(vertices, source, vertices, target)
            squared_norms = dot(edge, edge) * dot(view, view)
            is_kept[face] &= squared_norms < _MAX_FORESHORTENING**2 * (squared_norms - dot(edge, view) ** 2)
    return faces[is_kept][:, ::-1] if orientation_vote < 0 else faces[is_kept]
