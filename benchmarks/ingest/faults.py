"""Ingests that are killed, lose workers or their S3 server, or run concurrently.

Usage: python -m benchmarks.ingest.faults [KILLS]; the default is 50. It fails unless every dataset verifies
and equals that of a fault-free ingest.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

import shape_engine as se
from benchmarks.harness import print_row, print_setting
from shape_engine import api
from tests.support.clusters import filter_running, start_process, wait_until, write_blobs
from tests.support.s3_server import WEED, S3Server

OPERATORS = ["hks:k=16"]
# Commit after every task, so that kills also interrupt commits, and print each acknowledged commit.
_INGEST_SCRIPT = f"""
import sys
from unittest.mock import patch
from shape_engine import api
from shape_engine.ingest import commit_batcher
from shape_engine.store.store import Store
patch.object(commit_batcher, "_SECONDS_BETWEEN_COMMITS", 0).start()
commit = Store.commit
def commit_and_print(*arguments, **options):
    print(head := commit(*arguments, **options), flush=True)
    return head
Store.commit = commit_and_print
api.ingest(sys.argv[1], "d", store=sys.argv[2], ops={OPERATORS}, workers=2)
"""


def get_verified_manifest(store):
    assert not api.verify(store=store).damage
    return se.open(store).dataset("d").manifest


def run_ingest(source, store, **options):
    report = api.ingest(source, "d", store=store, ops=OPERATORS, workers=2, **options)
    assert not report.failures
    return report


def count_cached_results(store):
    return sum(path.is_file() for path in Path(store, "done").rglob("*"))


def kill_ingests(root, kill_count):
    """Kill an ingest repeatedly. Every second kill includes the workers, which may be writing."""
    rng, store, acknowledged = random.Random(0), root / "killed", set()
    directory = write_blobs(root / "many", 30 * kill_count, subdivisions=2)
    for kill_index in range(kill_count):
        command = [sys.executable, "-c", _INGEST_SCRIPT, directory, store]
        with start_process(command, stdout=subprocess.PIPE, text=True) as process:
            if kill_index % 5:
                acknowledged.add(process.stdout.readline().strip())
            time.sleep(rng.uniform(0, 0.15 if kill_index % 5 else 1.5))
            assert process.poll() is None, "the ingest ended before it could be killed"
            descendants = psutil.Process(process.pid).children(recursive=True)
            for member in [process, *(descendants if kill_index % 2 else ())]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            acknowledged.update(process.stdout.read().split())
        wait_until(lambda descendants=descendants: not filter_running(descendants))
        if acknowledged:
            dataset = se.open(store).dataset("d")
            assert acknowledged <= set(dataset.store.history.get_ancestry(dataset.commit))
    assert not api.verify(store=store).damage
    cached_count = count_cached_results(store)
    report = run_ingest(directory, store)
    assert report.reused == cached_count
    run_ingest(directory, root / "reference")
    assert get_verified_manifest(store) == get_verified_manifest(root / "reference")
    print_row(
        f"{kill_count} SIGKILLs of one ingest",
        f"{len(acknowledged)} acknowledged commits kept; "
        f"a rerun reused all {cached_count} finished operators",
    )


def kill_workers(directory, store, expected):
    rng, killed = random.Random(0), []

    def kill_on_progress(stage, done, total, note=""):
        if total * (len(killed) + 1) / 12 < done < total - 10:
            (supervisor,) = (child for child in psutil.Process().children() if child.children())
            _, *workers = sorted(supervisor.children(), key=lambda child: (child.create_time(), child.pid))
            killed.append(rng.choice(workers))
            killed[-1].kill()

    run_ingest(directory, store, progress=kill_on_progress)
    assert get_verified_manifest(store) == expected
    print_row(f"{len(killed)} workers killed in one ingest", "no shape failed")


def ingest_concurrently(directory, store, expected, location):
    files = sorted(directory.iterdir())
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda half: run_ingest(half, store), [files[::2], files[1::2]]))
    assert get_verified_manifest(store) == expected
    print_row(f"two ingests into one new dataset at once, {location}", "both landed")


def restart_s3(directory, server, expected):
    store, outages = server.create_bucket_url(), []

    def restart_on_progress(stage, done, total, note=""):
        if done > total / 3 and not outages:
            started = time.monotonic()
            server.restart()
            outages.append(time.monotonic() - started)

    run_ingest(directory, store, progress=restart_on_progress)
    assert get_verified_manifest(store) == expected
    print_row(
        f"the S3 server killed in mid-ingest, and back after {outages[0]:.0f} s", "the same run finished"
    )


def main():
    print_setting("distributed")
    print_row("fault", "outcome")
    print_row("---", "---")
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory)
        directory = write_blobs(root / "shapes", 120, subdivisions=2)
        run_ingest(directory, root / "expected")
        expected = get_verified_manifest(root / "expected")
        kill_workers(directory, root / "workers", expected)
        ingest_concurrently(directory, root / "two", expected, "on disk")
        if WEED:
            with S3Server(root / "weed") as server:
                os.environ.update(server.environment)
                ingest_concurrently(directory, server.create_bucket_url(), expected, "on S3")
                restart_s3(directory, server, expected)
        kill_ingests(root, int(sys.argv[1]) if sys.argv[1:] else 50)


if __name__ == "__main__":
    main()
