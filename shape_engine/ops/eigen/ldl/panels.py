"""The symbolic factorization. Columns of L form panels: narrow supernodes with one row structure."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.jit import kernel
from ..threads import MAX_SERIAL_SIZE
from .ordering import compute_elimination_order
from .subtrees import Schedule, partition_tree

# The columns per panel. Wider panels factor faster, but their zero padding slows every solve.
WIDTH = 4


class Panels(NamedTuple):
    """The structure of L in P A P' = L D L'. Row and column i of L belong to vertex `order[i]`."""

    order: Array  # (n,)
    rank: Array  # (n,) the inverse permutation of `order`
    panel_of: Array  # (n,) the panel of each column
    col_ptr: Array  # (panels + 1,) panel p has the columns col_ptr[p]:col_ptr[p + 1], at most WIDTH
    row_ptr: Array  # (panels + 1,) panel p has rows[row_ptr[p]:row_ptr[p + 1]]
    rows: Array  # for each panel, WIDTH slots for its diagonal block, then the rows below it, ascending
    subtree_ptr: Array  # (subtrees + 1,) subtree s has the panels subtree_ptr[s]:subtree_ptr[s + 1]
    parents: Array  # (subtrees - 1,) the parent of each subtree except the last, which is the root


def compute_panels(indptr: Array, indices: Array, thread_count: int) -> Panels:
    """Order a sparsity pattern and compute the structure of its factor.

    Args:
        indptr, indices: A symmetric CSR pattern.
        thread_count: The number of threads, which does not affect the result.
    """
    n = len(indptr) - 1
    order, rank = np.empty((2, n), np.uint32)
    is_first = np.zeros(n + 1, np.bool_)
    widths, sizes, roots, free_ends = np.ones((4, n + 1), np.int32)
    _amalgamate_columns(
        *compute_elimination_order(indptr, indices), widths, sizes, roots, free_ends, order, is_first
    )
    col_ptr = np.flatnonzero(is_first)
    panel_of = _index_columns(order, col_ptr, rank)
    sizes, (etree, marks) = np.full(len(col_ptr) - 1, WIDTH), np.full((2, len(col_ptr) - 1), -1, np.int32)
    _trace_rows(indptr, indices, order, rank, panel_of, 0, n, etree, marks, sizes, np.empty(0, np.uint32))

    subtree_ptr, parents = np.array([0, len(sizes)]), np.empty(0, np.int64)
    if n > MAX_SERIAL_SIZE:
        # Solves access WIDTH rows per panel. A subtree must end in a full panel, or threads would overlap.
        widths = np.diff(col_ptr)
        subtree_of, parents = partition_tree(etree, sizes, widths == WIDTH)
        subtree_ptr = np.append(0, np.cumsum(np.bincount(subtree_of, minlength=len(parents) + 1)))
        # Renumber the panels so that each subtree is contiguous.
        panel_order = np.argsort(subtree_of.astype(np.uint16), kind="stable")
        sizes, widths, old_starts = sizes[panel_order], widths[panel_order], col_ptr[panel_order]
        col_ptr = np.append(0, np.cumsum(widths))
        order = order[np.repeat(old_starts - col_ptr[:-1], widths) + np.arange(n)]
        panel_of = _index_columns(order, col_ptr, rank)

    row_ptr = np.append(0, np.cumsum(sizes))
    rows, ends = np.zeros(row_ptr[-1], np.uint32), row_ptr[:-1] + WIDTH
    etree[:] = marks[:] = -1

    def trace_subtrees(subtrees: Array) -> None:
        for subtree in subtrees:
            start, stop = col_ptr[subtree_ptr[subtree]], col_ptr[subtree_ptr[subtree + 1]]
            _trace_rows(indptr, indices, order, rank, panel_of, start, stop, etree, marks, ends, rows)

    Schedule(parents, np.diff(row_ptr[subtree_ptr]), thread_count).run_bottom_up(trace_subtrees)
    return Panels(order, rank, panel_of, col_ptr, row_ptr, rows, subtree_ptr, parents)


def _index_columns(order: Array, col_ptr: Array, rank: Array) -> Array:
    """Write the inverse of `order` to `rank`, and return the panel of each column."""
    rank[order] = np.arange(len(order))
    return np.repeat(np.arange(len(col_ptr) - 1, dtype=np.uint32), np.diff(col_ptr))


@kernel(_nrt=False)
def _amalgamate_columns(
    vertices: Array,
    parents: Array,
    column_counts: Array,
    widths: Array,
    sizes: Array,
    roots: Array,
    free_ends: Array,
    order: Array,
    is_first: Array,
) -> None:
    """Merge steps into their parents' panels where that adds little padding, and postorder the panels.

    Writes `order`, and `is_first` for the first column of each panel. The scratch arrays are indexed by step
    and start as ones: the panel's width, the subtree's size, the panel's last step, and the end of the
    unassigned columns of the subtree.
    """
    n = len(vertices)
    for step in range(n):
        parent, roots[step] = parents[step], step
        sizes[parent] += sizes[step]
        fits = parent < n and widths[step] + widths[parent] <= WIDTH
        if fits and widths[step] * column_counts[parent] <= WIDTH * (column_counts[step] + WIDTH):
            widths[parent] += widths[step]
            roots[step] = parent
    roots[n], free_ends[n], is_first[n] = n, n, True
    for step in range(n - 1, -1, -1):
        parent_root = roots[parents[step]]
        if roots[step] == step:
            free_ends[step] = free_ends[parent_root] - widths[step]
            free_ends[parent_root] -= sizes[step]
            # `sizes[step]` is reused for the first column of the panel.
            sizes[step] = free_ends[step]
            is_first[free_ends[step]] = True
        else:
            roots[step] = parent_root
        widths[roots[step]] -= 1
        order[sizes[roots[step]] + widths[roots[step]]] = vertices[step]


@kernel(_nrt=False)
def _trace_rows(
    indptr: Array,
    indices: Array,
    order: Array,
    rank: Array,
    panel_of: Array,
    start: int,
    stop: int,
    etree: Array,
    marks: Array,
    ends: Array,
    rows: Array,
) -> None:
    """Append each row in start:stop to the panels of its row subtree, and build the elimination tree `etree`.

    `ends` has each panel's write index into `rows`. If `rows` is empty, the rows are only counted.
    """
    for row in range(start, stop):
        row_panel = panel_of[row]
        for vertex in indices[indptr[order[row]] : indptr[order[row] + 1]]:
            panel = np.int64(panel_of[rank[vertex]])
            while panel < row_panel and marks[panel] != row:
                marks[panel] = row
                if len(rows):
                    rows[ends[panel]] = row
                ends[panel] += 1
                if etree[panel] < 0:
                    etree[panel] = row_panel
                panel = etree[panel]
