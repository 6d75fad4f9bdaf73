"""Committing a parent's new split, class and metadata to the datasets that were derived from it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ...errors import EngineError
from ...store.dataset import Dataset
from ...store.entry import Entry
from ...store.lineage import LineageTracer, get_inherited_fields

_logger = logging.getLogger(__name__)


def update_copies(before: Dataset, after: Dataset) -> None:
    """Update the copies of the shapes that changed between two commits, on every branch in the store.

    Training and evaluation resolve a copy's split themselves. This keeps listings and exports in agreement.
    """
    store = after.store
    differences = store.manifests.iter_differences(before.manifest, after.manifest)
    if all(
        not old or not new or get_inherited_fields(old) == get_inherited_fields(new)
        for _, old, new in differences
    ):
        return
    for name in store.list_datasets():
        try:
            for branch, commit in store.list_refs(name, "branch").items():
                tracer = LineageTracer([])
                changes = {
                    shape_name: partial(_apply_changes, lineage.changes)
                    for shape_name, _, lineage in tracer.iter_lineages(Dataset(store, name, commit, branch))
                    if lineage.changes and not lineage.is_stale
                }
                if changes and after.commit in tracer.parent_datasets:
                    message = f"Follow {after.name}@{after.commit[:12]}"
                    store.commit(name, changes, message=message, branch=branch)
        except EngineError as error:
            # Another dataset's corruption or permissions must not fail an ingest that has been committed.
            _logger.warning("could not update any copies in the dataset %s: %s", name, error)


def _apply_changes(changes: Mapping[str, Any], entry: Entry | None) -> Entry | None:
    return entry and replace(entry, **changes)
