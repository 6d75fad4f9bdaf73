"""Voxelisation noise (Boscaini 2017, figure 7.4)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ....errors import ShapeError
from ....ops.core.arrays import Array
from ....ops.core.parameters import parameter
from ....ops.geometry.triangles import compute_triangle_areas
from ..derivation import MAX_VERTICES, Derivation, sample_range
from ..parent import BarycentricPoints, Child, Parent, remove_unused_vertices
from ..remeshing.edge_split import Subdivision

# The order of a cell's corners in libigl's marching cubes.
_CORNERS = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]])
# Output vertices per squared voxel size of surface area.
_VERTEX_DENSITY = 1.5
_MIN_AREA_FRACTION = 0.5


@dataclass(frozen=True)
class Voxelise(Derivation):
    """The stepped surface of the voxels inside the shape."""

    kind = "voxelise"
    requires_faces = True

    size: tuple[float, ...] = parameter((0.012,), "edge length of a voxel", at_least=0.001, at_most=0.5)

    def estimate_vertex_count(self, parent_vertex_count: int) -> int:
        """Return the count for a surface of unit area at the smallest voxel size."""
        return round(_VERTEX_DENSITY / self.size[0] ** 2)

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Run marching cubes on the winding-number occupancy of a randomly offset grid.

        Raises:
            ShapeError: if the result would be too large, or has less than half the parent's area.
        """
        import igl

        size = sample_range(self.size, rng) * parent.unit
        if _VERTEX_DENSITY * parent.area / size**2 > MAX_VERTICES:
            raise ShapeError(f"`size` {size / parent.unit:g} would give over {MAX_VERTICES:,} vertices")
        # In grid coordinates the voxel centres are integers, and libigl's internal float32 is precise enough.
        origin = parent.vertices.min(axis=0) - size * (3 + rng.random(3))
        vertices, triangles = (parent.vertices - origin) / size, parent.triangles.astype(np.int64)
        samples = Subdivision.from_parent(parent).refine_edges(1.5 * size, rng).points
        centres, cells = _find_nearby_cells((samples - origin) / size)
        inside = igl.fast_winding_number(vertices, triangles, centres) > 0.5
        points, faces = igl.marching_cubes(0.5 - inside, centres, cells)[:2]
        area = 0.0
        if len(faces):
            squared, triangle, closest = igl.point_mesh_squared_distance(points, vertices, triangles)
            # Remove the faces that cap an opening, which have no counterpart on the parent.
            faces = faces[(squared[faces] <= 1).all(axis=1)]
            area = compute_triangle_areas(points, faces).sum() * size**2
        if area < _MIN_AREA_FRACTION * parent.area:
            raise ShapeError("the shape encloses too few voxels: it is an open sheet or thinner than `size`")
        used, faces = remove_unused_vertices(faces, len(points))
        weights = _compute_barycentric_weights(closest[used], vertices[triangles[triangle[used]]])
        locations = BarycentricPoints(triangle[used], weights)
        shape = replace(parent.make_shape(locations, faces), vertices=origin + size * points[used])
        return Child(shape, locations, search_radius=size)


def _find_nearby_cells(points: Array) -> tuple[Array, Array]:
    """(g, 3) grid points, and (c, 8) corner indices of the cells that contain or adjoin one of `points`."""
    extent = tuple(points.max(axis=0).astype(int) + 4)
    strides = np.array([extent[1] * extent[2], extent[2], 1])
    cells = np.unique(points.astype(np.int64) @ strides)
    for stride in strides:
        cells = np.unique([cells - stride, cells, cells + stride])
    corners, indices = np.unique(cells[:, None] + _CORNERS @ strides, return_inverse=True)
    return np.column_stack(np.unravel_index(corners, extent)).astype(np.float64), indices


def _compute_barycentric_weights(points: Array, corners: Array) -> Array:
    """The coordinates of (n, 3) points in their (n, 3, 3) triangles, which may be degenerate."""
    edges = (corners[:, 1:] - corners[:, :1]).transpose(0, 2, 1)
    uv = (np.linalg.pinv(edges, 1e-9) @ (points - corners[:, 0])[:, :, None])[:, :, 0]
    weights = np.column_stack([1 - uv.sum(axis=1), uv]).clip(0, None)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
