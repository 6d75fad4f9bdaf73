"""Endless streams of single samples, for networks that take one shape at a time and for custom loops."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from itertools import count, islice
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.utils.data import IterableDataset, get_worker_info

from ...bounded_cache import BoundedCache
from ...errors import EngineError
from ...store.dataset import Dataset, Record
from ..config.settings import DEFAULT_REUSE, HOST_CACHE_MEGABYTES
from ..models.network import Example, Inputs
from .batch import ShapeBatch
from .points import PointSampler, pack_ground_truth
from .reader import InputReader
from .samplers import PairSampler, Sampler, ShapeSampler, TripletSampler
from .shape_set import ShapeSet, TrainingSource
from .windows import REMOTE_WINDOW_SIZE, SamplingConfig

# On a local disk, a third thread only waits for the interpreter lock.
LOCAL_READER_COUNT, REMOTE_READER_COUNT = 2, 16
# Partial shapes need not overlap, so some samples have no labelled point.
MAX_CONSECUTIVE_EMPTY_SAMPLES = 200


class Pair(NamedTuple):
    """Two shapes' inputs, and vertex indices on their cleaned surfaces.

    Vertex `anchors[i]` of the first corresponds to `positives[i]` of the second, and not to `negatives[i]`.
    """

    sample_index: int
    names: tuple[str, ...]
    first: Inputs
    second: Inputs
    anchors: Tensor
    positives: Tensor

    @property
    def negatives(self) -> Tensor:
        # The points are in random order, so a shift is a random permutation with no fixed point.
        return self.positives.roll(1)


class Labelled(NamedTuple):
    """One shape's inputs. Vertex `rows[i]` of its cleaned surface has the label `labels[i]`."""

    sample_index: int
    names: tuple[str, ...]
    inputs: Inputs
    rows: Tensor
    labels: Tensor


class Triplet(NamedTuple):
    """The inputs of two shapes of one class, and of a shape of another."""

    sample_index: int
    names: tuple[str, ...]
    anchor: Inputs
    positive: Inputs
    negative: Inputs


class Stream[T](IterableDataset[T]):
    """Samples that depend only on `seed`, the rank and their index. DataLoader workers take turns.

    Each sample owns its tensors, so they may be modified in place.

    Args:
        source: one dataset or several.
        model: the name of the model whose inputs are read, or a function from a record to a dict of tensors.
        points: the maximum number of labelled points in a sample.
        start: the index of the first sample.
        rank, world_size: by default those of torch's process group, so that ranks get different samples.
        window: the number of shapes in a shuffle window. Default: 64 from S3, and all from a disk.
        reuse: the number of samples that a window serves for each of its shapes.
        prefetch: the number of samples that threads prepare ahead.
        cache_megabytes: the memory for recently used shapes.

    Raises:
        EngineError: if the split's shapes cannot form a sample.
    """

    sampler_class: ClassVar[type[Sampler]]

    def __init__(
        self,
        source: Dataset | Sequence[Dataset] | ShapeSet,
        model: str | Callable[[Record], Inputs] = "default",
        *,
        split: str = "train",
        points: int = 1024,
        seed: int = 0,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        window: int | None = None,
        reuse: int = DEFAULT_REUSE,
        prefetch: int | None = None,
        cache_megabytes: int = HOST_CACHE_MEGABYTES,
    ) -> None:
        if not isinstance(source, ShapeSet):
            datasets = [source] if isinstance(source, Dataset) else source
            source = ShapeSet([TrainingSource(dataset) for dataset in datasets], split)
        if distributed.is_available() and distributed.is_initialized():
            rank = distributed.get_rank() if rank is None else rank
            world_size = world_size or distributed.get_world_size()
        window = window or (REMOTE_WINDOW_SIZE if source.is_remote else None)
        default_prefetch = REMOTE_READER_COUNT if source.is_remote else LOCAL_READER_COUNT
        self.shapes, self.start = source, start
        self.prefetch = default_prefetch if prefetch is None else prefetch
        self.cache = BoundedCache(cache_megabytes << 20, _count_example_bytes)
        self._read_inputs = InputReader.from_model(model) if isinstance(model, str) else model
        self._sampler = self.sampler_class(
            source, SamplingConfig(seed, rank or 0, world_size or 1, window, reuse)
        )
        self._point_sampler = PointSampler.from_limits(points, source.max_annotation_count)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": self.cache.capacity}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, cache=BoundedCache(state["cache"], _count_example_bytes))

    def __iter__(self) -> Generator[T, None, None]:
        return self.iter_samples(lambda sample: sample)

    def iter_samples(self, transform: Callable[[T], T]) -> Generator[T, None, None]:
        """Yield the samples in order, with `transform` applied in the prefetching threads."""
        worker = get_worker_info()
        indices = count(self.start) if worker is None else count(self.start + worker.id, worker.num_workers)
        executor = ThreadPoolExecutor(max(1, self.prefetch), "prefetch")
        futures = (executor.submit(lambda i: transform(self.get_sample(i)), index) for index in indices)
        try:
            pending = deque(islice(futures, self.prefetch))
            for future in futures:
                pending.append(future)
                yield pending.popleft().result()
        finally:
            executor.shutdown(cancel_futures=True)

    def get_sample(self, sample_index: int) -> T:
        """Return the sample of that index on this rank."""
        for attempt in range(MAX_CONSECUTIVE_EMPTY_SAMPLES):
            (shape_indices,), (keys,) = self._sampler.sample_shapes(np.array([sample_index]), attempt)
            examples = [self._load_example(index) for index in shape_indices.tolist()]
            names = tuple(self.shapes[index].name for index in shape_indices)
            if (
                sample := self._make_sample(sample_index, names, examples, torch.from_numpy(keys))
            ) is not None:
                return sample
        raise make_empty_samples_error(self.sampler_class.unit)

    def _load_example(self, index: int) -> Example:
        example = self.cache.get(index, lambda: self.shapes.read_example(index, self._read_inputs))
        return example._replace(inputs=_copy_inputs(example.inputs))

    def _make_sample(
        self, sample_index: int, names: tuple[str, ...], examples: Sequence[Example], keys: Tensor
    ) -> T | None:
        raise NotImplementedError


