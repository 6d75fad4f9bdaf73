"""Tangential relaxation of a new mesh's vertices on the surface of its parent."""

import numpy as np

from ....ops.core.arrays import Array, compute_dots, normalize_vectors
from ....ops.core.jit import kernel
from ....ops.geometry.triangles import compute_area_vectors, compute_vertex_normals, sum_at_corners
from ....ops.geometry.vec3 import dot, subtract_points
from ..parent import BarycentricPoints, Parent
from .adjacency import build_vertex_faces, find_boundary_vertices

# A vertex is pinned if one of its faces has a smaller cosine than this with the vertex normal, as at a crease
# or a tip, or with the face's own normal before the move.
_MIN_COSINE = 0.8


def relax_tangentially(
    parent: Parent, locations: BarycentricPoints, faces: Array, face_weights: Array
) -> BarycentricPoints:
    """Move each vertex along the parent's surface, to the weighted mean of its faces' centroids.

    Vertices on boundaries and creases stay, as do those whose move would fold a face.

    Args:
        parent: the surface.
        locations: the n vertices of the new mesh.
        faces: (m, 3) its triangles.
        face_weights: (m,) non-negative weights.
    """
    points = parent.interpolate_positions(locations)
    normals = compute_vertex_normals(points, faces)
    face_normals = normalize_vectors(compute_area_vectors(points, faces))
    weighted_centroids = face_weights[:, None] * points[faces].mean(axis=1)
    weight_sums = np.maximum(sum_at_corners(faces, face_weights, len(points)), np.finfo(float).tiny)
    offsets = sum_at_corners(faces, weighted_centroids, len(points)) / weight_sums[:, None] - points
    offsets -= compute_dots(offsets, normals)[:, None] * normals

    pinned = find_boundary_vertices(faces, len(points))
    pinned[faces[compute_dots(normals[faces], face_normals[:, None]) < _MIN_COSINE]] = True
    offsets[pinned] = 0
    mesh = parent.vertices, parent.triangles, *build_vertex_faces(parent.triangles, len(parent.vertices))
    moved = BarycentricPoints(*_project_points(*mesh, locations.triangle, points + offsets))
    while True:
        moved.triangle[pinned], moved.weights[pinned] = locations.select(pinned)
        new_normals = normalize_vectors(compute_area_vectors(parent.interpolate_positions(moved), faces))
        folded = faces[compute_dots(new_normals, face_normals) < _MIN_COSINE]
        if pinned[folded].all():
            return moved
        pinned[folded] = True


@kernel()
def _project_points(
    vertices: Array, triangles: Array, starts: Array, incident: Array, initial: Array, queries: Array
) -> tuple[Array, Array]:
    """The triangle and weights of the closest point to each query, by greedy descent from `initial`.

    The globally closest point could be on another limb, where two limbs touch or intersect.
    """
    closest, weights = initial.copy(), np.empty((len(queries), 3))
    for query in range(len(queries)):
        min_squared, u, v = _project_to_face(vertices, triangles, closest[query], queries, query)
        current = -1
        while closest[query] != current:
            current = closest[query]
            if min(u, v, 1 - u - v) > 1e-9:
                break
            for vertex in triangles[current]:
                for triangle in incident[starts[vertex] : starts[vertex + 1]]:
                    squared, new_u, new_v = _project_to_face(vertices, triangles, triangle, queries, query)
                    if squared < min_squared:
                        min_squared, u, v, closest[query] = squared, new_u, new_v, triangle
        weights[query, 0], weights[query, 1], weights[query, 2] = max(1 - u - v, 0.0), u, v
    return closest, weights


@kernel()
def _project_to_face(
    vertices: Array, triangles: Array, triangle: int, queries: Array, query: int
) -> tuple[float, float, float]:
    """The minimum of |a + u (b - a) + v (c - a) - q|^2 over the triangle, with its u and v."""
    a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
    ab, ac = subtract_points(vertices, a, vertices, b), subtract_points(vertices, a, vertices, c)
    aq = subtract_points(vertices, a, queries, query)
    bb, bc, cc, bq, cq = dot(ab, ab), dot(ab, ac), dot(ac, ac), dot(ab, aq), dot(ac, aq)
    determinant = max(bb * cc - bc * bc, 1e-300)
    along_bc = _clamp_ratio(cq - bq + bb - bc, bb - 2 * bc + cc)
    best = np.inf, 0.0, 0.0
    # The candidates are the projections onto the plane and onto the three edges.
    for u, v in (
        ((cc * bq - bc * cq) / determinant, (bb * cq - bc * bq) / determinant),
        (_clamp_ratio(bq, bb), 0.0),
        (0.0, _clamp_ratio(cq, cc)),
        (1 - along_bc, along_bc),
    ):
        squared = dot(aq, aq) + u * (u * bb + 2 * v * bc - 2 * bq) + v * (v * cc - 2 * cq)
        if u >= 0 and v >= 0 and u + v <= 1 + 1e-12 and squared < best[0]:
            best = squared, u, v
    return best


@kernel()
def _clamp_ratio(numerator: float, denominator: float) -> float:
    return 0.0 if numerator <= 0 else 1.0 if numerator >= denominator else numerator / denominator
