"""Timing on the device that training would choose."""

import torch

from benchmarks.harness import measure_best_times
from shape_engine.train.devices import select_device

DEVICE = select_device(None)


def iter_settings():
    """Names the GPU, or else sets one thread and then all in turn."""
    if DEVICE.type == "cuda":
        yield torch.cuda.get_device_name()
        return
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        yield f"{threads} thread{'s' * (threads > 1)}"


def measure_device_times(*jobs, repeats):
    """A GPU is waited for, and gets ten times the turns."""
    if DEVICE.type != "cuda":
        return measure_best_times(*jobs, repeats=repeats)
    return measure_best_times(
        *(lambda job=job: (job(), torch.cuda.synchronize()) for job in jobs), repeats=10 * repeats
    )
