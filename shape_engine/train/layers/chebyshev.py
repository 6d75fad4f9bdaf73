"""Chebyshev filters (Defferrard et al. 2016; Boscaini 2017, section 4.2.1)."""

import torch
from torch import Tensor, nn

from .sparse import SparseMatrix


class ChebyshevConvolution(nn.Module):
    """y = b + sum over j < order of T_j(L) x W_j, where T_0 = 1, T_1 = L and T_j = 2 L T_(j-1) - T_(j-2).

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        order: Number of polynomials. The receptive field is `order - 1` rings.
    """

    def __init__(self, in_channels: int, out_channels: int, order: int = 6) -> None:
        super().__init__()
        self.order = order
        self.linear = nn.Linear(order * in_channels, out_channels)

    def forward(self, x: Tensor, laplacian: SparseMatrix) -> Tensor:
        """Apply the filters.

        Args:
            x: (n, in_channels).
            laplacian: L (n, n), rescaled so that its eigenvalues are in [-1, 1].

        Returns:
            (n, out_channels).
        """
        # The recurrence amplifies rounding errors, so it runs in full precision.
        with torch.autocast(x.device.type, enabled=False):
            terms = [x.to(laplacian.data.dtype)]
            for degree in range(1, self.order):
                product = laplacian @ terms[-1]
                terms.append(product if degree == 1 else 2 * product - terms[-2])
        y: Tensor = self.linear(torch.cat(terms, dim=1))
        return y