class PairStream(Stream[Pair]):
    """Pairs of shapes of one label space, with corresponding vertices. See `Stream` for the arguments."""

    sampler_class = PairSampler

    def _make_sample(
        self, sample_index: int, names: tuple[str, ...], examples: Sequence[Example], keys: Tensor
    ) -> Pair | None:
        both = _collate_ground_truth(examples, keys)
        anchors, positives, mask = self._point_sampler.sample_matches(
            both.select_shapes(0, 2), both.select_shapes(1, 2)
        )
        first, second = (example.inputs for example in examples)
        pair = Pair(sample_index, names, first, second, anchors[mask], positives[mask])
        return pair if len(pair.anchors) > 1 else None


class LabelStream(Stream[Labelled]):
    """Single shapes with labelled vertices. See `Stream` for the arguments."""

    sampler_class = ShapeSampler

    def _make_sample(
        self, sample_index: int, names: tuple[str, ...], examples: Sequence[Example], keys: Tensor
    ) -> Labelled | None:
        rows, labels, mask = self._point_sampler.sample_labels(_collate_ground_truth(examples, keys))
        return (
            Labelled(sample_index, names, examples[0].inputs, rows[mask], labels[mask])
            if mask.any()
            else None
        )


class TripletStream(Stream[Triplet]):
    """Two shapes of one class and one of another. See `Stream` for the arguments."""

    sampler_class = TripletSampler

    def _make_sample(
        self, sample_index: int, names: tuple[str, ...], examples: Sequence[Example], keys: Tensor
    ) -> Triplet:
        return Triplet(sample_index, names, *(example.inputs for example in examples))


def make_empty_samples_error(unit: str) -> EngineError:
    """Return the error for training data in which sample after sample has no usable labels."""
    return EngineError(
        f"{MAX_CONSECUTIVE_EMPTY_SAMPLES} consecutive training {unit} had no labelled points to learn from"
    )


def _collate_ground_truth(examples: Sequence[Example], keys: Tensor) -> ShapeBatch:
    return ShapeBatch.from_arrays([pack_ground_truth(example.truth) for example in examples], keys)


def _copy_inputs(value: Any) -> Any:
    """`deepcopy` alone would copy a view's whole storage, and rejects some sparse layouts."""
    if isinstance(value, Tensor):
        return value.clone()
    if type(value) is dict:
        return {name: _copy_inputs(item) for name, item in value.items()}
    return deepcopy(value)


def _count_example_bytes(example: Example) -> int:
    # The constant covers the Python objects around the arrays, which matter for tiny shapes.
    arrays = *example.inputs.values(), example.truth.vertices, example.truth.labels
    return 4096 + sum(map(_count_bytes, arrays))


def _count_bytes(value: Any) -> int:
    """Custom inputs may also contain strings and sparse tensors."""
    if isinstance(value, Tensor) and value.layout != torch.strided:
        entries = value.to_sparse_coo().coalesce()
        return int(entries.indices().nbytes + entries.values().nbytes)
    return getattr(value, "nbytes", 0)
