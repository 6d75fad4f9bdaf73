"""Every command and public function at one size and at ten times that size, in CPU time on one thread.

A command runs in this process, so its row also times its function in `api`, and excludes the start-up
that `benchmarks.commands.startup` times. Its workers are included, with their start-up.
"""

import argparse
import io
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from fnmatch import fnmatch
from functools import cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import shape_engine as se
from benchmarks.commands.growth_inputs import (
    Clock,
    CommitInputs,
    EntryInputs,
    NoInputs,
    ShapeInputs,
    StepInputs,
    VertexInputs,
)
from benchmarks.harness import print_row, print_setting
from shape_engine import match, train
from shape_engine.cli.main import main as engine

# Fields in braces are attributes of the inputs, and --store is appended if the inputs have a store.
COMMANDS = [
    (StepInputs, "demo --steps {size} --out {directory}/demo{new_name} --store {directory}/../demo.store"),
    (ShapeInputs, "ingest {files} --dataset d --labels identity --workers 1 --store {output_path}"),
    (VertexInputs, "ingest {files[0]} --dataset d --op wks --workers 1 --store {output_path}"),
    (ShapeInputs, "compute --dataset d --op hks:count=1{next_index} --workers 1"),
    (ShapeInputs, "derive range-maps --views 1 --dataset d --to {new_name} --workers 1"),
    (VertexInputs, "derive remesh --dataset d --to {new_name} --workers 1"),
    (EntryInputs, "ls d"),
    (EntryInputs, "show d"),
    (CommitInputs, "log d"),
    (CommitInputs, "diff d"),
    (EntryInputs, "diff d"),
    (CommitInputs, "tag d {new_name}"),
    (CommitInputs, "branch d {new_name}"),
    (EntryInputs, "merge {merge_arguments}"),
    (EntryInputs, "rm d@{new_branch} *3"),
    (EntryInputs, "copy d --to {output_path}"),
    (CommitInputs, "copy d --to {output_path} --history"),
    (EntryInputs, "verify"),
    (CommitInputs, "verify"),
    (EntryInputs, "gc"),
    (CommitInputs, "gc"),
    (ShapeInputs, "export --dataset d --out {output_path}"),
    (VertexInputs, "export --dataset d --out {output_path}"),
    (NoInputs, "ops"),
    (NoInputs, "models"),
    (StepInputs, "train --dataset d --steps {size} --refine none --out {output_path}"),
    (ShapeInputs, "train --dataset d --steps 1 --refine none --out {output_path}"),
    (ShapeInputs, "eval {run} --dataset d --split all --pairs {size}"),
    (VertexInputs, "eval wks --dataset d --split all"),
    (VertexInputs, "match {files[0]} {files[1]} --run {run} --out {output_path}"),
    (VertexInputs, "match {files[0]} {files[1]} --out {output_path} --carry {output_path}.ply"),
    (VertexInputs, "describe {files[0]} --run {run} --out {output_path}"),
    (ShapeInputs, "search {files}/0.off --dataset d"),
    (ShapeInputs, "search {files}/0.off --dataset d --run {run}"),
    (ShapeInputs, "report {run} --dataset d --split all --pairs {size} --out {output_path}.html"),
    (VertexInputs, "report wks --dataset d --split all --out {output_path}.html"),
    (VertexInputs, "view {files[0]} --op wks --out {output_path}.png"),
]


def run_backward(layer, *arguments):
    layer(*arguments).sum().backward()


def sample_stream(stream, dataset):
    return list(islice(stream(dataset, points=64, prefetch=0), len(dataset)))


def run_chart_layers(data):
    indptr, indices, weights = data.make_sparse_matrix()
    terms = train.compute_gaussian_terms(train.embed_polar_coordinates(weights, weights), weights)
    inputs = {"charts.indptr": indptr, "charts.indices": indices, "charts.terms": terms}
    run_backward(train.MixtureConvolution(32, 32), data.x, *train.charts_of(inputs))


