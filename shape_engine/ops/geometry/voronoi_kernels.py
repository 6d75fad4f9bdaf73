"""Geodesic Voronoi cells of farthest-point samples, by incremental Dijkstra searches."""

import heapq

import numpy as np

from ..core.arrays import Array
from ..core.jit import kernel

_BLOCK_SIZE = 32


@kernel()
def grow_cells(indptr: Array, indices: Array, lengths: Array, count: int, start: int) -> tuple[Array, Array]:
    """The kernel of `sampling.sample_farthest_points`, on the CSR arrays of the graph."""
    node_count = len(indptr) - 1
    distances = np.full(node_count, np.inf)
    samples, cells = np.empty(count, np.int32), np.full(node_count, -1, np.int32)
    # A max-heap with one entry per block of nodes. Distances only decrease, so a stale entry is an upper
    # bound, and is refreshed when it reaches the top.
    farthest = [(-np.inf, node) for node in range(0, node_count, _BLOCK_SIZE)]
    for sample in range(count):
        while sample and -farthest[0][0] != distances[farthest[0][1]]:
            block_start = node = farthest[0][1] // _BLOCK_SIZE * _BLOCK_SIZE
            for candidate in range(block_start + 1, min(block_start + _BLOCK_SIZE, node_count)):
                node = candidate if distances[candidate] > distances[node] else node
            heapq.heapreplace(farthest, (-distances[node], node))
        seed = farthest[0][1] if sample else start
        samples[sample], distances[seed], cells[seed] = seed, 0.0, sample
        queue = [(0.0, seed)]
        while queue:
            distance, node = heapq.heappop(queue)
            if distance > distances[node]:
                continue
            for edge in range(indptr[node], indptr[node + 1]):
                neighbour, new_distance = np.int64(indices[edge]), distance + lengths[edge]
                if new_distance < distances[neighbour]:
                    distances[neighbour], cells[neighbour] = new_distance, sample
                    heapq.heappush(queue, (new_distance, neighbour))  # type: ignore[misc]
    return samples, cells
