"""The default model on FAUST_r through the CLI, scored by `engine eval` and by an independent script."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting, run_engine
from tests.support.shapes import apply_random_transform, write_off

FAUST = DATA / "faust_r"
SCORER = DATA.parent / "tools" / "score_maps.py"


def measure_default_model(directory, steps, augment_count):
    """Train the default model, and print its errors and the invariance of `engine match`."""

    def run_command(*arguments):
        return run_engine(*arguments, "--store", directory / "shapes.store", cwd=directory)

    def match_files(a, b):
        start_time = time.perf_counter()
        run_command("match", a, b, "--run", "runs/faust", "--out", "map.txt")
        return np.loadtxt(directory / "map.txt", dtype=int), time.perf_counter() - start_time

    run_command("ingest", FAUST, "--dataset", "faust", "--labels", "vts", "--split", "train=0:80,test=80:100")
    train_flags = (
        "--dataset=faust",
        f"--steps={steps}",
        f"--augment={augment_count}",
        "--out=runs/faust",
        "--resume",
    )
    training = json.loads(run_command("train", *train_flags, "--json"))
    evaluation = json.loads(run_command("eval", "runs/faust", "--maps", "maps", "--json"))
    independent = subprocess.run(
        [sys.executable, SCORER, FAUST, directory / "maps"], check=True, capture_output=True
    )
    print_row("steps, and their seconds", f"{steps}, {training['seconds']:.0f}")
    print_row("error by `engine eval`", f"{evaluation['mean_geodesic_error']:.3f}")
    print_row("error by the independent scorer", independent.stdout.split()[0].decode())

    a, b = FAUST / "tr_reg_097.off", FAUST / "tr_reg_083.off"
    vertex_map, seconds = match_files(a, b)
    evaluated_map = np.loadtxt(directory / "maps" / f"{a.stem}__{b.stem}.txt", dtype=int)
    print_row("`engine match` on two files, seconds", seconds)
    print_row("its vertices that agree with `eval`", f"{(vertex_map == evaluated_map).mean():.2%}")
    shape_a, order_a = apply_random_transform(se.read(a), 1, 1000)
    shape_b, order_b = apply_random_transform(se.read(b), 2, 0.01)
    paths = write_off(directory / "a.off", shape_a), write_off(directory / "b.off", shape_b)
    transformed_map, _ = match_files(*paths)
    positions = se.read(b).vertices
    agrees = (positions[order_b[transformed_map]] == positions[vertex_map[order_a]]).all(axis=1)
    print_row("that agree after rotating, scaling and reordering both", f"{agrees.mean():.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--augment", type=int, default=12)
    parser.add_argument("--out", type=Path, help="keep the store and the run here; a rerun resumes from them")
    arguments = parser.parse_args()
    print_setting("torch")
    print_row("FAUST_r, 190 test pairs", "")
    print_row("---", "---")
    with TemporaryDirectory() as temporary_directory:
        output_directory = (arguments.out or Path(temporary_directory)).resolve()
        output_directory.mkdir(parents=True, exist_ok=True)
        measure_default_model(output_directory, arguments.steps, arguments.augment)
