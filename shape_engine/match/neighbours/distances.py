"""Squared Euclidean distances as one matrix product: |a - b|^2 = (a, |a|^2, 1) . (-2 b, 1, |b|^2)."""

import numpy as np

from ...ops.core.arrays import Array, compute_dots

# A tile of the distance matrix fits in the CPU cache.
_TILE_ROWS, _TILE_COLUMNS = 128, 2048


def search_exhaustively(queries: Array, candidates: Array) -> Array:
    """Return (n,) the index of the nearest of `candidates` (m, d) to each of `queries` (n, d), in float32."""
    left = build_left_factor(queries)
    nearest, minima = np.zeros(len(left), np.int64), np.full(len(left), np.inf, np.float32)
    for first_column in range(0, len(candidates), _TILE_COLUMNS):
        right = build_right_factor(candidates[first_column : first_column + _TILE_COLUMNS])
        for first_row in range(0, len(left), _TILE_ROWS):
            rows = slice(first_row, first_row + _TILE_ROWS)
            squared_distances = left[rows] @ right
            columns = squared_distances.argmin(axis=1)
            tile_minima = squared_distances[np.arange(len(columns)), columns]
            nearest[rows] = np.where(tile_minima < minima[rows], first_column + columns, nearest[rows])
            minima[rows] = np.minimum(tile_minima, minima[rows])
    return nearest


def build_left_factor(rows: Array) -> Array:
    """Return (n, d + 2), with the row (a, |a|^2, 1) for each a in `rows` (n, d)."""
    return np.column_stack([rows, compute_dots(rows, rows), np.ones(len(rows), rows.dtype)])


def build_right_factor(rows: Array) -> Array:
    """Return C-contiguous (d + 2, m), with the column (-2 b, 1, |b|^2) for each b in `rows` (m, d)."""
    factor = np.vstack([-2 * rows.T, np.ones(len(rows), rows.dtype), compute_dots(rows, rows)])
    return np.ascontiguousarray(factor)
