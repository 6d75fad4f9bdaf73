"""Point clouds sampled from a surface."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from ....errors import ShapeError
from ....ops.core.arrays import Array
from ....ops.core.parameters import parameter
from ....ops.geometry.graphs import build_length_graph, find_nearest_neighbours
from ....ops.geometry.sampling import sample_farthest_points
from ....ops.geometry.triangles import compute_triangle_areas
from ..derivation import MAX_VERTICES, Derivation
from ..parent import BarycentricPoints, Child, Parent
from .noise import add_noise, make_noise_parameter

_CANDIDATES_PER_POINT = 6
_NEIGHBOUR_COUNT = 8
# In mean sample spacings. A point has no uniform sample within this radius with probability exp(-4 pi).
_SEARCH_RADIUS = 2.0


@dataclass(frozen=True)
class Clouds(Derivation):
    """Point clouds, by farthest-point or uniform random sampling."""

    kind = "clouds"

    points: int = parameter(5000, "number of points", at_least=8, at_most=MAX_VERTICES)
    sampling: Literal["farthest", "uniform"] = parameter("farthest", "sampling method")
    normals: bool = parameter(False, "keep the surface's normals, which are otherwise estimated")
    noise: tuple[float, ...] = make_noise_parameter()

    def estimate_vertex_count(self, parent_vertex_count: int) -> int:
        """Return `points`, which is exact."""
        return self.points

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Sample a mesh's surface, or a point cloud's own points, by area.

        Raises:
            ShapeError: if the parent is a point cloud with fewer than `points` points.
        """
        if parent.is_cloud and self.points > len(parent.vertices):
            raise ShapeError(f"`points={self.points}` exceeds the cloud's {len(parent.vertices)} points")
        if self.sampling == "farthest":
            count = _CANDIDATES_PER_POINT * self.points
            candidates = parent.vertex_locations if parent.is_cloud else _sample_uniform(parent, count, rng)
            indices = _sample_farthest(parent.interpolate_positions(candidates), self.points, rng)
            locations = candidates.select(indices)
        elif parent.is_cloud:
            indices = rng.choice(len(parent.vertices), self.points, replace=False, p=parent.masses)
            locations = parent.vertex_locations.select(indices)
        else:
            locations = _sample_uniform(parent, self.points, rng)
        fields = {"normals": parent.interpolate_normals(locations)} if self.normals else {}
        return add_noise(make_cloud_child(parent, locations, **fields), parent, self.noise, rng)


def make_cloud_child(parent: Parent, locations: BarycentricPoints, **fields: Array) -> Child:
    """Create a point cloud that covers the complete surface. `fields` are further arguments of `Shape`."""
    search_radius = float(_SEARCH_RADIUS * np.sqrt(parent.area / len(locations.triangle)))
    return Child(parent.make_shape(locations, **fields), locations, search_radius)


def _sample_uniform(parent: Parent, count: int, rng: Generator) -> BarycentricPoints:
    areas = compute_triangle_areas(parent.vertices, parent.triangles)
    triangles = rng.choice(len(areas), count, p=areas / areas.sum())
    return BarycentricPoints(triangles, rng.dirichlet(np.ones(3), count))


def _sample_farthest(points: Array, count: int, rng: Generator) -> Array:
    """The indices of `count` farthest points, by distance in the nearest-neighbour graph."""
    neighbours = find_nearest_neighbours(points, _NEIGHBOUR_COUNT)[1]
    sources = np.repeat(np.arange(len(points)), neighbours.shape[1])
    graph = build_length_graph(points, sources, neighbours.ravel())
    return sample_farthest_points(graph, count, int(rng.integers(len(points))))[0]
