"""Evaluation of a run, or of map files from another tool."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import UsageError
from ...evaluation.map_files import MapWriter, evaluate_map_files
from ...evaluation.options import EvaluationOptions
from ...evaluation.result import EvaluationResult
from ...match.metrics.geodesic_error import ErrorProtocol
from ...progress import Progress, skip_progress
from ...store.dataset import Dataset
from ...store.splits import resolve_dataset
from ...store.store import StoreLike, open_store

if TYPE_CHECKING:
    from ...train.runs.run import Run
    from ..runs import RunLike


def evaluate(
    run: "RunLike | None" = None,
    dataset: str | None = None,
    *,
    store: StoreLike = None,
    split: str = "test",
    maps: str | Path | None = None,
    pairs: int | None = None,
    refine: str | None = None,
    task: str | None = None,
    geodesics: str = "edges",
    over: str = "area",
    within: float = 0.04,
    curves: bool = False,
    base: int = 0,
    found: bool = False,
    device: str | None = None,
    trusted: bool = False,
    progress: Progress = skip_progress,
) -> EvaluationResult:
    """Score a run, or a directory of maps, against the ground truth of a split.

    Args:
        run: A run, its directory, or a training-free model such as "wks". None scores the files in `maps`.
        dataset: "NAME[@REF]". Defaults to the commit that the run was trained on.
        store: The store that contains the dataset.
        split: The split to evaluate, or "all". Only "train" and "all" may have the run's training shapes.
        maps: A directory of `<b>__<a>.txt`, the map from b to a: written with a run, and read without.
        pairs: The size of a deterministic sample of the pairs. Defaults to every pair.
        refine: A refinement method, or "none". Defaults to the run's.
        task: "retrieval" scores any run by the covariance of its features. Defaults to the run's task.
        geodesics: "edges" or "exact".
        over: What errors are divided by: the square root of the "area", or the "diameter".
        within: The threshold of the `within` metric, in the units of the reference shape's file.
        curves: Whether the summary includes curves.
        base: The index of the first vertex in the files that are read, 0 or 1.
        found: Whether to score whichever pairs `maps` contains, instead of requiring every pair.
        device: The torch device for the run.
        trusted: Whether the run may import the user-defined modules that it names.
        progress: Called after each pair or shape.

    Returns:
        The result, whose `summary()` has the metrics. A result for maps also has each pair's `scores`.

    Raises:
        UsageError: If an argument is out of range or does not apply.
        ShapeError: If a map file is invalid.
        EngineError: If the split has no ground truth for the task or was not held out from the run, or a map
            file is missing.
    """
    protocol = ErrorProtocol(geodesics, over)
    if not 0 <= within < math.inf:
        raise UsageError(f"`within` is {within}; expected a finite distance of at least 0")
    if base not in (0, 1):
        raise UsageError(f"`base` is {base}; expected 0 or 1")
    if pairs is not None and pairs < 1:
        raise UsageError(f"`pairs` is {pairs}; expected at least 1")

    options = EvaluationOptions(split, pairs, refine, protocol, within, curves, None, progress)
    if run is None:
        if maps is None or dataset is None:
            raise UsageError("name a run, or give both `dataset` and `maps`")
        if refine not in (None, "none") or task:
            raise UsageError(f"`refine` and `task` need a run; got {task or refine!r}")
        if found and pairs:
            raise UsageError(f"`found=True` cannot be combined with `{pairs=}`")
        resolved = resolve_dataset(open_store(store).dataset(dataset))
        return evaluate_map_files(Path(maps), resolved, options, base, found)
    if base or found:
        raise UsageError("`base` and `found` apply to maps that are read; with a run, `maps` are written")
    model, data = load_run_and_dataset(run, dataset, store, task, device=device, trusted=trusted)
    if not model.task.supports_refinement and (maps or pairs or refine not in (None, "none")):
        raise UsageError(f"`maps`, `pairs` and `refine` do not apply to the task {model.settings.task}")
    from .held_out import evaluate_run

    if maps is not None:
        options = replace(options, on_map=MapWriter(Path(maps), resolve_dataset(data), options))
    return evaluate_run(model, data, options)


def load_run_and_dataset(
    run: "RunLike", dataset: str | None, store: StoreLike, task: str | None, **load_options: Any
) -> "tuple[Run, Dataset]":
    """Load a run and open the dataset to apply it to.

    Args:
        run: As for `load_run`.
        dataset: "NAME[@REF]", or None for the first commit that the run was trained on.
        store: The store that contains the dataset.
        task: The task to convert the run to, or None to keep its task.
        **load_options: `device` and `trusted`, as for `load_run`.

    Raises:
        UsageError: If the run does not support `task`, or `dataset` is None and the run has no dataset.
    """
    # Importing torch takes longer than scoring map files, so it is deferred until there is a run.
    from ..runs import load_run, open_training_datasets

    model = load_run(run, **load_options)
    model = model if task is None else model.with_task(task)
    if dataset is None:
        return model, open_training_datasets(model.config, store)[0]
    return model, open_store(store).dataset(dataset)
