"""The sparse matrices of anisotropic Laplacians (Boscaini 2017, section 6.2)."""

from dataclasses import dataclass

from scipy.sparse import vstack

from ...core.arrays import Array, Sparse
from ...core.result import Result, result_class, vertex_form, vertex_weights
from ...core.surface import Surface
from ...geometry.elements import Elements
from ..surface.curvature import CurvatureBasedSpec, PrincipalCurvatures
from . import anisotropic


@result_class
class StiffnessStack(Result):
    """s stiffness matrices with one mass, ordered by alpha and then by angle. `stiffness(i)` returns one.

    Attributes:
        alphas, thetas: (s,), the anisotropy and the angle of each matrix.
        stiffnesses: (s n, n), the matrices stacked vertically.
        mass: (n,) lumped vertex areas.
        unit: The characteristic length.
    """

    alphas: Array
    thetas: Array
    stiffnesses: Sparse = vertex_form()
    mass: Array = vertex_weights()
    unit: float

    def stiffness(self, index: int) -> Sparse:
        """Return the (n, n) matrix at `index`, which may be negative.

        Raises:
            IndexError: If `index` is out of range.
        """
        start = range(0, self.stiffnesses.shape[0], len(self.mass))[index]
        return self.stiffnesses[start : start + len(self.mass)]


@dataclass(frozen=True)
class AnisotropicLaplacian(CurvatureBasedSpec[StiffnessStack]):
    """The stiffness matrices whose eigenpairs `anisotropic` computes."""

    kind = "anisotropic-laplacian"
    result = StiffnessStack

    alpha: tuple[float, ...] = anisotropic.make_alpha_parameter()
    angles: int = anisotropic.make_angles_parameter()

    def compute(self, surface: Surface, curvatures: PrincipalCurvatures) -> StiffnessStack:
        elements = Elements(surface)
        alphas, thetas = anisotropic.enumerate_anisotropies(self.alpha, self.angles)
        matrices = [*anisotropic.iter_anisotropic_stiffnesses(surface, curvatures, elements, alphas, thetas)]
        return StiffnessStack(alphas, thetas, vstack(matrices), elements.compute_lumped_mass(), surface.unit)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return estimate_stack_bytes(len(self.alpha) * self.angles, vertex_count, face_count)


def estimate_stack_bytes(matrix_count: int, vertex_count: int, face_count: int) -> int:
    """Estimate the size of a `StiffnessStack`, at 7 entries per row on a mesh and 8 on a point cloud."""
    return (8 + matrix_count * (4 + 12 * (7 if face_count else 8))) * vertex_count
