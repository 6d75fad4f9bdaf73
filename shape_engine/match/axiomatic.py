"""Training-free matching of two complete, nearly isometric shapes.

Small functional maps are fitted to kernel signatures with an orientation-preserving term (Ren et al. 2018).
A single fit may swap a pair of limbs, or front and back. So several fits, and every choice of signs for the
lowest eigenvectors, are upsampled to a medium size by ZoomOut. The candidate that is nearest to an
orientation-preserving isometry, and best preserves curvature, is upsampled to the final size.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ..errors import ShapeError
from ..ops.core.arrays import Array, compute_norms
from ..ops.operators.descriptors.signatures import Hks, Wks, filter_squares
from ..ops.operators.surface.curvature import Curvature
from .functional_maps.conversion import vertex_map, zoomout
from .functional_maps.fitting import (
    coefficients,
    fit_functional_map,
    landmark_functions,
    laplacian_penalties,
    orientation_operators,
    product_operators,
)
from .functional_maps.spectra import Spectrum, load_spectrum, normalize_scales
from .neighbours.search import nearest_rows
from .prediction import Described, SurfaceMap, compute_cycle_confidence


class _FitConfig(NamedTuple):
    """The size of C, the weights of its terms, and the size of the block that ZoomOut starts from."""

    size: int
    laplacian_weight: float
    product_weight: float
    orientation_weight: float
    start_size: int


_FITS = (
    _FitConfig(30, 3.0, 0.02, 0.1, 30),
    _FitConfig(20, 1.0, 0.1, 0.4, 20),
    _FitConfig(20, 1.0, 0.1, 0.4, 6),
    _FitConfig(20, 10.0, 0.02, 0.1, 20),
    _FitConfig(14, 1.0, 0.1, 0.4, 14),
    _FitConfig(14, 1.0, 0.1, 0.4, 6),
)
# Landmarks may specify an orientation-reversing map.
_LANDMARK_FITS = (*_FITS, _FitConfig(20, 1.0, 0.1, 0.0, 20), _FitConfig(20, 1.0, 0.1, -0.4, 20))
# Numbers of eigenvectors.
_SIGN_SIZE, _COARSE_SIZE, _MAX_FIT_SIZE, _CANDIDATE_SIZE, _FINAL_SIZE = 6, 20, 30, 50, 120
# Numbers of vertices that each stage samples.
_SIGN_SAMPLES, _CANDIDATE_SAMPLES, _CURVATURE_SAMPLES, _FINAL_SAMPLES = 250, 800, 1000, 6000
_SIGN_CANDIDATE_COUNT, _CURVATURE_COST_EXPONENT = 3, 4
_LANDMARK_TIMES, _LANDMARK_WEIGHT = np.array([0.01, 0.04]), 10.0
# In characteristic lengths: this root mean square error at the landmarks doubles a map's cost.
_LANDMARK_TOLERANCE = 0.05
# In inverse characteristic lengths: curvatures above this are compressed logarithmically.
_CURVATURE_SCALE = 5.0


def unlearned_map(source: Described, target: Described, landmarks: Array | None = None) -> SurfaceMap:
    """Match two complete, nearly isometric shapes without a trained model.

    Args:
        source, target: The shapes. Their descriptors and labels are ignored.
        landmarks: (l, 2) known matches, as vertex indices of the two cleaned surfaces. The result
            contains them exactly, with confidence 1.

    Raises:
        ShapeError: If a shape is partial, or has fewer than 50 vertices.
    """
    landmarks = np.empty((0, 2), int) if landmarks is None else landmarks
    forward, backward = compute_axiomatic_maps(source, target, landmarks)
    source, target = normalize_scales(source, target)
    confidence = compute_cycle_confidence(source.surface, target.surface, backward[forward])
    confidence[landmarks[:, 0]] = 1
    return SurfaceMap(forward, confidence)


def compute_axiomatic_maps(source: Described, target: Described, landmarks: Array) -> tuple[Array, Array]:
    """Return the forward and backward vertex maps. Arguments and errors are those of `unlearned_map`."""
    if source.partial or target.partial:
        raise ShapeError(
            "matching without a run needs two complete shapes, but one is a scan or a part. Use a run that "
            'was trained on parts, or pass `scale="area"` if both show the same extent of the object'
        )
    if (count := min(len(source.surface.vertices), len(target.surface.vertices))) < _CANDIDATE_SIZE:
        raise ShapeError(f"matching without a run needs {_CANDIDATE_SIZE} vertices; one shape has {count}")
    source, target = normalize_scales(source, target)
    spectra = load_spectrum(source).truncate(count), load_spectrum(target).truncate(count)
    # Shared eigenvalues keep the signatures aligned between shapes of different proportions.
    values = np.sqrt(abs(spectra[0].values * spectra[1].values))
    first = _Features(source, spectra[0]._replace(values=values), landmarks[:, 0])
    second = _Features(target, spectra[1]._replace(values=values), landmarks[:, 1])

    fits = _LANDMARK_FITS if len(landmarks) else _FITS
    candidates = [_upsample(_fit_map(first, second, fit), first.sampled, second.sampled) for fit in fits]
    mean_fit = np.mean([matrix[:_SIGN_SIZE, :_SIGN_SIZE] for matrix in candidates], axis=0)
    cost = partial(_compute_isometry_cost, first, second, mean_fit)
    sign_maps = sorted(_enumerate_sign_maps(first, second), key=cost)[:_SIGN_CANDIDATE_COUNT]
    candidates += [_upsample(matrix, first.sampled, second.sampled) for matrix in sign_maps]
    matrix = min(candidates, key=lambda matrix: cost(matrix) * _compute_curvature_cost(first, second, matrix))

    final = [shape.spectrum.subsample(shape.surface, _FINAL_SAMPLES) for shape in (first, second)]
    matrix = zoomout(matrix, final[0].vectors, final[1].vectors, final[0].mass, min(_FINAL_SIZE, count), 7)[0]
    forward = vertex_map(matrix, first.spectrum.vectors, second.spectrum.vectors)
    backward = vertex_map(matrix.T, second.spectrum.vectors, first.spectrum.vectors)
    forward[landmarks[:, 0]], backward[landmarks[:, 1]] = landmarks[:, 1], landmarks[:, 0]
    return forward, backward


class _Features:
    """One shape's inputs to the fits: corresponding functions, and operators built from a subset of them."""

    def __init__(self, shape: Described, spectrum: Spectrum, landmarks: Array) -> None:
        self.surface = surface = shape.surface
        self.spectrum, self.landmarks = spectrum, landmarks
        self.curvature_detail = _compute_curvature_detail(shape, spectrum)
        self.sampled = spectrum.truncate(_CANDIDATE_SIZE).subsample(surface, _CANDIDATE_SAMPLES)
        _, vectors, mass = spectrum.truncate(_MAX_FIT_SIZE)
        wks, hks = (_compute_standardized_signature(spectrum, spec) for spec in (Wks(), Hks()))
        signatures, constant = np.hstack([wks, hks[:, ::2]]), np.full((len(mass), 1), 3.0)
        heat_kernels = landmark_functions(landmarks, spectrum.values, spectrum.vectors, _LANDMARK_TIMES)
        functions = [constant, signatures / signatures.shape[1] ** 0.5, _LANDMARK_WEIGHT * heat_kernels]
        self.functions = coefficients(np.hstack(functions), vectors, mass)
        subset = np.hstack([wks[:, 1::3], hks[:, ::5], heat_kernels[:, 1:32:2]])
        self.products = product_operators(subset, vectors, mass)
        self.orientations = orientation_operators(subset, vectors, surface.triangles) / surface.cover


