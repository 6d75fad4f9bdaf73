"""The CUDA tests, then training and the MoNet layer against their peers. It needs only the sample bodies.

Without a GPU it runs scaled down on the CPU, where the targets do not apply.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import shape_engine as se
from benchmarks.harness import print_row, print_setting
from benchmarks.training.device import DEVICE
from benchmarks.training.layers import time_mixture_layers
from benchmarks.training.rates import measure_diffusion_net, measure_training
from shape_engine import samples
from shape_engine.train.data.packing import ShapePacker
from shape_engine.train.data.shape_set import ShapeSet, TrainingSource
from shape_engine.train.devices import get_device_name

OVERSUBSCRIPTION = 10


class Scale(NamedTuple):
    body_count: int
    copy_count: int
    warmup_steps: int
    timed_steps: int
    peer_steps: int


SCALE = Scale(40, 24, 1000, 2000, 100) if DEVICE.type == "cuda" else Scale(8, 12, 10, 40, 3)


def start_cuda_tests():
    workers = ["--numprocesses", str(min(4, os.cpu_count()))] if DEVICE.type == "cuda" else []
    command = [sys.executable, "-m", "pytest", "--quiet", "-m", "gpu", "tests/train", *workers]
    return subprocess.Popen(command, cwd=Path(__file__).parents[1])


def prepare_datasets(directory):
    store = directory / "shapes.store"
    files = samples.write_bodies(directory / "bodies")[: SCALE.body_count]
    se.api.ingest(files, "bodies", store=store, labels="identity", models="default")
    se.api.derive("mixed", "bodies", "copies", copies=SCALE.copy_count, store=store, models="default")
    return [se.open(store).dataset(name) for name in ("bodies", "copies")]


def format_rate(rate):
    busy = "" if rate.busy_fraction is None else f", GPU busy {rate.busy_fraction:.0%}"
    return f"{rate.pairs_per_second:.4g} pairs/s{busy}"


def compare_training(datasets):
    names, store = [dataset.name for dataset in datasets], datasets[0].store
    steps = SCALE.warmup_steps, SCALE.timed_steps
    cached, run = measure_training(names, store, *steps)
    mode = "captured" if run.metrics["eager_reason"] is None else "eager"
    print_row(f"Default model, batch {run.settings.batch}, {mode}", format_rate(cached), "busy 80%")
    for batch_size in sorted({1, run.settings.batch}):
        peer = measure_diffusion_net(
            datasets[0], batch_size, 2, max(3, SCALE.peer_steps * 2 // (batch_size + 1))
        )
        ratio = cached.pairs_per_second / peer.pairs_per_second
        print_row(
            f"DiffusionNet of geomfum, batch {batch_size}",
            f"{format_rate(peer)}; ours is {ratio:.1f}x",
            "20x",
        )

    shapes = ShapeSet([TrainingSource(dataset) for dataset in datasets])
    megabytes = int(ShapePacker(shapes, run.task.network, run.config.make_reader()).byte_counts.sum()) >> 20
    streamed, _ = measure_training(names, store, *steps, cache_megabytes=megabytes // OVERSUBSCRIPTION)
    ratio = streamed.pairs_per_second / cached.pairs_per_second
    print_row(
        f"Default model, streaming {len(shapes)} shapes ({megabytes} MB) through a tenth of that",
        f"{format_rate(streamed)}; {ratio:.0%} of the cached rate",
        "50%",
    )


def compare_mixture_layers():
    for pattern, (ours, peer) in time_mixture_layers(next(iter(samples.load_bodies().values()))).items():
        times = f"{1e3 * ours:.3g} ms against {1e3 * peer:.3g} ms; {peer / ours:.1f}x"
        print_row(f"MoNet layer against `GMMConv`, {pattern}", times, "3x")


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    start_time = time.perf_counter()
    with TemporaryDirectory() as scratch:
        # Neither of these is timed, so they run concurrently.
        with start_cuda_tests() as tests:
            datasets = prepare_datasets(Path(scratch))
        print_setting("torch", "geomfum", "torch_geometric")
        print_row(f"On {get_device_name(DEVICE)}", "Measured", "Target on a GPU")
        print_row(*["---"] * 3)
        compare_training(datasets)
        compare_mixture_layers()
    print(f"\nFinished in {time.perf_counter() - start_time:.0f} s.")
    sys.exit(tests.returncode and "The CUDA tests failed.")


if __name__ == "__main__":
    main()
