"""The step for networks that take one shape at a time, such as those with sparse operators."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from ..data.shape_set import ShapeSet
from ..devices import make_background_copier
from ..runs.config import RunConfig
from ..tasks.base import Task
from .distributed import DistributedContext
from .step import TrainingStep


class SequentialStep(TrainingStep[list[Any]]):
    """Accumulates gradients over samples of the task's stream, which caches shapes on the host."""

    def __init__(self, task: Task, config: RunConfig, shapes: ShapeSet, context: DistributedContext) -> None:
        reason = f"the model {config.settings.architecture.model} takes one shape at a time"
        super().__init__(task, config, shapes, context, reason)

    def iter_batches(self, start_step: int) -> Generator[list[Any], None, None]:
        settings = self.settings
        stream = self.task.stream_class(
            self.shapes,
            self.config.make_reader(),
            points=settings.points,
            seed=settings.seed,
            start=start_step * settings.batch,
            rank=self.context.rank,
            world_size=self.context.world_size,
            window=settings.window,
            reuse=settings.reuse,
            cache_megabytes=settings.cache_megabytes,
        )
        with closing(stream.iter_samples(make_background_copier(self.context.device))) as samples:
            while True:
                yield [next(samples) for _ in range(settings.batch)]

    def compute_gradients(self, batch: list[Any], step: int) -> tuple[Sequence[Sequence[str]], Tensor]:
        torch._foreach_zero_(self.gradient_buffers)
        losses = []
        for sample in batch:
            self.seed_generators(sample.sample_index)
            with self.enable_autocast():
                loss = self.task(sample)
            (loss / len(batch)).backward()
            losses.append(loss.detach())
        stacked = torch.stack(losses)
        return [sample.names for sample in batch], torch.stack([stacked, torch.ones_like(stacked)])
