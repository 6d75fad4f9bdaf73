"""Sparsification of matrix rows to their largest weights."""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import Array, Sparse
from ...core.jit import kernel

# Consecutive rows of a CSR matrix: the size of each row, the column indices and the data.
type RowBlock = tuple[Array, Array, Array]

_FIXED_POINT_SCALE = 2**30


@kernel(fastmath=True, inline="always")
def pack_entry(weight: float, column: int) -> int:
    """Pack a `weight` in [0, 2) and its `column` into an int64 that is ordered by weight."""
    return int(weight * _FIXED_POINT_SCALE) << 32 | column


@kernel(fastmath=True, inline="always")
def keep_largest(entries: Array, count: int, kept: float, data: Array, indices: Array, start: int) -> int:
    """Append a CSR row of the fewest entries whose weights sum to at least `kept`, normalized to sum to 1.

    Few entries are kept, so repeated selection of the maximum is faster than sorting.

    Args:
        entries: The candidates, from `pack_entry`.
        count: The number of valid `entries`.
        kept: The minimum total weight.
        data: Receives the weights.
        indices: Receives the columns, in ascending order.
        start: The offset of the row in `data` and `indices`.

    Returns:
        The offset of the row's end.
    """
    end, total, previous = start, 0, 2**63 - 1
    while total < kept * _FIXED_POINT_SCALE:
        largest = 0
        for slot in range(count):
            largest = max(largest, entries[slot] if entries[slot] < previous else 0)
        weight, column, index = largest >> 32, largest & 0xFFFFFFFF, end
        if weight == 0:
            break
        while index > start and indices[index - 1] > column:
            data[index], indices[index], index = data[index - 1], indices[index - 1], index - 1
        data[index], indices[index] = weight, column
        end, total, previous = end + 1, total + weight, largest
    for index in range(start, end):
        data[index] /= total
    return end


def stack_row_blocks(blocks: Iterable[RowBlock], column_count: int) -> Sparse:
    """Stack `blocks` vertically into a CSR matrix with `column_count` columns."""
    row_sizes, indices, data = map(np.concatenate, zip(*blocks, strict=True))
    indptr = np.zeros(len(row_sizes) + 1, np.int32 if len(data) < 2**31 else np.int64)
    np.cumsum(row_sizes, out=indptr[1:])
    return csr_array((data, indices, indptr), shape=(len(row_sizes), column_count))
