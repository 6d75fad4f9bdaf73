"""Checking that two shapes number their vertices alike, as identity labels require."""

import numpy as np

from ..errors import ShapeError
from ..ops.core.arrays import Array
from ..ops.core.shape import Shape

# Flipping the diagonal of every quad keeps 2/3 of the edges, and a shuffle keeps no more than chance does.
_MIN_EDGE_AGREEMENT = 0.5
# Retriangulation leaves nearly every vertex some of its neighbours, and a partial shuffle does not.
_MAX_ISOLATED_FRACTION = 0.05
# In a smaller cloud, neighbours are not much closer to each other than random points are.
_MIN_CLOUD_SIZE = 100
_MAX_NEIGHBOUR_DISTANCE_RATIO = 0.6
_MAX_SAMPLE_COUNT = 2000


def check_vertex_order(shape: Shape, reference: Shape, reference_name: str) -> None:
    """Raise ShapeError if neighbours in `reference` are not neighbours in `shape`, by vertex index.

    The two may differ in some triangles, and either may have holes or be a point cloud. Shapes with different
    vertex counts are not compared.
    """
    if len(shape.vertices) != len(reference.vertices):
        return
    compare = _compare_edges if len(shape.faces) and len(reference.faces) else _compare_neighbours
    if evidence := compare(shape, reference):
        raise ShapeError(
            f"its vertices are not in the order of the reference {reference_name}: {evidence}. "
            'Export it without reordering, or give its ground truth with `labels="txt"`'
        )


def _compare_edges(shape: Shape, reference: Shape) -> str | None:
    if np.array_equal(shape.faces, reference.faces):
        return None
    count = len(shape.vertices)
    is_common = np.ones(count, bool)
    for faces in shape.faces, reference.faces:
        is_common &= np.bincount(faces.ravel(), minlength=count) > 0
    edges, other_edges = sorted((_list_edges(item.faces, is_common) for item in (shape, reference)), key=len)
    if not len(edges):
        return None
    is_shared, common_count = np.isin(edges, other_edges), int(is_common.sum())
    baseline = len(other_edges) / (common_count * (common_count - 1) / 2)
    if is_shared.mean() - baseline < _MIN_EDGE_AGREEMENT * (1 - baseline):
        return f"they share {is_shared.mean():.0%} of their edges, and a random order shares {baseline:.0%}"
    connected, agreeing = (len(np.unique(np.divmod(keys, count))) for keys in (edges, edges[is_shared]))
    if connected - agreeing > _MAX_ISOLATED_FRACTION * connected:
        return f"{connected - agreeing} of its {count} vertices have none of the same neighbours"
    return None


def _list_edges(faces: Array, is_included: Array) -> Array:
    """The distinct edges (i, j), i < j, between included vertices, each encoded as i * vertex count + j."""
    edges = np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).astype(np.int64), axis=1)
    edges = edges[is_included[edges].all(axis=1) & (edges[:, 0] != edges[:, 1])]
    return np.unique(edges[:, 0] * len(is_included) + edges[:, 1])


def _compare_neighbours(shape: Shape, reference: Shape) -> str | None:
    from scipy.spatial import KDTree

    if (count := len(shape.vertices)) < _MIN_CLOUD_SIZE:
        return None
    samples = np.random.default_rng(0).permutation(count)[:_MAX_SAMPLE_COUNT]
    neighbours = KDTree(reference.vertices).query(reference.vertices[samples], k=2)[1][:, 1]
    neighbour_distance, random_distance = (
        np.median(np.linalg.norm(shape.vertices[samples] - shape.vertices[others], axis=1))
        for others in (neighbours, np.roll(samples, 1))
    )
    if neighbour_distance > _MAX_NEIGHBOUR_DISTANCE_RATIO * random_distance:
        return "points that are neighbours there are about as far apart here as random points"
    return None
