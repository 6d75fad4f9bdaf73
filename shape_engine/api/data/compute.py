"""Adding operators to the shapes of a dataset."""

from typing import Any, Literal, overload

from ...ingest.coordinator import ComputeReport, Coordinator
from ...ingest.dry_run import Plan, plan_compute
from ...ingest.jobs import StoredShape
from ...ops.core.registry import parse_spec
from ...ops.core.spec import Spec
from ...progress import Progress, skip_progress
from ...store.store import StoreLike, open_store
from ...train.config.architecture import get_model_specs
from ..arguments import Names, Ops, to_list


@overload
def compute(
    dataset: str,
    *,
    ops: Ops = (),
    models: Names = (),
    store: StoreLike = None,
    workers: int | None = None,
    scheduler: str | None = None,
    dry_run: Literal[False] = False,
    progress: Progress = skip_progress,
) -> ComputeReport: ...
@overload
def compute(
    dataset: str, *, ops: Ops = (), models: Names = (), store: StoreLike = None, dry_run: Literal[True]
) -> Plan: ...
def compute(
    dataset: str,
    *,
    ops: Ops = (),
    models: Names = (),
    store: StoreLike = None,
    workers: int | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    progress: Progress = skip_progress,
) -> ComputeReport | Plan:
    """Compute the operators that are missing or stale for each shape of a dataset, and commit them.

    Args:
        dataset: "NAME[@BRANCH]". If nothing is missing, it may be a tag or a commit, in a read-only store.
        ops: Operator specs or spec strings. The cleaned surface is always computed.
        models: The names of models whose operators are computed too.
        store: The store that contains the dataset.
        workers: The number of local worker processes. Defaults to one for each core.
        scheduler: The address of a running Dask cluster to use instead.
        dry_run: Whether to return the plan without computing anything.
        progress: Called after each shape.

    Returns:
        The report, whose `failures` lists the shapes that failed; or the plan.

    Raises:
        UsageError: If a spec or a model is invalid.
        NotFoundError: If the dataset does not exist.
        StoreError: If operators are missing and cannot be committed.
    """
    specs, store = collect_specs(ops, models), open_store(store)
    head = store.dataset(dataset)
    if dry_run:
        return plan_compute(head, specs)
    message = f"Compute {', '.join(map(str, specs)) or 'the cleaned surface'}"
    with Coordinator(
        store, dataset, message=message, workers=workers, scheduler=scheduler, progress=progress
    ) as coordinator:
        entries = (coordinator.dataset or head).iter_entries()
        return coordinator.run((StoredShape.from_entry(name, entry) for name, entry in entries), specs)


def collect_specs(ops: Ops, models: Names) -> list[Spec[Any]]:
    """Return the specs in `ops` followed by those that `models` read, without duplicates."""
    model_specs = (spec for model in to_list(models) for spec in get_model_specs(model))
    return list(dict.fromkeys([*map(parse_spec, to_list(ops)), *model_specs]))
