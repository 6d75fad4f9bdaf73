"""Exact distances on a polyhedral surface, by window propagation (Chen and Han 1990; Xin and Wang 2009).

A window is an interval of an edge that straight lines from one pseudo-source reach, once the triangles in
between are unfolded into the complex plane. A pseudo-source is the source, or a vertex at which shortest
paths can bend. The mesh need not be a manifold: a window continues into every other triangle at its edge.
"""

from typing import NamedTuple

import numpy as np

from ....errors import ShapeError
from ...core.arrays import Array, compute_norms
from ...core.jit import kernel
from ..graphs import group_half_edges, label_components

# The relative tolerance within which two distances are equal.
_TOLERANCE = 1e-11
# Overlapping sheets that share many edges make the window count grow without bound, so it is limited.
_MAX_WINDOWS_PER_HALF_EDGE, _EXTRA_WINDOWS = 4, 200_000

# The half-edge, the bounds `low` and `high` of the interval on it, the pseudo-source's position `point` in
# that half-edge's plane, and the pseudo-source's distance `sigma`.
type _Window = tuple[int, float, float, complex, float]
# A window's minimum distance, followed by the window.
type _QueueEntry = tuple[float, *_Window]


class OverlapError(ShapeError):
    """The mesh has too many equally short paths for window propagation."""


class HalfEdges(NamedTuple):
    """The half-edges of a mesh, each in a complex plane where it runs from 0 to its length.

    Half-edge 3 f + c of triangle f is opposite its corner c.

    Attributes:
        origins: (3 m,) the start vertices.
        ends: (3 m,) the end vertices.
        opposites: (3 m,) the opposite vertices.
        lengths: (3 m,) the lengths.
        apexes: (3 m,) the complex position of the opposite vertex.
        twins: (3 m,) the next half-edge in the cycle of those on the same edge.
        rings: (3 m,) those opposite vertex v are `rings[ring_starts[v] : ring_starts[v + 1]]`.
        ring_starts: (n + 1,) offsets into `rings`.
        can_bend: (n,) whether a shortest path can change direction at the vertex.
    """

    origins: Array
    ends: Array
    opposites: Array
    lengths: Array
    apexes: Array
    twins: Array
    rings: Array
    ring_starts: Array
    can_bend: Array


def build_half_edges(vertices: Array, triangles: Array) -> HalfEdges:
    """Precompute the `HalfEdges` of a mesh with (n, 3) `vertices` and (m, 3) `triangles`."""
    opposites, origins, ends = (np.roll(triangles, -shift, axis=1).ravel() for shift in range(3))
    edges, to_apex = vertices[ends] - vertices[origins], vertices[opposites] - vertices[origins]
    lengths = compute_norms(edges)
    lengths = np.maximum(lengths, _TOLERANCE * lengths.mean())
    heights = np.maximum(compute_norms(np.cross(edges, to_apex)) / lengths, _TOLERANCE * lengths)
    apexes = (edges * to_apex).sum(axis=1) / lengths + 1j * heights

    order, starts, sizes = group_half_edges(origins.reshape(-1, 3))
    twins = np.empty(len(order), np.int64)
    twins[order] = np.roll(order, -1)
    twins[order[starts + sizes - 1]] = order[starts]

    angle_sums = np.bincount(opposites, np.angle((lengths - apexes) / -apexes), len(vertices))
    can_bend = (angle_sums > 2 * np.pi + 1e-9) | ~_is_interior(len(vertices), opposites, origins, ends, twins)
    rings = np.argsort(opposites)
    ring_starts = np.append(0, np.cumsum(np.bincount(opposites, minlength=len(vertices))))
    return HalfEdges(origins, ends, opposites, lengths, apexes, twins, rings, ring_starts, can_bend)


def _is_interior(vertex_count: int, opposites: Array, origins: Array, ends: Array, twins: Array) -> Array:
    """Return, for each vertex, whether its triangles form exactly one closed, manifold fan."""
    edges = np.arange(len(twins))
    corners = edges - edges % 3 + (edges + 1) % 3
    twin_corners = np.where(origins[twins] == origins, corners[twins], corners[corners[twins]])
    first_corners = np.unique(label_components(len(edges), corners, twin_corners), return_index=True)[1]
    is_interior: Array = np.bincount(opposites[first_corners], minlength=vertex_count) == 1
    is_unpaired = (twins == edges) | (twins[twins] != edges)
    is_interior[origins[is_unpaired]] = is_interior[ends[is_unpaired]] = False
    return is_interior


def compute_exact_distances(half_edges: HalfEdges, source: int, targets: Array) -> Array:
    """Return the (n,) distances from the vertex `source`.

    Args:
        half_edges: The mesh.
        source: A vertex index.
        targets: int64 vertex indices. Unless it is empty, the search stops once their distances are final,
            and the other distances are only upper bounds.

    Raises:
        OverlapError: If the window count exceeds its limit.
    """
    distances, is_complete = _propagate_windows(half_edges, source, targets)
    if not is_complete:
        raise OverlapError("the mesh has overlapping sheets, so exact geodesics fail; use heat or edges")
    return distances


