"""Exact nearest-neighbour search that prunes cells of candidates.

A surface's descriptors lie near a 2-manifold, whatever their dimension. Once they are partitioned into
compact cells, the triangle inequality prunes nearly every cell for a query that lies close to that manifold.
"""

from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array
from ...ops.core.jit import kernel
from .distances import build_left_factor, build_right_factor, search_exhaustively

# The number of query-to-centre distances in a block, which fits in the CPU cache.
_BLOCK_ENTRIES = 2**17
_ROUNDING_MARGIN = np.float32(1 - 1e-5)
# The speed of a distance within a matrix product, relative to a single one.
_MATMUL_SPEEDUP = 6
# A large point set is randomly subsampled to this many points per cell before farthest-point sampling.
_OVERSAMPLING = 8
# If the candidates exceed the cache, queries are grouped by location, so that they reuse the same cells.
_CACHE_BYTES, _QUERY_GROUP_COUNT = 2**23, 128


class Cells(NamedTuple):
    """A partition of row indices: cell c contains `order[starts[c] : starts[c + 1]]`."""

    order: Array
    starts: Array


def build_cells(points: Array) -> Cells:
    """Partition `points` (m, d) into about 4 sqrt(m) cells around farthest-point samples (Gonzalez 1985)."""
    points, count = np.ascontiguousarray(points, np.float32), round(4 * len(points) ** 0.5)
    if len(points) <= 4 * _OVERSAMPLING * count:
        labels = _sample_farthest_rows(points, count)[1]
    else:
        subset = points[np.random.default_rng(0).choice(len(points), _OVERSAMPLING * count, replace=False)]
        labels = search_exhaustively(points, subset[_sample_farthest_rows(subset, count)[0]])
    sizes = np.bincount(labels)
    return Cells(np.argsort(labels, kind="stable"), np.concatenate([[0], np.cumsum(sizes[sizes > 0])]))


def search_cells(queries: Array, candidates: Array, cells: Cells) -> Array:
    """Find the nearest candidate to each query.

    Args:
        queries: (n, d) float32.
        candidates: (m, d) float32.
        cells: Any partition of the candidates. Compact cells are faster.

    Returns:
        (n,) candidate indices; -1 for a query that prunes so few cells that `search_exhaustively` is faster.
    """
    points = candidates.take(cells.order, axis=0)
    centres, offsets, radii = _compute_bounding_balls(points, cells.starts)
    left, right = build_left_factor(queries), build_right_factor(centres)
    # Underestimate the distances slightly, so that rounding never prunes the nearest cell.
    right[-2:] *= _ROUNDING_MARGIN
    nearest, block_size = np.empty(len(queries), np.int64), max(_BLOCK_ENTRIES // len(centres), 64)
    order, balls = np.arange(len(queries)), (cells.starts, radii, points, offsets)
    if points.nbytes > _CACHE_BYTES:
        order = np.argsort(search_exhaustively(queries, centres[:_QUERY_GROUP_COUNT]))
    for start in range(0, len(queries), block_size):
        rows = order[start : start + block_size]
        to_centres = left[rows] @ right
        nearest[rows] = _search_block(queries[rows], to_centres, to_centres.argmin(axis=1), balls)
    return np.where(nearest < 0, -1, cells.order[nearest])


@kernel(fastmath=True, forceinline=True)
def _compute_squared_distance(first: Array, first_row: int, second: Array, second_row: int) -> np.float32:
    total = np.float32(0)
    for axis in range(first.shape[1]):
        difference = first[np.uint64(first_row), axis] - second[np.uint64(second_row), axis]
        total += difference * difference
    return total


@kernel(fastmath=True)
def _sample_farthest_rows(points: Array, count: int) -> tuple[Array, Array]:
    """Return the samples, and the index of each point's nearest sample. All distances here are squared."""
    labels, distances = np.zeros(len(points), np.int32), np.full(len(points), 1e37, np.float32)
    samples, sample_distances, farthest = np.zeros(count, np.int64), np.zeros(count, np.float32), 0
    for cell in range(count):
        samples[cell], max_distance = farthest, np.float32(0)
        for other in range(cell):
            sample_distances[other] = _compute_squared_distance(points, samples[cell], points, samples[other])
        for row in range(len(points)):
            # Triangle inequality: the new sample can be nearer only if it is within twice the point's
            # distance of the point's current sample.
            if sample_distances[labels[row]] < np.float32(4) * distances[row]:
                distance = _compute_squared_distance(points, row, points, samples[cell])
                if distance < distances[row]:
                    distances[row], labels[row] = distance, cell
            if distances[row] > max_distance:
                max_distance, farthest = distances[row], row
        if max_distance == 0:
            break
    return samples[: cell + 1], labels


@kernel(fastmath=True)
def _compute_bounding_balls(points: Array, starts: Array) -> tuple[Array, Array, Array]:
    """Return each cell's centroid, each point's distance from its centroid, and each cell's radius."""
    centres = np.zeros((len(starts) - 1, points.shape[1]), np.float32)
    offsets, radii = np.empty(len(points), np.float32), np.zeros(len(centres), np.float32)
    for cell in range(len(centres)):
        weight = np.float32(1 / (starts[cell + 1] - starts[cell]))
        for row in range(starts[cell], starts[cell + 1]):
            for axis in range(points.shape[1]):
                centres[cell, axis] += weight * points[row, axis]
        for row in range(starts[cell], starts[cell + 1]):
            offsets[row] = np.sqrt(_compute_squared_distance(points, row, centres, cell))
            radii[cell] = max(radii[cell], offsets[row])
    return centres, offsets, radii


@kernel(fastmath=True)
def _search_block(queries: Array, to_centres: Array, first_cells: Array, balls: tuple[Array, ...]) -> Array:
    """Search each query's first cell, then every cell whose bounding ball may contain a nearer point."""
    starts, radii, points, offsets = balls
    result, queue = np.empty(len(queries), np.int64), np.empty(len(radii) + 1, np.uint32)
    for query in range(len(queries)):
        squared_distances, bound, nearest = to_centres[query], np.float32(1e18), -1
        queue[0], head, tail = first_cells[query], 0, 1
        while head < tail:
            cell = queue[head]
            centre_distance = np.sqrt(max(squared_distances[cell], np.float32(0)))
            for row in range(starts[cell], starts[cell + 1]):
                if centre_distance - offsets[row] < bound:
                    squared_distance = _compute_squared_distance(queries, query, points, row)
                    if squared_distance < bound * bound:
                        bound, nearest = np.sqrt(squared_distance), row
            if head == 0:
                squared_distances[cell], queued_points = 1e38, 0
                for other in range(len(radii)):
                    if squared_distances[other] < (bound + radii[other]) ** 2:
                        queue[tail] = other
                        tail, queued_points = tail + 1, queued_points + starts[other + 1] - starts[other]
                if queued_points * _MATMUL_SPEEDUP > len(points):
                    tail, nearest = 0, -1
            head += 1
        result[query] = nearest
    return result
