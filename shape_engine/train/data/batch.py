"""A batch of shapes of any sizes, read through gathers whose output sizes are fixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class ShapeBatch:
    """b shapes whose arrays lie anywhere in shared buffers.

    Attributes:
        buffers: by array name, the rows of all shapes. Row 0 is zero, and is read for any index past the
            end of a shape's array.
        extents: (b, arrays, 2) int64, each array's first row in its buffer and its length.
        keys: (b,) int64 random keys.
        padded_lengths: by array name, a length that no shape of the batch exceeds.
    """

    buffers: Mapping[str, Tensor]
    extents: Tensor
    keys: Tensor
    padded_lengths: Mapping[str, int]

    @classmethod
    def from_arrays(cls, shapes: Sequence[Mapping[str, Tensor]], keys: Tensor) -> Self:
        """Copy each shape's arrays, which must agree in all but their first dimension, into new buffers."""
        buffers = {
            name: torch.cat([first.new_zeros(1, *first.shape[1:]), *(shape[name] for shape in shapes)])
            for name, first in shapes[0].items()
        }
        lengths = torch.tensor([[len(shape[name]) for name in buffers] for shape in shapes])
        extents = torch.stack([1 + lengths.cumsum(0) - lengths, lengths], dim=2).to(keys.device)
        return cls(buffers, extents, keys, dict(zip(buffers, lengths.amax(0).tolist(), strict=True)))

    def select_shapes(self, start: int, stride: int) -> Self:
        """Return every `stride`-th shape from `start`, such as the first shapes of all pairs."""
        return replace(self, extents=self.extents[start::stride], keys=self.keys[start::stride])

    def get_lengths(self, name: str) -> Tensor:
        """Return (b, 1): the length of each shape's array."""
        return self._offsets_and_lengths[name][1]

    def gather(self, name: str, indices: Tensor) -> Tensor:
        """Return (b, p, ...): the rows at non-negative `indices` (b, p) or (p,) of each shape's array."""
        offsets, lengths = self._offsets_and_lengths[name]
        buffer, rows = self.buffers[name], (offsets + indices) * (indices < lengths)
        if buffer.ndim <= 2:
            return torch.embedding(buffer, rows) if buffer.ndim == 2 else buffer.take(rows)
        # Unlike indexing, this copies whole rows, which is several times faster on a CPU.
        return buffer.index_select(0, rows.flatten()).view(*rows.shape, *buffer.shape[1:])

    def pad(self, name: str) -> Tensor:
        """Return (b, padded length, ...): each shape's whole array, followed by zeros."""
        return self.gather(name, torch.arange(self.padded_lengths[name], device=self.keys.device))

    @cached_property
    def _offsets_and_lengths(self) -> dict[str, Sequence[Tensor]]:
        columns = self.extents.flatten(1).split(1, dim=1)
        return {name: columns[2 * index : 2 * index + 2] for index, name in enumerate(self.buffers)}
