"""The processes that train together under `torchrun`."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

import torch
from torch import Tensor, distributed

from ...errors import EngineError, UsageError
from ..devices import select_device

# The other ranks wait while the main process computes operators or validates, which has no bound. If it
# dies, its closed connections end the wait.
_CONTROL_TIMEOUT = timedelta(days=30)


@dataclass(frozen=True)
class DistributedContext:
    """This process among `world_size`.

    Attributes:
        control_group: a gloo group for messages between hosts. It never waits for a GPU, and NCCL's
            timeout does not apply to it.
    """

    device: torch.device
    rank: int = 0
    world_size: int = 1
    control_group: Any = None

    @property
    def is_main_process(self) -> bool:
        """Only the main process pins commits, validates and writes the run's directory."""
        return self.rank == 0

    def broadcast_from_main[T](self, function: Callable[[], T]) -> T:
        """Call `function` in the main process and return its result, or raise its error, on every rank."""
        if self.world_size == 1:
            return function()
        outcome: list[Any] = [None, None]
        if self.is_main_process:
            try:
                outcome[0] = function()
            except (EngineError, OSError) as error:
                outcome[1] = (UsageError if isinstance(error, UsageError) else EngineError)(str(error))
        distributed.broadcast_object_list(outcome, group=self.control_group)
        if outcome[1] is not None:
            raise outcome[1]
        return cast(T, outcome[0])

    def gather_objects[T](self, value: T) -> list[T]:
        """Return every rank's `value`, in rank order."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value, group=self.control_group)
        return values

    def reduce_maximum(self, values: Sequence[float]) -> list[float]:
        """Return each value's maximum over the ranks, once all of them have called."""
        if self.world_size == 1:
            return list(values)
        maxima = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(maxima, distributed.ReduceOp.MAX, group=self.control_group)
        return maxima.tolist()

    def average_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Replace tensors on the device by their means over the ranks."""
        for tensor in tensors if self.world_size > 1 else ():
            distributed.all_reduce(tensor.div_(self.world_size))


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[DistributedContext]:
    """Yield the context that `torchrun` describes in the environment, or that of a single process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(select_device(device_name))
        return
    if device_name == "cuda" or (device_name is None and torch.cuda.is_available()):
        device_name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    device = select_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    owns_default_group = not distributed.is_initialized()
    if owns_default_group:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    control_group = distributed.new_group(backend="gloo", timeout=_CONTROL_TIMEOUT)
    with ExitStack() as cleanup:
        cleanup.callback(distributed.destroy_process_group, None if owns_default_group else control_group)
        try:
            yield DistributedContext(
                device, distributed.get_rank(), distributed.get_world_size(), control_group
            )
        except BaseException:
            # Destroying NCCL communicators can wait for the other ranks, which would hide this rank's error.
            if device.type == "cuda":
                cleanup.pop_all()
            raise
