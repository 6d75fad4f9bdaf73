"""Gaussian bins on polar charts."""

import numpy as np

from ...core.arrays import Array, Sparse
from ...core.jit import kernel
from .charts import PolarCoordinates
from .sparsification_kernels import RowBlock, keep_largest, pack_entry, stack_row_blocks

_BLOCK_ENTRIES = 1 << 21


def compute_bin_weights(
    charts: PolarCoordinates, rings: Array, thetas: Array, ring_width: float, ray_width: float, kept: float
) -> Sparse:
    """Compute the sparsified weights of each chart's vertices in each of its bins.

    Args:
        charts: The charts of n vertices.
        rings: (r,) ring radii, as fractions of each chart's radius.
        thetas: (a,) ray angles.
        ring_width: The standard deviation of the distance from a ring, as a fraction of the radius.
        ray_width: The same for the distance from a ray.
        kept: The minimum fraction of each row's weight to keep.

    Returns:
        CSR (n r a, n), whose rows sum to 1.
    """
    vertex_count, blocks = len(charts.radii), []
    step = max(1, _BLOCK_ENTRIES // (len(rings) * len(thetas) * int(np.diff(charts.indptr).max())))
    for start in range(0, vertex_count, step):
        indptr = charts.indptr[start : start + step + 1]
        entries = slice(indptr[0], indptr[-1])
        members, theta = charts.indices[entries], charts.theta[entries]
        rho = charts.rho[entries] / np.repeat(charts.radii[start : start + step], np.diff(indptr))
        # With exponents clamped to 300, the product of both weights cannot underflow float64 and empty a bin.
        ring_exponents = np.minimum(((rho - rings[:, None]) / ring_width) ** 2 / 2, 300)
        cosines = np.maximum(np.cos(theta - thetas[:, None].astype(np.float32)), 0)
        radial = charts.mass[members] * np.exp(-ring_exponents)
        angular = np.exp(-np.minimum((rho / ray_width) ** 2 / 2 * (1 - cosines**2), 300), dtype=np.float64)
        blocks.append(_sparsify_bins(indptr - indptr[0], members, radial, angular, kept))
    return stack_row_blocks(blocks, vertex_count)


@kernel(fastmath=True, error_model="numpy")
def _sparsify_bins(indptr: Array, members: Array, radial: Array, angular: Array, kept: float) -> RowBlock:
    """Return a row per chart, ring and ray, from the weights `radial` (r, nnz) and `angular` (a, nnz)."""
    capacity = len(radial) * angular.size
    data, indices, nnz = np.empty(capacity, np.float32), np.empty(capacity, np.int32), 0
    row_sizes = np.empty((len(indptr) - 1, len(radial), len(angular)), np.int32)
    entries = np.empty(np.diff(indptr).max(), np.int64)
    for centre in range(len(row_sizes)):
        start, stop = indptr[centre], indptr[centre + 1]
        chart = members[start:stop]
        for ring in range(len(radial)):
            ring_weights = radial[ring, start:stop]
            for ray in range(len(angular)):
                ray_weights, total = angular[ray, start:stop], 0.0
                for slot in range(len(chart)):
                    total += ring_weights[slot] * ray_weights[slot]
                for slot in range(len(chart)):
                    entries[slot] = pack_entry(ring_weights[slot] * ray_weights[slot] / total, chart[slot])
                end = keep_largest(entries, len(chart), kept, data, indices, nnz)
                row_sizes[centre, ring, ray], nnz = end - nnz, end
    return row_sizes.ravel(), indices[:nnz].copy(), data[:nnz].copy()
