"""The interface of every task."""

from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from ...evaluation.maps import can_evaluate_maps, evaluate_maps
from ...evaluation.options import EvaluationOptions
from ...evaluation.predictor import Predictor
from ...evaluation.result import EvaluationResult
from ...store.dataset import Dataset
from ..config.settings import Settings
from ..data.batch import ShapeBatch
from ..data.points import PointSampler
from ..data.shape_set import ShapeSet
from ..data.streams import Stream
from ..models.batched import BatchedNetwork
from ..models.network import Inputs, Network


class BatchLoss(NamedTuple):
    """The loss of b samples.

    Attributes:
        mean: the scalar to minimize, to which a sample that is not valid adds 0.
        sample_losses, is_valid: (b,), each sample's loss and whether it has labelled points to learn from.
    """

    mean: Tensor
    sample_losses: Tensor
    is_valid: Tensor


class Task(nn.Module):
    """A network with any output layer, its loss, its predictions and their evaluation.

    Attributes:
        stream_class: yields the samples that `forward` takes, and names the sampler of batches.
        requires_vertex_areas: whether the inputs must include the vertex areas.
        supports_refinement: whether it yields vertex maps, which can be refined.
    """

    stream_class: ClassVar[type[Stream[Any]]]
    requires_vertex_areas: ClassVar[bool] = False
    supports_refinement: ClassVar[bool] = True

    def __init__(self, network: Network, settings: Settings, label_count: int) -> None:
        super().__init__()
        self.network, self.settings = network, settings

    @property
    def is_trainable(self) -> bool:
        return any(parameter.requires_grad for parameter in self.parameters())

    @classmethod
    def check_shapes(cls, shapes: ShapeSet, settings: Settings) -> None:
        """Raise EngineError if the training shapes, before any augmentation, cannot serve the task."""
        if settings.architecture.preset.is_trainable:
            cls.stream_class.sampler_class.find_groups(shapes)

    @classmethod
    def find_label_space(cls, shapes: ShapeSet) -> str | None:
        """Return the label space that the task predicts, if any. Its size is the task's `label_count`."""
        return None

    def forward(self, sample: Any) -> Tensor:
        """Return the scalar loss of one sample of `stream_class`."""
        raise NotImplementedError

    def compute_batch_loss(
        self, network: BatchedNetwork, shapes: ShapeBatch, points: PointSampler
    ) -> BatchLoss:
        """Return the loss of a batch, with no data-dependent size and no wait for the device.

        Args:
            network: the task's own network.
            shapes: the shapes of each sample in turn.
        """
        raise NotImplementedError

    def predict(self, inputs: Inputs) -> dict[str, Any]:
        """Return the fields of `Described` that the task fills, for one shape."""
        raise NotImplementedError

    def can_evaluate(self, dataset: Dataset, split: str) -> bool:
        """Return whether the split has the ground truth that `evaluate` needs."""
        return can_evaluate_maps(dataset, split)

    def evaluate(
        self, predictor: Predictor, dataset: Dataset, options: EvaluationOptions
    ) -> EvaluationResult:
        """Score the predictions of the run that contains this task."""
        return evaluate_maps(predictor, dataset, options)
