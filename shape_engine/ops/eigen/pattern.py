"""Validation of sparse symmetric matrices, and the sparsity pattern that several of them can share."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ...errors import ShapeError
from ..core.arrays import Array, Sparse
from .ldl.numeric import Factors
from .ldl.panels import Panels, compute_panels
from .threads import get_thread_count

# The asymmetry or indefiniteness that assembly in float32 can cause, relative to the diagonal.
ROUNDING_TOLERANCE = 5e-7


def validate_matrix(matrix: Sparse, name: str) -> Sparse:
    """Return a float64 CSR copy of `matrix` with sorted indices, no duplicates and no explicit zeros.

    Raises:
        ShapeError: If `matrix` is not square, real and finite. The message calls it `name`.
    """
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ShapeError(f"`{name}` has shape {shape}; expected a square matrix")
    if np.iscomplexobj(matrix):
        raise ShapeError(f"`{name}` is complex; expected a real matrix")
    matrix = sparse.csr_array(matrix, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all():
        row = matrix.tocoo().row[np.argmin(np.isfinite(matrix.data))]
        raise ShapeError(f"`{name}` contains NaN or infinity, first in row {row}; expected finite values")
    return matrix


class Pattern:
    """A symmetric CSR sparsity pattern. A matrix on it is represented by its entries (nnz,) in CSR order.

    Args:
        matrix: A structurally symmetric CSR matrix (n, n) with sorted indices and a full diagonal.

    Attributes:
        rows, columns: (nnz,) the coordinates of each entry.
        diagonal: (n,) the indices of the diagonal entries.
    """

    def __init__(self, matrix: Sparse) -> None:
        self.size: int = matrix.shape[0]
        self.thread_count = get_thread_count(self.size)
        self.indptr: Array = matrix.indptr.astype(np.int64)
        self.columns: Array = matrix.indices.astype(np.int64)
        self.rows = np.repeat(np.arange(self.size), np.diff(self.indptr))
        self.diagonal = np.flatnonzero(self.rows == self.columns)

    @classmethod
    def from_matrices(cls, *matrices: Sparse) -> Self:
        """Return the union of the patterns of validated `matrices`, their transposes and the identity."""
        union = sum(map(abs, matrices), sparse.eye_array(matrices[0].shape[0], format="csr"))
        return cls(union + union.T)

    def to_matrix(self, entries: Array) -> Sparse:
        """Return the CSR matrix (n, n) with `entries` (nnz,)."""
        return sparse.csr_array((entries, self.columns, self.indptr), shape=(self.size, self.size))

    def extract_entries(self, matrix: Sparse, name: str) -> Array:
        """Return the symmetrized entries (nnz,) of a validated `matrix` whose nonzeros are in the pattern.

        Raises:
            ShapeError: If the asymmetry exceeds ROUNDING_TOLERANCE. The message calls the matrix `name`.
        """
        entries = matrix[self.rows, self.columns] if matrix.nnz < len(self.columns) else matrix.data
        transposed = entries[self._transpose_indices]
        if np.array_equal(entries, transposed):
            return np.asarray(entries)
        roots = np.sqrt(np.abs(entries[self.diagonal]))
        invalid = np.abs(entries - transposed) > ROUNDING_TOLERANCE * roots[self.rows] * roots[self.columns]
        if invalid.any():
            index = invalid.argmax()
            actual = f"entry ({self.rows[index]}, {self.columns[index]}) is {entries[index]:g}"
            raise ShapeError(
                f"`{name}` is not symmetric: {actual}, but its transpose is {transposed[index]:g}"
            )
        return np.asarray((entries + transposed) / 2)

    @cached_property
    def _transpose_indices(self) -> Array:
        return np.asarray(self.to_matrix(np.arange(len(self.columns))).tocsc().data)

    @cached_property
    def panels(self) -> Panels:
        """The symbolic factorization."""
        return compute_panels(self.indptr, self.columns, self.thread_count)

    @cached_property
    def factors(self) -> Factors:
        """The storage for one numeric factorization; each factorization overwrites the previous one."""
        return Factors(self.indptr, self.columns, self.panels, self.thread_count)

    def try_factor_definite(self, entries: Array) -> bool:
        """Overwrite `factors` with those of `entries` (nnz,), and return whether all pivots are positive."""
        self.factors.factor(entries)
        return bool((self.factors.pivots > 0).all())
