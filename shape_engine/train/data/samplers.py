"""Which shapes make up each sample: a single shape, a pair or a triplet."""

from typing import ClassVar

import numpy as np

from ...errors import EngineError
from ...ops.core.arrays import Array
from ...store.splits import make_no_pairs_error
from .hashing import Purpose, derive_keys, generate_integers
from .shape_set import ShapeSet
from .windows import SamplingConfig, Window, WindowSchedule


class Sampler:
    """Maps sample indices to shapes, with no state.

    Attributes:
        arity: the number of shapes in a sample.
        unit: what samples are called in logs, in the plural.

    Raises:
        EngineError: if `shapes` cannot form a sample.
    """

    arity: ClassVar[int]
    unit: ClassVar[str]

    def __init__(self, shapes: ShapeSet, config: SamplingConfig) -> None:
        self.shapes, self.config = shapes, config
        weights = np.array([ref.source.weight for ref in shapes])
        self.schedule = WindowSchedule(self.find_groups(shapes), weights, config)
        self._seed_key = derive_keys(np.array([config.seed]), np.array([1]))

    @classmethod
    def find_groups(cls, shapes: ShapeSet) -> list[list[int]]:
        """Return the groups of shape indices that can be sampled together, or raise EngineError."""
        raise NotImplementedError

    def sample_shapes(self, sample_indices: Array, attempt: int = 0) -> tuple[Array, Array]:
        """Return shape indices and an int64 random key for each shape, both (b, arity).

        Args:
            sample_indices: (b,), counted on this rank.
            attempt: raise it to replace samples that turn out to be unusable.
        """
        global_indices = sample_indices * self.config.world_size + self.config.rank
        keys = derive_keys(self._seed_key, global_indices + (attempt << 48))
        random_integers = generate_integers(keys, self.arity, Purpose.SHAPES)
        shape_indices = np.empty_like(random_integers)
        window_indices = sample_indices // self.schedule.samples_per_window
        for window_index in dict.fromkeys(window_indices.tolist()):
            selected = window_indices == window_index
            window = self.schedule.get_window(window_index)
            shape_indices[selected] = self._sample_window(window, random_integers[selected])
        return shape_indices, derive_keys(keys[:, None], -np.arange(1, self.arity + 1))

    def _sample_window(self, window: Window, random_integers: Array) -> Array:
        raise NotImplementedError


class ShapeSampler(Sampler):
    """Single labelled shapes of one label space."""

    arity, unit = 1, "shapes"

    @classmethod
    def find_groups(cls, shapes: ShapeSet) -> list[list[int]]:
        return [shapes.get_only_label_space()[1]]

    def _sample_window(self, window: Window, random_integers: Array) -> Array:
        return np.asarray(window.shape_indices[window.sample_rows(random_integers)])


class PairSampler(Sampler):
    """Two different shapes of one label space, as in section 7.2.2 of Boscaini 2017."""

    arity, unit = 2, "pairs"

    @classmethod
    def find_groups(cls, shapes: ShapeSet) -> list[list[int]]:
        if groups := [group for group in shapes.group_by("label_space").values() if len(group) > 1]:
            return groups
        raise make_no_pairs_error(shapes.sources[0].dataset, shapes.split)

    def _sample_window(self, window: Window, random_integers: Array) -> Array:
        return np.asarray(window.shape_indices[_sample_pair_rows(window, random_integers)])


class TripletSampler(Sampler):
    """Two different shapes of one class, and a shape of another class."""

    arity, unit = 3, "triplets"

    @classmethod
    def find_groups(cls, shapes: ShapeSet) -> list[list[int]]:
        groups = [group for group in shapes.group_by("category").values() if len(group) > 1]
        if len(groups) < 2:
            raise EngineError(
                "retrieval needs two classes with at least two training shapes each; "
                "give the shapes a class column with `engine ingest --metadata`"
            )
        return groups

    def _sample_window(self, window: Window, random_integers: Array) -> Array:
        rows = _sample_pair_rows(window, random_integers)
        # A window may contain a single class.
        others = window if window.groups[0] != window.groups[-1] else self.schedule.full_window
        anchor_class = others.find_group_ranges(window.groups[rows[:, 0]])
        negatives = others.sample_rows(random_integers[:, 2], excluding=anchor_class)
        return np.column_stack([window.shape_indices[rows], others.shape_indices[negatives]])


def _sample_pair_rows(window: Window, random_integers: Array) -> Array:
    first = window.sample_rows(random_integers[:, 0])
    group = window.find_group_ranges(window.groups[first])
    second = window.sample_rows(random_integers[:, 1], within=group, excluding=(first, first + 1))
    return np.column_stack([first, second])
