"""The patch primitive on the CPU: padding, threading and autograd around the compiled kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ....errors import UsageError
from ....ops.core.arrays import Array
from .cpu_kernels import CHANNEL_BLOCK, KERNEL_BLOCK, WIDE_CHANNEL_BLOCK, build_kernels, is_valid_pattern

# With fewer multiplications than this, starting a thread costs more than it saves.
_MIN_MULTIPLICATIONS_PER_THREAD = 1 << 24


def extract_patches_cpu(x: Tensor, indptr: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Compute `extract_patches` in one compiled pass each way, with no (entries, channels) intermediate.

    Args:
        x: (n, channels) float32 or float64.
        indptr: (rows + 1,).
        indices: (entries,).
        weights: (entries, kernels), of the dtype of `x`.

    Returns:
        (rows, kernels, channels).

    Raises:
        UsageError: The pattern is inconsistent with `x` or `weights`.
    """
    pattern = _to_array(indptr), _to_array(indices)
    if not is_valid_pattern(*pattern, len(x), len(weights)):
        raise UsageError(
            f"neighbours is invalid: indptr must not decrease, and must run from 0 to {len(weights)}, the "
            f"length of weights; indices has {len(indices)} entries, and must have as many, in [0, {len(x)})"
        )
    kernel_count, channel_count = weights.shape[1], x.shape[1]
    weights = _pad_columns(weights, 1 if kernel_count == 1 else KERNEL_BLOCK)
    out: Tensor = _CpuPatches.apply(_pad_columns(x, CHANNEL_BLOCK), weights, pattern)
    return out if out.shape[1:] == (kernel_count, channel_count) else out[:, :kernel_count, :channel_count]


class _CpuPatches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, pattern: tuple[Array, Array]) -> Tensor:
        is_autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
        is_bfloat16 = is_autocast and x.dtype == torch.float32
        row_count, kernel_count, channel_count = size = len(pattern[0]) - 1, weights.shape[1], x.shape[1]
        is_wide = kernel_count == 1 and not (channel_count % WIDE_CHANNEL_BLOCK or ctx.needs_input_grad[1])
        channel_block = WIDE_CHANNEL_BLOCK if is_wide else CHANNEL_BLOCK
        gather, ctx.scatter = build_kernels(min(kernel_count, KERNEL_BLOCK), channel_block, is_bfloat16)
        ctx.pattern = pattern
        ctx.save_for_backward(weights, x)
        out = x.new_empty(size, dtype=torch.bfloat16 if is_bfloat16 else x.dtype)
        arrays = [*pattern, *map(_to_array, (weights, x, out.flatten(1)))]
        _map_row_ranges(lambda *bounds: gather(*bounds, *arrays), row_count, weights.numel() * channel_count)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor | None, None]:
        weights, x, grad_rows = map(_to_array, (*ctx.saved_tensors, grad_out.flatten(1)))
        grad_weights = np.zeros(weights.shape if ctx.needs_input_grad[1] else (0, 0), weights.dtype)

        def scatter_rows(start: int, stop: int) -> Array:
            # Rows share neighbours, so each thread accumulates into a separate array.
            grad_x = torch.empty_like(torch.from_numpy(x)).numpy()
            # torch aligns it to cache lines, and NumPy clears it on this thread.
            grad_x.fill(0)
            ctx.scatter(start, stop, *ctx.pattern, weights, x, grad_rows, grad_x, grad_weights)
            return grad_x

        first, *others = _map_row_ranges(scatter_rows, len(grad_rows), weights.size * x.shape[1])
        grad_x = torch.from_numpy(sum(others, first))
        return grad_x, torch.from_numpy(grad_weights) if ctx.needs_input_grad[1] else None, None


def _pad_columns(matrix: Tensor, multiple: int) -> Tensor:
    padding = -matrix.shape[1] % multiple
    return (torch.nn.functional.pad(matrix, (0, padding)) if padding else matrix).contiguous()


def _to_array(tensor: Tensor) -> Array:
    tensor = tensor.contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _map_row_ranges[T](function: Callable[[int, int], T], row_count: int, multiplications: int) -> list[T]:
    """Call `function(start, stop)` on one range of rows per thread."""
    thread_count = min(torch.get_num_threads(), multiplications // _MIN_MULTIPLICATIONS_PER_THREAD)
    if thread_count < 2:
        return [function(0, row_count)]
    first, *others = pairwise(row_count * index // thread_count for index in range(thread_count + 1))
    with ThreadPoolExecutor(thread_count) as executor:
        futures = [executor.submit(function, *bounds) for bounds in others]
        return [function(*first), *(future.result() for future in futures)]
