"""Edge graphs of meshes and point clouds.

An edge list is a pair of (e,) index arrays: sources and targets.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from ..core.arrays import Array, Sparse, compute_norms


def list_half_edges(triangles: Array) -> tuple[Array, Array]:
    """Return the edge list of (m, 3) `triangles`. Half-edge h starts at corner h % 3 of triangle h // 3."""
    return triangles.ravel(), triangles[:, [1, 2, 0]].ravel()


def list_neighbour_edges(neighbours: Array) -> tuple[Array, Array]:
    """Return the edge list from each point to its `neighbours`, an (n, k) index array."""
    return np.repeat(np.arange(len(neighbours)), neighbours.shape[1]), neighbours.ravel()


def group_half_edges(triangles: Array) -> tuple[Array, Array, Array]:
    """Group the half-edges of `list_half_edges` by undirected edge.

    Returns:
        The (3 m,) half-edge indices sorted by edge, and the start and the size of each edge's group in them.
    """
    sources, targets = list_half_edges(triangles)
    keys = np.minimum(sources, targets).astype(np.int64) << 32 | np.maximum(sources, targets)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return order, starts, np.diff(starts, append=len(keys))


def build_length_graph(vertices: Array, sources: Array, targets: Array) -> Sparse:
    """Return the symmetric (n, n) matrix of Euclidean edge lengths. A repeated edge counts once."""
    coordinates = np.concatenate([sources, targets]), np.concatenate([targets, sources])
    graph = csr_array((np.ones(2 * len(sources), np.float32), coordinates), shape=(len(vertices),) * 2)
    rows = np.repeat(np.arange(len(vertices)), np.diff(graph.indptr))
    graph.data = compute_norms(vertices[rows] - vertices[graph.indices])
    return graph


def build_edge_graph(vertices: Array, triangles: Array) -> Sparse:
    """Return the symmetric (n, n) matrix of a mesh's edge lengths."""
    return build_length_graph(vertices, *list_half_edges(triangles))


def build_knn_graph(points: Array, neighbours: Array) -> Sparse:
    """Return the symmetric (n, n) matrix of distances between points and their (n, k) `neighbours`."""
    return build_length_graph(points, *list_neighbour_edges(neighbours))


def find_nearest_neighbours(points: Array, count: int) -> tuple[Array, Array]:
    """Return the distances and indices (n, min(count, n - 1)) of each point's nearest others, ascending."""
    from scipy.spatial import KDTree

    distances, neighbours = KDTree(points).query(points, min(count + 1, len(points)))
    return distances[:, 1:], neighbours[:, 1:].astype(np.int32)


def label_components(node_count: int, sources: Array, targets: Array) -> Array:
    """Return each node's connected component, int32. Components are numbered in order of their first node."""
    from .disjoint_sets import label_disjoint_sets

    return label_disjoint_sets(node_count, sources.astype(np.int64), targets.astype(np.int64))


def propagate_signs(node_count: int, sources: Array, targets: Array, votes: Array) -> tuple[Array, Array]:
    """Find signs s with s[source] s[target] vote > 0 on a maximum spanning forest of |votes|.

    Args:
        node_count: The number of nodes, n.
        sources: (e,) with `targets`, an edge list without repeats.
        votes: (e,) nonzero; positive if the edge's nodes should have the same sign.

    Returns:
        The (n,) int8 signs, and each node's connected component.
    """
    if (votes > 0).all():
        return np.ones(node_count, np.int8), label_components(node_count, sources, targets)
    graph = csr_array((votes, (sources, targets)), shape=(node_count, node_count))
    forest = minimum_spanning_tree(-abs(graph)).tocoo()
    # In the double cover, node i + n is node i flipped, and each tree splits into two opposite components.
    offsets = node_count * ((graph + graph.T)[forest.row, forest.col] < 0)
    cover_sources = np.concatenate([forest.row, forest.row + node_count])
    cover_targets = np.concatenate([forest.col + offsets, forest.col + node_count - offsets])
    labels = label_components(2 * node_count, cover_sources, cover_targets).reshape(2, node_count)
    signs = np.where(labels[0] < labels[1], 1, -1).astype(np.int8)
    return signs, np.unique(labels.min(axis=0), return_inverse=True)[1]


def find_outermost_vertex(vertices: Array) -> int:
    """Return the vertex farthest from the centroid: a search seed that is independent of vertex order."""
    return int(compute_norms(vertices - vertices.mean(axis=0)).argmax())
