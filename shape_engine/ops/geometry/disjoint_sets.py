"""Connected components of an edge list, by union-find."""

import numpy as np

from ..core.arrays import Array
from ..core.jit import kernel


@kernel()
def label_disjoint_sets(node_count: int, sources: Array, targets: Array) -> Array:
    """The kernel of `graphs.label_components`."""
    # Invariant: parents[node] <= node.
    parents = np.arange(node_count)
    for edge in range(len(sources)):
        source_root, target_root = _find_root(parents, sources[edge]), _find_root(parents, targets[edge])
        parents[max(source_root, target_root)] = min(source_root, target_root)
    labels, set_count = np.empty(node_count, np.int32), 0
    for node in range(node_count):
        labels[node] = set_count if parents[node] == node else labels[parents[node]]
        set_count += parents[node] == node
    return labels


@kernel(inline="always")
def _find_root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
