"""Defaults that depend on the device and the data. A new run saves them, so resuming keeps them."""

from collections.abc import Container
from dataclasses import replace

import torch

from ..config.settings import DEFAULT_REUSE, Settings
from ..data.packing import ShapePacker
from ..data.shape_set import ShapeSet
from ..data.windows import REMOTE_WINDOW_SIZE
from ..models.batched import BatchedNetwork
from ..runs.config import RunConfig
from .distributed import DistributedContext

_GPU_BATCH_SIZE = 16
# A generous bound on the activations that a built-in network keeps for each point.
_ACTIVATION_BYTES_PER_POINT = 24_000
# Of the GPU's free memory; the rest is for validation and fragmentation.
_CACHE_FRACTION, _ACTIVATION_FRACTION = 0.4, 0.3
# The current and the next window must fit in the cache together.
_WINDOW_FRACTION = 0.4
_MAX_REUSE = 64
_LEARNING_RATE_EXPONENT = 0.25


def get_cache_capacity(settings: Settings, device: torch.device) -> int:
    """Return the size in bytes of the cache on `device`. A run may be resumed on a GPU with less memory."""
    capacity = settings.cache_megabytes << 20
    if device.type != "cuda":
        return capacity
    return min(capacity, int((1 - _ACTIVATION_FRACTION) * get_free_memory(device)))


def get_free_memory(device: torch.device) -> int:
    """Return the bytes of a GPU that are free, or that torch has reserved and is not using."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def apply_device_defaults(
    config: RunConfig, shapes: ShapeSet, context: DistributedContext, overridden: Container[str]
) -> RunConfig:
    """Return `config` with the device's defaults for the batch, the learning rate, the cache and the windows.

    Args:
        overridden: the names of the settings that the user gave, which are kept.
    """
    settings, task = config.settings, config.make_task()

    def set_default(name: str, value: float | None) -> None:
        nonlocal settings
        if name not in overridden:
            settings = replace(settings, **{name: value})  # type: ignore[arg-type]

    if context.device.type != "cuda" or not isinstance(task.network, BatchedNetwork):
        set_default("window", REMOTE_WINDOW_SIZE if shapes.is_remote else None)
        return replace(config, settings=settings)

    packer = ShapePacker(shapes, task.network, config.make_reader())
    vertex_count = int(packer.vertex_counts.max())
    if not task.requires_vertex_areas:
        vertex_count = task.network.count_training_points(vertex_count, settings.points)
    # The cache must also contain the largest shapes of two batches.
    shape_bytes = vertex_count * _ACTIVATION_BYTES_PER_POINT + 2 * int(packer.byte_counts.max())
    free_bytes = get_free_memory(context.device)
    set_default("cache_megabytes", int(_CACHE_FRACTION * free_bytes) >> 20)
    budget = _ACTIVATION_FRACTION * free_bytes
    set_default(
        "batch",
        max(1, min(_GPU_BATCH_SIZE, int(budget / shape_bytes / task.stream_class.sampler_class.arity))),
    )
    samples_per_step = settings.batch * context.world_size
    set_default(
        "learning_rate",
        settings.learning_rate * min(samples_per_step, _GPU_BATCH_SIZE) ** _LEARNING_RATE_EXPONENT,
    )
    capacity = get_cache_capacity(settings, context.device)
    if packer.byte_counts.sum() > capacity:
        set_default("window", max(2, int(_WINDOW_FRACTION * capacity / packer.byte_counts.mean())))
        # A short run reuses each shape less, so that it still gets through all of them.
        samples_per_shape = settings.steps * samples_per_step // len(shapes) if settings.steps else _MAX_REUSE
        set_default("reuse", max(DEFAULT_REUSE, min(_MAX_REUSE, samples_per_shape)))
    return replace(config, settings=settings)