def _compute_standardized_signature(spectrum: Spectrum, spec: Wks | Hks) -> Array:
    values = np.log(filter_squares(spectrum.vectors, spec.compute_filters(spectrum.values)) + 1e-6)
    values -= spectrum.mass @ values
    return np.asarray(values / np.sqrt(spectrum.mass @ values**2 + 1e-8), np.float32)


def _compute_curvature_detail(shape: Described, spectrum: Spectrum) -> Array:
    """Return (n, 2) high-pass principal curvatures; any plausible map preserves the low frequencies."""
    curvature, (_, vectors, mass) = shape.operators.cleaned(Curvature()), spectrum.truncate(_COARSE_SIZE)
    principal = np.column_stack([curvature.maximum, curvature.minimum])
    compressed = np.arcsinh(principal * shape.surface.unit / _CURVATURE_SCALE)
    return np.asarray(compressed - vectors @ coefficients(compressed, vectors, mass))


def _fit_map(source: _Features, target: _Features, fit: _FitConfig) -> Array:
    size = fit.size
    commuting: list[tuple[Array, Array]] = []
    for weight, *operators in (
        (fit.product_weight, source.products, target.products),
        (fit.orientation_weight, source.orientations, target.orientations),
    ):
        first, second = (stack[:, :size, :size] for stack in operators)
        norms = (first**2 + second**2).sum(axis=(1, 2), keepdims=True) / 2 + 1e-12
        scale = np.sqrt(abs(weight) * size / len(first) / norms)
        commuting += zip(scale * first, np.sign(weight) * scale * second, strict=True)
    penalties = laplacian_penalties(source.spectrum.values[:size], target.spectrum.values[:size])
    functions = source.functions[:size], target.functions[:size]
    matrix = fit_functional_map(*functions, fit.laplacian_weight * penalties, commuting=commuting)
    return matrix[: fit.start_size, : fit.start_size]


