"""Residual blocks of anisotropic heat diffusion, which are invariant to a shape's pose."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ..layers.heat import HeatDiffusion, make_heat_filters
from .batched import BatchedNetwork, select_rows
from .features import concatenate_features, standardize_by_area
from .network import Inputs
from .spectra import dequantize_vectors, pad_spectra, to_spectra_inputs
from .tensors import to_tensor


class DiffusionBlock(nn.Module):
    """x + out(gelu(pointwise + diffusion)), each of the normalized x."""

    def __init__(self, width: int, hidden_width: int, operator_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.diffusion = HeatDiffusion(width, hidden_width, operator_count)
        self.pointwise = nn.Linear(width, hidden_width)
        self.out = nn.Linear(hidden_width, width)

    def forward(
        self, x: Tensor, values: Tensor, vectors: Tensor, mass: Tensor, rows: Tensor | None
    ) -> Tensor:
        """Map x (b, n, width) to its `rows` (b, p), or all. The others are as in `HeatDiffusion`."""
        normed = self.norm(x).to(vectors.dtype)
        (heat_filter,) = make_heat_filters([self.diffusion], values, vectors.dtype)
        coefficients = heat_filter.filter_coefficients(vectors.mT.bmm(mass[:, :, None] * normed))
        hidden = self.pointwise(select_rows(normed, rows)).baddbmm(select_rows(vectors, rows), coefficients)
        updated: Tensor = select_rows(x, rows) + self.out(functional.gelu(hidden))
        return updated


class DiffusionDescriptor(BatchedNetwork):
    """Residual blocks of `HeatDiffusion`, on inputs that are standardized on each shape.

    Args:
        width, hidden: the channels between and inside the blocks.
        normalised: whether the output features have unit length.
    """

    per_shape_inputs = ("values", "scales")

    def __init__(
        self,
        specs: Mapping[str, Any],
        channels: int,
        *,
        width: int = 96,
        hidden: int = 128,
        blocks: int = 6,
        outputs: int = 64,
        normalised: bool = True,
    ) -> None:
        super().__init__()
        self.outputs, self.normalised, self._eigenpair_count = outputs, normalised, specs["spectra"].k
        operator_count = len(specs["spectra"].alpha) * specs["spectra"].angles
        self.first = nn.Linear(channels, width)
        self.blocks = nn.ModuleList(DiffusionBlock(width, hidden, operator_count) for _ in range(blocks))
        self.norm = nn.LayerNorm(width)
        self.last = nn.Linear(width, outputs)

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        features = standardize_by_area(concatenate_features(results), results["spectra"].mass)
        return to_spectra_inputs(results["spectra"]) | {"features": to_tensor(features)}

    def pack_inputs(self, inputs: Inputs) -> Inputs:
        return pad_spectra(inputs, self._eigenpair_count)

    def compute_features(self, inputs: Inputs, rows: Tensor | None) -> Tensor:
        x = self.first(inputs["features"])
        vectors = dequantize_vectors(inputs["vectors"], inputs["scales"])
        mass = inputs["mass"].to(vectors.dtype)
        for block in self.blocks:
            x = block(x, inputs["values"], vectors, mass, rows if block is self.blocks[-1] else None)
        y: Tensor = self.last(self.norm(x))
        return functional.normalize(y.float(), dim=2) if self.normalised else y
