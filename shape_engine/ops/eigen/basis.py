"""The float32 Lanczos basis, packed for products with one block of vectors at a time."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.jit import kernel
from .blocks import BLOCK, RowBands, allocate_aligned
from .threads import map_in_threads
from .tiles import HAS_AVX512, cast_like, load, make_zeros, prefetch, store, sum_rows, transpose

# A packed block is a sequence of tiles (BLOCK, _LANES): _LANES consecutive rows of each of its vectors.
_LANES = 16 if HAS_AVX512 else 8
_TILE = BLOCK * _LANES
# Products are cache-blocked in strips of this many elements, so that two strips fit in the L1 cache.
_STRIP = 384 * BLOCK
# The number of accumulator tiles. Only AVX-512 has enough registers for two.
_UNROLL = 2 if HAS_AVX512 else 1


class _Band(NamedTuple):
    rows: slice
    blocks: Array  # (capacity / BLOCK, rows * BLOCK)
    scratch: Array  # (1, rows * BLOCK)
    sums: Array  # (capacity, BLOCK, _LANES)


class Basis:
    """The orthonormal columns of Q, appended one block at a time.

    Args:
        bands: The partition of the rows among threads.
        capacity: The maximum number of columns. `size` is the current number.
    """

    def __init__(self, bands: RowBands, capacity: int) -> None:
        self.size, self._thread_count = 0, bands.thread_count
        self._bands = []
        for rows in bands.rows:
            block_size = (rows.stop - rows.start) * BLOCK
            shapes = (capacity // BLOCK, block_size), (1, block_size), (capacity, BLOCK, _LANES)
            self._bands.append(_Band(rows, *(allocate_aligned(shape, np.float32) for shape in shapes)))

    def append(self, block: Array) -> None:
        """Append the columns of a float64 block (padded n, BLOCK), rounded to float32."""
        self._map_bands(lambda band: _pack(block[band.rows], band.blocks[self.size // BLOCK]))
        self.size += BLOCK

    def project_out(self, block: Array, mass_block: Array) -> float:
        """Apply block -= Q Q' M block in place, and return the Frobenius norm of Q' M block.

        Args:
            block: (padded n, BLOCK).
            mass_block: M @ block, which may be `block` itself.
        """
        block_count = self.size // BLOCK

        def project(band: _Band) -> Array:
            band_weights = np.empty((1, self.size * BLOCK), np.float32)
            _pack(mass_block[band.rows], band.scratch[0])
            _project(band.blocks[:block_count], band.scratch[0], band.sums, band_weights)
            return band_weights

        def subtract(band: _Band) -> None:
            _combine(band.blocks[:block_count], weights, band.scratch)
            _subtract(block[band.rows], band.scratch[0])

        weights = reduce(np.add, self._map_bands(project))
        self._map_bands(subtract)
        return float(np.linalg.norm(weights))

    def combine_columns(self, weights: Array, order: Array, scale: Array) -> Array:
        """Return the float32 X (n, c) with X[order] = scale[order, None] * (Q[:, -m:] @ weights).

        Args:
            weights: (m, c), where m is a multiple of BLOCK.
            order: (n,) the vertex of each row of Q.
            scale: (n,) a factor for each vertex.
        """
        m, column_count = weights.shape
        padded = np.zeros((m, column_count + -column_count % BLOCK), np.float32)
        padded[:, :column_count] = weights
        by_block = padded.reshape(m, -1, BLOCK).transpose(1, 0, 2).reshape(-1, m * BLOCK).copy()
        result, scale = np.empty((len(order), padded.shape[1]), np.float32), scale.astype(np.float32)

        def combine(band: _Band) -> None:
            packed = allocate_aligned((len(by_block), band.scratch.size), np.float32)
            _combine(band.blocks[(self.size - m) // BLOCK : self.size // BLOCK], by_block, packed)
            _unpack(packed, order[band.rows], scale, result, band.scratch[0])

        self._map_bands(combine)
        return np.ascontiguousarray(result[:, :column_count])

    def _map_bands[Value](self, function: Callable[[_Band], Value]) -> list[Value]:
        return map_in_threads(self._thread_count, function, self._bands)


@kernel(_nrt=False)
def _pack(block: Array, packed: Array) -> None:
    for offset in range(0, packed.size, _TILE):
        store(packed, offset, transpose(cast_like(load(block, offset, _LANES, BLOCK), packed)))


@kernel(_nrt=False)
def _subtract(block: Array, packed: Array) -> None:
    for offset in range(0, packed.size, _TILE):
        correction = cast_like(transpose(load(packed, offset, BLOCK, _LANES)), block)
        store(block, offset, load(block, offset, _LANES, BLOCK) - correction)


@kernel(_nrt=False)
def _unpack(packed: Array, order: Array, scale: Array, result: Array, tile: Array) -> None:
    """Scatter row i of the packed blocks to result[order[i]], times scale[order[i]]. `tile` is scratch."""
    for start in range(0, len(order), _LANES):
        for block in range(len(packed)):
            store(tile, 0, transpose(load(packed[block], start * BLOCK, BLOCK, _LANES)))
            for lane, vertex in enumerate(order[start : start + _LANES]):
                row = load(tile, lane * BLOCK, 1, BLOCK) * load(scale, vertex, 1, 1)
                store(result[vertex], block * BLOCK, row)


@kernel(_nrt=False)
def _project(blocks: Array, packed: Array, sums: Array, result: Array) -> None:
    """result = Q' packed, (m, BLOCK). `sums` accumulates each SIMD lane separately until the end."""
    size = packed.size
    for i in range(0, result.size, BLOCK):
        store(sums, i * _LANES, make_zeros(sums, BLOCK, _LANES))
    for start in range(0, size, _STRIP):
        stop = min(start + _STRIP, size)
        for block in range(len(blocks)):
            prefetch_base = (block + 1) * size if block + 1 < len(blocks) else _STRIP
            for vector in range(0, BLOCK, _UNROLL):
                sum0, sum1 = make_zeros(sums, BLOCK, _LANES), make_zeros(sums, BLOCK, _LANES)
                for i in range(start, stop, _TILE):
                    prefetch(blocks, prefetch_base + i + vector * _LANES)
                    tile, offset = load(packed, i, BLOCK, _LANES), block * size + i + vector * _LANES
                    sum0 += tile * load(blocks, offset, 1, _LANES)
                    if HAS_AVX512:
                        prefetch(blocks, prefetch_base + i + (vector + 1) * _LANES)
                        sum1 += tile * load(blocks, offset + _LANES, 1, _LANES)
                i = (block * BLOCK + vector) * _TILE
                store(sums, i, load(sums, i, BLOCK, _LANES) + sum0)
                if HAS_AVX512:
                    store(sums, i + _TILE, load(sums, i + _TILE, BLOCK, _LANES) + sum1)
    for i in range(0, result.size, BLOCK):
        store(result, i, sum_rows(transpose(load(sums, i * _LANES, BLOCK, _LANES))))


