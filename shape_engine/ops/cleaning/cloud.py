"""Repair and local triangulation of point clouds."""

import numpy as np
from scipy.spatial import KDTree

from ...errors import ShapeError
from ..core.arrays import Array, compute_dots, sum_by
from ..geometry.graphs import build_length_graph, find_nearest_neighbours, label_components, list_half_edges
from ..geometry.triangles import compute_area_vectors, compute_triangle_areas
from .cloud_normals import estimate_normals
from .local_triangles import NEIGHBOUR_COUNT, triangulate_locally
from .oversampling import find_cluster_representatives, subsample_scan_lines
from .surface_builder import SMALL_COMPONENT_FRACTION, SurfaceBuilder, find_first_equal_rows

_MIN_POINTS = 8
# A point's radius is the distance to the farthest of this many nearest neighbours.
_LINK_NEIGHBOURS = 8
# A point is linked to one of those neighbours if it lies within this multiple of that neighbour's radius.
_LINK_RADIUS_FACTOR = 2.0
# A minor component whose mean radius exceeds this multiple of the cloud's median consists of outliers.
_OUTLIER_RADIUS_FACTOR = 4.0
# Area over mean squared radius: 12.6 for a sphere, 6 for a square, and 1 for a strip of 1 by 12.
_MAX_STRIP_COMPACTNESS = 1.0
_MIN_STRIP_COUNT = 4
# The volume test needs this many points, and samples this many.
_MIN_VOLUME_POINTS, _VOLUME_SAMPLE_COUNT = 500, 4000
# A neighbourhood's least principal variance over its greatest: near 0 on a surface, and 0.5 in a volume.
_MAX_SURFACE_VARIANCE_RATIO = 0.4
_MAX_SURFACE_DIMENSION = 2.6


def clean_cloud(builder: SurfaceBuilder, max_vertices: int | None) -> Array:
    """Remove duplicate, oversampled and outlier points from `builder`, and set its local triangles.

    Args:
        builder: A point cloud; modified in place.
        max_vertices: The number of points to subsample to, if there are more.

    Returns:
        (n, 3) outward unit normals of the remaining points.

    Raises:
        ShapeError: If there are too few distinct points, or they do not sample a surface.
    """
    builder.merge_vertices(find_first_equal_rows(builder.vertices), "duplicate vertices")
    distances, neighbours = _update_neighbours(builder)
    builder.merge_vertices(find_cluster_representatives(distances, neighbours), "duplicate vertices")
    distances, neighbours = _update_neighbours(builder, distances, neighbours)
    representatives = subsample_scan_lines(builder.vertices, neighbours)
    builder.merge_vertices(representatives, "points crowded along scan lines")
    distances, neighbours = _update_neighbours(builder, distances, neighbours)
    _remove_outliers(builder, *_link_close_points(distances, neighbours))
    distances, neighbours = _update_neighbours(builder, distances, neighbours)
    _reject_volume(builder.vertices, neighbours)
    if max_vertices is not None and len(builder.vertices) > max_vertices:
        graph = build_length_graph(builder.vertices, *_link_close_points(distances, neighbours)[:2])
        builder.subsample_vertices(graph, max_vertices)
        neighbours = _update_neighbours(builder)[1]

    points, source_index = builder.vertices, builder.source_index
    centred = points - points.mean(axis=0)
    _, middle_variance, largest_variance = np.linalg.eigvalsh(centred.T @ centred)
    if middle_variance < 1e-10 * largest_variance:
        raise ShapeError("the points lie on a line, not on a surface")
    file_normals = None if builder.shape.normals is None else builder.shape.normals[source_index]
    normals = estimate_normals(points, neighbours, file_normals, builder.shape.viewpoint)
    triangles = triangulate_locally(points, normals, neighbours)
    if not len(triangles):
        raise ShapeError("the points lie along curves, not on a surface")
    is_flipped = compute_dots(compute_area_vectors(points, triangles), normals[triangles[:, 0]]) < 0
    builder.triangles = np.where(is_flipped[:, None], triangles[:, ::-1], triangles)
    builder.remove_unreferenced_vertices("points off the surface")
    builder.remove_small_components()
    _reject_strips(builder.vertices, builder.triangles)
    return normals[np.searchsorted(source_index, builder.source_index)]


