"""Matching with clutter or at an unknown scale, and how well `quality` separates good maps from failed ones.

With --calibrate, only validation people and training animals are used, and the weights of the logistic model
in `shape_engine.match.quality` are fitted and printed.
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.stats import mannwhitneyu

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from shape_engine.errors import ShapeError
from shape_engine.ingest.derive.transforms.clouds import Clouds
from shape_engine.ingest.derive.transforms.cuts import Cuts
from shape_engine.ingest.derive.transforms.holes import Holes
from shape_engine.ingest.derive.transforms.range_maps import RangeMaps
from shape_engine.match.axiomatic import compute_axiomatic_maps
from shape_engine.match.prediction import predict_targets
from shape_engine.match.quality import MIN_GOOD_QUALITY, measure_fit
from tests.support.clutter import add_floor, add_inner_wall
from tests.support.parents import clean_shape, derive_child

# Mean geodesic errors x100. Maps between these limits are neither good nor failed.
MAX_GOOD_ERROR, MIN_FAILED_ERROR = 5.0, 10.0
BODY_SQUARE_METRES = 1.85
DERIVATIONS = {"cuts": Cuts(), "holes": Holes(), "scans": RangeMaps(views=1, up="y"), "clouds": Clouds()}
load_run = cache(se.load_run)


class LabelledShape(NamedTuple):
    """A shape, and its vertex for each label; -1 where it lacks the label."""

    shape: se.Shape
    vertices: np.ndarray


def read_remeshed(directory, name):
    vertices = np.loadtxt(DATA / directory / "corres" / f"{name}.vts", int) - 1
    return LabelledShape(se.read(DATA / directory / f"{name}.off"), vertices)


def read_people(is_calibration):
    indices = range(70, 80) if is_calibration else range(80, 100)
    return [read_remeshed("faust_r", f"tr_reg_{index:03}") for index in indices]


def read_animals(is_calibration):
    with (DATA / "smal_r" / "splits.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["split"] == "train") == is_calibration]
    return [read_remeshed("smal_r", row["name"]) for row in rows[:: 2 if is_calibration else 1]]


def read_bones():
    bones = []
    for path in sorted((DATA / "mandibles" / "meshes").glob("*.ply"))[5:13]:
        shape, landmark_path = se.read(path), DATA / "mandibles" / "landmarks" / f"{path.stem}.fcsv"
        points = np.loadtxt(landmark_path, delimiter=",", usecols=(1, 2, 3))
        bones.append(LabelledShape(shape, KDTree(shape.vertices).query(points)[1]))
    return bones


def sample_pairs(shapes, count):
    pairs = list(combinations(shapes, 2))
    return [pairs[index] for index in np.random.default_rng(0).permutation(len(pairs))[:count]]


def derive_labelled(labelled, kind, seed):
    parent, child = derive_child(DERIVATIONS[kind], labelled.shape, seed)
    nearest = parent.triangles[child.locations.triangle, child.locations.weights.argmax(axis=1)]
    children = np.full(len(parent.vertices), -1)
    children[nearest] = np.arange(len(nearest))
    return LabelledShape(child.shape, children[clean_shape(labelled.shape).surface_index[labelled.vertices]])


def compute_error(vertex_map, source, target):
    """Return the mean geodesic error x100 of a map between two files."""
    is_present = source.vertices >= 0
    predicted, expected = vertex_map[source.vertices[is_present]], target.vertices[is_present]
    return 100 * float(se.match.geodesic_errors(clean_shape(target.shape), predicted, expected).mean())


def measure_robustness(people, pair_count):
    """Print the mean error with each defect, and on the same pairs without it."""
    run, errors = load_run("humans"), defaultdict(list)
    for seed, (source, target) in enumerate(sample_pairs(people, pair_count)):
        prepared_target, area_scale = run.prepare_shape(target.shape), clean_shape(source.shape).scale
        metre = 1 / area_scale / BODY_SQUARE_METRES**0.5

        def score_match(method, labelled, prepared_target=prepared_target, target=target, **options):
            if method == "no run":
                return compute_error(se.api.match(labelled.shape, target.shape), labelled, target)
            result = run.compute_match(run.prepare_shape(labelled.shape, **options), prepared_target)
            return compute_error(result.targets, labelled, target)

        cluttered = {f"a floor of {size} m": add_floor(source.shape, size * metre, 1) for size in (1, 3)}
        cluttered["an inner wall"] = add_inner_wall(source.shape, 0.004 * metre)
        for method in "humans", "no run":
            baseline = score_match(method, source)
            for title, shape in cluttered.items():
                errors[title, method].append((baseline, score_match(method, source._replace(shape=shape))))
        for kind in "cuts", "holes":
            part = derive_labelled(source, kind, seed)
            rescaled = part._replace(shape=se.Shape(37 * part.shape.vertices, part.shape.faces))
            pair = score_match("humans", part, scale=area_scale), score_match("humans", rescaled)
            errors[f"{kind} at an unknown scale", "humans"].append(pair)
    print_row(f"Defect, {pair_count} pairs", "Method", "Error without it", "With it", "Ratio", "Worst pair")
    print_row(*["---"] * 6)
    for (title, method), pairs in errors.items():
        baseline, error = np.transpose(pairs)
        print_row(
            title, method, baseline.mean(), error.mean(), error.sum() / baseline.sum(), max(error / baseline)
        )


def iter_maps(is_calibration, pair_count):
    """Yield the kind of shape, the method, the error, and the arguments of `measure_fit` for each map."""
    groups = {"people": read_people(is_calibration), "animals": read_animals(is_calibration)}
    groups |= {} if is_calibration else {"bones": read_bones()}

    @cache
    def describe_shape(method, shape):
        if method == "no run":
            return replace(describe_shape("wks", shape), descriptors=None)
        return load_run(method).described(shape)

    def make_row(kind, method, source, target, first=None):
        first, second = first or describe_shape(method, source.shape), describe_shape(method, target.shape)
        if method == "no run":
            maps = compute_axiomatic_maps(first, second, np.empty((0, 2), int))
        else:
            maps = predict_targets(first, second), predict_targets(second, first)
        vertex_map = second.surface.source_index[maps[0][first.surface.surface_index]]
        return kind, method, compute_error(vertex_map, source, target), (first.surface, second.surface, *maps)

    for kind, shapes in groups.items():
        # `described` rejects nothing, so `humans` on other shapes represents a poorly trained run.
        for method, count in ("no run", pair_count), ("humans", pair_count // 2), ("wks", pair_count // 6):
            for source, target in sample_pairs(shapes, count):
                yield make_row(kind, method, source, target)
    for seed, (source, target) in enumerate(sample_pairs(groups["people"], pair_count // 2)):
        part = derive_labelled(source, list(DERIVATIONS)[seed % len(DERIVATIONS)], seed)
        for scale in clean_shape(source.shape).scale, "area":
            yield make_row(
                "people", "humans", part, target, load_run("humans").described(part.shape, scale=scale)
            )


def compute_auc(positives, negatives):
    if not len(positives) or not len(negatives):
        return ""
    return float(mannwhitneyu(positives, negatives).statistic / (len(positives) * len(negatives)))


def print_separation(rows):
    """Print the area under the ROC curve, and the errors in each range of `quality`."""
    kinds, methods, errors = (np.array([row[column] for row in rows]) for column in range(3))
    qualities = np.array([measure_fit(*row[3]).quality for row in rows])
    is_good, is_failed = errors <= MAX_GOOD_ERROR, errors >= MIN_FAILED_ERROR
    subsets = {"all": np.ones(len(rows), bool)}
    subsets |= {name: column == name for column in (kinds, methods) for name in dict.fromkeys(column)}
    print_row("Maps", "Good", "Failed", "Between", "AUC, good against failed", "Good against all others")
    print_row(*["---"] * 6)
    for title, mask in subsets.items():
        counts = ((mask & item).sum() for item in (is_good, is_failed, ~is_good & ~is_failed))
        aucs = (
            compute_auc(qualities[mask & is_good], qualities[mask & item]) for item in (is_failed, ~is_good)
        )
        print_row(title, *counts, *aucs)
    print()
    print_row("Quality", "Good", "Between", "Failed", "Median error")
    print_row(*["---"] * 5)
    for low, high in (0.9, 1), (MIN_GOOD_QUALITY, 0.9), (0.1, MIN_GOOD_QUALITY), (0, 0.1):
        mask = (low < qualities) & (qualities <= high)
        counts = ((mask & item).sum() for item in (is_good, ~is_good & ~is_failed, is_failed))
        print_row(f"{low} to {high}", *counts, float(np.median(errors[mask])) if mask.any() else "")


def fit_logistic_model(rows):
    """Return the weight of rigidity and the bias, with a weak ridge penalty."""
    rows = [row for row in rows if not MAX_GOOD_ERROR < row[2] < MIN_FAILED_ERROR]
    fits, signs = [measure_fit(*row[3]) for row in rows], np.sign([MIN_FAILED_ERROR - row[2] for row in rows])
    features = np.array([(fit.rigidity, 1) for fit in fits])

    def compute_loss(weights):
        return np.logaddexp(0, -signs * (features @ weights)).sum() + 0.005 * weights[0] ** 2

    return minimize(compute_loss, np.zeros(2)).x


def count_rejected(shapes):
    rejected_count = 0
    for labelled in shapes:
        try:
            load_run("humans").prepare_shape(labelled.shape)
        except ShapeError:
            rejected_count += 1
    return f"{rejected_count} of {len(shapes)}"


def measure_rejection(is_calibration):
    """Print how many shapes of each kind `humans` rejects."""
    people = read_people(is_calibration)[::3]
    groups = {
        "animals": read_animals(is_calibration)[::3],
        "bones": [] if is_calibration else read_bones()[:2],
    }
    for kind in "scans", "clouds":
        groups[f"{kind} of people"] = [derive_labelled(item, kind, seed) for seed, item in enumerate(people)]
    print_row("Shapes", "Rejected by `humans`")
    print_row("---", "---")
    for title, shapes in groups.items():
        print_row(title, count_rejected(shapes))


if __name__ == "__main__":
    tables = ["robustness", "separation", "rejection"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calibrate", action="store_true")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--robustness-pairs", type=int, default=6)
    parser.add_argument("--separation-pairs", type=int, default=30)
    arguments = parser.parse_args()
    print_setting("torch")
    if "robustness" in arguments.tables:
        measure_robustness(read_people(arguments.calibrate), arguments.robustness_pairs)
    if "separation" in arguments.tables:
        map_rows = list(iter_maps(arguments.calibrate, arguments.separation_pairs))
        if arguments.calibrate:
            print("Weight of rigidity, and bias:", fit_logistic_model(map_rows).round(1))
        print_separation(map_rows)
    if "rejection" in arguments.tables:
        measure_rejection(arguments.calibrate)
