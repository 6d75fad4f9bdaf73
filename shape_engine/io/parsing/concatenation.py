"""Concatenation of the meshes in one file."""

from typing import Any

import numpy as np

from ...errors import ShapeError
from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from .errors import NO_VERTICES


def concatenate_shapes(shapes: list[Shape]) -> Shape:
    """Concatenate shapes in order. Colours and normals are kept only if every shape has them.

    Raises:
        ShapeError: If `shapes` is empty.
    """
    if not shapes:
        raise ShapeError(NO_VERTICES)
    if len(shapes) == 1:
        return shapes[0]

    def concatenate_optional(arrays: list[Any]) -> Array | None:
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    offsets = np.cumsum([0] + [len(shape.vertices) for shape in shapes[:-1]])
    return Shape(
        np.concatenate([shape.vertices for shape in shapes]),
        np.concatenate([shape.faces + offset for shape, offset in zip(shapes, offsets, strict=True)]),
        colours=concatenate_optional([shape.colours for shape in shapes]),
        normals=concatenate_optional([shape.normals for shape in shapes]),
    )
