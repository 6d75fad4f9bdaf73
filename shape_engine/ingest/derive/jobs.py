"""Derivation jobs: one for each child that the target dataset lacks."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...errors import UsageError
from ...ops.core.ground_truth import GroundTruth
from ...ops.core.label_spaces import LabelSpace
from ...ops.core.result import Result
from ...ops.core.spec import CleanedSurface
from ...store.dataset import Dataset
from ...store.entry import MIRRORED_TRUTH_EXTRA, Entry
from ...store.lineage import compute_derivation_key, get_inherited_fields, hash_json
from ...store.refs import MAIN
from ...store.splits import ResolvedDataset
from ...store.store import Store
from ..jobs import Job, PendingShape, StoredShape
from .derivation import Derivation
from .label_transfer import LabelTransfer, find_nearest_vertices
from .parent import Parent


@dataclass(frozen=True)
class DerivationConfig:
    """The derivation and seed to apply to each shape of a dataset at one commit.

    Attributes:
        branch: the parents' branch, which the children follow; None for a tag or a commit.
    """

    dataset: str
    commit: str
    derivation: Derivation
    seed: int
    branch: str | None = MAIN

    def make_entry_fields(self, parent_name: str, parent: Entry, index: int) -> dict[str, Any]:
        """Return the `Entry` fields of a parent's child, other than its objects and its normalization."""
        # The children of an unlabelled parent are labelled with its vertex indices.
        vertex_space = LabelSpace(f"copies-{parent.shape.hash}", parent_name, parent.sizes[0])
        return {
            "space": parent.space if parent.truth else vertex_space.name,
            "reference": parent.reference if parent.truth else parent_name,
            **get_inherited_fields(parent),
            "origin": self._make_origin(parent_name, parent, index),
        }

    def _make_origin(self, parent_name: str, parent: Entry, index: int) -> dict[str, Any]:
        """The keys are part of the store format. "branch" and "version" are omitted at their defaults."""
        link = {"dataset": self.dataset, "commit": self.commit, "shape": parent_name}
        origin: dict[str, Any] = {
            "parent": link if self.branch == MAIN else {**link, "branch": self.branch},
            "kind": self.derivation.kind,
            # The round trip converts tuples to lists, so that the origin equals its stored form.
            "parameters": json.loads(json.dumps(asdict(self.derivation))),
            "seed": self.seed,
            "number": index,
        }
        if self.derivation.version != 1:
            origin["version"] = self.derivation.version
        origin["key"] = compute_derivation_key(origin, parent)
        return origin | {"partial": True} if self.derivation.is_partial(index) or parent.is_part else origin


@dataclass(frozen=True)
class DerivationJob(Job):
    """The job that derives child number `index` of the shape `parent_name`, and sets its `fields`."""

    config: DerivationConfig
    parent_name: str
    index: int
    fields: Mapping[str, Any]

    def iter_shapes(self, store: Store) -> Iterable[PendingShape]:
        """Yield the child, with its ground truth and its barycentric map to the parent."""
        config, derivation, name = self.config, self.config.derivation, self.parent_name
        entry, parent, transfer, symmetric_transfer = _load_parent(store, config.dataset, config.commit, name)
        # Seed from the child's identity, so that it is independent of the workers and of the job order.
        rng = np.random.default_rng(int(hash_json(config.seed, derivation.kind, name, self.index), 16))
        child = derivation(parent, rng, self.index)
        nearest = find_nearest_vertices(parent, child)
        extras: dict[str, Result] = {"parentage": parent.make_parentage(child.locations)}
        if symmetric_transfer:
            extras[MIRRORED_TRUTH_EXTRA] = symmetric_transfer.transfer_to(nearest)
        normalization = entry.placement
        if derivation.is_partial(self.index):
            normalization = replace(normalization, scale=parent.surface.scale, unit=parent.surface.unit)
        fields = {**self.fields, "placement": normalization}
        yield PendingShape(self.name, child.shape, transfer.transfer_to(nearest), fields, extras)


def plan_derivation_jobs(
    config: DerivationConfig,
    source: ResolvedDataset,
    target: Dataset | None,
    copies: int,
    suffix: str,
    splits: Collection[str],
) -> Iterator[Job]:
    """Yield one job per child. A child that is up to date in `target` gets a `StoredShape`.

    Args:
        config: the derivation.
        source: the dataset of the parents.
        target: the dataset to add to, or None if it is new.
        copies: the number of copies of each parent.
        suffix: children are named PARENT_SUFFIX_NUMBER.
        splits: the splits to take parents from; if empty, every shape is a parent.

    Raises:
        UsageError: if `target` has a shape with a child's name that was not derived from `source`.
    """
    for parent_name, stored_parent in source.stored.iter_entries():
        if isinstance(changes := source.overrides.get(parent_name, {}), str):
            continue
        # A resolved label space has its name only among the datasets that it was resolved with.
        parent = replace(stored_parent, **{**changes, "space": stored_parent.space})
        if splits and parent.split not in splits:
            continue
        vertex_count = max(parent.sizes[0], config.derivation.estimate_vertex_count(parent.sizes[0]))
        for index in range(copies * config.derivation.shapes_per_copy):
            name = f"{parent_name}_{suffix}_{index}"
            fields = config.make_entry_fields(parent_name, parent, index)
            if target is not None and (stored := target.find_entry(name)):
                if stored.origin.get("parent", {}).get("dataset") != config.dataset:
                    raise UsageError(
                        f"{target.name} has a shape {name} that was not derived from {config.dataset}; "
                        "choose another `suffix` or `to`"
                    )
                if stored.origin.get("key") == fields["origin"]["key"]:
                    yield StoredShape.from_entry(name, stored, **fields)
                    continue
            yield DerivationJob(name, vertex_count, config, parent_name, index, fields)


# The jobs of one parent are consecutive, so one cache entry is enough.
@lru_cache(maxsize=1)
def _load_parent(
    store: Store, dataset: str, commit: str, name: str
) -> tuple[Entry, Parent, LabelTransfer, LabelTransfer | None]:
    """A parent's entry and surface, and the transfers of its ground truth and its symmetric ground truth."""
    record = Dataset(store, dataset, commit)[name]
    parent = Parent(record.shape, record.cleaned(CleanedSurface()))
    vertex_indices = parent.surface.source_index
    transfer = LabelTransfer(parent, record.truth or GroundTruth(vertex_indices, vertex_indices))
    ref = record.entry.extras.get(MIRRORED_TRUTH_EXTRA)
    symmetric_transfer = LabelTransfer(parent, GroundTruth.unpack(store.read(ref))) if ref else None
    return record.entry, parent, transfer, symmetric_transfer
