"""Comparing two versions of a dataset."""

from dataclasses import dataclass
from typing import Literal

from natsort import natsorted

from ...store.entry import Entry
from ...store.store import StoreLike, open_store


@dataclass(frozen=True)
class ShapeChange:
    """A shape that differs. If its `status` is "changed", the lists name the components that differ.

    A component is, for example, "geometry", "labels", "split" or the spec string of an operator.
    """

    name: str
    status: Literal["added", "changed", "removed"]
    added: list[str]
    changed: list[str]
    removed: list[str]


@dataclass(frozen=True)
class DatasetDiff:
    """The `shapes` that differ between two commits. `old` is None if `new` has no parent."""

    old: str | None
    new: str
    shapes: list[ShapeChange]


def diff(old: str, new: str | None = None, *, store: StoreLike = None) -> DatasetDiff:
    """Return the changes from one version of a dataset to another, in natural name order.

    Args:
        old: "NAME[@REF]".
        new: "NAME[@REF]", or None to compare `old` with its first parent.
        store: The store that contains both.
    """
    store = open_store(store)
    after = store.dataset(new or old)
    parents = store.history.get_commit(after.commit).parents
    before = store.dataset(old) if new else store.dataset(f"{after.name}@{parents[0]}") if parents else None
    triples = store.manifests.iter_differences(None if before is None else before.manifest, after.manifest)
    changes = natsorted((_compare_entries(*item) for item in triples), key=lambda change: change.name)
    return DatasetDiff(None if before is None else before.commit, after.commit, changes)


def _get_components(entry: Entry) -> dict[str, object]:
    components = {
        "geometry": entry.shape,
        "scale": entry.placement,
        "labels": entry.truth and (entry.truth, entry.space, entry.reference),
        "split": entry.split,
        "class": entry.category,
        "origin": entry.origin,
        **{f"metadata {key}": value for key, value in entry.metadata.items()},
        **{f"extra {key}": ref for key, ref in entry.extras.items()},
        **entry.operators,
    }
    return {name: value for name, value in components.items() if value is not None}


def _compare_entries(name: str, old: Entry | None, new: Entry | None) -> ShapeChange:
    if old is None or new is None:
        return ShapeChange(name, "added" if new else "removed", [], [], [])
    before, after = _get_components(old), _get_components(new)
    added, removed = [key for key in after if key not in before], [key for key in before if key not in after]
    changed = [key for key in after if key in before and before[key] != after[key]]
    return ShapeChange(name, "changed", added, changed, removed)
