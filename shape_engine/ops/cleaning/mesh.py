"""Repair of triangle meshes."""

import numpy as np

from ...errors import ShapeError
from ..core.arrays import Array, compute_dots, compute_norms
from ..geometry.boundary import find_mesh_boundary
from ..geometry.graphs import build_edge_graph, group_half_edges, label_components, propagate_signs
from ..geometry.triangles import compute_area_vectors, compute_opposite_edges, cross, sum_at_corners
from .orientation import compute_outward_signs
from .surface_builder import SUBSAMPLING_REPAIR, SurfaceBuilder, find_first_equal_rows

# Boundary vertices closer than this fraction of a typical edge length are duplicates up to rounding.
_WELD_TOLERANCE = 1e-4
# A triangle is degenerate if its area is at most this fraction of its longest edge squared.
_DEGENERATE_AREA_RATIO = 1e-7
# A unit vector that is unlikely to be orthogonal to a grid direction.
_PROJECTION_AXIS = np.sqrt([0.2, 0.3, 0.5])


def clean_mesh(builder: SurfaceBuilder, max_vertices: int | None) -> None:
    """Weld duplicate vertices, remove invalid faces and small components, and orient the faces outward.

    Degenerate faces and non-manifold edges are counted and kept.

    Args:
        builder: A mesh; modified in place.
        max_vertices: The number of vertices to decimate to, if there are more.

    Raises:
        ShapeError: If the mesh has no area, or decimation leaves no face.
    """
    builder.remove_unreferenced_vertices()
    _weld_vertices(builder, builder.vertices)
    edges = compute_opposite_edges(builder.vertices, builder.triangles)
    max_squared_lengths = np.maximum.reduce(list(compute_dots(edges, edges).T))
    areas = compute_norms(cross(edges[:, 0], edges[:, 1])) / 2
    is_degenerate = areas <= _DEGENERATE_AREA_RATIO * max_squared_lengths
    if is_degenerate.all():
        raise ShapeError("the mesh has no area: the corners of every face lie on a line")
    builder.record_repair("degenerate faces", is_degenerate.sum())
    _weld_seams(builder, _WELD_TOLERANCE * float(np.sqrt(np.median(max_squared_lengths))))
    builder.remove_small_components()
    _orient_outward(builder)
    if max_vertices is not None and len(builder.vertices) > max_vertices:
        _decimate_mesh(builder, max_vertices)


def _weld_vertices(builder: SurfaceBuilder, keys: Array) -> None:
    """Merge the vertices whose rows of `keys` are equal, and remove collapsed and duplicate faces."""
    builder.merge_vertices(find_first_equal_rows(keys), "duplicate vertices")
    builder.filter_triangles(_has_distinct_corners(builder.triangles), "faces with a repeated vertex")
    if not len(builder.triangles):
        raise ShapeError("the mesh has no area: no face has three distinct corners")
    builder.filter_triangles(_is_first_occurrence(builder.triangles), "duplicate faces")
    builder.remove_unreferenced_vertices()


def _has_distinct_corners(triangles: Array) -> Array:
    a, b, c = triangles.T
    return np.asarray((a != b) & (b != c) & (c != a))


def _is_first_occurrence(triangles: Array) -> Array:
    a, b, c = triangles.T
    # The minimum, XOR and maximum identify the set of corners, without sorting each row.
    keys = np.stack([np.minimum(np.minimum(a, b), c), a ^ b ^ c, np.maximum(np.maximum(a, b), c)]).T
    return np.asarray(find_first_equal_rows(keys) == np.arange(len(triangles)))


def _weld_seams(builder: SurfaceBuilder, tolerance: float) -> None:
    """Merge the boundary vertices that are within `tolerance` of each other."""
    boundary = find_mesh_boundary(builder.triangles)
    points = builder.vertices[boundary]
    # A 1D sort usually rules out close pairs on a short boundary, which avoids importing scipy.spatial.
    if not len(points) or np.diff(np.sort(points @ _PROJECTION_AXIS)).min() > 2 * tolerance:
        return
    from scipy.spatial import KDTree

    # Eight neighbours per point are enough to connect a cluster, and keep the cost linear.
    distances, neighbours = KDTree(points).query(points, 8, distance_upper_bound=tolerance)
    rows, columns = np.nonzero(np.isfinite(distances))
    if len(rows) > len(boundary):
        labels = label_components(len(builder.vertices), boundary[rows], boundary[neighbours[rows, columns]])
        _weld_vertices(builder, labels[:, None])


def _orient_outward(builder: SurfaceBuilder) -> None:
    vertices, triangles, viewpoint = builder.vertices, builder.triangles, builder.shape.viewpoint
    order, starts, face_counts = group_half_edges(triangles)
    builder.record_repair("non-manifold edges", (face_counts > 2).sum())
    half_edges, twins = order[starts[face_counts == 2]], order[starts[face_counts == 2] + 1]
    # Adjacent faces are consistent if they traverse their edge in opposite directions. A non-orientable
    # surface must have an inconsistent pair; the larger positive vote leaves it where the file has it.
    votes = np.where(triangles.ravel()[half_edges] != triangles.ravel()[twins], 2.0, -1.0)
    signs, patches = propagate_signs(len(triangles), half_edges // 3, twins // 3, votes)
    centres = vertices.take(triangles.T, axis=0).mean(axis=0)
    vectors = compute_area_vectors(vertices, triangles)
    flips, is_certain = compute_outward_signs(centres, signs[:, None] * vectors, patches, viewpoint, vectors)
    signs = signs * flips
    if is_certain.any() and not is_certain.all():
        # An open patch follows the surface that it is attached to, as a file may list both orientations.
        oriented = signs[:, None] * vectors
        vertex_normals = sum_at_corners(triangles[is_certain], oriented[is_certain], len(vertices))
        agreement = np.bincount(patches, compute_dots(oriented, vertex_normals[triangles].sum(axis=1)))
        signs = np.where(~is_certain & (agreement[patches] < 0), -signs, signs)
    builder.record_repair("faces turned over", (signs < 0).sum())
    if (signs < 0).any():
        builder.triangles = np.where(signs[:, None] < 0, triangles[:, ::-1], triangles)


def _decimate_mesh(builder: SurfaceBuilder, max_vertices: int) -> None:
    """Keep farthest-point samples, with a face wherever three of their geodesic Voronoi cells meet."""
    builder.subsample_vertices(build_edge_graph(builder.vertices, builder.triangles), max_vertices)
    triangles = builder.triangles[_has_distinct_corners(builder.triangles)]
    if not len(triangles):
        raise ShapeError(f"`max_vertices={max_vertices}` is too low to keep any face of this mesh")
    builder.triangles = triangles[_is_first_occurrence(triangles)]
    builder.remove_unreferenced_vertices(SUBSAMPLING_REPAIR)
