"""Evaluation of several runs into one HTML report."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UsageError
from ...evaluation.options import EvaluationOptions
from ...progress import Progress, skip_progress
from ...report.html.files import check_report_outputs, write_report
from ...report.html.run_result import RunResult
from ...report.render.camera import check_up
from ...store.store import StoreLike
from ...train.runs.run import Run
from ..learning.eval import load_run_and_dataset
from ..learning.held_out import evaluate_run
from ..runs import RunLike, load_run, open_training_datasets


class ReportPaths(NamedTuple):
    """The HTML `page`, and the SVG and CSV `files` in the directory beside it."""

    page: Path
    files: list[Path]


def report(
    runs: RunLike | Sequence[RunLike],
    out: str | Path = "report.html",
    *,
    dataset: str | None = None,
    split: str = "test",
    refine: str | None = None,
    task: str | None = None,
    pairs: int | None = None,
    up: str | None = None,
    store: StoreLike = None,
    device: str | None = None,
    trusted: bool = False,
    progress: Progress = skip_progress,
) -> ReportPaths:
    """Score each run as `evaluate` does, and write one self-contained page that compares them.

    Args:
        runs: One run or several. A training-free model such as "wks" is evaluated on the dataset of the
            first trained run, and for retrieval if that is its task.
        out: The path of the page, ending in .html or .htm.
        dataset: "NAME[@REF]". Defaults to the commit that each run was trained on.
        split: The split to evaluate, or "all".
        refine: A refinement method, or "none". Defaults to each run's.
        task: "retrieval" scores every run by the covariance of its features.
        pairs: The size of a deterministic sample of the pairs. Defaults to every pair.
        up: The axis that points up in the 3D views. Inferred by default.
        store: The store that contains the datasets.
        device: The torch device for the runs.
        trusted: Whether the runs may import the user-defined modules that they name.
        progress: Called after each pair or shape, with the run's label before the stage.

    Raises:
        UsageError: If `runs` is empty, `out` or `up` is invalid, a run does not support `task`, or a file
            that is not from an earlier report would be replaced.
        EngineError: If the split has no ground truth for a run's task.
    """
    runs, page = [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs), Path(out)
    if not runs:
        raise UsageError("`runs` is empty; expected at least one run")
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"`out` is {out}; expected a name that ends in .html")
    check_up(up)
    check_report_outputs(page)
    models = [load_run(run, device=device, trusted=trusted) for run in runs]
    first_trained = next((run for run in models if run.config.store), None)
    jobs = []
    for run in models:
        run_dataset, run_store, run_task = dataset, store, task
        if first_trained is not None and not run.config.store:
            run_task = task or ("retrieval" if first_trained.settings.task == "retrieval" else None)
            if dataset is None:
                data = open_training_datasets(first_trained.config, store)[0]
                run_dataset, run_store = f"{data.name}@{data.commit}", data.store
        jobs.append(load_run_and_dataset(run, run_dataset, run_store, run_task))
    results = []
    for label, (run, data) in zip(_make_labels(models), jobs, strict=True):

        def report_progress(stage: str, done: int, total: int, note: str = "", label: str = label) -> None:
            progress(f"{label}: {stage}", done, total, note)

        options = EvaluationOptions(split, pairs, refine, curves=True, progress=report_progress)
        results.append(RunResult(label, run, evaluate_run(run, data, options)))
    return ReportPaths(page, write_report(page, results, up))


def _make_labels(runs: Sequence[Run]) -> list[str]:
    """Return the directory or model name of each run, numbered where it is not unique."""
    names = [
        run.directory.resolve().name if run.directory else run.settings.architecture.model for run in runs
    ]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({index})" for index, name in enumerate(names, 1)]
