"""Rendering of panels to a window or a PNG file.

VTK aborts its process if it finds no OpenGL (X11, EGL or OSMesa), so it runs in a subprocess.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from .image_files import write_image
from .panel import Panel


def show_window(panels: Sequence[Panel]) -> bool:
    """Show `panels` and block until the window is closed. Return False if no window can be opened."""
    has_display = sys.platform in ("darwin", "win32") or bool(os.environ.get("DISPLAY"))
    return has_display and _run_pyvista(panels)


def save_png(path: Path, panels: Sequence[Panel]) -> None:
    """Render `panels` to `path`, creating its directory, with pyvista or else with matplotlib."""
    with TemporaryDirectory() as directory:
        temporary_path = Path(directory) / "view.png"
        if not _run_pyvista(panels, str(temporary_path)):
            from .matplotlib_renderer import render_png

            render_png(temporary_path, panels, dpi=220)
        write_image(path, temporary_path)


def _run_pyvista(panels: Sequence[Panel], *arguments: str) -> bool:
    # -P stops files in the working directory from shadowing a library.
    command = [sys.executable, "-P", "-m", f"{__package__}.pyvista_renderer", *arguments]
    return subprocess.run(command, input=pickle.dumps(panels), capture_output=True).returncode == 0
