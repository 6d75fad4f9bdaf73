"""The union of the local Delaunay triangulations of a point cloud (Sharp and Crane 2020, section 5.7)."""

import numpy as np

from ..core.arrays import Array, compute_norms
from ..core.jit import kernel
from ..geometry.graphs import find_outermost_vertex
from ..geometry.triangles import compute_tangent_axes

NEIGHBOUR_COUNT = 30
# A neighbour whose normal has a lower cosine with the centre's is on another sheet, such as the far side of
# a finger or the torso behind an arm.
_MIN_NORMAL_COSINE = -0.3
# The largest tie-breaking weight, as a fraction of the squared distance to the nearest neighbour.
_MAX_TIE_WEIGHT = 0.1

type _Axes = tuple[Array, Array]


def triangulate_locally(points: Array, normals: Array, neighbours: Array) -> Array:
    """Compute the Delaunay triangles around each point, among its neighbours in its tangent plane.

    Args:
        points: (n, 3) positions.
        normals: (n, 3) float64 unit normals, consistently oriented.
        neighbours: (n, k) indices of each point's nearest neighbours, nearest first.

    Returns:
        (m, 3) int32 triangles. Most are found from each of their corners, so they cover the surface three
        times.
    """
    weights = _compute_tie_weights(points, neighbours)
    fans = _build_fans(points, normals, compute_tangent_axes(normals), neighbours, weights)
    centres, slots = np.nonzero(fans[:, :, 0] >= 0)
    return np.column_stack([centres, fans[centres, slots]]).astype(np.int32)


def _compute_tie_weights(points: Array, neighbours: Array) -> Array:
    """Return small pseudo-random weights that are invariant to similarity transforms and to point order.

    The corners of a grid square are cocircular, so each would choose its own diagonal and the square would
    be covered four times. In a weighted Delaunay triangulation they all choose the same one.
    """
    spacing = compute_norms(points[neighbours[:, 0]] - points)
    outer_distances = compute_norms(points - points[find_outermost_vertex(points)])
    inner_distances = compute_norms(points - points[np.argsort(outer_distances)[len(points) * 3 // 8]])
    phases = (37 * outer_distances + 59 * inner_distances) / np.median(spacing)
    return np.asarray(_MAX_TIE_WEIGHT * spacing**2 * np.sin(phases))


@kernel()
def _build_fans(points: Array, normals: Array, axes: _Axes, neighbours: Array, weights: Array) -> Array:
    """Return (n, up to 12, 2): the other two corners of each point's triangles, padded with -1."""
    (point_count, width), (x, y) = neighbours.shape, axes
    fans = np.full((point_count, min(width, 12), 2), -1, np.int32)
    positions, powers, indices = np.empty(width, np.complex128), np.empty(width), np.empty(width, np.int32)
    for centre in range(point_count):
        count = 0
        for neighbour in neighbours[centre]:
            u, v, squared_distance, cosine = 0.0, 0.0, 0.0, 0.0
            for axis in range(3):
                offset = points[neighbour, axis] - points[centre, axis]
                u += offset * x[centre, axis]
                v += offset * y[centre, axis]
                squared_distance += offset * offset
                cosine += normals[centre, axis] * normals[neighbour, axis]
            squared_projection = u * u + v * v
            if cosine > _MIN_NORMAL_COSINE and squared_projection > 1e-4 * squared_distance:
                # Preserve the 3D distance, so that the projection does not compress curved regions.
                positions[count] = complex(u, v) * np.sqrt(squared_distance / squared_projection)
                powers[count] = squared_distance - weights[neighbour] + weights[centre]
                indices[count], count = neighbour, count + 1
        if count >= 2:
            _fill_fan(positions[:count], powers, indices, fans[centre])
    return fans


@kernel()
def _fill_fan(positions: Array, powers: Array, indices: Array, out: Array) -> None:
    """Walk around the origin from its nearest neighbour, in both directions if there is a boundary."""
    triangle_count, first = 0, int(powers[: len(positions)].argmin())
    for direction in (1.0, -1.0):
        current = first
        while triangle_count < len(out):
            following = _find_next_corner(positions, powers, current, direction)
            if following < 0:
                break
            out[triangle_count, 0], out[triangle_count, 1] = indices[current], indices[following]
            triangle_count += 1
            if following == first:
                return
            current = following


@kernel()
def _find_next_corner(positions: Array, powers: Array, current: int, direction: float) -> int:
    """Return the point on the `direction` side of the edge whose circumcircle is empty, or -1."""
    edge, best, min_offset = positions[current], -1, np.inf
    for candidate in range(len(positions)):
        relative = positions[candidate] / edge
        height = direction * relative.imag
        if height > 1e-6:
            # The signed distance of the circumcentre from the edge, in edge lengths.
            offset = (powers[candidate] - powers[current] * relative.real) / (2 * height * abs(edge) ** 2)
            if offset < min_offset:
                best, min_offset = candidate, offset
    # A circle larger than the neighbourhood is not known to be empty; its triangle is a boundary sliver.
    return best if abs(edge) * np.sqrt(0.25 + min_offset**2) <= abs(positions[-1]) else -1
