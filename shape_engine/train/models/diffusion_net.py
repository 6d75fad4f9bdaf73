"""DiffusionNet (Sharp, Attaiki, Crane and Ovsjanikov 2022)."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import UsageError
from ..layers.diffusion_net import GradientFeatures, LearnedDiffusion
from ..layers.spectrum import Spectrum
from ..layers.standardisation import Standardisation
from .batched import BatchedNetwork, pad_last_dimension, select_rows
from .features import concatenate_features
from .network import Inputs
from .tensors import to_tensor


class DiffusionNetBlock(nn.Module):
    """x + MLP(x, its diffusion, and the diffusion's gradient features)."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.diffusion, self.gradients = LearnedDiffusion(width), GradientFeatures(width)
        self.mlp = nn.Sequential(
            nn.Linear(3 * width, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
        )

    def forward(self, x: Tensor, spectrum: Spectrum, basis_gradients: Tensor, rows: Tensor | None) -> Tensor:
        """Map x (b, n, width) to its `rows` (b, p), or all.

        The diffused signal lies in the span of the eigenvectors, so its gradient is a dense product with
        theirs, `basis_gradients` (b, n, 2 k).
        """
        coefficients = self.diffusion.compute_coefficients(x, spectrum)
        x, vectors, basis_gradients = (select_rows(t, rows) for t in (x, spectrum.vectors, basis_gradients))
        gradients = basis_gradients.view(len(x), -1, vectors.shape[2]).bmm(coefficients)
        gradient_features = self.gradients.mix_gradients(gradients.view(*x.shape[:2], -1))
        updated: Tensor = x + self.mlp(torch.cat([x, vectors.bmm(coefficients), gradient_features], dim=2))
        return updated


class DiffusionNet(BatchedNetwork):
    """Residual blocks of isotropic diffusion, gradient features and a pointwise MLP.

    Raises:
        UsageError: if `dropout` is not below 1.
    """

    per_shape_inputs = ("values",)

    def __init__(
        self,
        specs: Mapping[str, Any],
        channels: int,
        *,
        width: int = 128,
        blocks: int = 4,
        dropout: float = 0.0,
        outputs: int = 128,
    ) -> None:
        super().__init__()
        if dropout >= 1:
            raise UsageError(f"dropout must be below 1, not {dropout}")
        self.outputs, self._eigenpair_count = outputs, specs["basis"].k
        self.standardisation = Standardisation(channels)
        self.first, self.last = nn.Linear(channels, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(DiffusionNetBlock(width, dropout) for _ in range(blocks))

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        basis, gradient = results["basis"], results["gradient"]
        vectors = basis.vectors * basis.unit
        arrays = {
            "features": concatenate_features(results),
            "values": basis.values * basis.unit**2,
            "vectors": vectors,
            "mass": basis.mass / basis.unit**2,
            "basis_gradients": ((gradient.operator * gradient.unit) @ vectors).reshape(len(vectors), 2, -1),
        }
        return {name: to_tensor(array) for name, array in arrays.items()}

    def pack_inputs(self, inputs: Inputs) -> Inputs:
        names = "values", "vectors", "basis_gradients"
        return inputs | {name: pad_last_dimension(inputs[name], self._eigenpair_count) for name in names}

    def calibrate(self, samples: Sequence[Inputs]) -> None:
        self.standardisation.calibrate([sample["features"] for sample in samples])

    def compute_features(self, inputs: Inputs, rows: Tensor | None) -> Tensor:
        x = self.first(self.standardisation(inputs["features"]))
        # Under mixed precision, convert the largest tensors once instead of in every product.
        spectrum = Spectrum(inputs["values"], inputs["vectors"].to(x.dtype), inputs["mass"].to(x.dtype))
        basis_gradients = inputs["basis_gradients"].to(x.dtype).flatten(2)
        for block in self.blocks:
            x = block(x, spectrum, basis_gradients, rows if block is self.blocks[-1] else None)
        y: Tensor = self.last(x)
        return y
