"""The relief descriptor: offsets between a surface and smoothed copies of it, at several scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....errors import UsageError
from ...core.arrays import compute_dots, compute_norms, normalize_vectors
from ...core.parameters import parameter
from ...core.result import Field
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.laplacian_matrices import LaplacianMatrices
from ...geometry.triangles import cross
from ..spectral.laplacian import Laplacian
from ..spectral.smoothing import smooth_values

_COLUMNS_PER_LENGTH = 8


@dataclass(frozen=True)
class Relief(Spec[Field]):
    """Multi-scale smoothing offsets: how each vertex and its normal move when the surface is smoothed.

    For each length l_i of `lengths`, one implicit heat step of time l_i^2 smooths the positions p (in
    units) to p_i, and the unit normals to v_i. The first length only removes noise. It defines the
    reference position p_0, the reference normal n = v_0 / |v_0|, and d_0 = (p_0 - p) / l_0. Every later
    length has the offset d_i = (p_i - p_0) / l_i, and eight rotation-invariant columns:

        n . d_i      |n x d_i|          n . v_i          |v_i|
        d_i . v_i    (n x d_i) . v_i    d_i . d_(i-1)    (n x d_i) . d_(i-1)

    They measure convexity, thickness and chirality: the two triple products change sign under reflection.
    Unlike spectral signatures they are local, so away from the cut a partial shape has the values of the
    complete shape.
    """

    kind = "relief"

    lengths: tuple[float, ...] = parameter(
        (0.006, 0.015, 0.035, 0.08, 0.2), "smoothing lengths, in units", above=0, at_most=10
    )

    def check(self) -> None:
        if len(self.lengths) < 2:
            raise UsageError(f"lengths={self.lengths[0]:g} only denoises; expected at least two lengths")

    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), Laplacian()

    def compute(self, surface: Surface, matrices: LaplacianMatrices) -> Field:
        positions = (surface.vertices - surface.vertices.mean(axis=0)) / surface.unit
        positions_and_normals = np.hstack([positions, surface.normals])
        p_0, v_0 = np.hsplit(smooth_values(positions_and_normals, matrices, self.lengths[0]), 2)
        n, previous_d = normalize_vectors(v_0), (p_0 - positions) / self.lengths[0]
        columns = []
        for length in self.lengths[1:]:
            p, v = np.hsplit(smooth_values(positions_and_normals, matrices, length), 2)
            d = (p - p_0) / length
            n_cross_d = cross(n, d)
            columns += [compute_dots(n, d), compute_norms(n_cross_d), compute_dots(n, v), compute_norms(v)]
            columns += [compute_dots(left, right) for right in (v, previous_d) for left in (d, n_cross_d)]
            previous_d = d
        return Field(np.column_stack(columns))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * _COLUMNS_PER_LENGTH * (len(self.lengths) - 1) * vertex_count
