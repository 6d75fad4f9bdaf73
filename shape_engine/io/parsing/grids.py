"""Gridded scans: depth images and images of points."""

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array, normalize_vectors
from ...ops.core.shape import Shape
from ..intrinsics import Intrinsics, to_camera_matrix
from ..limits import check_pixel_count
from .attributes import make_shape

# The camera distance of an orthographic scan, in bounding-box diagonals.
_ORTHOGRAPHIC_DISTANCE = 1000


def compute_distant_viewpoint(points: Array, direction: Array) -> Array:
    """Return the (3,) viewpoint of an orthographic scan of (n, 3) `points`, along the unit `direction`."""
    low, high = points.min(axis=0), points.max(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        viewpoint: Array = (low + high) / 2 + _ORTHOGRAPHIC_DISTANCE * np.linalg.norm(high - low) * direction
    return viewpoint


def from_depth_image(depths: Array, intrinsics: Intrinsics | None, depth_scale: float = 1) -> Shape:
    """Unproject the valid pixels: (row, column) at depth z becomes z K^-1 (column, row, 1).

    Args:
        depths: (h, w). Values that are not positive and finite are invalid, as is the integer 65535.
        intrinsics: The camera matrix K, or its file. The camera is at the origin.
        depth_scale: The stored value that represents a depth of 1.

    Raises:
        ShapeError: If `intrinsics` is missing or invalid, or no pixel is valid.
    """
    if intrinsics is None:
        raise ShapeError("a depth image requires `intrinsics`, its camera's 3 x 3 matrix")
    check_pixel_count(*depths.shape)
    (fx, skew, cx), (_, fy, cy), _ = to_camera_matrix(intrinsics)
    invalid_depth = 65535 if depths.dtype.kind in "iu" else np.inf
    rows, columns = np.nonzero((depths > 0) & (depths != invalid_depth))
    if not len(rows):
        raise ShapeError("no pixel has a depth above 0")
    z = depths[rows, columns].astype(np.float64) / depth_scale
    y = (rows - cy) / fy
    x = (columns - cx - skew * y) / fx
    vertices, pixels = np.column_stack([x * z, y * z, z]), np.column_stack([rows, columns])
    return Shape(vertices, pixels=pixels, image_size=depths.shape, viewpoint=(0, 0, 0))


def from_point_image(
    points: Array, colours: Array | None = None, normals: Array | None = None, viewpoint: Array | None = None
) -> Shape:
    """Return the valid pixels of an image of points, in row-major order.

    Args:
        points: (h, w, 3). Non-finite points are invalid, as is (0, 0, 0) if it occurs more than once.
        colours: (h * w, 3), or None.
        normals: (h * w, 3), or None.
        viewpoint: (3,) camera position. By default it is estimated from the grid.

    Raises:
        ShapeError: If no pixel is valid.
    """
    size = points.shape[:2]
    check_pixel_count(*size)
    x, y, z = np.moveaxis(points, 2, 0)
    is_valid = np.isfinite(x) & np.isfinite(y) & np.isfinite(z)
    # Some sensors write zeros for a missing measurement.
    if np.count_nonzero(is_zero := (x == 0) & (y == 0) & (z == 0)) > 1:
        is_valid &= ~is_zero
    if not len(indices := np.flatnonzero(is_valid)):
        raise ShapeError("no pixel has a valid point")
    vertices = points.reshape(-1, 3).take(indices, axis=0).astype(np.float64)
    pixels = np.column_stack(np.divmod(indices, size[1]))
    colours, normals = (None if values is None else values[indices] for values in (colours, normals))
    viewpoint = _estimate_viewpoint(vertices, pixels) if viewpoint is None else viewpoint
    return make_shape(vertices, None, colours, normals, pixels=pixels, image_size=size, viewpoint=viewpoint)


def _estimate_viewpoint(vertices: Array, pixels: Array) -> Array:
    """Return the origin for a perspective grid, or else a distant point from which it is not mirrored."""
    step = len(vertices) // 10_000 + 1
    points, design = vertices[::step], np.column_stack([pixels[::step], np.ones(len(pixels[::step]))])
    with np.errstate(all="ignore"):
        perspective_error = _compute_fit_error(design, points[:, :2] / points[:, 2:])
        orthographic_error = _compute_fit_error(design, points[:, :2])
        if perspective_error < 0.1 and perspective_error <= orthographic_error + 1e-6:
            return np.zeros(3)
        down, right, _ = np.linalg.pinv(design) @ points
        # The grid of a height field is regular in x and y, whatever the slope of the surface.
        direction = np.cross(down, right) * ([0, 0, 1] if orthographic_error < 1e-3 else 1)
        return compute_distant_viewpoint(vertices, normalize_vectors(direction))


def _compute_fit_error(design: Array, values: Array) -> float:
    """Return the residual of a linear least-squares fit, relative to the spread of `values`."""
    residual = values - design @ (np.linalg.pinv(design) @ values)
    error = float(np.linalg.norm(residual) / np.linalg.norm(values - values.mean(axis=0)))
    return error if np.isfinite(error) else np.inf
