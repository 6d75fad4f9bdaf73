"""Neighbourhoods of vertices on a surface."""

import heapq
import math

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.csgraph import dijkstra

from ...ops.core.arrays import Array, Sparse
from ...ops.core.jit import kernel
from ...ops.core.surface import Surface
from ...ops.geometry.graphs import build_edge_graph
from ..csr import CsrArrays, get_csr_arrays

# An edge path exceeds the geodesic distance by up to about this factor; the chord never exceeds it.
_PATH_STRETCH = 1.15


def compute_vertex_spacing(*surfaces: Surface) -> float:
    """Return sqrt(area / vertex count), in characteristic lengths, of the coarsest of `surfaces`."""
    return max(float(np.sqrt(surface.area / len(surface.vertices))) / surface.unit for surface in surfaces)


def find_argmax_per_cell(scores: Array, cells: Array) -> Array:
    """Return the vertex of highest `scores` (n,) for each distinct value of `cells` (n,), in cell order."""
    order = np.lexsort((-scores, cells))
    return np.asarray(order[np.unique(cells[order], return_index=True)[1]])


def find_nearest_marked(surface: Surface, marked: Array) -> Array:
    """Return (n,) the index of the nearest marked vertex to each vertex.

    Args:
        surface: Distances follow its edges, or are Euclidean on a component that has no marked vertex.
        marked: (n,) bool, with at least one True.
    """
    if marked.all():
        return np.arange(len(marked))
    sources, graph = np.flatnonzero(marked), build_edge_graph(surface.vertices, surface.triangles)
    nearest = dijkstra(graph, indices=sources, min_only=True, return_predecessors=True)[2].astype(np.int64)
    if (unreached := nearest < 0).any():
        from scipy.spatial import KDTree

        nearest[unreached] = sources[KDTree(surface.vertices[sources]).query(surface.vertices[unreached])[1]]
    return np.asarray(nearest)


def find_balls(surface: Surface, graph: Sparse, centres: Array, radius: float, max_size: int) -> Sparse:
    """Find the vertices near each centre, by a truncated Dijkstra search.

    Args:
        surface: The cleaned surface.
        graph: Its `build_edge_graph`.
        centres: (c,) vertex indices.
        radius: In characteristic lengths.
        max_size: The maximum number of vertices in a ball, which bounds the memory on any mesh.

    Returns:
        CSR (c, n) approximate geodesic distances in characteristic lengths, each row nearest first.
    """
    indptr, indices, distances = _grow_balls(
        surface.vertices, get_csr_arrays(graph), centres.astype(np.int64), radius * surface.unit, max_size
    )
    return csr_array((distances / np.float32(surface.unit), indices, indptr), (len(centres), graph.shape[0]))


def smooth_values(graph: Sparse, values: Array, iterations: int) -> Array:
    """Average `values` (n,) over each vertex and its neighbours in `graph`, `iterations` times."""
    walk = build_lazy_walk(graph)
    for _ in range(iterations):
        values = walk @ values
    return values


def build_lazy_walk(graph: Sparse) -> Sparse:
    """Return the CSR (n, n) transition matrix that is uniform over a vertex and its neighbours in `graph`."""
    walk = csr_array((np.ones(graph.nnz, np.float32), graph.indices, graph.indptr), graph.shape)
    walk = walk + eye_array(graph.shape[0], dtype=np.float32, format="csr")
    counts = np.diff(walk.indptr)
    walk.data = np.repeat(1 / counts, counts).astype(np.float32)
    return walk


@kernel(fastmath=True, forceinline=True)
def compute_chord_length(points: Array, first: int, second: int) -> float:
    """Return the Euclidean distance between the rows `first` and `second` of `points` (n, 3)."""
    return math.sqrt(
        (points[first, 0] - points[second, 0]) ** 2
        + (points[first, 1] - points[second, 1]) ** 2
        + (points[first, 2] - points[second, 2]) ** 2
    )


@kernel()
def _grow_balls(points: Array, graph: CsrArrays, centres: Array, radius: float, max_size: int) -> CsrArrays:
    (indptr, indices, lengths), capacity = graph, len(centres) * max_size
    # Pages that are never written use no memory.
    distances, members = np.empty(capacity, np.float32), np.empty(capacity, np.int32)
    starts, count = np.zeros(len(centres) + 1, np.int64), 0
    shortest, reached_by = np.empty(len(points)), np.full(len(points), -1)
    for ball, centre in enumerate(centres):
        heap, shortest[centre], reached_by[centre] = [(0.0, centre)], 0.0, ball
        while heap and count - starts[ball] < max_size:
            path_length, node = heapq.heappop(heap)
            if path_length > shortest[node]:
                continue
            distances[count] = max(compute_chord_length(points, centre, node), path_length / _PATH_STRETCH)
            members[count] = node
            count += 1
            for edge in range(indptr[node], indptr[node + 1]):
                neighbour, tentative = np.int64(indices[edge]), path_length + lengths[edge]
                if tentative < radius * _PATH_STRETCH and (
                    reached_by[neighbour] != ball or tentative < shortest[neighbour]
                ):
                    shortest[neighbour], reached_by[neighbour] = tentative, ball
                    heapq.heappush(heap, (tentative, neighbour))
        starts[ball + 1] = count
    return starts, members[:count].copy(), distances[:count].copy()
