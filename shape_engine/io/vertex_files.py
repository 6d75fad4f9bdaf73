"""Landmarks and per-vertex fields for a map from shape A to shape B, as arrays or as text or .npy files."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ShapeError
from ..ops.core.arrays import Array
from .parsing.tables import read_table

_MAX_LANDMARKS = 1000


def read_landmarks(landmarks: str | Path | ArrayLike, source_count: int, target_count: int) -> Array:
    """Return (l, 2) distinct, sorted int64 pairs of a 0-based vertex of A and its match on B.

    Args:
        landmarks: The pairs, or their file.
        source_count: The number of vertices of A.
        target_count: The number of vertices of B.

    Raises:
        ShapeError: If the table is malformed or too long, or an index is invalid or has two matches.
    """
    name, values = _load_rows(landmarks, "landmarks")
    if values.shape[1] != 2:
        raise ShapeError(f"{name}: each line needs two numbers, for A and for B, not {values.shape[1]}")
    if len(values) > _MAX_LANDMARKS:
        raise ShapeError(f"{name}: {len(values)} landmarks exceed the limit of {_MAX_LANDMARKS}")
    for indices, shape_name, count in zip(values.T, "AB", (source_count, target_count), strict=True):
        if (is_invalid := ~np.isin(indices, np.arange(count))).any():
            raise ShapeError(
                f"{name}: landmark {is_invalid.argmax() + 1} names vertex {indices[is_invalid][0]:.10g} of "
                f"{shape_name}; expected an index from 0 to {count - 1}"
            )
    pairs = np.unique(values.astype(np.int64), axis=0)
    if (is_duplicate := pairs[1:, 0] == pairs[:-1, 0]).any():
        raise ShapeError(f"{name}: vertex {pairs[is_duplicate.argmax(), 0]} of A has two different matches")
    return pairs


def read_field(field: str | Path | ArrayLike, source_count: int, target_count: int) -> Array:
    """Return (target_count, c) float64 values on the vertices of B. Arguments are as for `read_landmarks`.

    Raises:
        ShapeError: If the table is malformed or has another number of rows.
    """
    name, values = _load_rows(field, "field")
    if values.shape == (1, target_count):
        return values.T
    if len(values) != target_count:
        hint = "; a field maps from B to A, so swap the shapes" if len(values) == source_count else ""
        raise ShapeError(f"{name}: it has {len(values)} rows, but B has {target_count} vertices{hint}")
    return values


def read_vertex_values(field: str | Path, vertex_count: int) -> Array:
    """Return (vertex_count, c) float64 values from a file with a row for each vertex, or with one row.

    Raises:
        ShapeError: If the table is malformed or has another number of rows.
    """
    name, values = _load_rows(field, "field")
    values = values.T if values.shape == (1, vertex_count) else values
    if len(values) != vertex_count:
        raise ShapeError(f"{name}: it has {len(values)} rows; expected {vertex_count}, one for each vertex")
    return values


def _load_rows(argument: str | Path | ArrayLike, parameter: str) -> tuple[str, Array]:
    """Return the argument's name for errors, and its values as a 2D array."""
    name = str(argument) if isinstance(argument, str | os.PathLike) else f"`{parameter}`"
    try:
        if not isinstance(argument, str | os.PathLike):
            values = np.asarray(argument)
        elif Path(argument).suffix.lower() == ".npy":
            values = np.array(np.lib.format.open_memmap(argument, "r"))
        else:
            values = read_table(Path(argument).read_bytes()).values
    except (OSError, ValueError) as error:
        raise ShapeError(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or not values.size:
        raise ShapeError(f"{name}: expected rows of numbers, not {values.dtype} of shape {values.shape}")
    return name, np.atleast_2d(values).astype(np.float64)
