"""The patch primitive on a GPU: one Triton launch for each pass, and no synchronization with the host.

Offsets are int64, so tensors may exceed 2^31 elements. Loops are `while` loops, because some releases of
Triton's interpreter cannot take a loaded value as the bound of a `range`.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from ....errors import UsageError

# The smallest dimension that tl.dot accepts.
_DOT_BLOCK = tl.constexpr(16)
# With a single kernel a program takes several rows, and this many entries of each in an iteration.
_SPARSE_ENTRY_BLOCK = tl.constexpr(8)
_SPARSE_OUTPUTS_PER_PROGRAM = 256


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Apply `triton.jit`, without specializing on the arguments that vary from shape to shape."""
    varying = ["indptr", "indices", "terms", "row_count", "entry_count", "vertex_count"]
    return triton.jit(function, do_not_specialize=varying)


def count_blocks(size: int, block_size: int) -> int:
    """Return ceil(size / block_size). `triton.cdiv` takes microseconds on the host."""
    return -(-size // block_size)


def extract_patches_triton(x: Tensor, indptr: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Compute `extract_patches` with Triton.

    Validating the pattern would synchronize with the device. Instead the kernels never access memory out of
    bounds, and a row with an index outside [0, n) is NaN.

    Args:
        x: (n, channels) float32.
        indptr: (rows + 1,) int32 or int64.
        indices: (entries,) int32 or int64.
        weights: (entries, kernels) float32.

    Returns:
        (rows, kernels, channels): bfloat16 under bfloat16 autocast, and otherwise float32.

    Raises:
        UsageError: `weights` and `indices` differ in length.
    """
    if weights.shape[0] != indices.shape[0]:
        raise UsageError(
            f"weights has {len(weights)} rows; expected {len(indices)}, one per entry of indices"
        )
    patches: Tensor = _TritonPatches.apply(
        x.contiguous(), indptr.contiguous(), indices.contiguous(), weights.contiguous()
    )
    return patches


class _TritonPatches(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, indptr: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
        device_type = "cuda" if x.is_cuda else "cpu"
        is_bfloat16 = (
            torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type) == torch.bfloat16
        )
        size = indptr.shape[0] - 1, weights.shape[1], x.shape[1]
        out = x.new_empty(size, dtype=torch.bfloat16 if is_bfloat16 else x.dtype)
        # Only the gradient for weights reads x.
        ctx.save_for_backward(x if ctx.needs_input_grad[3] else None, indptr, indices, weights)
        ctx.x_shape = x.shape
        with torch.cuda.device_of(x):
            if size[1] == 1:
                _launch_sparse_product(indptr, indices, weights, x, out, transpose=False)
            else:
                _launch_row_kernel(_gather_patches, (indptr, indices, weights, x, out), x.shape)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, None, None, Tensor | None]:
        x, indptr, indices, weights = ctx.saved_tensors
        grad_out = grad_out.contiguous()
        grad_x = weights.new_zeros(ctx.x_shape) if ctx.needs_input_grad[0] else None
        grad_weights = torch.zeros_like(weights) if ctx.needs_input_grad[3] else None
        # Autograd's thread for a device has already made that device current.
        if weights.shape[1] == 1 and grad_x is not None and grad_weights is None:
            _launch_sparse_product(indptr, indices, weights, grad_x, grad_out, transpose=True)
        else:
            tensors = indptr, indices, weights, x, grad_out, grad_x, grad_weights
            _launch_row_kernel(_scatter_gradients, tensors, ctx.x_shape)
        return grad_x, None, None, grad_weights


def _get_channel_block(channel_count: int) -> int:
    return 16 if channel_count <= 16 else 64


def _launch_row_kernel(kernel: Any, tensors: tuple[Any, ...], x_shape: torch.Size) -> None:
    """Launch a program for each row, block of channels and block of kernels."""
    indptr, _, weights = tensors[:3]
    (entry_count, kernel_count), (vertex_count, channel_count) = weights.shape, x_shape
    block = _get_channel_block(channel_count)
    grid = (
        indptr.shape[0] - 1,
        count_blocks(channel_count, block),
        count_blocks(kernel_count, _DOT_BLOCK.value),
    )
    kernel[grid](*tensors, entry_count, vertex_count, kernel_count, channel_count, block, num_warps=4)


def _launch_sparse_product(
    indptr: Tensor, indices: Tensor, weights: Tensor, x: Tensor, out: Tensor, *, transpose: bool
) -> None:
    row_count, (vertex_count, channel_count) = out.shape[0], x.shape
    channel_block = _get_channel_block(channel_count)
    row_block = _SPARSE_OUTPUTS_PER_PROGRAM // channel_block
    sizes = row_count, indices.shape[0], vertex_count, channel_count
    grid = count_blocks(row_count, row_block), count_blocks(channel_count, channel_block)
    _multiply_sparse[grid](indptr, indices, weights, x, out, *sizes, row_block, channel_block, transpose)


@jit_kernel
def _gather_patches(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    entry_count: tl.tensor,
    vertex_count: tl.tensor,
    kernel_count: tl.tensor,
    channel_count: tl.tensor,
    CHANNEL_BLOCK: tl.constexpr,
) -> None:
    """out[row] = weights[entries]' x[indices[entries]]."""
    row = tl.program_id(0).to(tl.int64)
    channels = (tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK))[None, :]
    kernels = (tl.program_id(2) * _DOT_BLOCK + tl.arange(0, _DOT_BLOCK))[:, None]
    start = tl.maximum(tl.load(indptr + row).to(tl.int64), 0)
    stop = tl.minimum(tl.load(indptr + row + 1).to(tl.int64), entry_count)
    total = tl.zeros((_DOT_BLOCK, CHANNEL_BLOCK), tl.float32)
    while start < stop:
        entries = start + tl.arange(0, _DOT_BLOCK)
        is_entry = entries < stop
        vertices = tl.load(indices + entries, is_entry, 0).to(tl.int64)
        is_vertex = (vertices >= 0) & (vertices < vertex_count)
        weight_mask = is_entry[None, :] & (kernels < kernel_count)
        weight_tile = tl.load(weights + entries[None, :] * kernel_count + kernels, weight_mask, 0.0)
        x_mask = (is_entry & is_vertex)[:, None] & (channels < channel_count)
        x_tile = tl.load(x + vertices[:, None] * channel_count + channels, x_mask, 0.0)
        x_tile = tl.where(is_vertex[:, None], x_tile, float("nan"))
        total = tl.dot(weight_tile, x_tile, total, input_precision="ieee")
        start += _DOT_BLOCK
    out_mask = (kernels < kernel_count) & (channels < channel_count)
    out_offsets = (row * kernel_count + kernels) * channel_count + channels
    tl.store(out + out_offsets, total.to(out.dtype.element_ty), out_mask)


@jit_kernel
def _scatter_gradients(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    grad_out: tl.tensor,
    grad_x: tl.tensor,
    grad_weights: tl.tensor,
    entry_count: tl.tensor,
    vertex_count: tl.tensor,
    kernel_count: tl.tensor,
    channel_count: tl.tensor,
    CHANNEL_BLOCK: tl.constexpr,
) -> None:
    """Add one row's terms to grad_x and grad_weights, either of which may be None."""
    row = tl.program_id(0).to(tl.int64)
    channels = (tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK))[None, :]
    kernels = tl.program_id(2) * _DOT_BLOCK + tl.arange(0, _DOT_BLOCK)
    start = tl.maximum(tl.load(indptr + row).to(tl.int64), 0)
    stop = tl.minimum(tl.load(indptr + row + 1).to(tl.int64), entry_count)
    out_mask = (kernels[:, None] < kernel_count) & (channels < channel_count)
    out_offsets = (row * kernel_count + kernels[:, None]) * channel_count + channels
    grad_tile = tl.load(grad_out + out_offsets, out_mask, 0.0).to(tl.float32)
    while start < stop:
        entries = (start + tl.arange(0, _DOT_BLOCK))[:, None]
        is_entry = entries < stop
        vertices = tl.load(indices + entries, is_entry, -1).to(tl.int64)
        x_offsets = vertices * channel_count + channels
        x_mask = (vertices >= 0) & (vertices < vertex_count) & (channels < channel_count)
        weight_offsets = entries * kernel_count + kernels[None, :]
        weight_mask = is_entry & (kernels[None, :] < kernel_count)
        if grad_x is not None:
            weight_tile = tl.load(weights + weight_offsets, weight_mask, 0.0)
            x_terms = tl.dot(weight_tile, grad_tile, input_precision="ieee")
            tl.atomic_add(grad_x + x_offsets, x_terms, x_mask, sem="relaxed")
        if grad_weights is not None:
            x_tile = tl.load(x + x_offsets, x_mask, 0.0)
            weight_terms = tl.dot(x_tile, tl.trans(grad_tile), input_precision="ieee")
            tl.atomic_add(grad_weights + weight_offsets, weight_terms, weight_mask, sem="relaxed")
        start += _DOT_BLOCK


