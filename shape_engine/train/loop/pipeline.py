"""The stages around the training loop: checking and configuring a new run, and finishing its directory."""

import json
import time
from collections.abc import Container, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...ops.core.label_spaces import count_labels
from ...progress import Progress
from ...store.splits import resolve_splits
from ..config.architecture import Specs
from ..config.settings import Settings
from ..data.shape_set import ShapeSet, TrainingSource
from ..models.factory import resolve_architecture
from ..models.network import Classifier
from ..runs import serialization
from ..runs.config import RunConfig, SourceVersion
from ..runs.coverage import TrainingCoverage
from ..runs.log import import_summary_writer, read_log
from ..runs.normalization import NormalizationStats
from ..runs.provenance import Provenance
from ..runs.run import Run
from ..tasks.registry import get_task_class
from .device_defaults import apply_device_defaults
from .distributed import DistributedContext
from .trainer import Trainer
from .validation import Validator, select_refinement


def check_trainable(sources: Sequence[TrainingSource], settings: Settings) -> None:
    """Raise every EngineError that can be detected before any operator is computed."""
    architecture = resolve_architecture(
        settings.architecture, settings.architecture.get_specs(), settings.task
    )
    try:
        json.dumps(architecture.network)
    except TypeError as error:
        raise UsageError(f"a run saves its network's options, defaults included, as JSON: {error}") from None
    get_task_class(settings.task).check_shapes(ShapeSet(sources), settings)
    if settings.tensorboard:
        import_summary_writer()


def create_run_config(
    sources: Sequence[TrainingSource],
    settings: Settings,
    specs: Specs,
    context: DistributedContext,
    overridden: Container[str] = (),
) -> RunConfig:
    """Return the configuration of a new run, with every default resolved.

    Args:
        specs: the model's operators with any fitted parameter frozen, which the sources must contain.
        overridden: the names of the settings that the user gave.
    """
    settings = replace(
        settings, architecture=resolve_architecture(settings.architecture, specs, settings.task)
    )
    shapes = ShapeSet(sources)
    datasets = [source.dataset for source in shapes.sources]
    features = shapes.read_example(0, RunConfig(settings).make_reader()).inputs.get("features")
    config = RunConfig(
        settings,
        in_channels=0 if features is None else features.shape[1],
        label_space=get_task_class(settings.task).find_label_space(shapes),
        normalization=NormalizationStats.from_datasets(datasets),
        store=datasets[0].store.url,
        sources=tuple(map(SourceVersion.from_source, sources)),
        coverage=TrainingCoverage.from_datasets(datasets),
    )
    return apply_device_defaults(config, shapes, context, overridden)


def run_training(
    config: RunConfig,
    sources: Sequence[TrainingSource],
    directory: Path,
    context: DistributedContext,
    progress: Progress,
) -> Run:
    """Train from the directory's checkpoint, if any, and write the best weights and the metrics there."""
    run, shapes = Run(config, config.make_task(), directory=directory), ShapeSet(sources)
    datasets = resolve_splits([source.dataset for source in shapes.sources])

    def write_definition() -> None:
        # The settings mark a directory as a run that can be resumed, so they are written last.
        if Provenance.read(directory) is None:
            Provenance.from_datasets(datasets, config.label_space).write(directory)
        serialization.write_config(config, directory)

    context.broadcast_from_main(write_definition)
    validator = Validator(run, datasets if context.is_main_process else [])
    metrics: dict[str, Any] = {
        "steps": 0,
        "seconds": 0.0,
        "device": str(context.device),
        "ranks": context.world_size,
    }
    if isinstance(run.task.network, Classifier):
        start_time = time.monotonic()
        context.broadcast_from_main(lambda: _fit_classifier(run, shapes, progress))
        metrics["seconds"] = round(time.monotonic() - start_time, 2)
    elif run.task.is_trainable:
        trainer = Trainer(run, shapes, validator, directory, context, progress)
        trainer.train()
        metrics |= _summarize_training(trainer, directory) if context.is_main_process else {}
    context.broadcast_from_main(lambda: _finish_run(run, metrics, validator, directory, progress))
    return run


def _fit_classifier(run: Run, shapes: ShapeSet, progress: Progress) -> None:
    assert isinstance(run.task.network, Classifier)
    label_space, indices = shapes.get_only_label_space()
    reader = run.config.make_reader()
    examples = (shapes.read_example(index, reader) for index in indices)
    run.task.network.fit(examples, count_labels(label_space), run.settings.seed, progress)


def _summarize_training(trainer: Trainer, directory: Path) -> dict[str, Any]:
    progress, step = trainer.state.progress, trainer.step
    sample_count = progress.step * step.settings.batch * step.context.world_size
    return {
        "steps": progress.step,
        "seconds": round(progress.seconds, 2),
        "loss": [line["loss"] for line in read_log(directory) if "loss" in line][-1],
        "seconds_waiting_for_data": round(progress.data_wait_seconds, 3),
        "kept_step": progress.best_step or progress.step,
        f"{step.task.stream_class.sampler_class.unit}_per_second": round(
            sample_count / max(progress.seconds, 1e-6), 2
        ),
        "eager_reason": step.graphs.fallback_reason,
    }


def _finish_run(
    run: Run, metrics: dict[str, Any], validator: Validator, directory: Path, progress: Progress
) -> None:
    serialization.write_tensors(directory / serialization.WEIGHTS_FILE, run.task.state_dict())
    refine = run.settings.refine
    if validator.has_data:
        progress("validating", 0, 1)
        metrics["validation"] = validator.summarize()
        if refine == "auto" and run.task.supports_refinement:
            metrics["refinement_errors"] = validator.compare_refinements()
            refine = select_refinement(metrics["refinement_errors"])
        progress("validating", 1, 1)
    run.metrics.update(metrics, refine="none" if refine == "auto" else refine)
    serialization.write_json(directory / serialization.METRICS_FILE, run.metrics)
    (directory / serialization.CHECKPOINT_FILE).unlink(missing_ok=True)
