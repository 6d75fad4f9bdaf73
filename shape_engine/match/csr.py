"""Helpers for CSR matrices."""

import numpy as np

from ..ops.core.arrays import Array, Sparse

type CsrArrays = tuple[Array, Array, Array]


def get_csr_arrays(matrix: Sparse) -> CsrArrays:
    """Return `(indptr, indices, data)`, the form in which a numba kernel takes a matrix."""
    return matrix.indptr, matrix.indices, matrix.data


def repeat_per_entry(matrix: Sparse, row_values: Array) -> Array:
    """Expand `row_values` (rows,) to (nnz,), so that each stored entry gets the value of its row."""
    return np.repeat(row_values, np.diff(matrix.indptr))


def normalize_rows(matrix: Sparse) -> Sparse:
    """Scale each row to unit Euclidean norm, in place, and return the matrix."""
    matrix.data /= repeat_per_entry(matrix, np.sqrt((matrix**2).sum(axis=1)))
    return matrix
