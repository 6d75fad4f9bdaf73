"""Remeshing by edge splits, collapses and flips, and tangential relaxation (Botsch and Kobbelt 2004)."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.random import Generator

from ....errors import ShapeError, UsageError
from ....ops.core.arrays import Array
from ....ops.core.parameters import parameter
from ....ops.geometry.triangles import compute_triangle_areas
from ..derivation import MAX_VERTICES, Derivation, sample_range
from ..parent import Child, Parent
from ..remeshing.edge_collapse import decimate_mesh
from ..remeshing.edge_flip import flip_edges
from ..remeshing.edge_split import Subdivision
from ..remeshing.relaxation import relax_tangentially
from .noise import add_noise, make_noise_parameter

# By style: the weight of the quadric error relative to the edge length, and the number of relaxation steps.
_FIDELITY = {"regular": 4.0, "irregular": 4.0, "adaptive": 2000.0}
_RELAXATION_STEPS = {"regular": 5, "irregular": 1, "adaptive": 0}
# The mesh is refined to this multiple of the target vertex count, so that decimation has a choice.
_OVERSAMPLING = 1.5
_SLIVER_QUALITY = 0.3


@dataclass(frozen=True)
class Remesh(Derivation):
    """The same surface with new vertices and connectivity, at any resolution."""

    kind = "remesh"
    requires_faces = True

    ratio: tuple[float, ...] | None = parameter(
        None, "vertex count, as a multiple of the parent's; 1 if neither is set", above=0, at_most=1000
    )
    vertices: tuple[int, ...] | None = parameter(None, "vertex count", at_least=4, at_most=MAX_VERTICES)
    style: Literal["regular", "irregular", "adaptive"] = parameter(
        "regular", "uniform triangles; random ones; or smaller ones where the curvature is high"
    )
    noise: tuple[float, ...] = make_noise_parameter()

    def check_parameters(self) -> None:
        """Raise UsageError if both `ratio` and `vertices` are set."""
        if self.ratio and self.vertices:
            raise UsageError("set `ratio` or `vertices`, not both")

    def estimate_vertex_count(self, parent_vertex_count: int) -> int:
        """Return the upper end of the requested range."""
        return round(self._get_count_range(parent_vertex_count)[-1])

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Refine, decimate and relax the mesh, to a vertex count sampled log-uniformly from its range.

        Raises:
            ShapeError: if that count exceeds `MAX_VERTICES`.
        """
        log_range = tuple(np.log(self._get_count_range(len(parent.vertices))))
        vertex_count = max(4, round(np.exp(sample_range(log_range, rng))))
        if vertex_count > MAX_VERTICES:
            raise ShapeError(f"`ratio` gives {vertex_count:,} vertices, over the limit of {MAX_VERTICES:,}")
        # The edge length of an equilateral triangulation of this area with `vertex_count` vertices.
        edge_length = np.sqrt(2 / np.sqrt(3) * parent.area / vertex_count)
        fine = Subdivision.from_parent(parent).refine_edges(1.3 * edge_length, rng)
        while len(fine.points) < _OVERSAMPLING * vertex_count:
            fine, edge_length = fine.refine_edges(1.1 * edge_length, rng), 0.85 * edge_length

        is_regular = self.style == "regular"
        threshold = 1.0 if is_regular else _SLIVER_QUALITY
        # Sampled for every style: skipping it would change the later random numbers, and so the results.
        weights = rng.lognormal(0, 0.1, len(fine.points))
        if self.style == "irregular":
            weights = _sample_irregular_weights(fine.points / np.sqrt(parent.area), rng)
        flip = partial(flip_edges, fine.points, threshold=threshold, pass_count=1)
        faces = decimate_mesh(fine.points, fine.faces, vertex_count, weights, _FIDELITY[self.style], flip)
        locations, faces = fine.extract_submesh(faces)[1:]
        for _ in range(_RELAXATION_STEPS[self.style]):
            points = parent.interpolate_positions(locations)
            flip_edges(points, faces, threshold)
            if is_regular:
                face_weights = compute_triangle_areas(points, faces)
            else:
                face_weights = rng.exponential(size=len(faces)) ** 2
            locations = relax_tangentially(parent, locations, faces, face_weights)
        flip_edges(parent.interpolate_positions(locations), faces, threshold)
        return add_noise(parent.make_remeshed_child(locations, faces), parent, self.noise, rng)

    def _get_count_range(self, parent_vertex_count: int) -> tuple[float, ...]:
        return self.vertices or tuple(ratio * parent_vertex_count for ratio in self.ratio or (1,))


def _sample_irregular_weights(points: Array, rng: Generator) -> Array:
    """Weights that vary both per vertex and per region, for the points of a shape of unit area."""
    waves = np.sin(points @ rng.normal(0, 8, (3, 4)) + rng.uniform(0, 2 * np.pi, 4))
    return np.asarray(rng.lognormal(0.6 * waves.sum(axis=1), 1.0))
