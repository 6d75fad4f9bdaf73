"""Maps between two shapes whose vertices have distributions over the same labels (Rodolà et al. 2014)."""

import numpy as np
from scipy.sparse import csr_array

from ..ops.core.arrays import Array, Sparse
from ..ops.core.jit import kernel
from .csr import CsrArrays, get_csr_arrays, repeat_per_entry

# A label that is spread over more vertices is uninformative, and the time is proportional to this number.
_MAX_VERTICES_PER_LABEL = 32


def keep_top_k_per_row(matrix: Sparse, count: int) -> Sparse:
    """Return a copy of the CSR `matrix` with only the `count` largest entries of each row."""
    mask = _mark_top_k(matrix.indptr, matrix.data, count)
    indptr = np.concatenate([[0], np.cumsum(np.minimum(np.diff(matrix.indptr), count))])
    return csr_array((matrix.data[mask], matrix.indices[mask], indptr), shape=matrix.shape)


def compute_vertex_posteriors(labels: Sparse) -> Sparse:
    """Apply Bayes' rule with a uniform prior, keeping the 32 most probable vertices of each label.

    Args:
        labels: CSR (n, label_count), P(label | vertex).

    Returns:
        CSR (label_count, n), P(vertex | label).
    """
    posteriors = keep_top_k_per_row(csr_array(labels.T), _MAX_VERTICES_PER_LABEL)
    totals = posteriors.sum(axis=1)
    posteriors.data = posteriors.data / repeat_per_entry(posteriors, np.where(totals > 0, totals, 1))
    return posteriors


def composed_map(source_labels: Sparse, target_labels: Sparse) -> Array:
    """Match each source vertex x to the y that maximizes P(y | x) = sum_l P(y | l) P(l | x).

    Args:
        source_labels: CSR (n, label_count), P(l | x).
        target_labels: CSR (m, label_count), P(l | y).

    Returns:
        (n,) target vertex indices; -1 where the target has none of the labels of x.
    """
    posteriors = compute_vertex_posteriors(target_labels)
    return _find_row_argmax(get_csr_arrays(source_labels), get_csr_arrays(posteriors), posteriors.shape[1])


@kernel()
def _mark_top_k(indptr: Array, data: Array, count: int) -> Array:
    mask = np.ones(len(data), np.bool_)
    for row in range(len(indptr) - 1):
        start, stop = indptr[row], indptr[row + 1]
        if stop - start > count:
            mask[start + np.argsort(-data[start:stop], kind="mergesort")[count:]] = False
    return mask


@kernel()
def _find_row_argmax(left: CsrArrays, right: CsrArrays, column_count: int) -> Array:
    """Return the argmax of each row of `left @ right`, with only one row of the product in memory."""
    (indptr, labels, weights), (right_indptr, vertices, factors) = left, right
    argmax = np.full(len(indptr) - 1, -1)
    sums, written_by = np.zeros(column_count), np.full(column_count, -1)
    for row in range(len(argmax)):
        maximum = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            for other in range(right_indptr[labels[entry]], right_indptr[labels[entry] + 1]):
                vertex = vertices[other]
                total = weights[entry] * factors[other] + (sums[vertex] if written_by[vertex] == row else 0.0)
                sums[vertex], written_by[vertex] = total, row
                if total > maximum:
                    maximum, argmax[row] = total, vertex
    return argmax
