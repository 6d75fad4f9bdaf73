"""The interface of every network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from ...ops.core.arrays import Sparse
from ...ops.core.ground_truth import GroundTruth
from ...progress import Progress

type Inputs = dict[str, Tensor]


class Network(nn.Module):
    """Maps one shape's tensors to `outputs` features for each vertex of its cleaned surface.

    A subclass is built as `cls(specs, channels, **options)`: its specs by role, the width of
    `inputs["features"]` (0 if there is none), and its own keyword-only options.
    """

    outputs: int

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        """Convert the operators' results, by role, to the tensors that `forward` takes. They are cached."""
        raise NotImplementedError

    def calibrate(self, samples: Sequence[Inputs]) -> None:
        """Set buffers, such as the features' means, from a few training shapes before the first step."""

    def forward(self, inputs: Inputs, rows: Tensor | None = None) -> Tensor:
        """Return (n, outputs), or only the vertices in `rows` (p,), which saves work in the last layers."""
        raise NotImplementedError


class Example(NamedTuple):
    """A shape's inputs, and its ground truth indexed on the cleaned surface."""

    inputs: Inputs
    truth: GroundTruth


class Classifier(Network):
    """A model that is fitted in one pass instead of by gradient descent, and predicts labels itself."""

    def fit(self, examples: Iterable[Example], label_count: int, seed: int, progress: Progress) -> None:
        """Learn labels in [0, label_count) from the training shapes, and keep the result in buffers."""
        raise NotImplementedError

    def predict_labels(self, inputs: Inputs) -> Sparse:
        """Return CSR (n, label_count): each vertex's probabilities."""
        raise NotImplementedError
