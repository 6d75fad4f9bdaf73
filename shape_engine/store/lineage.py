"""Tracing derived shapes to their parents, and every shape to the content that it originates from."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from ..errors import EngineError
from ..ops.core.label_spaces import LabelSpace
from ..ops.core.spec import CleanedSurface
from .dataset import Dataset
from .entry import MIRRORED_TRUTH_EXTRA, Entry
from .refs import MAIN
from .repository import Repository


class Lineage(NamedTuple):
    """What a shape's ancestors determine about it.

    Attributes:
        root_hash: The hash of the ingested shape that it derives from; its own if there is none.
        reference_digest: Identifies the content that its labels are defined on; None if it has no labels.
        changes: Those of its inherited `Entry` fields that differ from its parent's current ones.
        is_stale: Whether an ancestor has been removed, or has other geometry, labels or normalization now.
    """

    root_hash: str
    reference_digest: str | None
    changes: Mapping[str, Any]
    is_stale: bool = False


def get_inherited_fields(parent: Entry) -> dict[str, Any]:
    """Return the `Entry` fields in which a derived shape follows `parent`."""
    return {"split": parent.split, "category": parent.category, "metadata": parent.metadata}


def compute_derivation_key(origin: Mapping[str, Any], parent: Entry) -> str:
    """Hash all that the content of a shape with this `origin` depends on. It is part of the store format."""
    options, surface = parent.placement, parent.operators.get(CleanedSurface.kind)
    normalization = {"scale": options.scale, "unit": options.unit, "max_vertices": options.max_vertices}
    refs = parent.shape, parent.truth, parent.extras.get(MIRRORED_TRUTH_EXTRA), surface and surface.object
    inputs = [normalization, *(ref and ref.hash for ref in refs)]
    derivation = origin["kind"], origin.get("version", 1), origin["parameters"], origin["seed"]
    return hash_json(*derivation, origin["parent"]["shape"], origin["number"], inputs)


def hash_json(*values: Any) -> str:
    """Return the SHA-256 of a JSON list of `values`, in hexadecimal."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class LineageTracer:
    """Traces the shapes of datasets that are used together, all in one store or each in its own.

    A copy is compared with its parent's *current* entry. That is in the parent's dataset among `datasets`,
    if it is there. Otherwise it is at the head of the branch that the copy was derived from, unless either
    dataset was named by a tag or a commit, which never changes.

    Attributes:
        parent_datasets: By commit, the datasets in which current parents have been looked up so far.
    """

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = list(datasets)
        self.parent_datasets: dict[str, Dataset] = {}
        self._parent_lineages: dict[tuple[str, str | None, str], Lineage] = {}
        self._heads: dict[tuple[str, str, str, str], Dataset | None] = {}
        self._reference_digests: dict[tuple[str, str], str] = {}
        self._open_commit = cache(_open_commit)
        self._get_ancestry = cache(lambda history, commit: set(history.get_ancestry(commit)))

    def iter_lineages(self, dataset: Dataset) -> Iterator[tuple[str, Entry, Lineage]]:
        """Yield the name, the stored entry and the lineage of each shape, in arbitrary order."""
        return ((name, entry, self._trace_shape(dataset, entry)) for name, entry in dataset.iter_entries())

    def _trace_shape(self, dataset: Dataset, entry: Entry) -> Lineage:
        if (link := entry.origin.get("parent")) is None:
            return Lineage(entry.shape.hash, self._get_reference_digest(dataset, entry), {})
        name, candidates = link["shape"], self._list_current_datasets(dataset, link)
        for candidate in candidates:
            parent = candidate.find_entry(name)
            if parent and _is_derived_from(entry, parent):
                self.parent_datasets[candidate.commit] = candidate
                lineage = self._trace_parent(candidate, name, parent, entry)
                inherited = get_inherited_fields(replace(parent, **lineage.changes))
                changes = {key: value for key, value in inherited.items() if value != getattr(entry, key)}
                return lineage._replace(changes=changes)
            if link["commit"] in self._get_ancestry(candidate.store.history, candidate.commit):
                return self._trace_recorded(dataset, entry)._replace(is_stale=True)
        lineage = self._trace_recorded(dataset, entry)
        # A dataset that was removed and ingested again shares no commit with its predecessor.
        parents = (candidate.find_entry(name) for candidate in candidates)
        is_replaced = any(parent and parent.shape.hash == lineage.root_hash for parent in parents)
        return lineage._replace(is_stale=lineage.is_stale or is_replaced)

    def _trace_recorded(self, dataset: Dataset, entry: Entry) -> Lineage:
        """Trace a copy through the commit that it was derived from, which the store may not have."""
        link = entry.origin["parent"]
        recorded = self._open_commit(dataset.store, link["dataset"], link["commit"])
        with suppress(EngineError):
            if recorded is not None and (parent := recorded.find_entry(link["shape"])):
                return self._trace_parent(recorded, link["shape"], parent, entry)._replace(changes={})
        return Lineage(entry.shape.hash, _make_fallback_digest(link["dataset"], entry), {})

    def _trace_parent(self, dataset: Dataset, name: str, parent: Entry, child: Entry) -> Lineage:
        if (key := (dataset.commit, dataset.branch, name)) not in self._parent_lineages:
            self._parent_lineages[key] = self._trace_shape(dataset, parent)
        lineage = self._parent_lineages[key]
        # The copies of an unlabelled shape are labelled with its vertex indices.
        return (
            lineage if parent.truth else lineage._replace(reference_digest=child.space and parent.shape.hash)
        )

    def _list_current_datasets(self, dataset: Dataset, link: Mapping[str, Any]) -> list[Dataset]:
        candidates = [other for other in self._datasets if other.name == link["dataset"]]
        if dataset.branch is None or (branch := link.get("branch", MAIN)) is None:
            return candidates
        if (key := (dataset.store.url, link["dataset"], branch, link["commit"])) not in self._heads:
            self._heads[key] = self._find_head(dataset, *key[1:])
        return candidates if (head := self._heads[key]) is None else [*candidates, head]

    def _find_head(self, child_dataset: Dataset, name: str, branch: str, commit: str) -> Dataset | None:
        """The first branch that contains `commit`, since `branch` may be deleted or was not recorded."""
        store = child_dataset.store
        heads = store.list_refs(name, "branch")
        branches = [other for other in dict.fromkeys([branch, MAIN, *sorted(heads)]) if other in heads]
        if len(branches) > 1:
            branches.sort(key=lambda other: commit not in self._get_ancestry(store.history, heads[other]))
        return Dataset(store, name, heads[branches[0]], branches[0]) if branches else None

    def _get_reference_digest(self, dataset: Dataset, entry: Entry) -> str | None:
        if not entry.truth or not entry.space:
            return None
        if (key := (dataset.commit, entry.space)) not in self._reference_digests:
            space = LabelSpace.from_name(entry.space)
            reference = dataset.find_entry(space.reference) if space else None
            if space is None or reference is None:
                digest = _make_fallback_digest(dataset.name, entry)
            elif space.kind == "vts" and reference.truth:
                # These labels are the lines of the reference's .vts file, not its vertices.
                digest = hash_json(reference.shape.hash, reference.truth.hash)
            else:
                digest = reference.shape.hash
            self._reference_digests[key] = digest
        return self._reference_digests[key]


def _is_derived_from(child: Entry, parent: Entry) -> bool:
    has_same_space = not parent.truth or child.space == parent.space
    return has_same_space and child.origin["key"] == compute_derivation_key(child.origin, parent)


def _open_commit(store: Repository, name: str, commit: str) -> Dataset | None:
    with suppress(EngineError):
        return None if store.history.is_expired(commit) else Dataset(store, name, commit)
    return None


def _make_fallback_digest(dataset_name: str, entry: Entry) -> str:
    """Without its reference shape, a label space is known only within the dataset that defined it."""
    return hash_json(dataset_name, entry.space)
