"""Each refinement on ground-truth maps with 20% of their matches randomized, or on a run's maps."""

import argparse
import time
import tracemalloc
from typing import NamedTuple

import numpy as np
import trimesh

import shape_engine as se
from benchmarks.accuracy.axiomatic import FAUST, describe_shape
from benchmarks.harness import DATA, print_row, print_setting
from shape_engine.errors import EngineError
from shape_engine.match import REFINEMENTS, Described, SurfaceMap
from shape_engine.match.refinement.neighbourhoods import find_nearest_marked


class Pair(NamedTuple):
    """Two shapes with their ground truth.

    Attributes:
        ground_truth: For each vertex of the cleaned source, its match on the cleaned target.
            An unlabelled vertex has the match of the nearest labelled one.
        points: The labelled vertices of the cleaned source, at which maps are scored.
        matches: For each of `points`, its match in the target's file.
    """

    source: Described
    target: Described
    ground_truth: np.ndarray
    points: np.ndarray
    matches: np.ndarray

    @classmethod
    def from_shapes(cls, shapes, points, matches):
        """Build a pair from two shapes and the corresponding vertex indices of their files."""
        source, target = map(describe_shape, shapes)
        points, ground_truth = source.surface.surface_index[points], np.full(len(source.surface.vertices), -1)
        ground_truth[points] = target.surface.surface_index[matches]
        return cls(
            source,
            target,
            ground_truth[find_nearest_marked(source.surface, ground_truth >= 0)],
            points,
            matches,
        )

    def compute_error(self, targets):
        """Return the mean geodesic error x100 of the vertex map `targets`, at about 1,000 of `points`."""
        surface, scored = self.target.surface, slice(None, None, max(len(self.points) // 1000, 1))
        predicted = surface.source_index[targets[self.points[scored]]]
        return 100 * float(se.match.geodesic_errors(surface, predicted, self.matches[scored]).mean())

    def refine_noisy_map(self, method):
        """Replace 20% of the ground truth by random vertices, and return the refined vertex map."""
        rng, count = np.random.default_rng(0), len(self.ground_truth)
        outliers = rng.integers(len(self.target.surface.vertices), size=count)
        noisy_map = SurfaceMap(
            np.where(rng.random(count) < 0.2, outliers, self.ground_truth), np.ones(count, np.float32)
        )
        return se.match.refine(self.source, self.target, noisy_map, method).targets


def load_faust_pair(*indices):
    """Load the FAUST_r shapes at two `indices`."""
    names = [f"tr_reg_{index:03}" for index in indices]
    ground_truth = (np.loadtxt(FAUST / "corres" / f"{name}.vts", dtype=int) - 1 for name in names)
    return Pair.from_shapes([se.read(FAUST / f"{name}.off") for name in names], *ground_truth)


def load_body_pair(*indices, subdivisions=0):
    """Load the bodies at two `indices`, whose ground truth is the identity."""
    shapes = [se.read(DATA / "bodies" / f"body_{index:03}.ply") for index in indices]
    for _ in range(subdivisions):
        shapes = [se.Shape(*trimesh.remesh.subdivide(shape.vertices, shape.faces)) for shape in shapes]
    return Pair.from_shapes(shapes, *[np.arange(len(shapes[0].vertices))] * 2)


def measure_noisy_maps(title, pairs):
    """Print the error and the cost of each refinement on noisy maps of `pairs`."""
    print_row(title, "error x100", "times lower", "exact", "CPU seconds", "peak MB")
    print_row(*["---"] * 6)
    warmup_pair = load_faust_pair(0, 1)
    for method in REFINEMENTS:
        warmup_pair.refine_noisy_map(method)
        tracemalloc.start()
        start_time = time.process_time()
        maps = [pair.refine_noisy_map(method) for pair in pairs]
        seconds, peak = (time.process_time() - start_time) / len(pairs), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        error = np.mean([pair.compute_error(targets) for pair, targets in zip(pairs, maps, strict=True)])
        exact = np.mean(
            [np.mean(targets == pair.ground_truth) for pair, targets in zip(pairs, maps, strict=True)]
        )
        if method == "none":
            unrefined_error = error
        ratio = f"{unrefined_error / error:.1f}" if error else "exact"
        print_row(method, error, ratio, f"{exact:.1%}", seconds, peak >> 20)
    print()


def measure_run(options):
    """Print the errors of a run's maps after each refinement in `options.methods`."""
    print_row("refinement", "error x100", "exact", "error on the reference", "exact there")
    print_row(*["---"] * 5)
    for method in options.methods:
        try:
            summary = se.api.evaluate(
                options.run,
                options.dataset,
                store=options.store,
                split=options.split,
                pairs=options.pairs,
                refine=method,
            ).summary()
        except EngineError as error:
            print_row(method, error, "", "", "")
            continue
        cells = [method]
        for metrics in (summary, summary.get("reference") or {}):
            cells += [
                metrics.get("mean_geodesic_error", ""),
                f"{metrics['exact']:.2%}" if "exact" in metrics else "",
            ]
        print_row(*cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true", help="a pair with 110,000 vertices each")
    parser.add_argument("--run")
    parser.add_argument("--dataset")
    parser.add_argument("--store")
    parser.add_argument("--split", default="test")
    parser.add_argument("--pairs", type=int, default=20)
    parser.add_argument("--methods", nargs="+", default=REFINEMENTS)
    arguments = parser.parse_args()
    print_setting("numba")
    if arguments.run:
        measure_run(arguments)
    elif arguments.large:
        measure_noisy_maps("bodies, subdivided twice", [load_body_pair(12, 47, subdivisions=2)])
    else:
        measure_noisy_maps(
            "FAUST_r, 4 pairs", [load_faust_pair(*pair) for pair in ((2, 31), (48, 16), (65, 23), (54, 57))]
        )
        measure_noisy_maps("bodies, 2 pairs", [load_body_pair(*pair) for pair in ((3, 38), (66, 21))])
