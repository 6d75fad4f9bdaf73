"""The renderer-independent description of one view of one shape."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...ops.core.arrays import Array
from ...text import escape_control_characters
from .colours import ColourScale

_MARGIN_FACTOR = 1.06
_CAPTION_WIDTH = 44


@dataclass(frozen=True)
class Panel:
    """A coloured mesh or point cloud, with annotations.

    Attributes:
        title: One or more lines of text.
        points: (n, 3) in the camera frame.
        faces: (m, 3); empty for a point cloud.
        colours: (n, 3) RGB in [0, 1].
        scale: The scale of the colour bar, or None for no colour bar.
        segments: (s, 2, 3) the endpoints of line segments to draw.
        markers: The indices of the vertices to mark with a dot.
        close_up_radius: The half-width of a close-up around the origin, or None to show every point.
    """

    title: str
    points: Array
    faces: Array
    colours: Array
    scale: ColourScale | None = None
    segments: Array = field(default_factory=lambda: np.empty((0, 2, 3)))
    markers: Sequence[int] = ()
    close_up_radius: float | None = None

    @property
    def caption(self) -> str:
        """The title, wrapped and with control characters escaped."""
        lines = map(escape_control_characters, self.title.split("\n"))
        return "\n".join(textwrap.fill(line, _CAPTION_WIDTH) for line in lines)


def compute_half_extents(panels: Sequence[Panel]) -> tuple[float, float]:
    """Return the half-width and half-height of a viewport that fits every panel, with a bounded aspect."""
    extents = [np.ones(2) * (panel.close_up_radius or abs(panel.points[:, :2]).max(0)) for panel in panels]
    extent = _MARGIN_FACTOR * np.max(extents, axis=0)
    half_width, half_height = np.maximum(extent, 0.55 * extent.max() or 1.0).tolist()
    return half_width, half_height
