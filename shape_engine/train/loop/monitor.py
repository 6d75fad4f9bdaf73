"""Reading the results of many steps from the device at once, and checking them."""

import math
from statistics import fmean

import numpy as np
import torch

from ...errors import EngineError
from ..data.streams import MAX_CONSECUTIVE_EMPTY_SAMPLES, make_empty_samples_error
from .distributed import DistributedContext
from .step import StepResult


class LossMonitor:
    """Collects step results without waiting for them.

    Args:
        unit: what the samples are called, in the plural.
    """

    def __init__(self, context: DistributedContext, unit: str) -> None:
        self._context, self._unit = context, unit
        self._pending: list[tuple[int, StepResult]] = []
        self._losses: list[float] = []
        self._empty_sample_count = 0

    def add_result(self, step: int, result: StepResult) -> None:
        """Keep the result of the step with that number, counted from 1."""
        self._pending.append((step, result))

    def check_results(self) -> None:
        """Wait for the steps so far. All ranks must call it together.

        Raises:
            EngineError: if a loss or gradient is not finite, naming the first such step and its shapes, or if
                too many consecutive samples had no labelled points.
        """
        pending, self._pending = self._pending, []
        if not pending:
            return
        samples = torch.stack([result.samples for _, result in pending]).cpu().numpy()
        norms = torch.stack([result.gradient_norm for _, result in pending]).tolist()
        all_samples = np.concatenate(self._context.gather_objects(samples), axis=2)
        for (step, result), (losses, is_valid), norm in zip(pending, all_samples, norms, strict=True):
            if not (np.isfinite(losses).all() and math.isfinite(norm)):
                names = [sample for rank in self._context.gather_objects(result.names) for sample in rank]
                suspects = np.flatnonzero(~np.isfinite(losses)).tolist() or range(len(names))
                listed = ", ".join(dict.fromkeys(name for index in suspects for name in names[index]))
                raise EngineError(f"the loss or its gradient is not finite at step {step}, on {listed}")
            self._losses += losses[is_valid > 0].tolist()
            self._empty_sample_count = 0 if is_valid.any() else self._empty_sample_count + len(losses)
            if self._empty_sample_count >= MAX_CONSECUTIVE_EMPTY_SAMPLES:
                raise make_empty_samples_error(self._unit)

    def pop_mean_loss(self) -> float:
        """Return the mean loss of the valid samples since the last call, or 0 if there were none."""
        self.check_results()
        losses, self._losses = self._losses, []
        return fmean(losses or [0])
