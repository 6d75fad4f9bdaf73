"""Detection and replacement of the wrong matches of a partial shape (Boscaini 2017, section 8.1.1)."""

import numpy as np

from ...ops.core.arrays import Array, Sparse, compute_norms
from ...ops.core.jit import kernel
from ...ops.core.surface import Surface
from ...ops.geometry.graphs import build_edge_graph
from ...ops.operators.descriptors.signatures import ZERO_EIGENVALUE
from ..csr import CsrArrays, get_csr_arrays
from ..functional_maps.conversion import functional_map
from ..functional_maps.spectra import Spectrum
from ..neighbours.cell_index import build_cells
from ..neighbours.search import nearest_rows
from .neighbourhoods import compute_chord_length, compute_vertex_spacing, find_balls

_BASIS_SIZE, _MAX_ITERATIONS = 20, 6
# A vertex is an outlier if the root mean square stretch of its edges exceeds this.
_MAX_STRETCH = 2.5
# The local step's ball: its radius in vertex spacings, and its maximum number of vertices.
_BALL_RADIUS, _MAX_BALL_SIZE = 4.0, 48
# The weight of an outlier's match, in both steps.
_OUTLIER_WEIGHT = 0.05


def map_outliers(targets: Array, source: Surface, target: Surface) -> Array:
    """Find the map's discontinuities, from the gradient of the target's pulled-back coordinates.

    Args:
        targets: (n,) the vertex map.
        source, target: The cleaned surfaces.

    Returns:
        (n,) bool, True where the map stretches a vertex's edges more than 2.5 times.
    """
    return _mark_outliers(targets, source, target, build_edge_graph(source.vertices, source.triangles))


def repaired_map(
    targets: Array,
    source: Surface,
    target: Surface,
    spectra: tuple[Spectrum, Spectrum],
    confidence: Array | None = None,
) -> Array:
    """Return a copy (n,) of the map with its outliers replaced, by alternating two steps.

    The non-local step proposes the match that a low-pass partial functional map gives. From there the local
    step (8.3) finds the y that minimizes the sum over nearby x' of |d(y, T(x')) - d(x, x')|.

    Args:
        targets: (n,) the vertex map T.
        source, target: The cleaned surfaces.
        spectra: Their spectra.
        confidence: (n,) from 0 to 1. By default all matches have equal weight.
    """
    graph = build_edge_graph(source.vertices, source.triangles)
    target_graph = get_csr_arrays(build_edge_graph(target.vertices, target.triangles))
    source_basis, target_basis = map(_get_low_pass_basis, spectra)
    base_weights = np.ones(len(targets)) if confidence is None else _OUTLIER_WEIGHT + confidence
    radius, cells = _BALL_RADIUS * compute_vertex_spacing(source, target), build_cells(target_basis)
    points, targets = target.vertices / target.unit, targets.astype(np.int64)
    for _ in range(_MAX_ITERATIONS):
        is_outlier = _mark_outliers(targets, source, target, graph)
        if not len(outliers := np.flatnonzero(is_outlier)):
            break
        weights = base_weights * np.where(is_outlier, _OUTLIER_WEIGHT, 1.0)
        matrix = functional_map(targets, source_basis, target_basis, weights * spectra[0].mass)
        previous = targets.copy()
        targets[outliers] = nearest_rows(source_basis[outliers] @ matrix, target_basis, cells)
        balls = get_csr_arrays(find_balls(source, graph, outliers, radius, _MAX_BALL_SIZE))
        targets[outliers] = _find_medians(balls, target_graph, points, targets, weights)
        if np.array_equal(previous, targets):
            break
    return targets


def _get_low_pass_basis(spectrum: Spectrum) -> Array:
    """Return the lowest eigenvectors, plus one for the indicator function of each additional component."""
    component_count = np.count_nonzero(spectrum.values < ZERO_EIGENVALUE)
    return spectrum.truncate(_BASIS_SIZE + max(int(component_count) - 1, 0)).vectors


def _mark_outliers(targets: Array, source: Surface, target: Surface, graph: Sparse) -> Array:
    degrees = np.diff(graph.indptr)
    rows, images = np.repeat(np.arange(len(targets)), degrees), target.vertices[targets] / target.unit
    # Matches are rounded to the target's vertices, which adds up to one spacing to an edge's image.
    expected_lengths = graph.data / source.unit + compute_vertex_spacing(target)
    stretches = compute_norms(images[rows] - images[graph.indices]) / expected_lengths
    return np.asarray(np.bincount(rows, stretches**2, len(targets)) > _MAX_STRETCH**2 * degrees)


@kernel(fastmath=True)
def _find_medians(balls: CsrArrays, graph: CsrArrays, points: Array, targets: Array, weights: Array) -> Array:
    """Minimize each ball's distortion by descent on the target's `graph`, from its members' best match."""
    (indptr, members, distances), (edge_starts, neighbours, _) = balls, graph
    medians = np.empty(len(indptr) - 1, np.int64)
    for ball in range(len(medians)):
        start, stop = indptr[ball], indptr[ball + 1]
        images, image_weights = targets[members[start:stop]], weights[members[start:stop]]
        best, min_cost, previous = images[0], 1e300, -1
        for image in images[::3]:
            cost = _compute_distortion(points, image, images, distances[start:stop], image_weights)
            if cost < min_cost:
                best, min_cost = image, cost
        while previous != best:
            previous = best
            for neighbour in neighbours[edge_starts[previous] : edge_starts[previous + 1]]:
                cost = _compute_distortion(points, neighbour, images, distances[start:stop], image_weights)
                if cost < min_cost:
                    best, min_cost = neighbour, cost
        medians[ball] = best
    return medians


@kernel(fastmath=True)
def _compute_distortion(points: Array, vertex: int, images: Array, distances: Array, weights: Array) -> float:
    total = 0.0
    for index in range(len(images)):
        total += weights[index] * abs(compute_chord_length(points, vertex, images[index]) - distances[index])
    return total
