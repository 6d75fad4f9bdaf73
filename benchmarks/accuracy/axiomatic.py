"""Axiomatic matching of FAUST_r's 190 test pairs, scored by an independent script."""

import argparse
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from shape_engine.io.writers.vertex_arrays import write_map

FAUST = DATA / "faust_r"
SCORER = DATA.parent / "tools" / "score_maps.py"


def describe_shape(shape):
    """Return the matching input of `shape`. Its eigenbasis is computed now, so that timings exclude it."""
    operators = se.ops.Operators(shape, se.ops.Placement())
    operators.cleaned(se.ops.Eigenbasis())
    return se.match.Described(operators.cleaned(se.ops.CleanedSurface()), operators)


def measure_error(map_directory, first, count):
    """Print the mean error and CPU time over all pairs of `count` shapes, starting at index `first`."""
    paths = sorted(FAUST.glob("*.off"))[first : first + count]
    shapes = {path.stem: describe_shape(se.read(path)) for path in paths}
    start_time = time.process_time()
    for (target_name, target), (source_name, source) in combinations(shapes.items(), 2):
        vertex_map = se.match.unlearned_map(source, target).on_files(source.surface, target.surface).targets
        write_map(map_directory / f"{source_name}__{target_name}.txt", vertex_map)
    seconds = (time.process_time() - start_time) / (count * (count - 1) / 2)
    command = [sys.executable, SCORER, FAUST, map_directory, f"--first={first}", f"--count={count}"]
    error = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[0]
    print_row("shapes", "mean geodesic error x100", "CPU seconds per pair, excluding the eigenbases")
    print_row("---", "---", "---")
    print_row(f"{first} to {first + count - 1}", error, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=80)
    parser.add_argument("--count", type=int, default=20)
    arguments = parser.parse_args()
    print_setting("numba")
    with TemporaryDirectory() as temporary_directory:
        measure_error(Path(temporary_directory), arguments.first, arguments.count)
