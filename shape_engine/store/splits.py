"""The shapes of a split, as training and evaluation see them."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import EngineError, suggest
from ..ops.core.label_spaces import LabelSpaceNames
from .dataset import Dataset
from .entry import Entry
from .lineage import Lineage, LineageTracer

# By shape name, the `Entry` fields to replace, or the reason why the shape is omitted.
type Overrides = Mapping[str, Mapping[str, Any] | str]

# Where splits disagree about one geometry, the highest priority applies. Any other split has priority 0.
SPLIT_PRIORITIES: Mapping[str | None, int] = {"val": 1, "test": 2}
_STALE, _HELD_OUT = "stale", "held out"
_OMISSION_MESSAGES = {
    _STALE: "copies whose parent has changed or was removed; run `engine derive` again",
    _HELD_OUT: "shapes whose geometry is also in a val or test split",
}
_logger = logging.getLogger(__name__)


class ResolvedDataset(Dataset):
    """A dataset whose entries have `overrides` applied. `resolve_splits` creates it."""

    def __init__(self, dataset: Dataset, overrides: Overrides) -> None:
        super().__init__(dataset.store, dataset.name, dataset.commit, dataset.branch)
        self.stored = Dataset(dataset.store, dataset.name, dataset.commit, dataset.branch)
        self.overrides = overrides
        self._resolved_splits: dict[str, str | None] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ResolvedDataset, (self.stored, self.overrides)

    def __len__(self) -> int:
        return len(self.stored) - sum(isinstance(fields, str) for fields in self.overrides.values())

    def find_entry(self, name: str) -> Entry | None:
        """Return the resolved entry of the shape `name`, or None if it is absent or omitted."""
        entry = self.stored.find_entry(name)
        return entry and self._apply_overrides(name, entry)

    def iter_entries(self) -> Iterator[tuple[str, Entry]]:
        """Iterate over every name and resolved entry in arbitrary order."""
        for name, entry in self.stored.iter_entries():
            if resolved := self._apply_overrides(name, entry):
                yield name, resolved

    def get_splits(self) -> Mapping[str, str | None]:
        """Return each shape's resolved split, by name in natural order."""
        if self._resolved_splits is None:
            self._resolved_splits = {
                name: fields.get("split", split)
                for name, split in self.stored.get_splits().items()
                if not isinstance(fields := self.overrides.get(name, {}), str)
            }
        return self._resolved_splits

    def describe_omissions(self) -> list[str]:
        """Return one sentence for each reason why shapes are omitted."""
        return [
            f"{self.name} omits {len(names)} ({format_names(names)}) as {message}."
            for reason, message in _OMISSION_MESSAGES.items()
            if (names := sorted(name for name, fields in self.overrides.items() if fields == reason))
        ]

    def _apply_overrides(self, name: str, entry: Entry) -> Entry | None:
        if isinstance(fields := self.overrides.get(name), str):
            return None
        return replace(entry, **fields) if fields else entry


def resolve_splits(datasets: Sequence[Dataset]) -> list[ResolvedDataset]:
    """Return views of datasets that are used together, in which splits and lineage agree.

    - A copy has its parent's current split, class and metadata. A stale copy is omitted.
    - A shape is omitted if its geometry, or its ancestor's, is also in a split of higher priority, in one of
      `datasets` or of their parent datasets.
    - Two label spaces have the same name if and only if their references have the same content.

    If all of `datasets` are resolved already, they are returned unchanged.
    """
    if len(resolved := [item for item in datasets if isinstance(item, ResolvedDataset)]) == len(datasets):
        return resolved
    stored = [item.stored if isinstance(item, ResolvedDataset) else item for item in datasets]
    tracer, space_names = LineageTracer(stored), LabelSpaceNames()
    traced = [
        sorted(
            (name, entry.split, entry.space, lineage) for name, entry, lineage in tracer.iter_lineages(item)
        )
        for item in stored
    ]
    priorities = _find_priorities(traced, list(tracer.parent_datasets.values()))
    resolved = []
    for dataset, shapes in zip(stored, traced, strict=True):
        overrides: dict[str, Mapping[str, Any] | str] = {}
        is_split = any(lineage.changes.get("split", split) for _, split, _, lineage in shapes)
        for name, split, space, lineage in shapes:
            fields = dict(lineage.changes)
            split = fields.get("split", split)
            if lineage.is_stale:
                overrides[name] = _STALE
            elif (split or not is_split) and SPLIT_PRIORITIES.get(split, 0) < priorities[lineage.root_hash]:
                overrides[name] = _HELD_OUT
            else:
                if space and (digest := lineage.reference_digest):
                    space_name = space_names.assign_name(space, digest)
                    fields |= {"space": space_name} if space_name != space else {}
                if fields:
                    overrides[name] = fields
        resolved.append(ResolvedDataset(dataset, overrides))
    return resolved


