"""Local geodesic polar coordinates (Boscaini 2017, sections 6.1 and 6.4)."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import Array, compute_dots, normalize_vectors
from ...core.parameters import parameter
from ...core.result import Result, VertexMaps, per_vertex, result_class, vertex_weights
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.elements import compute_vertex_areas
from ...geometry.graphs import build_edge_graph
from ...geometry.triangles import compute_tangent_axes
from ..descriptors.signatures import compute_signature
from ..spectral.eigenbasis import Basis, Eigenbasis
from ..surface.curvature import Curvature, PrincipalCurvatures
from ..surface.gradient import Gradient, GradientOperator

# Where a mesh is too coarse for a radius, a neighbourhood grows until it has this many vertices.
MIN_NEIGHBOURS = 6
# The time, in units squared, of the heat kernel signature whose gradient is the angular origin.
_ORIGIN_TIME = 0.02


@result_class
class PolarCoordinates(Result):
    """The charts of all vertices, on one CSR pattern.

    Attributes:
        indptr: (n + 1,). The chart of vertex i is the entries from indptr[i] up to indptr[i + 1].
        indices: Each entry's vertex. The first entry of a chart is its centre.
        rho: Each entry's geodesic distance from the centre.
        theta: Each entry's angle in [-pi, pi], anticlockwise seen from outside.
        origin: (n, 3), the direction in which theta is 0.
        radius: The requested radius, as a length.
        radii: (n,), the actual radius of each chart.
        mass: (n,) vertex areas.
    """

    indptr: Array
    indices: Array
    rho: Array
    theta: Array
    origin: Array = per_vertex()
    radius: float
    radii: Array = per_vertex()
    mass: Array = vertex_weights()

    def to_source_indexing(self, maps: VertexMaps) -> Self:
        """Reindex the CSR pattern as well as the per-vertex fields."""
        reindexed = super().to_source_indexing(maps)
        if reindexed is self:
            return self
        entries = csr_array((np.arange(len(self.indices)), self.indices, self.indptr))[maps.surface_index]
        indptr, indices = entries.indptr.astype(np.int64), maps.source_index[entries.indices]
        rho, theta = self.rho[entries.data], self.theta[entries.data]
        return replace(reindexed, indptr=indptr, indices=indices, rho=rho, theta=theta)


@dataclass(frozen=True)
class ChartBasedSpec[R: Result](Spec[R]):
    """The parameters that `Charts` shares with the operators that are computed from it."""

    radius: float = parameter(0.04, "the radius of a chart, in units", above=0)
    neighbours: int = parameter(64, "maximum per chart; the nearest are kept", at_least=3, at_most=4096)
    origin: Literal["heat", "curvature", "edge"] = parameter("heat", "the direction in which theta is 0")

    def estimate_neighbour_count(self, vertex_count: int) -> float:
        """Estimate the neighbours per chart on an evenly sampled complete shape."""
        return min(max(np.pi * self.radius**2 * vertex_count, MIN_NEIGHBOURS), self.neighbours, vertex_count)


@dataclass(frozen=True)
class Charts(ChartBasedSpec[PolarCoordinates]):
    """Geodesic polar coordinates around every vertex.

    Theta is 0 along the gradient of the heat kernel signature (`heat`), along the direction of maximum
    curvature, signed so that the curvature increases (`curvature`), or along the shortest edge (`edge`).
    """

    kind = "charts"
    result = PolarCoordinates

    def needs(self) -> tuple[Spec[Any], ...]:
        if self.origin == "edge":
            return (CleanedSurface(),)
        return CleanedSurface(), Gradient(), Eigenbasis() if self.origin == "heat" else Curvature()

    def compute(self, surface: Surface, *origin_inputs: Any) -> PolarCoordinates:
        from ...geometry.geodesics.polar_coordinates import unfold

        origin = _compute_ascent(*origin_inputs) if origin_inputs else _find_shortest_edges(surface)
        x, y = compute_tangent_axes(normalize_vectors(surface.normals.astype(np.float64)))
        angle = np.arctan2(compute_dots(origin, y), compute_dots(origin, x))[:, None]
        x, y = np.cos(angle) * x + np.sin(angle) * y, np.cos(angle) * y - np.sin(angle) * x
        radius = self.radius * surface.unit
        # A cloud's local triangulations contain most triangles three times.
        triangles = _deduplicate_triangles(surface.triangles) if surface.is_cloud else surface.triangles
        indptr, indices, rho, theta, radii = unfold(
            surface.vertices, triangles, x, y, radius, MIN_NEIGHBOURS, self.neighbours
        )
        return PolarCoordinates(indptr, indices, rho, theta, x, radius, radii, compute_vertex_areas(surface))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return round((32 + 12 * (1 + self.estimate_neighbour_count(vertex_count))) * vertex_count)


def _deduplicate_triangles(triangles: Array) -> Array:
    from ...cleaning.surface_builder import find_first_equal_rows

    return np.asarray(triangles[np.unique(find_first_equal_rows(np.sort(triangles, axis=1)))])


def _find_shortest_edges(surface: Surface) -> Array:
    """Return the (n, 3) vector of each vertex's shortest edge."""
    graph = build_edge_graph(surface.vertices, surface.triangles)
    min_lengths = np.repeat(np.minimum.reduceat(graph.data, graph.indptr[:-1]), np.diff(graph.indptr))
    minima = np.flatnonzero(graph.data == min_lengths)
    neighbours = graph.indices[minima[np.searchsorted(minima, graph.indptr[:-1])]]
    return np.asarray(surface.vertices[neighbours] - surface.vertices)


def _compute_ascent(gradient: GradientOperator, source: Basis | PrincipalCurvatures) -> Array:
    """Return (n, 3) directions in which the maximum curvature or the heat kernel signature increases."""
    if isinstance(source, PrincipalCurvatures):
        derivatives = compute_dots(gradient.in_space(source.maximum.astype(np.float64)), source.direction)
        return np.where(derivatives[:, None] >= 0, source.direction, -source.direction)
    hks = compute_signature(
        source.values, source.vectors, source.unit, lambda values: np.exp(-_ORIGIN_TIME * values[:, None])
    )
    return gradient.in_space(hks[:, 0].astype(np.float64))
