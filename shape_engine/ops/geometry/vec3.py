"""3D vectors as tuples, which kernels pass without allocating."""

import math

from ..core.arrays import Array
from ..core.jit import kernel

type Vec3 = tuple[float, float, float]


@kernel()
def subtract_points(sources: Array, i: int, targets: Array, j: int) -> Vec3:
    """Return `targets[j] - sources[i]`."""
    return targets[j, 0] - sources[i, 0], targets[j, 1] - sources[i, 1], targets[j, 2] - sources[i, 2]


@kernel()
def dot(a: Vec3, b: Vec3) -> float:
    """Return the inner product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel()
def compute_squared_distance(sources: Array, i: int, targets: Array, j: int) -> float:
    """Return `|targets[j] - sources[i]|^2`."""
    offset = subtract_points(sources, i, targets, j)
    return dot(offset, offset)


@kernel()
def compute_normal(points: Array, a: int, b: int, c: int) -> Vec3:
    """Return the unit normal of the triangle with vertex indices (a, b, c), times twice its area."""
    u, v = subtract_points(points, a, points, b), subtract_points(points, a, points, c)
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@kernel()
def compute_cosine(a: Vec3, b: Vec3) -> float:
    """Return the cosine of the angle between two vectors, or 1 if either is zero."""
    norm_product = math.sqrt(dot(a, a) * dot(b, b))
    return dot(a, b) / norm_product if norm_product > 0 else 1.0


@kernel()
def compute_triangle_quality(points: Array, a: int, b: int, c: int) -> float:
    """Return 4 sqrt(3) area / sum of squared edge lengths: 1 if equilateral, 0 if degenerate."""
    normal = compute_normal(points, a, b, c)
    total = compute_squared_distance(points, a, points, b) + compute_squared_distance(points, b, points, c)
    total += compute_squared_distance(points, c, points, a)
    return math.sqrt(12 * dot(normal, normal)) / total if total > 0 else 0.0
