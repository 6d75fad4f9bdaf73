"""The CPU time and memory of the coordinator and the scheduler on many small shapes.

Usage: python -m benchmarks.ingest.cluster_scale [SHAPES]; the default is 100,000.
"""

import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.harness import print_row, print_setting
from shape_engine import api
from shape_engine.ingest.executor import dispatcher
from shape_engine.ingest.executor.cluster import Cluster

# Duplicate shapes reduce the disk writes without changing the coordinator's work.
DISTINCT_SHAPE_COUNT = 500
TASK_COUNT = 2000


def write_tetrahedra(directory, count):
    for index in range(count):
        path = directory / str(index // 1000) / f"{index}.off"
        path.parent.mkdir(parents=True, exist_ok=True)
        corners = f"0 0 0\n1 0 0\n0 1 0\n0 0 {1 + index % DISTINCT_SHAPE_COUNT / 1000}\n"
        path.write_text(f"OFF\n4 4 0\n{corners}3 0 2 1\n3 0 1 3\n3 1 2 3\n3 0 3 2\n")
    return directory


def measure_task_cost(root):
    """Submit one shape per task, as the dispatcher does when a shape takes half a second or more."""
    directory = write_tetrahedra(root / "few", TASK_COUNT)
    snapshots = {}

    def record_cpu_times(stage, done, total, note=""):
        if key := "last" if done == total else "first" if done and not snapshots else None:
            (supervisor,) = psutil.Process().children()
            scheduler = min(supervisor.children(), key=lambda child: (child.create_time(), child.pid))
            snapshots[key] = Counter(
                tasks=done, scheduler=sum(scheduler.cpu_times()[:2]), coordinator=time.process_time()
            )

    with patch.object(dispatcher, "_MAX_JOBS_PER_TASK", 1):
        api.ingest(directory, "few", store=root / "store", workers=2, progress=record_cpu_times)
    snapshots["last"]["coordinator"] = time.process_time()
    usage = snapshots["last"] - snapshots["first"]
    costs = [1000 * usage[process] / usage["tasks"] for process in ("scheduler", "coordinator")]
    print_row("scheduler, ms a task", "coordinator, ms a task", "workers fed at 0.5 s a task")
    print_row("---", "---", "---")
    print_row(*costs, round(500 / max(costs)))


@contextmanager
def count_submissions():
    """Yield a list with one item per submitted task. A mock would keep the tasks' arguments in memory."""
    submissions, submit = [], Cluster.submit

    def submit_and_count(*arguments):
        submissions.append(None)
        return submit(*arguments)

    with patch.object(Cluster, "submit", submit_and_count):
        yield submissions


def measure_large_ingest(root, count):
    directory = write_tetrahedra(root / "many", count)
    print_row(f"{count:,} shapes", "seconds", "tasks", "coordinator CPU, ms a shape", "its peak memory, MB")
    print_row(*["---"] * 5)
    for title in "ingest", "ingest again":
        started, cpu_start = time.perf_counter(), time.process_time()
        with count_submissions() as submissions:
            report = api.ingest(directory, "many", store=root / "store", workers=2)
        assert report.shapes == count
        get_peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
        cpu_milliseconds = 1000 * (time.process_time() - cpu_start) / count
        print_row(
            title, time.perf_counter() - started, len(submissions), cpu_milliseconds, get_peak_megabytes
        )


def main():
    print_setting("distributed")
    with tempfile.TemporaryDirectory() as root:
        measure_task_cost(Path(root))
        print()
        measure_large_ingest(Path(root), int(sys.argv[1]) if sys.argv[1:] else 100_000)


if __name__ == "__main__":
    main()
