"""Geodesic distances on a cleaned surface: exact, by the heat method, or along edges."""

from functools import cached_property
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from ....errors import ShapeError, UsageError, suggest
from ...core.arrays import Array, compute_norms
from ...core.surface import Surface
from ..graphs import build_edge_graph, find_outermost_vertex
from ..laplacian_matrices import LaplacianMatrices, compute_robust_laplacian
from ..sampling import sample_farthest_points

if TYPE_CHECKING:
    from .heat_method import HeatMethod
    from .window_propagation import HalfEdges

GeodesicMethod = Literal["best", "exact", "heat", "edges"]

_BATCH_SIZE = 16
# The number of starting points of the diameter search.
_SEED_COUNT = 8


class Metric:
    """Geodesic distances between the vertices of a surface; infinite between connected components.

    Vertex indices refer to the cleaned surface, and distances are in its coordinates.

    Args:
        surface: A mesh or point cloud.
        method: "exact" for the polyhedral distance, "edges" for shortest paths along edges, or "heat" for
            the heat method. "best" is "exact", except that it is "heat" on a point cloud or on a mesh with
            overlapping sheets.
        matrices: The robust Laplacian, for the heat method. It is computed on demand if None.

    Attributes:
        graph: (n, n) sparse edge lengths.

    Raises:
        UsageError: If `method` is unknown.
        ShapeError: If `method` is "exact" on a point cloud, or, from a query, on overlapping sheets.
    """

    def __init__(
        self, surface: Surface, method: GeodesicMethod = "best", matrices: LaplacianMatrices | None = None
    ) -> None:
        if method not in (methods := get_args(GeodesicMethod)):
            raise UsageError(f"unknown geodesic method {method!r}. {suggest(method, methods)}")
        if method == "exact" and surface.is_cloud:
            raise ShapeError("exact geodesics require faces, and a point cloud has none; use heat or edges")
        self._surface, self._matrices = surface, matrices
        self._method = "heat" if method == "best" and surface.is_cloud else method
        self.graph = build_edge_graph(surface.vertices, surface.triangles)

    @cached_property
    def part(self) -> Array:
        """(n,) each vertex's connected component."""
        return np.asarray(connected_components(self.graph, connection="strong")[1])

    def from_sources(self, sources: Array) -> Array:
        """Return the (n, s) float32 distances from the (s,) vertex indices `sources` to every vertex."""
        distances = np.empty((len(self._surface.vertices), len(sources)), np.float32)
        for batch in _split_batches(len(sources)):
            distances[:, batch] = self._compute_distances(sources[batch])
        return distances

    def between(self, first: Array, second: Array) -> Array:
        """Return the (p,) distances between the vertices `first[i]` and `second[i]`.

        The cost is one search per distinct vertex of `first`.
        """
        distances = np.where(first == second, 0, np.inf)
        pairs = np.flatnonzero((first != second) & (self.part[first] == self.part[second]))
        pairs = pairs[np.argsort(first[pairs], kind="stable")]
        sources, starts = np.unique(first[pairs], return_index=True)
        groups = np.split(pairs, starts[1:])
        for batch in _split_batches(len(sources)):
            columns = self._compute_distances(sources[batch], [second[group] for group in groups[batch]])
            for column, group in enumerate(groups[batch]):
                distances[group] = columns[second[group], column]
        return distances

    def sample_vertices(self, count: int) -> tuple[Array, Array]:
        """Return farthest-point samples along edges and their cells; see `sample_farthest_points`.

        Every component gets one sample before any gets two. Each starts from its outermost vertex, so the
        result is independent of vertex order.
        """
        vertices = self._surface.vertices
        if not self.part.any():
            return sample_farthest_points(self.graph, count, find_outermost_vertex(vertices))
        order = np.argsort(-compute_norms(vertices - vertices.mean(axis=0)), kind="stable")
        samples, cells = sample_farthest_points(self.graph[order][:, order], count, 0)
        return order[samples].astype(np.int32), cells[np.argsort(order)]

    def compute_diameter(self) -> tuple[float, Array]:
        """Estimate the largest finite distance, and return it with its (2,) endpoints.

        Each sweep moves from a vertex to the one farthest from it. Sweeps repeat while the distance grows.
        """
        sources = self._find_peripheral_vertices()
        diameter, endpoints, visited = -1.0, sources[:2], sources
        while len(sources):
            distances = np.nan_to_num(self._compute_distances(sources), posinf=-1)
            row, column = np.unravel_index(distances.argmax(), distances.shape)
            if distances[row, column] <= diameter * (1 + 1e-9):
                break
            diameter, endpoints = float(distances[row, column]), np.array([sources[column], row], np.int32)
            sources, visited = np.setdiff1d(endpoints, visited), np.append(visited, endpoints)
        return diameter, endpoints

    def _find_peripheral_vertices(self) -> Array:
        """Return a few vertices that are farthest, along edges, from samples of the longest component."""
        ends = self.sample_vertices(self.part.max() + 1)[0]
        for _ in range(2):
            distances = dijkstra(self.graph, indices=ends, min_only=True)
            order = np.lexsort((-distances, self.part))
            ends = order[np.searchsorted(self.part[order], np.arange(len(ends)))]
        seeds = sample_farthest_points(self.graph, len(ends) - 1 + _SEED_COUNT, int(distances.argmax()))[0]
        seeds = seeds[self.part[seeds] == self.part[seeds[0]]]
        distances = np.nan_to_num(dijkstra(self.graph, indices=seeds), posinf=-1)
        farthest = distances.argmax(axis=1)[np.argsort(-distances.max(axis=1), kind="stable")]
        return np.array(list(dict.fromkeys(farthest))[: _SEED_COUNT // 2])

    def _compute_distances(self, sources: Array, targets: list[Array] | None = None) -> Array:
        """Return (n, s) distances. With `targets`, column i is valid only in the rows `targets[i]`."""
        if self._method == "edges":
            return np.asarray(dijkstra(self.graph, indices=sources).T)
        if self._method != "heat":
            from ...eigen.threads import get_thread_count, map_in_threads
            from .window_propagation import OverlapError, compute_exact_distances

            half_edges, rows = self._half_edges, targets or [sources[:0]] * len(sources)

            def compute_column(index: int) -> Array:
                return compute_exact_distances(half_edges, int(sources[index]), rows[index].astype(np.int64))

            try:
                thread_count = get_thread_count(self.graph.shape[0])
                return np.column_stack(map_in_threads(thread_count, compute_column, range(len(sources))))
            except OverlapError:
                if self._method == "exact":
                    raise
                self._method = "heat"
        from scipy.spatial.distance import cdist

        # The Euclidean distance is a lower bound, which the heat method violates close to the source.
        vertices = self._surface.vertices
        distances = np.maximum(self._heat.compute_distances(sources), cdist(vertices, vertices[sources]))
        return np.where(self.part[:, None] == self.part[sources], distances, np.inf)

    @cached_property
    def _half_edges(self) -> "HalfEdges":
        from .window_propagation import build_half_edges

        return build_half_edges(self._surface.vertices, self._surface.triangles)

    @cached_property
    def _heat(self) -> "HeatMethod":
        from .heat_method import HeatMethod

        surface = self._surface
        matrices = self._matrices or LaplacianMatrices(*compute_robust_laplacian(surface), surface.unit)
        extent = (
            2
            * dijkstra(self.graph, indices=self.sample_vertices(self.part.max() + 1)[0], min_only=True).max()
        )
        return HeatMethod(surface, matrices, self.part, self.graph.data.mean(), extent)


def _split_batches(count: int) -> list[slice]:
    return [slice(start, start + _BATCH_SIZE) for start in range(0, count, _BATCH_SIZE)]
