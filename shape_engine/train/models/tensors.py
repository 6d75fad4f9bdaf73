"""The base class of networks that take named tensors, and accessors that make layer arguments of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...ops.core.arrays import Array
from ..config.architecture import get_input_kinds
from ..layers.patches.extraction import Neighbours
from ..layers.sparse import SparseMatrix
from ..layers.spectrum import Spectrum
from .features import concatenate_features
from .network import Inputs, Network
from .operator_arrays import to_named_arrays


class TensorNetwork(Network):
    """A network whose inputs are `features`, and the arrays of every other operator as `ROLE.PART`."""

    @classmethod
    def inputs(cls, results: Mapping[str, Any]) -> Inputs:
        """Convert one shape's operators to tensors.

        Args:
            results: The operators' results, by role.

        Returns:
            `features` (n, channels), if any role is an input, and the `to_named_arrays` of the other roles.
        """
        input_kinds = get_input_kinds(results)
        arrays = {"features": concatenate_features(results)} if input_kinds else {}
        for role in sorted(results.keys() - input_kinds.keys()):
            arrays |= {f"{role}.{part}": array for part, array in to_named_arrays(results[role]).items()}
        return {name: to_tensor(array) for name, array in arrays.items()}


def to_tensor(array: Array) -> Tensor:
    """Convert to a contiguous tensor, with floats as float32. It shares memory with `array` where it can."""
    dtype = np.float32 if array.dtype.kind == "f" else array.dtype
    return torch.from_numpy(np.require(array, dtype, ("C", "W")))


def spectrum_of(inputs: Inputs, role: str = "basis") -> Spectrum:
    """Return an eigenbasis as the spectral layers take it.

    Args:
        inputs: The tensors from `TensorNetwork.inputs`.
        role: The role of an `eigenbasis` operator.
    """
    return Spectrum(*(inputs[f"{role}.{part}"] for part in Spectrum._fields))


def matrix_of(inputs: Inputs, role: str) -> SparseMatrix:
    """Return a sparse operator as the layers take it.

    Args:
        inputs: The tensors from `TensorNetwork.inputs`.
        role: The role of a patch, Laplacian or gradient operator; or a hierarchy's, plus `.down1` or `.up1`
            for the pooling or unpooling matrix of level 1, and so on.
    """
    return SparseMatrix(*(inputs[f"{role}.{part}"] for part in SparseMatrix._fields))


def charts_of(inputs: Inputs, role: str = "charts") -> tuple[Neighbours, Tensor]:
    """Return the `neighbours` and `terms` arguments of `MixtureConvolution`.

    Args:
        inputs: The tensors from `TensorNetwork.inputs`.
        role: The role of a `charts` operator.
    """
    return Neighbours(inputs[f"{role}.indptr"], inputs[f"{role}.indices"]), inputs[f"{role}.terms"]
