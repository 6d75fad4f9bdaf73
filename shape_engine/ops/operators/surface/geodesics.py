"""Geodesic distances from sources and between pairs, and the geodesic diameter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....errors import ShapeError, UsageError
from ...core.arrays import Array
from ...core.parameters import parameter
from ...core.result import Result, per_vertex, result_class, vertex_indices
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.geodesics.solver import GeodesicMethod, Metric
from ...geometry.laplacian_matrices import LaplacianMatrices
from ..spectral.laplacian import Laplacian

_MAX_SOURCES = 4096


@dataclass(frozen=True, kw_only=True)
class _GeodesicSpec[R: Result](Spec[R]):
    method: GeodesicMethod = parameter("best", "the algorithm; best is exact where possible, else heat")

    def needs(self) -> tuple[Spec[Any], ...]:
        return (CleanedSurface(), Laplacian()) if self.method == "heat" else (CleanedSurface(),)


def _to_surface_indices(surface: Surface, file_indices: tuple[int, ...]) -> Array:
    count = len(surface.surface_index)
    if max(file_indices) >= count:
        raise ShapeError(f"there is no vertex {max(file_indices)}; expected an index from 0 to {count - 1}")
    return np.asarray(surface.surface_index[list(file_indices)])


@result_class
class Distances(Result):
    """The distances of all vertices from s sources.

    Attributes:
        distances: (n, s), at the surface's scale; infinite outside the source's connected component.
        sources: (s,) vertex indices of the file.
        unit: The characteristic length.
    """

    distances: Array = per_vertex()
    sources: Array
    unit: float


@dataclass(frozen=True)
class Geodesics(_GeodesicSpec[Distances]):
    """Geodesic distances from the vertices in `sources`, or from farthest-point samples.

    If neither `sources` nor `samples` is set, the source is one sample.
    """

    kind = "geodesics"
    result = Distances

    sources: tuple[int, ...] = parameter((), "0-based vertex indices of the file", at_least=0)
    samples: int | None = parameter(None, "number of sampled sources", at_least=1, at_most=_MAX_SOURCES)

    def check(self) -> None:
        if self.sources and self.samples:
            raise UsageError(f"samples={self.samples} conflicts with sources; expected one, not both")
        if len(self.sources) > _MAX_SOURCES:
            raise UsageError(f"sources has {len(self.sources)} entries; expected at most {_MAX_SOURCES}")

    def compute(self, surface: Surface, matrices: LaplacianMatrices | None = None) -> Distances:
        solver = Metric(surface, self.method, matrices)
        count = self.samples or 1
        sources = (
            _to_surface_indices(surface, self.sources) if self.sources else solver.sample_vertices(count)[0]
        )
        file_indices = np.array(self.sources or surface.source_index[sources], np.int32)
        return Distances(solver.from_sources(sources), file_indices, surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * (vertex_count + 1) * (len(self.sources) or min(self.samples or 1, vertex_count))


@result_class
class PairDistances(Result):
    """The distances between p pairs of vertices.

    Attributes:
        distances: (p,), at the surface's scale; infinite between connected components.
        pairs: (p, 2) vertex indices of the file.
        unit: The characteristic length.
    """

    distances: Array
    pairs: Array
    unit: float


@dataclass(frozen=True)
class GeodesicPairs(_GeodesicSpec[PairDistances]):
    """Geodesic distances between pairs of vertices: pairs=a,b,c,d measures a to b and c to d."""

    kind = "geodesic-pairs"
    result = PairDistances

    pairs: tuple[int, ...] = parameter((0, 1), "0-based vertex indices of the file, two per pair", at_least=0)

    def check(self) -> None:
        if len(self.pairs) % 2:
            raise UsageError(f"pairs needs two vertex indices per pair; got {len(self.pairs)} indices")

    def compute(self, surface: Surface, matrices: LaplacianMatrices | None = None) -> PairDistances:
        sources, targets = _to_surface_indices(surface, self.pairs).reshape(-1, 2).T
        distances = Metric(surface, self.method, matrices).between(sources, targets)
        return PairDistances(distances, np.array(self.pairs, np.int32).reshape(-1, 2), surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 6 * len(self.pairs)


@result_class
class LongestPath(Result):
    """The longest geodesic found, which lies within one connected component.

    Attributes:
        length: Its length, at the surface's scale.
        ends: (2,), the vertex indices of its endpoints.
        parts: The number of connected components of the surface.
        unit: The characteristic length.
    """

    length: float
    ends: Array = vertex_indices()
    parts: int
    unit: float


@dataclass(frozen=True)
class Diameter(_GeodesicSpec[LongestPath]):
    """The geodesic diameter, estimated by repeated farthest-vertex sweeps from several distant vertices."""

    kind = "diameter"
    result = LongestPath

    def compute(self, surface: Surface, matrices: LaplacianMatrices | None = None) -> LongestPath:
        solver = Metric(surface, self.method, matrices)
        return LongestPath(*solver.compute_diameter(), solver.part.max() + 1, surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 8
