"""Sparse rows of short-time heat kernels.

A group of neighbouring sources is diffused together, one source per SIMD lane, on a small region around the
group. The region's boundary absorbs heat, and a region that loses too much is enlarged. The matrix
exponential is approximated by a Chebyshev series.
"""

import heapq
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
from scipy.sparse import vstack
from scipy.special import ive

from ...core.arrays import Array, Sparse
from ...core.jit import kernel
from ...eigen.blocks import allocate_aligned
from ...eigen.tiles import load, make_zeros, store
from .sparsification_kernels import RowBlock, keep_largest, pack_entry, stack_row_blocks

_LANES = 32
# The initial radius of a region, in multiples of sqrt(time), in the metric of `_compute_edge_lengths`.
_INITIAL_RADIUS = 4.3
# The heat that a region may lose, as a fraction of the weight that sparsification drops.
_MAX_LOSS_RATIO = 0.05


def compute_heat_kernels(stiffnesses: Iterable[Sparse], mass: Array, times: Array, kept: float) -> Sparse:
    """Compute the sparsified rows of exp(-time diag(1 / mass) stiffness), for each time and stiffness.

    Args:
        stiffnesses: s matrices (n, n) with one sparsity pattern.
        mass: (n,) lumped mass.
        times: (t,) ascending diffusion times.
        kept: The minimum fraction of each row's weight to keep.

    Returns:
        CSR (n t s, n). Row (i t + j) s + l is the kernel of vertex i, `times[j]` and stiffness l, and sums
        to 1.
    """
    kernels, groups = [], None
    for stiffness in stiffnesses:
        groups = groups or _group_vertices(stiffness.indptr, stiffness.indices)
        kernels.append(_diffuse_groups(stiffness, mass * (1 / times[-1]), times / times[-1], kept, groups))
    assert groups is not None
    rows = np.argsort(groups[0])[:, None, None] * len(times) + np.arange(len(times))[:, None]
    return vstack(kernels)[(rows + np.arange(len(kernels)) * len(mass) * len(times)).ravel()]


def _diffuse_groups(
    stiffness: Sparse, mass: Array, times: Array, kept: float, groups: tuple[Array, Array]
) -> Sparse:
    """Return the (n t, n) kernels of one stiffness matrix, with the sources in the order of `groups`."""
    (order, group_starts), indptr, indices = groups, stiffness.indptr, stiffness.indices
    rates = stiffness.data / mass[indices]
    # Gershgorin's bound on the eigenvalues, row by row.
    bounds = abs(stiffness) @ mass**-0.5 * mass**-0.5
    lengths = _compute_edge_lengths(stiffness, mass)
    distances, slots = np.full(len(mass), np.inf), np.full(len(mass), -1, np.int32)
    max_loss, blocks, coefficients = _MAX_LOSS_RATIO * (1 - kept), [], {}
    for start, stop in pairwise(group_starts):
        radius, source_count = _INITIAL_RADIUS, stop - start
        while True:
            region, is_closed = _grow_region(indptr, indices, lengths, order[start:stop], radius, distances)
            # Rounded up to a power of 1.2, so that regions share a few sets of coefficients.
            bound = 1.2 ** np.ceil(np.log(bounds[region].max()) / np.log(1.2))
            if bound not in coefficients:
                coefficients[bound] = _compute_coefficients(times * bound / 2, max_loss / 10)
            terms = allocate_aligned((len(coefficients[bound]), len(region), _LANES), np.float32)
            _fill_terms(*_slice_operator(indptr, indices, rates, region, bound, slots), source_count, terms)
            heat = np.tensordot(coefficients[bound].T, terms, 1)
            losses = abs(1 - np.ones(len(region), np.float32) @ heat[-1])[:source_count]
            if is_closed or losses.max() <= max_loss:
                break
            radius *= 1.4
        blocks.append(_sparsify_kernels(heat, region, source_count, kept))
    return stack_row_blocks(blocks, len(mass))


def _compute_edge_lengths(stiffness: Sparse, mass: Array) -> Array:
    """Estimate, for each stiffness entry, the square root of the diffusion time along its edge."""
    min_mass = np.minimum(np.repeat(mass, np.diff(stiffness.indptr)), mass[stiffness.indices])
    return np.asarray(np.sqrt(min_mass / np.maximum(abs(stiffness.data), 1e-12)))


def _compute_coefficients(rates: Array, tolerance: float) -> Array:
    """Return the (terms, t) Chebyshev coefficients of exp(-rate (1 - x)), truncated at `tolerance`."""
    coefficients = 2 * ive(np.arange(int(8 * np.sqrt(rates.max())) + 12)[:, None], rates)
    coefficients[0] /= 2
    term_count = 1 + int((1 - coefficients.cumsum(axis=0) > tolerance).any(axis=1).sum())
    return np.asarray(coefficients[: max(2, term_count)], np.float32)


