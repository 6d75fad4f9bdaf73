"""Weight initialization."""

import math

import torch
from torch import nn


def make_random_weights(*size: int, fan_in: int) -> nn.Parameter:
    """Sample normal weights with variance 1 / fan_in, which preserves the variance of the activations.

    Args:
        *size: The parameter's shape.
        fan_in: Number of terms that are summed for each output.
    """
    return nn.Parameter(torch.randn(size) / math.sqrt(fan_in))
