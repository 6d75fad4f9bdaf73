"""The robust Laplacian of an oriented manifold mesh, by intrinsic edge flips (Sharp and Crane 2020).

Half-edge 3 f + c of triangle f is opposite its corner c. Only edge lengths are stored, so a flip never
changes the surface.
"""

import numpy as np
from scipy.sparse import csr_array

from ..core.arrays import Array, Sparse
from ..core.jit import kernel
from .assembly import build_pattern, compute_mollified_lengths

# An edge is Delaunay if its two opposite cotangents sum to at least this.
_MIN_COTANGENT_SUM = -2e-6


def compute_delaunay_laplacian(
    vertices: Array, triangles: Array, margin: float
) -> tuple[Sparse, Array] | None:
    """Compute the cotangent Laplacian of the intrinsic Delaunay triangulation.

    Args:
        vertices: (n, 3) positions.
        triangles: (m, 3) vertex indices.
        margin: The mollification, as in `compute_mollified_lengths`.

    Returns:
        The (n, n) stiffness and the (n,) lumped mass. None if two triangles traverse an edge in the same
        direction, which means that the mesh is not an oriented manifold.
    """
    vertex_count, half_edges = len(vertices), np.arange(triangles.size)
    _, indices, edge_slots, _ = build_pattern(triangles, vertex_count)
    forward_slots, backward_slots = edge_slots.reshape(-1, 2).T
    slot_half_edges = np.full(len(indices), -1)
    slot_half_edges[forward_slots] = half_edges
    if (slot_half_edges[forward_slots] != half_edges).any():
        return None
    corners, twins = triangles.flatten(), slot_half_edges[backward_slots]
    lengths = compute_mollified_lengths(vertices, triangles, margin).ravel()
    if (twins < 0).any():
        # Glue a mirrored copy along the boundary, so that boundary edges can be flipped too.
        mirror = half_edges - half_edges % 3 + -half_edges % 3
        mirror_twins = np.where(twins < 0, half_edges, triangles.size + mirror[twins])[mirror]
        twins = np.append(np.where(twins < 0, triangles.size + mirror, twins), mirror_twins)
        corners, lengths = np.append(corners, corners[mirror]), np.append(lengths, lengths[mirror])
    cotangents, areas = _flip_to_delaunay(corners, lengths, twins)

    weight = triangles.size / len(corners)
    indptr, indices, edge_slots, diagonal_slots = build_pattern(corners.reshape(-1, 3), vertex_count)
    values = np.bincount(edge_slots.ravel(), np.repeat(-weight / 2 * cotangents, 2), len(indices))
    values[diagonal_slots] -= np.add.reduceat(values, indptr[:-1])
    mass = np.bincount(corners, np.repeat(weight / 3 * areas, 3), vertex_count)
    return csr_array((values, indices, indptr)), mass


@kernel(error_model="numpy")
def _update_face(face: int, lengths: Array, cotangents: Array, areas: Array) -> None:
    a, b, c = lengths[3 * face], lengths[3 * face + 1], lengths[3 * face + 2]
    areas[face] = np.sqrt((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c)) / 4
    for edge in range(3 * face, 3 * face + 3):
        cotangents[edge] = (a * a + b * b + c * c - 2 * lengths[edge] ** 2) / (4 * areas[face])


@kernel(error_model="numpy")
def _flip_to_delaunay(corners: Array, lengths: Array, twins: Array) -> tuple[Array, Array]:
    """Flip edges in place, and return the cotangent at each corner and the area of each triangle."""
    cotangents, areas = np.empty(len(corners)), np.empty(len(corners) // 3)
    for face in range(len(areas)):
        _update_face(face, lengths, cotangents, areas)
    stack = [i for i in range(len(twins)) if cotangents[i] + cotangents[twins[i]] < _MIN_COTANGENT_SUM]
    while stack:
        edge = stack.pop()
        twin = twins[edge]
        if not cotangents[edge] + cotangents[twin] < _MIN_COTANGENT_SUM or edge // 3 == twin // 3:
            continue
        edge_next, edge_previous = edge - edge % 3 + (edge + 1) % 3, edge - edge % 3 + (edge + 2) % 3
        twin_next, twin_previous = twin - twin % 3 + (twin + 1) % 3, twin - twin % 3 + (twin + 2) % 3
        # The new diagonal, from the heights of the two apexes and their offsets along the old diagonal.
        above, below = 2 * areas[edge // 3] / lengths[edge], 2 * areas[twin // 3] / lengths[edge]
        diagonal = np.hypot(above * cotangents[edge_next] - below * cotangents[twin_previous], above + below)
        corners[edge_previous], corners[twin_previous] = corners[twin], corners[edge]
        lengths[edge], lengths[twin] = lengths[twin_next], lengths[edge_next]
        lengths[edge_next] = lengths[twin_next] = diagonal
        if twins[edge_next] != twin_next:
            twins[edge], twins[twin] = twins[twin_next], twins[edge_next]
            twins[twins[edge]], twins[twins[twin]] = edge, twin
            twins[edge_next], twins[twin_next] = twin_next, edge_next
        _update_face(edge // 3, lengths, cotangents, areas)
        _update_face(twin // 3, lengths, cotangents, areas)
        stack.extend((edge, edge_previous, twin, twin_previous))
    return cotangents, areas
