"""Sparse symmetric positive definite linear systems."""

import numpy as np

from ...errors import ShapeError
from ..core.arrays import Array, Sparse
from .blocks import BLOCK, make_zero_block
from .pattern import Pattern, validate_matrix


class Factorisation:
    """The L D L' factorization of a sparse matrix, computed once for many solves.

    Args:
        matrix: (n, n), symmetric positive definite, in any SciPy sparse format.

    Raises:
        ShapeError: If `matrix` is not square, real, finite, symmetric and positive definite.
    """

    def __init__(self, matrix: Sparse) -> None:
        matrix = validate_matrix(matrix, "matrix")
        pattern = Pattern.from_matrices(matrix)
        if not pattern.try_factor_definite(pattern.extract_entries(matrix, "matrix")):
            raise ShapeError("`matrix` is not positive definite")
        self._panels, self._factors = pattern.panels, pattern.factors

    def solve(self, rhs: Array) -> Array:
        """Return the float64 x with `matrix @ x = rhs`.

        Args:
            rhs: (n,) or (n, c); x has the same shape. Columns are solved eight at a time, at the cost of one.

        Raises:
            ShapeError: If `rhs` has another shape.
        """
        order, rank = self._panels.order, self._panels.rank
        rhs, n = np.asarray(rhs), len(order)
        if rhs.ndim not in (1, 2) or len(rhs) != n:
            raise ShapeError(f"`rhs` has shape {rhs.shape}; expected ({n},) or ({n}, c)")
        columns = rhs[:, None] if rhs.ndim == 1 else rhs
        solution, block = np.empty(columns.shape), make_zero_block(n)
        for start in range(0, columns.shape[1], BLOCK):
            chunk = columns[:, start : start + BLOCK]
            block[n:] = 0
            block[:n, : chunk.shape[1]] = chunk[order]
            self._factors.solve(block)
            solution[:, start : start + BLOCK] = block.take(rank, axis=0)[:, : chunk.shape[1]]
        return solution.reshape(rhs.shape)
