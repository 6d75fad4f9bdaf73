"""Detection of point clusters and dense scan lines, where nearest neighbours do not span the surface."""

import numpy as np

from ..core.arrays import Array
from ..geometry import graphs
from ..geometry.sampling import sample_farthest_points
from .cloud_normals import PLANE_NEIGHBOURS
from .surface_builder import find_first_equal_rows

# Merge distances, as fractions of the neighbourhood radius: for rounding errors, and for clustered clouds.
_ROUNDING_TOLERANCE, _CLUSTER_TOLERANCE = 1e-4, 0.05
# A cloud is clustered if a quarter of its points have a neighbour within this fraction of that radius.
# The value for a uniform random sample is 0.1.
_CLUSTERED_QUARTILE = 0.02
# A neighbourhood is linear if its second principal variance is below this fraction of its first.
# The value for a uniform random sample is about 0.5.
_LINEAR_VARIANCE_RATIO = 0.1
_PROBE_COUNT = 2000
_MAX_HALVINGS, _MIN_POINTS_AFTER_HALVING = 6, 100


def find_cluster_representatives(distances: Array, neighbours: Array) -> Array:
    """Return, for each point, the lowest index in its cluster of nearly coincident points.

    Args:
        distances: (n, k) distances to each point's nearest neighbours, ascending.
        neighbours: (n, k) their indices.
    """
    radii = distances[:, -1]
    gaps = distances[:, 0] / radii
    tolerance = _CLUSTER_TOLERANCE if np.quantile(gaps, 0.25) < _CLUSTERED_QUARTILE else _ROUNDING_TOLERANCE
    candidates = np.flatnonzero(gaps < tolerance)
    max_distances = tolerance * np.minimum(radii[candidates, None], radii[neighbours[candidates]])
    rows, columns = np.nonzero(distances[candidates] < max_distances)
    labels = graphs.label_components(len(radii), candidates[rows], neighbours[candidates[rows], columns])
    return find_first_equal_rows(labels[:, None])


def subsample_scan_lines(points: Array, neighbours: Array) -> Array:
    """Halve the point count until the spacing along scan lines is about that between them.

    Args:
        points: (n, 3) positions.
        neighbours: (n, k) indices of each point's nearest neighbours, nearest first.

    Returns:
        (n,) the index of each point's representative. This is the identity if there are no scan lines, or
        if subsampling does not turn them into a surface.
    """
    kept = representatives = np.arange(len(points))
    for _ in range(_MAX_HALVINGS + 1):
        subset, neighbours = points[kept], neighbours[:, :PLANE_NEIGHBOURS]
        if not _has_linear_neighbourhoods(subset, neighbours):
            return np.asarray(kept[representatives])
        if len(kept) < 2 * _MIN_POINTS_AFTER_HALVING:
            break
        graph = graphs.build_knn_graph(subset, neighbours)
        samples, cells = sample_farthest_points(graph, len(kept) // 2, graphs.find_outermost_vertex(subset))
        kept, representatives = kept[samples], cells[representatives]
        neighbours = graphs.find_nearest_neighbours(points[kept], PLANE_NEIGHBOURS)[1]
    return np.arange(len(points))


def _has_linear_neighbourhoods(points: Array, neighbours: Array) -> bool:
    """Return whether at least a quarter of a random sample of neighbourhoods are nearly collinear."""
    probes = np.random.default_rng(0).choice(len(points), min(len(points), _PROBE_COUNT), replace=False)
    offsets = points[neighbours[probes]]
    offsets -= offsets.mean(axis=1, keepdims=True)
    _, middle_variances, largest_variances = np.linalg.eigvalsh(offsets.transpose(0, 2, 1) @ offsets).T
    return bool(np.quantile(middle_variances / largest_variances, 0.25) < _LINEAR_VARIANCE_RATIO)
