"""An intrinsic convolutional network (7.1): any stack of the layers in `config.notation`."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ....errors import UsageError
from ...config.architecture import Specs, get_input_kinds
from ...config.notation import flatten_layers, parse_layers
from ...layers.spectrum import SPLINE_DEGREE
from ...layers.standardisation import Standardisation
from ..network import Inputs
from ..tensors import TensorNetwork
from .builder import StackBuilder
from .stages import PointwiseStage, SequentialStage


class Stack(TensorNetwork):
    """Standardizes the input features with the training shapes' statistics, then applies `layers`.

    Args:
        specs: The operators by role.
        channels: Number of input channels.
        layers: The stack's notation, such as `FC16 + ReLU + GC16 + AMP + FC`.
        outputs: Output channels of any layer that is written without a width.
        kernels: Number of Gaussians in MC.
        order: Number of polynomials in Cheb.
        splines: Number of B-splines in Spline and LWFT, at least 4.
        frequencies: Number of modulating eigenfunctions in WFT and LWFT.
        window: Window width of WFT and LWFT, as a fraction of the largest eigenvalue.

    Raises:
        UsageError: `layers` is malformed or has incompatible layers, or `splines` is below 4.
    """

    def __init__(
        self,
        specs: Specs,
        channels: int,
        *,
        layers: str = "",
        outputs: int = 16,
        kernels: int = 8,
        order: int = 6,
        splines: int = 16,
        frequencies: int = 16,
        window: float = 0.4,
    ) -> None:
        super().__init__()
        if splines <= SPLINE_DEGREE:
            raise UsageError(f"the option splines is {splines}; expected at least {SPLINE_DEGREE + 1}")
        parsed = parse_layers(layers)
        angles = _count_input_angles(specs) if next(flatten_layers(parsed)).name == "ASF" else None
        width = math.ceil(channels / (angles or 1))
        builder = StackBuilder(specs, width, angles, outputs, kernels, order, splines, frequencies, window)
        stages = PointwiseStage(Standardisation(width)), builder.build_stack(parsed)
        self.stages, self.outputs = SequentialStage(stages, residual=False), builder.channels

    def calibrate(self, samples: Sequence[Inputs]) -> None:
        """Measure the features' means and variances on the inputs of a few training shapes."""
        standardisation = next(module for module in self.modules() if isinstance(module, Standardisation))
        standardisation.calibrate([sample["features"] for sample in samples])

    def forward(self, inputs: Inputs, rows: Tensor | None = None) -> Tensor:
        """Return (n, outputs), or (p, outputs) for only the vertices in `rows` (p,)."""
        y: Tensor = self.stages(inputs["features"], inputs, rows)
        return y


def _count_input_angles(specs: Specs) -> int | None:
    """Count the operators (alphas times angles) of a single anisotropic input; None for other inputs."""
    fields: list[Any] = [specs[role] for role in get_input_kinds(specs)]
    is_anisotropic = len(fields) == 1 and hasattr(fields[0], "angles")
    return len(fields[0].alpha) * fields[0].angles if is_anisotropic else None
