"""The dense eigensolver for small pencils."""

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular

from ..core.arrays import Array
from .pattern import ROUNDING_TOLERANCE
from .pencil import ZERO_THRESHOLD, ConvergenceError, Pencil


def solve_dense(pencil: Pencil, k: int) -> tuple[Array, Array]:
    """Compute the `k` lowest eigenpairs from a full eigendecomposition.

    Returns:
        The eigenvalues (k,), ascending, in multiples of `pencil.unit`, and the float32 eigenvectors (n, k).

    Raises:
        ConvergenceError: If the Jacobi method is needed and fails.
    """
    # With the diagonal ascending, the reduction to standard form never adds a large row to a small one.
    order = np.argsort(pencil.diagonal, kind="stable")
    matrix = pencil.pattern.to_matrix(pencil.stiffness).toarray()[np.ix_(order, order)]
    if not pencil.domain.is_lumped:
        factor = cholesky(pencil.pattern.to_matrix(pencil.domain.mass).toarray()[np.ix_(order, order)])
        matrix = solve_triangular(factor, solve_triangular(factor, matrix, trans="T").T, trans="T")
    values, vectors = np.linalg.eigh(matrix)
    # The absolute error of eigh scales with the largest eigenvalue, which sliver triangles can make huge.
    error = 1e-15 * np.abs(values).max()
    if error > ZERO_THRESHOLD and error > min(1e-6 * values[1], 1e-10 * values[k - 1]):
        values, vectors = _solve_jacobi(pencil, matrix)
    else:
        values[np.abs(values) < error] = 0
    vectors = vectors[:, :k] if pencil.domain.is_lumped else solve_triangular(factor, vectors[:, :k])
    return values[:k], (pencil.domain.scale[:, None] * vectors[np.argsort(order)]).astype(np.float32, "C")


def _solve_jacobi(pencil: Pencil, matrix: Array) -> tuple[Array, Array]:
    """Jacobi's method has high relative accuracy on graded matrices (Demmel and Veselic, 1992)."""
    pencil.check_semidefinite()
    for shift in (1e3 * ROUNDING_TOLERANCE, 1.0, 1e3):
        factor, info = lapack.dpotrf(matrix + shift * np.eye(len(matrix)))
        if not info:
            sigmas, _, vectors, work, _, info = lapack.dgejsv(factor, joba=0, jobu=3, jobv=0, jobr=0, jobp=0)
        if not info:
            return (sigmas[::-1] * work[0] / work[1]) ** 2 - shift, vectors[:, ::-1]
    raise ConvergenceError(f"the dense eigensolver did not converge (LAPACK info={info})")
