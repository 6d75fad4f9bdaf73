"""Spectral convolution (Bruna et al. 2014; Boscaini 2017, section 4.1.1)."""

import torch
from torch import Tensor, nn

from .initialization import make_random_weights
from .spectrum import Spectrum


class SpectralConvolution(nn.Module):
    """y_l = b_l + sum_m Phi diag(w[:, m, l]) Phi' M x_m, with a free multiplier for each frequency (4.4).

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        frequency_count: The maximum number k of eigenpairs. A very small shape may have fewer.
    """

    def __init__(self, in_channels: int, out_channels: int, frequency_count: int) -> None:
        super().__init__()
        self.weight = make_random_weights(frequency_count, in_channels, out_channels, fan_in=in_channels)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def compute_multipliers(self, spectrum: Spectrum) -> Tensor:
        """Return w (k, in_channels, out_channels) for the k eigenvalues of `spectrum`."""
        return self.weight[: len(spectrum.values)]

    def forward(self, x: Tensor, spectrum: Spectrum) -> Tensor:
        """Filter in the Laplacian's eigenbasis.

        Args:
            x: (n, in_channels).
            spectrum: The shape's eigenpairs.

        Returns:
            (n, out_channels).
        """
        filtered = spectrum.to_coefficients(x)[:, None] @ self.compute_multipliers(spectrum)
        return torch.addmm(self.bias, spectrum.vectors, filtered[:, 0])


class SplineConvolution(SpectralConvolution):
    """Smooth spectral multipliers w[i] = sum_j a_j beta_j(lambda_i), for B-splines beta (4.6).

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        spline_count: Number of cubic B-splines, at least 4.
        max_eigenvalue: The end of the splines' range, in the units of the spectrum's eigenvalues.
    """

    def __init__(self, in_channels: int, out_channels: int, spline_count: int, max_eigenvalue: float) -> None:
        super().__init__(in_channels, out_channels, spline_count)
        self.highest = max_eigenvalue

    def compute_multipliers(self, spectrum: Spectrum) -> Tensor:
        """Return w (k, in_channels, out_channels) for the k eigenvalues of `spectrum`."""
        splines = spectrum.evaluate_splines(len(self.weight), self.highest)
        return torch.einsum("ij,jml->iml", splines, self.weight)
