"""ACNN's patch operator (Boscaini et al. 2016; Boscaini 2017, section 6.3)."""

from dataclasses import dataclass

import numpy as np

from ....errors import UsageError
from ...core.parameters import parameter
from ...core.surface import Surface
from ...geometry.elements import Elements
from ..spectral.anisotropic import enumerate_anisotropies, iter_anisotropic_stiffnesses, make_angles_parameter
from ..surface.curvature import CurvatureBasedSpec, PrincipalCurvatures
from .charts import MIN_NEIGHBOURS
from .patch_operator import Patches

# The maximum stiffness of a sliver, relative to an equilateral triangle. Heat crosses a sliver almost
# instantly with or without the clamp, but the length of the Chebyshev series grows with the stiffness.
_MAX_STIFFNESS_RATIO = 30
# A heat kernel of time t has 90% of its weight within an area of this multiple of t.
_AREA_PER_TIME = 4 * np.pi * np.log(10)


@dataclass(frozen=True)
class AnisotropicPatches(CurvatureBasedSpec[Patches]):
    """ACNN's patch operator: averages weighted by anisotropic heat kernels, at several times and angles.

    The kernels are rows of exp(-t diag(1 / mass) stiffness), computed locally, without a truncated
    spectrum. Where the kernel of time `longest` would cover fewer than 6 vertices or more than
    `neighbours`, the mass is clamped so that it stays within those limits.
    """

    kind = "anisotropic-patches"
    result = Patches

    alpha: float = parameter(100.0, "anisotropy: the conductivity ratio", at_least=1, at_most=10_000)
    angles: int = make_angles_parameter()
    times: int = parameter(5, "number of log-spaced diffusion times", at_least=1, at_most=32)
    shortest: float = parameter(4e-5, "the first diffusion time, in units squared", above=0)
    longest: float = parameter(1.4e-4, "the last diffusion time, in units squared", above=0)
    kept: float = parameter(0.8, "minimum fraction of each kernel's weight to keep", above=0, at_most=0.999)
    neighbours: int = parameter(32, "maximum kernel size, roughly", at_least=MIN_NEIGHBOURS, at_most=1024)

    def check(self) -> None:
        if self.shortest > self.longest:
            raise UsageError(f"shortest={self.shortest:g} must not exceed longest={self.longest:g}")

    def compute(self, surface: Surface, curvatures: PrincipalCurvatures) -> Patches:
        from .anisotropic_patches_kernels import compute_heat_kernels

        times = np.geomspace(self.shortest, self.longest, self.times) * surface.unit**2
        elements = Elements(surface)
        areas, kernel_area = elements.compute_lumped_mass(), _AREA_PER_TIME * times[-1]
        mass = np.clip(areas, kernel_area / self.neighbours, kernel_area / MIN_NEIGHBOURS)
        alphas, thetas = enumerate_anisotropies((self.alpha,), self.angles)
        clamped = elements.clamp_stiffness(_MAX_STIFFNESS_RATIO)
        stiffnesses = iter_anisotropic_stiffnesses(surface, curvatures, clamped, alphas, thetas)
        operator = compute_heat_kernels(stiffnesses, mass, times, self.kept)
        return Patches(operator, times, thetas, np.sqrt(areas / mass))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        support_size = np.clip(_AREA_PER_TIME * self.longest * vertex_count, MIN_NEIGHBOURS, self.neighbours)
        # The mesh cannot resolve a narrow kernel, so numerical diffusion widens it.
        widening = (self.alpha**0.25 + self.alpha**-0.25) * 3 / 4
        row_size = widening * support_size * np.sqrt(self.shortest / self.longest) * -np.log10(1 - self.kept)
        return round(self.angles * self.times * (4 + 8 * min(row_size, vertex_count)) * vertex_count)
