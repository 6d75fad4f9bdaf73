"""Linear finite elements on the triangles of a surface."""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ..core.arrays import Array, Sparse, normalize_vectors
from ..core.surface import Surface
from .triangles import compute_area_vectors, compute_triangle_areas, sum_at_corners

# The margin of every triangle inequality, as a fraction of the mean edge length (Sharp and Crane 2020).
MOLLIFICATION = 1e-5


def compute_vertex_areas(surface: Surface) -> Array:
    """Return the (n,) barycentric vertex areas: a third of the adjacent triangles' area, and never zero."""
    areas = compute_triangle_areas(surface.vertices, surface.triangles)
    areas = np.maximum(areas, MOLLIFICATION * areas.mean()) / (3 * surface.cover)
    return sum_at_corners(surface.triangles, areas, len(surface.vertices))


class Elements:
    """The mollified triangles of a surface, each in a complex plane with its first edge along the real axis.

    Attributes:
        areas: (m,) triangle areas, divided by `surface.cover` because a point cloud's triangles overlap.
        gradients: (m, 3) complex gradients of the three hat functions.
    """

    def __init__(self, surface: Surface) -> None:
        from .assembly import build_pattern, compute_mollified_lengths, flatten_triangles

        self._surface, self._vertex_count = surface, len(surface.vertices)
        lengths = compute_mollified_lengths(surface.vertices, surface.triangles, MOLLIFICATION)
        self._triangle_areas, self.gradients = flatten_triangles(lengths)
        self.areas: Array = self._triangle_areas / surface.cover
        pattern = build_pattern(surface.triangles, self._vertex_count)
        self._indptr, self._indices, self._edge_slots, self._diagonal_slots = pattern

    @cached_property
    def x(self) -> Array:
        """(m, 3) the real axis of each triangle's plane, in space."""
        sources, targets = self._surface.vertices[self._surface.triangles[:, :2].T]
        return normalize_vectors(targets - sources)

    @cached_property
    def y(self) -> Array:
        """(m, 3) the imaginary axis of each triangle's plane, in space."""
        surface = self._surface
        normals = compute_area_vectors(surface.vertices, surface.triangles) / self._triangle_areas[:, None]
        # A degenerate triangle has no normal, so it falls back on its vertex normals.
        normals += 1e-6 * surface.normals[surface.triangles].sum(axis=1)
        return normalize_vectors(np.cross(normals, self.x))

    def clamp_stiffness(self, max_ratio: float) -> Self:
        """Return a copy in which no triangle is stiffer than `max_ratio` times an equilateral one."""
        clamped = copy(self)
        max_areas = max_ratio * np.sqrt(3) / self._surface.cover / (abs(self.gradients) ** 2).sum(axis=1)
        clamped.areas = np.minimum(self.areas, max_areas)
        return clamped

    def compute_lumped_mass(self) -> Array:
        """Return the (n,) row sums of the consistent mass matrix."""
        return sum_at_corners(self._surface.triangles, self.areas / 3, self._vertex_count)

    def compute_consistent_mass(self) -> Sparse:
        """Return the (n, n) matrix M[i, j] = integral of hat_i hat_j (Boscaini 2017, equation 2.11)."""
        values = np.bincount(self._edge_slots.ravel(), np.repeat(self.areas / 12, 6), len(self._indices))
        values[self._diagonal_slots] = self.compute_lumped_mass() / 2
        return self._build_matrix(values)

    def compute_stiffness(self, mean: Array | float = 1.0, deviator: Array | complex = 0j) -> Sparse:
        """Return the (n, n) matrix W[i, j] = integral of grad(hat_i) . A grad(hat_j).

        The defaults give the cotangent matrix. All matrices of one instance have the same sparsity pattern.

        Args:
            mean: (m,) or a scalar. In each triangle the conductivity A has eigenvalues mean +- |deviator|.
            deviator: (m,) or a scalar, complex. Half its argument is the direction of the larger eigenvalue.
        """
        from .assembly import compute_stiffness_values

        conductivities = self.areas * mean, self.areas * np.asarray(deviator, complex)
        pattern = self._edge_slots, self._diagonal_slots, self._indptr
        return self._build_matrix(compute_stiffness_values(self.gradients, *conductivities, *pattern))

    def _build_matrix(self, values: Array) -> Sparse:
        return csr_array((values, self._indices, self._indptr), shape=(self._vertex_count,) * 2)
