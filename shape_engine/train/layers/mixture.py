"""MoNet's convolution (Monti et al. 2017; Boscaini 2017, section 6.4)."""

import math

import torch
from torch import Tensor, nn

from ...errors import UsageError
from .patches.extraction import Neighbours, extract_patches
from .patches.triton_support import can_use_triton

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def embed_polar_coordinates(rho: Tensor, theta: Tensor) -> Tensor:
    """Map polar coordinates to (rho, cos theta, sin theta), which is continuous where the angle wraps.

    Args:
        rho: (entries,) distances, as fractions of the chart's radius.
        theta: (entries,) angles in radians.

    Returns:
        (entries, 3). A chart's centre has no direction, and maps to zero.
    """
    return torch.stack([rho, theta.cos() * (rho > 0), theta.sin() * (rho > 0)], dim=1)


def compute_gaussian_terms(coordinates: Tensor, area_fractions: Tensor) -> Tensor:
    """Compute the terms in which the logarithm of every Gaussian weight is linear.

    Args:
        coordinates: u (entries, d), each neighbour's coordinates in its chart.
        area_fractions: a (entries,), each neighbour's quadrature weight in its chart.

    Returns:
        (entries, 2 d + 2), with the columns u^2, u, 1 and log a.
    """
    ones = torch.ones_like(area_fractions)
    return torch.column_stack([coordinates**2, coordinates, ones, area_fractions.log()])


class MixtureConvolution(nn.Module):
    """y_i = b + sum_j W_j sum over neighbours e of a_e v_j(u_e) x_e, as in (6.2) and (6.15).

    v_j(u) = exp(-|(u - mu_j) / sigma_j|^2 / 2) is the learned Gaussian (6.16), and a_e the area fraction.

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        kernel_count: Number of Gaussians.
        dimension_count: Size d of the coordinates u. With 3, the means are initialized evenly over the unit
            disc of `embed_polar_coordinates`; otherwise at random in the unit cube.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_count: int = 8, dimension_count: int = 3
    ) -> None:
        super().__init__()
        indices = torch.arange(kernel_count)
        spiral = embed_polar_coordinates((indices / kernel_count).sqrt(), indices * _GOLDEN_ANGLE)
        means = spiral if dimension_count == 3 else torch.rand(kernel_count, dimension_count)
        # The leading axis keeps the optimizer from treating these as weight matrices.
        self.means = nn.Parameter(means[None])
        self.log_sigmas = nn.Parameter(torch.full_like(self.means, math.log(0.5)))
        self.linear = nn.Linear(kernel_count * in_channels, out_channels)
        # A Gaussian covers about 1 / kernel_count of a patch, which this scale compensates for.
        nn.init.normal_(self.linear.weight, std=math.sqrt(kernel_count / in_channels) / 2)

    def compute_weights(self, terms: Tensor) -> Tensor:
        """Evaluate a_e v_j(u_e).

        Args:
            terms: (entries, 2 d + 2), from `compute_gaussian_terms`.

        Returns:
            (entries, kernel_count).

        Raises:
            UsageError: `terms` has another number of columns.
        """
        if terms.shape[1] != (expected := 2 * self.means.shape[2] + 2):
            raise UsageError(f"terms has {terms.shape[1]} columns; expected 2 d + 2 = {expected}")
        if can_use_triton(terms) and can_use_triton(self.means) and not terms.requires_grad:
            from .patches.triton_gaussians import compute_gaussian_weights

            return compute_gaussian_weights(terms, self.means, self.log_sigmas)
        means, precisions = self.means[0], torch.exp(-2 * self.log_sigmas[0])
        offset = -(precisions * means**2).sum(1) / 2
        factors = torch.column_stack([-precisions / 2, precisions * means, offset, torch.ones_like(offset)])
        with torch.autocast(terms.device.type, enabled=False):
            # On some CPUs, torch's exp2 is several times faster than its exp.
            return (terms @ (factors.T / math.log(2)).contiguous()).exp2_()

    def forward(self, x: Tensor, neighbours: Neighbours, terms: Tensor, rows: Tensor | None = None) -> Tensor:
        """Apply the convolution.

        Args:
            x: (n, in_channels).
            neighbours: The CSR pattern of m charts.
            terms: (entries, 2 d + 2), from `compute_gaussian_terms`.
            rows: (p,) indices of the charts to evaluate, or None for all m.

        Returns:
            (m or p, out_channels).
        """
        # On a GPU, computing every row is cheaper than synchronizing to count the selected rows' entries.
        if rows is not None and x.is_cpu:
            neighbours, entries = neighbours.select_rows(rows)
            terms, rows = terms.index_select(0, entries), None
        patches = extract_patches(x, neighbours, self.compute_weights(terms)).flatten(1)
        y: Tensor = self.linear(patches if rows is None else patches.index_select(0, rows))
        return y
