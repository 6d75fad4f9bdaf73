"""Transferring ground truth from a parent to its children."""

from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array, compute_norms
from ...ops.core.ground_truth import GroundTruth
from ...ops.core.jit import kernel
from ...ops.geometry.vec3 import compute_squared_distance
from .parent import Child, Parent


class NearestVertexMaps(NamedTuple):
    """Nearest-vertex maps between a child and its parent, measured on the parent's surface.

    Attributes:
        parent_vertex: (child's n,) the nearest corner of each child vertex's triangle; -1 if it was removed.
        parent_distance: (child's n,) the distance to that corner.
        child_vertex: (parent's n,) the nearest child vertex whose search radius covers each vertex, or -1.
        child_distance: (parent's n,) the distance to that child vertex.
    """

    parent_vertex: Array
    parent_distance: Array
    child_vertex: Array
    child_distance: Array


def find_nearest_vertices(parent: Parent, child: Child) -> NearestVertexMaps:
    """Compute the nearest-vertex maps in both directions. Noise and deformation do not affect them."""
    points = parent.interpolate_positions(child.locations)
    corners = parent.triangles.take(child.locations.triangle, axis=0)
    retained = np.ones(len(parent.vertices), bool) if child.retained is None else child.retained
    radii = np.full(len(points), child.search_radius, np.float64)
    graph = parent.graph.indptr, parent.graph.indices
    return NearestVertexMaps(*_search_nearest(parent.vertices, graph, retained, points, corners, radii))


class LabelTransfer:
    """A parent's ground truth, indexed for transfer to many children.

    A child vertex takes the labels of its nearest corner. Each label is also assigned to its nearest child
    vertex, so that a coarse child has every label on the surface that it covers. A label on several parent
    vertices marks a region, and gets this second assignment only if the child would otherwise lack it.

    Args:
        parent: the surface to transfer from.
        ground_truth: its labels, in the vertex indexing of its source file.
    """

    def __init__(self, parent: Parent, ground_truth: GroundTruth) -> None:
        vertices = parent.surface.surface_index[ground_truth.vertices]
        # Drop the labels of removed components, whose representative vertex is far away. The representative
        # of a merged or subsampled vertex is within one edge length.
        offsets = compute_norms(parent.vertices[vertices] - parent.shape.vertices[ground_truth.vertices])
        is_near = offsets <= parent.graph.max(axis=1).toarray()[vertices]
        self._labels, label_indices = np.unique(ground_truth.labels[is_near], return_inverse=True)
        vertices = vertices[is_near]

        # A pair's rank is its index among the pairs of the same label; rank 0 is the label's best vertex.
        by_label = np.argsort(label_indices, kind="stable")
        pair_counts = np.bincount(label_indices)
        starts = np.cumsum(pair_counts) - pair_counts
        ranks = np.empty(len(vertices), np.int64)
        ranks[by_label] = np.arange(len(vertices)) - np.repeat(starts, pair_counts)
        self._best_vertices, self._is_point = vertices[by_label[starts]], pair_counts == 1

        by_vertex = np.argsort(vertices, kind="stable")
        starts = np.searchsorted(vertices[by_vertex], np.arange(len(parent.vertices) + 1))
        self._vertex_labels = starts, label_indices[by_vertex], ranks[by_vertex]
        self._max_distance = 2 * float(compute_norms(np.ptp(parent.vertices, axis=0)))

    def transfer_to(self, nearest: NearestVertexMaps) -> GroundTruth:
        """Return the child's ground truth, sorted by the rank of the parent's pair and then by distance."""
        vertices, label_indices, ranks, distances = _collect_pairs(
            self._vertex_labels, self._best_vertices, self._is_point, tuple(nearest)
        )
        order = np.argsort(ranks + distances / self._max_distance)
        if not self._is_point.all():
            # Merged vertices may have had the same label, which gives duplicate pairs.
            keys = label_indices[order] * len(nearest.parent_vertex) + vertices[order]
            order = order[np.sort(np.unique(keys, return_index=True)[1])]
        return GroundTruth(vertices[order].astype(np.int32), self._labels[label_indices[order]])


@kernel()
def _search_nearest(
    vertices: Array, graph: tuple[Array, Array], retained: Array, points: Array, corners: Array, radii: Array
) -> tuple[Array, Array, Array, Array]:
    indptr, indices = graph
    parent_vertex, parent_distance = np.zeros(len(points), np.int64), np.full(len(points), np.inf)
    child_vertex, child_distance = np.full(len(vertices), -1), np.full(len(vertices), np.inf)
    for point in range(len(points)):
        for vertex in corners[point]:
            squared = compute_squared_distance(points, point, vertices, vertex)
            if squared < parent_distance[point]:
                parent_vertex[point], parent_distance[point] = vertex if retained[vertex] else -1, squared
            if squared < child_distance[vertex] and squared <= radii[point] ** 2:
                child_vertex[vertex], child_distance[vertex] = point, squared
    # Propagate along edges only, so that a label never crosses to a separate surface that is close in space.
    queue = list(np.flatnonzero(child_vertex >= 0))
    for current in queue:
        point = child_vertex[current]
        for vertex in indices[indptr[current] : indptr[current + 1]]:
            squared = compute_squared_distance(points, point, vertices, vertex)
            if squared < child_distance[vertex] and squared <= radii[point] ** 2:
                child_vertex[vertex], child_distance[vertex] = point, squared
                queue.append(np.int64(vertex))
    return parent_vertex, np.sqrt(parent_distance), child_vertex, np.sqrt(child_distance)


@kernel()
def _collect_pairs(
    vertex_labels: tuple[Array, ...], best_vertices: Array, is_point: Array, nearest: tuple[Array, ...]
) -> tuple[Array, Array, Array, Array]:
    """The child vertex, label index, rank and distance of each transferred pair."""
    starts, labels, ranks = vertex_labels
    parent_vertex, parent_distance, child_vertex, child_distance = nearest
    capacity = len(best_vertices)
    for vertex in parent_vertex[parent_vertex >= 0]:
        capacity += starts[vertex + 1] - starts[vertex]
    pairs, distances = np.empty((3, capacity), np.int64), np.empty(capacity)
    assigned = np.zeros(len(best_vertices), np.bool_)
    count = 0
    for point in np.flatnonzero(parent_vertex >= 0):
        for item in range(starts[parent_vertex[point]], starts[parent_vertex[point] + 1]):
            pairs[0, count], pairs[1, count], pairs[2, count] = point, labels[item], ranks[item]
            distances[count], assigned[labels[item]] = parent_distance[point], True
            count += 1
    for label, vertex in enumerate(best_vertices):
        point = child_vertex[vertex]
        if point >= 0 and parent_vertex[point] != vertex and (is_point[label] or not assigned[label]):
            pairs[0, count], pairs[1, count], pairs[2, count] = point, label, 0
            distances[count] = child_distance[vertex]
            count += 1
    return pairs[0, :count], pairs[1, :count], pairs[2, :count], distances[:count]
