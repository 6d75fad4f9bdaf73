"""Settings for the scaling and subsampling that precede every operator."""

import math
from dataclasses import dataclass

from ...errors import UsageError, suggest

SCALINGS = ("area", "diameter", "none")
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "um": 1e-6, "km": 1000.0, "in": 0.0254, "ft": 0.3048}
# The range of sqrt(area) / characteristic length in which the default operators resolve a shape.
MIN_SIZE_RATIO, MAX_SIZE_RATIO = 0.2, 10.0


@dataclass(frozen=True)
class Placement:
    """The normalization of a shape: the scale of its coordinates and, separately, its characteristic length.

    Attributes:
        scale: "area" (to unit area), "diameter" (to unit geodesic diameter), "none", a key of `METRES` (from
            those units to metres), or a positive factor.
        unit: The characteristic length after scaling, in which operators measure radii and times. The
            default is the square root of the area, or 1 if `scale` is a factor. The area of a partial shape
            does not indicate the size of its features, so it gets a factor, and the length of its parent,
            its dataset or a run.
        max_vertices: Compute on at most this many vertices (at least 100), and extend results to the rest.

    Raises:
        UsageError: If `scale` or `max_vertices` is invalid.
    """

    scale: str | float = "area"
    unit: float | None = None
    max_vertices: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.scale, str):
            if self.scale not in SCALINGS and self.scale not in METRES:
                raise _make_unknown_scale_error(self.scale)
        elif 0 < self.scale < math.inf:
            object.__setattr__(self, "scale", float(self.scale))
        else:
            raise UsageError(f"`scale` must be positive and finite, not {self.scale}")
        if self.max_vertices is not None:
            if not 100 <= self.max_vertices < math.inf:
                raise UsageError(f"`max_vertices` must be at least 100, not {self.max_vertices}")
            object.__setattr__(self, "max_vertices", int(self.max_vertices))

    def get_factor(self) -> float:
        """Return the factor on the coordinates; 1 for "area" and "diameter", which depend on the shape."""
        return METRES.get(self.scale, 1.0) if isinstance(self.scale, str) else self.scale


def make_placement(
    scale: str | float | None = None, units: str | None = None, max_vertices: int | None = None
) -> Placement:
    """Create a `Placement` from user options.

    Args:
        scale: As in `Placement`; a factor may be a string. The default is "area", or "none" with `units`.
        units: The length unit of the coordinates, a key of `METRES`. The shape is converted to metres before
            a factor applies. Without a factor, it does not change the characteristic length.
        max_vertices: As in `Placement`.

    Raises:
        UsageError: If an option is invalid.
    """
    if isinstance(scale, str) and scale not in SCALINGS:
        try:
            scale = float(scale)
        except ValueError:
            raise _make_unknown_scale_error(scale) from None
    if units is not None:
        if units not in METRES:
            raise UsageError(f"unknown units {units!r}. {suggest(units, METRES)}")
        if scale is None or scale == "none":
            scale = units
        elif not isinstance(scale, str):
            scale = METRES[units] * float(scale)
    return Placement("area" if scale is None else scale, max_vertices=max_vertices)


def _make_unknown_scale_error(scale: object) -> UsageError:
    return UsageError(f"unknown scale {scale!r}; expected area, diameter, none or a factor")
