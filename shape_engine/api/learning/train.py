"""Computing a model's missing operators, then training it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import EngineError, UsageError
from ...ingest.planner import collect_required_specs
from ...progress import Progress, skip_progress
from ...store.dataset import Dataset
from ...store.refs import split_ref
from ...store.splits import ResolvedDataset, iter_train_val_entries, log_omissions, resolve_splits
from ...store.store import Store, StoreLike, open_store
from ...train.config.architecture import Specs
from ...train.config.settings import MUTABLE_ON_RESUME, SETTINGS_FILE, Settings, read_overrides
from ...train.data.shape_set import TrainingSource, resolve_sources
from ...train.loop.distributed import DistributedContext, join_process_group
from ...train.loop.pipeline import check_trainable, create_run_config, run_training
from ...train.runs.config import RunConfig
from ...train.runs.provenance import Provenance, restore_datasets
from ...train.runs.run import Run
from ...train.runs.serialization import METRICS_FILE, lock_run_directory, read_config
from ..arguments import Names, to_list
from ..data.compute import compute
from ..runs import load_run, open_training_datasets
from .augmentation import check_augmentable, derive_mixed_copies


def train(
    dataset: Names,
    out: str | Path,
    *,
    store: StoreLike = None,
    config: str | Path | None = None,
    device: str | None = None,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = skip_progress,
    **settings: Any,
) -> Run:
    """Train on the training split of one dataset or several, and save the run in the directory `out`.

    Args:
        dataset: `NAME[@REF]`, or a list of them.
        config: a TOML file of settings.
        resume: continue the run in `out`, if there is one, with its own settings and commits.
        workers, scheduler: the Dask cluster for missing operators and augmented copies, as in `ingest`.
        settings: such as `model`, `task`, `steps` and `seed`. They override `config`.

    Returns:
        The run. Under `torchrun`, only the first rank's has metrics and the best weights.

    Raises:
        UsageError: if a setting is invalid, or differs from that of the run being resumed.
        EngineError: if `out` contains files, the data does not suit the task, or the loss is not finite.
    """
    names, directory = to_list(dataset), Path(out)
    overrides = read_overrides(config, **settings)
    cluster_options = {"workers": workers, "scheduler": scheduler, "progress": progress}
    with join_process_group(device) as context, ExitStack() as locks:

        def prepare_run() -> tuple[RunConfig, list[TrainingSource]] | None:
            if resume and (directory / SETTINGS_FILE).exists():
                # A finished run may be read-only, and is not locked.
                if not (directory / METRICS_FILE).exists():
                    locks.enter_context(lock_run_directory(directory))
                prepared = _load_resumed_run(directory, store, names, overrides)
                return None if (directory / METRICS_FILE).exists() else prepared
            _require_unused(directory)
            prepared = _prepare_new_run(open_store(store), names, overrides, context, cluster_options)
            locks.enter_context(lock_run_directory(directory))
            # Another job may have taken the directory while the operators were computed.
            _require_unused(directory)
            return prepared

        if (prepared := context.broadcast_from_main(prepare_run)) is None:
            run = load_run(directory, device=str(context.device), trusted=True)
            return run if context.is_main_process else replace(run, metrics={})
        return run_training(
            *prepared, directory, context, progress if context.is_main_process else skip_progress
        )


def _require_unused(directory: Path) -> None:
    if not directory.exists():
        return
    if not directory.is_dir() or any(not path.name.startswith(".") for path in directory.iterdir()):
        hint = ", or continue with `resume=True`" if (directory / SETTINGS_FILE).exists() else ""
        raise EngineError(f"{directory} already holds files. Choose another `out`{hint}")


def _load_resumed_run(
    directory: Path, store: StoreLike, names: Sequence[str], overrides: Mapping[str, Any]
) -> tuple[RunConfig, list[TrainingSource]]:
    # Whoever resumes a run asks for its code to be run.
    config = read_config(directory, trusted=True)
    datasets = restore_datasets(open_training_datasets(config, store), Provenance.read(directory))
    sources = [
        TrainingSource(dataset, version.weight, version.augmented)
        for dataset, version in zip(datasets, config.sources, strict=True)
    ]
    conflicts = config.settings.find_conflicts(overrides)
    named = [source.dataset for source in sources if not source.augmented]
    if len(names) != len(named) or not all(map(_can_refer_to, names, named)):
        conflicts.append("dataset")
    if conflicts:
        raise UsageError(
            f"{directory} was started with other settings ({', '.join(conflicts)}), and must keep them"
        )
    changes = {name: overrides[name] for name in MUTABLE_ON_RESUME if name in overrides}
    return replace(config, settings=replace(config.settings, **changes)), sources


def _can_refer_to(reference: str, pinned: Dataset) -> bool:
    """A branch may have advanced since the run began, but a tag or a commit must be the pinned one."""
    name, ref = split_ref(reference)
    if name != pinned.name or ref is None:
        return name == pinned.name
    current = open_store(pinned.store).dataset(reference)
    return current.branch is not None or current.commit == pinned.commit


def _prepare_new_run(
    store: Store,
    names: Sequence[str],
    overrides: Mapping[str, Any],
    context: DistributedContext,
    cluster_options: Mapping[str, Any],
) -> tuple[RunConfig, list[TrainingSource]]:
    settings = Settings.from_values(overrides)
    datasets = resolve_splits([store.dataset(name) for name in names])
    check_trainable([TrainingSource(dataset) for dataset in datasets], settings)
    for dataset in datasets:
        log_omissions(dataset)
        if settings.augment:
            check_augmentable(dataset)
    specs: Specs = settings.architecture.get_specs()
    completed = []
    for dataset in datasets:
        # Parameters are fitted on the first dataset, and frozen for the others.
        updated, specs = _compute_missing_operators(dataset, specs, cluster_options)
        completed.append(updated)
    datasets = resolve_splits(completed)
    # The shapes themselves, whose labels are exact, get a third of the samples among their copies.
    sources = [TrainingSource(dataset, weight=max(1, settings.augment // 2)) for dataset in datasets]
    for dataset in datasets if settings.augment else ():
        copies = derive_mixed_copies(dataset, settings.augment, specs, cluster_options)
        # A copy from an earlier run may have failed to get this model's operators.
        sources.append(
            TrainingSource(_compute_missing_operators(copies, specs, cluster_options)[0], augmented=True)
        )
    sources = resolve_sources(sources)
    return create_run_config(sources, settings, specs, context, overrides), sources


def _compute_missing_operators(
    dataset: Dataset, specs: Specs, cluster_options: Mapping[str, Any]
) -> tuple[Dataset, Specs]:
    """The dataset at a commit where its train and val shapes have every operator, and the fitted specs."""
    if not any(spec.fitted_on() for spec in specs.values()) and not _count_incomplete_shapes(dataset, specs):
        return dataset, specs
    reference = f"{dataset.name}@{dataset.branch or dataset.commit}"
    requested = collect_required_specs(specs.values())
    report = compute(reference, ops=requested, store=dataset.store, **cluster_options)
    fitted = dict(zip(requested, report.specs, strict=True))
    specs = {role: fitted[spec] for role, spec in specs.items()}
    updated = Dataset(dataset.store, dataset.name, report.commit or dataset.commit, dataset.branch)
    overrides = dataset.overrides if isinstance(dataset, ResolvedDataset) else {}
    if incomplete_count := _count_incomplete_shapes(ResolvedDataset(updated, overrides), specs):
        reasons = "".join(f"\n  {failure.name}: {failure.reason}" for failure in report.failures[:10])
        raise EngineError(
            f"the model's operators could not be computed for {incomplete_count} training or validation "
            f"shapes; repair them, or remove them with `engine rm`:{reasons}"
        )
    return updated, specs


def _count_incomplete_shapes(dataset: Dataset, specs: Specs) -> int:
    return sum(1 for entry in iter_train_val_entries(dataset) if entry.find_missing(specs.values()))
