"""Spectrum slicing: the lowest eigenpairs of a large connected pencil, verified by an inertia count.

Each slice puts its shift among the requested eigenvalues, where Lanczos needs a third fewer vectors than
with a shift below them. One slice usually suffices. More are needed for a large k, for a multiplicity above
the block size, and for eigenvalues of very different magnitudes.
"""

import numpy as np

from ..core.arrays import Array, compute_dots
from .blocks import BLOCK
from .lanczos import Lanczos, RitzPairs
from .pencil import ZERO_THRESHOLD, ConvergenceError, Pencil
from .shifts import MIN_SHIFT, find_shift

# The maximum residual, relative to the eigenvalue of the shift-invert operator.
_TOLERANCE = 2e-5
# Beyond this many eigenpairs, the dense eigendecomposition of T costs more than another slice.
_MAX_SLICE_SIZE = 400
# Eigenvalues below this fraction of the shift lose digits to cancellation when the shift is added back.
_CANCELLATION_RATIO = 1e-5
# Below this fraction of the shift, no significant digit remains.
_NOISE_RATIO = 1e-10
_MAX_RETRIES = 6


def solve_by_slicing(pencil: Pencil, k: int) -> tuple[Array, Array]:
    """Compute the `k` lowest eigenpairs by shift-invert block Lanczos.

    Returns:
        The eigenvalues (k,), ascending, in multiples of `pencil.unit`, and the float32 eigenvectors (n, k).

    Raises:
        ShapeError: If a slice fails and the stiffness matrix is not positive semi-definite.
        ConvergenceError: If more than _MAX_RETRIES consecutive slices make no progress.
    """
    values, vectors = np.empty(0), np.empty((pencil.pattern.size, 0), np.float32)
    rng = np.random.default_rng(0)
    slice_size, retries, rtol = max(k, BLOCK), 0, 0.3
    while retries <= _MAX_RETRIES:
        slice_size = min(slice_size, _MAX_SLICE_SIZE)
        shift, below_count = find_shift(pencil, 0.48 * slice_size, 0.66 * slice_size, values, rtol)
        new_values, new_vectors = _solve_slice(pencil, shift, below_count, slice_size, values, vectors, rng)
        inaccurate_count = int(np.count_nonzero(new_values < _CANCELLATION_RATIO * shift))
        if 1 < inaccurate_count < slice_size and shift > MIN_SHIFT:
            slice_size = inaccurate_count
            continue
        if not len(new_values) or (len(values) == k and new_values[0] >= values[-1]):
            # A smaller slice with a closer shift separates its eigenvalues better from the rest.
            pencil.check_semidefinite()
            slice_size, retries, rtol = max(slice_size // 4, 1), retries + 1, max(rtol / 30, 1e-10)
            continue
        if len(values):
            new_values, new_vectors = np.append(values, new_values), np.hstack([vectors, new_vectors])
            order = np.argsort(new_values, kind="stable")
            new_values, new_vectors = new_values[order], new_vectors.take(order, axis=1)
        values, vectors = new_values[:k], np.ascontiguousarray(new_vectors[:, :k])
        slice_size, retries = k - len(values) or min(_count_missing(pencil, values, vectors[:, -1]), k), 0
        if not slice_size:
            return values, vectors
    raise ConvergenceError(f"the eigensolver did not converge to the lowest {k} eigenpairs")


def _solve_slice(
    pencil: Pencil,
    shift: float,
    below_count: int,
    slice_size: int,
    locked_values: Array,
    locked_vectors: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return those of the `slice_size` lowest unlocked eigenpairs that converge, in ascending order."""
    max_capacity = pencil.pattern.size - len(locked_values) - 2 * BLOCK
    capacity = min(3 * slice_size + 160, max_capacity) // BLOCK * BLOCK
    lanczos = Lanczos(pencil.domain, locked_vectors, capacity, rng)
    locked_gap = np.abs(locked_values - shift).min(initial=np.inf)
    # The basis sizes that surface Laplacians need for the eigenvalues above and below the shift.
    basis_size = max(slice_size + 1.25 * (slice_size - below_count) + 56, 2.3 * below_count + 72)
    while True:
        while lanczos.size < min(basis_size, capacity):
            lanczos.step()
        ritz = lanczos.compute_ritz_pairs()
        with np.errstate(divide="ignore"):
            values = shift + 1 / ritz.values
        lowest = np.argsort(values)[:slice_size]
        converged = lowest[_is_converged(ritz, shift, below_count, locked_gap)[lowest]]
        if len(converged) == slice_size or lanczos.size == capacity:
            break
        basis_size = lanczos.size + max(2 * (slice_size - len(converged)), BLOCK)
    if not len(converged):
        return values[:0], locked_vectors[:, :0]
    values[np.abs(values) < _NOISE_RATIO * shift] = 0
    return values[converged], lanczos.compute_ritz_vectors(ritz.coordinates[:, converged])


def _is_converged(ritz: RitzPairs, shift: float, below_count: int, locked_gap: float) -> Array:
    """Mask the accurate pairs. A relative residual r bounds an eigenvalue's error by r |lambda - shift|."""
    moduli = np.abs(ritz.values)
    # Once all eigenvalues below the shift have converged, no cluster is unresolved and errors are O(r^2).
    is_complete = np.count_nonzero((ritz.values < 0) & (ritz.residuals < _TOLERANCE * moduli)) == below_count
    rtol = np.clip(_TOLERANCE * np.abs(1 + shift * ritz.values), 1e-6 if is_complete else 1e-9, _TOLERANCE)
    # Rounding errors of the pairs nearest to the shift, locked or not, dominate pairs that are much farther.
    is_resolved = (moduli > 1e-6 * moduli.max()) & (moduli * locked_gap > 1e-3)
    return np.asarray((ritz.residuals <= rtol * moduli) & is_resolved)


def _count_missing(pencil: Pencil, values: Array, last_vector: Array) -> int:
    """Count the eigenvalues that are absent from `values` and below values[-1] by more than its error."""
    rounding_error = 1e-15 * float(compute_dots(pencil.diagonal, (last_vector / pencil.domain.scale) ** 2))
    margin = 2e-6 * abs(values[-1]) + ZERO_THRESHOLD + rounding_error
    for multiple in (1, 2.5):
        shift, count = pencil.factor_near(values[-1] - multiple * margin, 1.5 * margin, 1e9)
        # A negative count means that a computed eigenvalue is within its error of the shift.
        if (missing_count := count - int(np.count_nonzero(values < shift))) >= 0:
            return missing_count
    raise ConvergenceError(f"the eigensolver found {-missing_count} more eigenvalues than the inertia allows")
