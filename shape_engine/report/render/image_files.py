"""Writing rendered images as PNG files that name the package, so that a later command can replace them."""

from pathlib import Path
from typing import BinaryIO

from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from ...io.outputs import OutputType, write_output

_SOFTWARE = "shape-engine"
# Earlier releases left no name. Their panels had a fixed longer side: in pixels from pyvista, and in inches,
# with a margin, from matplotlib.
_UNNAMED_PANEL_PIXELS = 900
_UNNAMED_PANEL_INCHES = 4.3, 4.5
_UNNAMED_PANEL_COUNTS_BY_DPI = {220: (1, 2), 150: (4,)}


def _is_rendered_image(path: Path) -> bool:
    try:
        with PngImageFile(path) as image:
            return image.info.get("Software") == _SOFTWARE or _is_unnamed_rendering(image)
    except (OSError, SyntaxError, ValueError):
        return False


def _is_unnamed_rendering(image: PngImageFile) -> bool:
    width, height = image.size
    if image.info.get("Software", "").startswith("Matplotlib"):
        dpi, (max_width, max_height) = round(image.info.get("dpi", [0])[0]), _UNNAMED_PANEL_INCHES
        excesses = (
            max(width / count - dpi * max_width, height - dpi * max_height)
            for count in _UNNAMED_PANEL_COUNTS_BY_DPI.get(dpi, ())
        )
        return any(abs(excess) <= 1 for excess in excesses)
    has_panel_size = any(max(width / count, height) == _UNNAMED_PANEL_PIXELS for count in (1, 2))
    return has_panel_size and not image.info and image.getpixel((0, 0)) == (255, 255, 255)


IMAGE = OutputType("an image", _is_rendered_image)


def write_image(path: Path, rendering: Path | BinaryIO) -> None:
    """Write the image `rendering` to the PNG file `path`, through `write_output`."""
    metadata = PngInfo()
    metadata.add_text("Software", _SOFTWARE)
    with Image.open(rendering) as image, write_output(path, IMAGE) as temporary_path:
        image.save(temporary_path, "PNG", pnginfo=metadata, dpi=image.info.get("dpi"))
