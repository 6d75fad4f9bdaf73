"""`engine match` as a whole command: two small files, compared with `import torch`, and two large scans."""

import argparse
import compileall
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting

FILES = [DATA / "faust_r" / f"tr_reg_{number:03}.off" for number in (64, 77)]


def make_scan(shape, count):
    """Return the shape as a noisy, irregular mesh of `count` vertices."""
    rng = np.random.default_rng(0)
    vertices, faces = shape.vertices, shape.faces
    while 4 * len(vertices) <= count:
        vertices, faces = trimesh.remesh.subdivide(vertices, faces)
    split, unsplit = np.split(rng.permutation(faces), [count - len(vertices)])
    new_vertices = np.einsum("fc,fcx->fx", rng.dirichlet([8, 8, 8], len(split)), vertices[split])
    new_indices = len(vertices) + np.arange(len(split))
    fans = [np.column_stack([split[:, corner - 1], split[:, corner], new_indices]) for corner in range(3)]
    scan = trimesh.Trimesh(np.vstack([vertices, new_vertices]), np.vstack([unsplit, *fans]), process=False)
    scan.vertices += rng.normal(size=scan.vertices.shape) * 0.05 * np.sqrt(scan.area / count)
    return scan


def run_python(*arguments):
    """Return the wall seconds, CPU seconds and peak GB of a Python process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", default="humans")
    parser.add_argument("--parts", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--refine", nargs="+", default=[None], help="for the scans; default: the run's own")
    parser.add_argument("--vertices", type=int, default=200_000)
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    # Cache the bytecode, as pip does at installation.
    compileall.compile_dir(Path(se.__file__).parent, quiet=1)
    print_setting("torch", "numba")
    with TemporaryDirectory() as directory:
        output_path = Path(directory, "map.txt")
        match_command = ["-m", "shape_engine", "match", "--run", options.run, "--out", output_path]
        if "small" in options.parts:
            jobs = [partial(run_python, "-c", "import torch"), partial(run_python, *match_command, *FILES)]
            import_seconds, match_seconds = measure_best_times(*jobs, repeats=options.repeats)
            print_row("At 5,000 vertices", "Seconds", "`engine match` beyond that")
            print_row(*["---"] * 3)
            print_row("`engine match`", match_seconds, "")
            print_row('`python -c "import torch"`', import_seconds, match_seconds - import_seconds)
            print()
        if "large" in options.parts:
            scans = [Path(directory, f"{path.stem}.ply") for path in FILES]
            for path, scan in zip(FILES, scans, strict=True):
                make_scan(se.read(path), options.vertices).export(scan)
            print_row(
                f"Refinement at {options.vertices:,} vertices", "Seconds", "Processor seconds", "Peak GB"
            )
            print_row(*["---"] * 4)
            for method in options.refine:
                refine = ["--refine", method] if method else []
                print_row(method or "the run's own", *run_python(*match_command, *scans, *refine))


if __name__ == "__main__":
    main()
