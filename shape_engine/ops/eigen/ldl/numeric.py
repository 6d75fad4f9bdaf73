"""The numeric factorization P A P' = L D L': supernodal, left-looking and without pivoting."""

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel
from ..blocks import allocate_aligned
from ..tiles import load, make_zeros, store, sum_rows, transpose
from .panels import WIDTH, Panels
from .substitution import Substitution
from .subtrees import Schedule


class Factors:
    """Reusable storage for L and D of any symmetric matrix on one sparsity pattern.

    The matrix may be indefinite; `compute_growth` then tells whether the factorization was stable.

    Args:
        indptr, indices: The symmetric CSR pattern.
        panels: Its symbolic factorization.
        thread_count: The number of threads that factor and solve.
    """

    def __init__(self, indptr: Array, indices: Array, panels: Panels, thread_count: int) -> None:
        self._pattern, self._panels = (indptr, indices), panels
        # A panel's diagonal block stores the inverse of L's. Padding columns are those of the identity.
        self._lower = allocate_aligned((len(panels.rows), WIDTH), np.float64)
        self._pivots, self._abs_pivots, self._reciprocals = np.empty((3, len(panels.col_ptr) - 1, WIDTH))
        self._growth = np.empty(len(panels.order))
        self._unpadded_indices = np.flatnonzero(np.arange(WIDTH) < np.diff(panels.col_ptr)[:, None])
        cumulative_costs = np.append(0, np.cumsum(np.diff(panels.row_ptr) ** 2))
        self._schedule = Schedule(panels.parents, np.diff(cumulative_costs[panels.subtree_ptr]), thread_count)
        self._substitution = Substitution(panels, thread_count)

    def factor(self, entries: Array) -> None:
        """Overwrite L and D with the factors of the matrix that has `entries` (nnz,), in CSR order."""
        panels = self._panels
        lists = np.full((3, len(self._pivots) + len(panels.subtree_ptr)), -1)
        outputs = self._lower, self._pivots, self._abs_pivots, self._reciprocals, self._growth

        def factor_subtrees(subtrees: Array) -> None:
            scratch = np.empty(len(panels.order), np.int64), *np.empty((2, WIDTH, WIDTH))
            _factor_subtrees(subtrees, *self._pattern, entries, panels, *outputs, *lists, *scratch)

        self._schedule.run_bottom_up(factor_subtrees)

    @property
    def pivots(self) -> Array:
        """D (n,), in elimination order. By Sylvester's law of inertia, its signs are the eigenvalues'."""
        return self._pivots.take(self._unpadded_indices)

    def compute_growth(self, diagonal: Array) -> float:
        """Return the element growth, which bounds the amplification of rounding errors.

        It is the maximum over i of sum(L_ij^2 |D_j| for j < i) / diagonal[i], or infinity after a zero pivot.

        Args:
            diagonal: (n,) the magnitude of the matrix's diagonal, in elimination order.
        """
        with np.errstate(all="ignore"):
            growth = np.max(self._growth / diagonal)
        return float(growth) if np.isfinite(growth) and np.isfinite(self._reciprocals).all() else np.inf

    def solve(self, block: Array) -> None:
        """Overwrite `block` (padded n, BLOCK), whose rows are in elimination order, with A^-1 block."""
        self._substitution.solve(self._lower, self._reciprocals, block)


