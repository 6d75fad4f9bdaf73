"""The windowed Fourier transform (Shuman et al. 2016): equations (5.3) and (5.6) of Boscaini 2017."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ....errors import UsageError
from ...core.arrays import Array
from ...core.parameters import parameter
from ...core.result import Field
from ...core.spec import Spec
from ..descriptors.attributes import Colours, Coordinates, Normals
from ..descriptors.signatures import Hks, Wks
from .eigenbasis import Basis, EigenbasisBasedSpec

_BLOCK_ROWS = 1024


def compute_windowed_fourier(basis: Basis, signal: Array, window: Array, frequency_count: int) -> Array:
    """Compute S[x, :, j] = sum_i window[i] phi_i(x) <signal, phi_i phi_j>.

    The translated windows are never built: the signal is modulated by each phi_j, and then filtered.

    Args:
        basis: k eigenpairs on n vertices.
        signal: (n, c).
        window: The window's Fourier coefficients, (k,), or (k, c) for one window per channel.
        frequency_count: The number of frequencies j.

    Returns:
        (n, c, min(frequency_count, k)) float32.
    """
    vectors, (vertex_count, channel_count) = basis.vectors, signal.shape
    frequency_count = min(frequency_count, len(basis.values))
    weighted = (basis.mass[:, None] * signal).astype(np.float32)
    coefficients = np.zeros((len(basis.values), channel_count * frequency_count))
    for start in range(0, vertex_count, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        modulated = weighted[rows, :, None] * vectors[rows, None, :frequency_count]
        coefficients += vectors[rows].T @ modulated.reshape(len(modulated), -1)
    filtered = coefficients.reshape(-1, channel_count, frequency_count) * window.reshape(len(window), -1, 1)
    return np.tensordot(vectors, filtered.astype(np.float32), 1)


@dataclass(frozen=True)
class WindowedFourier(EigenbasisBasedSpec[Field]):
    """The windowed Fourier transform of a signal: (n, channels, frequencies), dimensionless.

    The window is exp(-(lambda / width)^2). Frequency j has the arbitrary sign of phi_j, so compare shapes
    by absolute values, as in equation (5.4) of Boscaini 2017.
    """

    kind = "windowed-fourier"

    signal: Literal["hks", "wks", "coordinates", "normals", "colours"] = parameter("hks", "the input field")
    frequencies: int = parameter(16, "number of modulating eigenfunctions", at_least=1, at_most=1024)
    width: float = parameter(600.0, "the window's spectral width, in 1 / units squared", above=0)

    def check(self) -> None:
        if self.frequencies > self.k:
            raise UsageError(f"frequencies={self.frequencies} must not exceed k={self.k}")

    def needs(self) -> tuple[Spec[Any], ...]:
        if self.signal in ("hks", "wks"):
            signature = Hks if self.signal == "hks" else Wks
            return *super().needs(), signature(k=self.k, laplacian=self.laplacian, boundary=self.boundary)
        attribute = {"coordinates": Coordinates, "normals": Normals, "colours": Colours}[self.signal]
        return *super().needs(), attribute()

    def compute(self, basis: Basis, signal: Field) -> Field:
        window = basis.unit * np.exp(-((basis.unit**2 * basis.values.astype(float) / self.width) ** 2))
        transform = compute_windowed_fourier(basis, signal.values, window, self.frequencies)
        # Zero-pad if the shape has fewer vertices than frequencies.
        padding = self.frequencies - transform.shape[2]
        return Field(np.pad(transform, [(0, 0), (0, 0), (0, padding)]) if padding else transform)

    def estimated_bytes(self, vertex_count: int, face_count: int) -> int:
        return self.frequencies * (self.needs()[1].estimated_bytes(vertex_count, face_count) or 0)
