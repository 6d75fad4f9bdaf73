"""A forest as flat arrays, and its predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from ....errors import EngineError
from ....match.soft_labels import keep_top_k_per_row
from ....ops.core.arrays import Array, Sparse
from ....ops.core.jit import kernel

_BLOCK_SIZE = 4096


class Trees(NamedTuple):
    """Decision trees whose nodes share one set of arrays.

    From node i a sample moves to `next_nodes[i]` if its feature `columns[i]` is below `thresholds[i]`, and
    otherwise to `next_nodes[i] + 1`.

    Attributes:
        roots: (trees,) index of each tree's root node.
        next_nodes: (nodes,) index of the left child, or -1 - l for the leaf l.
        columns: (nodes,) the feature that each node tests.
        thresholds: (nodes,) the value that it compares the feature with.
        leaf_starts: (leaves + 1,) CSR offsets of each leaf's label distribution.
        labels: (entries,) the labels of those distributions.
        probabilities: (entries,) their probabilities.
    """

    roots: Array
    next_nodes: Array
    columns: Array
    thresholds: Array
    leaf_starts: Array
    labels: Array
    probabilities: Array

    @classmethod
    def concatenate(cls, forests: Sequence["Trees"]) -> "Trees":
        """Merge one or more forests, renumbering their nodes and leaves."""
        shifted: list[Trees] = []
        node_count = leaf_count = entry_count = 0
        for trees in forests:
            roots, nodes = trees.roots + node_count, trees.next_nodes
            nodes = np.where(nodes < 0, nodes - leaf_count, nodes + node_count)
            leaf_starts = trees.leaf_starts[1 if shifted else 0 :] + entry_count
            shifted.append(trees._replace(roots=roots, next_nodes=nodes, leaf_starts=leaf_starts))
            node_count, leaf_count = node_count + len(nodes), leaf_count + len(trees.leaf_starts) - 1
            entry_count += len(trees.labels)
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))

    def validate(self, column_count: int, label_count: int) -> None:
        """Check that every traversal stays in bounds and terminates.

        Args:
            column_count: Number of features per sample.
            label_count: Size of the label space.

        Raises:
            EngineError: The arrays do not describe such trees.
        """
        node_count, internal_nodes = len(self.next_nodes), np.flatnonzero(self.next_nodes >= 0)
        if not (
            all(array.ndim == 1 and array.size for array in self)
            and len(self.columns) == len(self.thresholds) == node_count
            and _is_in_range(self.roots, 0, node_count)
            and _is_in_range(self.next_nodes, 1 - len(self.leaf_starts), node_count - 1)
            and (self.next_nodes[internal_nodes] > internal_nodes).all()
            and _is_in_range(self.columns, 0, column_count)
            and _is_in_range(self.labels, 0, label_count)
            and self.leaf_starts[0] == 0
            and (self.leaf_starts[1:] > self.leaf_starts[:-1]).all()
            and self.leaf_starts[-1] == len(self.labels) == len(self.probabilities)
            and ((self.probabilities > 0) & (self.probabilities <= 1)).all()
        ):
            expected = f"trees over {column_count} features and {label_count} labels"
            raise EngineError(f"the forest's weights are corrupt; expected {expected}")

    def predict(self, features: Array, label_count: int, top_k: int) -> Sparse:
        """Average the label distributions of the leaves that each sample reaches.

        Args:
            features: (n, columns).
            label_count: Size of the label space.
            top_k: Number of largest probabilities to keep per sample.

        Returns:
            CSR (n, label_count).
        """
        leaf_count = len(self.leaf_starts) - 1
        leaf_labels = csr_array(
            (self.probabilities, self.labels, self.leaf_starts), (leaf_count, label_count)
        )
        blocks = []
        for start in range(0, len(features), _BLOCK_SIZE):
            leaves = _find_leaves(features[start : start + _BLOCK_SIZE], *self[:4])
            weights = np.full(leaves.size, 1 / len(self.roots), np.float32)
            indptr = np.arange(0, leaves.size + 1, len(self.roots))
            leaf_weights = csr_array((weights, leaves.ravel(), indptr), (len(leaves), leaf_count))
            blocks.append(keep_top_k_per_row(leaf_weights @ leaf_labels, top_k))
        return vstack(blocks, format="csr")


def _is_in_range(values: Array, start: int, stop: int) -> bool:
    return bool(start <= values.min() and values.max() < stop)


@kernel()
def _find_leaves(
    features: Array, roots: Array, next_nodes: Array, columns: Array, thresholds: Array
) -> Array:
    leaves = np.empty((len(features), len(roots)), np.int32)
    for tree, root in enumerate(roots):
        for row in range(len(features)):
            node = root
            while next_nodes[node] >= 0:
                node = next_nodes[node] + (0 if features[row, columns[node]] < thresholds[node] else 1)
            leaves[row, tree] = -1 - next_nodes[node]
    return leaves
