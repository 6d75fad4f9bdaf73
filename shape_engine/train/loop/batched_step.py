"""The step for batched networks: one fixed sequence of operations on shapes in the device cache."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import cast

import torch
from torch import Tensor

from ..data.batch import ShapeBatch
from ..data.batch_loader import BatchIndex, iter_batches
from ..data.device_cache import DeviceCache
from ..data.packing import ShapePacker
from ..data.points import PointSampler
from ..data.shape_set import ShapeSet
from ..data.streams import LOCAL_READER_COUNT, REMOTE_READER_COUNT
from ..data.windows import SamplingConfig
from ..models.batched import BatchedNetwork
from ..runs.config import RunConfig
from ..tasks.base import Task
from .device_defaults import get_cache_capacity
from .distributed import DistributedContext
from .step import TrainingStep

_MAX_GPU_READER_COUNT = 4


class BatchedStep(TrainingStep[BatchIndex]):
    """Per step, the host sends only a table of where the batch's shapes are, and their random keys."""

    def __init__(self, task: Task, config: RunConfig, shapes: ShapeSet, context: DistributedContext) -> None:
        super().__init__(task, config, shapes, context)
        settings, device = self.settings, context.device
        self._network = cast(BatchedNetwork, task.network)
        sampling = SamplingConfig(
            settings.seed, context.rank, context.world_size, settings.window, settings.reuse
        )
        self._sampler = task.stream_class.sampler_class(shapes, sampling)
        self._point_sampler = PointSampler.from_limits(settings.points, shapes.max_annotation_count)
        self._packer = ShapePacker(shapes, self._network, config.make_reader())
        shape_count = settings.batch * self._sampler.arity
        self.cache = DeviceCache(
            self._packer, device, get_cache_capacity(settings, device), shape_count, self._count_readers()
        )
        self._table = torch.zeros(
            shape_count, 1 + 2 * len(self.cache.buffers), dtype=torch.int64, device=device
        )

    def iter_batches(self, start_step: int) -> Generator[BatchIndex, None, None]:
        with closing(self.cache):
            yield from iter_batches(
                self._sampler, self.cache, self.settings.batch, start_step, self.settings.steps
            )

    def compute_gradients(self, batch: BatchIndex, step: int) -> tuple[Sequence[Sequence[str]], Tensor]:
        table = torch.from_numpy(batch.table)
        self._table.copy_(
            table.pin_memory() if self._table.is_cuda else table, non_blocking=self._table.is_cuda
        )
        self.seed_generators(step * self.settings.batch)
        vertex_count = batch.padded_vertex_count
        # Batches on which the network evaluates the same number of points, short of all, share a graph.
        point_count = self._network.count_training_points(vertex_count, self._point_sampler.point_count)
        is_dense = self.task.requires_vertex_areas or point_count == vertex_count
        function = partial(self.backpropagate, self._table, vertex_count)
        key = vertex_count if is_dense else "quadrature"
        return batch.names, self.graphs.run(key, function, lambda: [self.gradient_buffers])

    def backpropagate(self, table: Tensor, padded_vertex_count: int) -> Tensor:
        """Overwrite the gradients for the batch that `table` describes, and return `StepResult.samples`."""
        padded_lengths = self._packer.get_padded_lengths(padded_vertex_count)
        shapes = ShapeBatch(
            self.cache.buffers, table[:, 1:].unflatten(1, (-1, 2)), table[:, 0], padded_lengths
        )
        with self.enable_autocast():
            loss = self.task.compute_batch_loss(self._network, shapes, self._point_sampler)
        gradients = torch.autograd.grad(loss.mean, self.parameters, materialize_grads=True)
        torch._foreach_copy_([cast(Tensor, parameter.grad) for parameter in self.parameters], gradients)
        return torch.stack([loss.sample_losses.detach(), loss.is_valid])

    def _count_readers(self) -> int:
        if self.shapes.is_remote:
            return REMOTE_READER_COUNT
        if self.context.device.type == "cpu":
            return LOCAL_READER_COUNT
        return min(_MAX_GPU_READER_COUNT, os.cpu_count() or 1)
