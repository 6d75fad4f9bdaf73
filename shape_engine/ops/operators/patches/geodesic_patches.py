"""GCNN's patch operator (Masci et al. 2015): equation (6.3) of Boscaini 2017."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.parameters import parameter
from ...core.spec import Spec
from .charts import ChartBasedSpec, Charts, PolarCoordinates
from .patch_operator import Patches


@dataclass(frozen=True)
class GeodesicPatches(ChartBasedSpec[Patches]):
    """GCNN's patch operator: Gaussian-weighted averages in the rings x rays bins of each geodesic chart.

    The weight of a vertex is its area times Gaussians of its distances from the ring and from the ray. Their
    standard deviations are `width` times the spacing of the rings, and of the rays at half the radius.
    """

    kind = "geodesic-patches"
    result = Patches

    rings: int = parameter(5, "number of radial bins", at_least=1, at_most=32)
    rays: int = parameter(16, "number of angular bins", at_least=1, at_most=64)
    width: float = parameter(0.5, "Gaussian width, as a fraction of a bin", at_least=0.1, at_most=10)
    kept: float = parameter(0.9, "minimum fraction of each bin's weight to keep", above=0, at_most=1)

    def needs(self) -> tuple[Spec[Any], ...]:
        return (Charts(self.radius, self.neighbours, self.origin),)

    def compute(self, charts: PolarCoordinates) -> Patches:
        from .geodesic_patches_kernels import compute_bin_weights

        rings = (np.arange(self.rings) + 0.5) / self.rings
        thetas = np.arange(self.rays) * 2 * np.pi / self.rays
        widths = self.width / self.rings, self.width * np.pi / self.rays
        operator = compute_bin_weights(charts, rings, thetas, *widths, self.kept)
        return Patches(operator, charts.radius * rings, thetas, charts.radii / charts.radius)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        coverage = -3 * np.log1p(-min(self.kept, 0.999)) * np.pi * self.width**2 / (self.rings * self.rays)
        row_size = 1 + min(coverage, 1) * self.estimate_neighbour_count(vertex_count)
        return round(self.rings * self.rays * (4 + 8 * row_size) * vertex_count)
