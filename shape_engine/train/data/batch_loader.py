"""Plans batches ahead of the trainer, so that the device cache reads their shapes in the background."""

import math
from collections import deque
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from ...ops.core.arrays import Array
from .device_cache import DeviceCache
from .samplers import Sampler

_MIN_LOOKAHEAD_STEPS = 16
# The lookahead grows gradually, so that a long one does not delay the first step.
_MAX_PLANS_PER_STEP = 4
# Vertex counts are rounded up to one of this many sizes per doubling, since each size is captured separately.
_SIZES_PER_OCTAVE = 8


class BatchIndex(NamedTuple):
    """Where a batch of b samples is in the device cache. Shapes are in sample order.

    Attributes:
        names: (b, arity) shape names.
        table: (b * arity, 1 + 2 * arrays) int64: each shape's random key, followed by its extents.
        padded_vertex_count: at least the vertex count of every shape.
    """

    names: list[list[str]]
    table: Array
    padded_vertex_count: int


def iter_batches(
    sampler: Sampler, cache: DeviceCache, batch_size: int, start_step: int, stop_step: int | None
) -> Generator[BatchIndex, None, None]:
    """Yield each step's batch. Its shapes stay in the cache until the next one is requested."""
    schedule, shapes = sampler.schedule, sampler.shapes
    # With windows, the next one is read while the current one is in use.
    window_steps = schedule.samples_per_window // batch_size if schedule.window_count > 1 else 0
    lookahead = max(_MIN_LOOKAHEAD_STEPS, window_steps)
    max_vertex_count = max(ref.vertex_count for ref in shapes)
    planned: deque[tuple[list[int], Array]] = deque()
    step = start_step
    while step != stop_step:
        for _ in range(_MAX_PLANS_PER_STEP):
            planned_step = step + len(planned)
            if len(planned) > lookahead or planned_step == stop_step:
                break
            shape_indices, keys = sampler.sample_shapes(planned_step * batch_size + np.arange(batch_size))
            if not cache.reserve(indices := shape_indices.ravel().tolist()):
                break
            planned.append((indices, keys))
        indices, keys = planned.popleft()
        refs = [shapes[index] for index in indices]
        yield BatchIndex(
            np.reshape(np.array([ref.name for ref in refs], object), keys.shape).tolist(),
            np.column_stack([keys.ravel(), cache.wait_for_extents(indices).reshape(len(indices), -1)]),
            min(_round_up_size(max(ref.vertex_count for ref in refs)), max_vertex_count),
        )
        cache.release(indices)
        step += 1


def _round_up_size(size: int) -> int:
    multiple = max(8, 2 ** int(math.log2(size)) // _SIZES_PER_OCTAVE)
    return int(-(-size // multiple) * multiple)
