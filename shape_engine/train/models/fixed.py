"""Training-free descriptors as networks without parameters."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..config.architecture import Specs
from .features import concatenate_features
from .network import Inputs, Network


class FixedDescriptor(Network):
    """The identity on the input features.

    Args:
        specs: The operators by role; unused.
        channels: Number of input channels, and so of outputs.
    """

    def __init__(self, specs: Specs, channels: int) -> None:
        super().__init__()
        self.outputs = channels

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        """Return `features` (n, channels): the input operators' values, without logarithms."""
        return {"features": torch.from_numpy(concatenate_features(results, logarithms=False))}

    def forward(self, inputs: Inputs, rows: Tensor | None = None) -> Tensor:
        """Return the features (n, channels), or only those of the vertices in `rows`."""
        return inputs["features"] if rows is None else inputs["features"][rows]
