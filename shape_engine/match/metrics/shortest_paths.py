"""Shortest edge paths between many pairs of vertices, without an all-pairs distance matrix.

If the ends of each pair are close, as under a good map, a truncated Dijkstra search from each start is
fastest. Otherwise hub labels answer all pairs at once, at a cost that is independent of the distances.
"""

import heapq

import numpy as np

from ...ops.core.arrays import Array, Sparse
from ...ops.core.jit import kernel
from ..csr import CsrArrays, get_csr_arrays
from .hub_labels import compute_hub_distances

# On a surface of n vertices, hub labels take as long as Dijkstra takes to settle _HUB_COST * n^1.5 vertices.
_HUB_COST = 1.0


def compute_path_lengths(graph: Sparse, starts: Array, ends: Array) -> Array:
    """Return (p,) shortest-path lengths; infinite for a disconnected pair.

    Args:
        graph: Symmetric CSR (n, n) edge lengths.
        starts, ends: (p,) vertex indices.
    """
    count, order = graph.shape[0], np.argsort(starts, kind="stable")
    offsets = np.concatenate([[0], np.cumsum(np.bincount(starts, minlength=count))])
    sorted_ends, sorted_lengths = ends[order].astype(np.int64), np.full(len(order), np.inf)
    if not _run_dijkstra(get_csr_arrays(graph), offsets, sorted_ends, sorted_lengths, _HUB_COST * count**1.5):
        return compute_hub_distances(graph, starts, ends)
    lengths = np.empty_like(sorted_lengths)
    lengths[order] = sorted_lengths
    return lengths


@kernel()
def _run_dijkstra(graph: CsrArrays, offsets: Array, ends: Array, out: Array, budget: float) -> bool:
    """Search from each vertex v until `ends[offsets[v] : offsets[v + 1]]` are settled, and fill `out`.

    Returns False as soon as the projected total of settled vertices exceeds `budget`.
    """
    indptr, indices, lengths = graph
    distance, settled_count = np.empty(len(indptr) - 1), 0
    # The search that last wrote each distance, so that the array never has to be cleared.
    reached_by = np.full(len(distance), -1)
    for start in range(len(distance)):
        if settled_count > budget * (0.1 + offsets[start] / max(len(out), 1)):
            return False
        heap = [(0.0, start)]
        distance[start], reached_by[start] = 0.0, start
        for query in range(offsets[start], offsets[start + 1]):
            end = ends[query]
            while heap and not (reached_by[end] == start and distance[end] <= heap[0][0]):
                path_length, node = heapq.heappop(heap)
                if path_length <= distance[node]:
                    settled_count += 1
                    for edge in range(indptr[node], indptr[node + 1]):
                        neighbour, tentative = int(indices[edge]), path_length + lengths[edge]
                        if reached_by[neighbour] != start or tentative < distance[neighbour]:
                            distance[neighbour], reached_by[neighbour] = tentative, start
                            heapq.heappush(heap, (tentative, np.int64(neighbour)))  # type: ignore[misc]
            if reached_by[end] == start:
                out[query] = distance[end]
    return True
