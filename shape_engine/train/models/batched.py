"""Networks that process a whole batch of shapes with one fixed sequence of tensor operations."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..data.batch import ShapeBatch
from .network import Inputs, Network


class BatchedNetwork(Network):
    """A network written once, for padded batches. A single shape is a batch of one.

    Attributes:
        per_shape_inputs: the packed inputs whose first dimension is constant, instead of the vertex count.
    """

    per_shape_inputs: ClassVar[tuple[str, ...]] = ()

    def pack_inputs(self, inputs: Inputs) -> Inputs:
        """Return CPU tensors for the device cache, whose trailing dimensions are the same for every shape."""
        return inputs

    def forward(self, inputs: Inputs, rows: Tensor | None = None) -> Tensor:
        batch = {name: tensor[None] for name, tensor in inputs.items()}
        return self.compute_features(batch, None if rows is None else rows[None])[0]

    def compute_features(self, inputs: Inputs, rows: Tensor | None) -> Tensor:
        """Return (b, p, outputs) for the vertices in `rows` (b, p), or (b, n, outputs) for all.

        Args:
            inputs: each with a leading batch dimension. Padding is zero, so a padded vertex has no mass.
        """
        raise NotImplementedError

    def compute_all_features(self, shapes: ShapeBatch) -> Tensor:
        """Return (b, padded vertex count, outputs) for a training batch."""
        return self.compute_features(self._pad_inputs(shapes), None)

    def compute_point_features(self, shapes: ShapeBatch, rows: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return (b, p, outputs) at the vertices `rows` (b, p) of a training batch, and which are valid.

        Args:
            mask: (b, p), the points that are needed. A network with a fixed budget may return fewer.
        """
        return self.compute_features(self._pad_inputs(shapes), rows), mask

    def count_training_points(self, vertex_count: int, point_count: int) -> int:
        """Return how many points `compute_point_features` evaluates on a shape, for `point_count` rows."""
        return vertex_count

    def _pad_inputs(self, shapes: ShapeBatch) -> Inputs:
        return {name: shapes.pad(name) for name in shapes.padded_lengths}


def select_rows(x: Tensor, rows: Tensor | None) -> Tensor:
    """Return (b, p, channels): `rows` (b, p) of each matrix in x (b, n, channels); or x if rows is None."""
    if rows is None:
        return x
    offsets = torch.arange(0, x.shape[0] * x.shape[1], x.shape[1], device=x.device)
    return x.flatten(0, 1).index_select(0, (rows + offsets[:, None]).flatten()).view(*rows.shape, -1)


def pad_last_dimension(tensor: Tensor, size: int) -> Tensor:
    """Append zeros to a CPU tensor, as for a shape with fewer vertices than eigenpairs were requested."""
    if tensor.shape[-1] == size:
        return tensor
    widths = [(0, 0)] * (tensor.ndim - 1) + [(0, size - tensor.shape[-1])]
    return torch.from_numpy(np.pad(tensor.numpy(), widths))


def get_compute_dtype(like: Tensor) -> torch.dtype:
    """Return the dtype of matrix products: autocast's if it is enabled, or else that of `like`."""
    device_type = like.device.type
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else like.dtype
