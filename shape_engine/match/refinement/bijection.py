"""The last stage of the product manifold filter: one-to-one maps between similarly sampled meshes.

Each iteration finds the assignment P that maximizes <P, K_source T K_target'> (Vestner et al. 2017). The
kernels count edges instead of measuring lengths, because a bijection pairs vertices whatever their areas.
"""

import numpy as np
from scipy.sparse import csr_array, vstack
from scipy.sparse.csgraph import dijkstra

from ...ops.core.arrays import Array, Sparse
from ...ops.geometry.graphs import label_components
from ..csr import normalize_rows, repeat_per_entry
from ..soft_labels import keep_top_k_per_row
from .assignment import solve_assignment
from .neighbourhoods import build_lazy_walk

# The fraction by which the target's vertices may outnumber the source's.
_MAX_SURPLUS = 0.02
_CANDIDATE_COUNT, _MAX_KERNEL_ENTRIES, _BLOCK_ROWS = 32, 48, 8192
_MAX_ITERATIONS, _MAX_UNASSIGNED, _AUCTION_EPSILON = 20, 3000, 0.01
# The fraction of edges that must map to edges. Differently sampled meshes are far below it.
_MIN_PRESERVED = 0.9


def find_one_to_one_map(targets: Array, source: Sparse, target: Sparse, points: Array) -> Array | None:
    """Return an injective map (n,) near `targets`, or None if the meshes are sampled too differently.

    Args:
        targets: (n,) the initial vertex map.
        source, target: The edge graphs, CSR (n, n) and (m, m).
        points: (m, 3) the target's vertices.
    """
    if not len(targets) <= len(points) <= (1 + _MAX_SURPLUS) * len(targets):
        return None
    kernels = [_build_kernel(source), csr_array(_build_kernel(target).T)]
    assigned = _iterate_assignment(targets, kernels, points, np.zeros(len(targets)))
    if assigned is None or (preserved := _mark_preserved(assigned, source, target)).mean() < _MIN_PRESERVED:
        return None
    if preserved.all():
        return assigned
    # A rigidly shifted or rotated patch is a local optimum, so it is reassigned from its boundary inwards.
    retry = _iterate_assignment(assigned, kernels, points, _compute_delays(source, preserved))
    is_better = retry is not None and _mark_preserved(retry, source, target).sum() > preserved.sum()
    return retry if is_better else assigned


def _iterate_assignment(targets: Array, kernels: list[Sparse], points: Array, delays: Array) -> Array | None:
    """Iterate to a fixed point. Each vertex's match contributes only from iteration `delays[vertex]`."""
    indptr, shape = np.arange(len(targets) + 1), (len(targets), len(points))
    for iteration in range(_MAX_ITERATIONS + int(delays.max())):
        pulled_back = kernels[1][targets]
        pulled_back.data *= repeat_per_entry(pulled_back, delays <= iteration)
        # A bonus for the current match breaks ties in its favour.
        bonus = csr_array((np.full(len(targets), 2 * _AUCTION_EPSILON, np.float32), targets, indptr), shape)
        assigned = solve_assignment(_compute_gains(kernels[0], pulled_back) + bonus, _AUCTION_EPSILON)
        if np.count_nonzero(assigned < 0) > _MAX_UNASSIGNED:
            return None
        _fill_unassigned(assigned, targets, points)
        if iteration >= delays.max() and np.array_equal(assigned, targets):
            break
        targets = assigned
    return targets


def _compute_delays(graph: Sparse, preserved: Array) -> Array:
    """Return each vertex's hop distance from the largest region in which the map preserves every edge."""
    count, rows = graph.shape[0], graph.tocoo().row
    is_consistent = np.bincount(rows[~preserved], minlength=count) == 0
    is_interior = is_consistent[rows] & is_consistent[graph.indices]
    regions = label_components(count, rows[is_interior], graph.indices[is_interior])
    largest_region = np.flatnonzero(regions == np.bincount(regions).argmax())
    hops = dijkstra(graph, indices=largest_region, unweighted=True, min_only=True)
    return np.asarray(np.nan_to_num(hops, posinf=0).clip(max=_MAX_ITERATIONS))


def _build_kernel(graph: Sparse) -> Sparse:
    """Return two steps of a lazy random walk from each vertex, with rows of unit norm."""
    # Around a vertex of high valence, the second step would be dense.
    walk = keep_top_k_per_row(build_lazy_walk(graph), _MAX_KERNEL_ENTRIES)
    return normalize_rows(keep_top_k_per_row(walk @ walk, _MAX_KERNEL_ENTRIES))


def _compute_gains(source_kernel: Sparse, pulled_back: Sparse) -> Sparse:
    starts = range(0, source_kernel.shape[0], _BLOCK_ROWS)
    blocks = (source_kernel[start : start + _BLOCK_ROWS] @ pulled_back for start in starts)
    return vstack([keep_top_k_per_row(block, _CANDIDATE_COUNT) for block in blocks], format="csr")


def _fill_unassigned(assigned: Array, targets: Array, points: Array) -> None:
    """Fill the -1 entries of `assigned` with the unused vertices nearest to their previous `targets`."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    unassigned, unused = np.flatnonzero(assigned < 0), np.setdiff1d(np.arange(len(points)), assigned)
    rows, columns = linear_sum_assignment(cdist(points[targets[unassigned]], points[unused]))
    assigned[unassigned[rows]] = unused[columns]


def _mark_preserved(targets: Array, source: Sparse, target: Sparse) -> Array:
    """Return, for each entry of the graph `source`, whether the map takes that edge to an edge."""
    return np.asarray(target[repeat_per_entry(source, targets), targets[source.indices]] > 0)
