"""The refinement methods by name. Each applies to the map of any model."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...errors import ShapeError, UsageError, suggest
from ...ops.core.arrays import Array
from ...ops.geometry.graphs import build_edge_graph
from ..functional_maps.conversion import functional_map, spectral_icp, vertex_map, zoomout
from ..functional_maps.regularisation import (
    composed_functional_map,
    likeliest_vertices,
    regularised_functional_map,
    sparse_matches,
)
from ..functional_maps.spectra import Spectrum, load_spectrum, normalize_scales
from ..neighbours.search import nearest_rows
from ..prediction import Described, SurfaceMap, compute_gaussian_similarity, predicted_map
from .manifold_filter import product_manifold_filter
from .neighbourhoods import smooth_values
from .outliers import repaired_map

# tau of equation (8.2) in Boscaini 2017, and the weight of the matches below it. With a weight of zero, C
# would be unconstrained in a region that has no confident match.
_CONFIDENCE_THRESHOLD, _LOW_CONFIDENCE_WEIGHT = 0.3, 0.02
_ICP_SIZE, _REGULARISED_SIZE, _ZOOMOUT_START_SIZE, _ZOOMOUT_END_SIZE, _ZOOMOUT_STEP = 60, 100, 20, 120, 5
_SAMPLE_COUNT, _SMOOTHING_ITERATIONS = 6000, 6


def refined_map(source: Described, target: Described, method: str = "none") -> SurfaceMap:
    """Return the `predicted_map` from `source` to `target`, refined by `method`. See `refine`."""
    check_refinement(method)
    return refine(source, target, predicted_map(source, target), method)


def refine(source: Described, target: Described, initial: SurfaceMap, method: str) -> SurfaceMap:
    """Refine any vertex map.

    Args:
        source, target: The shapes.
        initial: A map between their cleaned surfaces. It is not modified.
        method: One of `REFINEMENTS`.

    Returns:
        The refined map. Its confidence is a local mean of the initial confidence, weighted by the agreement
        between the initial and the refined matches.

    Raises:
        UsageError: If `method` is unknown, or `initial` does not fit the surfaces.
        ShapeError: If `method` is "icp" or "zoomout" and both shapes are partial.
    """
    check_refinement(method)
    _check_map(initial, len(source.surface.vertices), len(target.surface.vertices))
    if method == "none":
        return initial
    source, target = normalize_scales(source, target)
    targets = _METHODS[method](source, target, initial)
    agreement = compute_gaussian_similarity(target.surface, initial.targets, targets, source.surface)
    support = (initial.confidence * agreement).astype(np.float32)
    graph = build_edge_graph(source.surface.vertices, source.surface.triangles)
    return SurfaceMap(targets, smooth_values(graph, support, _SMOOTHING_ITERATIONS).clip(0, 1))


def check_refinement(method: str) -> None:
    """Raise `UsageError` unless `method` is one of `REFINEMENTS`."""
    if method not in REFINEMENTS:
        raise UsageError(f"unknown refinement {method!r}. {suggest(method, REFINEMENTS)}")


def list_candidate_refinements(source: Described, target: Described) -> tuple[str, ...]:
    """Return the methods that validation should compare on pairs like `source` and `target`."""
    regularised = ("regularised",) if source.labels is not None else ()
    if source.partial or target.partial:
        return ("fmap", "pmf", "repair", *regularised)
    return ("fmap", "zoomout", "pmf", "repair", *regularised)


def _check_map(initial: SurfaceMap, source_count: int, target_count: int) -> None:
    targets, confidence = initial
    if (shapes := (targets.shape, confidence.shape)) != ((source_count,),) * 2:
        raise UsageError(f"`initial` has shapes {shapes}; expected {source_count} entries, one per vertex")
    if targets.dtype.kind not in "iu" or not 0 <= targets.min() <= targets.max() < target_count:
        raise UsageError(
            f"`initial.targets` has {targets.dtype} values from {targets.min()} to {targets.max()}; "
            f"expected integers from 0 to {target_count - 1}, the vertices of the cleaned target"
        )


def _refine_fmap(source: Described, target: Described, initial: SurfaceMap) -> Array:
    first, second = _load_spectra(source, target)
    # A part's eigenvectors can represent the complete shape's only if they reach a higher frequency.
    first = load_spectrum(source) if source.partial else first
    return vertex_map(_fit_confident_matches(initial, first, second), first.vectors, second.vectors)


def _refine_isometry(method: str, source: Described, target: Described, initial: SurfaceMap) -> Array:
    """Run "icp" or "zoomout". Both need a match for every vertex, so they map from the partial shape."""
    if source.partial and target.partial:
        raise ShapeError(f"{method} needs a complete shape, but both are partial; use repair, pmf or fmap")
    size = _ICP_SIZE if method == "icp" else _ZOOMOUT_START_SIZE
    matrix = _fit_confident_matches(initial, *_load_spectra(source, target, size))
    first = load_spectrum(source).subsample(source.surface, _SAMPLE_COUNT)
    second = load_spectrum(target).subsample(target.surface, _SAMPLE_COUNT)
    if target.partial:
        matrix, first, second = matrix.T, second, first
    if method == "icp":
        matrix = spectral_icp(matrix, first.vectors, second.vectors, first.mass)
    else:
        size = min(_ZOOMOUT_END_SIZE, len(second.values), len(first.values) * matrix.shape[1] // len(matrix))
        matrix = zoomout(matrix, first.vectors, second.vectors, first.mass, size, _ZOOMOUT_STEP)[0]
    matrix = matrix.T if target.partial else matrix
    first = load_spectrum(source).truncate(matrix.shape[0])
    second = load_spectrum(target).truncate(matrix.shape[1])
    if source.partial:
        return nearest_rows(first.vectors, second.vectors @ matrix.T)
    return vertex_map(matrix, first.vectors, second.vectors)


def _refine_pmf(source: Described, target: Described, initial: SurfaceMap) -> Array:
    are_complete = not (source.partial or target.partial)
    return product_manifold_filter(
        initial.targets, source.surface, target.surface, initial.confidence, one_to_one=are_complete
    )


def _refine_regularised(source: Described, target: Described, initial: SurfaceMap) -> Array:
    first, second = _load_spectra(source, target, _REGULARISED_SIZE)
    if source.labels is None or target.labels is None:
        prior = _fit_confident_matches(initial, first, second)
    else:
        prior = composed_functional_map(source.labels, target.labels, first, second)
    matches = sparse_matches(initial.targets, initial.confidence, source.surface, target.surface)
    return likeliest_vertices(regularised_functional_map(prior, first, second, *matches), first, second)


def _refine_repair(source: Described, target: Described, initial: SurfaceMap) -> Array:
    spectra = load_spectrum(source), load_spectrum(target)
    return repaired_map(initial.targets, source.surface, target.surface, spectra, initial.confidence)


def _load_spectra(source: Described, target: Described, size: float = np.inf) -> tuple[Spectrum, Spectrum]:
    """Truncate both spectra at one frequency, by Weyl's law. The larger shape keeps up to `size` vectors."""
    first, second = load_spectrum(source), load_spectrum(target)
    ratios = np.array([first.mass.sum(), second.mass.sum()])
    ratios /= ratios.max()
    size = min(len(first.values) / ratios[0], len(second.values) / ratios[1], size)
    rows, columns = np.maximum(np.rint(size * ratios), 2).astype(int)
    return first.truncate(rows), second.truncate(columns)


def _fit_confident_matches(initial: SurfaceMap, source: Spectrum, target: Spectrum) -> Array:
    weights = np.where(initial.confidence > _CONFIDENCE_THRESHOLD, 1.0, _LOW_CONFIDENCE_WEIGHT)
    return functional_map(initial.targets, source.vectors, target.vectors, source.mass * weights)


_METHODS: dict[str, Callable[[Described, Described, SurfaceMap], Array]] = {
    "fmap": _refine_fmap,
    "icp": partial(_refine_isometry, "icp"),
    "zoomout": partial(_refine_isometry, "zoomout"),
    "pmf": _refine_pmf,
    "regularised": _refine_regularised,
    "repair": _refine_repair,
}
REFINEMENTS = ("none", *_METHODS)
