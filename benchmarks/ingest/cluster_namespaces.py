"""A local ingest, compared with one into SeaweedFS by a scheduler and two workers in network namespaces.

The workers can read neither the sources nor the server's files. The benchmark needs Linux, `ip`, `unshare`
and `weed`, and itself runs in a new network namespace.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import shape_engine as se
from benchmarks.harness import DATA, print_row, print_setting
from shape_engine import api
from tests.support.clusters import start_process, wait_until
from tests.support.s3_server import S3Server

SHAPE_COUNT = 10
NETWORK = "10.0.0"
SCHEDULER = f"tcp://{NETWORK}.2:8786"


def run_ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def create_host(stack, host_index):
    """Create network and mount namespaces on the bridge, and return the prefix that runs a command there."""
    process = stack.enter_context(start_process(["unshare", "-nm", "sleep", "inf"]))
    wait_until(lambda: Path(f"/proc/{process.pid}/comm").read_text() == "sleep\n")
    run_ip(
        f"link add v{host_index} type veth peer name eth0 netns {process.pid}",
        f"link set v{host_index} master lan up",
    )
    prefix = ["nsenter", "-t", str(process.pid), "-n", "-m"]
    run_ip(
        f"addr add {NETWORK}.{host_index}/24 dev eth0", "link set eth0 up", "link set lo up", prefix=prefix
    )
    return prefix


def compare_ingests(stack, directory):
    run_ip(
        "link set lo up", "link add lan type bridge", f"addr add {NETWORK}.1/24 dev lan", "link set lan up"
    )
    sources = directory / "sources"
    (sources / "corres").mkdir(parents=True)
    for path in sorted((DATA / "faust_r").glob("*.off"))[:SHAPE_COUNT]:
        shutil.copy(path, sources)
        shutil.copy(path.parent / "corres" / f"{path.stem}.vts", sources / "corres")
    server = stack.enter_context(S3Server(directory / "weed", host=f"{NETWORK}.1"))
    os.environ.update(server.environment)
    log = stack.enter_context((directory / "log").open("w"))
    for host_index, role in (
        (2, ["scheduler"]),
        *((n, ["worker", SCHEDULER, "--nthreads", 1]) for n in (3, 4)),
    ):
        prefix = create_host(stack, host_index)
        subprocess.run([*prefix, "mount", "-t", "tmpfs", "none", directory], check=True)
        dask = [sys.executable, "-m", "dask", *role, "--host", f"{NETWORK}.{host_index}", "--no-dashboard"]
        stack.enter_context(start_process([*prefix, *dask], stdout=log, stderr=log))
    wait_until(lambda: (directory / "log").read_text().count("Registered to") == 2)

    print_row(f"{SHAPE_COUNT} FAUST_r shapes, --for default", "seconds", "operators", "manifest")
    print_row(*["---"] * 4)
    manifests = set()
    for title, store, scheduler in (
        ("local workers, local disk", directory / "store", None),
        ("workers in namespaces, SeaweedFS", server.create_bucket_url(), SCHEDULER),
    ):
        started = time.perf_counter()
        report = api.ingest(sources, "d", store=store, labels="vts", models="default", scheduler=scheduler)
        seconds = time.perf_counter() - started
        assert report.shapes == SHAPE_COUNT and not api.verify(store=store).damage
        manifests.add(manifest := se.open(store).dataset("d").manifest)
        print_row(title, seconds, report.computed, manifest[:12])
    assert len(manifests) == 1, "the datasets differ"


def main():
    if sys.argv[1:] != ["inside"]:
        os.execvp("unshare", ["unshare", "-Urn", sys.executable, "-m", __spec__.name, "inside"])
    print_setting("distributed")
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        compare_ingests(stack, Path(directory))


if __name__ == "__main__":
    main()
