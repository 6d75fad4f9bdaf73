"""The wall time of the quick commands and of shell completion, compared with an empty Python process.

Usage: python -m benchmarks.commands.startup [SHAPES]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import shape_engine as se
from benchmarks.harness import measure_best_times, print_row, print_setting
from tests.support.shapes import make_blob, write_off

ENGINE = str(Path(sys.executable).with_name("engine"))


def main(shape_count=100):
    with tempfile.TemporaryDirectory() as directory:
        files = [
            write_off(Path(directory, f"blob{seed}.off"), make_blob(seed, 2)) for seed in range(shape_count)
        ]
        store = Path(directory, "shapes.store")
        se.api.ingest(files, "blobs", store=store, labels="identity", ops=["eigenbasis:k=16"])
        run = partial(subprocess.run, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        jobs = {"`python -c pass`": partial(run, [sys.executable, "-c", "pass"])}
        for line in "--help", "train --help", "ls", "ls blobs", "show blobs", "show blobs blob0":
            jobs[f"`engine {line}`"] = partial(run, [ENGINE, *line.split()])
        for line in "tr", "show bl", "train --model mo", "compute --op ei":
            completion_variables = {"COMP_WORDS": f"engine {line}", "COMP_CWORD": str(len(line.split()))}
            environment = os.environ | completion_variables | {"_ENGINE_COMPLETE": "bash_complete"}
            jobs[f"Tab after `engine {line}`"] = partial(run, [ENGINE], env=environment)
        print_setting("click")
        print_row(f"Command, on {shape_count} shapes", "Seconds")
        print_row("---", "---")
        for name, seconds in zip(jobs, measure_best_times(*jobs.values(), repeats=5), strict=True):
            print_row(name, round(seconds, 2))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
