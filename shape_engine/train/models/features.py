"""Per-vertex input features, from the fields that a model's `inputs` name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...ops.core.arrays import Array
from ..config.architecture import get_input_kinds

# These span orders of magnitude. The epsilon is far below typical values, and keeps an empty band finite.
_LOG_SCALED_KINDS, _LOG_EPSILON = ("hks", "wks", "anisotropic-hks"), 1e-3


def concatenate_features(results: Mapping[str, Any], *, logarithms: bool = True) -> Array:
    """Concatenate the input fields along the channel axis.

    Args:
        results: The operators' results by role, with at least one input. Other roles are ignored.
        logarithms: Whether heat and wave kernel signatures are replaced by their logarithms.

    Returns:
        (n, channels) float32, which may share memory with a single input.
    """
    fields = []
    for role, kind in get_input_kinds(results).items():
        values = results[role].values.reshape(len(results[role].values), -1)
        fields.append(np.log(values + _LOG_EPSILON) if logarithms and kind in _LOG_SCALED_KINDS else values)
    return np.asarray(np.hstack(fields) if len(fields) > 1 else fields[0], np.float32)


def standardize_by_area(values: Array, mass: Array) -> Array:
    """Give each channel an area-weighted mean of 0 and variance of 1 on one shape.

    Args:
        values: (n, channels).
        mass: (n,) vertex areas in any unit.

    Returns:
        (n, channels) float32. A constant channel becomes zero.
    """
    weights = mass / mass.sum()
    centred = values - weights @ values
    return np.asarray(centred / np.sqrt(weights @ centred**2 + 1e-4), np.float32)
