"""The shapes of one split across the training sources. Only their metadata is kept in memory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ...errors import EngineError
from ...ops.core.ground_truth import GroundTruth
from ...ops.core.label_spaces import count_labels
from ...ops.core.spec import CleanedSurface
from ...store.dataset import Dataset, Record
from ...store.entry import Entry
from ...store.splits import get_split_names, resolve_splits
from ..models.network import Example, Inputs

_UNLABELLED = GroundTruth(np.empty(0, np.int32), np.empty(0, np.int32))


class TrainingSource(NamedTuple):
    """A dataset at one commit, and its part in a run.

    Attributes:
        weight: the relative probability of sampling each of its shapes.
        augmented: whether the run derived it from another source, for the setting `augment`.
    """

    dataset: Dataset
    weight: int = 1
    augmented: bool = False


def resolve_sources(sources: Sequence[TrainingSource]) -> list[TrainingSource]:
    """Return `sources` with their datasets resolved together by `resolve_splits`."""
    datasets = resolve_splits([source.dataset for source in sources])
    return [source._replace(dataset=dataset) for source, dataset in zip(sources, datasets, strict=True)]


class ShapeRef(NamedTuple):
    """A shape's metadata.

    Attributes:
        vertex_count: of its cleaned surface.
        annotation_count: the number of (vertex, label) pairs in its ground truth.
        label_count: the size of its label space.
    """

    source: TrainingSource
    name: str
    label_space: str | None
    category: str | None
    vertex_count: int
    annotation_count: int
    label_count: int


class ShapeSet(Sequence[ShapeRef]):
    """The shapes of `split` after `resolve_sources`, by source and then by name.

    Raises:
        EngineError: if a source has no shape in the split.
    """

    def __init__(self, sources: Sequence[TrainingSource], split: str = "train") -> None:
        self.sources, self.split = resolve_sources(sources), split
        self._refs: list[ShapeRef] = []
        for source in self.sources:
            refs = {name: _make_ref(source, name, entry) for name, entry in source.dataset.iter_entries()}
            self._refs += [refs[name] for name in get_split_names(source.dataset, split)]
        self.max_annotation_count = max(ref.annotation_count for ref in self._refs)

    def __len__(self) -> int:
        return len(self._refs)

    def __getitem__(self, index: int) -> ShapeRef:  # type: ignore[override]
        return self._refs[index]

    @property
    def is_remote(self) -> bool:
        return any(source.dataset.store.backend.is_remote for source in self.sources)

    def group_by(self, attribute: Literal["label_space", "category"]) -> dict[str, list[int]]:
        """Return the shape indices for each value of `attribute` other than None."""
        groups = defaultdict(list)
        for index, ref in enumerate(self._refs):
            if (value := getattr(ref, attribute)) is not None:
                groups[value].append(index)
        return dict(groups)

    def get_only_label_space(self) -> tuple[str, list[int]]:
        """Return the label space of the labelled shapes, and their indices.

        Raises:
            EngineError: unless there is exactly one label space.
        """
        groups = self.group_by("label_space")
        if not groups:
            raise EngineError("correspondence needs labelled training shapes; ingest them with labels")
        if len(groups) > 1:
            raise EngineError(
                f"correspondence predicts one reference shape's labels, but the shapes have {len(groups)} "
                f'label spaces ({", ".join(list(groups)[:3])}); use `task="descriptor"`, which can mix them'
            )
        return next(iter(groups.items()))

    def read_example(self, index: int, read_inputs: Callable[[Record], Inputs]) -> Example:
        """Read a shape's inputs, and its ground truth indexed on the cleaned surface."""
        ref = self._refs[index]
        record = ref.source.dataset[ref.name]
        ground_truth = record.truth or _UNLABELLED
        arrays = record.entry.operators[CleanedSurface.kind].object.arrays
        if arrays["source_index"] != arrays["surface_index"]:
            vertices = record.cleaned(CleanedSurface()).surface_index[ground_truth.vertices]
            ground_truth = GroundTruth(vertices, ground_truth.labels)
        return Example(read_inputs(record), ground_truth)


def _make_ref(source: TrainingSource, name: str, entry: Entry) -> ShapeRef:
    surface = entry.operators.get(CleanedSurface.kind)
    label_space = entry.space if entry.truth else None
    return ShapeRef(
        source,
        name,
        label_space,
        entry.category,
        (surface.object if surface else entry.shape).arrays["vertices"]["shape"][0],
        entry.truth.arrays["labels"]["shape"][0] if entry.truth else 0,
        count_labels(label_space),
    )
