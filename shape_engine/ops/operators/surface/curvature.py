"""Principal curvatures and their directions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array, compute_dots, compute_norms, normalize_vectors
from ...core.parameters import parameter
from ...core.result import Result, per_vertex, result_class
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.laplacian_matrices import LaplacianMatrices
from ...geometry.triangles import (
    compute_area_vectors,
    compute_opposite_edges,
    compute_tangent_axes,
    cross,
    sum_at_corners,
)
from ..spectral.laplacian import Laplacian
from ..spectral.smoothing import solve_heat_step

# A symmetric 3 x 3 tensor is represented by the six entries of its upper triangle.
_ROWS, _COLUMNS = np.triu_indices(3)


@result_class
class PrincipalCurvatures(Result):
    """Signed principal curvatures, positive where the surface is convex, with their frames.

    Attributes:
        maximum, minimum: (n,), at the surface's scale. The properties `mean` and `gaussian` derive from them.
        direction: (n, 3), the direction of `maximum`, up to sign. That of `minimum` is normals x direction.
        normals: (n, 3) unit normals.
    """

    maximum: Array = per_vertex()
    minimum: Array = per_vertex()
    direction: Array = per_vertex()
    normals: Array = per_vertex()

    @property
    def mean(self) -> Array:
        """(n,) mean curvature."""
        return np.asarray((self.maximum + self.minimum) / 2)

    @property
    def gaussian(self) -> Array:
        """(n,) Gaussian curvature."""
        return np.asarray(self.maximum * self.minimum)


def make_smoothing_parameter() -> float:
    """Declare the `smoothing` field of `Curvature`, or of a spec that depends on it."""
    return parameter(0.015, "the curvature's smoothing length, in units", at_least=0, at_most=1)


@dataclass(frozen=True)
class Curvature(Spec[PrincipalCurvatures]):
    """Principal curvatures, principal directions and normals.

    The shape operator is smoothed as a tensor over a fixed length, so the result does not depend on the
    resolution. Directions are extracted afterwards, because they have no sign and cannot be averaged.
    """

    kind = "curvature"
    result = PrincipalCurvatures

    smoothing: float = make_smoothing_parameter()

    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), Laplacian()

    def compute(self, surface: Surface, matrices: LaplacianMatrices) -> PrincipalCurvatures:
        normals = normalize_vectors(surface.normals.astype(np.float64))
        smoothed = solve_heat_step(_integrate_shape_operator(surface, normals), matrices, self.smoothing)
        tensors = np.empty((len(normals), 3, 3))
        weights = np.where(smoothed[:, 6:] > 0, smoothed[:, 6:], np.inf)
        tensors[:, _ROWS, _COLUMNS] = tensors[:, _COLUMNS, _ROWS] = smoothed[:, :6] / weights

        x, y = compute_tangent_axes(normals)
        along_x, along_y = compute_dots(tensors, x[:, None]), compute_dots(tensors, y[:, None])
        xx, xy, yy = compute_dots(along_x, x), compute_dots(along_x, y), compute_dots(along_y, y)
        mean, deviator = (xx + yy) / 2, (xx - yy) / 2 + 1j * xy
        angle = np.angle(deviator)[:, None] / 2
        direction = np.cos(angle) * x + np.sin(angle) * y
        return PrincipalCurvatures(mean + abs(deviator), mean - abs(deviator), direction, normals)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 32 * vertex_count


@dataclass(frozen=True, kw_only=True)
class CurvatureBasedSpec[R: Result](Spec[R]):
    """The base class of operators that are computed from the surface and its curvature."""

    smoothing: float = make_smoothing_parameter()

    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), Curvature(self.smoothing)


def _integrate_shape_operator(surface: Surface, normals: Array) -> Array:
    """Return (n, 7): the integrals around each vertex of the normals' symmetrized gradient, and of 1."""
    triangles = surface.triangles
    area_vectors = compute_area_vectors(surface.vertices, triangles)
    face_normals, corner_normals = normalize_vectors(area_vectors)[:, None], normals[triangles]
    # Area times a hat function's gradient is half the opposite edge rotated inward: finite even on slivers.
    hat_gradients = cross(face_normals, compute_opposite_edges(surface.vertices, triangles)) / 2
    tangential = corner_normals - compute_dots(corner_normals, face_normals)[..., None] * face_normals
    gradient = tangential.transpose(0, 2, 1) @ hat_gradients
    symmetric = (gradient[:, _ROWS, _COLUMNS] + gradient[:, _COLUMNS, _ROWS]) / 2
    return sum_at_corners(triangles, np.column_stack([symmetric, compute_norms(area_vectors)]), len(normals))