@kernel(_nrt=False)
def _combine(blocks: Array, weights: Array, packed: Array) -> None:
    """packed[j] = Q @ weights[j].reshape(m, BLOCK) for every j."""
    size = packed.shape[1]
    for start in range(0, size, _STRIP):
        stop = min(start + _STRIP, size)
        for out_index in range(len(packed)):
            out, out_weights = packed[out_index], weights[out_index]
            for i in range(start, stop, _TILE):
                store(out, i, make_zeros(out, BLOCK, _LANES))
            for block in range(len(blocks)):
                prefetch_base = (block + 1) * size if block + 1 < len(blocks) else _STRIP
                for i in range(start, stop, _UNROLL * _TILE):
                    sum0, sum1 = load(out, i, BLOCK, _LANES), load(out, i + HAS_AVX512 * _TILE, BLOCK, _LANES)
                    for vector in range(BLOCK):
                        offset = i + vector * _LANES
                        prefetch(blocks, prefetch_base + offset)
                        column = load(out_weights, (block * BLOCK + vector) * BLOCK, BLOCK, 1)
                        sum0 += column * load(blocks, block * size + offset, 1, _LANES)
                        if HAS_AVX512:
                            prefetch(blocks, prefetch_base + offset + _TILE)
                            sum1 += column * load(blocks, block * size + offset + _TILE, 1, _LANES)
                    store(out, i, sum0)
                    if HAS_AVX512:
                        store(out, i + _TILE, sum1)
