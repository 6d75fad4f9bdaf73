"""The Laplacian rescaled for Chebyshev filters (Boscaini 2017, section 4.2.1)."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import diags_array, eye_array

from ....errors import UsageError
from ...core.arrays import Array, Sparse
from ...core.result import Result, result_class, vertex_operator, vertex_weights
from ...geometry.laplacian_matrices import LaplacianMatrices
from .laplacian import LaplacianBasedSpec

_TOLERANCE = 1e-4


@result_class
class RescaledOperator(Result):
    """A Laplacian whose spectrum is in [-1, 1].

    Attributes:
        operator: (n, n), 2 diag(1 / mass) stiffness / largest - I.
        largest: The largest eigenvalue of the Laplacian, rounded up by at most 0.01%.
        mass: (n,) vertex masses.
        unit: The characteristic length.
    """

    operator: Sparse = vertex_operator()
    largest: float
    mass: Array = vertex_weights()
    unit: float


@dataclass(frozen=True)
class RescaledLaplacian(LaplacianBasedSpec[RescaledOperator]):
    """The Laplacian with its spectrum mapped to [-1, 1], for Chebyshev filters.

    The smallest triangles determine the largest eigenvalue. On an uneven mesh, mass=degree spreads the
    spectrum more evenly, as in the normalised graph Laplacian of Defferrard et al. 2016.
    """

    kind = "rescaled-laplacian"
    result = RescaledOperator

    def check(self) -> None:
        if self.mass == "consistent":
            raise UsageError("mass=consistent has a dense inverse; expected mass=lumped or mass=degree")
        super().check()

    def compute(self, matrices: LaplacianMatrices) -> RescaledOperator:
        stiffness, mass = matrices.stiffness, matrices.mass
        largest = _estimate_largest_eigenvalue(stiffness, mass)
        operator = diags_array(2 / (largest * mass)) @ stiffness - eye_array(len(mass))
        return RescaledOperator(operator.sorted_indices(), largest, mass, matrices.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 2 * (self.needs()[0].estimated_bytes(vertex_count, face_count) or 0) // 3 + 4 * vertex_count


def _estimate_largest_eigenvalue(stiffness: Sparse, mass: Array) -> float:
    """Lanczos converges from below, so its tolerance is added to keep the rescaled spectrum in [-1, 1]."""
    from scipy.sparse.linalg import eigsh

    # Normalize the matrix, because ARPACK's tolerance is not relative for very small eigenvalues.
    max_diagonal = (stiffness.diagonal() / mass).max()
    scaling = diags_array((max_diagonal * mass) ** -0.5)
    symmetric = scaling @ stiffness @ scaling
    start = np.random.default_rng(0).normal(size=len(mass))
    (value,) = eigsh(symmetric, 1, which="LA", v0=start, tol=_TOLERANCE, return_eigenvectors=False)
    return float(max_diagonal * value * (1 + _TOLERANCE))