# Each row is named after the functions that it calls.
VERTEX_JOBS = {
    "read": lambda data: se.read(data.files[0]),
    "Shape": lambda data: se.Shape(data.shapes[0].vertices, data.shapes[0].faces),
    "compute": lambda data: se.compute(data.shapes[0], "wks"),
    "compute (exact geodesics)": lambda data: se.compute(data.shapes[0], "geodesics"),
    "compute (exact diameter)": lambda data: se.compute(data.shapes[0], "diameter"),
    "Record": lambda data: (data.record.shape, data.record.truth, data.record["eigenbasis"]),
    "Run": lambda data: data.loaded_run.describe(data.record),
    "nearest_rows": lambda data: match.nearest_rows(
        data.bases[0][:, :20] @ data.matrix, data.bases[1][:, :20]
    ),
    "predicted_map": lambda data: match.predicted_map(*data.pair),
    "refined_map list_candidate_refinements": lambda data: match.refined_map(
        *data.pair, match.list_candidate_refinements(*data.pair)[0]
    ),
    **{
        f"refine ({method})": lambda data, method=method: match.refine(*data.pair, data.surface_map, method)
        for method in match.REFINEMENTS[1:]
    },
    "unlearned_map": lambda data: match.unlearned_map(*data.pair),
    "geodesic_errors": lambda data: match.geodesic_errors(
        data.surfaces[1], data.surface_map.targets, np.arange(data.size)
    ),
    "functional_map": lambda data: match.functional_map(data.surface_map.targets, *data.bases),
    "vertex_map": lambda data: match.vertex_map(data.matrix, *data.bases[:2]),
    "likeliest_vertices": lambda data: match.likeliest_vertices(data.matrix, *data.spectra),
    "spectral_icp": lambda data: match.spectral_icp(data.matrix, *data.bases),
    "zoomout": lambda data: match.zoomout(data.matrix, *data.bases, 60, 10),
    "product_manifold_filter": lambda data: match.product_manifold_filter(
        data.surface_map.targets, *data.surfaces
    ),
    "map_outliers": lambda data: match.map_outliers(data.surface_map.targets, *data.surfaces),
    "repaired_map": lambda data: match.repaired_map(data.surface_map.targets, *data.surfaces, data.spectra),
    "sparse_matches": lambda data: match.sparse_matches(*data.surface_map, *data.surfaces),
    "regularised_functional_map": lambda data: match.regularised_functional_map(
        data.matrix, *data.spectra, *data.matches
    ),
    "composed_map": lambda data: match.composed_map(*data.labels),
    "composed_functional_map": lambda data: match.composed_functional_map(*data.labels, *data.spectra),
    "fit_functional_map coefficients laplacian_penalties": lambda data: match.fit_functional_map(
        *(match.coefficients(data.pair[0].descriptors, *spectrum[1:]) for spectrum in data.spectra),
        match.laplacian_penalties(*(spectrum.values for spectrum in data.spectra)),
    ),
    "landmark_functions": lambda data: match.landmark_functions(
        np.arange(8), *data.spectra[0][:2], np.ones(2)
    ),
    "product_operators": lambda data: match.product_operators(data.bases[0][:, :8], *data.bases[1:]),
    "orientation_operators": lambda data: match.orientation_operators(
        data.bases[0][:, :8], data.bases[0], data.surfaces[0].triangles
    ),
    "to_tensors": lambda data: train.to_tensors(data.record, ["wks", "eigenbasis"]),
    "to_pyg": lambda data: train.to_pyg(data.record, ["wks", "laplacian"]),
    "LandmarkNetwork": lambda data: run_backward(*data.make_network("landmarks")),
    "LandmarkFrames": lambda data: run_backward(
        train.LandmarkFrames(32, 32, 16), data.x, *data.x.detach()[:, :6].chunk(2, dim=1), data.spectrum.mass
    ),
    "DiffusionDescriptor": lambda data: run_backward(*data.make_network("diffusion")),
    "DiffusionNet spectrum_of": lambda data: run_backward(*data.make_network("diffusionnet")),
    "Stack matrix_of": lambda data: run_backward(*data.make_network("chebnet")),
    "MixtureConvolution extract_patches charts_of "
    "compute_gaussian_terms embed_polar_coordinates": run_chart_layers,
    "GeodesicConvolution AngularMaxPooling": lambda data: run_backward(
        train.AngularMaxPooling(), train.GeodesicConvolution(32, 32, 2, 4)(data.x, data.make_sparse_matrix(8))
    ),
    "PatchConvolution": lambda data: run_backward(
        train.PatchConvolution(32, 32, 8), data.x, data.make_sparse_matrix(8)
    ),
    "ChebyshevConvolution": lambda data: run_backward(
        train.ChebyshevConvolution(32, 32), data.x, data.make_sparse_matrix()
    ),
    "GradientFeatures": lambda data: run_backward(
        train.GradientFeatures(32), data.x, data.make_sparse_matrix(2)
    ),
    "Pooling": lambda data: run_backward(train.Pooling(), data.x, data.make_sparse_matrix()),
    "AnisotropicFilter": lambda data: run_backward(train.AnisotropicFilter(8, 32), data.x),
    "Standardisation": lambda data: run_backward(train.Standardisation(32), data.x),
    "Covariance": lambda data: run_backward(train.Covariance(), data.x, data.spectrum.mass),
    "HeatDiffusion": lambda data: run_backward(
        train.HeatDiffusion(32, 32, 1), data.x, data.spectrum.values[None], *data.spectrum[1:]
    ),
    **{
        layer.__name__: lambda data, layer=layer, sizes=sizes: run_backward(
            layer(*sizes), data.x, data.spectrum
        )
        for layer, *sizes in [
            (train.LearnedDiffusion, 32),
            (train.SpectralConvolution, 32, 32, 128),
            (train.SplineConvolution, 32, 32, 16, 1000.0),
            (train.WindowedConvolution, 32, 32, 16, 0.4),
            (train.LearnedWindowConvolution, 32, 32, 16, 0.4, 16, 1000.0),
        ]
    },
    "siamese_loss": lambda data: run_backward(
        train.siamese_loss, data.x, data.x.flip(0), data.x.flip(1), 0.5, 1.0
    ),
    # The loss compares all pairs of rows, so the row count grows with the square root of the size.
    "info_nce_loss": lambda data: run_backward(
        train.info_nce_loss, *[data.x[: int(10 * data.size**0.5)]] * 2, 1.0
    ),
    "label_loss": lambda data: run_backward(
        train.label_loss, data.x, data.x[:1000], data.x[:1000, 0], torch.arange(data.size) % 1000
    ),
}
FUNCTIONS = [
    *((VertexInputs, name, job) for name, job in VERTEX_JOBS.items()),
    (EntryInputs, "open Store", lambda data: se.open(data.store).dataset("d")["shape 7"].shape),
    (EntryInputs, "Dataset", lambda data: se.open(data.store).dataset("d").names("train")),
    (ShapeInputs, "ShapeDataset", lambda data: list(train.ShapeDataset(data.dataset, ["wks"]))),
    (ShapeInputs, "PairStream", lambda data: sample_stream(train.PairStream, data.dataset)),
    (ShapeInputs, "LabelStream", lambda data: sample_stream(train.LabelStream, data.dataset)),
    (ShapeInputs, "TripletStream", lambda data: sample_stream(train.TripletStream, data.classified_dataset)),
    (ShapeInputs, "load_run", lambda data: se.load_run(data.run)),
    (NoInputs, "get_model_specs", lambda _: train.get_model_specs("default")),
]
# Modules, plain data and base classes.
UNTIMED_NAMES = """api match ops train EngineError Described REFINEMENTS Spectrum SurfaceMap Architecture
Settings Labelled Pair Triplet Neighbours SparseMatrix Network BatchedNetwork TensorNetwork"""


