"""How fast the stream feeds training, from a disk and from S3, and how its memory grows."""

import argparse
import os
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import numpy as np
import torch
from torch.utils.data import DataLoader

import shape_engine as se
from benchmarks.harness import DATA, measure_best_times, print_row, print_setting
from benchmarks.training.slow_link import start_slow_link
from shape_engine.train import PairStream
from tests.support.s3_server import S3Server
from tests.support.shapes import make_blob, write_off

SPECS = se.train.get_model_specs("default")
SHAPES, PAIRS = 40, 150
ENGINE_THEN_PEAK = """
import atexit
from benchmarks.harness import get_peak_megabytes
from shape_engine.cli.main import main
atexit.register(lambda: print(get_peak_megabytes()))
main()
"""


def read_stored_arrays(record):
    """All that the default model reads, as it is stored."""
    archive = {spec.kind: record.cleaned(spec).pack().arrays for spec in SPECS}
    return {
        f"{kind}_{name}": torch.from_numpy(a)
        for kind, arrays in archive.items()
        for name, a in arrays.items()
    }


class NpzFiles(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return 2 * PAIRS

    def __getitem__(self, index):
        with np.load(self.paths[index % len(self.paths)]) as arrays:
            return {name: torch.from_numpy(array) for name, array in arrays.items()}


def iterate_items(items, count=None):
    for _ in islice(items, count):
        pass


def ingest_faust(directory):
    files = sorted((DATA / "faust_r").glob("*.off"))[:SHAPES]
    se.api.ingest(files, "faust", store=directory / "faust.store", labels="vts", models=["default"])
    return se.open(directory / "faust.store").dataset("faust")


def measure_disk(directory):
    dataset = ingest_faust(directory)
    metrics = se.api.train(
        "faust", directory / "run", store=dataset.store, steps=100, cache_megabytes=0
    ).metrics
    waiting = metrics["seconds_waiting_for_data"] / metrics["seconds"]
    print_row("default model, cache off: time spent waiting for data", f"{waiting:.2%}")
    for name, record in dataset.items():
        np.savez(directory / name, **read_stored_arrays(record), **record.truth.pack().arrays)
    files = NpzFiles(sorted(directory.glob("*.npz")))
    # Its workers are kept, so that starting them does not count against it.
    loaders = [DataLoader(files, None, num_workers=n, persistent_workers=n > 0) for n in (0, os.cpu_count())]
    ours, *theirs = measure_best_times(
        lambda: iterate_items(PairStream(dataset, read_stored_arrays, cache_megabytes=0), PAIRS),
        *(lambda loader=loader: iterate_items(loader) for loader in loaders),
    )
    print_row("the stream, cache off: shapes a second", round(2 * PAIRS / ours))
    print_row(
        f"DataLoader over .npz, 0 and {os.cpu_count()} workers",
        ", ".join(str(round(2 * PAIRS / t)) for t in theirs),
    )
    print_row("the stream against the better of those", f"{min(theirs) / ours:.1f}x")


def measure_s3(directory):
    local = ingest_faust(directory)
    with S3Server(directory / "s3") as server, start_slow_link(urlsplit(server.endpoint).port, 0.03) as port:
        os.environ.update(server.environment)
        bucket = server.create_bucket_url()
        se.api.copy("faust", bucket, store=local.store)
        # A process of its own, so that its client, its cache and its interpreter lock are not the relay's.
        slow = dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], f"http://127.0.0.1:{port}")
        code = f"from benchmarks.training import streaming; streaming.measure_remote_rates({bucket!r})"
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | slow | {"ENGINE_CACHE": str(directory / "cold")},
            check=True,
        )


def measure_remote_rates(url):
    pairs = iter(PairStream(se.open(url).dataset("faust"), read_stored_arrays, window=8, cache_megabytes=0))
    # An epoch draws each shape about eight times, and fetches it once.
    for label in ("first epoch, with an empty disk cache", "second epoch"):
        started = time.perf_counter()
        iterate_items(pairs, 4 * SHAPES)
        print_row(
            f"from S3 with 30 ms added, {label}: shapes a second",
            round(8 * SHAPES / (time.perf_counter() - started)),
        )


def measure_memory(directory):
    inputs, peaks = "hks:count=64,k=8", []
    files = [write_off(directory / "blobs" / f"{seed}.off", make_blob(seed)) for seed in range(5000)]
    (directory / "run.toml").write_text(
        f'model = "fc1"\ninputs = ["{inputs}"]\ncache_megabytes = 32\npoints = 64\nbatch = 10\n'
    )
    for count in (500, 5000):
        store = directory / "blobs.store"
        se.api.ingest(files[:count], f"n{count}", store=store, labels="identity", ops=[inputs])
        options = [
            "--store",
            store,
            "--dataset",
            f"n{count}",
            "--config",
            directory / "run.toml",
            "--out",
            directory / f"run{count}",
        ]
        # 20,000 shapes drawn, which reaches 98% of the 5,000.
        command = [sys.executable, "-c", ENGINE_THEN_PEAK, "train", "--steps=1000", *options]
        peaks.append(float(subprocess.check_output(command).split()[-1]))
    print_row(
        "peak memory of `engine train` with 500 and 5,000 shapes, MB", f"{peaks[0]:.0f}, {peaks[1]:.0f}"
    )


if __name__ == "__main__":
    parts = {"disk": measure_disk, "s3": measure_s3, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    print_setting("torch", "numpy")
    print_row("", "")
    print_row("---", "---")
    with TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](Path(scratch))
