"""Heavy subsampling (Boscaini 2017, figure 7.4)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ....ops.core.parameters import parameter
from ..derivation import Derivation, sample_range
from ..parent import Child, Parent, remove_unused_vertices
from ..remeshing.edge_collapse import decimate_mesh
from .clouds import make_cloud_child
from .noise import add_noise, make_noise_parameter

_FIDELITY = 10.0


@dataclass(frozen=True)
class Subsample(Derivation):
    """A random subset of the shape's vertices; a mesh is decimated to them."""

    kind = "subsample"

    ratio: tuple[float, ...] = parameter((0.25,), "fraction of the vertices to keep", above=0, at_most=1)
    noise: tuple[float, ...] = make_noise_parameter()

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Sample a point cloud uniformly, or decimate a mesh with random vertex weights."""
        parent_count = len(parent.vertices)
        vertex_count = max(1, round(sample_range(self.ratio, rng) * parent_count))
        if parent.is_cloud:
            indices = np.sort(rng.choice(parent_count, vertex_count, replace=False))
            child = make_cloud_child(parent, parent.vertex_locations.select(indices))
        else:
            # Dividing by the vertex area makes the collapse cost independent of the local mesh density.
            weights = rng.lognormal(0, 1, parent_count) / np.maximum(parent.masses, 1e-3 / parent_count)
            faces = decimate_mesh(parent.vertices, parent.triangles, vertex_count, weights, _FIDELITY)
            used, faces = remove_unused_vertices(faces, parent_count)
            child = parent.make_remeshed_child(parent.vertex_locations.select(used), faces)
        return add_noise(child, parent, self.noise, rng)
