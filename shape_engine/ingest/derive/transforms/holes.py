"""Eroded holes, as in the SHREC'16 partial matching benchmark (Cosmo et al. 2016)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.sparse.csgraph import dijkstra

from ....ops.core.arrays import Array
from ....ops.core.parameters import parameter
from ....ops.geometry.graphs import build_edge_graph
from ....ops.geometry.sampling import sample_farthest_points
from ..derivation import Derivation
from ..parent import Child, Parent
from ..remeshing.edge_split import Subdivision
from .trimming import make_removed_parameter, trim_surface

# Longer edges, such as a CAD model's, are split first, because a hole cannot lie inside one face.
_MIN_EDGES_BETWEEN_SEEDS = 3


@dataclass(frozen=True)
class Holes(Derivation):
    """Holes grown along the surface from farthest-point seeds."""

    kind = "holes"
    partial = True

    removed: tuple[float, ...] = make_removed_parameter()
    holes: tuple[int, ...] = parameter((5, 50), "number of seeds", at_least=1, at_most=10_000)

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Trim the surface at a level set of the graph distance to the nearest seed."""
        seed_count = int(rng.integers(self.holes[0], self.holes[-1], endpoint=True))
        mesh = Subdivision.from_parent(parent)
        if not parent.is_cloud:
            mesh = mesh.refine_edges(np.sqrt(parent.area / seed_count) / _MIN_EDGES_BETWEEN_SEEDS, rng)
        graph = build_edge_graph(mesh.points, mesh.faces)

        def sample_seed_distances() -> Array:
            start = int(rng.choice(len(mesh.points), p=mesh.masses))
            seeds = sample_farthest_points(graph, seed_count, start)[0]
            distances = dijkstra(graph, indices=seeds, min_only=True)
            # A component without a seed is at an infinite distance.
            return np.asarray(np.minimum(distances, 2 * distances[np.isfinite(distances)].max()))

        return trim_surface(mesh, sample_seed_distances, self.removed, rng)
