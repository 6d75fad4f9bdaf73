"""Boundary detection on meshes and point clouds."""

import numpy as np

from ..core.arrays import Array, compute_dots, sum_by
from ..core.surface import Surface
from .graphs import group_half_edges, label_components, list_half_edges
from .triangles import compute_tangent_axes, project_to_plane

_DIRECTION_COUNT = 16


def compute_boundary_mask(surface: Surface) -> Array:
    """Return an (n,) mask of the boundary vertices of a mesh or point cloud."""
    if surface.is_cloud:
        return _compute_cloud_boundary_mask(surface)
    return np.bincount(find_mesh_boundary(surface.triangles), minlength=len(surface.vertices)) > 0


def estimate_hole_areas(surface: Surface) -> Array:
    """Return, for each connected boundary, the area of the circle with the same mean squared radius."""
    is_boundary, (sources, targets) = compute_boundary_mask(surface), list_half_edges(surface.triangles)
    if not is_boundary.any():
        return np.empty(0)
    is_linked = is_boundary[sources] & is_boundary[targets]
    labels = label_components(len(is_boundary), sources[is_linked], targets[is_linked])[is_boundary]
    _, labels, counts = np.unique(labels, return_inverse=True, return_counts=True)
    points = surface.vertices[is_boundary]
    offsets = points - (sum_by(labels, points, len(counts)) / counts[:, None])[labels]
    return np.asarray(np.pi * np.bincount(labels, compute_dots(offsets, offsets)) / counts)


def find_mesh_boundary(triangles: Array) -> Array:
    """Return the sorted endpoints of the edges that belong to exactly one of the (m, 3) `triangles`."""
    order, starts, face_counts = group_half_edges(triangles)
    half_edges = order[starts[face_counts == 1]]
    return np.union1d(*(endpoints[half_edges] for endpoints in list_half_edges(triangles)))


def _compute_cloud_boundary_mask(surface: Surface) -> Array:
    """Find points with an uncovered tangent direction. The triangles overlap, so edge counts would fail."""
    corners = surface.triangles.ravel()
    x, y = (axis[corners] for axis in compute_tangent_axes(surface.normals))
    endpoints = (np.roll(surface.triangles, -shift, axis=1).ravel() for shift in (1, 2))
    u, v = (project_to_plane(surface.vertices[ends] - surface.vertices[corners], x, y) for ends in endpoints)
    bisectors, half_angles = np.angle(u) + np.angle(v / u) / 2, abs(np.angle(v / u)) / 2
    is_boundary = np.zeros(len(surface.vertices), bool)
    for direction in (np.arange(_DIRECTION_COUNT) + 0.5) * 2 * np.pi / _DIRECTION_COUNT:
        is_covered = np.cos(direction - bisectors) >= np.cos(half_angles)
        is_boundary |= np.bincount(corners[is_covered], minlength=len(is_boundary)) == 0
    return is_boundary
