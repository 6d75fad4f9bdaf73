"""Descriptors and maps of ten mouse skulls with `--units mm`, with no units, and multiplied by 1,000."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting

DESCRIPTORS = ("hks", "wks", "relief")
BASELINE = "no units"


def ingest_variants(directory, paths, max_vertices):
    """Return the dataset of each variant, by description."""
    scaled_paths = [directory / f"{path.stem}.npz" for path in paths]
    for path, scaled_path in zip(paths, scaled_paths, strict=True):
        shape = se.read(path)
        np.savez(scaled_path, vertices=1000 * shape.vertices, faces=shape.faces)
    variants = {BASELINE: (paths, None), "--units mm": (paths, "mm"), "x 1,000": (scaled_paths, None)}
    store, datasets = directory / "store", {}
    for index, (variant, (sources, units)) in enumerate(variants.items()):
        options = {"units": units, "max_vertices": max_vertices, "ops": DESCRIPTORS, "workers": 1}
        report = se.api.ingest(sources, f"skulls{index}", store=store, **options)
        assert not report.failures, report.failures
        datasets[variant] = se.open(store).dataset(report.dataset)
    return datasets


def compute_max_difference(dataset, baseline, spec):
    """The largest difference at any vertex of any skull, relative to the descriptor's largest magnitude."""
    pairs = ((dataset[name][spec].values, baseline[name][spec].values) for name in baseline)
    return max(float(abs(actual - expected).max() / abs(expected).max()) for actual, expected in pairs)


def compare_variants(datasets):
    """Print how each variant differs from the baseline. Skulls are matched to the first, without a run."""
    baseline = datasets[BASELINE]
    target, *sources = baseline
    maps = {
        variant: np.concatenate([se.api.match(dataset[name], dataset[target]) for name in sources])
        for variant, dataset in datasets.items()
    }
    vertices = baseline[target].shape.vertices
    print_row(f"{len(baseline)} skulls", *DESCRIPTORS, "identical matches, %", "mean shift, mm")
    print_row(*["---"] * (3 + len(DESCRIPTORS)))
    for variant, dataset in datasets.items():
        if variant != BASELINE:
            differences = [compute_max_difference(dataset, baseline, spec) for spec in DESCRIPTORS]
            shifts = np.linalg.norm(vertices[maps[variant]] - vertices[maps[BASELINE]], axis=1)
            print_row(variant, *differences, f"{100 * (shifts == 0).mean():.3f}", float(shifts.mean()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10, help="the number of skulls")
    parser.add_argument("--max-vertices", type=int)
    arguments = parser.parse_args()
    print_setting("numba")
    skull_paths = sorted((DATA / "skulls" / "meshes").glob("*.ply"))[: arguments.count]
    with TemporaryDirectory() as temporary_directory:
        compare_variants(ingest_variants(Path(temporary_directory), skull_paths, arguments.max_vertices))
