"""Spectral descriptors for each direction: equation (6.13) of Boscaini 2017, with fixed filters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.parameters import parameter
from ...core.result import Field
from ...core.spec import Spec
from ..spectral.anisotropic import Anisotropic, Spectra, make_alpha_parameter, make_angles_parameter
from ..spectral.eigenbasis import MAX_EIGENPAIRS
from ..surface.curvature import CurvatureBasedSpec
from .geometry_vectors import SplineFilters
from .signatures import HeatFilters, compute_signature


@dataclass(frozen=True, kw_only=True)
class _AnisotropicSignature(CurvatureBasedSpec[Field]):
    """Concatenates the signatures of all anisotropic eigenbases. Subclasses supply the filters."""

    alpha: tuple[float, ...] = make_alpha_parameter()
    angles: int = make_angles_parameter()
    k: int = parameter(64, "eigenpairs per alpha and angle", at_least=2, at_most=MAX_EIGENPAIRS)
    count: int

    def needs(self) -> tuple[Spec[Any], ...]:
        return (Anisotropic(self.alpha, self.angles, self.k, self.smoothing),)

    def compute_filters(self, values: Array) -> Array:
        """Evaluate the filters, as in `Signature.filters`."""
        raise NotImplementedError

    def compute(self, spectra: Spectra) -> Field:
        bases = zip(spectra.values, spectra.vectors, strict=True)
        return Field(
            np.hstack([compute_signature(*basis, spectra.unit, self.compute_filters) for basis in bases])
        )

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * len(self.alpha) * self.angles * self.count * vertex_count


@dataclass(frozen=True)
class AnisotropicHks(HeatFilters, _AnisotropicSignature):
    """The diagonal of each anisotropic heat kernel, at log-spaced times.

    This is equation (6.12) of Boscaini 2017. Columns are ordered by alpha, then angle, then time.
    """

    kind = "anisotropic-hks"

    count: int = parameter(8, "diffusion times per alpha and angle", at_least=1, at_most=4096)
    shortest: float = parameter(0.004, "the first diffusion time, in units squared", above=0)


@dataclass(frozen=True)
class AnisotropicGeometryVectors(SplineFilters, _AnisotropicSignature):
    """The geometry vectors of each anisotropic spectrum.

    Columns are ordered by alpha, then angle, then spline.
    """

    kind = "anisotropic-geometry-vectors"

    count: int = parameter(32, "splines per alpha and angle", at_least=4, at_most=4096)
