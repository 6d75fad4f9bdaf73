"""The public interface of the eigensolver for W x = lambda M x: validation and post-processing."""

from collections.abc import Iterable, Iterator
from numbers import Integral
from operator import call
from typing import cast

import numpy as np
from scipy import sparse

from ...errors import ShapeError, UsageError
from ..core.arrays import Array, Sparse
from ..core.jit import kernel
from .components import solve_by_component
from .pattern import Pattern, validate_matrix
from .pencil import ConvergenceError, Domain, Pencil
from .threads import limit_blas_threads, map_in_threads


def eigenpairs(stiffness: Sparse, mass: Array | Sparse, k: int) -> tuple[Array, Array]:
    """Compute the `k` lowest eigenpairs of W x = lambda M x, and verify that none is missing.

    The method is shifted block Lanczos with spectrum slicing (Grimes, Lewis and Simon, 1994).

    Args:
        stiffness: W (n, n), sparse, symmetric and positive semi-definite.
        mass: M, as lumped masses (n,) or as a sparse symmetric positive definite matrix (n, n). A vertex
            with neither mass nor stiffness is excluded, and its row of the eigenvectors is zero.
        k: The number of eigenpairs, from 1 to the number of vertices with mass.

    Returns:
        The float64 eigenvalues (k,), ascending, and the float32 eigenvectors X (n, k), with X' M X = I.
        In each column the entry of largest magnitude is positive.

    Raises:
        UsageError: If `k` is not a positive integer.
        ShapeError: If a matrix violates the conditions above or is not finite, or `k` is too large.
        ConvergenceError: If the solver fails. A partial spectrum is never returned.
    """
    return next(eigenpairs_of_family([stiffness], mass, k))


def eigenpairs_of_family(
    stiffnesses: Iterable[Sparse], mass: Array | Sparse, k: int
) -> Iterator[tuple[Array, Array]]:
    """Yield `eigenpairs(stiffness, mass, k)` for each of `stiffnesses`, lazily.

    Consecutive matrices with the same sparsity pattern share the ordering and the symbolic factorization.
    The arguments, results and errors are those of `eigenpairs`.
    """
    if not isinstance(k, Integral) or k < 1:
        raise UsageError(f"`k` is {k!r}; expected an integer of at least 1")
    mass = _validate_mass(mass)
    has_mass = mass.diagonal() > 0
    mass = _remove_massless(mass, has_mass, "mass")
    analysed = None
    for matrix in stiffnesses:
        stiffness = _remove_massless(validate_matrix(matrix, "stiffness"), has_mass, "stiffness")
        if k > stiffness.shape[0]:
            raise ShapeError(f"`k` is {k}; expected at most {stiffness.shape[0]} eigenpairs, one per vertex")
        if analysed is None or not _has_same_pattern(stiffness, analysed):
            pencil, analysed = _create_pencil(stiffness, mass), stiffness
        else:
            pencil = Pencil(pencil.domain, pencil.pattern.extract_entries(stiffness, "stiffness"))
        values, vectors = solve_by_component(pencil, int(k))
        _check_orthonormal(vectors, mass, pencil.pattern.thread_count)
        _normalize_signs(vectors, np.zeros(k, np.float32))
        if not has_mass.all():
            vectors, compact = np.zeros((len(has_mass), k), np.float32), vectors
            vectors[has_mass] = compact
        yield values, vectors


def _validate_mass(mass: Array | Sparse) -> Sparse:
    if np.ndim(mass) == 1:
        n = len(mass)
        mass = sparse.csr_array((mass, np.arange(n), np.arange(n + 1)), shape=(n, n))
    mass = validate_matrix(mass, "mass")
    if (diagonal := mass.diagonal()).min(initial=0) < 0:
        raise ShapeError(f"`mass` is {diagonal.min():g} at vertex {diagonal.argmin()}; expected at least 0")
    return mass


def _remove_massless(matrix: Sparse, has_mass: Array, name: str) -> Sparse:
    """Remove the rows and columns of the vertices without mass, which must be empty."""
    if matrix.shape[0] != len(has_mass):
        raise ShapeError(f"`{name}` has {matrix.shape[0]} rows; expected {len(has_mass)}, as in `mass`")
    if has_mass.all():
        return matrix
    has_entries = np.diff(matrix.indptr) > 0
    has_entries[matrix.indices] = True
    if (invalid := has_entries & ~has_mass).any():
        raise ShapeError(f"vertex {invalid.argmax()} has no mass, but has nonzero entries in `{name}`")
    return matrix[has_mass][:, has_mass]


def _has_same_pattern(a: Sparse, b: Sparse) -> bool:
    return np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def _create_pencil(stiffness: Sparse, mass: Sparse) -> Pencil:
    pattern = Pattern.from_matrices(stiffness, mass)

    def prepare_pencil() -> Pencil:
        domain = Domain(pattern, pattern.extract_entries(mass, "mass"))
        _ = domain.component_labels
        return Pencil(domain, pattern.extract_entries(stiffness, "stiffness"))

    # The ordering is single-threaded, so the setup that does not depend on it runs concurrently.
    jobs = [prepare_pencil, lambda: pattern.panels] if pattern.thread_count > 1 else [prepare_pencil]
    pencil = cast(Pencil, map_in_threads(pattern.thread_count, call, jobs)[0])
    if not pencil.domain.is_lumped and not pattern.try_factor_definite(pencil.domain.mass):
        raise ShapeError("`mass` is not positive definite")
    return pencil


def _check_orthonormal(vectors: Array, mass: Sparse, thread_count: int) -> None:
    """The error bounds assume X' M X = I. Test |X w|_M = |w| for one pseudorandom w, in O(n k)."""
    weights = np.cos(np.arange(vectors.shape[1]) ** 2).astype(np.float32)
    with limit_blas_threads(thread_count):
        combination = (vectors @ weights).astype(np.float64)
        squared_norm = combination @ (mass @ combination)
    if not (error := abs(squared_norm / (weights @ weights) - 1)) < 1e-5:
        raise ConvergenceError(f"the eigenvectors have an orthonormality error of {error:g}; expected < 1e-5")


@kernel(_nrt=False)
def _normalize_signs(vectors: Array, peaks: Array) -> None:
    """Make each column's entry of largest magnitude positive, which is independent of the vertex order."""
    for row in range(len(vectors)):
        for column in range(len(peaks)):
            entry, peak = vectors[row, column], peaks[column]
            peaks[column] = entry if abs(entry) > abs(peak) else peak
    for row in range(len(vectors)):
        for column in range(len(peaks)):
            vectors[row, column] *= np.float32(-1 if peaks[column] < 0 else 1)