@kernel()
def _group_vertices(indptr: Array, indices: Array) -> tuple[Array, Array]:
    """Partition the graph into connected groups of up to _LANES; return the vertex order and the offsets."""
    count = len(indptr) - 1
    order, visited, starts, size = np.empty(count, np.int32), np.zeros(count, np.bool_), [0], 0
    # Seeding from the boundaries of earlier groups, oldest first, leaves few undersized groups between them.
    seeds, next_seed, first_unvisited = [0], 0, 0
    while size < count:
        while visited[first_unvisited]:
            first_unvisited += 1
        seed = seeds[next_seed] if next_seed < len(seeds) else first_unvisited
        next_seed = min(next_seed + 1, len(seeds))
        if visited[seed]:
            continue
        order[size], visited[seed], head, size = seed, True, size, size + 1
        while head < size:
            for neighbour in indices[indptr[order[head]] : indptr[order[head] + 1]]:
                if not visited[neighbour] and size - starts[-1] < _LANES:
                    order[size], visited[neighbour], size = neighbour, True, size + 1
                elif not visited[neighbour]:
                    seeds.append(neighbour)
            head += 1
        starts.append(size)
    return order, np.array(starts)


@kernel()
def _grow_region(
    indptr: Array, indices: Array, lengths: Array, sources: Array, radius: float, distances: Array
) -> tuple[Array, bool]:
    """Return `sources`, the vertices within `radius` and their neighbours, and whether that has no boundary.

    `distances` is a scratch array that is infinite on entry and on return.
    """
    region = [np.int32(source) for source in sources]
    heap = [(0.0, source) for source in region]
    distances[sources] = 0.0
    while heap and heap[0][0] <= radius:
        distance, vertex = heapq.heappop(heap)
        if distance == distances[vertex]:
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                neighbour, candidate = indices[edge], distance + lengths[edge]
                if candidate < distances[neighbour]:
                    if distances[neighbour] == np.inf:
                        region.append(neighbour)
                    distances[neighbour] = candidate
                    heapq.heappush(heap, (candidate, neighbour))
    vertices = np.array(region)
    distances[vertices] = np.inf
    return vertices, len(heap) == 0


@kernel()
def _slice_operator(
    indptr: Array, indices: Array, rates: Array, region: Array, bound: float, slots: Array
) -> tuple[Array, Array, Array]:
    """Return 2 (I - 2 rates / bound) on `region` as CSR, with each column index multiplied by _LANES.

    `slots` is a scratch array that is -1 on entry and on return.
    """
    slots[region] = np.arange(len(region))
    starts, capacity = np.zeros(len(region) + 1, np.uint32), (indptr[region + 1] - indptr[region]).sum()
    offsets, values, nnz = np.empty(capacity, np.uint32), np.empty(capacity, np.float32), 0
    for row, vertex in enumerate(region):
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            column = slots[indices[edge]]
            offsets[nnz], values[nnz] = column * _LANES, 2 * (column == row) - rates[edge] * (4 / bound)
            nnz += column >= 0
        starts[row + 1] = nnz
    slots[region] = -1
    return starts, offsets, values


@kernel()
def _fill_terms(starts: Array, offsets: Array, values: Array, source_count: int, terms: Array) -> None:
    """Fill `terms` (degrees, region, _LANES) by the Chebyshev recurrence (4.9), from unit impulses."""
    stride, half = terms[0].size, np.full(1, 0.5, np.float32)
    terms[0] = 0
    for lane in range(source_count):
        terms[0, lane, lane] = 1
    for degree in range(1, len(terms)):
        previous = (degree - 1) * stride
        for row in range(len(starts) - 1):
            total, offset = make_zeros(terms, 1, _LANES), degree * stride + row * _LANES
            for entry in range(starts[row], starts[row + 1]):
                total += load(values, entry, 1, 1) * load(terms, previous + offsets[entry], 1, _LANES)
            if degree == 1:
                store(terms, offset, total * load(half, 0, 1, 1))
            else:
                store(terms, offset, total - load(terms, offset - 2 * stride, 1, _LANES))


@kernel(fastmath=True)
def _sparsify_kernels(heat: Array, region: Array, source_count: int, kept: float) -> RowBlock:
    """Convert `heat` (t, region, _LANES) to one sparse row per source and time."""
    time_count, size = heat.shape[:2]
    capacity = source_count * time_count * size
    data, indices, nnz = np.empty(capacity, np.float32), np.empty(capacity, np.int32), 0
    row_sizes = np.empty((source_count, time_count), np.int32)
    entries, rows = np.empty(size + 1, np.int64), np.empty(size + 1, np.uint32)
    for lane in range(source_count):
        for time in range(time_count):
            # Most weights are negligible, so skip them unless the others sum to less than `kept`.
            for threshold in (np.float32((1 - kept) / 64), np.float32(0)):
                count, total = 0, 0.0
                for row in range(size):
                    rows[count] = row
                    count += heat[time, row, lane] > threshold
                for slot in range(count):
                    weight = heat[time, rows[slot], lane]
                    entries[slot], total = pack_entry(min(weight, 1.99), region[rows[slot]]), total + weight
                if total >= kept:
                    break
            end = keep_largest(entries, count, kept, data, indices, nnz)
            row_sizes[lane, time], nnz = end - nnz, end
    return row_sizes.ravel(), indices[:nnz].copy(), data[:nnz].copy()
