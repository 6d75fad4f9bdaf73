"""The geometry of a shape as read from its file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ...errors import ShapeError
from .arrays import Array
from .result import Payload


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Shape:
    """A triangle mesh, a point cloud or a gridded scan, with the file's vertices in the file's order.

    The constructor converts its arguments to the dtypes below.

    Attributes:
        vertices: (n, 3) float64, all finite.
        faces: (m, 3) int32, 0-based; m is 0 for a point cloud.
        colours: (n, 3) uint8, or None. Floating-point input must be in [0, 1].
        normals: (n, 3) float32, or None.
        pixels: (n, 2) int32, each vertex's row and column in a gridded scan, or None.
        image_size: (2,) int32, the row and column counts of that grid, or None.
        viewpoint: (3,) float64, the camera position of a scan, or None.

    Raises:
        ShapeError: If an array has the wrong shape, or a value is out of range.
    """

    vertices: Array
    faces: Array
    colours: Array | None
    normals: Array | None
    pixels: Array | None
    image_size: Array | None
    viewpoint: Array | None

    def __init__(
        self,
        vertices: ArrayLike,
        faces: ArrayLike | None = None,
        *,
        colours: ArrayLike | None = None,
        normals: ArrayLike | None = None,
        pixels: ArrayLike | None = None,
        image_size: ArrayLike | None = None,
        viewpoint: ArrayLike | None = None,
    ) -> None:
        object.__setattr__(self, "vertices", _validate_vertices(vertices))
        vertex_count = len(self.vertices)
        object.__setattr__(self, "faces", _validate_faces(faces, vertex_count))
        for name, value, dtype, expected_shape in (
            ("colours", None if colours is None else _validate_colours(colours), np.uint8, (vertex_count, 3)),
            ("normals", normals, np.float32, (vertex_count, 3)),
            ("pixels", pixels, np.int32, (vertex_count, 2)),
            ("image_size", image_size, np.int32, (2,)),
            ("viewpoint", viewpoint, np.float64, (3,)),
        ):
            array = None if value is None else np.ascontiguousarray(value, dtype)
            if array is not None and array.shape != expected_shape:
                raise ShapeError(f"{name} must have shape {expected_shape}, not {array.shape}")
            object.__setattr__(self, name, array)

    def __repr__(self) -> str:
        return f"Shape({len(self.vertices)} vertices, {len(self.faces)} faces)"

    @property
    def is_scan(self) -> bool:
        """Whether this is a single camera view, whose area does not indicate the size of the object."""
        return self.pixels is not None or self.viewpoint is not None

    def pack(self) -> Payload:
        """Serialize the arrays that are not None."""
        return Payload({name: array for name, array in vars(self).items() if array is not None}, {})

    @classmethod
    def unpack(cls, payload: Payload) -> Self:
        """Deserialize the output of `pack`."""
        return cls(**payload.arrays)


def _validate_vertices(vertices: ArrayLike) -> Array:
    try:
        array = np.ascontiguousarray(vertices, np.float64)
    except (TypeError, ValueError):
        raise ShapeError("vertices must be rows of three numbers; shape_engine.read opens files") from None
    if array.size == 0:
        raise ShapeError("the shape has no vertices")
    if array.ndim != 2 or array.shape[1] != 3:
        raise ShapeError(f"vertices must have shape (n, 3), not {array.shape}")
    if not np.isfinite(array).all():
        invalid = np.flatnonzero(~np.isfinite(array).all(axis=1))
        raise ShapeError(f"vertex {invalid[0]} has a NaN or infinite coordinate ({len(invalid)} in total)")
    return array


def _validate_faces(faces: ArrayLike | None, vertex_count: int) -> Array:
    try:
        array = np.asarray([] if faces is None else faces)
    except ValueError:
        raise ShapeError("faces must all be triangles, but their lengths differ") from None
    if array.size == 0:
        return np.empty((0, 3), np.int32)
    if array.ndim != 2 or array.shape[1] != 3:
        raise ShapeError(f"faces must have shape (m, 3), not {array.shape}")
    if array.dtype.kind not in "iu" and (is_fractional := array != np.round(array)).any():
        raise ShapeError(f"faces must contain integers, not {array[is_fractional][0]}")
    if array.min() < 0 or array.max() >= vertex_count:
        face, corner = np.argwhere((array < 0) | (array >= vertex_count))[0]
        vertex, last = int(array[face, corner]), vertex_count - 1
        raise ShapeError(f"face {face} uses vertex {vertex}, but the vertices run from 0 to {last}")
    return np.ascontiguousarray(array, np.int32)


def _validate_colours(colours: ArrayLike) -> Array:
    array = np.asarray(colours)
    scaled = np.round(array * 255) if array.dtype.kind == "f" else array
    if array.dtype != np.uint8 and not (is_valid := (scaled >= 0) & (scaled <= 255)).all():
        raise ShapeError(f"colours must be integers 0 to 255 or floats 0 to 1, not {array[~is_valid][0]}")
    return scaled
