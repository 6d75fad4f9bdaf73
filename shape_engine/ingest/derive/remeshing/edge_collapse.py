"""Decimation by half-edge collapses, with the error quadrics of Garland and Heckbert (1997).

Vertices never move, so the remaining ones keep their exact locations. The topology is preserved.
"""

from collections.abc import Callable

import numpy as np

from ....ops.core.arrays import Array, compute_norms, normalize_vectors
from ....ops.core.jit import kernel
from ....ops.geometry.triangles import compute_area_vectors, compute_vertex_normals
from ....ops.geometry.vec3 import (
    compute_cosine,
    compute_normal,
    compute_squared_distance,
    compute_triangle_quality,
)
from .adjacency import build_vertex_faces, find_boundary_half_edges, get_opposite_edge

# Each round attempts only the cheapest collapses, which approximates the order of a priority queue.
_FRACTION_PER_ROUND = 0.3
# A collapse must not lower a face's triangle quality, or the cosine between its normal and the surface's,
# to a value below these limits.
_MIN_QUALITY = 0.1
_MIN_ALIGNMENT = 0.7

# Points, vertex normals, faces, and the `starts` and `incident` arrays of `build_vertex_faces`.
type _Mesh = tuple[Array, Array, Array, Array, Array]


def decimate_mesh(
    points: Array,
    faces: Array,
    vertex_count: int,
    vertex_weights: Array,
    fidelity: float,
    after_round: Callable[[Array], None] | None = None,
) -> Array:
    """Collapse edges until `vertex_count` vertices remain, or no valid collapse does.

    Collapsing u onto v costs vertex_weights[u] (|u - v|^2 + fidelity d^2), where d^2 is the mean squared
    distance from v to the planes of all the original faces that u represents.

    Args:
        points: (n, 3) vertex positions.
        faces: (m, 3) triangles, which are not modified.
        vertex_count: the target number of vertices.
        vertex_weights: (n,) a vertex with a larger weight is collapsed later.
        fidelity: the weight of the quadric error relative to the edge length.
        after_round: called with the faces after each round of collapses; it may edit them in place.

    Returns:
        (k, 3) triangles that index `points`.
    """
    points = points - points.mean(axis=0)
    normals, quadrics = compute_vertex_normals(points, faces), _compute_quadrics(points, faces)
    faces, excess_count = faces.copy(), len(points) - vertex_count
    while excess_count > 0:
        mesh = points, normals, faces, *build_vertex_faces(faces, len(points))
        costs, targets = _find_cheapest_collapses(mesh, quadrics, fidelity)
        candidates = np.flatnonzero(targets >= 0)
        if not len(candidates):
            break
        order = candidates[np.argsort(costs[candidates] * vertex_weights[candidates])]
        order = order[: 1 + int(_FRACTION_PER_ROUND * len(order))]
        excess_count -= _collapse_edges(mesh, quadrics, order, targets, excess_count)
        faces = faces[faces[:, 0] >= 0]
        if after_round:
            after_round(faces)
    return faces


def _compute_quadrics(points: Array, faces: Array) -> Array:
    """(n, 4, 4): per vertex, the sum of area (n, -n.p)(n, -n.p)' over its faces and boundary planes."""
    area_vectors = compute_area_vectors(points, faces)
    sources, targets, boundary_faces = find_boundary_half_edges(faces)
    # A boundary plane contains a boundary edge and is perpendicular to its face.
    edges = points[targets] - points[sources]
    planes = np.cross(edges, normalize_vectors(area_vectors[boundary_faces])) * compute_norms(edges)[:, None]
    quadrics = np.zeros((len(points), 4, 4))
    _add_planes(quadrics, points, faces, area_vectors)
    _add_planes(quadrics, points, np.column_stack([sources, targets]), planes)
    return quadrics


@kernel()
def _add_planes(quadrics: Array, points: Array, corners: Array, area_vectors: Array) -> None:
    for item in range(len(corners)):
        x, y, z = area_vectors[item, 0], area_vectors[item, 1], area_vectors[item, 2]
        area = (x * x + y * y + z * z) ** 0.5
        if area > 0:
            for vertex in corners[item]:
                plane = x, y, z, -(x * points[vertex, 0] + y * points[vertex, 1] + z * points[vertex, 2])
                for row in range(4):
                    for column in range(4):
                        quadrics[vertex, row, column] += plane[row] * plane[column] / area


