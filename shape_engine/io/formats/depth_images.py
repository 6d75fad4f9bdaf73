"""Depth images in 16-bit PNG."""

import io
import struct

import numpy as np

from ...errors import ShapeError
from ...ops.core.shape import Shape
from ..limits import check_pixel_count
from ..parsing.errors import convert_errors
from ..parsing.grids import from_depth_image
from ..sources.files import SourceFile
from .reader_input import ReaderInput

_MILLIMETRES_PER_METRE = 1000
_MAX_DEFLATE_RATIO = 1032


def is_depth_image(file: SourceFile) -> bool:
    """Return whether the PNG is 16-bit grey. A corrupt file passes, so that `read_png` reports it."""
    head = file.read(26)
    return len(head) < 26 or not head.startswith(b"\x89PNG") or head[24:] == b"\x10\x00"


def read_png(source: ReaderInput) -> Shape:
    """Read depths in millimetres as a gridded scan in metres. Requires `source.intrinsics`."""
    # Imported here, because source discovery imports this module for `is_depth_image`.
    from PIL.PngImagePlugin import PngImageFile

    with convert_errors("the PNG is corrupt or truncated", OSError, SyntaxError, ValueError, struct.error):
        with PngImageFile(io.BytesIO(source.data)) as image:
            if image.mode != "I;16":
                raise ShapeError(f"the image has mode {image.mode}; expected 16-bit grey, in millimetres")
            check_pixel_count(image.height, image.width)
            if 2 * image.height * image.width > _MAX_DEFLATE_RATIO * len(source.data):
                raise ShapeError(f"the file is too short for its {image.width} x {image.height} pixels")
            # Decoding alone does not verify the checksums.
            image.verify()
        depths = np.asarray(PngImageFile(io.BytesIO(source.data)))
    return from_depth_image(depths, source.intrinsics, _MILLIMETRES_PER_METRE)
