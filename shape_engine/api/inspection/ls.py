"""Listing the datasets of a store, or the shapes of a dataset."""

from dataclasses import dataclass
from typing import overload

from ...errors import NotFoundError, suggest
from ...store.dataset import Dataset
from ...store.entry import Entry
from ...store.refs import MAIN
from ...store.store import Store, StoreLike, open_store
from ..arguments import list_splits


@dataclass(frozen=True)
class DatasetRow:
    """A dataset. The count of `shapes`, `commit` and `time` are of main, or else of the first other ref."""

    name: str
    shapes: int
    commit: str
    time: str
    branches: list[str]
    tags: list[str]


@dataclass(frozen=True)
class ShapeRow:
    """A shape, with counts of its `vertices`, `faces` and `operators`, and its total `size` in bytes."""

    name: str
    vertices: int
    faces: int
    split: str | None
    category: str | None
    labelled: bool
    operators: int
    size: int


@overload
def ls(dataset: None = None, *, store: StoreLike = None) -> list[DatasetRow]: ...
@overload
def ls(dataset: str, *, split: str | None = None, store: StoreLike = None) -> list[ShapeRow]: ...
def ls(
    dataset: str | None = None, *, split: str | None = None, store: StoreLike = None
) -> list[DatasetRow] | list[ShapeRow]:
    """List the datasets of a store, or the shapes of a dataset.

    Args:
        dataset: "NAME[@REF]", or None to list the datasets.
        split: Only the shapes of this split are listed.
        store: The store.

    Raises:
        NotFoundError: If the dataset or the split does not exist.
    """
    store = open_store(store)
    if dataset is None:
        return [_make_dataset_row(store, name) for name in store.list_datasets()]
    head = store.dataset(dataset)
    names = head.names(split)
    if split not in (None, "all") and not names:
        hint = suggest(str(split), list_splits(head))
        raise NotFoundError(f"the dataset {head.name} has no split {split!r}. {hint}")
    rows = {name: make_shape_row(name, entry) for name, entry in head.iter_entries()}
    return [rows[name] for name in names]


def make_shape_row(name: str, entry: Entry) -> ShapeRow:
    """Summarise a manifest entry, without reading any array."""
    size, is_labelled = sum(ref.size for ref in entry.list_objects().values()), entry.truth is not None
    return ShapeRow(name, *entry.sizes, entry.split, entry.category, is_labelled, len(entry.operators), size)


def _make_dataset_row(store: Store, name: str) -> DatasetRow:
    branches, tags = store.list_refs(name, "branch"), store.list_refs(name, "tag")
    head = branches.get(MAIN) or next(iter((branches | tags).values()))
    time = store.history.get_commit(head).time
    return DatasetRow(name, len(Dataset(store, name, head)), head, time, list(branches), list(tags))
