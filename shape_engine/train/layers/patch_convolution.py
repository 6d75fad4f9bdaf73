"""Convolution on fixed, oriented patches (Boscaini et al. 2016; Boscaini 2017, section 6.3)."""

from torch import Tensor, nn

from .sparse import SparseMatrix


class PatchConvolution(nn.Module):
    """y_i = b + sum_j W_j (D x)[i * bin_count + j], as in (6.2).

    With D from `anisotropic-patches` this is ACNN's layer (6.14); from `pixel-patches`, an image convolution.

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        bin_count: Rows of D per patch.
    """

    def __init__(self, in_channels: int, out_channels: int, bin_count: int) -> None:
        super().__init__()
        self.bins = bin_count
        self.linear = nn.Linear(bin_count * in_channels, out_channels)

    def forward(self, x: Tensor, patches: SparseMatrix, rows: Tensor | None = None) -> Tensor:
        """Apply the convolution.

        Args:
            x: (n, in_channels).
            patches: The patch operator D, (m * bin_count, n).
            rows: (p,) indices of the patches to evaluate, or None for all m.

        Returns:
            (m or p, out_channels).
        """
        y: Tensor = self.linear(patches.gather_patches(x, self.bins, rows))
        return y
