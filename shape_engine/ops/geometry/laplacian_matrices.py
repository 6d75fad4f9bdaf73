"""Stiffness and mass matrices of the robust and graph Laplacians. `elements` has the cotangent ones."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from ...errors import ShapeError
from ..core.arrays import Array, Sparse
from ..core.result import Result, per_vertex, result_class, vertex_form, vertex_weights
from ..core.surface import Surface
from .elements import MOLLIFICATION, compute_vertex_areas
from .graphs import build_knn_graph, find_nearest_neighbours


@result_class
class LaplacianMatrices(Result):
    """The factors of the Laplacian diag(1 / mass) stiffness.

    Attributes:
        stiffness: (n, n) positive semi-definite.
        mass: (n,) the lumped mass.
        unit: The surface's characteristic length.
        consistent_mass: (n, n) if it was requested; `mass` then contains its row sums.
        fixed: (n,) under Dirichlet conditions; true on the boundary, where the stiffness has no entries.
    """

    stiffness: Sparse = vertex_form()
    mass: Array = vertex_weights()
    unit: float
    consistent_mass: Sparse | None = vertex_form(default=None)
    fixed: Array | None = per_vertex(default=None)


def compute_robust_laplacian(surface: Surface) -> tuple[Sparse, Array]:
    """Return the (n, n) stiffness and (n,) mass of the tufted intrinsic Delaunay triangulation.

    No edge has a negative weight, on any mesh or point cloud (Sharp and Crane 2020).
    """
    from robust_laplacian import mesh_laplacian

    from .intrinsic_flips import compute_delaunay_laplacian

    vertices, triangles = surface.vertices, surface.triangles
    # A manifold needs no tufted cover, whose construction is most of the library's run time.
    if not surface.is_cloud and (matrices := compute_delaunay_laplacian(vertices, triangles, MOLLIFICATION)):
        return matrices
    # Centre and scale to unit area, so that the library's absolute thresholds do not depend on the units.
    size = surface.area**0.5
    stiffness, mass = mesh_laplacian((vertices - vertices.mean(axis=0)) / size, triangles, MOLLIFICATION)
    return stiffness / surface.cover, mass.diagonal() * size**2 / surface.cover


def compute_graph_laplacian(
    surface: Surface, neighbour_count: int, sigma: float | None
) -> tuple[Sparse, Array]:
    """Return the (n, n) stiffness and (n,) mass of the symmetrized nearest-neighbour graph.

    The weights are w[i, j] = c exp(-|x[i] - x[j]|^2 / (2 sigma[i] sigma[j])). The constant c makes the
    Dirichlet energy of the coordinates twice the area, its exact value, which gives the spectrum the usual
    scale.

    Args:
        surface: A mesh or point cloud.
        neighbour_count: The number of nearest neighbours of each vertex.
        sigma: The Gaussian width, in characteristic lengths. If None, sigma[i] is half the distance from
            vertex i to the farthest of its neighbours.

    Raises:
        ShapeError: If a vertex is more than 6 `sigma` from its nearest neighbour.
    """
    distances, neighbours = find_nearest_neighbours(surface.vertices, neighbour_count)
    graph = build_knn_graph(surface.vertices, neighbours)
    widths = distances[:, -1] / 2 if sigma is None else np.full(len(neighbours), sigma * surface.unit)
    if sigma is not None and (gap := distances[:, 0].max() / surface.unit) > 6 * sigma:
        raise ShapeError(f"sigma={sigma:g} disconnects a vertex {gap:.3g} units away; increase or omit it")
    row_widths = np.repeat(widths, np.diff(graph.indptr))
    weights = np.exp(-(graph.data**2) / (2 * row_widths * widths[graph.indices]))
    weights *= 4 * surface.area / (weights @ graph.data**2)
    adjacency = csr_array((weights, graph.indices, graph.indptr), shape=graph.shape)
    return diags_array(adjacency.sum(axis=1)) - adjacency, compute_vertex_areas(surface)
