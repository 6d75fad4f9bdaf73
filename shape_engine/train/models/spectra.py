"""Anisotropic eigenbases as the inputs of a network, from float32 or int8 eigenvectors."""

import numpy as np
import torch
from torch import Tensor

from ...ops.operators.spectral.anisotropic import Spectra
from ...ops.operators.spectral.anisotropic_int8 import QuantizedSpectra
from .batched import get_compute_dtype, pad_last_dimension
from .network import Inputs
from .tensors import to_tensor


def to_spectra_inputs(spectra: Spectra | QuantizedSpectra) -> Inputs:
    """Return dimensionless `values` (s, k) and `mass` (n,), and `vectors` (n, s, k) with `scales` (s, k).

    The eigenvectors are `vectors * scales`, so the largest array is never copied here.
    """
    if isinstance(spectra, QuantizedSpectra):
        vectors, scales = to_tensor(spectra.codes), spectra.scales
    else:
        vectors, scales = to_tensor(spectra.vectors).transpose(0, 1), np.ones_like(spectra.values)
    return {
        "values": to_tensor(spectra.values * spectra.unit**2),
        "vectors": vectors,
        "scales": to_tensor(scales * spectra.unit),
        "mass": to_tensor(spectra.mass / spectra.unit**2),
    }


def pad_spectra(inputs: Inputs, eigenpair_count: int) -> Inputs:
    """Return `inputs` with zero eigenvectors appended up to `eigenpair_count`."""
    names = "values", "vectors", "scales"
    return inputs | {name: pad_last_dimension(inputs[name], eigenpair_count) for name in names}


def dequantize_vectors(vectors: Tensor, scales: Tensor) -> Tensor:
    """Return (b, n, s k) in the dtype of matrix products, from vectors (b, n, s, k) and scales (b, s, k)."""
    converted = vectors.to(get_compute_dtype(scales), memory_format=torch.contiguous_format, copy=True)
    return converted.mul_(scales[:, None]).flatten(2)
