"""The pyvista renderer, which `display` runs as a subprocess.

It reads pickled panels from stdin. Its optional argument is the path of a PNG file to write.
"""

import pickle
import sys
from collections.abc import Sequence

import numpy as np
import pyvista

from .panel import Panel, compute_half_extents

_PANEL_PIXELS = 900
# The margin for the title and the colour bar, as a fraction of the height.
_CAPTION_MARGIN = 0.16


def render_panels(panels: Sequence[Panel], output_path: str | None = None) -> None:
    """Render `panels` in one row with linked cameras, to `output_path` or else to an interactive window.

    Raises:
        SystemExit: If a window is requested and VTK can only render off screen.
    """
    x_max, y_max = compute_half_extents(panels)
    y_max *= 1 + _CAPTION_MARGIN
    width, height = (round(_PANEL_PIXELS * extent / max(x_max, y_max)) for extent in (x_max, y_max))
    plotter = pyvista.Plotter(
        shape=(1, len(panels)),
        off_screen=output_path is not None,
        window_size=[width * len(panels), height],
        border=False,
        title="engine view",
    )
    plotter.set_background("white")
    for column, panel in enumerate(panels):
        plotter.subplot(0, column)
        _add_panel(plotter, panel, height / (2 * y_max))
    plotter.link_views()
    plotter.camera_position = [(0, 0, 5), (0, 0, 0), (0, 1, 0)]
    plotter.enable_parallel_projection()
    plotter.camera.parallel_scale, plotter.camera.clipping_range = y_max, (2, 8)
    if output_path is not None:
        plotter.screenshot(output_path)
    elif plotter.render_window.GetClassName() in ("vtkEGLRenderWindow", "vtkOSOpenGLRenderWindow"):
        sys.exit("cannot connect to the display")
    else:
        plotter.show()


def _add_panel(plotter: pyvista.Plotter, panel: Panel, pixels_per_unit: float) -> None:
    if len(panel.faces):
        mesh = pyvista.PolyData.from_regular_faces(panel.points, panel.faces)
        is_close_up = bool(panel.close_up_radius)
        style = {"smooth_shading": not is_close_up, "show_edges": is_close_up, "edge_opacity": 0.25}
    else:
        mesh = pyvista.PolyData(panel.points)
        point_size = np.clip(1.5 * pixels_per_unit / np.sqrt(len(panel.points)), 2, 16)
        style = {"point_size": point_size, "render_points_as_spheres": True}
    mesh["colours"] = (255 * panel.colours).round().astype(np.uint8)
    plotter.add_mesh(mesh, scalars="colours", rgb=True, ambient=0.25, diffuse=0.8, **style)
    if len(panel.segments):
        plotter.add_lines(panel.segments.reshape(-1, 3), color="#1a1a1a", width=1)
    if panel.markers:
        marker_points = panel.points[list(panel.markers)]
        plotter.add_points(marker_points, color="black", point_size=11, render_points_as_spheres=True)
    # VTK parses text between dollar signs as MathText, and vertical bars as column separators.
    title = panel.caption.replace("$", r"\$").replace("|", "¦")
    plotter.add_text(title, position="upper_edge", font_size=8, color="black")
    if panel.scale:
        mapper = pyvista.DataSetMapper(mesh)
        mapper.lookup_table = pyvista.LookupTable(panel.scale.colour_map, scalar_range=panel.scale[1:])
        box = {"position_x": 0.15, "position_y": 0.015, "width": 0.7, "height": 0.05}
        plotter.add_scalar_bar(
            mapper=mapper, n_labels=3, fmt="%.3g", color="black", label_font_size=14, **box
        )


if __name__ == "__main__":
    render_panels(pickle.load(sys.stdin.buffer), *sys.argv[1:])
