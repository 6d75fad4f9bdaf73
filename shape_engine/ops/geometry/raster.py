"""Raster meshes of gridded scans (Boscaini 2017, section 2.6.1)."""

from dataclasses import replace

import numpy as np

from ...errors import ShapeError
from ..core.arrays import normalize_vectors
from ..core.shape import Shape
from .triangles import compute_area_vectors

# The camera distance that is assumed for a scan without a viewpoint, in multiples of the scan's extent.
_CAMERA_DISTANCE = 1e6


def triangulate_scan(shape: Shape) -> Shape:
    """Connect the adjacent pixels of a gridded scan with triangles that face the camera.

    Triangles across depth discontinuities are omitted. A shape that has faces or no `pixels` is unchanged.

    Raises:
        ShapeError: If no triangle remains.
    """
    if shape.pixels is None or len(shape.faces):
        return shape
    from .raster_kernels import filter_and_orient_faces, triangulate_grid

    vertices, viewpoint = shape.vertices, shape.viewpoint
    if len(faces := triangulate_grid(vertices, shape.pixels)):
        if viewpoint is None:
            normals = normalize_vectors(compute_area_vectors(vertices, faces))
            direction = normalize_vectors(np.median(normals, axis=0))
            viewpoint = vertices[0] + _CAMERA_DISTANCE * np.ptp(vertices, axis=0).max() * direction
        faces = filter_and_orient_faces(vertices, faces, viewpoint)
    if not len(faces):
        raise ShapeError("no three adjacent pixels lie on one surface; check the scan's units and camera")
    return replace(shape, faces=faces)
