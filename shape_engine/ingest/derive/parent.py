"""The surface that shapes are derived from, and points on it in barycentric coordinates."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array, Sparse, normalize_vectors
from ...ops.core.jit import kernel
from ...ops.core.result import Result
from ...ops.core.shape import Shape
from ...ops.core.surface import Surface
from ...ops.geometry.graphs import build_edge_graph
from ...ops.geometry.triangles import compute_triangle_areas, sum_at_corners


class BarycentricPoints(NamedTuple):
    """Locations on a parent's surface.

    Attributes:
        triangle: (n,) indices into the parent's triangles.
        weights: (n, 3) barycentric coordinates.
    """

    triangle: Array
    weights: Array

    def select(self, indices: Array) -> "BarycentricPoints":
        """Return the points that an index array or a boolean mask selects."""
        return BarycentricPoints(self.triangle[indices], self.weights[indices])


@dataclass(frozen=True, eq=False)
class Parentage(Result):
    """The barycentric map from a derived shape to its parent.

    Before noise and deformation, vertex i is `weights[i] @ parent.vertices[faces[i]]`.

    Attributes:
        faces: (n, 3) vertex indices in the parent's source file.
        weights: (n, 3) barycentric coordinates.
    """

    faces: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Child:
    """A derived shape.

    Attributes:
        locations: the location of each vertex on the parent, before noise and deformation.
        search_radius: (n,) or a scalar, in the file's units. A parent's label that lies outside the radius
            of every vertex is dropped, unless it is on a vertex's nearest corner.
        retained: (parent's n,) for a shape made by removal, the mask of the parent's remaining vertices.
    """

    shape: Shape
    locations: BarycentricPoints
    search_radius: Array | float = 0.0
    retained: Array | None = None


class Parent:
    """A shape's cleaned surface, in the coordinates and units of its file.

    Attributes:
        vertices: (n, 3) the vertices of `surface`, without its normalization.
        triangles: (m, 3) the triangles of `surface`, which a point cloud has too.
        area: the surface area.
        unit: the characteristic length, which the derivations' lengths are multiples of.
    """

    def __init__(self, shape: Shape, surface: Surface) -> None:
        self.shape = shape
        self.surface = surface
        self.vertices = shape.vertices[surface.source_index]
        self.triangles = surface.triangles.astype(np.int32)
        self.is_cloud = surface.is_cloud
        self.area = surface.area / surface.scale**2
        self.unit = surface.unit / surface.scale

    @cached_property
    def centre(self) -> Array:
        """(3,) the centre of the bounding box."""
        return np.asarray((self.vertices.min(axis=0) + self.vertices.max(axis=0)) / 2)

    @cached_property
    def graph(self) -> Sparse:
        """(n, n) the edge lengths."""
        return build_edge_graph(self.vertices, self.triangles)

    @cached_property
    def masses(self) -> Array:
        """(n,) the vertex areas, normalized to sum to 1."""
        return compute_vertex_masses(self.vertices, self.triangles)

    @cached_property
    def vertex_locations(self) -> BarycentricPoints:
        """The parent's own vertices, as barycentric points."""
        corners = np.empty(len(self.vertices), np.int64)
        corners[self.triangles.ravel()] = np.arange(self.triangles.size)
        return BarycentricPoints(corners // 3, np.eye(3)[corners % 3])

    def interpolate_positions(self, locations: BarycentricPoints) -> Array:
        """Return the (k, 3) coordinates of `locations`."""
        return _interpolate_values(self.vertices, self.triangles, *locations)

    def interpolate_normals(self, locations: BarycentricPoints) -> Array:
        """Return the (k, 3) unit normals at `locations`."""
        normals = self.surface.normals.astype(np.float64)
        return normalize_vectors(_interpolate_values(normals, self.triangles, *locations))

    def make_shape(self, locations: BarycentricPoints, faces: Array | None = None, **fields: Array) -> Shape:
        """Create the shape whose vertices are at `locations`.

        It inherits the colours, a scan's viewpoint and a point cloud's normals. `fields` are further
        arguments of `Shape`, and override the inherited ones.
        """
        colours = self.shape.colours
        if colours is not None:
            colours = colours[self.surface.source_index].astype(np.float64)
            colours = _interpolate_values(colours, self.triangles, *locations).round().astype(np.uint8)
        has_normals = self.is_cloud and self.shape.normals is not None
        normals = self.interpolate_normals(locations) if has_normals else None
        inherited = {"colours": colours, "normals": normals, "viewpoint": self.shape.viewpoint}
        return Shape(self.interpolate_positions(locations), faces, **(inherited | fields))

    def make_child(self, locations: BarycentricPoints, faces: Array | None = None) -> Child:
        """Create the child whose vertices are at `locations`, with a search radius of 0."""
        return Child(self.make_shape(locations, faces), locations)

    def make_remeshed_child(self, locations: BarycentricPoints, faces: Array) -> Child:
        """Create a new mesh of the complete surface. A vertex's search radius is its longest edge."""
        shape = self.make_shape(locations, faces)
        return Child(shape, locations, build_edge_graph(shape.vertices, shape.faces).max(axis=1).toarray())

    def make_parentage(self, locations: BarycentricPoints) -> Parentage:
        """Convert `locations` to the vertex indexing of the parent's source file."""
        corners = self.triangles.take(locations.triangle, axis=0)
        return Parentage(self.surface.source_index.take(corners).astype(np.int32), locations.weights)


def compute_vertex_masses(vertices: Array, triangles: Array) -> Array:
    """Return the (n,) barycentric vertex areas, normalized to sum to 1."""
    masses = sum_at_corners(triangles, compute_triangle_areas(vertices, triangles), len(vertices))
    return np.asarray(masses / masses.sum())


def remove_unused_vertices(faces: Array, vertex_count: int) -> tuple[Array, Array]:
    """Return the (vertex_count,) mask of the vertices in `faces`, and `faces` reindexed to those vertices."""
    used = np.bincount(faces.ravel(), minlength=vertex_count) > 0
    return used, (np.cumsum(used, dtype=np.int32) - 1)[faces]


@kernel()
def _interpolate_values(values: Array, triangles: Array, triangle: Array, weights: Array) -> Array:
    out = np.zeros((len(triangle), 3))
    for point in range(len(triangle)):
        for corner in range(3):
            for axis in range(3):
                out[point, axis] += weights[point, corner] * values[triangles[triangle[point], corner], axis]
    return out
