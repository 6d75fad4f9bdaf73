"""The compiled CPU loops of the patch primitive. Each tile of running sums stays in registers."""

from collections.abc import Callable
from functools import cache

import numpy as np

from ....ops.core.arrays import Array
from ....ops.core.jit import kernel
from ....ops.eigen.tiles import HAS_AVX512, load, make_zeros, store, sum_rows, transpose

# The loops take channels in multiples of CHANNEL_BLOCK, and kernels singly or in multiples of KERNEL_BLOCK.
CHANNEL_BLOCK, KERNEL_BLOCK = 16 if HAS_AVX512 else 8, 8
# A single kernel leaves registers for more channels, which saves passes over each row's entries.
WIDE_CHANNEL_BLOCK = 64


@cache
def build_kernels(kernel_block: int, lanes: int, is_bfloat16: bool) -> tuple[Callable[..., None], ...]:
    """Specialize the forward and backward loops for a tile size. Neither checks bounds.

    Args:
        kernel_block: Kernels per tile.
        lanes: Channels per tile.
        is_bfloat16: Whether the patches and their gradients are bfloat16, viewed as uint16.

    Returns:
        `gather` and `scatter`, which process the rows from `start` up to `stop`.
    """

    @kernel()
    def gather(
        start: int, stop: int, indptr: Array, indices: Array, weights: Array, x: Array, out: Array
    ) -> None:
        """Write the patches to out (rows, kernels * channels)."""
        kernel_count, channel_count = weights.shape[1], x.shape[1]
        scratch = np.empty(kernel_count * channel_count, x.dtype)
        tile = np.empty(kernel_block * lanes, x.dtype)
        for row in range(start, stop):
            patch = scratch if is_bfloat16 else out[row]
            for j in range(0, kernel_count, kernel_block):
                for c in range(0, channel_count, lanes):
                    total = make_zeros(x, kernel_block, lanes)
                    for entry in range(indptr[row], indptr[row + 1]):
                        neighbour = load(x, indices[entry] * channel_count + c, 1, lanes)
                        total += load(weights, entry * kernel_count + j, kernel_block, 1) * neighbour
                    store(tile, 0, total)
                    for k in range(kernel_block):
                        store(patch, (j + k) * channel_count + c, load(tile, k * lanes, 1, lanes))
            if is_bfloat16:
                _round_to_bfloat16(scratch, out[row])

    @kernel()
    def scatter(
        start: int,
        stop: int,
        indptr: Array,
        indices: Array,
        weights: Array,
        x: Array,
        grad_out: Array,
        grad_x: Array,
        grad_weights: Array,
    ) -> None:
        """Add to grad_x, and to grad_weights unless that is empty."""
        kernel_count, channel_count = weights.shape[1], x.shape[1]
        scratch = np.empty(kernel_count * channel_count, x.dtype)
        tile = np.empty(kernel_block * lanes, x.dtype)
        for row in range(start, stop):
            if is_bfloat16:
                _expand_bfloat16(grad_out[row], scratch)
            grad_patch = scratch if is_bfloat16 else grad_out[row]
            for j in range(0, kernel_count, kernel_block):
                for c in range(0, channel_count, lanes):
                    for k in range(kernel_block):
                        store(tile, k * lanes, load(grad_patch, (j + k) * channel_count + c, 1, lanes))
                    grad_tile = load(tile, 0, kernel_block, lanes)
                    for entry in range(indptr[row], indptr[row + 1]):
                        offset = indices[entry] * channel_count + c
                        term = sum_rows(load(weights, entry * kernel_count + j, kernel_block, 1) * grad_tile)
                        store(grad_x, offset, load(grad_x, offset, 1, lanes) + term)
                    if len(grad_weights):
                        grad_t = transpose(grad_tile)
                        for entry in range(indptr[row], indptr[row + 1]):
                            offset = entry * kernel_count + j
                            term = sum_rows(load(x, indices[entry] * channel_count + c, lanes, 1) * grad_t)
                            store(grad_weights, offset, load(grad_weights, offset, 1, kernel_block) + term)

    return gather, scatter


@kernel()
def is_valid_pattern(indptr: Array, indices: Array, vertex_count: int, entry_count: int) -> bool:
    """Return whether the CSR pattern has `entry_count` entries, all with indices in [0, vertex_count)."""
    is_valid = indptr[0] == 0 and indptr[-1] == len(indices) == entry_count
    for row in range(len(indptr) - 1):
        is_valid &= indptr[row] <= indptr[row + 1]
    for entry in range(len(indices)):
        is_valid &= (indices[entry] >= 0) & (indices[entry] < vertex_count)
    return bool(is_valid)


@kernel(inline="always")
def _round_to_bfloat16(source: Array, target: Array) -> None:
    bits = source.view(np.uint32)
    for i in range(len(bits)):
        target[i] = (bits[i] + np.uint32(0x8000)) >> np.uint32(16)


@kernel(inline="always")
def _expand_bfloat16(source: Array, target: Array) -> None:
    bits = target.view(np.uint32)
    for i in range(len(bits)):
        bits[i] = np.uint32(source[i]) << np.uint32(16)
