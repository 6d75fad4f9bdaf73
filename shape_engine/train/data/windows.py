"""Shuffle windows: the subset of shapes that a sample may use, so that a cached shape is used many times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...ops.core.arrays import Array
from ..config.settings import DEFAULT_REUSE

# A group is shuffled in chunks of at least this many shapes, so that each has partners in its window.
_CHUNK_SIZE = 8
REMOTE_WINDOW_SIZE = 64


@dataclass(frozen=True)
class SamplingConfig:
    """Everything that determines the sequence of samples.

    Attributes:
        window_size: the approximate number of shapes in a window; None for one window with every shape.
        reuse: the number of samples that a window serves for each of its shapes.
    """

    seed: int = 0
    rank: int = 0
    world_size: int = 1
    window_size: int | None = None
    reuse: int = DEFAULT_REUSE


@dataclass(frozen=True)
class Window:
    """Shapes in group order, each covering an interval of integers as long as its weight.

    Attributes:
        shape_indices, groups: (n,), each shape's index and its group, the latter ascending.
        bounds: (n + 1,), the cumulative weights from 0.
    """

    shape_indices: Array
    groups: Array
    bounds: Array

    @classmethod
    def from_chunks(cls, chunks: Sequence[tuple[int, Array]], weights: Array) -> Self:
        """Build a window from (group, shape indices) pairs in group order."""
        shape_indices = np.concatenate([chunk for _, chunk in chunks])
        groups = np.repeat([group for group, _ in chunks], [len(chunk) for _, chunk in chunks])
        return cls(shape_indices, groups, np.concatenate([[0], np.cumsum(weights[shape_indices])]))

    def find_group_ranges(self, groups: Array) -> tuple[Array, Array]:
        """Return the start and stop row of each of `groups`."""
        return np.searchsorted(self.groups, groups), np.searchsorted(self.groups, groups, side="right")

    def sample_rows(
        self,
        random_integers: Array,
        within: tuple[Array, Array] | None = None,
        excluding: tuple[Array, Array] | None = None,
    ) -> Array:
        """Sample a row by weight for each random integer, `within` one row range and `excluding` another."""
        low, high = self.bounds[np.array(within or (0, -1))]
        gap_low, gap_high = self.bounds[np.array(excluding or (0, 0))]
        offsets = low + random_integers % (high - low - (gap_high - gap_low))
        offsets += (offsets >= gap_low) * (gap_high - gap_low)
        return np.asarray(np.searchsorted(self.bounds, offsets, side="right") - 1)


class WindowSchedule:
    """Each epoch shuffles the shapes into windows, which the ranks take in turn.

    Args:
        groups: the indices of the shapes that can be sampled together.
        weights: (shape count,) positive integers.
    """

    def __init__(self, groups: Sequence[Sequence[int]], weights: Array, config: SamplingConfig) -> None:
        self._groups, self._weights, self._config = list(map(np.asarray, groups)), weights, config
        shape_count = sum(map(len, groups))
        chunk_count = sum(max(1, len(group) // _CHUNK_SIZE) for group in groups)
        self.window_count = min(chunk_count, -(-shape_count // (config.window_size or shape_count)))
        self.samples_per_window = config.reuse * shape_count // self.window_count
        self.full_window = Window.from_chunks(list(enumerate(self._groups)), weights)
        self._cached_epoch: tuple[int, list[Window]] = (-1, [])

    def get_window(self, window_index: int) -> Window:
        """Return this rank's window of that index, which serves `samples_per_window` samples."""
        if self.window_count == 1:
            return self.full_window
        epoch, index = divmod(window_index * self._config.world_size + self._config.rank, self.window_count)
        # One read of the attribute, since prefetching threads share the schedule.
        cached = self._cached_epoch
        if cached[0] != epoch:
            cached = self._cached_epoch = (epoch, self._shuffle_epoch(epoch))
        return cached[1][index]

    def _shuffle_epoch(self, epoch: int) -> list[Window]:
        rng = np.random.default_rng([self._config.seed, epoch])
        chunks = [
            (group_index, chunk)
            for group_index, group in enumerate(self._groups)
            for chunk in np.array_split(rng.permutation(group), max(1, len(group) // _CHUNK_SIZE))
        ]
        return [
            Window.from_chunks([chunks[index] for index in np.sort(indices)], self._weights)
            for indices in np.array_split(rng.permutation(len(chunks)), self.window_count)
        ]
