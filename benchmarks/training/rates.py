"""Pairs a second of our trainer and of geomfum's DiffusionNet, on the device that training would select."""

import subprocess
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

import shape_engine as se
from benchmarks.training.device import DEVICE
from shape_engine.train import PairStream, info_nce_loss


class Rate(NamedTuple):
    """`busy_fraction` is the fraction of time in which the GPU ran a kernel, or None on a CPU."""

    pairs_per_second: float
    busy_fraction: float | None


class Stopwatch:
    """Times a stretch of device work, while nvidia-smi samples the GPU's utilization."""

    def __init__(self):
        self._sampler = None
        if DEVICE.type == "cuda":
            gpu_id = f"--id=GPU-{torch.cuda.get_device_properties(DEVICE).uuid}"
            options = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=100"]
            self._sampler = subprocess.Popen(["nvidia-smi", gpu_id, *options], stdout=subprocess.PIPE)
            torch.cuda.synchronize()
        self._start_time = time.perf_counter()

    def stop(self, pair_count):
        if self._sampler is None:
            return Rate(pair_count / (time.perf_counter() - self._start_time), None)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - self._start_time
        self._sampler.terminate()
        percentages = list(map(float, self._sampler.communicate()[0].split()))
        return Rate(pair_count / seconds, fmean(percentages) / 100)


def measure_training(datasets, store, warmup_steps, timed_steps, **settings):
    """Return the rate of `se.api.train` after `warmup_steps`, with loading and logging, and the run."""
    stopwatches, rates = [], []

    def time_steps(stage, done, total, note=""):
        if stage == "training" and done == warmup_steps:
            stopwatches.append(Stopwatch())
        elif stage == "training" and done == total:
            rates.append(stopwatches[0].stop(timed_steps))

    with TemporaryDirectory() as directory:
        steps = warmup_steps + timed_steps
        run = se.api.train(
            datasets, Path(directory), store=store, steps=steps, progress=time_steps, **settings
        )
    return rates[0]._replace(pairs_per_second=rates[0].pairs_per_second * run.settings.batch), run


def measure_diffusion_net(dataset, batch_size, warmup_steps, timed_steps):
    """Return the rate of 4 blocks of width 128 on coordinates, with Adam and our loss.

    One pair's operators are built beforehand and stay on the device. A batch repeats that pair, because this
    implementation batches only shapes with equal vertex counts.
    """
    from geomfum.shape import TriangleMesh
    from geomfum.wrap.diffusionnet import DiffusionnetFeatureExtractor

    pair = PairStream(dataset, lambda _: {}).get_sample(0)
    extractor, arguments = DiffusionnetFeatureExtractor(device=DEVICE), []
    for name in pair.names:
        surface = dataset[name]["surface"]
        operators = extractor._get_operators(TriangleMesh(surface.vertices, surface.triangles), 128)
        tensors = torch.from_numpy(surface.vertices), *operators
        vertices, *others = (torch.stack([tensor.float().to(DEVICE)] * batch_size) for tensor in tensors)
        arguments.append([vertices, None, None, *(t.coalesce() if t.is_sparse else t for t in others)])
    optimizer = torch.optim.Adam(extractor.model.parameters())
    anchors, positives = pair.anchors.to(DEVICE), pair.positives.to(DEVICE)

    def run_steps(step_count):
        for _ in range(step_count):
            first, second = (extractor.model(*shape) for shape in arguments)
            descriptors = (
                torch.nn.functional.normalize(rows, dim=2)
                for rows in (first[:, anchors], second[:, positives])
            )
            info_nce_loss(*descriptors, 1 / 30, unit_length=True).mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    run_steps(warmup_steps)
    stopwatch = Stopwatch()
    run_steps(timed_steps)
    return stopwatch.stop(timed_steps * batch_size)
