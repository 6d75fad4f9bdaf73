"""A renderer that needs neither a display nor OpenGL: the painter's algorithm in matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ...ops.core.arrays import normalize_vectors
from ...ops.geometry.triangles import compute_area_vectors
from .panel import Panel, compute_half_extents

_LIGHT_DIRECTION = normalize_vectors(np.array([0.3, 0.43, 0.85]))
_PANEL_INCHES = 4.0
# Each point of a cloud is drawn as a scaled copy of this triangle.
_POINT_TRIANGLE = np.array([[0, 1, 0], [-0.87, -0.5, 0], [0.87, -0.5, 0]])


def render_png(path: Path | BinaryIO, panels: Sequence[Panel], footer: str = "", dpi: int = 150) -> None:
    """Render `panels` in one row with flat shading, above an optional `footer`, and write them to `path`."""
    x_max, y_max = compute_half_extents(panels)
    width, height = (_PANEL_INCHES * extent / max(x_max, y_max) for extent in (x_max, y_max))
    figure = Figure(figsize=((width + 0.3) * len(panels), height + 0.5), dpi=dpi, layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _draw_panel(axes, panel)
        axes.set(xlim=(-x_max, x_max), ylim=(-y_max, y_max), aspect="equal")
        axes.set_axis_off()
        axes.set_title(panel.caption, fontsize=7, parse_math=False)
        if panel.scale:
            mappable = ScalarMappable(Normalize(panel.scale.low, panel.scale.high), panel.scale.colour_map)
            figure.colorbar(mappable, ax=axes, location="bottom", shrink=0.7).ax.tick_params(labelsize=7)
    if footer:
        figure.supxlabel(footer, fontsize=6, color="grey")
    figure.savefig(path, format="png")


def _draw_panel(axes: Axes, panel: Panel) -> None:
    if len(panel.faces):
        normals = normalize_vectors(compute_area_vectors(panel.points, panel.faces))
        shading = 0.45 + 0.55 * np.abs(normals @ _LIGHT_DIRECTION)
        triangles, colours = panel.points[panel.faces], shading[:, None] * panel.colours[panel.faces].mean(1)
    else:
        triangles = panel.points[:, None] + min(0.9 / np.sqrt(len(panel.points)), 0.03) * _POINT_TRIANGLE
        colours = panel.colours * (0.85 + 0.15 * panel.points[:, 2:].clip(-1, 1))
    # A segment is a degenerate triangle, so that it is depth-sorted too. Its length is its depth bias.
    segments = panel.segments[:, [0, 1, 1]]
    segment_depths = segments[:, 0, 2] + np.linalg.norm(np.ptp(segments, axis=1), axis=1)
    order = np.argsort(np.concatenate([triangles[:, :, 2].mean(axis=1), segment_depths]))
    polygons = np.concatenate([triangles, segments])[order, :, :2]
    colours = np.concatenate([colours, np.full((len(segments), 3), 0.1)])[order].clip(0, 1)
    axes.add_collection(PolyCollection(polygons, facecolors=colours, edgecolors=colours, linewidths=0.3))  # type: ignore[arg-type]
    x, y, _ = panel.points[list(panel.markers)].T
    axes.scatter(x, y, s=14, c="black", edgecolors="white", linewidths=0.7)