def _update_neighbours(builder: SurfaceBuilder, *previous: Array) -> tuple[Array, ...]:
    """Return neighbour distances and indices, reusing the `previous` ones if no point was removed since."""
    if (point_count := len(builder.vertices)) < _MIN_POINTS:
        raise ShapeError(f"the cloud has {point_count} distinct points; expected at least {_MIN_POINTS}")
    if previous and len(previous[0]) == point_count:
        return previous
    return find_nearest_neighbours(builder.vertices, NEIGHBOUR_COUNT)


def _link_close_points(distances: Array, neighbours: Array) -> tuple[Array, Array, Array]:
    """Return the source and target of each link between close points, and each point's radius."""
    distances, neighbours = distances[:, :_LINK_NEIGHBOURS], neighbours[:, :_LINK_NEIGHBOURS]
    radii = distances[:, -1]
    sources, columns = np.nonzero(distances <= _LINK_RADIUS_FACTOR * radii[neighbours])
    return sources, neighbours[sources, columns], radii


def _remove_outliers(builder: SurfaceBuilder, sources: Array, targets: Array, radii: Array) -> None:
    """Remove distant points before triangulation, which would connect them to the surface."""
    labels = label_components(len(radii), sources, targets)
    sizes = np.bincount(labels)
    is_sparse = np.bincount(labels, radii) / sizes > _OUTLIER_RADIUS_FACTOR * np.median(radii)
    is_small = sizes < SMALL_COMPONENT_FRACTION * sizes.max()
    is_kept = ~(is_sparse & (sizes < 10 * SMALL_COMPONENT_FRACTION * len(radii)))
    # Scan lines and point clusters also form small components. Keep those that are close to a large one.
    in_large, in_small = (is_kept & ~is_small)[labels], (is_kept & is_small)[labels]
    if in_small.any() and in_large.any():
        gaps, nearest = KDTree(builder.vertices[in_large]).query(builder.vertices[in_small])
        is_close = gaps <= _LINK_RADIUS_FACTOR * radii[in_large][nearest]
        is_kept &= ~is_small | (np.bincount(labels[in_small], is_close, len(sizes)) > 0)
    builder.remove_components(labels, ~is_kept)


def _reject_volume(points: Array, neighbours: Array) -> None:
    """Raise if the points fill a volume, whose triangulation is meaningless and very slow to factor.

    A dense noisy surface is three-dimensional only at a fine scale, and a folded one only at a coarse scale.
    """
    if len(points) < _MIN_VOLUME_POINTS:
        return
    samples = np.random.default_rng(0).choice(
        len(points), min(len(points), _VOLUME_SAMPLE_COUNT), replace=False
    )
    offsets = points[neighbours[samples[:_MIN_VOLUME_POINTS]]]
    offsets -= offsets.mean(axis=1, keepdims=True)
    variances = np.linalg.eigvalsh(offsets.transpose(0, 2, 1) @ offsets)
    if np.median(variances[:, 0] / variances[:, 2]) <= _MAX_SURFACE_VARIANCE_RATIO:
        return
    # The maximum-likelihood estimate of the intrinsic dimension (Levina and Bickel 2004).
    distances = find_nearest_neighbours(points[samples], NEIGHBOUR_COUNT)[0]
    dimension = 1 / np.log(distances[:, -1:] / distances[:, :-1]).mean()
    if dimension > _MAX_SURFACE_DIMENSION:
        raise ShapeError(
            f"the {len(points)} points fill a volume (estimated dimension {dimension:.1f}), not a surface; "
            "extract its boundary first, for example with marching cubes or an alpha shape"
        )


def _reject_strips(points: Array, triangles: Array) -> None:
    """Raise if noisy scan lines were each triangulated as a thin strip, with no surface between them."""
    labels = label_components(len(points), *list_half_edges(triangles))
    sizes = np.bincount(labels)
    if len(sizes) < _MIN_STRIP_COUNT:
        return
    offsets = points - (sum_by(labels, points, len(sizes)) / sizes[:, None])[labels]
    mean_squared_radii = np.bincount(labels, compute_dots(offsets, offsets)) / sizes
    areas = np.bincount(labels[triangles[:, 0]], compute_triangle_areas(points, triangles)) / 3
    if sizes[areas < _MAX_STRIP_COMPACTNESS * mean_squared_radii].sum() > len(points) / 2:
        raise ShapeError(
            f"the points form {len(sizes)} separate strips, not a surface. If they are scan lines, subsample "
            "them with `max_vertices` until the spacing along the lines is about that between them"
        )
