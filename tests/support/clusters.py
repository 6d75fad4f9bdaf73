"""Dask clusters started as users start them, and process and file helpers for tests of ingest."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.shapes import make_blob, write_off

ROOT = Path(__file__).resolve().parents[2]
ENGINE = [str(Path(sys.executable).with_name("engine"))]


def write_blobs(directory, count, subdivisions=1, first=0):
    """Write `count` blobs to `directory`, from blob{first}.off on, and return `directory`."""
    for index in range(first, first + count):
        write_off(directory / f"blob{index}.off", make_blob(index, subdivisions))
    return directory


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.01)
    return result


def filter_running(processes):
    """Return the psutil processes that exist and are not zombies."""
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


@contextmanager
def start_process(command, **options):
    """Start a process, and kill it and its descendants at the end of the block."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                descendants = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                for descendant in descendants:
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()


@contextmanager
def start_dask_cluster(
    directory, worker_count=1, thread_count=2, environment=None, prefix=(), protocol="tcp"
):
    """Run `dask scheduler` and `dask worker` in `directory`, and yield the scheduler's address.

    `prefix` is a command that wraps each worker's command.
    """
    directory.mkdir(parents=True, exist_ok=True)
    scheduler_file = directory / "scheduler.json"
    common = [
        "--scheduler-file",
        scheduler_file,
        "--host",
        "127.0.0.1",
        "--protocol",
        protocol,
        "--no-dashboard",
    ]
    common += ["--dashboard-address", "127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    worker = [*prefix, *dask, "worker", *common, "--no-nanny", "--nthreads", thread_count]
    worker += ["--local-directory", directory]
    with ExitStack() as stack:
        log = stack.enter_context((directory / "log.txt").open("w"))
        options = {"cwd": directory, "env": os.environ | (environment or {}), "stdout": log, "stderr": log}
        for command in [[*dask, "scheduler", *common, "--port", 0], *[worker] * worker_count]:
            stack.enter_context(start_process(command, **options))
        wait_until(lambda: (directory / "log.txt").read_text().count("Registered to") == worker_count)
        yield json.loads(scheduler_file.read_text())["address"]


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The address of a cluster shared by a module's tests, since starting one takes longer than a test."""
    with start_dask_cluster(tmp_path_factory.mktemp("cluster")) as address:
        yield address
