"""Shapes as the arrays that the device cache stores, with sizes that are known before they are read."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ...ops.core.arrays import Array
from ...store.dataset import Record
from ..models.batched import BatchedNetwork
from ..models.network import Inputs
from .points import ANNOTATIONS, LABEL_TABLE, pack_ground_truth
from .shape_set import ShapeSet


class ShapePacker:
    """Reads the shapes of a set for one network. The first shape is read at once, for the array types.

    Attributes:
        row_templates: by array name, an empty tensor with the array's dtype and trailing dimensions.
        row_bytes: (arrays,), in the order of `row_templates`.
        max_lengths: (shapes, arrays), an upper bound on each array's first dimension.
        byte_counts: (shapes,), enough for a shape's arrays when each is aligned to its row size.
    """

    def __init__(
        self, shapes: ShapeSet, network: BatchedNetwork, read_inputs: Callable[[Record], Inputs]
    ) -> None:
        self.shapes, self._network, self._read_inputs = shapes, network, read_inputs
        arrays = self.read_arrays(0)
        self.row_templates = {name: array.new_empty(0, *array.shape[1:]) for name, array in arrays.items()}
        self.row_bytes = np.array(
            [array.shape[1:].numel() * array.element_size() for array in arrays.values()]
        )
        self._constant_lengths = {name: len(arrays[name]) for name in network.per_shape_inputs}
        self.vertex_counts = np.array([ref.vertex_count for ref in shapes])
        lengths: dict[str, Array | int] = {
            ANNOTATIONS: np.array([ref.annotation_count for ref in shapes]),
            LABEL_TABLE: np.array([ref.label_count for ref in shapes]),
            **self._constant_lengths,
        }
        columns = [lengths.get(name, self.vertex_counts) for name in arrays]
        self.max_lengths = np.column_stack(np.broadcast_arrays(*columns))
        self.byte_counts = (self.max_lengths + 1) @ self.row_bytes

    def read_arrays(self, index: int) -> dict[str, Tensor]:
        """Read the shape of that index from its store. Threads may call it concurrently."""
        inputs, ground_truth = self.shapes.read_example(index, self._read_inputs)
        return self._network.pack_inputs(inputs) | pack_ground_truth(ground_truth)

    def get_padded_lengths(self, vertex_count: int) -> dict[str, int]:
        """Return the `padded_lengths` of a batch whose per-vertex arrays are padded to `vertex_count`."""
        names = (name for name in self.row_templates if name not in (ANNOTATIONS, LABEL_TABLE))
        return {name: self._constant_lengths.get(name, vertex_count) for name in names}
