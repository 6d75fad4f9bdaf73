"""The intrinsic matrix of a pinhole camera."""

import os

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ShapeError
from ..ops.core.arrays import Array
from .parsing.npy import parse_npy
from .parsing.tables import read_table
from .sources.files import prefix_errors
from .sources.locations import Location, open_file

type Intrinsics = ArrayLike | Location
_REQUIREMENT = "`intrinsics` must be the 3 x 3 matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"


def to_camera_matrix(intrinsics: Intrinsics) -> Array:
    """Return the (3, 3) float64 camera matrix K.

    Args:
        intrinsics: K, its transpose, K padded to 4 x 4, or a text or .npy file with one of these.

    Raises:
        ShapeError: If the file is unreadable or the values are not a camera matrix.
    """
    if not isinstance(intrinsics, str | os.PathLike):
        return _validate_matrix(np.asarray(intrinsics))
    file = open_file(intrinsics)
    with prefix_errors(file.display_path):
        if file.extension == ".npy":
            return _validate_matrix(parse_npy(file.read()))
        # A matrix that NumPy or MATLAB printed has brackets.
        return _validate_matrix(read_table(file.read().translate(None, b"[]")).values)


def _validate_matrix(values: Array) -> Array:
    if values.shape == (4, 4) and np.array_equal([values[3], values[:, 3]], [[0, 0, 0, 1]] * 2):
        values = values[:3, :3]
    if values.size != 9 or values.dtype.kind not in "fiu":
        raise ShapeError(f"{_REQUIREMENT}, not {' x '.join(map(str, values.shape))} values")
    matrix = values.reshape(3, 3).astype(np.float64)
    # MATLAB and Open3D write the transpose.
    if np.array_equal(matrix[:, 2], [0, 0, 1]) and matrix[2, :2].any():
        matrix = matrix.T.copy()
    is_camera = np.array_equal(matrix[2], [0, 0, 1]) and matrix[1, 0] == 0 and matrix.diagonal().all()
    if not (is_camera and np.isfinite(matrix).all()):
        raise ShapeError(f"{_REQUIREMENT}, not {matrix.tolist()}")
    return matrix
