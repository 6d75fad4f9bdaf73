"""The product manifold filter (Vestner et al. 2017), sparse and from coarse to fine.

A map T is a noisy sample of a surface in the product of the two shapes, whose density is estimated as
P(x, y) = sum over a of K(x, a) K(y, T(a)), with Gaussian kernels K. The filter moves each match to a mode of
that density. The kernels are truncated, and the anchors a are spaced by their width, so both stay sparse.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ...ops.core.arrays import Array, Sparse
from ...ops.core.jit import kernel
from ...ops.core.surface import Surface
from ...ops.geometry.graphs import build_edge_graph, find_outermost_vertex
from ...ops.geometry.sampling import sample_farthest_points
from ..csr import CsrArrays, get_csr_arrays, normalize_rows, repeat_per_entry
from .bijection import find_one_to_one_map
from .neighbourhoods import compute_vertex_spacing, find_argmax_per_cell, find_balls

# The widest kernel, in characteristic lengths.
_MAX_WIDTH = 0.08
# The narrowest kernel, in vertex spacings, and the number of times it is applied.
_MIN_WIDTH, _FINAL_ITERATIONS = 1.5, 2
# In kernel widths.
_CUTOFF_RADIUS, _ANCHOR_SPACING = 2.3, 0.8
# Kernels are truncated further where the vertex density exceeds the mesh's mean by this factor.
_MAX_DENSITY_RATIO = 12
# A wide kernel blurs the map, so it moves only matches whose density is below this fraction of the mode's.
_OUTLIER_THRESHOLD = 0.6


def product_manifold_filter(
    targets: Array,
    source: Surface,
    target: Surface,
    confidence: Array | None = None,
    *,
    one_to_one: bool = True,
) -> Array:
    """Return the filtered vertex map (n,).

    Args:
        targets: (n,) the initial vertex map.
        source, target: The cleaned surfaces.
        confidence: (n,) from 0 to 1. By default all matches have equal weight.
        one_to_one: Whether to return an injective map if the two meshes are sampled similarly.
    """
    weights = np.ones(len(targets)) if confidence is None else 0.2 + 0.8 * confidence
    (source, rows), (target, columns) = _reorder_vertices(source), _reorder_vertices(target)
    filtered = _filter_map(np.argsort(columns)[targets[rows]], source, target, weights[rows], one_to_one)
    return np.asarray(columns[filtered[np.argsort(rows)]], np.int64)


def _reorder_vertices(surface: Surface) -> tuple[Surface, Array]:
    """Reorder `vertices` and `triangles` for memory locality, and return each vertex's original index too."""
    order = reverse_cuthill_mckee(build_edge_graph(surface.vertices, surface.triangles), symmetric_mode=True)
    triangles = np.argsort(order).astype(np.int32)[surface.triangles]
    return replace(surface, vertices=surface.vertices[order], triangles=triangles), order


def _filter_map(targets: Array, source: Surface, target: Surface, weights: Array, one_to_one: bool) -> Array:
    source_graph = build_edge_graph(source.vertices, source.triangles)
    target_graph = build_edge_graph(target.vertices, target.triangles)

    @cache
    def build_source_kernels(width: float) -> tuple[Array, Sparse]:
        anchors = _select_anchors(source, source_graph, weights, width)
        return anchors, _build_kernels(source, source_graph, anchors, weights[anchors], width)

    def move_to_modes(targets: Array, width: float, threshold: float) -> Array:
        anchors, source_kernels = build_source_kernels(width)
        target_kernels = _build_kernels(target, target_graph, targets[anchors], weights[anchors], width)
        # Normalizing the kernel values of each y keeps the matches from clustering.
        left, right = get_csr_arrays(source_kernels), get_csr_arrays(normalize_rows(target_kernels))
        return _find_modes(left, right, get_csr_arrays(target_graph), targets, anchors, threshold)

    min_width = _MIN_WIDTH * compute_vertex_spacing(source, target)
    for width in np.geomspace(_MAX_WIDTH, min_width, max(round(np.log2(_MAX_WIDTH / min_width)), 0) + 1)[:-1]:
        targets = move_to_modes(targets, width, _OUTLIER_THRESHOLD)
    if one_to_one:
        initial = move_to_modes(targets, min_width, _OUTLIER_THRESHOLD)
        injective = find_one_to_one_map(initial, source_graph, target_graph, target.vertices)
        if injective is not None:
            return injective
    for _ in range(_FINAL_ITERATIONS):
        targets = move_to_modes(targets, min_width, 1.0)
    return targets