@kernel(_nrt=False, error_model="numpy")
def _factor_subtrees(
    subtrees: Array,
    indptr: Array,
    indices: Array,
    entries: Array,
    panels: Panels,
    lower: Array,
    pivots: Array,
    abs_pivots: Array,
    reciprocals: Array,
    growth: Array,
    heads: Array,
    links: Array,
    cursors: Array,
    row_offsets: Array,
    scratch: Array,
    panel_growth: Array,
) -> None:
    """Factor the panels of `subtrees`, whose descendants must be factored already.

    `heads` and `links` are linked lists. A factored panel is in the list of the next panel that it updates,
    which contains rows[cursors[panel]]. If that panel is outside the subtree, it is in the subtree's outbox
    list instead, which the parent subtree redistributes. Thus no two threads write to the same list.
    """
    order, rank, panel_of, col_ptr, row_ptr, rows, subtree_ptr, parents = panels
    for subtree in subtrees:
        panel_stop, outbox = subtree_ptr[subtree + 1], len(pivots) + subtree
        for child in range(subtree):
            source = heads[len(pivots) + child] if parents[child] == subtree else -1
            while source >= 0:
                next_source = links[source]
                _link_panel(source, panel_of[rows[cursors[source]]], panel_stop, outbox, heads, links)
                source = next_source

        for panel in range(subtree_ptr[subtree], panel_stop):
            # Scatter the matrix into the panel: columns left:right, and rows top:bottom of `lower`.
            left, right, top, bottom = col_ptr[panel], col_ptr[panel + 1], row_ptr[panel], row_ptr[panel + 1]
            for slot in range(top, bottom):
                store(lower, slot * WIDTH, make_zeros(lower, 1, WIDTH))
            for slot in range(top + WIDTH, bottom):
                row_offsets[rows[slot]] = slot * WIDTH
            for column in range(left, right):
                row_offsets[column] = (top + column - left) * WIDTH
            for column in range(left, right):
                for entry in range(indptr[order[column]], indptr[order[column] + 1]):
                    row = rank[indices[entry]]
                    if row >= left:
                        lower[row_offsets[row] // WIDTH, column - left] = entries[entry]

            # Subtract the update L D L' of each source panel that has rows among these columns.
            store(panel_growth, 0, make_zeros(panel_growth, WIDTH, WIDTH))
            source = heads[panel]
            while source >= 0:
                next_source, start, stop = links[source], cursors[source], row_ptr[source + 1]
                store(scratch, 0, make_zeros(scratch, WIDTH, WIDTH))
                cursor = start
                while cursor < stop and rows[cursor] < right:
                    offset, l_row = (rows[cursor] - left) * WIDTH, load(lower, cursor * WIDTH, 1, WIDTH)
                    store(scratch, offset, l_row * load(pivots, source * WIDTH, 1, WIDTH))
                    term = l_row * l_row * load(abs_pivots, source * WIDTH, 1, WIDTH)
                    store(panel_growth, offset, load(panel_growth, offset, 1, WIDTH) + term)
                    cursor += 1
                weights = transpose(load(scratch, 0, WIDTH, WIDTH))
                for slot in range(start, stop):
                    offset = row_offsets[rows[np.uint64(slot)]]
                    update = sum_rows(load(lower, slot * WIDTH, WIDTH, 1) * weights)
                    store(lower, offset, load(lower, offset, 1, WIDTH) - update)
                if cursor < stop:
                    cursors[source] = cursor
                    _link_panel(source, panel_of[rows[cursor]], panel_stop, outbox, heads, links)
                source = next_source

            # Factor the diagonal block, and solve for the rows below it.
            _factor_diagonal(lower[top : top + WIDTH], right - left, pivots[panel], panel_growth, scratch)
            weights = transpose(load(scratch, 0, WIDTH, WIDTH))
            for slot in range(top + WIDTH, bottom):
                store(lower, slot * WIDTH, sum_rows(load(lower, slot * WIDTH, WIDTH, 1) * weights))
            for j in range(WIDTH):
                abs_pivots[panel, j], reciprocals[panel, j] = abs(pivots[panel, j]), 1 / pivots[panel, j]
            store(scratch, 0, sum_rows(transpose(load(panel_growth, 0, WIDTH, WIDTH))))
            for column in range(left, right):
                growth[column] = scratch[0, column - left]
            if top + WIDTH < bottom:
                cursors[panel] = top + WIDTH
                _link_panel(panel, panel_of[rows[top + WIDTH]], panel_stop, outbox, heads, links)


@kernel(_nrt=False)
def _link_panel(panel: int, target: int, panel_stop: int, outbox: int, heads: Array, links: Array) -> None:
    """Push `panel` onto the list of `target`, or onto list `outbox` if `target` is outside the subtree."""
    index = np.int64(target) if target < panel_stop else outbox
    links[panel], heads[index] = heads[index], panel


@kernel(_nrt=False, error_model="numpy")
def _factor_diagonal(block: Array, width: int, pivots: Array, growth: Array, scaled: Array) -> None:
    """Overwrite a diagonal block L D L' with L^-1, and write D to `pivots` and D^-1 L^-1 to `scaled`."""
    for j in range(width, WIDTH):
        block[j, j] = 1
    for i in range(WIDTH):
        for j in range(WIDTH):
            scaled[i, j] = i == j
    for j in range(WIDTH):
        pivots[j] = block[j, j]
        reciprocal, inverse_row = 1 / block[j, j], load(scaled, j * WIDTH, 1, WIDTH)
        for i in range(j + 1, width):
            multiplier = block[i, j] * reciprocal
            growth[i, j] += abs(multiplier * block[i, j])
            for c in range(WIDTH):
                block[i, c] -= multiplier * block[j, c]
                scaled[i, c] -= multiplier * scaled[j, c]
        store(block, j * WIDTH, inverse_row)
        for c in range(WIDTH):
            scaled[j, c] *= reciprocal
