"""Selection of the pairs of shapes to evaluate."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..store.dataset import Dataset, Record
from ..store.splits import get_split_names, group_by_label_space


class _PairGroup(NamedTuple):
    """The pairs of `target` with each of `sources[start:]`. Groups share one list, so memory stays linear."""

    target: Record
    sources: list[Record]
    start: int


def select_pairs(dataset: Dataset, split: str, max_pairs: int | None) -> list[tuple[Record, Record]]:
    """Return the (target, source) pairs of a split, ordered by target.

    Complete shapes of one label space are paired where the target precedes the source. Partial shapes
    need not overlap, so their targets are the complete shapes that the split's partial shapes were
    derived from, excluding the source's own ancestor unless it is the only one.

    Args:
        dataset: The dataset that contains the split.
        split: The name of the split, or "all".
        max_pairs: The size of a deterministic sample, or None for every pair.

    Raises:
        EngineError: If the split is empty.
    """
    records = {name: dataset[name] for name in get_split_names(dataset, split)}
    partial_records = [record for record in records.values() if record.entry.is_part and record.entry.truth]
    complete_names = [name for name, record in records.items() if not record.entry.is_part]
    spaces = [[records[name] for name in names] for names in group_by_label_space(dataset, complete_names)]
    groups = [_PairGroup(target, space, start) for space in spaces for start, target in enumerate(space, 1)]
    groups += _group_by_ancestor(partial_records)

    offsets = np.cumsum([0, *(len(group.sources) - group.start for group in groups)])
    total = int(offsets[-1])
    indices = np.sort(np.random.default_rng(0).choice(total, min(total, max_pairs or total), replace=False))
    group_indices = np.searchsorted(offsets, indices, side="right") - 1
    return [
        (groups[index].target, groups[index].sources[groups[index].start + offset])
        for index, offset in zip(group_indices, indices - offsets[group_indices], strict=True)
    ]


def load_parent(record: Record) -> Record:
    """Return the shape that `record` was derived from, at the commit that the derivation read."""
    parent = record.entry.origin["parent"]
    return Dataset(record.dataset.store, parent["dataset"], parent["commit"])[parent["shape"]]


def _group_by_ancestor(partial_records: list[Record]) -> list[_PairGroup]:
    by_label_space: dict[str | None, list[tuple[Record, tuple[str, str]]]] = defaultdict(list)
    ancestors = {}
    for record in partial_records:
        ancestor = record
        while ancestor.entry.is_part:
            ancestor = load_parent(ancestor)
        ancestors[ancestor.dataset.name, ancestor.name] = ancestor
        by_label_space[record.entry.space].append((record, (ancestor.dataset.name, ancestor.name)))
    groups = []
    for members in by_label_space.values():
        target_keys = dict.fromkeys(key for _, key in members)
        for target_key in target_keys:
            sources = [record for record, key in members if key != target_key or len(target_keys) == 1]
            groups.append(_PairGroup(ancestors[target_key], sources, 0))
    return groups
