"""Geometry vectors (Litman and Bronstein 2014): equation (2.19) of Boscaini 2017."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ....errors import ShapeError
from ...core.arrays import Array
from ...core.parameters import parameter
from ...core.result import Field
from ...core.spec import Spec
from ..spectral.eigenbasis import MAX_EIGENPAIRS
from .signatures import ZERO_EIGENVALUE, Signature

_SPLINE_DEGREE = 3
_FITTED_PERCENTILE = 99


def compute_spline_basis(values: Array, count: int, highest: float) -> Array:
    """Evaluate evenly spaced cubic B-splines, which sum to 1 on [0, `highest`] and are 0 above it.

    Args:
        values: (k,) eigenvalues.
        count: The number of splines, at least 4.
        highest: The last knot, in the units of `values`.

    Returns:
        (k, count).
    """
    from scipy.interpolate import BSpline

    knots = np.pad(np.linspace(0, highest, count - _SPLINE_DEGREE + 1), _SPLINE_DEGREE, mode="edge")
    splines = BSpline.design_matrix(np.clip(values, 0, highest), knots, _SPLINE_DEGREE).toarray()
    return np.asarray(splines * (values <= highest)[:, None])


@dataclass(frozen=True, kw_only=True)
class SplineFilters(Spec[Field]):
    """A mixin of B-spline filters, over an eigenvalue range that is fitted to the training shapes."""

    count: int
    highest: float | None = parameter(None, "the last knot, in 1 / units squared; fitted if unset", above=0)

    def fill_defaults(self) -> Self:
        """Return this spec with an unset `highest` at Weyl's estimate of eigenvalue k, 4 pi k / unit^2."""
        eigenpair_count = vars(self)["k"]
        return self if self.highest else replace(self, highest=float(round(4 * np.pi * eigenpair_count)))

    def fitted_on(self) -> Spec[Any] | None:
        return self.needs()[0] if self.highest is None else None

    def fit(self, results: Iterable[Any]) -> Self:
        """Return this spec with `highest` set to the 99th percentile of the eigenvalues of `results`.

        Raises:
            ShapeError: If that percentile is zero, or `results` is empty.
        """
        spectra = [result.unit**2 * result.values.ravel() for result in results]
        highest = np.percentile(np.concatenate(spectra), _FITTED_PERCENTILE) if spectra else 0
        if highest < ZERO_EIGENVALUE:
            raise ShapeError(f"highest was fitted as {highest:.3g}; expected above 0: raise k or set highest")
        # Rounded, so that the spec string is short and does not depend on the solver's last digits.
        return replace(self, highest=float(f"{highest:.3g}"))

    def compute_filters(self, values: Array) -> Array:
        """Return the (k, count) splines at the eigenvalues `values` (k,), in 1 / unit^2."""
        assert self.highest is not None, "highest must be fitted before the spec is computed"
        return compute_spline_basis(values, self.count, self.highest)


@dataclass(frozen=True)
class GeometryVectors(SplineFilters, Signature):
    """Geometry vectors: sum_i beta(lambda_i) phi_i(x)^2 for each of `count` cubic B-splines beta.

    If `highest` is unset, the splines end at the 99th percentile of the training shapes' eigenvalues, or at
    4 pi k outside a dataset.
    """

    kind = "geometry-vectors"

    count: int = parameter(150, "number of splines", at_least=4, at_most=4096)
    k: int = parameter(300, "number of eigenpairs", at_least=2, at_most=MAX_EIGENPAIRS)