def _select_anchors(source: Surface, graph: Sparse, weights: Array, width: float) -> Array:
    """Return the vertex of greatest weight in each farthest-point cell, with a bias towards its sample."""
    count = int(source.area / (_ANCHOR_SPACING * width * source.unit) ** 2) + 1
    samples, cells = sample_farthest_points(graph, count, find_outermost_vertex(source.vertices))
    scores = weights.astype(np.float64)
    scores[samples] *= 1.5
    return np.sort(find_argmax_per_cell(scores, cells))


def _build_kernels(surface: Surface, graph: Sparse, centres: Array, weights: Array, width: float) -> Sparse:
    """Return CSR (vertices, centres) Gaussians, times sqrt(weights) since the density multiplies two."""
    radius = _CUTOFF_RADIUS * width
    max_size = int(_MAX_DENSITY_RATIO * np.pi * (radius / compute_vertex_spacing(surface)) ** 2) + 1
    balls = find_balls(surface, graph, centres, radius, min(max_size, len(surface.vertices)))
    gaussians = np.exp(-((balls.data / width) ** 2) / 2)
    balls.data = (gaussians * repeat_per_entry(balls, np.sqrt(weights))).astype(np.float32)
    return csr_array(balls.T)


@kernel(fastmath=True)
def _find_modes(
    source: CsrArrays, target: CsrArrays, graph: CsrArrays, targets: Array, anchors: Array, threshold: float
) -> Array:
    """Move each match to the nearby mode if its density is below `threshold` times the mode's.

    The mode is found by hill climbing on `graph`, from the best of the vertex's match and its anchors'.
    """
    (indptr, columns, values), (edge_starts, neighbours, _) = source, graph
    result, row, anchor_targets = targets.copy(), np.zeros(len(anchors), np.float32), targets[anchors]
    visited_by = np.full(len(edge_starts) - 1, -1)
    for vertex in range(len(targets)):
        start, stop = indptr[vertex], indptr[vertex + 1]
        for entry in range(start, stop):
            row[columns[entry]] = values[entry]
        mode, previous = np.int64(targets[vertex]), np.int64(-1)
        initial_density = max_density = _compute_row_dot(target, mode, row)
        for entry in range(start, stop):
            candidate = np.int64(anchor_targets[columns[entry]])
            density = _compute_row_dot(target, candidate, row)
            if density > max_density:
                mode, max_density = candidate, density
        while previous != mode:
            previous = mode
            for edge in range(edge_starts[previous], edge_starts[previous + 1]):
                candidate = np.int64(neighbours[edge])
                if visited_by[candidate] != vertex:
                    visited_by[candidate], density = vertex, _compute_row_dot(target, candidate, row)
                    if density > max_density:
                        mode, max_density = candidate, density
        if initial_density < threshold * max_density:
            result[vertex] = mode
        for entry in range(start, stop):
            row[columns[entry]] = 0
    return result


@kernel(fastmath=True, forceinline=True)
def _compute_row_dot(matrix: CsrArrays, row: np.int64, vector: Array) -> np.float32:
    indptr, indices, values = matrix
    total = np.float32(0)
    for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
        total += values[entry] * vector[np.uint32(indices[entry])]
    return total
