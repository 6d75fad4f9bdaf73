"""Soft correspondences as functional maps, and their regularization (Rodolà et al. 2014)."""

import numpy as np

from ...ops.core.arrays import Array, Sparse, compute_norms, normalize_vectors
from ...ops.core.surface import Surface
from ...ops.geometry.geodesics.solver import Metric
from ..neighbours.search import nearest_rows
from ..refinement.neighbourhoods import find_argmax_per_cell
from ..soft_labels import compute_vertex_posteriors
from .fitting import coefficients, fit_functional_map, laplacian_penalties
from .spectra import Spectrum

_SPARSE_MATCH_COUNT, _REPLICATOR_ITERATIONS = 64, 20
# In characteristic lengths: the width of the Gaussian that scores the distortion between two matches.
_DISTORTION_WIDTH = 0.06


def composed_functional_map(
    source_labels: Sparse, target_labels: Sparse, source: Spectrum, target: Spectrum
) -> Array:
    """Return C (p, q) = (Phi' M P(label | x)) (P(y | label) Psi), an order that forms no n x m matrix.

    Args:
        source_labels, target_labels: CSR (n, label_count) and (m, label_count), P(label | vertex).
        source, target: The spectra, of p and q eigenvectors.
    """
    posteriors = compute_vertex_posteriors(target_labels)
    totals = source_labels @ posteriors.sum(axis=1)
    weights = np.divide(source.mass, totals, out=np.zeros(len(totals)), where=totals > 0)
    label_coefficients = (source_labels.T @ (source.vectors * weights[:, None])).T
    return np.asarray(label_coefficients @ (posteriors @ target.vectors))


def regularised_functional_map(
    prior: Array,
    source: Spectrum,
    target: Spectrum,
    distances: tuple[Array, Array],
    weights: Array,
    *,
    alpha: float = 30.0,
    beta: float = 300.0,
    symmetries: tuple[Array, Array] | None = None,
) -> Array:
    """Return the C that minimizes |C - prior|^2 + alpha |S C - C T|^2 + beta sum_i weights_i |C e_i - d_i|^2.

    Args:
        prior: (p, q) the functional map to regularize.
        source, target: The spectra, of at least p and q eigenvectors.
        distances: The distance functions d (n, s) and e (m, s) from the two ends of s sparse matches, in
            characteristic lengths, as from `sparse_matches`.
        weights: (s,) the weight of each match.
        alpha: The weight of the commutativity term.
        beta: The weight of the distance term.
        symmetries: (n,) and (m,), each shape's vertex map to its mirror image. S and T are their
            functional maps or, by default, the Laplacians divided by their largest eigenvalue.
    """
    spectra = source.truncate(prior.shape[0]), target.truncate(prior.shape[1])
    on_source, on_target = (
        coefficients(functions, spectrum.vectors, spectrum.mass) * np.sqrt(beta * weights)
        for functions, spectrum in zip(distances, spectra, strict=True)
    )
    if symmetries is None:
        penalties = alpha * laplacian_penalties(spectra[0].values, spectra[1].values)
        return fit_functional_map(on_source, on_target, penalties, prior=prior)
    source_mirror, target_mirror = (
        alpha**0.5 * coefficients(spectrum.vectors[symmetry], spectrum.vectors, spectrum.mass)
        for symmetry, spectrum in zip(symmetries, spectra, strict=True)
    )
    return fit_functional_map(on_source, on_target, prior=prior, commuting=[(source_mirror, target_mirror)])


def likeliest_vertices(matrix: Array, source: Spectrum, target: Spectrum) -> Array:
    """Return (n,), for each source vertex x, the y for which C psi(y) is most nearly parallel to phi(x).

    A soft correspondence shortens the embeddings of uncertain vertices, so they are normalized. The norm has
    a lower bound, so that the near-zero embedding of a vertex outside a partial shape stays short.

    Args:
        matrix: (p, q) the functional map C.
        source, target: The spectra, of at least p and q eigenvectors.
    """
    embedding = target.truncate(matrix.shape[1]).vectors @ matrix.T.astype(np.float32)
    min_norm = np.linalg.norm(matrix) / np.sqrt(source.mass.sum()) / 2 or 1.0
    directions = embedding / np.maximum(compute_norms(embedding), min_norm)[:, None]
    return nearest_rows(normalize_vectors(source.truncate(len(matrix)).vectors), directions)


def sparse_matches(
    targets: Array, confidence: Array, source: Surface, target: Surface
) -> tuple[tuple[Array, Array], Array]:
    """Select the most confident match in each of s <= 64 farthest-point cells, and weight the matches.

    The weights concentrate on the largest group of matches that preserve their pairwise distances (Rodolà et
    al. 2012). That also selects one side of a symmetry that the model cannot distinguish.

    Args:
        targets, confidence: (n,) the vertex map and its confidences.
        source, target: The cleaned surfaces.

    Returns:
        The edge-path distances (n, s) and (m, s) from the two ends of the matches, in characteristic
        lengths, and weights (s,) that sum to 1.
    """
    source_solver, target_solver = Metric(source, "edges"), Metric(target, "edges")
    starts = find_argmax_per_cell(confidence, source_solver.sample_vertices(_SPARSE_MATCH_COUNT)[1])
    on_source = source_solver.from_sources(starts) / source.unit
    on_target = target_solver.from_sources(targets[starts]) / target.unit
    # Distances between connected components are infinite, and say nothing about the distortion.
    is_connected = np.isfinite(on_source[starts]) & np.isfinite(on_target[targets[starts]])
    for distances in (on_source, on_target):
        distances[~np.isfinite(distances)] = distances[np.isfinite(distances)].max()
    distortion = (on_source[starts] - on_target[targets[starts]]) / _DISTORTION_WIDTH
    agreement = is_connected * np.exp(-(distortion**2) / 2)
    np.fill_diagonal(agreement, 0)
    weights = np.full(len(starts), 1 / len(starts))
    for _ in range(_REPLICATOR_ITERATIONS):
        weights *= agreement @ weights + 1e-9
        weights /= weights.sum()
    return (on_source, on_target), weights
