"""Farthest-point sampling along the edges of a graph."""

from ..core.arrays import Array, Sparse


def sample_farthest_points(graph: Sparse, count: int, start: int) -> tuple[Array, Array]:
    """Select nodes one at a time, each the farthest from those already selected.

    Each sample searches only its own Voronoi cell, so the total cost is about n log(n) log(count).

    Args:
        graph: (n, n) symmetric edge lengths.
        count: The number of samples; at most n are returned.
        start: The first sample.

    Returns:
        The samples, and for each node the index in them of its nearest one, or -1 in a component without
        a sample. Both are int32.
    """
    from .voronoi_kernels import grow_cells

    return grow_cells(graph.indptr, graph.indices, graph.data, min(count, graph.shape[0]), start)