@jit_kernel
def _multiply_sparse(
    indptr: tl.tensor,
    indices: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    row_count: tl.tensor,
    entry_count: tl.tensor,
    vertex_count: tl.tensor,
    channel_count: tl.tensor,
    ROW_BLOCK: tl.constexpr,
    CHANNEL_BLOCK: tl.constexpr,
    TRANSPOSE: tl.constexpr,
) -> None:
    """out = A x for the CSR matrix A, or x += A' out if TRANSPOSE. Tiles are (entries, rows, channels)."""
    rows = tl.program_id(0).to(tl.int64) * ROW_BLOCK + tl.arange(0, ROW_BLOCK)
    channels = tl.program_id(1) * CHANNEL_BLOCK + tl.arange(0, CHANNEL_BLOCK)
    is_row, is_channel = rows < row_count, channels < channel_count
    starts = tl.maximum(tl.load(indptr + rows, is_row, 0).to(tl.int64), 0)
    stops = tl.minimum(tl.load(indptr + rows + 1, is_row, 0).to(tl.int64), entry_count)
    out_offsets = rows[:, None] * channel_count + channels[None, :]
    out_mask = is_row[:, None] & is_channel[None, :]
    if TRANSPOSE:
        out_tile = tl.load(out + out_offsets, out_mask, 0.0).to(tl.float32)
    total = tl.zeros((_SPARSE_ENTRY_BLOCK, ROW_BLOCK, CHANNEL_BLOCK), tl.float32)
    entries = starts[None, :] + tl.arange(0, _SPARSE_ENTRY_BLOCK)[:, None]
    remaining = tl.max(stops - starts, 0)
    while remaining > 0:
        is_entry = entries < stops[None, :]
        vertices = tl.load(indices + entries, is_entry, 0).to(tl.int64)
        is_vertex = (vertices >= 0) & (vertices < vertex_count)
        weight_tile = tl.where(is_vertex, tl.load(weights + entries, is_entry, 0.0), float("nan"))[:, :, None]
        x_offsets = vertices[:, :, None] * channel_count + channels[None, None, :]
        x_mask = (is_entry & is_vertex)[:, :, None] & is_channel[None, None, :]
        if TRANSPOSE:
            tl.atomic_add(x + x_offsets, weight_tile * out_tile[None, :, :], x_mask, sem="relaxed")
        else:
            total += weight_tile * tl.load(x + x_offsets, x_mask, 0.0)
        entries += _SPARSE_ENTRY_BLOCK
        remaining -= _SPARSE_ENTRY_BLOCK
    if not TRANSPOSE:
        tl.store(out + out_offsets, tl.sum(total, 0).to(out.dtype.element_ty), out_mask)
