"""Farthest-point samples."""

from dataclasses import dataclass

from ...core.arrays import Array
from ...core.parameters import parameter
from ...core.result import Result, per_vertex, result_class, vertex_indices
from ...core.spec import Spec
from ...core.surface import Surface
from ...geometry.geodesics.solver import Metric


@result_class
class VoronoiCells(Result):
    """Samples and their Voronoi cells.

    Attributes:
        indices: The samples' vertex indices in selection order, so every prefix is also evenly spread.
        cell: (n,), the index in `indices` of each vertex's nearest sample; -1 on a connected component that
            has no sample.
    """

    indices: Array = vertex_indices()
    cell: Array = per_vertex()


@dataclass(frozen=True)
class Samples(Spec[VoronoiCells]):
    """Farthest-point samples by distance along edges, starting at the vertex farthest from the mean."""

    kind = "samples"
    result = VoronoiCells

    count: int = parameter(256, "number of samples; every vertex if the shape has fewer", at_least=1)

    def compute(self, surface: Surface) -> VoronoiCells:
        return VoronoiCells(*Metric(surface, "edges").sample_vertices(self.count))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * (vertex_count + min(self.count, vertex_count))
