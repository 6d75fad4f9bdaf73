"""Shapes with additional components that have no counterpart. The original vertices come first."""

import numpy as np

from shape_engine import Shape
from shape_engine.ops.geometry.triangles import compute_vertex_normals
from tests.support.shapes import concatenate_shapes


def add_floor(shape, width, up_axis=2, resolution=40):
    """Add a square grid of `resolution` by `resolution` vertices just below `shape`."""
    steps = np.linspace(-width / 2, width / 2, resolution)
    grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    vertices = np.insert(grid, up_axis, 0, axis=1) + shape.vertices.mean(axis=0)
    vertices[:, up_axis] = shape.vertices[:, up_axis].min() - 0.001 * width
    corners = np.arange(resolution**2).reshape(resolution, -1)[:-1, :-1].reshape(-1, 1)
    offsets = [0, 1, resolution + 1, 0, resolution + 1, resolution]
    return concatenate_shapes(shape, Shape(vertices, (corners + offsets).reshape(-1, 3)))


def add_inner_wall(shape, thickness):
    """Add a copy of `shape` that is offset inward by `thickness` and faces inward."""
    vertices = shape.vertices - thickness * compute_vertex_normals(shape.vertices, shape.faces)
    return concatenate_shapes(shape, Shape(vertices, shape.faces[:, ::-1]))


def add_neighbour(shape, neighbour):
    """Add `neighbour` beside `shape`, without contact."""
    shift = shape.vertices[:, 0].max() - neighbour.vertices[:, 0].min() + 0.1 * np.ptp(shape.vertices)
    return concatenate_shapes(shape, Shape(neighbour.vertices + np.array([shift, 0, 0]), neighbour.faces))
