"""The forest's accuracy on FAUST_r, on complete and damaged shapes, and its cost against scikit-learn's."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shape_engine as se
from benchmarks.accuracy.axiomatic import FAUST, describe_shape
from benchmarks.harness import get_peak_megabytes, print_row, print_setting
from shape_engine.train.models.forest.induction import grow_forest
from shape_engine.train.models.forest.split_functions import compute_wave_signatures, sample_wave_parameters

# Each of the ten poses once, over the eight training subjects.
TRAINING = (0, 11, 22, 33, 44, 55, 66, 77, 8, 19)
TEST = range(80, 100)
TREE_COUNT, MAX_DEPTH, LABEL_COUNT = 10, 12, 1000


def measure_accuracy(directory, pairs):
    """Print the errors of WKS and of the forest over `pairs` test pairs of each dataset."""
    store, names = directory / "shapes.store", [f"tr_reg_{index:03}" for index in (*TRAINING, *TEST)]
    files = [FAUST / f"{name}.off" for name in names]
    se.api.ingest(files, "whole", store=store, labels="vts", split="train=0:10,test=10:30", workers=1)
    print_row("symmetric error x100", "WKS", "forest", "forest, regularised")
    print_row(*["---"] * 4)
    for kind in ("whole", "cuts", "holes", "glue"):
        if kind != "whole":
            se.api.derive(kind, "whole", kind, store=store, workers=1)
        datasets = list(dict.fromkeys([kind, "whole"]))
        run = se.api.train(datasets, directory / kind, store=store, model="forest", refine="none", workers=1)
        scores = [
            se.api.evaluate(model, kind, store=store, pairs=pairs, refine=refine).summary()
            for model, refine in (("wks", "none"), (run, "none"), (run, "regularised"))
        ]
        print_row(kind, *(score["symmetric_geodesic_error"] for score in scores))


def read_labelled_vertices(index, suffix=".vts"):
    """Return the 0-based vertex of every fifth label of the shape at `index`."""
    return np.loadtxt(FAUST / "corres" / f"tr_reg_{index:03}{suffix}", dtype=int)[:: 5000 // LABEL_COUNT] - 1


def compute_samples(indices):
    """Return the forest's split functions at the labelled vertices of the shapes, and their labels."""
    features = []
    for index in indices:
        shape = describe_shape(se.read(FAUST / f"tr_reg_{index:03}.off"))
        basis = shape.operators.cleaned(se.ops.Eigenbasis())
        vectors = basis.vectors[shape.surface.surface_index[read_labelled_vertices(index)]]
        features.append(
            compute_wave_signatures(sample_wave_parameters(256, 128, 0), basis.values, vectors, basis.unit)
        )
    return np.concatenate(features), np.tile(np.arange(LABEL_COUNT), len(features))


def fit_forest(features, labels, label_count, tree_count=TREE_COUNT, max_depth=MAX_DEPTH):
    """Fit this package's forest, and return a function that predicts labels."""
    forest = grow_forest(features, labels, tree_count=tree_count, max_depth=max_depth)
    return lambda queries: forest.predict(queries, label_count, 1).indices


def fit_sklearn_forest(features, labels, label_count):
    """Fit scikit-learn's forest, and return a function that predicts labels."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(TREE_COUNT, max_depth=MAX_DEPTH, random_state=0)
    return forest.fit(features, labels).predict


def profile_fit(fit, features, labels, queries, *sizes):
    """Return the CPU seconds and the increase in peak megabytes of `fit`, and its labels for `queries`."""
    # Warm up, then reset the peak resident set size.
    fit(features[:50], labels[:50] % 5, 5)(queries[:5])
    Path("/proc/self/clear_refs").write_text("5")
    initial_peak, start_time = get_peak_megabytes(), time.process_time()
    predict = fit(features, labels, labels.max() + 1, *sizes)
    return time.process_time() - start_time, get_peak_megabytes() - initial_peak, predict(queries)


def profile_in_subprocess(*arguments):
    """Run `profile_fit` in a new process, so that its peak memory is independent of earlier fits."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(profile_fit, *arguments).result()


def measure_cost():
    """Print the time, memory and accuracy of both forests, and the cost of a much larger problem."""
    (features, labels), (queries, expected) = compute_samples(TRAINING), compute_samples(TEST[::4])
    surface = describe_shape(se.read(FAUST / "tr_reg_000.off")).surface
    direct, symmetric = read_labelled_vertices(0), read_labelled_vertices(0, ".sym.vts")
    print_row(
        f"{len(features)} samples, {LABEL_COUNT} labels",
        "seconds",
        "MB",
        "right label",
        "symmetric error x100",
    )
    print_row(*["---"] * 5)
    for name, fit in (("scikit-learn", fit_sklearn_forest), ("ours", fit_forest)):
        seconds, megabytes, predicted = profile_in_subprocess(fit, features, labels, queries)
        errors = [
            se.match.geodesic_errors(surface, direct[predicted], vertices[expected])
            for vertices in (direct, symmetric)
        ]
        accuracy = np.mean(predicted == expected)
        print_row(name, seconds, f"{megabytes:.1f}", f"{accuracy:.1%}", 100 * np.minimum(*errors).mean())
    # Split each label into 50, whose features differ only by noise.
    noise = np.random.default_rng(0).normal(1, 0.02, (50 * len(features), 1)).astype(np.float32)
    noisy_features = np.repeat(features, 50, axis=0) * noise
    labels = np.tile(np.arange(50 * LABEL_COUNT), len(TRAINING))
    seconds, megabytes, _ = profile_in_subprocess(fit_forest, noisy_features, labels, queries, 4, 16)
    print_row(
        "ours: 500,000 samples, 50,000 labels, 4 trees of depth 16", seconds, f"{megabytes:.1f}", "", ""
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "cost"])
    parser.add_argument("--pairs", type=int, default=40)
    arguments = parser.parse_args()
    print_setting("numba", "scikit-learn")
    with TemporaryDirectory() as temporary_directory:
        if arguments.part == "cost":
            measure_cost()
        else:
            measure_accuracy(Path(temporary_directory), arguments.pairs)
