"""Verifying and repairing a store."""

from functools import partial

from ...ops.core.registry import parse_spec
from ...progress import Progress, skip_progress
from ...store.maintenance.verification import VerificationReport, Verifier
from ...store.refs import list_dataset_names, split_ref
from ...store.store import StoreLike, open_store
from ..arguments import Ops, to_list


def verify(
    dataset: str | None = None,
    *,
    repair: bool = False,
    backup: StoreLike = None,
    ops: Ops = (),
    store: StoreLike = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = skip_progress,
) -> VerificationReport:
    """Read everything that is reachable from a branch, a tag or a derived shape, and report what is corrupt.

    Args:
        dataset: The dataset to verify, with all its refs. Defaults to every dataset.
        repair: Whether to recompute corrupt operators.
        backup: Another store to restore corrupt objects from first. It implies `repair`.
        ops: User-defined operators, whose modules a repair may import.
        store: The store.
        workers, scheduler: The Dask cluster for a repair, as for `compute`.
        progress: Called as objects are read or recomputed.

    Returns:
        The report. `damage` lists the remaining corruption, and `repaired` what was repaired.

    Raises:
        NotFoundError: If the dataset or the ref does not exist.
        StoreError: If a repair is needed and the store is read-only.
    """
    store = open_store(store)
    if dataset is not None and split_ref(dataset)[1] is not None:
        # Every ref is verified, but a mistyped one must not be reported as intact.
        dataset = store.dataset(dataset).name
    elif dataset is not None and dataset not in list_dataset_names(store.backend):
        store.require_dataset(dataset)
    datasets = list_dataset_names(store.backend) if dataset is None else [dataset]
    backup_store = open_store(backup) if backup else None
    for spec in to_list(ops):
        parse_spec(spec)
    run_verifier = partial(Verifier(store, progress).run, datasets)
    report = run_verifier()
    if not report.damage or not (repair or backup_store):
        return report
    # Deferred, because these import Dask.
    from ...ingest.repair import repair_store
    from ..data.compute import compute

    recompute = partial(compute, store=store, workers=workers, scheduler=scheduler, progress=progress)
    return repair_store(store, report, backup_store, run_verifier, recompute)
