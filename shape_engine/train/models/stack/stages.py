"""The stages of a stack. Each wraps a layer, and passes it the operator that it reads."""

from collections.abc import Sequence

from torch import Tensor, nn

from ...layers.spectrum import Spectrum
from ..network import Inputs
from ..tensors import charts_of, matrix_of, spectrum_of


class Stage(nn.Module):
    """A layer behind a uniform interface, `forward(x, inputs, rows)`.

    `x` (n, ..., channels) is the preceding stage's output, and `inputs` are the shape's tensors. The result
    has only the `rows` (p,), or every row if that is None.

    Args:
        layer: The wrapped module.

    Attributes:
        pointwise: Whether an output row depends only on the same row of `x`.
    """

    pointwise = False

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer


class PointwiseStage(Stage):
    """A layer that reads no operator."""

    pointwise = True

    def forward(self, x: Tensor, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Select `rows`, then apply the layer."""
        y: Tensor = self.layer(select_rows(x, rows))
        return y


class MatrixStage(Stage):
    """A layer that reads a sparse matrix.

    Args:
        layer: A module that takes `(x, matrix)`.
        role: The matrix's name for `matrix_of`.
    """

    def __init__(self, layer: nn.Module, role: str) -> None:
        super().__init__(layer)
        self.role = role

    def forward(self, x: Tensor, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Apply the layer, then select `rows`."""
        return select_rows(self.layer(x, matrix_of(inputs, self.role)), rows)


class PatchStage(MatrixStage):
    """A layer that takes `(x, patches, rows)`, for a sparse patch operator."""

    def forward(self, x: Tensor, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Apply the layer to the patches of `rows`."""
        y: Tensor = self.layer(x, matrix_of(inputs, self.role), rows)
        return y


class ChartStage(Stage):
    """A `MixtureConvolution` on the `charts` operator."""

    def forward(self, x: Tensor, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Apply the layer to the charts of `rows`."""
        y: Tensor = self.layer(x, *charts_of(inputs), rows)
        return y


class SpectralStage(Stage):
    """A layer that reads the `basis` operator.

    Args:
        layer: A module that takes `(x, spectrum)`.
        level: The hierarchy level of `x`. Above 0, the eigenfunctions are averaged over that level's cells.
    """

    def __init__(self, layer: nn.Module, level: int) -> None:
        super().__init__(layer)
        self.level = level

    def forward(self, x: Tensor, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Apply the layer, then select `rows`."""
        values, vectors, mass = spectrum_of(inputs)
        for level in range(1, self.level + 1):
            vectors = matrix_of(inputs, f"hierarchy.down{level}") @ vectors
            mass = inputs[f"hierarchy.mass{level}"]
        return select_rows(self.layer(x, Spectrum(values, vectors, mass)), rows)


class SequentialStage(Stage):
    """A sequence of stages.

    Args:
        stages: The stages, in order.
        residual: Whether the input is added to the output.
    """

    def __init__(self, stages: Sequence[Stage], *, residual: bool) -> None:
        super().__init__(nn.ModuleList(stages))
        self.residual, self.pointwise = residual, all(stage.pointwise for stage in stages)
        self._last_spatial = max((i for i, stage in enumerate(stages) if not stage.pointwise), default=0)

    def forward(self, x: Tensor, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Apply the stages, selecting `rows` as early as possible: in the last one that is not pointwise."""
        y = x
        for index, stage in enumerate(self.layer.children()):
            y = stage(y, inputs, rows if index == self._last_spatial else None)
        return select_rows(x, rows) + y if self.residual else y


def select_rows(x: Tensor, rows: Tensor | None) -> Tensor:
    """Return `x[rows]`, or `x` itself if `rows` is None."""
    return x if rows is None else x.index_select(0, rows)
