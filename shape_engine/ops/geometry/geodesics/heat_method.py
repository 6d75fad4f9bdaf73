"""Geodesic distances by the heat method (Crane et al. 2013)."""

import numpy as np
from scipy.sparse import diags_array

from ...core.arrays import Array
from ...core.jit import kernel
from ...core.surface import Surface
from ...eigen import Factorisation
from ..elements import Elements
from ..laplacian_matrices import LaplacianMatrices

# Heat decays by a factor of e per sqrt(time) of distance, and float64 underflows near e^-700.
_MAX_DECAY_EXPONENT = 500


class HeatMethod:
    """Diffuse heat for a short time, normalize its gradient, and solve a Poisson equation for the distance.

    Args:
        surface: A mesh or point cloud.
        matrices: The Laplacian for the diffusion, which must have no negative edge weight.
        labels: (n,) each vertex's connected component.
        spacing: The mean edge length, whose square is the diffusion time unless the heat would underflow.
        extent: An upper bound on the geodesic distances.
    """

    def __init__(
        self, surface: Surface, matrices: LaplacianMatrices, labels: Array, spacing: float, extent: float
    ) -> None:
        self._surface, self._elements = surface, Elements(surface)
        time = max(spacing, extent / _MAX_DECAY_EXPONENT) ** 2
        self._heat = Factorisation((diags_array(matrices.mass / time) + matrices.stiffness).tocsr())
        # The potential is defined up to a constant on each component, so pin one vertex of each.
        pinned = np.bincount(np.unique(labels, return_index=True)[1], minlength=len(labels)).astype(float)
        self._poisson = Factorisation((self._elements.compute_stiffness() + diags_array(pinned)).tocsr())

    def compute_distances(self, sources: Array) -> Array:
        """Return (n, s) distances from the (s,) `sources`, valid only on each source's component."""
        columns, elements = np.arange(len(sources)), self._elements
        impulses = np.zeros((len(self._surface.vertices), len(sources)))
        impulses[sources, columns] = 1
        heat = self._heat.solve(impulses)
        divergence = _compute_divergence(self._surface.triangles, elements.gradients, elements.areas, heat)
        potential = self._poisson.solve(divergence)
        return np.asarray(potential[sources, columns] - potential)


@kernel(fastmath={"contract"}, error_model="numpy")
def _compute_divergence(triangles: Array, gradients: Array, areas: Array, heat: Array) -> Array:
    """Return (n, s): the integral of each hat function's gradient against each column's unit gradient."""
    divergence, flux_x, flux_y = np.zeros(heat.shape), np.empty(heat.shape[1]), np.empty(heat.shape[1])
    for face in range(len(triangles)):
        a, b, c = triangles[face, 0], triangles[face, 1], triangles[face, 2]
        u, v = gradients[face, 1], gradients[face, 2]
        for column in range(heat.shape[1]):
            # Rescale first: far from the source, the square of the heat underflows.
            scale = 1 / (abs(heat[a, column]) + abs(heat[b, column]) + abs(heat[c, column]) + 1e-300)
            delta_b = scale * (heat[b, column] - heat[a, column])
            delta_c = scale * (heat[c, column] - heat[a, column])
            x, y = delta_b * u.real + delta_c * v.real, delta_b * u.imag + delta_c * v.imag
            scale = areas[face] / np.sqrt(x * x + y * y + 1e-300)
            flux_x[column], flux_y[column] = scale * x, scale * y
        for corner in range(3):
            vertex, gradient = triangles[face, corner], gradients[face, corner]
            for column in range(heat.shape[1]):
                divergence[vertex, column] += flux_x[column] * gradient.real + flux_y[column] * gradient.imag
    return divergence
