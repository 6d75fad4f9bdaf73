"""The end-to-end workflow on the sample bodies."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ...errors import EngineError
from ...io.outputs import check_directory_outputs
from ...progress import Progress, skip_progress
from ...report.render.colour_transfer import save_colour_transfer
from ...report.render.image_files import IMAGE
from ...samples import CREDIT, write_bodies
from ...store.store import open_store
from ..data.ingest import ingest
from .eval import evaluate
from .train import train

_DATASET = "bodies"
_FIRST_TEST_SHAPE = "body_080"
_STEPS, _MINUTES = 400, 1.2


@dataclass(frozen=True)
class DemoResult:
    """The metrics and output paths of the demo. The field names are the keys of `engine demo --json`.

    Attributes:
        learned_error: The mean geodesic error, x100, of the trained model on the test subjects.
        wks_error: The same for the wave kernel signature.
        pairs: The number of evaluated pairs.
        steps: The number of training steps.
        store: The store that contains the dataset.
        run: The run directory.
        picture: A PNG image of colour transfer.
    """

    learned_error: float
    wks_error: float
    pairs: int
    steps: int
    store: str | Path
    run: Path
    picture: Path


def demo(
    out: str | Path = "demo",
    *,
    steps: int | None = None,
    store: str | Path | None = None,
    progress: Progress = skip_progress,
) -> DemoResult:
    """Ingest the sample bodies, train briefly, compare the model with WKS, and render its matches.

    Args:
        out: The output directory. An earlier run in it is kept.
        steps: The number of training steps. Defaults to about a minute of training.
        store: The store for the dataset `bodies`. Defaults to `shapes.store` in `out`.
        progress: Called during ingest and training.

    Raises:
        UsageError: If `out` cannot be written, or contains another program's match.png.
        EngineError: If a sample body cannot be ingested.
    """
    output_directory = Path(out)
    image_path = output_directory / "match.png"
    check_directory_outputs("out", {image_path: IMAGE})
    store = store or output_directory / "shapes.store"
    paths = write_bodies(output_directory / _DATASET)
    train_count = sum(path.stem < _FIRST_TEST_SHAPE for path in paths)
    report = ingest(
        [str(path) for path in paths],
        _DATASET,
        store=store,
        labels="identity",
        split=f"train=0:{train_count},test={train_count}:{len(paths)}",
        models=["default"],
        progress=progress,
    )
    if report.failures:
        raise EngineError(f"the sample bodies could not be ingested: {report.failures[0]}")
    candidates = (output_directory / ("run" if index == 1 else f"run-{index}") for index in count(1))
    run_directory = next(path for path in candidates if not path.exists())
    budget = {"steps": steps} if steps else {"steps": _STEPS, "minutes": _MINUTES}
    run = train(_DATASET, run_directory, store=store, progress=progress, **budget)
    learned, wks = (evaluate(model, _DATASET, store=store) for model in (run, "wks"))

    dataset = open_store(store).dataset(_DATASET)
    test_names = dataset.names("test")
    target, sources = dataset[test_names[0]], [dataset[name] for name in test_names[-3:]]
    matches = [(source.shape, run.match(source, target)) for source in sources]
    save_colour_transfer(image_path, target.shape, matches, CREDIT)
    pair_count, step_count = learned.summary()["pairs"], run.metrics["steps"]
    return DemoResult(learned.score, wks.score, pair_count, step_count, store, run_directory, image_path)
