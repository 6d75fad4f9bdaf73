"""The Laplacian operator: stiffness and mass matrices (Boscaini 2017, section 2.6.2)."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.sparse import diags_array

from ....errors import ShapeError, UsageError
from ...core.parameters import parameter
from ...core.result import Result
from ...core.spec import Spec
from ...core.surface import Surface
from ...geometry.boundary import compute_boundary_mask
from ...geometry.elements import Elements
from ...geometry.graphs import find_nearest_neighbours
from ...geometry.laplacian_matrices import (
    LaplacianMatrices,
    compute_graph_laplacian,
    compute_robust_laplacian,
)

LaplacianMethod = Literal["robust", "cotangent", "cloud", "graph"]
MassType = Literal["lumped", "consistent", "degree"]
BoundaryCondition = Literal["neumann", "dirichlet"]

_GRAPH_NEIGHBOURS = 12


@dataclass(frozen=True)
class Laplacian(Spec[LaplacianMatrices]):
    """Stiffness and mass matrices.

    `robust` is the cotangent matrix of the intrinsic Delaunay triangulation of the tufted cover (Sharp and
    Crane 2020): no edge has a negative weight, on any mesh or point cloud. `cloud` is the same on local
    triangulations of the vertices, even if there are faces. `graph` connects nearest neighbours with
    Gaussian weights.
    """

    kind = "laplacian"
    result = LaplacianMatrices

    method: LaplacianMethod = parameter("robust", "the discretisation")
    mass: MassType = parameter("lumped", "vertex areas, the finite-element matrix, or the stiffness diagonal")
    boundary: BoundaryCondition = parameter("neumann", "leave the boundary free, or fix it at zero")
    neighbours: int | None = parameter(None, "per vertex in the graph; 12 if unset", at_least=3, at_most=256)
    sigma: float | None = parameter(None, "the graph's Gaussian width, in units; local if unset", above=0)

    def check(self) -> None:
        if self.mass == "consistent" and self.method != "cotangent":
            raise UsageError(f"mass=consistent requires the cotangent Laplacian, not {self.method!r}")
        if self.method != "graph" and (self.neighbours or self.sigma):
            raise UsageError(f"neighbours and sigma require the graph Laplacian, not {self.method!r}")

    def compute(self, surface: Surface) -> LaplacianMatrices:
        consistent_mass = fixed = None
        if self.method == "cotangent":
            elements = Elements(surface)
            stiffness, mass = elements.compute_stiffness(), elements.compute_lumped_mass()
            consistent_mass = elements.compute_consistent_mass() if self.mass == "consistent" else None
        elif self.method == "graph":
            neighbour_count = self.neighbours or _GRAPH_NEIGHBOURS
            stiffness, mass = compute_graph_laplacian(surface, neighbour_count, self.sigma)
        else:
            needs_triangulation = self.method == "cloud" and not surface.is_cloud
            stiffness, mass = compute_robust_laplacian(_to_cloud(surface) if needs_triangulation else surface)
        if self.mass == "degree":
            mass = stiffness.diagonal() * mass.sum() / stiffness.trace()
        if self.boundary == "dirichlet":
            if (fixed := compute_boundary_mask(surface)).all():
                raise ShapeError(f"boundary=dirichlet fixes all {len(fixed)} vertices; none is interior")
            free = diags_array((~fixed).astype(float))
            stiffness = free @ stiffness @ free
        return LaplacianMatrices(stiffness, mass, surface.unit, consistent_mass, fixed)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        graph_entries = 1.2 * (self.neighbours or _GRAPH_NEIGHBOURS)
        row_entries = graph_entries if self.method == "graph" else 7 if face_count else 8
        return round((12 + 12 * row_entries * (2 if self.mass == "consistent" else 1)) * vertex_count)


@dataclass(frozen=True, kw_only=True)
class LaplacianBasedSpec[R: Result](Spec[R]):
    """The base class of operators that are computed from any of the Laplacians."""

    laplacian: LaplacianMethod = parameter("robust", "the discretisation")
    mass: MassType = parameter("lumped", "as in laplacian")
    boundary: BoundaryCondition = parameter("neumann", "as in laplacian")
    neighbours: int | None = parameter(None, "as in laplacian", at_least=3, at_most=256)
    sigma: float | None = parameter(None, "as in laplacian", above=0)

    def check(self) -> None:
        # Constructing the dependency validates its parameters.
        self.needs()

    def needs(self) -> tuple[Spec[Any], ...]:
        return (Laplacian(self.laplacian, self.mass, self.boundary, self.neighbours, self.sigma),)


def _to_cloud(surface: Surface) -> Surface:
    """Replace a mesh's faces by the local triangulations of its vertices."""
    from ...cleaning.local_triangles import NEIGHBOUR_COUNT, triangulate_locally

    neighbours = find_nearest_neighbours(surface.vertices, NEIGHBOUR_COUNT)[1]
    triangles = triangulate_locally(surface.vertices, surface.normals.astype(np.float64), neighbours)
    # A vertex in no local triangle keeps its faces, so that it stays connected.
    is_isolated = np.bincount(triangles.ravel(), minlength=len(neighbours)) == 0
    kept_faces = surface.triangles[is_isolated[surface.triangles].any(axis=1)]
    return replace(surface, triangles=np.concatenate([triangles, kept_faces]), is_cloud=True)
