"""The relative difference between the first 30 eigenvalues of 5,000-point clouds and of their meshes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shape_engine as se
from benchmarks.harness import DATA, print_row

SPECS = ("eigenbasis:k=31", "anisotropic:alpha=10,angles=8,k=31")
# Every subject, each in a different pose.
BODIES = [DATA / "bodies" / f"body_{11 * index:03}.ply" for index in range(10)]


def compute_differences(cloud, mesh):
    """Return, for each of SPECS, the median relative difference of the non-zero eigenvalues."""
    return [np.median(abs(cloud[spec].values[..., 1:] / mesh[spec].values[..., 1:] - 1)) for spec in SPECS]


def compare_spectra(store):
    """Print a row for each sampling method, using a new store at the path `store`."""
    print_row(
        "Sampling", "Isotropic, median", "worst body", "Anisotropic, median", "worst body", "Bodies within 5%"
    )
    print_row(*["---"] * 6)
    se.api.ingest(BODIES, "bodies", store=store, ops=SPECS)
    meshes = se.open(store).dataset("bodies")
    for method in ("farthest", "uniform"):
        se.api.derive("clouds", "bodies", method, store=store, sampling=method, ops=SPECS)
        pairs = zip(se.open(store).dataset(method).values(), meshes.values(), strict=True)
        differences = np.array([compute_differences(cloud, mesh) for cloud, mesh in pairs])
        cells = (f"{statistic(column):.1%}" for column in differences.T for statistic in (np.median, np.max))
        print_row(method, *cells, f"{(differences < 0.05).all(axis=1).sum()} of {len(differences)}")


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        compare_spectra(Path(temporary_directory) / "shapes.store")
