"""Everything that defines a run, apart from its weights and metrics."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch

from ...ops.core.label_spaces import count_labels
from ..config.settings import Settings
from ..data.reader import InputReader
from ..data.shape_set import TrainingSource
from ..models.factory import build_network, get_network_class
from ..tasks.base import Task
from ..tasks.registry import get_task_class
from .coverage import TrainingCoverage
from .normalization import NormalizationStats


class SourceVersion(NamedTuple):
    """A `TrainingSource` by its dataset's name and commit."""

    dataset: str
    commit: str
    weight: int = 1
    augmented: bool = False

    @classmethod
    def from_source(cls, source: TrainingSource) -> Self:
        return cls(source.dataset.name, source.dataset.commit, source.weight, source.augmented)


@dataclass(frozen=True)
class RunConfig:
    """A run's resolved settings, and what it has derived from its training data.

    Attributes:
        in_channels: the width of the network's input features.
        label_space: the label space that the task predicts, if any.
        store: the URL of the store that it was trained from; None for a packaged or training-free run.
        sources: what it was trained on; empty for a training-free run.
        coverage: the kinds of shape among them; None if the run was saved without it.
    """

    settings: Settings
    in_channels: int = 0
    label_space: str | None = None
    normalization: NormalizationStats = field(default_factory=NormalizationStats)
    store: str | None = None
    sources: tuple[SourceVersion, ...] = ()
    coverage: TrainingCoverage | None = None

    def make_reader(self) -> InputReader:
        """Return the function from a shape's operators to the task's inputs."""
        architecture, task_class = self.settings.architecture, get_task_class(self.settings.task)
        return InputReader(
            get_network_class(architecture), architecture.get_specs(), task_class.requires_vertex_areas
        )

    def make_task(self, *, trusted: bool = True) -> Task:
        """Return the task with initial weights that depend only on the seed.

        Args:
            trusted: whether a custom network's module may be imported.
        """
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            network = build_network(self.settings.architecture, self.in_channels, trusted=trusted)
            return get_task_class(self.settings.task)(network, self.settings, count_labels(self.label_space))
