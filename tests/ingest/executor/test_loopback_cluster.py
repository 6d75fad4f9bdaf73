"""The loopback cluster: start methods, crashes, signals and process cleanup."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial

import numpy as np
import psutil
import pytest

import shape_engine as se
from shape_engine import api
from shape_engine.errors import EngineError, UsageError
from shape_engine.ingest.executor.cluster import Cluster
from tests.support.clusters import ENGINE, ROOT, filter_running, start_process, wait_until, write_blobs
from tests.support.custom_specs import Arbitrary, BlasThreads, Doubled, Watched
from tests.support.shapes import make_blob, make_sphere, write_off

START_METHOD_VARIABLE = "DASK_DISTRIBUTED__WORKER__MULTIPROCESSING_METHOD"


def test_native_crash_fails_one_shape_and_sets_the_exit_status(tmp_path):
    directory = write_blobs(tmp_path / "shapes", 40)
    write_off(directory / "crashing.off", make_sphere(0))
    write_off(directory / "tiny.off", se.Shape(np.eye(4, 3), [[0, 1, 2], [0, 3, 1], [0, 2, 3], [1, 3, 2]]))
    (directory / "empty.off").write_text("")
    # The operator's module is in the working directory, and on no import path.
    (tmp_path / "custom.py").write_text((ROOT / "tests" / "support" / "custom_specs.py").read_text())
    command = [*ENGINE, "ingest", "shapes", "--dataset", "d", "--op", "custom.Misbehaving", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert [failure["name"] for failure in json.loads(result.stdout)["failures"]] == ["crashing", "empty"]
    assert [line for line in result.stderr.splitlines() if not line.startswith("Computing")] == [
        "Failed: crashing (shapes/crashing.off): it crashed 3 workers, or ran out of memory",
        "Failed: empty (shapes/empty.off): the file is empty",
    ]
    assert len(se.open(tmp_path / "shapes.store").dataset("d")) == 41


@pytest.mark.parametrize("start_method", ["", "spawn"], ids=["default", "spawn"])
def test_script_needs_no_main_guard_and_a_rerun_does_not_import_dask(tmp_path, monkeypatch, start_method):
    monkeypatch.setenv(START_METHOD_VARIABLE, start_method)
    write_blobs(tmp_path / "shapes", 2)
    (tmp_path / "script.py").write_text(
        "import asyncio, sys, dataclasses, shape_engine as se\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Depth(se.ops.Spec):\n"
        "    def compute(self, surface): return se.ops.Field(surface.vertices[:, 2])\n"
        # A notebook's cells run inside an event loop.
        "async def cell(): return se.api.ingest('shapes', 'd', ops=Depth())\n"
        "report = asyncio.run(cell())\n"
        "print(report.computed, sorted({'dask', 'torch'} & set(sys.modules)))\n"
    )
    for expected in "4 ['dask']\n", "0 []\n":
        result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
        assert (result.stdout, result.stderr) == (expected, "")


@pytest.mark.parametrize(
    ("signal_name", "start_method"), [("SIGINT", ""), ("SIGKILL", ""), ("SIGKILL", "spawn")]
)
def test_killed_ingest_leaves_no_process_and_a_rerun_reuses_its_results(tmp_path, signal_name, start_method):
    directory, watched = write_blobs(tmp_path / "shapes", 8), Watched(str(tmp_path), seconds=0.1)
    command = [*ENGINE, "ingest", directory, "--dataset", "d", "--store", tmp_path / "store", "--op", watched]
    # In a shell's background job, the child would otherwise inherit SIG_IGN for SIGINT.
    options = {"cwd": ROOT, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    options["env"] = os.environ | {START_METHOD_VARIABLE: start_method}
    with start_process([*command, "--workers", 1], stderr=subprocess.PIPE, **options) as process:
        wait_until(lambda: len(watched.read_events()) >= 5)
        (tmp_path / "hold").touch()
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.Signals[signal_name])
        assert b"Traceback" not in process.communicate()[1]
        wait_until(lambda: not filter_running(descendants))
    started_count = sum(event == "start" for event, *_ in watched.read_events())
    (tmp_path / "hold").unlink()
    report = api.ingest(directory, "d", store=tmp_path / "store", ops=watched)
    assert report.shapes == 8
    assert report.reused >= 2 * (started_count - 1)
    assert not api.verify(store=tmp_path / "store").damage


def test_killed_worker_fails_no_shape_and_a_dominant_shape_gets_all_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    monkeypatch.setattr("shape_engine.ingest.executor.dispatcher._MULTITHREADING_THRESHOLD", 0)
    watched = Watched(str(tmp_path))
    (tmp_path / "hold").touch()
    directory = write_blobs(tmp_path / "shapes", 6)
    write_off(directory / "large.off", make_blob(0, 4))
    with ThreadPoolExecutor() as pool:
        report = pool.submit(
            api.ingest, directory, "d", store=tmp_path / "store", ops=[watched, BlasThreads()]
        )
        os.kill(wait_until(watched.read_events)[0][1], signal.SIGKILL)
        (tmp_path / "hold").unlink()
    assert (report.result().shapes, report.result().failures) == (7, ())
    thread_counts = [
        record[BlasThreads()].values.max() for record in se.open(tmp_path / "store").dataset("d").values()
    ]
    assert sorted(thread_counts) == [1, 1, 1, 1, 1, 1, 2]


def test_large_shapes_run_first_and_within_the_memory_budget(tmp_path):
    for name, subdivisions in ("a", 0), ("b", 2), ("c", 1), ("d", 3):
        write_off(tmp_path / "shapes" / f"{name}.off", make_blob(0, subdivisions))
    memory_intensive = Watched(str(tmp_path), seconds=0.1, bytes=psutil.virtual_memory().total)
    api.ingest(tmp_path / "shapes", "d", store=tmp_path / "store", ops=memory_intensive, workers=2)
    expected = [(event, vertices) for vertices in (642, 162, 42, 12) for event in ("start", "end")]
    assert [(event, vertices) for event, _, vertices in memory_intensive.read_events()] == expected


def test_dependents_use_the_result_that_was_published_first(tmp_path):
    for name in "ab":
        write_off(tmp_path / "shapes" / f"{name}.off", make_blob(0, 1))
    arbitrary, doubled = Arbitrary(str(tmp_path)), Doubled(str(tmp_path))
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor() as pool:
        report = pool.submit(
            api.ingest, tmp_path / "shapes", "d", store=tmp_path / "s", ops=doubled, workers=2
        )
        wait_until(lambda: len(arbitrary.read_events()) == 2)
        (tmp_path / "hold").unlink()
    assert report.result().failures == ()
    first, second = se.open(tmp_path / "s").dataset("d").values()
    assert first.entry.operators == second.entry.operators
    np.testing.assert_array_equal(second[doubled].values, 2 * second[arbitrary].values)


def test_cluster_listens_only_on_loopback_and_requires_tls():
    before = set(psutil.Process().children(recursive=True))
    cluster = Cluster(workers=1)
    cluster.start(1)
    try:
        (address,) = wait_until(cluster.poll_workers)
        descendants = set(psutil.Process().children(recursive=True)) - before
        bound_hosts = {
            connection.laddr.ip for process in descendants for connection in process.net_connections()
        }
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as plain_socket:
            plain_socket.sendall(b"hello, worker")
            # Without TLS, Dask would send its handshake first. With TLS, the only possible reply is an alert.
            with suppress(ConnectionResetError):
                assert plain_socket.recv(100)[:1] in (b"", b"\x15")
    finally:
        cluster.close()
    assert bound_hosts == {"127.0.0.1"}
    assert not filter_running(descendants)


def test_operator_that_crashes_on_import_stops_the_run(tmp_path, monkeypatch):
    (tmp_path / "fatal.py").write_text(
        f"import os\nif os.getpid() != {os.getpid()}: os._exit(1)\n"
        "from tests.support.custom_specs import Height\nclass Fatal(Height): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EngineError, match="workers keep crashing"):
        api.ingest(write_blobs(tmp_path / "shapes", 1), "d", store=tmp_path / "store", ops="fatal.Fatal")


def test_lost_scheduler_stops_the_run(tmp_path):
    watched = Watched(str(tmp_path))
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor() as pool:
        report = pool.submit(
            api.ingest, write_blobs(tmp_path / "shapes", 1), "d", store=tmp_path / "s", ops=watched
        )
        supervisor = psutil.Process(wait_until(watched.read_events)[0][1]).parent()
        descendants = supervisor.children()
        supervisor.kill()
    with pytest.raises(EngineError, match="lost the connection to the Dask scheduler"):
        report.result()
    wait_until(lambda: not filter_running(descendants))


def test_cluster_grows_with_the_job_count_up_to_the_core_count(monkeypatch):
    monkeypatch.setattr("dask.system.CPU_COUNT", 3)
    with closing(Cluster()) as cluster:
        for job_count, expected in (1, 1), (1000, 3):
            cluster.start(job_count)
            wait_until(lambda expected=expected: len(cluster.poll_workers()) == expected)
        assert [cluster.choose_thread_count(fraction) for fraction in (1, 0.7, 0.3, 0.001)] == [3, 2, 1, 1]


def test_spawned_workers_are_replaced_and_store_the_same_entries_as_the_default(tmp_path, monkeypatch):
    directory, watched = write_blobs(tmp_path / "shapes", 3), Watched(str(tmp_path))
    ingest = partial(api.ingest, directory, "d", labels="identity", ops=[watched, BlasThreads()], workers=1)
    (tmp_path / "hold").touch()
    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setenv(START_METHOD_VARIABLE, "spawn")
        report = pool.submit(ingest, store=tmp_path / "spawn")
        try:
            worker = psutil.Process(wait_until(watched.read_events)[0][1])
            command_line, descendants = " ".join(worker.cmdline()), worker.parent().children()
            worker.kill()
        finally:
            (tmp_path / "hold").unlink()
    assert "spawn_main" in command_line
    assert (report.result().shapes, report.result().failures) == (3, ())
    assert len({pid for _, pid, _ in watched.read_events()}) == 2
    wait_until(lambda: not filter_running(descendants))
    ingest(store=tmp_path / "default")
    actual, expected = (se.open(tmp_path / name).dataset("d").iter_entries() for name in ("spawn", "default"))
    assert dict(actual) == dict(expected)


@pytest.mark.skipif(sys.platform != "linux", reason="the default is spawn on other platforms")
def test_workers_are_forked_by_default_on_linux(monkeypatch):
    monkeypatch.delenv(START_METHOD_VARIABLE, raising=False)
    with closing(Cluster(workers=1)) as cluster:
        cluster.start(1)
        (address,) = wait_until(cluster.poll_workers)
        worker = psutil.Process(cluster.submit(address, os.getpid).result())
        assert worker.cmdline() == worker.parent().cmdline()


def test_unknown_start_method_is_rejected(monkeypatch):
    monkeypatch.setenv(START_METHOD_VARIABLE, "thread")
    with pytest.raises(UsageError, match=f"{START_METHOD_VARIABLE} is 'thread'; expected one of .*spawn"):
        Cluster().start(1)
