"""Block Lanczos iteration on the shift-invert operator (W - shift M)^-1 M."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from ..core.arrays import Array
from .basis import Basis
from .blocks import BLOCK, RowBands, make_zero_block
from .pencil import ConvergenceError, Domain
from .threads import limit_blas_threads


class RitzPairs(NamedTuple):
    """Approximate eigenpairs of the shift-invert operator, whose eigenvalues are 1 / (lambda - shift)."""

    values: Array  # (m,)
    coordinates: Array  # (m, m) in the Lanczos basis
    residuals: Array  # (m,) the norm of operator @ x - value * x


class Lanczos:
    """Builds an M-orthonormal Q and a block tridiagonal T with operator Q = Q T + a residual block.

    The three-term recurrence runs in float64. Each new block is then reorthogonalized against all earlier
    blocks and the locked vectors in float32. That correction is small, so T keeps nearly full precision.

    Args:
        domain: The mass matrix and the pattern, whose `factors` must contain W - shift M.
        locked: (n, c) converged eigenvectors to deflate.
        capacity: The maximum number of Lanczos vectors, a multiple of BLOCK. `size` is the current number.
        rng: Generates the starting block, and replacement vectors after a breakdown.
    """

    def __init__(self, domain: Domain, locked: Array, capacity: int, rng: np.random.Generator) -> None:
        self._domain, self._rng, self._n = domain, rng, domain.pattern.size
        self._previous, self._current, self._next = (make_zero_block(self._n) for _ in range(3))
        self._bands = RowBands(self._n, domain.pattern.thread_count)
        self._basis = Basis(self._bands, capacity + locked.shape[1] + BLOCK)
        self._tridiagonal = np.zeros((capacity + BLOCK, capacity))
        self._coupling = np.zeros((BLOCK, BLOCK))
        self.size = 0

        order = domain.pattern.panels.order
        for start in range(0, locked.shape[1], BLOCK):
            chunk = locked[order, start : start + BLOCK] / domain.scale[order, None]
            self._next[: self._n] = np.pad(chunk, [(0, 0), (0, BLOCK - chunk.shape[1])])
            self._basis.append(self._next)
        # One solve damps the high frequencies, which would otherwise persist at vertices of tiny mass.
        self._current[: self._n] = rng.random((self._n, BLOCK)) - 0.5
        domain.pattern.factors.solve(self._current)
        self._orthonormalize(self._current, self._previous)

    def step(self) -> None:
        """Extend Q and T by one block.

        Raises:
            ConvergenceError: If the new block cannot be orthonormalized.
        """
        previous, current, new = self._previous, self._current, self._next
        self._bands.map(np.copyto, new, self._domain.apply_mass(current))
        self._domain.pattern.factors.solve(new)
        self._bands.subtract_product(new, previous, self._coupling.T)
        diagonal, self._coupling = self._orthonormalize(new, current)
        # Appended last: T relies on adjacent blocks being orthogonal in float64, and the basis is float32.
        self._basis.append(current)

        start, self.size = self.size, self.size + BLOCK
        self._tridiagonal[start : self.size, start : self.size] = (diagonal + diagonal.T) / 2
        self._tridiagonal[self.size : self.size + BLOCK, start : self.size] = self._coupling
        self._previous, self._current, self._next = current, new, previous

    def compute_ritz_pairs(self) -> RitzPairs:
        """Return the eigenpairs of T, ascending, with their residual norms."""
        with limit_blas_threads(self._bands.thread_count):
            values, coordinates = np.linalg.eigh(self._tridiagonal[: self.size, : self.size], "L")
        return RitzPairs(values, coordinates, np.linalg.norm(self._coupling @ coordinates[-BLOCK:], axis=0))

    def compute_ritz_vectors(self, coordinates: Array) -> Array:
        """Return the float32 vectors (n, c) for `coordinates` (size, c), unpermuted and unscaled."""
        return self._basis.combine_columns(coordinates, self._domain.pattern.panels.order, self._domain.scale)

    def _orthonormalize(self, block: Array, previous: Array) -> tuple[Array, Array]:
        """Orthonormalize `block` in place, against itself, the block `previous` and the basis.

        Returns A and B such that the input equals previous @ A + block @ B, up to its part in the basis.
        """
        apply_mass, bands = self._domain.apply_mass, self._bands
        overlap = diagonal = bands.compute_gram(apply_mass(previous), block)
        coupling = np.eye(BLOCK)
        for _ in range(12):
            bands.subtract_product(block, previous, overlap)
            removed_norm = self._basis.project_out(block, apply_mass(block))
            squares, rotation, _ = lapack.dsyev(bands.compute_gram(block, apply_mass(block)))
            noise = 1e-14 * squares[-1] + 1e-60
            norms = np.sqrt(np.maximum(squares, noise))
            bands.multiply(block, rotation / norms)
            coupling = (rotation * norms).T @ coupling
            # Normalization amplifies the rounding error of each subtraction, so repeat if a norm is small.
            min_norm = max(norms[-1] / 30, 2 * removed_norm, 1e-5 * np.abs(overlap).max())
            if squares[0] > max(min_norm**2, noise):
                return diagonal, coupling
            # Breakdown: repeated eigenvalues make the block rank-deficient. Random vectors restore its rank.
            is_null = (np.abs(coupling).max(axis=1) <= 1e-13 * np.abs(diagonal).max()) & (squares < noise)
            block[: self._n, is_null] = self._rng.standard_normal((self._n, is_null.sum())) / self._n**0.5
            coupling[is_null] = 0
            overlap = bands.compute_gram(apply_mass(previous), block)
        raise ConvergenceError(f"the eigensolver could not extend its Lanczos basis of {self.size} vectors")
