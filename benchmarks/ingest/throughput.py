"""The whole `engine ingest` command, start-up included.

Usage: python -m benchmarks.ingest.throughput [eigsh] [workers] [overhead]; the default is the first two.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting

FAUST = DATA / "faust_r"
BASIS, SPECTRA = "eigenbasis:k=128", "anisotropic:alpha=10,angles=8,k=64"
OPERATORS = ["--op", BASIS, "--op", SPECTRA]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def time_module(*arguments, environment=None):
    os.sync()
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        env=os.environ | (environment or {}),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        check=True,
    )
    return time.perf_counter() - started


def time_ingest(store, *options, source=FAUST, workers=2, clear_store=True, environment=None):
    if clear_store:
        shutil.rmtree(store, ignore_errors=True)
    common_options = ["--dataset", "d", "--store", store, "--workers", workers]
    return time_module("shape_engine", "ingest", source, *common_options, *options, environment=environment)


def compare_with_eigsh(directory):
    store = directory / "store"
    model_seconds = time_ingest(store, "--for", "default")
    ingest_seconds = time_ingest(store, *OPERATORS)
    repeat_seconds = time_ingest(store, *OPERATORS, clear_store=False)
    script_seconds = time_module(
        "benchmarks.ingest.eigsh_script", FAUST, directory / "npz", 2, environment=ONE_THREAD
    )
    for name, record in se.open(store).dataset("d").items():
        with np.load(directory / "npz" / f"{name}.npz") as saved:
            for spec, key in (BASIS, "values"), (SPECTRA, "spectra"):
                np.testing.assert_allclose(record[spec].values, np.sort(saved[key]), 1e-4, atol=1e-4)
    print_row("100 FAUST_r shapes, two processes", "seconds", "against the script")
    print_row("---", "---", "---")
    print_row("eigsh and np.savez script", script_seconds, 1.0)
    print_row("engine ingest, the same operators", ingest_seconds, script_seconds / ingest_seconds)
    print_row("engine ingest --for default", model_seconds, script_seconds / model_seconds)
    print_row("engine ingest again", repeat_seconds, script_seconds / repeat_seconds)


def compare_worker_counts(directory):
    one_worker_seconds, two_worker_seconds = (
        time_ingest(directory / "store", *OPERATORS, workers=workers) for workers in (1, 2)
    )
    print_row("one worker, s", "two workers, s", "ratio")
    print_row("---", "---", "---")
    print_row(one_worker_seconds, two_worker_seconds, one_worker_seconds / two_worker_seconds)


def measure_overhead(directory):
    """Ingest ten stretched copies of each shape, so that no result can be reused."""
    (directory / "shapes").mkdir()
    for path in sorted(FAUST.glob("*.off")):
        shape = se.read(path)
        for copy in range(10):
            vertices = shape.vertices * [1 + copy / 100, 1, 1]
            np.savez(directory / "shapes" / f"{path.stem}_{copy}", vertices=vertices, faces=shape.faces)
    clock_environment = {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['benchmarks.ingest.clock']"}
    clock_environment["ENGINE_BENCH_CLOCK"] = str(directory / "clock")
    total_seconds = time_ingest(
        directory / "store", "--for", "default", source=directory / "shapes", environment=clock_environment
    )
    numerics_seconds, cpu_seconds = np.loadtxt(directory / "clock").sum(axis=0) / 2
    print_row("1,000 shapes, s", "numerics on each worker, s", "outside the numerics", "with interruptions")
    print_row("---", "---", "---", "---")
    print_row(
        total_seconds,
        numerics_seconds,
        f"{1 - numerics_seconds / total_seconds:.1%}",
        f"{1 - cpu_seconds / total_seconds:.1%}",
    )


def main():
    print_setting("scipy", "distributed")
    sections = {"eigsh": compare_with_eigsh, "workers": compare_worker_counts, "overhead": measure_overhead}
    for section in sys.argv[1:] or ["eigsh", "workers"]:
        with tempfile.TemporaryDirectory() as directory:
            # Compile the kernels, which the ingest and the script share, before timing.
            time_ingest(
                Path(directory, "store"), "--for", "default", source=FAUST / "tr_reg_000.off", workers=1
            )
            sections[section](Path(directory))
        print()


if __name__ == "__main__":
    main()