@kernel()
def _find_cheapest_collapses(mesh: _Mesh, quadrics: Array, fidelity: float) -> tuple[Array, Array]:
    """For each vertex, the cost and the target of its cheapest valid collapse, or infinity and -1."""
    points, normals, faces, starts, incident = mesh
    costs, targets = np.full(len(points), np.inf), np.full(len(points), -1)
    counts = np.zeros(len(points), np.int64)
    for u in range(len(points)):
        area = quadrics[u, 0, 0] + quadrics[u, 1, 1] + quadrics[u, 2, 2]
        for face in incident[starts[u] : starts[u + 1]]:
            for v in get_opposite_edge(faces, face, u):
                cost = compute_squared_distance(points, u, points, v)
                if cost < costs[u] and area > 0:
                    point = points[v, 0], points[v, 1], points[v, 2], 1.0
                    for row in range(4):
                        for column in range(4):
                            cost += fidelity / area * point[row] * quadrics[u, row, column] * point[column]
                is_cheaper = cost < costs[u] and v != targets[u]
                if is_cheaper and _can_collapse(points, normals, faces, starts, incident, counts, u, v):
                    costs[u], targets[u] = cost, v
    return costs, targets


@kernel()
def _collapse_edges(mesh: _Mesh, quadrics: Array, order: Array, targets: Array, max_count: int) -> int:
    """Collapse up to `max_count` vertices in `order`. A removed face gets -1 as its first corner."""
    points, normals, faces, starts, incident = mesh
    # The adjacency of both vertices of a collapse is stale until the next round.
    stale, counts, count = np.zeros(len(points), np.bool_), np.zeros(len(points), np.int64), 0
    for u in order:
        v = targets[u]
        is_skipped = count == max_count or stale[u] or stale[v]
        if is_skipped or not _can_collapse(points, normals, faces, starts, incident, counts, u, v):
            continue
        for face in incident[starts[u] : starts[u + 1]]:
            if faces[face, 0] >= 0:
                b, c = get_opposite_edge(faces, face, u)
                faces[face, 0], faces[face, 1], faces[face, 2] = -1 if v in (b, c) else v, b, c
        for row in range(4):
            for column in range(4):
                quadrics[v, row, column] += quadrics[u, row, column]
        stale[u] = stale[v] = True
        count += 1
    return count


@kernel()
def _can_collapse(
    points: Array, normals: Array, faces: Array, starts: Array, incident: Array, counts: Array, u: int, v: int
) -> bool:
    u_faces, v_faces = incident[starts[u] : starts[u + 1]], incident[starts[v] : starts[v + 1]]
    keeps_topology = _check_topology(faces, u_faces, v_faces, counts, u, v)
    return keeps_topology and _check_geometry(points, normals, faces, u_faces, u, v)


@kernel()
def _check_topology(faces: Array, u_faces: Array, v_faces: Array, face_counts: Array, u: int, v: int) -> bool:
    """The link condition: the only common neighbours of u and v are the apexes of their common faces.

    `face_counts` is all zero on entry and on return; in between it counts the faces on each edge of u.
    """
    degree_sum = boundary_edges = non_manifold_edges = common_neighbours = 0
    for face in u_faces:
        if faces[face, 0] >= 0:
            degree_sum += 1
            for neighbour in get_opposite_edge(faces, face, u):
                face_counts[neighbour] += 1
                boundary_edges += 1 if face_counts[neighbour] == 1 else -1
                non_manifold_edges += face_counts[neighbour] > 2
    common_faces = face_counts[v]
    for face in v_faces:
        if faces[face, 0] >= 0:
            degree_sum += 1
            for neighbour in get_opposite_edge(faces, face, v):
                common_neighbours += face_counts[neighbour] > 0
                face_counts[neighbour] = 0
    for face in u_faces:
        if faces[face, 0] >= 0:
            for neighbour in get_opposite_edge(faces, face, u):
                face_counts[neighbour] = 0
    if non_manifold_edges or common_neighbours != common_faces:
        return False
    # A boundary vertex collapses only along the boundary. An isolated triangle or tetrahedron is kept.
    is_along_boundary = boundary_edges == 2 and common_faces == 1 and degree_sum > 2
    return is_along_boundary or (boundary_edges == 0 and common_faces == 2 and degree_sum > 6)


@kernel()
def _check_geometry(points: Array, normals: Array, faces: Array, u_faces: Array, u: int, v: int) -> bool:
    for face in u_faces:
        if faces[face, 0] >= 0:
            b, c = get_opposite_edge(faces, face, u)
            if v in (b, c):
                continue
            quality = compute_triangle_quality(points, v, b, c)
            alignment = _compute_alignment(points, normals, v, b, c)
            if quality < _MIN_QUALITY and quality < compute_triangle_quality(points, u, b, c):
                return False
            if alignment < _MIN_ALIGNMENT and alignment < _compute_alignment(points, normals, u, b, c):
                return False
    return True


@kernel()
def _compute_alignment(points: Array, normals: Array, a: int, b: int, c: int) -> float:
    """The cosine between a triangle's normal and the sum of the vertex normals at its corners."""
    x = normals[a, 0] + normals[b, 0] + normals[c, 0]
    y = normals[a, 1] + normals[b, 1] + normals[c, 1]
    z = normals[a, 2] + normals[b, 2] + normals[c, 2]
    return compute_cosine(compute_normal(points, a, b, c), (x, y, z))