def make_command_job(line):
    def run_command(data):
        store_option = " --store {store}" if "--store" not in line and hasattr(type(data), "store") else ""
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            status = engine.main(shlex.split((line + store_option).format_map(data)), standalone_mode=False)
        assert not status, line

    return run_command


def check_coverage():
    commands = {line.split()[0] for _, line in COMMANDS}
    functions = {word for _, name, _ in FUNCTIONS for word in name.split()} | set(UNTIMED_NAMES.split())
    missing = set(engine.commands) - commands
    missing |= set(se.api.__all__) - commands - functions - {"evaluate"}
    missing |= {*se.__all__, *match.__all__, *train.__all__, "Store", "Dataset", "Record"} - functions
    if missing:
        sys.exit(f"These have no row in {__file__}: {', '.join(sorted(missing))}")


def measure_seconds(job, inputs, min_repeats):
    """Return the minimum time over `min_repeats` runs, or over up to five for a quick job."""
    times = []
    while len(times) < min_repeats or (len(times) < 5 and sum(times) < 0.2):
        started = Clock.read()
        job(inputs)
        times.append(Clock.read() - started)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["*"], help="commands or functions; * and ? are wildcards"
    )
    parser.add_argument("--skip", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--scale", type=float, default=1, help="multiplies both sizes")
    options = parser.parse_args()
    check_coverage()
    rows = [(input_class, format_title(line), make_command_job(line)) for input_class, line in COMMANDS]
    rows += FUNCTIONS
    torch.set_num_threads(1)
    print_setting("numpy", "numba", "torch")
    print_row("Job", "Small input", "ms", "ms at ten times that", "Growth")
    print_row(*["---"] * 5)
    with TemporaryDirectory() as root, threadpool_limits(1):

        @cache
        def get_inputs(input_class, size):
            (directory := Path(root, f"{input_class.__name__}{size}")).mkdir()
            return input_class(size, directory)

        ShapeInputs.shared = get_inputs(ShapeInputs, ShapeInputs.base_size)
        for input_class, name, job in rows:
            if has_matching_word(name, options.names) and not has_matching_word(name, options.skip):
                size = round(input_class.base_size * options.scale)
                # A first run may also import, compile or fill a cache.
                small = measure_seconds(job, get_inputs(input_class, size), 2)
                large = measure_seconds(job, get_inputs(input_class, 10 * size), 1)
                if large > 15 * small:
                    large = min(large, measure_seconds(job, get_inputs(input_class, 10 * size), 1))
                label = input_class.unit and f"{size:,} {input_class.unit}"
                print_row(
                    f"`{name}`", label, f"{1e3 * small:,.1f}", f"{1e3 * large:,.1f}", f"{large / small:.1f}"
                )


def format_title(line):
    """Return the command's name, with only the arguments that distinguish it from other rows."""
    words = [word for word in line.split()[1:] if word in ("--run", "--history", "range-maps", "remesh")]
    return " ".join(["engine", line.split()[0], *words])


def has_matching_word(name, patterns):
    return any(fnmatch(word, pattern) for word in name.split() for pattern in patterns)


if __name__ == "__main__":
    main()
