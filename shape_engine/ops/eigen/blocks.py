"""Blocks of vectors: float64 arrays (padded n, BLOCK), of which one row fills an AVX-512 register."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Array
from ..core.jit import kernel
from .threads import MAX_SERIAL_SIZE, map_in_threads
from .tiles import HAS_AVX512, load, make_zeros, store, sum_rows

# The number of vectors in a block.
BLOCK = 8
_ACCUMULATOR_ROWS = BLOCK if HAS_AVX512 else BLOCK // 2
_CACHE_LINE_BYTES = 64
# Kernels process up to this many rows per iteration, so blocks and bands are multiples of it.
_ROW_ALIGNMENT = 32
_MAX_BAND_ROWS = 16_384


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an uninitialized array aligned to a cache line, so that no vector load spans two lines."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(dtype).reshape(shape)


def make_zero_block(n: int) -> Array:
    """Return an aligned block of zeros (padded n, BLOCK) for vectors of length `n`."""
    block = allocate_aligned((count_padded_rows(n), BLOCK), np.float64)
    block.fill(0)
    return block


def count_padded_rows(n: int) -> int:
    """Return the row count of a block. It exceeds `n`, because solves access the last panel at full width."""
    return (n + BLOCK + _ROW_ALIGNMENT - 1) // _ROW_ALIGNMENT * _ROW_ALIGNMENT


class RowBands:
    """Block arithmetic, parallelized over bands of consecutive rows.

    Args:
        n: The unpadded row count, which alone determines the bands.
        thread_count: The number of threads that process the bands.
    """

    def __init__(self, n: int, thread_count: int) -> None:
        self.thread_count, chunk_count = thread_count, count_padded_rows(n) // _ROW_ALIGNMENT
        band_count = 4 * math.ceil(n / (4 * _MAX_BAND_ROWS)) if n > MAX_SERIAL_SIZE else 1
        bounds = [chunk_count * band // band_count * _ROW_ALIGNMENT for band in range(band_count + 1)]
        self.rows = list(map(slice, bounds, bounds[1:]))

    def map[Value](self, job: Callable[..., Value], *blocks: Array) -> list[Value]:
        """Call `job` on each band's rows of `blocks`, and return the results in band order."""
        if len(self.rows) == 1:
            return [job(*blocks)]
        return map_in_threads(self.thread_count, lambda rows: job(*(x[rows] for x in blocks)), self.rows)

    def compute_gram(self, a: Array, b: Array) -> Array:
        """Return a' b (BLOCK, BLOCK) for two blocks."""
        return reduce(np.add, self.map(_compute_band_gram, a, b))

    def subtract_product(self, block: Array, other: Array, matrix: Array) -> None:
        """Apply block -= other @ matrix in place, for a `matrix` (BLOCK, BLOCK)."""
        self.map(partial(_subtract_product, np.ascontiguousarray(matrix)), block, other)

    def multiply(self, block: Array, matrix: Array) -> None:
        """Apply block @= matrix in place, for a `matrix` (BLOCK, BLOCK)."""
        self.map(partial(_multiply, np.ascontiguousarray(matrix)), block)


def _compute_band_gram(a: Array, b: Array) -> Array:
    result = np.empty((BLOCK, BLOCK))
    _compute_gram(a, b, result)
    return result


@kernel(_nrt=False)
def _compute_gram(a: Array, b: Array, result: Array) -> None:
    for row in range(0, BLOCK, _ACCUMULATOR_ROWS):
        total = make_zeros(a, _ACCUMULATOR_ROWS, BLOCK)
        for i in range(0, a.size, BLOCK):
            total += load(a, i + row, _ACCUMULATOR_ROWS, 1) * load(b, i, 1, BLOCK)
        store(result, row * BLOCK, total)


@kernel(_nrt=False)
def _subtract_product(matrix: Array, block: Array, other: Array) -> None:
    weights = load(matrix, 0, BLOCK, BLOCK)
    for i in range(0, block.size, BLOCK):
        store(block, i, load(block, i, 1, BLOCK) - sum_rows(load(other, i, BLOCK, 1) * weights))


@kernel(_nrt=False)
def _multiply(matrix: Array, block: Array) -> None:
    weights = load(matrix, 0, BLOCK, BLOCK)
    for i in range(0, block.size, BLOCK):
        store(block, i, sum_rows(load(block, i, BLOCK, 1) * weights))
