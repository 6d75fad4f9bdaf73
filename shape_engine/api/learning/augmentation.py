"""The copies that `engine train --augment` learns from, besides the shapes themselves."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from ...errors import EngineError, UsageError
from ...store.dataset import Dataset
from ...store.refs import MAIN
from ...store.splits import get_train_val_splits, iter_train_val_entries
from ...train.config.architecture import Specs
from ..data.derive import derive

# A few copies can fail, as when a sheet is scanned edge-on; a larger fraction indicates a fault.
_MAX_FAILED_FRACTION = 0.1


def check_augmentable(dataset: Dataset) -> None:
    """Raise UsageError if a training or validation shape is a point cloud."""
    if not all(entry.sizes[1] for entry in iter_train_val_entries(dataset)):
        raise UsageError(f"`augment` needs meshes, and {dataset.name} holds point clouds")


def derive_mixed_copies(
    dataset: Dataset, copies: int, specs: Specs, cluster_options: Mapping[str, Any]
) -> Dataset:
    """Return a dataset with `copies` mixed copies of each training and validation shape, with `specs`."""
    splits = get_train_val_splits(dataset)
    members = sorted(
        (name, entry.split, entry.shape.hash, entry.truth and entry.truth.hash)
        for name, entry in dataset.iter_entries()
        if entry.split in splits
    )
    # Deriving never removes a shape, so under one name a run would also get earlier runs' surplus copies.
    digest = hashlib.sha256(json.dumps([copies, members]).encode()).hexdigest()[:8]
    report = derive(
        "mixed",
        dataset,
        f"{dataset.name}-mixed-{digest}",
        copies=copies,
        splits=list(filter(None, splits)),
        ops=specs.values(),
        store=dataset.store,
        **cluster_options,
    )
    if report.commit is None or len(report.failures) > _MAX_FAILED_FRACTION * copies * len(members):
        reasons = "".join(f"\n  {failure.name}: {failure.reason}" for failure in report.failures[:10])
        raise EngineError(f"{len(report.failures)} copies of {dataset.name} could not be made:{reasons}")
    return Dataset(dataset.store, report.dataset, report.commit, MAIN)
