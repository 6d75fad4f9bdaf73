"""Signatures of histograms of orientations (Salti, Tombari and Di Stefano 2014)."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import sum_by
from ...core.parameters import parameter
from ...core.result import Field
from ...core.spec import Spec
from ...core.surface import Surface
from ...geometry.elements import compute_vertex_areas
from ...geometry.geodesics.solver import Metric

_SECTOR_COUNT = 32


@dataclass(frozen=True)
class Shot(Spec[Field]):
    """SHOT: histograms of normal directions in the 32 sectors of a ball around each vertex.

    A histogram bins the cosine between a neighbour's normal and the z axis of the local frame, which points
    outward. Neighbours are weighted by area, so the result depends little on the sampling. Columns are
    ordered by azimuth (8), elevation (2), shell (2) and bin, and each row has norm 1.
    """

    kind = "shot"

    radius: float = parameter(0.06, "the radius of the ball, in units", above=0)
    bins: int = parameter(17, "bins per histogram", at_least=2, at_most=64)
    neighbours: int = parameter(256, "points per flat ball above which they are clustered", at_least=32)

    def compute(self, surface: Surface) -> Field:
        from .shot_kernels import compute_histograms

        radius, areas = self.radius * surface.unit, compute_vertex_areas(surface)
        points, normals = surface.vertices, surface.normals.astype(np.float64)
        max_point_count = self.neighbours * surface.area / (np.pi * radius**2)
        if len(points) > max_point_count:
            # Replace each Voronoi cell by its area-weighted mean, so that the cost is linear at any density.
            solver = Metric(surface, "edges")
            sample_count = max(round(max_point_count), self.neighbours, solver.part.max() + 1)
            samples, cells = solver.sample_vertices(sample_count)
            weighted = areas[:, None] * np.hstack([points - points[samples[cells]], normals])
            areas = np.bincount(cells, areas)
            means = sum_by(cells, weighted, len(samples)) / areas[:, None]
            points, normals = points[samples] + means[:, :3], means[:, 3:].copy()
        return Field(compute_histograms(surface, (points, normals, areas), radius, self.bins))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * _SECTOR_COUNT * self.bins * vertex_count
