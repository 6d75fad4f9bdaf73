"""Anisotropic spectra with int8 eigenvectors, which take a quarter of the space of float32 ones."""

from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array
from ...core.result import Result, per_vertex, result_class, vertex_weights
from ...core.surface import Surface
from ..surface.curvature import PrincipalCurvatures
from .anisotropic import Anisotropic, Spectra

_MAX_CODE = 127


@result_class
class QuantizedSpectra(Result):
    """`Spectra` whose eigenvector entries are `codes * scales`, each within half a scale of its exact value.

    Attributes:
        alphas, thetas: (s,), the anisotropy and the angle of each of s operators.
        values: (s, k) eigenvalues.
        codes: (n, s, k) int8. A vertex's entries are contiguous, because training gathers whole vertices.
        scales: (s, k), each eigenvector's largest magnitude over 127.
        mass: (n,) lumped vertex areas.
        unit: The characteristic length.
    """

    alphas: Array
    thetas: Array
    values: Array
    codes: Array = per_vertex()
    scales: Array
    mass: Array = vertex_weights()
    unit: float

    @property
    def vectors(self) -> Array:
        """(s, n, k) float32 eigenvectors, laid out as in `Spectra`."""
        return np.asarray(self.codes * self.scales).transpose(1, 0, 2)


@dataclass(frozen=True)
class AnisotropicInt8(Anisotropic):
    """The spectra of `anisotropic`, with each eigenvector stored as int8 codes and one scale.

    A store that contains `anisotropic` with the same parameters quantizes it on read, and stores no copy.
    """

    kind = "anisotropic-int8"
    result = QuantizedSpectra  # type: ignore[assignment]

    def compute(self, surface: Surface, curvatures: PrincipalCurvatures) -> QuantizedSpectra:  # type: ignore[override]
        return self.quantize(super().compute(surface, curvatures))

    def get_unquantized_spec(self) -> Anisotropic:
        return Anisotropic(self.alpha, self.angles, self.k, self.smoothing)

    def quantize(self, result: Spectra) -> QuantizedSpectra:  # type: ignore[override]
        operator_count, vertex_count, k = result.vectors.shape
        codes = np.empty((vertex_count, operator_count, k), np.int8)
        scales = np.empty((operator_count, k), np.float32)
        for index, vectors in enumerate(result.vectors):
            scales[index] = np.abs(vectors).max(axis=0) / _MAX_CODE
            codes[:, index] = np.rint(vectors / scales[index])
        return QuantizedSpectra(
            result.alphas, result.thetas, result.values, codes, scales, result.mass, result.unit
        )

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return (len(self.alpha) * self.angles * min(self.k, vertex_count) + 8) * vertex_count
