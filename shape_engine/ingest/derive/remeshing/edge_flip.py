"""Edge flips that improve triangle quality and preserve creases."""

import numpy as np

from ....ops.core.arrays import Array
from ....ops.core.jit import kernel
from ....ops.geometry.vec3 import (
    compute_cosine,
    compute_normal,
    compute_squared_distance,
    compute_triangle_quality,
    dot,
    subtract_points,
)
from .adjacency import build_vertex_faces, get_opposite_edge

# An edge is a crease if a flip would move the surface by more than this fraction of a diagonal.
_CREASE_RATIO = 0.15
# The minimum cosine between a new face's normal and that of the quadrilateral.
_MIN_COSINE = 0.8


def flip_edges(points: Array, faces: Array, threshold: float = 1.0, pass_count: int = 3) -> None:
    """Flip each edge for which that raises the lower triangle quality of its two faces.

    Args:
        points: (n, 3) vertex positions.
        faces: (m, 3) triangles, modified in place.
        threshold: an edge is flipped only if one of its faces has a quality below this; 1 is equilateral.
        pass_count: the maximum number of passes over the faces.
    """
    for _ in range(pass_count):
        if not _run_flip_pass(points, faces, *build_vertex_faces(faces, len(points)), threshold):
            return


@kernel()
def _run_flip_pass(points: Array, faces: Array, starts: Array, incident: Array, threshold: float) -> int:
    stale, flip_count = np.zeros(len(points), np.bool_), 0
    for face in range(len(faces)):
        for corner in range(3):
            a = faces[face, corner]
            b, c = get_opposite_edge(faces, face, a)
            if a > b or stale[a] or stale[b] or stale[c]:
                continue
            twin = _find_twin_face(faces, incident[starts[a] : starts[a + 1]], face, a, b)
            if twin < 0:
                continue
            d = get_opposite_edge(faces, twin, a)[0]
            if stale[d] or c == d or not _should_flip(points, a, b, c, d, threshold):
                continue
            edge_exists = False
            for other in incident[starts[c] : starts[c + 1]]:
                edge_exists |= d in get_opposite_edge(faces, other, c)
            if not edge_exists:
                faces[face, 0], faces[face, 1], faces[face, 2] = a, d, c
                faces[twin, 0], faces[twin, 1], faces[twin, 2] = b, c, d
                stale[a] = stale[b] = stale[c] = stale[d] = True
                flip_count += 1
    return flip_count


@kernel()
def _find_twin_face(faces: Array, a_faces: Array, face: int, a: int, b: int) -> int:
    """The face with the half-edge (b, a), if it is the only other face on that edge; otherwise -1."""
    twin, count = -1, 0
    for other in a_faces:
        following, preceding = get_opposite_edge(faces, other, a)
        count += other != face and b in (following, preceding)
        if preceding == b:
            twin = other
    return twin if count == 1 else -1


@kernel()
def _should_flip(points: Array, a: int, b: int, c: int, d: int, threshold: float) -> bool:
    """Whether (a, d, c) and (b, c, d) improve on (a, b, c) and (b, a, d), and barely change the surface."""
    before = min(compute_triangle_quality(points, a, b, c), compute_triangle_quality(points, b, a, d))
    if before >= threshold:
        return False
    after = min(compute_triangle_quality(points, a, d, c), compute_triangle_quality(points, b, c, d))
    if after <= 1.001 * before:
        return False
    # The sum of the old faces' area vectors is the cross product of the diagonals.
    left, right = compute_normal(points, a, b, c), compute_normal(points, b, a, d)
    normal = left[0] + right[0], left[1] + right[1], left[2] + right[2]
    # The distance between the diagonals, unlike the dihedral angle, lets a sliver flip whatever its normal.
    squares = compute_squared_distance(points, a, points, b) + compute_squared_distance(points, c, points, d)
    if dot(normal, subtract_points(points, a, points, c)) ** 2 > _CREASE_RATIO**2 * (squares / 2) * dot(
        normal, normal
    ):
        return False
    left, right = compute_normal(points, a, d, c), compute_normal(points, b, c, d)
    return min(compute_cosine(normal, left), compute_cosine(normal, right)) > _MIN_COSINE
