"""A shape's Laplacian eigenpairs, as the spectral layers take them."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...errors import UsageError

SPLINE_DEGREE = 3


class Spectrum(NamedTuple):
    """The first k eigenpairs of a Laplacian.

    Attributes:
        values: (k,) eigenvalues, in 1 / length^2.
        vectors: Phi (n, k), orthonormal with respect to `mass`.
        mass: (n,) vertex areas, the diagonal of M.
    """

    values: Tensor
    vectors: Tensor
    mass: Tensor

    def to_coefficients(self, x: Tensor) -> Tensor:
        """Return the Fourier coefficients Phi' M x, (k, channels), of x (n, channels)."""
        return self.vectors.T @ (self.mass.to(x.dtype)[:, None] * x)

    def evaluate_splines(self, spline_count: int, max_eigenvalue: float) -> Tensor:
        """Evaluate clamped, uniform cubic B-splines at each eigenvalue.

        Args:
            spline_count: Number of splines.
            max_eigenvalue: The splines sum to 1 on [0, max_eigenvalue], and are 0 above it.

        Returns:
            (k, spline_count).

        Raises:
            UsageError: `spline_count` is below 4.
        """
        if spline_count <= SPLINE_DEGREE:
            raise UsageError(f"spline_count is {spline_count}; expected at least {SPLINE_DEGREE + 1}")
        # The Cox-de Boor recursion on integer knots, in torch so that the eigenvalues stay on their device.
        span_count = spline_count - SPLINE_DEGREE
        t = (self.values[:, None] * (span_count / max_eigenvalue)).clamp(0, span_count)
        knot_indices = torch.arange(-SPLINE_DEGREE, spline_count + 1, device=t.device)
        knots = knot_indices.clamp(0, span_count)
        basis = (knot_indices[:-1] == t.floor().clamp(max=span_count - 1)).to(t.dtype)
        for degree in range(1, SPLINE_DEGREE + 1):
            rising = basis * (t - knots[:-degree]) / (knots[degree:] - knots[:-degree]).clamp(min=1)
            basis = rising[:, :-1] + (basis - rising)[:, 1:]
        return basis * (self.values <= max_eigenvalue)[:, None]
