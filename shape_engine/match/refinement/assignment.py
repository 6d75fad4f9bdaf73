"""The sparse linear assignment problem, by the auction algorithm (Bertsekas 1988)."""

import numpy as np

from ...ops.core.arrays import Array, Sparse
from ...ops.core.jit import kernel


def solve_assignment(gains: Sparse, epsilon: float) -> Array:
    """Assign distinct columns to the rows, so that the total gain is within `epsilon` per row of the optimum.

    Args:
        gains: CSR (n, m). An unassigned row gains 0.
        epsilon: The minimum price increase of a bid, which makes the work linear in n.

    Returns:
        (n,) column indices; -1 for a row that is left unassigned.
    """
    return _run_auction(gains.indptr, gains.indices, gains.data, gains.shape[1], epsilon)


@kernel()
def _run_auction(indptr: Array, indices: Array, gains: Array, column_count: int, epsilon: float) -> Array:
    assigned, owners, prices = np.full(len(indptr) - 1, -1), np.full(column_count, -1), np.zeros(column_count)
    for row in range(len(assigned)):
        bidder = row
        while bidder >= 0:
            best, second_best, column = 0.0, 0.0, -1
            for entry in range(indptr[bidder], indptr[bidder + 1]):
                profit = gains[entry] - prices[indices[entry]]
                if profit > best:
                    best, second_best, column = profit, best, indices[entry]
                elif profit > second_best:
                    second_best = profit
            assigned[bidder] = column
            if column < 0:
                break
            prices[column] += best - second_best + epsilon
            owners[column], bidder = bidder, owners[column]
    return assigned
