"""Heat and wave kernel signatures: sum_i tau(lambda_i) phi_i(x)^2, equation (2.16) of Boscaini 2017.

Times and energies are fixed relative to the characteristic length, and are not derived from the
spectrum, so a column means the same on every shape, including a partial one. The values are dimensionless.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....errors import UsageError
from ...core.arrays import Array
from ...core.parameters import parameter
from ...core.result import Field
from ...core.spec import Spec
from ..spectral.eigenbasis import Basis, EigenbasisBasedSpec

_BLOCK_ROWS = 512
# An eigenvalue below this, in 1 / unit^2, has an eigenfunction that is constant on each connected component.
ZERO_EIGENVALUE = 1e-5


def filter_squares(vectors: Array, filters: Array) -> Array:
    """Return `vectors**2 @ filters`, (n, q) float32, for `vectors` (n, k) and `filters` (k, q).

    The product is accumulated in float64, in blocks of rows to bound the temporary memory.
    """
    out = np.empty((len(vectors), filters.shape[1]), np.float32)
    for start in range(0, len(vectors), _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        out[rows] = np.square(vectors[rows], dtype=np.float64) @ filters
    return out


def compute_signature(values: Array, vectors: Array, unit: float, filters: Callable[[Array], Array]) -> Array:
    """Compute sum_i tau(lambda_i) phi_i(x)^2 for each of q filters tau.

    Args:
        values: (k,) eigenvalues, at the surface's scale.
        vectors: (n, k) eigenvectors.
        unit: The characteristic length.
        filters: Maps (k,) eigenvalues in 1 / unit^2 to the (k, q) filter responses.

    Returns:
        (n, q) float32, dimensionless.
    """
    return filter_squares(vectors, unit**2 * filters(unit**2 * values.astype(float)))


@dataclass(frozen=True)
class Signature(EigenbasisBasedSpec[Field]):
    """The base class of spectral descriptors, which differ only in their filters."""

    count: int

    def compute_filters(self, values: Array) -> Array:
        """Return the (k, count) filter responses tau at the eigenvalues `values` (k,), in 1 / unit^2."""
        raise NotImplementedError

    def compute(self, basis: Basis) -> Field:
        return Field(compute_signature(basis.values, basis.vectors, basis.unit, self.compute_filters))

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return 4 * self.count * vertex_count


@dataclass(frozen=True, kw_only=True)
class HeatFilters(Spec[Field]):
    """A mixin of the filters tau = exp(-t lambda), at log-spaced times t."""

    count: int
    shortest: float = parameter(0.002, "the first diffusion time, in units squared", above=0)
    longest: float = parameter(0.3, "the last diffusion time, in units squared", above=0)

    def check(self) -> None:
        if self.shortest > self.longest:
            raise UsageError(f"shortest={self.shortest:g} must not exceed longest={self.longest:g}")

    def compute_filters(self, values: Array) -> Array:
        """Return the (k, count) heat decays of the eigenvalues `values` (k,), in 1 / unit^2."""
        return np.asarray(np.exp(-values[:, None] * np.geomspace(self.shortest, self.longest, self.count)))


@dataclass(frozen=True)
class Hks(HeatFilters, Signature):
    """The heat kernel signature (Sun et al. 2009), at log-spaced times t.

    A column is sum_i exp(-t lambda_i) phi_i(x)^2.
    """

    kind = "hks"

    count: int = parameter(16, "number of diffusion times", at_least=1, at_most=4096)


@dataclass(frozen=True)
class Wks(Signature):
    """The wave kernel signature (Aubry et al. 2011), at log-spaced energies e.

    A column is sum_i tau(lambda_i) phi_i(x)^2, where tau = exp(-(log e - log lambda)^2 / (2 sigma^2)),
    normalized to sum to 1 over the non-zero eigenvalues.
    """

    kind = "wks"

    count: int = parameter(32, "number of energies", at_least=1, at_most=4096)
    lowest: float = parameter(8.0, "the first energy, in 1 / units squared", above=0)
    highest: float = parameter(1200.0, "the last energy, in 1 / units squared", above=0)
    sigma: float = parameter(0.25, "the width of a band, in log energy", above=0)

    def check(self) -> None:
        if self.lowest > self.highest:
            raise UsageError(f"lowest={self.lowest:g} must not exceed highest={self.highest:g}")

    def compute_filters(self, values: Array) -> Array:
        filters = np.zeros((len(values), self.count))
        if (is_nonzero := values > ZERO_EIGENVALUE).any():
            energies = np.geomspace(self.lowest, self.highest, self.count)
            exponents = -(np.log(energies / values[is_nonzero, None]) ** 2) / (2 * self.sigma**2)
            bands = np.exp(exponents - exponents.max(axis=0))
            filters[is_nonzero] = bands / bands.sum(axis=0)
        return filters
