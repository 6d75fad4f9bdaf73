"""Counter-based random numbers (SplitMix64; Steele, Lea and Flood 2014), on the host or the device.

A value depends only on a key and a counter, so a sample is the same in any batch, on any rank or device,
and after resuming. There is no generator state to save or to capture in a CUDA graph.
"""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from ...ops.core.arrays import Array

# The generator's constants, as signed 64-bit integers: torch has no unsigned arithmetic.
_INCREMENT, _FIRST_MULTIPLIER, _SECOND_MULTIPLIER = (
    constant - 2**64 for constant in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)
RANDOM_LIMIT = 2**31


class Purpose(IntEnum):
    """Separates the random sequences that are derived from one key."""

    SHAPES = 0
    POINTS = 1
    NETWORK = 2


def derive_keys[T: (Array, Tensor)](keys: T, counters: T) -> T:
    """Hash int64 `keys` with int64 `counters`, which are broadcast against each other."""
    state = keys + counters * _INCREMENT
    state = (state ^ (state >> 30)) * _FIRST_MULTIPLIER
    hashed: T = (state ^ (state >> 27)) * _SECOND_MULTIPLIER
    return hashed


def generate_integers[T: (Array, Tensor)](keys: T, count: int, purpose: Purpose) -> T:
    """Return (b, count) int64 values, uniform in [0, RANDOM_LIMIT), for int64 `keys` of shape (b,)."""
    start = (purpose << 32) + 1
    if isinstance(keys, Tensor):
        counters = torch.arange(start, start + count, device=keys.device)
    else:
        counters = np.arange(start, start + count)
    return (derive_keys(keys[:, None], counters) >> 33) & (RANDOM_LIMIT - 1)
