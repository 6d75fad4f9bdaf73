"""Forward and backward substitution for L D L' x = b, on a block of right-hand sides."""

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel
from ..blocks import BLOCK, allocate_aligned
from ..tiles import load, make_zeros, prefetch, store, sum_rows
from .panels import WIDTH, Panels
from .subtrees import Schedule

# In entries of L.
_PREFETCH_DISTANCE = 512


class Substitution:
    """Triangular solves, parallelized over the subtrees of the elimination tree.

    In the forward pass, sibling subtrees would race on the rows of their ancestors. Each therefore
    accumulates those updates in a private buffer, its *border*, which its parent adds up. A border has the
    rows of the subtree's last panel, which include all external rows of the subtree's other panels. A
    *target* is the destination of an update: a row of the block, or n plus a row of the borders.

    Args:
        panels: The symbolic factorization.
        thread_count: The number of threads, which does not affect the result.
    """

    def __init__(self, panels: Panels, thread_count: int) -> None:
        row_ptr, ends = panels.row_ptr, panels.subtree_ptr[1:-1]
        self._panels = panels
        self._schedule = Schedule(panels.parents, np.diff(row_ptr[panels.subtree_ptr]), thread_count)
        self._border_ptr = np.cumsum(np.concatenate([[0], row_ptr[ends] - row_ptr[ends - 1] - WIDTH, [0]]))
        # The targets of the panels' rows, and of the borders' rows in the parent subtree.
        self._targets, self._border_targets = panels.rows, np.empty(self._border_ptr[-1], np.uint32)
        if len(ends):
            self._targets = np.empty_like(panels.rows)
            arrays = panels, self._border_ptr, self._targets, self._border_targets
            self._schedule.run_bottom_up(lambda ids: _find_targets(ids, *arrays, np.empty_like(panels.order)))

    def solve(self, lower: Array, reciprocals: Array, block: Array) -> None:
        """Overwrite `block` with (L D L')^-1 block.

        Args:
            lower: (len(panels.rows), WIDTH) the panels of L, with their diagonal blocks inverted.
            reciprocals: (panels, WIDTH) the diagonal of D^-1.
            block: (padded n, BLOCK), in elimination order.
        """
        _, _, _, col_ptr, row_ptr, rows, subtree_ptr, parents = self._panels
        border = allocate_aligned((len(self._border_targets), BLOCK), np.float64) if len(parents) else block
        shared = subtree_ptr, col_ptr, row_ptr, lower, block
        borders = parents, self._border_ptr, self._targets, self._border_targets, border
        self._schedule.run_bottom_up(lambda subtrees: _solve_forward(subtrees, *shared, *borders))
        self._schedule.run_top_down(lambda subtrees: _solve_backward(subtrees, *shared, rows, reciprocals))


@kernel(_nrt=False)
def _find_targets(
    subtrees: Array, panels: Panels, border_ptr: Array, targets: Array, border_targets: Array, lookup: Array
) -> None:
    """Write `targets` and `border_targets`. `lookup` (n,) is scratch: the target of each external row."""
    _, _, _, col_ptr, row_ptr, rows, subtree_ptr, parents = panels
    for subtree in subtrees:
        row_stop, slot_stop = col_ptr[subtree_ptr[subtree + 1]], row_ptr[subtree_ptr[subtree + 1]]
        for i in range(border_ptr[subtree], border_ptr[subtree + 1]):
            lookup[rows[slot_stop + i - border_ptr[subtree + 1]]] = len(lookup) + i
        for slot in range(row_ptr[subtree_ptr[subtree]], slot_stop):
            targets[slot] = rows[slot] if rows[slot] < row_stop else lookup[rows[slot]]
        for child in range(subtree):
            if parents[child] == subtree:
                for i in range(border_ptr[child], border_ptr[child + 1]):
                    row = rows[row_ptr[subtree_ptr[child + 1]] + i - border_ptr[child + 1]]
                    border_targets[i] = row if row < row_stop else lookup[row]


@kernel(_nrt=False)
def _solve_forward(
    subtrees: Array,
    subtree_ptr: Array,
    col_ptr: Array,
    row_ptr: Array,
    lower: Array,
    x: Array,
    parents: Array,
    border_ptr: Array,
    targets: Array,
    border_targets: Array,
    border: Array,
) -> None:
    """x = L^-1 x on the rows of `subtrees`."""
    n = col_ptr[-1]
    for subtree in subtrees:
        for row in range(border_ptr[subtree], border_ptr[subtree + 1]):
            store(border, row * BLOCK, make_zeros(border, 1, BLOCK))
        for child in range(subtree):
            if parents[child] == subtree:
                for row in range(border_ptr[child], border_ptr[child + 1]):
                    index = border_targets[row]
                    out, j = (x, index * BLOCK) if index < n else (border, (index - n) * BLOCK)
                    store(out, j, load(out, j, 1, BLOCK) + load(border, row * BLOCK, 1, BLOCK))

        for panel in range(subtree_ptr[subtree], subtree_ptr[subtree + 1]):
            offset, top = col_ptr[panel] * BLOCK, row_ptr[panel]
            tile = load(x, offset, WIDTH, BLOCK)
            for i in range(WIDTH):
                store(x, offset + i * BLOCK, sum_rows(load(lower, (top + i) * WIDTH, WIDTH, 1) * tile))
            tile = load(x, offset, WIDTH, BLOCK)
            for slot in range(top + WIDTH, row_ptr[panel + 1]):
                prefetch(lower, slot * WIDTH + _PREFETCH_DISTANCE)
                target = np.int64(targets[np.uint64(slot)])
                out, j = (x, target * BLOCK) if target < n else (border, (target - n) * BLOCK)
                store(out, j, load(out, j, 1, BLOCK) - sum_rows(load(lower, slot * WIDTH, WIDTH, 1) * tile))


@kernel(_nrt=False)
def _solve_backward(
    subtrees: Array,
    subtree_ptr: Array,
    col_ptr: Array,
    row_ptr: Array,
    lower: Array,
    x: Array,
    rows: Array,
    reciprocals: Array,
) -> None:
    """x = L'^-1 D^-1 x on the rows of `subtrees`."""
    for subtree in subtrees[::-1]:
        for panel in range(subtree_ptr[subtree + 1] - 1, subtree_ptr[subtree] - 1, -1):
            offset, top = col_ptr[panel] * BLOCK, row_ptr[panel]
            tile = load(x, offset, WIDTH, BLOCK) * load(reciprocals, panel * WIDTH, WIDTH, 1)
            for slot in range(row_ptr[panel + 1] - 1, top + WIDTH - 1, -1):
                prefetch(lower, slot * WIDTH - _PREFETCH_DISTANCE)
                tile -= load(lower, slot * WIDTH, WIDTH, 1) * load(x, rows[np.uint64(slot)] * BLOCK, 1, BLOCK)
            store(x, offset, tile)
            tile = make_zeros(x, WIDTH, BLOCK)
            for i in range(WIDTH):
                tile += load(lower, (top + i) * WIDTH, WIDTH, 1) * load(x, offset + i * BLOCK, 1, BLOCK)
            store(x, offset, tile)
