"""Deriving a dataset from another."""

import re
from operator import index
from typing import Any

from ...errors import UsageError, suggest
from ...ingest.coordinator import ComputeReport, Coordinator
from ...ingest.derive.jobs import DerivationConfig, plan_derivation_jobs
from ...ingest.derive.registry import make_derivation
from ...progress import Progress, skip_progress
from ...store.dataset import Dataset
from ...store.refs import split_ref
from ...store.splits import log_omissions, resolve_dataset
from ...store.store import StoreLike, open_store
from ..arguments import Names, Ops, list_splits, to_list
from .compute import collect_specs

_MAX_COPIES = 10_000


def derive(
    kind: str,
    dataset: str | Dataset,
    to: str,
    *,
    copies: int = 1,
    splits: Names = (),
    seed: int = 0,
    suffix: str | None = None,
    ops: Ops = (),
    models: Names = (),
    store: StoreLike = None,
    workers: int | None = None,
    scheduler: str | None = None,
    branch: str | None = None,
    progress: Progress = skip_progress,
    **parameters: Any,
) -> ComputeReport:
    """Derive shapes from each shape of a dataset, and add them with their operators to another dataset.

    A rerun does only what is missing or changed. For example:

        derive("cuts", "bodies", "parts", copies=4, removed=(0.3, 0.5))

    Args:
        kind: The derivation, such as "cuts" or "remesh".
        dataset: The parent dataset, as "NAME[@REF]" or opened from `store`. Its stale copies are skipped.
        to: The output dataset, which is created if it does not exist.
        copies: The number of shapes derived from each parent.
        splits: Only parents in these splits are used. Defaults to all parents.
        seed: The random seed.
        suffix: The new shapes are named PARENT_SUFFIX_INDEX. Defaults to `kind`.
        ops, models, store, workers, scheduler, branch, progress: As for `ingest`.
        **parameters: The parameters of `kind`.

    Returns:
        The report, whose `failures` lists the shapes that failed.

    Raises:
        UsageError: If an argument is invalid, or `to` is the parent dataset.
        NotFoundError: If the parent dataset does not exist.
    """
    derivation = make_derivation(kind, parameters)
    if not 1 <= copies <= _MAX_COPIES:
        raise UsageError(f"`copies` is {copies}; expected 1 to {_MAX_COPIES}")
    if suffix is not None and not re.fullmatch(r"[\w.-]+", suffix):
        raise UsageError(f"`suffix` is {suffix!r}; expected only letters, digits, '_', '.' and '-'")
    specs, store, splits = collect_specs(ops, models), open_store(store), to_list(splits)
    source = resolve_dataset(dataset if isinstance(dataset, Dataset) else store.dataset(dataset))
    if source is not dataset:
        log_omissions(source)
    if split_ref(to)[0] == source.name:
        raise UsageError(f"`to` must be other than {source.name}, or a rerun would derive from the copies")
    for split in splits:
        if split not in (known := list_splits(source)):
            raise UsageError(f"the dataset {source.name} has no split {split!r}. {suggest(split, known)}")
    config = DerivationConfig(source.name, source.commit, derivation, index(seed), source.branch)
    message = f"Derive {kind} from {source.name}@{source.commit[:12]}"
    with Coordinator(
        store, to, message=message, branch=branch, workers=workers, scheduler=scheduler, progress=progress
    ) as coordinator:
        jobs = plan_derivation_jobs(config, source, coordinator.dataset, copies, suffix or kind, splits)
        return coordinator.run(jobs, specs)