def _enumerate_sign_maps(source: _Features, target: _Features) -> list[Array]:
    """Upsample every diagonal map that takes each of the lowest eigenvectors to +/- its counterpart."""
    first = source.spectrum.truncate(_COARSE_SIZE).subsample(source.surface, _SIGN_SAMPLES)
    second = target.spectrum.truncate(_COARSE_SIZE).subsample(target.surface, _SIGN_SAMPLES)
    constant_sign = np.copysign(1, first.vectors[0, 0] * second.vectors[0, 0])
    sign_choices = product((1, -1), repeat=_SIGN_SIZE - 1)
    return [_upsample(np.diag([constant_sign, *signs]), first, second) for signs in sign_choices]


def _upsample(matrix: Array, source: Spectrum, target: Spectrum) -> Array:
    """Run ZoomOut to the size of the spectra, in larger steps beyond the coarse size."""
    for size, step in ((_COARSE_SIZE, 2), (_CANDIDATE_SIZE, 5)):
        if len(matrix) < size <= len(source.values):
            matrix = zoomout(matrix, source.vectors, target.vectors, source.mass, size, step)[0]
    return matrix


def _compute_isometry_cost(source: _Features, target: _Features, mean_fit: Array, matrix: Array) -> float:
    """Return the Laplacian commutativity error of C, scaled up by landmark errors and reversed orientation.

    A half turn that swaps front and back incurs neither, so the distance from `mean_fit` is a factor too.
    """
    values = source.spectrum.values[: len(matrix)]
    cost = (laplacian_penalties(values, values) * matrix**2).sum() + 1e-3
    if len(source.landmarks):
        matches = vertex_map(matrix, source.spectrum.vectors[source.landmarks], target.spectrum.vectors)
        errors = compute_norms(target.surface.vertices[matches] - target.surface.vertices[target.landmarks])
        cost *= 1 + np.mean((errors / target.surface.unit / _LANDMARK_TOLERANCE) ** 2)
    block = matrix[:_MAX_FIT_SIZE, :_MAX_FIT_SIZE]
    first, second = (shape.orientations[:, : len(block), : len(block)] for shape in (source, target))
    norm = np.linalg.norm(first) * np.linalg.norm(second) + 1e-12
    orientation_agreement = np.vdot(first @ block, block @ second) / norm
    fit_agreement = _compute_cosine(matrix[:_SIGN_SIZE, :_SIGN_SIZE], mean_fit)
    return float(cost * (1.2 - orientation_agreement) * max(1.1 - fit_agreement, 0.1))


def _compute_curvature_cost(source: _Features, target: _Features, matrix: Array) -> float:
    """Penalize a low correlation of curvature detail under C, which distinguishes front from back."""
    rows = slice(None, None, max(len(source.curvature_detail) // _CURVATURE_SAMPLES, 1))
    embedding = target.spectrum.vectors[:, :_CANDIDATE_SIZE] @ matrix.T.astype(np.float32)
    matches = nearest_rows(source.spectrum.vectors[rows, :_CANDIDATE_SIZE], embedding)
    weights = np.sqrt(source.spectrum.mass[rows, None])
    details = weights * source.curvature_detail[rows], weights * target.curvature_detail[matches]
    return max(1 - _compute_cosine(*details), 0.1) ** _CURVATURE_COST_EXPONENT


def _compute_cosine(first: Array, second: Array) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-12))
