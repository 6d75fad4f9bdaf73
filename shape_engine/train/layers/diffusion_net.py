"""The layers of DiffusionNet (Sharp et al. 2022)."""

import math

import torch
from torch import Tensor, nn

from .initialization import make_random_weights
from .sparse import SparseMatrix
from .spectrum import Spectrum


class LearnedDiffusion(nn.Module):
    """y = Phi [exp(-lambda t) * (Phi' M x)], with a learned time t for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.log_times = nn.Parameter(torch.empty(channels).uniform_(math.log(1e-4), math.log(3e-2)))

    def forward(self, x: Tensor, spectrum: Spectrum) -> Tensor:
        """Map x (n, channels) to the same size. All tensors may have a leading batch dimension."""
        return spectrum.vectors @ self.compute_coefficients(x, spectrum)

    def compute_coefficients(self, x: Tensor, spectrum: Spectrum) -> Tensor:
        """Return the Fourier coefficients of the output, (k, channels)."""
        decay = torch.exp(-spectrum.values[..., None] * self.log_times.exp())
        return decay * (spectrum.vectors.mT @ (spectrum.mass[..., None] * x))


class GradientFeatures(nn.Module):
    """y = tanh(Re(conj(z) * A z)), where z contains each channel's gradient as a complex number.

    The complex matrix A scales, rotates and mixes the gradients. The choice of tangent axes cancels out.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.real = make_random_weights(channels, channels, fan_in=2 * channels)
        self.imaginary = make_random_weights(channels, channels, fan_in=2 * channels)

    def forward(self, x: Tensor, gradient: SparseMatrix) -> Tensor:
        """Map x (n, channels) to the same size. Rows 2 i and 2 i + 1 of `gradient` belong to vertex i."""
        return self.mix_gradients((gradient @ x).reshape(len(x), -1))

    def mix_gradients(self, z: Tensor) -> Tensor:
        """Map z (..., 2 channels), the derivatives along one tangent axis and then the other, to y."""
        mixing = torch.cat(
            [torch.cat([self.real, self.imaginary], 1), torch.cat([-self.imaginary, self.real], 1)]
        )
        along_x, along_y = (z * (z @ mixing)).chunk(2, dim=-1)
        return torch.tanh(along_x + along_y)
