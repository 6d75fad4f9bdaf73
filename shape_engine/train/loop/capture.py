"""Replaying functions as CUDA graphs, once a replay has been checked against eager execution."""

import logging
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from ..devices import summarize_error

_logger = logging.getLogger(__name__)
# Atomic additions make even two eager runs differ, and bfloat16 amplifies that.
_RELATIVE_TOLERANCE = 0.02

type TensorGroups = Sequence[Sequence[Tensor]]


class GraphCache:
    """Runs functions from CUDA graphs. On another device, or after a failed capture, it calls them directly.

    Attributes:
        fallback_reason: why functions are not captured; None if they are.
    """

    def __init__(self, device: torch.device, fallback_reason: str | None = None) -> None:
        self._device = device
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.fallback_reason = None if device.type == "cuda" else "the device is not a CUDA GPU"
        if device.type == "cuda":
            # Graphs can share memory, because each result is copied out before the next replay.
            self._memory_pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
            if fallback_reason:
                self._fall_back(fallback_reason)

    def run(
        self, key: Hashable, function: Callable[[], Tensor], get_state: Callable[[], TensorGroups]
    ) -> Tensor:
        """Return the result of `function`, which is captured the first time that `key` occurs.

        Args:
            function: must read its inputs from tensors whose addresses and sizes are the same for every
                call with this key.
            get_state: returns the tensors that `function` modifies, in groups that are checked separately.
        """
        if self.fallback_reason is None and key not in self._graphs:
            self._capture(key, function, get_state())
        if self.fallback_reason is not None:
            return function()
        graph, result = self._graphs[key]
        graph.replay()
        return result.clone()

    def _capture(self, key: Hashable, function: Callable[[], Tensor], state: TensorGroups) -> None:
        initial = [[tensor.clone() for tensor in group] for group in state]
        rng_state = torch.cuda.get_rng_state(self._device)

        def restore_state() -> list[Tensor]:
            """Return each group's changes."""
            changes = []
            for group, before in zip(state, initial, strict=True):
                changes.append(
                    torch.cat([change.flatten() for change in torch._foreach_sub(list(group), before)])
                )
                torch._foreach_copy_(list(group), before)
            torch.cuda.set_rng_state(rng_state, self._device)
            return changes

        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize(self._device)
        try:
            # This context restores the current stream even if the capture fails.
            with torch.cuda.stream(self._stream):
                # The eager run also initializes the libraries on this stream, which a capture must not do.
                expected = [function().clone(), *restore_state()]
                # Other threads go on copying shapes to the device.
                with torch.cuda.graph(
                    graph, self._memory_pool, self._stream, capture_error_mode="thread_local"
                ):
                    result = function()
        except RuntimeError as error:
            # That includes running out of memory, since the eager run cannot use the graphs' pool.
            self._reset_generator(rng_state)
            torch.cuda.synchronize(self._device)
            restore_state()
            self._fall_back(f"the capture failed: {summarize_error(error.__context__ or error)}")
            return
        graph.replay()
        for actual_effect, expected_effect in zip([result, *restore_state()], expected, strict=True):
            error_norm, norm = (actual_effect - expected_effect).norm().item(), expected_effect.norm().item()
            if not error_norm <= _RELATIVE_TOLERANCE * norm:
                self._fall_back(
                    f"the captured step differs from the eager one by {error_norm:.3g} in {norm:.3g}"
                )
                return
        self._graphs[key] = graph, result

    def _reset_generator(self, rng_state: Tensor) -> None:
        """An aborted capture leaves the generator in capture mode, in which eager random operations fail."""
        generator = torch.Generator(self._device)
        generator.set_state(rng_state)
        index = torch.cuda.current_device() if self._device.index is None else self._device.index
        torch.cuda.default_generators[index].graphsafe_set_state(generator)

    def _fall_back(self, reason: str) -> None:
        self.fallback_reason = reason
        self._graphs.clear()
        _logger.warning("Training without a CUDA graph, because %s", reason)
