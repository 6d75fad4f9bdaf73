"""Localised spectral convolution (Boscaini et al. 2015; Boscaini 2017, section 5.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .spectrum import Spectrum


class WindowedConvolution(nn.Module):
    """y = b + sum over channels m and frequencies j of w[m, j] |S x_m(., j)|, as in (5.4).

    S f(x, j) = sum_i g(lambda_i) phi_i(x) <f, phi_i phi_j> is the windowed Fourier transform (5.3), with
    g = exp(-(lambda / width)^2). No window is formed: the signal is modulated by phi_j and then filtered.

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        frequency_count: Number of modulating eigenfunctions phi_j.
        width: The window's width, in the units of the spectrum's eigenvalues.
    """

    def __init__(self, in_channels: int, out_channels: int, frequency_count: int, width: float) -> None:
        super().__init__()
        self.frequencies, self.width = frequency_count, width
        self.linear = nn.Linear(in_channels * frequency_count, out_channels)

    def compute_windows(self, spectrum: Spectrum) -> Tensor:
        """Return g at each of the k eigenvalues, as (k, 1): all channels share it."""
        return self._evaluate_gaussian(spectrum.values)

    def forward(self, x: Tensor, spectrum: Spectrum) -> Tensor:
        """Apply the convolution.

        Args:
            x: (n, in_channels).
            spectrum: The shape's eigenpairs. Frequencies that it lacks contribute zero.

        Returns:
            (n, out_channels).
        """
        modes = spectrum.vectors[:, : self.frequencies].to(x.dtype)
        modes = functional.pad(modes, (0, self.frequencies - modes.shape[1]))
        coefficients = spectrum.to_coefficients((x[:, :, None] * modes[:, None]).flatten(1))
        windows = self.compute_windows(spectrum)
        filtered = coefficients.unflatten(1, (-1, self.frequencies)) * windows[:, :, None]
        y: Tensor = self.linear((spectrum.vectors @ filtered.flatten(1)).abs())
        return y

    def _evaluate_gaussian(self, eigenvalues: Tensor) -> Tensor:
        return torch.exp(-((eigenvalues[:, None] / self.width) ** 2))


class LearnedWindowConvolution(WindowedConvolution):
    """Windowed convolution in which each input channel learns its window as a sum of B-splines (5.5).

    Args:
        in_channels: Input channels per vertex.
        out_channels: Output channels per vertex.
        frequency_count: Number of modulating eigenfunctions.
        width: Width of the Gaussian that every window initially approximates.
        spline_count: Number of cubic B-splines, at least 4.
        max_eigenvalue: The end of the splines' range. Like `width`, it is in the units of the eigenvalues.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        frequency_count: int,
        width: float,
        spline_count: int,
        max_eigenvalue: float,
    ) -> None:
        super().__init__(in_channels, out_channels, frequency_count, width)
        self.highest = max_eigenvalue
        gaussian = self._evaluate_gaussian(torch.linspace(0, max_eigenvalue, spline_count))
        # The leading axis keeps the optimizer from treating these as a weight matrix.
        self.coefficients = nn.Parameter(gaussian.repeat(1, 1, in_channels))

    def compute_windows(self, spectrum: Spectrum) -> Tensor:
        """Return each channel's g at each of the k eigenvalues, as (k, in_channels)."""
        return spectrum.evaluate_splines(self.coefficients.shape[1], self.highest) @ self.coefficients[0]
