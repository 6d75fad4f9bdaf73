"""Shortest-path distances between arbitrary pairs of a graph's nodes, by hub labelling.

Eliminating nodes as a sparse factorization does, with (min, +) for (+, x), preserves all distances and links
each node only to its ancestors in the elimination tree, as in a customizable contraction hierarchy. A
shortest path then ascends from each end to a common ancestor a: d(s, t) = min_a label(s, a) + label(t, a),
where label(s, a) is the length of the shortest upward path from s to a.
"""

import numpy as np
from scipy.sparse import tril

from ...ops.core.arrays import Array, Sparse
from ...ops.core.jit import kernel
from ...ops.eigen.ldl.ordering import compute_elimination_order
from ..csr import CsrArrays, get_csr_arrays

# Ancestors are processed this many tree depths at a time, so that only (n, _DEPTH_BLOCK) labels are stored.
_DEPTH_BLOCK = 32


def compute_hub_distances(graph: Sparse, starts: Array, ends: Array) -> Array:
    """Return (p,) shortest-path distances; infinite for a disconnected pair.

    Args:
        graph: Symmetric CSR (n, n) edge lengths.
        starts, ends: (p,) node indices.
    """
    order = compute_elimination_order(graph.indptr, graph.indices).vertices
    rank, lower_triangle = np.argsort(order), tril(graph[order][:, order], -1, "csr")
    parent, offsets = _build_elimination_tree(lower_triangle.indptr, lower_triangle.indices)
    shortcuts = _compute_shortcuts(get_csr_arrays(lower_triangle), parent, offsets)
    return _query_pairs(parent, shortcuts, rank[starts], rank[ends])


@kernel()
def _build_elimination_tree(indptr: Array, indices: Array) -> tuple[Array, Array]:
    """Return each node's parent, n for a root, and the CSR offsets of its upward edges."""
    count = len(indptr) - 1
    parent, visited_by, degrees = np.full(count, count), np.arange(count), np.zeros(count + 1, np.int64)
    for node in range(count):
        for neighbour in indices[indptr[node] : indptr[node + 1]]:
            lower = np.int64(neighbour)
            while visited_by[lower] != node:
                parent[lower], visited_by[lower] = min(parent[lower], node), node
                degrees[lower + 1] += 1
                lower = parent[lower]
    return parent, np.cumsum(degrees)


@kernel()
def _compute_shortcuts(lower_triangle: CsrArrays, parent: Array, offsets: Array) -> CsrArrays:
    """Return the upward edges, each with the length of the shortest path through earlier nodes."""
    (indptr, indices, data), distance = lower_triangle, np.full(len(parent), np.inf)
    ancestors, lengths, cursor = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1]), offsets[:-1].copy()
    visited_by, descendants = np.arange(len(parent)), np.empty_like(parent)
    for node in range(len(parent)):
        count = 0
        for edge in range(indptr[node], indptr[node + 1]):
            lower = np.int64(indices[edge])
            distance[lower] = data[edge]
            while visited_by[lower] != node:
                descendants[count], visited_by[lower] = lower, node
                count, lower = count + 1, parent[lower]
        for lower in np.sort(descendants[:count]):
            length, distance[lower] = distance[lower], np.inf
            for edge in range(offsets[lower], cursor[lower]):
                distance[ancestors[edge]] = min(distance[ancestors[edge]], length + lengths[edge])
            ancestors[cursor[lower]], lengths[cursor[lower]] = node, length
            cursor[lower] += 1
    return offsets, ancestors, lengths


@kernel(fastmath={"nnan", "reassoc"})
def _query_pairs(parent: Array, shortcuts: CsrArrays, starts: Array, ends: Array) -> Array:
    (offsets, ancestors, lengths), (depth, common_depth) = shortcuts, _compute_depths(parent, starts, ends)
    distances, labels = np.full(len(starts), np.inf), np.empty((len(parent), _DEPTH_BLOCK))
    label = np.empty(_DEPTH_BLOCK)
    for first_depth in range(0, depth.max() + 1, _DEPTH_BLOCK):
        # Column j of a node's label is the distance to its ancestor at depth first_depth + j.
        for node in np.flatnonzero(depth >= first_depth)[::-1]:
            label[:] = np.inf
            for edge in range(offsets[node], offsets[node + 1]):
                ancestor, length = ancestors[edge], lengths[edge]
                if depth[ancestor] < first_depth:
                    break
                for column in range(_DEPTH_BLOCK):
                    label[column] = min(label[column], length + labels[ancestor, column])
            if depth[node] < first_depth + _DEPTH_BLOCK:
                label[depth[node] - first_depth] = 0.0
            for column in range(_DEPTH_BLOCK):
                labels[node, column] = label[column]
        for pair in range(len(starts)):
            start, end, distance = starts[pair], ends[pair], distances[pair]
            for column in range(min(common_depth[pair] - first_depth + 1, _DEPTH_BLOCK)):
                distance = min(distance, labels[start, column] + labels[end, column])
            distances[pair] = distance
    return distances


@kernel()
def _compute_depths(parent: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Return the depth of each node, and of each pair's lowest common ancestor, or -1 if it has none."""
    depth, common_depth = np.full(len(parent) + 1, -1), np.empty(len(starts), np.int64)
    for node in range(len(parent) - 1, -1, -1):
        depth[node] = depth[parent[node]] + 1
    for pair in range(len(starts)):
        low, high = starts[pair], ends[pair]
        while low != high:
            low, high = parent[min(low, high)], max(low, high)
        common_depth[pair] = depth[low]
    return depth, common_depth
