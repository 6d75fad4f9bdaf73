"""Vertex-face adjacency and boundary detection, for the kernels that edit a mesh."""

import numpy as np

from ....ops.core.arrays import Array
from ....ops.core.jit import kernel
from ....ops.geometry.graphs import list_half_edges


@kernel()
def build_vertex_faces(faces: Array, vertex_count: int) -> tuple[Array, Array]:
    """Return `starts` and `incident`: vertex v is in the faces `incident[starts[v]:starts[v + 1]]`."""
    starts = np.zeros(vertex_count + 2, np.int64)
    for vertex in faces.ravel():
        starts[vertex + 2] += 1
    for vertex in range(vertex_count):
        starts[vertex + 2] += starts[vertex + 1]
    incident = np.empty(faces.size, np.int64)
    for corner, vertex in enumerate(faces.ravel()):
        incident[starts[vertex + 1]] = corner // 3
        starts[vertex + 1] += 1
    return starts[:-1], incident


@kernel()
def get_opposite_edge(faces: Array, face: int, vertex: int) -> tuple[int, int]:
    """Return the two corners that follow `vertex` in the winding of `face`."""
    a, b, c = np.int64(faces[face, 0]), np.int64(faces[face, 1]), np.int64(faces[face, 2])
    return (b, c) if a == vertex else (c, a) if b == vertex else (a, b)  # type: ignore[return-value]


def find_boundary_half_edges(faces: Array) -> tuple[Array, Array, Array]:
    """Find the half-edges on a boundary, or on a non-manifold edge with more than two faces.

    Returns:
        Their source vertices, their target vertices and their faces, each (k,).
    """
    sources, targets = list_half_edges(faces)
    keys = np.minimum(sources, targets).astype(np.int64) << 32 | np.maximum(sources, targets)
    _, edges, face_counts = np.unique(keys, return_inverse=True, return_counts=True)
    indices = np.flatnonzero(face_counts[edges] != 2)
    return sources[indices], targets[indices], indices // 3


def find_boundary_vertices(faces: Array, vertex_count: int) -> Array:
    """Return the (vertex_count,) mask of the vertices on a boundary or on a non-manifold edge."""
    return np.bincount(np.concatenate(find_boundary_half_edges(faces)[:2]), minlength=vertex_count) > 0
