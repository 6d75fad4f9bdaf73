"""NumPy's .npy array format. Nothing is unpickled."""

import io
import math
import tokenize

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from .errors import convert_errors


def parse_npy(data: bytes) -> Array:
    """Return a read-only view of the array in `data`.

    Unlike `np.load`, this never allocates the size that the header declares.

    Raises:
        ShapeError: If the file is corrupt or truncated, or its values are not real numbers.
    """
    stream, npy = io.BytesIO(data), np.lib.format
    with convert_errors(
        "the .npy header is invalid", ValueError, SyntaxError, TypeError, tokenize.TokenError
    ):
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, is_fortran_order, dtype = read_header(stream)
    if dtype.hasobject:
        raise ShapeError("it contains pickled Python objects, which are never loaded; save numeric arrays")
    if dtype.kind not in "fiu":
        raise ShapeError(f"its values have type {dtype}; expected real numbers")
    declared_size = max(math.prod(shape), *shape, 0) * dtype.itemsize
    if min(shape, default=1) < 0 or declared_size > len(data) - stream.tell():
        if 0 in shape:
            return np.empty((0, 3))
        raise ShapeError(f"the file is truncated: its header declares an array of shape {shape}")
    return np.ndarray(shape, dtype, data, stream.tell(), order="F" if is_fortran_order else "C")
