"""Synthetic range maps (Boscaini 2017, section 8.1.3)."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from ....errors import ShapeError
from ....ops.core.arrays import Array, normalize_vectors
from ....ops.core.jit import kernel
from ....ops.core.parameters import parameter
from ....ops.geometry.raster import triangulate_scan
from ....ops.geometry.vec3 import dot, subtract_points
from ..derivation import Derivation
from ..parent import BarycentricPoints, Child, Parent

# Each copy offsets its views by this fraction of their spacing. It is irrational, so no angle repeats.
_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2
# The barycentric tolerance, so that rounding leaves no gap along an edge shared by two triangles.
_TOLERANCE = 1e-9


@dataclass(frozen=True)
class RangeMaps(Derivation):
    """Scans from a depth camera that orbits the shape."""

    kind = "range-maps"
    partial = True
    requires_faces = True

    views: int = parameter(10, "views, evenly spaced around the up axis", at_least=1, at_most=3600)
    up: Literal["x", "y", "z", "-x", "-y", "-z"] = parameter("z", "the shapes' up axis")
    width: int = parameter(100, "image width in pixels", at_least=8, at_most=4096)
    height: int = parameter(180, "image height in pixels", at_least=8, at_most=4096)
    distance: float = parameter(3.0, "camera distance, in radii of the shape", at_least=1.1, at_most=1000)
    noise: float = parameter(0.0, "standard deviation along each ray", at_least=0, at_most=0.1)

    @property
    def shapes_per_copy(self) -> int:
        """One shape per view."""
        return self.views

    def estimate_vertex_count(self, parent_vertex_count: int) -> int:
        """Return half the pixel count."""
        return self.width * self.height // 2

    def derive(self, parent: Parent, rng: Generator, index: int) -> Child:
        """Rasterize view `index % views` of copy `index // views`, and triangulate its pixels.

        Raises:
            ShapeError: if the view contains no triangle.
        """
        copy, view = divmod(index, self.views)
        axes = self._compute_camera_axes(2 * math.pi * (view + copy * _GOLDEN_FRACTION % 1) / self.views)
        projected, distance, focal_length = _project_vertices(
            parent.vertices, parent.centre, axes, self.distance, self.width, self.height
        )
        pixels, triangle, weights, depth = _rasterize(projected, parent.triangles, self.width, self.height)
        locations, viewpoint = BarycentricPoints(triangle, weights), parent.centre - distance * axes[2]
        image_size = np.array([self.height, self.width])
        try:
            scan = parent.make_shape(locations, pixels=pixels, image_size=image_size, viewpoint=viewpoint)
            if self.noise:
                rays = normalize_vectors(scan.vertices - viewpoint)
                errors = rng.normal(0, self.noise * parent.unit, (len(depth), 1))
                scan = replace(scan, vertices=scan.vertices + errors * rays)
            return Child(triangulate_scan(scan), locations, search_radius=depth / focal_length)
        except ShapeError:
            raise ShapeError(
                f"view {view} shows no surface: it is edge-on, or has too few pixels or too much noise"
            ) from None

    def _compute_camera_axes(self, angle: float) -> Array:
        """Rows: right, down and forward. At angle 0 the camera looks along +y if z is up, else along -z."""
        axis, sign = "xyz".index(self.up[-1]), -1 if self.up.startswith("-") else 1
        down = -sign * np.eye(3)[axis]
        forward = np.array([0.0, 1, 0] if axis == 2 else [0.0, 0, -1])
        right = np.cross(down, forward)
        cos, sin = math.cos(angle), math.sin(angle)
        return np.array([cos * right + sin * forward, down, cos * forward - sin * right])


@kernel()
def _project_vertices(
    vertices: Array, centre: Array, axes: Array, distance_in_radii: float, width: int, height: int
) -> tuple[Array, float, float]:
    """Each vertex's column, row and 1 / depth; the camera's distance; and its focal length in pixels.

    The focal length is the largest that keeps the shape inside the image from every angle.
    """
    points = np.empty((len(vertices), 3))
    squared_radius = 0.0
    for vertex in range(len(vertices)):
        offset = subtract_points(centre[None], 0, vertices, vertex)
        for axis in range(3):
            points[vertex, axis] = dot(offset, (axes[axis, 0], axes[axis, 1], axes[axis, 2]))
        squared_radius = max(squared_radius, dot(offset, offset))
    distance = distance_in_radii * math.sqrt(squared_radius)
    max_axis_distance = vertical_slope = 0.0
    for vertex in range(len(points)):
        axis_distance = math.sqrt(points[vertex, 0] ** 2 + points[vertex, 2] ** 2)
        max_axis_distance = max(max_axis_distance, axis_distance)
        vertical_slope = max(vertical_slope, abs(points[vertex, 1]) / (distance - axis_distance))
    horizontal_slope = max_axis_distance / math.sqrt(distance**2 - max_axis_distance**2)
    focal_length = 0.5 / max(horizontal_slope / (width - 1), vertical_slope / (height - 1))
    for vertex in range(len(points)):
        inverse_depth = 1 / (distance + points[vertex, 2])
        points[vertex, 0] = (width - 1) / 2 + focal_length * points[vertex, 0] * inverse_depth
        points[vertex, 1] = (height - 1) / 2 + focal_length * points[vertex, 1] * inverse_depth
        points[vertex, 2] = inverse_depth
    return points, distance, focal_length


@kernel()
def _rasterize(projected: Array, triangles: Array, width: int, height: int) -> tuple[Array, ...]:
    """A z-buffer: the covered pixels, and the visible triangle, barycentric weights and depth at each.

    Weights divided by depth are linear in screen space, and their sum is 1 / depth.
    """
    inverse_depth, visible = np.zeros((height, width)), np.empty((height, width), np.int64)
    over_depth = np.empty((height, width, 3))
    for triangle in range(len(triangles)):
        a, b, c = triangles[triangle, 0], triangles[triangle, 1], triangles[triangle, 2]
        xa, xb, xc = projected[a, 0], projected[b, 0], projected[c, 0]
        ya, yb, yc = projected[a, 1], projected[b, 1], projected[c, 1]
        area = (xb - xa) * (yc - ya) - (xc - xa) * (yb - ya)
        if abs(area) < 1e-12:
            continue
        for row in range(max(0, math.ceil(min(ya, yb, yc))), min(height - 1, int(max(ya, yb, yc))) + 1):
            for column in range(max(0, math.ceil(min(xa, xb, xc))), min(width - 1, int(max(xa, xb, xc))) + 1):
                u = ((xb - column) * (yc - row) - (xc - column) * (yb - row)) / area
                v = ((xc - column) * (ya - row) - (xa - column) * (yc - row)) / area
                if min(u, v, 1 - u - v) < -_TOLERANCE:
                    continue
                u, v, w = u * projected[a, 2], v * projected[b, 2], (1 - u - v) * projected[c, 2]
                if u + v + w > inverse_depth[row, column]:
                    inverse_depth[row, column], visible[row, column] = u + v + w, triangle
                    over_depth[row, column, 0], over_depth[row, column, 1] = max(u, 0.0), max(v, 0.0)
                    over_depth[row, column, 2] = max(w, 0.0)
    count = np.count_nonzero(inverse_depth)
    pixels, pixel_triangles = np.empty((count, 2), np.int32), np.empty(count, np.int64)
    weights, depth = np.empty((count, 3)), np.empty(count)
    point = 0
    for row in range(height):
        for column in range(width):
            if inverse_depth[row, column]:
                pixels[point, 0], pixels[point, 1], pixel_triangles[point] = row, column, visible[row, column]
                depth[point] = 1 / inverse_depth[row, column]
                for corner in range(3):
                    weights[point, corner] = over_depth[row, column, corner] * depth[point]
                point += 1
    return pixels, pixel_triangles, weights, depth
