"""Estimation of a shape's vertex count before it is read."""

import re
from contextlib import suppress

from ..errors import ShapeError
from .formats.registry import FORMATS, Format
from .sources.discovery import Source

# Below this size, the error of the estimate does not justify reading the header.
_MIN_BYTES_TO_READ_HEADER = 2**21


def estimate_vertex_count(source: Source) -> int:
    """Return a high estimate from the size of the files, or from the header of a large PLY file."""
    size = source.file.size + sum(file.size for file in source.dependent_files.values())
    estimate = size // FORMATS.get(source.file.extension, Format).bytes_per_vertex
    if size > _MIN_BYTES_TO_READ_HEADER and source.file.extension == ".ply":
        with suppress(ShapeError):
            if match := re.search(rb"element vertex (\d{1,12})", source.file.read(4096)):
                return min(estimate, int(match[1]))
    return estimate
