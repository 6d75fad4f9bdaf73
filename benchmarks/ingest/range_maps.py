"""Ten range maps of each body compared with its k=64 eigenbasis, in memory and as commands."""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting
from shape_engine.ingest.derive.label_transfer import LabelTransfer, find_nearest_vertices
from shape_engine.ingest.derive.parent import Parent
from shape_engine.ingest.derive.transforms.range_maps import RangeMaps
from shape_engine.ops import CleanedSurface, Eigenbasis, GroundTruth, Operators, Placement

BODIES = DATA / "bodies"


def derive_range_maps(shape, surface):
    """Yield what a worker derives: each raster mesh, its barycentric map and its ground truth."""
    parent, derivation, rng = Parent(shape, surface), RangeMaps(), np.random.default_rng(0)
    label_transfer = LabelTransfer(parent, GroundTruth(surface.source_index, surface.source_index))
    for view in range(derivation.views):
        child = derivation(parent, rng, view)
        yield (
            child.shape,
            parent.make_parentage(child.locations),
            label_transfer.transfer_to(find_nearest_vertices(parent, child)),
        )


def time_in_memory(path):
    """Return the seconds for one body's range maps and for its eigenbasis, both from its cleaned surface."""
    operators = Operators(se.read(path), Placement())
    surface = operators.cleaned(CleanedSurface())
    map_seconds, basis_seconds = measure_best_times(
        lambda: list(derive_range_maps(operators.shape, surface)),
        lambda: operators.cleaned(Eigenbasis(64)),
        repeats=1,
    )
    return {"maps": map_seconds, "bases": basis_seconds}


def time_commands():
    with TemporaryDirectory() as directory:

        def time_command(*arguments, dataset="bodies"):
            started = time.perf_counter()
            command = [sys.executable, "-m", "shape_engine", *arguments, "--dataset", dataset]
            subprocess.run([*command, "--store", Path(directory, "store")], check=True, capture_output=True)
            return time.perf_counter() - started

        time_command("ingest", BODIES, "--labels", "identity")
        map_seconds = time_command("derive", "range-maps", "--to", "scans")
        return map_seconds, *(
            time_command("compute", "--op", "eigenbasis:k=64", dataset=name) for name in ("bodies", "scans")
        )


def main():
    paths = sorted(BODIES.glob("*.ply"))
    print_setting("numba", "distributed")
    print_row("", f"{10 * len(paths):,} range maps (s)", f"{len(paths)} eigenbases (s)", "ratio")
    print_row(*["---"] * 4)
    seconds = Counter()
    with threadpool_limits(1):
        time_in_memory(paths[0])
        for path in paths:
            seconds.update(time_in_memory(path))
    print_row("in memory, one core", seconds["maps"], seconds["bases"], seconds["maps"] / seconds["bases"])
    map_seconds, body_seconds, scan_seconds = time_commands()
    for title, basis_seconds in (
        ("`engine derive` and `engine compute`, all cores", body_seconds),
        ("the same, against the range maps' own eigenbases", scan_seconds),
    ):
        print_row(title, map_seconds, basis_seconds, map_seconds / basis_seconds)


if __name__ == "__main__":
    main()
