"""Discrete geodesic polar coordinates (Melvaer and Reimers 2012).

A Dijkstra-like search runs from each centre. The distances at two corners of a triangle locate a virtual
centre in that triangle's plane, and the third corner is measured from it. Triangles may overlap, and an edge
may have any number of them, so the method also applies to point clouds.
"""

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel
from ..triangles import compute_triangle_areas

_BLOCK_ENTRIES = 1 << 21
# A vertex is queued again only if its distance decreases to less than this fraction.
_REQUEUE_RATIO = 1 - 1e-4
_UNREACHED = 1e100

type _Fans = tuple[Array, Array, Array, Array]


def unfold(
    vertices: Array, triangles: Array, x: Array, y: Array, radius: float, min_count: int, max_count: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Compute a polar chart around every vertex.

    Args:
        vertices: (n, 3) positions.
        triangles: (m, 3) vertex indices.
        x: (n, 3) the tangent direction at which theta is 0.
        y: (n, 3) the tangent direction at which theta is pi / 2.
        radius: The geodesic radius of a chart, in the units of `vertices`.
        min_count: A chart grows beyond `radius` until it has this many vertices besides its centre.
        max_count: A chart stops short of `radius` when it has this many vertices besides its centre.

    Returns:
        The charts as CSR `indptr` and `indices`, the rho and theta of each entry, and the (n,) actual radii.
    """
    # The result depends slightly on the order of the triangles, so use one that is independent of the file.
    fans = _build_fans(vertices, triangles[np.argsort(compute_triangle_areas(vertices, triangles))], x, y)
    block_size = max(1, _BLOCK_ENTRIES // (max_count + 1))
    blocks = [
        _compute_charts(fans, start, min(start + block_size, len(vertices)), radius, min_count, max_count)
        for start in range(0, len(vertices), block_size)
    ]
    sizes, indices, positions, radii = map(np.concatenate, zip(*blocks, strict=True))
    return np.append(0, np.cumsum(sizes)), indices, abs(positions), np.angle(positions), radii


@kernel(fastmath=True, error_model="numpy")
def _build_fans(vertices: Array, triangles: Array, x: Array, y: Array) -> _Fans:
    """Return the corners at each vertex in CSR form.

    The arrays are the row starts and, for each corner, the endpoints of its two edges, those edges in the
    tangent plane, and its metric: both edge lengths, and the cosine and sine of its angle.
    """
    starts = np.zeros(len(vertices) + 1, np.uint32)
    starts[1:] = np.cumsum(np.bincount(triangles.ravel(), minlength=len(vertices)))
    targets, tangents = np.empty((triangles.size, 2), np.uint32), np.empty((triangles.size, 2), np.complex128)
    metrics, cursors, edges = np.empty((triangles.size, 4)), starts[:-1].copy(), np.empty((2, 3))
    for face in range(len(triangles)):
        for corner in range(3):
            vertex = triangles[face, corner]
            entry = cursors[vertex]
            cursors[vertex] += 1
            for side in range(2):
                targets[entry, side], tangent, squared = triangles[face, (corner + 1 + side) % 3], 0j, 1e-100
                for axis in range(3):
                    offset = edges[side, axis] = vertices[targets[entry, side], axis] - vertices[vertex, axis]
                    tangent += complex(offset * x[vertex, axis], offset * y[vertex, axis])
                    squared += offset**2
                metrics[entry, side] = np.sqrt(squared)
                tangents[entry, side] = _rescale(tangent, np.sqrt(squared))
            inner = edges[0, 0] * edges[1, 0] + edges[0, 1] * edges[1, 1] + edges[0, 2] * edges[1, 2]
            metrics[entry, 2] = inner / (metrics[entry, 0] * metrics[entry, 1])
            metrics[entry, 3] = np.sqrt(max(1 - metrics[entry, 2] ** 2, 0.0))
    return starts, targets, tangents, metrics


@kernel(fastmath=True, error_model="numpy", inline="always")
def _rescale(vector: complex, length: float) -> complex:
    squared_length = vector.real**2 + vector.imag**2
    scale = length / np.sqrt(squared_length)
    return complex(scale * vector.real, scale * vector.imag) if squared_length > 0 else complex(length)


@kernel(fastmath=True, error_model="numpy", inline="always")
def _unfold_triangle(a: float, b: float, base: float, x: float, y: float) -> tuple[float, float]:
    """Measure (x, y) from the virtual centre, which lies below the x axis, `a` from 0 and `b` from `base`.

    Returns the distance, and the fraction of `base` at which the line between the two crosses the axis.
    """
    centre_x = (a * a - b * b + base * base) / (2 * base)
    depth = np.sqrt(max(a * a - centre_x * centre_x, 0.0))
    fraction = (centre_x * y + x * depth) / ((y + depth) * base) if depth > 0 else -1.0
    return np.sqrt((x - centre_x) ** 2 + (y + depth) ** 2), fraction


@kernel(fastmath=True, error_model="numpy")
def _compute_charts(
    fans: _Fans, start: int, stop: int, radius: float, min_count: int, max_count: int
) -> tuple[Array, Array, Array, Array]:
    """Return the sizes, members, complex coordinates and radii of the charts of centres `start` to `stop`."""
    starts, targets, tangents, metrics = fans
    n, capacity, end = len(starts) - 1, (stop - start) * (max_count + 1), 0
    members, coordinates = np.empty(capacity, np.int32), np.empty(capacity, np.complex64)
    sizes, radii = np.zeros(stop - start, np.int64), np.empty(stop - start, np.float32)
    distances, positions = np.full(n, _UNREACHED), np.zeros(n, np.complex128)
    owners = np.full(n, -1, np.int32)
    # The queue is short, so a linear scan is faster than a heap. A vertex outside it has the dummy slot n.
    queue, keys, slots = np.empty(n, np.uint32), np.empty(n + 1), np.full(n, n, np.uint32)
    for centre in range(start, stop):
        queue[0], keys[0], distances[centre], positions[centre] = centre, 0.0, 0.0, 0j
        queue_size, begin, is_truncated = 1, end, False
        while queue_size:
            slot, distance = 0, keys[0]
            for index in range(1, queue_size):
                if keys[index] < distance:
                    slot, distance = index, keys[index]
            vertex = queue[slot]
            if owners[vertex] != centre:
                is_truncated = end - begin > max_count and distance <= radius
                if end - begin > max_count or (end - begin > min_count and distance > radius):
                    break
                members[end], owners[vertex], end = vertex, centre, end + 1
            queue_size -= 1
            queue[slot], keys[slot], slots[queue[queue_size]] = queue[queue_size], keys[queue_size], slot
            slots[vertex], is_centre = n, vertex == centre

            for corner in range(starts[vertex], starts[vertex + 1]):
                for side in range(2):
                    target, third = targets[corner, side], targets[corner, 1 - side]
                    if distances[target] <= min(distance, distances[third]):
                        continue
                    length, base = metrics[corner, side], metrics[corner, 1 - side]
                    rho, weight = distance + length, 0.0
                    if 0 < distances[third] < _UNREACHED:
                        x, y = length * metrics[corner, 2], length * metrics[corner, 3]
                        unfolded, crossing = _unfold_triangle(distance, distances[third], base, x, y)
                        if 0 <= crossing <= 1:
                            rho, weight = unfolded, crossing
                    if rho < (1 - 1e-12) * distances[target]:
                        blend = positions[vertex] + weight * (positions[third] - positions[vertex])
                        positions[target] = tangents[corner, side] if is_centre else _rescale(blend, rho)
                        if slots[target] == n and rho < _REQUEUE_RATIO * distances[target]:
                            queue[queue_size], slots[target], queue_size = target, queue_size, queue_size + 1
                        distances[target] = keys[slots[target]] = rho

        max_rho = 0.0 if is_truncated else radius
        for entry in range(begin, end):
            coordinates[entry], max_rho = positions[members[entry]], max(max_rho, distances[members[entry]])
            distances[members[entry]] = _UNREACHED
        for target in queue[:queue_size]:
            distances[target], slots[target] = _UNREACHED, n
        sizes[centre - start], radii[centre - start] = end - begin, max_rho
    return sizes, members[:end].copy(), coordinates[:end].copy(), radii
