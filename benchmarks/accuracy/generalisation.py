"""The default model on shapes unlike its training set: the other body set, and damaged copies of FAUST_r.

The store and the runs are kept in --out, so an interrupted command resumes.
"""

import argparse
from dataclasses import replace
from operator import ne
from pathlib import Path
from statistics import fmean

from scipy.spatial import KDTree

import shape_engine as se
from benchmarks.harness import BODY_SETS, print_row, print_setting
from shape_engine.evaluation.map_scores import PredictedMap, score_maps
from shape_engine.evaluation.true_matches import find_true_matches
from shape_engine.match.metrics.geodesic_error import DEFAULT_PROTOCOL
from shape_engine.samples import RUNS, load_bodies
from shape_engine.train.runs import serialization
from shape_engine.train.runs.reference import REFERENCE_FILE, write_reference

# Each is derived from FAUST_r's test shapes.
DAMAGED = {
    "a third of the vertices": ("remesh", {"ratio": 1 / 3}),
    "four times the vertices": ("remesh", {"ratio": 4}),
    "noisy irregular decimations": ("remesh", {"ratio": 0.5, "style": "irregular", "noise": 0.002}),
    "clouds": ("clouds", {}),
    "cuts": ("cuts", {"copies": 2}),
    "holes": ("holes", {"copies": 2}),
    "range maps": ("range-maps", {"up": "y", "views": 5}),
}
PARTIAL_DATASETS = "cuts", "holes", "range-maps"
PAIR_COUNT, PACKAGED_STEPS = 190, 6000


def create_test_datasets(options):
    """Ingest and derive the test datasets, and return their names by row title."""
    for name, (files, label_options) in BODY_SETS.items():
        assert not se.api.ingest(
            files, name, split="train=0:80,test=80:100", **label_options, **options
        ).failures
    datasets = {"FAUST_r": "faust", "bodies": "bodies"}
    for title, (kind, parameters) in DAMAGED.items():
        datasets[title] = name = title.replace(" ", "-")
        report = se.api.derive(kind, "faust", name, splits="test", models="default", **parameters, **options)
        assert not report.failures
    return datasets


def compute_error(run, dataset, options):
    """Return the mean error x100. A partial shape is paired only with another subject in another pose."""
    if dataset not in PARTIAL_DATASETS:
        return se.api.evaluate(run, dataset, pairs=PAIR_COUNT, **options).score
    scores = se.api.evaluate(run, dataset, pairs=2 * PAIR_COUNT, **options).scores
    # The last two digits of a shape's name are its subject and its pose.
    digits = slice(len("tr_reg_0"), len("tr_reg_099"))
    return fmean(pair.error for pair in scores if all(map(ne, pair.source[digits], pair.target[digits])))


def compute_resampling_error(title, options):
    """Return the error of matching two resamplings of each scan by position, due to resampling alone."""
    (kind, parameters), name = DAMAGED[title], title.replace(" ", "-")
    se.api.derive(kind, "faust", f"{name}-again", splits="test", seed=1, **parameters, **options)
    sources, targets = map(se.open(options["store"]).dataset, (name, f"{name}-again"))

    def predict_maps():
        for source, target in ((sources[shape_name], targets[shape_name]) for shape_name in targets):
            matches = find_true_matches(source, target)
            nearest = KDTree(target.shape.vertices).query(source.shape.vertices[matches.source_vertices])[1]
            yield PredictedMap(source, target, nearest, matches)

    return score_maps(predict_maps(), DEFAULT_PROTOCOL).compute_mean("error")


def write_packaged_run(run):
    """Overwrite the packaged run `humans` with `run`, without its store and with float16 matrices."""
    directory = RUNS["humans"]
    directory.mkdir(exist_ok=True)
    serialization.write_config(replace(run.config, store=None), directory)
    serialization.write_json(directory / serialization.METRICS_FILE, run.metrics)
    weights = serialization.read_tensors(run.directory / serialization.WEIGHTS_FILE)
    half_weights = {name: tensor.half() if tensor.ndim == 2 else tensor for name, tensor in weights.items()}
    serialization.write_tensors(directory / serialization.WEIGHTS_FILE, half_weights)
    write_packaged_reference()


def write_packaged_reference():
    """Overwrite the reference shape of `humans` with a training body, as the packaged weights describe it."""
    (RUNS["humans"] / REFERENCE_FILE).unlink(missing_ok=True)
    body = next(iter(load_bodies().values()))
    write_reference(RUNS["humans"], body, se.load_run("humans").describe, "human body")


def measure_generalisation(directory, steps, augment_count, should_package):
    """Print the errors of a run on FAUST_r and of `humans`, which is retrained if `should_package`."""
    options = {"store": directory / "shapes.store"}
    datasets = create_test_datasets(options)

    def train_model(name, steps):
        run_directory = directory / "runs" / name
        return se.api.train(name, run_directory, augment=augment_count, steps=steps, resume=True, **options)

    if should_package:
        write_packaged_run(train_model("bodies", PACKAGED_STEPS))
    runs = train_model("faust", steps), "humans"
    print_row("Test shapes", "Trained on FAUST_r", "`humans`, trained on bodies", "Resampling alone")
    print_row(*["---"] * 4)
    for title, name in datasets.items():
        is_resampled = title in DAMAGED and DAMAGED[title][0] in ("remesh", "clouds")
        errors = (compute_error(run, name, options) for run in runs)
        print_row(title, *errors, compute_resampling_error(title, options) if is_resampled else "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--augment", type=int, default=12)
    parser.add_argument("--package", action="store_true", help="also retrain `humans`")
    parser.add_argument("--out", type=Path, default=Path("runs/generalisation"))
    arguments = parser.parse_args()
    print_setting("torch")
    measure_generalisation(arguments.out.resolve(), arguments.steps, arguments.augment, arguments.package)
