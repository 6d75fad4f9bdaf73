"""Areas, normals and tangent planes. `vertices` is (n, 3) and `triangles` is (m, 3) throughout."""

import numpy as np
from scipy.sparse import csc_array

from ..core.arrays import Array, compute_dots, compute_norms, normalize_vectors


def compute_area_vectors(vertices: Array, triangles: Array) -> Array:
    """Return (m, 3): each triangle's unit normal times its area."""
    a, b, c = vertices.take(triangles.T, axis=0)
    return cross(b - a, c - a) / 2


def cross(u: Array, v: Array) -> Array:
    """Return `np.cross` along the last axis, without its copies of the inputs."""
    out = np.empty(np.broadcast_shapes(u.shape, v.shape), np.result_type(u, v))
    for i, j, k in (0, 1, 2), (1, 2, 0), (2, 0, 1):
        np.subtract(u[..., j] * v[..., k], u[..., k] * v[..., j], out=out[..., i])
    return out


def compute_triangle_areas(vertices: Array, triangles: Array) -> Array:
    """Return the (m,) triangle areas."""
    return compute_norms(compute_area_vectors(vertices, triangles))


def compute_opposite_edges(vertices: Array, triangles: Array) -> Array:
    """Return (m, 3, 3): the edge vector opposite each corner, in the direction of the winding."""
    sources, targets = triangles[:, [1, 2, 0]], triangles[:, [2, 0, 1]]
    return np.asarray(vertices.take(targets, axis=0) - vertices.take(sources, axis=0))


def sum_at_corners(triangles: Array, values: Array, vertex_count: int) -> Array:
    """Return, for each vertex, the sum of the (m,) or (m, d) `values` of its adjacent triangles."""
    parts = np.ones(triangles.size), triangles.ravel(), 3 * np.arange(len(triangles) + 1)
    return np.asarray(csc_array(parts, shape=(vertex_count, len(triangles))) @ values)


def compute_vertex_normals(vertices: Array, triangles: Array) -> Array:
    """Return (n, 3) area-weighted unit normals; +z where the triangles cancel or have no area."""
    area_vectors = compute_area_vectors(vertices, triangles)
    normals = normalize_vectors(sum_at_corners(triangles, area_vectors, len(vertices)))
    normals[~normals.any(axis=1)] = (0, 0, 1)
    return normals


def compute_tangent_axes(normals: Array) -> tuple[Array, Array]:
    """Return arbitrary (n, 3) unit vectors x and y such that (x, y, normal) is a right-handed frame."""
    x = normalize_vectors(cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return x, cross(normals, x)


def project_to_plane(vectors: Array, x: Array, y: Array) -> Array:
    """Project (..., 3) `vectors` to complex numbers, with the real axis `x` and the imaginary axis `y`."""
    return compute_dots(vectors, x) + 1j * compute_dots(vectors, y)
