"""Visualization of vertex maps by colour transfer."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...ops.core.arrays import Array
from ...ops.core.shape import Shape
from .camera import to_camera_frame
from .colours import compute_position_colours
from .image_files import write_image
from .panel import Panel


def make_transfer_panels(
    reference: Shape, matches: Sequence[tuple[Shape, Array]], titles: Sequence[str], up: str | None = None
) -> list[Panel]:
    """Return a panel of `reference` coloured by position, then one of each source with transferred colours.

    Args:
        reference: The target of the maps.
        matches: Each source shape, with its vertex map (n,) into `reference`.
        titles: One per panel, starting with the reference's.
        up: The up axis, as in `to_camera_frame`.
    """
    shapes = [reference, *(shape for shape, _ in matches)]
    points = to_camera_frame(shapes, up, [(np.arange(len(targets)), targets) for _, targets in matches])
    reference_colours = compute_position_colours(points[0])
    colours = [reference_colours, *(reference_colours[vertex_map] for _, vertex_map in matches)]
    return [Panel(titles[i], points[i], shape.faces, colours[i]) for i, shape in enumerate(shapes)]


def save_colour_transfer(
    path: Path, reference: Shape, matches: Sequence[tuple[Shape, Array]], credit: str
) -> None:
    """Write an image of `make_transfer_panels` to `path`, with `credit` as its footer."""
    from .matplotlib_renderer import render_png

    panels = make_transfer_panels(reference, matches, ["reference", *["matched"] * len(matches)])
    render_png(buffer := io.BytesIO(), panels, credit)
    write_image(path, buffer)
