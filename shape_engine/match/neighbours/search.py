"""Nearest neighbours among descriptors."""

import numpy as np

from ...errors import UsageError
from ...ops.core.arrays import Array
from .cell_index import Cells, build_cells, search_cells
from .distances import search_exhaustively

# With fewer queries, building the cells costs more than it saves.
_MIN_QUERIES_FOR_CELLS = 256


def nearest_rows(queries: Array, candidates: Array, cells: Cells | None = None) -> Array:
    """Return (n,) the index of the nearest candidate to each query, by exact Euclidean search in float32.

    Args:
        queries: (n, d).
        candidates: (m, d).
        cells: The result of `build_cells`, to reuse among searches whose candidates change little. It
            affects only the speed.

    Raises:
        UsageError: If `queries` or `candidates` contains NaN or infinity.
    """
    # Centring avoids cancellation in the float32 products, and scaling avoids overflow and underflow.
    mean = candidates.mean(axis=0, dtype=np.result_type(candidates, np.float32))
    queries, candidates = queries - mean, candidates - mean
    scale = np.max([(rows.max(initial=0), -rows.min(initial=0)) for rows in (queries, candidates)])
    if not np.isfinite(scale):
        raise UsageError("the descriptors to match contain NaN or infinity; expected finite values")
    queries, candidates = (
        np.divide(rows, scale or 1, out=np.empty(rows.shape, np.float32)) for rows in (queries, candidates)
    )
    if len(queries) < _MIN_QUERIES_FOR_CELLS:
        return search_exhaustively(queries, candidates)
    nearest = search_cells(queries, candidates, cells or build_cells(candidates))
    if (unresolved := nearest < 0).any():
        nearest[unresolved] = search_exhaustively(queries[unresolved], candidates)
    return nearest
