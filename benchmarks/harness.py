"""What the benchmarks share. Run one as `python -m benchmarks.NAME`."""

import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from threadpoolctl import threadpool_info

# Holds bodies/, faust_r/, scans/ and so on; see docs/benchmarks.md.
DATA = Path(os.environ.get("ENGINE_BENCH_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
# The files of each set of 100 bodies, and how to ingest their ground truth.
BODY_SETS = {
    "faust": ([DATA / "faust_r" / f"tr_reg_{number:03}.off" for number in range(100)], {"labels": "vts"}),
    "bodies": (
        [DATA / "bodies" / f"body_{number:03}.ply" for number in range(100)],
        {"labels": "identity", "symmetry": DATA / "bodies" / "symmetry.txt"},
    ),
}


def measure_best_times(*jobs, repeats=3):
    """The shortest wall time of each job, taking turns so that drift touches all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for position, job in enumerate(jobs):
            started = time.perf_counter()
            job()
            best[position] = min(best[position], time.perf_counter() - started)
    return best


def get_peak_megabytes():
    """Of this process alone: getrusage would start from the mark of the process that started it."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def print_setting(*peers):
    kernels = sorted(
        {library["architecture"] for library in threadpool_info() if library.get("architecture")}
    )
    versions = ", ".join(f"{name} {version(name)}" for name in peers)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, BLAS {'/'.join(kernels)}; {versions}\n")


def print_row(*cells):
    """One line of a Markdown table."""
    print(
        "|",
        " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def run_engine(*words, cwd=None):
    """Run the command as a user would, and return what it prints."""
    command = [sys.executable, "-m", "shape_engine", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=cwd).stdout