def resolve_dataset(dataset: Dataset) -> ResolvedDataset:
    """Return `resolve_splits` of a dataset that is used on its own."""
    return resolve_splits([dataset])[0]


def log_omissions(dataset: ResolvedDataset) -> None:
    """Log a warning for each reason why `dataset` omits shapes."""
    for sentence in dataset.describe_omissions():
        _logger.warning(sentence)


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Join the first `max_count` of `names`, followed by the number of the others."""
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def get_split_names(dataset: Dataset, split: str) -> list[str]:
    """Return the names of the shapes in a split after `resolve_splits`, in natural order.

    Args:
        dataset: If none of its shapes has a split, they all count as "train".
        split: The name of the split, or "all".

    Raises:
        EngineError: If the split is empty.
    """
    resolved = resolve_dataset(dataset)
    splits = set(resolved.get_splits().values())
    names = resolved.names(None if split == "train" and splits == {None} else split)
    if not names:
        hint = " ".join(resolved.describe_omissions()) or suggest(
            split, sorted(["all", *filter(None, splits)])
        )
        raise EngineError(f"the dataset {dataset.name} has no shapes in the split {split!r}. {hint}")
    return names


def get_train_val_splits(dataset: Dataset) -> set[str | None]:
    """Return the resolved splits of the training and validation shapes; None for an unsplit dataset.

    Raises:
        EngineError: If `dataset` has no training shapes.
    """
    resolved = resolve_dataset(dataset)
    names = *get_split_names(resolved, "train"), *resolved.names("val")
    return {resolved.get_splits()[name] for name in names}


def iter_train_val_entries(dataset: Dataset) -> Iterator[Entry]:
    """Return an iterator over the resolved entries of the training and validation shapes, in any order.

    Raises:
        EngineError: If `dataset` has no training shapes.
    """
    resolved = resolve_dataset(dataset)
    splits = get_train_val_splits(resolved)
    return (entry for _, entry in resolved.iter_entries() if entry.split in splits)


def group_by_label_space(dataset: Dataset, names: Sequence[str]) -> list[list[str]]:
    """Group `names` by label space, in their order, omitting unlabelled shapes and groups of one."""
    label_spaces = {
        name: entry.space for name, entry in resolve_dataset(dataset).iter_entries() if entry.truth
    }
    groups = defaultdict(list)
    for name in names:
        if name in label_spaces:
            groups[label_spaces[name]].append(name)
    return [group for group in groups.values() if len(group) > 1]


def make_no_pairs_error(dataset: Dataset, split: str) -> EngineError:
    """Return the error to raise when `split` of `dataset` has no pair of shapes with ground truth."""
    return EngineError(
        f"no two shapes in the split {split!r} of {dataset.name} share labels. Ingest them with --labels, "
        "or make copies that correspond to each other with `engine derive`"
    )


def _find_priorities(
    traced: Sequence[Sequence[tuple[str, str | None, str | None, Lineage]]],
    parent_datasets: Sequence[Dataset],
) -> dict[str, int]:
    """By root hash, the highest priority of the splits that contain that geometry. The default is 0."""
    memberships = [
        (lineage.root_hash, lineage.changes.get("split", split))
        for shapes in traced
        for _, split, _, lineage in shapes
        if not lineage.is_stale
    ]
    for dataset in parent_datasets:
        entries = (entry for _, entry in dataset.iter_entries() if "parent" not in entry.origin)
        memberships += [(entry.shape.hash, entry.split) for entry in entries]
    priorities: dict[str, int] = defaultdict(int)
    for root_hash, split in memberships:
        priorities[root_hash] = max(priorities[root_hash], SPLIT_PRIORITIES.get(split, 0))
    return priorities
