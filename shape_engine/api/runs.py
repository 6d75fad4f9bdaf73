"""Opening runs, and the commits that they were trained on."""

from dataclasses import replace
from pathlib import Path

from ..errors import EngineError, NotFoundError, UsageError, suggest
from ..samples import RUNS
from ..store.dataset import Dataset
from ..store.store import StoreLike, open_store
from ..train.config.presets import PRESETS
from ..train.config.settings import SETTINGS_FILE, Settings
from ..train.devices import select_device
from ..train.models.factory import resolve_architecture
from ..train.runs.config import RunConfig
from ..train.runs.run import Run
from ..train.runs.serialization import read_run

type RunLike = Run | str | Path


def load_run(
    run: RunLike, *, device: str | None = None, trusted: bool = False, task: str | None = None
) -> Run:
    """Load a trained run, or make one from a training-free model.

    Args:
        run: A run directory, the packaged run "humans", or a training-free model such as "wks". A `Run` is
            returned unchanged.
        device: The torch device. Defaults to CUDA if it is available.
        trusted: Whether the run may import the user-defined modules that it names.
        task: The task of a training-free model. Defaults to the model's first.

    Raises:
        NotFoundError: If `run` does not exist.
        UsageError: If `run` names a model that needs training, or needs `trusted`.
    """
    if not isinstance(run, Run):
        if isinstance(run, str) and run in PRESETS and not Path(run).exists():
            run = _make_training_free_run(run, task)
        else:
            run = read_run(_find_run_directory(run), trusted=trusted)
        run.task.to(select_device(device))
    return run


def open_training_datasets(config: RunConfig, store: StoreLike) -> list[Dataset]:
    """Open the commits that a run was trained on.

    Args:
        config: The run's configuration.
        store: The store that contains them. None tries the default store, then the one in `config`.

    Raises:
        UsageError: If the run is training-free or packaged, and so has no dataset.
    """
    if config.store is None:
        raise UsageError("this run has no training dataset, so `dataset` is required")
    references = [f"{source.dataset}@{source.commit}" for source in config.sources]
    try:
        return list(map(open_store(store).dataset, references))
    except EngineError:
        if store is not None:
            raise
    return list(map(open_store(config.store).dataset, references))


def _find_run_directory(run: str | Path) -> Path:
    # A directory of shapes may be named humans, so only a run of that name shadows the packaged one.
    is_packaged = isinstance(run, str) and run in RUNS and not Path(run, SETTINGS_FILE).exists()
    directory = RUNS[str(run)] if is_packaged else Path(run)
    if not directory.exists():
        siblings = sorted(str(path.parent) for path in directory.parent.glob(f"*/{SETTINGS_FILE}"))
        untrained = [name for name, preset in PRESETS.items() if not preset.is_trainable]
        hint = suggest(str(directory), [*siblings, *RUNS, *untrained])
        raise NotFoundError(f"there is no run {directory}. {hint}")
    return directory


def _make_training_free_run(model: str, task: str | None) -> Run:
    if PRESETS[model].is_trainable:
        raise UsageError(f"the model {model} has to be trained first: engine train --model {model}")
    settings = Settings.from_values({"model": model} | ({"task": task} if task else {}))
    specs = settings.architecture.get_specs()
    architecture = resolve_architecture(settings.architecture, specs, settings.task)
    config = RunConfig(replace(settings, architecture=architecture))
    return Run(config, config.make_task())
