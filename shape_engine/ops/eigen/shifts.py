"""The search for a shift with a requested number of eigenvalues below it."""

import math

import numpy as np

from ..core.arrays import Array
from .pencil import Pencil

# In multiples of `Pencil.unit`. Closer to zero, solves with a singular stiffness matrix are ill-conditioned.
MIN_SHIFT = 1e-9
# Up to this element growth, solves and inertia counts keep nine significant digits.
_MAX_GROWTH = 1e7


def find_shift(
    pencil: Pencil, min_count: float, max_count: float, locked: Array, rtol: float, *, above: bool = False
) -> tuple[float, int]:
    """Find a shift by bracketing and interpolation, and leave W - shift M in `pencil.pattern.factors`.

    Args:
        pencil: The eigenproblem. The search starts from `pencil.domain.spacing`, and updates it.
        min_count: The minimum number of eigenvalues below the shift.
        max_count: The maximum number.
        locked: (c,) converged eigenvalues, which are not counted.
        rtol: If a cluster of eigenvalues makes the count skip the whole range, the shift is within this
            relative distance of the cluster.
        above: Whether the shift is then above the cluster instead of below it.

    Returns:
        The shift, in multiples of `pencil.unit`, and the number of unlocked eigenvalues below it.
    """
    n, target_count = pencil.pattern.size, (min_count + max_count) / 2
    low, low_count, high, high_count = 0.0, 0, math.inf, n

    def factor(shift: float, max_offset: float) -> tuple[float, int]:
        shift, count = pencil.factor_near(shift, max_offset, _MAX_GROWTH)
        return shift, count - int(np.count_nonzero(locked < shift))

    shift, step_scale = max(pencil.domain.spacing * (target_count + len(locked)) / n, MIN_SHIFT), 1.0
    while True:
        shift, count = factor(shift, min(shift - low, 0.1 * shift) / 2)
        if min_count <= count <= max_count:
            pencil.domain.spacing = shift * n / max(count + len(locked), 1)
            return shift, count
        if count < min_count:
            low, low_count = shift, count
        else:
            high, high_count = shift, count
        if high <= MIN_SHIFT:
            return (shift, count) if above else factor(-MIN_SHIFT, MIN_SHIFT)
        if high <= low * (1 + rtol):
            endpoint = high if above else low
            return (shift, count) if endpoint == shift else factor(endpoint, 0.0)
        if not low or high == math.inf:
            # No bracket yet: extrapolate by Weyl's law, and double the logarithmic step each time.
            ratio = (target_count + len(locked) + 0.5) / (count + len(locked) + 0.5)
            step = min(max(abs(math.log(ratio)), 0.1) * step_scale, 5)
            shift, step_scale = max(shift * math.exp(step if low else -step), MIN_SHIFT), 2 * step_scale
        elif high > 4 * low:
            shift = math.sqrt(low * high)
        else:
            fraction = (target_count - low_count) / (high_count - low_count)
            shift = low + (high - low) * min(max(fraction, 0.3), 0.7)
