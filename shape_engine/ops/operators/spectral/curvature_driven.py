"""Curvature-driven anisotropic diffusion (Andreux et al. 2014): equation (6.9) of Boscaini 2017."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import vstack

from ...core.parameters import parameter
from ...core.result import Result
from ...core.spec import Spec
from ...core.surface import Surface
from ...geometry.elements import Elements
from ..surface.curvature import CurvatureBasedSpec, PrincipalCurvatures
from .anisotropic import Spectra, compute_deviator
from .anisotropic_laplacian import StiffnessStack, estimate_stack_bytes
from .eigenbasis import MAX_EIGENPAIRS


@dataclass(frozen=True)
class _CurvatureDrivenSpec[R: Result](CurvatureBasedSpec[R]):
    alpha: tuple[float, ...] = parameter((0.1,), "weights in units; 0 is isotropic", at_least=0, at_most=1000)


@dataclass(frozen=True)
class CurvatureDrivenLaplacian(_CurvatureDrivenSpec[StiffnessStack]):
    """Stiffness matrices of -div(A grad), with A = 1 / (1 + alpha |curvature|) along principal directions."""

    kind = "curvature-driven-laplacian"
    result = StiffnessStack

    def compute(self, surface: Surface, curvatures: PrincipalCurvatures) -> StiffnessStack:
        elements = Elements(surface)
        deviator = compute_deviator(surface, curvatures, elements)
        mean = curvatures.mean[surface.triangles].mean(axis=1)
        magnitudes = surface.unit * abs(np.stack([mean + abs(deviator), mean - abs(deviator)]))
        stiffnesses = [
            elements.compute_stiffness(
                (along + across) / 2, (along - across) / 2 * np.exp(1j * np.angle(deviator))
            )
            for along, across in (1 / (1 + alpha * magnitudes) for alpha in self.alpha)
        ]
        alphas, mass = np.array(self.alpha), elements.compute_lumped_mass()
        return StiffnessStack(alphas, np.zeros_like(alphas), vstack(stiffnesses), mass, surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return estimate_stack_bytes(len(self.alpha), vertex_count, face_count)


@dataclass(frozen=True)
class CurvatureDriven(_CurvatureDrivenSpec[Spectra]):
    """Eigenpairs of the matrices of `curvature-driven-laplacian`."""

    kind = "curvature-driven"
    result = Spectra

    k: int = parameter(64, "eigenpairs per alpha", at_least=1, at_most=MAX_EIGENPAIRS)

    def needs(self) -> tuple[Spec[Any], ...]:
        return (CurvatureDrivenLaplacian(self.alpha, smoothing=self.smoothing),)

    def compute(self, stack: StiffnessStack) -> Spectra:
        from ...eigen import eigenpairs_of_family

        stiffnesses = map(stack.stiffness, range(len(stack.alphas)))
        eigenpairs = eigenpairs_of_family(stiffnesses, stack.mass, min(self.k, len(stack.mass)))
        values, vectors = map(np.stack, zip(*eigenpairs, strict=True))
        return Spectra(stack.alphas, stack.thetas, values, vectors, stack.mass, stack.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return (4 * len(self.alpha) * min(self.k, vertex_count) + 8) * vertex_count
