"""A Dask preload that logs the wall and CPU seconds that a worker spends inside each operator."""

import os
import time
from pathlib import Path

from shape_engine.ingest.executor import tasks


def dask_setup(worker):
    run_spec = tasks.run_spec
    log = Path(os.environ["ENGINE_BENCH_CLOCK"]).open("a", buffering=1)  # noqa: SIM115

    def run_timed(spec, inputs):
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        result = run_spec(spec, inputs)
        log.write(f"{time.perf_counter() - wall_start} {time.thread_time() - cpu_start}\n")
        return result

    tasks.run_spec = run_timed
