"""Learned heat diffusion in several eigenbases at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn


class HeatFilter(NamedTuple):
    """One `HeatDiffusion` on the spectra of b shapes: decay (b s, k, in) and weights (b s, in, out)."""

    decay: Tensor
    weights: Tensor

    def filter_coefficients(self, coefficients: Tensor) -> Tensor:
        """Map Fourier coefficients (b, s k, in_channels) to (b, s k, out_channels)."""
        mixed = (self.decay * coefficients.view_as(self.decay)).bmm(self.weights)
        return mixed.view(*coefficients.shape[:2], -1)


class HeatDiffusion(nn.Module):
    """y = sum over operators s of Phi_s [exp(-lambda_s t_s) * (Phi_s' M x)] W_s.

    Each channel diffuses under each operator for its own learned time, and one linear map mixes them all.
    With anisotropic operators this is the convolution (6.14) of Boscaini 2017. No kernel is ever formed, and
    the mixing is done on k coefficients instead of n vertices.
    """

    def __init__(self, in_channels: int, out_channels: int, operator_count: int) -> None:
        super().__init__()
        fan_in = operator_count * in_channels
        self.log_times = nn.Parameter(
            torch.empty(operator_count, 1, in_channels).uniform_(math.log(3e-4), math.log(3e-2))
        )
        self.weight = nn.Parameter(torch.randn(fan_in, out_channels) / math.sqrt(fan_in))

    def forward(self, x: Tensor, values: Tensor, vectors: Tensor, mass: Tensor) -> Tensor:
        """Return (n, out_channels).

        Args:
            x: (n, in_channels).
            values: (s, k) eigenvalues, in 1 / characteristic length squared.
            vectors: (n, s k), the s bases side by side, orthonormal with respect to `mass` (n,).
        """
        coefficients = vectors.T @ (mass[:, None] * x)
        (heat_filter,) = make_heat_filters([self], values[None], coefficients.dtype)
        return vectors @ heat_filter.filter_coefficients(coefficients[None])[0]


def make_heat_filters(
    layers: Sequence[HeatDiffusion], values: Tensor, dtype: torch.dtype
) -> list[HeatFilter]:
    """Return the filters of layers of one size for eigenvalues (b, s, k), in one set of operations."""
    shape_count, operator_count, _ = values.shape
    times = torch.stack([layer.log_times for layer in layers]).exp()
    decay = torch.exp(-values[..., None] * times[:, None]).to(dtype).flatten(1, 2)
    weights = torch.stack([layer.weight for layer in layers]).to(dtype).repeat(1, shape_count, 1)
    return list(map(HeatFilter, decay, weights.unflatten(1, (shape_count * operator_count, -1))))
