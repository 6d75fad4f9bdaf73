"""The matrix pencil W x = lambda M x, and eigenvalue counts from the inertia of W - shift M."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...errors import EngineError, ShapeError
from ..core.arrays import Array
from .blocks import count_padded_rows
from .pattern import ROUNDING_TOLERANCE, Pattern

# Eigenvalues below this multiple of `Pencil.unit` are indistinguishable from zero in float64.
ZERO_THRESHOLD = 1e-13


class ConvergenceError(EngineError):
    """The eigensolver could not verify that its spectrum is accurate and complete."""


class Domain:
    """The sparsity pattern and the mass matrix, which a family of stiffness matrices shares.

    Every matrix A is stored as S A S with S = diag(M)^-1/2, which turns a lumped mass into the identity.

    Args:
        pattern: Contains the nonzeros of the mass matrix and of every stiffness matrix.
        mass: (nnz,) the unscaled entries of M.

    Attributes:
        scale: (n,) the diagonal of S.
        mass: (nnz,) the entries of S M S.
        spacing: Eigenvalue i is estimated as i * spacing / n, in multiples of `Pencil.unit`.
    """

    def __init__(self, pattern: Pattern, mass: Array) -> None:
        self.pattern, self._unscaled_mass = pattern, mass
        self.scale: Array = mass[pattern.diagonal] ** -0.5
        self.entry_scale: Array = self.scale[pattern.rows] * self.scale[pattern.columns]
        self.mass: Array = mass * self.entry_scale
        self.is_lumped = np.count_nonzero(mass) == pattern.size
        self._components: dict[int, tuple[Array, Array, Domain]] = {}
        # Weyl's law on a regular mesh. `find_shift` replaces it with the measured value.
        self.spacing = 3.3

    @cached_property
    def apply_mass(self) -> Callable[[Array], Array]:
        """Multiplies a block by S M S, in elimination order. For a lumped mass it returns its argument."""
        if self.is_lumped:
            return lambda block: block
        order = self.pattern.panels.order
        matrix = self.pattern.to_matrix(self.mass)[order][:, order]
        matrix.resize((count_padded_rows(len(order)),) * 2)
        return lambda block: matrix @ block

    @cached_property
    def component_labels(self) -> Array:
        """(n,) the connected component of each vertex."""
        graph = self.pattern.to_matrix(np.ones_like(self.mass))
        # A symmetric graph has the same strong and weak components, and SciPy's strong needs no transpose.
        return np.asarray(connected_components(graph, connection="strong")[1])

    def get_component(self, label: int) -> tuple[Array, Array, "Domain"]:
        """Return the vertices of component `label`, the indices of its entries, and its cached domain."""
        if label not in self._components:
            vertices = np.flatnonzero(self.component_labels == label)
            rows = self.pattern.to_matrix(np.arange(len(self.mass)))[vertices]
            columns = np.searchsorted(vertices, rows.indices)
            pattern = Pattern(sparse.csr_array((rows.data, columns, rows.indptr)))
            self._components[label] = vertices, rows.data, Domain(pattern, self._unscaled_mass[rows.data])
        return self._components[label]


class Pencil:
    """A stiffness matrix W on a domain.

    Args:
        domain: The pattern and the mass matrix.
        stiffness: (nnz,) the unscaled entries of W.

    Attributes:
        unit: A typical W_ii / M_ii. Eigenvalues and shifts are expressed in multiples of it.
        stiffness: (nnz,) the entries of S W S / unit.
        diagonal: (n,) the diagonal of `stiffness`.
    """

    def __init__(self, domain: Domain, stiffness: Array) -> None:
        self.domain, self.pattern, self.unscaled_stiffness = domain, domain.pattern, stiffness
        scaled = stiffness * domain.entry_scale
        diagonal = scaled[self.pattern.diagonal]
        # The harmonic mean, because a few sliver triangles can make the arithmetic mean arbitrarily large.
        self.unit = float(1 / np.mean(1 / diagonal[diagonal > 0])) if diagonal.max() > 0 else 1.0
        self.stiffness: Array = scaled / self.unit
        self.diagonal: Array = diagonal / self.unit

    def factor_near(self, shift: float, max_offset: float, max_growth: float) -> tuple[float, int]:
        """Factor W - s M into `pattern.factors`, lowering s from `shift` until the factorization is stable.

        Args:
            shift: The preferred s.
            max_offset: The maximum of shift - s.
            max_growth: The limit on the element growth.

        Returns:
            s, and the number of eigenvalues below it.

        Raises:
            ShapeError: If no s is stable and W is not positive semi-definite.
            ConvergenceError: If no s is stable otherwise.
        """
        factors, diagonal = self.pattern.factors, self.diagonal[self.pattern.panels.order]
        for fraction in (0, 0.309, 0.618, 0.927):
            trial_shift = shift - fraction * max_offset
            shifted = self.stiffness - trial_shift * self.domain.mass
            if fraction:
                # In a component of tiny mass every shift is below rounding error, so a pivot may be zero.
                unshifted_entries = self.pattern.diagonal[ZERO_THRESHOLD * self.diagonal > abs(shift)]
                shifted[unshifted_entries] *= 1 + ZERO_THRESHOLD / 10
            factors.factor(shifted)
            if factors.compute_growth(diagonal + abs(trial_shift)) < max_growth:
                return trial_shift, int(np.count_nonzero(factors.pivots < 0))
        self.check_semidefinite()
        raise ConvergenceError(f"the eigensolver found no stable shift near {shift * self.unit:g}")

    def check_semidefinite(self) -> None:
        """Raise ShapeError unless W is positive semi-definite up to rounding. Overwrites the factors."""
        regularized = self.stiffness.copy()
        regularized[self.pattern.diagonal] += ROUNDING_TOLERANCE * self.diagonal + np.finfo(float).tiny
        if not self.pattern.try_factor_definite(regularized):
            hint = "if it is a Laplacian with a negative diagonal, negate it"
            raise ShapeError(f"`stiffness` is not positive semi-definite; {hint}")
