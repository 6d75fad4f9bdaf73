"""A hierarchy of coarsened graphs of a surface, for pooling (Boscaini 2017, section 4.1.1)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import block_diag, csr_array, diags_array
from scipy.sparse.csgraph import dijkstra

from ....errors import UsageError
from ...core.arrays import Array, Sparse, sum_by
from ...core.parameters import parameter
from ...core.result import Result, float64, per_vertex, result_class, vertex_indices, vertex_weights
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.geodesics.solver import Metric
from ...geometry.laplacian_matrices import LaplacianMatrices
from ..spectral.laplacian import Laplacian


@result_class
class MeshHierarchy(Result):
    """Nested graphs. The nodes of level 0 are the vertices, and coarse levels are numbered from 1.

    The methods `parents`, `pooling`, `unpooling`, `stiffness` and `masses` take a level, and raise
    UsageError if it is out of range.

    Attributes:
        sizes: The node count of each coarse level.
        samples: Vertex indices. The nodes of level l are the first sizes[l - 1] of them.
        cells: (n, levels), the node that contains each vertex at each coarse level.
        stiffnesses: The block-diagonal matrix of the coarse levels' stiffness matrices.
        mass: (n,) vertex areas.
        unit: The characteristic length.
    """

    sizes: list[int]
    samples: Array = vertex_indices()
    cells: Array = per_vertex()
    stiffnesses: Sparse = float64()
    mass: Array = vertex_weights()
    unit: float

    def parents(self, level: int) -> Array:
        """Return, for each node of `level - 1`, the index of its parent in `level`."""
        cells = self.cells[:, self._get_index(level)]
        return cells if level == 1 else cells[self.samples[: self.sizes[level - 2]]]

    def masses(self, level: int) -> Array:
        """Return the area of each node of `level`. Unlike the other methods, this accepts level 0."""
        return np.bincount(self.cells[:, self._get_index(level)], self.mass) if level else self.mass

    def unpooling(self, level: int) -> Sparse:
        """Return the (fine, coarse) matrix that copies each value of `level` to the node's children."""
        return _build_one_hot(self.parents(level))

    def pooling(self, level: int) -> Sparse:
        """Return the (coarse, fine) matrix of the mass-weighted mean over the children of `level`'s nodes."""
        parents = self.parents(level)
        weights = self.masses(level - 1) / self.masses(level)[parents]
        return (diags_array(weights) @ _build_one_hot(parents)).T.tocsr()

    def stiffness(self, level: int) -> Sparse:
        """Return the stiffness matrix on the nodes of `level`."""
        nodes = slice(sum(self.sizes[: self._get_index(level)]), sum(self.sizes[:level]))
        return self.stiffnesses[nodes, nodes]

    def _get_index(self, level: int) -> int:
        if not 1 <= level <= len(self.sizes):
            raise UsageError(f"level is {level}; expected a coarse level from 1 to {len(self.sizes)}")
        return level - 1


@dataclass(frozen=True)
class Hierarchy(Spec[MeshHierarchy]):
    """A coarsening hierarchy with pooling and unpooling maps, and a Laplacian for each level.

    The levels are nested farthest-point samples, and a node's parent is the nearest node of the next
    coarser level. Distances follow edges, so every connected component keeps at least one node.
    """

    kind = "hierarchy"
    result = MeshHierarchy

    levels: int = parameter(3, "number of coarse levels", at_least=1, at_most=32)
    ratio: float = parameter(4.0, "ratio of the node counts of consecutive levels", above=1)

    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), Laplacian()

    def compute(self, surface: Surface, matrices: LaplacianMatrices) -> MeshHierarchy:
        solver = Metric(surface, "edges")
        sizes = [max(size, int(solver.part.max()) + 1) for size in self._compute_sizes(len(surface.vertices))]
        samples, finest_cells = solver.sample_vertices(sizes[0])
        node_indices = np.zeros(len(finest_cells), np.int32)
        node_indices[samples] = np.arange(len(samples))
        cells = [finest_cells]
        for size in sizes[1:]:
            nodes = samples[:size]
            _, _, nearest = dijkstra(solver.graph, indices=nodes, min_only=True, return_predecessors=True)
            cells.append(node_indices[nearest[samples[cells[-1]]]])
        stiffnesses = block_diag([_coarsen_stiffness(surface, matrices, column) for column in cells])
        return MeshHierarchy(sizes, samples, np.column_stack(cells), stiffnesses, matrices.mass, surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return (8 + 4 * self.levels) * vertex_count + 64 * sum(self._compute_sizes(vertex_count))

    def _compute_sizes(self, vertex_count: int) -> list[int]:
        return [round(vertex_count * self.ratio**-level) for level in range(1, self.levels + 1)]


def _build_one_hot(columns: Array) -> Sparse:
    return csr_array((np.ones(len(columns), np.float32), columns, np.arange(len(columns) + 1)))


def _coarsen_stiffness(surface: Surface, matrices: LaplacianMatrices, cells: Array) -> Sparse:
    """Sum the edge weights between cells, scaled to give the centroids the Dirichlet energy 2 * area.

    Unscaled, this is the energy of piecewise-constant functions, whose spectrum would rise at each level.
    """
    membership = _build_one_hot(cells)
    summed = membership.T @ matrices.stiffness @ membership
    weights = diags_array(summed.diagonal()) - summed
    stiffness = diags_array(weights.sum(axis=1)) - weights
    moments = matrices.mass[:, None] * (surface.vertices - surface.vertices.mean(axis=0))
    centroids = sum_by(cells, moments, membership.shape[1]) / np.bincount(cells, matrices.mass)[:, None]
    energy = (centroids * (stiffness @ centroids)).sum()
    return stiffness * (2 * surface.area / energy) if energy > 0 else stiffness
