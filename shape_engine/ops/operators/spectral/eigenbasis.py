"""The smallest eigenpairs of the Laplacian."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.arrays import Array, Sparse
from ...core.parameters import parameter
from ...core.result import Result, per_vertex, result_class, vertex_form, vertex_weights
from ...core.spec import Spec
from ...geometry.laplacian_matrices import LaplacianMatrices
from .laplacian import BoundaryCondition, LaplacianBasedSpec, LaplacianMethod

MAX_EIGENPAIRS = 10_000


@result_class
class Basis(Result):
    """A truncated eigenbasis.

    Attributes:
        values: (k,) eigenvalues, ascending.
        vectors: (n, k) eigenvectors, orthonormal with respect to `consistent_mass` if set, else to `mass`.
        mass: (n,) vertex masses.
        unit: The characteristic length.
        consistent_mass: (n, n) with mass=consistent, and otherwise None.
    """

    values: Array
    vectors: Array = per_vertex()
    mass: Array = vertex_weights()
    unit: float
    consistent_mass: Sparse | None = vertex_form(default=None)


@dataclass(frozen=True)
class Eigenbasis(LaplacianBasedSpec[Basis]):
    """The k smallest eigenpairs of stiffness phi = lambda mass phi, or all if the shape has fewer."""

    kind = "eigenbasis"
    result = Basis

    k: int = parameter(128, "number of eigenpairs", at_least=1, at_most=MAX_EIGENPAIRS)

    def compute(self, matrices: LaplacianMatrices) -> Basis:
        from ...eigen import eigenpairs

        stiffness, consistent_mass = matrices.stiffness, matrices.consistent_mass
        mass = matrices.mass if consistent_mass is None else consistent_mass
        if matrices.fixed is None:
            values, vectors = eigenpairs(stiffness, mass, min(self.k, len(matrices.mass)))
        else:
            free = np.flatnonzero(~matrices.fixed)
            mass = mass[free] if consistent_mass is None else mass[free][:, free]
            values, free_vectors = eigenpairs(stiffness[free][:, free], mass, min(self.k, len(free)))
            vectors = np.zeros((len(matrices.mass), len(values)), np.float32)
            vectors[free] = free_vectors
        return Basis(values, vectors, matrices.mass, matrices.unit, consistent_mass)

    def is_truncation_of(self, other: Spec[Any]) -> bool:
        return isinstance(other, Eigenbasis) and other.k > self.k and replace(other, k=self.k) == self

    def truncate(self, result: Basis) -> Basis:
        return replace(result, values=result.values[: self.k], vectors=result.vectors[:, : self.k])

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return (4 * min(self.k, vertex_count) + (96 if self.mass == "consistent" else 8)) * vertex_count


@dataclass(frozen=True, kw_only=True)
class EigenbasisBasedSpec[R: Result](Spec[R]):
    """The base class of operators that are computed from an eigenbasis."""

    k: int = parameter(128, "number of eigenpairs", at_least=2, at_most=MAX_EIGENPAIRS)
    laplacian: LaplacianMethod = parameter("robust", "the Laplacian's discretisation")
    boundary: BoundaryCondition = parameter("neumann", "the Laplacian's boundary condition")

    def needs(self) -> tuple[Spec[Any], ...]:
        return (Eigenbasis(self.k, laplacian=self.laplacian, boundary=self.boundary),)
