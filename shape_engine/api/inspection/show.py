"""Summarising a dataset or a shape."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, overload

from ...ops.core.normalization import Placement
from ...ops.core.spec import CleanedSurface
from ...store.dataset import Dataset
from ...store.entry import Entry
from ...store.store import StoreLike, open_store
from .ls import ShapeRow, make_shape_row


@dataclass
class OperatorUsage:
    """The number of `shapes` that have an operator, its algorithm `versions`, and its `size` in bytes."""

    shapes: int = 0
    versions: list[int] = field(default_factory=list)
    size: int = 0


@dataclass(frozen=True)
class DatasetSummary:
    """A dataset at one commit.

    Attributes:
        vertices: The minimum and maximum vertex count of a shape.
        size: In bytes. An object that several shapes share is counted once.
        splits, classes, label_spaces: The number of shapes in each.
        operators: The usage of each operator, by spec string.
        repairs: The counters from cleaning, summed over the shapes.
    """

    name: str
    commit: str
    time: str
    author: str
    message: str
    shapes: int
    vertices: tuple[int, int]
    size: int
    splits: dict[str, int]
    classes: dict[str, int]
    label_spaces: dict[str, int]
    operators: dict[str, OperatorUsage]
    repairs: dict[str, int]


@dataclass(frozen=True)
class ShapeSummary(ShapeRow):
    """A shape at one commit.

    Attributes:
        placement: The requested normalization.
        scale: The resulting scale factor, or None if the cleaned surface is not stored.
        labels: The number of (vertex, label) pairs.
        stored: The usage of each operator, by spec string.
        repairs: The counters from cleaning.
    """

    commit: str
    placement: Placement
    scale: float | None
    labels: int
    label_space: str | None
    reference: str | None
    metadata: Mapping[str, str]
    origin: Mapping[str, Any]
    stored: dict[str, OperatorUsage]
    repairs: dict[str, int]


@overload
def show(dataset: str, shape: None = None, *, store: StoreLike = None) -> DatasetSummary: ...
@overload
def show(dataset: str, shape: str, *, store: StoreLike = None) -> ShapeSummary: ...
def show(dataset: str, shape: str | None = None, *, store: StoreLike = None) -> DatasetSummary | ShapeSummary:
    """Summarise a dataset or one of its shapes, without reading any array.

    Args:
        dataset: "NAME[@REF]".
        shape: The name of a shape, or None for the whole dataset.
        store: The store that contains the dataset.

    Raises:
        NotFoundError: If the dataset or the shape does not exist.
    """
    head = open_store(store).dataset(dataset)
    return _summarise_dataset(head) if shape is None else _summarise_shape(head, shape)


def _summarise_dataset(dataset: Dataset) -> DatasetSummary:
    splits, classes, label_spaces, repairs = (Counter[str]() for _ in range(4))
    operators = defaultdict[str, OperatorUsage](OperatorUsage)
    object_sizes: dict[str, int] = {}
    vertex_counts = set()
    for _, entry in dataset.iter_entries():
        vertex_counts.add(entry.sizes[0])
        for counter, value in (splits, entry.split), (classes, entry.category), (label_spaces, entry.space):
            if value:
                counter[value] += 1
        repairs.update(_get_surface_attributes(entry).get("repairs"))
        object_sizes |= {ref.hash: ref.size for ref in entry.list_objects().values()}
        for spec_string, stored in entry.operators.items():
            usage = operators[spec_string]
            usage.shapes += 1
            usage.size += stored.object.size
            if stored.version not in usage.versions:
                insort(usage.versions, stored.version)
    commit = dataset.store.history.get_commit(dataset.commit)
    return DatasetSummary(
        name=dataset.name,
        commit=dataset.commit,
        time=commit.time,
        author=commit.author,
        message=commit.message,
        shapes=len(dataset),
        vertices=(min(vertex_counts, default=0), max(vertex_counts, default=0)),
        size=sum(object_sizes.values()),
        splits=_sort_by_count(splits),
        classes=_sort_by_count(classes),
        label_spaces=_sort_by_count(label_spaces),
        operators=dict(sorted(operators.items())),
        repairs=_sort_by_count(repairs),
    )


def _summarise_shape(dataset: Dataset, name: str) -> ShapeSummary:
    entry = dataset[name].entry
    surface = _get_surface_attributes(entry)
    return ShapeSummary(
        **vars(make_shape_row(name, entry)),
        commit=dataset.commit,
        placement=entry.placement,
        scale=surface.get("scale"),
        labels=entry.truth.arrays["labels"]["shape"][0] if entry.truth else 0,
        label_space=entry.space,
        reference=entry.reference,
        metadata=entry.metadata,
        origin=entry.origin,
        stored={key: OperatorUsage(1, [op.version], op.object.size) for key, op in entry.operators.items()},
        repairs=_sort_by_count(surface.get("repairs", {})),
    )


def _get_surface_attributes(entry: Entry) -> Mapping[str, Any]:
    stored = entry.operators.get(CleanedSurface.kind)
    return stored.object.attributes if stored else {}


def _sort_by_count(counts: Mapping[str, int]) -> dict[str, int]:
    """Return the nonzero counts, largest first and then by name."""
    names = sorted(counts, key=lambda name: (-counts[name], name))
    return {name: counts[name] for name in names if counts[name]}
