"""Geodesic convolution and angular max pooling (Masci et al. 2015; Boscaini 2017, section 6.1)."""

import torch
from torch import Tensor, nn

from .initialization import make_random_weights
from .sparse import SparseMatrix


class GeodesicConvolution(nn.Module):
    """y[i, t] = b + sum over rings r and rays a of W[r, a + t] (D x)[i, r, a], for every rotation t (6.5).

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex and rotation.
        ring_count: Radial bins of a patch.
        ray_count: Angular bins of a patch, which is also the number of rotations.
    """

    def __init__(self, in_channels: int, out_channels: int, ring_count: int, ray_count: int) -> None:
        super().__init__()
        self.rings, self.rays, self.bins = ring_count, ray_count, ring_count * ray_count
        fan_in = self.bins * in_channels
        self.weight = make_random_weights(fan_in, out_channels, fan_in=fan_in)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor, patches: SparseMatrix, rows: Tensor | None = None) -> Tensor:
        """Correlate each patch with every rotation of the filters.

        Args:
            x: (n, in_channels).
            patches: The patch operator D, (m * ring_count * ray_count, n).
            rows: (p,) indices of the patches to evaluate, or None for all m.

        Returns:
            (m or p, ray_count, out_channels).
        """
        filters = self.weight.unflatten(0, (self.rings, self.rays, -1))
        rotated = torch.cat([filters.roll(-shift, 1) for shift in range(self.rays)], dim=3).flatten(0, 2)
        y = torch.addmm(self.bias.repeat(self.rays), patches.gather_patches(x, self.bins, rows), rotated)
        return y.view(len(y), self.rays, -1)


class AngularMaxPooling(nn.Module):
    """The maximum over all rotations (6.6), which is invariant to the origin of the angular coordinate."""

    def forward(self, x: Tensor) -> Tensor:
        """Reduce x (n, rotations, channels) to (n, channels)."""
        return x.max(dim=1).values