@kernel(fastmath={"contract", "arcp", "nsz", "reassoc"})
def _compute_norm(point: complex) -> float:
    return np.sqrt(point.real**2 + point.imag**2)  # type: ignore[no-any-return]


@kernel(error_model="numpy")
def _propagate_windows(half_edges: HalfEdges, source: int, targets: Array) -> tuple[Array, bool]:
    """Advance the nearer half of the windows per round. Order affects only the cost, so no heap is needed."""
    origins, ends, opposites, lengths, apexes, twins, rings, ring_starts, can_bend = half_edges
    distances, expanded_at = np.full(len(can_bend), np.inf), np.full(len(can_bend), np.inf)
    distances[source] = 0.0
    # An entry with the half-edge -1 - v is an event for the vertex v, whose distance has decreased.
    queue = [(0.0, -1 - source, 0.0, 0.0, 0j, 0.0)]
    batch = queue[:0]
    while queue:
        if len(queue) > _MAX_WINDOWS_PER_HALF_EDGE * len(twins) + _EXTRA_WINDOWS:
            return distances, False
        total, minimum = 0.0, np.inf
        for window in queue:
            total, minimum = total + window[0], min(minimum, window[0])
        if minimum >= (distances[targets].max() if len(targets) else np.inf):
            break
        threshold = max(total / len(queue), minimum)
        batch, queue = queue, batch
        queue.clear()
        for window in batch:
            distance, edge, low, high, point, sigma = window
            if distance > threshold:
                queue.append(window)
                continue
            if edge < 0:
                vertex = -1 - edge
                if distance > distances[vertex] or expanded_at[vertex] <= distance * (1 + _TOLERANCE):
                    continue
                expanded_at[vertex] = distance
                for edge in rings[ring_starts[vertex] : ring_starts[vertex + 1]]:
                    left, right = origins[edge], ends[edge]
                    point, length = apexes[edge].conjugate(), lengths[edge]
                    for end, offset in (left, _compute_norm(point)), (right, _compute_norm(point - length)):
                        if distance + offset < distances[end]:
                            distances[end] = distance + offset
                            queue.append((distances[end], -1 - end, 0.0, 0.0, 0j, 0.0))
                    if can_bend[vertex] or vertex == source:
                        outgoing = edge, 0.0, length, point, distance
                        _push_window(queue, twins, origins, left, length, outgoing)
                continue

            left, right, top = origins[edge], ends[edge], opposites[edge]
            length, apex = lengths[edge], apexes[edge]
            margin, mirrored = _TOLERANCE * (distance + length), length - point.conjugate()
            low = max(low, _find_trim_offset(point, distances[left] + margin - sigma))
            high = min(high, length - _find_trim_offset(mirrored, distances[right] + margin - sigma))
            if not high - low > _TOLERANCE * length:
                continue
            split, top_distance = _intersect_real_axis(point, apex), sigma + _compute_norm(apex - point)
            if low - 1e-7 * length <= split <= high + 1e-7 * length and top_distance < distances[top]:
                distances[top] = top_distance
                queue.append((top_distance, -1 - top, 0.0, 0.0, 0j, 0.0))
            # The right child window is the left child in the mirrored triangle.
            for shift, near, far in (2, left, right), (1, right, left):
                if low < split:
                    child = edge - edge % 3 + (edge + shift) % 3
                    rotation = apex.conjugate() * (1 / lengths[child])
                    rotated, stop = point * rotation, lengths[child]
                    start = _intersect_real_axis(rotated, low * rotation)
                    if not split <= high:
                        stop = min(_intersect_real_axis(rotated, high * rotation), stop)
                    detour = distances[far] + _compute_norm(start - length * rotation) + margin
                    if sigma + _compute_norm(start - rotated) <= detour:
                        outgoing = child, start, stop, rotated, sigma
                        _push_window(queue, twins, origins, near, lengths[child], outgoing)
                low, high, split = length - high, length - low, length - split
                point, apex = length - point.conjugate(), length - apex.conjugate()
    return distances, True


@kernel(error_model="numpy", inline="always")
def _find_trim_offset(point: complex, lead: float) -> float:
    """Return the least x with |x - point| <= lead + x. Below it, the path through the origin is shorter."""
    if lead == np.inf:
        return 0.0
    denominator = 2 * (point.real + lead)
    return (point.real**2 + point.imag**2 - lead**2) / denominator if denominator > 0 else np.inf


@kernel(error_model="numpy", inline="always")
def _intersect_real_axis(a: complex, b: complex) -> float:
    """Return where the line through `a` and `b` crosses the real axis."""
    return a.real - a.imag * (b.real - a.real) / (b.imag - a.imag)


@kernel(inline="always")
def _push_window(
    queue: list[_QueueEntry], twins: Array, origins: Array, origin: int, length: float, window: _Window
) -> None:
    """Queue `window`, which is measured from the vertex `origin`, in the other triangles at its edge."""
    edge, low, high, point, sigma = window
    distance = sigma + _compute_norm(min(max(point.real, low), high) - point)
    twin = twins[edge]
    while twin != edge and high > low:
        if origins[twin] == origin:
            queue.append((distance, twin, low, high, point, sigma))
        else:
            queue.append((distance, twin, length - high, length - low, length - point.conjugate(), sigma))
        twin = twins[twin]
