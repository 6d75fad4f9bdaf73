"""Conversion of vertex colours and normals from the conventions that files use."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...ops.core.arrays import Array, compute_dots
from ...ops.core.shape import Shape

_BLOCK_ROWS = 2**15
_RGB_NAMES = (
    "red green blue",
    "r g b",
    "diffuse_red diffuse_green diffuse_blue",
    "rf gf bf",
    "rgb:0 rgb:1 rgb:2",
)
_NORMAL_NAMES = ("nx ny nz", "normal_x normal_y normal_z", "normals:0 normals:1 normals:2")

# Colours and normals, each (n, 3) or None.
type Attributes = tuple[Array | None, Array | None]


def make_shape(
    vertices: Array, faces: Array | None, colours: Array | None, normals: Array | None, **scan_fields: Any
) -> Shape:
    """Return a Shape, with its colours and normals converted from a file's conventions.

    Args:
        vertices: (n, 3) positions.
        faces: (m, 3) 0-based triangles, or None.
        colours: (n, 3) fractions of 1, bytes or 16-bit values. Dropped if they are in none of these ranges.
        normals: (n, 3). A non-finite normal becomes zero, and all are dropped if all are zero.
        **scan_fields: `pixels`, `image_size` and `viewpoint`, as for Shape.
    """
    return Shape(vertices, faces, colours=_to_colours(colours), normals=_to_normals(normals), **scan_fields)


def interleave_columns(columns: Sequence[Array], dtype: DTypeLike) -> Array:
    """Stack k (n,) columns into (n, k), in blocks of rows so that strided records stay in the CPU cache."""
    rows = np.empty((len(columns[0]), len(columns)), dtype)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(rows), _BLOCK_ROWS):
            for index, column in enumerate(columns):
                rows[start : start + _BLOCK_ROWS, index] = column[start : start + _BLOCK_ROWS]
    return rows


def stack_columns(
    columns: Mapping[str, Array], *triples: str, dtype: DTypeLike | None = None
) -> Array | None:
    """Return (n, 3) values for the first of `triples`, such as "x y z", that is in `columns`, or None."""
    for names in map(str.split, triples):
        if all(name in columns for name in names):
            selected = [columns[name] for name in names]
            return interleave_columns(selected, np.result_type(*selected) if dtype is None else dtype)
    return None


def find_named_attributes(columns: Mapping[str, Array]) -> Attributes:
    """Return the colours and normals among (n,) columns with lower-case names."""
    return stack_columns(columns, *_RGB_NAMES), stack_columns(columns, *_NORMAL_NAMES)


def infer_attributes(columns: Array) -> Attributes:
    """Identify colours and normals by their values among the (n, k) unnamed columns after x, y and z."""
    triples = [columns[:, start : start + 3] for start in range(columns.shape[1] - 2)]
    normal_start = next((start for start, triple in enumerate(triples) if _are_normals(triple)), None)
    others = [triples[i] for i in range(len(triples)) if normal_start is None or abs(i - normal_start) >= 3]
    candidates = list(filter(_are_colours, others))
    # A fourth channel is an opacity after the colour if it is constant, and otherwise an intensity before it.
    has_opacity = len(candidates) > 1 and np.ptp(candidates[-1][:, 2]) == 0
    colours = candidates[0 if has_opacity else -1] if candidates else None
    return colours, None if normal_start is None else triples[normal_start]


def _are_normals(triple: Array) -> bool:
    with np.errstate(over="ignore"):
        sample = triple[:: len(triple) // 1000 + 1].astype(np.float64)
        return bool(np.mean(np.abs(compute_dots(sample, sample) - 1) < 0.02) > 0.9)


def _are_colours(triple: Array) -> bool:
    sample = triple[:: len(triple) // 1000 + 1]
    return bool(sample.min() >= 0 and (sample.max() <= 1 or (sample == np.round(sample)).all()))


def _to_colours(values: Array | None) -> Array | None:
    if values is None or values.dtype == np.uint8:
        return values
    if not values.size or not (values.min() >= -0.01 and (maximum := values.max()) <= 65535):
        return None
    full_scale = 1 if maximum <= 1.01 and values.dtype.kind == "f" else 255 if maximum <= 255 else 65535
    colours: Array = np.rint(np.clip(values * (255 / full_scale), 0, 255)).astype(np.uint8)
    return colours


def _to_normals(values: Array | None) -> Array | None:
    if values is None:
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        normals = values.astype(np.float32, order="C")
    if not (is_finite := np.isfinite(normals)).all():
        normals[~is_finite.all(axis=1)] = 0
    return normals if normals.any() else None
