"""User-provided clusters, selected with `scheduler`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import pytest
from distributed import Security

import shape_engine as se
from shape_engine import api
from shape_engine.errors import EngineError
from shape_engine.ingest.coordinator import Coordinator
from shape_engine.ingest.executor import preflight
from shape_engine.ingest.executor.cluster import Cluster
from shape_engine.ingest.jobs import Job, PendingShape
from shape_engine.ops.core.spec import CleanedSurface
from tests.support.clusters import start_dask_cluster, wait_until, write_blobs
from tests.support.custom_specs import BlasThreads, Height, Watched
from tests.support.shapes import make_blob


def make_tmpfs_prefix(directory, size="1m"):
    """A command prefix that mounts an empty tmpfs on `directory`, in a private mount namespace."""
    script = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
    prefix = ["unshare", "-Urm", "sh", "-c", script, str(directory)]
    if subprocess.run(["sh", "-c", '"$@"', "sh", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow private mounts")
    return prefix


def test_unreadable_sources_are_staged_in_the_store_over_tls(tmp_path, monkeypatch):
    directory = write_blobs(tmp_path / "private" / "shapes", 5, subdivisions=3)
    for index in range(5):
        (directory / f"blob{index}.vts").write_text("1\n2\n3\n")
    keys = Security.temporary()
    (tmp_path / "keys.pem").write_text(keys.tls_client_key + keys.tls_client_cert)
    names = ["ca_file", "client.cert", "worker.cert", "scheduler.cert"]
    settings = {f"distributed.comm.tls.{name}": str(tmp_path / "keys.pem") for name in names}
    environment = {f"DASK_{name.upper().replace('.', '__')}": path for name, path in settings.items()}
    payload_sizes = []
    submit = Cluster.submit
    monkeypatch.setattr(Cluster, "submit", lambda *args: payload_sizes.append(len(args[-1])) or submit(*args))
    cluster = start_dask_cluster(
        tmp_path / "c", environment=environment, prefix=make_tmpfs_prefix(directory.parent), protocol="tls"
    )
    with cluster as address, dask.config.set(settings):
        ingest = partial(api.ingest, directory, "d", labels="vts", ops=BlasThreads(), scheduler=address)
        report = ingest(store=tmp_path / "store")
        with pytest.raises(EngineError, match=r"worker tls://.*cannot reach the store"):
            ingest(store=tmp_path / "private" / "store")
    assert (report.shapes, report.failures) == (5, ())
    assert max(payload_sizes) < (directory / "blob0.off").stat().st_size / 10
    record = se.open(tmp_path / "store").dataset("d")["blob4"]
    assert (record.shape.vertices == make_blob(4, 3).vertices).all()
    assert record[BlasThreads()].values.max() == 1
    assert api.ingest(directory, "d", store=tmp_path / "store").commit == report.commit


def test_full_disk_stops_the_run_without_corrupting_the_store(tmp_path):
    write_blobs(tmp_path / "shapes", 12, subdivisions=3)
    (tmp_path / "disk").mkdir()
    script = """
        engine ingest shapes/blob0.off --dataset d || exit 3
        head -c 3500000 /dev/zero > disk/padding
        engine ingest shapes --dataset d && exit 4
        rm disk/padding
        engine verify && engine ingest shapes --dataset d && engine verify
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [*make_tmpfs_prefix(tmp_path / "disk", "4m"), "sh", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "ENGINE_STORE": "disk/store"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "No space left on device" in result.stderr
    assert ": 12 shapes;" in result.stdout


def test_ingest_into_s3_equals_ingest_to_disk(tmp_path, s3_bucket):
    directory = write_blobs(tmp_path / "shapes", 3)
    stores = s3_bucket, tmp_path / "store"
    for store in stores:
        assert api.ingest(directory, "d", store=store, labels="identity", ops="hks").failures == ()
    remote, local = (dict(se.open(store).dataset("d").iter_entries()) for store in stores)
    assert remote == local


@pytest.mark.parametrize(
    ("owner", "name", "algorithm"),
    [(CleanedSurface, "version", "surface"), (preflight, "READER_VERSION", "the file readers")],
)
def test_version_mismatch_is_detected_before_any_job(
    tmp_path, scheduler, monkeypatch, owner, name, algorithm
):
    monkeypatch.setattr(owner, name, 99)
    with pytest.raises(EngineError, match=rf"version \d+ of {algorithm}, and the client has version 99"):
        api.ingest(write_blobs(tmp_path / "shapes", 2), "d", store=tmp_path / "store", scheduler=scheduler)
    assert not any((tmp_path / "store" / "objects").iterdir())


def test_concurrent_runs_on_one_dataset_both_commit(tmp_path, scheduler):
    ingest = partial(api.ingest, dataset="d", store=tmp_path / "store", scheduler=scheduler)
    watched = Watched(str(tmp_path))
    ingest(write_blobs(tmp_path / "common", 1))
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor() as pool:
        blocked_run = pool.submit(ingest, tmp_path / "common", ops=watched)
        wait_until(watched.read_events)
        ingest(write_blobs(tmp_path / "common", 2, first=1), ops=Height())
        (tmp_path / "hold").unlink()
    dataset = se.open(tmp_path / "store").dataset("d")
    assert blocked_run.result().commit == dataset.commit
    assert [Height() in record for record in dataset.values()] == [True] * 3
    assert watched in dataset["blob0"]


def test_operator_is_not_committed_to_a_concurrently_replaced_shape(tmp_path, scheduler):
    options = {"store": tmp_path / "store", "scheduler": scheduler}
    watched = Watched(str(tmp_path))
    api.ingest(write_blobs(tmp_path / "old", 1), "d", **options)
    (tmp_path / "hold").touch()
    with ThreadPoolExecutor() as pool:
        blocked_run = pool.submit(api.compute, "d", ops=watched, **options)
        wait_until(watched.read_events)
        head = api.ingest(write_blobs(tmp_path / "new", 1, subdivisions=0), "d", **options).commit
        (tmp_path / "hold").unlink()
    assert blocked_run.result().commit == head


def test_job_keeps_the_shapes_that_it_yields_before_failing(tmp_path, scheduler):
    shapes = [make_blob(0, 0), se.Shape([[0, 0, 0]] * 3, [[0, 1, 2]]), make_blob(1, 0)]

    @dataclass(frozen=True)
    class MultiShapeJob(Job):
        def iter_shapes(self, store):
            for index, shape in enumerate(shapes):
                yield PendingShape(f"{self.name}{index}", shape, fields={"split": "val"})
            raise ValueError("the job failed")

    with Coordinator(tmp_path / "store", "d", message="Add shapes", scheduler=scheduler) as coordinator:
        report = coordinator.run([MultiShapeJob("shape", 12)], [Height()])
    assert [failure.name for failure in report.failures] == ["shape", "shape1"]
    assert coordinator.dataset.names("val") == ["shape0", "shape2"]


def test_error_names_an_invalid_scheduler_address(tmp_path):
    with pytest.raises(EngineError, match="cannot connect to the Dask scheduler at nonesuch://"):
        api.ingest(
            write_blobs(tmp_path / "shapes", 1), "d", store=tmp_path / "s", scheduler="nonesuch://127.0.0.1:1"
        )
