"""Smoothing by one implicit Euler step of the heat equation."""

from scipy.sparse import diags_array

from ...core.arrays import Array
from ...geometry.laplacian_matrices import LaplacianMatrices


def smooth_values(values: Array, matrices: LaplacianMatrices, length: float) -> Array:
    """Return the vertex field `values` (n, c), smoothed over `length` units."""
    return solve_heat_step(matrices.mass[:, None] * values, matrices, length)


def solve_heat_step(integrals: Array, matrices: LaplacianMatrices, length: float) -> Array:
    """Solve (mass + (length unit)^2 stiffness) x = integrals.

    Args:
        integrals: (n, c), a field integrated over the area of each vertex.
        matrices: The Laplacian, which also supplies the characteristic length `unit`.
        length: The smoothing length, in units.

    Returns:
        x, (n, c).
    """
    from ...eigen import Factorisation

    system = diags_array(matrices.mass) + (length * matrices.unit) ** 2 * matrices.stiffness
    return Factorisation(system.tocsr()).solve(integrals)
