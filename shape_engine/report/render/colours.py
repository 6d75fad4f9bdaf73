"""Colours for positions and scalar values, as RGB in [0, 1]."""

from typing import NamedTuple, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb

from ...ops.core.arrays import Array

DEFAULT_COLOUR = np.array([0.82, 0.82, 0.8])


class ColourScale(NamedTuple):
    """The name of a matplotlib colour map, and the values at its two ends."""

    colour_map: str
    low: float
    high: float

    @classmethod
    def fit(cls, values: Array, outlier_fraction: float = 0.0) -> Self:
        """Return a diverging scale centred on zero if `values` has both signs, and else a sequential one.

        Args:
            values: (n,). Non-finite values are ignored.
            outlier_fraction: The fraction of the values to exclude at each end of the range.
        """
        finite, levels = values[np.isfinite(values)].astype(float), [outlier_fraction, 1 - outlier_fraction]
        low, high = np.quantile(finite, levels).tolist() if len(finite) else (0.0, 1.0)
        if min(-low, high) > 0.05 * max(-low, high):
            return cls("coolwarm", -max(-low, high), max(-low, high))
        # Widen the range of a constant field, so that its rounding errors are not visible.
        margin = 0.0 if high - low > 1e-4 * abs(high) else abs(high) or 1.0
        return cls("viridis", low - margin, high + margin)

    def to_colours(self, values: Array) -> Array:
        """Return the colours (n, 3) of `values` (n,). A non-finite value gets DEFAULT_COLOUR."""
        colours = colormaps[self.colour_map]((values - self.low) / (self.high - self.low))[:, :3]
        return np.where(np.isfinite(values)[:, None], colours, DEFAULT_COLOUR)


def compute_position_colours(points: Array, stripe_contrast: float = 0.12) -> Array:
    """Return colours (n, 3) whose hue encodes x and y, and whose saturation encodes z.

    Args:
        points: (n, 3) in the camera frame.
        stripe_contrast: The brightness amplitude of horizontal stripes, which reveal small matching errors.
    """
    extents = np.ptp(points, axis=0)
    x, y, z = ((points - points.min(axis=0)) / np.where(extents > 0, extents, 1)).T
    brightness = 1 - stripe_contrast + stripe_contrast * np.tanh(4 * np.sin(24 * np.pi * y))
    return np.asarray(hsv_to_rgb(np.column_stack([(0.75 * y + 0.55 * x) % 1, 0.5 + 0.3 * z, brightness])))


def compute_polar_colours(radii: Array, angles: Array) -> Array:
    """Return colours (n, 3) whose hue encodes the angle, and which darken with the radius.

    Args:
        radii: (n,), clipped to [0, 1].
        angles: (n,), in revolutions.
    """
    radii = radii.clip(0, 1)
    return np.asarray(hsv_to_rgb(np.column_stack([angles % 1, 0.45 + 0.5 * radii, 1 - 0.4 * radii])))
