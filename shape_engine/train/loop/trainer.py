"""The training loop, with its log, validations and checkpoints."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from ...errors import EngineError
from ...progress import Progress
from ..data.shape_set import ShapeSet
from ..devices import get_device_name
from ..models.batched import BatchedNetwork
from ..runs.log import TrainingLog
from ..runs.run import Run
from ..runs.serialization import CHECKPOINT_FILE, read_tensors, write_tensors
from .batched_step import BatchedStep
from .checkpoint import TrainState
from .distributed import DistributedContext
from .monitor import LossMonitor
from .optimizer import get_learning_rate_factor
from .sequential_step import SequentialStep
from .signals import defer_signals
from .step import TrainingStep
from .validation import Validator

_STEPS_PER_LOG_LINE = 10
_SECONDS_PER_CHECKPOINT = 30
_CALIBRATION_SHAPE_COUNT = 8


class Trainer:
    """Trains a run's task by gradient descent, from the checkpoint in `directory` if there is one.

    The host waits for the device only to log, validate or write a checkpoint.
    """

    def __init__(
        self,
        run: Run,
        shapes: ShapeSet,
        validator: Validator,
        directory: Path,
        context: DistributedContext,
        report_progress: Progress,
    ) -> None:
        self._run, self._shapes, self._validator, self._directory = run, shapes, validator, directory
        self._context, self._report_progress, self._settings = context, report_progress, run.settings
        checkpoint = context.broadcast_from_main(self._read_checkpoint)
        if checkpoint is None:
            run.task.load_state_dict(context.broadcast_from_main(self._calibrate_weights))
        step_class = BatchedStep if isinstance(run.task.network, BatchedNetwork) else SequentialStep
        self.step: TrainingStep[Any] = step_class(run.task.to(context.device), run.config, shapes, context)
        self.state = TrainState(run.task, self.step.optimizer)
        if checkpoint is not None:
            self.state.load_tensors(checkpoint)
        self._unit = run.task.stream_class.sampler_class.unit
        self._monitor = LossMonitor(context, self._unit)
        self._device_name = get_device_name(context.device)
        self._log: TrainingLog | None = None
        self._notes = {"loss": "", "validation": "", "device": f"on {self._device_name}"}
        self._checkpoint_seconds = self.state.progress.seconds
        self._interval_start = self.state.progress.step, time.monotonic()

    def train(self) -> None:
        """Run the remaining steps, and load the weights that were best on validation.

        Raises:
            EngineError: on a loss that is not finite, and on SIGTERM after writing a checkpoint.
        """
        progress, settings = self.state.progress, self._settings
        start_time = time.monotonic() - progress.seconds
        self._report_progress("training", progress.step, settings.steps or 0)
        with (
            self._open_resources(),
            defer_signals() as signals,
            closing(self.step.iter_batches(progress.step)) as batches,
        ):
            while progress.get_fraction(settings) < 1:
                self._train_step(batches)
                if progress.step == settings.steps:
                    # The run's duration includes the steps that are still queued on the device.
                    self._monitor.check_results()
                # The ranks must agree on the time and on stopping, or one would wait for the others for ever.
                progress.seconds, should_stop = self._context.reduce_maximum(
                    [time.monotonic() - start_time, bool(signals)]
                )
                fraction = progress.get_fraction(settings)
                note = "  ".join(filter(None, self._notes.values()))
                self._report_progress("training", progress.step, round(progress.step / fraction), note)
                if int(fraction * settings.validations) > progress.validation_count:
                    progress.validation_count = int(fraction * settings.validations)
                    self._validate()
                is_last = fraction == 1 or bool(should_stop)
                if is_last or progress.step % _STEPS_PER_LOG_LINE == 0:
                    self._log_interval(start_time)
                    if is_last or progress.seconds - self._checkpoint_seconds >= _SECONDS_PER_CHECKPOINT:
                        self._write_checkpoint()
                if should_stop:
                    raise EngineError(f"stopped at step {progress.step}; continue with `resume=True`")
        self._run.task.zero_grad()
        if self.state.best_weights:
            self._run.task.load_state_dict(self.state.best_weights)

    def _train_step(self, batches: Iterator[Any]) -> None:
        progress, wait_start = self.state.progress, time.monotonic()
        batch = next(batches)
        progress.data_wait_seconds += time.monotonic() - wait_start
        factor = get_learning_rate_factor(progress.get_fraction(self._settings))
        result = self.step.run(batch, progress.step, self._settings.learning_rate * factor)
        progress.step += 1
        self._monitor.add_result(progress.step, result)

    def _validate(self) -> None:
        self._monitor.check_results()
        validation_start = time.monotonic()
        # The other ranks wait here, on the control group, instead of in the next step's NCCL collective.
        self._context.broadcast_from_main(self._score_weights)
        step, start_time = self._interval_start
        self._interval_start = step, start_time + time.monotonic() - validation_start

    def _score_weights(self) -> None:
        if self._validator.has_data:
            self.state.record_validation(score := self._validator.compute_score())
            self._run.task.train()
            self._write_log_line(validation=score)
            self._notes["validation"] = f"val {score:.3f}"

    def _log_interval(self, start_time: float) -> None:
        loss, now, step = self._monitor.pop_mean_loss(), time.monotonic(), self.state.progress.step
        sample_count = (step - self._interval_start[0]) * self._settings.batch * self._context.world_size
        rate = sample_count / max(now - self._interval_start[1], 1e-6)
        self._interval_start = step, now
        rates = {f"{self._unit}_per_second": round(rate, 2)}
        self._write_log_line(loss=loss, seconds=round(now - start_time, 2), **rates, device=self._device_name)
        self._notes["loss"] = f"loss {loss:.3f}  {rate:.1f} {self._unit}/s"

    def _write_log_line(self, **values: Any) -> None:
        if self._log is not None:
            self.state.progress.log_bytes = self._log.write_line(self.state.progress.step, **values)

    def _write_checkpoint(self) -> None:
        self._checkpoint_seconds = self.state.progress.seconds
        path = self._directory / CHECKPOINT_FILE
        self._context.broadcast_from_main(lambda: write_tensors(path, self.state.to_tensors()))

    def _read_checkpoint(self) -> dict[str, Tensor] | None:
        path = self._directory / CHECKPOINT_FILE
        return read_tensors(path) if path.exists() else None

    @torch.no_grad()
    def _calibrate_weights(self) -> dict[str, Tensor]:
        indices = np.unique(np.linspace(0, len(self._shapes) - 1, _CALIBRATION_SHAPE_COUNT).astype(int))
        reader = self._run.config.make_reader()
        self._run.task.network.calibrate(
            [self._shapes.read_example(index, reader).inputs for index in indices]
        )
        return self._run.task.state_dict()

    @contextmanager
    def _open_resources(self) -> Iterator[None]:
        progress, device = self.state.progress, self._context.device
        with ExitStack() as stack:
            if device.type == "cuda":
                stack.enter_context(torch.cuda.device(device))
            # The steps reseed torch's generators, which belong to the caller.
            stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
            # The readers' small products gain nothing from threads, which would spin afterwards.
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            if self._context.is_main_process:
                self._log = TrainingLog(
                    self._directory, progress.log_bytes, progress.step, self._settings.tensorboard
                )
                stack.callback(self._log.close)
            self._run.task.train()
            yield
