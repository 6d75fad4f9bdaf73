"""One update of the weights, which never waits for the device."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.shape_set import ShapeSet
from ..devices import supports_bfloat16
from ..runs.config import RunConfig
from ..tasks.base import Task
from .capture import GraphCache
from .distributed import DistributedContext
from .optimizer import MuonAdam

_MAX_GRADIENT_NORM = 1.0


class StepResult(NamedTuple):
    """What a step of b samples leaves on the device, to be read later.

    Attributes:
        names: each sample's shape names.
        samples: (2, b), each sample's loss and whether it had labelled points.
        gradient_norm: the norm before clipping.
    """

    names: Sequence[Sequence[str]]
    samples: Tensor
    gradient_norm: Tensor


class TrainingStep[Batch]:
    """Computes gradients, averages them over the ranks, clips them and updates the weights.

    A subclass supplies batches and their gradients. The gradients and the update are captured separately,
    so that no collective is part of a graph and each rank can capture when it needs to.

    Args:
        task: on the context's device.
        fallback_reason: why the gradients cannot be captured, if they cannot.
    """

    def __init__(
        self,
        task: Task,
        config: RunConfig,
        shapes: ShapeSet,
        context: DistributedContext,
        fallback_reason: str | None = None,
    ) -> None:
        self.task, self.config, self.shapes, self.context = task, config, shapes, context
        settings = self.settings = config.settings
        self.use_bfloat16 = settings.mixed_precision and supports_bfloat16(context.device)
        self.parameters: list[Tensor] = [
            parameter for parameter in task.parameters() if parameter.requires_grad
        ]
        self.optimizer = MuonAdam(
            self.parameters, settings.learning_rate, settings.weight_decay, use_bfloat16=self.use_bfloat16
        )
        self.graphs = GraphCache(context.device, fallback_reason)
        self.gradient_buffers = _allocate_gradients(self.parameters)

    def iter_batches(self, start_step: int) -> Generator[Batch, None, None]:
        """Yield the batch of each step from `start_step`, read ahead in background threads."""
        raise NotImplementedError

    def compute_gradients(self, batch: Batch, step: int) -> tuple[Sequence[Sequence[str]], Tensor]:
        """Overwrite the parameters' gradients, and return the `names` and `samples` of a `StepResult`."""
        raise NotImplementedError

    def run(self, batch: Batch, step: int, learning_rate: float) -> StepResult:
        """Queue the step of that index on the device."""
        names, samples = self.compute_gradients(batch, step)
        self.context.average_tensors(self.gradient_buffers)
        self.optimizer.learning_rate.fill_(learning_rate)
        return StepResult(
            names, samples, self.graphs.run("update", self.update_weights, self._get_update_state)
        )

    def update_weights(self) -> Tensor:
        """Clip the gradients and apply them. Return their norm before clipping."""
        norm = torch.stack([buffer.norm() for buffer in self.gradient_buffers]).norm()
        factor = (_MAX_GRADIENT_NORM / (norm + 1e-6)).clamp(max=1)
        for buffer in self.gradient_buffers:
            buffer.mul_(factor)
        self.optimizer.step()
        return torch.as_tensor(norm)

    def enable_autocast(self) -> AbstractContextManager[Any]:
        """Return the context of the forward pass."""
        # The cache of converted weights would outlive their updates.
        return torch.autocast(
            self.context.device.type, torch.bfloat16, self.use_bfloat16, cache_enabled=False
        )

    def seed_generators(self, sample_index: int) -> None:
        """Seed torch from this rank's sample index, so that dropout is independent of resuming."""
        global_index = sample_index * self.context.world_size + self.context.rank
        seed = int(np.random.SeedSequence([self.settings.seed, global_index]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.context.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _get_update_state(self) -> list[list[Tensor]]:
        moments = [moment for state in self.optimizer.state.values() for moment in state.values()]
        weights = [parameter.detach() for parameter in self.parameters]
        return [weights, moments, self.gradient_buffers, [self.optimizer.step_count]]


def _allocate_gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    """Make the gradients views of one buffer for each dtype, so that reducing them takes one operation."""
    by_dtype = defaultdict(list)
    for parameter in parameters:
        by_dtype[parameter.dtype].append(parameter)
    buffers = []
    for members in by_dtype.values():
        sizes = [parameter.numel() for parameter in members]
        buffers.append(members[0].new_zeros(sum(sizes)))
        for parameter, gradient in zip(members, buffers[-1].split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
    return buffers
