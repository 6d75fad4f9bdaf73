"""Which shapes a run has learned from, identified by content, so that no store is needed to check a split."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ...errors import EngineError
from ...store.dataset import Dataset
from ...store.entry import Entry
from ...store.lineage import Lineage, LineageTracer
from ...store.splits import Overrides, ResolvedDataset, get_split_names
from .serialization import write_json

PROVENANCE_FILE = "shapes.json"
_FINGERPRINT_LENGTH = 16


@dataclass(frozen=True)
class Provenance:
    """The shapes of a run.

    Attributes:
        train, val: the fingerprints of the shapes of these splits.
        reference_digest: that of the label space that the run predicts, if any.
        overrides: for each of the run's sources, how `resolve_splits` resolved it when the run began. Empty
            for a packaged run.
    """

    train: frozenset[str]
    val: frozenset[str]
    reference_digest: str | None
    overrides: Sequence[Overrides]

    @classmethod
    def from_datasets(cls, datasets: Sequence[ResolvedDataset], label_space: str | None) -> Self:
        """Describe a run on `datasets` that predicts `label_space`."""
        tracer = LineageTracer([dataset.stored for dataset in datasets])
        train: set[str] = set()
        val: set[str] = set()
        reference_digest = None
        for dataset in datasets:
            train_names, val_names = set(get_split_names(dataset, "train")), set(dataset.names("val"))
            for name, entry, lineage in tracer.iter_lineages(dataset.stored):
                if name in train_names:
                    train |= get_fingerprints(entry, lineage)
                    # A task that predicts labels has only one label space.
                    reference_digest = reference_digest or lineage.reference_digest
                elif name in val_names:
                    val |= get_fingerprints(entry, lineage)
        overrides = [dataset.overrides for dataset in datasets]
        return cls(frozenset(train), frozenset(val), label_space and reference_digest, overrides)

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Read a run's provenance. Return None for a run from a release that recorded none.

        Raises:
            EngineError: if the file is invalid.
        """
        try:
            document = json.loads((directory / PROVENANCE_FILE).read_bytes())
            train, val = frozenset(document["train"]), frozenset(document["val"])
            return cls(train, val, document["reference"], document["overrides"])
        except FileNotFoundError:
            return None
        except (KeyError, TypeError, ValueError) as error:
            raise EngineError(f"{directory / PROVENANCE_FILE} cannot be used: {error}") from None

    def write(self, directory: Path) -> None:
        """Write the file that `read` reads."""
        document = {"train": sorted(self.train), "val": sorted(self.val), "reference": self.reference_digest}
        write_json(directory / PROVENANCE_FILE, document | {"overrides": self.overrides})


def restore_datasets(datasets: Sequence[Dataset], provenance: Provenance | None) -> list[ResolvedDataset]:
    """Return a run's sources as it saw them. A run with no provenance used their stored splits."""
    overrides = provenance.overrides if provenance else [{}] * len(datasets)
    return [ResolvedDataset(*arguments) for arguments in zip(datasets, overrides, strict=True)]


def get_fingerprints(entry: Entry, lineage: Lineage) -> set[str]:
    """Return the abbreviated hashes of a shape and of the ingested shape that it derives from."""
    return {entry.shape.hash[:_FINGERPRINT_LENGTH], lineage.root_hash[:_FINGERPRINT_LENGTH]}
