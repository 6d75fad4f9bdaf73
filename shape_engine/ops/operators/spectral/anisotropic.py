"""Anisotropic Laplacians and their spectra (Boscaini et al. 2016; Boscaini 2017, section 6.2)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.arrays import Array, Sparse
from ...core.parameters import parameter
from ...core.result import Result, per_vertex, result_class, vertex_weights
from ...core.spec import CleanedSurface, Spec
from ...core.surface import Surface
from ...geometry.elements import Elements
from ...geometry.triangles import cross, project_to_plane
from ..surface.curvature import Curvature, PrincipalCurvatures, make_smoothing_parameter
from .eigenbasis import MAX_EIGENPAIRS

# Alpha has its full value where half the difference of the principal curvatures reaches this, in 1 / unit.
_FULL_ANISOTROPY_DEVIATOR = 1.0


def make_alpha_parameter() -> tuple[float, ...]:
    """Declare the `alpha` field of an anisotropic spec."""
    return parameter((10.0,), "anisotropies: conductivity ratios", at_least=1, at_most=10_000)


def make_angles_parameter() -> int:
    """Declare the `angles` field of an anisotropic spec."""
    return parameter(8, "number of directions theta in [0, pi)", at_least=1, at_most=64)


@result_class
class Spectra(Result):
    """The eigenbases of s operators, ordered by alpha and then by angle.

    Attributes:
        alphas, thetas: (s,), the anisotropy and the angle of each operator.
        values: (s, k) eigenvalues.
        vectors: (s, n, k) eigenvectors, orthonormal with respect to `mass`.
        mass: (n,) lumped vertex areas.
        unit: The characteristic length.
    """

    alphas: Array
    thetas: Array
    values: Array
    vectors: Array = per_vertex(axis=1)
    mass: Array = vertex_weights()
    unit: float


@dataclass(frozen=True)
class Anisotropic(Spec[Spectra]):
    """Eigenpairs of the anisotropic Laplacians -div(A grad), for each alpha and direction theta.

    A = R(theta) diag(alpha, 1) R(theta)' / sqrt(alpha), as in equation (6.10) of Boscaini 2017. Dividing by
    sqrt(alpha) keeps the eigenvalues on the isotropic scale. Theta is measured from the direction of maximum
    curvature, anticlockwise seen from outside, so these operators distinguish a shape from its reflection.
    Towards flat and umbilic points, where principal directions are undefined, alpha tends smoothly to 1.
    """

    kind = "anisotropic"
    result = Spectra

    alpha: tuple[float, ...] = make_alpha_parameter()
    angles: int = make_angles_parameter()
    k: int = parameter(64, "eigenpairs per alpha and angle", at_least=1, at_most=MAX_EIGENPAIRS)
    smoothing: float = make_smoothing_parameter()

    def needs(self) -> tuple[Spec[Any], ...]:
        return CleanedSurface(), Curvature(self.smoothing)

    def compute(self, surface: Surface, curvatures: PrincipalCurvatures) -> Spectra:
        from ...eigen import eigenpairs_of_family

        elements = Elements(surface)
        mass = elements.compute_lumped_mass()
        alphas, thetas = enumerate_anisotropies(self.alpha, self.angles)
        k = min(self.k, len(mass))
        values, vectors = np.empty((len(alphas), k)), np.empty((len(alphas), len(mass), k), np.float32)
        stiffnesses = iter_anisotropic_stiffnesses(surface, curvatures, elements, alphas, thetas)
        for index, eigenpairs in enumerate(eigenpairs_of_family(stiffnesses, mass, k)):
            values[index], vectors[index] = eigenpairs
        return Spectra(alphas, thetas, values, vectors, mass, surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return (4 * len(self.alpha) * self.angles * min(self.k, vertex_count) + 8) * vertex_count


def enumerate_anisotropies(alphas: tuple[float, ...], angle_count: int) -> tuple[Array, Array]:
    """Return the alpha and the theta of each combination of `alphas` and `angle_count` angles, by alpha.

    The angles are evenly spaced in [0, pi), because a conductivity tensor has period pi.
    """
    return np.repeat(alphas, angle_count), np.tile(np.arange(angle_count) * np.pi / angle_count, len(alphas))


def iter_anisotropic_stiffnesses(
    surface: Surface, curvatures: PrincipalCurvatures, elements: Elements, alphas: Array, thetas: Array
) -> Iterator[Sparse]:
    """Yield the (n, n) stiffness matrices that `Anisotropic` defines, all with one sparsity pattern.

    Args:
        surface: The cleaned surface.
        curvatures: Its principal curvatures.
        elements: Its finite elements.
        alphas: (s,), each matrix's ratio of conductivities.
        thetas: (s,), each matrix's angle from the direction of maximum curvature, in radians.
    """
    deviator = compute_deviator(surface, curvatures, elements)
    ramp = np.minimum(abs(deviator) * surface.unit / _FULL_ANISOTROPY_DEVIATOR, 1)
    smoothstep = ramp**2 * (3 - 2 * ramp)
    doubled_direction = np.exp(1j * np.angle(deviator))
    for alpha, theta in zip(alphas, thetas, strict=True):
        stretch = smoothstep * np.log(alpha) / 2
        yield elements.compute_stiffness(
            np.cosh(stretch), np.sinh(stretch) * doubled_direction * np.exp(2j * theta)
        )


def compute_deviator(surface: Surface, curvatures: PrincipalCurvatures, elements: Elements) -> Array:
    """Return the traceless part of each triangle's shape operator, (m,) complex.

    The modulus is half the difference of the principal curvatures. The argument is twice the angle of the
    direction of maximum curvature, in the triangle's frame in `elements`.
    """
    corners, x, y = surface.triangles, elements.x[:, None], elements.y[:, None]
    maximum = project_to_plane(curvatures.direction.take(corners, axis=0), x, y)
    minimum = project_to_plane(cross(curvatures.normals, curvatures.direction).take(corners, axis=0), x, y)
    difference = (curvatures.maximum - curvatures.minimum)[corners]
    return np.asarray((difference * (maximum**2 - minimum**2)).mean(axis=1) / 4)
